//! Results as CSV or TSV.

use std::fmt::Write as _;
use std::io::{self, Write};
use std::ops::Range;

use rayon::prelude::*;

use crate::arrays::{element, rows_and_width};
use crate::table::column_names;
use crate::{Array, Head, Sink, Writer};

/// The cells that one thread formats at a time.
const BLOCK_CELLS: usize = 1 << 14;
const BLOCKS_AT_ONCE: usize = 64;

pub fn writer(heads: &[Head], delimiter: char, mut out: Sink) -> io::Result<Box<dyn Writer>> {
    let mut names: Vec<String> = heads.iter().flat_map(column_names).map(escape_formula).collect();
    // A spreadsheet may split at another delimiter than ours, and find a formula after it.
    let is_awkward =
        |name: &String| name.is_empty() || name.contains(|c| ",;\t|\"\r\n".contains(c));
    let quote = |name: &String| format!("\"{}\"", name.replace('"', "\"\""));
    if names.iter().any(is_awkward) {
        names = names.iter().map(quote).collect();
    }
    writeln!(out, "{}", names.join(&delimiter.to_string()))?;

    let step = BLOCK_CELLS.div_ceil(names.len());
    Ok(Box::new(move |arrays: &[&Array]| {
        let rows = rows_and_width(arrays[0].shape()).0;
        for starts in Vec::from_iter((0..rows).step_by(step)).chunks(BLOCKS_AT_ONCE) {
            let block = |&start: &usize| format(arrays, start..rows.min(start + step), delimiter);
            let blocks: Vec<String> = starts.par_iter().map(block).collect();
            blocks.iter().try_for_each(|block| out.write_all(block.as_bytes()))?;
        }
        Ok(())
    }))
}

fn format(arrays: &[&Array], rows: Range<usize>, delimiter: char) -> String {
    let widths: Vec<usize> = arrays.iter().map(|array| rows_and_width(array.shape()).1).collect();
    let mut text = String::new();
    for row in rows {
        for (array, width) in arrays.iter().zip(&widths) {
            for position in row * width..(row + 1) * width {
                // Writing to a string cannot fail.
                let _ = write!(text, "{}", element(array, position));
                text.push(delimiter);
            }
        }
        text.pop();
        text.push('\n');
    }
    text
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
