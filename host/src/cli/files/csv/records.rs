//! Splits text into rows of cells.

use csv::ByteRecord;

use super::super::table::MOST_COLUMNS;
use super::CsvError;

#[derive(Clone, Default)]
pub struct Record {
    cells: ByteRecord,
    pub delimiter: u8,
    /// Where it starts and ends in the file's text.
    pub offset: u64,
    pub end: u64,
    pub follows_an_empty_line: bool,
}

impl Record {
    pub fn len(&self) -> usize {
        self.cells.len()
    }

    /// Empty past the row's end.
    pub fn cell(&self, column: usize) -> &[u8] {
        self.cells.get(column).unwrap_or_default()
    }

    pub fn cells(&self) -> impl Iterator<Item = &[u8]> {
        self.cells.iter()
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

pub struct Records<'a> {
    text: &'a [u8],
    offset: u64,
    delimiter: u8,
    reader: csv::Reader<&'a [u8]>,
    /// A row of a table that spaces part, with an empty cell for each space of padding.
    padded: ByteRecord,
}

impl<'a> Records<'a> {
    /// `text` starts at `offset` in the file's text.
    pub fn new(text: &'a [u8], offset: u64, delimiter: u8) -> Self {
        let mut builder = csv::ReaderBuilder::new();
        let reader =
            builder.delimiter(delimiter).has_headers(false).flexible(true).from_reader(text);
        Self { text, offset, delimiter, reader, padded: ByteRecord::new() }
    }

    /// Fills `record` with the next row, or gives `false` at the end.
    pub fn read(&mut self, record: &mut Record) -> bool {
        let from = self.reader.position().byte() as usize;
        let cells = if self.delimiter == b' ' { &mut self.padded } else { &mut record.cells };
        // Bytes in memory cannot fail to be read, and rows may have any length.
        if !self.reader.read_byte_record(cells).unwrap_or(false) {
            return false;
        }
        if self.delimiter == b' ' {
            record.cells.clear();
            record.cells.extend(self.padded.iter().filter(|cell| !is_blank(cell)));
        }
        // The reader skips empty lines, and ends a row at the first half of a CRLF.
        let gap = self.text[from..].iter().take_while(|byte| matches!(byte, b'\r' | b'\n')).count();
        record.follows_an_empty_line = gap > usize::from(self.text[..from].ends_with(b"\r"));
        record.delimiter = self.delimiter;
        record.offset = self.offset + (from + gap) as u64;
        record.end = self.offset + self.reader.position().byte();
        true
    }
}

/// Refuses a row of too many cells without storing them. `text` may end within a row.
pub fn check_width(text: &[u8], offset: u64, delimiter: u8) -> Result<(), CsvError> {
    if text.len() < MOST_COLUMNS {
        return Ok(());
    }
    let (mut start, mut cells, mut is_quoted, mut previous) = (0, 1, false, b' ');
    for (at, &byte) in text.iter().enumerate() {
        is_quoted ^= byte == b'"';
        if !is_quoted && matches!(byte, b'\r' | b'\n') {
            (start, cells) = (at + 1, 1);
        }
        cells += usize::from(!is_quoted && byte == delimiter && (byte != b' ' || previous != b' '));
        if cells > MOST_COLUMNS {
            let why = format!("a table may have at most {MOST_COLUMNS} columns");
            return Err(CsvError::at(offset + start as u64, why));
        }
        previous = byte;
    }
    Ok(())
}
