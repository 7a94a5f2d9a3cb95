//! Finds the rows of a table that sum up other rows: totals, subtotals and averages.
//!
//! A [`Detector`] sees each row once, and keeps running sums rather than rows. A row whose
//! [`label`] names a summary is judged by [`labelled`], which needs little [`evidence`] from the
//! arithmetic; any other by [`unlabelled`], which needs more than chance would give.

mod digest;
mod evidence;
mod label;
mod labelled;
mod unlabelled;

use std::iter::zip;
use std::ops::Range;

use super::options::SummaryRows;
use crate::names::counted;
use crate::{Error, Result, report};
use digest::Digest;
pub use digest::Runs;
use evidence::{NO_VALUES, Sum, cover};
pub use label::{Class, LabelCache};
use labelled::Labelled;
use unlabelled::{Finding, Unlabelled};

/// Some consecutive rows of a table.
pub trait Cells: Sync {
    fn rows(&self) -> usize;
    fn width(&self) -> usize;
    /// Where a row is in its file, in any measure that grows from row to row.
    fn place(&self, row: usize) -> u64;
    fn column(&self, at: usize) -> ColumnCells<'_>;
}

/// One of its lists may be empty, where the other says all.
pub struct ColumnCells<'a> {
    /// NaN for a cell with no number.
    pub values: &'a [f64],
    pub classes: &'a [Class],
}

#[derive(Clone, Default)]
struct Row {
    place: u64,
    /// NaN for a cell with no number.
    values: Vec<f64>,
    classes: Vec<Class>,
}

impl Row {
    /// Becomes a row of `cells`, without allocating.
    fn load(&mut self, cells: &dyn Cells, row: usize) {
        self.place = cells.place(row);
        self.values.clear();
        self.classes.clear();
        for ColumnCells { values, classes } in (0..cells.width()).map(|at| cells.column(at)) {
            let value = values.get(row).copied().unwrap_or(f64::NAN);
            self.values.push(value);
            self.classes.push(classes.get(row).copied().unwrap_or(Class::of_number(value)));
        }
    }

    /// The class of the cell that says most about it.
    fn label(&self) -> Class {
        self.classes.iter().copied().max().unwrap_or(Class::Blank)
    }
}

/// The rows so far that have numbers, and no label that names a summary.
struct Data {
    rows: u64,
    /// How many other rows there are with no such label.
    rows_without_numbers: u64,
    sums: Vec<Sum>,
    /// The least and the greatest number of each column.
    ranges: Vec<(f64, f64)>,
}

impl Data {
    /// Takes so many more rows, given the sum and the range of each of their columns.
    fn add(&mut self, rows: usize, columns: impl Iterator<Item = (Sum, (f64, f64))>) {
        self.rows += rows as u64;
        for ((sum, range), (more, values)) in zip(zip(&mut self.sums, &mut self.ranges), columns) {
            (*sum, *range) = (sum.plus(more), cover(*range, values));
        }
    }
}

pub struct Detector {
    data: Data,
    labelled: Labelled,
    unlabelled: Unlabelled,
    /// The row in hand, kept for its memory.
    row: Row,
}

/// The summary rows of a table, by the places that the [`Detector`] was given.
#[derive(Debug, Default)]
pub struct Summaries {
    places: Vec<u64>,
    /// A row at which it is not clear which rows are summaries.
    doubtful: Option<u64>,
}

impl Detector {
    pub fn new(width: usize) -> Self {
        let (sums, ranges) = (vec![Sum::default(); width], vec![NO_VALUES; width]);
        let data = Data { rows: 0, rows_without_numbers: 0, sums, ranges };
        Self {
            data,
            labelled: Labelled::default(),
            unlabelled: Unlabelled::default(),
            row: Row::default(),
        }
    }

    /// Takes the next rows of the table.
    pub fn extend(&mut self, cells: &dyn Cells, Runs(runs): &Runs) {
        for (rows, digest) in runs {
            let Some(digest) = digest else {
                self.take(cells, rows.clone(), None);
                continue;
            };
            let (mut rest, top) = (rows.clone(), self.data.sums.clone());
            while !rest.is_empty() {
                let end =
                    self.unlabelled.next_candidate(cells, rest.clone(), digest, &top, &self.data);
                if (rest.start..end) == *rows {
                    self.take(cells, rest, Some(digest));
                    break;
                }
                self.take(cells, rest.start..end, Digest::of(cells, rest.start..end).as_ref());
                rest.start = rest.end.min(end + 1);
                self.take(cells, end..rest.start, None);
            }
        }
    }

    /// Takes `rows` at once by their digest, which says that none is a summary, or else one by one.
    fn take(&mut self, cells: &dyn Cells, rows: Range<usize>, digest: Option<&Digest>) {
        let mut row = std::mem::take(&mut self.row);
        if let Some(digest) = digest {
            row.load(cells, digest.largest);
            self.unlabelled.skip(digest, &row, cells, rows.end);
            self.data.add(rows.len(), digest.columns.iter().map(|it| (it.sum, it.values)));
        } else {
            for at in rows {
                row.load(cells, at);
                self.push(&row);
            }
        }
        self.row = row;
    }

    fn push(&mut self, row: &Row) {
        if row.label().names_a_summary() {
            self.labelled.push(row.clone(), &self.data);
        } else if row.values.iter().any(|value| value.is_finite()) {
            self.data.add(1, row.values.iter().map(|&value| (Sum::of(value), (value, value))));
            self.unlabelled.push(row, &self.data);
        } else {
            self.data.rows_without_numbers += 1;
        }
    }

    pub fn finish(self) -> Summaries {
        let (mut all, covers_the_table) = self.labelled.finish(&self.data);
        // A labelled total that counts a row shows that row to be data, unless its label is odd.
        if let Some(Finding { places, is_odd, is_sure }) = self.unlabelled.finish(&self.data)
            && (is_odd || !covers_the_table)
        {
            let doubtful = places.iter().copied().max().filter(|_| !is_sure || covers_the_table);
            all.doubtful = all.doubtful.or(doubtful);
            all.places.extend(places);
            all.places.sort_unstable();
        }
        all
    }
}

impl Summaries {
    /// The places of the rows to leave out, in order, or an error if the user has yet to choose.
    /// `at_row` words a message about the row at a place.
    pub fn settle(
        self,
        choice: Option<SummaryRows>,
        at_row: impl Fn(u64, &str) -> Error,
    ) -> Result<Vec<u64>> {
        let sure = self.places.iter().find(|&&place| Some(place) != self.doubtful);
        let Some(&first) = sure.or(self.places.first()) else { return Ok(Vec::new()) };
        match (choice, self.doubtful) {
            (Some(SummaryRows::Keep), _) => Ok(Vec::new()),
            (None, Some(_)) => Err(at_row(
                first,
                "it seems to sum up other rows; take such rows out of the file, or add \
                 `--summary-rows keep` if it is data",
            )),
            (None, None) => Err(at_row(
                first,
                "it seems to sum up other rows; add `--summary-rows drop` to leave such rows out, \
                 or `--summary-rows keep` if it is data",
            )),
            (Some(SummaryRows::Drop), Some(place)) => Err(at_row(
                place,
                "it is not clear whether this row, or a later one, sums up others; take such rows \
                 out of the file, or add `--summary-rows keep` if all are data",
            )),
            (Some(SummaryRows::Drop), None) => {
                let all = counted(self.places.len(), "summary row");
                report::note(at_row(first, &format!("left out; the table has {all}")).to_string());
                Ok(self.places)
            }
        }
    }
}

#[cfg(test)]
mod tests;
