//! Dead-code elimination: removes the instructions that no effect depends on.
//!
//! Everything is dead until shown to be needed, so values that only feed each other around a loop
//! go too. Loops stay, since they use fuel and may never end.

use gpuvm_kernel::Op;

use super::arrays::ArrayFacts;
use super::body::{Body, PerRegister};
use super::structure;

pub fn remove(body: &mut Body, arrays: &ArrayFacts) {
    let unread = unread_sets(body);
    let Body { code, registers, .. } = body;
    let openers = structure::openers(code);

    // The writes of a register form a list, from `last_write` through `previous_write`.
    let mut last_write = PerRegister::new(registers.count(), None);
    let mut previous_write = vec![None; code.len()];
    let mut pending = Vec::with_capacity(code.len());
    for (position, instr) in code.iter().enumerate() {
        if !arrays.is_pure(instr) {
            if !matches!(instr.op, Op::If | Op::Else | Op::End) {
                pending.push(position);
            }
        } else if !unread[position] {
            previous_write[position] = last_write[instr.results[0]].replace(position);
        }
    }

    let mut live = vec![false; code.len()];
    while let Some(position) = pending.pop() {
        if !std::mem::replace(&mut live[position], true) {
            pending.extend(openers[position]);
            pending.extend(previous_write[position]);
            pending.extend(code[position].reads().filter_map(|reg| last_write[reg].take()));
        }
    }

    // Backwards, so that an `else` can see whether its arm is empty.
    let mut next_live = None;
    for (position, instr) in code.iter().enumerate().rev() {
        let is_idle = instr.op == Op::Else && next_live == Some(Op::End);
        if let (Op::Else | Op::End, Some(opener)) = (instr.op, openers[position]) {
            live[position] = live[opener] && !is_idle;
        }
        if live[position] {
            next_live = Some(instr.op);
        }
    }
    structure::retain(code, |position| live[position]);
}

/// For each instruction, whether it is a dead store: a write of a variable that no read can see.
fn unread_sets(body: &Body) -> Vec<bool> {
    let Body { code, registers, .. } = body;
    let mut last_get = PerRegister::new(registers.count(), 0);
    for (position, instr) in code.iter().enumerate() {
        if let Some(variable) = registers.got_by(instr) {
            last_get[variable] = position;
        }
    }

    let mut unread = vec![false; code.len()];
    let mut first_set = PerRegister::new(registers.count(), None);
    // The latest set of each variable that no get has followed, and the start of its arm.
    let mut latest_set = PerRegister::new(registers.count(), None);
    let mut last_exit = 0;
    // The opcode and position of what began each open arm.
    let mut open = Vec::<(Op, usize)>::new();
    for (position, instr) in code.iter().enumerate() {
        if let Some(variable) = registers.got_by(instr) {
            latest_set[variable] = None;
        } else if let Some(variable) = registers.set_by(instr) {
            let arm = open.last().map(|&(_, start)| start);
            if let Some((earlier, its_arm)) = latest_set[variable].replace((position, arm)) {
                unread[earlier] |= its_arm == arm && last_exit <= earlier;
            }
            // A get further up can see this set only by way of a loop that the variable outlives.
            let declared = *first_set[variable].get_or_insert(position);
            let back = open.iter().find(|&&(op, start)| structure::repeats(op) && start > declared);
            unread[position] = last_get[variable] < back.map_or(position, |&(_, start)| start);
        } else if structure::is_jump(instr.op) || instr.op == Op::While {
            last_exit = position;
        } else {
            open.pop_if(|_| matches!(instr.op, Op::Else | Op::End));
            if instr.opens_block() || instr.op == Op::Else {
                open.push((instr.op, position));
            }
        }
    }
    unread
}
