//! An inline cache for small calls, which take longer to bind and plan than to launch.
//!
//! If top-level code does no more than work out one launch, runs with like arguments all make the
//! same job, but for its addresses and its float params. So the job is kept, with a **guard** that
//! says which arguments are alike. A run that passes the guard is enqueued with no [`Instance`].
//! Any other goes the general way, as does one with a bad argument, whose error is made there.
//!
//! [`Instance`]: super::instance::Instance

use std::iter::zip;
use std::sync::{Arc, Mutex};

use gpuvm_asm::plan::{Command, Plan, Step, Uniform, Value};
use gpuvm_asm::program::{ArrayId, Role};
use smallvec::{SmallVec, smallvec};

use super::arrays::{check_memory, check_overlaps, device_memory};
use super::prepared::{PlanKey, PreparedPlan};
use super::stage::ReadyStage;
use super::timer::Timer;
use super::trap::{self, Interval};
use super::{Inputs, Options, Outputs, Request, StageStats, Stats, Tier, TierStats, Tuning};
use crate::Result;
use crate::array::{DType, Shape, View, word_from_bytes};
use crate::backend::{Job, Outcome};
use crate::device::{Device, Gpu, Memory, Stream};
use crate::launch::{EnqueueError, Launch, Limits, Submission};
use crate::sys::cancel::Monitor;
use crate::sys::lock;

/// A script may be called from several places, each with shapes of its own.
const MOST_ENTRIES: usize = 8;

/// A plan's entries, least recently used first. A run takes its entry out, so that it can change the
/// job and enqueue it without holding the lock.
#[derive(Default)]
#[allow(clippy::vec_box)]
pub struct LaunchCache(Mutex<Vec<Box<Entry>>>);

struct Entry {
    guard: Guard,
    device: Device,
    tier: Tier,
    job: Job,
    intervals: Arc<[Interval]>,
    /// The results that the stage does not overwrite whole.
    to_zero: Vec<ArrayId>,
}

/// All that the job depends on, besides the key of its plan.
struct Guard {
    tier: Tier,
    memory: Option<u64>,
    /// In the order in which they were given.
    arguments: Vec<Argument>,
}

struct Argument {
    array: ArrayId,
    dtype: DType,
    shape: Shape,
    kind: Kind,
}

enum Kind {
    /// On the GPU, at any address.
    Array,
    /// On the host, with any value. Top-level code only passes it on, so all that depends on it is these
    /// uniforms, each of which holds the element at a position.
    FloatParam(Vec<(Uniform, usize)>),
    /// On the host, with these bytes.
    Param(Box<[u8]>),
}

/// A run that has been enqueued from the cache.
pub struct CachedRun {
    /// This field comes first, so that dropping it waits before the code and the arrays are let go.
    pub submission: Submission,
    pub monitor: Monitor,
    pub tier: Tier,
    gpu: &'static Gpu,
    prepared: Arc<PreparedPlan>,
    intervals: Arc<[Interval]>,
    _arrays: DeviceArrays,
}

type DeviceArrays = SmallVec<[(ArrayId, Arc<Memory>); 4]>;

/// Whether top-level code has no loop, reads only params, and does nothing but launch its one stage.
pub fn is_cacheable(plan: &Plan) -> bool {
    let is_plain = |step: &Step| match step {
        Step::Read { place, .. } => plan.array(place.array).role == Role::Param,
        Step::Command(it) => matches!(**it, Command::Shape { .. } | Command::Launch { .. }),
        Step::Compute { .. } | Step::Check { .. } | Step::Assert { .. } => true,
        Step::Branch { .. } | Step::Jump(_) | Step::Label(_) => true,
        _ => false,
    };
    let is_launch =
        |step: &&Step| matches!(step, Step::Command(it) if matches!(**it, Command::Launch { .. }));
    plan.stages.len() == 1
        && plan.externs.is_empty()
        && plan.top.steps().all(is_plain)
        && plan.top.steps().filter(is_launch).count() == 1
}

/// Keeps the job of a `stage` that has been left in its queue, if later runs can use it.
pub fn insert(prepared: &PreparedPlan, stage: &ReadyStage, inputs: &Inputs, options: &Options) {
    let (Some(LaunchCache(entries)), Some(tier)) = (&prepared.launch_cache, stage.tier) else {
        return;
    };
    let device = Device::numbered(options.device);
    // On `interp`, `auto` has to see each run, to know when compiling pays.
    let is_final = tier == Tier::Jit || tier == options.tier;
    // On a GPU that drives a display, a launch may have to be undone and cut into slices.
    let is_unlimited = device.gpu.ready().is_some_and(|gpu| gpu.launch_limit().is_none());
    if !(is_final && is_unlimited && may_use_cache(inputs, options)) {
        return;
    }
    let Some(guard) = Guard::new(prepared, inputs, options) else { return };
    let needs_zeros = |&Argument { array, ref shape, .. }: &Argument| {
        let (job, len) = (&stage.job, shape.iter().product());
        prepared.plan.array(array).role == Role::Out
            && !prepared.coverage(job.index).overwrites(job, &job.counters, array, len)
    };
    let to_zero = guard.arguments.iter().filter(|it| needs_zeros(it)).map(|it| it.array).collect();
    let (job, intervals) = (stage.job.clone(), stage.intervals[..].into());
    lock(entries).retain(|it| !it.guard.admits(&prepared.plan, inputs, options));
    push(entries, Box::new(Entry { guard, device, tier, job, intervals, to_zero }));
}

