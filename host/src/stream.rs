//! The CUDA stream that a thread's work goes to.

use std::cell::Cell;

/// A CUDA stream of the caller's, for [`Options::stream`](crate::Options::stream).
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Stream(usize);

thread_local! {
    /// The stream that this thread's run was given, and the number of its GPU.
    static GIVEN: Cell<Option<(usize, Stream)>> = const { Cell::new(None) };
}

impl Stream {
    /// From a `CUstream` or `cudaStream_t`. As in CUDA, 0 and 1 are the legacy default stream, and
    /// 2 is the per-thread one.
    ///
    /// # Safety
    /// The stream must be in the primary context of the GPU that it is used with, and must outlive
    /// each run that is given it.
    pub unsafe fn from_raw(handle: usize) -> Self {
        Self(handle)
    }

    pub(crate) fn raw(self) -> usize {
        self.0
    }

    /// Where this thread's work for GPU number `device` goes, unless that is its own stream.
    pub(crate) fn given(device: usize) -> Option<Self> {
        GIVEN.get().filter(|given| given.0 == device).map(|given| given.1)
    }

    /// Does `work` with `stream` as the current one, or else the thread's own.
    pub(crate) fn scope<T>(device: usize, stream: Option<Self>, work: impl FnOnce() -> T) -> T {
        struct Restore(Option<(usize, Stream)>);
        impl Drop for Restore {
            fn drop(&mut self) {
                GIVEN.set(self.0);
            }
        }
        let _restore = Restore(GIVEN.replace(stream.map(|stream| (device, stream))));
        work()
    }
}
