//! One run of one script, as a state machine that owns all its state.
//!
//! ```text
//! new → advance ─→ at a stage ─ schedule ─→ placed ─ the executor runs it ─→ completed
//!          ↑  └→ ended            │ a slice of a graph                           │
//!          └──────────────────────┴───────────────────── resume ─────────────────┘
//! ```
//!
//! An error in any step ends the instance, and no other.

use std::sync::Arc;
use std::time::{Duration, Instant};

use gpuvm_asm::Verified;
use gpuvm_asm::plan::Command;
use gpuvm_kernel::Scalar;
use smallvec::SmallVec;

use super::arrays::{Arrays, Outputs};
use super::context::RunContext;
use super::policy::{LAUNCH_IN_GRAPH, Round, SUBMISSION};
use super::prepared::{PlanCache, PlanKey, PreparedPlan};
use super::printer::Printer;
use super::stage::ReadyStage;
use super::tiering::Tiering;
use super::timer::Timer;
use super::top_level::TopLevel;
use super::trap::{self, Interval};
use super::{Inputs, StageStats, Stats, Tier, TierStats, graph};
use crate::backend::cpu::{self, RaceDetector};
use crate::backend::{GpuStage, Outcome};
use crate::launch::Launch;
use crate::launch::graph::{Attempt, SliceEnd, StageRuns};
use crate::sys::cancel::Watchdog;
use crate::sys::lock;
use crate::{Error, Result};

/// A script to run.
#[derive(Clone, Copy)]
pub struct Request<'a> {
    pub program: &'a Verified,
    pub plans: &'a PlanCache,
    pub inputs: &'a Inputs<'a>,
}

pub struct Instance {
    context: Arc<RunContext>,
    prepared: Arc<PreparedPlan>,
    pub arrays: Arrays,
    top_level: TopLevel,
    pub printer: Printer,
    timer: Timer,
    stats: Stats,
    /// The stages that the GPU has had no memory for, which stay on the CPU for the rest of the run.
    on_cpu: Vec<usize>,
    may_use_graph: bool,
    /// The stage that top-level code waits at.
    pub stage: Option<ReadyStage>,
    /// How that stage has ended, once it has.
    pub completion: Option<Completion>,
    pub result: Option<Result<Outputs>>,
}

pub struct Completion {
    pub outcome: Result<Outcome>,
    /// The stage's share of the time of all that ran with it.
    pub time: Duration,
    pub launches: u64,
}

impl Instance {
    /// Binds the inputs, and runs the start of top-level code, which gives each array its shape. It
    /// changes none of the caller's memory.
    ///
    /// # Safety
    /// The host memory of the request's views must last until the instance has ended, has been
    /// [detached](Self::detach) or is dropped.
    pub unsafe fn new(context: &Arc<RunContext>, request: Request) -> Result<Self> {
        let Request { program, plans, inputs } = request;
        inputs.check_bodies(program)?;
        let options = &context.options;
        let timer = Timer::new(context.monitor.start, options.timeout, context.is_batch);
        let mut key = PlanKey::of(options);
        let (prepared, arrays, top_level) = loop {
            let prepared = plans.link(program, inputs, key);
            let watchdog = context.monitor.watchdog(timer.deadline());
            // SAFETY: the caller vouches for the views.
            let mut arrays = unsafe {
                Arrays::bind(context, &prepared.plan, &prepared.names, inputs, watchdog)?
            };
            let mut top_level = TopLevel::new(&prepared.plan);
            if shape_arrays(&prepared, &mut top_level, &mut arrays, watchdog)? {
                break (prepared, arrays, top_level);
            }
            key.settings.huge_arrays = true;
        };

        let plan = &prepared.plan;
        let stages = (0..plan.stages.len())
            .map(|at| StageStats { line: plan.line_of(at), tiers: <_>::default() });
        Ok(Self {
            stats: Stats { stages: stages.collect(), ..Stats::default() },
            may_use_graph: prepared.wants_a_graph
                && context.allows_graphs()
                && !arrays.budget.checks_each_launch(plan),
            context: context.clone(),
            prepared,
            arrays,
            top_level,
            printer: Printer::default(),
            timer,
            on_cpu: Vec::new(),
            stage: None,
            completion: None,
            result: None,
        })
    }

    /// Runs top-level code to the next stage that has items, or to the end.
    pub fn advance(&mut self) {
        self.step(Self::run_top_level);
    }

