//! One run of one script, as a state machine that owns all its state.
//!
//! ```text
//! new → advance ─→ at a stage ─ schedule ─→ placed ─ the executor runs it ─→ completed
//!          ↑  └→ ended  ↑         │ a slice of a graph                           │
//!          └────────────┴─────────┴───────────────────── resume ─────────────────┘
//!                  the stage has items left
//! ```
//!
//! An error in any step ends the instance, and no other. A run that no one waits for begins with
//! [`queue`](Instance::queue) in place of `advance`.

mod queue;

use std::sync::Arc;
use std::time::{Duration, Instant};

use gpuvm_asm::Verified;
use gpuvm_asm::plan::Command;
use gpuvm_kernel::Scalar;
use smallvec::SmallVec;

pub use self::queue::Queued;
use super::arrays::{Arrays, Outputs};
use super::context::RunContext;
use super::policy::{Choice, Conditions, LAUNCH_IN_GRAPH, Round, SUBMISSION, Slicing, Work};
use super::prepared::{PlanCache, PlanKey, PreparedPlan};
use super::printer::Printer;
use super::slices::can_be_sliced;
use super::stage::ReadyStage;
use super::tiering::Tiering;
use super::timer::Timer;
use super::top_level::{Pause, TopLevel};
use super::trap::{self, Interval};
use super::{Inputs, StageStats, Stats, Tier, TierStats, graph, launch_cache};
use crate::backend::cpu::{self, RaceDetector};
use crate::backend::{GpuStage, Outcome};
use crate::launch::graph::{Attempt, SliceEnd, StageFailure, StageRuns};
use crate::launch::{Launch, Limits};
use crate::sys::cancel::{Review, Watchdog};
use crate::sys::{cores, lock};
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
    /// The stages that the GPU has had no memory or time for, which stay on the CPU for the rest of the run.
    on_cpu: Vec<usize>,
    may_use_graph: bool,
    slices_run: u64,
    /// Whether its caller has gone on without waiting for it.
    is_left: bool,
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
    /// Whether a review has asked for it to stop.
    pub was_abandoned: bool,
}

impl Instance {
    /// One that is ready to run. It changes none of the caller's memory.
    ///
    /// # Safety
    /// The host memory of the request's views must last until the instance has ended, has been
    /// [detached](Self::detach) or is dropped.
    pub unsafe fn new(context: &Arc<RunContext>, request: Request) -> Result<Self> {
        // SAFETY: the caller vouches for the views.
        let mut instance = unsafe { Self::shaped(context, request)? };
        instance.arrays.copy_read_only_results().map(|()| instance)
    }

