//! If-conversion: turns a small `if` that has no effects into straight-line code and `select`s.
//!
//! Each arm works on its own copies of the variables that it sets, and a `select` then picks
//! between the copies. What this leaves is valid code, but a [`Body`] only once simplified again.

use gpuvm_kernel::Op;
use smallvec::SmallVec;

use super::arrays::ArrayFacts;
use super::body::{Body, RegisterKinds, mov};
use crate::program::{Instr, Reg};

/// The most instructions, `select`s included, that may run in place of a branch.
const MAX_COST: usize = 8;
/// A bound on the code that is looked at, which counts `mov`s too.
const MAX_LENGTH: usize = 80;

/// The operations that may be run for items that would have skipped them.
#[derive(Clone, Copy, PartialEq)]
pub enum Speculation {
    Cheap,
    Any,
}

/// Converts each small `if`, and returns whether there was one.
pub fn convert(body: &mut Body, arrays: &ArrayFacts, speculation: Speculation) -> bool {
    if !body.code.iter().any(|instr| instr.op == Op::If) {
        return false;
    }
    let Body { code, registers, .. } = body;
    let input = std::mem::replace(code, Vec::with_capacity(code.len()));
    // `simplify` numbers registers in order, so the outer ones are those below a block's mark.
    let mut register_mark = 0;
    let mut open = Vec::new();
    let mut changed = false;
    for instr in input {
        if let Some((start, outer)) = open.pop_if(|_| instr.op == Op::End)
            && let Some(variables) =
                variables_to_select(&code[start..], outer, registers, arrays, speculation)
        {
            let branch = code.split_off(start);
            straighten(branch, &variables, registers, code);
            changed = true;
            continue;
        }
        if instr.opens_block() {
            open.push((code.len(), register_mark));
        }
        register_mark =
            instr.results.iter().fold(register_mark, |mark, reg| mark.max(reg.index + 1));
        code.push(instr);
    }
    changed
}

/// The outer variables that `branch` sets, if it is an `if` worth converting.
fn variables_to_select(
    branch: &[Instr],
    outer: u32,
    registers: &RegisterKinds,
    arrays: &ArrayFacts,
    speculation: Speculation,
) -> Option<SmallVec<[Reg; MAX_COST]>> {
    if branch[0].op != Op::If || branch.len() > MAX_LENGTH {
        return None;
    }
    let mut variables = SmallVec::new();
    let mut cost = 0;
    for instr in branch[1..].iter().filter(|instr| instr.op != Op::Else) {
        if !arrays.may_speculate(instr)
            || (instr.op.is_heavy() && speculation == Speculation::Cheap)
        {
            return None;
        }
        cost += usize::from(instr.op != Op::Mov);
        if let Some(variable) = registers.set_by(instr)
            && variable.index < outer
            && !variables.contains(&variable)
        {
            variables.push(variable);
        }
    }
    (cost + variables.len() <= MAX_COST).then_some(variables)
}

fn straighten(
    branch: Vec<Instr>,
    variables: &[Reg],
    registers: &mut RegisterKinds,
    code: &mut Vec<Instr>,
) {
    let (condition, line) = (branch[0].operands[0], branch[0].line);
    let copies: SmallVec<[[Reg; 2]; MAX_COST]> = variables
        .iter()
        .map(|variable| [(); 2].map(|()| registers.new_variable(variable.ty)))
        .collect();
    for (&variable, pair) in variables.iter().zip(&copies) {
        code.extend(pair.map(|copy| mov(copy, variable, line)));
    }
    let mut arm = 0;
    for mut instr in branch.into_iter().skip(1) {
        if instr.op == Op::Else {
            arm = 1;
            continue;
        }
        instr.rename(|reg| {
            variables.iter().position(|&variable| variable == reg).map_or(reg, |at| copies[at][arm])
        });
        code.push(instr);
    }
    for (&variable, [a, b]) in variables.iter().zip(copies) {
        code.push(Instr::new(Op::Select, [variable], [condition, a.into(), b.into()], line));
    }
}
