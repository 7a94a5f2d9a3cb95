//! What an expression gives, and how it becomes the type that its user needs.

use gpuvm_kernel::{Scalar, Type};
use smallvec::{SmallVec, smallvec};

use super::Result;
use super::code::type_of;
use super::compiler::Compiler;
use super::open::OpenId;
use super::overflow::Wrapping;
use super::syntax::SourceRange;
use super::types::{Ty, widens};
use crate::Diagnostic;
use crate::program::Operand;

#[derive(Clone, Copy)]
pub struct Value {
    pub form: Form,
    pub site: SourceRange,
}

#[derive(Clone, Copy)]
pub enum Form {
    Scalar(Operand),
    /// A number whose type its context will choose.
    Open(OpenId),
    /// A vector, matrix, struct or `Rng`.
    Group(Ty, Lanes),
}

pub type Operands = SmallVec<[Operand; 4]>;

/// The scalars of a vector or struct, its *lanes*, as a range of [`Compiler::lanes`]. Keeping them
/// there lets a [`Value`] be small and `Copy`.
#[derive(Clone, Copy, Default)]
pub struct Lanes {
    start: u32,
    len: u32,
}

impl Lanes {
    pub fn len(self) -> usize {
        self.len as usize
    }

    pub fn slice(self, start: usize, len: usize) -> Self {
        Self { start: self.start + start as u32, len: len as u32 }
    }
}

impl Value {
    pub fn scalar(operand: Operand, site: SourceRange) -> Self {
        Self { form: Form::Scalar(operand), site }
    }
}

