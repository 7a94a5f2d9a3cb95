//! Execution masks: which of a tile's items are active, and the label at which each other one waits
//! to rejoin them. Each function that changes the masks returns the number of active items.

use gpuvm_kernel::Bits;
use gpuvm_kernel::grid::Axis;

use super::column::{CHUNK, TileColumn, TileView, any, each};

#[derive(Clone, Copy)]
pub struct Masks {
    /// A `bool` for each item.
    pub active: TileColumn,
    /// The label at which each item waits, or 0. One that has trapped neither runs nor waits.
    pub waiting: TileColumn,
}

/// Adds a chunk's active items to a count for each lane.
#[inline(always)]
fn tally(counts: &mut [u32; CHUNK], active: [u32; CHUNK]) {
    *counts = each(|i| counts[i].wrapping_add(active[i]));
}

vectorised! {
    /// Sets the counter for `axis`, and deactivates the items that lie outside the stage along it.
    /// The tile begins at item `number` of `unit`.
    pub fn enter<W: Bits>(
        mut tile: TileView,
        active: TileColumn,
        counter: TileColumn,
        axis: &Axis,
        unit: u32,
        number: u32,
    ) -> u32 {
        let (axis, origin) = (*axis, axis.origin(unit));
        let (first, extent) = (axis.counter.start.wrapping_add(origin), axis.extent(origin));
        let mut counts = [0; CHUNK];
        for chunk in 0..tile.chunks {
            let offsets = each(|i| axis.offset(number + (chunk * CHUNK + i) as u32));
            tile.set(counter, chunk, each(|i| W::from_word(first.wrapping_add(offsets[i].into()))));
            let before = tile.get::<u32>(active, chunk);
            let after = each(|i| before[i] & u32::from(offsets[i] < extent));
            tile.set(active, chunk, after);
            tally(&mut counts, after);
        }
        counts.iter().sum()
    }

    /// As [`enter`], for a tile that lies wholly inside the stage.
    pub fn count<W: Bits>(mut tile: TileView, counter: TileColumn, axis: &Axis, unit: u32, number: u32) {
        let (axis, first) = (*axis, axis.counter.start.wrapping_add(axis.origin(unit)));
        // The numbers of a chunk's first item and of its lanes have no bit in common.
        let lanes = each(|i| W::from_word(first.wrapping_add(axis.offset(i as u32).into())));
        for chunk in 0..tile.chunks {
            let offset = u64::from(axis.offset(number + (chunk * CHUNK) as u32));
            tile.set(counter, chunk, each(|i| W::from_word(lanes[i].to_word().wrapping_add(offset))));
        }
    }

    /// Makes the active items whose `condition` equals `when` wait at `label`.
    pub fn branch(mut tile: TileView, masks: Masks, condition: TileColumn, when: bool, label: u32) -> u32 {
        let mut counts = [0; CHUNK];
        for chunk in 0..tile.chunks {
            let [active, waiting] = [masks.active, masks.waiting].map(|c| tile.get::<u32>(c, chunk));
            let condition = tile.get::<u32>(condition, chunk);
            let leaves = each(|i| active[i] & u32::from((condition[i] != 0) == when));
            let stays = each(|i| active[i] ^ leaves[i]);
            tile.set(masks.waiting, chunk, each(|i| waiting[i] | label & leaves[i].wrapping_neg()));
            tile.set(masks.active, chunk, stays);
            tally(&mut counts, stays);
        }
        counts.iter().sum()
    }

    /// Wakes the items that wait at `label`.
    pub fn rejoin(mut tile: TileView, masks: Masks, label: u32) -> u32 {
        let mut counts = [0; CHUNK];
        for chunk in 0..tile.chunks {
            let [active, waiting] = [masks.active, masks.waiting].map(|c| tile.get::<u32>(c, chunk));
            let active = each(|i| active[i] | u32::from(waiting[i] == label));
            tile.set(masks.waiting, chunk, each(|i| if waiting[i] == label { 0 } else { waiting[i] }));
            tile.set(masks.active, chunk, active);
            tally(&mut counts, active);
        }
        counts.iter().sum()
    }

    /// Whether any active item's `index` is not below its `size`.
    pub fn any_outside<W: Bits>(tile: TileView, active: TileColumn, index: TileColumn, size: TileColumn) -> bool {
        for chunk in 0..tile.chunks {
            let [active, size] = [active, size].map(|column| tile.get::<u32>(column, chunk));
            let index = tile.get::<W>(index, chunk);
            let outside = each(|i| active[i] & u32::from(index[i].to_word() >= size[i].into()));
            if any(|i| outside[i] != 0) {
                return true;
            }
        }
        false
    }
}
