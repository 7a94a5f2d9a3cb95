//! The built-ins that make vectors or work across their components.

use gpuvm_kernel::{Op, Type};
use smallvec::{SmallVec, smallvec};

use super::Result;
use super::arithmetic::Rule;
use super::code::{type_of, whole};
use super::compiler::Compiler;
use super::lvalue::{Lvalue, View};
use super::syntax::{ExprId, Name, SourceRange};
use super::types::Ty;
use super::value::{Form, Operands, Value};
use crate::Diagnostic;
use crate::program::Operand;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Geometry {
    Dot,
    Cross,
    Length,
    Normalize,
    Reflect,
}

impl<'s> Compiler<'s> {
    /// `vec3(x)`, `vec3(x, y, z)` or `vec3(v.xy, z)`.
    pub fn vector(&mut self, len: u8, args: &[ExprId], site: SourceRange) -> Result<Value> {
        let mut lanes = Operands::new();
        for &arg in args {
            let value = self.expression(arg)?;
            match value.form {
                Form::Group(Ty::Vector(_), parts) => lanes.extend(self.operands(parts)),
                _ => lanes.push(self.coerce_scalar(value, Type::F32)?),
            }
        }
        match lanes.len() {
            1 => lanes = smallvec![lanes[0]; len.into()],
            found if found == len.into() => {}
            found => {
                let message = format!("`vec{len}` takes 1 or {len} components, not {found}");
                let help = (args.len() == 1 && found > len.into())
                    .then(|| format!("to shorten it, add `.{}`", &"xyzw"[..len.into()]));
                return Err(
                    self.report(Diagnostic { help, ..Diagnostic::error(site.span(), message) })
                );
            }
        }
        Ok(self.assemble(Ty::Vector(len), &lanes, site))
    }

    pub fn geometry(
        &mut self,
        function: Geometry,
        name: Name<'s>,
        args: &[ExprId],
        site: SourceRange,
    ) -> Result<Value> {
        let arity = if matches!(function, Geometry::Length | Geometry::Normalize) { 1 } else { 2 };
        if args.len() != arity {
            return Err(self.report(Self::wrong_count(name.text, arity, args.len(), site)));
        }
        let first = self.expression(args[0])?;
        let second = if arity == 2 { self.expression(args[1])? } else { first };
        self.measure(function, name, [first, second], site)
    }

    fn measure(
        &mut self,
        function: Geometry,
        name: Name<'s>,
        [a, b]: [Value; 2],
        site: SourceRange,
    ) -> Result<Value> {
        let ty = match self.natural_type(a) {
            _ if function == Geometry::Cross => Ty::Vector(3),
            ty @ Ty::Vector(_) => ty,
            _ => {
                return self.fail(
                    a.site,
                    format!("`{}` takes a vector, not {}", name.text, self.describe(a)),
                );
            }
        };
        let (a, b) = (self.coerce(a, ty)?, self.coerce(b, ty)?);
        let lanes: Operands = match function {
            Geometry::Dot => return Ok(Value::scalar(self.dot(&a, &b), site)),
            Geometry::Length => return Ok(Value::scalar(self.length(&a), site)),
            Geometry::Normalize => {
                let length = self.length(&a);
                a.iter().map(|&lane| self.code.op(Op::Div, [lane, length])).collect()
            }
            Geometry::Cross => {
                let minor = |(i, j): (usize, usize)| {
                    let products =
                        [[a[i], b[j]], [a[j], b[i]]].map(|pair| self.code.op(Op::Mul, pair));
                    self.code.op(Op::Sub, products)
                };
                [(1, 2), (2, 0), (0, 1)].into_iter().map(minor).collect()
            }
            Geometry::Reflect => {
                let dot = self.dot(&a, &b);
                let twice = self.code.op(Op::Add, [dot, dot]);
                let reflect = |(&incident, &normal)| {
                    let along = self.code.op(Op::Mul, [twice, normal]);
                    self.code.op(Op::Sub, [incident, along])
                };
                a.iter().zip(&b).map(reflect).collect()
            }
        };
        Ok(self.assemble(ty, &lanes, site))
    }

