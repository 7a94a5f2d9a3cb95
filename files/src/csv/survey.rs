//! The first pass over a table's rows, which settles all that depends on more than one cell. It
//! looks at every cell, so that no reading depends on where in the file the evidence lies.

use std::iter::zip;
use std::sync::Mutex;

use super::blocks::TextBlock;
use super::cell::{self, CellForm, Style};
use super::first_row::{Extent, FirstRow};
use super::kept::Kept;
use super::records::{Record, is_blank};
use super::{Csv, CsvError, HEADER_DOUBT};
use crate::Result;
use crate::arrays::is_long;
use crate::options::Mark;
use crate::summary::{Cells, Class, ColumnCells, Detector, LabelCache, Runs};

pub struct Survey {
    pub rows: usize,
    pub columns: Vec<Column>,
    pub styles: Vec<Style>,
    /// The offsets of the summary rows that are left out, in order.
    pub dropped: Vec<u64>,
    pub has_comments: bool,
    /// The first reading takes them.
    pub kept: Mutex<Option<Kept>>,
}

/// What a column's cells hold.
#[derive(Clone, Copy, Default)]
pub struct Column {
    pub texts: usize,
    /// Numbers written with no fraction and no exponent.
    pub integers: usize,
    pub floats: usize,
    /// The offset of the first row whose integer is too large for `f64` to keep all such apart.
    pub long_integer: Option<u64>,
    /// The decimal mark of the first number that shows one.
    mark: Option<Mark>,
    /// Whether a number, such as `1.234`, could be read with either mark.
    is_ambiguous: bool,
    /// Whether reading it may fail for more than a text: it has both marks, or may have, or a row
    /// ends before it.
    is_doubtful: bool,
}

impl Column {
    pub fn numbers(&self) -> usize {
        self.integers + self.floats
    }

    /// Whether reading it in this style would give the numbers that the survey found.
    pub fn reads_as_surveyed(&self, style: Style) -> bool {
        self.texts == 0 && !self.is_doubtful && self.mark.is_none_or(|mark| mark == style.mark)
    }

    fn note_mark(&mut self, shown: Option<Mark>) {
        self.mark = self.mark.or(shown);
        self.is_doubtful |= shown.is_some() && shown != self.mark;
    }

    fn append(&mut self, later: &Self) {
        self.texts += later.texts;
        self.integers += later.integers;
        self.floats += later.floats;
        self.long_integer = self.long_integer.or(later.long_integer);
        self.note_mark(later.mark);
        self.is_doubtful |= later.is_doubtful;
        self.is_ambiguous |= later.is_ambiguous;
    }
}

/// The cells of a block, column after column.
#[derive(Default)]
struct Block {
    offsets: Vec<u64>,
    values: Vec<f64>,
    classes: Vec<Class>,
    columns: Vec<Column>,
    /// Each row that has fewer cells than all before it.
    shortest: Vec<(usize, CsvError)>,
    has_comments: bool,
}

impl Cells for Block {
    fn rows(&self) -> usize {
        self.offsets.len()
    }

    fn width(&self) -> usize {
        self.columns.len()
    }

    fn place(&self, row: usize) -> u64 {
        self.offsets[row]
    }

    fn column(&self, at: usize) -> ColumnCells<'_> {
        let own = at * self.rows()..(at + 1) * self.rows();
        ColumnCells { values: &self.values[own.clone()], classes: &self.classes[own] }
    }
}

impl Survey {
    pub fn of(csv: &Csv) -> Result<Self> {
        Self::with_styles(csv, styles(csv, &vec![Column::default(); csv.layout.names.len()]))
    }

    /// Starts again if the table shows that the `assumed` styles have misread a number.
    fn with_styles(csv: &Csv, assumed: Vec<Style>) -> Result<Self> {
        let width = assumed.len();
        let (mut columns, mut shortest) = (vec![Column::default(); width], Vec::new());
        let (mut detector, mut first_row) = (Detector::new(width), FirstRow::default());
        let (mut rows, mut has_comments) = (0, false);
        let mut kept = Kept::new(csv.block_bytes);
        let read = |block: &TextBlock| {
            let cells = read_block(csv, block, &assumed)?;
            let extent = (!csv.layout.has_header).then(|| Extent::of(&cells));
            Ok((Runs::of(&cells), extent, cells))
        };
        csv.each_batch(csv.layout.start, read, |offset, batch| {
            let mut values = Vec::new();
            for (runs, extent, cells) in batch {
                detector.extend(&cells, &runs);
                extent.into_iter().for_each(|extent| first_row.extend(extent));
                zip(&mut columns, &cells.columns).for_each(|(all, later)| all.append(later));
                let least = shortest.last().map_or(width, |(len, _)| *len);
                shortest.extend(cells.shortest.into_iter().filter(|(len, _)| *len < least));
                rows += cells.offsets.len();
                has_comments |= cells.has_comments;
                values.push(cells.values);
            }
            kept.push(offset, values);
            Ok(true)
        })?;
        let styles = styles(csv, &columns);
        let is_misread =
            |at: usize| columns[at].is_ambiguous && styles[at].mark != assumed[at].mark;
        if (0..width).any(is_misread) {
            return Self::with_styles(csv, styles);
        }

        if csv.options.header.is_none() && first_row.looks_like_names(&columns) {
            return Err(csv.locate(CsvError::at(csv.layout.start, HEADER_DOUBT)));
        }
        let at_row = |offset, why: &str| csv.locate(CsvError::at(offset, why));
        let dropped = detector.finish().settle(csv.options.summary_rows, at_row)?;
        // A row may leave out cells at its end, but none that should hold a number.
        let needed = columns.iter().rposition(|it| it.numbers() > it.texts).map_or(0, |at| at + 1);
        // Spaces cannot mark an empty cell, so there is no telling which one is missing.
        let needed = if csv.layout.delimiter == b' ' { width } else { needed };
        if let Some((_, fault)) = shortest.into_iter().find(|(len, _)| *len < needed) {
            return Err(csv.locate(fault));
        }
        let kept = Mutex::new(dropped.is_empty().then_some(kept));
        Ok(Self { rows: rows - dropped.len(), columns, styles, dropped, has_comments, kept })
    }
}

