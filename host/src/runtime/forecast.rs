//! Whether a round of stages would be sooner done on the CPU or on a GPU.

use super::Run;
use super::costs::{
    BYTE_COPIED, CPU_OPERATION, GPU_LAUNCH, GPU_OPERATION, LAUNCH_IN_GRAPH, Scales,
};
use crate::gpu::{Device, Gpu};
use crate::job::Job;
use crate::{Options, Tier, cpu, fork, lock};

/// What `auto` expects of a stage, or of all in a round. Times are in seconds.
#[derive(Clone, Copy, Default)]
pub struct Forecast {
    pub on_cpu: f64,
    work: f64,
    /// What a launch would cost, whatever its work.
    launch: f64,
    /// How much more would be copied for a GPU than for the CPU.
    extra_bytes: f64,
    /// Whether the caller keeps one of its arrays on the GPU, which has therefore started.
    pub is_resident: bool,
}

/// Whether `auto` would rather run a round on a GPU.
#[derive(Default)]
pub struct Choice {
    pub gpu_pays: bool,
    /// If it pays, and has started.
    pub gpu: Option<&'static Gpu>,
    pub round: Forecast,
    pub stages: usize,
}

impl Choice {
    /// `forgone` is the seconds that a GPU would have saved so far, had the arrays been there.
    pub fn new<'a>(
        options: &Options,
        forecasts: impl ExactSizeIterator<Item = &'a Forecast>,
        forgone: &mut f64,
    ) -> Self {
        if options.tier != Tier::Auto {
            return Self::default();
        }
        let (stages, mut round) = (forecasts.len(), Forecast::default());
        for stage in forecasts {
            round.on_cpu += stage.on_cpu;
            round.work += stage.work;
            round.launch = round.launch.max(stage.launch);
            round.extra_bytes += stage.extra_bytes;
            round.is_resident |= stage.is_resident;
        }
        let saving = round.on_cpu - (round.launch + round.work * GPU_OPERATION);
        // Arrays stay where they are put, so the savings of many short stages can repay one copy.
        let gpu_pays = !fork::has_lost_cuda()
            && (round.is_resident || *forgone + saving > round.extra_bytes * BYTE_COPIED);
        *forgone += saving.max(0.0);
        let gpu = gpu_pays.then(|| Device::numbered(options.device).gpu.ready()).flatten();
        Self { gpu_pays, gpu, round, stages }
    }
}

impl<'a> Run<'a> {
    pub(super) fn forecast(&self, index: usize, job: &Job<'a>) -> Forecast {
        if self.options.tier != Tier::Auto {
            return Forecast::default();
        }
        let history = *lock(&self.prepared.stages[index].history);
        let cpu_operation =
            history.cpu_operation.unwrap_or_else(|| CPU_OPERATION / cpu::threads() as f64);
        let on_cpu = Scales::of(self.options).on_cpu(job.work * cpu_operation);
        let buffers =
            self.plan.shared_arrays(job.stage).map(|(array, _)| &self.buffers[array.0 as usize]);
        // A graph's own launch is shared among its stages, once they prove to be many.
        let is_looping = self.suits_a_graph() && !self.stats.stages[index].tiers.is_empty();
        let launch = if is_looping { LAUNCH_IN_GRAPH } else { GPU_LAUNCH };
        let mut forecast = Forecast { on_cpu, work: job.work, launch, ..Forecast::default() };
        for buffer in buffers {
            forecast.extra_bytes +=
                buffer.bytes_to_upload() as f64 - buffer.bytes_to_download() as f64;
            forecast.is_resident |= buffer.is_resident();
        }
        forecast
    }
}
