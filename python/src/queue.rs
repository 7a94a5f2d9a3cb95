//! The submitted runs that have not been seen to end, and the errors that no one has been told of.
//!
//! Each later call **reaps** the runs that have ended, and lets go of their arguments. The lock is
//! never held while a run is finished or an argument is dropped, since either may run Python code.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::thread::{self, ThreadId};
use std::time::Duration;

use gpuvm::{Error, Pending};
use pyo3::prelude::*;
use smallvec::SmallVec;

use crate::error::raised;
use crate::library::Tensor;
use crate::settings::{Caller, compute, lock};

/// With more runs on a stream, `submit` waits for the oldest. The driver's own queue is no longer.
const MOST_RUNS: usize = 128;
/// So it does if their arguments take more than this, unless there are very few.
const MOST_BYTES: usize = 1 << 30;
const FEWEST_RUNS: usize = 4;
/// The captured runs that one call looks at. They take turns.
const CHECKED_CAPTURES: usize = 16;

static QUEUE: Mutex<Queue> = Mutex::new(Queue::EMPTY);

struct Queue {
    streams: Vec<Stream>,
    captured: VecDeque<Entry>,
    failed: Vec<(Arc<Run>, Error)>,
}

/// A GPU's number, and one of its streams.
pub type Place = (usize, Option<gpuvm::Stream>);

struct Stream {
    place: Place,
    /// Oldest first, which is the order in which they end.
    entries: VecDeque<Entry>,
    bytes: usize,
}

struct Entry {
    run: Arc<Run>,
    arguments: Arguments,
}

/// What keeps a run's device memory in place.
#[derive(Default)]
pub struct Arguments {
    objects: SmallVec<[Py<PyAny>; 4]>,
    bytes: usize,
}

impl<'a, 'py: 'a> FromIterator<&'a Tensor<'py>> for Arguments {
    fn from_iter<I: IntoIterator<Item = &'a Tensor<'py>>>(tensors: I) -> Self {
        let mut held = Self::default();
        for tensor in tensors.into_iter().filter(|tensor| tensor.layout.gpu.is_some()) {
            held.objects.push(tensor.owner());
            held.bytes += tensor.layout.extent().len();
        }
        held
    }
}

/// Only the queue and the run's `Pending` have it.
pub struct Run {
    /// `None` while some thread is using it.
    pending: Mutex<Option<gpuvm::Result<Pending>>>,
    caller: Arc<Caller>,
    thread: ThreadId,
    pub is_captured: bool,
    /// Whether its error has been raised.
    is_reported: AtomicBool,
}

/// A call that may raise an earlier run's error.
#[derive(Clone, Copy)]
pub enum Occasion {
    Submit,
    /// One that waits, and so has seen the end of its stream's runs.
    Wait,
    Exit,
}

impl Queue {
    const EMPTY: Self = Self { streams: Vec::new(), captured: VecDeque::new(), failed: Vec::new() };

    fn entries(&self) -> impl Iterator<Item = &Entry> {
        self.streams.iter().flat_map(|stream| &stream.entries).chain(&self.captured)
    }

    /// Takes out a run that has ended.
    fn pop_done(&mut self) -> Option<Entry> {
        let has_done =
            |stream: &&mut Stream| stream.entries.front().is_some_and(|it| it.run.is_done());
        let stream = self.streams.iter_mut().find(has_done)?;
        stream.entries.pop_front().inspect(|entry| stream.bytes -= entry.arguments.bytes)
    }
}

impl Run {
    fn new(pending: gpuvm::Result<Pending>, caller: Arc<Caller>) -> Arc<Self> {
        let is_captured = pending.as_ref().is_ok_and(Pending::is_captured);
        let (pending, thread) = (Mutex::new(Some(pending)), thread::current().id());
        Arc::new(Self { pending, caller, thread, is_captured, is_reported: false.into() })
    }

    /// One that has failed before `submit` could return.
    pub fn failed(error: Error) -> Arc<Self> {
        let run = Self::new(Err(error.clone()), Arc::default());
        lock(&QUEUE).failed.push((run.clone(), error));
        run
    }

    /// One that is `pending` at `place`, and whose callbacks go to `caller`.
    pub fn queued(
        py: Python,
        pending: Pending,
        caller: Arc<Caller>,
        place: Place,
        arguments: Arguments,
    ) -> PyResult<Arc<Self>> {
        let run = Self::new(Ok(pending), caller);
        let (entry, mut queue) = (Entry { run: run.clone(), arguments }, lock(&QUEUE));
        if run.is_captured {
            run.caller.waits_for_replays.store(true, Relaxed);
            queue.captured.push_back(entry);
            return Ok(run);
        }
        let streams = &mut queue.streams;
        let at = streams.iter().position(|it| it.place == place).unwrap_or_else(|| {
            streams.retain(|it| !it.entries.is_empty());
            streams.push(Stream { place, entries: VecDeque::new(), bytes: 0 });
            streams.len() - 1
        });
        let Stream { entries, bytes, .. } = &mut streams[at];
        *bytes += entry.arguments.bytes;
        entries.push_back(entry);
        if entries.len() > MOST_RUNS || entries.len() > FEWEST_RUNS && *bytes > MOST_BYTES {
            let oldest = entries[0].run.clone();
            drop(queue);
            // Its error stays with it.
            let _ = oldest.synchronize(py)?;
        }
        Ok(run)
    }

    pub fn is_done(&self) -> bool {
        lock(&self.pending).as_ref().is_some_and(|it| it.as_ref().map_or(true, Pending::is_done))
    }