fn read_block(csv: &Csv, block: &TextBlock, styles: &[Style]) -> Result<Block, CsvError> {
    let width = styles.len();
    let mut cells = Block { columns: vec![Column::default(); width], ..Block::default() };
    let mut labels = LabelCache::new();
    cells.has_comments = csv.each_row(block, |record| {
        // Short rows are padded with blanks, which under a vast header could take any memory.
        let is_far_too_short = record.len() < width && cells.values.len() > 16 * block.text.len();
        if is_far_too_short || !record.cells().skip(width).all(is_blank) {
            return Err(csv.misfit(record));
        }
        if record.len() < cells.shortest.last().map_or(width, |(len, _)| *len) {
            cells.shortest.push((record.len(), csv.misfit(record)));
        }
        let mut has_text = false;
        for (at, (column, style)) in zip(&mut cells.columns, styles).enumerate() {
            let cell = record.cell(at);
            if column.texts > 0
                && let Some(class) = labels.get(cell)
            {
                (column.texts, has_text) = (column.texts + 1, true);
                cells.values.push(f64::NAN);
                cells.classes.push(class);
                continue;
            }
            let (value, class) = match cell::examine(cell, style.mark) {
                CellForm::Number { value, is_integer, shows, is_ambiguous } => {
                    *if is_integer { &mut column.integers } else { &mut column.floats } += 1;
                    if is_integer && is_long(value) {
                        column.long_integer.get_or_insert(record.offset);
                    }
                    column.note_mark(shows);
                    column.is_ambiguous |= is_ambiguous;
                    column.is_doubtful |= is_ambiguous
                        && !style.is_certain
                        && cell.contains(&(style.mark.other().symbol() as u8));
                    (value, Class::Number)
                }
                CellForm::Missing => {
                    column.is_doubtful |= at >= record.len();
                    (f64::NAN, Class::Blank)
                }
                CellForm::Text(text) => {
                    (column.texts, has_text) = (column.texts + 1, true);
                    (f64::NAN, labels.put(cell, Class::of_text(&text)))
                }
            };
            cells.values.push(value);
            cells.classes.push(class);
        }
        if has_text && repeats_the_header(record, &csv.layout.names) {
            let why = "it repeats the header; a file must hold one table";
            return Err(CsvError::at(record.offset, why));
        }
        cells.offsets.push(record.offset);
        Ok(())
    })?;
    (cells.values, cells.classes) =
        (transpose(&cells.values, width), transpose(&cells.classes, width));
    Ok(cells)
}

fn transpose<T: Copy>(cells: &[T], width: usize) -> Vec<T> {
    let mut columns = Vec::with_capacity(cells.len());
    (0..width).for_each(|at| columns.extend(cells.chunks_exact(width).map(|row| row[at])));
    columns
}

fn repeats_the_header(record: &Record, names: &[String]) -> bool {
    names.iter().enumerate().all(|(at, name)| record.cell(at).trim_ascii() == name.as_bytes())
}

/// `--decimal` decides a column's decimal mark; failing that its own numbers; failing that those of
/// the other columns, if they agree; and failing that the delimiter suggests one.
fn styles(csv: &Csv, columns: &[Column]) -> Vec<Style> {
    let delimiter = csv.layout.delimiter;
    let shown = |mark| columns.iter().any(|it| it.mark == Some(mark) && it.numbers() > it.texts);
    let shared = match (shown(Mark::Point), shown(Mark::Comma)) {
        (true, false) => Some(Mark::Point),
        // Between commas, a quoted "1,2" may as well be a list.
        (false, true) if delimiter != b',' => Some(Mark::Comma),
        _ => None,
    };
    let likely = if delimiter == b';' { Mark::Comma } else { Mark::Point };
    let style = |column: &Column| {
        let known = csv.options.decimal.or(column.mark).or(shared);
        Style { mark: known.unwrap_or(likely), is_certain: known.is_some() }
    };
    columns.iter().map(style).collect()
}
