//! `//` and `%` against NumPy.

use gpuvm_kernel::isa::operations::{FloorDiv, Mod};

use crate::{Format, apply, identical};

#[track_caller]
fn check(format: Format, a: f64, b: f64, (quotient, remainder): (f64, f64)) {
    let got = (
        apply::<FloorDiv<f32>, FloorDiv<f64>>(format, a, b),
        apply::<Mod<f32>, Mod<f64>>(format, a, b),
    );
    assert!(
        identical(got.0, quotient) && identical(got.1, remainder),
        "{format:?} divmod({a:e}, {b:e}) gave {got:?}, not ({quotient:e}, {remainder:e})"
    );
}

#[test]
fn answers_from_numpy() {
    const INFINITY: f64 = f64::INFINITY;
    for (a, b, want) in [
        (-7.0, 2.0, (-4.0, 1.0)),
        (7.0, -2.0, (-4.0, -1.0)),
        (6.0, -2.0, (-3.0, -0.0)),
        (-0.0, 3.0, (-0.0, 0.0)),
        (1.0, 0.1, (9.0, 0.09999999999999995)),
        (-1e-30, 1.0, (-1.0, 1.0)),
        (1e22, 7.0, (1.4285714285714287e21, 4.0)),
        (1e300, -0.001, (-1e303, -0.0004445241593919432)),
        (1e308, 1e-320, (INFINITY, 3.24e-321)),
        (1.0, 0.0, (INFINITY, f64::NAN)),
        (0.0, 0.0, (f64::NAN, f64::NAN)),
        (INFINITY, 2.0, (f64::NAN, f64::NAN)),
        (2.0, INFINITY, (0.0, 2.0)),
        (-2.0, INFINITY, (-1.0, INFINITY)),
    ] {
        check(Format::Double, a, b, want);
    }
}

/// NumPy's definition, over the platform's `fmod`.
fn divmod(format: Format, a: f64, b: f64) -> (f64, f64) {
    let (ratio, truncated) = (format.round(a / b), a % b);
    if b == 0.0 {
        return (ratio, f64::NAN);
    }
    let (mut quotient, mut remainder) = (format.round(format.round(a - truncated) / b), truncated);
    if truncated != 0.0 && (truncated < 0.0) != (b < 0.0) {
        (quotient, remainder) = (format.round(quotient - 1.0), format.round(truncated + b));
    }
    let whole = if quotient - quotient.floor() > 0.5 { quotient.ceil() } else { quotient.floor() };
    (whole.copysign(ratio), remainder.copysign(b))
}

#[test]
fn samples_follow_numpys_definition() {
    let mut rng = fastrand::Rng::with_seed(2);
    for format in Format::BOTH {
        for (a, b) in format.pairs(20_000) {
            // Nearly whole quotients are the ones that rounding can spoil.
            let multiple = format.round(b * (rng.i64(..) >> rng.u32(8..64)) as f64);
            for a in [a, multiple] {
                check(format, a, b, divmod(format, a, b));
            }
        }
    }
}
