//! Integer, bit and predicate instructions.

use super::{Arithmetic, comparison};
use crate::POISON;
use crate::opcode::{Class, Opcode, Type};

pub fn decode(opcode: &mut Opcode, ty: Type) -> Option<Arithmetic> {
    let value = move |word| ty.value(word);
    let name = opcode.name;
    Some(match name {
        "add" if opcode.take("sat") => arithmetic!(|a, b| ty.saturate(value(a) + value(b))),
        "sub" if opcode.take("sat") => arithmetic!(|a, b| ty.saturate(value(a) - value(b))),
        "add" => arithmetic!(|a, b| a.wrapping_add(b)),
        "sub" => arithmetic!(|a, b| a.wrapping_sub(b)),
        "mul" | "mad" => {
            let half = opcode.take_any(&["lo", "hi", "wide"])?;
            let shift = if half == "hi" { ty.bits } else { 0 };
            let product = move |a, b| (value(a).wrapping_mul(value(b)) >> shift) as u64;
            match opcode.name {
                "mul" => arithmetic!(|a, b| product(a, b)),
                _ => arithmetic!(|a, b, c| product(a, b).wrapping_add(c)),
            }
        }
        "div" => arithmetic!(|a, b| value(a).checked_div(value(b)).map_or(POISON, |q| q as u64)),
        "rem" => arithmetic!(|a, b| value(a).checked_rem(value(b)).map_or(POISON, |r| r as u64)),
        "neg" => arithmetic!(|a| a.wrapping_neg()),
        "abs" => arithmetic!(|a| value(a).unsigned_abs() as u64),
        "min" => arithmetic!(|a, b| if value(a) < value(b) { a } else { b }),
        "max" => arithmetic!(|a, b| if value(a) > value(b) { a } else { b }),
        "setp" => {
            let holds = opcode.take_with(comparison)?;
            arithmetic!(|a, b| holds[(value(a).cmp(&value(b)) as isize + 1) as usize].into())
        }
        _ => return bitwise(opcode, ty),
    })
}

fn bitwise(opcode: &mut Opcode, ty: Type) -> Option<Arithmetic> {
    let bits = ty.bits;
    Some(match opcode.name {
        "and" => arithmetic!(|a, b| a & b),
        "or" => arithmetic!(|a, b| a | b),
        "xor" => arithmetic!(|a, b| a ^ b),
        "not" => arithmetic!(|a| !a),
        "cnot" => arithmetic!(|a| (ty.truncate(a) == 0).into()),
        "shl" => arithmetic!(|a, count| a.unbounded_shl(count as u32)),
        "shr" => arithmetic!(|a, count| ty.value(a).unbounded_shr(count as u32) as u64),
        "popc" => arithmetic!(|a| ty.truncate(a).count_ones().into()),
        "clz" => arithmetic!(|a| (ty.truncate(a).leading_zeros() - (64 - bits)).into()),
        "brev" => arithmetic!(|a| a.reverse_bits() >> (64 - bits)),
        "bfind" => {
            let as_shift = opcode.take("shiftamt");
            arithmetic!(|a| match ty.value(a).max(!ty.value(a)).checked_ilog2() {
                None => u64::MAX,
                Some(place) if as_shift => (bits - 1 - place).into(),
                Some(place) => place.into(),
            })
        }
        "bfe" => arithmetic!(|a, start, length| {
            let field = ty.value(a).unbounded_shr(start as u8 as u32) as u64;
            match (length as u8 as u32).min(bits) {
                0 => 0,
                bits => Type { bits, ..ty }.value(field) as u64,
            }
        }),
        "bfi" => arithmetic!(|field, base, start, length| {
            let place = |word: u64| word.unbounded_shl(start as u8 as u32);
            let mask = place(!u64::MAX.unbounded_shl(length as u8 as u32));
            base & !mask | place(field) & mask
        }),
        "shf" => {
            let left = opcode.take_any(&["l", "r"])? == "l";
            let wrap = opcode.take_any(&["wrap", "clamp"])? == "wrap";
            arithmetic!(|low, high, count| {
                let count = if wrap { count as u32 % 32 } else { (count as u32).min(32) };
                if left { pair(low, high) << count >> 32 } else { pair(low, high) >> count }
            })
        }
        "prmt" if ty.class == Class::Untyped => arithmetic!(|low, high, selectors| {
            (0..4).fold(0, |word, place| {
                let selector = selectors >> (4 * place);
                let byte = (pair(low, high) >> (8 * (selector & 7))) as i8;
                let byte = if selector & 8 == 0 { byte } else { byte >> 7 };
                word | u64::from(byte as u8) << (8 * place)
            })
        }),
        "lop3" => arithmetic!(|a, b, c, table| {
            let is = |word: u64, bit: u64| if bit == 0 { !word } else { word };
            let rows = (0..8).filter(|row| table >> row & 1 == 1);
            rows.fold(0, |word, row| word | is(a, row & 4) & is(b, row & 2) & is(c, row & 1))
        }),
        _ => return None,
    })
}

fn pair(low: u64, high: u64) -> u64 {
    high << 32 | u64::from(low as u32)
}
