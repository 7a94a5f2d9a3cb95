//! Puts jobs on a GPU.
//!
//! A [`Submission`] takes any number of jobs there and back: enqueue, poll, wait. A [`graph`] runs
//! all the stages of a script without the host. In both, [`frames`] writes what the kernels read.

mod frames;
pub mod graph;
mod layout;
mod submission;

use std::time::{Duration, Instant};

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
    /// The time that its script has left, if there is a limit. It is fixed here, since in a batch
    /// the time that enqueuing takes is shared among the scripts.
    time_left: Option<Duration>,
    /// Whether it may be stopped though its run goes on, which must then know if it had ended.
    is_interruptible: bool,
}

impl<'a> Launch<'a> {
    pub fn new(
        job: &'a Job,
        code: GpuStage<'a>,
        watchdog: Watchdog<'a>,
        is_reviewed: bool,
    ) -> Self {
        let time_left = watchdog.deadline.map(|end| end.saturating_duration_since(Instant::now()));
        let is_interruptible = is_reviewed || code.gpu().launch_limit().is_some();
        Self { job, code, watchdog, time_left, is_interruptible }
    }

    /// The status that its kernel starts with.
    fn status(&self, stop_signal: Address) -> Status {
        let is_watched = self.is_interruptible || !self.watchdog.is_idle();
        let stop_signal = if is_watched { stop_signal } else { 0 };
        let time_limit = self.time_left.into_iter().chain(self.code.gpu().launch_limit()).min();
        let time_limit = time_limit.and_then(|it| it.as_nanos().try_into().ok());
        Status { time_limit: time_limit.unwrap_or(u64::MAX), stop_signal, ..Status::START }
    }
}
