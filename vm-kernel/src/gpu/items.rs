//! One value for each of a thread's items, held in registers.
//!
//! A thread has several items so that they share the cost of decoding an instruction. Its item `j`
//! is number `32 * j + lane` of the tile, so the warp's accesses to an array fall side by side.

use core::arch::asm;

use super::memory::GlobalAccess;
use super::ptx;
use crate::encoding::SLOT_BYTES;

/// A thread's part of a slot is 16 bytes in each half, which makes both accesses 128 bits wide and
/// free of bank conflicts.
pub const LANE_BYTES: u32 = 16;

/// The registers beside the accumulator.
pub const X: u32 = 1;
pub const Y: u32 = 2;

pub trait Items: Copy {
    type Word: GlobalAccess;
    const COUNT: u32;
    const IS_WIDE: bool;
    /// The mask of all the items.
    const ALL: u32 = (1 << Self::COUNT) - 1;

    /// Written out for each item, so that no array is ever indexed at run time.
    fn each(word: impl FnMut(u32) -> u64) -> Self;
    fn get(&self, j: u32) -> u64;

    /// Declares the accumulator, `X` and `Y`, once in a kernel. They are PTX registers that LLVM
    /// does not see: as Rust variables that hundreds of handlers assign, they would be copied on
    /// every dispatch.
    unsafe fn declare_registers();
    unsafe fn register<const NUMBER: u32>() -> Self;
    unsafe fn to_register<const NUMBER: u32>(self);

    unsafe fn accumulator() -> Self {
        Self::register::<0>()
    }

    unsafe fn to_accumulator(self) {
        self.to_register::<0>();
    }

    /// Ends a handler that makes calls, by marking `X` and `Y` dead. Only half of a thread's
    /// registers survive a call, so if they were live, `ptxas` would spill the warp's state in
    /// every handler.
    unsafe fn forget_x_and_y() {
        Self::splat(0).to_register::<X>();
        Self::splat(0).to_register::<Y>();
    }

    unsafe fn from_slot(at: u32) -> Self;
    unsafe fn to_slot(self, at: u32);
    unsafe fn from_row(at: u64) -> Self;
    unsafe fn to_row(self, at: u64);

    fn splat(word: u64) -> Self {
        Self::each(|_| word)
    }

    fn for_each(mut visit: impl FnMut(u32)) {
        Self::each(|j| {
            visit(j);
            0
        });
    }

    /// Bit `j` says whether `test` holds for item `j`.
    fn mask(test: impl Fn(u32) -> bool) -> u32 {
        let mut mask = 0;
        Self::for_each(|j| mask |= u32::from(test(j)) << j);
        mask
    }

    /// The mask of items that are true. Only a `bool`'s lowest bit counts, so one shift takes each.
    fn truths(self) -> u32 {
        let mut mask = 0;
        Self::for_each(|j| mask = ptx::shift_in(mask, self.get(j) as u32));
        mask >> (u32::BITS - Self::COUNT)
    }

    /// The value of an item that is chosen at run time.
    fn pick(self, chosen: u32) -> u64 {
        let mut word = 0;
        Self::for_each(|j| word = if j == chosen { self.get(j) } else { word });
        word
    }

    /// `self` for the items in `mask`, and `other` for the rest.
    fn blend(self, mask: u32, other: Self) -> Self {
        Self::each(|j| if mask & 1 << j != 0 { self.get(j) } else { other.get(j) })
    }

    /// Drops the first `N` items, and appends `last`.
    fn shift_in<const N: usize>(self, last: [u64; N]) -> Self {
        Self::each(|j| {
            if j + (N as u32) < Self::COUNT { self.get(j + N as u32) } else { last[j as usize % N] }
        })
    }
}

macro_rules! items {
    ($word:ident $count:literal, $class:ident $bits:literal $vector:literal $registers:literal, [$($low:literal)+] [$($high:literal)+]) => {
        impl Items for [$word; $count] {
            type Word = $word;
            const COUNT: u32 = $count;
            const IS_WIDE: bool = $word::BITS == 64;

            #[inline(always)]
            fn each(mut word: impl FnMut(u32) -> u64) -> Self {
                [$(word($low) as $word,)+ $(word($high) as $word,)+]
            }

            fn get(&self, j: u32) -> u64 {
                self[j as usize].into()
            }

            unsafe fn declare_registers() {
                asm!(concat!(".reg ", $bits, " %held<{}>;"), const 3 * $count, options(nostack, nomem));
            }

            unsafe fn register<const NUMBER: u32>() -> Self {
                let mut items = Self::default();
                items!(@each "{0}, %held{1}" out $class $bits items NUMBER * $count, $($low)+ $($high)+);
                items
            }

            unsafe fn to_register<const NUMBER: u32>(self) {
                items!(@each "%held{1}, {0}" in $class $bits self NUMBER * $count, $($low)+ $($high)+);
            }

            items!(@space from_slot to_slot "shared" reg32 u32, $class $vector $registers, [$($low)+] [$($high)+]);
            items!(@space from_row to_row "global" reg64 u64, $class $vector $registers, [$($low)+] [$($high)+]);
        }
    };
    (@each $operands:literal $way:tt $class:ident $bits:literal $items:tt $first:expr, $($j:literal)+) => {
        $(asm!(concat!("mov", $bits, " ", $operands, ";"), $way($class) $items[$j], const $first + $j, options(nostack, nomem));)+
    };
    (@space $from:ident $to:ident $space:literal $at_class:ident $address:ty,
     $class:ident $vector:literal $registers:literal, $([$($j:literal)+])+) => {
        unsafe fn $from(at: $address) -> Self {
            let mut items = Self::default();
            $(asm!(
                concat!("ld.", $space, $vector, $registers, ", [{at}+{half}];"),
                $(out($class) items[$j],)+
                at = in($at_class) at,
                half = const [$($j),+][0] * SLOT_BYTES / Self::COUNT,
                options(nostack, readonly),
            );)+
            items
        }

        unsafe fn $to(self, at: $address) {
            $(asm!(
                concat!("st.", $space, $vector, "[{at}+{half}], ", $registers, ";"),
                $(in($class) self[$j],)+
                at = in($at_class) at,
                half = const [$($j),+][0] * SLOT_BYTES / Self::COUNT,
                options(nostack),
            );)+
        }
    };
}

items!(u32 8, reg32 ".b32" ".v4.b32 " "{{{}, {}, {}, {}}}", [0 1 2 3] [4 5 6 7]);
items!(u64 4, reg64 ".b64" ".v2.b64 " "{{{}, {}}}", [0 1] [2 3]);