    /// Chooses the waiting stage's tier, and places its arrays there. If a graph takes the stage
    /// instead, the instance runs on for one slice. Says whether a GPU was chosen.
    pub fn schedule(&mut self, round: &Round) -> bool {
        let mut tier = Tier::Cpu;
        self.step(|this| {
            tier = this.choose_tier(round)?;
            if tier != Tier::Cpu && this.may_use_graph && this.run_graph_slice(tier)? {
                return this.run_top_level();
            }
            this.place_arrays(tier)
        });
        tier != Tier::Cpu
    }

    /// The tier that the waiting stage has been placed on, if it has yet to run.
    pub fn placed_on(&self) -> Option<Tier> {
        self.stage.as_ref().filter(|_| self.completion.is_none())?.tier
    }

    /// The launch of a stage that has been placed on a GPU.
    pub fn launch(&self) -> Launch<'_> {
        let ReadyStage { job, tier, .. } = self.waiting_stage();
        let code = tier.and_then(|tier| self.prepared.gpu_code(job.index, tier).ok());
        Launch::new(job, code.expect("its code was made when it was placed"), self.watchdog())
    }

    /// Whether a stage that has been placed on the CPU needs all the cores to keep to its time limit.
    pub fn needs_all_cores(&self) -> bool {
        self.timer.deadline().is_some() && cpu::uses_threads(&self.waiting_stage().job)
    }

    /// Runs a stage that has been placed on the CPU.
    pub fn run_on_cpu(&mut self) {
        self.step(|this| {
            let (start, stage) = (Instant::now(), this.waiting_stage());
            let (job, on_race) = (&stage.job, this.context.options.on_race.as_ref());
            let is_log = |array| job.plan.log.as_ref().is_some_and(|log| log.array == array);
            let shared = job.plan.shared_arrays(job.stage());
            let written = shared.filter(|&(array, is_written)| is_written && !is_log(array));
            let written = written.map(|(array, _)| (array, this.arrays[array].len()));
            let races = on_race.map(|_| RaceDetector::new(written)).transpose()?;
            let outcome =
                cpu::run(job, this.prepared.cpu_code(job.index), this.watchdog(), races.as_ref());
            if let Some((report, race)) = on_race.zip(races.and_then(|races| races.race())) {
                report(stage.describe(race, &this.arrays));
            }
            this.completion = Some(Completion { outcome, time: start.elapsed(), launches: 0 });
            Ok(())
        });
    }

    /// Tells a stage that has been placed on a GPU how it has ended.
    pub fn complete(&mut self, completion: Completion) {
        self.timer.charge(completion.time);
        self.completion = Some(completion);
    }

    /// For a stage that has been placed on a GPU, and has not begun for lack of memory there.
    pub fn fall_back_to_cpu(&mut self, error: Error) {
        self.step(|this| this.place_on_cpu_instead(error));
    }

    /// For the first instance of a round that has been placed on the CPU.
    pub fn open_gpu_if_worth_it(&self, round: &Round) {
        self.tiering().open_gpu_if_worth_it(self.waiting_stage().job.index, round);
    }

    /// Deals with the completion of the waiting stage, and goes on.
    pub fn resume(&mut self) {
        self.step(|this| {
            let stage = this.stage.take().expect("it waits at a stage");
            let Completion { outcome, time, launches } =
                this.completion.take().expect("that has run");
            let (outcome, job, tier) = (outcome?, &stage.job, stage.tier.expect("it was placed"));
            if tier == Tier::Cpu {
                let time = this.context.stage_time(1, time);
                lock(&this.prepared.stages[job.index].profile)
                    .history
                    .record_cpu_speed(time, job.work);
            }
            this.record(
                job.index,
                TierStats { tier, runs: 1, launches, total: time, best: time },
                SUBMISSION,
            );
            if job.plan.prints(job.stage()) {
                this.printer.print_log(&this.context, &job.plan, &mut this.arrays)?;
            }
            this.check(outcome, &stage.intervals)?;
            if stage.is_truncated {
                return Err(stage.truncation_trap().into());
            }
            // A detached run may be waited for long after it has ended in time.
            if !this.arrays.is_detached() {
                this.watchdog().check()?;
            }
            this.run_top_level()
        });
    }

    /// Lets go of the caller's host memory, if the host has nothing to do after the waiting stage
    /// but to fetch results. Says whether it did, after which the stage may be left in its queue.
    pub fn detach(&mut self) -> bool {
        let ReadyStage { job, is_truncated, .. } =
            self.stage.as_ref().expect("it waits at a stage");
        self.top_level.is_at_end(&job.plan)
            && !is_truncated
            && !job.plan.prints(job.stage())
            && self.arrays.detach()
    }

    /// For a detached instance whose caller goes on without waiting.
    pub fn leave_queued(&mut self) {
        let job = &self.waiting_stage().job;
        lock(&self.prepared.stages[job.index].profile).history.record_untimed(job.work);
        self.printer.finish(&self.context);
        self.arrays.leave_callers_stream();
    }

    /// Does `work` with the timer running, and ends the instance if it fails.
    fn step(&mut self, work: impl FnOnce(&mut Self) -> Result<()>) {
        let was_paused = self.timer.resume();
        if let Err(error) = work(self) {
            self.end(Err(error));
        }
        if was_paused {
            self.timer.pause();
        }
    }

    fn end(&mut self, result: Result<Outputs>) {
        self.printer.finish(&self.context);
        self.result = Some(
            result.map(|outputs| Outputs { stats: std::mem::take(&mut self.stats), ..outputs }),
        );
        // In a batch, the others may need the memory.
        self.arrays.free();
        (self.stage, self.completion) = (None, None);
    }

    fn run_top_level(&mut self) -> Result<()> {
        let Self { context, prepared, arrays, top_level, printer, timer, .. } = self;
        let (plan, watchdog) = (&prepared.plan, context.monitor.watchdog(timer.deadline()));
        while let Some(command) = top_level.next_command(plan, arrays, watchdog)? {
            let scope = &mut top_level.scope(plan, arrays);
            match *command {
                Command::Launch { stage, ref ranges } => {
                    if let Some(stage) = ReadyStage::new(context, prepared, scope, stage, ranges)? {
                        return self.arrive_at(stage);
                    }
                }
                Command::Swap { arrays: pair, line } => arrays.swap(pair, line)?,
                Command::Print { format, ref values } => {
                    printer.print(context, plan, format, &scope.scalars(values)?);
                }
                Command::Shape { .. } => unreachable!("the verifier puts all shapes first"),
            }
        }
        let outputs = self.arrays.take_results();
        self.end(outputs);
        Ok(())
    }

    fn arrive_at(&mut self, stage: ReadyStage) -> Result<()> {
        let stage = self.stage.insert(stage);
        if self.context.options.tier == Tier::Auto {
            // The cost of launching a graph is shared among its stages, once they prove to be many.
            let is_repeated = !self.stats.stages[stage.job.index].tiers.is_empty();
            stage.make_forecast(&self.prepared, &self.arrays, self.may_use_graph && is_repeated);
        } else if !self.may_use_graph {
            // Only `auto` has to see the whole round, and now the instance is in this core's cache.
            let tier = self.choose_tier(&Round::default())?;
            self.place_arrays(tier)?;
        }
        Ok(())
    }

    fn choose_tier(&self, round: &Round) -> Result<Tier> {
        let job = &self.waiting_stage().job;
        match self.tier_asked() {
            Tier::Auto if self.on_cpu.contains(&job.index) => Ok(Tier::Cpu),
            Tier::Auto => Ok(self.tiering().choose(job, round)),
            tier => self.tiering().wait_for(job.index, tier),
        }
    }

    fn place_arrays(&mut self, tier: Tier) -> Result<()> {
        let Self { context, prepared, arrays, stage, .. } = self;
        let stage = stage.as_mut().expect("it waits at a stage");
        let gpu = context.device.gpu.ready().filter(|_| tier != Tier::Cpu);
        if gpu.is_none() {
            prepared.cpu_code(stage.job.index);
        }
        stage.tier = Some(tier);
        match (stage.place_arrays(context, prepared, arrays, gpu), gpu) {
            (Err(error), Some(gpu)) => {
                gpu.synchronize(context.stream)?;
                self.place_on_cpu_instead(error)
            }
            (placed, _) => placed,
        }
    }

    /// Only `auto` may move a stage. On a tier that was asked for by name, the error stands.
    fn place_on_cpu_instead(&mut self, error: Error) -> Result<()> {
        if self.context.options.tier != Tier::Auto {
            return Err(error);
        }
        let index = self.waiting_stage().job.index;
        self.note(index, format!("runs on cpu: {error}"));
        self.on_cpu.push(index);
        self.place_arrays(Tier::Cpu)
    }

    /// Says whether a graph has taken the instance past the waiting stage.
    fn run_graph_slice(&mut self, tier: Tier) -> Result<bool> {
        let (context, prepared) = (self.context.clone(), self.prepared.clone());
        let watchdog = context.monitor.watchdog(self.timer.deadline());
        let tiering = Tiering { context: &context, prepared: &prepared, watchdog };
        let (gpu, stage) =
            (context.device.open()?, self.stage.as_ref().expect("it waits at a stage"));
        if stage.is_truncated || !gpu.has_graphs() {
            return Ok(false);
        }
        let codes = match context.options.tier {
            Tier::Auto => tiering.best_for_all(gpu, &self.on_cpu),
            _ => tiering.wait_for_all(gpu, tier).map(Some),
        };
        let error = match codes {
            Ok(None) => return Ok(false),
            Ok(Some(codes)) => {
                match graph::run_slice(
                    tiering,
                    &mut self.top_level,
                    &mut self.arrays,
                    stage,
                    &codes,
                )? {
                    Attempt::Ran(end) => return self.end_slice(end, &codes).map(|()| true),
                    Attempt::StageTooLarge => return Ok(false),
                    Attempt::Refused(error) => error,
                }
            }
            Err(error) => error,
        };
        watchdog.check()?;
        self.stats.events.push(format!("the host launches each stage: {error}"));
        self.may_use_graph = false;
        Ok(false)
    }

    fn end_slice(&mut self, end: SliceEnd, codes: &[GpuStage]) -> Result<()> {
        self.stage = None;
        self.stats.graph_launches += 1;
        self.stats.instantiations += u64::from(end.was_instantiated);
        for (index, (stage, code)) in end.stages.iter().zip(codes).enumerate() {
            let StageRuns { runs, launches, total, best } = *stage;
            let tier = if let GpuStage::Jit(_) = code { Tier::Jit } else { Tier::Interp };
            if runs > 0 {
                self.record(
                    index,
                    TierStats { tier, runs, launches, total, best },
                    LAUNCH_IN_GRAPH,
                );
            }
        }
        self.printer.print_log(&self.context, &self.prepared.plan, &mut self.arrays)?;
        end.failure.map_or(Ok(()), |failure| self.check(failure.outcome, &failure.intervals))?;
        self.watchdog().check()
    }

    /// The error, if any, of a stage whose loop variables took these `intervals`.
    fn check(&self, outcome: Outcome, intervals: &[Interval]) -> Result<()> {
        match outcome {
            Outcome::Done => Ok(()),
            Outcome::Stopped => Err(self.watchdog().reason()),
            Outcome::Trapped(it) => {
                Err(trap::of_failure(&self.prepared.plan, it, intervals).into())
            }
        }
    }

    /// Adds runs of a stage to the stats and to its history. No tier could save `overhead` of each.
    fn record(&mut self, index: usize, runs: TierStats, overhead: f64) {
        self.stats.stages[index].add(runs);
        let (time, overhead) =
            (self.context.stage_time(runs.runs, runs.total), runs.runs as f64 * overhead);
        if let Some(news) = self.tiering().record(index, runs.tier, time, overhead) {
            self.note(index, news);
        }
    }

    fn note(&mut self, index: usize, event: String) {
        self.stats.events.push(format!("line {}: {event}", self.prepared.plan.line_of(index)));
    }

    fn tier_asked(&self) -> Tier {
        self.context.tier_asked(|| {
            self.stats.stages.iter().flat_map(|it| &it.tiers).map(|it| it.runs).sum()
        })
    }

    fn waiting_stage(&self) -> &ReadyStage {
        self.stage.as_ref().expect("it waits at a stage")
    }

    fn tiering(&self) -> Tiering<'_> {
        Tiering { context: &self.context, prepared: &self.prepared, watchdog: self.watchdog() }
    }

    /// What may stop the script, if its timer runs from now on.
    fn watchdog(&self) -> Watchdog<'_> {
        self.context.monitor.watchdog(self.timer.deadline())
    }
}

/// Runs top-level code until every array has its shape. Says whether all of them can be indexed
/// with the plan's positions, which have 32 bits unless it was lowered for huge arrays.
fn shape_arrays(
    prepared: &PreparedPlan,
    top_level: &mut TopLevel,
    arrays: &mut Arrays,
    watchdog: Watchdog,
) -> Result<bool> {
    let plan = &prepared.plan;
    for _ in 0..prepared.shape_commands {
        let Some(Command::Shape { array, sizes }) =
            top_level.next_command(plan, arrays, watchdog)?
        else {
            unreachable!("the verifier puts all shapes first")
        };
        let sizes = top_level.scope(plan, arrays).scalars(sizes)?;
        if !arrays
            .set_shape(*array, &sizes.into_iter().map(Scalar::get).collect::<SmallVec<[_; 4]>>())?
        {
            return Ok(false);
        }
    }
    Ok(true)
}
