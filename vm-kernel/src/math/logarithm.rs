//! Logarithms. All write their argument as `2^k (1 + f)`, with `1 + f` from 0.707 to 1.414.

use super::float::{Float, select};

/// A positive number as `2^k (1 + f)`, exactly.
#[derive(Clone, Copy)]
pub struct LogArgument<F> {
    pub k: F,
    pub f: F,
}

impl<F: Float> LogArgument<F> {
    #[inline(always)]
    pub fn of(x: F) -> Self {
        let subnormal = x < F::MIN_POSITIVE;
        let x = select(subnormal, x * F::two_to(F::FRACTION_BITS), x);
        let bias = select(subnormal, F::of(F::BIAS + F::FRACTION_BITS as f64), F::of(F::BIAS));
        Self::with_bias(x, bias)
    }

    #[cfg(any(test, target_arch = "nvptx64"))]
    #[inline(always)]
    pub fn of_normal(x: F) -> Self {
        Self::with_bias(x, F::of(F::BIAS))
    }

    #[inline(always)]
    fn with_bias(x: F, bias: F) -> Self {
        let rounded = round_exponent(x);
        Self { k: exponent(rounded, bias), f: divide_by_power(x, rounded) - F::ONE }
    }

    /// The parts of `1 + x`, keeping the bits of `x` that the sum would lose.
    #[inline(always)]
    fn of_one_plus(x: F) -> Self {
        let rounded = round_exponent(F::ONE + x);
        // `2^-k - 1`, by way of 4 because `2^-k` itself may be subnormal.
        let constant = divide_by_power(F::of(4.0), rounded).fused(F::of(0.25), -F::ONE);
        Self { k: exponent(rounded, F::of(F::BIAS)), f: divide_by_power(x, rounded) + constant }
    }

    #[inline(always)]
    pub fn natural_log(self) -> F {
        let Self { k, f } = self;
        let (square, series) = (f * f, f.polynomial(F::LOG));
        // In `f32`, the first piece of ln(2) happens to be good to 28 bits.
        let rest = if F::IS_SINGLE {
            square.fused(series, f)
        } else {
            square.fused(series, k * F::LN_2[1]) + f
        };
        k.fused(F::LN_2[0], rest)
    }

    #[inline(always)]
    pub fn binary_log(self) -> F {
        self.k + self.mantissa_log_times(F::LOG2_E)
    }

    #[inline(always)]
    pub fn decimal_log(self) -> F {
        let [high, low] = F::LOG10_2;
        self.k.fused(high, self.k.fused(low, self.mantissa_log_times(F::LOG10_E)))
    }

    /// `ln(1 + f) (high + low)`.
    #[inline(always)]
    fn mantissa_log_times(self, [high, low]: [F; 2]) -> F {
        let f = self.f;
        f.fused(high, f * (f * f.polynomial(F::LOG)).fused(high, low))
    }
}

/// Bits whose exponent field is that of `2^k`, for a normal `x`.
#[inline(always)]
fn round_exponent<F: Float>(x: F) -> F::Word {
    // This carries into the exponent just when the mantissa is 181/128 or more.
    x.word() + (F::ONE.word() - F::of(181.0 / 256.0).word())
}

/// `x / 2^k`, where both it and `x` are normal or `k` is 0.
#[inline(always)]
fn divide_by_power<F: Float>(x: F, rounded: F::Word) -> F {
    F::from_word(x.word() - (rounded & F::INFINITY.word()) + F::ONE.word())
}

/// The exponent field less `bias`, converted as a `Whole` is.
#[inline(always)]
fn exponent<F: Float>(rounded: F::Word, bias: F) -> F {
    // An odd offset keeps the addition from becoming an `or`, which a GPU cannot join to the shift.
    let offset = F::two_to(F::FRACTION_BITS) + F::ONE;
    F::from_word(offset.word() + (rounded >> F::FRACTION_BITS)) - (offset + bias)
}

/// `log` if `x` is positive and finite, and otherwise what any logarithm of `x` is.
#[inline(always)]
pub fn or_special<F: Float>(log: F, x: F) -> F {
    let infinity_or_nan = x.fused(F::INFINITY, F::INFINITY);
    select(x == F::ZERO, -F::INFINITY, select(x.is_unsigned_finite(), log, infinity_or_nan))
}

#[inline(always)]
pub fn log<F: Float>(x: F) -> F {
    or_special(LogArgument::of(x).natural_log(), x)
}

#[inline(always)]
pub fn log2<F: Float>(x: F) -> F {
    or_special(LogArgument::of(x).binary_log(), x)
}

#[inline(always)]
pub fn log10<F: Float>(x: F) -> F {
    or_special(LogArgument::of(x).decimal_log(), x)
}

#[inline(always)]
pub fn log1p<F: Float>(x: F) -> F {
    or_special(LogArgument::of_one_plus(x).natural_log(), F::ONE + x).copysign(x)
}

/// `ln(2^doublings (1 + x))`, for an `x` that is not negative.
#[inline(always)]
pub fn log1p_doubled<F: Float>(x: F, doublings: F) -> F {
    let LogArgument { k, f } = LogArgument::of_one_plus(x);
    select(x < F::INFINITY, LogArgument { k: k + doublings, f }.natural_log(), x)
}
