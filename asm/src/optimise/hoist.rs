//! Moves work that does not change from turn to turn, or from item to item, out of loops and stages.

use gpuvm_kernel::Op;

use super::arrays::Arrays;
use super::body::Body;
use super::cells::{self, Cell, PerCell};
use super::structure;

/// Returns whether anything moved.
///
/// A get of an outer variable always leaves its stage. The indices of a reduction rely on that.
pub fn hoist(body: &mut Body, arrays: &Arrays) -> bool {
    let Body { code, registers, .. } = body;
    // By cell, the earliest position from which it holds what it holds now.
    let mut settled = PerCell::<usize>::new(registers.count());
    // The opcode and position of each open block, outermost first.
    let mut open = Vec::<(Op, usize)>::new();
    // By instruction, the position in front of which it is to stand.
    let mut places = Vec::with_capacity(code.len());
    for (position, instr) in code.iter().enumerate() {
        let mut place = None;
        if arrays.may_speculate(instr) && registers.set_by(instr).is_none() {
            let inputs = instr.reads().map(Cell::Register).chain(arrays.cells_read_by(instr));
            let earliest = inputs.map(|cell| settled.get(cell)).max().unwrap_or(0);
            let invariant_in = &open[open.partition_point(|&(_, start)| start < earliest)..];
            place = destination(invariant_in, instr.op.is_heavy());
        }
        places.push(place.unwrap_or(position));
        for cell in cells::written_by(instr) {
            settled.replace(cell, place.unwrap_or(position + 1));
        }
        if structure::repeats(instr.op) {
            for cell in cells::written_in_block(&code[position + 1..]) {
                settled.replace(cell, position + 1);
            }
        }
        if instr.opens_block() {
            open.push((instr.op, position));
        }
        open.pop_if(|_| instr.op == Op::End);
    }
    if places.iter().enumerate().all(|(position, &place)| place == position) {
        return false;
    }
    let mut order: Vec<usize> = (0..code.len()).collect();
    order.sort_by_key(|&position| (places[position], places[position] == position));
    structure::reorder(code, order);
    true
}

/// The outermost of `blocks` that is worth leaving.
fn destination(mut blocks: &[(Op, usize)], is_heavy: bool) -> Option<usize> {
    // A heavy operation in a branch may rarely run. Once for a whole stage is still cheaper.
    if is_heavy
        && blocks.iter().all(|&(op, _)| op != Op::Parallel)
        && let Some(branch) = blocks.iter().rposition(|&(op, _)| op == Op::If)
    {
        blocks = &blocks[branch..];
    }
    blocks.iter().find(|&&(op, _)| structure::repeats(op)).map(|&(_, start)| start)
}
