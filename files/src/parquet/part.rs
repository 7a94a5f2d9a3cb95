//! Decodes one Parquet file, which may be one part of a table.

use std::io::{BufReader, Read, Seek, SeekFrom};
use std::iter::zip;

use half::f16;
use parquet::basic::{ConvertedType, Encoding, LogicalType, Type as Physical};
use parquet::column::page::Page;
use parquet::column::reader::{ColumnReader, ColumnReaderImpl};
use parquet::data_type::{ByteArray, DataType};
use parquet::errors::ParquetError;
use parquet::file::reader::{ChunkReader, FileReader, Length, SerializedFileReader};
use parquet::schema::types::{ColumnDescPtr, ColumnDescriptor};

use crate::arrays::convert;
use crate::source::Reader;
use crate::summary::{Class, LabelCache};
use crate::{Array, DType, Error, Result, Source, Value, decoding};
use gpuvm_base::number::Numeric;
use gpuvm_base::with_type;

pub struct Part {
    pub source: Source,
    file: SerializedFileReader<Source>,
    pub names: Vec<String>,
}

impl Part {
    pub fn open(source: Source) -> Result<Self> {
        let open = || SerializedFileReader::new(source.clone());
        let file = decoding(open).map_err(|why| damaged(&source, why))?;
        let name = |column: &ColumnDescPtr| match column.max_rep_level() {
            0 => column.path().string(),
            _ => column.path().parts()[0].clone(),
        };
        let names =
            file.metadata().file_metadata().schema_descr().columns().iter().map(name).collect();
        Ok(Self { source, file, names })
    }

    fn descriptor(&self, column: usize) -> ColumnDescPtr {
        self.file.metadata().file_metadata().schema_descr().column(column)
    }

    pub fn dtype(&self, column: usize) -> Result<DType> {
        natural_type(&self.descriptor(column)).map_err(|contents| {
            let name = &self.names[column];
            self.source.error(format_args!("column `{name}` cannot be read: it holds {contents}"))
        })
    }

    pub fn holds_strings(&self, column: usize) -> bool {
        let descriptor = self.descriptor(column);
        descriptor.physical_type() == Physical::BYTE_ARRAY
            && descriptor.converted_type() == ConvertedType::UTF8
            && descriptor.max_rep_level() == 0
    }

    /// The columns that pandas or Dask stored a frame's index in.
    pub fn index_names(&self) -> Vec<String> {
        let mut entries =
            self.file.metadata().file_metadata().key_value_metadata().into_iter().flatten();
        let pandas = entries.find(|entry| entry.key == "pandas").and_then(|it| it.value.as_deref());
        let pandas: serde_json::Value =
            pandas.and_then(|it| serde_json::from_str(it).ok()).unwrap_or_default();
        // An index that only counts the rows is an object here, and has no column.
        let stated =
            pandas["index_columns"].as_array().into_iter().flatten().filter_map(|it| it.as_str());
        // Other tools pass these columns on without the metadata.
        let is_reserved =
            |name: &&str| name.starts_with("__index_level_") || *name == "__null_dask_index__";
        stated
            .chain(self.names.iter().map(String::as_str).filter(is_reserved))
            .map(str::to_owned)
            .collect()
    }

    /// The number of rows in each row group.
    pub fn group_rows(&self) -> Vec<usize> {
        let groups = self.file.metadata().row_groups().iter();
        groups.map(|group| group.num_rows().max(0) as usize).collect()
    }

    /// The one class of all a column's labels in a row group, if its dictionary shows that they have
    /// just one. That spares decoding them.
    pub fn sole_class(&self, group: usize, column: usize) -> Option<Class> {
        let chunk = self.file.metadata().row_group(group).column(column);
        let encodings = chunk.page_encoding_stats_mask()?;
        let has_no_nulls = chunk.statistics().and_then(|it| it.null_count_opt()) == Some(0);
        let by_dictionary = [Encoding::PLAIN_DICTIONARY, Encoding::RLE_DICTIONARY];
        (has_no_nulls && by_dictionary.into_iter().any(|it| encodings.is_only(it))).then_some(())?;
        let first =
            || self.file.get_row_group(group)?.get_column_page_reader(column)?.get_next_page();
        let Page::DictionaryPage { buf, .. } = decoding(first).ok()?? else { return None };
        let (mut rest, mut sole) = (&buf[..], None);
        while let Some((len, texts)) = rest.split_first_chunk() {
            let (text, later) = texts.split_at_checked(u32::from_le_bytes(*len) as usize)?;
            let class = class_of(text);
            (*sole.get_or_insert(class) == class).then_some(())?;
            rest = later;
        }
        sole
    }

    pub fn readers(&self, group: usize, columns: &[usize]) -> Result<Vec<ColumnReader>> {
        let open = || {
            let group = self.file.get_row_group(group)?;
            columns.iter().map(|&column| group.get_column_reader(column)).collect()
        };
        decoding(open).map_err(|why| damaged(&self.source, why))
    }
}

