//! Traps where a formula's 64-bit integer arithmetic would wrap.
//!
//! NumPy wraps, and so does a formula unless it is [checked](super::Formula::compile_checked). An
//! operation is left unchecked if the formula drops its high bits anyway, as a hash does.

use gpuvm_kernel::{Op, Type};

use crate::program::Operand;
use crate::script::Result;
use crate::script::arithmetic::Rule;
use crate::script::code::{type_of, whole};
use crate::script::compiler::Compiler;
use crate::script::syntax::{Relation, SourceRange};
use crate::script::value::{Operands, Value};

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
            Rule::Op(Add | Sub | Mul | Fma | Pow | Neg | Abs | FloorDiv | Shl) | Rule::Template(_),
            Type::I64 | Type::U64,
        ) = (rule, ty)
        else {
            return Ok(());
        };
        if !self.promotion().checks_overflow || self.is_masked(site) {
            return Ok(());
        }
        let fits = match rule {
            Rule::Op(Shl) => self.shift_fits(args, result, site)?,
            Rule::Op(FloorDiv) => self.is_near_estimate(Rule::Op(Div), args, result)?,
            _ => self.is_near_estimate(rule, args, result)?,
        };
        let message = format!(
            "the result is beyond the range of `{ty}`: for a float, convert an operand with \
             `f64(…)`; to wrap, mask the result with `&`"
        );
        self.require(fits, &message, None);
        Ok(())
    }

    /// Whether shifting `result` back gives what was shifted. A negative count is no overflow: it
    /// gives 0, as in NumPy.
    fn shift_fits(
        &mut self,
        args: &[Value],
        result: Operand,
        site: SourceRange,
    ) -> Result<Operand> {
        let (ty, count) = (type_of(result), args[1]);
        let back = [Value::scalar(result, site), count];
        let back = self.apply_unpromoted(Rule::Op(Op::Shr), &back, site)?;
        let sides = [self.promote(back, ty)?, self.promote(args[0], ty)?];
        let (is_kept, zero) = (self.code.op(Op::Eq, sides), self.integer_literal(0, site));
        let is_negative = self.compare_scalars(Relation::Less, count, zero)?;
        Ok(self.code.op(Op::Or, [is_kept, is_negative]))
    }

    fn is_near_estimate(&mut self, rule: Rule, args: &[Value], result: Operand) -> Result<Operand> {
        use Op::*;
        let ty = type_of(result);
        // A result that has wrapped is off by a multiple of 2^64. The same operation in `f64` is
        // off by far less, wherever the true result is anywhere near the range of the type.
        let mut floats = Operands::new();
        for &arg in args {
            let integer = self.promote(arg, ty)?;
            floats.push(self.code.convert(integer, Type::F64));
        }
        let estimate = self.expand(rule, Type::F64, &floats);
        let found = self.code.convert(result, Type::F64);
        let error = self.code.op(Sub, [estimate, found]);
        let error = self.code.op(Abs, [error]);
        Ok(self.code.op(Lt, [error, whole(Type::F64, 1 << 62)]))
    }
}
