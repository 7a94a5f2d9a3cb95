//! Constants in text, read and written so that every bit survives.

use std::fmt;

use gpuvm_kernel::{Scalar, Type};

use super::Parsed;
use super::lexer::{Cursor, Token};
use crate::Diagnostic;
use crate::diagnostic::Span;

/// The bits that a bare `nan` stands for.
const NAN_F32: Scalar = Scalar { ty: Type::F32, bits: 0x7fc0_0000 };
const NAN_F64: Scalar = Scalar { ty: Type::F64, bits: 0x7ff8_0000_0000_0000 };

/// A constant as it is written. It keeps its digits until it has a type, so that it is rounded
/// once.
#[derive(Clone)]
pub(super) enum Literal {
    Typed(Scalar),
    Integer(i128),
    /// Text that [`str::parse`] takes.
    Float(String),
    /// With all of its bits, if they are given.
    Nan(Option<u64>),
}

impl Literal {
    /// Whether the next token starts a literal, and so is not a register's name.
    pub fn is_next(cursor: &Cursor) -> bool {
        matches!(cursor.token(), Token::Integer | Token::Float)
            || matches!(cursor.text(), "-" | "true" | "false" | "inf" | "nan")
            || Self::type_is_next(cursor)
    }

    fn type_is_next(cursor: &Cursor) -> bool {
        cursor.second_text() == "(" && Type::ALL.iter().any(|ty| ty.name() == cursor.text())
    }

    pub fn parse(cursor: &mut Cursor) -> Parsed<Self> {
        if !Self::type_is_next(cursor) {
            return Self::parse_bare(cursor);
        }
        let ty = cursor.ty()?;
        cursor.expect("(")?;
        let (first, bare) = (cursor.span(), Self::parse_bare(cursor)?);
        let span = cursor.span_from(&first);
        if !bare.can_be(ty) {
            return Err(Diagnostic::error(span, format!("this is not a value of type `{ty}`")));
        }
        cursor.expect(")")?;
        bare.value(Some(ty), span).map(Self::Typed)
    }

    fn parse_bare(cursor: &mut Cursor) -> Parsed<Self> {
        if let "true" | "false" = cursor.text() {
            return Ok(Self::Typed(Scalar::new(cursor.take() == "true")));
        }
        if cursor.eat("nan") {
            let bits = cursor.eat("(").then(|| unsigned(cursor)).transpose()?;
            if bits.is_some() {
                cursor.expect(")")?;
            }
            return Ok(Self::Nan(bits));
        }
        let sign = if cursor.eat("-") { "-" } else { "" };
        if cursor.token() == Token::Float || cursor.text() == "inf" {
            return Ok(Self::Float(format!("{sign}{}", cursor.take().replace('_', ""))));
        }
        let magnitude = i128::from(unsigned::<u64>(cursor)?);
        Ok(match (sign, magnitude) {
            ("", _) => Self::Integer(magnitude),
            // Only a float can keep this sign.
            (_, 0) => Self::Float("-0".into()),
            _ => Self::Integer(-magnitude),
        })
    }

    pub fn can_be(&self, ty: Type) -> bool {
        match self {
            Self::Typed(value) => value.ty == ty,
            Self::Integer(_) => ty != Type::Bool,
            Self::Float(_) | Self::Nan(_) => ty.is_float(),
        }
    }

    /// The type that it has where the context suggests none.
    pub fn default_type(&self) -> Type {
        match self {
            Self::Typed(value) => value.ty,
            Self::Integer(_) => Type::I32,
            Self::Float(_) | Self::Nan(_) => Type::F32,
        }
    }

    /// The value, of type `wanted` if it can be.
    pub fn value(&self, wanted: Option<Type>, span: Span) -> Parsed<Scalar> {
        let ty = wanted.filter(|&ty| self.can_be(ty)).unwrap_or(self.default_type());
        let value = match self {
            Self::Typed(value) => Some(*value),
            Self::Integer(integer) => Some(Scalar::from_integer(ty, *integer))
                .filter(|value| ty.is_float() || value.as_integer() == Some(*integer)),
            Self::Float(text) => match ty {
                Type::F32 => text.parse::<f32>().ok().map(Scalar::new),
                _ => text.parse::<f64>().ok().map(Scalar::new),
            }
            .filter(|value| text.ends_with("inf") || value.as_float().is_some_and(f64::is_finite)),
            Self::Nan(None) => Some(if ty == Type::F32 { NAN_F32 } else { NAN_F64 }),
            Self::Nan(Some(bits)) => {
                let value = Scalar { ty, bits: *bits };
                if !is_nan(value) || (ty == Type::F32 && u32::try_from(*bits).is_err()) {
                    let message = format!("these are not the bits of an `{ty}` NaN");
                    return Err(Diagnostic::error(span, message));
                }
                Some(value)
            }
        };
        value.ok_or_else(|| {
            let error = Diagnostic::error(span, format!("this number does not fit `{ty}`"));
            match ty {
                Type::I32 => error.with_help("give it a wider type, as in `i64(1)`"),
                _ => error,
            }
        })
    }
}

/// A whole number with no sign.
pub(super) fn unsigned<T: TryFrom<u64>>(cursor: &mut Cursor) -> Parsed<T> {
    if cursor.token() != Token::Integer {
        return Err(cursor.expected("a number"));
    }
    let (span, digits) = (cursor.span(), cursor.take().replace('_', ""));
    let number = match digits.strip_prefix("0x") {
        Some(hex) => u64::from_str_radix(hex, 16),
        None => digits.parse(),
    };
    let number = number.ok().and_then(|number| number.try_into().ok());
    number.ok_or_else(|| Diagnostic::error(span, "this number is too large"))
}

fn is_nan(value: Scalar) -> bool {
    value.as_float().is_some_and(f64::is_nan)
}

/// A constant as text, with its type unless that is the default or the one the context `implies`.
pub(super) fn show(value: Scalar, implies: Option<Type>) -> impl fmt::Display {
    let bare = fmt::from_fn(move |f| match value {
        NAN_F32 | NAN_F64 => f.write_str("nan"),
        _ if is_nan(value) => write!(f, "nan({:#x})", value.bits),
        _ => write!(f, "{value}"),
    });
    let is_plain = match implies {
        _ if value.ty == Type::Bool => true,
        Some(ty) => ty == value.ty,
        None => matches!(value.ty, Type::I32 | Type::F32),
    };
    fmt::from_fn(
        move |f| if is_plain { write!(f, "{bare}") } else { write!(f, "{}({bare})", value.ty) },
    )
}
