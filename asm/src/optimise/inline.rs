//! Replaces calls by the code of their functions, which are already optimised.

use gpuvm_kernel::{Op, Scalar};

use super::body::{bare, mov};
use crate::program::source::{self, Source};
use crate::program::{Function, FunctionId, Operand, Reg};

/// A function this short is inlined wherever it is called.
const SMALL: usize = 64;
/// All inlining together copies at most this many instructions, plus twice the program's own.
const BUDGET: usize = 20_000;

pub struct Inliner {
    /// By function, whether one place calls it.
    is_called_once: Vec<bool>,
    /// By finished function, whether to inline it while the budget lasts.
    is_wanted: Vec<bool>,
    budget: usize,
}

impl Inliner {
    pub fn new(functions: &[Function], exports: &[FunctionId]) -> Self {
        let mut calls = vec![0usize; functions.len()];
        // An export stays, so inlining its one call here would still make a second copy.
        exports.iter().for_each(|id| calls[id.0 as usize] += 1);
        let mut budget = BUDGET;
        for instr in functions.iter().flat_map(|function| &function.code) {
            budget += 2;
            if let Some(callee) = instr.function() {
                calls[callee.0 as usize] += 1;
            }
        }
        let is_called_once = calls.into_iter().map(|calls| calls == 1).collect();
        Self { is_called_once, is_wanted: Vec::new(), budget }
    }

    /// `callees` are all the functions before `caller`, in their final form. With
    /// `sources`, a library's code remembers the line that it is inlined at, for its traps to name.
    pub fn inline_calls(
        &mut self,
        caller: &mut Function,
        callees: &[Function],
        mut sources: Option<&mut Vec<Source>>,
    ) {
        for (id, callee) in callees.iter().enumerate().skip(self.is_wanted.len()) {
            let is_worth_it = callee.code.len() <= SMALL || self.is_called_once[id];
            self.is_wanted.push(is_worth_it && !returns_from_block(callee) && !callee.has_try());
        }
        if !caller.code.iter().any(|instr| instr.op == Op::Call) {
            return;
        }
        for instr in std::mem::take(&mut caller.code) {
            if let Some(id) = instr.function().map(|id| id.0 as usize)
                && self.is_wanted[id]
                && let Some(left) = self.budget.checked_sub(callees[id].code.len())
            {
                self.budget = left;
                let start = caller.code.len();
                expand(&callees[id], &instr.operands[1..], &instr.results, instr.line, caller);
                if let Some(sources) = &mut sources
                    && let Some(line) = source::own_line(sources, instr.line)
                {
                    for copy in caller.code[start..].iter_mut().filter(|it| may_trap(it.op)) {
                        copy.line = source::inlined(sources, copy.line, line);
                    }
                }
            } else {
                caller.code.push(instr);
            }
        }
    }
}

/// Loops may, since they use fuel.
fn may_trap(op: Op) -> bool {
    use Op::*;
    !op.is_operation()
        && !matches!(op, If | Else | Loop | Block | End | Break | Continue | Leave | Dim | Clear)
}

/// Whether a `return` stands in a `block`, which a `leave` in its place would not get out of.
fn returns_from_block(function: &Function) -> bool {
    // For each open block, whether it is or lies in a `block`.
    let mut in_block = Vec::new();
    function.code.iter().any(|instr| {
        let is_in_block = in_block.last() == Some(&true);
        if instr.opens_block() {
            in_block.push(is_in_block || instr.op == Op::Block);
        }
        in_block.pop_if(|_| instr.op == Op::End);
        is_in_block && instr.op == Op::Return
    })
}

/// Appends `callee`'s code to `caller`, in a `block` that each `return` leaves.
pub fn expand(
    callee: &Function,
    arguments: &[Operand],
    to: &[Reg],
    line: u32,
    caller: &mut Function,
) {
    let base = caller.register_count;
    let relocate = |reg: Reg| Reg { index: base + reg.index, ..reg };
    caller.register_count += callee.register_count;
    let results: Vec<Reg> = callee.results.iter().map(|&ty| caller.new_register(ty)).collect();

    let code = &mut caller.code;
    let arguments = callee.params.iter().zip(arguments);
    code.extend(arguments.map(|(&param, &argument)| mov(relocate(param), argument, line)));
    code.extend(results.iter().map(|&result| mov(result, Scalar::zero(result.ty), line)));
    code.push(bare(Op::Block, line));
    for mut instr in callee.code.iter().cloned() {
        instr.rename(relocate);
        if instr.op == Op::Return {
            let returned = results.iter().zip(&instr.operands);
            code.extend(returned.map(|(&result, &value)| mov(result, value, instr.line)));
            instr = bare(Op::Leave, instr.line);
        }
        code.push(instr);
    }
    code.push(bare(Op::End, line));
    code.extend(to.iter().zip(results).map(|(&to, result)| mov(to, result, line)));
}
