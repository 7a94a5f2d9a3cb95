//! Whether a first row of numbers may be a header. Columns are sometimes named by numbers, such as
//! wavelengths, years, or pandas' `0,1,2`.

use std::collections::BTreeSet;
use std::iter::zip;

use super::survey::Column;

/// How the first row of a table compares with the others.
#[derive(Default)]
pub struct FirstRow {
    values: Vec<f64>,
    second: Vec<f64>,
    /// The least and the greatest number of each column, in the other rows.
    ranges: Vec<(f64, f64)>,
    others: usize,
}

impl FirstRow {
    /// Takes each row in turn, from the first.
    pub fn push(&mut self, row: &[f64]) {
        if self.values.is_empty() {
            (self.values, self.ranges) = (row.into(), vec![(f64::NAN, f64::NAN); row.len()]);
            return;
        }
        if self.others == 0 {
            self.second = row.into();
        }
        self.others += 1;
        for ((least, most), &value) in zip(&mut self.ranges, row) {
            (*least, *most) = (least.min(value), most.max(value));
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
        let counts_up = |row: &[f64]| row.windows(2).all(|pair| pair[1] == pair[0] + 1.0);
        let distinct = values[from..].iter().map(|value| value.to_bits()).collect::<BTreeSet<_>>();
        let is_sorted = values.iter().filter(|value| !value.is_nan()).is_sorted_by(|a, b| a < b);
        let are_years = (1900.0..2100.0).contains(&values[from]) && counts_up(&values[from..]);
        let are_positions = width > 2 && values[0] == 0.0 && counts_up(values);
        (are_years && width - from > 1 && !counts_up(&self.second[from..]))
            || (are_positions && !counts_up(&self.second))
            || (distinct.len() == width - from
                && (from..width)
                    .all(|at| lies_far_out(at) || (is_sorted && is_whole_over_fractions(at))))
    }
}