/// Enqueues a run, if it passes the guard of some entry. With `None`, it must go the general way.
pub fn launch(request: Request, options: &Options, is_awaited: bool) -> Option<Result<CachedRun>> {
    let Request { plans, inputs, .. } = request;
    if !may_use_cache(inputs, options) {
        return None;
    }
    let prepared = plans.find_own(PlanKey::of(options))?;
    let LaunchCache(entries) = prepared.launch_cache.as_ref()?;
    let mut entry = {
        let mut entries = lock(entries);
        let at = entries.iter().rposition(|it| it.guard.admits(&prepared.plan, inputs, options))?;
        entries.remove(at)
    };
    let run = entry.enqueue(&prepared, inputs, options, is_awaited);
    push(entries, entry);
    run
}

/// A quick test, for what no guard provides for. An exclusive view may be another run's to write.
fn may_use_cache(inputs: &Inputs, options: &Options) -> bool {
    let Inputs { views, bodies, left_on_device, zeroed } = inputs;
    views.iter().any(|(_, view)| !view.is_on_host())
        && !views.iter().any(|(_, view)| view.is_exclusive())
        && bodies.is_empty()
        && left_on_device.is_empty()
        && zeroed.is_empty()
        && options.tuning == Tuning::NONE
}

#[allow(clippy::vec_box)]
fn push(entries: &Mutex<Vec<Box<Entry>>>, entry: Box<Entry>) {
    let mut entries = lock(entries);
    if entries.len() == MOST_ENTRIES {
        entries.remove(0);
    }
    entries.push(entry);
}

impl Guard {
    /// `None` unless each result, and each array that items use, is the caller's and on the GPU.
    fn new(prepared: &PreparedPlan, inputs: &Inputs, options: &Options) -> Option<Self> {
        let plan = &*prepared.plan;
        let argument = |(name, view): &(&str, View)| {
            let (array, dtype) = (prepared.names.find(plan, name)?, view.dtype());
            let kind = match plan.array(array).role {
                Role::Param if let Some(uniforms) = float_uniforms(plan, array) => {
                    Kind::FloatParam(uniforms)
                }
                Role::Param => Kind::Param(view.host_bytes()?.into()),
                _ => Kind::Array,
            };
            Some(Argument { array, dtype, shape: view.shape().into(), kind })
        };
        let arguments: Vec<_> = inputs.views.iter().map(argument).collect::<Option<_>>()?;
        let is_given = |array: ArrayId| {
            arguments.iter().any(|it| it.array == array && matches!(it.kind, Kind::Array))
        };
        let results = (0..).map(ArrayId).zip(&plan.arrays).filter(|(_, it)| it.role.is_result());
        let used = plan.shared_arrays(&plan.stages[0]).map(|(array, _)| array);
        let has_all = used.chain(results.map(|(array, _)| array)).all(is_given);
        let guard = Self { tier: options.tier, memory: options.memory, arguments };
        (has_all && guard.admits(plan, inputs, options)).then_some(guard)
    }

    fn admits(&self, plan: &Plan, inputs: &Inputs, options: &Options) -> bool {
        let is_alike = |(argument, (name, view)): (&Argument, &(&str, View))| {
            let array = plan.array(argument.array);
            (&*array.name, argument.dtype, &*argument.shape) == (name, view.dtype(), view.shape())
                && match &argument.kind {
                    Kind::Array if array.role.is_result() && !view.is_writable() => false,
                    Kind::Array => !view.is_on_host(),
                    Kind::FloatParam(_) => view.is_on_host(),
                    Kind::Param(bytes) => view.host_bytes() == Some(bytes),
                }
        };
        (self.tier, self.memory) == (options.tier, options.memory)
            && self.arguments.len() == inputs.views.len()
            && zip(&self.arguments, &inputs.views).all(is_alike)
    }
}

