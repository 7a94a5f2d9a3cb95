//! A GPU's primary context, which PyTorch and other libraries share.

use std::ptr::{null_mut, with_exposed_provenance_mut};
use std::sync::{Mutex, RwLock};
use std::time::Instant;

use super::signal::{SignalPool, poll};
use super::streams::{self, Streams};
use super::sys::{self, CUresult};
use super::{check, graph};
use crate::Result;
use crate::device::Stream;
use crate::sys::fork;

/// One reference to a GPU's primary context.
pub struct PrimaryContext {
    pub number: usize,
    device: sys::CUdevice,
    pub handle: sys::CUcontext,
    /// Held for writing during each call that [stalls](Self::stall).
    pub stall_lock: RwLock<()>,
    pub signals: SignalPool,
    streams: Streams,
    pub unwanted_graphs: Mutex<Vec<graph::Handles>>,
}

impl PrimaryContext {
    pub fn retain(number: usize, device: sys::CUdevice) -> Result<Self> {
        let mut handle = null_mut();
        // SAFETY: `handle` is valid to write.
        unsafe { call!(cuDevicePrimaryCtxRetain(&mut handle, device))? };
        let (stall_lock, signals, streams, unwanted_graphs) = Default::default();
        Ok(Self { number, device, handle, stall_lock, signals, streams, unwanted_graphs })
    }

    /// Does `work` with this context current, then restores the thread's own.
    ///
    /// While any thread captures a stream, CUDA by default forbids the others such calls as a wait
    /// or an allocation, in case a replay would need them. Ours it never does, so that is turned off.
    pub fn enter<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        if fork::has_lost_cuda() {
            return Err(fork::lost_cuda());
        }
        let (mut current, mut mode) = (null_mut(), sys::CU_STREAM_CAPTURE_MODE_RELAXED);
        // SAFETY: the pointers are valid, and the context is retained for as long as `self` lives.
        unsafe {
            call!(cuCtxGetCurrent(&mut current))?;
            if current != self.handle {
                call!(cuCtxPushCurrent_v2(self.handle))?;
            }
            sys::cuThreadExchangeStreamCaptureMode(&mut mode);
        }
        let result = work();
        // SAFETY: this undoes what was done above, with pointers that are valid.
        unsafe {
            sys::cuThreadExchangeStreamCaptureMode(&mut mode);
            if current != self.handle {
                let popped = call!(cuCtxPopCurrent_v2(&mut current));
                return result.and_then(|value| popped.map(|()| value));
            }
        }
        result
    }

    /// As [`enter`](Self::enter), with the driver's handle for `stream`.
    pub fn on_stream<T>(
        &self,
        stream: Stream,
        work: impl FnOnce(sys::CUstream) -> Result<T>,
    ) -> Result<T> {
        self.enter(|| match stream {
            Stream::OWN => work(self.streams.own(|| self.stall(streams::create))?),
            given => work(with_exposed_provenance_mut(given.raw())),
        })
    }

    /// As [`enter`](Self::enter), for a driver call that may wait for the GPU to be idle, and
    /// meanwhile block every other thread's calls.
    pub fn stall<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        self.enter(|| {
            let _exclusive = self.stall_lock.write();
            work()
        })
    }

    /// As [`stall`](Self::stall), for a call that always waits for the GPU. It lets a chain of runs that
    /// no one waits for end first, since it would block the thread that is queuing them.
    pub fn stall_when_idle<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        self.signals.wait_for_left_runs();
        self.stall(work)
    }

    /// Whether the stream's work ends before `deadline`.
    pub fn wait(&self, stream: Stream, deadline: Option<Instant>) -> Result<bool> {
        // SAFETY: the stream is this context's own, or one that the caller has promised is valid.
        self.on_stream(stream, |stream| unsafe {
            if deadline.is_none() {
                return call!(cuStreamSynchronize(stream)).map(|()| true);
            }
            poll(Instant::now(), deadline, |_| match sys::cuStreamQuery(stream) {
                CUresult::CUDA_ERROR_NOT_READY => Ok(false),
                status => check("cuStreamQuery", status).map(|()| true),
            })
        })
    }
}

impl Drop for PrimaryContext {
    fn drop(&mut self) {
        // SAFETY: this balances the one `retain`. `drop` cannot report a failure, so it is ignored.
        unsafe { sys::cuDevicePrimaryCtxRelease_v2(self.device) };
    }
}

thread_safe!(PrimaryContext);
