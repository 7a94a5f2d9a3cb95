//! The built-ins that make vectors or work across their components.

use gpuvm_kernel::{Op, Type};
use smallvec::smallvec;

use super::Result;
use super::arithmetic::CommonType;
use super::code::whole;
use super::compiler::Compiler;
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
    Refract,
    Outer,
}

impl<'s> Compiler<'s> {
    /// `vec3(x)`, `vec3(x, y, z)` or `vec3(v.xy, z)`. It casts vectors, and for an `ivec` scalars too.
    pub fn vector(
        &mut self,
        component: Type,
        len: u8,
        args: &[ExprId],
        site: SourceRange,
    ) -> Result<Value> {
        let (ty, mut lanes) = (Ty::Vector(component, len), Operands::new());
        for &arg in args {
            let value = self.expression(arg)?;
            match value.form {
                Form::Group(Ty::Vector(..), parts) => lanes.extend(
                    self.operands(parts).iter().map(|&it| self.code.convert(it, component)),
                ),
                _ if component == Type::I32 => lanes.push(self.cast(value, component)?),
                _ => lanes.push(self.coerce_scalar(value, component)?),
            }
        }
        match lanes.len() {
            1 => lanes = smallvec![lanes[0]; len.into()],
            found if found == len.into() => {}
            found => {
                let message =
                    format!("`{}` takes 1 or {len} components, not {found}", self.type_name(ty));
                let help = (args.len() == 1 && found > len.into())
                    .then(|| format!("to shorten it, add `.{}`", &"xyzw"[..len.into()]));
                return Err(
                    self.report(Diagnostic { help, ..Diagnostic::error(site.span(), message) })
                );
            }
        }
        Ok(self.assemble(ty, &lanes, site))
    }

    pub fn geometry(
        &mut self,
        function: Geometry,
        name: Name<'s>,
        args: &[ExprId],
        site: SourceRange,
    ) -> Result<Value> {
        let arity = match function {
            Geometry::Length | Geometry::Normalize => 1,
            Geometry::Refract => 3,
            _ => 2,
        };
        if args.len() != arity {
            return Err(self.report(Self::wrong_count(name.text, arity, args.len(), site)));
        }
        let mut values = [self.expression(args[0])?; 3];
        for position in 1..arity {
            values[position] = self.expression(args[position])?;
        }
        self.measure(function, name, values, site)
    }

    fn measure(
        &mut self,
        function: Geometry,
        name: Name<'s>,
        [a, b, third]: [Value; 3],
        site: SourceRange,
    ) -> Result<Value> {
        let ty = match self.natural_type(a) {
            _ if function == Geometry::Cross => Ty::Vector(Type::F32, 3),
            ty @ Ty::Vector(Type::I32, _)
                if function == Geometry::Dot && self.natural_type(b) == ty =>
            {
                ty
            }
            Ty::Vector(_, len) => Ty::Vector(Type::F32, len),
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
            Geometry::Outer => {
                let pairs = a.iter().flat_map(|&a| b.iter().map(move |&b| [a, b]));
                let lanes: Operands = pairs.map(|pair| self.code.op(Op::Mul, pair)).collect();
                return Ok(self.assemble(Ty::Matrix(a.len() as u8), &lanes, site));
            }
            Geometry::Refract => {
                let ratio = self.coerce_scalar(third, Type::F32)?;
                self.refract(&a, &b, ratio)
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

    pub fn dot(&mut self, a: &[Operand], b: &[Operand]) -> Operand {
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

    /// `all(v)` or `any(v)`.
    pub fn quantify(
        &mut self,
        op: Op,
        name: Name<'s>,
        args: &[ExprId],
        site: SourceRange,
    ) -> Result<Value> {
        let value = self.only_value(name, args, site)?;
        let Ty::Vector(Type::Bool, _) = self.natural_type(value) else {
            let message =
                format!("`{}` takes a vector of `bool`s, not {}", name.text, self.describe(value));
            return self.fail_with(
                value.site,
                message,
                format!("write `{}(v > 0)`, for example", name.text),
            );
        };
        let result = self.settled(value)?.into_iter().reduce(|a, b| self.code.op(op, [a, b]));
        Ok(Value::scalar(result.expect("it has components"), site))
    }

    /// `where`, with a condition for each component.
    pub fn pick_components(
        &mut self,
        conditions: &[Operand],
        arms: [Value; 2],
        site: SourceRange,
    ) -> Result<Value> {
        let (common, len) = (self.common_type(&arms, site)?, conditions.len() as u8);
        let component = match common {
            CommonType::Open(ty) => {
                if ty.is_float() {
                    Type::F32
                } else {
                    Type::I32
                }
            }
            CommonType::Typed(ty) => ty.component().unwrap_or(Type::F32),
        };
        let floats = Ty::Vector(Type::F32, len);
        let ty = floats.with_component(component).unwrap_or(floats);
        let pairs = self.spread(arms[0], ty)?.into_iter().zip(self.spread(arms[1], ty)?);
        let pick = |(&condition, (a, b))| self.code.op(Op::Select, [condition, a, b]);
        let lanes: Operands = conditions.iter().zip(pairs).map(pick).collect();
        Ok(self.assemble(ty, &lanes, site))
    }

    /// As in GLSL: the zero vector where all the light is reflected.
    fn refract(&mut self, ray: &[Operand], normal: &[Operand], ratio: Operand) -> Operands {
        let (cosine, [zero, one]) = (self.dot(ray, normal), [0, 1].map(|it| whole(Type::F32, it)));
        let code = &mut self.code;
        let [square, ratio_squared] = [cosine, ratio].map(|it| code.op(Op::Mul, [it, it]));
        let sine_squared = code.op(Op::Sub, [one, square]);
        let bent = code.op(Op::Mul, [ratio_squared, sine_squared]);
        let left = code.op(Op::Sub, [one, bent]);
        let terms = [code.op(Op::Mul, [ratio, cosine]), code.op(Op::Sqrt, [left])];
        let (along, is_reflected) = (code.op(Op::Add, terms), code.op(Op::Lt, [left, zero]));
        let component = |(&ray, &normal)| {
            let terms = [[ratio, ray], [along, normal]].map(|pair| code.op(Op::Mul, pair));
            let refracted = code.op(Op::Sub, terms);
            code.op(Op::Select, [is_reflected, zero, refracted])
        };
        ray.iter().zip(normal).map(component).collect()
    }
}
