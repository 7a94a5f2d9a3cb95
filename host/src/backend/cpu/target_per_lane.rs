//! Reductions along a slow axis, such as the sums of a matrix's columns.
//!
//! The usual tile would run down one column, and use a few bytes of each cache line. Here a unit's
//! items are numbered with the axes that pick the targets lowest. So a tile is some **rows**, each with
//! a lane for every target of the unit, and whole rows are combined pairwise.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use gpuvm_asm::plan::{Plan, Stage};
use gpuvm_kernel::grid::{Counter, Grid, ceil_log2};

use super::column::{CHUNK, Tile, TileColumn};
use super::vector_op::TileReduction;
use crate::backend::strides;

/// Each takes a row of memory for every level of its tree.
const MAX_REDUCTIONS: usize = 16;
/// Keeps the numbers of units, and of the items in one, well within 32 bits.
const MAX_BITS: u32 = 30;

/// If the stage suits this, how many of its axes pick its targets.
pub fn kept_axes(plan: &Plan, stage: &Stage) -> Option<usize> {
    // With a loop, an item that never ends could keep a lower one from running, and trapping.
    let suits = stage.reductions.len() <= MAX_REDUCTIONS && !plan.traits(&stage.code).has_loops;
    suits.then(|| strides::target_axes(plan, stage))?
}

/// The size of a unit, in rows and lanes.
#[derive(Clone, Copy)]
pub struct Rows {
    lane_bits: u32,
    levels: u32,
}

impl Rows {
    /// A grid of about so many `units`, and their rows, unless those would not fill a chunk.
    pub fn cut(
        counters: &[Counter],
        kept: usize,
        tile_bits: u32,
        units: u32,
    ) -> Option<(Grid, Self)> {
        let mut grid = Grid { rank: counters.len() as u32, ..Grid::default() };
        let axes = &mut grid.axes[..counters.len()];
        let mut grow = |range: std::ops::Range<usize>, most: u32| {
            range.rev().fold(0, |taken, at| {
                axes[at].counter = counters[at];
                axes[at].bits = ceil_log2(counters[at].count).min(most - taken);
                taken + axes[at].bits
            })
        };
        let items: u64 = counters.iter().map(|counter| counter.count).product();
        let unit_bits = ceil_log2(items.div_ceil(units.max(1).into())).clamp(tile_bits, MAX_BITS);
        let lane_bits = grow(0..kept, tile_bits);
        let levels = grow(kept..counters.len(), unit_bits - lane_bits);
        let mut units = 1u64;
        for axis in axes.iter_mut().rev() {
            (axis.shift, axis.unit_stride) = (grid.unit_bits, units as u32);
            let along = axis.counter.count.div_ceil(1 << axis.bits);
            units = units.checked_mul(along).filter(|&units| units <= 1 << MAX_BITS)?;
            (axis.units, grid.unit_bits) = (along as u32, grid.unit_bits + axis.bits);
        }
        grid.units = units as u32;
        (1 << lane_bits >= CHUNK).then_some((grid, Self { lane_bits, levels }))
    }

    /// `grid`, with its items numbered row by row. A fold needs the usual order.
    pub fn renumber(self, mut grid: Grid, kept: usize) -> Grid {
        let (targets, others) = grid.axes[..grid.rank as usize].split_at_mut(kept);
        targets.iter_mut().for_each(|axis| axis.shift -= self.levels);
        others.iter_mut().for_each(|axis| axis.shift += self.lane_bits);
        grid
    }

    fn chunks(self) -> usize {
        (1 << self.lane_bits) / CHUNK
    }

    /// The cache lines of one reduction's stack, which has a row of 64-bit values for each level.
    pub fn stack_lines(self) -> usize {
        2 * self.chunks() * (self.levels as usize + 1)
    }

    /// Combines the tile that starts at item `number` of `unit`, whose totals are in `column`, with
    /// those before it. The reduction's stack starts at the tile's line `stack`.
    pub fn reduce(
        self,
        tile: &mut Tile,
        (total, column): (&TileReduction, TileColumn),
        (unit, number): (u32, u32),
        stack: usize,
        partials: &[AtomicU64],
    ) {
        let (chunks, width) = (tile.chunks, self.chunks());
        let subtree = |level: u32| total.column.at_line(stack + 2 * width * level as usize);
        let (first, rows) = (number >> self.lane_bits, (chunks / width) as u32);
        tile.chunks = width;
        for row in first..first + rows {
            // The row ends as many subtrees as its number ends in ones.
            let level = row.trailing_ones();
            let mut value = column.after((row - first) as usize * width);
            if level == 0 {
                (total.copy)(tile.view(), &[value; 3], subtree(0));
            }
            for below in 0..level {
                (total.apply)(tile.view(), &[subtree(below), value, value], subtree(level));
                value = subtree(level);
            }
        }
        if first + rows == 1 << self.levels {
            let view = tile.view();
            let totals = (0..width).flat_map(|chunk| view.words(subtree(self.levels), chunk));
            let partials = &partials[(unit as usize) << self.lane_bits..];
            partials.iter().zip(totals).for_each(|(partial, total)| partial.store(total, Relaxed));
        }
        tile.chunks = chunks;
    }
}
