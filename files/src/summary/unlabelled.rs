//! Summary rows whose label is missing or unknown, which only their arithmetic shows.
//!
//! Any one sum of small numbers may be chance. So rows are judged as chains that start at the top
//! of the table, in which each row sums up the rows since the one before, and a chain needs less
//! evidence if it accounts for the whole table. A single total is a chain of one row.

use std::collections::VecDeque;
use std::iter::zip;
use std::ops::Range;

use super::digest::Digest;
use super::evidence::{Claim, Sum, is_near, may_be_near};
use super::label::Class;
use super::{Cells, Data, Row};

/// The evidence that a chain needs if it accounts for the whole table.
const ENOUGH_BITS: f64 = 7.5;
/// The evidence on which rows may be dropped although their labels are like any other.
const SURE_BITS: f64 = 24.0;
/// The most that a row with an ordinary label shows by being the sum of two others in one column.
/// Price lists are full of such rows, so one alone is never enough.
const MOST_PAIR_BITS: f64 = 5.0;
/// What a chain needs besides if it does not, on top of a bit for each doubling of the rows tried.
const PARTIAL_BITS: f64 = 6.0;
/// What a row adds whose label is unlike all the others', such as a blank among names.
const ODD_LABEL_BITS: f64 = 7.0;
/// What a row adds if it has a name, as the rows of reports do, or lacks the others' number.
const NAMED_ROW_BITS: f64 = 4.0;
/// What a row takes away if it has no name and is the sum of just two others, as many a made-up row is.
const PAIR_BITS: f64 = 3.0;
/// What each column takes away whose number does not add up.
const MISS_BITS: f64 = 2.0;
/// How many chains are followed at once. A sum by chance starts one that leads nowhere.
const MOST_CHAINS: usize = 3;

/// Up to three rows beside a row, on the side of those that it may sum up, nearest first.
type Neighbours = VecDeque<Row>;

/// Rows that seem to sum up others.
pub struct Finding {
    pub places: Vec<u64>,
    /// Whether all their labels are missing or unlike the other rows'.
    pub is_odd: bool,
    /// Whether they may be dropped.
    pub is_sure: bool,
}

impl Finding {
    fn new(places: Vec<u64>, bits: f64, is_odd: bool) -> Self {
        Self { places, is_odd, is_sure: is_odd || bits >= SURE_BITS }
    }
}

#[derive(Default)]
pub struct Unlabelled {
    /// The class that each column has had throughout, but for the first row and likely summaries.
    usual: Vec<Option<Class>>,
    /// The rows before the latest.
    recent: Neighbours,
    /// The place of each row of a chain, and the link before it.
    links: Vec<(u64, Option<usize>)>,
    chains: VecDeque<Chain>,
    /// The last link of the latest chain that is beyond chance, wherever it ends, and whether its
    /// labels are odd.
    certain: Option<(usize, bool)>,
    headings: Headings,
    first: Option<Heading>,
    latest: Row,
    /// The row with the greatest numbers, and their sum. Sorting by name puts a total anywhere.
    largest: (Row, f64),
}

/// Rows that each sum up the rows above them.
struct Chain {
    link: usize,
    len: usize,
    /// Whether all its labels are missing or unlike the other rows'.
    is_odd: bool,
    bits: f64,
    /// How many rows of the table it covers, and their sums.
    rows: u64,
    sums: Vec<Sum>,
    /// The sums of its own rows, which a grand total equals.
    subtotals: Vec<Sum>,
}

/// A chain of rows that each sum up the rows below them, as a pivot table has.
#[derive(Default)]
struct Headings {
    places: Vec<u64>,
    bits: f64,
    /// Whether one of them is labelled like any other row.
    has_usual_label: bool,
    /// The row that the rows since have not yet added up to.
    open: Option<Heading>,
    /// The one that they have just added up to. Rounding allows that a few small rows too soon.
    closed: Option<Heading>,
}

/// A row that may sum up the rows below it.
struct Heading {
    row: Row,
    next: Neighbours,
    /// The table's sums, up to and with the row.
    sums: Vec<Sum>,
}

impl Heading {
    /// Makes `row` the heading if there is none, and else notes it as a row below.
    fn follow(heading: &mut Option<Self>, row: &Row, data: &Data) {
        match heading {
            None => {
                *heading = Some(Self {
                    row: row.clone(),
                    next: Neighbours::new(),
                    sums: data.sums.clone(),
                })
            }
            Some(Self { next, .. }) if next.len() < 3 => next.push_back(row.clone()),
            Some(_) => {}
        }
    }
}

