//! Rows whose label names a summary. Each is checked against the rows above it, the rows below it
//! and the whole table, because `Total` is also a company and `Max` a name.

use std::iter::zip;

use super::evidence::{Claim, Sum};
use super::label::Class;
use super::{Data, Row};

/// How many labelled rows that match no neighbours are kept, to compare with the whole table.
const MOST_UNMATCHED: usize = 16;

#[derive(Default)]
pub struct Labelled {
    rows: Vec<Entry>,
    /// The data's sums as they stood at the latest labelled row.
    group_start: Vec<Sum>,
    /// The latest labelled row and its position in `rows`, if it may head the rows after it.
    heading: Option<(usize, Row)>,
    unmatched: Vec<(usize, Row)>,
    /// The most evidence that any one row has shown.
    best_bits: f64,
}

struct Entry {
    place: u64,
    /// How many rows of data come before it.
    position: u64,
    is_matched: bool,
}

impl Labelled {
    pub fn push(&mut self, row: Row, data: &Data) {
        self.group_start.resize(data.sums.len(), Sum::default());
        self.close_heading(data);
        let index = self.rows.len();
        self.rows.push(Entry { place: row.place, position: data.rows, is_matched: false });
        let bits = bits(&row, self.group(data)).or_else(|| bits(&row, data.sums.iter().copied()));
        if !self.note(index, bits) {
            self.heading = Some((index, row));
        }
        self.group_start.clone_from(&data.sums);
    }

    /// The places of the summary rows, and of the first one that only its label marks.
    pub fn finish(mut self, data: &Data) -> (Vec<u64>, Option<u64>) {
        self.close_heading(data);
        // A word that also labels rows within the table is more likely a category.
        let is_at_an_end = |index: usize| [0, data.rows].contains(&self.rows[index].position);
        let are_at_the_ends = self
            .unmatched
            .iter()
            .all(|(index, row)| is_at_an_end(*index) || row.label() <= Class::Mention);
        for (index, row) in std::mem::take(&mut self.unmatched) {
            let is_at_an_end =
                are_at_the_ends && [0, data.rows].contains(&self.rows[index].position);
            let fits = || (is_at_an_end && is_plausible(&row, data)).then_some(0.0);
            self.note(index, bits(&row, data.sums.iter().copied()).or_else(fits));
        }
        // Among many rows that mention a summary, a few will add up by chance.
        let (all, matched) = (self.rows.len(), self.rows.iter().filter(|it| it.is_matched).count());
        let ends_in_one = self.rows.iter().any(|it| it.is_matched && it.position == data.rows);
        let is_beyond_chance = self.best_bits >= 10.0 + (all as f64).log2();
        if matched == 0 || !(2 * matched >= all || is_beyond_chance || ends_in_one && all <= 8) {
            return (Vec::new(), None);
        }
        let doubtful = self.rows.iter().find(|it| !it.is_matched && it.position < data.rows);
        (self.rows.iter().map(|it| it.place).collect(), doubtful.map(|it| it.place))
    }

    fn group<'a>(&'a self, data: &'a Data) -> impl Iterator<Item = Sum> + 'a {
        zip(&data.sums, &self.group_start).map(|(now, start)| now.minus(*start))
    }

    fn close_heading(&mut self, data: &Data) {
        let Some((index, row)) = self.heading.take() else { return };
        if !self.note(index, bits(&row, self.group(data))) {
            // The latest always stays, as summaries most often stand at the end.
            if self.unmatched.len() == MOST_UNMATCHED {
                self.unmatched.remove(MOST_UNMATCHED / 2);
            }
            self.unmatched.push((index, row));
        }
    }

    fn note(&mut self, index: usize, bits: Option<f64>) -> bool {
        self.rows[index].is_matched = bits.is_some();
        self.best_bits = self.best_bits.max(bits.unwrap_or(0.0));
        bits.is_some()
    }
}

/// The evidence of the columns in which `row` has the sum or the mean of `runs`, if there are any.
/// A label that is only a mention needs half of the columns, and more than one row to sum up.
fn bits(row: &Row, runs: impl Iterator<Item = Sum>) -> Option<f64> {
    let is_mention = row.label() <= Class::Mention;
    let (mut bits, mut matches, mut misses) = (0.0, 0, 0);
    for (&value, run) in zip(&row.values, runs) {
        if !value.is_finite() || run.count == 0.0 || (value == 0.0 && run.magnitude == 0.0) {
            continue;
        }
        let claim = Claim { value, run, nearby: [f64::NAN; 3] };
        let as_mean = || claim.mean_bits().filter(|&bits| !is_mention || bits > 6.0);
        match claim.sum_bits().or_else(as_mean) {
            Some(more) if !is_mention || run.count > 1.0 || more > 6.0 => {
                (bits, matches) = (bits + more, matches + 1);
            }
            _ => misses += 1,
        }
    }
    let is_enough = match row.label() {
        Class::OtherSummary => false,
        Class::Mention => matches >= misses,
        _ => true,
    };
    (matches > 0 && (is_enough || bits > 10.0)).then_some(bits)
}

/// Whether a row at the table's start or end could be the summary that it says it is, though it
/// does not add up: a total may cover rows that are not listed, and an average may be weighted.
fn is_plausible(row: &Row, data: &Data) -> bool {
    let mut cells =
        zip(&row.values, &data.ranges).filter(|(value, _)| value.is_finite()).peekable();
    match row.label() {
        Class::Mention => false,
        Class::OtherSummary => {
            let is_extreme = |(value, (least, most)): (&f64, &(f64, f64))| {
                least < most && (value == least || value == most)
            };
            // One column is too few: Max may well score the same as the best of the others.
            data.rows > 2 && cells.clone().count() > 1 && cells.all(is_extreme)
        }
        // A formula that was saved without its value.
        _ if cells.peek().is_none() => data.rows > 0,
        Class::Total => cells.any(|(&value, &(least, most))| {
            // pandas' margins are means by default, whatever they are called.
            let could_be_mean = least < value && value < most && value.fract() != 0.0;
            least <= most && (value > most || [least, most, value] == [0.0; 3] || could_be_mean)
        }),
        _ => data.rows > 1 && cells.any(|(value, (least, _))| value >= least),
    }
}
