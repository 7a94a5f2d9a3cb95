//! Works out how a table is laid out, from its first rows.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, Read};

use super::super::table::{Column, Kind};
use super::blocks::LONGEST_RECORD;
use super::cell::{Holds, Mark, Style, quote, tidy};
use super::{record_start, records, write};
use crate::cli::{names, terminal};
use crate::loader::text::decode;

/// In order of preference: where commas and another both fit, the commas are decimal marks.
const DELIMITERS: [u8; 4] = [b'\t', b';', b'|', b','];
/// The rows that decide the delimiter and the header.
const FEW_ROWS: usize = 100;
/// The rows that decide each column's kind and decimal mark.
const MANY_ROWS: usize = 1000;

pub struct Layout {
    pub delimiter: u8,
    /// The offset of the first row of data.
    pub start: u64,
    pub columns: Vec<Column>,
    pub styles: Vec<Style>,
    /// A row may leave out cells at its end, but none that should hold a number.
    pub least_cells: usize,
}

/// A row that is not blank.
struct Row {
    cells: Vec<(String, Holds)>,
    start: usize,
    end: usize,
    /// How many runs of blank rows come before it.
    paragraph: usize,
}

impl Row {
    fn holds(&self, column: usize) -> Holds {
        self.cells.get(column).map_or(Holds::Nothing, |(_, holds)| *holds)
    }

    fn has(&self, wanted: Holds) -> bool {
        self.cells.iter().any(|(_, holds)| *holds == wanted)
    }

    fn count(&self, wanted: Holds) -> usize {
        self.cells.iter().filter(|(_, holds)| *holds == wanted).count()
    }

    /// How many of its cells are names that are `sought`.
    fn found(&self, sought: &[String]) -> usize {
        let is_sought = |name: &&String| sought.iter().any(|sought| names::alike(name, sought));
        column_names(self).iter().filter(is_sought).count()
    }

    fn texts(&self) -> impl Iterator<Item = &str> {
        self.cells.iter().map(|(text, _)| text.as_str())
    }

    fn is_comment(&self) -> bool {
        self.cells[0].0.starts_with('#')
    }
}

impl Layout {
    /// `name` stands for the file in warnings. A row with names that are `sought` is the header.
    pub fn detect(text: impl Read, name: &str, sought: &[String]) -> io::Result<Self> {
        let sample = sample(text)?;
        let (skipped, delimiter) = match sample[..] {
            // Excel's way of saying it.
            [b's', b'e', b'p', b'=', delimiter, b'\r' | b'\n', ..] => (5, delimiter),
            _ => (0, choose_delimiter(&sample, sought)),
        };
        let rows = rows(&sample[skipped..], delimiter, MANY_ROWS);
        let few = &rows[..rows.len().min(FEW_ROWS)];
        let width = usual_width(few).ok_or_else(|| io::Error::other("the file is blank"))?;
        let is_title = |row: &Row| row.cells.len() == 1 && width > 1 && row.has(Holds::Text);

        let header = find_header(few, width, &is_title, sought);
        let first =
            header.map_or_else(|| rows.iter().take_while(|row| is_title(row)).count(), |at| at + 1);
        let (header, data) = (header.map(|index| &rows[index]), &rows[first..]);
        check_grouping(header, data, name, sought)?;
        if let Some(doubt) = doubt(header, data, sought) {
            terminal::warn(format_args!("{name}: {doubt}"));
        }
        let (names, start) = match header {
            Some(header) => (column_names(header), header.end),
            None => {
                let names = (1..=width).map(|number| format!("column{number}")).collect();
                (names, data.first().map_or(0, |row| row.start))
            }
        };

        let holding = |column, holds| data.iter().any(|row| row.holds(column) == holds);
        let least_cells =
            (0..names.len()).rfind(|&at| holding(at, Holds::Value)).map_or(1, |at| at + 1);
        let styles = styles(data, names.len(), delimiter);
        let column = |(index, name): (usize, String)| {
            let kind = match (holding(index, Holds::Value), holding(index, Holds::Text)) {
                (false, _) if name.is_empty() => Kind::Margin,
                // Where pandas and R put the row's number.
                _ if name.is_empty() && index == 0 => Kind::Margin,
                (false, true) => Kind::Text,
                _ => Kind::Numbers,
            };
            Column { name, kind }
        };
        let columns = names.into_iter().enumerate().map(column).collect();
        Ok(Self { delimiter, start: (skipped + start) as u64, columns, styles, least_cells })
    }
}

/// Whole lines from the start of the text: at least a few, however wide the table is.
fn sample(mut text: impl Read) -> io::Result<Vec<u8>> {
    let mut sample = Vec::new();
    loop {
        let wanted = sample.len().max(1 << 16);
        if text.by_ref().take(wanted as u64).read_to_end(&mut sample)? < wanted {
            return Ok(sample);
        }
        let ends: Vec<usize> = memchr::memchr2_iter(b'\n', b'\r', &sample).collect();
        if ends.len() >= 32 || sample.len() >= LONGEST_RECORD {
            sample.truncate(ends.last().map_or(sample.len(), |end| end + 1));
            return Ok(sample);
        }
    }
}

