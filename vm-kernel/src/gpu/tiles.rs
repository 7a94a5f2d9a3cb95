//! Loops over the tiles of a unit, and computes their items' counters.

use core::mem::offset_of;

use super::control::Stopped;
use super::interpreter::Warp;
use super::items::Items;
use super::ptx;
use crate::encoding::Instruction;
use crate::grid::{Axis, MAX_AXES};
use crate::launch::{Frame, WARP};

impl<I: Items> Warp<'_, I> {
    #[inline(always)]
    pub unsafe fn run_unit(&mut self) -> Result<(), Stopped> {
        let axis = self.axis(ptx::lane());
        let origin = axis.origin(self.unit);
        (self.first_counter, self.extent) =
            (axis.counter.start.wrapping_add(origin), axis.extent(origin));
        let overhangs = ptx::lane() < self.frame.grid.rank && self.extent >> axis.bits == 0;
        let overhanging_axes = ptx::ballot(overhangs.into());

        let mut start = offset_of!(Frame, interpreter.code);
        while self.tile < self.unit_items {
            self.tick()?;
            self.active = I::ALL;
            if overhanging_axes != 0 && !self.drop_items_outside(overhanging_axes) {
                start = offset_of!(Frame, interpreter.totals);
            }
            self.run(self.frame_word(start))?;

            // The tiles that share this run of the prelude come next. Once their bits are all ones,
            // a carry passes through them to the next tile that needs the prelude.
            let mask = ptx::opaque(self.prelude_mask);
            (self.tile, start) = match mask & !self.tile {
                0 => ((self.tile + WARP * I::COUNT) & !mask, offset_of!(Frame, interpreter.code)),
                _ => (
                    self.tile + (mask & mask.wrapping_neg()),
                    offset_of!(Frame, interpreter.after_prelude),
                ),
            };
        }
        Ok(())
    }

    /// Deactivates the items that lie outside the stage along any of the `axes`, a bit mask.
    /// Returns whether any item is left.
    unsafe fn drop_items_outside(&mut self, mut axes: u32) -> bool {
        while axes != 0 {
            let axis = axes.trailing_zeros();
            let (offsets, extent) = (self.offsets(axis), ptx::shuffle(self.extent, axis));
            self.active &= I::mask(|j| (offsets.get(j) as u32) < extent);
            axes &= axes - 1;
        }
        ptx::any(self.active)
    }

    pub unsafe fn counter(&self, instruction: Instruction) -> I {
        let (axis, bits) = (instruction.b, u64::MAX >> if instruction.has_flag() { 0 } else { 32 });
        let first = ptx::by_halves(self.first_counter, I::IS_WIDE, |half| ptx::shuffle(half, axis));
        let offsets = self.offsets(axis);
        I::each(|j| first.wrapping_add(offsets.get(j)) & bits)
    }

    /// The counter of an axis that is uniform within the tile.
    pub unsafe fn flat_counter(&self, axis: u32) -> u32 {
        let first = ptx::shuffle(self.first_counter as u32, axis);
        first.wrapping_add(self.axis(axis).offset(self.tile()))
    }

    /// An offset is a bit field of an item's number, so each bit of `j` adds a step of its own.
    unsafe fn offsets(&self, axis: u32) -> I {
        let axis = self.axis(axis);
        let step = |j: u32, bit: u32| if j & bit == 0 { 0 } else { axis.offset(WARP * bit) };
        let first = axis.offset(self.number(0));
        I::each(|j| (first + step(j, 1) + step(j, 2) + step(j, 4)).into())
    }

    fn axis(&self, number: u32) -> Axis {
        self.frame.grid.axes[number as usize % MAX_AXES]
    }

    /// `self.tile`, for handlers. LLVM would hoist whatever they make of it out of the loop, and
    /// spend a register on each.
    pub fn tile(&self) -> u32 {
        ptx::opaque(self.tile)
    }

    /// The number, in the unit, of this thread's item `j`.
    pub fn number(&self, j: u32) -> u32 {
        self.tile() + ptx::lane() + WARP * j
    }
}
