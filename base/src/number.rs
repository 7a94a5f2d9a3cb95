//! Single values: reading, showing, and converting without loss.

use std::fmt;

use crate::Value;

/// Evaluates `$body` with `$T` standing for the Rust type of a [`DType`](crate::DType).
#[macro_export]
macro_rules! with_type {
    ($dtype:expr, $T:ident => $body:expr) => {
        $crate::with_type!($dtype, $T, $body,
            Bool bool I8 i8 U8 u8 I16 i16 U16 u16 I32 i32 U32 u32 I64 i64 U64 u64 F32 f32 F64 f64)
    };
    ($dtype:expr, $T:ident, $body:expr, $($name:ident $rust:ident)*) => {
        match $dtype {
            $($crate::DType::$name => {
                type $T = $rust;
                $body
            })*
            _ => unreachable!("every type is listed"),
        }
    };
}

/// A value of any element type.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Number {
    Bool(bool),
    Integer(i128),
    F32(f32),
    F64(f64),
}

impl Number {
    #[inline]
    pub fn to_f64(self) -> f64 {
        match self {
            Self::Bool(value) => u8::from(value).into(),
            Self::Integer(value) => value as f64,
            Self::F32(value) => value.into(),
            Self::F64(value) => value,
        }
    }

    #[inline]
    fn to_integer(self) -> Option<i128> {
        match self {
            Self::Integer(value) => Some(value),
            // The cast saturates, and no element type reaches as far as that.
            _ => {
                Some(self.to_f64()).filter(|value| value.fract() == 0.0).map(|value| value as i128)
            }
        }
    }
}

/// A float gets the fewest digits that read back as the same value.
impl fmt::Display for Number {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Bool(value) => value.fmt(f),
            Self::Integer(value) => value.fmt(f),
            _ if self.to_f64().is_nan() => f.pad("nan"),
            Self::F32(value) => fmt::Debug::fmt(value, f),
            Self::F64(value) => fmt::Debug::fmt(value, f),
        }
    }
}

/// An element type. A float type takes the nearest value, and any other only the very same.
pub trait Numeric: Value + Default {
    fn number(self) -> Number;
    fn from_number(number: Number) -> Option<Self>;
    /// Reads decimal text directly: by way of `f64`, it could be rounded twice.
    fn parse(text: &str) -> Option<Self>;
}

macro_rules! integers {
    ($($rust:ty)*) => {$(
        impl Numeric for $rust {
            #[inline]
            fn number(self) -> Number {
                Number::Integer(self.into())
            }

            #[inline]
            fn from_number(number: Number) -> Option<Self> {
                number.to_integer()?.try_into().ok()
            }

            fn parse(text: &str) -> Option<Self> {
                text.parse().ok().or_else(|| whole(text)?.try_into().ok())
            }
        }
    )*};
}

macro_rules! floats {
    ($($rust:ident $name:ident)*) => {$(
        impl Numeric for $rust {
            #[inline]
            fn number(self) -> Number {
                Number::$name(self)
            }

            #[inline]
            fn from_number(number: Number) -> Option<Self> {
                Some(match number {
                    Number::Integer(value) => value as Self,
                    _ => number.to_f64() as Self,
                })
            }

            fn parse(text: &str) -> Option<Self> {
                text.parse().ok()
            }
        }
    )*};
}

integers!(i8 u8 i16 u16 i32 u32 i64 u64);
floats!(f32 F32 f64 F64);

impl Numeric for bool {
    fn number(self) -> Number {
        Number::Bool(self)
    }

    fn from_number(number: Number) -> Option<Self> {
        number.to_integer()?.try_into().ok()
    }

    fn parse(text: &str) -> Option<Self> {
        whole(text)?.try_into().ok()
    }
}

/// `true` or `false`, in any letter case.
pub fn truth(text: &str) -> Option<bool> {
    let spells = |word| text.eq_ignore_ascii_case(word);
    if spells("true") { Some(true) } else { spells("false").then_some(false) }
}

/// The value of decimal text such as `12.0` or `5.4e2`, if it is exactly a whole number.
fn whole(text: &str) -> Option<i128> {
    text.parse::<f64>().ok()?;
    let (mantissa, exponent) = text.split_once(['e', 'E']).unwrap_or((text, "0"));
    let (before, after) = mantissa.split_once('.').unwrap_or((mantissa, ""));
    let digits = format!("{before}{after}");
    let significant = digits.trim_end_matches('0');
    if matches!(significant, "" | "+" | "-") {
        return Some(0);
    }
    let zeros = (digits.len() - significant.len()) as i64 - after.len() as i64;
    let power = u32::try_from(zeros.checked_add(exponent.parse().ok()?)?).ok()?;
    significant.parse::<i128>().ok()?.checked_mul(10i128.checked_pow(power)?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn integers_take_only_exact_text() {
        assert_eq!(i32::parse("5.40E+02"), Some(540));
        assert_eq!(i32::parse("-1200e-2"), Some(-12));
        assert_eq!(u8::parse("-0.0"), Some(0));
        assert_eq!(i64::parse("9007199254740993.0"), Some(9_007_199_254_740_993));
        for text in ["1.5", "1.00000000000000000001", "1e-400", "1e400", "256", "-1", "inf", ""] {
            assert_eq!(u8::parse(text), None, "{text}");
        }
    }

    #[test]
    fn integers_take_only_exact_numbers() {
        assert_eq!(i64::from_number(Number::F64(-(2f64.powi(63)))), Some(i64::MIN));
        for value in [2f64.powi(63), 0.5, 1e300, f64::INFINITY, f64::NAN] {
            assert_eq!(i64::from_number(Number::F64(value)), None, "{value}");
        }
        assert_eq!(bool::from_number(Number::Integer(2)), None);
    }

    #[test]
    fn floats_are_rounded_once() {
        // Both of these come out one ulp off when they pass through `f64`.
        assert_eq!(f32::parse("7.038531e-26").map(f32::to_bits), Some(0x15ae_43fd));
        let above_a_tie = Number::Integer((1 << 60) + (1 << 36) + 1);
        assert_eq!(f32::from_number(above_a_tie), Some(((1u64 << 60) + (1 << 37)) as f32));
    }
}
