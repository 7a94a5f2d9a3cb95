//! All the rules for code in one pass, for a function that only computes its results.
//!
//! A table may hold a million such bodies. This accepts nothing that the other passes would refuse
//! or renumber, and leaves any other function to them.

use gpuvm_kernel::{Op, Type};

use super::Location;
use super::indices::check_constant;
use crate::program::limits::MAX_REGISTERS;
use crate::program::{Function, Operand, Reg};

/// Whether `function` is well-typed operations and then `return`, in which each param and each
/// result takes the next register. `types` is scratch space.
pub(super) fn is_sound(function: &Function, types: &mut Vec<Type>) -> bool {
    let Some((last, code)) = function.code.split_last() else { return false };
    let declare = |types: &mut Vec<Type>, Reg { index, ty }| {
        types.push(ty);
        index as usize + 1 == types.len()
    };
    types.clear();
    if !function.params.iter().all(|&param| declare(types, param)) {
        return false;
    }
    for instr in code {
        let (operands, &[result]) = (&instr.operands[..], &instr.results[..]) else { return false };
        // Only an operation has a signature.
        let signature = operands.last().and_then(|last| instr.op.signature(last.ty()?));
        let is_valid = signature.is_some_and(|signature| {
            signature.result == result.ty && are_values(operands, signature.operands(), types)
        });
        if !(is_valid && !instr.op.is_internal() && instr.line > 0 && declare(types, result)) {
            return false;
        }
    }
    (last.op == Op::Return && last.results.is_empty() && last.line > 0)
        && are_values(&last.operands, function.results.iter().copied(), types)
        && function.register_count as usize == types.len()
        && function.register_count <= MAX_REGISTERS
}

#[inline(always)]
fn are_values(operands: &[Operand], wanted: impl Iterator<Item = Type>, types: &[Type]) -> bool {
    let mut rest = operands.iter();
    let is_next = |wanted| match rest.next() {
        Some(&Operand::Reg(Reg { index, ty })) => {
            ty == wanted && types.get(index as usize) == Some(&ty)
        }
        Some(&Operand::Const(value)) => {
            value.ty == wanted && check_constant(value, Location::Program).is_ok()
        }
        _ => false,
    };
    { wanted }.all(is_next) && rest.next().is_none()
}

#[cfg(test)]
mod tests {
    use gpuvm_kernel::Scalar;

    use super::super::{canonical, check_code};
    use super::*;
    use crate::Program;
    use crate::program::{ArrayId, FunctionId, Instr};

    fn mutate(function: &mut Function, random: &mut fastrand::Rng) {
        let ty = random.choice(Type::ALL).unwrap();
        let reg = Reg { index: random.u32(..7), ty: if random.bool() { ty } else { Type::F32 } };
        let constant = Scalar { ty, bits: random.choice([1, 2, 1 << 32]).unwrap() };
        let operands = [reg.into(), reg.into(), constant.into(), ArrayId(0).into()];
        let operand: Operand = random.choice(operands).unwrap();
        let instr = &mut function.code[random.usize(..4)];
        match random.u8(..12) {
            0 | 1 => instr.op = Op::from_code(random.u8(..)).unwrap_or(Op::Return),
            2 | 3 => instr
                .operands
                .iter_mut()
                .skip(random.usize(..3))
                .take(1)
                .for_each(|it| *it = operand),
            4 => instr.operands.push(operand),
            5 => drop(instr.operands.pop()),
            6 => instr.results = std::iter::repeat_n(reg, random.usize(..3)).collect(),
            7 => instr.line = random.u32(..2),
            8 => function.params[random.usize(..2)] = reg,
            9 => function.results = vec![ty; random.usize(..3)],
            _ => function.register_count = random.u32(4..7),
        }
    }

    #[test]
    fn the_other_passes_accept_whatever_this_does_and_leave_it_as_it_is() {
        let [a, b, sum, _, chosen] = [0, 1, 2, 3, 4].map(|index| Reg { index, ty: Type::F32 });
        let is_less = Reg { index: 3, ty: Type::Bool };
        let code = vec![
            Instr::new(Op::Add, [sum], [a.into(), Operand::constant(1f32)], 1),
            Instr::new(Op::Lt, [is_less], [sum, b].map(Operand::from), 1),
            Instr::new(Op::Select, [chosen], [is_less, sum, a].map(Operand::from), 1),
            Instr::new(Op::Return, [], [Operand::from(chosen)], 1),
        ];
        let (params, results) = (vec![a, b], vec![Type::F32]);
        let sound = Function { name: String::new(), params, results, register_count: 5, code };
        let (mut random, mut accepted) = (fastrand::Rng::with_seed(1), 0);
        for _ in 0..50_000 {
            let mut function = sound.clone();
            (0..random.u8(1..4)).for_each(|_| mutate(&mut function, &mut random));
            if is_sound(&function, &mut Vec::new()) {
                accepted += usize::from(function != sound);
                let (functions, exports) = (vec![function], vec![FunctionId(0)]);
                let chunk = Program { functions, exports, ..Program::default() };
                assert!(check_code(&chunk).is_ok(), "{chunk:?}");
                let mut renumbered = chunk.clone();
                canonical::renumber(&mut renumbered);
                assert_eq!(renumbered, chunk);
            }
        }
        assert!(accepted > 200, "only {accepted} mutants were accepted");
    }
}
