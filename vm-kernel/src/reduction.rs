//! The pairwise order in which every tier combines a reduction's totals: neighbours, level by
//! level, over the innermost axis first.
//!
//! An item that does not exist gives the combiner's identity, which is the same as carrying an odd
//! last value. Any aligned run of 2^n numbers is then a whole subtree, and the work splits in
//! three: a tier combines the totals within a tile, a [`Stack`] combines the tiles of a unit into
//! **partials**, and a [`Fold`] combines the partials of each target.

use core::mem::MaybeUninit;

use crate::grid::{Counter, Grid, MAX_AXES, ceil_log2};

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
    pub spans: [TargetSpan; MAX_AXES],
    /// The position in the array of the first target.
    pub position: u64,
}

/// The part of a kept axis whose targets lie inside the array.
#[derive(Clone, Copy, Debug, Default)]
#[repr(C)]
pub struct TargetSpan {
    /// Counted from the axis's start.
    pub first: u64,
    pub count: u64,
    /// Elements between one target and the next.
    pub stride: u64,
}

/// What indexes a reduction's target along one axis of its array.
#[derive(Clone, Copy)]
pub enum Subscript {
    /// The stage's counter with this number.
    Counter(usize),
    /// An integer, as a word. A negative one is then beyond any size.
    Fixed(u64),
}

impl Targets {
    /// Finds the targets that lie inside an array, given its subscript and size along each axis.
    pub fn find(
        &mut self,
        counter: impl Fn(usize) -> Counter,
        subscripts: impl DoubleEndedIterator<Item = (Subscript, u64)> + Clone,
    ) {
        let counted = subscripts.clone().filter_map(|(subscript, size)| match subscript {
            Subscript::Counter(axis) => Some((axis, size)),
            Subscript::Fixed(_) => None,
        });
        let kept = counted.clone().map(|(axis, _)| axis + 1).max().unwrap_or(0);
        for (axis, span) in self.spans[..kept].iter_mut().enumerate() {
            *span = TargetSpan { first: 0, count: counter(axis).count, stride: 0 };
        }
        for (axis, size) in counted {
            // An unsigned start that looks negative is as far outside as if it were.
            let (start, span) = (counter(axis).start as i64, &mut self.spans[axis]);
            let until = |index: i64| index.saturating_sub(start).max(0) as u64;
            let end = until(size as i64).min(span.first + span.count);
            (span.first, span.count) = (until(0), end.saturating_sub(until(0)));
        }
        let count = self.spans[..kept].iter().map(|span| span.count).product();
        (self.kept, self.count, self.position) = (kept as u64, count, 0);

        let mut stride = 1u64;
        for (subscript, size) in subscripts.rev() {
            let first = match subscript {
                Subscript::Counter(axis) => {
                    self.spans[axis].stride = self.spans[axis].stride.wrapping_add(stride);
                    counter(axis).start.wrapping_add(self.spans[axis].first)
                }
                Subscript::Fixed(word) => word,
            };
            self.count = if first < size { self.count } else { 0 };
            self.position = self.position.wrapping_add(first.wrapping_mul(stride));
            stride = stride.wrapping_mul(size);
        }
    }
}

/// The last step of a reduction, which combines the partials of each target. The partials lie in
/// the order of their units.
#[derive(Clone, Copy, Debug, Default)]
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
        u64::from(self.grid.blocks()) << (self.grid.unit_bits - self.levels_in_unit())
    }

    pub fn tree(&self) -> FoldTree {
        let mut tree = FoldTree::default();
        tree.fit(self);
        tree
    }

    /// A target's first partial, and its position in the array.
    pub fn locate(&self, mut target: u64) -> (u64, u64) {
        let (mut unit, mut number, mut position) = (0, 0, self.targets.position);
        if self.kept() == 0 {
            return (0, position);
        }
        for index in (0..self.kept().min(MAX_AXES)).rev() {
            let (axis, span) = (&self.grid.axes[index], &self.targets.spans[index]);
            // The outermost axis takes all that is left, which saves a slow division.
            let outer = if index == 0 { 0 } else { target / span.count.max(1) };
            let along = core::mem::replace(&mut target, outer) - outer * span.count;
            position += along * span.stride;
            let offset = span.first + along;
            unit += (offset >> axis.bits) * u64::from(axis.unit_stride);
            number += (offset & ((1 << axis.bits) - 1)) << axis.shift;
        }
        let number_in_unit = (unit << self.grid.unit_bits) + number;
        (number_in_unit >> self.levels_in_unit(), position)
    }

    fn kept(&self) -> usize {
        self.targets.kept as usize
    }
}

