//! Removes the `block`s and `leave`s that inlined `return`s and a stage's `continue`s become.
//!
//! `if c { a; leave } b` at the end of a block is `if c { a } else { b }`, which needs one mask
//! fewer and may go on to become a `select`.

use gpuvm_kernel::{Op, Type};

use super::body::bare;
use super::structure;
use crate::program::limits::{MAX_CALL_DEPTH, MAX_NESTING};
use crate::program::{Function, Instr};

/// A longer series of early exits is better left flat.
const MAX_ELSES: usize = 8;

/// How much deeper each of `functions` may become, with the program still in the verifier's limit.
pub fn spare_depth(functions: &[Function]) -> usize {
    let mut nestings = Vec::with_capacity(functions.len());
    for function in functions {
        let (mut open, mut deepest) = (0, 0);
        for instr in &function.code {
            open += usize::from(instr.opens_block());
            open -= usize::from(instr.op == Op::End);
            let callee = instr.function().map_or(0, |id| nestings[id.0 as usize] + 1);
            deepest = deepest.max(open + callee);
        }
        nestings.push(deepest);
    }
    let spare = MAX_NESTING.saturating_sub(nestings.into_iter().max().unwrap_or(0));
    MAX_ELSES.min(spare / functions.len().clamp(1, MAX_CALL_DEPTH + 1))
}

pub fn flatten(function: &mut Function, spare_depth: usize) {
    if function.code.iter().any(|instr| instr.op == Op::Block) {
        leaves_to_elses(function, spare_depth);
        remove_idle_leaves(&mut function.code);
    }
}

struct Open {
    op: Op,
    has_else: bool,
    /// How many `if`s have been stretched to this block's end.
    stretched: usize,
    /// How many of those have their old `end` still to come.
    stale_ends: usize,
}

fn leaves_to_elses(function: &mut Function, mut spare_depth: usize) {
    let input = std::mem::take(&mut function.code);
    let mut code = Vec::<Instr>::with_capacity(input.len());
    let mut open = Vec::<Open>::new();
    for instr in input {
        match (instr.op, &mut open[..]) {
            (op, _) if instr.opens_block() => {
                open.push(Open { op, has_else: false, stretched: 0, stale_ends: 0 });
            }
            (Op::Else | Op::End, [.., block, branch])
                if (block.op, branch.op, branch.has_else) == (Op::Block, Op::If, false)
                    && spare_depth > 0
                    && code.pop_if(|last| last.op == Op::Leave).is_some() =>
            {
                block.stretched += 1;
                block.stale_ends += usize::from(instr.op == Op::Else);
                spare_depth -= 1;
                open.pop();
                open_other_arm(&mut code, function, instr.line);
                continue;
            }
            (Op::Else, [.., branch]) => branch.has_else = true,
            (Op::End, [.., block]) if block.stale_ends > 0 => {
                block.stale_ends -= 1;
                continue;
            }
            (Op::End, [.., block]) => {
                code.extend((0..block.stretched).map(|_| bare(Op::End, instr.line)));
                spare_depth += block.stretched;
                open.pop();
            }
            _ => {}
        }
        code.push(instr);
    }
    function.code = code;
}

/// Adds an `else` or, if the first arm is empty, turns its condition round.
fn open_other_arm(code: &mut Vec<Instr>, function: &mut Function, line: u32) {
    let Some(mut branch) = code.pop_if(|last| last.op == Op::If) else {
        return code.push(bare(Op::Else, line));
    };
    let opposite = function.new_register(Type::Bool);
    code.push(Instr::new(Op::Not, [opposite], [branch.operands[0]], branch.line));
    branch.operands[0] = opposite.into();
    code.push(branch);
}

/// Removes each `leave` that skips nothing, and then each `block` that has no `leave`.
fn remove_idle_leaves(code: &mut Vec<Instr>) {
    let openers = structure::openers(code);
    let mut keep = vec![true; code.len()];
    // Walking backwards: whether nothing runs between here and the end of the innermost `block`.
    let mut is_last = false;
    let mut is_last_after_if = Vec::new();
    // The end of each open `block`, and whether a `leave` has been kept in it.
    let mut blocks = Vec::new();
    for (position, instr) in code.iter().enumerate().rev() {
        is_last = match (instr.op, openers[position].map(|opener| code[opener].op)) {
            (Op::End, Some(Op::Block)) => {
                blocks.push((position, false));
                true
            }
            (Op::End, Some(Op::If)) => {
                is_last_after_if.push(is_last);
                is_last
            }
            (Op::Else, _) => is_last_after_if.last() == Some(&true),
            (Op::If, _) => {
                is_last_after_if.pop();
                false
            }
            (Op::Leave, _) if let Some((_, is_left)) = blocks.last_mut() => {
                keep[position] = !is_last;
                *is_left |= !is_last;
                true
            }
            (Op::Block, _) if let Some((end, is_left)) = blocks.pop() => {
                (keep[position], keep[end]) = (is_left, is_left);
                false
            }
            _ => false,
        };
    }
    structure::retain(code, |position| keep[position]);
}