#[derive(Clone, Copy)]
struct Evidence {
    bits: f64,
    /// Whether its label is unlike the others'.
    is_odd: bool,
    /// Whether it is blank where the others have a number, before its own numbers.
    lacks_an_id: bool,
    /// Whether it sums up no more than two rows.
    is_pair: bool,
    /// The part of `bits` that chance would explain, if the row was one of many to be tried.
    chance_bits: f64,
}

impl Evidence {
    /// What is left, if anything, when every row of the table has been tried in the same way.
    fn beyond_chance(self) -> Option<Self> {
        let bits = self.bits - if self.is_odd || self.lacks_an_id { 0.0 } else { self.chance_bits };
        (bits > 0.0 || bits == self.bits).then_some(Self { bits, ..self })
    }
}

impl Unlabelled {
    /// `data` already includes `row`.
    pub fn push(&mut self, row: &Row, data: &Data) {
        if data.rows > 1 {
            let spare = if self.recent.len() == 3 { self.recent.pop_back() } else { None };
            self.recent.push_front(std::mem::replace(&mut self.latest, spare.unwrap_or_default()));
        }
        self.latest.place = row.place;
        self.latest.values.clone_from(&row.values);
        self.latest.classes.clone_from(&row.classes);
        let is_likely = self.extend_a_chain(row, data);
        self.extend_headings(row, data);

        Heading::follow(&mut self.first, row, data);
        if data.rows == 2 {
            self.usual = row.classes.iter().copied().map(Some).collect();
        } else if !is_likely {
            zip(&mut self.usual, &row.classes)
                .for_each(|(usual, &class)| *usual = usual.filter(|&usual| usual == class));
        }
        self.compare_size(row);
    }

    fn compare_size(&mut self, row: &Row) {
        let size = row.values.iter().map(|&value| Sum::of(value).magnitude).sum();
        if size > self.largest.1 {
            self.largest = (row.clone(), size);
        }
    }

    /// The first of the next `rows` that may join a chain or close a heading, or else their end.
    /// They are the rest of a run that has this `digest`, and above which the sums were `top`.
    pub(super) fn next_candidate(
        &self,
        cells: &dyn Cells,
        mut rows: Range<usize>,
        digest: &Digest,
        top: &[Sum],
        data: &Data,
    ) -> usize {
        let heading = self.headings.open.as_ref().filter(|it| it.next.len() == 3);
        let may_be_grand_total = self.chains.iter().any(|chain| chain.rows == data.rows);
        let Some(heading) = heading.filter(|_| !may_be_grand_total) else { return rows.start };
        for (at, column) in digest.columns.iter().enumerate() {
            // A row may have the sum of those since `start`, or bring that sum to a `target`.
            let starts = self.chains.iter().map(|chain| chain.sums[at].sum).chain([0.0]);
            let to_heading = (heading.sums[at].sum, Some(heading.row.values[at]));
            for (start, target) in starts.map(|start| (start, None)).chain([to_heading]) {
                let sought = target.map_or(column.values, |target| (target, target));
                if !column.may_sum_to(top[at].sum - start, sought) {
                    continue;
                }
                let mut sum = data.sums[at].sum - start;
                let is_candidate = |&value: &f64| {
                    let before = sum;
                    sum += Sum::of(value).sum;
                    let (value, sum) = target.map_or((value, before), |target| (target, sum));
                    may_be_near((value, value), (sum, sum))
                };
                let found = cells.column(at).values[rows.clone()].iter().position(is_candidate);
                rows.end = found.map_or(rows.end, |found| rows.start + found);
            }
        }
        rows.end
    }

    /// Takes at once the rows of a `digest`, which has no candidate and ends at row `end` of `cells`.
    pub(super) fn skip(&mut self, digest: &Digest, largest: &Row, cells: &dyn Cells, end: usize) {
        for (usual, column) in zip(&mut self.usual, &digest.columns) {
            usual.take_if(|usual| column.class != Some(*usual));
        }
        self.compare_size(largest);
        let newest_first = [&mut self.latest].into_iter().chain(&mut self.recent);
        zip(newest_first, (0..end).rev()).for_each(|(row, at)| row.load(cells, at));
    }

