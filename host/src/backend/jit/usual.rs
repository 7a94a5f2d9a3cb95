//! Runs a whole tile in the hope that no operand is extreme.
//!
//! Quotients, roots and the library's usual forms then need no branch, scaling or special case,
//! and each only notes in `%usual` whether it was right. A thread for which one was not starts its
//! items again, in the general code of a ragged tile. So does the rest of its unit, from the outset.

use gpuvm_asm::plan::{Step, Value, Var};
use gpuvm_kernel::{Op, Type};

use super::emitter::Emitter;
use super::straight::Straight;
use super::text::{Operand, ptx};
use crate::device::ptx_library;

/// How many of the first steps can be taken twice: those before a write to an array that is read.
fn repeatable(steps: &[Step]) -> usize {
    let is_read = |array| {
        steps.iter().any(|step| matches!(step, Step::Read { place, .. } if place.array == array))
    };
    let spoils = |step: &Step| matches!(step, Step::Write { place, .. } if is_read(place.array));
    steps.iter().position(spoils).unwrap_or(steps.len())
}

pub fn has_usual_form(step: &Step) -> bool {
    let &Step::Compute { op, result: Var { ty, .. }, .. } = step else { return false };
    matches!((op, ty), (Op::Div | Op::Sqrt | Op::Rsqrt, Type::F32))
        || op.is_heavy() && ptx_library::has(&format!("op_usual_{}_{ty}", op.mnemonic()))
}

impl Emitter<'_> {
    /// Each step for each of a thread's items. Nothing that is in doubt is written to memory.
    pub fn side_by_side(&mut self, straight: &mut Straight, steps: &[Step], items: u32) {
        let repeatable = repeatable(steps);
        let mut is_in_doubt = false;
        for (at, step) in steps.iter().enumerate() {
            if matches!(step, Step::Write { .. }) && std::mem::take(&mut is_in_doubt) {
                ptx!(self.text, "@!%usual bra RAGGED");
            }
            let is_hopeful = at < repeatable && has_usual_form(step);
            is_in_doubt |= is_hopeful;
            for item in 0..items {
                self.item = item;
                match *step {
                    Step::Compute { op, result, ref operands } if is_hopeful => {
                        self.compute_usual(op, result, operands)
                    }
                    _ => straight.step(self, step),
                }
            }
        }
        if is_in_doubt {
            ptx!(self.text, "@!%usual bra RAGGED");
        }
    }

    fn compute_usual(&mut self, op: Op, result: Var, operands: &[Value]) {
        let operands: Vec<Operand> = operands.iter().map(|&value| self.operand(value)).collect();
        let found = match (op, &operands[..]) {
            (Op::Div, &[a, b]) => self.usual_quotient(a, b),
            (Op::Sqrt | Op::Rsqrt, &[x]) => self.usual_root(x, op == Op::Rsqrt),
            _ => {
                let (is_usual, found) = (self.temporary(Type::U32), self.temporary(result.ty));
                self.splice("op_is_usual", op, result.ty, &operands, is_usual);
                ptx!(self.text, "setp.ne.u32 %test, {is_usual}, 0");
                ptx!(self.text, "and.pred %usual, %usual, %test");
                self.splice("op_usual", op, result.ty, &operands, found);
                found
            }
        };
        ptx!(self.text, "mov.{} {}, {found}", result.ty, self.register(result));
    }
}
