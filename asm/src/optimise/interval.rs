//! Constant bounds on integers, as mathematical numbers. A `bool` counts as 0 or 1.

use gpuvm_kernel::{Op, Scalar, Type};

/// The integers from `low` to `high`, both included. Only code that never runs has an empty one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Interval {
    pub low: i128,
    pub high: i128,
}

impl Interval {
    pub const SIZE: Self = Self::new(0, i32::MAX as i128);

    pub const fn new(low: i128, high: i128) -> Self {
        Self { low, high }
    }

    /// Every value of `ty`. For a float, that is more than any integer type holds.
    pub fn of_type(ty: Type) -> Self {
        match ty {
            Type::Bool => Self::new(0, 1),
            Type::I32 => Self::new(i32::MIN.into(), i32::MAX.into()),
            Type::U32 => Self::new(0, u32::MAX.into()),
            Type::I64 => Self::new(i64::MIN.into(), i64::MAX.into()),
            Type::U64 => Self::new(0, u64::MAX.into()),
            Type::F32 | Type::F64 => Self::new(-(1 << 65), 1 << 65),
        }
    }

    pub fn of_constant(value: Scalar) -> Self {
        if value.ty.is_float() {
            return Self::of_type(value.ty);
        }
        let value = value.as_integer().unwrap_or(value.bits.into());
        Self::new(value, value)
    }

    /// Bounds on what `op` would give if it did not wrap. Those that are not within the result's
    /// type say nothing of the result.
    pub fn of_operation(op: Op, operands: &[Self]) -> Option<Self> {
        use Op::*;
        Some(match (op, operands) {
            (Mov | ToI32 | ToU32 | ToI64 | ToU64, &[a]) => a,
            (Neg, &[a]) => a.negated(),
            (Abs, &[a]) => Self::new(a.low.max(-a.high).max(0), a.high.max(-a.low)),
            (Popcount | Clz | Ctz, _) => Self::new(0, 64),
            (Add, &[a, b]) => a.plus(b),
            (Sub, &[a, b]) => a.plus(b.negated()),
            (Mul, &[a, b]) => a.times(b)?,
            (Fma, &[a, b, c]) => a.times(b)?.plus(c),
            (Min, &[a, b]) => Self::new(a.low.min(b.low), a.high.min(b.high)),
            (Max, &[a, b]) => Self::new(a.low.max(b.low), a.high.max(b.high)),
            (MulHigh, &[a, b]) => a.times(b).map(|p| Self::new(p.low >> 32, p.high >> 32))?,
            (FloorDiv, &[a, b]) if b.low > 0 && b.high > 0 => {
                a.corners(b, |a, b| Some(a.div_euclid(b)))?
            }
            // A divisor of 0 gives 0.
            (Mod, &[_, b]) if b.low >= 0 => Self::new(0, (b.high - 1).max(0)),
            (Shl, &[a, b]) => a.corners(b, |a, b| (0..32).contains(&b).then(|| a << b))?,
            (Shr, &[a, b]) if b.low >= 0 => a.corners(b, |a, b| Some(a >> b.clamp(0, 64)))?,
            (Shr, &[a, _]) if a.low >= 0 => Self::new(0, a.high),
            (And, &[a, b]) => {
                Self::new(0, [a, b].iter().filter(|x| x.low >= 0).map(|x| x.high).min()?)
            }
            (Or | Xor, &[a, b]) if a.low >= 0 && b.low >= 0 => {
                Self::new(0, (1 << (a.high.max(b.high).max(1).ilog2() + 1)) - 1)
            }
            _ => return None,
        })
    }

    pub fn single_value(self) -> Option<i128> {
        (self.low == self.high).then_some(self.low)
    }

    pub fn is_within(self, other: Self) -> bool {
        other.low <= self.low && self.high <= other.high
    }

    pub fn hull(self, other: Self) -> Self {
        Self::new(self.low.min(other.low), self.high.max(other.high))
    }

    /// There is one empty interval, so that bounds cannot run away in code that never runs.
    pub fn intersection(self, other: Self) -> Self {
        let (low, high) = (self.low.max(other.low), self.high.min(other.high));
        if low <= high { Self::new(low, high) } else { Self::new(1, 0) }
    }

    pub fn shifted(self, by: i128) -> Self {
        self.plus(Self::new(by, by))
    }

    fn plus(self, other: Self) -> Self {
        Self::new(self.low.saturating_add(other.low), self.high.saturating_add(other.high))
    }

    fn negated(self) -> Self {
        Self::new(self.high.saturating_neg(), self.low.saturating_neg())
    }

    fn times(self, other: Self) -> Option<Self> {
        self.corners(other, i128::checked_mul)
    }

    /// Bounds on a function that is monotonic in each operand while the other is fixed.
    fn corners(self, other: Self, f: impl Fn(i128, i128) -> Option<i128>) -> Option<Self> {
        let (a, b) = (f(self.low, other.low)?, f(self.low, other.high)?);
        let (c, d) = (f(self.high, other.low)?, f(self.high, other.high)?);
        Some(Self::new(a.min(b).min(c).min(d), a.max(b).max(c).max(d)))
    }
}
