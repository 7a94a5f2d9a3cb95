//! Gets a stage its code: on the tier that was asked for, or on the one that the
//! [`policy`](super::policy) chooses, for which compiles go on in the background.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use super::Tier;
use super::context::RunContext;
use super::policy::{CodeSize, Decision, ReadyCode, Round, WORTH_OPENING};
use super::prepared::PreparedPlan;
use crate::Result;
use crate::backend::{GpuStage, Job, interp, jit};
use crate::device::Gpu;
use crate::sys::cancel::Watchdog;
use crate::sys::fork::PerProcess;
use crate::sys::{background, lock};

#[derive(Clone, Copy)]
pub struct Tiering<'a> {
    pub context: &'a RunContext,
    pub prepared: &'a Arc<PreparedPlan>,
    pub watchdog: Watchdog<'a>,
}

impl<'a> Tiering<'a> {
    /// Makes a stage's code for a tier other than `auto`, unless the run must end first.
    pub fn wait_for(self, index: usize, tier: Tier) -> Result<Tier> {
        if self.needs_kernel(index, tier) {
            let prepared = self.prepared.clone();
            self.watchdog.prepare(move || prepared.gpu_code(index, tier).map(drop))?;
        }
        if tier != Tier::Cpu {
            self.prepared.gpu_code(index, tier)?;
        }
        Ok(tier)
    }

    /// The tier that `auto` gives a job of `round`. If that is a GPU's, its code has been made.
    pub fn choose(self, job: &Job, round: &Round) -> Tier {
        if !round.prefers_gpu {
            return Tier::Cpu;
        }
        let (gpu, code) = (self.context.device.gpu.ready(), &self.prepared.stages[job.index]);
        if let Some(gpu) = gpu.filter(|_| round.affords_own_launch(job.work)) {
            self.compile_if_hot(job.index, gpu);
        }
        let ready = ReadyCode {
            jit: code.jit.ready().is_some(),
            interp: gpu.is_some_and(|gpu| interp::is_loaded(gpu, &job.plan, job.stage())),
            interp_has_failed: code.interp.error().is_some(),
        };
        let tier = match round.choose(job.work, ready) {
            Decision::Run(tier) => self.wait_for(job.index, tier),
            Decision::WaitForGpu => self.wait_for_gpu(job, round),
        };
        tier.unwrap_or(Tier::Cpu)
    }

    /// If the interpreter is not in the cache, a stage on its own is usually compiled much sooner.
    /// One with bodies waits for the interpreter all the same, as other bodies are likely to follow.
    fn wait_for_gpu(self, job: &Job, round: &Round) -> Result<Tier> {
        let (gpu, index) = (self.context.device.open_within(self.watchdog), job.index);
        let is_jit_sooner = round.stages == 1
            && job.stage().code.externs.is_empty()
            && self.code_size(index).compiles_before_interpreter()
            && gpu.is_ok_and(|gpu| !interp::is_cached(gpu, &job.plan, job.stage()))
            && self.prepared.stages[index].jit.error().is_none();
        // The caller is likely to have more code for the same arrays.
        if is_jit_sooner && round.total.is_resident {
            self.make_in_background(index, Tier::Interp);
        }
        let compiled = is_jit_sooner.then(|| self.wait_for(index, Tier::Jit).ok()).flatten();
        compiled.map_or_else(|| self.wait_for(index, Tier::Interp), Ok)
    }

    /// For a stage of a round that has stayed on the CPU. Making its code opens the GPU and loads
    /// the interpreter, for all the others too.
    pub fn open_gpu_if_worth_it(self, index: usize, round: &Round) {
        // Counted over the process, as each of its scripts and bodies may run only once.
        static CPU_TIME: PerProcess<Mutex<f64>> = PerProcess::new();
        if round.prefers_gpu && self.context.device.gpu.error().is_none() {
            let mut cpu_time = lock(CPU_TIME.get());
            *cpu_time += round.total.cpu_time;
            if *cpu_time > WORTH_OPENING && self.make_in_background(index, Tier::Interp) {
                *cpu_time = 0.0;
            }
        }
    }

