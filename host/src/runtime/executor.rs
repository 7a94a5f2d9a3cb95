//! Runs instances side by side. Every run is a batch, perhaps of one script.
//!
//! Each instance goes on until it comes to a stage. A **round** then runs the stages that all of
//! them wait at: those for the GPU in shared submissions, and the others on all cores.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::context::RunContext;
use super::instance::{Completion, Instance, Queued, Request};
use super::launch_cache::{self, CachedRun};
use super::policy::Round;
use super::tiering::record_cpu_time;
use super::timer::Timer;
use super::{Options, Outputs, Tier, printer};
use crate::Result;
use crate::backend::Outcome;
use crate::device::Device;
use crate::device::capture::{self, Capture};
use crate::launch::{EnqueueError, Submission};
use crate::sys::parallel::{self, HEAVY, LIGHT};

pub struct Executor {
    /// What is left of a script on its own, if that is still in its queue. It comes first, so
    /// that dropping it waits before the instance's memory is freed.
    pub queued: Option<Queued>,
    /// For each script, unless its inputs were refused.
    pub instances: Vec<Result<Box<Instance>>>,
    pub context: Arc<RunContext>,
    kernel_launches: u64,
}

/// The result of each request, in order.
pub fn run(requests: &[Request], options: &Options) -> Vec<Result<Outputs>> {
    if let &[only] = requests
        && let Some(run) = launch_cache::launch(only, options, true)
    {
        return vec![run.and_then(CachedRun::wait)];
    }
    Executor::submit(requests, options.clone(), true).wait()
}

/// The name and shape of each result. Only the code that gives the arrays their shapes is run.
pub fn result_shapes(request: Request, options: &Options) -> Result<Vec<(String, Vec<usize>)>> {
    let mut options = options.clone();
    let _capture = Capture::join(Device::numbered(options.device), &mut options.stream)?;
    let context = RunContext::new(options, false, true);
    // SAFETY: the instance is dropped here, while the request lives.
    Ok(unsafe { Instance::shaped(&context, request)? }.arrays.result_shapes())
}

impl Executor {
    /// Runs the scripts until nothing is left but to wait for the GPU and to fetch results.
    pub fn submit(requests: &[Request], options: Options, is_awaited: bool) -> Self {
        let context = RunContext::new(options, requests.len() > 1, is_awaited);
        let mut executor =
            Self { queued: None, instances: Vec::new(), context, kernel_launches: 0 };
        let context = &executor.context.clone();
        if let Err(error) = prepare_device(context) {
            executor.instances.extend(requests.iter().map(|_| Err(error.clone())));
            return executor;
        }
        let mut run = || {
            let mut instances = parallel::map(requests, HEAVY, |&request| {
                // SAFETY: when `run_rounds` returns, each instance has ended or has been detached.
                let mut instance = Box::new(unsafe { Instance::new(context, request)? });
                if is_awaited {
                    instance.advance();
                }
                Ok(instance)
            });
            if let (false, [Ok(only)]) = (is_awaited, &mut instances[..]) {
                executor.queued = only.queue();
            }
            if executor.queued.is_none() {
                executor.run_rounds(instances.iter_mut().flatten().map(|it| &mut **it).collect());
            }
            if let (Some(Queued::Stage(_)), [Ok(only)]) = (&executor.queued, &instances[..]) {
                only.cache_launch(requests[0].inputs);
            }
            executor.instances = instances;
        };
        // One of the pool's own threads hands work out far faster than another can.
        if context.is_batch {
            context.monitor.on_all_cores(run)
        } else {
            run()
        }
        executor
    }

