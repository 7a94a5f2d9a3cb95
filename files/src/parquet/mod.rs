//! Parquet tables: one file, or a folder of parts.

mod folder;
mod part;
mod write;

use std::cell::OnceCell;
use std::collections::{HashMap, HashSet};
use std::iter::zip;
use std::path::{Path, PathBuf};

use parquet::column::reader::ColumnReader;
use rayon::prelude::*;

use super::options::{Integers, SummaryRows, TableOptions};
use super::summary::{Cells, Class, ColumnCells, Detector, Runs};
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

    /// Visits the `wanted` columns without the `dropped` rows, and shows the `examined` ones to a
    /// detector, which it gives unless `visit` stops it. The columns are decoded in parallel.
    fn scan(
        &self,
        wanted: &[(usize, DType)],
        mut dropped: &[u64],
        examined: &[usize],
        visit: Visit,
    ) -> Result<Option<Detector>> {
        let mut columns: Vec<usize> = wanted.iter().map(|&(column, _)| column).collect();
        let mut slot = |column: &usize| {
            columns.iter().position(|it| it == column).unwrap_or_else(|| {
                columns.push(*column);
                columns.len() - 1
            })
        };
        let slots: Vec<usize> = examined.iter().map(&mut slot).collect();
        let all = &self.columns;
        let read = |at: usize, piece: Piece, (reader, sole): &mut (ColumnReader, Option<Class>)| {
            if !all[columns[at]].holds_numbers {
                let classes =
                    sole.map_or_else(|| piece.labels(reader), |it| Ok(vec![it; piece.rows]))?;
                return Ok(Values { classes, ..Values::default() });
            }
            let (stored, dtype) =
                (piece.decode(reader)?, wanted.get(at).map_or(DType::F64, |it| it.1));
            let needs_both = dtype != DType::F64 && slots.contains(&at);
            let doubles =
                needs_both.then(|| piece.convert(stored.clone(), DType::F64)).transpose()?;
            Ok(Values { array: Some(piece.convert(stored, dtype)?), doubles, classes: Vec::new() })
        };
        let mut detector = Detector::new(slots.len());
        let most = (CHUNK_VALUES / columns.len().max(1)).max(1);
        let progress =
            report::progress(format!("reading {}", self.name), self.stored_rows() as u64);
        let mut done = 0;
        for (path, _) in &self.parts {
            let (part, start) = (&open_part(path)?, done);
            let positions = self.positions_in(part)?;
            let own: Vec<usize> = columns.iter().map(|&column| positions[column]).collect();
            for (group, all) in part.group_rows().into_iter().enumerate() {
                let sole =
                    |&at: &usize| part.holds_strings(at).then(|| part.sole_class(group, at))?;
                let mut readers =
                    Vec::from_iter(zip(part.readers(group, &own)?, own.iter().map(sole)));
                for rows in (0..all).step_by(most).map(|first| most.min(all - first)) {
                    let (within, end, first_row);
                    (end, first_row) = (done + rows as u64, (done - start) as usize);
                    (within, dropped) = dropped.split_at(dropped.partition_point(|&row| row < end));
                    let dropped = &Vec::from_iter(within.iter().map(|row| (row - done) as usize));
                    let piece =
                        |at: usize| Piece { part, column: own[at], first_row, rows, dropped };
                    let each = readers.par_iter_mut().enumerate();
                    let values: Vec<_> = each.map(|(at, it)| read(at, piece(at), it)).collect();
                    let values: Vec<Values> = values.into_iter().collect::<Result<_>>()?;
                    if !slots.is_empty() {
                        let chunk = Chunk { first: done, rows, values: &values, slots: &slots };
                        detector.extend(&chunk, &Runs::of(&chunk));
                    }
                    let arrays = values.into_iter().take(wanted.len()).flat_map(|it| it.array);
                    if !visit(arrays.collect()) {
                        return Ok(None);
                    }
                    done = end;
                    progress(done);
                }
            }
        }
        Ok(Some(detector))
    }

    fn dropped(&self) -> Result<&[u64]> {
        let find = || {
            let examined = self.examined();
            if examined.is_empty() || self.summary_rows == Some(SummaryRows::Keep) {
                return Ok(Vec::new());
            }
            let detector = self.scan(&[], &[], &examined, &mut |_| true)?;
            self.settle(detector.expect("nothing stops the scan"))
        };
        self.dropped.get_or_init(find).as_deref().map_err(Error::clone)
    }

    fn settle(&self, detector: Detector) -> Result<Vec<u64>> {
        let at_row = |place, why: &str| mistake!("{}: row {}: {why}", self.name, place + 1);
        detector.finish().settle(self.summary_rows, at_row)
    }

    /// The columns in which summaries are sought, whichever are in use: the labels and the numbers
    /// near either side of the table, so that a wide one need not be decoded whole.
    fn examined(&self) -> Vec<usize> {
        const AT_EACH_SIDE: usize = 8;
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
        if numbers.is_empty() { numbers } else { [labels, numbers].concat() }
    }
}

/// What is read of one column in a chunk.
#[derive(Default)]
struct Values {
    array: Option<Array>,
    /// The same as `f64`, if it is examined and is wanted as another type.
    doubles: Option<Array>,
    /// Those of a column of labels.
    classes: Vec<Class>,
}

/// Rows in which summaries are sought.
struct Chunk<'a> {
    /// The number of rows before them.
    first: u64,
    rows: usize,
    values: &'a [Values],
    /// Which of those are examined.
    slots: &'a [usize],
}

impl Cells for Chunk<'_> {
    fn rows(&self) -> usize {
        self.rows
    }

    fn width(&self) -> usize {
        self.slots.len()
    }

    fn place(&self, row: usize) -> u64 {
        self.first + row as u64
    }

    fn column(&self, at: usize) -> ColumnCells<'_> {
        let Values { array, doubles, classes } = &self.values[self.slots[at]];
        let numbers = doubles.as_ref().or(array.as_ref());
        ColumnCells { values: numbers.and_then(Array::as_slice).unwrap_or_default(), classes }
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
        let drops = self.summary_rows == Some(SummaryRows::Drop);
        Ok(self.stored_rows() - if drops { self.dropped()?.len() } else { 0 })
    }

    fn check(&self) -> Result<()> {
        self.dropped().map(drop)
    }

    fn dtype(&self, column: usize, _: Option<Integers>) -> Result<DType> {
        self.columns[column].dtype.clone()
    }

    fn read(&self, wanted: &[(usize, DType)], visit: Visit) -> Result<()> {
        if let Some(&(text, _)) = wanted.iter().find(|it| !self.columns[it.0].holds_numbers) {
            self.dtype(text, None)?;
        }
        // Where a summary could only be an error, the one pass both reads and looks for it.
        if self.summary_rows.is_none() && self.dropped.get().is_none() {
            return match self.scan(wanted, &[], &self.examined(), visit) {
                Ok(Some(detector)) => {
                    self.settle(detector).map(|none| _ = self.dropped.set(Ok(none)))
                }
                // A summary may be why it stopped.
                stopped => self.check().and(stopped.map(drop)),
            };
        }
        self.scan(wanted, self.dropped()?, &[], visit).map(drop)
    }
}

#[cfg(test)]
mod tests;
