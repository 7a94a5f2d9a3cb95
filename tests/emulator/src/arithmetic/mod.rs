//! The meaning of each instruction that only computes a value.

use std::sync::Arc;

use crate::opcode::{Class, Opcode, Type};

/// An [`Arithmetic`] from a closure over one to four words.
macro_rules! arithmetic {
    (|$($source:ident),+| $body:expr) => {
        $crate::arithmetic::Arithmetic {
            sources: [$(stringify!($source)),+].len(),
            operation: std::sync::Arc::new(move |a, b, c, d| {
                let [$($source,)+ ..]: [u64; 4] = [a, b, c, d];
                $body
            }),
        }
    };
}
pub(crate) use arithmetic;

mod convert;
mod float;
mod integer;

pub type Operation = Arc<dyn Fn(u64, u64, u64, u64) -> u64 + Send + Sync>;

#[derive(Clone)]
pub struct Arithmetic {
    pub sources: usize,
    pub operation: Operation,
}

/// What `opcode` computes, and the type of its sources.
pub fn decode(opcode: &mut Opcode) -> Option<(Arithmetic, Type)> {
    let ty = opcode.take_type()?;
    let arithmetic = match opcode.name {
        "cvt" => {
            let from = opcode.take_type()?;
            return Some((convert::decode(opcode, ty, from)?, from));
        }
        "mov" => arithmetic!(|a| a),
        "selp" => arithmetic!(|a, b, condition| if condition & 1 == 1 { a } else { b }),
        "setp" => {
            let combiner = opcode.take_any(&["and", "or", "xor"]);
            let test = typed(opcode, ty)?;
            let Some(combiner) = combiner else { return Some((test, ty)) };
            let (test, combine) = (test.operation, named(combiner, ty)?);
            arithmetic!(|a, b, c| combine(test(a, b, 0, 0), c, 0, 0))
        }
        _ => typed(opcode, ty)?,
    };
    Some((arithmetic, ty))
}

/// What `atom` or `red` makes of the old value and the sources, which do not count the old value.
pub fn atomic(opcode: &mut Opcode, ty: Type) -> Option<Arithmetic> {
    let names = ["add", "min", "max", "and", "or", "xor", "inc", "dec", "exch", "cas"];
    let word = move |word| ty.truncate(word);
    let (sources, operation) = match (opcode.take_any(&names)?, ty) {
        ("add", Type::F32) => (1, named("add.rn.ftz", ty)?),
        ("add", Type::F64) => (1, named("add.rn", ty)?),
        (_, Type::F32 | Type::F64) => return None,
        ("cas", _) => (2, arithmetic!(|old, b, c| if old == word(b) { c } else { old }).operation),
        ("exch", _) => (1, arithmetic!(|_old, b| b).operation),
        ("inc", _) => (1, arithmetic!(|old, b| if old >= word(b) { 0 } else { old + 1 }).operation),
        ("dec", _) => {
            (1, arithmetic!(|old, b| if old == 0 || old > word(b) { b } else { old - 1 }).operation)
        }
        (name, _) => (1, named(name, ty)?),
    };
    Some(Arithmetic { sources, operation })
}

fn named(name: &str, ty: Type) -> Option<Operation> {
    Some(typed(&mut Opcode::new(name), ty)?.operation)
}

fn typed(opcode: &mut Opcode, ty: Type) -> Option<Arithmetic> {
    match (ty.class, ty.bits) {
        (Class::Float, 32) => float::decode::<f32>(opcode),
        (Class::Float, _) => float::decode::<f64>(opcode),
        _ => integer::decode(opcode, ty),
    }
}

/// Whether a comparison holds when its first source is less than, equal to and greater than its
/// second.
fn comparison(name: &str) -> Option<[bool; 3]> {
    Some(match name {
        "eq" => [false, true, false],
        "ne" => [true, false, true],
        "lt" | "lo" => [true, false, false],
        "le" | "ls" => [true, true, false],
        "gt" | "hi" => [false, false, true],
        "ge" | "hs" => [false, true, true],
        _ => return None,
    })
}
