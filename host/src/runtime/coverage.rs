//! Finds the arrays that a stage writes all over and never reads, whose old contents do not matter.

use gpuvm_asm::plan::{Place, Routine, Step, Value};
use gpuvm_asm::program::ArrayId;
use gpuvm_kernel::Op;
use gpuvm_kernel::grid::MAX_AXES;

use crate::job::Job;

/// How far a position moves with each counter. It is 0 where they all are.
type Strides = [u64; MAX_AXES];

/// Whether `job`, unless it fails, replaces all `len` elements of `array`. In doubt it says no.
pub fn overwrites(job: &Job, array: ArrayId, len: usize) -> bool {
    if is_read(job, array) || job.counters.iter().any(|counter| counter.start != 0) {
        return false;
    }
    let writes: Vec<Place> =
        certain_writes(job.stage.code.entry()).filter(|place| place.array == array).collect();
    let Some(&Place { position, .. }) = writes.first() else { return false };
    let Some(strides) = strides(job, position, MAX_AXES + 1) else { return false };

    // The first `covered` elements are written: by one item, and then along more and more axes.
    let is_written =
        |&offset: &u32| writes.iter().any(|it| (it.position, it.offset) == (position, offset));
    let mut covered = (0..).take_while(is_written).count() as u64;
    let mut axes: Vec<(u64, u64)> =
        strides.into_iter().zip(job.counters.iter().map(|counter| counter.count)).collect();
    axes.sort_unstable();
    for (stride, count) in axes {
        if stride <= covered {
            covered = covered.saturating_add(stride.saturating_mul(count - 1));
        }
    }
    covered >= len as u64
}

fn is_read(Job { plan, stage, .. }: &Job, array: ArrayId) -> bool {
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
fn certain_writes(routine: &Routine) -> impl Iterator<Item = Place> {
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
fn strides(job: &Job, position: Value, depth: usize) -> Option<Strides> {
    let (code, var, depth) = (&job.stage.code, position.var()?, depth.checked_sub(1)?);
    let mut writers = code.entry().steps.iter().filter(|step| step.writes().contains(&var));
    let (op, operands) = match (writers.next(), writers.next()) {
        (None, _) => {
            let axis = code.entry().params.iter().position(|&counter| counter == var)?;
            return Some(std::array::from_fn(|other| u64::from(other == axis)));
        }
        (Some(Step::Compute { op, operands, .. }), None) => (*op, &operands[..]),
        _ => return None,
    };
    let of = |value| strides(job, value, depth);
    let size = |value| u64::try_from(job.uniforms.known(code, value)?.as_integer()?).ok();
    let scaled = |a, b| size(b).zip(of(a)).or_else(|| size(a).zip(of(b)));
    let ((size, outer), mut sum) = match (op, operands) {
        (Op::Fma, &[a, b, inner]) => (scaled(a, b)?, of(inner)?),
        (Op::Mul, &[a, b]) => (scaled(a, b)?, Strides::default()),
        (Op::Add, &[outer, inner]) => ((1, of(outer)?), of(inner)?),
        _ => return None,
    };
    for (sum, outer) in sum.iter_mut().zip(outer) {
        *sum = outer.checked_mul(size)?.checked_add(*sum)?;
    }
    Some(sum)
}
