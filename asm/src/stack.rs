//! Makes sure that recursive code has enough stack.
//!
//! Every recursion in this crate is bounded by a limit on nesting or on the depth of calls, so the
//! stack that it needs is bounded too. But a caller's thread may have far less: 128 KiB is common.

/// What an unoptimised build needs at the limits.
const NEEDED_BYTES: usize = 7 << 18;
const NEW_STACK_BYTES: usize = 8 << 20;

/// Does `work` on this thread, and on a stack of its own if too little of the thread's is left.
pub fn ensure_sufficient<T>(work: impl FnOnce() -> T) -> T {
    stacker::maybe_grow(NEEDED_BYTES, NEW_STACK_BYTES, work)
}
