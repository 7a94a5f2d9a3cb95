//! What the declarations and the prologue tell about arrays, and so about instructions that read.

use std::cell::OnceCell;

use gpuvm_kernel::{Op, Scalar};
use rustc_hash::FxHashMap;

use super::cells::Cell;
use super::interval::Interval;
use crate::program::{Array, ArrayId, Function, Instr, Operand, Role};

/// The operands of a `dim`: an array and an axis.
type Axis = [Operand; 2];

pub struct ArrayFacts<'a> {
    declarations: &'a [Array],
    /// For an axis whose `shape` gives it the size of another, that other.
    same_size: FxHashMap<Axis, Axis>,
    element_ranges: Vec<OnceCell<Interval>>,
}

pub fn axis(array: Operand, axis: usize) -> Axis {
    [array, Operand::constant(axis as i32)]
}

fn integer(operand: Operand) -> Option<i128> {
    operand.scalar()?.as_integer()
}

impl<'a> ArrayFacts<'a> {
    pub fn new(declarations: &'a [Array], functions: &[Function]) -> Self {
        let same_size = match functions {
            [_, .., main] => equal_axes(main.prologue()),
            _ => FxHashMap::default(),
        };
        Self { declarations, same_size, element_ranges: vec![OnceCell::new(); declarations.len()] }
    }

    /// Makes `dim`s that must be equal read the same axis. `code` runs after the prologue.
    pub fn unify_dims(&self, code: &mut [Instr]) {
        for instr in code.iter_mut().filter(|instr| instr.op == Op::Dim) {
            if let Some(other) = self.same_size.get(&instr.operands[..])
                && self.constant_result(instr).is_none()
            {
                instr.operands.copy_from_slice(other);
            }
        }
    }

    /// The result of a `dim` of a fixed axis, or of reading a constant at a constant place.
    pub fn constant_result(&self, instr: &Instr) -> Option<Scalar> {
        let array = &self[instr.array()?];
        if instr.op == Op::Dim {
            let size = array.sizes[integer(instr.operands[1])? as usize].fixed()?;
            return Some(Scalar::new(size as i32));
        }
        let values = array.values.as_ref().filter(|_| array.role == Role::Const)?;
        values.get(self.constant_position(instr)?).copied()
    }

    /// The flat position that a `load` or `read` names, if it is constant and inside the array.
    fn constant_position(&self, instr: &Instr) -> Option<usize> {
        let array = &self[instr.array()?];
        let position = match (instr.op, &instr.operands[1..]) {
            (Op::Read, &[index, offset]) => integer(index)? + integer(offset)?,
            (Op::Load, indices) => {
                indices.iter().zip(&array.sizes).try_fold(0i128, |position, (&index, size)| {
                    let (index, size) = (integer(index)?, i128::from(size.fixed()?));
                    position
                        .checked_mul(size)?
                        .checked_add((0..size).contains(&index).then_some(index)?)
                })?
            }
            _ => return None,
        };
        usize::try_from(position).ok().filter(|&at| Some(at as u64) < array.fixed_len())
    }

    /// Whether `instr` may run where it would not have: it needs no check, and has no effect.
    pub fn may_speculate(&self, instr: &Instr) -> bool {
        match (instr.op, instr.array()) {
            (Op::Load | Op::Read, Some(id)) => {
                // Other arrays may be on a device, and so out of reach of code outside a stage.
                let is_near = matches!(self[id].role, Role::Param | Role::Const | Role::Private);
                (is_near || self[id].sizes.is_empty()) && self.constant_position(instr).is_some()
            }
            (op, _) => op == Op::Dim || op.is_operation(),
        }
    }

    /// Whether `instr` neither traps nor does anything but give a result.
    pub fn is_pure(&self, instr: &Instr) -> bool {
        instr.op.is_operation() || instr.op == Op::Read || self.may_speculate(instr)
    }

    /// The cells that stand for an array's elements, unless those never change.
    pub fn cells(&self, id: ArrayId) -> Option<[Cell; 2]> {
        self[id].role.is_writable().then_some([Cell::Array(id), Cell::Memory])
    }

    /// The cells, other than registers, on which the result of a pure instruction depends.
    pub fn cells_read_by(&self, instr: &Instr) -> impl Iterator<Item = Cell> + use<> {
        let array = matches!(instr.op, Op::Load | Op::Read).then(|| instr.array()).flatten();
        array.and_then(|id| self.cells(id)).into_iter().flatten()
    }

    /// Bounds on the elements of an array of integers.
    pub fn element_range(&self, id: ArrayId) -> Interval {
        let array = &self[id];
        *self.element_ranges[id.0 as usize].get_or_init(|| {
            let table = array.values.iter().filter(|_| array.role == Role::Const).flatten();
            let narrow = array.element.narrow_range();
            (table.map(|&value| Interval::of_constant(value)).reduce(Interval::hull))
                .or(narrow.map(|(low, high)| Interval::new(low.into(), high.into())))
                .unwrap_or(Interval::of_type(array.element.value_type()))
        })
    }
}

impl std::ops::Index<ArrayId> for ArrayFacts<'_> {
    type Output = Array;
    fn index(&self, id: ArrayId) -> &Array {
        &self.declarations[id.0 as usize]
    }
}

/// Follows the results of `dim`s through `main`'s prologue, which is straight-line code.
fn equal_axes(prologue: &[Instr]) -> FxHashMap<Axis, Axis> {
    let mut measured = FxHashMap::<Operand, Option<Axis>>::default();
    let mut same_size = FxHashMap::default();
    for instr in prologue {
        let result = match (instr.op, &instr.operands[..]) {
            (Op::Dim, &[array, axis]) => {
                Some(*same_size.get(&[array, axis]).unwrap_or(&[array, axis]))
            }
            (Op::Mov, [source]) => measured.get(source).copied().flatten(),
            (Op::Shape, [array, sizes @ ..]) => {
                for (index, size) in sizes.iter().enumerate() {
                    if let Some(&Some(other)) = measured.get(size) {
                        same_size.insert(axis(*array, index), other);
                    }
                }
                None
            }
            _ => None,
        };
        measured.extend(instr.results.iter().map(|&reg| (reg.into(), result)));
    }
    same_size
}
