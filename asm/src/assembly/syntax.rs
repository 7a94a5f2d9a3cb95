//! The punctuation of an instruction, which the parser, the printer and the manual share.

use gpuvm_kernel::Op;
use gpuvm_kernel::isa::{OpClass, OperandKind, Results};

use crate::program::fields::arity;

/// What parts operands of these kinds, as in `atomic add a[i], 1` and `call f(x)`.
pub(super) fn gap(previous: Option<OperandKind>, kind: OperandKind) -> &'static str {
    match (previous, kind) {
        (Some(OperandKind::Function), _) | (_, OperandKind::Indices | OperandKind::Sizes) => "",
        (None | Some(OperandKind::Combiner), _) => " ",
        _ => ", ",
    }
}

/// How an instruction is written, such as `store array[indices], value`.
pub fn usage(op: Op) -> String {
    let mnemonic = op.mnemonic();
    let OpClass::Statement { operands, results } = op.info().form else {
        let names = &["a", "b", "c"][..arity(op).unwrap_or_default()];
        return format!("result = {mnemonic} {}", names.join(", "));
    };
    let results = match results {
        Results::None => "",
        Results::Element if op.is_fetching() => "old = ",
        Results::Element => "element = ",
        Results::Total => "total = ",
        Results::Size if op.is_collective() => "index = ",
        Results::Size => "size = ",
        Results::Counters if operands[0].1 == OperandKind::Range => "counter = ",
        Results::Counters => "counters = ",
        Results::Returned => "results = ",
    };
    let (mut text, mut previous) = (format!("{results}{mnemonic}"), None);
    for &(name, kind) in operands {
        text += gap(previous, kind);
        text += &match kind {
            OperandKind::Values if previous == Some(OperandKind::Function) => format!("({name})"),
            OperandKind::Indices | OperandKind::Sizes => format!("[{name}]"),
            OperandKind::Text => format!("\"{name}\""),
            OperandKind::Combiner => "combiner".into(),
            OperandKind::Range => "start..end".into(),
            OperandKind::Ranges => "start..end, …".into(),
            _ => name.into(),
        };
        previous = Some(kind);
    }
    text
}
