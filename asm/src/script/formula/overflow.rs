//! Traps where a formula's 64-bit integer arithmetic would wrap.
//!
//! NumPy wraps, and so does a formula unless it is [checked](super::Formula::compile_checked). An
//! operation is left unchecked if the formula drops its high bits anyway, as a hash does.

use gpuvm_kernel::{Op, Type};
use rustc_hash::FxHashSet;

use crate::program::Operand;
use crate::script::Result;
use crate::script::arithmetic::Rule;
use crate::script::code::{type_of, whole};
use crate::script::compiler::Compiler;
use crate::script::syntax::{Binary, ExprKind, SourceRange, Tree};
use crate::script::value::{Operands, Value};

/// The operations whose results go to an `&`, by way of nothing that reads their high bits.
pub(super) fn masked_operations(tree: &Tree) -> FxHashSet<SourceRange> {
    let (mut is_masked, mut sites) = (vec![false; tree.exprs.len()], FxHashSet::default());
    // An expression comes after its parts, so going backwards finds its own answer first.
    for (position, expr) in tree.exprs.iter().enumerate().rev() {
        let ExprKind::Binary(Binary::Arithmetic(op), left, right) = expr.kind else { continue };
        let own = is_masked[position];
        sites.extend(own.then_some(expr.site));
        if op == Op::And || (own && matches!(op, Op::Or | Op::Add | Op::Sub | Op::Mul)) {
            (is_masked[left.position()], is_masked[right.position()]) = (true, true);
        }
    }
    sites
}

impl Compiler<'_> {
    /// Requires that `result`, which is `rule` on the integers `args`, has not wrapped.
    pub(super) fn check_overflow(
        &mut self,
        rule: Rule,
        args: &[Value],
        result: Operand,
        site: SourceRange,
    ) -> Result<()> {
        use Op::*;
        let ty = type_of(result);
        let (
            Rule::Op(op @ (Add | Sub | Mul | Fma | Pow | Neg | Abs | FloorDiv)),
            Type::I64 | Type::U64,
        ) = (rule, ty)
        else {
            return Ok(());
        };
        if self.promotion().may_wrap.as_ref().is_none_or(|sites| sites.contains(&site)) {
            return Ok(());
        }
        // A result that has wrapped is off by a multiple of 2^64. The same operation in `f64` is
        // off by far less, wherever the true result is anywhere near the range of the type.
        let mut floats = Operands::new();
        for &arg in args {
            let integer = self.promote(arg, ty)?;
            floats.push(self.code.convert(integer, Type::F64));
        }
        let estimate =
            self.expand(Rule::Op(if op == FloorDiv { Div } else { op }), Type::F64, &floats);
        let found = self.code.convert(result, Type::F64);
        let error = self.code.op(Sub, [estimate, found]);
        let error = self.code.op(Abs, [error]);
        let fits = self.code.op(Lt, [error, whole(Type::F64, 1 << 62)]);
        let message = format!(
            "the result is beyond the range of `{ty}`: for a float, convert an operand with \
             `f64(…)`; to wrap, mask the result with `&`"
        );
        self.require(fits, &message, None);
        Ok(())
    }
}
