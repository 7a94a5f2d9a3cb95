//! Replaces accurate `f32` operations by the GPU's approximate instructions.
//!
//! `pow` stays accurate, since `exp2(b * log2(a))` loses negative bases.

use std::f32::consts::{LN_2, LOG2_E, LOG10_2};

use gpuvm_kernel::{Op, Type};

use super::Builder;
use crate::program::{Function, Operand};

pub fn lower(function: &mut Function) {
    Builder::rewrite(function, |code, mut instr| {
        if instr.results.first().is_none_or(|result| result.ty != Type::F32) {
            return code.keep(instr);
        }
        let mut first = |op: Op, factor: Option<f32>| {
            let operands = [instr.operands[0]].into_iter().chain(factor.map(Operand::constant));
            code.value(op, Type::F32, operands)
        };
        let (op, operands) = match instr.op {
            Op::Exp => (Op::FastExp2, vec![first(Op::Mul, Some(LOG2_E))]),
            Op::Log => (Op::Mul, vec![first(Op::FastLog2, None), Operand::constant(LN_2)]),
            Op::Log10 => (Op::Mul, vec![first(Op::FastLog2, None), Operand::constant(LOG10_2)]),
            Op::Tan => (Op::FastDiv, vec![first(Op::FastSin, None), first(Op::FastCos, None)]),
            op => {
                instr.op = approximation(op).unwrap_or(op);
                return code.keep(instr);
            }
        };
        code.emit(op, instr.results, operands);
    });
}

fn approximation(op: Op) -> Option<Op> {
    Some(match op {
        Op::Div => Op::FastDiv,
        Op::Sqrt => Op::FastSqrt,
        Op::Rsqrt => Op::FastRsqrt,
        Op::Exp2 => Op::FastExp2,
        Op::Log2 => Op::FastLog2,
        Op::Sin => Op::FastSin,
        Op::Cos => Op::FastCos,
        _ => return None,
    })
}
