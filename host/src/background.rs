//! Slow things that are made once, by whoever needs them first or by a thread of their own.

use std::cell::Cell;
use std::panic::resume_unwind;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::sync::{Condvar, Mutex, OnceLock};
use std::thread::{self, ScopedJoinHandle};

use crate::{Error, Result, cpu, fork, lock};

/// A value, or the reason that it could not be made.
pub struct Lazy<T> {
    value: OnceLock<T>,
    failure: Mutex<Option<Error>>,
    /// Held while the value is being made.
    making: Mutex<()>,
    is_claimed: AtomicBool,
}

impl<T> Default for Lazy<T> {
    fn default() -> Self {
        let (value, failure, making, is_claimed) = Default::default();
        Self { value, failure, making, is_claimed }
    }
}

impl<T> Lazy<T> {
    pub fn failed(error: Error) -> Self {
        Self { failure: Mutex::new(Some(error)), ..Self::default() }
    }

    /// Makes the value, or waits for the thread that is making it. A failure is final.
    pub fn get(&self, make: impl FnOnce() -> Result<T>) -> Result<&T> {
        self.get_or_retry(|| self.error().map_or_else(make, Err))
    }

    /// As [`get`](Self::get), but tries again after a failure, whose cause may have passed.
    pub fn get_or_retry(&self, make: impl FnOnce() -> Result<T>) -> Result<&T> {
        if let Some(value) = self.ready() {
            return Ok(value);
        }
        self.is_claimed.store(true, Relaxed);
        let _making = lock(&self.making);
        if let Some(value) = self.ready() {
            return Ok(value);
        }
        let made = make();
        *lock(&self.failure) = made.as_ref().err().cloned();
        made.map(|value| self.value.get_or_init(|| value))
    }

    pub fn ready(&self) -> Option<&T> {
        self.value.get()
    }

    /// Why the last attempt failed, if it did.
    pub fn error(&self) -> Option<Error> {
        lock(&self.failure).clone()
    }

    /// Whether the caller is the first to set about making the value.
    pub fn claim(&self) -> bool {
        !self.is_claimed.swap(true, Relaxed)
    }
}

/// Work on threads of its own.
struct Tasks {
    running: Mutex<usize>,
    ended: Condvar,
    are_abandoned: AtomicBool,
}

static TASKS: Tasks = Tasks::new();

thread_local! {
    /// The tasks that this thread is one of.
    static OWN: Cell<Option<&'static Tasks>> = const { Cell::new(None) };
}

impl Tasks {
    const fn new() -> Self {
        Self {
            running: Mutex::new(0),
            ended: Condvar::new(),
            are_abandoned: AtomicBool::new(false),
        }
    }

    fn spawn(&'static self, task: impl FnOnce() + Send + 'static) {
        struct Running(&'static Tasks);
        impl Drop for Running {
            fn drop(&mut self) {
                *lock(&self.0.running) -= 1;
                self.0.ended.notify_all();
            }
        }
        *lock(&self.running) += 1;
        let running = Running(self);
        let _ = thread::Builder::new().name("gpuvm compiler".into()).spawn(move || {
            OWN.set(Some(self));
            task();
            drop(running);
        });
    }

    fn wait(&self) {
        drop(self.ended.wait_while(lock(&self.running), |count| *count > 0));
    }

    /// Waits only for each task to reach its next [`check_wanted`].
    fn abandon(&self) {
        self.are_abandoned.store(true, Relaxed);
        self.wait();
    }
}

/// Runs `task` on its own thread, or not at all if the system has none to give.
pub fn spawn(task: impl FnOnce() + Send + 'static) {
    TASKS.spawn(task);
}

/// Does `work` for each number below `count`, on all cores, until one fails. It is for compiles,
/// which take locks and may last seconds, and so must keep off the pools that runs share.
pub fn share_out(count: usize, work: impl Fn(usize) -> Result<()> + Sync) -> Result<()> {
    let next = AtomicUsize::new(0);
    let share = || {
        let numbers = std::iter::repeat_with(|| next.fetch_add(1, Relaxed));
        let mut numbers = numbers.take_while(|&number| number < count);
        let outcome = numbers.try_for_each(|number| check_wanted().and_then(|()| work(number)));
        next.store(count, Relaxed);
        outcome
    };
    thread::scope(|scope| {
        let start = |_| thread::Builder::new().stack_size(8 << 20).spawn_scoped(scope, share).ok();
        let helpers: Vec<_> = (1..cpu::threads().min(count)).filter_map(start).collect();
        let join =
            |helper: ScopedJoinHandle<_>| helper.join().unwrap_or_else(|it| resume_unwind(it));
        let own = share();
        helpers.into_iter().map(join).fold(own, Result::and)
    })
}

/// Waits until nothing is being compiled, loaded or freed in the background.
pub fn wait_for_background() {
    TASKS.wait();
}

/// For a process that is about to exit: waits only for those tasks that are inside the driver.
pub fn abandon_background() {
    // A forked process has the count of its parent's tasks, but not their threads.
    if !fork::has_lost_cuda() {
        TASKS.abandon();
    }
}

/// Fails in a task that the process's exit is waiting for. Call it before each slow step.
pub fn check_wanted() -> Result<()> {
    match OWN.get() {
        Some(tasks) if tasks.are_abandoned.load(Relaxed) => {
            Err(Error::Device("the process is ending".into()))
        }
        _ => Ok(()),
    }
}

/// Makes the process's exit wait for the tasks to leave the driver, since its own exit handlers
/// free what a compile is using. Handlers run last first, so call this after the driver has
/// started.
pub fn abandon_at_exit() {
    extern "C" fn abandon() {
        abandon_background();
    }
    // SAFETY: `abandon` may be called at any time, and does not unwind.
    unsafe { libc::atexit(abandon) };
}

/// Ends the process at once, with no exit handlers, if a task would otherwise hold it up.
#[cfg(feature = "cli")]
pub fn exit_if_busy(status: u8) {
    use std::io::Write as _;
    if *lock(&TASKS.running) > 0 {
        let _ = std::io::stdout().flush();
        // SAFETY: it takes any status, and the system frees what the process holds.
        unsafe { libc::_exit(status.into()) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_retry_gets_past_a_failure() {
        let (lazy, failure) = (Lazy::default(), Error::Device("no room".into()));
        assert_eq!(lazy.get(|| Err(failure.clone())), Err(failure.clone()));
        assert_eq!(lazy.get(|| Ok(1)), Err(failure));
        assert_eq!(lazy.get_or_retry(|| Ok(2)), Ok(&2));
        assert_eq!((lazy.get(|| Ok(3)), lazy.error()), (Ok(&2), None));
    }

    #[test]
    fn abandoned_tasks_stop_at_their_next_step() {
        static TASKS: Tasks = Tasks::new();
        let (sender, steps) = std::sync::mpsc::sync_channel(1);
        TASKS.spawn(move || {
            while check_wanted().is_ok() {
                let _ = sender.try_send(());
                thread::yield_now();
            }
        });
        assert_eq!(steps.recv(), Ok(()));
        TASKS.abandon();
        assert_eq!(check_wanted(), Ok(()), "this thread is no task");
    }
}
