//! Lists: arrays of which only the first `len` elements are in use.
//!
//! A list's length is an array with no axes, which follows those of its elements. Outside a stage,
//! and for a private list, `push` is plain code. In a stage it is an instruction.

use gpuvm_kernel::{Element, Op, Type};

use super::Result;
use super::code::{Mark, type_of, whole};
use super::compiler::Compiler;
use super::lvalue::{ElementRef, Lvalue, View};
use super::syntax::{ExprId, Name, SourceRange, TypeExpr};
use super::value::{Operands, Value};
use crate::program::format::escape;
use crate::program::{Array, ArrayId, Operand, Role};

/// How the name of a list's length starts.
const LENGTH: &str = "len(";

impl<'s> Compiler<'s> {
    /// Refuses a list where there can be none.
    pub fn check_list_type(&mut self, ty: TypeExpr<'s>, role: Role) -> Result<()> {
        if !ty.is_list {
            Ok(())
        } else if self.tree[ty.sizes].len() > 1 {
            self.fail_with(ty.site, "a list has one axis", "its elements may be vectors or structs")
        } else if !matches!(role, Role::Out | Role::Scratch | Role::Private) {
            let help = "declare it with `out` or `var`; an input is as long as the caller's array";
            self.fail_with(ty.site, "only a result or a variable can be a list", help)
        } else {
            Ok(())
        }
    }

    /// Makes a list of the array that was added last.
    pub fn add_length(&mut self, name: Name<'s>, list: Lvalue) -> ArrayId {
        let first = self.arrays_of(list).next().expect("it has an array");
        let role =
            if self.program[first].role == Role::Private { Role::Private } else { Role::Scratch };
        let name = format!("{LENGTH}{})", name.text);
        self.program.arrays.push(Array {
            name,
            role,
            element: Element::I32,
            sizes: Vec::new(),
            values: None,
        });
        ArrayId(self.program.arrays.len() as u32 - 1)
    }

    /// The array that holds its length, if `place` is a list.
    pub fn length_of(&self, place: Lvalue) -> Option<ArrayId> {
        let view = place.array().filter(|view| view.rank == 1 && view.indices.len() == 0)?;
        let id = ArrayId(view.first.0 + self.leaves(place.ty).len() as u32);
        let Array { name, role, sizes, .. } = self.program.arrays.get(id.0 as usize)?;
        (sizes.is_empty() && !role.is_interface() && name.starts_with(LENGTH)).then_some(id)
    }

    /// The size of an array or a row along its first axis, or the length of a list.
    pub fn len(&mut self, place: Lvalue, view: View) -> Operand {
        match self.length_of(place) {
            Some(length) => self.code.define(Op::Load, Type::I32, [length.into()]),
            None => self.size(view.first, view.indices.len() as u32),
        }
    }

    /// `len(a)`.
    pub fn ask_len(&mut self, name: Name<'s>, args: &[ExprId], site: SourceRange) -> Result<Value> {
        let [arg] = self.exactly(name, args, site)?;
        let (place, view) = self.array_or_list(arg)?;
        Ok(Value::scalar(self.len(place, view), site))
    }

    /// Traps if `place` is a list, and `index` lies past its length. A negative one traps later.
    pub fn check_in_use(&mut self, place: Lvalue, index: Operand, site: SourceRange) {
        let Some(length) = self.length_of(place) else { return };
        let length = self.code.define(Op::Load, Type::I32, [length.into()]);
        let bound = self.code.convert(length, type_of(index));
        let (is_in_use, name) = (self.code.op(Op::Lt, [index, bound]), escape(self.quote(site)));
        match type_of(index) {
            Type::I32 => self.require(
                is_in_use,
                &format!("index {{}} is outside `{name}`, whose length is {{}}"),
                [index, length],
            ),
            _ => self.require(
                is_in_use,
                &format!("index {{}} is outside the length of `{name}`"),
                [index],
            ),
        }
    }

    /// `list.push(v)` or `list.clear()`.
    pub fn list_method(
        &mut self,
        base: ExprId,
        method: Name<'s>,
        args: &[ExprId],
        site: SourceRange,
    ) -> Result<()> {
        let (place, named) = (self.place(base)?, self.tree[base].site);
        let (Some(view), Some(length)) = (place.array(), self.length_of(place)) else {
            let message =
                format!("`{}` is not a list, so it has no `{}`", self.quote(named), method.text);
            return self.fail_with(
                named,
                message,
                "a list is declared with `..` before its capacity: `i32[..n]`",
            );
        };
        self.check_writable(view.first, named)?;
        if method.text == "clear" {
            let [] = self.exactly(method, args, site)?;
            return self.set_length(length, whole(Type::I32, 0), "`clear`", site);
        }
        let value = self.only_value(method, args, site)?;
        let lanes = self.spread(value, place.ty)?;
        if self.is_shared_array(view.first) {
            self.bar("a list that items share", None, site)?;
        }
        self.code.line = site.line;
        if self.is_shared(place) {
            self.code.emit(Op::Push, [length.into()].into_iter().chain(lanes));
            return Ok(());
        }
        let (end, capacity) = (self.len(place, view), self.size(view.first, 0));
        let has_room = self.code.op(Op::Lt, [end, capacity]);
        self.require_room(has_room, named, capacity);
        let last = self.row(place, view, end);
        self.write(last, &lanes, site);
        let longer = self.code.op(Op::Add, [end, whole(Type::I32, 1)]);
        self.set_length(length, longer, "`push`", site)
    }

    pub fn require_room(&mut self, has_room: Operand, list: SourceRange, capacity: Operand) {
        let message = format!("`{}` is full: it has room for {{}}", escape(self.quote(list)));
        self.require(has_room, &message, [capacity]);
    }

    /// `cause` is what changes it.
    pub fn set_length(
        &mut self,
        length: ArrayId,
        to: Operand,
        cause: &str,
        site: SourceRange,
    ) -> Result<()> {
        if self.body.stage.is_some() && self.is_shared_array(length) {
            let message =
                format!("{cause} cannot change the length of a list that all the items share");
            return self.fail_with(site, message, "move it between the stages");
        }
        self.store(&ElementRef { array: length, indices: Operands::new() }, to);
        Ok(())
    }

    /// Declares the lists that are not private. Whether one is, is known only at the end.
    pub fn declare_lists(&mut self) {
        for (arrays, length) in std::mem::take(&mut self.storage.lists) {
            for array in arrays
                .into_iter()
                .filter(|&it| self.program[it].role != Role::Private)
                .collect::<Vec<_>>()
            {
                self.at(Mark::PROLOGUE, |this| {
                    this.code.emit(Op::List, [array.into(), length.into()])
                });
            }
        }
    }
}
