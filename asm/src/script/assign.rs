//! Assignment, plain and compound.

use gpuvm_kernel::Op;

use super::arithmetic::Rule;
use super::code::{type_of, whole};
use super::compiler::Compiler;
use super::lvalue::{ElementRef, Lvalue, LvalueKind};
use super::scope::{Mutability, Symbol};
use super::sharing::Action;
use super::syntax::{ExprId, ExprKind, Name, SourceRange};
use super::types::Ty;
use super::value::{Lanes, Operands, Value};
use super::{Result, builtin};
use crate::Diagnostic;
use crate::program::{ArrayId, Operand, Role};

impl<'s> Compiler<'s> {
    /// `target = value`, or with an operation, `target += value`.
    pub fn assign(&mut self, target: ExprId, op: Option<Op>, value: ExprId) -> Result<()> {
        let site = self.tree[target].site;
        let changed = self.changed_param(target);
        let place = self.writable_target(target)?;
        if let Some(view) = place.array() {
            return self.assign_all((place, view), op, value, site);
        }
        let outer = self.body.updated.len();
        self.body.updated.extend(op.map(|_| place));
        let value = self.expression(value);
        self.body.updated.truncate(outer);
        let value = value?;
        self.note_assignment(place, changed, site);
        let value = op.map_or(value, |op| self.operand_of(op, value));
        self.check_not_whole_by_mistake(target, place, value)?;
        self.assign_to(place, op, value, site)
    }

    pub fn assign_to(
        &mut self,
        place: Lvalue,
        op: Option<Op>,
        value: Value,
        site: SourceRange,
    ) -> Result<()> {
        self.code.line = site.line;
        let LvalueKind::Picked(lanes, index) = place.kind else {
            return self.update(place, op, value, site);
        };
        // One branch must not change what the others read.
        let (given, index) = (self.spread(value, place.ty)?, self.code.snapshot(index));
        let (value, width) = (self.assemble(place.ty, &given, value.site), given.len());
        for lane in 0..lanes.len() / width {
            let is_this = self.code.op(Op::Eq, [index, whole(type_of(index), lane as i128)]);
            self.code.emit(Op::If, [is_this]);
            let place =
                Lvalue { kind: LvalueKind::Registers(lanes.slice(lane * width, width)), ..place };
            self.update(place, op, value, site)?;
            self.code.emit(Op::End, []);
        }
        Ok(())
    }

    /// After `var sum = 0`, adding a float is more likely the declaration's fault.
    fn check_not_whole_by_mistake(
        &mut self,
        target: ExprId,
        place: Lvalue,
        value: Value,
    ) -> Result<()> {
        let (ExprKind::Name(name), LvalueKind::Registers(_)) =
            (&self.tree[target].kind, place.kind)
        else {
            return Ok(());
        };
        let (Ty::Scalar(ty), Ty::Scalar(found)) = (place.ty, self.natural_type(value)) else {
            return Ok(());
        };
        if !ty.is_integer() || !found.is_float() {
            return Ok(());
        }
        let message = format!("`{name}` holds `{ty}`, but this is {}", self.describe(value));
        let help =
            format!("declare it as `{name}: {found}`, or cast: `{ty}({})`", self.quote(value.site));
        Err(self.report_about(name, Diagnostic::error(value.site.span(), message).with_help(help)))
    }

    /// A place for one value.
    pub fn writable_place(&mut self, target: ExprId) -> Result<Lvalue> {
        let place = self.writable_target(target)?;
        place.array().map_or(Ok(place), |view| self.is_no_value(view, self.tree[target].site))
    }

    fn writable_target(&mut self, target: ExprId) -> Result<Lvalue> {
        let site = self.tree[target].site;
        let Some(root) = self.tree.root(target) else {
            return self.fail(site, "only a variable or an element can be assigned to");
        };
        if !self.check_alias_mutable(root)? {
            self.check_mutable(root)?;
        }
        let place = self.place(target)?;
        let lanes = match place.kind {
            LvalueKind::Memory(view) => {
                self.check_writable(view.first, site)?;
                view.components.unwrap_or_default()
            }
            LvalueKind::Registers(lanes) | LvalueKind::Picked(lanes, _) => lanes,
        };
        let lanes = self.operands(lanes);
        if (1..lanes.len().min(4)).any(|lane| lanes[..lane].contains(&lanes[lane])) {
            return self.fail(site, "this names a component twice, so it cannot be assigned to");
        }
        Ok(place)
    }