    /// Does `work` on it, unless another thread is.
    fn with(
        &self,
        work: impl FnOnce(&mut Pending) -> gpuvm::Result<()>,
    ) -> Option<gpuvm::Result<()>> {
        let mut pending = lock(&self.pending).take()?;
        let outcome = pending.as_mut().map_err(|error| error.clone()).and_then(work);
        *lock(&self.pending) = Some(pending);
        Some(outcome)
    }

    /// How it has ended. The outer error is that of a signal handler.
    fn synchronize(&self, py: Python) -> PyResult<gpuvm::Result<()>> {
        loop {
            if let Some(outcome) = self.with(|pending| compute(py, || pending.synchronize())) {
                let interruption = self.caller.take_raised();
                self.is_reported.fetch_or(interruption.is_some(), Relaxed);
                return interruption.map_or(Ok(outcome), Err);
            }
            py.detach(|| thread::sleep(Duration::from_micros(200)));
            py.check_signals()?;
        }
    }

    /// Waits for it, and raises its error.
    pub fn wait(&self, py: Python) -> PyResult<()> {
        let outcome = self.synchronize(py)?;
        self.is_reported.fetch_or(outcome.is_err(), Relaxed);
        reap();
        outcome.map_err(raised)
    }

    /// Raises the error of a run that has failed before `submit` could return.
    pub fn check_submitted(&self) -> PyResult<()> {
        let error = lock(&self.pending).as_ref().and_then(|it| it.as_ref().err().cloned());
        self.is_reported.fetch_or(error.is_some(), Relaxed);
        error.map(raised).map_or(Ok(()), Err)
    }

    /// Whether its error is for a call to raise. While its `Pending` lives, someone may mean to wait.
    fn is_for(self: &Arc<Self>, occasion: Occasion) -> bool {
        Arc::strong_count(self) == 1
            || match occasion {
                Occasion::Submit => false,
                Occasion::Wait => self.thread == thread::current().id(),
                Occasion::Exit => true,
            }
    }
}

fn reap() {
    loop {
        let Some(entry) = lock(&QUEUE).pop_done() else { return };
        if let Some(Err(error)) = entry.run.with(Pending::check) {
            lock(&QUEUE).failed.push((entry.run, error));
        }
    }
}

/// The errors of replays, of those captured runs whose turn it is.
fn check_captured(py: Python, occasion: Occasion, errors: &mut Vec<Error>) {
    let most = if matches!(occasion, Occasion::Exit) { usize::MAX } else { CHECKED_CAPTURES };
    let turns = lock(&QUEUE).captured.len().min(most);
    for _ in 0..turns {
        let Some(entry) = lock(&QUEUE).captured.pop_front() else { return };
        let (run, is_done) = (&entry.run, entry.run.is_done());
        let is_due = run.is_for(occasion);
        match is_due.then(|| run.with(|pending| compute(py, || pending.check()))).flatten() {
            // It stays cancelled, which is news only once.
            Some(Err(Error::Cancelled)) if run.is_reported.swap(true, Relaxed) => {}
            Some(Err(error)) => errors.push(error),
            _ => {}
        }
        if !(is_done && is_due) {
            lock(&QUEUE).captured.push_back(entry);
        }
    }
}

/// Reaps, and raises the first error that is due on this `occasion`, with any others as notes.
pub fn raise_unreported(py: Python, occasion: Occasion) -> PyResult<()> {
    reap();
    let mut errors = Vec::new();
    lock(&QUEUE).failed.retain(|(run, error)| {
        let is_news = !run.is_reported.load(Relaxed);
        let is_due = is_news && run.is_for(occasion);
        errors.extend(is_due.then(|| error.clone()));
        is_news && !is_due
    });
    check_captured(py, occasion, &mut errors);
    errors.dedup();
    let mut errors = errors.into_iter();
    let Some(first) = errors.next().map(raised) else { return Ok(()) };
    first.add_note(
        py,
        "This is the error of an earlier `submit`, whose run no one has waited for.",
    )?;
    errors.try_for_each(|other| first.add_note(py, format!("Another has failed too: {other}")))?;
    Err(first)
}

/// For a wait that a signal has ended, which cannot return until the runs ahead of it have stopped.
pub fn cancel_this_threads(with_captured: bool) {
    let (queue, thread) = (lock(&QUEUE), thread::current().id());
    let is_in_the_way =
        |run: &&Arc<Run>| run.thread == thread && (with_captured || !run.is_captured);
    for run in queue.entries().map(|entry| &entry.run).filter(is_in_the_way) {
        if let Some(Ok(pending)) = lock(&run.pending).as_ref()
            && !pending.is_done()
        {
            pending.cancel();
            run.is_reported.fetch_or(!run.is_captured, Relaxed);
        }
    }
}

/// For the end of the process: waits for every run, and raises what no one has been told of.
#[pyfunction]
pub fn finish_submitted(py: Python) -> PyResult<()> {
    let runs: Vec<_> = lock(&QUEUE).entries().map(|entry| entry.run.clone()).collect();
    for run in runs {
        // A replay's error is given only once.
        if let (Err(error), true) = (run.synchronize(py)?, run.is_captured)
            && (error != Error::Cancelled || !run.is_reported.swap(true, Relaxed))
        {
            Run::failed(error);
        }
    }
    raise_unreported(py, Occasion::Exit)
}

/// For a forked child, whose parent the runs belong to.
#[pyfunction]
pub fn forget_submitted() {
    std::mem::forget(std::mem::replace(&mut *lock(&QUEUE), Queue::EMPTY));
}
