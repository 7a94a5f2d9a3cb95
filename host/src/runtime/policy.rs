//! How `auto` chooses a tier: pure functions of estimates and of measured times, in seconds.
//!
//! A stage starts on the CPU. The GPU is opened in the background once scripts have kept the CPU
//! busy, and stages move there when that has become the cheaper place. A stage is compiled in the
//! background once compiled code would have saved as long as compiling will take. The only waits are
//! for a stage that would take the CPU longer than the GPU takes to open, and for one whose arrays
//! the caller keeps on the GPU.
//!
//! The stages that a batch's scripts wait at form a **round**, which goes to the CPU or the GPU as
//! one. [`tiering`](super::tiering) gathers the facts for these functions, and acts on their answers.

use std::time::Duration;

use gpuvm_asm::plan::Traits;

use super::Tier;
use crate::backend::jit::Effort;

/// One simple operation: on one core, and on a whole GPU.
const CPU_OPERATION: f64 = 0.15e-9;
const GPU_OPERATION: f64 = 0.5e-12;
/// A round trip to the GPU, whatever its work.
pub const SUBMISSION: f64 = 25e-6;
/// One more kernel launch in a submission.
const QUEUED_LAUNCH: f64 = 4e-6;
/// A stage of a graph, with the control kernel after it.
pub const LAUNCH_IN_GRAPH: f64 = 3e-6;
const BYTE_COPIED: f64 = 0.1e-9;
const COMPILE: f64 = 20e-3;
const COMPILE_A_STATEMENT: f64 = 0.09e-3;
/// A step is at least one statement of PTX, and a heavy one about this many.
const HEAVY_STATEMENTS: usize = 10;
const COMPILE_THE_INTERPRETER: f64 = 3.0;
/// The share of an interpreter's time, beyond the launch, that compiled code saves.
const SAVED_BY_COMPILING: f64 = 0.8;
/// Loading a kernel from the cache, as a share of compiling it.
const LOAD: f64 = 0.05;
/// The CPU time of one round that repays waiting for the GPU.
const WORTH_WAITING: f64 = 1.0;
/// The CPU time, in all rounds that would be faster on a GPU, that repays opening it.
pub const WORTH_OPENING: f64 = 0.05;
/// The driver sets a compiled kernel's private arrays aside for every thread that the GPU can hold,
/// so a stage with more private elements than this is never compiled.
const MOST_COMPILED_PRIVATE: u32 = 4096;

/// What earlier runs of a stage have shown. A stage starts afresh when it is given new bodies.
#[derive(Clone, Copy, Default)]
pub struct History {
    /// The time spent on either interpreter.
    pub interpreted: Duration,
    /// The part of that which compiled code would have saved.
    avoidable: f64,
    /// What the CPU tier last took for each operation of the estimate.
    cpu_operation: Option<f64>,
}

impl History {
    /// Adds runs on `tier` that took `time` in all, of which no tier could have saved `overhead`.
    pub fn record(&mut self, tier: Tier, time: Duration, overhead: f64) {
        if tier != Tier::Jit {
            self.interpreted += time;
            self.avoidable += SAVED_BY_COMPILING * (time.as_secs_f64() - overhead).max(0.0);
        }
    }

    pub fn record_cpu_speed(&mut self, time: Duration, work: f64) {
        self.cpu_operation = Some(time.as_secs_f64() / work);
    }

    /// Adds the estimate for a run on a GPU that no one is waiting for, and so cannot be timed.
    pub fn record_untimed(&mut self, work: f64) {
        self.avoidable += SAVED_BY_COMPILING * work * GPU_OPERATION;
    }

    /// The time that `work` operations of the stage would take on so many `cores`.
    pub fn cpu_time(&self, work: f64, cores: usize) -> f64 {
        work * self.cpu_operation.unwrap_or(CPU_OPERATION / cores as f64)
    }

    /// Whether compiled code would by now have saved as long as it takes to get. `effort` has to
    /// write the stage's PTX, so it is asked only if `size` leaves that possible.
    pub fn repays_compiling(&self, size: CodeSize, effort: impl FnOnce() -> Effort) -> bool {
        size.least_compile_time().is_some_and(|least| self.avoidable > LOAD * least)
            && self.avoidable > time_to_get(effort())
    }
}

