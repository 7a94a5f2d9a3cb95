//! CSV and TSV files, as people save them.
//!
//! [`layout`] finds the delimiter and the header from the start of the file. [`survey`] then looks
//! at every cell. Its numbers are [`kept`] if they fit in memory, and otherwise a second pass parses
//! the columns in use. For both passes, [`blocks`] cuts the text between rows, so that all cores can
//! work on it. The text stays bytes: only names and unusual cells are ever decoded.

mod blocks;
mod cell;
mod first_row;
mod kept;
mod layout;
mod lines;
mod records;
mod sample;
mod survey;
mod titles;
mod write;

use std::fmt::Display;
use std::io::{self, Read};
use std::ops::Range;
use std::sync::OnceLock;

use rayon::prelude::*;

use super::Source;
use super::options::{Integers, TableOptions};
use super::table::{self, Table, Visit, join_chunks};
use crate::arrays::concatenate;
use crate::names::{NameIndex, counted};
use crate::{Array, DType, Error, Result, report};
use blocks::{Blocks, TextBlock};
use cell::Holds;
use gpuvm_base::text::decode;
use gpuvm_base::with_type;
use kept::Kept;
use layout::Layout;
use records::{Record, Records};
use survey::Survey;
pub use write::writer;

const HEADER_DOUBT: &str =
    "it could be the columns' names or a row of data; add `--header yes` or `--header no`";

/// How many blocks' worth of text is parsed at once, and makes a chunk of rows.
const BLOCKS_PER_CHUNK: usize = 32;

pub struct Csv {
    source: Source,
    options: TableOptions,
    layout: Layout,
    /// The offset at which the rows that `--skip-footer` skips begin.
    end: u64,
    /// The text that one thread parses at a time.
    block_bytes: usize,
    survey: OnceLock<Result<Survey>>,
}

/// What is wrong, and where in the text.
pub struct CsvError {
    offset: Option<u64>,
    column: Option<usize>,
    why: String,
}

impl CsvError {
    fn at(offset: u64, why: impl Display) -> Self {
        Self { offset: Some(offset), ..Self::of_file(why) }
    }

    fn of_file(why: impl Display) -> Self {
        Self { offset: None, column: None, why: why.to_string() }
    }

    /// Lines are counted only now that one has to be named.
    fn locate(self, source: &Source, names: &[String]) -> Error {
        let (Some(offset), Ok(text)) = (self.offset, text(source, 0..u64::MAX)) else {
            return source.error(self.why);
        };
        let column = self.column.map_or(String::new(), |at| match &*names[at] {
            "" => format!(", column {}", at + 1),
            name => format!(", column `{name}`"),
        });
        source.error(format_args!("row {}{column}: {}", lines::number_at(text, offset), self.why))
    }
}

impl Csv {
    /// A row with names that are `sought` is taken for the header sooner than another.
    pub fn open(source: Source, options: TableOptions, sought: &NameIndex) -> Result<Self> {
        let all = || text(&source, 0..u64::MAX);
        let start = match options.skip_rows {
            0 => 0,
            count => lines::after_first(all()?, count)
                .ok_or_else(|| source.error("--skip-rows leaves nothing of it"))?,
        };
        let end = match options.skip_footer {
            0 => u64::MAX,
            count => lines::before_last(all()?, count),
        };
        let layout = sample::read(text(&source, start..end)?, start)
            .and_then(|sample| Layout::detect(&sample, start, &options, sought))
            .map_err(|fault| fault.locate(&source, &[]))?;
        table::check_width(layout.names.len()).map_err(|why| source.error(why))?;
        Ok(Self { source, options, layout, end, block_bytes: 1 << 18, survey: OnceLock::new() })
    }

    fn survey(&self) -> Result<&Survey> {
        self.survey.get_or_init(|| Survey::of(self)).as_ref().map_err(Error::clone)
    }

    fn locate(&self, fault: CsvError) -> Error {
        fault.locate(&self.source, &self.layout.names)
    }

