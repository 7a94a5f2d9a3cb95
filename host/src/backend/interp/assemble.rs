//! Assembles machine instructions once registers are allocated: picks each handler by where its
//! operands lie, adds moves and spill code, and resolves jumps.
//!
//! | A value that is | In a register, cell or slot | Spilled to a row |
//! |---|---|---|
//! | An operand | Is named by the instruction. | Is first copied to a spare slot. |
//! | A result | Is named by the instruction, or by a move. | Is copied from the accumulator afterwards. |
//! | A masked result | Is first merged with the old value by a `BLEND`. | Both of the above. |

use gpuvm_kernel::encoding::statement::{BLEND, FETCH, FILL, KEEP, SPILL};
use gpuvm_kernel::encoding::{
    BitField, HandlerForm, Instruction, OperandSource, SLOT_BYTES, StorageClass, WordSource,
    cell_bytes, handler, moves, storing_handler,
};

use super::allocate::{RegisterAllocation, VRegLocation};
use super::machine_ir::{MachineInstr, MachineRoutine, VReg};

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
        }
    }
    (code, positions)
}

/// The operand of a jump from the instruction that ends at one position to that at another.
pub fn distance(from: usize, to: usize) -> u32 {
    (to.wrapping_sub(from + 1) as u32).wrapping_mul(size_of::<Instruction>() as u32)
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
        let (mut instruction, mut result) = (instr.instruction, self.location(instr.store));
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
            let form = match instruction.get(BitField::HANDLER) {
                0 => HandlerForm::with(
                    source(b.0),
                    instruction.has_flag() != swaps && !op.commutes(),
                ),
                _ => HandlerForm::Twice,
            };
            let (storage, number) =
                result.filter(|_| !instr.is_masked).and_then(storage_ref).unwrap_or(NOWHERE);
            let storing = storing_handler(op, ty, form, storage).filter(|_| {
                ty.is_wide() == self.allocation.window.is_wide && !self.allocation.window.is_compact
            });
            result = result.filter(|_| storing.is_none());
            let handler = storing.unwrap_or_else(|| handler(op, ty, form));
            instruction = instruction
                .without(BitField::HANDLER)
                .plus(BitField::HANDLER, handler)
                .plus(BitField::STORE, number);
        }

        // The upper half of a 64-bit constant is held in `c`.
        let is_long = instruction.get(BitField::WORD) == WordSource::Long as u32;
        let upper_half = instr.c.filter(|_| is_long).map(|c| c.b);
        if instruction.get(BitField::HANDLER) != KEEP || load.0 == StorageClass::Slot {
            self.push(load, self.reading(instruction, b), upper_half);
            let c = instr.c.filter(|_| !is_long).map(|operand| self.reading(operand, c));
            self.code.extend(c);
        } else if load != NOWHERE {
            self.make_moves(load);
        }
        let last_operand = self.code.len().wrapping_sub(1);
        result.into_iter().for_each(|result| self.store(result, instr.is_masked));
        (first, last_operand)
    }

    fn location(&self, vreg: Option<VReg>) -> Option<VRegLocation> {
        self.allocation.of(vreg?)
    }

    fn store(&mut self, location: VRegLocation, is_masked: bool) {
        if is_masked {
            let (old, stores) =
                (self.reach(location, 0), matches!(location, VRegLocation::Slot(_)));
            let blend = Instruction::new(BLEND, 0).plus(BitField::FLAG, stores.into());
            self.push(NOWHERE, self.reading(blend, old), None);
            if stores {
                return;
            }
        }
        self.make_moves(NOWHERE);
        match location {
            VRegLocation::Row(row) => self.code.push(Instruction::new(SPILL, row)),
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

    /// Appends an instruction, after any that load its accumulator and fetch its operand.
    #[inline(always)]
    fn push(&mut self, load: StorageRef, mut instruction: Instruction, upper_half: Option<u32>) {
        if let (StorageClass::Slot, slot) = load {
            instruction = instruction.plus(BitField::LOADS, 1).plus(BitField::LOAD, slot);
        }
        self.make_moves(if load.0 == StorageClass::Slot { NOWHERE } else { load });
        if let Some(word) = instruction.get(BitField::WORD).checked_sub(WordSource::Argument as u32)
        {
            self.code.push(Instruction::new(FETCH + word, upper_half.unwrap_or(instruction.b)));
        }
        self.code.push(instruction);
    }

    /// Where a value can be read. A spilled one is first reloaded into spare slot `spare`.
    #[inline(always)]
    fn reach(&mut self, location: VRegLocation, spare: u32) -> StorageRef {
        let VRegLocation::Row(row) = location else {
            return storage_ref(location).unwrap_or(NOWHERE);
        };
        let slot = self.allocation.window.first_spare() + spare;
        self.push(NOWHERE, Instruction::new(FILL, row), None);
        self.code.push(Instruction::new(0, slot * SLOT_BYTES));
        (StorageClass::Slot, slot)
    }

    /// Sets an instruction's `b`, or its `c`, to read from the given storage.
    fn reading(&self, operand: Instruction, (storage, number): StorageRef) -> Instruction {
        let (operand, bytes) = match storage {
            StorageClass::Nowhere => return operand,
            StorageClass::Cell => (
                operand.plus(BitField::WORD, WordSource::Cell as u32),
                cell_bytes(self.allocation.window.is_wide),
            ),
            _ => (operand.plus(BitField::SOURCE, source(storage) as u32), SLOT_BYTES),
        };
        Instruction { b: number * bytes, ..operand }
    }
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
