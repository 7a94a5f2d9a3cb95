//! Flags in page-locked host memory, through which the host and a GPU signal each other with no
//! driver call.
//!
//! While one thread loads a module, the driver waits for the GPU and blocks every other thread's
//! calls. A thread that needed the driver in order to poll or stop an endless kernel would
//! deadlock.

use std::ptr::null_mut;
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, Mutex, OnceLock};
use std::time::{Duration, Instant};

use super::PrimaryContext;
use super::sys;
use crate::device::Stream;
use crate::device::driver::{self, Address};
use crate::sys::{background, fork, lock};
use crate::{Error, Result};

const PAGE_BYTES: usize = 4096;
/// Each word has a cache line to itself.
const SPACING: usize = 64;
/// How long a wait lasts before the driver is asked whether the context has faulted.
const FAULT_POLL_DELAY: Duration = Duration::from_secs(1);
/// How many more runs may be queued ahead of a call that stalls, and for how long.
const MOST_RUNS_AHEAD: u64 = 128;
const LONGEST_DEFERRAL: Duration = Duration::from_secs(10);

/// What the signals of a context share.
#[derive(Default)]
pub struct SignalPool {
    spare: Mutex<Vec<&'static AtomicU32>>,
    /// The sticky error that has ended the context, after which the GPU raises no signal.
    fault: OnceLock<Error>,
    left: Mutex<LeftRuns>,
}

/// The runs that have been queued, and that their callers have not stayed to wait for.
#[derive(Default)]
struct LeftRuns {
    count: u64,
    /// The signal of the last, until that is used again.
    newest: Option<&'static AtomicU32>,
}

impl SignalPool {
    /// Waits until the runs that were left have ended, unless more keep coming.
    pub fn wait_for_left_runs(&self) {
        let (start, first) = (Instant::now(), lock(&self.left).count);
        let _ = poll(start, Some(start + LONGEST_DEFERRAL), |_| {
            let LeftRuns { count, newest } = *lock(&self.left);
            background::check_wanted()?;
            let has_ended = newest.is_none_or(|word| word.load(Ordering::Relaxed) != 0);
            Ok(has_ended || count - first > MOST_RUNS_AHEAD)
        });
    }
}

pub struct CudaSignal {
    context: Arc<PrimaryContext>,
    word: &'static AtomicU32,
    queued: Instant,
    /// Set once the signal is overdue. The thread that polls for faults ends when this is dropped.
    fault_poller: OnceLock<Arc<()>>,
}

impl CudaSignal {
    pub fn new(context: &Arc<PrimaryContext>) -> Result<Self> {
        let mut spare = lock(&context.signals.spare);
        if spare.is_empty() {
            let (mut page, flags) = (null_mut(), sys::CU_MEMHOSTALLOC_DEVICEMAP);
            // SAFETY: `page` is valid to write. The words lie in it, and it is never freed.
            context.enter(|| unsafe {
                call!(cuMemHostAlloc(&mut page, PAGE_BYTES, flags))?;
                page.write_bytes(0, PAGE_BYTES);
                let word = |offset| AtomicU32::from_ptr(page.byte_add(offset).cast());
                spare.extend((0..PAGE_BYTES).step_by(SPACING).map(word));
                Ok(())
            })?;
        }
        let word = spare.pop().expect("a page has words");
        Ok(Self {
            context: context.clone(),
            word,
            queued: Instant::now(),
            fault_poller: OnceLock::new(),
        })
    }

    /// Polls the driver for faults until the signal is raised, on another thread, as the driver may
    /// block.
    fn poll_for_faults(&self) -> Arc<()> {
        let (context, word, interest) = (self.context.clone(), self.word, Arc::new(()));
        let wanted = Arc::downgrade(&interest);
        background::spawn(move || {
            let is_awaited = || wanted.strong_count() > 0 && word.load(Ordering::Relaxed) == 0;
            while is_awaited() && background::check_wanted().is_ok() {
                if let Err(error) = context.wait(Stream::OWN, Some(Instant::now())) {
                    return drop(context.signals.fault.set(error));
                }
                std::thread::sleep(Duration::from_millis(50));
            }
        });
        interest
    }
}

impl driver::Signal for CudaSignal {
    /// With unified addressing, the GPU knows page-locked memory by the host's address.
    fn address(&self) -> Address {
        self.word.as_ptr().expose_provenance() as Address
    }

    fn is_raised(&self) -> bool {
        self.word.load(Ordering::Acquire) != 0
    }

    fn set(&self, is_raised: bool) {
        if !is_raised {
            lock(&self.context.signals.left).newest.take_if(|it| std::ptr::eq(*it, self.word));
        }
        self.word.store(is_raised.into(), Ordering::SeqCst);
    }

    fn leave(&self) {
        let left = &mut *lock(&self.context.signals.left);
        *left = LeftRuns { count: left.count + 1, newest: Some(self.word) };
    }

    unsafe fn queue_raise(&mut self, stream: Stream) -> Result<()> {
        let address = self.address();
        (self.queued, self.fault_poller) = (Instant::now(), OnceLock::new());
        // SAFETY: the word is mapped for the GPU, and whoever gave the stream has vouched for it.
        self.context.on_stream(stream, |stream| unsafe {
            call!(cuStreamWriteValue32_v2(stream, address, 1, 0))
        })
    }

    fn wait(&self, deadline: Option<Instant>) -> Result<bool> {
        if fork::has_lost_cuda() {
            return Err(fork::lost_cuda());
        }
        poll(self.queued, deadline, |spent| {
            let is_raised = self.is_raised();
            if !is_raised && spent > FAULT_POLL_DELAY {
                self.fault_poller.get_or_init(|| self.poll_for_faults());
            }
            self.context.signals.fault.get().cloned().map_or(Ok(is_raised), Err)
        })
    }
}

impl Drop for CudaSignal {
    fn drop(&mut self) {
        lock(&self.context.signals.spare).push(self.word);
    }
}

/// Whether work that began at `start` ends before `deadline`. This spins at first, then yields, and
/// then sleeps for a small fraction of the time already spent.
pub fn poll(
    start: Instant,
    deadline: Option<Instant>,
    has_ended: impl Fn(Duration) -> Result<bool>,
) -> Result<bool> {
    const SPIN: Duration = Duration::from_millis(1);
    const YIELD: Duration = Duration::from_millis(20);
    const LONGEST_SLEEP: Duration = Duration::from_millis(2);
    loop {
        let now = Instant::now();
        match now - start {
            spent if has_ended(spent)? => return Ok(true),
            _ if deadline.is_some_and(|end| now >= end) => return Ok(false),
            spent if spent < SPIN => std::hint::spin_loop(),
            spent if spent < YIELD => std::thread::yield_now(),
            spent => std::thread::sleep((spent / 256).min(LONGEST_SLEEP)),
        }
    }
}