    /// Binds the inputs, and runs the start of top-level code, which gives each array its shape.
    ///
    /// # Safety
    /// As for [`new`](Self::new), and the instance must not be run.
    pub unsafe fn shaped(context: &Arc<RunContext>, request: Request) -> Result<Self> {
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
            slices_run: 0,
            is_left: false,
            stage: None,
            completion: None,
            result: None,
        })
    }

    /// Runs top-level code to the next stage that has items, or to the end.
    pub fn advance(&mut self) {
        self.step(Self::run_top_level);
    }

    /// Chooses the waiting stage's tier and slice, and places its arrays there. If a graph takes the stage
    /// instead, the instance runs on for one slice. Says whether a GPU was chosen.
    pub fn schedule(&mut self, round: &Round) -> bool {
        let mut tier = Tier::Cpu;
        self.step(|this| {
            let choice = this.choose_tier(round)?;
            let mut slicing = this.slicing(round, choice);
            let stage = this.stage.as_mut().expect("it waits at a stage");
            tier = choice.now;
            // Loading the interpreter makes the whole code too.
            stage
                .segments
                .take_if(|_| this.prepared.stages[stage.job.index].interp.ready().is_some());
            if let Some(segments) = stage.segments.as_ref().filter(|_| tier == Tier::Interp) {
                slicing.items = Some(segments.items.min(slicing.items.unwrap_or(f64::MAX)));
            }
            let stage = this.waiting_stage();
            if tier != Tier::Cpu
                && this.may_use_graph
                && !(slicing.items.is_some() || stage.is_sliced() || stage.was_undone)
                && !this.tiering().needs_the_host(stage.job.index)
                && this.run_graph_slice(tier)?
            {
                return this.run_top_level();
            }
            this.stage.as_mut().expect("it waits at a stage").begin_slice(slicing, &this.arrays);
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
        let stage = self.waiting_stage();
        let code = stage.gpu_code(&self.prepared).expect("its code was made when it was placed");
        let is_awaited = self.context.is_awaited();
        let limits = Limits::new(code.gpu(), self.watchdog(), stage.is_reviewed, is_awaited);
        Launch { job: &stage.job, code, limits }
    }

    /// Does what it can for the next slice, while the GPU runs this one.
    pub fn work_ahead(&mut self) {
        self.stage.as_mut().expect("it waits at a stage").encode_next_segment(&self.prepared);
    }

    /// Does `work`, which runs or waits for the placed job, with that job's review if it has one.
    /// Also says whether that has abandoned the job.
    pub fn under_review<T>(&self, work: impl FnOnce(Option<&Review>) -> T) -> (T, bool) {
        let (stage, tiering) = (self.waiting_stage(), self.tiering());
        let Some(tier) = stage.tier.filter(|_| stage.is_reviewed) else {
            return (work(None), false);
        };
        let (index, forecast, can_be_undone) =
            (stage.job.index, stage.forecast, stage.can_be_undone());
        let Work { items, iterations, is_open, .. } = stage.work();
        let expected = forecast.times[tier.rank()] * items / forecast.work.items;
        let most_progress = if is_open { f64::INFINITY } else { items * (1.0 + iterations) };
        let should_abandon = |elapsed: Duration, progress: u64| {
            let elapsed = elapsed.as_secs_f64();
            let times = [expected, elapsed, elapsed * most_progress / progress as f64];
            (tiering.context.options.tuning.abandons
                || tiering.review(index, &forecast, tier, times))
                && can_be_undone
        };
        let review = Review::new(&should_abandon);
        (work(Some(&review)), review.has_abandoned())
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
            let shared = job.plan.shared_arrays(job.stage());
            let written =
                shared.filter(|&(array, is_written)| is_written && !job.plan.is_internal(array));
            let written = written.map(|(array, _)| (array, this.arrays[array].len()));
            let races = on_race.map(|_| RaceDetector::new(written)).transpose()?;
            let (outcome, was_abandoned) = this.under_review(|review| {
                let watchdog = Watchdog { review, ..this.watchdog() };
                cpu::run(job, this.prepared.cpu_code(job.index), watchdog, races.as_ref())
            });
            if let Some((report, race)) = on_race.zip(races.and_then(|races| races.race())) {
                report(stage.describe(race, &this.arrays));
            }
            this.completion =
                Some(Completion { outcome, time: start.elapsed(), launches: 0, was_abandoned });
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

    /// For the first instance of a round that is about to run on the CPU.
    pub fn open_gpu_if_worth_it(&self, round: &Round) {
        let stage = self.waiting_stage();
        self.tiering().open_gpu_if_worth_it(stage.job.index, round, stage.pace.items_done == 0.0);
    }

    /// Deals with the completion of the waiting stage's job, and goes on.
    pub fn resume(&mut self) {
        self.step(|this| {
            let mut stage = this.stage.take().expect("it waits at a stage");
            let Completion { outcome, time, launches, was_abandoned } =
                this.completion.take().expect("that has run");
            let (outcome, tier) = (outcome?, stage.tier.expect("it was placed"));
            let is_stopped = matches!(outcome, Outcome::Stopped);
            let slice = TierStats { tier, runs: 1, launches, total: time, best: time };
            this.record_slice(&mut stage, slice, is_stopped);
            let is_limited = tier != Tier::Cpu && this.context.launch_limit().is_some();
            if is_stopped && (was_abandoned || is_limited) {
                this.watchdog().check()?;
                if !was_abandoned {
                    this.shorten_slices(&mut stage, time)?;
                }
                stage.undo_slice(&mut this.arrays)?;
                return this.arrive_at(stage);
            }

            if stage.job.plan.prints(stage.job.stage()) {
                this.printer.print_log(&this.context, &stage.job.plan, &mut this.arrays)?;
            }
            this.check(outcome, &stage.intervals)?;
            if stage.is_truncated {
                return Err(stage.truncation_trap().into());
            }
            // A detached run may be waited for long after it has ended in time.
            if !this.arrays.is_detached() {
                this.watchdog().check()?;
            }
            if stage.end_slice(&mut this.arrays)? {
                return this.arrive_at(stage);
            }
            let index = stage.job.index;
            for part in stage.spent.tiers {
                this.stats.stages[index].add(TierStats { runs: 1, best: part.total, ..part });
            }
            this.run_top_level()
        });
    }

    /// For a job that has met the GPU's time limit, after `time` if it had the launch to itself.
    fn shorten_slices(&mut self, stage: &mut ReadyStage, time: Duration) -> Result<()> {
        let (index, items) = (stage.job.index, stage.work().items);
        if stage.can_be_undone()
            && stage.pace.shorten(
                items,
                time.is_zero(),
                can_be_sliced(&stage.job) && !stage.is_truncated,
            )
        {
            return Ok(());
        }
        let error = self.too_long(index);
        if stage.can_be_undone() { self.keep_on_cpu(index, error) } else { Err(error) }
    }

    fn too_long(&self, index: usize) -> Error {
        let limit = self.context.launch_limit().unwrap_or_default();
        Error::Device(format!(
            "the stage on line {} has items that run for over {limit:?}, which a GPU that drives a \
             display does not allow; give each item less to do, or use the CPU",
            self.prepared.plan.line_of(index)
        ))
    }

    /// Lets go of the caller's host memory, if the host has nothing to do after the waiting stage
    /// but to fetch results. Says whether it did, after which the stage may be left in its queue.
    pub fn detach(&mut self) -> bool {
        let stage @ ReadyStage { job, .. } = self.stage.as_ref().expect("it waits at a stage");
        self.top_level.is_at_end(&job.plan)
            && stage.may_be_left()
            && !job.plan.prints(job.stage())
            && self.arrays.detach()
    }

    /// Offers the launch cache the job that this instance has left queued, with the run's `inputs`.
    pub fn cache_launch(&self, inputs: &Inputs) {
        launch_cache::insert(&self.prepared, self.waiting_stage(), inputs, &self.context.options);
    }

    /// Does `work` with the timer running, and ends the instance if it fails.
    fn step(&mut self, work: impl FnOnce(&mut Self) -> Result<()>) {
        let was_paused = self.timer.resume();
        if let Err(mut error) = work(self) {
            if let Error::Trap(trap) = &mut error {
                self.top_level.trace(&self.prepared.plan, trap);
            }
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
        if self.top_level.pause != Pause::Reached {
            let outputs = self.arrays.take_results();
            self.end(outputs);
        }
        Ok(())
    }

    fn arrive_at(&mut self, stage: ReadyStage) -> Result<()> {
        let stage = self.stage.insert(stage);
        if self.context.needs_forecasts() {
            // The cost of launching a graph is shared among its stages, once they prove to be many.
            let is_repeated = !self.stats.stages[stage.job.index].tiers.is_empty();
            let is_in_graph = self.may_use_graph && is_repeated;
            stage.make_forecast(&self.context, &self.prepared, &self.arrays, is_in_graph);
        } else if !self.may_use_graph && stage.segments.is_none() {
            // Only a forecast has to see the whole round, and now the instance is in this core's cache.
            let tier = self.choose_tier(&Round::default())?.now;
            self.place_arrays(tier)?;
        }
        Ok(())
    }

    fn choose_tier(&self, round: &Round) -> Result<Choice> {
        let ReadyStage { job, forecast, was_undone, .. } = self.waiting_stage();
        match self.context.tier_asked(self.slices_run) {
            Tier::Auto if self.on_cpu.contains(&job.index) => Ok(Choice::settled(Tier::Cpu)),
            Tier::Auto if let Some(tier) = self.tier_to_queue()? => Ok(Choice::settled(tier)),
            Tier::Auto => Ok(self.tiering().choose(job.index, forecast, round, *was_undone)),
            tier => self.tiering().wait_for(job.index, tier).map(Choice::settled),
        }
    }

    fn slicing(&self, round: &Round, choice: Choice) -> Slicing {
        let (stage, options) = (self.waiting_stage(), &self.context.options);
        let ReadyStage { forecast, pace, .. } = stage;
        if let Some(slices) = options.tuning.slices {
            let items = (pace.items_done + forecast.work.items) / f64::from(slices);
            let abandons = options.tuning.abandons && !stage.was_undone && round.stages == 1;
            return Slicing { items: Some(items), is_reviewed: abandons, has_checkpoint: abandons };
        }
        let gpu = self.context.device.gpu.ready().filter(|_| choice.now != Tier::Cpu);
        let launch_limit = gpu.and_then(|gpu| gpu.launch_limit()).map(|it| it.as_secs_f64());
        // The search for races has to see all the items at once.
        if choice.patience.is_none() && launch_limit.is_none()
            || options.on_race.is_some() && gpu.is_none()
        {
            return Slicing::default();
        }
        let conditions = Conditions {
            workers: gpu.map_or(cores(), |gpu| gpu.info().multiprocessors as usize),
            launch_limit,
            checkpoint: stage.checkpoint_time(&self.arrays),
            is_awaited: self.context.is_awaited(),
        };
        round.slice(forecast, choice, *pace, conditions)
    }

    fn place_arrays(&mut self, tier: Tier) -> Result<()> {
        let Self { context, prepared, arrays, stage, .. } = self;
        let stage = stage.as_mut().expect("it waits at a stage");
        let gpu = context.device.gpu.ready().filter(|_| tier != Tier::Cpu);
        let made = stage.make_code(prepared, tier);
        let mut placed = made.and_then(|()| stage.place_arrays(context, prepared, arrays, gpu));
        if let Some(gpu) = gpu.filter(|_| !context.is_awaited()) {
            placed = placed.and_then(|()| arrays.place_results(gpu));
        }
        match (placed, gpu) {
            (Err(error), Some(gpu)) if !context.stream.is_captured() => {
                gpu.synchronize(context.stream)?;
                self.place_on_cpu_instead(error)
            }
            (placed, _) => placed,
        }
    }

    fn place_on_cpu_instead(&mut self, error: Error) -> Result<()> {
        let stage = self.stage.as_mut().expect("it waits at a stage");
        stage.is_reviewed = false;
        let index = stage.job.index;
        self.keep_on_cpu(index, error)?;
        self.place_arrays(Tier::Cpu)
    }

    /// Only `auto` may move a stage. On a tier that was asked for by name, the error stands.
    fn keep_on_cpu(&mut self, index: usize, error: Error) -> Result<()> {
        if self.context.options.tier != Tier::Auto {
            return Err(error);
        }
        self.note(index, format!("runs on cpu: {error}"));
        self.on_cpu.push(index);
        Ok(())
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
            _ => tiering.wait_for_all(gpu, &vec![tier; prepared.stages.len()]).map(Some),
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
        let tier =
            |code: &GpuStage| if let GpuStage::Jit(_) = code { Tier::Jit } else { Tier::Interp };
        self.record_graph(&end, codes.iter().map(tier));
        self.printer.print_log(&self.context, &self.prepared.plan, &mut self.arrays)?;
        if let Some(StageFailure { index, outcome, intervals }) = end.failure {
            if matches!(outcome, Outcome::Stopped) && self.context.launch_limit().is_some() {
                return self.watchdog().check().and(Err(self.too_long(index)));
            }
            self.check(outcome, &intervals)?;
        }
        self.watchdog().check()
    }

    /// Adds a launch of the graph, whose stages were on these `tiers`, to their histories.
    fn record_graph(&mut self, end: &SliceEnd, tiers: impl Iterator<Item = Tier>) {
        self.stats.graph_launches += 1;
        self.stats.instantiations += u64::from(end.was_instantiated);
        for (index, (stage, tier)) in end.stages.iter().zip(tiers).enumerate() {
            let StageRuns { runs, launches, total, best, .. } = *stage;
            if runs > 0 {
                let runs = TierStats { tier, runs, launches, total, best };
                self.stats.stages[index].add(runs);
                self.record(index, runs, LAUNCH_IN_GRAPH);
                lock(&self.prepared.stages[index].profile).history.last_run =
                    Some(total.div_f64(runs.runs as f64));
            }
        }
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

    fn record_slice(&mut self, stage: &mut ReadyStage, slice: TierStats, is_stopped: bool) {
        let (index, time) = (stage.job.index, self.context.stage_time(1, slice.total));
        stage.spent.add(slice);
        // The wait for a stage that was left in its queue says nothing of its length.
        if self.is_left {
            return;
        }
        stage
            .pace
            .record(time.as_secs_f64(), self.context.launch_limit().map(|it| it.as_secs_f64()));
        self.record(index, slice, SUBMISSION);
        let history = &mut lock(&self.prepared.stages[index].profile).history;
        history.last_run = Some(Duration::from_secs_f64(stage.pace.spent));
        if !time.is_zero() {
            let (work, machine) = (stage.work(), self.context.machine());
            history.record_speed(slice.tier, work, machine, time.as_secs_f64(), is_stopped);
        }
    }

    /// Adds runs or slices of a stage to its history. No tier could save `overhead` of each.
    fn record(&mut self, index: usize, runs: TierStats, overhead: f64) {
        self.slices_run += runs.runs;
        let (time, overhead) =
            (self.context.stage_time(runs.runs, runs.total), runs.runs as f64 * overhead);
        if let Some(news) = self.tiering().record(index, runs.tier, time, overhead) {
            self.note(index, news);
        }
    }

    fn note(&mut self, index: usize, event: String) {
        self.stats.events.push(format!("line {}: {event}", self.prepared.plan.line_of(index)));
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
