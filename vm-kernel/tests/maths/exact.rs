//! Results that users expect to the last bit, whatever the bounds allow.

use std::f64::consts::{E, FRAC_PI_2, FRAC_PI_4, LN_2, PI};

use crate::functions::named;
use crate::{Format, identical};

/// Arguments and result are first rounded to `format`.
#[track_caller]
fn check(format: Format, name: &str, arguments: &[f64], want: f64) {
    let got = (named(name).ours)(format, arguments[0], arguments[arguments.len() - 1]);
    assert!(identical(got, format.round(want)), "{format:?} {name}{arguments:?} gave {got:e}");
}

#[test]
fn familiar_values() {
    let cases: &[(&str, &[f64], f64)] = &[
        ("exp", &[0.0], 1.0),
        ("exp", &[1.0], E),
        ("log", &[1.0], 0.0),
        ("log", &[2.0], LN_2),
        ("sin", &[FRAC_PI_2], 1.0),
        ("sin", &[-FRAC_PI_2], -1.0),
        ("cos", &[0.0], 1.0),
        ("cos", &[1e-9], 1.0),
        ("cos", &[PI], -1.0),
        ("cos", &[2.0 * PI], 1.0),
        ("asin", &[1.0], FRAC_PI_2),
        ("acos", &[0.0], FRAC_PI_2),
        ("acos", &[-1.0], PI),
        ("atan", &[1.0], FRAC_PI_4),
        ("atan", &[f64::INFINITY], FRAC_PI_2),
        ("atan2", &[2.0, 2.0], FRAC_PI_4),
        ("atan2", &[2.0, 0.0], FRAC_PI_2),
        ("atan2", &[-0.0, -1.0], -PI),
        ("atan2", &[f64::INFINITY, f64::NEG_INFINITY], 3.0 * FRAC_PI_4),
        ("cosh", &[0.0], 1.0),
        ("tanh", &[25.0], 1.0),
        ("tanh", &[f64::NEG_INFINITY], -1.0),
        ("erf", &[6.0], 1.0),
        ("erf", &[f64::NEG_INFINITY], -1.0),
        ("expm1", &[f64::NEG_INFINITY], -1.0),
        ("rsqrt", &[4.0], 0.5),
        ("hypot", &[3.0, 4.0], 5.0),
        ("hypot", &[-12.0, 5.0], 13.0),
        ("pow", &[-1.0, f64::INFINITY], 1.0),
        ("pow", &[1.0, f64::NAN], 1.0),
        ("pow", &[f64::NAN, 0.0], 1.0),
    ];
    for format in Format::BOTH {
        for &(name, arguments, want) in cases {
            check(format, name, arguments, want);
        }
    }
}

#[test]
fn powers_of_two_and_ten() {
    for format in Format::BOTH {
        let mut power = format.ulp(0.0);
        for k in format.pick(-149..128, -1074..1024).map(f64::from) {
            check(format, "exp2", &[k], power);
            check(format, "pow", &[2.0, k], power);
            check(format, "log2", &[power], k);
            power *= 2.0;
        }
        for k in format.pick(-37..39, -307..309) {
            check(format, "log10", &[format!("1e{k}").parse().unwrap()], k.into());
        }
    }
}

#[test]
fn whole_powers_and_roots() {
    for format in Format::BOTH {
        for n in (2..2000).map(f64::from) {
            let powers = std::iter::successors(Some(n), |power| Some(power * n));
            for (power, k) in powers.take_while(|&power| format.ulp(power) <= 1.0).zip(1..) {
                check(format, "pow", &[n, k.into()], power);
                check(format, "pow", &[-n, k.into()], if k % 2 == 0 { power } else { -power });
                match k {
                    2 => check(format, "pow", &[power, 0.5], n),
                    3 => check(format, "cbrt", &[-power], -n),
                    _ => {}
                }
            }
        }
    }
}

#[test]
fn identities() {
    for format in Format::BOTH {
        for (x, y) in format.pairs(10_000) {
            let ours = |name, x, y| (named(name).ours)(format, x, y);
            check(format, "pow", &[x, 1.0], x);
            check(format, "hypot", &[x, 0.0], x.abs());
            check(format, "hypot", &[x, y], ours("hypot", y, x));
            for name in ["sin", "tan", "asin", "atan", "sinh", "tanh", "asinh", "atanh", "erf"] {
                check(format, name, &[-x], -ours(name, x, x));
            }
            for name in ["cos", "cosh"] {
                check(format, name, &[-x], ours(name, x, x));
            }
        }
    }
}

/// `acos(cos(x))` and `sqrt(1 - sin(x) ** 2)` must not be NaN.
#[test]
fn the_sine_never_passes_one() {
    for format in Format::BOTH {
        // Farther from the peak, the true value is too low for the error to lift it over 1.
        let step = format.pick(format.ulp(1.0), 4e-12);
        for x in (-10_000..10_000).map(|n| FRAC_PI_2 + f64::from(n) * step) {
            assert!((named("sin").ours)(format, x, x) <= 1.0, "{format:?} sin({x})");
        }
    }
}
