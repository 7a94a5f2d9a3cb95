//! Unrolls a stage's short loops whose bounds are constants, such as those over a 3×3 neighbourhood.
//! The optimiser can then share work between iterations, and every tier gets straight-line code.
//!
//! A loop charges fuel, so this is only for runs that have none.

use gpuvm_kernel::{Op, Scalar};
use rustc_hash::FxHashMap;

use crate::program::builder::Builder;
use crate::program::{Function, Instr, Operand, Reg};

const MAX_ITERATIONS: i128 = 8;
/// The most instructions that one loop may become, and that all of a function's may.
const MAX_LENGTH: usize = 256;
const BUDGET: usize = 4096;

pub fn unroll(function: &mut Function) {
    if !function.code.iter().any(|instr| counts(instr).is_some()) {
        return;
    }
    // Where each register is declared. Those that lie past the end of this are made by unrolling.
    let mut declared_at = vec![usize::MAX; function.register_count as usize];
    function.params.iter().for_each(|param| declared_at[param.index as usize] = 0);
    // For each open block: its start in the new code and in the old, and whether it is in a stage.
    let mut open = Vec::<(usize, usize, bool)>::new();
    let (mut position, mut budget) = (0, BUDGET);
    Builder::rewrite(function, |code, instr| {
        position += 1;
        for result in &instr.results {
            let first = &mut declared_at[result.index as usize];
            *first = position.min(*first);
        }
        if instr.opens_block() {
            let is_in_stage = instr.op == Op::Parallel || open.last().is_some_and(|it| it.2);
            open.push((code.function.code.len(), position, is_in_stage));
        }
        if let Some((start, opened_at, true)) = open.pop_if(|_| instr.op == Op::End)
            && let [head, body @ ..] = &code.function.code[start..]
            && let Some(counts) = counts(head)
            && let length = body.len() * counts.len()
            && length <= MAX_LENGTH.min(budget)
            && suits(body)
        {
            budget -= length;
            let is_local =
                |reg: Reg| declared_at.get(reg.index as usize).is_none_or(|&at| at >= opened_at);
            let old = code.function.code.split_off(start);
            counts.into_iter().for_each(|count| copy_iteration(code, &old, count, is_local));
        } else {
            code.keep(instr);
        }
    });
}

/// The values of the counter, if `head` opens a `for` that has a few known ones.
fn counts(head: &Instr) -> Option<Vec<Scalar>> {
    let (Op::For, &[Operand::Const(start), Operand::Const(end), is_inclusive]) =
        (head.op, &head.operands[..])
    else {
        return None;
    };
    let all = start.as_integer()?
        ..end.as_integer()? + i128::from(is_inclusive == Operand::constant(true));
    let is_few = (1..=MAX_ITERATIONS).contains(&(all.end - all.start));
    is_few.then(|| all.map(|count| Scalar::from_integer(start.ty, count)).collect())
}

/// Whether a body reads an array, and has no loop, jump or call.
fn suits(body: &[Instr]) -> bool {
    use Op::*;
    let is_plain = |op: Op| {
        op.is_operation()
            || matches!(op, Dim | Check | Assert | Read | Write | Update | If | Else | End)
    };
    body.iter().all(|instr| is_plain(instr.op)) && body.iter().any(|instr| instr.op == Read)
}

/// `old` is the loop's head and its body. Each copy gets registers of its own for the local ones.
fn copy_iteration(
    code: &mut Builder,
    old: &[Instr],
    count: Scalar,
    is_local: impl Fn(Reg) -> bool,
) {
    let set = Instr::new(Op::Mov, [old[0].results[0]], [count.into()], old[0].line);
    let mut copies = FxHashMap::default();
    for mut instr in [set].into_iter().chain(old[1..].iter().cloned()) {
        instr.rename(|reg| match is_local(reg) {
            true => *copies.entry(reg).or_insert_with(|| code.function.new_register(reg.ty)),
            false => reg,
        });
        code.keep(instr);
    }
}
