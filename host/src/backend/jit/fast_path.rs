//! Runs a whole tile in the hope that no operand is extreme.
//!
//! Quotients, roots and the library's usual forms then need no branch, scaling or special case,
//! and each only notes in `%fast_path` whether it was right. A thread for which one was not starts its
//! items again, in the general code of a ragged tile. So does the rest of its unit, from the outset.

use gpuvm_asm::plan::{Step, Value, Var};
use gpuvm_kernel::{Op, Type};

use super::addressing::AddressCombiner;
use super::emitter::Emitter;
use super::text::{PtxValue, ptx};
use crate::device::ptx_library;

/// How many of the first steps can be taken twice: those before a write to an array that is read.
fn repeatable(steps: &[Step]) -> usize {
    let is_read = |array| {
        steps.iter().any(|step| matches!(step, Step::Read { place, .. } if place.array == array))
    };
    let spoils = |step: &Step| matches!(step, Step::Write { place, .. } if is_read(place.array));
    steps.iter().position(spoils).unwrap_or(steps.len())
}

pub fn has_fast_path(step: &Step) -> bool {
    let &Step::Compute { op, result: Var { ty, .. }, .. } = step else { return false };
    matches!((op, ty), (Op::Div | Op::Sqrt | Op::Rsqrt, Type::F32))
        || op.is_heavy() && ptx_library::has(&format!("op_fast_path_{}_{ty}", op.mnemonic()))
}

impl Emitter<'_> {
    /// Each step for each of a thread's items. Nothing that is in doubt is written to memory.
    pub fn interleave(&mut self, combiner: &mut AddressCombiner, steps: &[Step], items: u32) {
        let repeatable = repeatable(steps);
        let mut is_unchecked = false;
        for (at, step) in steps.iter().enumerate() {
            if matches!(step, Step::Write { .. }) && std::mem::take(&mut is_unchecked) {
                ptx!(self.text, "@!%fast_path bra GUARDED");
            }
            let is_speculative = at < repeatable && has_fast_path(step);
            is_unchecked |= is_speculative;
            for item in 0..items {
                self.item = item;
                match *step {
                    Step::Compute { op, result, ref operands } if is_speculative => {
                        self.compute_fast_path(op, result, operands)
                    }
                    _ => combiner.step(self, step),
                }
            }
        }
        if is_unchecked {
            ptx!(self.text, "@!%fast_path bra GUARDED");
        }
    }

    fn compute_fast_path(&mut self, op: Op, result: Var, operands: &[Value]) {
        let operands: Vec<PtxValue> = operands.iter().map(|&value| self.operand(value)).collect();
        let found = match (op, &operands[..]) {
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
        };
        ptx!(self.text, "mov.{} {}, {found}", result.ty, self.register(result));
    }
}