    /// Visits what `parse` makes of each block of rows from `start` on, until `visit` gives `false`.
    /// The blocks come in batches, each with its offset, that are parsed on all cores.
    fn each_batch<T: Send>(
        &self,
        start: u64,
        parse: impl Fn(&TextBlock) -> Result<T, CsvError> + Sync,
        mut visit: impl FnMut(u64, Vec<T>) -> Result<bool>,
    ) -> Result<()> {
        let text = text(&self.source, start..self.end)?;
        let mut blocks = Blocks::new(text, start, self.layout.delimiter, self.block_bytes);
        let progress = report::progress(format!("reading {}", self.name()), self.source.len());
        while let Some(offset) = blocks.offset() {
            progress(offset);
            let end = offset + (BLOCKS_PER_CHUNK * self.block_bytes) as u64;
            // Each thread reads a block in its turn, while the others parse theirs.
            let batch = std::iter::from_fn(|| {
                Some((blocks.offset().filter(|&at| at < end)?, blocks.next()?))
            });
            let parsed =
                batch.par_bridge().map(|(at, block)| (at, block.and_then(|it| parse(&it))));
            let mut parsed: Vec<_> = parsed.collect();
            parsed.sort_unstable_by_key(|&(at, _)| at);
            let parsed: Result<_, CsvError> = parsed.into_iter().map(|(_, it)| it).collect();
            if !visit(offset, parsed.map_err(|fault| self.locate(fault))?)? {
                break;
            }
        }
        Ok(())
    }

    /// Visits each row of `block` that is not blank or a comment, and says whether any is a comment.
    fn each_row(
        &self,
        block: &TextBlock,
        mut visit: impl FnMut(&Record) -> Result<(), CsvError>,
    ) -> Result<bool, CsvError> {
        let Layout { delimiter, names, .. } = &self.layout;
        let mut records = Records::new(&block.text, block.offset, *delimiter);
        let (mut record, mut has_comments) = (Record::default(), false);
        while records.read(&mut record) {
            // In a table of one column, `""` is how an empty cell differs from an empty line.
            let is_empty_cell = names.len() == 1 && record.len() == 1 && record.cell(0).is_empty();
            // `# 1,5` may be a row whose label is `# 1`.
            let has_number = || record.cells().any(|cell| Holds::of(cell) == Holds::Value);
            if record.is_comment() && (*delimiter == b' ' || !has_number()) {
                has_comments = true;
            } else if is_empty_cell || !record.is_blank() {
                visit(&record)?;
            }
        }
        Ok(has_comments)
    }

    /// The error for a row with too few cells or too many.
    fn misfit(&self, record: &Record) -> CsvError {
        let (cells, first) = (counted(record.len(), "cell"), cell::quote(&decode(record.cell(0))));
        let width = self.layout.names.len();
        let why = format!(
            "it has {cells}, starting with {first}, but the table has {width}; --skip-rows and \
             --skip-footer leave out lines above and below a table"
        );
        CsvError::at(record.offset, why)
    }

    fn parse_block(
        &self,
        block: &TextBlock,
        survey: &Survey,
        wanted: &[(usize, DType)],
    ) -> Result<Vec<Array>, CsvError> {
        let (mut columns, mut rows) = (vec![Vec::<u8>::new(); wanted.len()], 0);
        self.each_row(block, |record| {
            if survey.dropped.binary_search(&record.offset).is_ok() {
                return Ok(());
            }
            for (&(column, dtype), bytes) in wanted.iter().zip(&mut columns) {
                if column >= record.len() {
                    return Err(self.misfit(record));
                }
                with_type!(dtype, T => cell::read(record.cell(column), survey.styles[column])
                    .map(|value: T| bytes.extend_from_slice(bytemuck::bytes_of(&value))))
                .map_err(|why| CsvError {
                    column: Some(column),
                    ..CsvError::at(record.offset, why)
                })?;
            }
            rows += 1;
            Ok(())
        })?;
        let finish = |(&(_, dtype), bytes): (_, Vec<u8>)| {
            let mut array = Array::zeros(dtype, &[rows]).map_err(CsvError::of_file)?;
            array.bytes_mut().copy_from_slice(&bytes);
            Ok(array)
        };
        wanted.iter().zip(columns).map(finish).collect()
    }
}

impl Table for Csv {
    fn name(&self) -> &str {
        self.source.name()
    }

    fn names(&self) -> &[String] {
        &self.layout.names
    }

    fn has_header(&self) -> bool {
        self.layout.has_header
    }

    fn data_columns(&self) -> Result<Vec<usize>> {
        let mut data = Vec::new();
        for (at, name) in self.names().iter().enumerate() {
            if name.is_empty() {
                let column = &self.survey()?.columns[at];
                // pandas and R write the rows' labels first, under no name.
                let is_index = at == 0 && column.floats == 0;
                if is_index || column.numbers() + column.texts == 0 {
                    continue;
                }
            }
            data.push(at);
        }
        Ok(data)
    }

    fn text_in(&self, column: usize) -> Option<&str> {
        self.layout.first_texts.get(column)?.as_deref()
    }

    fn has_other_contents(&self) -> Result<bool> {
        let (survey, is_cut) =
            (self.survey()?, self.options.skip_rows + self.options.skip_footer > 0);
        let is_unnamed = |at: usize| self.names()[at].is_empty();
        let has_index = is_unnamed(0) && survey.columns[0].numbers() + survey.columns[0].texts > 0;
        Ok(is_cut
            || has_index
            || self.layout.has_preamble
            || survey.has_comments
            || !survey.dropped.is_empty())
    }