    pub fn finish(self, data: &Data) -> Option<Finding> {
        let places = |link| {
            std::iter::successors(Some(link), |&link: &usize| self.links[link].1)
                .map(|link| self.links[link].0)
                .collect::<Vec<_>>()
        };
        let whole = |chain: &&Chain| chain.rows == data.rows && chain.bits >= ENOUGH_BITS;
        if let Some(chain) = self.chains.iter().find(whole) {
            return Some(Finding::new(places(chain.link), chain.bits, chain.is_odd));
        }
        let Headings { places: headings, bits, has_usual_label, open, .. } = &self.headings;
        if open.is_none() && headings.len() > 1 && *bits >= ENOUGH_BITS {
            return Some(Finding::new(headings.clone(), *bits, !has_usual_label));
        }
        if let Some((link, is_odd)) = self.certain {
            // The chain breaks off, so more summaries may follow unseen.
            return Some(Finding { places: places(link), is_odd, is_sure: false });
        }
        let Heading { row: first, next, .. } = self.first.as_ref()?;
        let is_inside = ![first.place, self.latest.place].contains(&self.largest.0.place);
        let of_all_others = |row: &Row, neighbours, may_be_mean, needed| {
            let others = |column: usize| data.sums[column].minus(Sum::of(row.values[column]));
            let Evidence { bits, is_odd, lacks_an_id, .. } =
                self.weigh(row, others, neighbours, may_be_mean)?;
            (bits >= needed).then(|| Finding::new(vec![row.place], bits, is_odd || lacks_an_id))
        };
        of_all_others(first, next, true, ENOUGH_BITS)
            .or_else(|| of_all_others(&self.latest, &self.recent, true, ENOUGH_BITS))
            .or_else(|| {
                let largest = Some(&self.largest.0).filter(|_| is_inside)?;
                of_all_others(largest, &self.recent, false, ENOUGH_BITS + NAMED_ROW_BITS)
            })
    }

    /// Adds `row` to the chain that it fits best, or starts one, and says whether it did.
    fn extend_a_chain(&mut self, row: &Row, data: &Data) -> bool {
        let above = |column: usize| data.sums[column].minus(Sum::of(row.values[column]));
        let fresh = self.weigh(row, above, &self.recent, false).and_then(Evidence::beyond_chance);
        let fresh = fresh.map(|evidence| (None, evidence));
        let continued = self.chains.iter().filter_map(|chain| {
            let is_grand_total = chain.len > 1 && chain.rows + 1 == data.rows;
            let run = |column| match is_grand_total {
                true => chain.subtotals[column],
                false => above(column).minus(chain.sums[column]),
            };
            let mut evidence = self.weigh(row, run, &self.recent, false)?.beyond_chance()?;
            evidence.bits += chain.bits;
            Some((Some(chain), evidence))
        });
        let best = continued.chain(fresh).max_by(|a, b| a.1.bits.total_cmp(&b.1.bits));
        let Some((before, Evidence { bits, is_odd, lacks_an_id, is_pair, .. })) = best else {
            return false;
        };

        let (link, len) = (self.links.len(), before.map_or(1, |chain| chain.len + 1));
        self.links.push((row.place, before.map(|chain| chain.link)));
        let none = || vec![Sum::default(); row.values.len()];
        let mut subtotals = before.map_or_else(none, |chain| chain.subtotals.clone());
        Sum::add_row(&mut subtotals, &row.values);
        let are_odd = (is_odd || lacks_an_id) && before.is_none_or(|chain| chain.is_odd);
        // Few rows are odd, so there have been few tries.
        let tries = if is_odd { 2.0 } else { PARTIAL_BITS + (data.rows as f64).log2() };
        if bits >= ENOUGH_BITS + tries && (len > 1 || is_odd || !is_pair) {
            self.certain = Some((link, are_odd));
        }
        self.chains.truncate(MOST_CHAINS - 1);
        let (rows, sums) = (data.rows, data.sums.clone());
        self.chains.push_front(Chain { link, len, is_odd: are_odd, bits, rows, sums, subtotals });
        true
    }

