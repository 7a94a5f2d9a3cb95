//! Whether a first row of numbers may be a header. Columns are sometimes named by numbers, such as
//! wavelengths, years, or pandas' `0,1,2`.

use std::collections::BTreeSet;
use std::iter::zip;
use std::ops::Range;

use super::survey::Column;
use crate::summary::Cells;

const YEARS: Range<f64> = 1900.0..2101.0;

/// How the first row of a table compares with the others.
#[derive(Default)]
pub struct FirstRow {
    values: Vec<f64>,
    second: Vec<f64>,
    /// The least and the greatest number of each column, in the other rows.
    ranges: Vec<(f64, f64)>,
    others: usize,
}

/// What matters here of some consecutive rows.
pub struct Extent {
    rows: usize,
    /// The first two of them.
    heads: Vec<Vec<f64>>,
    /// The least and the greatest number of each column, in all but the first.
    ranges: Vec<(f64, f64)>,
}

impl Extent {
    pub fn of(cells: &dyn Cells) -> Self {
        let columns = || (0..cells.width()).map(|at| cells.column(at).values);
        let row = |row| columns().map(|values| values[row]).collect();
        let range =
            |values: &[f64]| values.iter().skip(1).fold(NO_RANGE, |all, &it| widen(all, (it, it)));
        let rows = cells.rows();
        Self {
            rows,
            heads: (0..rows.min(2)).map(row).collect(),
            ranges: columns().map(range).collect(),
        }
    }
}

const NO_RANGE: (f64, f64) = (f64::NAN, f64::NAN);

fn widen((least, most): (f64, f64), (low, high): (f64, f64)) -> (f64, f64) {
    (least.min(low), most.max(high))
}

impl FirstRow {
    /// Takes the table's rows in turn, from the first.
    pub fn extend(&mut self, Extent { rows, heads, ranges }: Extent) {
        self.ranges.resize(ranges.len(), NO_RANGE);
        zip(&mut self.ranges, ranges).for_each(|(all, range)| *all = widen(*all, range));
        self.others += rows;
        for row in heads {
            if self.values.is_empty() {
                (self.values, self.others) = (row, self.others - 1);
                continue;
            }
            zip(&mut self.ranges, &row).for_each(|(all, &it)| *all = widen(*all, (it, it)));
            if self.second.is_empty() {
                self.second = row;
            }
        }
    }

    pub fn looks_like_names(&self, columns: &[Column]) -> bool {
        if self.others == 0 {
            return false;
        }
        // The first cell may name a column of labels or of row numbers.
        let (values, width) = (&self.values, self.values.len());
        let from = usize::from(width > 2 || values[0].is_nan());
        let is_whole_over_fractions = |at: usize| {
            let Column { integers, floats, .. } = columns[at];
            values[at].fract() == 0.0 && integers > 0 && floats > 2 * (integers - 1)
        };
        let lies_far_out = |at: usize| {
            let (least, most) = self.ranges[at];
            let distance = (values[at] - most).max(least - values[at]);
            let size = least.abs().max(most.abs());
            let dwarfs_fractions =
                distance > 50.0 * size && (least.fract(), most.fract()) != (0.0, 0.0);
            (self.others > 2 || is_whole_over_fractions(at) || dwarfs_fractions)
                && distance > 3.0 * (most - least)
                && distance > size
        };
        if width == 1 {
            // pandas calls a series `0` if it has no name, and gives every float a point.
            let is_series = values[0] == 0.0 && columns[0].integers == 1;
            return is_whole_over_fractions(0)
                && (is_series || (self.others > 2 && lies_far_out(0)));
        }
        // Names such as thresholds may also be far smaller than the data.
        let is_of_another_size = |at: usize| {
            let ((least, most), value) = (self.ranges[at], values[at].abs());
            10.0 * value < least.max(-most) || value > 10.0 * least.abs().max(most.abs())
        };
        let is_fraction_over_wholes =
            |at: usize| values[at].fract() != 0.0 && columns[at].floats == 1;
        let distinct = values[from..].iter().map(|value| value.to_bits()).collect::<BTreeSet<_>>();
        let is_sorted = values.iter().filter(|value| !value.is_nan()).is_sorted_by(|a, b| a < b);
        // A series that the second row does not imitate, with or without its first cell.
        let is_series = (0..=from).any(|from| {
            width - from > 2
                && step(&values[from..]).is_some()
                && step(&self.second[from..]).is_none()
        });
        let counts = |from: usize| {
            let by = step(&values[from..]).filter(|by| by.abs() == 1.0);
            by.is_some() && by != step(&self.second[from..])
        };

        let is_year = |at: usize| YEARS.contains(&values[at]) && values[at].fract() == 0.0;
        let has_no_years = |at: usize| {
            let (least, most) = self.ranges[at];
            most < YEARS.start / 2.0 || least > YEARS.end * 2.0
        };
        let are_years = width - from > 1
            && (from..width).all(is_year)
            && (counts(from) || is_series || (from..width).all(has_no_years));
        let are_positions = width > 2 && values[0] == 0.0 && counts(0);
        let stands_out = |at: usize| {
            lies_far_out(at)
                || ((is_sorted || is_series) && is_whole_over_fractions(at))
                || (is_series && (is_of_another_size(at) || is_fraction_over_wholes(at)))
                || (is_sorted && self.others > 2 && is_of_another_size(at) && self.is_apart(at))
        };
        are_positions
            || (distinct.len() == width - from && (are_years || (from..width).all(stands_out)))
    }

    /// Whether a column's first number is further from the others than they are from each other.
    fn is_apart(&self, column: usize) -> bool {
        let ((least, most), value) = (self.ranges[column], self.values[column]);
        (value - most).max(least - value) > most - least
    }
}

/// The difference between neighbours in `row`, if it is the same throughout and not zero.
fn step(row: &[f64]) -> Option<f64> {
    let step = row.get(1)? - row[0];
    let is_even = row.windows(2).all(|pair| (pair[1] - pair[0] - step).abs() < 1e-6 * step.abs());
    is_even.then_some(step)
}