    fn rounds(&self, wanted: &[(usize, DType)]) -> Result<Option<usize>> {
        let styles = &self.survey()?.styles;
        let in_block = |block: &TextBlock| {
            let mut found = None;
            self.each_row(block, |record| {
                let is_rounded = |&(at, dtype): &(usize, DType)| match dtype {
                    DType::F32 => cell::is_rounded::<f32>(record.cell(at), styles[at]),
                    DType::F64 => cell::is_rounded::<f64>(record.cell(at), styles[at]),
                    _ => false,
                };
                found = found.or_else(|| wanted.iter().position(is_rounded));
                Ok(())
            })?;
            Ok(found)
        };
        let mut found = None;
        self.each_batch(self.layout.start, in_block, |_, batch| {
            found = batch.into_iter().flatten().next();
            Ok(found.is_none())
        })?;
        Ok(found)
    }

    fn rows(&self) -> Result<usize> {
        Ok(self.survey()?.rows)
    }

    fn check(&self) -> Result<()> {
        self.survey().map(drop)
    }

    fn dtype(&self, column: usize, integers: Option<Integers>) -> Result<DType> {
        let found = &self.survey()?.columns[column];
        match (integers, found.long_integer) {
            (None, Some(offset)) => {
                let why = "f64 cannot hold every whole number as large as this; add `--integers \
                           i64` or `--integers u64` to keep all its digits, or `--integers f64` to \
                           round it";
                Err(self.locate(CsvError { column: Some(column), ..CsvError::at(offset, why) }))
            }
            (Some(Integers::F64) | None, _) => Ok(DType::F64),
            (Some(_), None) if found.integers < self.rows()? => Ok(DType::F64),
            (Some(Integers::I64), _) => Ok(DType::I64),
            (Some(Integers::U64), _) => Ok(DType::U64),
        }
    }

    fn read(&self, wanted: &[(usize, DType)], visit: Visit) -> Result<()> {
        let (survey, mut start) = (self.survey()?, self.layout.start);
        let kept = survey.kept.lock().ok().and_then(|mut kept| kept.take());
        if let Some(Kept { chunks, mut rest, .. }) = kept {
            for (offset, blocks) in chunks {
                let Some(columns) = kept::columns(&blocks, survey, wanted) else {
                    rest = Some(offset);
                    break;
                };
                if !visit(columns) {
                    return Ok(());
                }
            }
            let Some(rest) = rest else { return Ok(()) };
            start = rest;
        }
        let join = |_, blocks: Vec<Vec<Array>>| {
            let mut blocks: Vec<_> = blocks.into_iter().map(Vec::into_iter).collect();
            let column = |&(_, dtype): &_| {
                concatenate(dtype, blocks.iter_mut().flat_map(Iterator::next).collect())
            };
            Ok(visit(wanted.iter().map(column).collect::<Result<_>>()?))
        };
        self.each_batch(start, |block| self.parse_block(block, survey, wanted), join)
    }
}

/// Every column of numbers in `text`, parsed `block_bytes` at a time. For the fuzzer.
pub fn read_text_table(text: &[u8], block_bytes: usize) -> Result<Vec<Array>> {
    let source = Source::spooled("table".into(), text).map_err(|error| mistake!("{error}"))?;
    let csv = Csv::open(source, TableOptions::default(), &NameIndex::new(["y"]))?;
    let csv = Csv { block_bytes, ..csv };
    let columns = csv.data_columns()?.into_iter().filter(|&column| csv.text_in(column).is_none());
    let typed = |column| Ok((column, csv.dtype(column, Some(Integers::I64))?));
    let wanted = columns.map(typed).collect::<Result<Vec<_>>>()?;
    let [kept, parsed] = [(); 2].map(|()| join_chunks(&csv, &wanted));
    assert_eq!(kept, parsed, "the survey's numbers are those of the text");
    kept
}

/// A part of the file's text.
fn text(source: &Source, part: Range<u64>) -> Result<impl Read + use<>> {
    // UTF-16 becomes UTF-8 and a byte-order mark is dropped, so that ASCII is always itself.
    let mut decoder = encoding_rs_io::DecodeReaderBytesBuilder::new();
    let mut text =
        decoder.utf8_passthru(true).strip_bom(true).build(source.reader()).take(part.end);
    io::copy(&mut text.by_ref().take(part.start), &mut io::sink())
        .map_err(|why| source.error(why))?;
    Ok(text)
}

#[cfg(test)]
mod tests;
