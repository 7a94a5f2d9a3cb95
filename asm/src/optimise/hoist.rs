//! Loop-invariant code motion: moves work that is the same for every iteration or item out of its
//! loop or stage.

use gpuvm_kernel::{Op, Type};

use super::arrays::ArrayFacts;
use super::body::{Body, bare};
use super::cells::{self, Cell, PerCell};
use super::structure;
use crate::program::{Instr, Operand};

/// Hoists all the invariant instructions, and returns whether there were any.
///
/// A read of an outer variable is always hoisted out of its stage, which the indices of a reduction
/// rely on.
pub fn hoist(body: &mut Body, arrays: &ArrayFacts) -> bool {
    if !body.code.iter().any(|instr| structure::repeats(instr.op)) {
        return false;
    }
    let mut places = places(body, arrays);
    if places.iter().all(|place| place.side == Side::Unmoved) {
        return false;
    }
    add_guards(body, &mut places);
    let mut order: Vec<usize> = (0..places.len()).collect();
    order.sort_by_key(|&position| places[position]);
    structure::reorder(&mut body.code, order);
    true
}

/// Where an instruction is to be moved: to one side of the one that is now at `position`.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
struct HoistPoint {
    position: usize,
    side: Side,
}

/// An unchecked read is safe only where it was sure to run. So to leave a `for`, it needs a
/// **guard**: an `if` around the loop, which tests that the range is not empty.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
enum Side {
    #[default]
    Before,
    Guard,
    Guarded,
    Unmoved,
    After,
}

impl Side {
    fn of(self, position: usize) -> HoistPoint {
        HoistPoint { position, side: self }
    }
}

fn places(Body { code, registers, .. }: &Body, arrays: &ArrayFacts) -> Vec<HoistPoint> {
    // For each register or array, the earliest point from which it holds its present value.
    let mut settled = PerCell::<HoistPoint>::new(registers.count());
    // The opcode and position of each open block, outermost first.
    let mut open = Vec::<(Op, usize)>::new();
    // The latest instruction that may keep the next from running.
    let mut last_barrier = 0;
    let mut places = Vec::with_capacity(code.len());
    for (position, instr) in code.iter().enumerate() {
        let mut place = Side::Unmoved.of(position);
        if !arrays.is_pure(instr) {
            if !matches!(instr.op, Op::Write | Op::Update | Op::If | Op::Else | Op::End) {
                last_barrier = position;
            }
        } else if registers.set_by(instr).is_none() {
            let inputs = instr.reads().map(Cell::Register).chain(arrays.cells_read_by(instr));
            let earliest = inputs.map(|cell| settled.get(cell)).max().unwrap_or_default();
            let outside = open.partition_point(|&(_, start)| Side::Before.of(start) < earliest);
            if arrays.may_speculate(instr)
                && let Some(start) = destination(&open[outside..], instr.op.is_heavy())
            {
                place = Side::Before.of(start);
            } else if open.last() == Some(&(Op::For, last_barrier))
                && earliest <= Side::Guarded.of(last_barrier)
            {
                place = Side::Guarded.of(last_barrier);
            }
        }
        places.push(place);
        for cell in cells::written_by(instr) {
            settled.replace(cell, place);
        }
        if structure::repeats(instr.op) {
            for cell in cells::written_in_block(&code[position + 1..]) {
                settled.replace(cell, place);
            }
        }
        if instr.opens_block() {
            open.push((instr.op, position));
        }
        open.pop_if(|_| instr.op == Op::End);
    }
    places
}

fn add_guards(Body { code, registers, .. }: &mut Body, places: &mut Vec<HoistPoint>) {
    let guarded = places.iter().filter(|place| place.side == Side::Guarded);
    let mut loops: Vec<usize> = guarded.map(|place| place.position).collect();
    loops.dedup();
    for start in loops {
        let end = start + 1 + structure::until(&[], &code[start + 1..]).len();
        let Instr { ref operands, line, .. } = code[start];
        let test = if operands[2] == Operand::constant(true) { Op::Le } else { Op::Lt };
        let runs = registers.new_value(Type::Bool);
        code.extend([
            Instr::new(test, [runs], [operands[0], operands[1]], line),
            Instr::new(Op::If, [], [runs.into()], line),
            bare(Op::End, line),
        ]);
        places.extend([Side::Guard.of(start), Side::Guard.of(start), Side::After.of(end)]);
    }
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
