//! The inverse trigonometric functions. Each is some right angles plus the arc of a small value.

use super::float::{Float, select};

/// `right_angles pi / 2 + t + t square P(square)`, with the terms that may cancel taken first.
#[inline(always)]
fn angle<F: Float>(right_angles: F, t: F, square: F, coefficients: &[F]) -> F {
    // `1.5 - t` is exact for every `t` from a half to 1, as `pi / 2 - t` would not be.
    let [high, low] = F::HALF_PI;
    let tail = (t * square).fused(square.polynomial(coefficients), right_angles * low);
    right_angles.fused(high, t) + tail
}

/// The chord `2 sin(acos(a) / 2)` of the angle whose cosine is `a`, and the square of half of it.
/// The series for `asin`, given these two, yields `acos(a)`.
#[inline(always)]
fn chord<F: Float>(a: F) -> (F, F) {
    (a.fused(-F::TWO, F::TWO).square_root(), a.fused(-F::HALF, F::HALF))
}

#[inline(always)]
pub fn asin<F: Float>(x: F) -> F {
    let a = x.abs();
    let steep = a > F::HALF;
    let (chord, square) = chord(a);
    let right_angles = select(steep, F::ONE, F::ZERO);
    angle(right_angles, select(steep, -chord, a), select(steep, square, a * a), F::ASIN).copysign(x)
}

#[inline(always)]
pub fn acos<F: Float>(x: F) -> F {
    let steep = x.abs() > F::HALF;
    let (chord, square) = chord(x.abs());
    let right_angles = select(steep, F::ONE - F::ONE.copysign(x), F::ONE);
    angle(right_angles, select(steep, chord.copysign(x), -x), select(steep, square, x * x), F::ASIN)
}

#[inline(always)]
pub fn atan<F: Float>(x: F) -> F {
    let a = x.abs();
    let steep = a > F::ONE;
    let t = select(steep, -(F::ONE / a), a);
    angle(select(steep, F::ONE, F::ZERO), t, t * t, F::ATAN).copysign(x)
}

#[inline(always)]
pub fn atan2<F: Float>(y: F, x: F) -> F {
    let (rise, run) = (y.abs(), x.abs());
    let (steep, leftward) = (rise > run, x.is_sign_negative());
    let slope = select(steep, run, rise) / select(steep, rise, run);
    // Two zeros lie along the axis, and two infinities along the diagonal.
    let slope = select(rise == run, select(run == F::ZERO, F::ZERO, F::ONE), slope);
    let right_angles = select(steep, F::ONE, select(leftward, F::TWO, F::ZERO));
    let t = select(steep == leftward, slope, -slope);
    angle(right_angles, t, slope * slope, F::ATAN).copysign(y)
}
