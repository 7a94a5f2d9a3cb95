//! Puts jobs on a GPU.
//!
//! A [`Submission`] takes any number of jobs there and back: enqueue, poll, wait. A [`graph`] runs
//! all the stages of a script without the host. In both, [`frames`] writes what the kernels read.

mod frames;
pub mod graph;
mod layout;
mod submission;

use std::time::Instant;

use gpuvm_kernel::launch::Status;

pub use submission::{EnqueueError, Submission};

use crate::backend::{GpuStage, Job};
use crate::device::driver::Address;
use crate::sys::cancel::Watchdog;

/// A job, the code to run it with, and what may stop it.
#[derive(Clone, Copy)]
pub struct Launch<'a> {
    pub job: &'a Job,
    pub code: GpuStage<'a>,
    pub watchdog: Watchdog<'a>,
}

impl Launch<'_> {
    /// The nanoseconds that are left, if there is a limit.
    fn time_limit(&self) -> Option<u64> {
        let left = self.watchdog.deadline?.saturating_duration_since(Instant::now());
        Some(left.as_nanos().try_into().unwrap_or(u64::MAX))
    }

    /// The status that its kernel starts with.
    fn status(&self, stop_signal: Address) -> Status {
        let stop_signal = if self.watchdog.is_idle() { 0 } else { stop_signal };
        Status { time_limit: self.time_limit().unwrap_or(u64::MAX), stop_signal, ..Status::START }
    }
}
