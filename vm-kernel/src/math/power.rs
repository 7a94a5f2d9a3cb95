//! Powers and roots.

use super::exponential::{Expansion, exp_limit};
use super::float::{Float, Whole, select};
use super::logarithm::{LogArgument, or_special};

/// `ln(x)` as a sum of two floats, since `pow` magnifies its error hundreds of times.
#[inline(always)]
fn long_log<F: Float>(x: F) -> (F, F) {
    let LogArgument { k, f } = LogArgument::of(x);
    // `1 + f = (2 + u) / (2 - u)`, whose logarithm has a short series in `u`. Each `_low` is what
    // the rounding of its namesake lost.
    let inverse = F::ONE / f.fused(F::HALF, F::ONE);
    let u = f * inverse;
    let u_low = (-u).fused(F::HALF * f, f - u) * inverse;
    let square = u * u;
    let cube = square * u;
    let cube_low = u.fused(u, -square).fused(u, square.fused(u, -cube));
    let higher_terms = square.polynomial(&F::POW_LOG[1..]);
    let series = square.fused(higher_terms, F::POW_LOG[0]);

    let linear = k.fused(F::LN_2[0], u);
    let linear_low = k.fused(F::LN_2[0], -linear) + u;
    let sum = cube.fused(series, linear);
    let sum_low = cube.fused(series, linear - sum);

    let mut low = cube_low.fused(series, k.fused(F::LN_2[1], linear_low + sum_low));
    let mut slope = square.fused(F::of(0.25), F::ONE);
    if !F::IS_SINGLE {
        // The wider range of `f64` magnifies eight times as much.
        let series_low = square.fused(higher_terms, F::POW_LOG[0] - series);
        low = cube.fused(series_low, low);
        slope = square.fused(slope * F::of(0.25), F::ONE);
    }
    (sum, u_low.fused(slope, low))
}

#[inline(always)]
pub fn pow<F: Float>(x: F, y: F) -> F {
    // The greatest float acts as an infinite exponent should, even on a base of -1.
    let y = y.within(F::MAX);
    let (log, log_low) = long_log(x.abs());
    let log = or_special(log, x.abs());
    let product = y * log;
    let product_low = y.fused(log_low, y.fused(log, -product));
    let clamped = product.within(exp_limit());
    let power = Expansion::new(clamped, select(clamped == product, product_low, F::ZERO));
    let magnitude = power.k.scale(F::ONE + (power.head + power.tail));

    let from_even = (y * F::HALF).round_to_even().fused(-F::TWO, y).abs();
    let (is_even, is_odd) = (from_even == F::ZERO, from_even == F::ONE);
    let result = select(is_odd, magnitude.copysign(x), magnitude);
    let is_complex = (x < F::ZERO) & (log < F::INFINITY) & !is_even & !is_odd;
    select((x == F::ONE) | (y == F::ZERO), F::ONE, select(is_complex, F::QUIET_NAN, result))
}

#[inline(always)]
pub fn rsqrt<F: Float>(x: F) -> F {
    F::ONE / x.square_root()
}

/// Newton's method, started from the inverse root so that it needs no division.
#[inline(always)]
pub fn cbrt<F: Float>(x: F) -> F {
    const CBRT_2: f64 = 1.259_921_049_894_873_2;
    let third = F::of(1.0 / 3.0);

    // `|x| = 8^octaves m`, where `m = 2^spare (1 + f)` and `spare` is -1, 0 or 1.
    let LogArgument { k, f } = LogArgument::of(x.abs());
    let octaves = Whole::nearest(k, third);
    let spare = octaves.value().fused(F::of(-3.0), k);
    let to_the_spare = |base: f64| {
        let (odd, even) = ((base - 1.0 / base) / 2.0, (base + 1.0 / base) / 2.0);
        spare.polynomial(&[F::ONE, F::of(odd), F::of(even - 1.0)])
    };
    let m = (F::ONE + f) * to_the_spare(2.0);

    let mut inverse = f.polynomial(F::INVERSE_CBRT) * to_the_spare(1.0 / CBRT_2);
    if !F::IS_SINGLE {
        let miss = (inverse * inverse).fused(-inverse * m, F::ONE);
        inverse = (inverse * miss).fused(miss.fused(F::of(2.0 / 9.0), third), inverse);
    }
    let inverse_square = inverse * inverse;
    let root = m * inverse_square;
    let root = (root * root).fused(-root, m).fused(inverse_square * third, root);

    let is_ordinary = (x != F::ZERO) & (x.abs() < F::INFINITY);
    select(is_ordinary, (root * octaves.power_of_two()).copysign(x), x)
}

#[inline(always)]
pub fn hypot<F: Float>(x: F, y: F) -> F {
    let (x, y) = (x.abs(), y.abs());
    let (long, short) = (select(x < y, y, x), select(x < y, x, y));
    // Measured in a power of two near the longer side, no square that matters leaves the range.
    let size = long.at_least(F::MIN_POSITIVE).at_most(F::MIN_POSITIVE.inverse_power());
    let unit = F::from_word(size.word() & F::INFINITY.word());
    let (long, short) = (long * unit.inverse_power(), short * unit.inverse_power());
    let length = long.fused(long, short * short).square_root() * unit;
    select((x == F::INFINITY) | (y == F::INFINITY), F::INFINITY, length)
}
