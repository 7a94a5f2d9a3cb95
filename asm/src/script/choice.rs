//! Expressions of which only a part runs: `and`, `or`, chained comparisons and `if`.

use gpuvm_kernel::{Op, Scalar, Type};

use super::Result;
use super::arithmetic::{CommonType, Rule};
use super::code::{Class, Mark};
use super::compiler::Compiler;
use super::open::Node;
use super::syntax::{Arm, ExprId, Relation, SourceRange};
use super::types::Ty;
use super::value::{Form, Operands, Value};
use crate::program::Operand;

/// The most operations that are run needlessly to save a branch.
const MAX_EAGER: usize = 8;

/// The places in an `if` where its result is declared, and where each arm sets it.
#[derive(Clone, Copy)]
pub struct Fork {
    before: Mark,
    ends: [Mark; 2],
}

impl<'s> Compiler<'s> {
    /// Whether the code after `mark` is short, and can neither trap nor have an effect.
    fn is_harmless(&self, mark: Mark) -> bool {
        let mut code = self.code.since(mark).enumerate();
        code.all(|(count, it)| count < MAX_EAGER && it.op.is_operation() && !it.op.is_heavy())
    }

    /// `left and right` for [`Op::And`], and `left or right` for [`Op::Or`].
    pub fn short_circuit(
        &mut self,
        op: Op,
        left: Operand,
        right: impl FnOnce(&mut Self) -> Result<Operand>,
    ) -> Result<Operand> {
        let before = self.code.mark();
        let right = right(self)?;
        if self.is_harmless(before) {
            return Ok(self.code.op(op, [left, right]));
        }
        let result = self.at(before, |this| {
            let result = this.code.copy(left, Class::Fixed);
            let is_undecided = if op == Op::And { left } else { this.code.op(Op::Not, [left]) };
            this.code.emit(Op::If, [is_undecided]);
            result
        });
        self.code.set(result, right);
        self.code.emit(Op::End, []);
        Ok(result.into())
    }

    /// `left < a <= b`, where `links` has at least one.
    pub fn comparisons(&mut self, left: Value, links: &[(Relation, ExprId)]) -> Result<Value> {
        let (relation, right) = links[0];
        let right = self.expression(right)?;
        let holds = self.compare(relation, left, right)?;
        match (&links[1..], holds.form) {
            ([], _) => Ok(holds),
            (rest, Form::Scalar(first)) => {
                let both = self.short_circuit(Op::And, first, |this| {
                    let rest = this.comparisons(right, rest)?;
                    this.coerce_scalar(rest, Type::Bool)
                });
                Ok(Value::scalar(both?, holds.site))
            }
            (rest, _) => {
                let rest = self.comparisons(right, rest)?;
                self.apply_unpromoted(Rule::Op(Op::And), &[holds, rest], holds.site.to(rest.site))
            }
        }
    }

    /// `if condition { a } else { b }`.
    pub fn choice(
        &mut self,
        condition: ExprId,
        [then, otherwise]: &'s [Arm<'s>; 2],
        site: SourceRange,
    ) -> Result<Value> {
        let condition = self.condition(condition)?;
        let before = self.code.mark();
        let then = self.arm(then)?;
        let between = self.code.mark();
        let arms = [then, self.arm(otherwise)?];
        if self.is_harmless(before) && !arms.iter().any(|&arm| self.is_pending(arm)) {
            return self.apply(Rule::Select(condition), &arms, site);
        }
        let fork = self.fork(condition, before, between);
        if let Some(dtype) = self.choice_dtype(&arms) {
            let (ty, mut promoted) = (dtype.held_as(), arms);
            for (arm, end) in promoted.iter_mut().zip(fork.ends) {
                *arm = Value::scalar(self.at(end, |this| this.promote(*arm, ty))?, arm.site);
            }
            let result = self.merge(fork, promoted, Ty::Scalar(ty))?[0];
            return Ok(Value::scalar(self.with_dtype(result, dtype, 0), site));
        }
        // In a formula, a `bool` takes the type of the number in the other arm.
        let typed = match arms.map(|arm| self.is_formula() && self.is_bool(arm)) {
            [true, false] => &arms[1..],
            [false, true] => &arms[..1],
            _ => &arms,
        };
        let mut common_type = self.common_type(typed, site)?;
        if common_type.natural() == Ty::Scalar(Type::I32) {
            common_type = self.keep_open(Rule::Select(condition), &arms, common_type);
        }
        match common_type {
            CommonType::Open(default) => Ok(self.new_open(default, Node::Choice(fork, arms), site)),
            CommonType::Typed(ty) => {
                let lanes = self.merge(fork, arms, ty)?;
                Ok(self.assemble(ty, &lanes, site))
            }
        }
    }

    fn arm(&mut self, arm: &'s Arm<'s>) -> Result<Value> {
        let outer = self.scope.len();
        self.body.depth += 1;
        self.statements(&arm.declarations);
        let value = self.expression(arm.value);
        self.body.depth -= 1;
        self.scope.truncate(outer);
        value
    }

    /// Puts an `if`, an `else` and an `end` around the code of two arms.
    fn fork(&mut self, condition: Operand, before: Mark, between: Mark) -> Fork {
        let mut mark_before = |place, op, operand: Option<Operand>| {
            self.at(place, |this| (this.code.mark(), this.code.emit(op, operand)).0)
        };
        let before = mark_before(before, Op::If, Some(condition));
        let ends = [mark_before(between, Op::Else, None), self.code.mark()];
        self.code.emit(Op::End, []);
        Fork { before, ends }
    }

    /// The registers that hold the value of whichever arm ran.
    pub fn merge(&mut self, fork: Fork, arms: [Value; 2], ty: Ty) -> Result<Operands> {
        let types = self.lane_types(ty);
        let results: Operands = self.at(fork.before, |this| {
            let declare = |ty: Type| this.code.copy(Scalar::zero(ty).into(), Class::Fixed).into();
            types.into_iter().map(declare).collect()
        });
        for (arm, end) in arms.into_iter().zip(fork.ends) {
            self.at(end, |this| {
                let lanes = this.spread(arm, ty)?;
                for (result, lane) in results.iter().filter_map(|it| it.reg()).zip(lanes) {
                    this.code.set(result, lane);
                }
                Ok(())
            })?;
        }
        Ok(results)
    }
}
