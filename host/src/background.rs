//! Slow things that are made once, by whoever needs them first or by a thread of their own.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Condvar, Mutex, OnceLock};

use crate::{Error, Result, lock};

/// A value, or the reason that it could not be made.
pub struct Lazy<T> {
    value: OnceLock<Result<T>>,
    is_claimed: AtomicBool,
}

impl<T> Default for Lazy<T> {
    fn default() -> Self {
        Self { value: OnceLock::new(), is_claimed: AtomicBool::new(false) }
    }
}

impl<T> Lazy<T> {
    /// Makes the value, or waits for the thread that is making it.
    pub fn get(&self, make: impl FnOnce() -> Result<T>) -> Result<&T> {
        self.is_claimed.store(true, Relaxed);
        self.value.get_or_init(make).as_ref().map_err(Clone::clone)
    }

    pub fn ready(&self) -> Option<&T> {
        self.value.get()?.as_ref().ok()
    }

    pub fn error(&self) -> Option<&Error> {
        self.value.get()?.as_ref().err()
    }

    /// Whether the caller is the first to set about making the value.
    pub fn claim(&self) -> bool {
        !self.is_claimed.swap(true, Relaxed)
    }
}

static RUNNING: Mutex<usize> = Mutex::new(0);
static ENDED: Condvar = Condvar::new();

/// Runs `task` on its own thread, or not at all if the system has none to give.
pub fn spawn(task: impl FnOnce() + Send + 'static) {
    struct Running;
    impl Drop for Running {
        fn drop(&mut self) {
            *lock(&RUNNING) -= 1;
            ENDED.notify_all();
        }
    }
    *lock(&RUNNING) += 1;
    let running = Running;
    let _ = std::thread::Builder::new().name("gpuvm compiler".into()).spawn(move || {
        task();
        drop(running);
    });
}

/// Makes the process's exit wait for every task, since the driver's own exit handlers free what a
/// compile is using. Handlers run last first, so call this after the driver has started.
pub fn finish_before_exit() {
    extern "C" fn wait() {
        drop(ENDED.wait_while(lock(&RUNNING), |count| *count > 0));
    }
    // SAFETY: `wait` may be called at any time, and does not unwind.
    unsafe { libc::atexit(wait) };
}

/// Ends the process at once, with no exit handlers, if a task would otherwise hold it up.
#[cfg(feature = "cli")]
pub fn exit_if_busy(status: u8) {
    use std::io::Write as _;
    if *lock(&RUNNING) > 0 {
        let _ = std::io::stdout().flush();
        // SAFETY: it takes any status, and the system frees what the process holds.
        unsafe { libc::_exit(status.into()) }
    }
}
