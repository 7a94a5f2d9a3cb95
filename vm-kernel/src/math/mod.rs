//! Placeholder signatures for the maths library.
macro_rules! placeholders {
    ($m:ident $t:ident) => {
        pub mod $m {
            placeholders!(@ $t: rsqrt cbrt exp exp2 expm1 log log2 log10 log1p sin cos tan sin_huge cos_huge
                tan_huge asin acos atan sinh cosh tanh asinh acosh atanh erf);
            placeholders!(@@ $t: pow atan2 hypot floor_div floor_mod);
            pub fn is_huge_angle(_: $t) -> bool { false }
        }
    };
    (@ $t:ident: $($f:ident)*) => {$(pub fn $f(_: $t) -> $t { $t::NAN })*};
    (@@ $t:ident: $($f:ident)*) => {$(pub fn $f(_: $t, _: $t) -> $t { $t::NAN })*};
}
placeholders!(single f32);
placeholders!(double f64);
