//! What the algorithms need of a float type, and the small tools that they share.

use core::num::Wrapping;
use core::ops::{Add, BitAnd, BitOr, Div, Mul, Neg, Shl, Shr, Sub};

use super::coefficients::Coefficients;
use crate::ieee::Ieee;

pub trait Float:
    Ieee
    + Coefficients
    + PartialOrd
    + Neg<Output = Self>
    + Add<Output = Self>
    + Sub<Output = Self>
    + Mul<Output = Self>
    + Div<Output = Self>
{
    /// The bit pattern, as an unsigned integer that wraps.
    type Word: Copy
        + Ord
        + Add<Output = Self::Word>
        + Sub<Output = Self::Word>
        + BitAnd<Output = Self::Word>
        + BitOr<Output = Self::Word>
        + Shl<usize, Output = Self::Word>
        + Shr<usize, Output = Self::Word>;

    const WIDTH: usize = 8 * size_of::<Self>();
    const IS_SINGLE: bool = Self::WIDTH == 32;
    /// The number of bits below the exponent field.
    const FRACTION_BITS: usize;
    /// The exponent field of 1.
    const BIAS: f64;
    const ZERO: Self;
    const HALF: Self;
    const ONE: Self;
    const TWO: Self;
    const MIN_POSITIVE: Self;
    const MAX: Self;
    const INFINITY: Self;

    /// The nearest value to `constant`.
    fn of(constant: f64) -> Self;
    fn widen(self) -> f64;
    fn word(self) -> Self::Word;
    fn from_word(word: Self::Word) -> Self;
    fn abs(self) -> Self;
    fn copysign(self, sign: Self) -> Self;
    fn is_sign_negative(self) -> bool;

    /// `2^exponent`, for a constant below 128.
    #[inline(always)]
    fn two_to(exponent: usize) -> Self {
        Self::of((1u128 << exponent) as f64)
    }

    /// `1 / self`, for a normal power of two whose inverse is normal too.
    #[inline(always)]
    fn inverse_power(self) -> Self {
        Self::from_word((Self::ONE.word() << 1) - self.word())
    }

    /// The lesser of `self` and a nonzero `bound`; NaN stays NaN. Both forms mean the same, and
    /// each is one instruction where it is used.
    #[inline(always)]
    fn at_most(self, bound: Self) -> Self {
        if cfg!(target_arch = "nvptx64") && Self::IS_SINGLE {
            self.least(bound)
        } else {
            select(self > bound, bound, self)
        }
    }

    /// The mirror image of [`Self::at_most`].
    #[inline(always)]
    fn at_least(self, bound: Self) -> Self {
        if cfg!(target_arch = "nvptx64") && Self::IS_SINGLE {
            self.greatest(bound)
        } else {
            select(self < bound, bound, self)
        }
    }

    #[inline(always)]
    fn within(self, bound: Self) -> Self {
        self.at_most(bound).at_least(-bound)
    }

    /// Whether the sign bit is clear and the value finite.
    #[inline(always)]
    fn is_unsigned_finite(self) -> bool {
        self.word() < Self::INFINITY.word()
    }

    /// The polynomial with these coefficients, lowest first, by Horner's rule.
    #[inline(always)]
    fn polynomial(self, coefficients: &[Self]) -> Self {
        let [lower @ .., highest] = coefficients else { return Self::ZERO };
        let (mut lower, mut sum) = (lower, *highest);
        while let [rest @ .., next] = lower {
            (lower, sum) = (rest, sum.fused(self, *next));
        }
        sum
    }
}

macro_rules! implement {
    ($float:ident, $word:ident) => {
        impl Float for $float {
            type Word = Wrapping<$word>;

            const FRACTION_BITS: usize = $float::MANTISSA_DIGITS as usize - 1;
            const BIAS: f64 = ($float::MAX_EXP - 1) as f64;
            const ZERO: Self = 0.0;
            const HALF: Self = 0.5;
            const ONE: Self = 1.0;
            const TWO: Self = 2.0;
            const MIN_POSITIVE: Self = $float::MIN_POSITIVE;
            const MAX: Self = $float::MAX;
            const INFINITY: Self = $float::INFINITY;

            #[inline(always)]
            fn of(constant: f64) -> Self {
                constant as Self
            }
            #[inline(always)]
            fn widen(self) -> f64 {
                self.into()
            }
            #[inline(always)]
            fn word(self) -> Self::Word {
                Wrapping(self.to_bits())
            }
            #[inline(always)]
            fn from_word(word: Self::Word) -> Self {
                Self::from_bits(word.0)
            }
            #[inline(always)]
            fn abs(self) -> Self {
                $float::abs(self)
            }
            #[inline(always)]
            fn copysign(self, sign: Self) -> Self {
                $float::copysign(self, sign)
            }
            #[inline(always)]
            fn is_sign_negative(self) -> bool {
                $float::is_sign_negative(self)
            }
        }
    };
}

implement!(f32, u32);
implement!(f64, u64);

/// A choice between values that are both computed already, so that it needs no branch.
#[inline(always)]
pub fn select<F: Float>(condition: bool, then: F, otherwise: F) -> F {
    core::hint::select_unpredictable(condition, then, otherwise)
}

/// A whole number `k`, held as the float `offset + k`.
///
/// Floats the size of the offset are 1 apart. So adding it rounds to a whole number, and leaves
/// that number in the low bits, with no conversion to an integer type.
#[derive(Clone, Copy)]
pub struct Whole<F>(F);

impl<F: Float> Whole<F> {
    /// The offset includes the biases of both of [`Self::factors`].
    #[inline(always)]
    fn offset() -> F {
        F::of(1.5) * F::two_to(F::FRACTION_BITS) + F::of(2.0 * F::BIAS)
    }

    /// The whole number nearest to `x * factor`.
    #[inline(always)]
    pub fn nearest(x: F, factor: F) -> Self {
        Self(x.fused(factor, Self::offset()))
    }

    #[inline(always)]
    pub fn value(self) -> F {
        self.0 - Self::offset()
    }

    #[inline(always)]
    pub fn at_most(self, bound: f64) -> Self {
        Self(self.0.at_most(Self::offset() + F::of(bound)))
    }

    #[inline(always)]
    pub fn is_odd(self) -> bool {
        F::from_word(self.0.word() << (F::WIDTH - 1)).is_sign_negative()
    }

    /// `(-1)^k x`.
    #[inline(always)]
    pub fn alternate(self, x: F) -> F {
        negate_if_odd(x, self.0)
    }

    /// `2^k`, which must be a normal number.
    #[inline(always)]
    pub fn power_of_two(self) -> F {
        F::from_word((self.0.word() << F::FRACTION_BITS) - F::ONE.word())
    }

    /// Two normal numbers whose product is `2^k`, which itself may be far out of range.
    #[inline(always)]
    pub fn factors(self) -> (F, F) {
        let first = (self.0.word() << (F::FRACTION_BITS - 1)) & F::INFINITY.word();
        (F::from_word(first), F::from_word((self.0.word() << F::FRACTION_BITS) - first))
    }

    /// `2^k x` for an `x` near 1, which overflows and underflows with a single rounding.
    #[inline(always)]
    pub fn scale(self, x: F) -> F {
        let (first, second) = self.factors();
        x * first * second
    }
}

/// `-x` if the lowest bit of `parity` is set, and else `x`.
#[inline(always)]
pub fn negate_if_odd<F: Float>(x: F, parity: F) -> F {
    // A GPU shifts and adds in one instruction, and at the top bit adding is flipping.
    F::from_word(x.word() + (parity.word() << (F::WIDTH - 1)))
}
