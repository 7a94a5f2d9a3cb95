//! Slow things that are made once, by whoever needs them first or by a thread of their own.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Condvar, Mutex, OnceLock, PoisonError};

use crate::{Result, lock};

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

    /// The outcome, if it is known yet.
    pub fn peek(&self) -> Option<&Result<T>> {
        self.value.get()
    }

    pub fn ready(&self) -> Option<&T> {
        self.peek()?.as_ref().ok()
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

pub fn is_busy() -> bool {
    *lock(&RUNNING) > 0
}

/// Waits until every task has ended.
pub fn wait() {
    drop(
        ENDED
            .wait_while(lock(&RUNNING), |count| *count > 0)
            .unwrap_or_else(PoisonError::into_inner),
    );
}
