//! The handlers that reduce a tile's totals, in the order that [`crate::reduction`] gives.

use core::mem::offset_of;

use super::interpreter::Warp;
use super::items::Items;
use super::memory::Stored;
use super::ptx;
use crate::Bits;
use crate::isa::Operation;
use crate::launch::{Frame, WARP};
use crate::reduction::Stack;
use crate::stream::{SLOT_BYTES, tile_bits};

const _: () = assert!(size_of::<Stack>() <= SLOT_BYTES as usize);

/// `argument`, in both, is the number of the partials' address. The next gives the levels in a unit.
impl<I: Items> Warp<'_, I> {
    /// Leaves the total of each subtree in the first item of its last tile.
    #[inline(always)]
    pub unsafe fn total<O: Operation>(&mut self, argument: u32, stack_row: u32) {
        let (levels, tile_bits) = (self.argument(argument + 1) as u32, tile_bits(I::IS_WIDE));
        let is_wide = const { O::Output::TYPE.unwrap().is_wide() };
        let combine = |a, b| O::apply_words(a, b, 0);
        let mut totals = I::accumulator();

        // Neighbours are in other lanes for the first five levels, and then in this thread.
        for level in 0..ptx::opaque(levels.min(WARP.ilog2())) {
            let neighbour =
                |word| ptx::by_halves(word, is_wide, |half| ptx::from_neighbour(half, 1 << level));
            totals = I::each(|j| combine(totals.get(j), neighbour(totals.get(j))));
        }
        for step in [1, 2, 4] {
            totals = I::each(|j| match j % (2 * step) {
                0 if step < I::COUNT && (WARP * step).ilog2() < levels => {
                    combine(totals.get(j), totals.get(j + step))
                }
                _ => totals.get(j),
            });
        }

        let mut first = totals.get(0);
        if levels > tile_bits && ptx::lane() == 0 {
            let stack =
                &mut *core::ptr::with_exposed_provenance_mut::<Stack>(self.row(stack_row) as usize);
            first = stack
                .push((self.tile >> tile_bits).into(), levels - tile_bits, first, combine)
                .unwrap_or(0);
        }
        ptx::reconverge();
        I::each(|j| if j == 0 { first } else { totals.get(j) }).to_accumulator();
    }

    pub unsafe fn write_partials(&self, argument: u32) {
        let (partials, levels) = (self.argument(argument), self.argument(argument + 1) as u32);
        let unit_bits = (self.frame_word(offset_of!(Frame, grid.units)) >> 32) as u32;
        let unit = partials + 8 * (u64::from(self.unit) << (unit_bits - levels));
        let subtree = (1 << levels) - 1;
        let last_tile = subtree & !(WARP * I::COUNT - 1);
        let (totals, first) = (I::accumulator(), self.number(0));
        I::for_each(|j| {
            let number = first + WARP * j;
            u64::store(
                unit + 8 * u64::from(number >> levels),
                totals.get(j),
                (number & subtree == last_tile).into(),
            );
        });
    }
}