fn rows(text: &[u8], delimiter: u8, most: usize) -> Vec<Row> {
    let (mut reader, mut record) = (records(text, delimiter), csv::ByteRecord::new());
    let (mut rows, mut paragraph) = (Vec::<Row>::new(), 0);
    while rows.len() < most && reader.read_byte_record(&mut record).unwrap_or(false) {
        let cell = |bytes| {
            let text = tidy(&decode(bytes)).to_owned();
            let holds = Holds::of(&text);
            (text, holds)
        };
        let mut cells: Vec<_> = record.iter().map(cell).collect();
        // The space in `# x y` belongs to the comment's mark.
        if delimiter == b' ' && cells.len() > 1 && cells[0].0 == "#" {
            cells.remove(0);
            cells[0] = (format!("# {}", cells[0].0), Holds::Text);
        }
        if cells.iter().all(|(text, _)| text.is_empty()) {
            continue;
        }
        let (start, end) = (record_start(text, &record), reader.position().byte() as usize);
        let gap = &text[rows.last().map_or(start, |row| row.end)..start];
        // A record ends at the first half of a CRLF.
        let follows_directly = gap.is_empty() || (gap == b"\n" && text[start - 2] == b'\r');
        paragraph += usize::from(!follows_directly);
        rows.push(Row { cells, start, end, paragraph });
    }
    rows
}

/// The commonest number of cells in rows with numbers, or in all rows if none has any.
fn usual_width(rows: &[Row]) -> Option<usize> {
    let has_values = rows.iter().any(|row| row.has(Holds::Value));
    let mut counts = BTreeMap::new();
    for row in rows.iter().filter(|row| row.has(Holds::Value) == has_values) {
        *counts.entry(row.cells.len()).or_insert(0) += 1;
    }
    counts.into_iter().max_by_key(|&(_, count)| count).map(|(width, _)| width)
}

/// The delimiter under which the most rows are equally wide and hold numbers.
fn choose_delimiter(sample: &[u8], sought: &[String]) -> u8 {
    let fit = |delimiter: u8| {
        let rows = rows(sample, delimiter, FEW_ROWS);
        let width = usual_width(&rows)?;
        let fitting = || rows.iter().filter(|row| row.cells.len() == width);
        let header = fitting().find(|row| !row.has(Holds::Value) && !row.is_comment());
        // A delimiter that never occurs still fits one named column with decimal commas.
        let is_one_name =
            |row: &Row| !row.cells[0].0.bytes().any(|byte| DELIMITERS.contains(&byte));
        if width == 1
            && delimiter != b','
            && !(delimiter == b'\t' && header.is_some_and(is_one_name))
        {
            return None;
        }
        let data = fitting().filter(|row| row.has(Holds::Value)).count();
        Some((data + usize::from(header.is_some()), width > 1))
    };
    let best = DELIMITERS.into_iter().min_by_key(|&delimiter| Reverse(fit(delimiter)));
    best.filter(|&best| !is_parted_by_spaces(sample, best, sought)).unwrap_or(b' ')
}

/// Whether spaces part rows of bare numbers, as `numpy.savetxt` writes them, and more of them than
/// hold a number under `other`. Spaces also group digits, so a tie takes a header that they part
/// into names that are `sought`.
fn is_parted_by_spaces(sample: &[u8], other: u8, sought: &[String]) -> bool {
    let spaced = rows(sample, b' ', FEW_ROWS);
    let is_number = |(text, holds): &(String, Holds)| *holds == Holds::Value && !text.contains(',');
    let is_bare = |row: &&Row| row.cells.len() > 1 && row.cells.iter().all(is_number);
    let rival = rows(sample, other, FEW_ROWS);
    let bare: Vec<&Row> = spaced.iter().filter(is_bare).collect();
    let Some(width) = bare.first().map(|row| row.cells.len()) else { return false };
    let is_named = spaced.iter().any(|row| row.cells.len() == width && row.found(sought) > 0)
        && rival.iter().all(|row| row.found(sought) == 0);
    bare.len() + usize::from(is_named) > rival.iter().filter(|row| row.has(Holds::Value)).count()
}

/// A single column in which every number is like `10 200` may as well be several. Without a header
/// that is an error, and under one that could be several names a warning.
fn check_grouping(
    header: Option<&Row>,
    data: &[Row],
    name: &str,
    sought: &[String],
) -> io::Result<()> {
    let parts = |row: &Row| match &row.cells[..] {
        [(text, Holds::Value)] if !text.contains(',') => text.split(' ').count(),
        _ => 1,
    };
    let Some(first) = data.first() else { return Ok(()) };
    let count = parts(first);
    if count == 1 || data.iter().any(|row| parts(row) != count) {
        return Ok(());
    }
    let (text, fix) =
        (quote(&first.cells[0].0), "if spaces part the columns, add the first line `sep= `");
    let Some(header) = header else {
        return Err(io::Error::other(format!(
            "{text} could be one number or {count}; {fix}, and else a line that names the column"
        )));
    };
    if header.found(sought) == 0 && column_names(header)[0].split(' ').count() == count {
        terminal::warn(format_args!("{name}: {text} is read as one number; {fix}"));
    }
    Ok(())
}

