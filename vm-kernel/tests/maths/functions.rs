//! Each function, with its bound and its twin in the platform's C library.

use gpuvm_kernel::isa::operations;

use crate::{Format, apply};

pub struct Function {
    pub name: &'static str,
    /// In ulps.
    pub bound: f64,
    pub ours: fn(Format, f64, f64) -> f64,
    pub platform: fn(f64, f64) -> f64,
}

/// Rust's own forms of these are unstable, or less accurate.
mod c {
    // SAFETY: C99 declares them so, and they accept every value.
    unsafe extern "C" {
        pub safe fn asinh(x: f64) -> f64;
        pub safe fn acosh(x: f64) -> f64;
        pub safe fn atanh(x: f64) -> f64;
        pub safe fn erf(x: f64) -> f64;
    }
}

macro_rules! functions {
    ($($name:literal $op:ident $bound:literal $platform:expr;)+) => {
        pub const FUNCTIONS: &[Function] = &[$(Function {
            name: $name,
            bound: $bound as f64,
            ours: apply::<operations::$op<f32>, operations::$op<f64>>,
            platform: $platform,
        }),+];
    };
}

functions! {
    "rsqrt" Rsqrt 2 |x, _| 1.0 / x.sqrt();
    "cbrt" Cbrt 2 |x, _| x.cbrt();
    "exp" Exp 2 |x, _| x.exp();
    "exp2" Exp2 2 |x, _| x.exp2();
    "expm1" Expm1 2 |x, _| x.exp_m1();
    "log" Log 2 |x, _| x.ln();
    "log2" Log2 2 |x, _| x.log2();
    "log10" Log10 2 |x, _| x.log10();
    "log1p" Log1p 2 |x, _| x.ln_1p();
    "sin" Sin 2 |x, _| x.sin();
    "cos" Cos 2 |x, _| x.cos();
    "tan" Tan 4 |x, _| x.tan();
    "asin" Asin 2 |x, _| x.asin();
    "acos" Acos 2 |x, _| x.acos();
    "atan" Atan 2 |x, _| x.atan();
    "sinh" Sinh 4 |x, _| x.sinh();
    "cosh" Cosh 4 |x, _| x.cosh();
    "tanh" Tanh 4 |x, _| x.tanh();
    "asinh" Asinh 4 |x, _| c::asinh(x);
    "acosh" Acosh 4 |x, _| c::acosh(x);
    "atanh" Atanh 4 |x, _| c::atanh(x);
    "erf" Erf 4 |x, _| c::erf(x);
    "atan2" Atan2 4 f64::atan2;
    "hypot" Hypot 2 f64::hypot;
    "pow" Pow 4 f64::powf;
}

pub fn named(name: &str) -> &'static Function {
    FUNCTIONS.iter().find(|function| function.name == name).expect("a listed function")
}