/// What is known of a stage before its PTX has been written.
#[derive(Clone, Copy)]
pub struct CodeSize {
    /// Of the steps that would have to be compiled.
    pub traits: Traits,
    pub private_elements: u32,
}

impl CodeSize {
    /// `None` if the stage must not be compiled at all.
    fn least_compile_time(self) -> Option<f64> {
        let statements = self.traits.steps + HEAVY_STATEMENTS * self.traits.heavy_steps;
        (self.private_elements <= MOST_COMPILED_PRIVATE)
            .then(|| time_to_get(Effort { is_cached: false, statements }))
    }

    /// Whether compiling the stage would take less time than compiling the interpreter.
    pub fn compiles_before_interpreter(self) -> bool {
        self.least_compile_time().is_some_and(|least| least < COMPILE_THE_INTERPRETER)
    }
}

fn time_to_get(Effort { is_cached, statements }: Effort) -> f64 {
    let compile = COMPILE + COMPILE_A_STATEMENT * statements as f64;
    if is_cached { LOAD * compile } else { compile }
}

/// What is expected of one run of a stage, or of a whole round.
#[derive(Clone, Copy, Default)]
pub struct Forecast {
    pub cpu_time: f64,
    /// In simple operations.
    pub work: f64,
    /// [`SUBMISSION`] or [`LAUNCH_IN_GRAPH`].
    pub gpu_overhead: f64,
    /// How many more bytes would be copied to run it on a GPU than on the CPU.
    pub extra_bytes: f64,
    /// Whether the caller keeps one of its arrays on the GPU, which is therefore open.
    pub is_resident: bool,
}

#[derive(Clone, Copy, Default)]
pub struct Round {
    pub total: Forecast,
    pub stages: usize,
    pub prefers_gpu: bool,
    /// What a GPU would have saved in this round and the earlier ones, had the arrays been there.
    pub forgone: f64,
}

/// Which of a stage's code for a GPU can be used without a wait.
#[derive(Clone, Copy, Default)]
pub struct ReadyCode {
    pub jit: bool,
    pub interp: bool,
    pub interp_has_failed: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Decision {
    Run(Tier),
    /// Wait for whichever GPU tier can be ready first.
    WaitForGpu,
}

impl Round {
    /// `forgone` is that of the last round, or 0 if that ran on a GPU.
    pub fn new(forecasts: impl Iterator<Item = Forecast>, forgone: f64) -> Self {
        let (mut total, mut stages) = (Forecast::default(), 0);
        for stage in forecasts {
            stages += 1;
            total.cpu_time += stage.cpu_time;
            total.work += stage.work;
            total.gpu_overhead = total.gpu_overhead.max(stage.gpu_overhead);
            total.extra_bytes += stage.extra_bytes;
            total.is_resident |= stage.is_resident;
        }
        let saving = total.cpu_time - (total.gpu_overhead + total.work * GPU_OPERATION);
        // Arrays stay where they are put, so the savings of many short stages can repay one copy.
        let prefers_gpu = total.is_resident || forgone + saving > total.extra_bytes * BYTE_COPIED;
        Self { total, stages, prefers_gpu, forgone: forgone + saving.max(0.0) }
    }

    /// A compiled stage cannot share the interpreter's launch, so it must be worth one of its own.
    pub fn affords_own_launch(&self, work: f64) -> bool {
        self.stages == 1 || work * GPU_OPERATION > QUEUED_LAUNCH
    }

