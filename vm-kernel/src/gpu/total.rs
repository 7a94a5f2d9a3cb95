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

/// `argument`, in both, is the number of the partials' address. The next two give the levels in a
/// unit, and the identity.
impl<I: Items> Warp<'_, I> {
    /// Leaves the total of each subtree in the first item of its last tile.
    #[inline(always)]
    pub unsafe fn total<O: Operation>(&mut self, argument: u32, first_stack: u32) {
        let (levels, tile_bits) = (self.argument(argument + 1) as u32, tile_bits(I::IS_WIDE));
        let totals = I::accumulator().blend(self.active, I::splat(self.argument(argument + 2)));
        if levels < tile_bits {
            return within_tile::<O, I>(totals, levels).to_accumulator();
        }
        let mut total = whole_tile::<O, I>(totals);
        if levels > tile_bits {
            // Every thread does the same here, which is cheaper than branching apart.
            let side = self.side_mask();
            let row =
                self.row(first_stack + (self.tile & side).unbounded_shr(side.trailing_zeros()));
            let stack = &mut *core::ptr::with_exposed_provenance_mut::<Stack>(row as usize);
            let tile = (self.tile >> tile_bits).into();
            total = stack.push(tile, levels - tile_bits, total, combine::<O>).unwrap_or(0);
        }
        I::each(|j| if j == 0 { total } else { totals.get(j) }).to_accumulator();
    }

    pub unsafe fn write_partials(&self, argument: u32) {
        let (partials, levels) = (self.argument(argument), self.argument(argument + 1) as u32);
        let subtree = (1 << levels) - 1;
        let last_tile = subtree & !(WARP * I::COUNT - 1);
        if self.tile & last_tile != last_tile {
            return;
        }
        let unit_bits = (self.frame_word(offset_of!(Frame, grid.units)) >> 32) as u32;
        let unit = partials + 8 * (u64::from(self.unit) << (unit_bits - levels));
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

fn combine<O: Operation>(a: u64, b: u64) -> u64 {
    O::apply_words(a, b, 0)
}

/// `own`, combined with the `sent` of the lane that differs from this one in bit `level`.
unsafe fn with_lane<O: Operation>(own: u64, sent: u64, level: u32) -> u64 {
    let is_wide = const { O::Output::TYPE.unwrap().is_wide() };
    combine::<O>(own, ptx::by_halves(sent, is_wide, |half| ptx::from_neighbour(half, 1 << level)))
}

/// Neighbours are in other lanes for the first five levels, and then in this thread.
#[inline(always)]
unsafe fn within_tile<O: Operation, I: Items>(mut totals: I, levels: u32) -> I {
    for level in 0..ptx::opaque(levels.min(WARP.ilog2())) {
        totals = I::each(|j| with_lane::<O>(totals.get(j), totals.get(j), level));
    }
    for step in [1, 2] {
        let is_needed = 2 * step < I::COUNT && (WARP * step).ilog2() < levels;
        totals = I::each(|j| match j % (2 * step) {
            0 if is_needed => combine::<O>(totals.get(j), totals.get(j + step)),
            _ => totals.get(j),
        });
    }
    totals
}

/// At each of the first levels, neighbouring lanes share out the items that they have left, so that
/// each shuffle serves two of them. The low bits of a lane then say which item's total it holds.
#[inline(always)]
unsafe fn whole_tile<O: Operation, I: Items>(mut totals: I) -> u64 {
    let (lane, item_levels) = (ptx::lane(), I::COUNT.ilog2());
    for level in [0, 1, 2] {
        let share = |even, odd| {
            let (kept, sent) = if lane & 1 << level == 0 { (even, odd) } else { (odd, even) };
            with_lane::<O>(kept, sent, level)
        };
        let pairs = I::COUNT >> (level + 1);
        totals = I::each(|j| {
            if j < pairs { share(totals.get(2 * j), totals.get(2 * j + 1)) } else { totals.get(j) }
        });
    }
    let levels = (item_levels..WARP.ilog2()).chain(0..item_levels);
    levels.fold(totals.get(0), |total, level| with_lane::<O>(total, total, level))
}
