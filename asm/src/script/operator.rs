//! How the operators are written.

use gpuvm_kernel::Op;

const SYMBOLS: [(&str, Op); 13] = [
    ("+", Op::Add),
    ("-", Op::Sub),
    ("*", Op::Mul),
    ("/", Op::Div),
    ("//", Op::FloorDiv),
    ("%", Op::Mod),
    ("**", Op::Pow),
    ("&", Op::And),
    ("|", Op::Or),
    ("^", Op::Xor),
    ("<<", Op::Shl),
    (">>", Op::Shr),
    ("~", Op::Not),
];

pub fn from_symbol(symbol: &str) -> Option<Op> {
    SYMBOLS.iter().find(|row| row.0 == symbol).map(|row| row.1)
}

/// The operator for `op`, or else its function.
pub fn symbol(op: Op) -> &'static str {
    let op = if op == Op::Neg { Op::Sub } else { op };
    SYMBOLS.iter().find(|row| row.1 == op).map_or(op.mnemonic(), |row| row.0)
}
