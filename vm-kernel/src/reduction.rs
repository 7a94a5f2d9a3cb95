//! The one order in which a reduction combines its items' totals: neighbours, level by level, over
//! the innermost axis first.
//!
//! An item that does not exist gives the combiner's identity, which is the same as carrying an odd
//! last value. Any aligned run of 2^n numbers is then a whole subtree, and the work splits in
//! three: a tier combines the totals within a tile, a [`Stack`] combines the tiles of a unit into
//! **partials**, and a [`Fold`] combines the partials of each target.

use core::mem::MaybeUninit;

use crate::grid::{Grid, MAX_AXES, ceil_log2};

/// Combines values pairwise as they arrive, holding one for each level.
#[repr(C)]
pub struct Stack([MaybeUninit<u64>; 64]);

impl Default for Stack {
    fn default() -> Self {
        // Zeroing it would be most of the work of a GPU thread that folds a few values.
        Self([MaybeUninit::uninit(); 64])
    }
}

impl Stack {
    /// Takes value number `index` of a tree with `levels` levels. After the last, gives the total.
    ///
    /// # Safety
    /// The tree's earlier values must have been pushed, in order.
    #[inline(always)]
    pub unsafe fn push(
        &mut self,
        index: u64,
        levels: u32,
        mut value: u64,
        combine: impl Fn(u64, u64) -> u64,
    ) -> Option<u64> {
        for level in 0..levels {
            let waiting = &mut self.0[level as usize % 64];
            if index >> level & 1 == 0 {
                waiting.write(value);
                return None;
            }
            // SAFETY: values come in order, so the one whose index has this bit clear came earlier,
            // and left its subtree's total here.
            value = combine(unsafe { waiting.assume_init() }, value);
        }
        Some(value)
    }
}

/// The elements that a reduction writes.
#[derive(Clone, Copy, Debug, Default)]
#[repr(C)]
pub struct Targets {
    /// How many of the stage's first axes pick a target.
    pub kept: u64,
    /// How many targets lie inside the array. An item that tried any other has trapped.
    pub count: u64,
    pub spans: [Span; MAX_AXES],
    /// The position in the array of the first target.
    pub position: u64,
}

/// The part of a kept axis whose targets lie inside the array.
#[derive(Clone, Copy, Debug, Default)]
#[repr(C)]
pub struct Span {
    /// Counted from the axis's start.
    pub first: u64,
    pub count: u64,
    /// Elements between one target and the next.
    pub stride: u64,
}

/// The last part of a reduction, over partials that lie unit after unit.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Fold {
    pub grid: Grid,
    pub targets: Targets,
    pub identity: u64,
}

impl Fold {
    /// The levels of the reduction that happen inside a unit.
    pub fn levels_in_unit(&self) -> u32 {
        self.grid.axes().iter().skip(self.kept()).map(|axis| axis.bits).sum()
    }

    pub fn partial_count(&self) -> u64 {
        u64::from(self.grid.units) << (self.grid.unit_bits - self.levels_in_unit())
    }

    /// The levels of the tree over one target's partials.
    pub fn levels(&self) -> u32 {
        self.grid.axes().iter().skip(self.kept()).map(|axis| ceil_log2(axis.units.into())).sum()
    }

    /// A target's first partial, and its position in the array.
    pub fn locate(&self, mut target: u64) -> (u64, u64) {
        let (mut unit, mut number, mut position) = (0, 0, self.targets.position);
        for (axis, span) in self.grid.axes().iter().zip(&self.targets.spans).take(self.kept()).rev()
        {
            let along = target % span.count.max(1);
            target /= span.count.max(1);
            position += along * span.stride;
            let offset = span.first + along;
            unit += (offset >> axis.bits) * u64::from(axis.unit_stride);
            number += (offset & ((1 << axis.bits) - 1)) << axis.shift;
        }
        let number_in_unit = (unit << self.grid.unit_bits) + number;
        (number_in_unit >> self.levels_in_unit(), position)
    }

    /// The total of subtree number `subtree`, of `levels` levels, of the target whose partials
    /// begin at `first`.
    #[inline(always)]
    pub fn total(
        &self,
        first: u64,
        subtree: u64,
        levels: u32,
        partial: impl Fn(u64) -> u64,
        combine: impl Fn(u64, u64) -> u64,
    ) -> u64 {
        let mut stack = Stack::default();
        let (mut total, partial_bits) = (None, self.grid.unit_bits - self.levels_in_unit());
        for leaf in subtree << levels..(subtree + 1) << levels {
            let value = self
                .unit_of(leaf)
                .map_or(self.identity, |unit| partial(first + (unit << partial_bits)));
            // SAFETY: the leaves go in order, from the subtree's first.
            total = unsafe { stack.push(leaf, levels, value, &combine) };
        }
        total.unwrap_or(self.identity)
    }

    /// How many units after the target's first a leaf's unit comes, unless the leaf is padding.
    #[inline(always)]
    fn unit_of(&self, mut leaf: u64) -> Option<u64> {
        let mut unit = 0;
        for axis in self.grid.axes().iter().skip(self.kept()).rev() {
            let bits = ceil_log2(axis.units.into());
            let along = leaf & ((1 << bits) - 1);
            if along >= axis.units.into() {
                return None;
            }
            unit += along * u64::from(axis.unit_stride);
            leaf >>= bits;
        }
        Some(unit)
    }

    fn kept(&self) -> usize {
        self.targets.kept as usize
    }
}
