//! Finds a table's delimiter and header, from its first rows.
//!
//! Only comments and rows that cannot be data are ever skipped. Every row below the header is
//! data, and must fit the table.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::iter::zip;

use super::cell::{Holds, quote, resembles_a_value, tidy};
use super::records::{Record, Records};
use super::{CsvError, HEADER_DOUBT, titles, write};
use crate::names::NameIndex;
use crate::options::{Mark, TableOptions};
use gpuvm_base::text::decode;

/// In order of preference: where commas and another both fit, the commas are decimal marks.
pub const DELIMITERS: [u8; 5] = [b'\t', b';', b'|', b',', b' '];
/// Of a longer run of comments, only the first so many and the last are tried as the header.
const MOST_COMMENTS: usize = 1000;

pub struct Layout {
    pub delimiter: u8,
    /// The offset of the first row of data.
    pub start: u64,
    /// Empty for a column that the header does not name.
    pub names: Vec<String>,
    pub has_header: bool,
    /// Whether there are titles or comments above the table.
    pub has_preamble: bool,
    /// Each cell of the first row of data that is text, in quotes.
    pub first_texts: Vec<Option<String>>,
}

/// A row that is not blank.
pub struct Row<'a> {
    pub record: Record<'a>,
    pub holds: Vec<Holds>,
    /// How many runs of blank rows come before it.
    pub paragraph: usize,
}

impl Row<'_> {
    fn has(&self, wanted: Holds) -> bool {
        self.holds.contains(&wanted)
    }

    fn could_be_data(&self) -> bool {
        !self.record.is_comment() && (self.has(Holds::Value) || !self.has(Holds::Text))
    }

    /// Whether it has text above a number of `data`, so that the two cannot both be data.
    fn heads(&self, data: &Self) -> bool {
        self.holds.iter().zip(&data.holds).any(|pair| pair == (&Holds::Text, &Holds::Value))
    }

    /// Whether all that it has above the numbers of `data` could be faulty numbers, such as `$5`.
    fn has_no_name_over(&self, data: &Self) -> bool {
        let over_numbers = zip(self.record.cells(), &data.holds)
            .filter(|&(cell, &below)| below == Holds::Value && Holds::of(cell) == Holds::Text);
        over_numbers.map(|(cell, _)| resembles_a_value(cell)).reduce(|a, b| a && b) == Some(true)
    }

    pub fn names(&self) -> Vec<String> {
        let name = |cell| write::unescape_formula(tidy(&decode(cell))).to_owned();
        let mut names: Vec<String> = self.record.cells().map(name).collect();
        // `numpy.savetxt` makes its header a comment, and leaves its delimiters to the caller.
        if self.record.is_comment() {
            names[0] = names[0].trim_start_matches(['#', '%', ' ']).into();
            if self.record.delimiter == b' ' || (names.len() == 1 && self.record.delimiter != b'\t')
            {
                let words = names.iter().flat_map(|name| name.split([' ', '\t', ',']));
                return words.filter(|word| !word.is_empty()).map(str::to_owned).collect();
            }
        }
        names
    }

    /// How many of its cells are names that are `sought`.
    fn found(&self, sought: &NameIndex) -> usize {
        self.names().iter().filter(|name| sought.has_alike(name)).count()
    }
}