/// A row's claim to be the header, weightiest part first.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Rank {
    sought_names: usize,
    is_above_data: bool,
    distinct_names: usize,
    is_uncommented: bool,
    paragraph: usize,
    index: Reverse<usize>,
}

/// Which row names the columns. Those above it are titles, and all below it are data, so a row of
/// units is an error rather than a guess.
fn find_header(
    rows: &[Row],
    width: usize,
    is_title: &dyn Fn(&Row) -> bool,
    sought: &[String],
) -> Option<usize> {
    let later = &rows[rows.len() / 2..];
    let count = |column, holds| later.iter().filter(|row| row.holds(column) == holds).count();
    let numeric: Vec<usize> = (0..width)
        .filter(|&column| count(column, Holds::Value) >= count(column, Holds::Text).max(1))
        .collect();
    let has_names = |row: &Row| match numeric[..] {
        [] => row.has(Holds::Text),
        _ => numeric.iter().any(|&column| row.holds(column) == Holds::Text),
    };
    let is_data = |row: &Row| !has_names(row) && row.has(Holds::Value) && row.cells.len() >= width;
    let first_data = rows.iter().position(is_data).unwrap_or(rows.len());

    let rank = |(index, row): (usize, &Row)| {
        let may_be_header = has_names(row) || (index == 0 && row.has(Holds::Text));
        let words = row.cells.iter().filter(|(_, holds)| *holds == Holds::Text);
        let rank = Rank {
            sought_names: if may_be_header { row.found(sought) } else { 0 },
            is_above_data: index < first_data && has_names(row),
            distinct_names: words.map(|(text, _)| text).collect::<BTreeSet<_>>().len(),
            is_uncommented: !row.is_comment(),
            paragraph: row.paragraph,
            index: Reverse(index),
        };
        ((rank.sought_names > 0 || rank.is_above_data) && !is_title(row)).then_some(rank)
    };
    let best = rows.iter().enumerate().filter_map(rank).max().map(|rank| rank.index.0);
    // pandas writes `,0,1,2` over columns that have no names.
    best.or_else(|| {
        (rows[0].cells[0].0.is_empty() && counts_up(rows[0].texts().skip(1), 0)).then_some(0)
    })
}

fn column_names(header: &Row) -> Vec<String> {
    let name = |(index, text): (usize, &str)| {
        // `numpy.savetxt` makes its header a comment.
        let text = text.strip_prefix("# ").filter(|_| index == 0).unwrap_or(text);
        write::rearm(text).to_owned()
    };
    header.texts().enumerate().map(name).collect()
}

fn counts_up<'a>(texts: impl Iterator<Item = &'a str>, from: u32) -> bool {
    texts.zip(u64::from(from)..).all(|(text, number)| text == number.to_string())
}

/// Why the choice of header may be wrong, where nothing else would show it.
fn doubt(header: Option<&Row>, data: &[Row], sought: &[String]) -> Option<String> {
    if let Some(header) = header {
        let is_doubtful = header.count(Holds::Value) >= header.count(Holds::Text)
            && header.has(Holds::Text)
            && header.found(sought) == 0;
        let start = quote(&header.cells[0].0);
        return is_doubtful
            .then(|| format!("the row that starts with {start} is read as names, not data"));
    }
    let [first, second, ..] = data else { return None };
    if let [(only, _)] = &first.cells[..] {
        // pandas calls a series `0` if it has no name, and gives every float a point.
        let has_point = |row: &Row| !row.has(Holds::Value) || row.cells[0].0.contains('.');
        let is_doubtful = only == "0" && data[1..].iter().all(has_point);
        return is_doubtful.then(|| "the first row, 0, is read as data, not a name".into());
    }
    let has_fractions = second.texts().all(|text| text.contains('.'));
    // Columns may be named by their numbers, or by years.
    let from: u32 = first.cells[0].0.parse().ok()?;
    (counts_up(first.texts(), from) && has_fractions).then(|| {
        format!("the first row, {from}, {}…, is read as data, not names", first.cells[1].0)
    })
}

/// A column's own numbers decide its decimal mark; failing that the other columns', if they agree;
/// and failing that the delimiter.
fn styles(data: &[Row], width: usize, delimiter: u8) -> Vec<Style> {
    let shown =
        |column| data.iter().find_map(|row| Mark::shown_by(&row.cells.get::<usize>(column)?.0));
    let marks: Vec<Option<Mark>> = (0..width).map(shown).collect();
    let shared = match (marks.contains(&Some(Mark::Point)), marks.contains(&Some(Mark::Comma))) {
        (true, false) => Some(Mark::Point),
        // Between commas, a quoted "1,2" may as well be a list.
        (false, true) if delimiter != b',' => Some(Mark::Comma),
        _ => None,
    };
    let likely = if delimiter == b';' { Mark::Comma } else { Mark::Point };
    let style = |own: Option<Mark>| Style {
        mark: own.or(shared).unwrap_or(likely),
        is_certain: own.or(shared).is_some(),
    };
    marks.into_iter().map(style).collect()
}