impl Length for Source {
    fn len(&self) -> u64 {
        self.len()
    }
}

impl ChunkReader for Source {
    type T = BufReader<Reader>;

    fn get_read(&self, start: u64) -> Result<Self::T, ParquetError> {
        let mut reader = self.reader();
        reader.seek(SeekFrom::Start(start))?;
        // Only headers are read this way.
        Ok(BufReader::with_capacity(1 << 10, reader))
    }

    fn get_bytes(&self, start: u64, length: usize) -> Result<bytes::Bytes, ParquetError> {
        // A damaged length must not cost more memory than the file has bytes.
        let mut bytes = vec![0; length.min(self.len() as usize + 1)];
        self.get_read(start)?.read_exact(&mut bytes)?;
        Ok(bytes.into())
    }
}

fn class_of(label: &[u8]) -> Class {
    Class::of_text(&String::from_utf8_lossy(label))
}

fn damaged(source: &Source, why: String) -> Error {
    source.error(format_args!("the file is damaged or cut short ({why})"))
}

/// The type of a column's numbers, or what it holds instead.
fn natural_type(column: &ColumnDescriptor) -> Result<DType, &'static str> {
    use ConvertedType::*;
    Ok(match (column.physical_type(), column.converted_type(), column.logical_type_ref()) {
        _ if column.max_rep_level() > 0 => return Err("lists"),
        (_, DECIMAL, _) if column.type_precision() > 38 => {
            return Err("decimals of over 38 digits");
        }
        (_, DECIMAL, _) if column.type_scale() == 0 => DType::I64,
        (_, DECIMAL, _) | (Physical::DOUBLE, ..) => DType::F64,
        (Physical::FLOAT, ..) | (.., Some(LogicalType::Float16)) => DType::F32,
        (Physical::BOOLEAN, ..) => DType::Bool,
        (Physical::BYTE_ARRAY | Physical::FIXED_LEN_BYTE_ARRAY, ..) => return Err("text or bytes"),
        (_, UINT_32, _) => DType::U32,
        (_, UINT_64, _) => DType::U64,
        (_, INT_8 | INT_16 | INT_32 | UINT_8 | UINT_16, _) => DType::I32,
        (Physical::INT32, NONE, None | Some(LogicalType::Unknown)) => DType::I32,
        (Physical::INT64, NONE, None) | (_, INT_64, _) => DType::I64,
        _ => return Err("dates or times"),
    })
}

/// The next rows of one column.
pub struct Piece<'a> {
    pub part: &'a Part,
    pub column: usize,
    /// Counted from the start of the part.
    pub first_row: usize,
    pub rows: usize,
    /// Those of its rows that are left out, in order.
    pub dropped: &'a [usize],
}

/// A piece's values as its file has them, with a zero for each null, and the positions of the nulls.
pub type Filled = (Stored, Vec<usize>);

#[derive(Clone)]
pub enum Stored {
    Numbers(Array),
    /// The digits of decimals.
    Decimals(Vec<i128>),
}

