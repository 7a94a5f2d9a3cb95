//! The ranges of `for` and `parallel`, and their loop variables.
//!
//! Bytecode counts only upwards by 1. With `by`, it counts the iterations, and the loop variable is
//! worked out from that count.

use gpuvm_kernel::{Op, Type};

use super::code::{Class, type_of, whole};
use super::compiler::Compiler;
use super::scope::{Mutability, Symbol};
use super::syntax::{ExprId, Name, Range};
use super::types::Ty;
use super::value::Value;
use super::{Failed, Result};
use crate::program::{Operand, Reg};

#[derive(Clone, Copy)]
pub struct Bounds {
    /// Of the instruction: the start, the end, and whether the end is included.
    pub operands: [Operand; 3],
    stride: Option<Stride>,
}

#[derive(Clone, Copy)]
struct Stride {
    first: Operand,
    /// The size of the step, which an unsigned type can hold too.
    size: Operand,
    is_down: Operand,
}

impl Bounds {
    pub fn ty(&self) -> Type {
        type_of(self.operands[0])
    }
}

impl<'s> Compiler<'s> {
    /// An expression that serves as a size or as a loop's bound, in which no constant may wrap.
    pub fn bound(&mut self, id: ExprId) -> Result<Value> {
        let outer = std::mem::replace(&mut self.lints.is_in_bound, true);
        let value = self.expression(id);
        self.lints.is_in_bound = outer;
        value
    }

    pub fn range(&mut self, range: &Range<'s>) -> Result<Bounds> {
        let ends = [self.bound(range.start)?, self.bound(range.end)?];
        let step = range.step.map(|step| self.bound(step)).transpose()?;
        if step.is_none_or(|step| self.known_integer(step).is_some_and(|it| it > 0)) {
            self.lint_backwards(range, ends);
        }
        let ty = match self.common_type(&ends, ends[0].site.to(ends[1].site))?.natural() {
            Ty::Scalar(ty) if ty.is_integer() => ty,
            _ => {
                ends.into_iter()
                    .try_for_each(|end| self.integer(end, "a loop's bound").map(drop))?;
                return Err(Failed);
            }
        };
        let (start, end) = (self.coerce_scalar(ends[0], ty)?, self.coerce_scalar(ends[1], ty)?);
        match step {
            Some(step) => self.stepped([start, end], range.is_inclusive, step),
            None => Ok(Bounds {
                operands: [start, end, Operand::constant(range.is_inclusive)],
                stride: None,
            }),
        }
    }

    fn stepped(
        &mut self,
        [start, end]: [Operand; 2],
        is_inclusive: bool,
        step: Value,
    ) -> Result<Bounds> {
        let (ty, site) = (type_of(start), step.site);
        if self.known_integer(step) == Some(0) {
            return self.fail(site, "a loop's step cannot be 0");
        }
        let step = self.integer(step, "a loop's step")?;
        if type_of(step).is_wide() && !ty.is_wide() {
            return self.fail(site, format!("a step of 64 bits is too wide for bounds of `{ty}`"));
        }
        let no_step = whole(type_of(step), 0);
        let moves = self.code.op(Op::Ne, [step, no_step]);
        self.require(moves, "a loop's step is 0", None);

        let (code, zero) = (&mut self.code, whole(ty, 0));
        let is_down = code.op(Op::Lt, [step, no_step]);
        let step = if ty.is_signed() { code.convert(step, ty) } else { step };
        let size = if type_of(step).is_signed() { code.op(Op::Abs, [step]) } else { step };
        let (first, size) = (code.snapshot(start), code.convert(size, ty));
        let [low, high] =
            [[end, start], [start, end]].map(|[a, b]| code.op(Op::Select, [is_down, a, b]));
        let precedes = if is_inclusive { Op::Le } else { Op::Lt };
        let is_entered = code.op(precedes, [low, high]);
        let fits = code.op(Op::Lt, [zero, size]);
        self.require(fits, &format!("a loop's step is too large for `{ty}`"), None);

        // `high - low` may overflow, so each is divided by the step first.
        let code = &mut self.code;
        let high = code.op(Op::Max, [low, high]);
        let quotients = [high, low].map(|end| code.op(Op::FloorDiv, [end, size]));
        let remainders = [low, high].map(|end| code.op(Op::Mod, [end, size]));
        let has_more = code.op(precedes, remainders);
        let has_more = code.op(Op::And, [has_more, is_entered]);
        let terms = [code.op(Op::Sub, quotients), code.convert(has_more, ty)];
        let count = code.op(Op::Add, terms);
        let is_positive = code.op(Op::Lt, [zero, count]);
        let fits = code.op(Op::Eq, [is_positive, is_entered]);
        self.require(fits, &format!("a loop has more iterations than `{ty}` can count"), None);
        let stride = Stride { first, size: self.code.snapshot(size), is_down };
        Ok(Bounds { operands: [zero, count, Operand::constant(false)], stride: Some(stride) })
    }

    /// The instruction's counter, unless the `bounds` had an error.
    pub fn new_counter(&mut self, bounds: Result<Bounds>) -> Option<Reg> {
        Some(self.code.register(bounds.ok()?.ty(), Class::Fixed))
    }

    /// Declares a loop variable, inside the loop, and gives its value.
    pub fn bind_counter(
        &mut self,
        name: Name<'s>,
        bounds: Result<Bounds>,
        counter: Option<Reg>,
    ) -> Option<Operand> {
        let value = bounds.ok().zip(counter).map(|(bounds, counter)| {
            bounds.stride.map_or(counter.into(), |Stride { first, size, is_down }| {
                let distance = self.code.op(Op::Mul, [counter.into(), size]);
                let [down, up] = [Op::Sub, Op::Add].map(|op| self.code.op(op, [first, distance]));
                match is_down.scalar().map(|it| it.get()) {
                    Some(true) => down,
                    Some(false) => up,
                    None => self.code.op(Op::Select, [is_down, down, up]),
                }
            })
        });
        let symbol = value.map(|value| {
            let place = self.in_registers(Ty::Scalar(type_of(value)), &[value]);
            Symbol::Local(place, Mutability::Counter)
        });
        self.bind(name, symbol.ok_or(Failed));
        value
    }
}
