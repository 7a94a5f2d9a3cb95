//! Gives the chosen instructions their slots and jumps, and spills what shared memory cannot hold.
//!
//! | An operand or result that has spilled | What is added |
//! |---|---|
//! | Loaded, `b` or `c` | Before: its row is copied to one of three spare slots. |
//! | Stored | After: the accumulator is copied to its row. |
//! | Stored under a mask | After: its row is copied to a spare slot, blended, and copied back. |

use std::cmp::Reverse;

use gpuvm_asm::plan::{Liveness, Plan, Slots, Stage};
use gpuvm_kernel::stream::statement::{CALL, END, FILL, KEEP, SPILL};
use gpuvm_kernel::stream::{Instruction, SLOT_BYTES, flag};

use super::select::{Choice, Home, Selection, select};
use crate::gpu::launch::Argument;

const SPARE_SLOTS: u32 = 3;

pub struct Stream {
    pub instructions: Vec<Instruction>,
    /// The position of the first instruction that hands in a total.
    pub totals: usize,
    pub arguments: Vec<Argument>,
    pub shared_slots: u32,
    pub rows: u32,
}

#[derive(Clone, Copy)]
enum Location {
    Shared(u32),
    Row(u32),
}

pub fn encode(plan: &Plan, stage: &Stage, most_shared: u32) -> Stream {
    let liveness: Vec<_> = stage.code.routines.iter().map(Liveness::of).collect();
    let Selection { choices, points, totals, in_slots, arguments, rows } =
        select(plan, stage, &liveness);
    let size = |routine, var| in_slots.contains(&Home::Var(routine, var)).into();
    let slots = Slots::allocate(&stage.code, &liveness, 1, size);
    let slot = |home: Home| match home {
        Home::Var(routine, var) => slots.of(routine, var),
        Home::Link(routine) => Some(slots.link(routine)),
    };

    let shared_slots = slots.count.min(most_shared.max(SPARE_SLOTS));
    let mut locations: Vec<_> = (0..slots.count).map(Location::Shared).collect();
    let mut spilled = 0;
    if slots.count > shared_slots {
        let homes =
            choices.iter().flat_map(|choice| choice.reads.into_iter().chain([choice.store]));
        for (rank, slot) in
            (SPARE_SLOTS..).zip(most_used_first(slots.count, homes.flatten().filter_map(slot)))
        {
            spilled += u32::from(rank >= shared_slots);
            locations[slot] = if spilled == 0 {
                Location::Shared(rank)
            } else {
                Location::Row(rows + spilled - 1)
            };
        }
    }

    let mut instructions = Vec::with_capacity(choices.len() + 1);
    let locate = |home: Option<Home>| Some(locations[slot(home?)? as usize]);
    // For each choice, its first instruction and its own.
    let positions: Vec<_> = choices
        .iter()
        .map(|choice| (instructions.len(), append(&mut instructions, choice, locate)))
        .collect();
    for (choice, &(_, own)) in choices.iter().zip(&positions) {
        let bytes = |position: usize| (position * size_of::<Instruction>()) as u32;
        if let Some(point) = choice.jump {
            instructions[own].c = bytes(positions[points[&point]].0).wrapping_sub(bytes(own + 1));
        }
        if choice.instruction.handler() == CALL {
            instructions[own].b = bytes(own + 1);
        }
    }
    // The kernel fetches one instruction ahead.
    instructions.push(plain(END, 0, 0));
    Stream {
        instructions,
        totals: positions[totals].0,
        arguments: arguments.list,
        shared_slots,
        rows: rows + spilled,
    }
}

fn most_used_first(count: u32, uses: impl Iterator<Item = u32>) -> Vec<usize> {
    let mut counts = vec![0u32; count as usize];
    uses.for_each(|slot| counts[slot as usize] += 1);
    let mut slots: Vec<usize> = (0..counts.len()).collect();
    slots.sort_by_key(|&slot| Reverse(counts[slot]));
    slots
}

fn plain(handler: u32, b: u32, c: u32) -> Instruction {
    Instruction { handler, flags: 0, b, c }
}

/// Appends a choice with whatever its spills need, and gives its own position.
fn append(
    code: &mut Vec<Instruction>,
    choice: &Choice,
    locate: impl Fn(Option<Home>) -> Option<Location>,
) -> usize {
    let mut instruction = choice.instruction;
    for (spare, &home) in (0..).zip(&choice.reads) {
        let slot = match locate(home) {
            None => continue,
            Some(Location::Shared(slot)) => slot,
            Some(Location::Row(row)) => {
                code.push(plain(FILL, row, spare * SLOT_BYTES));
                spare
            }
        };
        match spare {
            0 => instruction.set_load(slot),
            1 => instruction.b = slot * SLOT_BYTES,
            _ => instruction.c = slot * SLOT_BYTES,
        }
    }

    let own = code.len();
    code.push(instruction);
    let store = |instruction: &mut Instruction, slot: u32| {
        instruction.set_store(slot);
        instruction.flags |= if choice.is_masked { flag::BLEND } else { 0 };
    };
    match locate(choice.store) {
        None => {}
        Some(Location::Shared(slot)) => store(&mut code[own], slot),
        Some(Location::Row(row)) => {
            if choice.is_masked {
                let mut blend = plain(KEEP, 0, 0);
                store(&mut blend, 0);
                code.extend([plain(FILL, row, 0), blend]);
            }
            code.push(plain(SPILL, row, 0));
        }
    }
    own
}
