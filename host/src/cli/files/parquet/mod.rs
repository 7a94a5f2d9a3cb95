//! Parquet tables: one file, or a folder of parts.

mod folder;
mod part;
mod write;

use std::cell::OnceCell;
use std::collections::{HashMap, HashSet};
use std::iter::zip;
use std::path::{Path, PathBuf};

use parquet::column::reader::ColumnReader;

use super::options::{Integers, SummaryRows, TableOptions};
use super::summary::{Class, Detector};
use super::table::{self, Chunks, Table};
use super::{Format, Source};
use crate::cli::names::list;
use crate::cli::terminal::Progress;
use crate::{Array, DType, Error, Result};
pub use folder::parts;
use part::{Part, Piece};
pub use write::writer;

/// The values in a chunk, over all its columns.
const CHUNK_VALUES: usize = 1 << 21;

pub struct Parquet {
    name: String,
    /// Each file and its number of rows. A folder may hold more files than can be open at once.
    parts: Vec<(PathBuf, usize)>,
    names: Vec<String>,
    columns: Vec<Column>,
    summary_rows: Option<SummaryRows>,
    /// The summary rows that are left out, counted from the start of the table.
    dropped: OnceCell<Result<Vec<u64>>>,
}

struct Column {
    /// An error unless every part has numbers of one type in it.
    dtype: Result<DType>,
    holds_numbers: bool,
    holds_strings: bool,
    is_index: bool,
}

impl Parquet {
    pub fn open(path: &Path, options: TableOptions) -> Result<Self> {
        let paths = if path.is_dir() { parts(path)? } else { vec![path.into()] };
        let first = open_part(&paths[0])?;
        let name =
            if path.is_dir() { path.display().to_string() } else { first.source.name().into() };
        table::check_width(first.names.len()).map_err(|why| first.source.error(why))?;
        let mut table = Self {
            name,
            parts: Vec::new(),
            names: first.names,
            columns: Vec::new(),
            summary_rows: options.summary_rows,
            dropped: OnceCell::new(),
        };
        paths.into_iter().try_for_each(|path| table.add_part(path))?;
        Ok(table)
    }

    fn add_part(&mut self, path: PathBuf) -> Result<()> {
        let part = open_part(&path)?;
        let rows = part.group_rows().into_iter().fold(0, usize::saturating_add);
        let index: HashSet<String> = part.index_names().into_iter().collect();
        let columns = self.positions_in(&part)?.into_iter().map(|at| Column {
            dtype: part.dtype(at),
            holds_numbers: part.dtype(at).is_ok(),
            holds_strings: part.holds_strings(at),
            is_index: index.contains(&part.names[at]),
        });
        // A part with no rows may have been written without knowing the types.
        if self.parts.is_empty() {
            self.columns = columns.collect();
        } else if rows > 0 {
            for ((all, own), name) in zip(zip(&mut self.columns, columns), &self.names) {
                all.holds_numbers &= own.holds_numbers;
                all.holds_strings &= own.holds_strings;
                all.dtype = match (all.dtype.clone(), own.dtype) {
                    (Ok(earlier), Ok(own)) if earlier != own => {
                        Err(part.source.error(format_args!(
                            "column `{name}` is {own} here, but {earlier} in the parts before it"
                        )))
                    }
                    (earlier, own) => earlier.and(own),
                };
            }
        }
        if rows > 0 {
            self.parts.push((path, rows));
        }
        Ok(())
    }

    /// Where `part` has each of the table's columns.
    fn positions_in(&self, part: &Part) -> Result<Vec<usize>> {
        if part.names == self.names {
            return Ok((0..self.names.len()).collect());
        }
        let mut positions: HashMap<&String, usize> = zip(&part.names, 0..).collect();
        let found: Option<Vec<_>> = self.names.iter().map(|name| positions.remove(name)).collect();
        found.filter(|found| found.len() == part.names.len()).ok_or_else(|| {
            let (own, first) = (list(&part.names), list(&self.names));
            part.source
                .error(format_args!("its columns are {own}, but the first part's are {first}"))
        })
    }

