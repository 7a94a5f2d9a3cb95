//! Finds the arithmetic that may wrap harmlessly, because a mask drops its high bits.

use gpuvm_kernel::Op;
use rustc_hash::FxHashSet;

use super::syntax::{Binary, ExprKind, SourceRange, Tree, Unary};

/// The operations whose results go to an `&`, by way of nothing that reads their high bits.
pub fn masked_operations(tree: &Tree) -> FxHashSet<SourceRange> {
    let (mut is_masked, mut sites) = (vec![false; tree.exprs.len()], FxHashSet::default());
    // An expression comes after its parts, so going backwards finds its own answer first.
    for (position, expr) in tree.exprs.iter().enumerate().rev() {
        let own = is_masked[position];
        match expr.kind {
            ExprKind::Unary(Unary::Minus | Unary::Plus | Unary::Invert, operand) => {
                is_masked[operand.position()] = own;
            }
            ExprKind::Binary(Binary::Arithmetic(op), left, right) => {
                [is_masked[left.position()], is_masked[right.position()]] = match op {
                    Op::And => [true, true],
                    Op::Or | Op::Xor | Op::Add | Op::Sub | Op::Mul => [own, own],
                    Op::Shl | Op::Pow => [own, false],
                    _ => [false, false],
                };
            }
            ExprKind::Call(callee, args) if matches!(tree[callee].kind, ExprKind::Name("xor")) => {
                tree[args].iter().for_each(|arg| is_masked[arg.position()] = own);
            }
            _ => {}
        }
        sites.extend(own.then_some(expr.site));
    }
    sites
}
