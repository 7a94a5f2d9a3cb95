//! The error bounds, and C's special cases.

use crate::functions::{FUNCTIONS, named};
use crate::{Format, identical};

/// `slack` allows for the platform's own error.
fn compare_with_platform(format: Format, slack: f64) {
    let pairs = format.pairs(20_000);
    for function in FUNCTIONS {
        for &(x, y) in &pairs {
            let (got, want) = ((function.ours)(format, x, y), (function.platform)(x, y));
            let is_special = !got.is_finite() || !want.is_finite() || want == 0.0;
            let is_near = got.is_sign_negative() == want.is_sign_negative()
                && (got - want).abs() <= (function.bound + slack) * format.ulp(want);
            assert!(
                if is_special { identical(got, format.round(want)) } else { is_near },
                "{}({x:e}, {y:e}) gave {got:e}, not {want:e}",
                function.name
            );
        }
    }
}

#[test]
fn f32_is_within_bounds_of_the_platforms_f64() {
    compare_with_platform(Format::Single, 0.0);
}

#[test]
fn f64_agrees_with_the_platform() {
    compare_with_platform(Format::Double, 1.0);
}

#[test]
fn f64_is_within_bounds_of_mpmath() {
    let mut unchecked: Vec<_> = FUNCTIONS.iter().map(|function| function.name).collect();
    for row in include_str!("answers.txt").lines().filter(|line| !line.starts_with('#')) {
        let (name, numbers) = row.split_once(' ').unwrap();
        let numbers: Vec<f64> = numbers.split(' ').map(|text| text.parse().unwrap()).collect();
        let ([x @ y, nearest, excess] | [x, y, nearest, excess]) = numbers[..] else {
            panic!("a malformed row: {row}")
        };
        let function = named(name);
        let got = (function.ours)(Format::Double, x, y);
        let error = (got - nearest) / Format::Double.ulp(nearest) - excess;
        assert!(error.abs() <= function.bound, "{row}: {got:e} is {error} ulps off");
        unchecked.retain(|&other| other != name);
    }
    assert_eq!(unchecked, [""; 0]);
}
