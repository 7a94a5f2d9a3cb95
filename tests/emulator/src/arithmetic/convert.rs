//! `cvt`.

use std::cmp::Ordering;

use super::Arithmetic;
use super::float::Float;
use crate::opcode::{Class, Opcode, Type};

#[derive(Clone, Copy)]
enum Rounding {
    Nearest,
    Zero,
    Down,
    Up,
}

impl Rounding {
    fn parse(name: &str) -> Option<Self> {
        match name {
            "rn" => Some(Self::Nearest),
            "rz" => Some(Self::Zero),
            "rm" => Some(Self::Down),
            "rp" => Some(Self::Up),
            _ => None,
        }
    }

    /// Parses `rni` and its like.
    fn parse_whole(name: &str) -> Option<Self> {
        Self::parse(name.strip_suffix('i')?)
    }

    fn to_whole(self, value: f64) -> f64 {
        match self {
            Self::Nearest => value.round_ties_even(),
            Self::Zero => value.trunc(),
            Self::Down => value.floor(),
            Self::Up => value.ceil(),
        }
    }

    /// The rounded value, given the nearest one and how that compares with the exact one.
    fn correct<F: Float>(self, nearest: F, error: Option<Ordering>) -> F {
        let up = match self {
            Self::Nearest => return nearest,
            Self::Zero => nearest.into().is_sign_negative(),
            Self::Down => false,
            Self::Up => true,
        };
        let overshot = if up { Ordering::Less } else { Ordering::Greater };
        if error == Some(overshot) { nearest.step(up) } else { nearest }
    }
}

pub fn decode(opcode: &mut Opcode, to: Type, from: Type) -> Option<Arithmetic> {
    let (flush, saturate) = (opcode.take("ftz"), opcode.take("sat"));
    let source = move |word| match from {
        Type::F32 => f32::read(word, flush).into(),
        _ => f64::from_word(word),
    };
    match (to, from.class) {
        (Type::F32, _) => to_float::<f32>(opcode, from, source, flush, saturate),
        (Type::F64, _) => to_float::<f64>(opcode, from, source, false, saturate),
        (_, Class::Float) => {
            let rounding = opcode.take_with(Rounding::parse_whole)?;
            let nan = if from.bits == 64 || to.bits == 64 { 1 << (to.bits - 1) } else { 0 };
            Some(arithmetic!(|a| match source(a) {
                a if a.is_nan() => to.value(nan) as u64,
                a => to.saturate(rounding.to_whole(a) as i128),
            }))
        }
        _ if saturate => Some(arithmetic!(|a| to.saturate(from.value(a)))),
        _ => Some(arithmetic!(|a| to.value(from.value(a) as u64) as u64)),
    }
}

fn to_float<F: Float>(
    opcode: &mut Opcode,
    from: Type,
    source: impl Fn(u64) -> f64 + Send + Sync + 'static,
    flush: bool,
    saturate: bool,
) -> Option<Arithmetic> {
    let finish = move |result: F| match result.into() {
        value if saturate => {
            F::nearest(if value > 0.0 { value.min(1.0) } else { 0.0 }).written(flush)
        }
        _ => result.written(flush),
    };
    Some(if from.class != Class::Float {
        let rounding = opcode.take_with(Rounding::parse)?;
        arithmetic!(|a| {
            let nearest = F::nearest_integer(from.value(a));
            finish(rounding.correct(nearest, (nearest.into() as i128).partial_cmp(&from.value(a))))
        })
    } else if from.bytes() > size_of::<F>() {
        let rounding = opcode.take_with(Rounding::parse)?;
        arithmetic!(|a| {
            let nearest = F::nearest(source(a));
            finish(rounding.correct(nearest, nearest.into().partial_cmp(&source(a))))
        })
    } else {
        let rounding = opcode.take_with(Rounding::parse_whole);
        arithmetic!(|a| finish(F::nearest(rounding.map_or(source(a), |r| r.to_whole(source(a))))))
    })
}
