//! A stage that top-level code has come to: its job, and the placing of its arrays.

use gpuvm_asm::plan::{Index, Range};
use gpuvm_asm::program::{ArrayId, Role};
use gpuvm_kernel::grid::{Counter, MAX_ITEMS};
use gpuvm_kernel::reduction::{Subscript, Targets};

use super::arrays::Arrays;
use super::context::RunContext;
use super::coverage::Coverage;
use super::policy::{Forecast, LAUNCH_IN_GRAPH, SUBMISSION};
use super::prepared::PreparedPlan;
use super::top_level::OperandScope;
use super::trap::{self, Interval};
use super::{Tier, estimate};
use crate::backend::cpu::Race;
use crate::backend::{Job, Uniforms};
use crate::device::Gpu;
use crate::device::staging::InlineBuffer;
use crate::sys::{cores, lock};
use crate::{Result, Trap};

/// A reduction takes memory for each target that its counters could pick, inside its array or not.
/// Only so many may be outside.
const MOST_STRAY_TARGETS: i128 = 1 << 28;
/// In a stage with more, about so many are tried.
const TRIED_STRAY_TARGETS: i128 = 1 << 12;

pub struct ReadyStage {
    pub job: Job,
    /// The values of each loop variable.
    pub intervals: Vec<Interval>,
    /// Whether it has too many stray targets. If so it must fail, and only its first items run, in
    /// case one of them has a trap of its own to report.
    pub is_truncated: bool,
    /// Only under `auto`.
    pub forecast: Forecast,
    /// The tier that its arrays have been placed for, once they have.
    pub tier: Option<Tier>,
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
        let mut job = new_job(context, prepared, scope, index, &intervals)?;
        let is_truncated = truncate(&mut intervals, &job.targets);
        if is_truncated {
            job = new_job(context, prepared, scope, index, &intervals)?;
        }
        scope.arrays.budget.check_reductions(&job)?;
        Ok(Some(Self { job, intervals, is_truncated, forecast: Forecast::default(), tier: None }))
    }

    pub fn make_forecast(&mut self, prepared: &PreparedPlan, arrays: &Arrays, is_in_graph: bool) {
        let Job { plan, index, work, .. } = &self.job;
        let cpu_time = lock(&prepared.stages[*index].profile).history.cpu_time(*work, cores());
        let gpu_overhead = if is_in_graph { LAUNCH_IN_GRAPH } else { SUBMISSION };
        self.forecast = Forecast { cpu_time, work: *work, gpu_overhead, ..Forecast::default() };
        for buffer in plan.shared_arrays(self.job.stage()).map(|(array, _)| &arrays[array]) {
            self.forecast.extra_bytes +=
                buffer.bytes_to_upload() as f64 - buffer.bytes_to_download() as f64;
            self.forecast.is_resident |= buffer.is_resident();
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
        let (len, cached) = (buffer.len(), &prepared.stages[job.index].coverage);
        let coverage = || cached.get_or_init(|| Coverage::of(&job.plan, job.stage()));
        let is_overwritten = || is_written && coverage().overwrites(job, array, len);
        let section = gpu.and_then(|_| buffer.inline_section(is_written));
        let Some(gpu) = gpu.filter(|_| section.is_none()) else {
            if buffer.has_stale_output() && is_overwritten() {
                buffer.move_to_host_uninitialised();
            }
            let (host, bytes) = (buffer.host_address(is_written)?, buffer.byte_count());
            return Ok((host, section.map(|section| InlineBuffer { host, bytes, section })));
        };
        if !buffer.is_on_gpu() && is_overwritten() {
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
) -> Result<Job> {
    let (plan, stage) = (&prepared.plan, &prepared.plan.stages[index]);
    let items =
        intervals.iter().fold(1i128, |items, all| items.saturating_mul(all.end - all.start));
    if items > MAX_ITEMS.into() {
        return Err(
            trap::at_line(plan, stage.line, "a stage may have at most 2^48 items".into()).into()
        );
    }
    let counter =
        |all: &Interval| Counter { start: all.start as u64, count: (all.end - all.start) as u64 };
    let counters: Vec<Counter> = intervals.iter().map(counter).collect();
    let uniforms = stage.code.uniforms.iter().copied().chain(plan.body_uniforms(&stage.code));
    let uniforms = uniforms.map(|uniform| Ok((uniform, scope.uniform(uniform)?)));
    let uniforms = Uniforms(uniforms.collect::<Result<_>>()?);
    let subscript = |&index: &Index| match index {
        Index::Counter(axis) => Subscript::Counter(axis),
        Index::Fixed(value) => {
            Subscript::Fixed(uniforms.known(&stage.code, value).map_or(u64::MAX, |it| it.bits))
        }
    };
    let targets = stage.reductions.iter().map(|reduction| {
        let sizes = scope.arrays[reduction.array].shape().iter().map(|&size| size as u64);
        let mut targets = Targets::default();
        targets.find(|axis| counters[axis], reduction.indices.iter().map(subscript).zip(sizes));
        targets
    });
    let estimate = || estimate::operations_an_item(plan, &stage.code, &uniforms);
    let operations = match plan.traits(&stage.code).has_loops {
        true => estimate(),
        false => *prepared.stages[index].operations.get_or_init(estimate),
    };
    Ok(Job {
        plan: plan.clone(),
        index,
        targets: targets.collect(),
        counters,
        uniforms,
        addresses: vec![0; plan.arrays.len()],
        inline_buffers: Vec::new(),
        work: items as f64 * operations,
        units: context.units(),
    })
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
