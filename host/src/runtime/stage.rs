//! A stage that top-level code has come to: its jobs, and the placing of its arrays.

use gpuvm_asm::plan::{Index, Range, Stage};
use gpuvm_asm::program::{ArrayId, Role};
use gpuvm_kernel::grid::{Counter, MAX_ITEMS};
use gpuvm_kernel::reduction::{Subscript, Targets};

use super::arrays::{Arrays, Buffer, Snapshot};
use super::context::RunContext;
use super::policy::{
    BYTE_COPIED, BYTE_COPIED_ON_GPU, Forecast, LAUNCH_IN_GRAPH, Pace, SUBMISSION, Slicing, Work,
};
use super::prepared::PreparedPlan;
use super::segments::Segments;
use super::slices::{Slicer, can_be_sliced};
use super::top_level::OperandScope;
use super::trap::{self, Interval};
use super::{StageStats, Tier, estimate};
use crate::backend::cpu::Race;
use crate::backend::{GpuStage, Job, Uniforms};
use crate::device::Gpu;
use crate::device::staging::InlineBuffer;
use crate::sys::lock;
use crate::{Result, Trap};

/// A reduction takes memory for each target that its counters could pick, inside its array or not.
/// Only so many may be outside.
const MOST_STRAY_TARGETS: i128 = 1 << 28;
/// In a stage with more, about so many are tried.
const TRIED_STRAY_TARGETS: i128 = 1 << 12;

pub struct ReadyStage {
    /// The job of the whole stage, or of its present slice.
    pub job: Job,
    /// The values of each loop variable in that job.
    pub intervals: Vec<Interval>,
    /// Whether it has too many stray targets. If so it must fail, and only its first items run, in
    /// case one of them has a trap of its own to report.
    pub is_truncated: bool,
    /// For all the items that are left, if the context needs forecasts.
    pub forecast: Forecast,
    /// The tier that its arrays have been placed for, once they have.
    pub tier: Option<Tier>,
    pub pace: Pace,
    pub is_reviewed: bool,
    /// Whether its last slice was stopped, and has been undone.
    pub was_undone: bool,
    /// What its slices have taken so far.
    pub spent: StageStats,
    /// If its bodies are to be encoded as it runs.
    pub segments: Option<Box<Segments>>,
    /// Once it has been cut.
    slicer: Option<Box<Slicer>>,
    /// What the arrays that the job writes held before it.
    checkpoint: Option<Vec<(ArrayId, Snapshot)>>,
}

impl ReadyStage {
    /// Stage number `index` over `ranges`, unless it has no items.
    pub fn new(
        context: &RunContext,
        prepared: &PreparedPlan,
        scope: &mut OperandScope,
        index: usize,
        ranges: &[Range],
    ) -> Result<Option<Self>> {
        let mut integer = |value| {
            scope.scalar(value).map(|it| it.as_integer().expect("the verifier checks types"))
        };
        let interval =
            |it: &Range| Ok(integer(it.start)?..integer(it.end)? + i128::from(it.is_inclusive));
        let mut intervals = ranges.iter().map(interval).collect::<Result<Vec<_>>>()?;
        if intervals.iter().any(Interval::is_empty) {
            return Ok(None);
        }
        let (mut job, mut work) = new_job(context, prepared, scope, index, &intervals)?;
        let is_truncated = truncate(&mut intervals, &job.targets);
        if is_truncated {
            (job, work) = new_job(context, prepared, scope, index, &intervals)?;
        }
        job.scratch_bytes = scope.arrays.budget.check_stage(&job)?;
        let segments = Segments::new(context, prepared, &job, &intervals[0]);
        Ok(Some(Self {
            segments: segments.filter(|_| !is_truncated).map(Box::new),
            job,
            intervals,
            is_truncated,
            forecast: Forecast { work, ..Forecast::default() },
            tier: None,
            pace: Pace::default(),
            is_reviewed: false,
            was_undone: false,
            spent: StageStats { line: 0, tiers: <_>::default() },
            slicer: None,
            checkpoint: None,
        }))
    }

