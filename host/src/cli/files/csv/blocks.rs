//! Cuts text between records, without parsing them.

use std::io::Read;

use super::Fault;

/// A record longer than this is taken for a quote that was never closed.
pub const LONGEST_RECORD: usize = 1 << 26;

/// Whole records.
pub struct Block {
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
}

impl<R: Read> Blocks<R> {
    /// Blocks of about `size` bytes, from a `reader` that stands at `offset`.
    pub fn new(reader: R, offset: u64, delimiter: u8, size: usize) -> Self {
        Self { reader: Some(reader), rest: Vec::new(), offset, delimiter, size }
    }

    fn read(&mut self, mut reader: R) -> Result<Block, Fault> {
        let (mut text, offset) = (std::mem::take(&mut self.rest), self.offset);
        let fault = |at: usize, why| Fault { offset: offset + at as u64, column: None, why };
        loop {
            // Doubling keeps the cost of a long record linear.
            let wanted = self.size.max(text.len());
            text.reserve(wanted);
            let read = reader.by_ref().take(wanted as u64).read_to_end(&mut text);
            let is_last = read.map_err(|error| fault(text.len(), error.to_string()))? < wanted;
            match scan(&text, self.delimiter) {
                (_, None) if is_last => return Ok(Block { offset, text }),
                (Some(end), _) if !is_last => {
                    self.rest = text.split_off(end);
                    self.offset += end as u64;
                    self.reader = Some(reader);
                    return Ok(Block { offset, text });
                }
                (_, Some(quote)) if is_last || text.len() > LONGEST_RECORD => {
                    return Err(fault(quote, "a quote opens here and is never closed".into()));
                }
                _ if text.len() > LONGEST_RECORD => return Err(fault(0, "it never ends".into())),
                _ => {}
            }
        }
    }
}

impl<R: Read> Iterator for Blocks<R> {
    type Item = Result<Block, Fault>;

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