    fn stored_rows(&self) -> usize {
        self.parts.iter().map(|&(_, rows)| rows).fold(0, usize::saturating_add)
    }

    /// For each run of rows, what `read` makes of each of the `columns`, given its place among them.
    fn map_pieces<'a, T: 'a>(
        &'a self,
        columns: Vec<usize>,
        dropped: &'a [u64],
        read: impl Fn(usize, &Piece, &mut ColumnReader) -> Result<T> + 'a,
    ) -> impl Iterator<Item = Result<Vec<T>>> + 'a {
        let most = (CHUNK_VALUES / columns.len().max(1)).max(1);
        let progress = Progress::start(format!("reading {}", self.name), self.stored_rows() as u64);
        let (mut paths, mut groups) = (self.parts.iter(), Vec::new().into_iter().enumerate());
        let (mut open, mut readers) = (None::<(Part, Vec<usize>)>, Vec::new());
        // The rows that have been read of the table and of the part, and those left in the group.
        let (mut done, mut first_row, mut left) = (0, 0, 0);
        let mut next = move || -> Result<Option<Vec<T>>> {
            loop {
                if let Some((part, own)) = &open {
                    if left > 0 {
                        let rows = most.min(left);
                        let later = dropped[dropped.partition_point(|&row| row < done)..].iter();
                        let within =
                            later.map(|row| (row - done) as usize).take_while(|&row| row < rows);
                        let dropped = &within.collect::<Vec<_>>();
                        let each = readers.iter_mut().enumerate().map(|(at, reader)| {
                            read(
                                at,
                                &Piece { part, column: own[at], first_row, rows, dropped },
                                reader,
                            )
                        });
                        let chunk = each.collect::<Result<_>>()?;
                        (done, first_row, left) =
                            (done + rows as u64, first_row + rows, left - rows);
                        progress.reach(done);
                        return Ok(Some(chunk));
                    }
                    if let Some((group, rows)) = groups.next() {
                        (readers, left) = (part.readers(group, own)?, rows);
                        continue;
                    }
                }
                let Some((path, _)) = paths.next() else { return Ok(None) };
                let part = open_part(path)?;
                let positions = self.positions_in(&part)?;
                (groups, first_row) = (part.group_rows().into_iter().enumerate(), 0);
                open = Some((part, columns.iter().map(|&column| positions[column]).collect()));
            }
        };
        std::iter::from_fn(move || next().transpose())
    }

    fn dropped(&self) -> Result<&[u64]> {
        self.dropped.get_or_init(|| self.find_summaries()).as_deref().map_err(Error::clone)
    }

    /// Looks at the labels and at the numbers near either side of the table, whichever columns are
    /// in use, so that a wide table need not be decoded whole.
    fn find_summaries(&self) -> Result<Vec<u64>> {
        const AT_EACH_SIDE: usize = 8;
        if self.summary_rows == Some(SummaryRows::Keep) {
            return Ok(Vec::new());
        }
        let outermost = |test: fn(&Column) -> bool| {
            let mut all: Vec<_> =
                (0..self.columns.len()).filter(|&at| test(&self.columns[at])).collect();
            if all.len() > 2 * AT_EACH_SIDE {
                all.drain(AT_EACH_SIDE..all.len() - AT_EACH_SIDE);
            }
            all
        };
        let labels = outermost(|column| column.holds_strings);
        let numbers = outermost(|column| column.holds_numbers && !column.is_index);
        let (columns, label_count) = ([labels.as_slice(), &numbers].concat(), labels.len());
        if numbers.is_empty() {
            return Ok(Vec::new());
        }
        // Each column has either labels or numbers.
        let read = |at: usize, piece: &Piece, reader: &mut ColumnReader| match at < label_count {
            true => Ok((piece.labels(reader)?, None)),
            false => Ok((Vec::new(), Some(piece.read(reader, DType::F64)?))),
        };
        let (mut detector, mut first) = (Detector::new(columns.len()), 0);
        for chunk in self.map_pieces(columns, &[], read) {
            let chunk: Vec<(Vec<Class>, Option<Array>)> = chunk?;
            let numbers: Vec<&[f64]> =
                chunk.iter().flat_map(|(_, it)| it.as_ref()?.as_slice()).collect();
            let cell = |row: usize, at: usize| match at
                .checked_sub(label_count)
                .map(|at| numbers[at][row])
            {
                None => (f64::NAN, chunk[at].0[row]),
                Some(value) => (value, if value.is_nan() { Class::Blank } else { Class::Number }),
            };
            detector.extend(numbers[0].len(), |row| first + row as u64, cell);
            first += numbers[0].len() as u64;
        }
        let at_row = |place, why: &str| mistake!("{}: row {}: {why}", self.name, place + 1);
        detector.finish().settle(self.summary_rows, at_row)
    }
}

