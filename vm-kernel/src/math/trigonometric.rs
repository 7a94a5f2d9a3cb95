//! The sine, cosine and tangent.
//!
//! The sine and cosine subtract half turns, not quarter turns, so one polynomial serves every
//! lane. An ordinary angle is reduced with three pieces of pi (Cody and Waite's method), and a
//! huge one with as many bits of `1 / pi` as it takes (Payne and Hanek's).

use core::f64::consts::{FRAC_1_PI, FRAC_2_PI, FRAC_PI_2};

use super::coefficients::INVERSE_PI;
use super::float::{Float, Whole, negate_if_odd, select};

/// Whether `x` needs the `_huge` form of a function.
#[inline(always)]
pub fn is_huge_angle<F: Float>(x: F) -> bool {
    x.abs() > F::two_to(if F::IS_SINGLE { 17 } else { 43 })
}

/// `x - count share pi`, where `share` is a power of two.
#[inline(always)]
fn subtract_pi<F: Float>(x: F, count: F, share: F) -> F {
    let [high, middle, low] = F::PI;
    count.fused(-low * share, count.fused(-middle * share, count.fused(-high * share, x)))
}

/// The sine of an angle within a quarter turn of 0.
#[inline(always)]
fn small_sin<F: Float>(r: F) -> F {
    let square = r * r;
    // Adding 0 makes a zero cube positive, and then the sum keeps the sign of a zero `r`.
    let sin = r.fused(square, F::ZERO).fused(square.polynomial(F::SIN), r);
    if F::IS_SINGLE {
        return sin;
    }
    // Rounding errors are greatest at the peak, where they would show: `cos(1e-9)` should be 1.
    let from_peak = (square - F::of(FRAC_PI_2 * FRAC_PI_2)).abs();
    select(from_peak < F::two_to(25).inverse_power(), F::ONE.copysign(r), sin)
}

/// The tangent of `r`, which is within an eighth of a turn of 0, or of a right angle more.
#[inline(always)]
fn small_tan<F: Float>(r: F, add_right_angle: bool) -> F {
    let square = r * r;
    let tan = (r * square).fused(square.polynomial(F::TAN), r);
    select(add_right_angle, -(F::ONE / tan), tan)
}

#[inline(always)]
pub fn sin<F: Float>(x: F) -> F {
    let half_turns = Whole::nearest(x, F::of(FRAC_1_PI));
    small_sin(half_turns.alternate(subtract_pi(x, half_turns.value(), F::ONE)))
}

/// `cos(x) = (-1)^k sin((k + 1/2) pi - x)`.
#[inline(always)]
pub fn cos<F: Float>(x: F) -> F {
    // Like a `Whole`, but this offset also takes off the half. It can, because it lies just below
    // the floats that are 1 apart; `at_least` makes sure that the sum lies among them.
    let offset = F::two_to(F::FRACTION_BITS) - F::HALF;
    let k = x.abs().at_least(F::ONE).fused(F::of(FRAC_1_PI), offset);
    small_sin(negate_if_odd(subtract_pi(-x.abs(), offset - k, F::ONE), k))
}

#[inline(always)]
pub fn tan<F: Float>(x: F) -> F {
    let right_angles = Whole::nearest(x, F::of(FRAC_2_PI));
    small_tan(subtract_pi(x, right_angles.value(), F::HALF), right_angles.is_odd())
}

/// An angle in fixed point. A whole turn is 2^128, so whole turns drop out as it wraps.
#[derive(Clone, Copy)]
struct Phase(u128);

impl Phase {
    const RIGHT_ANGLE: u128 = 1 << 126;

    /// The phase of a finite `x` that is at least 1 in size.
    #[inline(always)]
    fn of(x: f64) -> Self {
        let mantissa = u128::from(x.to_bits() & ((1 << 52) - 1) | 1 << 52);
        // `|x| = mantissa 2^e`. The bits of `1 / pi` down to the place `2^(1 - e)` only add whole
        // turns, and the next 192 are all that matter.
        let e = (x.abs().to_bits() >> 52) as usize;
        let skipped = e.wrapping_sub(1023 + 52 + 1 - 64).min(1023 + 11);
        let bits = |n: usize| {
            let at = skipped / 64 + n;
            let word = |at: usize| u128::from(INVERSE_PI[at]);
            ((word(at) << 64 | word(at + 1)) << (skipped % 64)) >> 64
        };
        let phase = ((mantissa * bits(0)) << 64)
            .wrapping_add(mantissa * bits(1))
            .wrapping_add((mantissa * bits(2)) >> 64);
        Self(if x < 0.0 { phase.wrapping_neg() } else { phase })
    }

    /// Takes off the nearest multiple of `pi / 2^halvings`. Gives whether that was an odd
    /// multiple, and the rest in radians.
    #[inline(always)]
    fn reduce(self, halvings: u32) -> (bool, f64) {
        /// `pi 2^62`.
        const PI: u128 = 0xc90f_daa2_2168_c235;

        let is_odd = (self.0 << halvings).wrapping_add(Self::RIGHT_ANGLE).cast_signed() < 0;
        let rest = (self.0 << (halvings + 1)).cast_signed();
        // No float is within 2^-64 steps of a multiple, so the upper half is never zero.
        let zeros = ((rest.unsigned_abs() >> 64) as u64).leading_zeros() % 64;
        let mantissa = ((((rest.unsigned_abs() << zeros) >> 64) * PI) >> 64) as u64;
        let scale = f64::from_bits(u64::from(1023 - 62 - zeros - halvings) << 52);
        (is_odd, mantissa as f64 * if rest < 0 { -scale } else { scale })
    }

    #[inline(always)]
    fn sin<F: Float>(self) -> F {
        let (is_odd, r) = self.reduce(0);
        small_sin(F::of(if is_odd { -r } else { r }))
    }
}

#[inline(always)]
pub fn sin_huge<F: Float>(x: F) -> F {
    if x.abs() == F::INFINITY {
        return F::QUIET_NAN;
    }
    Phase::of(x.widen()).sin()
}

#[inline(always)]
pub fn cos_huge<F: Float>(x: F) -> F {
    if x.abs() == F::INFINITY {
        return F::QUIET_NAN;
    }
    Phase(Phase::of(x.widen()).0.wrapping_add(Phase::RIGHT_ANGLE)).sin()
}

#[inline(always)]
pub fn tan_huge<F: Float>(x: F) -> F {
    if x.abs() == F::INFINITY {
        return F::QUIET_NAN;
    }
    let (is_odd, r) = Phase::of(x.widen()).reduce(1);
    small_tan(F::of(r), is_odd)
}
