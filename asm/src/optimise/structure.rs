//! Helpers for walking and editing code whose blocks are closed by `end`.

use gpuvm_kernel::Op;

use crate::program::Instr;

/// Whether the block that `op` opens may run many times.
pub fn repeats(op: Op) -> bool {
    matches!(op, Op::Loop | Op::For | Op::Parallel)
}

/// Whether the next instruction never runs after this one.
pub fn is_jump(op: Op) -> bool {
    matches!(op, Op::Break | Op::Continue | Op::Leave | Op::Return)
}

/// Whether `instr` ends a **run**, a stretch of straight-line code.
pub fn ends_run(instr: &Instr) -> bool {
    instr.opens_block() || is_jump(instr.op) || matches!(instr.op, Op::Else | Op::While | Op::End)
}

/// The start of `code`, up to its own block's `end` or the first of `stops` in that block.
pub fn until<'a>(stops: &[Op], code: &'a [Instr]) -> &'a [Instr] {
    let mut depth = 0;
    let stop = code.iter().position(|instr| {
        if depth == 0 && (instr.op == Op::End || stops.contains(&instr.op)) {
            return true;
        }
        depth += i32::from(instr.opens_block()) - i32::from(instr.op == Op::End);
        false
    });
    &code[..stop.unwrap_or(code.len())]
}

/// For each instruction, the position of the innermost block's opener. An `else` and an `end`
/// count as inside their block.
pub fn openers(code: &[Instr]) -> Vec<Option<usize>> {
    let mut open = Vec::new();
    let opener = |(position, instr): (usize, &Instr)| {
        let opener = if instr.op == Op::End { open.pop() } else { open.last().copied() };
        if instr.opens_block() {
            open.push(position);
        }
        opener
    };
    code.iter().enumerate().map(opener).collect()
}

/// Keeps the instructions at the positions that `keep` accepts.
pub fn retain(code: &mut Vec<Instr>, mut keep: impl FnMut(usize) -> bool) {
    let mut position = 0;
    code.retain(|_| {
        position += 1;
        keep(position - 1)
    });
}

/// Moves the instruction at `order[i]` to `i`. `order` names each position once.
pub fn reorder(code: &mut [Instr], mut order: Vec<usize>) {
    for start in 0..order.len() {
        let mut position = start;
        loop {
            let source = std::mem::replace(&mut order[position], position);
            if source == start {
                break;
            }
            code.swap(position, source);
            position = source;
        }
    }
}