    /// Ends the run, and gives each script's result. It has none to give after that.
    pub fn wait(&mut self) -> Vec<Result<Outputs>> {
        let Self { queued, instances, context, kernel_launches } = self;
        match (queued.take(), &mut instances[..]) {
            (Some(Queued::Stage(submission)), [Ok(only)]) => {
                complete(context, submission, &mut [only]);
                only.resume();
            }
            (Some(Queued::Graph(graph, tiers)), [Ok(only)]) => only.wait_for_graph(graph, &tiers),
            _ => {}
        }
        for instance in instances.iter().flatten() {
            instance.printer.held.iter().for_each(|line| printer::show(&context.options, line));
        }
        if let Some(gpu) = context.device.gpu.ready().filter(|_| context.options.tier == Tier::Auto)
        {
            gpu.warm_if_cold(context.device.number);
        }
        let kernels = context.device.gpu.ready().map(|gpu| gpu.cache.stats()).unwrap_or_default();
        let elapsed = context.monitor.start.elapsed();
        // Freeing a large batch's instances is worth sharing out.
        parallel::map(std::mem::take(instances), 32 * LIGHT, |instance| {
            let mut outputs = instance?.result.expect("every instance has ended")?;
            let stats = &mut outputs.stats;
            (stats.elapsed, stats.kernels) = (elapsed, kernels);
            stats.launches = *kernel_launches + stats.graph_launches;
            Ok(outputs)
        })
    }

    fn run_rounds(&mut self, mut running: Vec<&mut Instance>) {
        let mut forgone = 0.0;
        loop {
            running.retain(|instance| instance.result.is_none());
            if running.is_empty() {
                return;
            }
            let mut round = Round::default();
            if self.context.needs_forecasts() {
                let stages = running.iter().flat_map(|instance| &instance.stage);
                round = Round::new(stages.map(|stage| stage.forecast), forgone);
            }
            let unplaced = select(&mut running, |instance| instance.placed_on().is_none());
            let uses_gpu = parallel::map(unplaced, HEAVY, |instance| instance.schedule(&round));
            // The forecast of a sliced stage is for more than this round does.
            let is_sliced = running.iter().flat_map(|it| &it.stage).any(|it| it.is_sliced());
            forgone = if is_sliced || uses_gpu.contains(&true) { 0.0 } else { round.forgone() };

            let is_on_gpu = |it: &Instance| it.placed_on().is_some_and(|tier| tier != Tier::Cpu);
            self.run_on_gpu(&mut select(&mut running, is_on_gpu));
            if self.queued.is_some() {
                return;
            }
            let mut on_cpu = select(&mut running, |it| it.placed_on() == Some(Tier::Cpu));
            let is_auto = self.context.options.tier == Tier::Auto;
            if let Some(first) = on_cpu.first().filter(|_| is_auto) {
                first.open_gpu_if_worth_it(&round);
            }
            let spent = run_on_cpu(&mut on_cpu);
            if is_auto {
                record_cpu_time(&round, spent);
            }
            let completed = select(&mut running, |instance| instance.completion.is_some());
            parallel::map(completed, HEAVY, Instance::resume);
        }
    }

    fn run_on_gpu(&mut self, mut rest: &mut [&mut Instance]) {
        while !rest.is_empty() {
            let shares =
                |it: &&&mut Instance| it.stage.iter().all(|it| !it.pace.needs_own_launch());
            let most = rest.iter().take(Submission::MOST_JOBS).take_while(shares).count().max(1);
            let launches: Vec<_> = rest[..most].iter().map(|instance| instance.launch()).collect();
            // SAFETY: the instances hold the code and the arrays, and take no step until they have
            // been given their completions. Detaching moves no array that the job writes, and
            // working ahead replaces only code that has been copied.
            let submission = match unsafe { Submission::enqueue(self.context.stream, &launches) } {
                Ok(submission) => submission,
                Err(EnqueueError::Refused(error)) => {
                    return rest.iter_mut().for_each(|it| it.fall_back_to_cpu(error.clone()));
                }
                Err(EnqueueError::Failed(error)) => return fail(rest, &error),
            };
            self.kernel_launches += submission.kernel_launches;
            let taken = rest.split_off_mut(..submission.len()).expect("it takes no more than all");
            if !self.context.is_batch && taken[0].detach() {
                self.queued = Some(Queued::Stage(submission));
            } else {
                complete(&self.context, submission, taken);
            }
        }
    }
}

