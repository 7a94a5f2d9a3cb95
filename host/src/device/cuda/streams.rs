//! Gives each host thread a stream, which passes to another when the thread ends.
//!
//! CUDA's per-thread default stream is no use for this. The driver destroys that as its thread
//! exits, under a lock that every new thread needs, and may meanwhile wait for a new thread of its
//! own. With driver 580, that hangs the whole process if a free is still queued.

use std::cell::RefCell;
use std::ptr::null_mut;
use std::sync::{Arc, Mutex};

use super::sys::{self, CUresult, CUstream, CUstream_flags};
use crate::Result;
use crate::sys::{fork, lock};

/// The streams of one context. They last as long as it does.
#[derive(Clone, Default)]
pub struct Streams {
    spare: Arc<Mutex<Vec<Handle>>>,
}

#[derive(Clone, Copy)]
struct Handle(CUstream);

thread_safe!(Handle);

struct StreamLease {
    from: Streams,
    stream: Handle,
}

thread_local! {
    static LEASES: RefCell<Vec<StreamLease>> = const { RefCell::new(Vec::new()) };
}

impl Streams {
    /// The calling thread's stream, made by `new` if none is spare. The context must be current.
    pub fn own(&self, new: impl FnOnce() -> Result<CUstream>) -> Result<CUstream> {
        let find = |leases: &RefCell<Vec<StreamLease>>| {
            let mut leases = leases.borrow_mut();
            let is_ours = |lease: &&StreamLease| Arc::ptr_eq(&lease.from.spare, &self.spare);
            if let Some(lease) = leases.iter().find(is_ours) {
                return Ok(lease.stream.0);
            }
            let stream = self.take_idle().map_or_else(|| new().map(Handle), Ok)?;
            leases.push(StreamLease { from: self.clone(), stream });
            Ok(stream.0)
        };
        // An exiting thread has lost its lease. It uses the legacy stream, which waits for all
        // ours.
        LEASES.try_with(find).unwrap_or(Ok(null_mut()))
    }

    /// Takes a spare stream with no queued work. A thread that ended may have left a long run.
    fn take_idle(&self) -> Option<Handle> {
        let mut spare = lock(&self.spare);
        // SAFETY: no stream of ours is ever destroyed.
        let is_idle = |it: &Handle| unsafe { sys::cuStreamQuery(it.0) } == CUresult::CUDA_SUCCESS;
        spare.iter().rposition(is_idle).map(|at| spare.swap_remove(at))
    }
}

/// Creates a blocking stream: like the per-thread default one, it is ordered with the legacy
/// stream.
pub fn create() -> Result<CUstream> {
    let mut stream = null_mut();
    // SAFETY: `stream` is valid to write.
    unsafe { call!(cuStreamCreate(&mut stream, CUstream_flags::CU_STREAM_DEFAULT as u32))? };
    Ok(stream)
}

impl Drop for StreamLease {
    fn drop(&mut self) {
        // After a fork, the lock may belong to a thread that no longer exists.
        if !fork::has_lost_cuda() {
            lock(&self.from.spare).push(self.stream);
        }
    }
}
