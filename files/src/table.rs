//! What CSV and Parquet files have in common.

use crate::options::Integers;
use crate::{Array, DType, Error, Head, Result, arrays, budget};

/// The most columns in a table that is read or written.
pub const MOST_COLUMNS: usize = 1 << 20;

/// Takes the next rows, as an array for every column that was asked for. Says whether to go on.
pub type Visit<'a> = &'a mut dyn FnMut(Vec<Array>) -> bool;

pub trait Table {
    /// What messages call the table.
    fn name(&self) -> &str;

    /// The name of each column, which is empty if it has none.
    fn names(&self) -> &[String];

    /// Whether the names are the file's own.
    fn has_header(&self) -> bool;

    /// The columns that make up the table as one array: all but an index, and the nothing after a
    /// trailing delimiter.
    fn data_columns(&self) -> Result<Vec<usize>>;

    /// What a column holds in place of numbers, if that is clear without reading it.
    fn text_in(&self, column: usize) -> Option<&str>;

    /// Whether the file holds more than the rows of its data columns: an index, a title, a total.
    fn has_other_contents(&self) -> Result<bool>;

    /// The position in `wanted` of a column whose type would round one of its numbers.
    fn rounds(&self, wanted: &[(usize, DType)]) -> Result<Option<usize>>;

    fn rows(&self) -> Result<usize>;

    /// Refuses a table with summary rows now. [`read`](Self::read) may do so only after visiting them.
    fn check(&self) -> Result<()>;

    /// The type of a column where no script declares one.
    fn dtype(&self, column: usize, integers: Option<Integers>) -> Result<DType>;

    /// Reads the `wanted` columns, each as the given type, a chunk of rows at a time.
    fn read(&self, wanted: &[(usize, DType)], visit: Visit) -> Result<()>;
}

/// Says why a table cannot have so many columns, if it cannot.
pub(crate) fn check_width(columns: usize) -> Result<(), String> {
    /// Roughly what a column's name and running sums take, however few rows it has.
    const BYTES_PER_COLUMN: u64 = 512;
    if columns > MOST_COLUMNS {
        return Err(format!("a table may have at most {MOST_COLUMNS} columns"));
    }
    budget::check(columns as u64 * BYTES_PER_COLUMN)
        .map_err(|why| format!("for its {columns} columns {why}"))
}

/// As [`Table::read`], for a caller with errors of its own.
pub fn each_chunk<E: From<Error>>(
    table: &dyn Table,
    wanted: &[(usize, DType)],
    mut visit: impl FnMut(Vec<Array>) -> Result<(), E>,
) -> Result<(), E> {
    let mut outcome = Ok(());
    table.read(wanted, &mut |chunk| {
        outcome = visit(chunk);
        outcome.is_ok()
    })?;
    outcome
}

/// The whole of each `wanted` column of `table`.
pub fn join_chunks(table: &dyn Table, wanted: &[(usize, DType)]) -> Result<Vec<Array>> {
    let row_bytes: u64 = wanted.iter().map(|(_, dtype)| dtype.size() as u64).sum();
    budget::check(row_bytes.saturating_mul(table.rows()? as u64))
        .map_err(|why| mistake!("{}: {why}", table.name()))?;
    let mut columns = vec![Vec::new(); wanted.len()];
    table.read(wanted, &mut |chunk| {
        columns.iter_mut().zip(chunk).for_each(|(column, part)| column.push(part));
        true
    })?;
    let join = |(&(_, dtype), parts)| arrays::concatenate(dtype, parts);
    wanted.iter().zip(columns).map(join).collect()
}

/// The name of a column of a two-axis array.
pub fn component_name(array: &str, index: usize) -> String {
    format!("{array}_{index}")
}

/// The names of the columns that a result is written as.
pub(crate) fn column_names(head: &Head) -> Vec<String> {
    match head.shape[..] {
        [_, width] => (0..width).map(|index| component_name(&head.name, index)).collect(),
        _ => vec![head.name.clone()],
    }
}
