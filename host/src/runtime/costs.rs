//! Rough costs, in seconds. They only steer `auto`.

use gpuvm_asm::plan::{Plan, Stage, Traits};

use crate::Options;
use crate::gpu::jit::{self, Effort};
use crate::stats::TierStats;

pub const CPU_OPERATION: f64 = 0.15e-9;
pub const GPU_OPERATION: f64 = 0.5e-12;
pub const GPU_LAUNCH: f64 = 25e-6;
/// One more launch, queued behind others.
pub const QUEUED_LAUNCH: f64 = 4e-6;
/// A stage of a graph, with the conductor after it.
pub const LAUNCH_IN_GRAPH: f64 = 3e-6;
pub const BYTE_COPIED: f64 = 0.1e-9;
const COMPILE: f64 = 20e-3;
const COMPILE_A_STATEMENT: f64 = 0.09e-3;
/// A step is at least one statement of PTX, and a heavy one about this many.
const HEAVY_STATEMENTS: usize = 10;
const COMPILE_THE_INTERPRETER: f64 = 3.0;
/// The share of an interpreter's time, beyond the launch, that compiled code saves.
pub const SAVED: f64 = 0.8;
/// Finding a kernel in the cache and loading it, as a share of compiling it.
pub const LOAD: f64 = 0.05;
/// The CPU time in one stage that repays waiting for a GPU, and in all that repays starting one.
pub const WORTH_WAITING: f64 = 1.0;
pub const WORTH_STARTING: f64 = 0.05;

/// The driver sets a compiled kernel's private arrays aside for every thread that the card can
/// hold, so a stage with more elements than this stays on the interpreter.
const MOST_PROMOTED_PRIVATE: u32 = 4096;

/// What `auto` weighs compiling by.
#[derive(Clone, Copy)]
pub enum Scales {
    Seconds,
    /// See [`Tuning::runs_to_compile`](crate::options::Tuning::runs_to_compile).
    Runs {
        to_compile: u32,
    },
}

impl Scales {
    pub fn of(options: &Options) -> Self {
        options.tuning.runs_to_compile.map_or(Self::Seconds, |to_compile| Self::Runs { to_compile })
    }

    fn pick(self, seconds: f64, runs: impl FnOnce(f64) -> f64) -> f64 {
        if let Self::Runs { to_compile } = self { runs(to_compile.into()) } else { seconds }
    }

    pub fn on_cpu(self, seconds: f64) -> f64 {
        self.pick(seconds, |_| f64::INFINITY)
    }

    /// What compiled code would have saved of some runs, each of which had to pay for a `launch`.
    pub fn saving(self, runs: &TierStats, launch: f64) -> f64 {
        let count = runs.runs as f64;
        self.pick(SAVED * (runs.total.as_secs_f64() - count * launch).max(0.0), |_| count)
    }

    /// To compile a stage, judged by its steps alone. `None` if `auto` must not compile it at all.
    pub fn least_to_compile(self, plan: &Plan, stage: &Stage) -> Option<f64> {
        let Traits { steps, heavy_steps, .. } = jit::traits_to_compile(plan, stage);
        let statements = steps + HEAVY_STATEMENTS * heavy_steps;
        (plan.private_layout(&stage.code).1 <= MOST_PROMOTED_PRIVATE)
            .then(|| self.to_make(Effort { is_cached: false, statements }))
    }

    /// To compile or load a stage whose PTX has been written, with all its copies of steps.
    pub fn to_make(self, Effort { is_cached, statements }: Effort) -> f64 {
        let compile = self.pick(COMPILE + COMPILE_A_STATEMENT * statements as f64, |runs| runs);
        if is_cached { LOAD * compile } else { compile }
    }

    pub fn to_compile_the_interpreter(self) -> f64 {
        self.pick(COMPILE_THE_INTERPRETER, |_| 0.0)
    }
}
