//! Parquet tables: one file, or a folder of parts.

mod folder;
mod part;
mod write;

use std::cell::OnceCell;
use std::collections::{HashMap, HashSet};
use std::iter::zip;
use std::ops::Range;
use std::path::{Path, PathBuf};

use parquet::column::reader::ColumnReader;
use rayon::prelude::*;

use super::options::{Integers, SummaryRows, TableOptions};
use super::summary::{Cells, Class, Detector, Digested};
use super::table::{self, Table, Visit};
use super::{Format, Source};
use crate::arrays::{is_long, is_rounded};
use crate::names::list;
use crate::{Array, DType, Error, Result, report};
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

    /// Visits what `read` makes of each of the `columns`, given its place among them, a chunk of
    /// rows at a time. The columns are decoded in parallel.
    fn each_chunk<T: Send>(
        &self,
        columns: &[usize],
        mut dropped: &[u64],
        read: impl Fn(usize, &Piece, &mut ColumnReader) -> Result<T> + Sync,
        mut visit: impl FnMut(Vec<T>) -> bool,
    ) -> Result<()> {
        let most = (CHUNK_VALUES / columns.len().max(1)).max(1);
        let progress =
            report::progress(format!("reading {}", self.name), self.stored_rows() as u64);
        let mut done = 0;
        for (path, _) in &self.parts {
            let (part, start) = (&open_part(path)?, done);
            let positions = self.positions_in(part)?;
            let own: Vec<usize> = columns.iter().map(|&column| positions[column]).collect();
            for (group, all) in part.group_rows().into_iter().enumerate() {
                let mut readers = part.readers(group, &own)?;
                for rows in (0..all).step_by(most).map(|first| most.min(all - first)) {
                    let (within, end, first_row);
                    (end, first_row) = (done + rows as u64, (done - start) as usize);
                    (within, dropped) = dropped.split_at(dropped.partition_point(|&row| row < end));
                    let dropped = &Vec::from_iter(within.iter().map(|row| (row - done) as usize));
                    let piece =
                        |at: usize| Piece { part, column: own[at], first_row, rows, dropped };
                    let each = readers.par_iter_mut().enumerate();
                    let chunk: Vec<_> = each.map(|(at, it)| read(at, &piece(at), it)).collect();
                    if !visit(chunk.into_iter().collect::<Result<_>>()?) {
                        return Ok(());
                    }
                    done = end;
                    progress(done);
                }
            }
        }
        Ok(())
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
        if numbers.is_empty() {
            return Ok(Vec::new());
        }
        let columns = [labels.as_slice(), &numbers].concat();
        let read = |at: usize, piece: &Piece, reader: &mut ColumnReader| match at < labels.len() {
            true => piece.labels(reader).map(Values::Labels),
            false => piece.read(reader, DType::F64).map(Values::Numbers),
        };
        let (mut detector, mut first) = (Detector::new(columns.len()), 0);
        self.each_chunk(&columns, &[], read, |columns| {
            let chunk = Digested::new(Chunk { first, columns });
            detector.extend(&chunk);
            first += chunk.cells.rows() as u64;
            true
        })?;
        let at_row = |place, why: &str| mistake!("{}: row {}: {why}", self.name, place + 1);
        detector.finish().settle(self.summary_rows, at_row)
    }
}

/// Rows in which summaries are sought.
struct Chunk {
    /// The number of rows before them.
    first: u64,
    columns: Vec<Values>,
}

enum Values {
    Labels(Vec<Class>),
    Numbers(Array),
}

impl Cells for Chunk {
    fn rows(&self) -> usize {
        match &self.columns[0] {
            Values::Labels(classes) => classes.len(),
            Values::Numbers(array) => array.len(),
        }
    }

    fn width(&self) -> usize {
        self.columns.len()
    }

    fn place(&self, row: usize) -> u64 {
        self.first + row as u64
    }

    fn column(&self, at: usize, rows: Range<usize>) -> impl Iterator<Item = (f64, Class)> {
        let (classes, numbers): (&[Class], &[f64]) = match &self.columns[at] {
            Values::Labels(classes) => (&classes[rows], &[]),
            Values::Numbers(array) => (&[], &array.as_slice().unwrap_or_default()[rows]),
        };
        let number = |&it: &f64| (it, if it.is_nan() { Class::Blank } else { Class::Number });
        classes.iter().map(|&class| (f64::NAN, class)).chain(numbers.iter().map(number))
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
        wanted.iter().try_for_each(|&(column, _)| self.dtype(column, None).map(drop))?;
        // Only a float type can read the nulls of a column of integers.
        let as_doubles: Vec<_> = wanted.iter().map(|&(column, _)| (column, DType::F64)).collect();
        let rounds = |(array, &(column, dtype)): (&Array, &(usize, DType))| {
            let is_wide = matches!(self.columns[column].dtype, Ok(DType::I64 | DType::U64));
            let mut values = array.as_slice().into_iter().flatten().copied();
            (is_wide && values.any(is_long)) || is_rounded(array, dtype)
        };
        let mut found = None;
        self.read(&as_doubles, &mut |chunk| {
            found = zip(&chunk, wanted).position(rounds);
            found.is_none()
        })?;
        Ok(found)
    }

    fn rows(&self) -> Result<usize> {
        Ok(self.stored_rows() - self.dropped()?.len())
    }

    fn dtype(&self, column: usize, _: Option<Integers>) -> Result<DType> {
        self.columns[column].dtype.clone()
    }

    fn read(&self, wanted: &[(usize, DType)], visit: Visit) -> Result<()> {
        let (columns, dtypes): (Vec<_>, Vec<_>) = wanted.iter().copied().unzip();
        if let Some(&text) = columns.iter().find(|&&column| !self.columns[column].holds_numbers) {
            self.dtype(text, None)?;
        }
        let read = |at: usize, piece: &Piece, reader: &mut _| piece.read(reader, dtypes[at]);
        self.each_chunk(&columns, self.dropped()?, read, visit)
    }
}

#[cfg(test)]
mod tests;
