//! Splits `load`, `store` and the atomics into index checks, a flat position and an unchecked access.

use gpuvm_kernel::{Op, Scalar, Type};
use smallvec::SmallVec;

use crate::program::builder::Builder;
use crate::program::{Array, ArrayId, Extern, Function, MAX_AXES, Operand};

pub fn lower(function: &mut Function, arrays: &[Array], externs: &[Extern], huge_arrays: bool) {
    Builder::rewrite(function, |code, instr| {
        if let Some(id) = instr.external() {
            let table = externs[id.0 as usize].table;
            code.check_invoke(table, &arrays[table.0 as usize], instr.operands[1]);
        }
        let is_access =
            matches!(instr.op, Op::Load | Op::Store | Op::Atomic) || instr.op.is_fetching();
        let Some(id) = instr.array().filter(|_| is_access) else {
            return code.keep(instr);
        };
        let array = &arrays[id.0 as usize];
        let is_huge = array.sizes.len() > 1
            && array.fixed_len().map_or(huge_arrays, |len| len > i32::MAX as u64);
        let ty = if is_huge { Type::I64 } else { Type::I32 };
        let mut locate = |indices: &[Operand], split_offset: bool| {
            let sizes = code.check_indices(id, array, indices);
            code.position(indices, &sizes, ty, split_offset)
        };
        match (instr.op, &instr.operands[..]) {
            (Op::Load, [_, indices @ ..]) => {
                let (position, offset) = locate(indices, true);
                code.emit(Op::Read, instr.results, [id.into(), position, offset]);
            }
            (Op::Store, [_, indices @ .., value]) => {
                let (position, offset) = locate(indices, true);
                let value = code.saturate(*value, array);
                code.emit(Op::Write, [], [id.into(), position, offset, value]);
            }
            (op, operands) => {
                let (with, operands) = match operands {
                    [with @ Operand::Combiner(_), _, rest @ ..] => (*with, rest),
                    _ => (Operand::Combiner(op), &operands[1..]),
                };
                let (indices, values) = operands.split_at(array.sizes.len());
                let (position, _) = locate(indices, false);
                let unused = || code.function.new_register(array.element.value_type());
                let old = instr.results.first().copied().unwrap_or_else(unused);
                let operands =
                    [with, id.into(), position].into_iter().chain(values.iter().rev().copied());
                code.emit(Op::Update, [old], operands);
            }
        }
    });
}

impl Builder<'_> {
    /// Checks each index against its axis, and gives the sizes of the axes.
    pub(super) fn check_indices(
        &mut self,
        id: ArrayId,
        array: &Array,
        indices: &[Operand],
    ) -> SmallVec<[Operand; MAX_AXES]> {
        let mut sizes = SmallVec::new();
        for (axis, (size, &index)) in array.sizes.iter().zip(indices).enumerate() {
            let axis = Operand::constant(axis as i32);
            let size = match size.fixed() {
                Some(size) => Operand::constant(size as i32),
                None => self.value(Op::Dim, Type::I32, [id.into(), axis]),
            };
            self.emit(Op::Check, [], [id.into(), axis, index, size]);
            sizes.push(size);
        }
        sizes
    }

    /// A single function counts as a table of one.
    fn check_invoke(&mut self, id: ArrayId, table: &Array, index: Operand) {
        if table.sizes.is_empty() {
            let [axis, size] = [0, 1].map(Operand::constant);
            self.emit(Op::Check, [], [id.into(), axis, index, size]);
        } else {
            self.check_indices(id, table, &[index]);
        }
    }

    /// The row-major position of checked indices, as a `ty` and a constant offset. A constant last
    /// index can go into the offset, so that a vector's components share one position.
    fn position(
        &mut self,
        indices: &[Operand],
        sizes: &[Operand],
        ty: Type,
        split_offset: bool,
    ) -> (Operand, Operand) {
        let offset = indices
            .last()
            .and_then(|index| i32::try_from(index.scalar()?.as_integer()?).ok())
            .filter(|&offset| split_offset && offset >= 0);
        let mut position = None;
        for (axis, (&index, &size)) in indices.iter().zip(sizes).enumerate() {
            let is_offset = offset.is_some() && axis + 1 == indices.len();
            let index = (!is_offset).then(|| self.convert(index, ty));
            position = match position {
                None => index,
                Some(outer) => {
                    let size = self.convert(size, ty);
                    Some(match index {
                        Some(index) => self.value(Op::Fma, ty, [outer, size, index]),
                        None => self.value(Op::Mul, ty, [outer, size]),
                    })
                }
            };
        }
        (position.unwrap_or(Scalar::zero(ty).into()), Operand::constant(offset.unwrap_or(0)))
    }

    fn saturate(&mut self, value: Operand, array: &Array) -> Operand {
        let Some((least, greatest)) = array.element.narrow_range() else { return value };
        let value = self.value(Op::Max, Type::I32, [value, Operand::constant(least)]);
        self.value(Op::Min, Type::I32, [value, Operand::constant(greatest)])
    }
}
