//! How large a file's contents may be once decoded. A few kilobytes can stand for gigabytes.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use gpuvm_base::memory_bytes;

static BUDGET: AtomicU64 = AtomicU64::new(u64::MAX);

/// Holds each file that the command reads from now on to `--memory`.
pub fn set_budget(bytes: Option<u64>) {
    BUDGET.store(bytes.unwrap_or(u64::MAX), Relaxed);
}

/// Says why so many bytes do not fit in the budget or the machine, if they do not.
pub fn check(bytes: u64) -> Result<(), String> {
    let limits =
        [(BUDGET.load(Relaxed), "the memory budget is"), (memory_bytes(), "this machine has")];
    match limits.into_iter().find(|&(most, _)| bytes > most) {
        Some((most, limit)) => Err(format!("it needs {bytes} bytes of memory, but {limit} {most}")),
        None => Ok(()),
    }
}
