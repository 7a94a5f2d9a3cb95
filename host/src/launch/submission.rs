//! One round trip to a GPU, for any number of jobs: an upload, the launches, a copy back and a wait.

use std::hash::BuildHasher as _;
use std::time::{Duration, Instant};

use gpuvm_kernel::launch::Status;
use rustc_hash::FxBuildHasher;

use super::layout::{Readback, SubmissionLayout};
use super::recording::LatchedReport;
use super::{Launch, Recording, frames};
use crate::backend::Outcome;
use crate::device::Stream;
use crate::device::staging::StagingBuffer;
use crate::sys::cancel::{Monitor, Review, Watchdog};
use crate::sys::parallel::{self, LIGHT};
use crate::{Error, Result};

/// Jobs that have been enqueued. Any thread may wait for them.
pub struct Submission {
    buffer: StagingBuffer,
    jobs: Vec<Readback>,
    pub kernel_launches: u64,
    /// When every job, one after another, would have run out of time. Kernels keep to their own
    /// limits, but only where they loop.
    deadline: Option<Instant>,
    is_repeatable: bool,
    enqueue_time: Duration,
    latch: Option<LatchedReport>,
}

pub enum EnqueueError {
    /// No job has begun. The GPU has no memory for their buffer, or for a kernel's stack.
    Refused(Error),
    Failed(Error),
}

pub struct JobOutcomes {
    /// How each job ended, and the kernel launches that it took part in.
    pub jobs: Vec<(Outcome, u64)>,
    /// The time spent in enqueuing and in waiting.
    pub time: Duration,
}

impl Submission {
    /// Every launch that is offered is sized, whether or not it fits. So offer no more than this.
    pub const MOST_JOBS: usize = 1 << 16;

    /// Enqueues as many of the first `launches` as fit in one submission. There is at least one,
    /// and their code is all for one GPU.
    ///
    /// # Safety
    /// The jobs' code, unless it is inline, and all their arrays must stay where they are, and unused
    /// by anything else on the host, until the submission has been waited for or dropped.
    pub unsafe fn enqueue(stream: Stream, launches: &[Launch]) -> Result<Self, EnqueueError> {
        let (Launch { job, code, limits }, is_captured) = (launches[0], stream.is_captured());
        let (gpu, mut layout) = (code.gpu(), SubmissionLayout::new(launches, is_captured));
        let digest = (!limits.is_awaited)
            .then(|| FxBuildHasher.hash_one((std::ptr::from_ref(job.stage()), &job.addresses)));
        let mut limits = launches[..layout.len()].iter().map(|launch| launch.limits.time_left);
        let in_all = limits.try_fold(Duration::ZERO, |sum, left| sum.checked_add(left?));
        // Each job keeps to the GPU's limit by itself, but several together must too.
        let in_all =
            in_all.into_iter().chain(gpu.launch_limit().filter(|_| layout.len() > 1)).min();
        let deadline = in_all.and_then(|it| Instant::now().checked_add(it));
        let mut buffer =
            StagingBuffer::new(gpu, stream, layout.sizes, digest).map_err(EnqueueError::Refused)?;
        let (kernels, jobs) = layout.write(gpu, &mut buffer).map_err(EnqueueError::Failed)?;

        let (start, copies_back) = (Instant::now(), jobs.iter().any(|job| job.status.is_some()));
        let mut launched = 0;
        // SAFETY: the buffer is next used by `wait`. Each frame was written for its kernel, and
        // names only memory of the buffer's and of the jobs'.
        let enqueued = unsafe {
            buffer.enqueue(copies_back, || {
                kernels.iter().try_for_each(|it| {
                    it.kernel.launch(stream, it.config, it.parameter).map(|()| launched += 1)
                })
            })
        };
        enqueued.map_err(if launched == 0 {
            EnqueueError::Refused
        } else {
            EnqueueError::Failed
        })?;

        Ok(Self {
            buffer,
            jobs,
            kernel_launches: kernels.len() as u64,
            deadline,
            is_repeatable: layout.is_repeatable(),
            enqueue_time: start.elapsed(),
            latch: layout.latch,
        })
    }

    /// For one that was enqueued on a captured stream.
    pub fn into_recording(self) -> Recording {
        Recording::new(self.buffer, self.latch)
    }

    /// For a caller who goes on without waiting. The job may be long in its queue, so only its
    /// kernel can tell when its time is up.
    pub fn leave(&mut self) {
        self.deadline = None;
        self.buffer.leave();
        if self.buffer.is_large() {
            self.buffer.free_after_work();
        }
    }

    /// Tells the kernels to stop, and returns at once.
    pub fn stop(&self) {
        self.buffer.stop();
    }

    /// The number of jobs that it has taken.
    pub fn len(&self) -> usize {
        self.jobs.len()
    }

    /// Whether [`wait`](Self::wait) would return at once.
    pub fn poll(&self) -> bool {
        self.buffer.poll()
    }

    /// Waits for the jobs, or stops them if the run must end. Copies their inline buffers back.
    pub fn wait(mut self, monitor: &Monitor, review: Option<&Review>) -> Result<JobOutcomes> {
        let start = Instant::now();
        let has_ended = self.buffer.wait(Watchdog { review, ..monitor.watchdog(self.deadline) })?;
        let time = self.enqueue_time + start.elapsed();

        let outcome = |job: &Readback| match job.status {
            _ if !has_ended && !job.is_interruptible => Outcome::Stopped,
            None => Outcome::Done,
            Some(status) => {
                for (output, address) in &job.outputs {
                    // SAFETY: the caller of `enqueue` keeps the array in place until now.
                    unsafe { self.buffer.copy_out(output, *address) };
                }
                frames::outcome_in(self.buffer.read(status, size_of::<Status>()))
            }
        };
        let jobs = parallel::map(&self.jobs, LIGHT, |job| (outcome(job), job.launches));
        // A status that is not copied back holds no trap, and its times matter only with a limit.
        if has_ended && self.is_repeatable {
            self.buffer.allow_upload_reuse();
        }
        self.buffer.recycle();
        Ok(JobOutcomes { jobs, time })
    }
}
