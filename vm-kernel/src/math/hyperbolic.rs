//! The hyperbolic functions and their inverses.

use super::exponential::{Expansion, exp_limit, reduce};
use super::float::{Float, select};
use super::logarithm::log1p_doubled;

/// `(e^|x| + sign e^-|x|) / 2`, with no division: `e^r` and `e^-r` are `cosh(r) ± sinh(r)`.
#[inline(always)]
fn half_sum<F: Float>(x: F, sign: F) -> F {
    let (k, r) = reduce(x.abs().at_most(exp_limit()));
    let square = r * r;
    let sinh = (r * square).fused(square.polynomial(F::SINH), r);
    let cosh_less_one = square * square.polynomial(F::COSH);

    // From `k = 32` on, the smaller exponential no longer shows.
    let shrink = k.at_most(32.0).power_of_two().inverse_power();
    let smaller = sign * F::HALF * shrink;
    let (even, odd) = (smaller.fused(shrink, F::HALF), smaller.fused(-shrink, F::HALF));
    k.scale(even + odd.fused(sinh, even * cosh_less_one))
}

#[inline(always)]
pub fn sinh<F: Float>(x: F) -> F {
    half_sum(x, -F::ONE).copysign(x)
}

#[inline(always)]
pub fn cosh<F: Float>(x: F) -> F {
    half_sum(x, F::ONE)
}

#[inline(always)]
pub fn tanh<F: Float>(x: F) -> F {
    // Both types have reached 1 by 20.
    let a = x.abs().at_most(F::of(20.0));
    let expansion = Expansion::new(a + a, F::ZERO);
    let expm1 = expansion.scaled_minus(expansion.k.power_of_two(), F::ONE);
    (expm1 / (expm1 + F::TWO)).copysign(x)
}

/// `log1p(argument)`; but where `x` is so large that its square, in `argument`, may have
/// overflowed, `ln(2 x)`, which is then both its `asinh` and its `acosh`.
#[inline(always)]
fn area<F: Float>(x: F, argument: F) -> F {
    let large = x > F::two_to(60);
    log1p_doubled(select(large, x, argument), select(large, F::ONE, F::ZERO))
}

#[inline(always)]
pub fn asinh<F: Float>(x: F) -> F {
    let a = x.abs();
    let ratio = a / (F::ONE + a.fused(a, F::ONE).square_root());
    area(a, a.fused(ratio, a)).copysign(x)
}

#[inline(always)]
pub fn acosh<F: Float>(x: F) -> F {
    let excess = x - F::ONE;
    let result = area(x, excess + excess.fused(excess, excess + excess).square_root());
    select(x < F::ONE, F::QUIET_NAN, result)
}

#[inline(always)]
pub fn atanh<F: Float>(x: F) -> F {
    let a = x.abs();
    let result = F::HALF * log1p_doubled((a + a) / (F::ONE - a), F::ZERO);
    select(a > F::ONE, F::QUIET_NAN, result.copysign(x))
}
