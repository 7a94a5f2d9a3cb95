//! What the instances of one run or batch have in common.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use gpuvm_asm::plan::Plan;

use super::arrays::SharedInputs;
use super::policy::Machine;
use super::{Options, Tier};
use crate::device::{Device, Stream};
use crate::sys::cancel::Monitor;
use crate::sys::cores;
use crate::sys::fork::PerProcess;

/// The time for which a graph runs without the host. It is long enough that the host's part goes
/// unnoticed, and short enough for a prompt promotion: the driver loads a kernel only when the GPU
/// is idle.
const GRAPH_SLICE: Duration = Duration::from_millis(5);

pub struct RunContext {
    pub options: Options,
    pub monitor: Monitor,
    pub device: Device,
    /// Many threads do the work of a batch, so that has [`Stream::OWN`] whatever the options say.
    pub stream: Stream,
    /// Whether there are several scripts.
    pub is_batch: bool,
    is_awaited: AtomicBool,
    pub shared_inputs: SharedInputs,
}

impl RunContext {
    pub fn new(options: Options, is_batch: bool, is_awaited: bool) -> Arc<Self> {
        Arc::new(Self {
            monitor: options.monitor(),
            device: Device::numbered(options.device),
            stream: options.stream.filter(|_| !is_batch).unwrap_or(Stream::OWN),
            is_batch,
            is_awaited: is_awaited.into(),
            shared_inputs: SharedInputs::default(),
            options,
        })
    }

    /// Whether the caller waits for the whole run, as that of `submit` does only if it must.
    pub fn is_awaited(&self) -> bool {
        self.is_awaited.load(Relaxed)
    }

    pub fn await_after_all(&self) {
        self.is_awaited.store(true, Relaxed);
    }

    /// The scripts of a batch share launches instead of running as graphs. `GPUVM_NO_GRAPHS` is for
    /// profilers and sanitizers that cannot look inside a graph's loops.
    pub fn allows_graphs(&self) -> bool {
        static ARE_OFF: PerProcess<bool> = PerProcess::new();
        let are_off = || std::env::var_os("GPUVM_NO_GRAPHS").is_some_and(|value| !value.is_empty());
        !self.is_batch && !self.options.tuning.host_drives && !ARE_OFF.get_or_init(are_off)
    }

    /// The time, and the groups of stages, after which a graph hands back to the host.
    pub fn graph_slice(&self, plan: &Plan) -> (Duration, u32) {
        // In each slice the control kernel fits every reduction's frame again, in a tenth of this.
        const PER_REDUCTION: Duration = Duration::from_micros(40);
        let reductions: usize = plan.stages.iter().map(|stage| stage.reductions.len()).sum();
        let length = GRAPH_SLICE.max(PER_REDUCTION * reductions.min(1000) as u32);
        let groups = self.options.tuning.groups_a_slice;
        groups.map_or((length, u32::MAX), |groups| (Duration::MAX, groups))
    }

    /// The tier that is asked for, by a run in which so many slices have run.
    pub fn tier_asked(&self, slices_run: u64) -> Tier {
        match (self.options.tier, self.options.tuning.promotions) {
            (tier, None) | (tier @ Tier::Auto, _) => tier,
            (tier, Some(promotions)) => {
                let passed = promotions.iter().filter(|&&after| slices_run >= after.into()).count();
                Tier::RANKED[passed.min(tier.rank())]
            }
        }
    }

    /// What the clock says of some `runs` of a stage that were `measured` to take so long in all.
    pub fn stage_time(&self, runs: u64, measured: Duration) -> Duration {
        self.options.tuning.stage_time.map_or(measured, |each| each.mul_f64(runs as f64))
    }

    pub fn launch_limit(&self) -> Option<Duration> {
        self.device.gpu.ready().filter(|_| self.options.tier != Tier::Cpu)?.launch_limit()
    }

    /// Whether a stage may be sliced, and so needs a forecast.
    pub fn needs_forecasts(&self) -> bool {
        self.options.tier == Tier::Auto
            || self.launch_limit().is_some()
            || self.options.tuning.slices.is_some()
    }

    pub fn machine(&self) -> Machine {
        Machine { cores: cores(), is_shared: self.is_batch }
    }

    /// The number of units to aim for in each stage, in place of a tier's own choice.
    pub fn units(&self) -> Option<u32> {
        self.options.tuning.units
    }
}
