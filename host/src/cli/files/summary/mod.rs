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

use super::options::SummaryRows;
use crate::cli::names::counted;
use crate::cli::terminal;
use crate::{Error, Result};
use evidence::Sum;
pub use label::Class;
use labelled::Labelled;
use unlabelled::{Finding, Unlabelled};

#[derive(Clone, Default)]
struct Row {
    /// Where the row is in its file, in any measure that grows from row to row.
    place: u64,
    /// NaN for a cell with no number.
    values: Vec<f64>,
    classes: Vec<Class>,
}

impl Row {
    fn set(&mut self, place: u64, values: &[f64], classes: &[Class]) {
        self.place = place;
        values.clone_into(&mut self.values);
        classes.clone_into(&mut self.classes);
    }

    fn copy_from(&mut self, other: &Self) {
        self.set(other.place, &other.values, &other.classes);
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

pub struct Detector {
    data: Data,
    row: Row,
    labelled: Labelled,
    unlabelled: Unlabelled,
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
        let ranges = vec![(f64::INFINITY, f64::NEG_INFINITY); width];
        Self {
            data: Data {
                rows: 0,
                rows_without_numbers: 0,
                sums: vec![Sum::default(); width],
                ranges,
            },
            row: Row::default(),
            labelled: Labelled::default(),
            unlabelled: Unlabelled::default(),
        }
    }

    /// Takes the next row: each cell's class, and its number or else NaN.
    fn push(&mut self, place: u64, values: &[f64], classes: &[Class]) {
        self.row.set(place, values, classes);
        if self.row.label().names_a_summary() {
            self.labelled.push(self.row.clone(), &self.data);
        } else if values.iter().any(|value| value.is_finite()) {
            self.data.rows += 1;
            Sum::add_row(&mut self.data.sums, values);
            for ((least, most), &value) in zip(&mut self.data.ranges, values) {
                (*least, *most) = (least.min(value), most.max(value));
            }
            self.unlabelled.push(&self.row, &self.data);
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
                terminal::note(at_row(first, &format!("left out; the table has {all}")));
                Ok(self.places)
            }
        }
    }
}

#[cfg(test)]
mod tests;