impl Layout {
    /// `sample` is whole lines of the text, from `offset` on.
    pub fn detect(
        sample: &[u8],
        offset: u64,
        options: &TableOptions,
        sought: &NameIndex,
    ) -> Result<Self, CsvError> {
        let (skipped, stated) = match *sample {
            // Excel's way of stating the delimiter.
            [b's', b'e', b'p', b'=', delimiter, b'\r' | b'\n', ..] => (5, Some(delimiter)),
            _ => (0, None),
        };
        let split = |delimiter| rows(&sample[skipped..], offset + skipped as u64, delimiter);
        let delimiter = match options.delimiter.or(stated) {
            Some(delimiter) => delimiter,
            None => choose_delimiter(&split, options.decimal, sought)?,
        };
        let rows = split(delimiter);
        let top = rows.first().ok_or_else(|| CsvError::of_file("the file is blank"))?;
        let (header, first) = find_header(&rows, options.header, sought)?;
        let data = rows[first..].iter().find(|row| !row.record.is_comment());
        let numbered = |row: &Row| (1..=row.holds.len()).map(|at| format!("column{at}")).collect();
        let text = |cell| (Holds::of(cell) == Holds::Text).then(|| quote(&decode(cell)));
        let names = header.map_or_else(|| numbered(data.unwrap_or(top)), Row::names);
        titles::check(&rows[..first.saturating_sub(usize::from(header.is_some()))], &names)?;
        Ok(Self {
            delimiter,
            start: header.map_or(data.unwrap_or(top).record.offset, |row| row.record.end),
            names,
            has_header: header.is_some(),
            has_preamble: first > usize::from(header.is_some()),
            first_texts: data.iter().flat_map(|row| row.record.cells()).map(text).collect(),
        })
    }
}

fn rows(text: &[u8], offset: u64, delimiter: u8) -> Vec<Row<'_>> {
    let (mut records, mut record) = (Records::new(text, offset, delimiter), Record::default());
    let (mut rows, mut paragraph, mut comments) = (Vec::new(), 0, 0);
    while records.read(&mut record) {
        paragraph += usize::from(record.follows_an_empty_line || record.is_blank());
        if !record.is_blank() {
            comments = if record.is_comment() { comments + 1 } else { 0 };
            rows.truncate(rows.len() - usize::from(comments > MOST_COMMENTS));
            let holds = record.cells().map(Holds::of).collect();
            rows.push(Row { record: record.clone(), holds, paragraph });
        }
    }
    rows
}

/// The delimiter that parts the most rows into cells with a number among them, and of those the
/// one that parts the header. A tab is also the delimiter of a table with one column.
fn choose_delimiter<'a>(
    split: &dyn Fn(u8) -> Vec<Row<'a>>,
    decimal: Option<Mark>,
    sought: &NameIndex,
) -> Result<u8, CsvError> {
    let score = |delimiter: u8| {
        let rows = split(delimiter);
        let is_bare = |row: &Row| !row.record.cells().flatten().any(|it| DELIMITERS.contains(it));
        let counts = |row: &&Row| {
            row.holds.len() > 1 && row.could_be_data() && (delimiter != b' ' || is_bare(row))
        };
        let header =
            rows.get(rows.iter().position(Row::could_be_data).unwrap_or(0).saturating_sub(1));
        let is_parted = header.is_some_and(|row| delimiter != b' ' && row.record.filled() > 1);
        // The first half is left out, as a title may have a number in it.
        let lines = rows.iter().filter(|row| !row.record.is_comment());
        (lines.clone().skip(lines.count() / 2).filter(counts).count(), is_parted)
    };
    let best = DELIMITERS.into_iter().min_by_key(|&it| Reverse(score(it))).unwrap_or(b'\t');

    // Commas and spaces also stand within numbers, so rows like `1,5` or `10 200` may be one column.
    let (whole, parted) = (split(b'\t'), split(best));
    let top = whole.iter().take_while(|row| !row.could_be_data()).count();
    let (Some(number), Some(first)) = (whole.get(top), parted.get(top)) else { return Ok(best) };
    if !b", ".contains(&best)
        || parted[..top].iter().any(|row| row.could_be_data() || row.found(sought) > 1)
        || whole[top..].iter().any(|row| row.has(Holds::Text) && !row.record.is_comment())
    {
        return Ok(best);
    }
    let is_even = parted[top..].iter().all(|row| row.holds.len() == first.holds.len());
    let name = parted[..top].last().filter(|row| !row.record.is_comment() || row.names().len() > 1);
    // A name that is sought, or a header that commas part, settles it.
    match name {
        _ if top > 0 && whole[top - 1].names().len() == 1 && whole[top - 1].found(sought) > 0 => {
            Ok(b'\t')
        }
        Some(row) if row.names().len() > 1 && best == b',' => Ok(best),
        Some(row) if is_even && (row.record.is_comment() || row.found(sought) > 0) => Ok(best),
        None if best == b',' && decimal != Some(Mark::Comma) => Ok(best),
        _ if !is_even || first.holds.len() == 1 || (best == b',' && decimal.is_some()) => Ok(b'\t'),
        _ => {
            let (text, cells) = (quote(&decode(number.record.cell(0))), first.holds.len());
            let word = if best == b' ' { "space" } else { "comma" };
            let fix = format!("add `--delimiter {word}` for {cells}, or `--delimiter tab` for one");
            Err(CsvError::at(
                first.record.offset,
                format!("{text} could be one number or {cells}; {fix}"),
            ))
        }
    }
}

