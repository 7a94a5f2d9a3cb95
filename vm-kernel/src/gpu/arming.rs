//! How the conductor makes a stage's frames ready, as the host does for a launch of its own.

use core::ptr;

use super::conductor::Conductor;
use crate::grid::{Axis, Grid, MAX_ITEMS};
use crate::launch::{FoldFrame, Frame};
use crate::reduction::Subscript;
use crate::score::{Cue, NONE, Need, Range, Reducer, TargetAxis};

pub enum Arming {
    Armed,
    /// The stage has no items.
    Empty,
    /// It needs a larger launch or more memory, which only the host can give.
    NoRoom,
}

impl Conductor {
    #[inline(always)]
    pub unsafe fn arm(self, cue: &mut Cue) -> Arming {
        for watched in self.each(cue.watched) {
            let word = *self.word((*watched).slot as u32);
            cue.is_laid_out &= u32::from(word == (*watched).word);
            (*watched).word = word;
        }
        if cue.is_laid_out == 0 && !self.lay_out(cue) {
            return Arming::NoRoom;
        }
        cue.is_laid_out = 1;
        if cue.units == 0 {
            return Arming::Empty;
        }
        for fill in self.each(cue.fills) {
            *self.at((*fill).to) = (*self.word((*fill).from)).wrapping_add((*fill).addend);
        }
        self.set_armed(cue, true);
        Arming::Armed
    }

    /// A kernel whose frame has no units, or no targets, returns at once.
    #[inline(always)]
    pub unsafe fn set_armed(self, cue: &mut Cue, is_armed: bool) {
        cue.is_armed = is_armed.into();
        let units = if is_armed { cue.units } else { 0 };
        (*self.at(cue.frame)).grid.units = units;
        if cue.batch.0 != 0 {
            let batch = self.at(cue.batch);
            ((*batch).units, (*batch).next_unit) = (units, cue.warps);
        }
        for reducer in self.each(cue.reducers) {
            let targets = if is_armed { (*reducer).targets } else { 0 };
            (*self.at((*reducer).frame)).fold.targets.count = targets;
        }
    }

    /// Cuts the grid and finds the targets, and says whether there is room for them.
    #[inline(always)]
    unsafe fn lay_out(self, cue: &mut Cue) -> bool {
        let Frame { grid, interpreter, .. } = &mut *self.at(cue.frame);
        let mut items = 1u64;
        for (axis, range) in grid.axes.iter_mut().zip(self.each(cue.ranges)) {
            let range @ Range { start, end, .. } = *range;
            axis.counter = range.counter(*self.word(start), *self.word(end));
            items = items.saturating_mul(axis.counter.count);
        }
        (cue.units, grid.rank) = (0, cue.ranges.len);
        if !(1..=MAX_ITEMS).contains(&items) {
            return items == 0;
        }
        cue.cutter.recut(grid);
        interpreter.fit(grid, cue.cutter.cut(), 0);

        let mut need = Need { units: grid.units, partials: 0 };
        for reducer in self.each(cue.reducers) {
            let frame = &mut *self.at((*reducer).frame);
            frame.partials = cue.partials + 8 * u64::from(need.partials);
            self.lay_out_fold(&mut *reducer, frame, grid);
            need = need.with(&frame.fold);
        }
        cue.units = core::mem::take(&mut grid.units);
        let fits = need.fits(cue.room);
        cue.need = if fits { cue.need.max(need) } else { cue.need };
        fits
    }

    unsafe fn lay_out_fold(self, reducer: &mut Reducer, frame: &mut FoldFrame, grid: &Grid) {
        let FoldFrame { fold, tree, partials, .. } = frame;
        // Any plainer copy would go byte by byte.
        for (to, from) in fold.grid.axes.iter_mut().zip(grid.axes()) {
            let (to, from) = (ptr::from_mut(to).cast::<u64>(), ptr::from_ref(from).cast::<u64>());
            let words: [u64; size_of::<Axis>() / 8] = core::array::from_fn(|at| *from.add(at));
            words.iter().enumerate().for_each(|(at, &word)| to.add(at).write_volatile(word));
        }
        (fold.grid.rank, fold.grid.gang_bits) = (grid.rank, grid.gang_bits);
        (fold.grid.units, fold.grid.unit_bits) = (grid.units, grid.unit_bits);
        let subscripts = self.each(reducer.axes).map(|axis| match *axis {
            TargetAxis { counter: NONE, slot, size } => (Subscript::Fixed(*self.word(slot)), size),
            TargetAxis { counter, size, .. } => (Subscript::Counter(counter as usize), size),
        });
        fold.targets.find(|axis| grid.axes[axis].counter, subscripts);
        tree.fit(fold);
        reducer.targets = core::mem::take(&mut fold.targets.count);
        *self.word(reducer.slots) = *partials;
        *self.word(reducer.slots + 1) = fold.levels_in_unit().into();
    }
}
