//! A run that has been submitted, and that its caller has yet to wait for.

use std::fmt;

use super::executor::Executor;
use super::{Options, Outputs, Request};
use crate::Result;
use crate::array::DeviceArray;

/// A run that [`Script::submit`](crate::Script::submit) has queued.
///
/// It keeps alive all that the run needs, so the script and the arrays may be dropped first.
/// Dropping it waits, and discards any error.
#[must_use = "only `wait` tells of a trap"]
pub struct Pending {
    /// Unless the run has ended.
    executor: Option<Executor>,
    /// Until the run has ended, only the results that are left on the GPU.
    outputs: Outputs,
}

pub fn submit(request: Request, options: &Options) -> Result<Pending> {
    let mut executor = Executor::submit(&[request], options, false);
    if let (Some(_), [Ok(instance)]) = (&executor.queued, &mut executor.instances[..]) {
        instance.leave_queued();
        let outputs =
            Outputs { on_device: instance.arrays.new_device_arrays(), ..Outputs::default() };
        return Ok(Pending { executor: Some(executor), outputs });
    }
    executor.wait().remove(0).map(|outputs| Pending { executor: None, outputs })
}

impl Pending {
    /// The result called `name`, if it is to be [left on the GPU](crate::Inputs::leave_on_device).
    /// Until the run has ended, only later work on the same stream may use it.
    pub fn get_on_device(&self, name: &str) -> Option<&DeviceArray> {
        self.outputs.get_on_device(name)
    }

    /// Whether the GPU has done its part, so that [`wait`](Self::wait) will not wait for it.
    pub fn is_done(&self) -> bool {
        self.executor.iter().flat_map(|executor| &executor.queued).all(|queued| queued.poll())
    }

    /// Waits for the run, and not for what has been queued after it. The cancel token is obeyed,
    /// and progress is reported, only meanwhile.
    pub fn wait(mut self) -> Result<Outputs> {
        self.finish()
    }

    fn finish(&mut self) -> Result<Outputs> {
        let Some(mut executor) = self.executor.take() else {
            return Ok(std::mem::take(&mut self.outputs));
        };
        executor.context.monitor.move_to_this_thread();
        executor.wait().remove(0)
    }
}

impl Drop for Pending {
    fn drop(&mut self) {
        let _ = self.finish();
    }
}

impl fmt::Debug for Pending {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_struct("Pending").finish_non_exhaustive()
    }
}
