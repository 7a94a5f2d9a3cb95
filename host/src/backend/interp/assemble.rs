//! Writes out chosen instructions, with their locations and jumps, and the moves that they need.
//!
//! | A value that is | Anywhere else | Spilled to a row |
//! |---|---|---|
//! | Loaded, `b` or `c` | Is named. | Is first copied to a spare slot. |
//! | Stored | Is named. | Is copied from the accumulator afterwards. |
//! | Stored under a mask | Is first read by a `BLEND`. | Both of the above. |

use gpuvm_kernel::stream::statement::{BLEND, FETCH, FILL, KEEP, SPILL};
use gpuvm_kernel::stream::{
    Field, Form, Instruction, Place, SLOT_BYTES, Source, Word, cell_bytes, handler, moves,
    storing_handler,
};

use super::choice::{Choice, Home, Selection};
use super::layout::{Layout, Location};

/// The code, and for each choice the positions of its first instruction and of its last operand.
pub fn assemble(selection: &Selection, layout: &Layout) -> (Vec<Instruction>, Vec<(usize, usize)>) {
    let mut code = Vec::with_capacity(2 * selection.choices.len());
    let mut writer = Writer { layout, code: &mut code, store: NOWHERE };
    let positions: Vec<_> = selection.choices.iter().map(|choice| writer.append(choice)).collect();
    for (choice, &(_, own)) in selection.choices.iter().zip(&positions) {
        if let Some(step) = choice.jump {
            code[own].b = distance(own, positions[selection.targets[&step]].0);
        }
    }
    (code, positions)
}

/// The operand of a jump from the instruction that ends at one position to that at another.
pub fn distance(from: usize, to: usize) -> u32 {
    (to.wrapping_sub(from + 1) as u32).wrapping_mul(size_of::<Instruction>() as u32)
}

/// A place, and the number of its slot or cell.
type Spot = (Place, u32);

const NOWHERE: Spot = (Place::Nowhere, 0);

struct Writer<'a> {
    layout: &'a Layout,
    code: &'a mut Vec<Instruction>,
    /// A store that is put off, as it may share an instruction with a load.
    store: Spot,
}