    pub fn make_forecast(
        &mut self,
        context: &RunContext,
        prepared: &PreparedPlan,
        arrays: &Arrays,
        is_in_graph: bool,
    ) {
        let Job { plan, index, .. } = &self.job;
        let history = lock(&prepared.stages[*index].profile).history;
        self.forecast = history.forecast(self.forecast.work, context.machine());
        self.forecast.spent = self.pace.spent;
        self.forecast.gpu_overhead = if is_in_graph { LAUNCH_IN_GRAPH } else { SUBMISSION };
        for (array, is_written) in plan.shared_arrays(self.job.stage()) {
            let buffer = &arrays[array];
            let returned = if is_written && buffer.is_resident() { buffer.byte_count() } else { 0 };
            self.forecast.extra_bytes +=
                buffer.bytes_to_upload() as f64 - (buffer.bytes_to_download() + returned) as f64;
            self.forecast.is_resident |= buffer.is_resident();
        }
    }

    /// The work of the present job.
    pub fn work(&self) -> Work {
        Work { items: self.job.items() as f64, ..self.forecast.work }
    }

    pub fn is_sliced(&self) -> bool {
        self.slicer.is_some()
    }

    /// Whether the host will have nothing to do for the stage once its job has been launched.
    pub fn may_be_left(&self) -> bool {
        !(self.is_truncated || self.is_sliced() || self.is_reviewed || self.checkpoint.is_some())
    }

    /// The arrays that items write. A reduction writes nothing unless its job is done.
    fn written(&self) -> impl Iterator<Item = ArrayId> {
        let Job { plan, .. } = &self.job;
        let written = plan.accesses(&self.job.stage().code).filter(|access| access.is_written);
        written.map(|access| access.array).filter(|&array| !plan.is_private(array))
    }

    pub fn checkpoint_time(&self, arrays: &Arrays) -> f64 {
        let time = |buffer: &Buffer| match buffer.byte_count() as f64 {
            _ if buffer.is_zeros() => 0.0,
            bytes if buffer.is_on_gpu() => SUBMISSION + bytes * BYTE_COPIED_ON_GPU,
            bytes => bytes * BYTE_COPIED,
        };
        self.written().map(|array| time(&arrays[array])).sum()
    }

    /// Makes the job that of the next slice, which may be the whole stage.
    pub fn begin_slice(&mut self, slicing: Slicing, arrays: &Arrays) {
        let Self { job, intervals, slicer, forecast, .. } = self;
        let (plan, index) = (job.plan.clone(), job.index);
        let stage = &plan.stages[index];
        if slicer.is_none() && slicing.items.is_some() && !self.is_truncated && can_be_sliced(job) {
            *slicer = Some(Box::new(Slicer::new(stage, intervals.clone())));
            job.addresses.push(0);
        }
        if let Some(slicer) = slicer {
            let (next, axis) = slicer.cut(stage, slicing.items.map_or(u64::MAX, |it| it as u64));
            (job.counters, job.split_axis) = (counters_of(&next), Some(axis));
            job.targets = targets_of(stage, &job.counters, &job.uniforms, arrays);
            (*intervals, job.work) = (next, job.items() as f64 * forecast.work.operations);
            slicer.redirect(job);
        }
        let save = |array| Ok((array, arrays[array].snapshot()?));
        // With no memory for a checkpoint, the slice cannot be undone.
        let saved = slicing.has_checkpoint.then(|| self.written().map(save).collect::<Result<_>>());
        (self.checkpoint, self.is_reviewed) = (saved.and_then(Result::ok), slicing.is_reviewed);
    }

    pub fn can_be_undone(&self) -> bool {
        self.checkpoint.is_some()
    }

    /// For a job that was stopped, and that has a checkpoint.
    pub fn undo_slice(&mut self, arrays: &mut Arrays) -> Result<()> {
        (self.tier, self.was_undone) = (None, true);
        let mut saved = self.checkpoint.take().into_iter().flatten();
        saved.try_for_each(|(array, snapshot)| arrays[array].restore(snapshot))
    }

    /// For a job that is done. Says whether any items are left.
    pub fn end_slice(&mut self, arrays: &mut Arrays) -> Result<bool> {
        (self.tier, self.was_undone, self.checkpoint) = (None, false, None);
        let Some(slicer) = &mut self.slicer else { return Ok(false) };
        slicer.commit(&self.job, arrays)?;
        self.forecast.work.items = slicer.items_left() as f64;
        self.pace.items_done = slicer.items_done() as f64;
        Ok(slicer.items_left() > 0)
    }

