//! Replaces accurate `f32` operations by the GPU's approximate instructions.
//!
//! `pow` stays accurate, since `exp2(b * log2(a))` loses negative bases.

use std::f32::consts::{LN_2, LOG2_E, LOG10_2};

use gpuvm_kernel::{Op, Scalar};

use super::flatten::Flattener;
use super::{Operands, Value};

impl Flattener<'_, '_> {
    /// Emits all but the last step of an operation's approximation, and gives that one.
    pub fn approximate(&mut self, op: Op, operands: Operands) -> (Op, Operands) {
        let (a, constant) = (operands[0], |value: f32| Value::Const(Scalar::new(value)));
        match op {
            Op::Div => (Op::FastDiv, operands),
            Op::Sqrt => (Op::FastSqrt, operands),
            Op::Rsqrt => (Op::FastRsqrt, operands),
            Op::Exp2 => (Op::FastExp2, operands),
            Op::Log2 => (Op::FastLog2, operands),
            Op::Sin => (Op::FastSin, operands),
            Op::Cos => (Op::FastCos, operands),
            Op::Exp => (Op::FastExp2, [self.compute(Op::Mul, [a, constant(LOG2_E)])].into()),
            Op::Log => (Op::Mul, [self.compute(Op::FastLog2, [a]), constant(LN_2)].into()),
            Op::Log10 => (Op::Mul, [self.compute(Op::FastLog2, [a]), constant(LOG10_2)].into()),
            Op::Tan => {
                let parts = [Op::FastSin, Op::FastCos].map(|op| self.compute(op, [a]));
                (Op::FastDiv, parts.into())
            }
            _ => (op, operands),
        }
    }
}
