//! The size of this machine.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// The host's physical memory. A system may promise more, and kill the process that uses it.
pub fn memory_bytes() -> u64 {
    // Unlike a `OnceLock`, this cannot be left locked in a forked child.
    static BYTES: AtomicU64 = AtomicU64::new(0);
    if BYTES.load(Relaxed) == 0 {
        BYTES.store(physical_memory().unwrap_or(u64::MAX), Relaxed);
    }
    BYTES.load(Relaxed)
}

#[cfg(unix)]
fn physical_memory() -> Option<u64> {
    // SAFETY: it has no requirements.
    let ask = |name| u64::try_from(unsafe { libc::sysconf(name) }).ok();
    ask(libc::_SC_PHYS_PAGES)?.checked_mul(ask(libc::_SC_PAGESIZE)?)
}

/// Windows promises only what it has.
#[cfg(not(unix))]
fn physical_memory() -> Option<u64> {
    None
}