/// The header, if there is one, and how many rows come before the data.
fn find_header<'a>(
    rows: &'a [Row],
    stated: Option<bool>,
    sought: &NameIndex,
) -> Result<(Option<&'a Row<'a>>, usize), CsvError> {
    let below =
        |from: usize| from + rows[from..].iter().take_while(|it| !it.could_be_data()).count();
    // A title may end in a number, as `Sales report, 2024` does, if a header follows it.
    let is_title = rows[0].holds[0] == Holds::Text
        && (rows[0].record.delimiter == b' '
            || rows[0].record.cell(0).trim_ascii().contains(&b' '))
        && rows[0].found(sought) == 0
        && rows.get(below(1)).is_some_and(|data| below(1) > 1 && rows[0].heads(data));
    let top = below(usize::from(is_title));
    let width = rows.get(top).map_or(0, |row| row.holds.len());

    // Of the rows above the data, the fullest in the last paragraph. Any below it are data.
    let rank = |(at, row): (usize, &Row)| {
        let (found, filled) = (row.found(sought), row.record.filled());
        if row.record.is_comment() {
            return (row.names().len() == width).then_some((found, false, 0, at, Reverse(at)));
        }
        // One cell at the left of a wider table is a title.
        let fits = found > 0 || width <= 1 || filled > 1 || row.holds[0] == Holds::Nothing;
        let distinct =
            BTreeSet::from_iter(row.record.cells().filter(|cell| !cell.is_empty())).len();
        fits.then_some((found, true, distinct.min(width), row.paragraph, Reverse(at)))
    };
    let above = rows[..top].iter().enumerate().filter_map(rank).max().map(|rank| rank.4.0);
    let header_at = |at: usize| Ok((Some(&rows[at]), at + 1));
    let first = match (stated, rows.get(top)) {
        (Some(false), _) => return Ok((None, 0)),
        (_, None) => return header_at(above.unwrap_or(0)),
        (_, Some(first)) => first,
    };

    let is_sought = |row: &Row| row.found(sought) > 0;
    let has_names = rows.get(top + 1).is_some_and(|next| first.heads(next));
    let late_header = rows[top..]
        .iter()
        .find(|row| !row.has(Holds::Value) && !row.record.is_comment() && is_sought(row));
    // pandas writes `,0,1,2` over an index and columns that have no names.
    let counting = [String::new()].into_iter().chain((0..width - 1).map(|at| at.to_string()));
    match above {
        Some(at) if is_sought(&rows[at]) => header_at(at),
        _ if is_sought(first) && (has_names || above.is_none()) => header_at(top),
        _ if let Some(row) = late_header => Err(CsvError::at(
            row.record.offset,
            "it names the columns, but the rows above it could be data; if they are not, skip them \
             with --skip-rows",
        )),
        Some(at) if stated.is_none() && rows[at].has_no_name_over(first) => {
            Err(CsvError::at(rows[at].record.offset, HEADER_DOUBT))
        }
        Some(at) if !rows[at].record.is_comment() => header_at(at),
        _ if stated.is_some() || (width > 1 && counting.eq(first.names())) => header_at(top),
        _ if has_names => Err(CsvError::at(first.record.offset, HEADER_DOUBT)),
        _ => above.map_or(Ok((None, top)), header_at),
    }
}
