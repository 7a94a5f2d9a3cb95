//! Lets the detector take hundreds of rows in one step, where none of them can be a summary.
//!
//! The detector is sequential, and would be the slowest part of reading a large table. But a total
//! is near a running sum, and in a large table those sums are mostly far from every value. So all
//! cores first make a [`Digest`] of each run of rows, which is enough to show that.

use std::iter::zip;
use std::ops::Range;

use rayon::prelude::*;

use super::evidence::{NO_VALUES, Sum, cover, may_be_near};
use super::{Cells, Class};

/// The most rows in a run.
const RUN: usize = 512;
/// Fewer rows than this are not worth the memory of a digest.
const LEAST_RUN: usize = 16;

/// Rows that are ready for the [`Detector`](super::Detector), in runs.
pub struct Digested<C> {
    pub cells: C,
    pub(super) runs: Vec<(Range<usize>, Option<Digest>)>,
}

impl<C: Cells> Digested<C> {
    pub fn new(cells: C) -> Self {
        let starts = (0..cells.rows()).into_par_iter().step_by(RUN).with_min_len(RUN / 8);
        let runs = starts.map(|start| start..cells.rows().min(start + RUN));
        Self { runs: runs.map(|rows| (rows.clone(), Digest::of(&cells, rows))).collect(), cells }
    }
}

pub(super) struct Digest {
    pub columns: Vec<ColumnDigest>,
    /// The row whose numbers are greatest.
    pub largest: usize,
}

pub(super) struct ColumnDigest {
    pub sum: Sum,
    /// The least and the greatest of its numbers.
    pub values: (f64, f64),
    /// The same of the sums of its first cells, from none of them to all.
    prefix_sums: (f64, f64),
    /// The class of all its cells, if they have only one.
    pub class: Option<Class>,
}

impl Digest {
    /// `None` if a row has a summary's label, or may have no number.
    fn of(cells: &impl Cells, rows: Range<usize>) -> Option<Self> {
        if rows.len() < LEAST_RUN {
            return None;
        }
        let mut sizes = [0.0; RUN];
        let column = |at| ColumnDigest::of(cells.column(at, rows.clone()), &mut sizes);
        let columns: Vec<_> = (0..cells.width()).map(column).collect::<Option<_>>()?;
        let all_have_numbers = columns.iter().any(|it| it.sum.count == rows.len() as f64);
        let (largest, _) = zip(rows, sizes).reduce(|a, b| if b.1 > a.1 { b } else { a })?;
        all_have_numbers.then_some(Self { columns, largest })
    }
}

impl ColumnDigest {
    /// Also adds each number's magnitude to the size of its row.
    fn of(cells: impl Iterator<Item = (f64, Class)>, sizes: &mut [f64]) -> Option<Self> {
        let (mut sum, mut values, mut prefix_sums) = (Sum::default(), NO_VALUES, (0.0, 0.0));
        let (mut lowest, mut highest) = (Class::Statistic, Class::Blank);
        cells.enumerate().for_each(|(row, (value, class))| {
            sum = sum.plus(Sum::of(value));
            sizes[row] += Sum::of(value).magnitude;
            values = cover(values, (value, value));
            prefix_sums = cover(prefix_sums, (sum.sum, sum.sum));
            (lowest, highest) = (lowest.min(class), highest.max(class));
        });
        let class = (lowest == highest).then_some(lowest);
        (!highest.names_a_summary()).then_some(Self { sum, values, prefix_sums, class })
    }

    /// Whether a value in the range `values` may be near a running sum that is `start` at the top.
    pub fn may_sum_to(&self, start: f64, values: (f64, f64)) -> bool {
        may_be_near(values, (start + self.prefix_sums.0, start + self.prefix_sums.1))
    }
}
