//! Lays an instruction's flat operand list over its row in the instruction table.

use std::ops::Range;

use gpuvm_kernel::isa::OperandKind;
use gpuvm_kernel::{Op, Type};

use super::CounterRange;

/// The positions that each of `kinds` takes among `count` operands, if that count is possible.
///
/// A row has at most one list, which takes whatever the other kinds leave over.
pub fn fields(
    kinds: &'static [(&'static str, OperandKind)],
    count: usize,
) -> Option<impl Iterator<Item = (OperandKind, Range<usize>)>> {
    let spare = count.checked_sub(kinds.iter().filter_map(|&(_, kind)| width(kind)).sum())?;
    let fits = match kinds.iter().find(|&&(_, kind)| width(kind).is_none()) {
        Some((_, OperandKind::Ranges)) => spare > 0 && spare.is_multiple_of(CounterRange::OPERANDS),
        Some(_) => true,
        None => spare == 0,
    };
    fits.then(|| {
        kinds.iter().scan(0, move |next, &(_, kind)| {
            let start = *next;
            *next += width(kind).unwrap_or(spare);
            Some((kind, start..*next))
        })
    })
}

/// How many operands a kind takes; `None` for a list.
fn width(kind: OperandKind) -> Option<usize> {
    match kind {
        OperandKind::Indices | OperandKind::Sizes | OperandKind::Ranges | OperandKind::Values => {
            None
        }
        OperandKind::Range => Some(CounterRange::OPERANDS),
        _ => Some(1),
    }
}

/// How many operands an operation takes; `None` for a statement.
pub fn arity(op: Op) -> Option<usize> {
    Some(Type::ALL.into_iter().find_map(|ty| op.signature(ty))?.operands().count())
}
