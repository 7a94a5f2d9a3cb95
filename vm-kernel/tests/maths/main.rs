//! The maths functions, as the instruction table applies them, against outside answers.
//! `scripts/check-maths.py` is the thorough check; these tests are the quick one.

mod accuracy;
mod exact;
mod functions;
mod remainder;

use gpuvm_kernel::Bits;
use gpuvm_kernel::isa::Operation;

/// A float type, seen through `f64`.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Format {
    Single,
    Double,
}

impl Format {
    const BOTH: [Self; 2] = [Self::Single, Self::Double];

    fn round(self, x: f64) -> f64 {
        self.pick(f64::from(x as f32), x)
    }

    fn pick<T>(self, single: T, double: T) -> T {
        if self == Self::Single { single } else { double }
    }

    /// The gap between this type's values at `x`.
    fn ulp(self, x: f64) -> f64 {
        let binade = f64::from_bits(x.to_bits() & f64::INFINITY.to_bits());
        binade.max(self.pick(f32::MIN_POSITIVE.into(), f64::MIN_POSITIVE))
            * self.pick(f32::EPSILON.into(), f64::EPSILON)
    }

    /// Values at which C has special cases, or a range ends.
    fn edges(self) -> Vec<f64> {
        let (least, normal) = (self.ulp(0.0), self.ulp(0.0) / self.ulp(1.0));
        let (max, last_odd) = (self.pick(f32::MAX.into(), f64::MAX), 2.0 / self.ulp(1.0) - 1.0);
        let around_one = [1.0 - self.ulp(0.5), 1.0, 1.0 + self.ulp(1.0)];
        [0.0, least, normal, 0.5, 2.0, 2.5, 3.0, last_odd, max, f64::INFINITY, f64::NAN]
            .into_iter()
            .chain(around_one)
            .flat_map(|x| [x, -x])
            .collect()
    }

    /// A value from one of several families, each of which is hard for some function.
    fn sample(self, rng: &mut fastrand::Rng) -> f64 {
        let unit = 2.0 * rng.f64() - 1.0;
        self.round(match rng.u8(..7) {
            0 => self.pick(f32::from_bits(rng.u32(..)).into(), f64::from_bits(rng.u64(..))),
            1 => 2.0 * unit,
            2 => unit * 2f64.powi(rng.i32(-4..8)),
            3 => unit * 2f64.powi(rng.i32(-64..64)),
            4 => unit * self.pick(160.0, 1100.0),
            5 => 1.0 + unit * 2f64.powi(rng.i32(self.pick(-24, -53)..0)),
            _ => (unit * 2f64.powi(rng.i32(0..50))).round() * std::f64::consts::FRAC_PI_2,
        })
    }

    /// Every pair of edges, and then `count` seeded pairs.
    fn pairs(self, count: usize) -> Vec<(f64, f64)> {
        let (edges, mut rng) = (self.edges(), fastrand::Rng::with_seed(1));
        let corners = edges.iter().flat_map(|&x| edges.iter().map(move |&y| (x, y)));
        corners.chain((0..count).map(|_| (self.sample(&mut rng), self.sample(&mut rng)))).collect()
    }
}

/// An operation's result in `format`, given its two forms. A unary one ignores `y`.
fn apply<Single: Operation, Double: Operation>(format: Format, x: f64, y: f64) -> f64 {
    match format {
        Format::Single => {
            f32::from_word(Single::apply_words((x as f32).to_word(), (y as f32).to_word(), 0))
                .into()
        }
        Format::Double => f64::from_word(Double::apply_words(x.to_word(), y.to_word(), 0)),
    }
}

/// Equality that tells the zeros apart, and NaNs not.
fn identical(a: f64, b: f64) -> bool {
    a.to_bits() == b.to_bits() || a.is_nan() && b.is_nan()
}
