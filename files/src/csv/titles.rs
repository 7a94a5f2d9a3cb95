//! Tells the titles above a header from rows of data that have no plain numbers.

use super::CsvError;
use super::cell::{Holds, resembles_a_value};
use super::layout::{DELIMITERS, Row};
use super::records::is_blank;
use crate::names::NameIndex;

/// Refuses to skip the rows `above` a table if one of them could be data. `names` are the table's.
pub fn check(above: &[Row], names: &[String]) -> Result<(), CsvError> {
    let names = NameIndex::new(names);
    let mut previous = None;
    for row in above.iter().filter(|row| !row.record.is_comment()) {
        if has_another_delimiter(row) {
            let why = "it could be data with another delimiter; if not, skip it with --skip-rows";
            return Err(CsvError::at(row.record.offset, why));
        }
        if is_captioned(row) {
            previous = None;
            continue;
        }
        if (row.record.filled() > 1 && has_a_value(row))
            || previous.is_some_and(|previous| continues_a_table(previous, row, &names))
        {
            let why = "it could be data, but the header is below it; a file must hold one table, \
                       so skip what is above the header with --skip-rows";
            return Err(CsvError::at(row.record.offset, why));
        }
        previous = Some(row);
    }
    Ok(())
}

/// Whether a row that is text has numbers when it is split in another way, and no prose.
fn has_another_delimiter(row: &Row) -> bool {
    let text = row.record.cell(0).trim_ascii();
    let cells = || text.split(|byte| DELIMITERS.contains(byte)).filter(|it| !it.is_empty());
    let numbers = cells().filter(|cell| Holds::of(cell) == Holds::Value).count();
    numbers > 0 && (numbers == cells().count() || !text.contains(&b' '))
}

/// Whether the row says what it is, as `Source:,ONS` does.
fn is_captioned(row: &Row) -> bool {
    row.record.cell(0).trim_ascii().ends_with(b":")
}

/// Whether a cell stands in for a number, as `$5` and `NA` do.
fn has_a_value(row: &Row) -> bool {
    let is_value = |cell| match Holds::of(cell) {
        Holds::Nothing => true,
        // A number with a word is common in a title: `Sales, 31 May`.
        Holds::Text => {
            resembles_a_value(cell)
                && !cell.trim_ascii().last().is_some_and(u8::is_ascii_alphabetic)
        }
        // Such a row is above the header only if it is a title that ends in a year or the like.
        Holds::Value => false,
    };
    row.record.cells().any(|cell| !is_blank(cell) && is_value(cell))
}

/// Whether `row` reads as a row of the table that `previous` heads or belongs to.
fn continues_a_table(previous: &Row, row: &Row, names: &NameIndex) -> bool {
    let shares_a_name = previous.names().iter().any(|it| !it.is_empty() && names.has_alike(it));
    let is_aligned = previous.paragraph == row.paragraph && previous.holds.len() == row.holds.len();
    match previous.record.filled() {
        0 | 1 => has_a_value(row) && (shares_a_name || has_a_value(previous)),
        // Pairs of words, such as `Author,Bob`, describe the file.
        2 if row.record.filled() == 2 => shares_a_name,
        _ => shares_a_name || is_aligned,
    }
}
