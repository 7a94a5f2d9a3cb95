//! Correctly rounded `f32` division and square root, without branches.
//!
//! `ptxas` expands `div.rn` and `sqrt.rn` to an approximation, Newton-Raphson steps, and a branch
//! to a slow path for extreme operands. It schedules nothing across those branches, so a thread's
//! items would run one after another. Here are the same steps, with extreme operands either scaled
//! or left to the caller. IEEE 754 allows only one result, so the bits are those of the other tiers.

use crate::ieee::{Ieee, approximate};

/// Below this, a remainder could be too small to be exact.
const TINY: f32 = two_to(-100);

const fn two_to(exponent: i32) -> f32 {
    f32::from_bits(((127 + exponent) as u32) << 23)
}

/// `sqrt(x)`, or the reciprocal of that. A tiny `x` is scaled up, and its result back.
#[inline(always)]
pub fn root(x: f32, is_inverse: bool) -> f32 {
    let is_tiny = x < TINY;
    let x = if is_tiny { x * two_to(64) } else { x };
    let inverse = approximate::rsqrt(x);
    // Without flushing here too, the root of a negative subnormal would be infinity.
    let guess = flushed_product(inverse, x);
    let root = refine(guess, guess, x, flushed_product(inverse, 0.5));
    // The refinement turns 0 and infinity into NaN, but the approximations are exact there.
    let (found, back) = match is_inverse {
        true => (if root.is_nan() { inverse } else { reciprocal(root) }, two_to(32)),
        false => (if root.is_nan() { approximate::sqrt(x) } else { root }, two_to(-32)),
    };
    if is_tiny { found * back } else { found }
}

/// `a / b`, and whether that is right. An extreme divisor or an overflow gives 0 or NaN.
#[inline(always)]
pub fn quotient(a: f32, b: f32) -> (f32, bool) {
    let inverse = reciprocal(b);
    let quotient = refine(a * inverse, b, a, inverse);
    (quotient, (a.abs() >= TINY) & (quotient.abs() >= TINY))
}

#[inline(always)]
fn reciprocal(x: f32) -> f32 {
    // SAFETY: it only computes a register from a register.
    let guess = unsafe { value!(reg32 f32, "rcp.approx.ftz.f32 {}, {};", reg32 x; pure, nomem) };
    refine(guess, x, 1.0, guess)
}

#[inline(always)]
fn flushed_product(a: f32, b: f32) -> f32 {
    // SAFETY: as above.
    unsafe { value!(reg32 f32, "mul.rn.ftz.f32 {}, {}, {};", reg32 a, reg32 b; pure, nomem) }
}

/// A step of Newton's method: `guess + (product - guess * factor) * slope`.
#[inline(always)]
fn refine(guess: f32, factor: f32, product: f32, slope: f32) -> f32 {
    (-factor).fused(guess, product).fused(slope, guess)
}
