//! Works around miscompilations in the `ptxas` of CUDA 13.0, by passing values through an identity
//! `prmt`, which it cannot see through.
//!
//! - For sm_90 it fuses `min(min(a, -b), c)` on signed 32-bit integers into one instruction, and drops
//!   the negation; likewise with `max`. It also recognises minima in selects, and negations in other
//!   arithmetic. So both a minimum's operand and a negation's result are hidden.
//! - It folds a 64-bit left shift into a product or a select of constants, as in `(3 * a) << 65`, and
//!   then does not shift all the bits out. It may know a count that we do not, so any is hidden that
//!   could be 64 or more.

use gpuvm_asm::plan::Value;
use gpuvm_kernel::{Op, Scalar, Type};

use super::emitter::Emitter;
use super::text::{PtxValue, ptx};

impl Emitter<'_> {
    /// As [`compute`](Self::compute), for the script's own operations.
    pub fn compute_with_workarounds(&mut self, op: Op, result: PtxValue, values: &[Value]) {
        let ty = result.ty();
        if let (Op::Min | Op::Max, Type::I32, &[a, b]) = (op, ty, values) {
            // Only the second operand is miscompiled, and a constant or an argument is safe there.
            let (first, second) = if a.var().is_some() { (a, b) } else { (b, a) };
            let mut operands = [self.operand(first), self.operand(second)];
            if second.var().is_some() {
                operands[1] = self.copy_of(operands[1]);
                self.optimisation_barrier(operands[1]);
            }
            return self.inline("op", op, ty, &operands, result);
        }

        if let (Op::Shl, true, &[a, count]) = (op, ty.is_wide(), values)
            && !matches!(count, Value::Uniform(..) | Value::Const(Scalar { bits: ..64, .. }))
        {
            let [a, count] = [a, count].map(|it| self.operand(it));
            let (count, low, high) =
                (self.copy_of(count), self.temporary(Type::U32), self.temporary(Type::U32));
            ptx!(self.text, "mov.b64 {{{low}, {high}}}, {count}");
            self.optimisation_barrier(low);
            ptx!(self.text, "mov.b64 {count}, {{{low}, {high}}}");
            return self.inline("op", op, ty, &[a, count], result);
        }

        self.compute(op, result, values);
        let is = |value: &Value, number| *value == Scalar::from_integer(ty, number).into();
        let negates = match op {
            Op::Neg => true,
            Op::Sub => is(&values[0], 0),
            Op::Mul | Op::Fma => values[..2].iter().any(|value| is(value, -1)),
            _ => false,
        };
        if negates && matches!(ty, Type::I32 | Type::U32) {
            self.optimisation_barrier(result);
        }
    }

    fn optimisation_barrier(&mut self, register: PtxValue) {
        ptx!(self.text, "prmt.b32 {register}, {register}, 0, 0x3210");
    }
}
