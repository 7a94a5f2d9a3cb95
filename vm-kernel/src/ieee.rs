//! The exactly rounded float operations that `core` lacks, on the host and on the GPU.

/// IEEE 754 operations with one right answer, whatever the machine.
pub trait Ieee: Copy {
    /// The positive quiet NaN that stands for every NaN where bits can be seen.
    const QUIET_NAN: Self;
    /// `self * b + c`, rounded once.
    fn fused(self, b: Self, c: Self) -> Self;
    fn square_root(self) -> Self;
    fn round_down(self) -> Self;
    fn round_up(self) -> Self;
    fn round_to_zero(self) -> Self;
    fn round_to_even(self) -> Self;
    /// The lesser value, with -0 below +0, ignoring a lone NaN.
    fn least_number(self, b: Self) -> Self;
    /// The greater value, with -0 below +0, ignoring a lone NaN.
    fn greatest_number(self, b: Self) -> Self;
    /// The lesser value, with -0 below +0, or NaN if either is.
    fn least(self, b: Self) -> Self;
    /// The greater value, with -0 below +0, or NaN if either is.
    fn greatest(self, b: Self) -> Self;
    /// `self`, or [`Self::QUIET_NAN`] for any NaN.
    fn canonical(self) -> Self;
}

macro_rules! methods {
    ($($name:ident($($arg:ident),*) => $body:expr;)*) => {$(
        methods!(@one $name($($arg),*) $body);
    )*};
    (@one $name:ident($a:ident $(, $rest:ident)*) $body:expr) => {
        #[inline(always)]
        fn $name(self $(, $rest: Self)*) -> Self {
            let $a = self;
            $body
        }
    };
}

#[cfg(not(target_arch = "nvptx64"))]
macro_rules! implement {
    ($float:ident, $nan:literal) => {
        impl Ieee for $float {
            const QUIET_NAN: Self = Self::from_bits($nan);
            methods! {
                fused(a, b, c) => a.mul_add(b, c);
                square_root(a) => a.sqrt();
                round_down(a) => a.floor();
                round_up(a) => a.ceil();
                round_to_zero(a) => a.trunc();
                round_to_even(a) => a.round_ties_even();
                least_number(a, b) => {
                    if a.is_nan() { b } else if b.is_nan() { a } else { a.least(b) }
                };
                greatest_number(a, b) => {
                    if a.is_nan() { b } else if b.is_nan() { a } else { a.greatest(b) }
                };
                // Each select gives its second arm on a tie or a NaN, so between them they hold
                // both zeros or the NaN. OR-ing their bits then gives -0 or a NaN.
                least(a, b) => {
                    let (x, y) = (if a < b { a } else { b }, if b < a { b } else { a });
                    Self::from_bits(x.to_bits() | y.to_bits())
                };
                greatest(a, b) => -(-a).least(-b);
                canonical(a) => if a.is_nan() { Self::QUIET_NAN } else { a };
            }
        }
    };
}

#[cfg(not(target_arch = "nvptx64"))]
implement!(f32, 0x7fc0_0000);
#[cfg(not(target_arch = "nvptx64"))]
implement!(f64, 0x7ff8_0000_0000_0000);

/// The value of a PTX snippet over registers of one class, which it calls `{0}` (the result),
/// `{1}` and so on.
#[cfg(target_arch = "nvptx64")]
macro_rules! ptx {
    ($class:ident, $text:expr, $($arg:expr),+) => {{
        let result;
        // SAFETY: the snippets given to this macro only compute a register from registers.
        unsafe {
            core::arch::asm!(
                $text, out($class) result, $(in($class) $arg,)+ options(pure, nomem, nostack)
            );
        }
        result
    }};
}

