//! NumPy's `//` and `%` for floats, bit for bit.

use super::float::{Float, select};

/// Below this, a quotient survives NumPy's roundings, so its answer is the true floor.
#[inline(always)]
fn quotient_limit<F: Float>() -> F {
    F::two_to(F::FRACTION_BITS - 2)
}

/// Whether the operands need the `_long` form of a function: the quotient is huge, the divisor
/// is zero, or either is not finite.
#[inline(always)]
pub fn is_long_division<F: Float>(a: F, b: F) -> bool {
    !((a.abs() < b.abs() * quotient_limit()) & (b.abs() < F::INFINITY))
}

#[inline(always)]
pub fn floor_div<F: Float>(a: F, b: F) -> F {
    // The division may have rounded up to a whole number; the remainder's sign then shows it.
    let quotient = (a / b).round_down();
    let remainder = quotient.fused(-b, a);
    select(remainder * F::ONE.copysign(b) < F::ZERO, quotient - F::ONE, quotient)
}

#[inline(always)]
pub fn floor_mod<F: Float>(a: F, b: F) -> F {
    floor_div(a, b).fused(-b, a).copysign(b)
}

/// C's `fmod`, which is exact: long division, with digits as large as [`floor_mod`] can take.
#[inline(always)]
fn truncated_mod<F: Float>(a: F, b: F) -> F {
    if !((a.abs() < F::INFINITY) & (b.abs() > F::ZERO)) {
        return F::QUIET_NAN;
    }
    let (mut remainder, mut divisor) = (a.abs(), b.abs());
    while divisor * quotient_limit() <= remainder {
        divisor = divisor * quotient_limit();
    }
    while remainder >= b.abs() {
        remainder = floor_mod(remainder, divisor);
        divisor = divisor * quotient_limit::<F>().inverse_power();
    }
    remainder.copysign(a)
}

/// Whether a truncated remainder lies on the other side of zero from `b`.
#[inline(always)]
fn is_opposite<F: Float>(remainder: F, b: F) -> bool {
    (remainder != F::ZERO) & ((remainder < F::ZERO) != (b < F::ZERO))
}

#[inline(always)]
pub fn floor_div_long<F: Float>(a: F, b: F) -> F {
    if b == F::ZERO {
        return a / b;
    }
    let remainder = truncated_mod(a, b);
    let quotient = (a - remainder) / b - select(is_opposite(remainder, b), F::ONE, F::ZERO);
    if quotient == F::ZERO {
        return F::ZERO.copysign(a / b);
    }
    let floor = quotient.round_down();
    select(quotient - floor > F::HALF, floor + F::ONE, floor)
}

#[inline(always)]
pub fn floor_mod_long<F: Float>(a: F, b: F) -> F {
    let remainder = truncated_mod(a, b);
    select(is_opposite(remainder, b), remainder + b, remainder).copysign(b)
}