fn open_part(path: &Path) -> Result<Part> {
    let source = Source::open(path)?;
    match Format::of_source(&source)? {
        Format::Parquet => Part::open(source),
        _ => Err(source.error("a folder is read as one table, so it must hold only Parquet files")),
    }
}

impl Table for Parquet {
    fn name(&self) -> &str {
        &self.name
    }

    fn names(&self) -> &[String] {
        &self.names
    }

    fn has_header(&self) -> bool {
        true
    }

    fn data_columns(&self) -> Result<Vec<usize>> {
        Ok((0..self.columns.len()).filter(|&at| !self.columns[at].is_index).collect())
    }

    fn text_in(&self, column: usize) -> Option<&str> {
        (!self.columns[column].holds_numbers).then_some("text, dates or lists")
    }

    fn has_other_contents(&self) -> Result<bool> {
        Ok(self.columns.iter().any(|column| column.is_index) || !self.dropped()?.is_empty())
    }

    fn rounds(&self, wanted: &[(usize, DType)]) -> Result<Option<usize>> {
        /// From here on, an integer may have been rounded on its way to `f64`.
        const LONG: f64 = (1u64 << f64::MANTISSA_DIGITS) as f64;
        // Only a float type can read the nulls of a column of integers.
        let as_doubles: Vec<_> = wanted.iter().map(|&(column, _)| (column, DType::F64)).collect();
        for chunk in self.chunks(&as_doubles)? {
            for (at, (array, &(column, dtype))) in chunk?.iter().zip(wanted).enumerate() {
                let is_long = matches!(self.dtype(column, None)?, DType::I64 | DType::U64)
                    && array.as_slice::<f64>().into_iter().flatten().any(|it| it.abs() >= LONG);
                if is_long || crate::cli::arrays::is_rounded(array, dtype) {
                    return Ok(Some(at));
                }
            }
        }
        Ok(None)
    }

    fn rows(&self) -> Result<usize> {
        Ok(self.stored_rows() - self.dropped()?.len())
    }

    fn dtype(&self, column: usize, _: Option<Integers>) -> Result<DType> {
        self.columns[column].dtype.clone()
    }

    fn chunks(&self, wanted: &[(usize, DType)]) -> Result<Chunks<'_>> {
        let (columns, dtypes): (Vec<_>, Vec<_>) = wanted.iter().copied().unzip();
        if let Some(&text) = columns.iter().find(|&&column| !self.columns[column].holds_numbers) {
            self.dtype(text, None)?;
        }
        let read = move |at: usize, piece: &Piece, reader: &mut _| piece.read(reader, dtypes[at]);
        Ok(Box::new(self.map_pieces(columns, self.dropped()?, read)))
    }
}

#[cfg(test)]
mod tests;
