//! Cuts one run of a stage into **slices**, which may run on different tiers.
//!
//! A slice is a box of items that follow one another in row-major order: one value of each outer
//! loop variable, some values of the **split axis**, and all of the inner ones. So it is an ordinary
//! job, and the first slice that traps has the lowest item that would.
//!
//! A reduction whose target the split axis does not pick is left unfinished by a slice, which is
//! then a whole subtree of its pairwise order. Each such slice gives a **subtotal**, and the host
//! combines those in the same order.

use gpuvm_asm::plan::{Index, Reduction, Stage};
use gpuvm_kernel::grid::ceil_log2;
use gpuvm_kernel::reduction::Targets;

use super::arrays::Arrays;
use super::trap::Interval;
use crate::Result;
use crate::backend::Job;
use crate::device::staging::{InlineBuffer, Section};

pub struct Slicer {
    pub whole: Vec<Interval>,
    /// The items before the present slice, and those in it.
    done: u64,
    items: u64,
    /// For each reduction, the word that the present slice leaves its subtotal in.
    cells: Vec<u64>,
    /// For each reduction, its target's position in the array, and the subtotals so far.
    unfinished: Vec<(u64, Vec<Subtotal>)>,
}

#[derive(Clone, Copy)]
struct Subtotal {
    /// The number of its first item, were each axis padded to a power of two.
    leaf: u64,
    word: u64,
}

/// A slice adds to some targets before later items have run. That could change a result if those
/// items access the same array, or reach the same element by another reduction.
pub fn can_be_sliced(job: &Job) -> bool {
    let stage = job.stage();
    let counters = |reduction: &Reduction| -> Vec<_> {
        let axis =
            |index: &Index| if let Index::Counter(axis) = *index { Some(axis) } else { None };
        reduction.indices.iter().map(axis).collect()
    };
    let mut first = rustc_hash::FxHashMap::default();
    let mut all = stage.reductions.iter().map(|it| (it.array, counters(it)));
    let is_early = |own: &Vec<Option<_>>| own.iter().any(Option::is_some);
    all.all(|(array, own)| *first.entry(array).or_insert_with(|| own.clone()) == own)
        && !job.plan.accesses(&stage.code).any(|it| first.get(&it.array).is_some_and(is_early))
}

impl Slicer {
    pub fn new(stage: &Stage, whole: Vec<Interval>) -> Self {
        let unfinished = vec![(0, Vec::new()); stage.reductions.len()];
        Self { whole, done: 0, items: 0, cells: Vec::new(), unfinished }
    }

    pub fn items_left(&self) -> u64 {
        self.items_from(0) - self.done
    }

    pub fn items_done(&self) -> u64 {
        self.done
    }

    /// The items for one value of each axis before this one.
    fn items_from(&self, axis: usize) -> u64 {
        self.whole[axis..].iter().map(|all| (all.end - all.start) as u64).product()
    }

    /// How far the present slice begins along an axis, and the length of that.
    fn place_on(&self, axis: usize) -> (u64, u64) {
        let count = (self.whole[axis].end - self.whole[axis].start) as u64;
        (self.done / self.items_from(axis + 1) % count, count)
    }

    /// The next slice, of at most `wanted` items, and its split axis.
    pub fn cut(&mut self, stage: &Stage, wanted: u64) -> (Vec<Interval>, usize) {
        let fits = |&axis: &usize| {
            let step = self.items_from(axis + 1);
            step <= wanted && self.done.is_multiple_of(step)
        };
        let axis = (0..self.whole.len()).find(fits).unwrap_or(self.whole.len() - 1);
        let ((first, count), step) = (self.place_on(axis), self.items_from(axis + 1));
        let (left, wanted) = (count - first, (wanted / step).max(1));
        let mut length = if wanted < left { 1 << wanted.ilog2() } else { left };
        if first > 0 && stage.reductions.iter().any(|it| it.kept_axes() <= axis) {
            length = length.min(1 << first.trailing_zeros());
        }
        self.items = length * step;
        let interval = |(at, all): (usize, &Interval)| {
            let start = all.start + i128::from(self.place_on(at).0);
            match at.cmp(&axis) {
                std::cmp::Ordering::Less => start..start + 1,
                std::cmp::Ordering::Equal => start..start + i128::from(length),
                std::cmp::Ordering::Greater => all.clone(),
            }
        };
        (self.whole.iter().enumerate().map(interval).collect(), axis)
    }

    /// Points the unfinished reductions of the present slice's `job` at their cells.
    pub fn redirect(&mut self, job: &mut Job) {
        let reductions = &job.plan.stages[job.index].reductions;
        self.cells = reductions.iter().map(|reduction| reduction.identity.bits).collect();
        for (number, reduction) in reductions.iter().enumerate() {
            if job.leaves_subtotal(reduction) {
                let (element, targets) =
                    (job.plan.array(reduction.array).element, &mut job.targets[number]);
                let cell = (number * size_of::<u64>() / element.size()) as u64;
                self.unfinished[number].0 = std::mem::replace(&mut targets.position, cell);
            }
        }
    }

    pub fn cells(&mut self) -> Option<InlineBuffer> {
        let (host, bytes) =
            (self.cells.as_mut_ptr().expose_provenance() as u64, size_of_val(&self.cells[..]));
        (bytes > 0).then_some(InlineBuffer { host, bytes, section: Section::InOut })
    }

    /// Moves past the present slice, whose `job` is done, and adds each total that it has completed
    /// to its target.
    pub fn commit(&mut self, job: &Job, arrays: &mut Arrays) -> Result<()> {
        let places = (0..self.whole.len()).map(|axis| self.place_on(axis));
        let leaf = places.fold(0, |outer, (first, count)| outer << ceil_log2(count) | first);
        self.done += self.items;
        for (number, reduction) in job.stage().reductions.iter().enumerate() {
            let Targets { kept, count, .. } = job.targets[number];
            if !job.leaves_subtotal(reduction) || count == 0 {
                continue;
            }
            let is_complete = self.done.is_multiple_of(self.items_from(kept as usize));
            let (position, subtotals) = &mut self.unfinished[number];
            subtotals.push(Subtotal { leaf, word: self.cells[number] });
            if is_complete {
                let combine = reduction.with.function(reduction.identity.ty);
                let combine = combine.expect("the verifier checks combiners");
                let (buffer, position) = (&mut arrays[reduction.array], *position as usize);
                let new = combine(total(subtotals, combine), buffer.read(position)?, 0);
                buffer.write(position, new)?;
                subtotals.clear();
            }
        }
        Ok(())
    }
}

/// The subtotals are in order, so the highest bit in which the ends differ parts the two subtrees.
fn total(subtotals: &[Subtotal], combine: fn(u64, u64, u64) -> u64) -> u64 {
    let [first, .., last] = subtotals else { return subtotals[0].word };
    let level = (first.leaf ^ last.leaf).ilog2();
    let (left, right) =
        subtotals.split_at(subtotals.partition_point(|it| it.leaf >> level & 1 == 0));
    combine(total(left, combine), total(right, combine), 0)
}
