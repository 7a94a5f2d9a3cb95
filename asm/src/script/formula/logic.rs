//! Conditions in a formula, of `eval` or for an `extern fn`: as numbers, and in SymPy's `Piecewise`.

use gpuvm_kernel::{Op, Type};
use smallvec::SmallVec;

use crate::program::Operand;
use crate::script::Result;
use crate::script::arithmetic::Rule;
use crate::script::compiler::Compiler;
use crate::script::syntax::{ExprId, ExprKind, SourceRange};
use crate::script::types::Ty;
use crate::script::value::{Form, Value};

impl Compiler<'_> {
    pub(in crate::script) fn is_bool(&self, value: Value) -> bool {
        self.natural_type(value) == Ty::Scalar(Type::Bool)
    }

    /// A `bool` as 0 or 1, in whichever type its user needs. Any other value stays as it is.
    pub(in crate::script) fn as_number(&mut self, value: Value) -> Value {
        match value.form {
            Form::Scalar(condition) if self.is_bool(value) => {
                let arms = [1, 0].map(|it| self.integer_literal(it, value.site));
                self.defer(Rule::Select(condition), &arms, self.defaults.integer, value.site)
            }
            _ => value,
        }
    }

    /// `rule` in a formula for an `extern fn`, where some of the `args` are `bool`s.
    pub(in crate::script) fn apply_to_conditions(
        &mut self,
        rule: Rule,
        args: &[Value],
        site: SourceRange,
    ) -> Result<Value> {
        let are_all_bools = args.iter().all(|&arg| self.is_bool(arg));
        if are_all_bools {
            self.check_caret(rule, args, site)?;
        }
        let mut args = SmallVec::<[Value; 3]>::from_slice(args);
        match rule {
            Rule::Op(Op::And | Op::Or | Op::Xor | Op::Not) => {}
            Rule::Select(_) if are_all_bools => {}
            _ => args.iter_mut().for_each(|arg| *arg = self.as_number(*arg)),
        }
        self.apply_unpromoted(rule, &args, site)
    }

    /// `Piecewise((a, x < 0), (b, True))`: the first value whose condition holds, or else NaN.
    pub(in crate::script) fn piecewise(
        &mut self,
        args: &[ExprId],
        site: SourceRange,
    ) -> Result<Value> {
        const EXAMPLE: &str = "write `Piecewise((a, x < 0), (b, True))`";
        let mut pieces = Vec::with_capacity(args.len());
        for &arg in args {
            let ExprKind::Pair(value, condition) = self.tree[arg].kind else {
                let message = "expected a value and its condition, in brackets";
                return self.fail_with(self.tree[arg].site, message, EXAMPLE);
            };
            pieces.push((self.expression(value)?, self.condition(condition)?));
        }
        let mut rest = match pieces.pop_if(|last| last.1 == Operand::constant(true)) {
            Some((value, _)) => Value { site, ..value },
            None if args.is_empty() => return self.fail_with(site, "this has no pieces", EXAMPLE),
            None => self.float_literal(f32::NAN, f64::NAN, site),
        };
        for (value, condition) in pieces.into_iter().rev() {
            // An open value is settled by a loop along its first operands, and by recursion along
            // the others. There may be any number of pieces, so such a `rest` must come first.
            let (condition, arms) = match self.is_pending(rest) {
                true => (self.code.op(Op::Not, [condition]), [rest, value]),
                false => (condition, [value, rest]),
            };
            rest = self.apply(Rule::Select(condition), &arms, site)?;
        }
        Ok(rest)
    }
}