impl Compiler<'_> {
    pub fn keep(&mut self, operands: &[Operand]) -> Lanes {
        let start = self.lanes.len() as u32;
        self.lanes.extend_from_slice(operands);
        Lanes { start, len: operands.len() as u32 }
    }

    pub fn operands(&self, lanes: Lanes) -> Operands {
        Operands::from_slice(&self.lanes[lanes.start as usize..][..lanes.len()])
    }

    /// The value of type `ty` that has these lanes.
    pub fn assemble(&mut self, ty: Ty, lanes: &[Operand], site: SourceRange) -> Value {
        match ty {
            Ty::Scalar(_) => Value::scalar(lanes[0], site),
            _ => Value { form: Form::Group(ty, self.keep(lanes)), site },
        }
    }

    /// The type that `value` has with no context.
    pub fn natural_type(&self, value: Value) -> Ty {
        match value.form {
            Form::Scalar(operand) => Ty::Scalar(type_of(operand)),
            Form::Open(id) => Ty::Scalar(self.open(id).default),
            Form::Group(ty, _) => ty,
        }
    }

    /// The type of `value` as a message gives it.
    pub fn describe(&self, value: Value) -> String {
        match value.form {
            Form::Open(id) if self.open(id).default.is_float() => "a float".into(),
            Form::Open(_) => "an integer".into(),
            _ => format!("`{}`", self.type_name(self.natural_type(value))),
        }
    }

    /// The lanes of `value` as a `ty`, where that needs no cast.
    pub fn coerce(&mut self, value: Value, ty: Ty) -> Result<Operands> {
        match (value.form, ty) {
            (_, Ty::Scalar(ty)) => Ok(smallvec![self.coerce_scalar(value, ty)?]),
            (Form::Group(found, lanes), _) if found == ty => Ok(self.operands(lanes)),
            (Form::Group(Ty::Vector(from, len), lanes), _)
                if from.is_integer() && ty == Ty::Vector(Type::F32, len) =>
            {
                Ok(self
                    .operands(lanes)
                    .iter()
                    .map(|&lane| self.code.convert(lane, Type::F32))
                    .collect())
            }
            _ => self.mismatch(value, ty),
        }
    }

    /// As [`coerce`](Self::coerce), but a scalar spreads over a vector or a matrix.
    pub fn spread(&mut self, value: Value, ty: Ty) -> Result<Operands> {
        match (value.form, ty) {
            (Form::Scalar(_) | Form::Open(_), Ty::Vector(..) | Ty::Matrix(_)) => {
                let types = self.lane_types(ty);
                Ok(smallvec![self.coerce_scalar(value, types[0])?; types.len()])
            }
            _ => self.coerce(value, ty),
        }
    }

    pub fn coerce_scalar(&mut self, value: Value, ty: Type) -> Result<Operand> {
        match value.form {
            Form::Scalar(operand) if widens(type_of(operand), ty) => {
                Ok(self.code.convert(operand, ty))
            }
            Form::Scalar(operand) if self.is_bool(value) && self.is_formula() => {
                Ok(self.code.convert(operand, ty))
            }
            Form::Scalar(operand) if let Some(converted) = self.formula_argument(operand, ty) => {
                Ok(converted)
            }
            Form::Open(id) if self.open(id).can_be(ty) => self.settle(id, ty, value.site),
            _ => self.mismatch(value, Ty::Scalar(ty)),
        }
    }

    /// The lanes of `value` in its natural type.
    pub fn settled(&mut self, value: Value) -> Result<Operands> {
        self.coerce(value, self.natural_type(value))
    }

    /// `value`, which serves as `purpose`, in any integer type.
    pub fn integer(&mut self, value: Value, purpose: &str) -> Result<Operand> {
        match self.natural_type(value) {
            Ty::Scalar(ty) if ty.is_integer() => self.coerce_scalar(value, ty),
            _ => {
                let message = format!("{purpose} must be an integer, not {}", self.describe(value));
                let help = self.conversion_advice(value, Ty::Scalar(self.defaults.integer));
                Err(self
                    .report(Diagnostic { help, ..Diagnostic::error(value.site.span(), message) }))
            }
        }
    }

    /// `ty(value)`.
    pub fn cast(&mut self, value: Value, ty: Type) -> Result<Operand> {
        let value = self.allow_wrapping(value, Wrapping::Cast);
        let operand = match value.form {
            Form::Scalar(operand) => operand,
            Form::Open(id) => self.settle(id, self.open(id).type_under_cast(ty), value.site)?,
            Form::Group(..) => {
                let message = format!("{} cannot be cast to `{ty}`", self.describe(value));
                return self.fail_with(value.site, message, "cast one of its parts, such as `.x`");
            }
        };
        let result = self.code.convert(operand, ty);
        self.lint_narrowing(operand, result, value.site);
        Ok(result)
    }

    /// The value of an integer that is known already.
    pub fn known_integer(&self, value: Value) -> Option<i128> {
        match value.form {
            Form::Scalar(operand) => operand.scalar(),
            Form::Open(id) => self.open(id).constant().and_then(|it| it.get(Type::I64)),
            Form::Group(..) => None,
        }
        .and_then(Scalar::as_integer)
    }

    fn mismatch<T>(&mut self, value: Value, ty: Ty) -> Result<T> {
        let message = format!("expected `{}`, found {}", self.type_name(ty), self.describe(value));
        let help = self.conversion_advice(value, ty);
        Err(self.report(Diagnostic { help, ..Diagnostic::error(value.site.span(), message) }))
    }

    fn conversion_advice(&self, value: Value, ty: Ty) -> Option<String> {
        let (text, name) = (self.quote(value.site), self.type_name(ty));
        Some(match (self.natural_type(value), ty) {
            (Ty::Scalar(_), Ty::Scalar(Type::Bool)) => format!("compare it: `{text} != 0`"),
            (Ty::Scalar(from), Ty::Scalar(to))
                if from.is_float() && to.is_integer() && text.replace("//", "").contains('/') =>
            {
                format!("`/` gives a float; divide with `//`, or cast: `{name}({text})`")
            }
            (Ty::Scalar(_), Ty::Scalar(_)) => format!("cast it: `{name}({text})`"),
            (Ty::Scalar(_), Ty::Vector(..)) => format!("spread it: `{name}({text})`"),
            (Ty::Vector(Type::Bool, _), Ty::Scalar(Type::Bool)) => {
                format!("write `all({text})` or `any({text})`")
            }
            (Ty::Vector(_, from), Ty::Vector(_, to)) if from == to => {
                format!("cast it: `{name}({text})`")
            }
            (Ty::Vector(..), Ty::Scalar(_)) => "pick a component, such as `.x`".into(),
            (Ty::Vector(_, from), Ty::Vector(_, to)) if from > to => {
                format!("pick the components, such as `.{}`", &"xyzw"[..to.into()])
            }
            (Ty::Vector(_, from), Ty::Vector(_, to)) => {
                format!("add the rest: `{name}({text}{})`", ", 0.0".repeat((to - from).into()))
            }
            _ => return None,
        })
    }
}
