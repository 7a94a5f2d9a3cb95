//! Hints for names that scripts do not have.
//!
//! People act on a hint without checking it, so one is given only if following it keeps the
//! meaning that the name has in NumPy, C and GLSL.

use super::builtin;
use super::notation::{Notation, ROW, numbered};
use super::prelude::GPLEARN;

/// What to write for a name from another language.
pub fn translation(name: &str) -> Option<&'static str> {
    Some(match name {
        "True" => "write `true`",
        "False" => "write `false`",
        "int" => "write `i32`, or `i64` for NumPy's `int`",
        "uint" => "write `u32`, or `u64` for NumPy's `uint`",
        "float" => "write `f32`, or `f64` for Python's `float`",
        "int32" => "write `i32`",
        "uint32" => "write `u32`",
        "long" | "int64" => "write `i64`",
        "ulong" | "uint64" => "write `u64`",
        "float32" => "write `f32`",
        "double" | "float64" => "write `f64`",
        "ln" => "write `log`",
        "sine" => "did you mean `sin`?",
        "cosine" => "did you mean `cos`?",
        "e" | "E" => "for Euler's number, write `exp(1)`",
        "tau" => "write `2 * pi`",
        "square" => "write `x ** 2`",
        "inversesqrt" => "write `rsqrt`",
        "normalise" => "did you mean `normalize`?",
        "distance" => "write `length(a - b)` for vectors, and `abs(a - b)` for numbers",
        "saturate" => "write `clamp(x, 0, 1)`",
        "texture" => "write `sample(image, uv)`",
        "rand" | "random" => "draw from a generator: `rng(seed, i).uniform()`",
        "sum" => "outside `eval`, a stage totals an array: `total += x[i]`",
        "mean" => "outside `eval`, a stage averages an array: `total += x[i] / n`",
        "frame" => "declare it: `param frame = 0`",
        "lerp" => "write `mix`",
        "mod" => "write `a % b`, which has the sign of `b`",
        "fmod" => "write `sign(a) * (abs(a) % abs(b))`; `a % b` has the sign of `b`, not of `a`",
        "sinc" => "NumPy's is `sin(pi * x) / (pi * x)` and SymPy's `sin(x) / x`; both are 1 at 0",
        "bitwise_xor" | "logical_xor" => "write `xor(a, b)`, for integers or for `bool`s",
        "np" | "numpy" | "math" => "functions need no prefix: write `sin(x)`",
        _ => return None,
    })
}

/// What to do about a name that a formula would have in another dialect.
pub fn in_formula(name: &str, notation: &Notation) -> Option<String> {
    if GPLEARN.find(name).is_some() {
        return Some("if gplearn printed this, give the dialect `gplearn`".into());
    }
    let is_input = notation.is_standard() && numbered(name).is_some_and(|it| it.0 == ROW);
    is_input.then(|| "give the dialect: `gplearn` counts from `X0`, and `operon` from `X1`".into())
}

/// The built-in that `name` is a mistyping of.
///
/// Edit distance will not do here, since the names of different functions are often one letter
/// apart: `sort` and `sqrt`, `erfc` and `erf`, `cot` and `cos`. So only slips of the fingers count.
pub fn mistyped_builtin(name: &str) -> Option<&'static str> {
    let lower = name.to_ascii_lowercase();
    let names = || builtin::NAMES.iter().copied();
    // `fact`, a factorial, is the one known name that looks like such a slip.
    let is_slip = |it: &&str| lower != "fact" && is_slip(lower.as_bytes(), it.as_bytes());
    names().find(|&it| it == lower).or_else(|| names().find(is_slip))
}

/// Whether `typed` is `meant` with two letters exchanged, one doubled, or an inner one left out.
fn is_slip(typed: &[u8], meant: &[u8]) -> bool {
    let same = typed.iter().zip(meant).take_while(|(a, b)| a == b).count();
    let has_digit = typed.iter().any(u8::is_ascii_digit);
    match (&typed[same..], &meant[same..]) {
        ([a, b, rest @ ..], [c, d, other @ ..]) if (a, b, rest) == (d, c, other) => true,
        _ if same == 0 || has_digit => false,
        ([extra, rest @ ..], other) if rest == other => *extra == typed[same - 1],
        (rest @ [_, ..], [_, other @ ..]) => rest == other && typed.len() >= 4,
        _ => false,
    }
}

#[cfg(test)]
mod tests {
    use super::mistyped_builtin;

    #[test]
    fn slips_of_the_fingers_are_corrected() {
        let slips = "sqtr sqrt  sqrtt sqrt  Sin sin  PI pi  lenght length  flor floor  clmap clamp
            smothstep smoothstep  normalze normalize  vce3 vec3";
        let words: Vec<&str> = slips.split_whitespace().collect();
        for pair in words.chunks(2) {
            assert_eq!(mistyped_builtin(pair[0]), Some(pair[1]));
        }
    }

    #[test]
    fn functions_of_numpy_c_and_glsl_are_not_taken_for_slips() {
        let names = "sqr erfc erfinv cot coth acot arccot sec sech sinc sind cosd isin amin amax
            exp1 exp10 expm logb logm modf fdim fact uvec2 dvec3 dmat3 f16 i128 fix norm
            isnat frexp ldexp nanmin ceil2 round_ sinpi cospi tanpi lrint print2 dog vdot";
        for name in names.split_whitespace() {
            assert_eq!(mistyped_builtin(name), None, "{name}");
        }
    }
}
