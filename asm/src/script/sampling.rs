//! `sample`: bilinear interpolation in an image.

use gpuvm_kernel::{Op, Type};
use smallvec::SmallVec;

use super::Result;
use super::arithmetic::Rule;
use super::code::{type_of, whole};
use super::compiler::Compiler;
use super::lvalue::{Lvalue, View};
use super::syntax::{ExprId, Name, SourceRange};
use super::types::Ty;
use super::value::{Operands, Value};
use crate::program::Operand;

impl<'s> Compiler<'s> {
    /// `sample(image, uv)` or `sample(image, uv, wrap = true)`, where `uv.x` runs along a row.
    pub fn sample(&mut self, name: Name<'s>, args: &[ExprId], site: SourceRange) -> Result<Value> {
        let (args, wrap) = self.split_named(args, "wrap");
        let [image, uv] = self.exactly(name, args, site)?;
        let (image, view, ty) = self.image(image)?;
        let uv = self.expression(uv)?;
        let uv = self.coerce(uv, Ty::Vector(Type::F32, 2))?;
        let wraps = wrap.map_or(Ok(Operand::constant(false)), |wrap| self.condition(wrap))?;

        let (rows, down) = self.neighbours(view, 0, uv[1], wraps);
        let (columns, across) = self.neighbours(view, 1, uv[0], wraps);
        let mut lines = SmallVec::<[Operands; 2]>::new();
        for row in rows {
            let row = self.index(image, Value::scalar(row, site), site)?;
            let (left, right) =
                (self.texel(row, columns[0], ty, site)?, self.texel(row, columns[1], ty, site)?);
            lines.push(self.blend(&left, &right, across));
        }
        let lanes = self.blend(&lines[0], &lines[1], down);
        Ok(self.assemble(ty, &lanes, site))
    }

    /// Also gives the type of a sample. A third axis holds channels, which make a vector.
    fn image(&mut self, id: ExprId) -> Result<(Lvalue, View, Ty)> {
        let (place, view) = self.any_array(id)?;
        let channels = self.program[view.first].sizes.last().and_then(|size| size.fixed());
        let ty = match (place.ty, view.rank, channels) {
            (Ty::Scalar(Type::F64), 2, _) => Some(place.ty),
            (Ty::Scalar(Type::Bool) | Ty::Vector(Type::Bool, _), ..) => None,
            (ty, 2, _) => ty.with_component(Type::F32),
            (Ty::Scalar(ty), 3, Some(len @ 2..=4)) if ty != Type::F64 => {
                Some(Ty::Vector(Type::F32, len as u8))
            }
            _ => None,
        };
        let Some(ty) = ty else {
            let found = self.array_type_name(self.stored_of(place, view), view.rank);
            let message =
                format!("`sample` takes numbers or vectors along two axes, not `{found}`");
            let help = "a third axis may hold 2, 3 or 4 channels, as in `u8[h, w, 3]`";
            return self.fail_with(self.tree[id].site, message, help);
        };
        Ok((place, view, ty))
    }

    fn texel(
        &mut self,
        row: Lvalue,
        column: Operand,
        ty: Ty,
        site: SourceRange,
    ) -> Result<Operands> {
        let mut place = self.index(row, Value::scalar(column, site), site)?;
        if let (Some(view), Ty::Scalar(component), Ty::Vector(_, len)) =
            (place.array(), place.ty, ty)
        {
            place = Lvalue::in_memory(Ty::Vector(component, len), View { rank: 0, ..view });
        }
        let value = self.read(place, site)?;
        self.coerce(value, ty)
    }

    /// The texels on each side of `coordinate` along `axis`, and the weight of the second.
    fn neighbours(
        &mut self,
        view: View,
        axis: u32,
        coordinate: Operand,
        wraps: Operand,
    ) -> ([Operand; 2], Operand) {
        let size = self.size(view.first, view.indices.len() as u32 + axis);
        let [zero, one] = [0, 1].map(|it| whole(Type::I32, it));
        let (last, scale) =
            (self.code.op(Op::Sub, [size, one]), self.code.convert(size, Type::F32));
        let position = |this: &mut Self, coordinate| {
            let scaled = this.code.op(Op::Mul, [coordinate, scale]);
            this.code.op(Op::Sub, [scaled, Operand::constant(0.5f32)])
        };
        let clamped = position(self, coordinate);
        let clamped = self.expand(Rule::Clamp, Type::F32, &[clamped, whole(Type::F32, 0), last]);
        let repeated = self.expand(Rule::Fract, Type::F32, &[coordinate]);
        let repeated = position(self, repeated);
        let position = self.code.op(Op::Select, [wraps, repeated, clamped]);

        let weight = self.expand(Rule::Fract, Type::F32, &[position]);
        let floor = self.code.op(Op::Floor, [position]);
        // Rounding `last` to a float may have raised it, so the index is bounded again.
        let first = self.expand(Rule::Op(Op::Min), Type::I32, &[floor, last]);
        let second = self.code.op(Op::Add, [first, one]);
        let is_before = self.code.op(Op::Lt, [first, zero]);
        let is_before = self.code.op(Op::And, [wraps, is_before]);
        let is_after = self.code.op(Op::Lt, [last, second]);
        let is_after = self.code.op(Op::And, [wraps, is_after]);
        let second = self.code.op(Op::Min, [second, last]);
        let ends = [[is_before, last, first], [is_after, zero, second]];
        (ends.map(|operands| self.code.op(Op::Select, operands)), weight)
    }

    fn blend(&mut self, a: &[Operand], b: &[Operand], weight: Operand) -> Operands {
        let ty = type_of(a[0]);
        a.iter().zip(b).map(|(&a, &b)| self.expand(Rule::Mix, ty, &[a, b, weight])).collect()
    }
}
