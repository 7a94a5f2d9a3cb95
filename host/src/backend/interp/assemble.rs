//! Assembles machine instructions once registers are allocated: picks each handler by where its
//! operands lie, adds moves and spill code, and resolves jumps.
//!
//! | A value that is | In a register, cell or slot | Spilled to a row |
//! |---|---|---|
//! | An operand | Is named by the instruction. | Is first copied to a spare slot. |
//! | A result | Is named by the instruction, or by a move. | Is copied from the accumulator afterwards. |
//! | A masked result | Is merged with the old value by a `BLEND`. | Both of the above. |

use gpuvm_kernel::encoding::statement::{
    BLEND, COUNT, FETCH, FILL, INDEX, INDEX_INNER, KEEP, READ_UNIFORM, SPILL,
};
use gpuvm_kernel::encoding::{
    BitField, HandlerForm, Instruction, OperandSource, SLOT_BYTES, StorageClass, WordSource,
    comparing_test, handler, moves, stores, storing_handler,
};

use super::allocate::{RegisterAllocation, VRegLocation};
use super::machine_ir::{C, Comparison, LinkSymbol, MachineInstr, MachineRoutine, VReg};

/// Returns the code, and for each machine instruction the positions of its first encoded
/// instruction and of its last operand.
pub fn assemble(
    selected: &MachineRoutine,
    allocation: &RegisterAllocation,
) -> (Vec<Instruction>, Vec<(usize, usize)>) {
    let mut code = Vec::with_capacity(2 * selected.instrs.len());
    let mut writer = InstructionWriter { allocation, code: &mut code, store: NOWHERE };
    let positions: Vec<_> = selected.instrs.iter().map(|instr| writer.append(instr)).collect();
    for (instr, &(_, own)) in selected.instrs.iter().zip(&positions) {
        if let Some(step) = instr.jump {
            code[own].b = distance(own, positions[selected.targets[&step]].0);
        } else if instr.is_symbol[C]
            && matches!(selected.symbols[code[own].b as usize], LinkSymbol::Label(_))
        {
            code[own].b = 0;
        }
    }
    (code, positions)
}

/// The operand of a jump from the instruction that ends at one position to that at another.
pub fn distance(from: usize, to: usize) -> u32 {
    to.wrapping_sub(from + 1) as u32
}

/// A storage class, and the number of the slot or cell in it.
type StorageRef = (StorageClass, u32);

const NOWHERE: StorageRef = (StorageClass::Nowhere, 0);

struct InstructionWriter<'a> {
    allocation: &'a RegisterAllocation,
    code: &'a mut Vec<Instruction>,
    /// A deferred store, which may share one instruction with the next load.
    store: StorageRef,
}

