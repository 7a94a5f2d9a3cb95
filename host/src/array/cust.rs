//! Buffers and streams of [`cust`], the Rust-CUDA project's host crate.

use cust::memory::{DeviceBuffer, DeviceCopy, DeviceSlice};

use crate::{Stream, Value, View};

impl<'a, T: Value + DeviceCopy> From<&'a DeviceSlice<T>> for View<'a> {
    fn from(slice: &'a DeviceSlice<T>) -> Self {
        // SAFETY: the borrow keeps the values there, and `cust` frees memory only once the work
        // that is queued has ended.
        unsafe { Self::on_device(slice.as_device_ptr().as_raw(), T::DTYPE, &[slice.len()]) }
    }
}

impl<'a, T: Value + DeviceCopy> From<&'a mut DeviceSlice<T>> for View<'a> {
    fn from(slice: &'a mut DeviceSlice<T>) -> Self {
        // SAFETY: the borrow is exclusive, and the host has no references into a GPU's memory.
        unsafe { Self::from(&*slice).writable() }
    }
}

impl<'a, T: Value + DeviceCopy> From<&'a DeviceBuffer<T>> for View<'a> {
    fn from(buffer: &'a DeviceBuffer<T>) -> Self {
        (&**buffer).into()
    }
}

impl<'a, T: Value + DeviceCopy> From<&'a mut DeviceBuffer<T>> for View<'a> {
    fn from(buffer: &'a mut DeviceBuffer<T>) -> Self {
        (&mut **buffer).into()
    }
}

impl Stream {
    /// The same stream as `cust`'s.
    ///
    /// # Safety
    /// As for [`from_raw`](Self::from_raw). `cust::quick_init` and `Context::new` give the primary
    /// context.
    pub unsafe fn from_cust(stream: &cust::stream::Stream) -> Self {
        // SAFETY: the caller vouches for it.
        unsafe { Self::from_raw(stream.as_inner().expose_provenance()) }
    }
}
