//! CSV and TSV files, as people save them.
//!
//! [`layout`] works out the delimiter, header and decimal marks from the start of the file.
//! [`blocks`] then cuts the rest between records, so that all cores can parse it, and [`cell`]
//! reads each number. The text stays bytes: only names and odd cells are ever decoded.

mod blocks;
mod cell;
mod layout;
mod write;

use std::fmt::Display;
use std::io::{self, BufReader, Read};
use std::sync::Once;

use csv::ByteRecord;
use encoding_rs_io::DecodeReaderBytesBuilder;
use rayon::prelude::*;

use super::Source;
use super::table::{Chunks, Column, Kind, Survey, Table, join_chunks};
use crate::cli::arrays::concatenate;
use crate::cli::names::counted;
use crate::cli::number::with_type;
use crate::cli::terminal::{self, Progress};
use crate::loader::text::decode;
use crate::{Array, DType, Error, Result};
use blocks::{Block, Blocks};
use cell::Integrality;
use layout::Layout;
pub use write::writer;

pub struct Csv {
    source: Source,
    layout: Layout,
    /// The text that one thread parses at a time.
    block_bytes: usize,
    /// The file may be read twice, but says this once.
    totals_warning: Once,
}

const BLOCKS_PER_CHUNK: usize = 32;

/// What is wrong, at an offset into the text.
pub struct Fault {
    offset: u64,
    column: Option<usize>,
    why: String,
}

/// Some rows of one column, and what they say of its type.
type Parsed = (Array, Integrality);

impl Csv {
    pub fn open(source: Source, sought: &[String]) -> Result<Self> {
        let layout = Layout::detect(text(&source)?, source.name(), sought)
            .map_err(|why| source.error(why))?;
        Ok(Self { source, layout, block_bytes: 1 << 18, totals_warning: Once::new() })
    }

    fn parse_all(
        &self,
        wanted: Vec<(usize, DType)>,
    ) -> Result<impl Iterator<Item = Result<Vec<Parsed>>> + use<'_>> {
        let mut text = text(&self.source)?;
        let start = self.layout.start;
        io::copy(&mut text.by_ref().take(start), &mut io::sink())
            .map_err(|error| self.source.error(error))?;
        let mut blocks =
            Blocks::new(text, start, self.layout.delimiter, self.block_bytes).peekable();
        let progress =
            Progress::start(format!("reading {}", self.source.name()), self.source.len());
        Ok(std::iter::from_fn(move || {
            let batch: Vec<_> = blocks.by_ref().take(BLOCKS_PER_CHUNK).collect();
            progress.reach(self.source.position());
            if blocks.peek().is_none() {
                self.doubt_last_row(&batch);
            }
            (!batch.is_empty()).then(|| self.parse_batch(batch, &wanted))
        }))
    }

    /// A spreadsheet's row of totals reads as one more row, and nothing else would show it.
    fn doubt_last_row(&self, batch: &[Result<Block, Fault>]) {
        let last_label = |block: &Block| {
            let rows = records(&block.text, self.layout.delimiter).into_byte_records().flatten();
            let row = rows.filter(|row| !row.iter().all(is_blank)).last()?;
            row.iter().find(|cell| !is_blank(cell)).map(|cell| decode(cell).trim().to_owned())
        };
        let Some(label) = batch.iter().flatten().rev().find_map(last_label) else { return };
        let word = label.trim_end_matches(':').to_lowercase();
        if matches!(&*word, "total" | "totals" | "grand total" | "sum") {
            let (name, label) = (self.source.name(), cell::quote(&label));
            self.totals_warning.call_once(|| {
                terminal::warn(format_args!("{name}: the last row, {label}, is read as data"));
            });
        }
    }

    fn parse_batch(
        &self,
        batch: Vec<Result<Block, Fault>>,
        wanted: &[(usize, DType)],
    ) -> Result<Vec<Parsed>> {
        let layout = &self.layout;
        let parsed: Vec<_> =
            batch.into_par_iter().map(|block| parse_block(&block?, layout, wanted)).collect();
        let mut columns = vec![(Vec::new(), Integrality::default()); wanted.len()];
        for block in parsed {
            let block = block.map_err(|fault| self.locate(fault))?;
            for ((parts, seen), (part, more)) in columns.iter_mut().zip(block) {
                parts.push(part);
                *seen = more.max(*seen);
            }
        }
        let join = |((parts, seen), &(_, dtype))| Ok((concatenate(dtype, parts)?, seen));
        columns.into_iter().zip(wanted).map(join).collect()
    }

    /// Lines are counted only now that one has to be named.
    fn locate(&self, Fault { offset, column, why }: Fault) -> Error {
        let Ok(text) = text(&self.source) else { return self.source.error(why) };
        let (mut row, mut previous) = (1u64, 0);
        for byte in BufReader::new(text.take(offset)).bytes().map_while(io::Result::ok) {
            row += u64::from(byte == b'\r' || (byte == b'\n' && previous != b'\r'));
            previous = byte;
        }
        let column =
            column.map_or(String::new(), |index| match &*self.layout.columns[index].name {
                "" => format!(", column {}", index + 1),
                name => format!(", column `{name}`"),
            });
        self.source.error(format_args!("row {row}{column}: {why}"))
    }
}

impl Table for Csv {
    fn source(&self) -> &Source {
        &self.source
    }

    fn columns(&self) -> &[Column] {
        &self.layout.columns
    }

