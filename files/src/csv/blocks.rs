//! Cuts text between records, without parsing them.

use std::io::Read;

use super::CsvError;
use super::records::check_width;

/// The most bytes in a row. The limit keeps a quote that is never closed from taking in the whole file.
pub const LONGEST_RECORD: usize = 64 << 20;

/// Whole records.
pub struct TextBlock {
    /// Where they start in the text.
    pub offset: u64,
    pub text: Vec<u8>,
}

pub struct Blocks<R> {
    /// `None` once it has ended or failed.
    reader: Option<R>,
    /// What has been read beyond the last block, from `offset` on.
    rest: Vec<u8>,
    offset: u64,
    delimiter: u8,
    size: usize,
    longest: usize,
}

impl<R: Read> Blocks<R> {
    /// Blocks of about `size` bytes, from a `reader` that stands at `offset`.
    pub fn new(reader: R, offset: u64, delimiter: u8, size: usize) -> Self {
        Self {
            reader: Some(reader),
            rest: Vec::new(),
            offset,
            delimiter,
            size,
            longest: LONGEST_RECORD,
        }
    }

    /// Where the next block starts, if there is one.
    pub fn offset(&self) -> Option<u64> {
        self.reader.is_some().then_some(self.offset)
    }

    fn read(&mut self, mut reader: R) -> Result<TextBlock, CsvError> {
        let (mut text, offset) = (std::mem::take(&mut self.rest), self.offset);
        let fault = |at: usize, why: String| CsvError::at(offset + at as u64, why);
        loop {
            // Doubling keeps the cost of a long record linear.
            let wanted = self.size.max(text.len()).min(self.longest + 1 - text.len());
            text.reserve(wanted);
            let read = reader.by_ref().take(wanted as u64).read_to_end(&mut text);
            let is_last = read.map_err(|error| fault(text.len(), error.to_string()))? < wanted;
            check_width(&text, offset, self.delimiter)?;
            match scan(&text, self.delimiter) {
                (_, None) if is_last => return Ok(TextBlock { offset, text }),
                (Some(end), _) if !is_last => {
                    self.rest = text.split_off(end);
                    self.offset += end as u64;
                    self.reader = Some(reader);
                    return Ok(TextBlock { offset, text });
                }
                (_, Some(quote)) if is_last || text.len() > self.longest => {
                    return Err(fault(quote, "a quote opens here and is never closed".into()));
                }
                _ if text.len() > self.longest => {
                    let most = LONGEST_RECORD >> 20;
                    return Err(fault(0, format!("a row may have at most {most} MiB")));
                }
                _ => {}
            }
        }
    }
}

impl<R: Read> Iterator for Blocks<R> {
    type Item = Result<TextBlock, CsvError>;

    fn next(&mut self) -> Option<Self::Item> {
        self.reader.take().map(|reader| self.read(reader))
    }
}

/// The end of the last whole record, and the position of a quote that is still open at the end.
fn scan(text: &[u8], delimiter: u8) -> (Option<usize>, Option<usize>) {
    let line_end = |from: usize, to: usize| {
        memchr::memrchr2(b'\n', b'\r', &text[from..to]).map(|end| from + end + 1)
    };
    let (mut end, mut open, mut unquoted_from) = (None, None, 0);
    for quote in memchr::memchr_iter(b'"', text) {
        if open.take().is_some() {
            unquoted_from = quote + 1;
        // A quote counts at the start of a cell, or right after a closing one; `5" nail` has none.
        } else if quote == unquoted_from || [delimiter, b'\n', b'\r'].contains(&text[quote - 1]) {
            end = line_end(unquoted_from, quote).or(end);
            open = Some(quote);
        }
    }
    if open.is_none() {
        end = line_end(unquoted_from, text.len()).or(end);
    }
    (end, open)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_record_may_be_only_so_long() {
        let refusal = |record: String| {
            let text = format!("1\n{record}\n2\n");
            let mut blocks = Blocks { longest: 100, ..Blocks::new(text.as_bytes(), 0, b',', 8) };
            blocks.find_map(Result::err).map(|fault| (fault.offset, fault.why))
        };
        assert_eq!(refusal("7".repeat(100)), None);
        assert_eq!(
            refusal("7".repeat(101)),
            Some((Some(2), "a row may have at most 64 MiB".into()))
        );
        let unclosed = Some((Some(4), "a quote opens here and is never closed".into()));
        assert_eq!(refusal(format!("7,\"{}", "7\n".repeat(100))), unclosed);
    }
}
