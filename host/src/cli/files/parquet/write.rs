//! Results as a Parquet file.

use std::io;
use std::sync::Arc;

use parquet::basic::{Compression, LogicalType, Repetition, Type as Physical};
use parquet::column::writer::ColumnWriter;
use parquet::errors::{ParquetError, Result};
use parquet::file::properties::WriterProperties;
use parquet::file::writer::SerializedFileWriter;
use parquet::schema::types::{Type, TypePtr};

use super::super::table::column_names;
use super::super::{Head, Writer};
use crate::cli::arrays::{element, rows_and_width};
use crate::cli::number::Number;
use crate::cli::terminal::Outlet;
use crate::{Array, DType};

const GROUP_ROWS: usize = 1 << 20;

pub fn writer(heads: &[Head], out: Outlet) -> io::Result<Box<dyn Writer>> {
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
    };
    let field = Type::primitive_type_builder(name, physical).with_logical_type(logical);
    Ok(Arc::new(field.with_repetition(Repetition::REQUIRED).build()?))
}

impl Writer for SerializedFileWriter<Outlet> {
    fn append(&mut self, arrays: &[&Array]) -> io::Result<()> {
        let rows = rows_and_width(arrays[0].shape()).0;
        for start in (0..rows).step_by(GROUP_ROWS) {
            let mut group = self.next_row_group()?;
            for array in arrays {
                let width = rows_and_width(array.shape()).1;
                for offset in 0..width {
                    let rows = start..rows.min(start + GROUP_ROWS);
                    let mut column = group.next_column()?.ok_or_else(mismatch)?;
                    write_column(
                        column.untyped(),
                        rows.map(|row| element(array, row * width + offset)),
                    )?;
                    column.close()?;
                }
            }
            group.close()?;
        }
        Ok(())
    }

    fn finish(self: Box<Self>) -> io::Result<()> {
        Ok(self.close().map(drop)?)
    }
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
