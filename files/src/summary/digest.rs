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
/// The values that are added side by side, in vector registers.
const LANES: usize = 4;

/// Each run of some rows, with its digest if it has one.
pub struct Runs(pub(super) Vec<(Range<usize>, Option<Digest>)>);

impl Runs {
    pub fn of(cells: &dyn Cells) -> Self {
        let starts = (0..cells.rows()).into_par_iter().step_by(RUN).with_min_len(RUN / 8);
        let runs = starts.map(|start| start..cells.rows().min(start + RUN));
        Self(runs.map(|rows| (rows.clone(), Digest::of(cells, rows))).collect())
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
    /// Bounds on the sums of its first cells, from none of them to all.
    prefix_sums: (f64, f64),
    /// The class of all its cells, if they have just one.
    pub class: Option<Class>,
}

impl Digest {
    /// `None` if a row has a summary's label, or may have no number.
    pub fn of(cells: &dyn Cells, rows: Range<usize>) -> Option<Self> {
        if rows.len() < LEAST_RUN {
            return None;
        }
        let mut sizes = [0.0; RUN];
        let column = |at| {
            let column = cells.column(at);
            let values = column.values.get(rows.clone()).unwrap_or_default();
            let mut digest = ColumnDigest::of_numbers(values, &mut sizes);
            let (lowest, highest) = match column.classes.get(rows.clone()) {
                Some(classes) => extremes(classes.iter().copied()),
                None if digest.sum.count == rows.len() as f64 => (Class::Number, Class::Number),
                None => extremes(values.iter().map(|&value| Class::of_number(value))),
            };
            digest.class = (lowest == highest).then_some(lowest);
            (!highest.names_a_summary()).then_some(digest)
        };
        let columns: Vec<_> = (0..cells.width()).map(column).collect::<Option<_>>()?;
        let all_have_numbers = columns.iter().any(|it| it.sum.count == rows.len() as f64);
        // The bits of magnitudes are in the same order, and integers compare faster.
        let most = sizes.iter().map(|size| size.to_bits()).max()?;
        let largest = rows.start + sizes.iter().position(|size| size.to_bits() == most)?;
        all_have_numbers.then_some(Self { columns, largest })
    }
}

fn extremes(classes: impl Iterator<Item = Class>) -> (Class, Class) {
    classes.fold((Class::Statistic, Class::Blank), |(low, high), it| (low.min(it), high.max(it)))
}

impl ColumnDigest {
    /// Leaves the class unknown. Adds each number's magnitude to the size of its row.
    fn of_numbers(values: &[f64], sizes: &mut [f64; RUN]) -> Self {
        let mut digest = Self::of_finite(values);
        if values.len().is_multiple_of(LANES) && digest.sum.magnitude.is_finite() {
            zip(sizes, values).for_each(|(size, value)| *size += value.abs());
            return digest;
        }
        let mut finite = [0.0; RUN];
        zip(&mut finite, values).for_each(|(to, &value)| *to = Sum::of(value).sum);
        zip(sizes, &finite).for_each(|(size, value)| *size += value.abs());
        digest = Self::of_finite(&finite[..values.len().next_multiple_of(LANES)]);
        digest.sum.count = values.iter().filter(|value| value.is_finite()).count() as f64;
        digest.values = values.iter().fold(NO_VALUES, |range, &value| cover(range, (value, value)));
        digest
    }

    /// Right only for whole groups of finite numbers.
    fn of_finite(values: &[f64]) -> Self {
        let nonzero = values.iter().filter(|&&value| value != 0.0).count() as f64;
        let (mut least, mut most) = ([NO_VALUES.0; LANES], [NO_VALUES.1; LANES]);
        let (mut magnitudes, mut sum, mut sums) = ([0.0; LANES], 0.0, (0.0, 0.0));
        for group in values.as_chunks::<LANES>().0 {
            for (lane, &value) in group.iter().enumerate() {
                (least[lane], most[lane]) = cover((least[lane], most[lane]), (value, value));
                magnitudes[lane] += value.abs();
            }
            sum += (group[0] + group[2]) + (group[1] + group[3]);
            sums = cover(sums, (sum, sum));
        }
        let range = zip(least, most).fold(NO_VALUES, cover);
        // Within a group, a sum is at most two values from that at one of its ends.
        let slack = if values.is_empty() { 0.0 } else { 2.0 * range.1.max(-range.0) };
        let (magnitude, count) = (magnitudes.iter().sum(), values.len() as f64);
        let (sum, prefix_sums) =
            (Sum { sum, magnitude, count, nonzero }, (sums.0 - slack, sums.1 + slack));
        Self { sum, values: range, prefix_sums, class: None }
    }

    /// Whether a value in the range `values` may be near a running sum that is `start` at the top.
    pub fn may_sum_to(&self, start: f64, values: (f64, f64)) -> bool {
        may_be_near(values, (start + self.prefix_sums.0, start + self.prefix_sums.1))
    }
}