impl Piece<'_> {
    pub fn decode(&self, reader: &mut ColumnReader) -> Result<Filled> {
        match self.part.descriptor(self.column).converted_type() {
            ConvertedType::DECIMAL => self.decimals(reader),
            _ => self.numbers(reader),
        }
    }

    pub fn convert(&self, (stored, nulls): Filled, dtype: DType) -> Result<Array> {
        let mut array = match stored {
            Stored::Numbers(array) => {
                convert(array, dtype, |row, value| self.misfit(row, value, dtype))?
            }
            Stored::Decimals(digits) => self.scale(&digits, dtype)?,
        };
        if let Some(floats) = array.as_mut_slice() {
            nulls.iter().for_each(|&row| floats[row] = f32::NAN);
        } else if let Some(floats) = array.as_mut_slice() {
            nulls.iter().for_each(|&row| floats[row] = f64::NAN);
        } else if let Some(&row) = nulls.first() {
            return Err(self.misfit(row, "a null", dtype));
        }
        Ok(array)
    }

    /// What each value says as a row's label.
    pub fn labels(&self, reader: &mut ColumnReader) -> Result<Vec<Class>> {
        let ColumnReader::ByteArrayColumnReader(reader) = reader else {
            return Err(self.strange());
        };
        let mut classes = vec![Class::Blank; self.len()];
        let mut cache = LabelCache::new();
        let class = |text: &ByteArray| {
            let text = text.data();
            cache.get(text).unwrap_or_else(|| cache.put(text, class_of(text)))
        };
        self.fill(reader, &mut classes, class)?;
        Ok(classes)
    }

    fn len(&self) -> usize {
        self.rows - self.dropped.len()
    }

    fn numbers(&self, reader: &mut ColumnReader) -> Result<Filled> {
        let half = |bytes: &[u8]| f16::from_le_bytes([bytes[0], bytes[1]]).to_f32();
        use ColumnReader::*;
        match (reader, self.part.dtype(self.column)?) {
            (BoolColumnReader(reader), _) => self.array(reader, |&value| value),
            (Int32ColumnReader(reader), DType::U32) => self.array(reader, |&bits| bits as u32),
            (Int32ColumnReader(reader), _) => self.array(reader, |&value| value),
            (Int64ColumnReader(reader), DType::U64) => self.array(reader, |&bits| bits as u64),
            (Int64ColumnReader(reader), _) => self.array(reader, |&value| value),
            (FloatColumnReader(reader), _) => self.array(reader, |&value| value),
            (DoubleColumnReader(reader), _) => self.array(reader, |&value| value),
            (FixedLenByteArrayColumnReader(reader), _) => self.array(reader, |it| half(it.data())),
            _ => Err(self.strange()),
        }
    }

    fn array<P: DataType, T: Value>(
        &self,
        reader: &mut ColumnReaderImpl<P>,
        value: impl Fn(&P::T) -> T,
    ) -> Result<Filled> {
        let mut array = Array::zeros(T::DTYPE, &[self.len()])?;
        let nulls = self.fill(reader, array.as_mut_slice().unwrap_or_default(), value)?;
        Ok((Stored::Numbers(array), nulls))
    }

    fn decimals(&self, reader: &mut ColumnReader) -> Result<Filled> {
        let big_endian = |bytes: &[u8]| {
            let sign = bytes.first().map_or(0, |&first| i128::from(first as i8 >> 7));
            bytes.iter().fold(sign, |value, &byte| value << 8 | i128::from(byte))
        };
        use ColumnReader::*;
        let digits = &mut vec![0; self.len()];
        let nulls = match reader {
            Int32ColumnReader(reader) => self.fill(reader, digits, |&it| it.into())?,
            Int64ColumnReader(reader) => self.fill(reader, digits, |&it| it.into())?,
            ByteArrayColumnReader(reader) => {
                self.fill(reader, digits, |it| big_endian(it.data()))?
            }
            FixedLenByteArrayColumnReader(reader) => {
                self.fill(reader, digits, |it| big_endian(it.data()))?
            }
            _ => return Err(self.strange()),
        };
        Ok((Stored::Decimals(std::mem::take(digits)), nulls))
    }

    /// Goes by way of text, which is rounded correctly to any type.
    fn scale(&self, digits: &[i128], dtype: DType) -> Result<Array> {
        let scale = self.part.descriptor(self.column).type_scale();
        let texts = digits.iter().map(|digits| format!("{digits}e-{scale}")).enumerate();
        with_type!(dtype, T => {
            let parse = |(row, text): (_, String)| {
                T::parse(&text).ok_or_else(|| self.misfit(row, text, dtype))
            };
            Array::new(&[digits.len()], &texts.map(parse).collect::<Result<Vec<T>>>()?)
        })
    }

    /// Stores the `value` of each row that is neither dropped nor null, and gives the nulls' places.
    fn fill<P: DataType, T>(
        &self,
        reader: &mut ColumnReaderImpl<P>,
        values: &mut [T],
        mut value: impl FnMut(&P::T) -> T,
    ) -> Result<Vec<usize>> {
        /// So many values stay in the cache between being decoded and being stored.
        const BATCH: usize = 4096;
        let defined = self.part.descriptor(self.column).max_def_level();
        let (mut stored, mut levels, mut nulls) = (Vec::new(), Vec::new(), Vec::new());
        let mut filled = 0;
        let read = |first: usize| {
            let rows = BATCH.min(self.rows - first);
            stored.clear();
            levels.clear();
            if reader.read_records(rows, Some(&mut levels), None, &mut stored)?.0 < rows {
                return Err(ParquetError::EOF("rows are missing".into()));
            }
            let mut present = stored.iter().map(&mut value);
            if stored.len() == rows && self.dropped.is_empty() {
                zip(&mut values[filled..], present).for_each(|(to, value)| *to = value);
                filled += rows;
                return Ok(());
            }
            for row in 0..rows {
                let is_null = levels.get(row).is_some_and(|&level| level != defined);
                let value = if is_null { None } else { present.next() };
                if self.dropped.binary_search(&(first + row)).is_err() {
                    value.map_or_else(|| nulls.push(filled), |value| values[filled] = value);
                    filled += 1;
                }
            }
            Ok(())
        };
        decoding(|| (0..self.rows).step_by(BATCH).try_for_each(read))
            .map_err(|why| damaged(&self.part.source, why))?;
        Ok(nulls)
    }

    fn misfit(&self, row: usize, value: impl std::fmt::Display, dtype: DType) -> Error {
        let row = self.dropped.iter().fold(row, |row, &dropped| row + usize::from(dropped <= row));
        let (row, name) = (self.first_row + row + 1, &self.part.names[self.column]);
        self.part
            .source
            .error(format_args!("row {row}, column `{name}`: {dtype} cannot hold {value}"))
    }

    fn strange(&self) -> Error {
        let name = &self.part.names[self.column];
        damaged(&self.part.source, format!("column `{name}` is not stored as its type requires"))
    }
}