    /// Makes the job's code for `tier`.
    pub fn make_code(&mut self, prepared: &PreparedPlan, tier: Tier) -> Result<()> {
        let index = self.job.index;
        match (tier, &mut self.segments) {
            (Tier::Cpu, _) => _ = prepared.cpu_code(index),
            (Tier::Interp, Some(all)) => all.prepare(prepared, index, self.intervals[0].clone())?,
            _ => _ = prepared.gpu_code(index, tier)?,
        }
        self.tier = Some(tier);
        Ok(())
    }

    /// The code that was made for a GPU.
    pub fn gpu_code<'a>(&'a self, prepared: &'a PreparedPlan) -> Option<GpuStage<'a>> {
        match (self.tier?, &self.segments) {
            (Tier::Interp, Some(segments)) => segments.code().map(GpuStage::Interp),
            (tier, _) => prepared.gpu_code(self.job.index, tier).ok(),
        }
    }

    /// For a job that has been enqueued, and so has had its segment copied.
    pub fn encode_next_segment(&mut self, prepared: &PreparedPlan) {
        if let (Some(Tier::Interp), Some(segments)) = (self.tier, &mut self.segments)
            && let Some(values) = segments.after(&self.intervals[0])
        {
            // If this fails, so will the next slice.
            let _ = segments.prepare(prepared, self.job.index, values);
        }
    }

    /// Moves the stage's arrays to `gpu`, or else to the host, and gives the job their addresses.
    pub fn place_arrays(
        &mut self,
        context: &RunContext,
        prepared: &PreparedPlan,
        arrays: &mut Arrays,
        gpu: Option<&'static Gpu>,
    ) -> Result<()> {
        self.job.addresses.fill(0);
        self.job.inline_buffers.clear();
        let mut has_enqueued = false;
        for access @ (array, _) in
            prepared.plan.shared_arrays(&prepared.plan.stages[self.job.index])
        {
            if self.job.address(array) == 0 {
                let was_on_gpu = arrays[array].is_on_gpu();
                let (address, inline) = self.place(context, prepared, arrays, access, gpu)?;
                has_enqueued |= !was_on_gpu && inline.is_none();
                self.job.addresses[array.0 as usize] = address;
                self.job.inline_buffers.extend(inline.map(|inline| (array, inline)));
            }
        }
        if let Some(cells) = self.slicer.as_mut().and_then(|slicer| slicer.cells()) {
            let id = self.job.subtotals();
            self.job.addresses[id.0 as usize] = cells.host;
            self.job.inline_buffers.extend(gpu.map(|_| (id, cells)));
        }
        // In a batch another thread launches the job, on another stream.
        let unfinished = gpu.filter(|_| has_enqueued && context.is_batch);
        unfinished.map_or(Ok(()), |gpu| gpu.synchronize(context.stream))
    }

    /// Moves one array for this stage and whatever follows it on that side, and gives its address.
    /// A small one may stay on the host, as an inline buffer.
    pub fn place(
        &self,
        context: &RunContext,
        prepared: &PreparedPlan,
        arrays: &mut Arrays,
        (array, is_written): (ArrayId, bool),
        gpu: Option<&'static Gpu>,
    ) -> Result<(u64, Option<InlineBuffer>)> {
        let (job, buffer) = (&self.job, &mut arrays[array]);
        let (len, coverage) = (buffer.len(), || prepared.coverage(job.index));
        let is_overwritten =
            |counters: &[Counter]| is_written && coverage().overwrites(job, counters, array, len);
        let section = gpu.and_then(|_| buffer.inline_section(is_written));
        let Some(gpu) = gpu.filter(|_| section.is_none()) else {
            // The caller's own memory may keep its contents until a later slice replaces them.
            let whole = self.slicer.as_ref().filter(|_| self.pace.items_done == 0.0);
            let whole = whole.map(|slicer| counters_of(&slicer.whole));
            if buffer.has_stale_output() && is_overwritten(whole.as_ref().unwrap_or(&job.counters))
            {
                buffer.move_to_host_uninitialised();
            }
            let (host, bytes) = (buffer.host_address(is_written)?, buffer.byte_count());
            return Ok((host, section.map(|section| InlineBuffer { host, bytes, section })));
        };
        if !buffer.is_on_gpu() && is_overwritten(&job.counters) {
            buffer.move_to_gpu_uninitialised(gpu)?;
        }
        let is_shared = context.is_batch && job.plan.array(array).role == Role::In;
        let address =
            buffer.device_address(gpu, is_written, is_shared.then_some(&context.shared_inputs))?;
        Ok((address, None))
    }

