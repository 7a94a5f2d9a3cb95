//! Rows whose label names a summary. Each is checked against the rows above it, the rows below it
//! and the whole table, because `Total` is also a company and `Max` a name.

use std::iter::zip;

use super::evidence::{Claim, Sum};
use super::label::Class;
use super::{Data, Row, Summaries};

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
    label: Class,
    has_numbers: bool,
    /// Whether it has the sum or the mean of some rows.
    adds_up: bool,
    /// Whether it could be the summary that its label names, though it does not add up.
    is_plausible: bool,
    /// A column in which it is roughly the sum of its group, and its number there.
    rough_sum: Option<(usize, f64)>,
}

impl Entry {
    fn is_matched(&self) -> bool {
        self.adds_up || self.is_plausible
    }
}

impl Labelled {
    pub fn push(&mut self, row: Row, data: &Data) {
        self.group_start.resize(data.sums.len(), Sum::default());
        self.close_heading(data);
        let index = self.rows.len();
        self.rows.push(Entry {
            place: row.place,
            position: data.rows,
            label: row.label(),
            has_numbers: row.values.iter().any(|value| value.is_finite()),
            adds_up: false,
            is_plausible: false,
            rough_sum: None,
        });
        let (group, above) = (self.group(data), &data.sums);
        if !self.compare(index, &row, &group, data) && !self.compare(index, &row, above, data) {
            self.heading = Some((index, row));
        }
        self.group_start.clone_from(&data.sums);
    }

    /// The summary rows, and whether they add up with every other row counted as data.
    pub fn finish(mut self, data: &Data) -> (Summaries, bool) {
        self.close_heading(data);
        let is_at_an_end = |entry: &Entry| [0, data.rows].contains(&entry.position);
        // A word that also labels rows within the table is more likely a category.
        let are_at_the_ends = self
            .unmatched
            .iter()
            .all(|(index, row)| is_at_an_end(&self.rows[*index]) || !row.label().is_bare());
        for (index, row) in std::mem::take(&mut self.unmatched) {
            self.compare(index, &row, &data.sums, data);
            let entry = &mut self.rows[index];
            entry.is_plausible = are_at_the_ends && is_at_an_end(entry) && is_plausible(&row, data);
        }
        for entry in &mut self.rows {
            // In a long table, a film called `Total Recall` may be near the sum of a few others.
            entry.is_plausible |= entry.rough_sum.is_some_and(|(column, value)| {
                let (least, most) = data.ranges[column];
                entry.label.is_bare() || value.abs() > least.abs().max(most.abs())
            });
        }
        // Among many rows that mention a summary, a few will add up by chance.
        let (all, matched) =
            (self.rows.len(), self.rows.iter().filter(|it| it.is_matched()).count());
        let ends_in_one = self.rows.iter().any(|it| it.is_matched() && it.position == data.rows);
        let is_beyond_chance = self.best_bits >= 10.0 + (all as f64).log2();
        if matched == 0 || !(2 * matched >= all || is_beyond_chance || ends_in_one && all <= 8) {
            return (Summaries::default(), false);
        }
        let could_be_data = |it: &&Entry| {
            let is_a_name = matches!(it.label, Class::Mention | Class::NamedTotal);
            !it.is_matched() && (it.position < data.rows || (is_a_name && it.has_numbers))
        };
        let doubtful = self.rows.iter().find(could_be_data).map(|it| it.place);
        let covers_the_table = self.rows.iter().any(|it| it.adds_up && is_at_an_end(it))
            && self.rows.iter().all(|it| it.adds_up || it.position == data.rows);
        let places = self.rows.iter().map(|it| it.place).collect();
        (Summaries { places, doubtful }, covers_the_table)
    }

    /// The sums of the rows since the latest labelled row.
    fn group(&self, data: &Data) -> Vec<Sum> {
        zip(&data.sums, &self.group_start).map(|(now, start)| now.minus(*start)).collect()
    }

    fn close_heading(&mut self, data: &Data) {
        let Some((index, row)) = self.heading.take() else { return };
        if !self.compare(index, &row, &self.group(data), data) {
            // The latest always stays, as summaries most often stand at the end.
            if self.unmatched.len() == MOST_UNMATCHED {
                self.unmatched.remove(MOST_UNMATCHED / 2);
            }
            self.unmatched.push((index, row));
        }
    }

    /// Notes how the labelled `row` at `index` compares with `runs`, and says whether it adds up.
    fn compare(&mut self, index: usize, row: &Row, runs: &[Sum], data: &Data) -> bool {
        let (entry, bits) = (&mut self.rows[index], bits(row, runs));
        entry.adds_up = bits.is_some();
        entry.rough_sum = entry.rough_sum.or_else(|| rough_sum(row, runs, data));
        self.best_bits = self.best_bits.max(bits.unwrap_or(0.0));
        entry.adds_up
    }
}

/// A column in which a row that is labelled as a total has roughly the sum of `runs`, and its number
/// there. A total may be out of date, or include values that are missing from the table. A label
/// with other words in it needs half of the columns.
fn rough_sum(row: &Row, runs: &[Sum], data: &Data) -> Option<(usize, f64)> {
    let label = row.label();
    if !matches!(label, Class::NamedTotal | Class::Total) {
        return None;
    }
    let cells = row.values.iter().copied().enumerate().filter(|(_, value)| value.is_finite());
    let mut near = cells.clone().filter(|&(column, value)| {
        let has_gaps = data.sums[column].count < (data.rows + data.rows_without_numbers) as f64;
        let most = if label.is_bare() || has_gaps { f64::MAX } else { 2.0 };
        (runs[column].count > 1.0 || has_gaps) && (0.8..most).contains(&(value / runs[column].sum))
    });
    let is_enough = label.is_bare() || 2 * near.clone().count() >= cells.count();
    near.next_back().filter(|_| is_enough)
}

/// The evidence of the columns in which `row` has the sum or the mean of `runs`, if there are any.
/// A label that is only a mention needs half of the columns, and more than one row to sum up.
fn bits(row: &Row, runs: &[Sum]) -> Option<f64> {
    let is_mention = !row.label().is_bare();
    let (mut bits, mut matches, mut misses) = (0.0, 0, 0);
    for (&value, &run) in zip(&row.values, runs) {
        if !value.is_finite() || run.count == 0.0 || (value == 0.0 && run.magnitude == 0.0) {
            continue;
        }
        let claim = Claim { value, run, nearby: [f64::NAN; 3] };
        let as_mean = || claim.mean_bits().filter(|&bits| !is_mention || bits > 6.0);
        let is_mean = row.label() == Class::Mean;
        match claim.sum_bits().filter(|_| !is_mean || run.count == 1.0).or_else(as_mean) {
            Some(more) if !(is_mention || is_mean) || run.count > 1.0 || more > 6.0 => {
                (bits, matches) = (bits + more, matches + 1);
            }
            _ => misses += 1,
        }
    }
    let is_enough = match row.label() {
        Class::OtherSummary => false,
        Class::Mention | Class::NamedTotal => matches >= misses,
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
        Class::Mention | Class::NamedTotal => false,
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
        // `Average` is also a rating, whose count is a whole number that may lie anywhere.
        Class::Mean => {
            zip(&row.values, zip(&data.ranges, &data.sums)).any(|(&value, (range, all))| {
                let is_near = (value - all.sum / all.count).abs() <= 0.1 * value.abs();
                range.0 < value && value < range.1 && (is_near || value.fract() != 0.0)
            })
        }
        _ => data.rows > 1 && cells.any(|(value, (least, _))| value >= least),
    }
}
