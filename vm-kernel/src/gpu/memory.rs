//! The handlers that read and write arrays. Only active items access memory, since only their
//! positions have been checked.

use core::arch::asm;

use super::interpreter::Warp;
use super::items::Items;
use super::{atomic, ptx};
use crate::encoding::{BitField, Instruction, SLOT_BYTES};
use crate::launch::WARP;

/// Predicated loads and stores of one element type. With no branch, a thread's loads overlap.
pub trait GlobalAccess {
    /// The element at `at` if `is_wanted` is not 0, and otherwise `other`.
    unsafe fn load_or(at: u64, is_wanted: u32, other: u64) -> u64;
    /// The same through the read-only cache, for memory that the kernel does not write.
    unsafe fn load_nc_or(at: u64, is_wanted: u32, other: u64) -> u64;
    unsafe fn store(at: u64, word: u64, is_wanted: u32);
}

macro_rules! loader {
    ($name:ident $space:literal $suffix:literal $class:ident $word:ident) => {
        unsafe fn $name(at: u64, is_wanted: u32, other: u64) -> u64 {
            let mut word = other as $word;
            asm!(
                concat!("{{ .reg .pred %on; setp.ne.u32 %on, {2}, 0; @%on ld.", $space, $suffix, " {0}, [{1}]; }}"),
                inout($class) word, in(reg64) at, in(reg32) is_wanted, options(nostack, readonly),
            );
            word.into()
        }
    };
}

macro_rules! stored {
    ($($rust:ident $suffix:literal $class:ident $word:ident;)*) => {$(
        impl GlobalAccess for $rust {
            loader!(load_or "global." $suffix $class $word);
            loader!(load_nc_or "global.nc." $suffix $class $word);

            unsafe fn store(at: u64, word: u64, is_wanted: u32) {
                asm!(
                    concat!("{{ .reg .pred %on; setp.ne.u32 %on, {2}, 0; @%on st.global.", $suffix, " [{1}], {0}; }}"),
                    in($class) word as $word, in(reg64) at, in(reg32) is_wanted, options(nostack),
                );
            }
        }
    )*};
}

stored! {
    u8 "u8" reg32 u32;
    i8 "s8" reg32 u32;
    u16 "u16" reg32 u32;
    i16 "s16" reg32 u32;
    u32 "u32" reg32 u32;
    u64 "u64" reg64 u64;
}

/// The address of an element. That of an item which is not active may be anything.
fn element<E>(array: u64, position: u64) -> u64 {
    array.wrapping_add(position.wrapping_mul(size_of::<E>() as u64))
}

