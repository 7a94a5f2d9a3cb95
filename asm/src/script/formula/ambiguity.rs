//! Formulas that people's other tools read in different ways, which are refused.
//!
//! | Formula | Python and numexpr | Elsewhere |
//! |---|---|---|
//! | `a > 1 & b > 2` | `a > (1 & b) > 2` | `(a > 1) & (b > 2)` in `pandas.eval` |
//! | `flags ^ mask` | Exclusive or | A power in spreadsheets and regression tools |

use gpuvm_kernel::{Op, Type};

use crate::Diagnostic;
use crate::script::arithmetic::Rule;
use crate::script::compiler::Compiler;
use crate::script::syntax::{Binary, ExprId, ExprKind, SourceRange, Tree};
use crate::script::types::Ty;
use crate::script::value::{Form, Value};
use crate::script::{Result, operator};

/// An integer literal beside `^` is taken for a base or an exponent if it is below this, and is not
/// 1, with which `^` flips a bit and is pointless as a power.
const LEAST_MASK: i128 = 16;

/// Refuses a comparison of which a side is an `&` or `|` with no brackets around it.
pub(super) fn check_comparisons(source: &str, tree: &Tree) -> Result<(), Diagnostic> {
    let is_literal = |id: ExprId| matches!(tree[id].kind, ExprKind::Integer(_));
    for expr in &tree.exprs {
        let ExprKind::Compare(first, links) = &expr.kind else { continue };
        let sides = || [*first].into_iter().chain(links.iter().map(|link| link.1));
        for side in sides() {
            let Some((op, left, right)) = bare_bitwise(source, tree, side) else { continue };
            // The other reading of `flags & 4 != 0` would compare two literals.
            let is_test_of_bits = match links[..] {
                [(_, last)] if side.position() == first.position() => {
                    is_literal(right) && is_literal(last)
                }
                [_] => is_literal(left) && is_literal(*first),
                _ => false,
            };
            if is_test_of_bits {
                continue;
            }
            let symbol = operator::symbol(op);
            let message = format!("`{symbol}` beside a comparison is ambiguous without brackets");
            let joined = bracket_comparisons(source, tree, expr.site, sides());
            let bits = &source[tree[side].site.span()];
            let help = if joined.len() <= 80 && !joined.contains('\n') {
                format!("write `{joined}` to join conditions, or `({bits})` to combine bits")
            } else {
                format!("put each comparison in brackets, or else the `{symbol}` and its operands")
            };
            return Err(Diagnostic::error(expr.site.span(), message).with_help(help));
        }
    }
    Ok(())
}

/// The operator and operands of `id`, if it is an `&` or `|` that does not stand in brackets.
fn bare_bitwise(source: &str, tree: &Tree, id: ExprId) -> Option<(Op, ExprId, ExprId)> {
    let ExprKind::Binary(Binary::Arithmetic(op @ (Op::And | Op::Or)), left, right) = tree[id].kind
    else {
        return None;
    };
    let span = tree[id].site.span();
    let is_bracketed = source[..span.start].trim_end().ends_with('(')
        && source[span.end..].trim_start().starts_with(')');
    (!is_bracketed).then_some((op, left, right))
}

/// The chain of comparisons at `site`, with the brackets that `pandas.eval` would imply.
fn bracket_comparisons(
    source: &str,
    tree: &Tree,
    site: SourceRange,
    sides: impl Iterator<Item = ExprId>,
) -> String {
    let (mut operators, mut pending) = (Vec::new(), Vec::from_iter(sides));
    while let Some(id) = pending.pop() {
        if let Some((_, left, right)) = bare_bitwise(source, tree, id) {
            let after = tree[left].site.end as usize;
            operators.extend(source[after..].find(['&', '|']).map(|offset| after + offset));
            pending.extend([left, right]);
        }
    }
    operators.sort_unstable();
    let (mut parts, mut start) = (Vec::new(), site.start as usize);
    for end in operators.into_iter().chain([site.end as usize]) {
        let part = source[start..end].trim();
        let is_whole = part.starts_with('(') && part.find(')') == Some(part.len() - 1);
        let needs_brackets = part.contains(['<', '>', '=']) && !is_whole;
        parts.push(if needs_brackets { format!("({part})") } else { part.into() });
        parts.extend(source.get(end..=end).filter(|_| end < site.end as usize).map(String::from));
        start = end + 1;
    }
    parts.join(" ")
}

impl Compiler<'_> {
    /// Refuses `^` between integers or `bool`s, unless a literal shows that it is a power.
    pub(super) fn check_caret(
        &mut self,
        rule: Rule,
        args: &[Value],
        site: SourceRange,
    ) -> Result<()> {
        let (Rule::Op(Op::Pow), &[left, right]) = (rule, args) else { return Ok(()) };
        let has_bits = |value| matches!(self.natural_type(value), Ty::Scalar(ty) if ty.is_integer() || ty == Type::Bool);
        let between = self.source.get(left.site.end as usize..right.site.start as usize);
        if !(has_bits(left) && has_bits(right) && between.is_some_and(|it| it.contains('^'))) {
            return Ok(());
        }
        let is_literal = |value: Value| matches!(value.form, Form::Open(_));
        let is_hex = |value: Value| {
            matches!(self.source.as_bytes()[value.site.span()], [b'0', b'x' | b'X', ..])
        };
        let is_small = |value| {
            is_literal(value)
                && self.known_integer(value).is_some_and(|it| it < LEAST_MASK && it != 1)
        };
        let is_power = (is_literal(left) && is_literal(right)) || is_small(left) || is_small(right);
        if is_power && !is_hex(left) && !is_hex(right) {
            return Ok(());
        }
        let (a, b) = (self.quote(left.site), self.quote(right.site));
        let help = format!("write `**` for a power, or `xor({a}, {b})` for exclusive or");
        self.fail_with(site, "`^` between integers is ambiguous", help)
    }
}
