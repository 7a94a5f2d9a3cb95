//! `~` and `<<` on a formula's `u8`, `u16` and `u32` arrays.
//!
//! Their elements are held as `i64`. That changes nothing for `&`, `|` and `>>`, and keeps
//! arithmetic exact, but these two operators mean something else at each width.

use gpuvm_kernel::{Element, Op, Type};
use rustc_hash::FxHashSet;

use super::promotion::integer_range;
use crate::program::Operand;
use crate::script::Result;
use crate::script::arithmetic::Rule;
use crate::script::code::whole;
use crate::script::compiler::Compiler;
use crate::script::syntax::{Binary, ExprKind, SourceRange, Tree, Unary};
use crate::script::value::{Form, Value};

impl Compiler<'_> {
    /// Corrects `result`, which is `rule` on `args` in `i64`, for the width of its dtype `element`.
    pub(super) fn at_width(
        &mut self,
        rule: Rule,
        args: &[Value],
        (result, element): (Operand, Element),
        site: SourceRange,
    ) -> Result<(Operand, Element)> {
        let Some((0, most)) = integer_range(element) else { return Ok((result, element)) };
        let ones = whole(Type::I64, most);
        match (rule, args) {
            (Rule::Op(Op::Not), _) => Ok((self.code.op(Op::And, [result, ones]), element)),
            (Rule::Op(Op::Shl), &[bits, count]) => {
                // Nobody means `1 << k` to stop at the width of `k`, or `red << 16` to be 0.
                let width = 8 * element.size() as i128;
                if matches!(bits.form, Form::Open(_))
                    || self.known_integer(count).is_some_and(|count| count >= width)
                {
                    return Ok((result, Element::I64));
                }
                // Any other shift may be meant to pack fields, or to drop bits as in NumPy. Where
                // the two differ, the formula must say which.
                let tree = self.tree;
                let masked = self.promotion().masked_shifts.get_or_insert_with(|| masked(tree));
                if !masked.contains(&site) {
                    let [bits, count] =
                        [self.promote(bits, Type::I64)?, self.promote(count, Type::I64)?];
                    let greatest = self.code.op(Op::Shr, [ones, count]);
                    let fits = self.code.op(Op::Le, [bits, greatest]);
                    let message = format!(
                        "`<<` shifts bits of {{}} out of a `{element}`: write `i64(a) << b` to \
                         keep them, or `(a << b) & {most:#X}` to drop them"
                    );
                    self.require(fits, &message, Some(bits));
                }
                Ok((result, element))
            }
            _ => Ok((result, element)),
        }
    }
}

/// The shifts whose results go to an `&`, `%` or `~`, by way of nothing that reads their high bits.
fn masked(tree: &Tree) -> FxHashSet<SourceRange> {
    let (mut is_masked, mut shifts) = (vec![false; tree.exprs.len()], FxHashSet::default());
    // An expression comes after its parts, so going backwards finds its own answer first.
    for (position, expr) in tree.exprs.iter().enumerate().rev() {
        let own = is_masked[position];
        match expr.kind {
            ExprKind::Unary(Unary::Invert, operand) => is_masked[operand.position()] = true,
            ExprKind::Binary(Binary::Arithmetic(op), left, right) => {
                [is_masked[left.position()], is_masked[right.position()]] = match op {
                    Op::And => [true, true],
                    Op::Mod => [true, false],
                    Op::Or | Op::Add | Op::Sub | Op::Mul => [own, own],
                    Op::Shl => [own, false],
                    _ => [false, false],
                };
                shifts.extend((own && op == Op::Shl).then_some(expr.site));
            }
            ExprKind::Call(callee, args) if matches!(tree[callee].kind, ExprKind::Name("xor")) => {
                tree[args].iter().for_each(|arg| is_masked[arg.position()] = own);
            }
            _ => {}
        }
    }
    shifts
}