    fn extend_headings(&mut self, row: &Row, data: &Data) {
        let comes_closer = |Heading { row: heading, sums: start, .. }: &Heading| {
            let gain = |(column, &value): (usize, &f64)| {
                let gap = heading.values[column] - data.sums[column].minus(start[column]).sum;
                (gap + value).abs() - gap.abs()
            };
            row.values.iter().enumerate().map(gain).filter(|it| it.is_finite()).sum::<f64>() >= 0.0
        };
        self.headings.closed = self.headings.closed.take().filter(comes_closer);
        if self.headings.closed.is_some() {
            return;
        }
        Heading::follow(&mut self.headings.open, row, data);
        let Some(Heading { row: heading, next, sums: start }) = &self.headings.open else { return };
        let below = |column: usize| data.sums[column].minus(start[column]);
        if let Some(evidence) =
            self.weigh(heading, below, next, false).and_then(Evidence::beyond_chance)
        {
            self.headings.places.push(heading.place);
            self.headings.bits += evidence.bits;
            self.headings.has_usual_label |= !evidence.is_odd && !evidence.lacks_an_id;
            self.headings.closed = self.headings.open.take();
        }
    }

    /// The evidence that `row` sums up the `run` of each column, if there is any.
    fn weigh(
        &self,
        row: &Row,
        run: impl Fn(usize) -> Sum,
        neighbours: &Neighbours,
        may_be_mean: bool,
    ) -> Option<Evidence> {
        // Nearly every row ends here.
        let mut cells = row.values.iter().enumerate();
        if !may_be_mean && !cells.any(|(at, &value)| value != 0.0 && is_near(value, run(at).sum)) {
            return None;
        }
        // A blank after the row's numbers is a missing value, and not a missing label.
        let last_number = row.values.iter().rposition(|value| value.is_finite()).unwrap_or(0);
        let (mut is_odd, mut lacks_an_id) = (false, false);
        for (at, (&usual, &class)) in zip(&self.usual, &row.classes).enumerate() {
            match (usual.filter(|&usual| usual != class), class) {
                (Some(Class::Number), Class::Blank) => lacks_an_id |= at < last_number,
                (Some(_), Class::Blank) => is_odd |= at < last_number,
                // `7up` is an ordinary name beside `tea`.
                (Some(Class::Words), _) => {}
                (Some(_), _) => is_odd |= class.is_text(),
                (None, _) => {}
            }
        }
        let (mut bits, mut summands, mut matches) = (0.0, 0.0f64, 0);
        let mut chance_bits = f64::INFINITY;
        for (column, &value) in row.values.iter().enumerate() {
            let run = run(column);
            if !value.is_finite() || (value == 0.0 && run.sum == 0.0) {
                continue;
            }
            let near = |at: usize| neighbours.get(at).map_or(f64::NAN, |row| row.values[column]);
            let claim = Claim { value, run, nearby: [0, 1, 2].map(near) };
            let is_telling = is_odd || (claim.summands() > 1.0 && !claim.continues_a_sequence());
            let is_mean = may_be_mean && run.count > 1.0 && (is_odd || claim.looks_computed());
            let as_mean = || Some(claim.mean_bits()? - if is_odd { 0.0 } else { NAMED_ROW_BITS });
            match claim.sum_bits().or_else(|| as_mean().filter(|_| is_mean)) {
                Some(more) if is_telling => {
                    (bits, summands) = (bits + more, summands.max(claim.summands()));
                    matches += 1;
                    chance_bits = chance_bits.min(claim.chance_bits());
                }
                Some(_) => {}
                None => bits -= MISS_BITS,
            }
        }
        if summands < 2.0 {
            // The subtotal of a single row carries a chain on, but a repeated value proves nothing.
            let evidence =
                Evidence { bits: 0.0, is_odd, lacks_an_id, is_pair: true, chance_bits: 0.0 };
            return Some(evidence).filter(|_| summands == 1.0 && bits >= 0.0);
        }
        let (is_named, is_pair) = (row.classes.iter().any(|it| it.is_text()), summands == 2.0);
        bits += match (is_odd, lacks_an_id, is_named, is_pair) {
            (true, ..) => ODD_LABEL_BITS,
            (_, true, ..) | (_, _, true, false) => NAMED_ROW_BITS,
            (_, _, false, true) => -PAIR_BITS,
            _ => 0.0,
        };
        if is_pair && matches == 1 && !is_odd && !lacks_an_id {
            bits = bits.min(MOST_PAIR_BITS);
        }
        (bits > 0.0).then_some(Evidence { bits, is_odd, lacks_an_id, is_pair, chance_bits })
    }
}
