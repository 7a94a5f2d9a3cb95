//! Replaces accurate `f32` operations by the GPU's approximate instructions.
//!
//! `pow` stays accurate, since `exp2(b * log2(a))` loses negative bases.

use std::f32::consts::{LN_2, LOG2_E, LOG10_2};

use gpuvm_kernel::{Op, Scalar};

use super::{Operands, Value};

/// The last operation of the approximation of `op`. Any earlier ones are given to `emit`, which
/// returns their results.
#[inline]
pub fn approximate(
    op: Op,
    operands: Operands,
    mut emit: impl FnMut(Op, Operands) -> Value,
) -> (Op, Operands) {
    let (a, constant) = (operands[0], |value: f32| Value::Const(Scalar::new(value)));
    match op {
        Op::Div => (Op::FastDiv, operands),
        Op::Sqrt => (Op::FastSqrt, operands),
        Op::Rsqrt => (Op::FastRsqrt, operands),
        Op::Exp2 => (Op::FastExp2, operands),
        Op::Log2 => (Op::FastLog2, operands),
        Op::Sin => (Op::FastSin, operands),
        Op::Cos => (Op::FastCos, operands),
        Op::Exp => (Op::FastExp2, [emit(Op::Mul, [a, constant(LOG2_E)].into())].into()),
        Op::Log => (Op::Mul, [emit(Op::FastLog2, operands), constant(LN_2)].into()),
        Op::Log10 => (Op::Mul, [emit(Op::FastLog2, operands), constant(LOG10_2)].into()),
        Op::Tan => (Op::FastDiv, [Op::FastSin, Op::FastCos].map(|op| emit(op, operands)).into()),
        _ => (op, operands),
    }
}
