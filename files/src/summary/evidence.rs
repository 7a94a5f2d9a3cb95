//! How strongly a row's numbers suggest that it sums up a run of other rows.
//!
//! Evidence is counted in bits: n bits stand for a coincidence that ordinary data shows about once
//! in 2^n tries. A sum that matches to five digits is worth far more than `1 + 2 = 3`.

use std::iter::zip;

/// What is known of one column's numbers in a run of rows.
#[derive(Clone, Copy, Default)]
pub struct Sum {
    pub sum: f64,
    /// The sum of the absolute values.
    pub magnitude: f64,
    pub count: f64,
    pub nonzero: f64,
}

impl Sum {
    /// NaN stands for a cell with no number.
    #[inline]
    pub fn of(value: f64) -> Self {
        if !value.is_finite() {
            return Self::default();
        }
        Self { sum: value, magnitude: value.abs(), count: 1.0, nonzero: f64::from(value != 0.0) }
    }

    #[inline]
    pub fn minus(self, other: Self) -> Self {
        Self {
            sum: self.sum - other.sum,
            magnitude: self.magnitude - other.magnitude,
            count: self.count - other.count,
            nonzero: self.nonzero - other.nonzero,
        }
    }

    #[inline]
    pub fn plus(self, other: Self) -> Self {
        Self {
            sum: self.sum + other.sum,
            magnitude: self.magnitude + other.magnitude,
            count: self.count + other.count,
            nonzero: self.nonzero + other.nonzero,
        }
    }

    pub fn add_row(sums: &mut [Self], values: &[f64]) {
        zip(sums, values).for_each(|(sum, &value)| *sum = sum.plus(Self::of(value)));
    }
}

/// The least and the greatest of no numbers.
pub const NO_VALUES: (f64, f64) = (f64::INFINITY, f64::NEG_INFINITY);

/// The first range, widened to take in the second unless that is NaN. `f64::min` is much slower.
#[inline]
pub fn cover((least, most): (f64, f64), (low, high): (f64, f64)) -> (f64, f64) {
    (if low < least { low } else { least }, if high > most { high } else { most })
}

/// A cell that may sum up `run`, of which `nearby` are the values closest to it, nearest first.
pub struct Claim {
    pub value: f64,
    pub run: Sum,
    pub nearby: [f64; 3],
}

/// Whether `value` is near enough to `target` to be worth a closer look.
#[inline]
pub fn is_near(value: f64, target: f64) -> bool {
    (value - target).abs() <= 0.02 * value.abs()
}

/// Whether a value other than 0 in one range may be [near](is_near) a target in another.
#[inline]
pub fn may_be_near((least, most): (f64, f64), (low, high): (f64, f64)) -> bool {
    let margin = 0.03 * least.abs().max(most.abs());
    least <= most && margin > 0.0 && !(high < least - margin || low > most + margin)
}

impl Claim {
    /// The evidence that the cell is the run's sum, if rounding can explain the difference.
    pub fn sum_bits(&self) -> Option<f64> {
        let Self { value, run, .. } = *self;
        // A sum that has cancelled to rounding noise says nothing.
        if !is_near(value, run.sum) || value.abs() <= 1e-9 * run.magnitude {
            return None;
        }
        let (unit, error) = (self.unit(), (value - run.sum).abs());
        let rounding = unit.min(1.0) * run.count.sqrt() + last_place(value).min(1.0) / 2.0;
        if error > rounding + SINGLE_PRECISION * run.magnitude {
            return None;
        }
        let digits = (value.abs() / unit.max(2.0 * error)).log2().max(0.0);
        Some(if self.cancels() {
            // Waves and symmetric grids cancel exactly, and leave one of their own values.
            let repeats = self.nearby.iter().any(|near| is_near(value.abs(), near.abs()));
            if repeats { 0.0 } else { digits.min(12.0) }
        } else {
            // It is also unusual for one value to outweigh many others.
            digits + (run.nonzero - 1.0).min(10.0)
        })
    }

    /// How much of that evidence chance gives to some row or other of a long run. The running sum of
    /// values that cancel is a random walk, which keeps coming back to the size of a single value.
    pub fn chance_bits(&self) -> f64 {
        const FEW_ROWS: f64 = 8.0;
        let is_ordinary = self.value.abs() < 8.0 * self.run.magnitude / self.run.nonzero;
        if self.cancels() && is_ordinary {
            (self.run.count / FEW_ROWS).log2().max(0.0)
        } else {
            0.0
        }
    }

    fn cancels(&self) -> bool {
        self.run.sum.abs() < self.run.magnitude / 2.0
    }

    /// The evidence that the cell is the run's mean, if rounding can explain the difference.
    pub fn mean_bits(&self) -> Option<f64> {
        let (value, error) = (self.value, (self.value - self.run.sum / self.run.count).abs());
        let place = last_place(value).min(1.0);
        let rounding = place / 2.0 + SINGLE_PRECISION * self.run.magnitude / self.run.count;
        (error <= rounding).then(|| (value.abs() / place.max(2.0 * error)).log2().max(0.0))
    }

    /// Whether the cell has more decimals than the data, as a computed mean has, or so many that
    /// a typical value would not equal the mean.
    pub fn looks_computed(&self) -> bool {
        let place = last_place(self.value);
        let data_place = self.nearby.into_iter().map(last_place).fold(1.0, f64::min);
        let varies = self
            .nearby
            .iter()
            .all(|near| (self.value - near).abs() > 1e-3 * near.abs() || near.is_nan());
        varies && (place < data_place || place < 1e-6 * self.value.abs())
    }

    pub fn summands(&self) -> f64 {
        self.run.nonzero
    }

    /// Whether the cell continues a sequence in which sums turn up by construction: k, k, 2k;
    /// k, 2k, 3k; doubling; or Fibonacci's.
    pub fn continues_a_sequence(&self) -> bool {
        let (value, [a, b, c]) = (self.value, self.nearby);
        let doubles = is_near(value, 2.0 * a) && is_near(a, 2.0 * b);
        let counts = a == b || is_near(value, 3.0 * a) || is_near(value, 3.0 * b);
        doubles || (self.run.nonzero == 2.0 && (counts || a == b + c))
    }

    /// The last decimal place that the column's numbers use.
    fn unit(&self) -> f64 {
        self.nearby.into_iter().map(last_place).fold(last_place(self.value), f64::min)
    }
}

/// The relative error of a sum that was taken, or stored, in `f32`.
const SINGLE_PRECISION: f64 = 1e-6;

/// The value of the last nonzero digit's place: 0.01 for 2.75, and 100 for 1200.
fn last_place(value: f64) -> f64 {
    if value == 0.0 || !value.is_finite() {
        return f64::INFINITY;
    }
    let text = format!("{value:e}");
    let (mantissa, exponent) = text.split_once('e').unwrap_or_default();
    let decimals = mantissa.split_once('.').map_or(0, |(_, decimals)| decimals.len() as i32);
    10f64.powi(exponent.parse().unwrap_or(0) - decimals)
}
