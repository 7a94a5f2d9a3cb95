//! Splits text into rows of cells.

use std::borrow::Cow;

use super::CsvError;
use crate::table::MOST_COLUMNS;

#[derive(Clone, Default)]
pub struct Record<'a> {
    cells: Vec<Cow<'a, [u8]>>,
    pub delimiter: u8,
    /// Where it starts and ends in the file's text.
    pub offset: u64,
    pub end: u64,
    pub follows_an_empty_line: bool,
}

impl Record<'_> {
    pub fn len(&self) -> usize {
        self.cells.len()
    }

    /// Empty past the row's end.
    pub fn cell(&self, column: usize) -> &[u8] {
        self.cells.get(column).map_or(&[], |cell| cell)
    }

    pub fn cells(&self) -> impl Iterator<Item = &[u8]> {
        self.cells.iter().map(|cell| &**cell)
    }

    /// How many cells are not blank.
    pub fn filled(&self) -> usize {
        self.cells().filter(|cell| !is_blank(cell)).count()
    }

    pub fn is_blank(&self) -> bool {
        self.cells().all(is_blank)
    }

    /// `#` also starts cells such as `#DIV/0!` and `#ff0000`, and names a column of row numbers.
    pub fn is_comment(&self) -> bool {
        let first = self.cell(0).trim_ascii();
        let hashes = first.iter().take_while(|&&byte| byte == b'#').count();
        // `%` is MATLAB's mark, which `numpy.savetxt` can be told to use.
        let hashes = hashes.max(usize::from(first == b"%"));
        hashes > 0
            && (first.get(hashes) == Some(&b' ')
                || (self.delimiter == b' ' && self.len() > 1)
                || (first == b"#" && self.len() == 1))
    }
}

pub fn is_blank(cell: &[u8]) -> bool {
    cell.trim_ascii().is_empty()
}

/// Reads RFC 4180, and any other text as leniently as spreadsheets do. Cells are borrowed from the
/// text, which is several times as fast as the `csv` crate's copying them byte by byte.
pub struct Records<'a> {
    text: &'a [u8],
    /// Where `text` starts in the file's text.
    offset: u64,
    delimiter: u8,
    /// The end of `text`, that has yet to be read.
    rest: &'a [u8],
}

impl<'a> Records<'a> {
    pub fn new(text: &'a [u8], offset: u64, delimiter: u8) -> Self {
        Self { text, offset, delimiter, rest: text }
    }

    /// Fills `record` with the next row, or gives `false` at the end. Empty lines are no rows.
    pub fn read(&mut self, record: &mut Record<'a>) -> bool {
        // A row ends at the first half of a CRLF.
        let follows_a_cr = self.text[..self.position()].ends_with(b"\r");
        let gap = self.rest.iter().take_while(|byte| matches!(byte, b'\r' | b'\n')).count();
        self.take(gap);
        if self.rest.is_empty() {
            return false;
        }
        record.follows_an_empty_line = gap > usize::from(follows_a_cr);
        (record.delimiter, record.offset) = (self.delimiter, self.offset + self.position() as u64);
        record.cells.clear();
        loop {
            let cell =
                if self.rest.starts_with(b"\"") { self.quoted() } else { self.bare().into() };
            // A run of spaces is one delimiter.
            if self.delimiter != b' ' || !is_blank(&cell) {
                record.cells.push(cell);
            }
            if self.rest.split_off_first() != Some(&self.delimiter) || record.len() > MOST_COLUMNS {
                record.end = self.offset + self.position() as u64;
                return true;
            }
        }
    }

    /// Takes all up to the end of the cell.
    fn bare(&mut self) -> &'a [u8] {
        self.take(memchr::memchr3(self.delimiter, b'\r', b'\n', self.rest).unwrap_or(usize::MAX))
    }

    /// Takes a cell that starts with a quote. What follows the closing one is part of it too.
    fn quoted(&mut self) -> Cow<'a, [u8]> {
        let mut cell = Cow::from(self.between_quotes());
        while self.rest.starts_with(b"\"") {
            cell.to_mut().extend([b'"'].iter().chain(self.between_quotes()));
        }
        if let after @ [_, ..] = self.bare() {
            cell.to_mut().extend(after);
        }
        cell
    }

    fn between_quotes(&mut self) -> &'a [u8] {
        self.take(1);
        let inside = self.take(memchr::memchr(b'"', self.rest).unwrap_or(usize::MAX));
        self.take(1);
        inside
    }

    fn take(&mut self, most: usize) -> &'a [u8] {
        self.rest.split_off(..most).unwrap_or_else(|| std::mem::take(&mut self.rest))
    }

    fn position(&self) -> usize {
        self.text.len() - self.rest.len()
    }
}

/// Refuses a row of too many cells, which [`Records`] would cut short. `text` may end within a row.
pub fn check_width(text: &[u8], offset: u64, delimiter: u8) -> Result<(), CsvError> {
    let (mut records, mut record) = (Records::new(text, offset, delimiter), Record::default());
    while records.rest.len() >= MOST_COLUMNS && records.read(&mut record) {
        if record.len() > MOST_COLUMNS {
            let why = format!("a table may have at most {MOST_COLUMNS} columns");
            return Err(CsvError::at(record.offset, why));
        }
    }
    Ok(())
}