    fn chunks(&self, wanted: &[(usize, DType)]) -> Result<Chunks<'_>> {
        let arrays = |chunk: Vec<Parsed>| chunk.into_iter().map(|(array, _)| array).collect();
        Ok(Box::new(self.parse_all(wanted.to_vec())?.map(move |chunk| chunk.map(arrays))))
    }

    fn survey(&self, columns: &[usize], room: usize) -> Result<Survey> {
        let mut seen = vec![Integrality::default(); columns.len()];
        let (mut rows, mut kept) = (0, Some(Vec::new()));
        for chunk in self.parse_all(columns.iter().map(|&column| (column, DType::F64)).collect())? {
            let (arrays, more): (Vec<Array>, Vec<_>) = chunk?.into_iter().unzip();
            seen.iter_mut().zip(more).for_each(|(seen, more)| *seen = more.max(*seen));
            rows += arrays.first().map_or(0, Array::len);
            match &mut kept {
                Some(kept) if rows * columns.len() * size_of::<f64>() <= room => kept.push(arrays),
                _ => kept = None,
            }
        }
        let dtypes: Vec<DType> = seen.into_iter().map(Integrality::dtype).collect();
        Ok(Survey { rows, kept: kept.filter(|_| !dtypes.contains(&DType::I64)), dtypes })
    }
}

/// Every column of numbers in `text`, parsed `block_bytes` at a time. For the fuzzer.
pub fn read_text_table(text: &[u8], block_bytes: usize) -> Result<Vec<Array>> {
    let source = Source::spooled("table".into(), text).map_err(|error| mistake!("{error}"))?;
    let csv = Csv { block_bytes, ..Csv::open(source, &["y".into()])? };
    let is_numeric = |&column: &usize| csv.columns()[column].kind == Kind::Numbers;
    let columns: Vec<usize> = (0..csv.columns().len()).filter(is_numeric).collect();
    let dtypes = csv.survey(&columns, 0)?.dtypes;
    let wanted: Vec<_> = columns.into_iter().zip(dtypes).collect();
    join_chunks(&csv, &wanted, csv.chunks(&wanted)?)
}

/// The file without its byte-order mark, and as UTF-8 if the mark says UTF-16.
fn text(source: &Source) -> Result<impl Read> {
    Ok(DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(source.reader()?))
}

fn records(text: &[u8], delimiter: u8) -> csv::Reader<&[u8]> {
    csv::ReaderBuilder::new()
        .delimiter(delimiter)
        .has_headers(false)
        .flexible(true)
        .from_reader(text)
}

/// Where a record of `text` starts. The reader's position is before any line ends that it skipped.
fn record_start(text: &[u8], record: &ByteRecord) -> usize {
    let position = record.position().map_or(0, |position| position.byte() as usize);
    position + text[position..].iter().take_while(|byte| matches!(byte, b'\r' | b'\n')).count()
}

fn is_blank(cell: &[u8]) -> bool {
    cell.trim_ascii().is_empty()
}

fn parse_block(
    block: &Block,
    layout: &Layout,
    wanted: &[(usize, DType)],
) -> Result<Vec<Parsed>, Fault> {
    let fault = |record: &ByteRecord, column, why: &dyn Display| {
        let offset = block.offset + record_start(&block.text, record) as u64;
        Fault { offset, column, why: why.to_string() }
    };
    let width = layout.columns.len();
    let least = wanted.iter().map(|&(column, _)| column + 1).fold(layout.least_cells, usize::max);
    let mut columns = vec![(Vec::<u8>::new(), Integrality::default()); wanted.len()];
    let (mut reader, mut record, mut rows) =
        (records(&block.text, layout.delimiter), ByteRecord::new(), 0);

    while reader.read_byte_record(&mut record).map_err(|error| fault(&record, None, &error))? {
        // In a table of one column, `""` is how an empty cell differs from an empty line.
        let is_empty_cell = width == 1 && record.len() == 1 && record[0].is_empty();
        if record.iter().all(is_blank) && !is_empty_cell {
            continue;
        }
        if record.len() < least
            || (record.len() > width && !record.iter().skip(width).all(is_blank))
        {
            let (cells, first) = (counted(record.len(), "cell"), cell::quote(&decode(&record[0])));
            let why = format!("it has {cells}, starting with {first}, but the table has {width}");
            return Err(fault(&record, None, &why));
        }
        for (&(column, dtype), (bytes, seen)) in wanted.iter().zip(&mut columns) {
            let (cell, style) = (&record[column], layout.styles[column]);
            let read = if dtype == DType::F64 {
                cell::read(cell, style).map(|value: f64| {
                    seen.observe(value, || cell::read(cell, style).ok(), cell);
                    bytes.extend(value.to_ne_bytes());
                })
            } else {
                with_type!(dtype, T => cell::read(cell, style)
                    .map(|value: T| bytes.extend_from_slice(bytemuck::bytes_of(&value))))
            };
            read.map_err(|why| fault(&record, Some(column), &why))?;
        }
        rows += 1;
    }

    let finish = |(&(_, dtype), (bytes, seen)): (_, (Vec<u8>, _))| {
        let mut array =
            Array::zeros(dtype, &[rows]).map_err(|error| fault(&record, None, &error))?;
        array.bytes_mut().copy_from_slice(&bytes);
        Ok((array, seen))
    };
    wanted.iter().zip(columns).map(finish).collect()
}

#[cfg(test)]
mod tests;