    /// The trap of a truncated stage whose items have none of their own.
    pub fn truncation_trap(&self) -> Trap {
        let message = "the loop variables that index a reduction may take at most 2^28 values outside its array";
        trap::at_line(&self.job.plan, self.job.stage().line, message.into())
    }

    /// Names the element and the two items of a race in this stage.
    pub fn describe(&self, Race { array, position, items }: Race, arrays: &Arrays) -> Trap {
        let list = |number, intervals: &[Interval]| {
            let all: Vec<_> =
                trap::loop_variables(number, intervals).iter().map(i128::to_string).collect();
            all.join(", ")
        };
        let [first, second] = items.map(|item| match list(item, &self.intervals) {
            only if self.intervals.len() == 1 => only,
            several => format!("[{several}]"),
        });
        let axes: Vec<Interval> =
            arrays[array].shape().iter().map(|&size| 0..size as i128).collect();
        let indices =
            if axes.is_empty() { String::new() } else { format!("[{}]", list(position, &axes)) };
        let name = &self.job.plan.array(array).name;
        let message = format!("items {first} and {second} race on `{name}{indices}`");
        trap::at_line(&self.job.plan, self.job.stage().line, message)
    }
}

fn new_job(
    context: &RunContext,
    prepared: &PreparedPlan,
    scope: &mut OperandScope,
    index: usize,
    intervals: &[Interval],
) -> Result<(Job, Work)> {
    let (plan, stage) = (&prepared.plan, &prepared.plan.stages[index]);
    let items =
        intervals.iter().fold(1i128, |items, all| items.saturating_mul(all.end - all.start));
    if items > MAX_ITEMS.into() {
        return Err(
            trap::at_line(plan, stage.line, "a stage may have at most 2^48 items".into()).into()
        );
    }
    let counters = counters_of(intervals);
    let uniforms = stage.code.uniforms.iter().copied().chain(plan.body_uniforms(&stage.code));
    let uniforms = uniforms.map(|uniform| Ok((uniform, scope.uniform(uniform)?)));
    let uniforms = Uniforms(uniforms.collect::<Result<_>>()?);
    let estimate = || estimate::item(plan, plan.part(&stage.code), &uniforms, &counters);
    let item = match plan.traits(&stage.code).has_loops {
        true => estimate(),
        false => *prepared.stages[index].item.get_or_init(estimate),
    };
    let job = Job {
        plan: plan.clone(),
        index,
        targets: targets_of(stage, &counters, &uniforms, scope.arrays),
        counters,
        uniforms,
        addresses: vec![0; plan.arrays.len()],
        inline_buffers: Vec::new(),
        work: items as f64 * item.operations,
        units: context.units(),
        scratch_bytes: 0,
        split_axis: None,
    };
    Ok((job, Work { items: items as f64, ..item }))
}

fn counters_of(intervals: &[Interval]) -> Vec<Counter> {
    let counter =
        |all: &Interval| Counter { start: all.start as u64, count: (all.end - all.start) as u64 };
    intervals.iter().map(counter).collect()
}

fn targets_of(
    stage: &Stage,
    counters: &[Counter],
    uniforms: &Uniforms,
    arrays: &Arrays,
) -> Vec<Targets> {
    let subscript = |&index: &Index| match index {
        Index::Counter(axis) => Subscript::Counter(axis),
        Index::Fixed(value) => {
            Subscript::Fixed(uniforms.known(&stage.code, value).map_or(u64::MAX, |it| it.bits))
        }
    };
    let targets = stage.reductions.iter().map(|reduction| {
        let sizes = arrays[reduction.array].shape().iter().map(|&size| size as u64);
        let mut targets = Targets::default();
        targets.find(|axis| counters[axis], reduction.indices.iter().map(subscript).zip(sizes));
        targets
    });
    targets.collect()
}

/// Leaves only the first items of a stage that has too many stray targets, and says whether it did.
fn truncate(intervals: &mut [Interval], reductions: &[Targets]) -> bool {
    let mut is_truncated = false;
    for targets in reductions {
        let (kept, inside) = (&mut intervals[..targets.kept as usize], i128::from(targets.count));
        if kept.iter().map(|all| all.end - all.start).product::<i128>() - inside
            > MOST_STRAY_TARGETS
        {
            let mut budget = 2 * inside + TRIED_STRAY_TARGETS;
            for all in kept.iter_mut().rev() {
                all.end = all.end.min(all.start + budget);
                budget /= all.end - all.start;
            }
            is_truncated = true;
        }
    }
    is_truncated
}
