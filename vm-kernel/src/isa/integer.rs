//! Integer operations that take more than a line.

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
                if divisor == 0 {
                    return (0, 0);
                }
                let quotient = self.wrapping_div(divisor);
                let remainder = self.wrapping_sub(quotient.wrapping_mul(divisor));
                if remainder != 0 && (remainder ^ divisor) < 0 {
                    (quotient.wrapping_sub(1), remainder.wrapping_add(divisor))
                } else {
                    (quotient, remainder)
                }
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
