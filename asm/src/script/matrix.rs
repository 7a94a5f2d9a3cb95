//! Square matrices. Their lanes are their rows, one after another.

use gpuvm_kernel::{Op, Type};
use smallvec::SmallVec;

use super::Result;
use super::code::whole;
use super::compiler::Compiler;
use super::syntax::{ExprId, Name, SourceRange};
use super::types::Ty;
use super::value::{Operands, Value};
use crate::program::Operand;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum MatrixFunction {
    Transpose,
    Determinant,
    Inverse,
    Trace,
}

fn transposed(lanes: &[Operand], side: usize) -> Operands {
    (0..lanes.len()).map(|at| lanes[at % side * side + at / side]).collect()
}

impl<'s> Compiler<'s> {
    /// `mat2(a, b, c, d)` or `mat2(row, row)`; or for a diagonal one, `mat2(x)` or `mat2(vector)`.
    pub fn matrix(&mut self, side: u8, args: &[ExprId], site: SourceRange) -> Result<Value> {
        let (ty, row, side) = (Ty::Matrix(side), Ty::Vector(Type::F32, side), usize::from(side));
        let mut lanes = Operands::new();
        for &arg in args {
            let value = self.expression(arg)?;
            lanes.extend(match args.len() {
                1 if self.natural_type(value) == ty => self.coerce(value, ty)?,
                1 => self.spread(value, row)?,
                count if count == side => self.coerce(value, row)?,
                _ => self.coerce(value, Ty::Scalar(Type::F32))?,
            });
        }
        if lanes.len() == side {
            let lane =
                |at| if at % (side + 1) == 0 { lanes[at / side] } else { whole(Type::F32, 0) };
            lanes = (0..side * side).map(lane).collect();
        }
        if lanes.len() != side * side {
            let message =
                format!("`mat{side}` takes {} numbers, {side} rows, or its diagonal", side * side);
            return self.fail(site, message);
        }
        Ok(self.assemble(ty, &lanes, site))
    }

    /// `left @ right`. A vector is a row on the left, and a column on the right.
    pub fn product(&mut self, left: Value, right: Value, site: SourceRange) -> Result<Value> {
        if let ty @ Ty::Vector(component, _) = self.natural_type(left)
            && component.is_integer()
            && self.natural_type(right) == ty
        {
            let (left, right) = (self.coerce(left, ty)?, self.coerce(right, ty)?);
            return Ok(Value::scalar(self.dot(&left, &right), site));
        }
        let (side, types) = match [left, right]
            .map(|it| self.natural_type(it).with_component(Type::F32))
        {
            [Some(a), Some(b)]
                if let (Some(&side), true) =
                    (a.axes().first(), a.axes().first() == b.axes().first()) =>
            {
                (side as usize, [a, b])
            }
            _ => {
                let found = format!("{} and {}", self.describe(left), self.describe(right));
                return self
                    .fail(site, format!("`@` takes matrices or vectors of one size, not {found}"));
            }
        };
        let (rows, mut columns) = (self.coerce(left, types[0])?, self.coerce(right, types[1])?);
        if columns.len() > side {
            columns = transposed(&columns, side);
        }
        let mut lanes = Operands::new();
        for row in rows.chunks(side) {
            lanes.extend(columns.chunks(side).map(|column| self.dot(row, column)));
        }
        let ty = match lanes.len() {
            1 => Ty::Scalar(Type::F32),
            len if len == side => Ty::Vector(Type::F32, side as u8),
            _ => types[0],
        };
        Ok(self.assemble(ty, &lanes, site))
    }

    pub fn matrix_function(
        &mut self,
        function: MatrixFunction,
        name: Name<'s>,
        args: &[ExprId],
        site: SourceRange,
    ) -> Result<Value> {
        let value = self.only_value(name, args, site)?;
        let ty @ Ty::Matrix(side) = self.natural_type(value) else {
            let message = format!("`{}` takes a matrix, not {}", name.text, self.describe(value));
            return self.fail(value.site, message);
        };
        let (lanes, side) = (self.settled(value)?, usize::from(side));
        let lanes = match function {
            MatrixFunction::Transpose => transposed(&lanes, side),
            MatrixFunction::Determinant => {
                return Ok(Value::scalar(self.determinant(&lanes), site));
            }
            MatrixFunction::Trace => {
                let diagonal = lanes.iter().copied().step_by(side + 1);
                let sum = diagonal.reduce(|a, b| self.code.op(Op::Add, [a, b]));
                return Ok(Value::scalar(sum.expect("it has rows"), site));
            }
            MatrixFunction::Inverse => {
                let determinant = self.determinant(&lanes);
                let entry = |at: usize| {
                    let cofactor = self.cofactor(&lanes, at % side, at / side);
                    self.code.op(Op::Div, [cofactor, determinant])
                };
                (0..lanes.len()).map(entry).collect()
            }
        };
        Ok(self.assemble(ty, &lanes, site))
    }

    /// By expansion along the first row. The optimiser merges the minors that come up again.
    fn determinant(&mut self, lanes: &[Operand]) -> Operand {
        if let [only] = *lanes {
            return only;
        }
        let side = lanes.len().isqrt();
        let cofactors: SmallVec<[Operand; 4]> =
            (0..side).map(|column| self.cofactor(lanes, 0, column)).collect();
        self.dot(&lanes[..side], &cofactors)
    }

    fn cofactor(&mut self, lanes: &[Operand], row: usize, column: usize) -> Operand {
        let side = lanes.len().isqrt();
        let kept = (0..lanes.len()).filter(|at| at / side != row && at % side != column);
        let minor = self.determinant(&kept.map(|at| lanes[at]).collect::<Operands>());
        if (row + column).is_multiple_of(2) { minor } else { self.code.op(Op::Neg, [minor]) }
    }
}
