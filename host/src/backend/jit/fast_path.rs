//! Runs a full tile with fast paths for `/`, `sqrt`, `exp`, `log` and others, which assume that no
//! operand is extreme and so need no branch, scaling or special case.
//!
//! Each operation clears the predicate `%fast_path` if its assumption was wrong. A thread tests
//! that before it stores, and if need be runs its items again in the guarded tile, which has the
//! general code. The rest of the unit then goes straight to the guarded tile.
//!
//! ```text
//! y[i] = exp(x[i])  =>  ok &= abs(x) < 86; t = exp_fast_path(x); if !ok goto GUARDED; y[i] = t
//! ```

use gpuvm_asm::plan::{Liveness, Plan, Routine, Step, Value, Var};
use gpuvm_asm::program::ArrayId;
use gpuvm_kernel::{Op, Type, math};

use super::addressing::AddressCombiner;
use super::emitter::Emitter;
use super::predication::Predicates;
use super::text::{PtxValue, ptx};

/// How many of the first steps are safe to run twice: those before an update, or a write to an
/// array that is read, of those that are shared.
fn repeatable(steps: &[Step], is_shared: impl Fn(ArrayId) -> bool) -> usize {
    let is_read = |array| {
        steps.iter().any(|step| matches!(step, Step::Read { place, .. } if place.array == array))
    };
    let spoils = |step: &Step| matches!(step, Step::Write { place, .. } if is_shared(place.array) && is_read(place.array));
    steps
        .iter()
        .position(|step| spoils(step) || matches!(step, Step::Update { .. }))
        .unwrap_or(steps.len())
}

/// How many of the first steps a tile can give up at: those that come before any write to a shared
/// array that is also read, and that share no loop with one.
pub fn safe_to_repeat(plan: &Plan, entry: &Routine) -> usize {
    let first = repeatable(&entry.steps, |array| !plan.is_private(array));
    let heads = entry.steps[first..].iter().filter_map(|step| match step {
        Step::Repeat(head) => Some(entry.labels[head]),
        _ => None,
    });
    heads.fold(first, usize::min)
}

pub fn has_fast_path(step: &Step) -> bool {
    let &Step::Compute { op, result: Var { ty, .. }, .. } = step else { return false };
    matches!((op, ty), (Op::Div | Op::Sqrt | Op::Rsqrt, Type::F32))
        || math::FAST_PATHS.contains(&op)
}

impl Emitter<'_> {
    /// Emits each step for each of a thread's items. No value is stored before `%fast_path` is
    /// tested.
    pub fn interleave(&mut self, combiner: &mut AddressCombiner, routine: &Routine, items: u32) {
        let (steps, liveness) = (&routine.steps, Liveness::of(routine));
        let mut predicates = Predicates::default();
        let repeatable = repeatable(steps, |_| true);
        let mut is_unchecked = false;
        for (at, step) in steps.iter().enumerate() {
            if predicates.follow(self, step, items) {
                continue;
            }
            if matches!(step, Step::Write { .. } | Step::Update { .. })
                && std::mem::take(&mut is_unchecked)
            {
                ptx!(self.text, "@!%fast_path bra GUARDED");
            }
            let is_speculative = at < repeatable && has_fast_path(step) && !predicates.are_open();
            is_unchecked |= is_speculative;
            for item in 0..items {
                self.item = item;
                match *step {
                    _ if let Some(guard) = predicates.guard(item) => {
                        let is_masked = step.writes().iter().any(|&it| liveness.needs_mask(at, it));
                        self.predicated(combiner, step, guard, is_masked);
                    }
                    Step::Compute { op, result, ref operands } if is_speculative => {
                        let found = self.compute_fast_path(op, result, operands);
                        ptx!(self.text, "mov.{} {}, {found}", result.ty, self.register(result));
                    }
                    _ => combiner.step(self, step),
                }
            }
        }
        if is_unchecked {
            ptx!(self.text, "@!%fast_path bra GUARDED");
        }
    }

    /// Gives the result, which is right only if `%fast_path` still holds.
    pub fn compute_fast_path(&mut self, op: Op, result: Var, operands: &[Value]) -> PtxValue {
        let operands: Vec<PtxValue> = operands.iter().map(|&value| self.operand(value)).collect();
        match (op, &operands[..]) {
            (Op::Div, &[a, b]) => self.fast_path_quotient(a, b),
            (Op::Sqrt | Op::Rsqrt, &[x]) => self.fast_path_root(x, op == Op::Rsqrt),
            _ => {
                let (applies, found) = (self.temporary(Type::U32), self.temporary(result.ty));
                self.inline("op_has_fast_path", op, result.ty, &operands, applies);
                ptx!(self.text, "setp.ne.u32 %test, {applies}, 0");
                ptx!(self.text, "and.pred %fast_path, %fast_path, %test");
                self.inline("op_fast_path", op, result.ty, &operands, found);
                found
            }
        }
    }
}
