//! Chooses the tier that runs a stage.
//!
//! `auto` starts on the CPU, starts the GPU on another thread once scripts have kept the CPU busy,
//! and moves there when that has become the cheaper place. It has a stage compiled in the
//! background once that would have saved as long as compiling will take: the past is its forecast.
//! A stage counts as new whenever it is given new bodies. The one time that `auto` waits is when a
//! stage would take the CPU longer than the GPU takes to start, or the caller keeps its arrays there.
//!
//! In a batch, the stages of a round are weighed as one, and go to the CPU or the GPU together.

use std::sync::Mutex;

use super::Run;
use super::costs::{GPU_OPERATION, QUEUED_LAUNCH, Scales, WORTH_STARTING, WORTH_WAITING};
use super::engine::Engine;
use super::forecast::Choice;
use crate::gpu::{self, Device, interp};
use crate::job::Job;
use crate::{Error, Result, Tier, background, cpu, lock};

impl<'a> Run<'a> {
    pub(super) fn choose_engine(
        &self,
        index: usize,
        job: &Job,
        choice: &Choice,
    ) -> Result<Engine<'a>> {
        let may_board = choice.gpu_pays && !self.crowded_out.contains(&index);
        let chosen = if may_board { self.gpu_engine(index, job, choice) } else { None };
        chosen.map_or_else(|| self.await_engine(index, self.named_tier()), Ok)
    }

    /// The code for a stage that a GPU had no room for, which keeps to the CPU for the rest of this
    /// run. Only `auto` may move it.
    pub(super) fn crowd_out(&mut self, index: usize, error: Error) -> Result<&'a cpu::Code> {
        if self.options.tier != Tier::Auto {
            return Err(error);
        }
        let line = self.plan.line_of(index);
        self.stats.events.push(format!("line {line}: runs on cpu: {error}"));
        self.crowded_out.push(index);
        Ok(self.prepared.cpu_code(index))
    }

    /// The best GPU tier that can take the stage now.
    fn gpu_engine(&self, index: usize, job: &Job, choice: &Choice) -> Option<Engine<'a>> {
        let (prepared, code) = (self.prepared, &self.prepared.stages[index]);
        // A compiled stage leaves the shared launch, so it must be worth one of its own.
        let may_leave = choice.stages == 1 || job.work * GPU_OPERATION > QUEUED_LAUNCH;
        if let Some(gpu) = choice.gpu.filter(|_| may_leave) {
            self.compile_if_hot(index, gpu);
        }
        let is_warm = choice.gpu.is_some_and(|gpu| interp::is_warm(gpu, job.plan, job.stage));
        match code.jit.ready().filter(|_| may_leave || !is_warm) {
            Some(compiled) => Some(Engine::Gpu(gpu::Code::Jit(compiled))),
            None if code.interp.error().is_some() => None,
            None if is_warm => prepared.engine(index, Tier::Interp).ok(),
            None if choice.round.on_cpu > WORTH_WAITING || choice.round.is_resident => {
                self.soonest_gpu_engine(index, job, choice)
            }
            None => None,
        }
    }

    /// The code of every stage, given that of one, once the conductor is loaded too. A tier that
    /// was asked for by name waits for them. `auto` has them made in the background.
    pub(super) fn code_for_a_graph(
        &self,
        index: usize,
        given: gpu::Code<'a>,
    ) -> Result<Option<Vec<gpu::Code<'a>>>> {
        let (gpu, tier, prepared) = (given.gpu(), self.named_tier(), self.prepared);
        let stages = 0..prepared.stages.len();
        if tier != Tier::Auto {
            if gpu.conductor.ready().is_none() || stages.clone().any(|at| self.is_unready(at, tier))
            {
                let prepared = prepared.clone();
                self.watch().prepare(move || prepared.make_all(gpu, tier))?;
            }
            return stages.map(|at| prepared.engine(at, tier).map(Engine::code)).collect();
        }
        if gpu.conductor.claim() {
            background::spawn(move || drop(gpu.conductor()));
        }
        let best = |at: usize| {
            self.compile_if_hot(at, gpu);
            let code = &prepared.stages[at];
            match code.jit.ready() {
                _ if at == index => Some(given),
                Some(compiled) => Some(gpu::Code::Jit(compiled)),
                None if code.interp.error().is_some() || self.crowded_out.contains(&at) => None,
                None if !self.is_unready(at, Tier::Interp) => {
                    prepared.engine(at, Tier::Interp).ok()?.code()
                }
                None => {
                    code.interp.claim().then(|| prepared.make_in_background(at, Tier::Interp));
                    None
                }
            }
        };
        let all: Vec<_> = stages.map(best).collect();
        gpu.conductor.error().map_or(Ok(()), Err)?;
        Ok(gpu.conductor.ready().and(all.into_iter().collect()))
    }

    /// Waits for the GPU, and for the interpreter; but if that is not in the cache, a stage on its
    /// own is usually compiled much sooner. One with bodies is not, as more are likely to follow.
    fn soonest_gpu_engine(&self, index: usize, job: &Job, choice: &Choice) -> Option<Engine<'a>> {
        let gpu = Device::numbered(self.options.device).open_within(self.watch());
        let scales = Scales::of(self.options);
        let is_sooner = choice.stages == 1
            && job.stage.code.externs.is_empty()
            && scales
                .least_to_compile(self.plan, job.stage)
                .is_some_and(|least| least < scales.to_compile_the_interpreter())
            && gpu.is_ok_and(|gpu| !interp::is_cached(gpu, job.plan, job.stage))
            && self.prepared.stages[index].jit.error().is_none();
        // The caller is likely to have more code for the same arrays.
        if is_sooner && choice.round.is_resident && self.prepared.stages[index].interp.claim() {
            self.prepared.make_in_background(index, Tier::Interp);
        }
        let compiled = is_sooner.then(|| self.await_engine(index, Tier::Jit).ok()).flatten();
        compiled.or_else(|| self.await_engine(index, Tier::Interp).ok())
    }

    /// For one of a round's stages that stay on the CPU. Loading it warms the GPU for the others.
    pub(super) fn start_gpu_if_worth_it(&self, index: usize, choice: &Choice) {
        // Counted over the process, as each of its scripts and bodies may run only once.
        static ON_CPU: Mutex<f64> = Mutex::new(0.0);
        let mut on_cpu = lock(&ON_CPU);
        *on_cpu += if choice.gpu_pays { choice.round.on_cpu } else { return };
        let is_missing = Device::numbered(self.options.device).gpu.error().is_some();
        if *on_cpu > WORTH_STARTING && !is_missing && self.prepared.stages[index].interp.claim() {
            *on_cpu = 0.0;
            self.prepared.make_in_background(index, Tier::Interp);
        }
    }
}
