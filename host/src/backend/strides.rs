//! Finds along which of a stage's axes each access to an array stays close in memory. That picks the
//! shape of units on a GPU, where a warp's access costs a transaction for each 32 bytes that it
//! touches. It is a heuristic, and a wrong guess only costs time.

use gpuvm_asm::plan::{Plan, Stage, Step, Value};
use gpuvm_kernel::Op;

/// The greatest stride that counts as close, which is that of a `vec4`.
const CLOSE: u64 = 4;

/// How a value depends on the counters, as masks with a bit for each axis.
#[derive(Clone, Copy, Default)]
struct Dependence {
    varies: u8,
    /// The axes along which a step changes it only a little.
    is_close: u8,
}

struct Access {
    position: Dependence,
    is_read: bool,
}

impl Access {
    fn varies_along(&self, axis: usize) -> bool {
        self.position.varies & 1 << axis != 0
    }

    fn is_close_along(&self, axis: usize) -> bool {
        self.position.is_close & 1 << axis != 0
    }

    /// Whether it would be better if lanes differed along `axis` than along `innermost`.
    fn prefers(&self, axis: usize, innermost: usize) -> bool {
        self.is_close_along(axis) && self.varies_along(innermost) && !self.is_close_along(innermost)
    }
}

/// If some accesses run down the last axis but one, as in a transpose, the bits of a unit's width.
/// A warp then covers a patch, in which both directions use whole sectors or halves. Writes get the
/// whole ones, since the cache makes up for a read of half.
pub fn transposing_width(plan: &Plan, stage: &Stage) -> Option<u32> {
    let outer = stage.code.entry().params.len().checked_sub(2)?;
    let (innermost, accesses) = (outer + 1, accesses(plan, stage));
    let mut across = accesses.iter().filter(|it| it.prefers(outer, innermost)).peekable();
    across.peek()?;
    match accesses.iter().any(|it| it.is_close_along(innermost)) {
        false => Some(0),
        true if stage.code.traits.has_loops => None,
        true => Some(if across.all(|it| it.is_read) { 3 } else { 2 }),
    }
}

/// If the stage reduces along a slow axis, how many of its axes pick its targets. Lanes should then
/// differ along the last of those, and not along the innermost, to share their sectors.
pub fn target_axes(plan: &Plan, stage: &Stage) -> Option<usize> {
    let (kept, rank) = (stage.reductions.first()?.kept_axes(), stage.code.entry().params.len());
    if !(1..rank).contains(&kept) || stage.reductions.iter().any(|it| it.kept_axes() != kept) {
        return None;
    }
    let (axis, accesses) = (kept - 1, accesses(plan, stage));
    let suits = accesses.iter().any(|it| it.prefers(axis, rank - 1))
        && accesses.iter().all(|it| it.is_close_along(axis) || !it.varies_along(axis));
    suits.then_some(kept)
}

fn accesses(plan: &Plan, stage: &Stage) -> Vec<Access> {
    let entry = stage.code.entry();
    let (mut known, mut accesses) = (vec![Dependence::default(); entry.types.len()], Vec::new());
    for (axis, counter) in entry.params.iter().enumerate() {
        known[counter.index as usize] = Dependence { varies: 1 << axis, is_close: 1 << axis };
    }
    for step in &entry.steps {
        let of =
            |value: Value| value.var().map_or(Dependence::default(), |it| known[it.index as usize]);
        if let Step::Read { place, .. } | Step::Write { place, .. } | Step::Update { place, .. } =
            step
            && !plan.is_private(place.array)
        {
            let is_read = matches!(step, Step::Read { .. });
            accesses.push(Access { position: of(place.position), is_read });
        }
        let is_small =
            |value: &Value| matches!(value, Value::Const(factor) if factor.bits <= CLOSE);
        let terms = match step {
            Step::Compute { op, operands, .. } => match op {
                Op::Mul | Op::Fma if operands[..2].iter().any(is_small) => &operands[..],
                Op::Mul | Op::Shl => &[],
                Op::Fma => &operands[2..],
                _ => &operands[..],
            },
            _ => &[],
        };
        let found = Dependence {
            varies: step.reads().fold(0, |axes, it| axes | of(it).varies),
            is_close: terms.iter().fold(0, |axes, &it| axes | of(it).is_close),
        };
        step.writes().iter().for_each(|var| known[var.index as usize] = found);
    }
    accesses
}