    /// The code of every stage for a `tier` that was asked for by name, once the control kernel is
    /// loaded too.
    pub fn wait_for_all(self, gpu: &'static Gpu, tier: Tier) -> Result<Vec<GpuStage<'a>>> {
        let stages = 0..self.prepared.stages.len();
        if gpu.builtin.control.ready().is_none()
            || stages.clone().any(|it| self.needs_kernel(it, tier))
        {
            let prepared = self.prepared.clone();
            self.watchdog.prepare(move || {
                background::for_each(1 + prepared.stages.len(), |number| {
                    match number.checked_sub(1) {
                        None => gpu.control_kernel().map(drop),
                        Some(index) => prepared.gpu_code(index, tier).map(drop),
                    }
                })
            })?;
        }
        stages.map(|index| self.prepared.gpu_code(index, tier)).collect()
    }

    /// The best code that `auto` has for every stage, if all have some and the control kernel is
    /// loaded. Whatever is missing is made in the background.
    pub fn best_for_all(
        self,
        gpu: &'static Gpu,
        on_cpu: &[usize],
    ) -> Result<Option<Vec<GpuStage<'a>>>> {
        if gpu.builtin.control.claim() {
            background::spawn(move || drop(gpu.control_kernel()));
        }
        let best = |index: usize| {
            self.compile_if_hot(index, gpu);
            let code = &self.prepared.stages[index];
            match code.jit.ready() {
                Some(compiled) => Some(GpuStage::Jit(compiled)),
                None if code.interp.error().is_some() || on_cpu.contains(&index) => None,
                None if self.needs_kernel(index, Tier::Interp) => {
                    self.make_in_background(index, Tier::Interp);
                    None
                }
                None => self.prepared.gpu_code(index, Tier::Interp).ok(),
            }
        };
        let all: Vec<_> = (0..self.prepared.stages.len()).map(best).collect();
        gpu.builtin.control.error().map_or(Ok(()), Err)?;
        Ok(gpu.builtin.control.ready().and(all.into_iter().collect()))
    }

    /// Adds runs of a stage to its history; see [`History::record`](super::policy::History::record).
    /// Gives what `--stats` should say of them, if anything.
    pub fn record(self, index: usize, tier: Tier, time: Duration, overhead: f64) -> Option<String> {
        let code = &self.prepared.stages[index];
        let profile = &mut *lock(&code.profile);
        profile.history.record(tier, time, overhead);
        if self.context.options.tier != Tier::Auto {
            return None;
        }
        if profile.best_tier.is_none_or(|best| tier.rank() > best.rank()) {
            let milliseconds = profile.history.interpreted.as_secs_f64() * 1e3;
            return Some(match profile.best_tier.replace(tier) {
                None => format!("started on {tier}"),
                Some(from) => {
                    format!(
                        "promoted from {from} to {tier}, after {milliseconds:.1} ms interpreted"
                    )
                }
            });
        }
        let error = code.interp.error().or(code.jit.error())?;
        let is_news = !std::mem::replace(&mut profile.has_reported_failure, true);
        is_news.then(|| format!("stays on {tier}: {error}"))
    }

    fn compile_if_hot(self, index: usize, gpu: &Gpu) {
        let (plan, code) = (&self.prepared.plan, &self.prepared.stages[index]);
        if code.jit.ready().is_none() {
            let history = lock(&code.profile).history;
            let effort =
                || *code.effort.get_or_init(|| jit::effort(gpu, plan, &plan.stages[index]));
            if history.repays_compiling(self.code_size(index), effort) {
                self.make_in_background(index, Tier::Jit);
            }
        }
    }

    /// Starts on the code unless that has been tried, and says whether it did. A failure is kept
    /// with the code, and the stage stays where it is.
    fn make_in_background(self, index: usize, tier: Tier) -> bool {
        let code = &self.prepared.stages[index];
        let is_first = if tier == Tier::Jit { code.jit.claim() } else { code.interp.claim() };
        if is_first {
            let prepared = self.prepared.clone();
            background::spawn(move || drop(prepared.gpu_code(index, tier)));
        }
        is_first
    }

    fn code_size(self, index: usize) -> CodeSize {
        let (plan, stage) = (&self.prepared.plan, &self.prepared.plan.stages[index]);
        let (_, private_elements) = plan.private_layout(&stage.code);
        CodeSize { traits: jit::traits_to_compile(plan, stage), private_elements }
    }

    /// Whether the stage's code for `tier` needs a kernel that has not been loaded.
    fn needs_kernel(self, index: usize, tier: Tier) -> bool {
        let (plan, code) = (&self.prepared.plan, &self.prepared.stages[index]);
        let is_loaded = |gpu| interp::is_loaded(gpu, plan, &plan.stages[index]);
        match tier {
            Tier::Jit => code.jit.ready().is_none(),
            Tier::Interp => {
                code.interp.ready().is_none()
                    && !self.context.device.gpu.ready().is_some_and(is_loaded)
            }
            _ => false,
        }
    }
}
