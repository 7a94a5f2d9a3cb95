//! Floating-point instructions.

use std::num::FpCategory;
use std::ops::{Add, Div, Mul, Neg, Sub};

use super::{Arithmetic, comparison};
use crate::opcode::Opcode;

pub trait Float:
    Copy
    + PartialOrd
    + Into<f64>
    + Add<Output = Self>
    + Sub<Output = Self>
    + Mul<Output = Self>
    + Div<Output = Self>
    + Neg<Output = Self>
{
    const SIGN: u64;
    /// The NaN that a GPU makes, which is not the host's.
    const NAN: u64;
    fn from_word(word: u64) -> Self;
    fn raw_word(self) -> u64;
    fn nearest(value: f64) -> Self;
    fn nearest_integer(value: i128) -> Self;
    fn step(self, up: bool) -> Self;
    fn fused(self, b: Self, c: Self) -> Self;
    fn category(self) -> FpCategory;

    /// A source, with a subnormal made zero if `flush` is set.
    fn read(word: u64, flush: bool) -> Self {
        let flushed = flush && Self::from_word(word).category() == FpCategory::Subnormal;
        Self::from_word(if flushed { word & Self::SIGN } else { word })
    }

    /// A result, likewise.
    fn written(self, flush: bool) -> u64 {
        if self.is_nan() { Self::NAN } else { Self::read(self.raw_word(), flush).raw_word() }
    }

    fn is_nan(self) -> bool {
        self.category() == FpCategory::Nan
    }
}

macro_rules! float {
    ($float:ident, $word:ident, $nan:literal) => {
        impl Float for $float {
            const SIGN: u64 = 1 << ($word::BITS - 1);
            const NAN: u64 = $nan;
            fn from_word(word: u64) -> Self {
                Self::from_bits(word as $word)
            }
            fn raw_word(self) -> u64 {
                self.to_bits().into()
            }
            fn nearest(value: f64) -> Self {
                value as Self
            }
            fn nearest_integer(value: i128) -> Self {
                value as Self
            }
            fn step(self, up: bool) -> Self {
                if up { self.next_up() } else { self.next_down() }
            }
            fn fused(self, b: Self, c: Self) -> Self {
                self.mul_add(b, c)
            }
            fn category(self) -> FpCategory {
                self.classify()
            }
        }
    };
}
float!(f32, u32, 0x7fff_ffff);
float!(f64, u64, 0xfff8_0000_0000_0000);

pub fn decode<F: Float>(opcode: &mut Opcode) -> Option<Arithmetic> {
    let flush = opcode.take("ftz");
    let rounding = opcode.take_any(&["rn", "approx", "full"]);
    macro_rules! float {
        (|$($source:ident),+| $body:expr) => {
            arithmetic!(|$($source),+| {
                $(let $source = F::read($source, flush);)+
                $body.written(flush)
            })
        };
    }
    // Rounding a square root twice, through `f64`, does no harm.
    let through_f64 = |function: fn(f64) -> f64| float!(|a| F::nearest(function(a.into())));

    Some(match (opcode.name, rounding) {
        ("add", None | Some("rn")) => float!(|a, b| a + b),
        ("sub", None | Some("rn")) => float!(|a, b| a - b),
        ("mul", None | Some("rn")) => float!(|a, b| a * b),
        ("fma" | "mad", Some("rn")) => float!(|a, b, c| a.fused(b, c)),
        ("div", Some("rn" | "full")) => float!(|a, b| a / b),
        // The reciprocal of a huge divisor is lost.
        ("div", Some("approx")) => float!(|a, b| match b.into() {
            huge if huge.abs() > 2f64.powi(126) => a * F::nearest(0f64.copysign(huge)),
            _ => a / b,
        }),
        ("rcp", Some("rn" | "approx")) => float!(|a| F::nearest(1.0) / a),
        ("sqrt", Some("rn" | "approx")) => through_f64(f64::sqrt),
        ("rsqrt", Some("approx")) => through_f64(|a| a.sqrt().recip()),
        ("sin", Some("approx")) => through_f64(f64::sin),
        ("cos", Some("approx")) => through_f64(f64::cos),
        ("tanh", Some("approx")) => through_f64(f64::tanh),
        ("ex2", Some("approx")) => through_f64(f64::exp2),
        ("lg2", Some("approx")) => through_f64(f64::log2),
        ("neg", None) => float!(|a| -a),
        ("abs", None) => through_f64(f64::abs),
        ("copysign", None) => arithmetic!(|sign, size| sign & F::SIGN | size & !F::SIGN),
        ("min" | "max", None) => {
            let (least, pass_nan) = (opcode.name == "min", opcode.take("NaN"));
            float!(|a, b| match (a.is_nan(), b.is_nan()) {
                (false, false) if a.into().total_cmp(&b.into()).is_lt() == least => a,
                (false, false) => b,
                (a_is_nan, _) if a_is_nan == pass_nan => a,
                _ => b,
            })
        }
        ("setp", None) => {
            let (ordered, unordered) = opcode.take_with(|name| match name {
                "num" => Some(([true; 3], false)),
                "nan" => Some(([false; 3], true)),
                _ => Some((comparison(name.trim_end_matches('u'))?, name.ends_with('u'))),
            })?;
            arithmetic!(|a, b| {
                let order = F::read(a, flush).partial_cmp(&F::read(b, flush));
                order.map_or(unordered, |order| ordered[(order as isize + 1) as usize]).into()
            })
        }
        ("testp", None) => {
            use FpCategory::*;
            let categories: &[_] = opcode.take_with(|name| match name {
                "finite" => Some(&[Zero, Subnormal, Normal][..]),
                "infinite" => Some(&[Infinite]),
                "number" => Some(&[Zero, Subnormal, Normal, Infinite]),
                "notanumber" => Some(&[Nan]),
                "normal" => Some(&[Zero, Normal]),
                "subnormal" => Some(&[Subnormal]),
                _ => None,
            })?;
            arithmetic!(|a| categories.contains(&F::from_word(a).category()).into())
        }
        _ => return None,
    })
}