impl<I: Items> Warp<'_, I> {
    pub unsafe fn read<E: GlobalAccess, const IS_READ_ONLY: bool>(
        &mut self,
        instruction: Instruction,
    ) {
        let (array, positions) = (self.argument(instruction.b), I::accumulator());
        if size_of::<E>() >= 4 && instruction.has_flag() {
            self.read_ahead::<E>(element::<E>(array, positions.get(0)));
        }
        I::each(|j| {
            let (position, is_wanted) = (positions.get(j), self.active & 1 << j);
            match IS_READ_ONLY {
                true => E::load_nc_or(element::<E>(array, position), is_wanted, position),
                false => E::load_or(element::<E>(array, position), is_wanted, position),
            }
        })
        .to_accumulator();
    }

    /// Prefetches later tiles into L2, since one tile's read per warp is too little to saturate
    /// device memory. `own` is the address that this thread's first item is about to read.
    unsafe fn read_ahead<E>(&self, own: u64) {
        let (tile, number) = (WARP * I::COUNT, self.tile());
        let part = element::<E>(own, (ptx::lane() * (I::COUNT - 1)).into());
        for ahead in [1, 2] {
            if (ahead == 2 || number == 0) && number + ahead * tile < self.unit_items {
                ptx::prefetch_l2(element::<E>(part, (ahead * tile).into()));
            }
        }
    }

    pub unsafe fn read_uniform(&mut self, instruction: Instruction) {
        let (array, position) = (self.argument(instruction.b), self.uniform(instruction));
        let is_wanted = ptx::any(self.active).into();
        let word = match I::IS_WIDE && instruction.has_flag() {
            true => u64::load_nc_or(element::<u64>(array, position), is_wanted, 0),
            false => u32::load_nc_or(element::<u32>(array, position), is_wanted, 0),
        };
        I::splat(word).to_accumulator();
    }

    pub unsafe fn write<E: GlobalAccess>(&mut self, instruction: Instruction) {
        let (argument, positions) = (self.code.take().b, self.b(instruction));
        let array = self.argument(argument);
        let values = I::accumulator();
        I::for_each(|j| {
            E::store(element::<E>(array, positions.get(j)), values.get(j), self.active & 1 << j);
        });
    }

    pub unsafe fn update(&mut self, instruction: Instruction) {
        let (c, mut positions) = (self.code.take(), self.b(instruction));
        let (array, words) = (self.argument(c.b), 1 + u64::from(instruction.has_flag()));
        let (mut active, mut values) = (self.active, I::accumulator());
        for _ in 0..ptx::opaque(I::COUNT) {
            let at = element::<u32>(array, positions.get(0).wrapping_mul(words));
            let old = if active & 1 != 0 {
                atomic::update_by(c.get(BitField::HANDLER), at, values.get(0))
            } else {
                0
            };
            (values, positions, active) =
                (values.shift_in([old]), positions.shift_in([0]), active >> 1);
        }
        ptx::sync_warp();
        values.to_accumulator();
        I::forget_x_and_y();
    }

    pub unsafe fn locate(&mut self, instruction: Instruction) {
        let (array, words) = (self.argument(instruction.b), 1 + u64::from(instruction.has_flag()));
        let positions = I::accumulator();
        I::each(|j| element::<u32>(array, positions.get(j).wrapping_mul(words))).to_accumulator();
    }

    pub unsafe fn exchange(&mut self, instruction: Instruction) {
        let (mut addresses, mut values) = (I::accumulator(), self.b(instruction));
        let ((mut expected, compares), mut active) = (self.c(), self.active);
        for _ in 0..ptx::opaque(I::COUNT) {
            let operands = (addresses.get(0), values.get(0), expected.get(0));
            let old = match active & 1 {
                0 => 0,
                _ => atomic::exchange_by(
                    instruction.has_flag(),
                    compares,
                    operands.0,
                    operands.1,
                    operands.2,
                ),
            };
            (addresses, values) = (addresses.shift_in([0]), values.shift_in([old]));
            (expected, active) = (expected.shift_in([0]), active >> 1);
        }
        ptx::sync_warp();
        values.to_accumulator();
        I::forget_x_and_y();
    }

    pub unsafe fn read_private(&mut self, row: u32) {
        let (first, positions) = (self.private(row), I::accumulator());
        I::each(|j| {
            I::Word::load_or(Self::item_in(first, positions.get(j), j), self.active & 1 << j, 0)
        })
        .to_accumulator();
    }

    pub unsafe fn write_private(&mut self, instruction: Instruction) {
        let (row, positions) = (self.code.take().b, self.b(instruction));
        self.store_private(self.private(row), positions, I::accumulator());
    }

    pub unsafe fn clear(&mut self, rows: u32) {
        let first_row = self.code.take().b;
        let first = self.private(first_row);
        for row in 0..rows {
            self.store_private(first, I::splat(row.into()), I::splat(0));
        }
    }

    unsafe fn store_private(&self, first: u64, positions: I, values: I) {
        I::for_each(|j| {
            I::Word::store(
                Self::item_in(first, positions.get(j), j),
                values.get(j),
                self.active & 1 << j,
            )
        });
    }

    /// The address of this thread's first item, in a row that holds an element of a private array.
    unsafe fn private(&self, row: u32) -> u64 {
        element::<I::Word>(self.row(row), ptx::lane().into())
    }

    fn item_in(first: u64, position: u64, j: u32) -> u64 {
        element::<I::Word>(
            first + u64::from(position as u32) * u64::from(SLOT_BYTES),
            (WARP * j).into(),
        )
    }
}
