//! The values at which arithmetic goes wrong.

use std::sync::LazyLock;

use gpuvm_kernel::{Scalar, Type};

use crate::reference::width;

/// The awkward values of a type.
pub fn awkward(ty: Type) -> &'static [Scalar] {
    static ALL: LazyLock<[Vec<Scalar>; 7]> = LazyLock::new(|| Type::ALL.map(list));
    &ALL[ty as usize]
}

macro_rules! floats {
    ($float:ident, $($more:expr),+) => {{
        let (step, tiny) = ($float::EPSILON, $float::from_bits(1));
        let signalling = $float::from_bits($float::NEG_INFINITY.to_bits() + 1);
        let special = [0.0, -0.0, $float::INFINITY, $float::NEG_INFINITY, $float::NAN, signalling];
        let extreme = [tiny, $float::MIN_POSITIVE, tiny - $float::MIN_POSITIVE, $float::MAX];
        let ordinary = [1.0, -1.0, 2.0, 0.5, 3.0, 0.1, -7.25, 1.0 + step, -1e22];
        let ties = [2.5, -1.5, 0.5 - step / 4.0, 1.0 / step - 0.5];
        let integer_limits = [2147483648.0, -2147483904.0, 4294967296.0, 9223372036854775808.0];
        let all = [&special[..], &extreme, &ordinary, &ties, &integer_limits, &[$($more),+]];
        all.concat().into_iter().map(Scalar::new).collect()
    }};
}

fn list(ty: Type) -> Vec<Scalar> {
    match ty {
        Type::Bool => vec![Scalar::new(false), Scalar::new(true)],
        Type::F32 => floats!(f32, 88.5, 1.0 + 1.0 / 4096.0),
        // The last rounds to an f32 subnormal.
        Type::F64 => floats!(f64, 709.5, 1e-41),
        _ => {
            let (width, top) = (width(ty), 1 << (width(ty) - 1));
            let small = [0, 1, 2, 3, 7, 10, 256, -1, -2, -7, -64];
            let shifts = [width - 1, width, width + 1];
            let extreme = [top, top + 1, top - 1, top / 2, 0x1234_5678_9ABC_DEF1];
            // Past what a float, or half of the word, can hold.
            let long: &[i128] = match ty.is_wide() {
                true => &[1 << 31, (1 << 32) - 1, (1 << 32) + 1, (1 << 53) + (1 << 29) + 1],
                false => &[0xFFFF, (1 << 24) + 1],
            };
            let all = [&small[..], &shifts, &extreme, long].concat();
            all.into_iter().map(|value| Scalar::from_integer(ty, value)).collect()
        }
    }
}
