//! Gives chosen instructions their slots and jumps, and spills what shared memory cannot hold.
//!
//! | A value that is | In a slot | Spilled to a row |
//! |---|---|---|
//! | Loaded, `b` or `c` | Is named. | Is first copied to a spare slot. |
//! | Stored | Is named. | Is copied from the accumulator afterwards. |
//! | Stored under a mask | Is read by a `BLEND`, which stores it. | Both of the above. |

use std::cmp::Reverse;

use gpuvm_asm::plan::{Code, Liveness, Slots};
use gpuvm_kernel::stream::statement::{BLEND, FILL, KEEP, SPILL};
use gpuvm_kernel::stream::{Instruction, SLOT_BYTES};

use super::choice::{Choice, Home, Selection};

#[derive(Clone, Copy)]
pub enum Location {
    Shared(u32),
    Row(u32),
}

/// The slots of shared memory that some code may use.
#[derive(Clone, Copy)]
pub struct Window {
    pub first: u32,
    /// Code that spills takes its spare slots, three at most, even if this is less.
    pub most: u32,
}

pub struct Layout {
    locations: Vec<Option<Location>>,
    spare: u32,
    /// How many slots of its window it uses.
    pub slots: u32,
    /// The row after its last.
    pub end_row: u32,
}

impl Layout {
    /// `given` are the homes whose locations are another's: a body's params and results.
    pub fn new(
        code: &Code,
        liveness: &[Liveness],
        selection: &Selection,
        window: Window,
        given: &[(Home, Location)],
    ) -> Self {
        let homes = &selection.homes;
        let mut locations = vec![None; homes.count];
        given.iter().for_each(|&(home, location)| locations[home.0 as usize] = Some(location));
        let size = |routine, var| {
            let home = homes.var(routine, var).0 as usize;
            u32::from(selection.needs_slot[home] && locations[home].is_none())
        };
        let slots = Slots::allocate(code, liveness, 1, size);
        let mut slot_of = Vec::with_capacity(homes.count);
        for index in 0..code.routines.len() {
            slot_of.extend_from_slice(slots.of_each(index));
            slot_of.push((index + 1 < code.routines.len()).then(|| slots.link(index)));
        }

        let spills = slots.count > window.most
            || given.iter().any(|given| matches!(given.1, Location::Row(_)));
        let (spares, ranks) = if spills {
            (spares_needed(selection, &locations), ranks_by_use(selection, &slot_of, slots.count))
        } else {
            (0, Vec::new())
        };
        let resident = slots.count.min(window.most.saturating_sub(spares));
        let place = |slot: u32| match ranks.get(slot as usize).copied().unwrap_or(slot) {
            rank if rank < resident => Location::Shared(window.first + spares + rank),
            rank => Location::Row(selection.end_row + rank - resident),
        };
        locations
            .iter_mut()
            .zip(slot_of)
            .for_each(|(location, slot)| *location = location.or(slot.map(place)));
        Self {
            locations,
            spare: window.first,
            slots: spares + resident,
            end_row: selection.end_row + slots.count - resident,
        }
    }

    pub fn of(&self, home: Home) -> Option<Location> {
        self.locations[home.0 as usize]
    }

    /// Appends the code, and gives for each choice the positions of its first instruction and of
    /// its last operand.
    pub fn assemble(
        &self,
        selection: &Selection,
        code: &mut Vec<Instruction>,
    ) -> Vec<(usize, usize)> {
        let positions: Vec<_> = selection
            .choices
            .iter()
            .map(|choice| (code.len(), self.append(choice, code)))
            .collect();
        for (choice, &(_, own)) in selection.choices.iter().zip(&positions) {
            if let Some(point) = choice.jump {
                code[own].b = distance(own, positions[selection.points[&point]].0);
            }
        }
        positions
    }

    /// Appends a choice with whatever its spills need, and gives the position of its last operand.
    fn append(&self, choice: &Choice, code: &mut Vec<Instruction>) -> usize {
        let Choice { mut instruction, mut c, .. } = *choice;
        let mut spare = 0;
        for (operand, home) in (0..).zip(choice.reads) {
            let Some(location) = home.and_then(|home| self.of(home)) else { continue };
            let slot = self.reach(location, spare, code);
            spare += u32::from(matches!(location, Location::Row(_)));
            match operand {
                0 => instruction.set_load(slot),
                1 => instruction.b = slot * SLOT_BYTES,
                _ => c = Some(slot * SLOT_BYTES),
            }
        }

        let result = choice.store.and_then(|home| self.of(home));
        let store = |mut instruction: Instruction| {
            if let Some(Location::Shared(slot)) = result {
                instruction.set_store(slot);
            }
            instruction
        };
        let instruction = if choice.is_masked { instruction } else { store(instruction) };
        if instruction.head != KEEP {
            code.push(instruction);
            code.extend(c.map(|c| plain(0, c)));
        }
        let last_operand = code.len().wrapping_sub(1);
        if let Some(old) = result.filter(|_| choice.is_masked) {
            let slot = self.reach(old, 0, code);
            code.push(store(plain(BLEND, slot * SLOT_BYTES)));
        }
        if let Some(Location::Row(row)) = result {
            code.push(plain(SPILL, row));
        }
        last_operand
    }

    /// The slot in which a value can be read, once any instruction added here has run.
    fn reach(&self, location: Location, spare: u32, code: &mut Vec<Instruction>) -> u32 {
        match location {
            Location::Shared(slot) => slot,
            Location::Row(row) => {
                code.extend([plain(FILL, row), plain(0, (self.spare + spare) * SLOT_BYTES)]);
                self.spare + spare
            }
        }
    }
}

/// The most operands of one instruction that could be spilled. `given` has those that are settled.
fn spares_needed(selection: &Selection, given: &[Option<Location>]) -> u32 {
    let may_spill = |home: &Home| !matches!(given[home.0 as usize], Some(Location::Shared(_)));
    let spillable = |choice: &Choice| choice.reads.into_iter().flatten().filter(may_spill).count();
    selection.choices.iter().map(spillable).fold(1, usize::max) as u32
}

/// For each slot, how many others are used more.
fn ranks_by_use(selection: &Selection, slot_of: &[Option<u32>], count: u32) -> Vec<u32> {
    let mut uses = vec![0u32; count as usize];
    let homes =
        selection.choices.iter().flat_map(|choice| choice.reads.into_iter().chain([choice.store]));
    homes
        .filter_map(|home| *slot_of.get(home?.0 as usize)?)
        .for_each(|slot| uses[slot as usize] += 1);
    let mut slots: Vec<usize> = (0..uses.len()).collect();
    slots.sort_by_key(|&slot| Reverse(uses[slot]));
    let mut ranks = vec![0; slots.len()];
    (0..).zip(slots).for_each(|(rank, slot)| ranks[slot] = rank);
    ranks
}

fn plain(handler: u32, b: u32) -> Instruction {
    Instruction { head: handler, b }
}

/// The operand of a jump from the instruction that ends at one position to that at another.
pub fn distance(from: usize, to: usize) -> u32 {
    (to.wrapping_sub(from + 1) as u32).wrapping_mul(size_of::<Instruction>() as u32)
}
