//! The names that a body has for its arguments besides their own: `x3`, `x₃`, a dialect's `X3`, and
//! those that the caller gives to its [`Inputs`].
//!
//! A name means the first of these that there is:
//!
//! 1. What the body itself declares.
//! 2. An input that the caller has named.
//! 3. An argument, a name of the script, or a built-in.
//! 4. For `x₃`, an input or an argument called `x3`.
//! 5. For `X3` in a dialect, an input, unless there is an argument `X`.
//! 6. For `x3` and `x₃`, an element of `x`.

use crate::diagnostic::counted;
use crate::program::Operand;
use crate::script::compiler::Compiler;
use crate::script::function::{Declared, Param};
use crate::script::lvalue::{Lvalue, LvalueKind};
use crate::script::notation::{Dialect, ROW, numbered, without_subscripts};
use crate::script::scope::{Binding, Mutability, Symbol};
use crate::script::syntax::Name;
use crate::script::types::Ty;
use crate::script::value::Value;
use crate::script::{Result, builtin};

/// The arguments of an `extern fn` that a regression tool would call its inputs, by position.
pub enum Inputs {
    /// The elements of its first array of one axis, or else of its first vector.
    Row(usize),
    /// With no such row, its scalars.
    Scalars(Vec<usize>),
}

enum Alias<'s> {
    Input(i32),
    Argument(Lvalue),
    Element(Name<'s>, Lvalue, i32),
}

impl Inputs {
    pub fn of(declared: &Declared) -> Self {
        let params = || declared.params.iter();
        let row = params().position(|it| matches!(it, Param::Array(_, 1)));
        let row =
            row.or_else(|| params().position(|it| matches!(it, Param::Value(Ty::Vector(..)))));
        let is_scalar = |&at: &usize| matches!(declared.params[at], Param::Value(Ty::Scalar(_)));
        row.map_or_else(
            || Self::Scalars((0..params().len()).filter(is_scalar).collect()),
            Self::Row,
        )
    }
}

fn place_of(binding: Binding) -> Option<Lvalue> {
    match binding.symbol {
        Symbol::Local(place, _) | Symbol::Stored(place) => Some(place),
        _ => None,
    }
}

impl<'s> Compiler<'s> {
    /// The `extern fn` whose body is being compiled.
    fn supplied(&self) -> Option<&Declared<'s>> {
        Some(&self.functions.declared[self.body.supply.as_ref()?.function])
    }

    fn argument(&self, position: usize) -> (Name<'s>, Lvalue) {
        let binding = self.scope.bindings()[self.scope.hidden.end + position];
        (binding.name, place_of(binding).expect("a parameter is in registers, or is an array"))
    }

    /// The length of an array's next axis, or of a vector, if that is fixed.
    fn fixed_len(&self, row: Lvalue) -> Option<u32> {
        match (row.array(), row.ty) {
            (Some(view), _) => self.program[view.first].sizes[view.indices.len()].fixed(),
            (None, Ty::Vector(_, len)) => Some(len.into()),
            (None, _) => None,
        }
    }

    /// How many inputs the open body has, if that is fixed.
    pub(super) fn input_count(&self) -> Option<usize> {
        let declared = self.supplied()?;
        match Inputs::of(declared) {
            Inputs::Scalars(scalars) => Some(scalars.len()),
            Inputs::Row(row) => {
                let written = || *declared.table.as_ref()?.sizes[row].first()?;
                self.fixed_len(self.argument(row).1).or_else(written).map(|len| len as usize)
            }
        }
    }

    fn alias(&self, name: &str) -> Option<Alias<'s>> {
        let (declared, notation) = (self.supplied()?, self.notation);
        let first_argument = self.scope.hidden.end;
        let in_body = |name: &str| self.scope.find(name).filter(|it| it.position >= first_argument);
        let is_local = |binding: Binding| {
            binding.position >= first_argument + declared.params.len()
                && !matches!(
                    binding.symbol,
                    Symbol::Local(_, Mutability::Size) | Symbol::Unfinished(_)
                )
        };
        if let Some(position) = notation.input(name) {
            return (!in_body(name).is_some_and(is_local)).then_some(Alias::Input(position));
        }
        let (base, number) = numbered(name)?;
        if self.scope.find(name).is_some() || builtin::find(name).is_some() {
            return None;
        }
        if let Some(plain) = without_subscripts(name) {
            let argument = || in_body(&plain).and_then(place_of).map(Alias::Argument);
            if let Some(alias) = notation.input(&plain).map(Alias::Input).or_else(argument) {
                return Some(alias);
            }
        }
        // Once the inputs have names, a number would be a second way to count them.
        let (index, are_named) = (number - notation.dialect.first(), !notation.inputs.is_empty());
        if base == ROW && notation.dialect != Dialect::Standard && in_body(ROW).is_none() {
            return (!are_named).then_some(Alias::Input(index));
        }
        let binding = self.scope.find(base).filter(|&it| self.is_open_to_bodies(it))?;
        let row = place_of(binding)
            .filter(|it| it.array().is_some() || matches!(it.ty, Ty::Vector(..)))?;
        let is_named = are_named
            && matches!(Inputs::of(declared), Inputs::Row(at) if first_argument + at == binding.position);
        (!is_named).then_some(Alias::Element(binding.name, row, index))
    }

    /// What `name` stands for in a body, unless it has only its own meaning.
    pub(in crate::script) fn aliased(&mut self, name: Name<'s>) -> Option<Result<Lvalue>> {
        Some(match self.alias(name.text)? {
            Alias::Argument(place) => Ok(place),
            Alias::Element(row_name, row, index) => self.element(name, row_name, row, index),
            Alias::Input(index) => match Inputs::of(self.supplied()?) {
                Inputs::Row(position) => {
                    let (row_name, row) = self.argument(position);
                    self.element(name, row_name, row, index)
                }
                Inputs::Scalars(scalars) => match scalars.get(index as usize) {
                    Some(&position) => Ok(self.argument(position).1),
                    None => {
                        let count = counted(scalars.len(), "input", "inputs");
                        self.no_such_element(name, format!("the function has {count},"))
                    }
                },
            },
        })
    }

    /// Whether `name` is an alias, and so needs no other check before it is assigned to.
    pub(in crate::script) fn check_alias_mutable(&mut self, name: Name<'s>) -> Result<bool> {
        match self.aliased(name).transpose()? {
            None => Ok(false),
            Some(Lvalue { kind: LvalueKind::Memory(_), .. }) => Ok(true),
            Some(_) => {
                let message = format!("`{}` is only another name, so it cannot change", name.text);
                self.fail_with(name.site, message, "assign by the declared name, as in `v[0] = …`")
            }
        }
    }

    fn element(&mut self, name: Name, row_name: Name, row: Lvalue, index: i32) -> Result<Lvalue> {
        match self.fixed_len(row) {
            Some(len) if index as u32 >= len => {
                let count = counted(len as usize, "element", "elements");
                self.no_such_element(name, format!("`{}` has {count},", row_name.text))
            }
            None if index < 0 => self.no_such_element(name, "in this dialect, inputs are".into()),
            _ => self.index(row, Value::scalar(Operand::constant(index), name.site), name.site),
        }
    }

    fn no_such_element(&mut self, name: Name, subject: String) -> Result<Lvalue> {
        let help = format!("{subject} counted from {}", self.notation.dialect.first());
        self.fail_with(name.site, format!("there is no `{}`", name.text), help)
    }
}