    fn dot(&mut self, a: &[Operand], b: &[Operand]) -> Operand {
        let first = self.code.op(Op::Mul, [a[0], b[0]]);
        a.iter().zip(b).skip(1).fold(first, |sum, (&a, &b)| {
            let product = self.code.op(Op::Mul, [a, b]);
            self.code.op(Op::Add, [sum, product])
        })
    }

    fn length(&mut self, vector: &[Operand]) -> Operand {
        let square = self.dot(vector, vector);
        self.code.op(Op::Sqrt, [square])
    }

    /// `sample(image, uv)`, where `uv.x` runs along a row.
    pub fn sample(&mut self, name: Name<'s>, args: &[ExprId], site: SourceRange) -> Result<Value> {
        let [image, uv] = self.exactly(name, args, site)?;
        let (place, view) = self.any_array(image)?;
        let ty = match (place.ty, view.rank) {
            (Ty::Scalar(ty), 2) if ty.is_integer() => Ty::Scalar(Type::F32),
            (Ty::Scalar(Type::F32 | Type::F64) | Ty::Vector(_), 2) => place.ty,
            _ => {
                let found = self.array_type_name(self.stored_of(place, view), view.rank);
                let message =
                    format!("`sample` takes numbers or vectors along two axes, not `{found}`");
                return self.fail(self.tree[image].site, message);
            }
        };
        let uv = self.expression(uv)?;
        let uv = self.coerce(uv, Ty::Vector(2))?;
        let lanes = self.bilinear(place, view, &uv, ty, site)?;
        Ok(self.assemble(ty, &lanes, site))
    }

    fn bilinear(
        &mut self,
        image: Lvalue,
        view: View,
        uv: &[Operand],
        ty: Ty,
        site: SourceRange,
    ) -> Result<Operands> {
        let (rows, down) = self.neighbours(view, 0, uv[1]);
        let (columns, across) = self.neighbours(view, 1, uv[0]);
        let mut lines = SmallVec::<[Operands; 2]>::new();
        for row in rows {
            let row = self.index(image, Value::scalar(row, site), site)?;
            let mut texel = |column| {
                let place = self.index(row, Value::scalar(column, site), site)?;
                let value = self.read(place, site)?;
                self.coerce(value, ty)
            };
            let (left, right) = (texel(columns[0])?, texel(columns[1])?);
            lines.push(self.blend(&left, &right, across));
        }
        Ok(self.blend(&lines[0], &lines[1], down))
    }

    /// The texels on each side of `coordinate` along `axis`, and the weight of the second.
    fn neighbours(
        &mut self,
        view: View,
        axis: u32,
        coordinate: Operand,
    ) -> ([Operand; 2], Operand) {
        let size = self.size(view.first, view.indices.len() as u32 + axis);
        let (code, one) = (&mut self.code, whole(Type::I32, 1));
        let (last, scale) = (code.op(Op::Sub, [size, one]), code.convert(size, Type::F32));
        let scaled = code.op(Op::Mul, [coordinate, scale]);
        let position = code.op(Op::Sub, [scaled, Operand::constant(0.5f32)]);
        let position = self.expand(Rule::Clamp, Type::F32, &[position, whole(Type::F32, 0), last]);
        let weight = self.expand(Rule::Fract, Type::F32, &[position]);
        // Rounding `last` to a float may have raised it, so the indices are bounded again.
        let first = self.expand(Rule::Op(Op::Min), Type::I32, &[position, last]);
        let next = self.code.op(Op::Add, [first, one]);
        ([first, self.code.op(Op::Min, [next, last])], weight)
    }

    fn blend(&mut self, a: &[Operand], b: &[Operand], weight: Operand) -> Operands {
        let ty = type_of(a[0]);
        a.iter().zip(b).map(|(&a, &b)| self.expand(Rule::Mix, ty, &[a, b, weight])).collect()
    }
}
