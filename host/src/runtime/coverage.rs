//! Finds the arrays that a stage overwrites whole and never reads, whose old contents do not matter.

use gpuvm_asm::plan::{ElementRef, Plan, Routine, Stage, Step, Value};
use gpuvm_asm::program::ArrayId;
use gpuvm_kernel::Op;
use gpuvm_kernel::grid::{Counter, MAX_AXES};

use crate::backend::Job;

/// A position, as a sum of counters that each have some constants or uniforms as factors.
type Terms = Vec<(usize, Vec<Value>)>;

/// How a stage's items write the arrays that it never reads.
pub struct Coverage(Vec<Pattern>);

/// Every item writes `width` elements of `array`, from `position` on.
struct Pattern {
    array: ArrayId,
    width: u64,
    position: Terms,
}

impl Coverage {
    pub fn of(plan: &Plan, stage: &Stage) -> Self {
        let entry = stage.code.entry();
        let writes: Vec<ElementRef> = certain_writes(entry).collect();
        let pattern = |array| {
            let mut writes = writes.iter().filter(move |place| place.array == array);
            let (all, position) = (writes.clone(), writes.next()?.position);
            let is_written =
                |&at: &u32| all.clone().any(|it| (it.position, it.offset) == (position, at));
            let width = (0..).take_while(is_written).count() as u64;
            let position = terms(entry, position, MAX_AXES + 1)?;
            (!is_read(plan, stage, array)).then_some(Pattern { array, width, position })
        };
        Self(stage.code.arrays.iter().filter_map(|access| pattern(access.array)).collect())
    }

    /// Whether `job` over these `counters`, unless it fails, replaces all `len` elements of `array`.
    /// In doubt it says no.
    pub fn overwrites(&self, job: &Job, counters: &[Counter], array: ArrayId, len: usize) -> bool {
        let pattern = self.0.iter().find(|pattern| pattern.array == array);
        counters.iter().all(|counter| counter.start == 0)
            && pattern.and_then(|pattern| pattern.covered(job, counters)) >= Some(len as u64)
    }
}

impl Pattern {
    /// How many of the first elements are written: by one item, and then along more and more axes.
    fn covered(&self, job: &Job, counters: &[Counter]) -> Option<u64> {
        let size =
            |value| u64::try_from(job.uniforms.known(&job.stage().code, value)?.as_integer()?).ok();
        let mut axes = [(0u64, 1); MAX_AXES];
        for &(axis, ref factors) in &self.position {
            let stride =
                factors.iter().try_fold(1u64, |all, &factor| all.checked_mul(size(factor)?))?;
            axes[axis] = (axes[axis].0.checked_add(stride)?, counters[axis].count);
        }
        axes.sort_unstable();
        Some(axes.into_iter().fold(self.width, |covered, (stride, count)| {
            match stride <= covered {
                true => covered.saturating_add(stride.saturating_mul(count - 1)),
                false => covered,
            }
        }))
    }
}

fn is_read(plan: &Plan, stage: &Stage, array: ArrayId) -> bool {
    let reads = |step: &Step| match step {
        Step::Read { place, .. } | Step::Update { place, .. } => place.array == array,
        _ => false,
    };
    let mut of_bodies = plan.accesses(&stage.code).skip(stage.code.arrays.len());
    stage.code.steps().any(reads)
        || stage.reductions.iter().any(|reduction| reduction.array == array)
        || of_bodies.any(|access| access.array == array)
}

/// The writes that no branch can pass over.
fn certain_writes(routine: &Routine) -> impl Iterator<Item = ElementRef> {
    let mut skipped_until = 0;
    routine.steps.iter().enumerate().filter_map(move |(at, step)| {
        if let Step::Branch { to, .. } | Step::Jump(to) = step {
            skipped_until = skipped_until.max(routine.labels[to]);
        }
        if let Step::Write { place, .. } = step {
            (at >= skipped_until).then_some(*place)
        } else {
            None
        }
    })
}

/// Follows a position back to the counters, through at most `depth` steps such as lowering makes.
fn terms(routine: &Routine, position: Value, depth: usize) -> Option<Terms> {
    let (var, depth) = (position.var()?, depth.checked_sub(1)?);
    let mut writers = routine.steps.iter().filter(|step| step.writes().contains(&var));
    let (op, operands) = match (writers.next(), writers.next()) {
        (None, _) => {
            let axis = routine.params.iter().position(|&counter| counter == var)?;
            return Some(vec![(axis, Vec::new())]);
        }
        (Some(Step::Compute { op, operands, .. }), None) => (*op, &operands[..]),
        _ => return None,
    };
    let of = |value| terms(routine, value, depth);
    let scaled = |a: Value, b: Value| {
        let (outer, size) = if b.var().is_none() { (a, b) } else { (b, a) };
        let mut outer = of(outer).filter(|_| size.var().is_none())?;
        outer.iter_mut().for_each(|(_, factors)| factors.push(size));
        Some(outer)
    };
    match (op, operands) {
        (Op::Fma, &[a, b, inner]) => Some([scaled(a, b)?, of(inner)?].concat()),
        (Op::Mul, &[a, b]) => scaled(a, b),
        (Op::Add, &[outer, inner]) => Some([of(outer)?, of(inner)?].concat()),
        _ => None,
    }
}