    /// For a stage of this round that has so much `work`.
    pub fn choose(&self, work: f64, ready: ReadyCode) -> Decision {
        match ready {
            _ if !self.prefers_gpu => Decision::Run(Tier::Cpu),
            ReadyCode { jit: true, interp, .. } if self.affords_own_launch(work) || !interp => {
                Decision::Run(Tier::Jit)
            }
            ReadyCode { interp_has_failed: true, .. } => Decision::Run(Tier::Cpu),
            ReadyCode { interp: true, .. } => Decision::Run(Tier::Interp),
            _ if self.total.cpu_time > WORTH_WAITING || self.total.is_resident => {
                Decision::WaitForGpu
            }
            _ => Decision::Run(Tier::Cpu),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const WARM: ReadyCode = ReadyCode { jit: false, interp: true, interp_has_failed: false };
    const COMPILED: ReadyCode = ReadyCode { jit: true, ..WARM };

    /// A stage that has never run, on 16 cores.
    fn forecast(work: f64, extra_bytes: f64) -> Forecast {
        let cpu_time = History::default().cpu_time(work, 16);
        Forecast { cpu_time, work, gpu_overhead: SUBMISSION, extra_bytes, is_resident: false }
    }

    fn choose_alone(stage: Forecast, ready: ReadyCode) -> Decision {
        Round::new([stage].into_iter(), 0.0).choose(stage.work, ready)
    }

    /// The runs after which a stage of 100 steps is compiled, if the clock gives each this time.
    fn runs_until_compiled(each: Duration, is_cached: bool, private_elements: u32) -> Option<u32> {
        let size =
            CodeSize { traits: Traits { steps: 100, ..Traits::default() }, private_elements };
        let mut history = History::default();
        (1..100_000).find(|_| {
            history.record(Tier::Interp, each, SUBMISSION);
            history.repays_compiling(size, || Effort { is_cached, statements: 200 })
        })
    }

    #[test]
    fn small_work_stays_on_the_cpu_unless_its_arrays_are_on_the_gpu() {
        let small = forecast(1e4, 0.0);
        assert_eq!(choose_alone(small, COMPILED), Decision::Run(Tier::Cpu));
        let resident = Forecast { is_resident: true, ..small };
        assert_eq!(choose_alone(resident, WARM), Decision::Run(Tier::Interp));
        assert_eq!(choose_alone(resident, ReadyCode::default()), Decision::WaitForGpu);
    }

    #[test]
    fn only_a_second_of_cpu_time_is_worth_waiting_for_the_gpu() {
        assert_eq!(choose_alone(forecast(1e10, 0.0), WARM), Decision::Run(Tier::Interp));
        assert_eq!(
            choose_alone(forecast(1e10, 0.0), ReadyCode::default()),
            Decision::Run(Tier::Cpu)
        );
        assert_eq!(choose_alone(forecast(1e12, 0.0), ReadyCode::default()), Decision::WaitForGpu);
        let failed = ReadyCode { interp_has_failed: true, ..ReadyCode::default() };
        assert_eq!(choose_alone(forecast(1e12, 0.0), failed), Decision::Run(Tier::Cpu));
    }

    #[test]
    fn many_short_stages_repay_one_copy() {
        // Each would save 0.86 ms, and the copy takes 10 ms.
        let (stage, mut round) = (forecast(1e8, 1e8), Round::default());
        let first_on_gpu = (1..100).find(|_| {
            round = Round::new([stage].into_iter(), round.forgone);
            round.prefers_gpu
        });
        assert_eq!(first_on_gpu, Some(12));
    }

    #[test]
    fn a_batch_moves_as_one_and_only_its_large_stages_leave_the_shared_launch() {
        let round = Round::new([forecast(1e4, 0.0); 1000].into_iter(), 0.0);
        assert_eq!(round.choose(1e4, COMPILED), Decision::Run(Tier::Interp));
        assert_eq!(round.choose(1e7, COMPILED), Decision::Run(Tier::Jit));
    }

    #[test]
    fn a_stage_is_compiled_once_that_would_have_paid() {
        // Compiling takes 38 ms, loading 1.9 ms, and each run could have saved 0.78 ms.
        let millisecond = Duration::from_millis(1);
        assert_eq!(runs_until_compiled(millisecond, false, 0), Some(49));
        assert_eq!(runs_until_compiled(millisecond, true, 0), Some(3));
        assert_eq!(runs_until_compiled(Duration::from_micros(20), false, 0), None, "all overhead");
        assert_eq!(runs_until_compiled(millisecond, false, 5000), None, "large private arrays");
    }
}
