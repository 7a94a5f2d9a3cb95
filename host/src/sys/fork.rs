//! Keeps a forked child away from its parent's locks, threads and CUDA state.
//!
//! `fork` copies only the calling thread. A lock that another thread held stays locked for ever in
//! the child, and a pool has no threads there. So state that threads share lives in a
//! [`PerProcess`], which a child starts afresh.

use std::marker::PhantomData;
use std::ptr::null_mut;
use std::sync::OnceLock;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed};
use std::sync::atomic::{AtomicPtr, AtomicU32};

use crate::Error;

static FORKS: AtomicU32 = AtomicU32::new(0);
/// The [`generation`] of the process that began to start CUDA, if any has.
static CUDA: AtomicU32 = AtomicU32::new(u32::MAX);

/// A value that each process makes for itself on first use.
///
/// It never blocks: threads that race to make the value each make one, and all but one are dropped.
/// A child leaks its parent's value, which another thread may have been changing at the fork.
pub struct PerProcess<T> {
    current: AtomicPtr<Tagged<T>>,
    /// Makes this `Send` and `Sync` just when a `OnceLock<T>` is.
    marker: PhantomData<OnceLock<T>>,
}

struct Tagged<T> {
    generation: u32,
    value: T,
}

impl<T> PerProcess<T> {
    pub const fn new() -> Self {
        Self { current: AtomicPtr::new(null_mut()), marker: PhantomData }
    }

    pub fn get(&self) -> &T
    where
        T: Default,
    {
        self.get_or_init(T::default)
    }

    pub fn get_or_init(&self, make: impl FnOnce() -> T) -> &T {
        let (generation, old) = (generation(), self.current.load(Acquire));
        // SAFETY: a pointer that has been stored is freed only by `drop`.
        if let Some(tagged) = unsafe { old.as_ref() }.filter(|it| it.generation == generation) {
            return &tagged.value;
        }
        let new = Box::into_raw(Box::new(Tagged { generation, value: make() }));
        let stored = self.current.compare_exchange(old, new, AcqRel, Acquire).err();
        // SAFETY: as above. If another thread's value was stored first, ours was never shared.
        unsafe {
            stored.inspect(|_| drop(Box::from_raw(new)));
            &(*stored.unwrap_or(new)).value
        }
    }
}

impl<T> Default for PerProcess<T> {
    fn default() -> Self {
        Self::new()
    }
}

impl<T> Drop for PerProcess<T> {
    fn drop(&mut self) {
        let current = *self.current.get_mut();
        // SAFETY: the pointer is null or came from `Box::into_raw`, and no borrow of it is left.
        unsafe {
            if current.as_ref().is_some_and(|tagged| tagged.generation == generation()) {
                drop(Box::from_raw(current));
            }
        }
    }
}

/// Call it before starting CUDA.
pub fn note_cuda() {
    CUDA.fetch_min(generation(), Relaxed);
}

/// Whether CUDA was started before this process was forked, and so can never work in it.
pub fn has_lost_cuda() -> bool {
    CUDA.load(Relaxed) < FORKS.load(Relaxed)
}

pub fn lost_cuda() -> Error {
    let why = "CUDA was started before this process was forked, so it cannot use a GPU";
    Error::Device(format!("{why}: start workers with `spawn`, or use the tier auto or cpu"))
}

/// A number that is 0 in the first process to ask, and higher in each child than in its parent.
pub fn generation() -> u32 {
    #[cfg(unix)]
    {
        use std::sync::atomic::{AtomicBool, Ordering::Release};

        extern "C" fn count() {
            FORKS.fetch_add(1, Relaxed);
        }
        // Not a `Once`, which a fork could leave half done. Registering twice is harmless.
        static IS_COUNTING: AtomicBool = AtomicBool::new(false);
        if !IS_COUNTING.load(Acquire) {
            // SAFETY: `count` does only what a child may do before `fork` has returned.
            unsafe { libc::pthread_atfork(None, None, Some(count)) };
            IS_COUNTING.store(true, Release);
        }
    }
    FORKS.load(Relaxed)
}