/// Maps the leaves of one target's pairwise tree to its partials. It has at most 30 levels.
#[derive(Clone, Copy, Debug, Default)]
#[repr(C)]
pub struct FoldTree {
    pub levels: u32,
    /// A unit has `1 << partial_bits` partials.
    partial_bits: u32,
    rank: u64,
    /// The axes that are reduced over, the innermost first. One with no padding is merged with the
    /// next.
    tree_axes: [TreeAxis; MAX_AXES],
}

#[derive(Clone, Copy, Debug, Default)]
#[repr(C)]
struct TreeAxis {
    levels: u32,
    units: u32,
}

impl FoldTree {
    /// The leaves that a GPU thread takes at a time.
    pub const LEAVES_PER_THREAD: usize = 4;

    pub fn fit(&mut self, fold: &Fold) {
        (self.levels, self.rank) = (0, 0);
        self.partial_bits = fold.grid.unit_bits - fold.levels_in_unit();
        if fold.grid.block_bits > 0 {
            let units = fold.grid.blocks();
            (self.levels, self.rank) = (ceil_log2(units.into()), 1);
            return self.tree_axes[0] = TreeAxis { levels: self.levels, units };
        }
        let mut open = TreeAxis { levels: 0, units: 1 };
        for (index, axis) in fold.grid.axes()[fold.kept()..].iter().enumerate().rev() {
            open.levels += ceil_log2(axis.units.into());
            open.units *= axis.units;
            if index == 0 || !open.units.is_power_of_two() {
                self.levels += open.levels;
                self.tree_axes[self.rank as usize] = open;
                (self.rank, open) = (self.rank + 1, TreeAxis { levels: 0, units: 1 });
            }
        }
    }

    /// The levels above those that one thread combines.
    pub fn thread_levels(&self) -> u32 {
        self.levels.saturating_sub(Self::LEAVES_PER_THREAD.ilog2())
    }

    /// For `N` leaves from `first`: how far each one's partial lies after the target's first, and
    /// whether it has one. The others are padding.
    #[inline(always)]
    pub fn partials<const N: usize>(&self, first: u32) -> [(u64, bool); N] {
        let leaf = |at: usize| first + at as u32;
        let mut found: [_; N] = core::array::from_fn(|at| (0, leaf(at) >> self.levels == 0));
        let (mut below, mut stride) = (0, 1);
        for index in 0..self.rank as u32 {
            let TreeAxis { levels, units } = self.tree_axes[index as usize];
            found = core::array::from_fn(|at| {
                let ((unit, exists), along) = (found[at], leaf(at) >> below & ((1 << levels) - 1));
                (unit + along * stride, exists & (along < units))
            });
            (below, stride) = (below + levels, stride * units);
        }
        found.map(|(unit, exists)| (u64::from(unit) << self.partial_bits, exists))
    }

    /// The total of the leaves, given each partial by its offset.
    pub fn total(
        &self,
        identity: u64,
        partial: impl Fn(u64) -> u64,
        combine: impl Fn(u64, u64) -> u64,
    ) -> u64 {
        let (mut stack, mut total) = (Stack::default(), None);
        for leaf in 0..1 << self.levels {
            let [(offset, exists)] = self.partials(leaf);
            let value = if exists { partial(offset) } else { identity };
            // SAFETY: the leaves go in order, from the first.
            total = unsafe { stack.push(leaf.into(), self.levels, value, &combine) };
        }
        total.unwrap_or(identity)
    }
}