/// The stage's uniforms that hold elements of `param`, if those are floats that top-level code only
/// passes on.
fn float_uniforms(plan: &Plan, param: ArrayId) -> Option<Vec<(Uniform, usize)>> {
    let position = |uniform| {
        let origin = match uniform {
            Uniform::Outer(Value::Uniform(index, _)) => plan.top.uniforms[index as usize],
            _ => uniform,
        };
        if let Uniform::Element(array, at) = origin { (array == param).then_some(at) } else { None }
    };
    let mut operands = plan.top.steps().flat_map(Step::reads);
    let is_passed_on = operands.all(|value| position(Uniform::Outer(value)).is_none())
        && plan.accesses(&plan.top).all(|access| access.array != param);
    let uniforms = plan.stages[0].code.uniforms.iter().filter_map(|&it| Some((it, position(it)?)));
    (is_passed_on && plan.array(param).element.value_type().is_float()).then(|| uniforms.collect())
}

impl Entry {
    /// Gives the job the addresses and params of `inputs`, unless their memory is unfit.
    fn bind(&mut self, plan: &Plan, inputs: &Inputs) -> Option<DeviceArrays> {
        let mut given: SmallVec<[_; 8]> = smallvec![None; plan.arrays.len()];
        let mut arrays = SmallVec::new();
        for (&Argument { array, dtype, ref kind, .. }, (name, view)) in
            zip(&self.guard.arguments, &inputs.views)
        {
            given[array.0 as usize] = Some(view);
            check_memory(plan.array(array), view).ok()?;
            match kind {
                Kind::Array => {
                    arrays.push((array, device_memory(name, view, self.device).ok()?));
                    self.job.addresses[array.0 as usize] = view.address;
                }
                Kind::FloatParam(uniforms) => {
                    let (bytes, size) = (view.host_bytes()?, dtype.size());
                    for &(uniform, at) in uniforms {
                        let word = word_from_bytes(dtype, &bytes[at * size..][..size]);
                        self.job.uniforms.0.insert(uniform, word);
                    }
                }
                Kind::Param(_) => {}
            }
        }
        check_overlaps(plan, &given).ok().map(|()| arrays)
    }

    fn enqueue(
        &mut self,
        prepared: &Arc<PreparedPlan>,
        inputs: &Inputs,
        options: &Options,
        is_awaited: bool,
    ) -> Option<Result<CachedRun>> {
        let (monitor, stream) = (options.monitor(), options.stream.unwrap_or(Stream::OWN));
        let is_captured = |stream| !matches!(self.device.capturing(stream), Ok(None));
        let deadline = Timer::new(monitor.start, options.timeout, false).deadline();
        let watchdog = monitor.watchdog(deadline);
        if watchdog.must_stop() || options.stream.is_some_and(is_captured) {
            return None;
        }
        let arrays = self.bind(&prepared.plan, inputs)?;
        let Self { tier, ref job, .. } = *self;
        let code = prepared.gpu_code(job.index, tier).ok()?;
        let limits = Limits::new(code.gpu(), watchdog, false, is_awaited);

        for (_, memory) in arrays.iter().filter(|(array, _)| self.to_zero.contains(array)) {
            memory.zero(stream).ok()?;
        }
        // SAFETY: the run keeps the code and the arrays until it has waited, and the job has no
        // inline buffers.
        let mut submission =
            match unsafe { Submission::enqueue(stream, &[Launch { job, code, limits }]) } {
                Ok(submission) => submission,
                Err(EnqueueError::Refused(_)) => return None,
                Err(EnqueueError::Failed(error)) => return Some(Err(error)),
            };
        if !is_awaited {
            submission.leave();
        }
        let (gpu, prepared, intervals) = (code.gpu(), prepared.clone(), self.intervals.clone());
        Some(Ok(CachedRun { submission, monitor, tier, gpu, prepared, intervals, _arrays: arrays }))
    }
}

impl CachedRun {
    /// Its results are in the caller's memory, so the outputs have only its stats.
    pub fn wait(self) -> Result<Outputs> {
        let Self { submission, monitor, tier, gpu, prepared, intervals, _arrays } = self;
        let done = submission.wait(&monitor, None)?;
        let (time, plan) = (done.time, &prepared.plan);
        let launches = match done.jobs[0] {
            (Outcome::Done, launches) => launches,
            (Outcome::Stopped, _) => return Err(monitor.watchdog(None).reason()),
            (Outcome::Trapped(it), _) => return Err(trap::of_failure(plan, it, &intervals).into()),
        };
        let tiers = smallvec![TierStats { tier, runs: 1, launches, total: time, best: time }];
        let stats = Stats {
            elapsed: monitor.start.elapsed(),
            stages: smallvec![StageStats { line: plan.line_of(0), tiers }],
            launches,
            kernels: gpu.cache.stats(),
            was_cached: true,
            ..Stats::default()
        };
        Ok(Outputs { stats, ..Outputs::default() })
    }
}
