//! Keeps clear of a fault in the driver's compiler.
//!
//! For sm_90, CUDA 13.0 fuses `min(min(a, -b), c)` on signed 32-bit integers into one instruction,
//! and loses the minus sign; likewise with `max`. It also finds minima in selects, and negations in
//! other arithmetic, so both ends are covered. A `prmt` that moves no byte is enough to stop it.

use gpuvm_asm::plan::Value;
use gpuvm_kernel::{Op, Scalar, Type};

use super::emitter::Emitter;
use super::text::{PtxValue, ptx};

impl Emitter<'_> {
    /// As [`compute`](Self::compute), for the script's own operations.
    pub fn compute_with_workarounds(&mut self, op: Op, result: PtxValue, values: &[Value]) {
        let ty = result.ty();
        if let (Op::Min | Op::Max, Type::I32, &[a, b]) = (op, ty, values) {
            // Only the second operand is at risk, and only if it has been computed here.
            let (first, second) = if a.var().is_some() { (a, b) } else { (b, a) };
            let mut operands = [self.operand(first), self.operand(second)];
            if second.var().is_some() {
                operands[1] = self.copy_of(operands[1]);
                self.optimisation_barrier(operands[1]);
            }
            return self.inline("op", op, ty, &operands, result);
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
