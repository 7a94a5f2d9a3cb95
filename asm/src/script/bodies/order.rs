//! Puts straight-line arithmetic in the order of Sethi and Ullman.
//!
//! The operand that needs more registers is worked out first. So few values are live at once, and
//! most results are read by the very next instruction, which is where an interpreter wants them.

use std::cmp::Reverse;

use gpuvm_kernel::Op;
use smallvec::SmallVec;

use crate::program::{Function, Instr, Operand};

/// Reorders a function that only computes its results, and drops its copies and what it does not
/// need. Any other function is left as it is.
pub fn order(function: &mut Function) {
    let Some((last, code)) = function.code.split_last_mut() else { return };
    let is_pure = |instr: &Instr| instr.op.is_operation() || instr.op == Op::Dim;
    if last.op != Op::Return || !code.iter().all(is_pure) {
        return;
    }

    // By register, what it holds now. An assignment only changes that.
    let mut holds = vec![None; function.register_count as usize];
    let mut nodes = Vec::<Node>::with_capacity(code.len() + 1);
    for instr in code.iter_mut().chain([last]) {
        let mut inputs = SmallVec::<[u32; 4]>::new();
        for operand in &mut instr.operands {
            if let Some((value, node)) = operand.reg().and_then(|reg| holds[reg.index as usize]) {
                *operand = value;
                inputs.extend(node);
            }
        }
        if let Some(result) = instr.results.first_mut() {
            let held = &mut holds[result.index as usize];
            *held = Some(if instr.op == Op::Mov {
                (instr.operands[0], inputs.first().copied())
            } else {
                if held.is_some() {
                    result.index = function.register_count;
                    function.register_count += 1;
                }
                (Operand::Reg(*result), Some(nodes.len() as u32))
            });
        }
        inputs.sort_by_key(|&input| Reverse(nodes[input as usize].need));
        let needs = (0..).zip(&inputs).map(|(held, &input)| held + nodes[input as usize].need);
        let need = needs.max().unwrap_or(1);
        inputs.reverse();
        nodes.push(Node { need, inputs });
    }

    let mut old: Vec<_> = function.code.drain(..).map(Some).collect();
    let mut path = vec![nodes.len() - 1];
    while let Some(&position) = path.last() {
        match nodes[position].inputs.pop() {
            Some(input) => path.push(input as usize),
            None => function.code.extend(path.pop().and_then(|done| old[done].take())),
        }
    }
}

struct Node {
    /// The registers that it takes to work out.
    need: u32,
    /// The instructions whose results it reads and that are yet to be visited, the neediest last.
    inputs: SmallVec<[u32; 4]>,
}