/// Opens a GPU that is asked for by name, whether or not a stage needs it. A batch also waits for
/// the caller's stream, as its threads use their own.
fn prepare_device(context: &RunContext) -> Result<()> {
    let RunContext { options, monitor, device, is_batch, .. } = context;
    let watchdog = monitor.watchdog(Timer::new(monitor.start, options.timeout, false).deadline());
    watchdog.check()?;
    if matches!(options.tier, Tier::Interp | Tier::Jit) {
        device.open_within(watchdog)?;
    }
    if let Some(stream) = options.stream.filter(|_| context.is_awaited())
        && device.capturing(stream)?.is_some()
    {
        return Err(capture::refusal("this one does; use `submit`, with its results on the GPU"));
    }
    let stream = options.stream.filter(|_| *is_batch);
    stream
        .map_or(Ok(()), |stream| device.open_within(watchdog)?.synchronize_within(stream, watchdog))
}

fn select<'a>(
    all: &'a mut [&mut Instance],
    test: impl Fn(&Instance) -> bool,
) -> Vec<&'a mut Instance> {
    all.iter_mut().map(|instance| &mut **instance).filter(|instance| test(instance)).collect()
}

/// Waits for a submission of the stages that `instances` wait at, and tells each how its own ended.
fn complete(context: &RunContext, submission: Submission, instances: &mut [&mut Instance]) {
    let start = Instant::now();
    instances[0].work_ahead();
    let meanwhile = start.elapsed();
    let (done, was_abandoned) =
        instances[0].under_review(|review| submission.wait(&context.monitor, review));
    let done = match done {
        Ok(done) => done,
        Err(error) => return fail(instances, &error),
    };
    // The time of a launch that ran until a time-out says nothing about its other jobs.
    let was_stopped = done.jobs.iter().any(|(outcome, _)| matches!(outcome, Outcome::Stopped));
    let time =
        if was_stopped && instances.len() > 1 { Duration::ZERO } else { meanwhile + done.time };
    let work = |instance: &Instance| instance.stage.as_ref().map_or(0.0, |stage| stage.job.work);
    let all_work: f64 = instances.iter().map(|instance| work(instance)).sum();
    for (instance, (outcome, launches)) in instances.iter_mut().zip(done.jobs) {
        let time = time.mul_f64(work(instance) / all_work);
        instance.complete(Completion { outcome: Ok(outcome), time, launches, was_abandoned });
    }
}

fn fail(instances: &mut [&mut Instance], error: &crate::Error) {
    for instance in instances {
        instance.complete(Completion {
            outcome: Err(error.clone()),
            time: Duration::ZERO,
            launches: 0,
            was_abandoned: false,
        });
    }
}

/// Gives the time that it took.
fn run_on_cpu(instances: &mut [&mut Instance]) -> Duration {
    if instances.len() <= 1 {
        instances.iter_mut().for_each(|it| it.run_on_cpu());
        return instances.iter().flat_map(|it| &it.completion).map(|it| it.time).sum();
    }
    // A large stage with a time limit runs alone, or the others would use up its time.
    let start = Instant::now();
    parallel::map(select(instances, |it| !it.needs_all_cores()), HEAVY, Instance::run_on_cpu);
    select(instances, |it| it.placed_on().is_some()).into_iter().for_each(Instance::run_on_cpu);

    // Stages that ran at once share the time that went by.
    let mut times: Vec<_> =
        instances.iter_mut().flat_map(|it| &mut it.completion).map(|it| &mut it.time).collect();
    let (wall, busy) = (start.elapsed(), times.iter().map(|time| **time).sum::<Duration>());
    if wall < busy {
        times.iter_mut().for_each(|time| **time = time.mul_f64(wall.div_duration_f64(busy)));
    }
    wall
}