impl InstructionWriter<'_> {
    fn append(&mut self, instr: &MachineInstr) -> (usize, usize) {
        if instr.is_target {
            self.make_moves(NOWHERE);
        }
        let (first, mut spare) = (self.code.len(), 0);
        let [mut load, mut b, c] = instr.reads.map(|vreg| {
            let Some(location) = self.location(vreg) else { return NOWHERE };
            let storage_ref = self.reach(location, spare);
            spare += u32::from(matches!(location, VRegLocation::Row(_)));
            storage_ref
        });
        let (mut instruction, result) = (instr.instruction, self.location(instr.store));
        let result =
            result.filter(|it| !(instr.is_counter_store && matches!(it, VRegLocation::Cell(_))));
        let mut store =
            result.filter(|_| !instr.is_masked).and_then(storage_ref).unwrap_or(NOWHERE);
        let mut picked = instruction.get(BitField::HANDLER);
        if let Some((op, ty)) = instr.specialised {
            // Any instruction loads a slot for free, so prefer a slot as the accumulator's operand.
            let swaps = b.0 == StorageClass::Slot
                && match load.0 {
                    StorageClass::X | StorageClass::Y => HandlerForm::reads_registers(op, ty),
                    storage => storage == StorageClass::Cell,
                };
            if swaps {
                (load, b) = (b, load);
            }
            let is_b_first = instruction.has_flag() != swaps && !op.commutes();
            let form = if picked == 0 {
                HandlerForm::with(source(b.0), is_b_first)
            } else {
                HandlerForm::Twice
            };
            let storing = storing_handler(op, ty, form, store.0).filter(|_| {
                ty.is_wide() == self.allocation.window.is_wide && !self.allocation.window.is_compact
            });
            store = if storing.is_some() { store } else { NOWHERE };
            picked = storing.unwrap_or_else(|| handler(op, ty, form));
        } else if let Some(Comparison { op, ty, is_b_first }) = instr.comparison {
            let form = HandlerForm::with(source(b.0), is_b_first);
            picked = comparing_test(op, ty, form).expect("its operand is in no register");
        } else if matches!(picked, INDEX | INDEX_INNER) {
            picked += source(c.0) as u32 - OperandSource::Slot as u32;
        } else if let (COUNT | READ_UNIFORM, (StorageClass::Cell, cell)) = (picked, load) {
            instruction = instruction.plus(BitField::LOADS_CELL, 1).plus(BitField::LOAD, cell);
            store = if picked == COUNT { load } else { store };
            load = NOWHERE;
        }
        if picked == KEEP && load.0 != StorageClass::Slot {
            store = NOWHERE;
            if load != NOWHERE {
                self.make_moves(load);
            }
        } else {
            instruction = instruction
                .without(BitField::HANDLER)
                .plus(BitField::HANDLER, picked)
                .plus(BitField::STORES, stores(store.0))
                .plus(BitField::STORE, store.1);
            // The upper half of a 64-bit constant is held in `c`.
            let is_long = instruction.get(BitField::WORD) == WordSource::Long as u32;
            let upper_half = instr.c.filter(|_| is_long).map(|c| c.b);
            self.push(load, reading(instruction, b), upper_half, instr.specialised.is_none());
            self.code.extend(instr.c.filter(|_| !is_long).map(|operand| reading(operand, c)));
        }
        let last_operand = self.code.len().wrapping_sub(1);
        if let Some(result) = result.filter(|_| store == NOWHERE) {
            self.store(result, instr.is_masked);
        }
        (first, last_operand)
    }

    fn location(&self, vreg: Option<VReg>) -> Option<VRegLocation> {
        self.allocation.of(vreg?)
    }

    fn store(&mut self, location: VRegLocation, is_masked: bool) {
        self.make_moves(NOWHERE);
        if is_masked {
            let (storage, slot) = self.reach(location, 0);
            let blend = BLEND + source(storage) as u32 - OperandSource::Slot as u32;
            self.code.push(Instruction::new(blend, slot * SLOT_BYTES));
        }
        match location {
            VRegLocation::Row(row) => self.code.push(Instruction::new(SPILL, row)),
            _ if is_masked => {}
            _ => self.store = self.reach(location, 0),
        }
    }

    /// Emits the deferred store, and a load from anywhere but a slot.
    #[inline(always)]
    fn make_moves(&mut self, load: StorageRef) {
        let store = std::mem::replace(&mut self.store, NOWHERE);
        if (store, load) != (NOWHERE, NOWHERE) {
            let moves = Instruction::new(moves(store.0, load.0), 0);
            self.code.push(moves.plus(BitField::STORE, store.1).plus(BitField::LOAD, load.1));
        }
    }

    /// Appends an instruction, after any that load its accumulator and fetch its operand. It may be
    /// one that `fetches_arguments` by itself.
    #[inline(always)]
    fn push(
        &mut self,
        load: StorageRef,
        mut instruction: Instruction,
        upper_half: Option<u32>,
        fetches_arguments: bool,
    ) {
        if let (StorageClass::Slot, slot) = load {
            instruction = instruction.plus(BitField::LOADS, 1).plus(BitField::LOAD, slot);
        }
        self.make_moves(if load.0 == StorageClass::Slot { NOWHERE } else { load });
        let word = instruction.get(BitField::WORD).checked_sub(WordSource::Argument as u32);
        if let Some(word) = word.filter(|&word| word > 0 || !fetches_arguments) {
            self.code.push(Instruction::new(FETCH + word, upper_half.unwrap_or(instruction.b)));
            instruction = instruction.without(BitField::WORD);
        }
        self.code.push(instruction);
    }

    /// Where a value can be read. A spilled one is first reloaded into spare slot `spare`.
    #[inline(always)]
    fn reach(&mut self, location: VRegLocation, spare: u32) -> StorageRef {
        let VRegLocation::Row(row) = location else {
            return storage_ref(location).unwrap_or(NOWHERE);
        };
        let slot = self.allocation.window.first + spare;
        self.push(NOWHERE, Instruction::new(FILL, row), None, true);
        self.code.push(Instruction::new(0, slot * SLOT_BYTES));
        (StorageClass::Slot, slot)
    }
}

/// Sets an instruction's `b`, or its `c`, to read from the given storage.
fn reading(operand: Instruction, (storage, number): StorageRef) -> Instruction {
    let (operand, b) = match storage {
        StorageClass::Nowhere => return operand,
        StorageClass::Cell => (operand.plus(BitField::WORD, WordSource::Cell as u32), number),
        _ => (operand.plus(BitField::SOURCE, source(storage) as u32), number * SLOT_BYTES),
    };
    Instruction { b, ..operand }
}

fn storage_ref(location: VRegLocation) -> Option<StorageRef> {
    match location {
        VRegLocation::X => Some((StorageClass::X, 0)),
        VRegLocation::Y => Some((StorageClass::Y, 0)),
        VRegLocation::Cell(cell) => Some((StorageClass::Cell, cell)),
        VRegLocation::Slot(slot) => Some((StorageClass::Slot, slot)),
        VRegLocation::Row(_) => None,
    }
}

fn source(storage: StorageClass) -> OperandSource {
    match storage {
        StorageClass::Nowhere | StorageClass::Cell => OperandSource::Word,
        StorageClass::Slot => OperandSource::Slot,
        StorageClass::X => OperandSource::X,
        StorageClass::Y => OperandSource::Y,
    }
}
