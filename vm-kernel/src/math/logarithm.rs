//! Logarithms. All write their argument as `2^k (1 + f)`, with `1 + f` within `sqrt(2)` of 1.

use core::f64::consts::FRAC_1_SQRT_2;

use super::float::{Float, select};

/// A positive number as `2^k (1 + f)`, exactly.
#[derive(Clone, Copy)]
pub struct Parts<F> {
    pub k: F,
    pub f: F,
}

impl<F: Float> Parts<F> {
    #[inline(always)]
    pub fn of(x: F) -> Self {
        let subnormal = x < F::MIN_POSITIVE;
        let x = select(subnormal, x * F::two_to(F::FRACTION_BITS), x);
        let bias = select(subnormal, F::of(F::BIAS + F::FRACTION_BITS as f64), F::of(F::BIAS));
        let power = nearest_power(x);
        let mantissa = F::from_word(x.word() - power.word() + F::ONE.word());
        Self { k: exponent(power, bias), f: mantissa - F::ONE }
    }

    /// The parts of `1 + x`, keeping the bits of `x` that the sum would lose.
    #[inline(always)]
    fn of_one_plus(x: F) -> Self {
        let power = nearest_power(F::ONE + x);
        let scaled = F::from_word(x.word() - power.word() + F::ONE.word());
        // `2^-k` itself may be subnormal.
        let four_over_power = F::from_word((F::TWO.word() << 1) - power.word());
        let f = scaled + four_over_power.fused(F::of(0.25), -F::ONE);
        Self { k: exponent(power, F::of(F::BIAS)), f }
    }

    #[inline(always)]
    fn natural_log(self) -> F {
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

    /// `ln(1 + f) (high + low)`.
    #[inline(always)]
    fn mantissa_log_times(self, [high, low]: [F; 2]) -> F {
        let f = self.f;
        f.fused(high, f * (f * f.polynomial(F::LOG)).fused(high, low))
    }
}

/// The `2^k` of a normal number. It has the bits of infinity where it overflows.
#[inline(always)]
fn nearest_power<F: Float>(x: F) -> F {
    // This carries into the exponent field just when the mantissa is `sqrt(2)` or more.
    let carried = x.word() + (F::ONE.word() - F::of(FRAC_1_SQRT_2).word());
    F::from_word(carried & F::INFINITY.word())
}

/// The exponent field of `x`, less `bias`.
#[inline(always)]
fn exponent<F: Float>(x: F, bias: F) -> F {
    let offset = F::two_to(F::FRACTION_BITS);
    F::from_word(offset.word() | (x.word() >> F::FRACTION_BITS)) - (offset + bias)
}

/// `log` if `x` is positive and finite, and otherwise what any logarithm of `x` is.
#[inline(always)]
pub fn or_special<F: Float>(log: F, x: F) -> F {
    let infinity_or_nan = x.fused(F::INFINITY, F::INFINITY);
    select(x == F::ZERO, -F::INFINITY, select(x.is_unsigned_finite(), log, infinity_or_nan))
}

#[inline(always)]
pub fn log<F: Float>(x: F) -> F {
    or_special(Parts::of(x).natural_log(), x)
}

#[inline(always)]
pub fn log2<F: Float>(x: F) -> F {
    let parts = Parts::of(x);
    or_special(parts.k + parts.mantissa_log_times(F::LOG2_E), x)
}

#[inline(always)]
pub fn log10<F: Float>(x: F) -> F {
    let parts = Parts::of(x);
    let [high, low] = F::LOG10_2;
    or_special(parts.k.fused(high, parts.k.fused(low, parts.mantissa_log_times(F::LOG10_E))), x)
}

#[inline(always)]
pub fn log1p<F: Float>(x: F) -> F {
    or_special(Parts::of_one_plus(x).natural_log(), F::ONE + x).copysign(x)
}

/// `ln(2^doublings (1 + x))`, for an `x` that is not negative.
#[inline(always)]
pub fn log1p_doubled<F: Float>(x: F, doublings: F) -> F {
    let Parts { k, f } = Parts::of_one_plus(x);
    select(x < F::INFINITY, Parts { k: k + doublings, f }.natural_log(), x)
}
