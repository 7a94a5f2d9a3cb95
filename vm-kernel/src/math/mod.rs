//! The maths library: the same bits on every machine, within the bounds in `docs/maths.md`.
//!
//! Each function is written once for both float types, from exactly rounded operations, integer
//! operations and selects. With no branch or table on its common path, it vectorises on the CPU
//! and never splits a warp on the GPU. Lanes with a special argument compute rubbish along with
//! the others, and a select at the end replaces it.
//!
//! Where `is_huge_angle` or `is_long_division` holds, the common path's result is rubbish too. The
//! instruction table then calls the `_huge` or `_long` form, which stays out of line.

mod arc;
#[rustfmt::skip]
mod coefficients;
mod exponential;
#[cfg(any(test, target_arch = "nvptx64"))]
mod fast_path;
mod float;
mod hyperbolic;
mod logarithm;
mod power;
mod remainder;
mod trigonometric;

/// The operations for which `kernel.ptx` has a fast path, at both float types.
pub const FAST_PATHS: [crate::Op; 8] = {
    use crate::Op::*;
    [Exp, Exp2, Log, Log2, Log10, Sin, Cos, Tan]
};

/// Gives the generic functions a module for each type.
macro_rules! library {
    ($(#[$how:meta] $home:ident { $($name:ident($($arg:ident),+) -> $output:ty;)+ })+) => {
        /// The functions of `f32`.
        pub mod single {
            type T = f32;
            $($(#[$how] pub fn $name($($arg: T),+) -> $output { super::$home::$name($($arg),+) })+)+
        }

        /// The functions of `f64`.
        pub mod double {
            type T = f64;
            $($(#[$how] pub fn $name($($arg: T),+) -> $output { super::$home::$name($($arg),+) })+)+
        }
    };
}

library! {
    #[inline(always)] arc { asin(x) -> T; acos(x) -> T; atan(x) -> T; atan2(y, x) -> T; }
    #[inline(always)] exponential { exp(x) -> T; exp2(x) -> T; expm1(x) -> T; erf(x) -> T; }
    #[inline(always)] hyperbolic {
        sinh(x) -> T; cosh(x) -> T; tanh(x) -> T; asinh(x) -> T; acosh(x) -> T; atanh(x) -> T;
    }
    #[inline(always)] logarithm { log(x) -> T; log2(x) -> T; log10(x) -> T; log1p(x) -> T; }
    #[inline(always)] power { pow(x, y) -> T; rsqrt(x) -> T; cbrt(x) -> T; hypot(x, y) -> T; }
    #[inline(always)] remainder {
        floor_div(a, b) -> T; floor_mod(a, b) -> T; is_long_division(a, b) -> bool;
    }
    #[inline(never)] remainder { floor_div_long(a, b) -> T; floor_mod_long(a, b) -> T; }
    #[inline(always)] trigonometric {
        sin(x) -> T; cos(x) -> T; tan(x) -> T; is_huge_angle(x) -> bool;
    }
    #[inline(never)] trigonometric { sin_huge(x) -> T; cos_huge(x) -> T; tan_huge(x) -> T; }
}
