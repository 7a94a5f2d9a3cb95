//! Ctrl-C. During a run it cancels the run, so that the command can tidy up before it ends. At any
//! other time, and when it is pressed again, it ends the command at once.

use std::ffi::c_int;
use std::sync::LazyLock;

use libc::{SIG_DFL, SIG_IGN, SIGINT, sighandler_t};

use crate::{CancelToken, Error, Result};

static TOKEN: LazyLock<CancelToken> = LazyLock::new(CancelToken::new);

pub fn token() -> CancelToken {
    TOKEN.clone()
}

/// Does `work` with a handler for Ctrl-C, which cancels the runs that were given the [`token`].
pub fn catching<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    extern "C" fn cancel(_: c_int) {
        TOKEN.cancel();
        handle(SIG_DFL);
    }
    LazyLock::force(&TOKEN);
    let before = handle(cancel as extern "C" fn(c_int) as sighandler_t);
    // A shell has its background jobs ignore the signal.
    if before == SIG_IGN {
        handle(SIG_IGN);
    }
    let result = work();
    handle(before);
    check().and(result)
}

/// Fails if Ctrl-C has been caught.
pub fn check() -> Result<()> {
    if TOKEN.is_cancelled() { Err(Error::Cancelled) } else { Ok(()) }
}

/// Ends the process by the signal, if one was caught. That tells a shell to stop its script too.
pub fn pass_on() {
    if TOKEN.is_cancelled() {
        handle(SIG_DFL);
        // SAFETY: `raise` takes no pointers, and any signal number is allowed.
        unsafe { libc::raise(SIGINT) };
    }
}

fn handle(handler: sighandler_t) -> sighandler_t {
    // SAFETY: each handler is the system's, one that was there before, or `cancel`, which only
    // stores to an atomic and calls this.
    unsafe { libc::signal(SIGINT, handler) }
}
