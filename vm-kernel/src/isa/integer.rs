//! Integer operations that take more than a line.

use crate::Bits;

pub trait Integer: Copy {
    /// The quotient rounded down, and the remainder with the divisor's sign. Both are 0 for a
    /// divisor of 0.
    fn floor_div_mod(self, divisor: Self) -> (Self, Self);
    /// `self` to the power `exponent`, wrapping; 0 for a negative exponent.
    fn power(self, exponent: Self) -> Self;
}

macro_rules! implement {
    ($($int:ident)*) => {$(
        #[allow(unused_comparisons)]
        impl Integer for $int {
            #[inline(always)]
            fn floor_div_mod(self, divisor: Self) -> (Self, Self) {
                // With no branch, a GPU's compiler can reuse its work on a divisor that repeats.
                let is_negative = (self != 0) & ((self ^ divisor) < 0);
                let dividend = self.abs_diff(0) - (is_negative as <Self as Bits>::Word);
                let magnitude = (dividend / divisor.abs_diff(0).max(1)) as Self;
                let quotient = if is_negative { !magnitude } else { magnitude };
                let remainder = self.wrapping_sub(quotient.wrapping_mul(divisor));
                if divisor == 0 { (0, 0) } else { (quotient, remainder) }
            }

            #[inline(always)]
            fn power(mut self, mut exponent: Self) -> Self {
                let mut result = Self::from(exponent >= 0);
                while exponent > 0 {
                    if exponent & 1 == 1 {
                        result = result.wrapping_mul(self);
                    }
                    self = self.wrapping_mul(self);
                    exponent >>= 1;
                }
                result
            }
        }
    )*};
}

implement!(i32 u32 i64 u64);
