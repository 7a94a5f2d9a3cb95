//! A table's rows as a formula's operands.

use gpuvm_base::number::Number;
use gpuvm_files::arrays;
use gpuvm_files::{Array, Error, Head, Integers, Table, each_chunk, join_chunks};

use super::Operand;
use crate::{DType, Result};

/// What one free name takes from a file.
pub struct Use<'a> {
    pub name: &'a str,
    /// Its columns, or its one array; none if the file has no members.
    pub members: Vec<usize>,
    /// Whether the formula never indexes it.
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

    /// Whether the formula indexes one of them.
    pub fn is_indexed(&self) -> bool {
        self.uses.iter().any(|used| !used.is_elementwise)
    }

    /// The name, type and shape of each operand.
    pub fn heads(&self) -> Vec<Head> {
        let mut dtypes = self.wanted.iter().map(|&(_, dtype)| dtype);
        let head = |Use { name, members, .. }: &Use| Head {
            name: (*name).into(),
            dtype: dtypes.by_ref().take(members.len()).reduce(common_type).unwrap_or(DType::F64),
            shape: if members.len() == 1 { vec![self.len] } else { vec![self.len, members.len()] },
        };
        self.uses.iter().map(head).collect()
    }

    pub fn whole(&self) -> Result<Vec<Operand<'a>>> {
        self.assemble(join_chunks(self.table, &self.wanted)?)
    }

    /// The operands with no rows.
    pub fn none(&self) -> Result<Vec<Operand<'a>>> {
        let columns = self.wanted.iter().map(|&(_, dtype)| Array::zeros(dtype, &[0]));
        self.assemble(columns.collect::<Result<_, _>>()?)
    }

    pub fn each_chunk(&self, mut visit: impl FnMut(Vec<Operand>) -> Result<()>) -> Result<()> {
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
