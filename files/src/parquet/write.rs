//! Results as a Parquet file.

use std::io;
use std::ops::Range;
use std::sync::Arc;

use parquet::basic::{Compression, LogicalType, Repetition, Type as Physical};
use parquet::column::writer::ColumnWriter;
use parquet::errors::{ParquetError, Result};
use parquet::file::properties::WriterProperties;
use parquet::file::writer::SerializedFileWriter;
use parquet::schema::types::{Type, TypePtr};

use crate::arrays::{element, rows_and_width};
use crate::table::column_names;
use crate::{Array, DType, Head, Sink, Writer};
use gpuvm_base::number::Number;

const GROUP_ROWS: usize = 1 << 20;

pub fn writer(heads: &[Head], out: Sink) -> io::Result<Box<dyn Writer>> {
    let fields = heads
        .iter()
        .flat_map(|head| column_names(head).into_iter().map(|name| field(&name, head.dtype)))
        .collect::<Result<_>>()?;
    let schema = Type::group_type_builder("schema").with_fields(fields).build()?;
    // Computed values seldom repeat, so a dictionary would only cost time.
    let properties = WriterProperties::builder()
        .set_compression(Compression::SNAPPY)
        .set_dictionary_enabled(false);
    Ok(Box::new(SerializedFileWriter::new(out, Arc::new(schema), Arc::new(properties.build()))?))
}

fn field(name: &str, dtype: DType) -> Result<TypePtr> {
    let integer = |signed| Some(LogicalType::integer(8 * dtype.size() as i8, signed));
    let (physical, logical) = match dtype {
        DType::Bool => (Physical::BOOLEAN, None),
        DType::I8 | DType::I16 | DType::I32 => (Physical::INT32, integer(true)),
        DType::U8 | DType::U16 | DType::U32 => (Physical::INT32, integer(false)),
        DType::I64 => (Physical::INT64, integer(true)),
        DType::U64 => (Physical::INT64, integer(false)),
        DType::F32 => (Physical::FLOAT, None),
        DType::F64 => (Physical::DOUBLE, None),
        _ => return Err(mismatch()),
    };
    let field = Type::primitive_type_builder(name, physical).with_logical_type(logical);
    Ok(Arc::new(field.with_repetition(Repetition::REQUIRED).build()?))
}

impl Writer for SerializedFileWriter<Sink> {
    fn append(&mut self, arrays: &[&Array]) -> io::Result<()> {
        let rows = rows_and_width(arrays[0].shape()).0;
        let mut groups =
            (0..rows).step_by(GROUP_ROWS).map(|start| start..rows.min(start + GROUP_ROWS));
        groups.try_for_each(|rows| write_group(self, arrays, rows)).map_err(cause)
    }

    fn finish(self: Box<Self>) -> io::Result<()> {
        self.close().map(drop).map_err(cause)
    }
}

/// The system's own error, where that is what went wrong.
fn cause(error: ParquetError) -> io::Error {
    match error {
        ParquetError::External(cause) => io::Error::other(cause),
        error => error.into(),
    }
}

fn write_group(
    file: &mut SerializedFileWriter<Sink>,
    arrays: &[&Array],
    rows: Range<usize>,
) -> Result<()> {
    let mut group = file.next_row_group()?;
    for array in arrays {
        let width = rows_and_width(array.shape()).1;
        for offset in 0..width {
            let values = rows.clone().map(|row| element(array, row * width + offset));
            let mut column = group.next_column()?.ok_or_else(mismatch)?;
            write_column(column.untyped(), values)?;
            column.close()?;
        }
    }
    group.close().map(drop)
}

fn write_column(column: &mut ColumnWriter, values: impl Iterator<Item = Number>) -> Result<usize> {
    macro_rules! write_all {
        ($column:ident, $store:expr) => {
            $column.write_batch(&values.map($store).collect::<Vec<_>>(), None, None)
        };
    }
    // An unsigned value is stored as the signed one with its bits.
    let bits = |value| if let Number::Integer(value) = value { value as i64 } else { 0 };
    match column {
        ColumnWriter::BoolColumnWriter(column) => write_all!(column, |v| v == Number::Bool(true)),
        ColumnWriter::Int32ColumnWriter(column) => write_all!(column, |v| bits(v) as i32),
        ColumnWriter::Int64ColumnWriter(column) => write_all!(column, bits),
        ColumnWriter::FloatColumnWriter(column) => write_all!(column, |v| v.to_f64() as f32),
        ColumnWriter::DoubleColumnWriter(column) => write_all!(column, Number::to_f64),
        _ => Err(mismatch()),
    }
}

fn mismatch() -> ParquetError {
    ParquetError::General("the results do not match the schema".into())
}
