//! The handlers that reduce a tile's totals, in the order that [`crate::reduction`] gives.

use super::interpreter::Warp;
use super::items::Items;
use super::memory::GlobalAccess;
use super::ptx;
use crate::Bits;
use crate::encoding::{SLOT_BYTES, tile_bits};
use crate::isa::Operation;
use crate::launch::WARP;
use crate::reduction::Stack;

const _: () = assert!(size_of::<Stack>() <= SLOT_BYTES as usize);

/// In these handlers, `argument` is the number of the argument that holds the partials' address.
/// The next two arguments hold the levels within a unit, and the identity.
impl<I: Items> Warp<'_, I> {
    /// Reduces the accumulator. A tile with several partials leaves each in its first item, for
    /// [`write_partials`](Self::write_partials).
    #[inline(always)]
    pub unsafe fn total<O: Operation>(&mut self, argument: u32, first_stack: u32) {
        let (levels, tile_bits) = (self.short_argument(argument + 1), tile_bits(I::IS_WIDE));
        if ptx::any(self.active ^ I::ALL) {
            let identity = I::splat(self.argument(argument + 2));
            I::accumulator().blend(self.active, identity).to_accumulator();
        }
        if levels < tile_bits {
            return within_tile::<O, I>(I::accumulator(), levels).to_accumulator();
        }
        self.code.take();
        let total = full_tile::<O, I>(I::accumulator());
        // Every thread does the same from here on, which is cheaper than branching apart.
        let (number, prelude_mask) = (self.tile(), ptx::opaque(self.prelude_mask));
        let stack_index = (number & prelude_mask).unbounded_shr(prelude_mask.trailing_zeros());
        let stack =
            core::ptr::with_exposed_provenance_mut(self.row(first_stack + stack_index) as usize);
        let tile = (number >> tile_bits).into();
        if let Some(total) = Stack::push(&mut *stack, tile, levels - tile_bits, total, combine::<O>)
        {
            u64::store(self.partial(argument, levels, number), total, (ptx::lane() == 0).into());
        }
    }

    pub unsafe fn write_partials(&self, argument: u32) {
        let (levels, totals) = (self.short_argument(argument + 1), I::accumulator());
        let (first, number) = (self.partial(argument, levels, 0), self.number(0));
        I::for_each(|j| {
            let number = number + WARP * j;
            let is_first = number & ((1 << levels) - 1) == 0;
            u64::store(first + 8 * u64::from(number >> levels), totals.get(j), is_first.into());
        });
    }

    /// The address of the partial that the item with this number belongs to.
    unsafe fn partial(&self, argument: u32, levels: u32, number: u32) -> u64 {
        let before = u64::from(ptx::opaque(self.unit)) * u64::from(self.unit_items >> levels);
        self.argument(argument) + 8 * (before + u64::from(number >> levels))
    }
}

fn combine<O: Operation>(a: u64, b: u64) -> u64 {
    O::apply_words(a, b, 0)
}

/// `own`, combined with the `sent` of the lane that differs from this one in bit `level`.
unsafe fn with_lane<O: Operation>(own: u64, sent: u64, level: u32) -> u64 {
    let is_wide = const { O::Output::TYPE.unwrap().is_wide() };
    combine::<O>(own, ptx::by_halves(sent, is_wide, |half| ptx::shuffle_xor(half, 1 << level)))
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

/// Reduces a whole tile. At each of the first levels, two lanes exchange half of their remaining
/// items, so each shuffle serves two items. A lane's low bits then say which item's total it holds.
#[inline(always)]
unsafe fn full_tile<O: Operation, I: Items>(mut totals: I) -> u64 {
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