    fn check_mutable(&mut self, name: Name<'s>) -> Result<()> {
        const VAR: &str = "declare it with `var`";
        const COPY: &str = "copy it to a `var`, and change that";
        let Name { text, site } = name;
        let (what, help) = match self.scope.find(text).map(|binding| binding.symbol) {
            Some(Symbol::Local(_, Mutability::Let)) => ("a `let`", VAR),
            Some(Symbol::Constant(_)) => ("a constant", VAR),
            Some(Symbol::Local(_, Mutability::Counter)) => ("a loop variable", COPY),
            Some(Symbol::Local(_, Mutability::Size) | Symbol::Size(..)) => ("a size", COPY),
            Some(_) => return Ok(()),
            None if builtin::find(text).is_some() => ("built in", "declare your own, with `var`"),
            None => {
                let mut error = self.unknown(name);
                error.help.get_or_insert(format!("declare it: `var {text} = …`"));
                return Err(self.report(error));
            }
        };
        let message = format!("`{text}` is {what}, so it cannot change");
        Err(self.report_about(text, Diagnostic::error(site.span(), message).with_help(help)))
    }

    pub fn check_writable(&mut self, array: ArrayId, site: SourceRange) -> Result<()> {
        self.note_write(array, site)?;
        let (id, array) = (array, &self.program[array]);
        let (what, help) = match array.role {
            Role::In => ("an input", "declare it `inout` to change it in place"),
            Role::Param => ("a param", "copy it to a `var`, and change that"),
            Role::Const => ("a constant", "declare it with `var`"),
            Role::Out | Role::InOut => {
                self.lints.note_assignment(id);
                return Ok(());
            }
            _ => return Ok(()),
        };
        self.fail_with(site, format!("`{}` is {what}, so it cannot change", array.name), help)
    }

    fn update(
        &mut self,
        place: Lvalue,
        op: Option<Op>,
        value: Value,
        site: SourceRange,
    ) -> Result<()> {
        if let Some(op) = op.filter(|op| *op == Op::Sub || Op::COMBINERS.contains(op)) {
            self.note_combining(place);
            if self.is_shared(place) {
                return self.contribute(place, op, value, site);
            }
        } else if self.is_shared(place) {
            self.check_not_outer_variable(place, site)?;
        }
        let value = match op {
            None => value,
            Some(op) => {
                let old = self.read(place, site)?;
                self.combined(old, op, value)?
            }
        };
        let lanes = self.spread(value, place.ty)?;
        self.write(place, &lanes, site);
        Ok(())
    }

    /// `old op value`, for assigning to where `old` came from.
    fn combined(&mut self, old: Value, op: Op, value: Value) -> Result<Value> {
        let site = old.site.to(value.site);
        let ty = self.natural_type(old);
        if op == Op::Div && ty.component().is_some_and(|ty| ty.is_integer()) {
            let message = format!("`/` gives a float, but this holds `{}`", self.type_name(ty));
            return self.fail_with(site, message, "write `//=`");
        }
        let result = self.apply(Rule::Op(op), &[old, value], site)?;
        if self.natural_type(result) != ty {
            // The operand is at fault, so let the error name that.
            self.spread(value, ty)?;
        }
        Ok(result)
    }

    /// The lanes that `target op= value` combines into its target, and the combiner that does it.
    pub fn contribution(
        &mut self,
        ty: Ty,
        op: Op,
        value: Value,
        site: SourceRange,
    ) -> Result<(Op, Operands)> {
        self.check_operands(Rule::Op(op), ty, site.to(value.site))?;
        let lanes = self.spread(value, ty)?;
        Ok(match op {
            Op::Sub => (Op::Add, lanes.iter().map(|&lane| self.code.op(Op::Neg, [lane])).collect()),
            _ => (op, lanes),
        })
    }

    pub fn write(&mut self, place: Lvalue, values: &[Operand], site: SourceRange) {
        self.code.line = site.line;
        match place.kind {
            LvalueKind::Memory(view) => {
                for (cell, &value) in self.cells(place.ty, view).iter().zip(values) {
                    self.store(cell, value);
                    self.note_access(cell, Action::Store, site);
                }
            }
            LvalueKind::Registers(lanes) | LvalueKind::Picked(lanes, _) => {
                self.set_all(lanes, values)
            }
        }
    }

    pub fn store(&mut self, cell: &ElementRef, value: Operand) {
        self.code.emit(Op::Store, cell.operands().chain([value]));
    }

    fn set_all(&mut self, lanes: Lanes, values: &[Operand]) {
        let registers = self.operands(lanes);
        // In `v = v.yx`, the second value is gone by the time that its turn comes.
        let mut values = Operands::from_slice(values);
        for (lane, value) in values.iter_mut().enumerate() {
            if registers[..lane].contains(value) {
                *value = self.code.snapshot(*value);
            }
        }
        for (register, value) in registers.iter().filter_map(|lane| lane.reg()).zip(values) {
            self.code.set(register, value);
        }
    }
}
