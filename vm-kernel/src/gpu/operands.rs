//! Loads operands from, and stores results to, registers, slots, cells and the frame's arguments.

use super::dispatch::Moves;
use super::interpreter::{Then, Warp};
use super::items::{Items, LANE_BYTES, X, Y};
use super::memory::GlobalAccess;
use super::ptx;
use crate::encoding::{
    BitField, Instruction, OperandSource, SLOT_BYTES, StorageClass, WordSource, stores,
};
use crate::launch::Frame;

impl<I: Items> Warp<'_, I> {
    #[inline(always)]
    pub unsafe fn moves<const OFFSET: usize>(&mut self, instruction: Instruction) -> Then {
        self.store(Moves::<OFFSET>::STORE, instruction);
        match Moves::<OFFSET>::LOAD {
            StorageClass::X => I::register::<X>().to_accumulator(),
            StorageClass::Y => I::register::<Y>().to_accumulator(),
            StorageClass::Cell => {
                I::splat(self.cell(instruction.get(BitField::LOAD))).to_accumulator()
            }
            _ => {}
        }
        Then::Next
    }

    /// Stores the accumulator in the class that the instruction names, if any.
    #[inline(always)]
    pub unsafe fn store_result(&mut self, instruction: Instruction) {
        let named = instruction.get(BitField::STORES);
        match () {
            _ if named == 0 => {}
            _ if named & stores(StorageClass::Slot) != 0 => {
                self.store(StorageClass::Slot, instruction)
            }
            _ if named & stores(StorageClass::X) != 0 => self.store(StorageClass::X, instruction),
            _ if named & stores(StorageClass::Y) != 0 => self.store(StorageClass::Y, instruction),
            _ => self.store(StorageClass::Cell, instruction),
        }
    }

    #[inline(always)]
    pub unsafe fn store(&mut self, storage: StorageClass, instruction: Instruction) {
        let (items, number) = (I::accumulator(), instruction.get(BitField::STORE));
        match storage {
            StorageClass::Nowhere => {}
            StorageClass::Slot => items.to_slot(self.slots + number * SLOT_BYTES),
            StorageClass::X => items.to_register::<X>(),
            StorageClass::Y => items.to_register::<Y>(),
            StorageClass::Cell if ptx::lane() == number => self.cell = items.get(0),
            StorageClass::Cell => {}
        }
    }

    unsafe fn cell(&self, number: u32) -> u64 {
        ptx::by_halves(self.cell, I::IS_WIDE, |half| ptx::shuffle(half, number))
    }

    /// The accumulator's value, which all items have, or else that of the cell to be loaded.
    pub unsafe fn uniform(&self, instruction: Instruction) -> u64 {
        let cell = self.cell(instruction.get(BitField::LOAD));
        if instruction.get(BitField::LOADS_CELL) != 0 { cell } else { I::accumulator().get(0) }
    }

    /// Makes a word the `b` of the next instruction.
    #[inline(always)]
    pub unsafe fn fetch_b(&mut self, word: WordSource, operand: u32) {
        let word = self.fetch(word, operand);
        self.code.set_next_b(word as u32);
        self.next_upper_half = (word >> 32) as u32;
    }

    #[inline(always)]
    unsafe fn fetch(&self, word: WordSource, operand: u32) -> u64 {
        match word {
            WordSource::Constant => operand.into(),
            WordSource::Argument if I::IS_WIDE => self.argument(operand),
            WordSource::Argument => self.short_argument(operand).into(),
            WordSource::Cell => self.cell(operand),
            WordSource::Long => u64::from(operand) << 32 | u64::from(self.code.next().b),
        }
    }

    /// The operand `b`, if it is a word and not the number of an argument.
    pub fn plain_word(&self, instruction: Instruction) -> I {
        I::splat(u64::from(self.upper_half) << 32 | u64::from(instruction.b))
    }

    /// The operand `b`, if it is a word.
    pub unsafe fn word(&self, instruction: Instruction) -> I {
        let (at, plain) = (self.argument_address(instruction.b), self.plain_word(instruction));
        let is_argument = instruction.head & BitField::FETCHES.mask();
        I::splat(I::Word::load_nc_or(at, is_argument, plain.get(0)))
    }

    pub unsafe fn b(&self, instruction: Instruction) -> I {
        match instruction.get(BitField::SOURCE) == OperandSource::Word as u32 {
            true => self.word(instruction),
            false => self.vector(instruction),
        }
    }

    /// The operand `c`, which is never [`WordSource::Long`], and its flag.
    pub unsafe fn c(&mut self) -> (I, bool) {
        let c = self.code.take();
        let items = match () {
            _ if c.get(BitField::SOURCE) != OperandSource::Word as u32 => self.vector(c),
            _ if c.get(BitField::WORD) == WordSource::Constant as u32 => I::splat(c.b.into()),
            _ if c.get(BitField::WORD) == WordSource::Cell as u32 => {
                I::splat(self.fetch(WordSource::Cell, c.b))
            }
            _ => I::splat(self.fetch(WordSource::Argument, c.b)),
        };
        (items, c.has_flag())
    }

    /// An operand that is not a word.
    unsafe fn vector(&self, operand: Instruction) -> I {
        match operand.get(BitField::SOURCE) {
            source if source == OperandSource::Slot as u32 => self.slot(operand.b),
            source if source == OperandSource::X as u32 => I::register::<X>(),
            _ => I::register::<Y>(),
        }
    }

    pub unsafe fn slot(&self, offset: u32) -> I {
        I::from_slot(self.slots + offset)
    }

    fn argument_address(&self, number: u32) -> u64 {
        let frame = core::ptr::from_ref(self.frame).addr() as u64;
        ptx::scaled(frame, number, 8) + size_of::<Frame>() as u64
    }

    pub unsafe fn argument(&self, number: u32) -> u64 {
        ptx::constant_word(self.argument_address(number))
    }

    /// An argument's lower half.
    pub unsafe fn short_argument(&self, number: u32) -> u32 {
        ptx::constant_half(self.argument_address(number))
    }

    /// Loads a word of the frame here and now. LLVM would hoist a plain read out of the loop, and
    /// spend a register on it for good.
    pub unsafe fn frame_word(&self, offset: usize) -> u64 {
        ptx::constant_word(self.frame_address(offset))
    }

    fn frame_address(&self, offset: usize) -> u64 {
        ptx::opaque_address(core::ptr::from_ref(self.frame).addr() as u64) + offset as u64
    }

    /// The address of one of this warp's rows.
    pub fn row(&self, row: u32) -> u64 {
        ptx::opaque_address(self.rows) + u64::from(row) * u64::from(SLOT_BYTES)
    }

    /// The address of this thread's part of a row that holds a slot.
    pub fn row_part(&self, row: u32) -> u64 {
        self.row(row) + u64::from(ptx::lane() * LANE_BYTES)
    }
}
