//! Fast paths: shorter forms of some functions, with the same bits for all but extreme arguments.
//!
//! The JIT tries these first. Each is exported as `op_fast_path_*`, with `op_has_fast_path_*` to
//! test whether it applies to an argument.

use super::exponential::{exp_near_zero, exp2_near_zero, less_doublings};
use super::float::Float;
use super::logarithm::LogArgument;
use super::trigonometric::{cos, is_huge_angle, sin, tan};

/// Adding this to a number leaves the nearest integer in the sum's low bits.
#[inline(always)]
fn offset<F: Float>() -> F {
    F::of(1.5) * F::two_to(F::FRACTION_BITS)
}

/// `2^k x`, given `offset + k`. Both `x` and the result must be normal.
#[inline(always)]
fn doubled<F: Float>(x: F, k: F) -> F {
    F::from_word(x.word() + (k.word() << F::FRACTION_BITS))
}

#[inline(always)]
fn exp<F: Float>(x: F) -> F {
    let k = x.fused(F::LOG2_E[0], offset());
    doubled(exp_near_zero(less_doublings(x, k - offset())), k)
}

#[inline(always)]
fn exp2<F: Float>(x: F) -> F {
    let k = x + offset();
    doubled(exp2_near_zero(x - (k - offset())), k)
}

#[inline(always)]
fn is_positive_normal<F: Float>(x: F) -> bool {
    x.word() - F::MIN_POSITIVE.word() < F::INFINITY.word() - F::MIN_POSITIVE.word()
}

macro_rules! fast_paths {
    ($($name:ident($x:ident) = $form:expr, if $applies:expr;)+) => {
        fast_paths!(@of f32 single $($name $x $form, $applies;)+);
        fast_paths!(@of f64 double $($name $x $form, $applies;)+);
    };
    (@of $ty:ident $module:ident $($name:ident $x:ident $form:expr, $applies:expr;)+) => {
        mod $module {
            use super::*;
            type F = $ty;

            $(#[cfg(target_arch = "nvptx64")]
            const _: () = {
                #[unsafe(export_name = concat!("op_fast_path_", stringify!($name), "_", stringify!($ty)))]
                extern "C" fn form($x: F) -> F {
                    $form
                }

                #[unsafe(export_name = concat!("op_has_fast_path_", stringify!($name), "_", stringify!($ty)))]
                extern "C" fn applies($x: F) -> u32 {
                    u32::from($applies)
                }
            };)+

            #[test]
            fn each_has_the_bits_of_the_whole_function() {
                $(for $x in samples::<F>().filter(|&$x| $applies) {
                    let (fast_path, whole) = ($form, crate::math::$module::$name($x));
                    let are_nan = fast_path.is_nan() && whole.is_nan();
                    assert!(fast_path.word() == whole.word() || are_nan, "{}({:e})", stringify!($name), $x);
                })+
            }
        }
    };
}

fast_paths! {
    exp(x) = exp(x), if x.abs() < F::of((F::BIAS - 3.0) * core::f64::consts::LN_2);
    exp2(x) = exp2(x), if x.abs() < F::of(F::BIAS - 3.0);
    log(x) = LogArgument::of_normal(x).natural_log(), if is_positive_normal(x);
    log2(x) = LogArgument::of_normal(x).binary_log(), if is_positive_normal(x);
    log10(x) = LogArgument::of_normal(x).decimal_log(), if is_positive_normal(x);
    sin(x) = sin(x), if !is_huge_angle(x);
    cos(x) = cos(x), if !is_huge_angle(x);
    tan(x) = tan(x), if !is_huge_angle(x);
}

/// Every power of two with its neighbours, and eighths to beyond where exponentials overflow.
#[cfg(test)]
fn samples<F: Float>() -> impl Iterator<Item = F> {
    let powers = (-1075..=1024).flat_map(|k| [0.99, 1.0, 1.5].map(|it| it * f64::from(k).exp2()));
    let eighths = (0..9000).map(|count| f64::from(count) / 8.0);
    powers.chain(eighths).chain([f64::NAN]).flat_map(|x| [F::of(x), F::of(-x)])
}
