//! Results as CSV or TSV.

use std::fmt::Write as _;
use std::io::{self, Write};
use std::ops::Range;

use rayon::prelude::*;

use super::super::table::column_names;
use super::super::{Head, Writer};
use crate::Array;
use crate::cli::arrays::{element, rows_and_width};
use crate::cli::terminal::Outlet;

/// The cells that one thread formats at a time.
const BLOCK_CELLS: usize = 1 << 14;
const BLOCKS_AT_ONCE: usize = 64;

pub fn writer(heads: &[Head], delimiter: u8, out: Outlet) -> io::Result<Box<dyn Writer>> {
    let names: Vec<String> = heads.iter().flat_map(column_names).map(escape_formula).collect();
    // A spreadsheet may split at another delimiter than ours, and find a formula after it.
    let is_splittable = names.iter().any(|name| name.contains([',', ';', '\t', '|']));
    let quoting = if is_splittable { csv::QuoteStyle::Always } else { csv::QuoteStyle::Necessary };
    let mut header =
        csv::WriterBuilder::new().delimiter(delimiter).quote_style(quoting).from_writer(out);
    header.write_record(&names)?;
    let out = header.into_inner().map_err(|error| error.into_error())?;
    Ok(Box::new(CsvWriter { out, delimiter: delimiter.into(), width: names.len() }))
}

fn is_formula(text: &str) -> bool {
    text.trim_start().starts_with(['=', '+', '-', '@']) || text.starts_with(['\t', '\r'])
}

/// Puts an apostrophe before text that a spreadsheet would evaluate.
fn escape_formula(text: String) -> String {
    if is_formula(&text) { format!("'{text}") } else { text }
}

/// Undoes [`escape_formula`].
pub fn unescape_formula(text: &str) -> &str {
    text.strip_prefix('\'').filter(|rest| is_formula(rest)).unwrap_or(text)
}

struct CsvWriter {
    out: Outlet,
    delimiter: char,
    width: usize,
}

impl CsvWriter {
    fn format(&self, arrays: &[&Array], rows: Range<usize>) -> String {
        let widths: Vec<usize> =
            arrays.iter().map(|array| rows_and_width(array.shape()).1).collect();
        let mut text = String::new();
        for row in rows {
            for (array, width) in arrays.iter().zip(&widths) {
                for position in row * width..(row + 1) * width {
                    // Writing to a string cannot fail.
                    let _ = write!(text, "{}", element(array, position));
                    text.push(self.delimiter);
                }
            }
            text.pop();
            text.push('\n');
        }
        text
    }
}

impl Writer for CsvWriter {
    fn append(&mut self, arrays: &[&Array]) -> io::Result<()> {
        let (rows, step) = (rows_and_width(arrays[0].shape()).0, BLOCK_CELLS.div_ceil(self.width));
        let starts: Vec<usize> = (0..rows).step_by(step).collect();
        for starts in starts.chunks(BLOCKS_AT_ONCE) {
            let format = |&start: &usize| self.format(arrays, start..rows.min(start + step));
            let blocks: Vec<String> = starts.par_iter().map(format).collect();
            blocks.iter().try_for_each(|block| self.out.write_all(block.as_bytes()))?;
        }
        Ok(())
    }

    fn finish(mut self: Box<Self>) -> io::Result<()> {
        self.out.flush()
    }
}
