//! Lets the [`Detector`] take hundreds of rows in one step, where none of them can be a summary.
//!
//! The detector is sequential, and would be the slowest part of reading a large table. But a total
//! is near a running sum, and in a large table those sums are mostly far from every value. So all
//! cores first make a [`Digest`] of each run of rows, which is enough to show that.

use std::iter::zip;
use std::ops::Range;

use rayon::prelude::*;

use super::evidence::{Sum, may_be_near};
use super::{Class, Detector};

/// The rows of a run.
const RUN: usize = 512;
/// The last rows of each run are pushed one by one, as later rows are compared with their neighbours.
const NEIGHBOURS: usize = 4;

pub(super) struct Digest {
    pub columns: Vec<ColumnDigest>,
    /// The row whose numbers are greatest, and the sum of their magnitudes.
    pub largest: (usize, f64),
}

pub(super) struct ColumnDigest {
    sum: Sum,
    /// The least and the greatest of its numbers.
    pub values: (f64, f64),
    /// The same of the sums of its first cells, from none of them to all.
    prefix_sums: (f64, f64),
    /// The class of all its cells, if they have only one.
    pub class: Option<Class>,
}

impl ColumnDigest {
    /// Whether a value in the range `values` may be near a running sum that is `start` at the top.
    pub fn may_sum_to(&self, start: f64, values: (f64, f64)) -> bool {
        may_be_near(values, (start + self.prefix_sums.0, start + self.prefix_sums.1))
    }
}

impl Digest {
    /// `None` if a row has a summary's label, or may have no number.
    fn of(
        rows: Range<usize>,
        width: usize,
        cell: impl Fn(usize, usize) -> (f64, Class),
    ) -> Option<Self> {
        let mut magnitudes = vec![0.0; rows.len()];
        let columns = (0..width).map(|column| {
            let (mut sum, mut prefix_sums) = (Sum::default(), (0.0f64, 0.0f64));
            let mut values = (f64::INFINITY, f64::NEG_INFINITY);
            let (mut lowest, mut highest) = (cell(rows.start, column).1, Class::Blank);
            for (row, magnitude) in zip(rows.clone(), &mut magnitudes) {
                let (value, class) = cell(row, column);
                sum = sum.plus(Sum::of(value));
                *magnitude += Sum::of(value).magnitude;
                values = (values.0.min(value), values.1.max(value));
                prefix_sums = (prefix_sums.0.min(sum.sum), prefix_sums.1.max(sum.sum));
                (lowest, highest) = (lowest.min(class), highest.max(class));
            }
            let class = (lowest == highest).then_some(lowest);
            (!highest.names_a_summary()).then_some(ColumnDigest { sum, values, prefix_sums, class })
        });
        let columns: Vec<_> = columns.collect::<Option<_>>()?;
        let all_have_numbers = columns.iter().any(|it| it.sum.count == rows.len() as f64);
        let largest = zip(rows, magnitudes).reduce(|a, b| if b.1 > a.1 { b } else { a })?;
        all_have_numbers.then_some(Self { columns, largest })
    }
}

impl Detector {
    /// Takes the next `rows` rows, given each one's place, and the number and class of the cell in a
    /// row and a column. A cell with no number has NaN.
    pub fn extend(
        &mut self,
        rows: usize,
        place: impl Fn(usize) -> u64,
        cell: impl Fn(usize, usize) -> (f64, Class) + Sync,
    ) {
        let (width, skippable) =
            (self.data.sums.len(), |run| run * RUN..(run + 1) * RUN - NEIGHBOURS);
        let digests: Vec<_> = (0..rows / RUN)
            .into_par_iter()
            .map(|run| Digest::of(skippable(run), width, &cell))
            .collect();
        let cells = |row| -> (Vec<f64>, Vec<Class>) { (0..width).map(|it| cell(row, it)).unzip() };
        let mut row = 0;
        while row < rows {
            let digest = digests.get(row / RUN).filter(|_| row % RUN == 0).and_then(Option::as_ref);
            if let Some(digest) = digest.filter(|it| self.unlabelled.can_skip(it, &self.data)) {
                let (values, classes) = cells(digest.largest.0);
                self.row.set(place(digest.largest.0), &values, &classes);
                self.unlabelled.skip(digest, &self.row);
                let totals = zip(&mut self.data.sums, &mut self.data.ranges);
                for ((sum, (least, most)), column) in zip(totals, &digest.columns) {
                    *sum = sum.plus(column.sum);
                    (*least, *most) = (least.min(column.values.0), most.max(column.values.1));
                }
                self.data.rows += (RUN - NEIGHBOURS) as u64;
                row += RUN - NEIGHBOURS;
            }
            let (values, classes) = cells(row);
            self.push(place(row), &values, &classes);
            row += 1;
        }
    }
}
