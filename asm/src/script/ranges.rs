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

        let code = &mut self.code;
        let is_down = code.op(Op::Lt, [step, no_step]);
        let size = if type_of(step).is_signed() { code.op(Op::Abs, [step]) } else { step };
        let (first, size) = (code.snapshot(start), code.convert(size, ty));
        let [low, high] =
            [[end, start], [start, end]].map(|[a, b]| code.op(Op::Select, [is_down, a, b]));
        let is_entered = code.op(if is_inclusive { Op::Le } else { Op::Lt }, [low, high]);
        // No step of this may wrap for an empty range, since that would trap.
        let (high, left_out) = (code.op(Op::Max, [low, high]), whole(ty, (!is_inclusive).into()));
        let span = code.op(Op::Sub, [high, low]);
        let span = code.op(Op::Max, [span, left_out]);
        let reach = code.op(Op::Sub, [span, left_out]);
        let (steps, once) = (code.op(Op::FloorDiv, [reach, size]), code.convert(is_entered, ty));
        let operands = [whole(ty, 0), code.op(Op::Add, [steps, once]), Operand::constant(false)];
        Ok(Bounds { operands, stride: Some(Stride { first, size: code.snapshot(size), is_down }) })
    }

    /// The instruction's counter, unless the `bounds` had an error.
    pub fn new_counter(&mut self, bounds: Result<Bounds>) -> Option<Reg> {
        Some(self.code.register(bounds.ok()?.ty(), Class::Fixed))
    }

    /// Declares a loop variable, inside the loop.
    pub fn bind_counter(&mut self, name: Name<'s>, bounds: Result<Bounds>, counter: Option<Reg>) {
        let symbol = bounds.ok().zip(counter).map(|(bounds, counter)| {
            let value = bounds.stride.map_or(counter.into(), |Stride { first, size, is_down }| {
                let distance = self.code.op(Op::Mul, [counter.into(), size]);
                let [down, up] = [Op::Sub, Op::Add].map(|op| self.code.op(op, [first, distance]));
                match is_down.scalar() {
                    Some(is_down) => {
                        if is_down.get() {
                            down
                        } else {
                            up
                        }
                    }
                    None => self.code.op(Op::Select, [is_down, down, up]),
                }
            });
            Symbol::Local(self.in_registers(Ty::Scalar(counter.ty), &[value]), Mutability::Counter)
        });
        self.bind(name, symbol.ok_or(Failed));
    }
}
