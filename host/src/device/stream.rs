//! A CUDA stream: the queue that a run's copies and launches go to.

/// A CUDA stream of the caller's, for [`Options::stream`](crate::Options::stream).
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Stream(usize);

impl Stream {
    /// Stands for a stream that gpuvm keeps for whichever thread makes the call.
    #[doc(hidden)]
    pub const OWN: Self = Self(usize::MAX);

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
}
