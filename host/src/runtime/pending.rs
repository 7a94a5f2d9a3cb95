//! A run that has been submitted, and that its caller has yet to wait for.

use std::fmt;

use super::executor::Executor;
use super::launch_cache::{self, CachedRun};
use super::replays::Replays;
use super::{Options, Outputs, Request, Tier};
use crate::array::DeviceArray;
use crate::device::Device;
use crate::device::capture::Capture;
use crate::{Error, Result};

/// A run that [`Script::submit`](crate::Script::submit) has queued, or has recorded into a CUDA graph.
///
/// It keeps alive all that the run needs, so the script and the arrays may be dropped first. For a run
/// that was captured, the graph does. Dropping any other waits, and discards any error.
#[must_use = "only it can tell of a trap"]
pub struct Pending {
    state: State,
    /// Until the run has ended, only the results that are left on the GPU.
    outcome: Result<Outputs>,
    tier: Option<Tier>,
}

enum State {
    Queued(Box<Executor>),
    Cached(Box<CachedRun>),
    Captured(Box<Replays>),
    Ended,
}

pub fn submit(request: Request, options: &Options) -> Result<Pending> {
    if let Some(run) = launch_cache::launch(request, options, false) {
        let run = Box::new(run?);
        let (tier, outcome) = (Some(run.tier), Ok(Outputs::default()));
        return Ok(Pending { state: State::Cached(run), outcome, tier });
    }
    let mut options = options.clone();
    let capture = Capture::join(Device::numbered(options.device), &mut options.stream)?;
    let mut executor = Executor::submit(&[request], options, false);
    let (outputs, tier) = match (&mut executor.queued, &mut executor.instances[..]) {
        (Some(queued), [Ok(instance)]) if !executor.context.is_awaited() => {
            let on_device = instance.arrays.new_device_arrays();
            (Outputs { on_device, ..Outputs::default() }, instance.leave(queued))
        }
        _ => executor.wait().remove(0).map(|outputs| {
            let tier = outputs.stats.tier();
            (outputs, tier)
        })?,
    };
    let state = match &capture {
        Some(capture) => State::Captured(Box::new(Replays::new(capture.graph.clone(), executor))),
        None if executor.queued.is_some() => State::Queued(Box::new(executor)),
        None => State::Ended,
    };
    Ok(Pending { state, outcome: Ok(outputs), tier })
}

impl Pending {
    /// The result called `name`, if it is to be [left on the GPU](crate::Inputs::leave_on_device).
    /// Until the run has ended, only later work on the same stream may use it.
    pub fn get_on_device(&self, name: &str) -> Option<&DeviceArray> {
        self.outcome.as_ref().ok()?.get_on_device(name)
    }

    /// The highest tier that the run uses, if it has any stage to run.
    pub fn tier(&self) -> Option<Tier> {
        self.tier
    }

    /// Whether the stream was being captured, so that the run happens in each replay of that graph.
    pub fn is_captured(&self) -> bool {
        matches!(self.state, State::Captured(_))
    }

    /// Whether the GPU has done with the run's memory, so that [`wait`](Self::wait) will not wait
    /// for it. A run that was captured is done soon after its graph has been destroyed.
    pub fn is_done(&self) -> bool {
        match &self.state {
            State::Queued(executor) => executor.queued.iter().all(|queued| queued.poll()),
            State::Cached(run) => run.submission.poll(),
            State::Captured(replays) => replays.graph.is_gone(),
            State::Ended => true,
        }
    }

    /// Stops the run, unless it is done, and returns at once. It ends with
    /// [`Error::Cancelled`]. A run that was captured stays cancelled in all
    /// later replays.
    pub fn cancel(&self) {
        match &self.state {
            State::Queued(executor) if !self.is_done() => {
                executor.context.monitor.cancel();
                executor.queued.iter().for_each(|queued| queued.stop());
            }
            State::Cached(run) if !self.is_done() => {
                run.monitor.cancel();
                run.submission.stop();
            }
            State::Captured(replays) => replays.cancel(),
            _ => {}
        }
    }

    /// The run's error, if it has failed by now. It does not wait.
    ///
    /// For a run that was captured, it is that of the first replay to fail since the last was given.
    pub fn check(&mut self) -> Result<()> {
        if let State::Captured(replays) = &mut self.state {
            return replays.check();
        }
        if self.is_done() { self.synchronize() } else { Ok(()) }
    }

    /// Waits for the run, and not for what has been queued after it, and then [checks](Self::check)
    /// it. The cancel token is obeyed, and progress is reported, only meanwhile.
    ///
    /// A graph may be replayed on any stream, so for a run that was captured it waits for the whole GPU.
    pub fn synchronize(&mut self) -> Result<()> {
        if let State::Captured(replays) = &mut self.state {
            return replays.wait();
        }
        if !matches!(self.state, State::Ended) {
            // This stands if a callback panics, as nothing can then tell how the run ends.
            self.outcome = Err(Error::Cancelled);
        }
        match std::mem::replace(&mut self.state, State::Ended) {
            State::Queued(mut executor) => {
                executor.context.monitor.move_to_this_thread();
                self.outcome = executor.wait().remove(0);
            }
            State::Cached(run) => {
                run.monitor.move_to_this_thread();
                self.outcome = run.wait();
            }
            State::Captured(_) | State::Ended => {}
        }
        self.outcome.as_ref().map(drop).map_err(Clone::clone)
    }

    /// [Synchronizes](Self::synchronize), and gives the results.
    pub fn wait(mut self) -> Result<Outputs> {
        self.synchronize()?;
        std::mem::replace(&mut self.outcome, Ok(Outputs::default()))
    }
}

impl Drop for Pending {
    fn drop(&mut self) {
        if !self.is_captured() {
            let _ = self.synchronize();
        }
    }
}

impl fmt::Debug for Pending {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_struct("Pending").finish_non_exhaustive()
    }
}
