//! A table's rows as a formula's operands.

use gpuvm_base::number::Number;
use gpuvm_files::arrays;
use gpuvm_files::{Array, Error, Integers, Table, each_chunk, join_chunks};

use super::Operand;
use crate::{DType, Result};

/// What one free name takes from a file.
pub struct Use<'a> {
    pub name: &'a str,
    /// Its columns, or its one array; none if the file has no members.
    pub members: Vec<usize>,
    /// Whether each row of the result needs only the same row of this.
    pub is_elementwise: bool,
}

pub struct Rows<'a> {
    table: &'a dyn Table,
    uses: &'a [Use<'a>],
    /// The columns of each use in turn.
    wanted: Vec<(usize, DType)>,
    len: usize,
}

impl<'a> Rows<'a> {
    pub fn new(
        table: &'a dyn Table,
        uses: &'a [Use<'a>],
        integers: Option<Integers>,
    ) -> Result<Self> {
        let columns = uses.iter().flat_map(|used| &used.members);
        let wanted = columns.map(|&column| Ok((column, table.dtype(column, integers)?)));
        Ok(Self { table, uses, wanted: wanted.collect::<Result<_>>()?, len: table.rows()? })
    }

    pub fn len(&self) -> usize {
        self.len
    }

    pub fn check(&self) -> Result<()> {
        Ok(self.table.check()?)
    }

    /// Whether the result's rows are the table's, and none of the `others` has a row for each.
    pub fn can_stream_beside(&self, others: &[Operand]) -> bool {
        self.uses.iter().all(|used| {
            let axes = if used.members.len() == 1 { 1 } else { 2 };
            used.is_elementwise && others.iter().all(|(_, other)| other.shape().len() < axes)
        })
    }

    pub fn whole(self) -> Result<Vec<Operand<'a>>> {
        self.assemble(join_chunks(self.table, &self.wanted)?)
    }

    /// Visits at least one chunk, so that even an empty table's result has a type.
    pub fn each_chunk(self, mut visit: impl FnMut(Vec<Operand>) -> Result<()>) -> Result<()> {
        if self.len == 0 {
            return visit(self.whole()?);
        }
        each_chunk(self.table, &self.wanted, |columns| match columns[0].shape() {
            // Leaving out summary rows may empty a chunk.
            [0] => Ok(()),
            _ => visit(self.assemble(columns)?),
        })
    }

    fn assemble(&self, columns: Vec<Array>) -> Result<Vec<Operand<'a>>> {
        let mut columns = columns.into_iter();
        let operand = |used: &Use<'a>| {
            let mut own: Vec<Array> = columns.by_ref().take(used.members.len()).collect();
            if own.len() == 1 {
                return Ok((used.name, crate::Array(own.remove(0))));
            }
            let dtype = own.iter().map(Array::dtype).reduce(common_type).unwrap_or(DType::F64);
            let widen = |(column, &member)| self.widen(column, member, dtype);
            let own = own.into_iter().zip(&used.members).map(widen).collect::<Result<Vec<_>>>()?;
            Ok((used.name, crate::Array(arrays::stack(dtype, &own)?)))
        };
        self.uses.iter().map(operand).collect()
    }

    /// `column` as `dtype`, unless a whole number could lose a digit.
    fn widen(&self, column: Array, member: usize, dtype: DType) -> Result<Array> {
        let refuse = |value: Number| {
            let (table, name) = (self.table.name(), &self.table.names()[member]);
            Error::Input(format!(
                "{table}: beside the other columns `{name}` becomes {dtype}, which cannot hold \
                 every number as large as {value}; use the columns by name"
            ))
        };
        let mut values = (0..column.len()).map(|at| arrays::element(&column, at));
        if dtype == DType::F64
            && matches!(column.dtype(), DType::I64 | DType::U64)
            && let Some(long) = values.find(|value| arrays::is_long(value.to_f64()))
        {
            return Err(refuse(long).into());
        }
        Ok(arrays::convert(column, dtype, |_, value| refuse(value))?)
    }
}

/// The type of columns that are set side by side.
fn common_type(a: DType, b: DType) -> DType {
    match (a, b) {
        _ if a == b => a,
        (DType::F32 | DType::F64, _) | (_, DType::F32 | DType::F64) => DType::F64,
        _ => DType::I64,
    }
}
