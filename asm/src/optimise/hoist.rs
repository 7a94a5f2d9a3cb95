//! Loop-invariant code motion: moves work that is the same for every iteration or item out of its
//! loop or stage.

use gpuvm_kernel::{Op, Type};
use rustc_hash::FxHashMap;

use super::arrays::ArrayFacts;
use super::body::{Body, bare};
use super::cells::{self, Cell, PerCell};
use super::structure;
use crate::program::{CounterRange, Instr};

/// The most instructions of a loop's test that are copied for its guard.
const SHORT_TEST: usize = 16;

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

/// An unchecked read is safe only where it was sure to run. So to leave a loop, it needs a
/// **guard**: an `if` around the loop, which tests that the body runs at all.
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
    // The loop that can have a guard, and whose body has so far had nothing that may keep the next
    // instruction from running.
    let mut guardable = None;
    let mut places = Vec::with_capacity(code.len());
    for (position, instr) in code.iter().enumerate() {
        let mut place = Side::Unmoved.of(position);
        if !arrays.is_pure(instr) {
            if !matches!(instr.op, Op::Write | Op::Update | Op::If | Op::Else | Op::End) {
                guardable = match (instr.op, open.last()) {
                    (Op::For, _) => Some(position),
                    (Op::While, Some(&(Op::Loop, start))) => {
                        let test = &code[start + 1..position];
                        let can_be_copied =
                            |it| arrays.is_pure(it) && registers.set_by(it).is_none();
                        (test.len() <= SHORT_TEST && test.iter().all(can_be_copied))
                            .then_some(start)
                    }
                    _ => None,
                };
            }
        } else if registers.set_by(instr).is_none() {
            let inputs = instr.reads().map(Cell::Register).chain(arrays.cells_read_by(instr));
            let earliest = inputs.map(|cell| settled.get(cell)).max().unwrap_or_default();
            let outside = open.partition_point(|&(_, start)| Side::Before.of(start) < earliest);
            if arrays.may_speculate(instr)
                && let Some(start) = destination(&open[outside..], instr.op.is_heavy())
            {
                place = Side::Before.of(start);
            } else if let Some(&(_, start)) = open.last()
                && guardable == Some(start)
                && earliest <= Side::Guarded.of(start)
            {
                place = Side::Guarded.of(start);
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
        let Instr { op, ref operands, line, .. } = code[start];
        let mut guard = Vec::new();
        if op == Op::For {
            let test = if CounterRange::of(operands).is_inclusive { Op::Le } else { Op::Lt };
            let runs = registers.new_value(Type::Bool);
            guard.push(Instr::new(test, [runs], [operands[0], operands[1]], line));
            guard.push(Instr::new(Op::If, [], [runs.into()], line));
        } else {
            let last = start + 1 + structure::until(&[Op::While], &code[start + 1..]).len();
            let mut copies = FxHashMap::default();
            for position in (start + 1..=last).filter(|&it| places[it].side == Side::Unmoved) {
                let mut copy = code[position].clone();
                copies.extend(copy.results.iter().map(|&it| (it, registers.new_value(it.ty))));
                copy.rename(|reg| copies.get(&reg).copied().unwrap_or(reg));
                copy.op = if position == last { Op::If } else { copy.op };
                guard.push(copy);
            }
        }
        places.extend(guard.iter().map(|_| Side::Guard.of(start)).chain([Side::After.of(end)]));
        code.extend(guard.into_iter().chain([bare(Op::End, line)]));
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