impl Writer<'_> {
    fn append(&mut self, choice: &Choice) -> (usize, usize) {
        if choice.is_target {
            self.make_moves(NOWHERE);
        }
        let (first, mut spare) = (self.code.len(), 0);
        let [mut load, mut b, c] = choice.reads.map(|home| {
            let Some(location) = self.location(home) else { return NOWHERE };
            let spot = self.reach(location, spare);
            spare += u32::from(matches!(location, Location::Row(_)));
            spot
        });
        let (mut instruction, mut result) = (choice.instruction, self.location(choice.store));
        if let Some((op, ty)) = choice.specialised {
            // A slot is loaded for free, and anything else takes an instruction.
            let swaps = b.0 == Place::Slot
                && match load.0 {
                    Place::X | Place::Y => Form::reads_registers(op, ty),
                    place => place == Place::Cell,
                };
            if swaps {
                (load, b) = (b, load);
            }
            let form = match instruction.get(Field::HANDLER) {
                0 => Form::with(source(b.0), instruction.has_flag() != swaps && !op.commutes()),
                _ => Form::Twice,
            };
            let (place, number) =
                result.filter(|_| !choice.is_masked).and_then(spot).unwrap_or(NOWHERE);
            let storing = storing_handler(op, ty, form, place).filter(|_| {
                ty.is_wide() == self.layout.window.is_wide && !self.layout.window.is_frugal
            });
            result = result.filter(|_| storing.is_none());
            let handler = storing.unwrap_or_else(|| handler(op, ty, form));
            instruction = instruction
                .without(Field::HANDLER)
                .plus(Field::HANDLER, handler)
                .plus(Field::STORE, number);
        }

        // The upper half of a long word has the place of `c`.
        let is_long = instruction.get(Field::WORD) == Word::Long as u32;
        let upper_half = choice.c.filter(|_| is_long).map(|c| c.b);
        if instruction.get(Field::HANDLER) != KEEP || load.0 == Place::Slot {
            self.push(load, self.reading(instruction, b), upper_half);
            let c = choice.c.filter(|_| !is_long).map(|operand| self.reading(operand, c));
            self.code.extend(c);
        } else if load != NOWHERE {
            self.make_moves(load);
        }
        let last_operand = self.code.len().wrapping_sub(1);
        result.into_iter().for_each(|result| self.store(result, choice.is_masked));
        (first, last_operand)
    }

    fn location(&self, home: Option<Home>) -> Option<Location> {
        self.layout.of(home?)
    }

    fn store(&mut self, location: Location, is_masked: bool) {
        if is_masked {
            let (old, stores) = (self.reach(location, 0), matches!(location, Location::Slot(_)));
            let blend = Instruction::new(BLEND, 0).plus(Field::FLAG, stores.into());
            self.push(NOWHERE, self.reading(blend, old), None);
            if stores {
                return;
            }
        }
        self.make_moves(NOWHERE);
        match location {
            Location::Row(row) => self.code.push(Instruction::new(SPILL, row)),
            _ => self.store = self.reach(location, 0),
        }
    }

    /// Does the store that has been put off, and a load from anywhere but a slot.
    fn make_moves(&mut self, load: Spot) {
        let store = std::mem::replace(&mut self.store, NOWHERE);
        if (store, load) != (NOWHERE, NOWHERE) {
            let moves = Instruction::new(moves(store.0, load.0), 0);
            self.code.push(moves.plus(Field::STORE, store.1).plus(Field::LOAD, load.1));
        }
    }

    /// Appends an instruction, after those that get its accumulator and its word.
    fn push(&mut self, load: Spot, mut instruction: Instruction, upper_half: Option<u32>) {
        if let (Place::Slot, slot) = load {
            instruction = instruction.plus(Field::LOADS, 1).plus(Field::LOAD, slot);
        }
        self.make_moves(if load.0 == Place::Slot { NOWHERE } else { load });
        if let Some(word) = instruction.get(Field::WORD).checked_sub(Word::Argument as u32) {
            self.code.push(Instruction::new(FETCH + word, upper_half.unwrap_or(instruction.b)));
        }
        self.code.push(instruction);
    }

    /// Where a value can be read, once any instruction added here has run.
    fn reach(&mut self, location: Location, spare: u32) -> Spot {
        let Location::Row(row) = location else { return spot(location).unwrap_or(NOWHERE) };
        let slot = self.layout.window.first_spare() + spare;
        self.push(NOWHERE, Instruction::new(FILL, row), None);
        self.code.push(Instruction::new(0, slot * SLOT_BYTES));
        (Place::Slot, slot)
    }

    /// An instruction, or its `c`, with a value as its operand.
    fn reading(&self, operand: Instruction, (place, number): Spot) -> Instruction {
        let (operand, bytes) = match place {
            Place::Nowhere => return operand,
            Place::Cell => (
                operand.plus(Field::WORD, Word::Cell as u32),
                cell_bytes(self.layout.window.is_wide),
            ),
            _ => (operand.plus(Field::SOURCE, source(place) as u32), SLOT_BYTES),
        };
        Instruction { b: number * bytes, ..operand }
    }
}

fn spot(location: Location) -> Option<Spot> {
    match location {
        Location::X => Some((Place::X, 0)),
        Location::Y => Some((Place::Y, 0)),
        Location::Cell(cell) => Some((Place::Cell, cell)),
        Location::Slot(slot) => Some((Place::Slot, slot)),
        Location::Row(_) => None,
    }
}

fn source(place: Place) -> Source {
    match place {
        Place::Nowhere | Place::Cell => Source::Word,
        Place::Slot => Source::Slot,
        Place::X => Source::X,
        Place::Y => Source::Y,
    }
}