/// `min` or `max` that passes NaN on. The host's loader enables an `sm_80:` line, in place of the
/// line below it, on GPUs that have the instruction.
#[cfg(target_arch = "nvptx64")]
macro_rules! passing_nan {
    (f32, $op:literal, $a:expr, $b:expr) => {
        ptx!(
            reg32,
            concat!(
                concat!("// sm_80: ", $op, ".NaN.f32 {0}, {1}, {2};\n"),
                concat!("{{ .reg .pred %nan; setp.nan.f32 %nan, {1}, {2}; ", $op),
                ".f32 {0}, {1}, {2}; selp.b32 {0}, 0x7fc00000, {0}, %nan; }}"
            ),
            $a,
            $b
        )
    };
    (f64, $op:literal, $a:expr, $b:expr) => {{
        let number = ptx!(reg64, concat!($op, ".f64 {0}, {1}, {2};"), $a, $b);
        if $a.is_nan() | $b.is_nan() { f64::QUIET_NAN } else { number }
    }};
}

#[cfg(target_arch = "nvptx64")]
macro_rules! implement {
    ($float:ident, $nan:literal, $class:ident, $suffix:literal:
     $fma:ident $sqrt:ident $floor:ident $ceil:ident $trunc:ident $even:ident) => {
        impl Ieee for $float {
            const QUIET_NAN: Self = Self::from_bits($nan);
            methods! {
                fused(a, b, c) => core::intrinsics::$fma(a, b, c);
                square_root(a) => core::intrinsics::$sqrt(a);
                round_down(a) => core::intrinsics::$floor(a);
                round_up(a) => core::intrinsics::$ceil(a);
                round_to_zero(a) => core::intrinsics::$trunc(a);
                round_to_even(a) => core::intrinsics::$even(a);
                least_number(a, b) => ptx!($class, concat!("min", $suffix, " {0}, {1}, {2};"), a, b);
                greatest_number(a, b) =>
                    ptx!($class, concat!("max", $suffix, " {0}, {1}, {2};"), a, b);
                least(a, b) => passing_nan!($float, "min", a, b);
                greatest(a, b) => passing_nan!($float, "max", a, b);
                canonical(a) => if a.is_nan() { Self::QUIET_NAN } else { a };
            }
        }
    };
}

#[cfg(target_arch = "nvptx64")]
implement!(f32, 0x7fc0_0000, reg32, ".f32":
    fmaf32 sqrtf32 floorf32 ceilf32 truncf32 round_ties_even_f32);
#[cfg(target_arch = "nvptx64")]
implement!(f64, 0x7ff8_0000_0000_0000, reg64, ".f64":
    fmaf64 sqrtf64 floorf64 ceilf64 truncf64 round_ties_even_f64);

/// The GPU's approximate `f32` instructions, for `--fast-math`. The host gives the accurate value.
pub mod approximate {
    macro_rules! approximate {
        ($($name:ident($($arg:ident),+) = $text:literal or $accurate:expr;)*) => {$(
            #[inline(always)]
            pub fn $name($($arg: f32),+) -> f32 {
                #[cfg(target_arch = "nvptx64")]
                return ptx!(reg32, $text, $($arg),+);
                #[cfg(not(target_arch = "nvptx64"))]
                $accurate
            }
        )*};
    }

    #[cfg(not(target_arch = "nvptx64"))]
    use crate::math::single;

    approximate! {
        div(a, b) = "div.approx.ftz.f32 {0}, {1}, {2};" or a / b;
        sqrt(a) = "sqrt.approx.ftz.f32 {0}, {1};" or a.sqrt();
        rsqrt(a) = "rsqrt.approx.ftz.f32 {0}, {1};" or single::rsqrt(a);
        exp2(a) = "ex2.approx.ftz.f32 {0}, {1};" or single::exp2(a);
        log2(a) = "lg2.approx.ftz.f32 {0}, {1};" or single::log2(a);
        sin(a) = "sin.approx.ftz.f32 {0}, {1};" or single::sin(a);
        cos(a) = "cos.approx.ftz.f32 {0}, {1};" or single::cos(a);
    }
}
