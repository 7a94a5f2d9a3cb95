//! What the rest of the crate needs of the operating system: threads, forks and cancellation.

pub mod background;
pub mod cancel;
pub mod float_mode;
pub mod fork;
pub mod helpers;
mod lazy;
pub mod parallel;

use std::sync::{Mutex, MutexGuard, PoisonError};

use fork::PerProcess;
pub use lazy::Lazy;

/// Takes a lock even if a thread has panicked under it: what ours guard is never left half changed.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// The cores that this process may use. Asking rayon would start its threads, which a small job
/// never needs.
pub fn cores() -> usize {
    static CORES: PerProcess<usize> = PerProcess::new();
    *CORES.get_or_init(|| std::thread::available_parallelism().map_or(1, usize::from))
}
