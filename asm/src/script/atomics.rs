//! The atomics that give the old value: `atomic_add`, `atomic_min`, `atomic_max`, `atomic_exchange`
//! and `atomic_cas`.

use gpuvm_kernel::{Op, Type};

use super::Result;
use super::compiler::Compiler;
use super::lvalue::{ElementRef, Lvalue, LvalueKind};
use super::sharing::Action;
use super::syntax::{ExprId, Name, SourceRange};
use super::types::Ty;
use super::value::{Operands, Value};
use crate::program::Operand;

impl<'s> Compiler<'s> {
    /// `with` is a combiner, `exchange` or `cas`.
    pub fn atomic(
        &mut self,
        with: Op,
        name: Name<'s>,
        args: &[ExprId],
        site: SourceRange,
    ) -> Result<Value> {
        let count = if with == Op::Cas { 3 } else { 2 };
        if args.len() != count {
            return Err(self.report(Self::wrong_count(name.text, count, args.len(), site)));
        }
        let (target, place) = (self.tree[args[0]].site, self.writable_place(args[0])?);
        let (cell, ty) = self.atomic_target(name, place, target)?;
        self.note_assignment(place, None, site);
        let mut values = Operands::new();
        for &arg in &args[1..] {
            let value = self.expression(arg)?;
            values.push(self.coerce_scalar(value, ty)?);
        }
        self.code.line = site.line;
        if !self.is_shared(place) {
            return Ok(Value::scalar(self.update_alone(with, &cell, &values, site), site));
        }
        let (op, combiner) = if with.is_combiner() {
            (Op::Fetch, Some(Operand::Combiner(with)))
        } else {
            (with, None)
        };
        let old =
            self.code.define(op, ty, combiner.into_iter().chain(cell.operands()).chain(values));
        self.note_access(&cell, Action::Fetch, target);
        Ok(Value::scalar(old, site))
    }

    fn atomic_target(
        &mut self,
        name: Name<'s>,
        place: Lvalue,
        site: SourceRange,
    ) -> Result<(ElementRef, Type)> {
        let found = match place.kind {
            LvalueKind::Memory(view) if let Some(narrow) = self.stored_of(place, view).narrow => {
                narrow.to_string()
            }
            _ => self.type_name(place.ty).into(),
        };
        let ty = match place.ty {
            Ty::Scalar(ty) if ty.is_integer() && found == ty.to_string() => ty,
            _ => {
                let message =
                    format!("`{}` takes an integer of 32 or 64 bits, not `{found}`", name.text);
                return self.fail(site, message);
            }
        };
        match self.with_fixed_indices(place).kind {
            LvalueKind::Memory(view) => Ok((self.cells(place.ty, view).remove(0), ty)),
            LvalueKind::Registers(lanes)
                if let Some(variable) =
                    self.operands(lanes)[0].reg().filter(|&it| self.is_outer(it)) =>
            {
                let array = self.stand_in_for(variable, Op::Fetch, site)?;
                Ok((ElementRef { array, indices: Operands::new() }, ty))
            }
            _ => {
                let message = format!(
                    "`{}` takes an element, a result, or a variable from outside the stage",
                    name.text
                );
                self.fail_with(
                    site,
                    message,
                    "nothing else can change this variable, so read it and assign to it",
                )
            }
        }
    }

    /// The same update, where no other item can come between.
    fn update_alone(
        &mut self,
        with: Op,
        cell: &ElementRef,
        values: &[Operand],
        site: SourceRange,
    ) -> Operand {
        let old = self.load(cell, site);
        let new = match *values {
            [expected, value] => {
                let is_expected = self.code.op(Op::Eq, [old, expected]);
                self.code.op(Op::Select, [is_expected, value, old])
            }
            _ if with == Op::Exchange => values[0],
            _ => self.code.op(with, [old, values[0]]),
        };
        self.store(cell, new);
        old
    }
}
