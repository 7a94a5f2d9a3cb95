//! The rules for each instruction taken alone: its row in the table, and its arrays' roles.

use std::collections::BTreeMap;
use std::ops::Range;

use gpuvm_kernel::isa::{OpClass, OperandKind, Results};
use gpuvm_kernel::{Element, Op, Type};

use super::{Checked, InstrId, Location, Violation, sites, with_ids};
use crate::Program;
use crate::diagnostic::counted;
use crate::program::fields::fields;
use crate::program::format;
use crate::program::limits::{MAX_AXES, MAX_PRINT_BYTES, MAX_PRINT_VALUES, assert_can_show};
use crate::program::{Array, ArrayId, CounterRange, FunctionId, Instr, Operand, Role, Size};

/// The most elements in a row of a list's array: those of a `mat4`.
const MAX_ROW: u32 = 16;

pub(super) fn check(program: &Program) -> Checked {
    let count_holes = |text: &String| Some(format::split(text)?.len() - 1);
    let holes: Vec<_> = program.texts.iter().map(count_holes).collect();
    let lists = program.lists();
    for (id, _) in with_ids(&program.functions, FunctionId) {
        for (site, instr) in sites(program, id) {
            let checker = Checker { program, holes: &holes, lists: &lists, site, instr };
            match instr.op.info().form {
                OpClass::Operation { .. } => checker.operation()?,
                OpClass::Statement { operands, results } => checker.statement(operands, results)?,
            }
        }
    }
    Ok(())
}

struct Checker<'a> {
    program: &'a Program,
    /// For each text, its number of `{}`s, unless it has a stray brace.
    holes: &'a [Option<usize>],
    lists: &'a BTreeMap<ArrayId, Vec<ArrayId>>,
    site: InstrId,
    instr: &'a Instr,
}

impl Checker<'_> {
    fn operation(&self) -> Checked {
        let (op, count) = (self.instr.op, self.instr.operands.len());
        let signature = match count.checked_sub(1) {
            Some(last) => op.signature(self.value(last)?),
            None => None,
        };
        let Some(signature) = signature else { return Err(self.no_signature()) };
        // Most of a program is sound operations, so those are spared the search for a culprit.
        if self.instr.operands.iter().map(|it| it.ty()).eq(signature.operands().map(Some))
            && matches!(self.instr.results[..], [result] if result.ty == signature.result)
        {
            return Ok(());
        }
        self.values(0..count, signature.operands())?;
        self.results([signature.result].into_iter())
    }

    #[cold]
    fn no_signature(&self) -> Violation {
        let op = self.instr.op;
        let types = Type::ALL.into_iter().filter(|&ty| op.signature(ty).is_some());
        let types = types.map(|ty| format!("`{ty}`")).collect::<Vec<_>>().join(", ");
        let found = self.instr.operands.last().and_then(|operand| operand.ty());
        let found = found.map_or("nothing".into(), |ty| format!("`{ty}`"));
        Violation::new(self.whole(), format!("`{}` takes {types}, not {found}", op.mnemonic()))
    }

    fn statement(&self, kinds: &'static [(&str, OperandKind)], results: Results) -> Checked {
        let Some(fields) = fields(kinds, self.instr.operands.len()) else {
            let name = self.instr.op.mnemonic();
            return Err(Violation::new(
                self.whole(),
                format!("wrong number of operands for `{name}`"),
            ));
        };
        for (kind, positions) in fields {
            self.field(kind, positions)?;
        }
        match results {
            Results::None => self.results([].into_iter()),
            Results::Element => self.results([self.array().element.value_type()].into_iter()),
            Results::Total => self.results([self.second_array().element.value_type()].into_iter()),
            Results::Size => self.results([Type::I32].into_iter()),
            Results::Counters => {
                let starts = self.instr.operands.iter().step_by(CounterRange::OPERANDS);
                self.results(starts.filter_map(|start| start.ty()))
            }
            Results::Returned if let Some(callee) = self.instr.external() => {
                self.results(self.program[callee].results.iter().copied())
            }
            Results::Returned => {
                let callee = self.program.callee(self.instr).expect("the operands were checked");
                self.results(callee.results.iter().copied())
            }
        }?;
        self.array_use()
    }

    fn field(&self, kind: OperandKind, mut positions: Range<usize>) -> Checked {
        let first = positions.start;
        let name = |expected: &str, is_right: fn(&Operand) -> bool| {
            ensure!(is_right(&self.instr.operands[first]), self.at(first), "expected {expected}");
            Ok(())
        };
        match kind {
            OperandKind::Array => name("an array", |it| matches!(it, Operand::Array(_))),
            OperandKind::Function => {
                name("a function", |it| matches!(it, Operand::Function(_) | Operand::Import(_)))
            }
            OperandKind::Extern => name("an extern", |it| matches!(it, Operand::Extern(_))),
            OperandKind::Text => name("a text", |it| matches!(it, Operand::Text(_))),
            OperandKind::Combiner => name("a combiner", |it| matches!(it, Operand::Combiner(_))),
            OperandKind::Condition => self.value_of(first, Type::Bool),
            OperandKind::Integer => self.integer(first).map(drop),
            OperandKind::Count => self.value_of(first, Type::I32),
            OperandKind::Constant => self.constant(first, Type::I32),
            OperandKind::Element => self.value_of(first, self.array().element.value_type()),
            OperandKind::Indices => {
                self.one_for_each_axis(positions.len())?;
                positions.try_for_each(|index| self.integer(index).map(drop))
            }
            OperandKind::Sizes => {
                self.one_for_each_axis(positions.len())?;
                positions.try_for_each(|index| self.value_of(index, Type::I32))
            }
            OperandKind::Range | OperandKind::Ranges => {
                let fits = positions.len() <= MAX_AXES * CounterRange::OPERANDS;
                ensure!(fits, self.whole(), "a stage may have at most {MAX_AXES} axes");
                positions.step_by(CounterRange::OPERANDS).try_for_each(|start| {
                    self.value_of(start + 1, self.integer(start)?)?;
                    self.constant(start + 2, Type::Bool)
                })
            }
            OperandKind::Values => self.list(positions),
        }
    }

    /// Values for the extern, text or function named before them, or else the function's own
    /// results.
    fn list(&self, mut positions: Range<usize>) -> Checked {
        if let (Op::Invoke, Some(callee)) = (self.instr.op, self.instr.external()) {
            self.values(positions, self.program[callee].params.iter().copied())
        } else if let Some(text) = self.instr.text() {
            let (place, count) = (self.whole(), positions.len());
            let fits = self.instr.op != Op::Assert
                || assert_can_show(&self.instr.operands[positions.clone()]);
            ensure!(fits, place, "an `assert` can show one value, or two `i32`s");
            ensure!(
                count <= MAX_PRINT_VALUES,
                place,
                "at most {MAX_PRINT_VALUES} values can be shown"
            );
            let fits = self.instr.op == Op::Assert || self.program[text].len() <= MAX_PRINT_BYTES;
            ensure!(fits, place, "a printed text may have at most {MAX_PRINT_BYTES} bytes");
            let Some(holes) = self.holes[text.0 as usize] else {
                let message = "stray brace: write `{}` for a value, and `{{` or `}}` for a brace";
                return Err(Violation::new(self.at(positions.start - 1), message));
            };
            ensure!(holes == count, place, "the text has {holes} `{{}}` for {}", values(count));
            positions.try_for_each(|index| self.value(index).map(drop))
        } else if let (Op::Push, Some(length)) = (self.instr.op, self.instr.array()) {
            let Some(arrays) = self.lists.get(&length) else {
                return Err(Violation::new(self.at(0), "no `list` has this length"));
            };
            let row = |&id: &ArrayId| {
                let Array { element, sizes, .. } = &self.program[id];
                let len = sizes.iter().skip(1).filter_map(Size::fixed).fold(1, u32::saturating_mul);
                std::iter::repeat_n(element.value_type(), len.min(MAX_ROW + 1) as usize)
            };
            self.values(positions, arrays.iter().flat_map(row))
        } else if self.instr.op == Op::Try {
            let count = positions.len().min(1);
            self.values(positions, std::iter::repeat_n(Type::I32, count))
        } else if let (Op::Call, Some(callee)) = (self.instr.op, self.program.callee(self.instr)) {
            self.values(positions, callee.params.iter().map(|param| param.ty))
        } else {
            self.values(positions, self.program[self.site.function].results.iter().copied())
        }
    }

    /// What the array's role and type allow. The operands' kinds are right by now.
    fn array_use(&self) -> Checked {
        let Some(id) = self.instr.array() else { return Ok(()) };
        let (array, op) = (&self.program[id], self.instr.op);
        let (place, name, role) = (self.whole(), &array.name, array.role);
        match (op, self.instr.operands.as_slice()) {
            (Op::Dim, &[_, Operand::Const(axis)]) => {
                let exists = axis.bits < array.sizes.len() as u64;
                ensure!(exists, self.at(1), "`{name}` has no axis {axis}");
            }
            (Op::Shape, _) => self.shape(array)?,
            _ if role == Role::Table => {
                return Err(Violation::new(
                    place,
                    format!("`{name}` is a table, so has no elements"),
                ));
            }
            (Op::Store, _) => self.writable(array)?,
            (Op::Clear, _) => ensure!(role == Role::Private, place, "`{name}` is not private"),
            (Op::Atomic | Op::Reduce, &[Operand::Combiner(with), ..]) => {
                self.combine(array, with)?
            }
            (Op::Fetch, &[Operand::Combiner(with), ..]) => {
                self.combine(array, with)?;
                self.whole_numbers(array)?;
            }
            (Op::Exchange | Op::Cas, _) => self.whole_numbers(array)?,
            (Op::List, _) => self.list_part(array, self.second_array())?,
            _ if op.is_collective() => self.collective()?,
            (Op::Swap, &[_, Operand::Array(other)]) => self.swap(array, &self.program[other])?,
            _ => {}
        }
        Ok(())
    }

    fn shape(&self, array: &Array) -> Checked {
        let is_fixed = matches!(array.role, Role::Param | Role::Const | Role::Private);
        ensure!(!is_fixed, self.whole(), "a `{}` array takes no `shape`", array.role.name());
        for (axis, size) in array.sizes.iter().enumerate() {
            if let Some(size) = size.fixed() {
                ensure!(
                    self.instr.operands[axis + 1] == Operand::constant(size as i32),
                    self.at(axis + 1),
                    "axis {axis} of `{}` is fixed, so this must be the constant {size}",
                    array.name
                );
            }
        }
        Ok(())
    }

    fn combine(&self, array: &Array, with: Op) -> Checked {
        self.shared(array)?;
        let (op, element) = (self.instr.op, array.element);
        let is_allowed = element.size() >= 4 || (op, element) == (Op::Reduce, Element::Bool);
        ensure!(is_allowed, self.whole(), "`{}` cannot update `{element}` elements", op.mnemonic());
        let combines = with.signature(element.value_type()).is_some();
        ensure!(combines, self.at(0), "`{}` cannot combine `{element}` values", with.mnemonic());
        Ok(())
    }

    /// What an atomic that gives the old value needs.
    fn whole_numbers(&self, array: &Array) -> Checked {
        let (op, element) = (self.instr.op.mnemonic(), array.element);
        let suits = element.size() >= 4 && element.value_type().is_integer();
        ensure!(suits, self.whole(), "`{op}` cannot update `{element}` elements");
        self.shared(array)
    }

    fn list_part(&self, array: &Array, length: &Array) -> Checked {
        let (place, name) = (self.whole(), &array.name);
        let is_own = matches!(array.role, Role::Out | Role::Scratch);
        ensure!(is_own, place, "a list must be `out` or `scratch`, which `{name}` is not");
        let row = array
            .sizes
            .get(1..)
            .and_then(|sizes| sizes.iter().try_fold(1u32, |len, it| len.checked_mul(it.fixed()?)));
        let suits =
            row.is_some_and(|len| (1..=MAX_ROW).contains(&len)) && array.sizes.len() < MAX_AXES;
        ensure!(
            suits,
            place,
            "a list needs fewer than {MAX_AXES} axes, and rows of a fixed size from 1 to {MAX_ROW}"
        );
        let suits = (length.role, length.element) == (Role::Scratch, Element::I32)
            && length.sizes.is_empty();
        ensure!(suits, self.at(1), "a list's length must be a `scratch` `i32` with no axes");
        Ok(())
    }

    fn collective(&self) -> Checked {
        let (op, mnemonic) = (self.instr.op, self.instr.op.mnemonic());
        for (position, id) in self.instr.operands.iter().filter_map(|it| it.array()).enumerate() {
            let array @ Array { name, role, sizes, .. } = &self.program[id];
            let suits = sizes.len() == 1 && !matches!(role, Role::Private | Role::Table);
            ensure!(
                suits,
                self.at(position),
                "`{mnemonic}` needs a shared array of one axis, which `{name}` is not"
            );
            if position == 1 || matches!(op, Op::Sort | Op::SortPairs) {
                self.writable(array)?;
            }
        }
        let are_same = self.instr.operands[0] == self.instr.operands[1];
        ensure!(
            op != Op::SortPairs || !are_same,
            self.whole(),
            "the keys cannot be the values too"
        );
        ensure!(
            op != Op::Scan || self.second_array().element != Element::Bool,
            self.at(1),
            "sums cannot be `bool`s"
        );
        Ok(())
    }

    fn second_array(&self) -> &Array {
        &self.program[self.instr.operands[1].array().expect("its row has one")]
    }

    fn swap(&self, first: &Array, second: &Array) -> Checked {
        self.shared(first)?;
        self.shared(second)?;
        let differ = |what: &str| {
            let message = format!("`{}` and `{}` differ in {what}", first.name, second.name);
            Err(Violation::new(self.whole(), message))
        };
        let sizes = first.sizes.iter().zip(&second.sizes);
        if first.element != second.element {
            differ("element type")
        } else if first.sizes.len() != second.sizes.len() {
            differ("number of axes")
        } else if sizes.filter_map(|(a, b)| a.fixed().zip(b.fixed())).any(|(a, b)| a != b) {
            differ("a fixed size")
        } else {
            Ok(())
        }
    }

    fn writable(&self, array: &Array) -> Checked {
        let (name, role) = (&array.name, array.role);
        ensure!(role.is_writable(), self.whole(), "`{name}` is `{}`, so read-only", role.name());
        Ok(())
    }

    /// Writable, and the same array for all items.
    fn shared(&self, array: &Array) -> Checked {
        let (name, op) = (&array.name, self.instr.op.mnemonic());
        let is_shared = array.role != Role::Private;
        ensure!(is_shared, self.whole(), "`{op}` needs a shared array, but `{name}` is private");
        self.writable(array)
    }

    fn one_for_each_axis(&self, count: usize) -> Checked {
        let Array { name, sizes, .. } = self.array();
        let axes = || counted(sizes.len(), "axis", "axes");
        ensure!(count == sizes.len(), self.whole(), "`{name}` has {}, not {count}", axes());
        Ok(())
    }

    fn results(&self, types: impl Iterator<Item = Type> + Clone) -> Checked {
        let (results, op) = (&self.instr.results, self.instr.op.mnemonic());
        let count = types.clone().count();
        ensure!(
            count == results.len(),
            self.whole(),
            "`{op}` gives {}, not {}",
            counted(count, "result", "results"),
            results.len()
        );
        for (index, (result, ty)) in results.iter().zip(types).enumerate() {
            let (place, held) = (Location::Result(self.site, index), result.ty);
            ensure!(held == ty, place, "`{op}` gives `{ty}`, but this register holds `{held}`");
        }
        Ok(())
    }

    fn values(&self, positions: Range<usize>, mut types: impl Iterator<Item = Type>) -> Checked {
        let found = positions.len();
        let mut expected = 0;
        for (index, ty) in positions.zip(&mut types) {
            self.value_of(index, ty)?;
            expected += 1;
        }
        expected += types.count();
        ensure!(expected == found, self.whole(), "expected {}, found {found}", values(expected));
        Ok(())
    }

    fn value(&self, index: usize) -> Checked<Type> {
        let ty = self.instr.operands[index].ty();
        ty.ok_or_else(|| Violation::new(self.at(index), "expected a register or a constant"))
    }

    fn value_of(&self, index: usize, ty: Type) -> Checked {
        let found = self.value(index)?;
        ensure!(found == ty, self.at(index), "expected `{ty}`, found `{found}`");
        Ok(())
    }

    fn integer(&self, index: usize) -> Checked<Type> {
        let ty = self.value(index)?;
        ensure!(ty.is_integer(), self.at(index), "expected an integer, found `{ty}`");
        Ok(ty)
    }

    fn constant(&self, index: usize, ty: Type) -> Checked {
        self.value_of(index, ty)?;
        let is_constant = self.instr.operands[index].scalar().is_some();
        ensure!(is_constant, self.at(index), "expected a constant");
        Ok(())
    }

    fn array(&self) -> &Array {
        &self.program[self.instr.array().expect("a row names its array before what depends on it")]
    }

    fn whole(&self) -> Location {
        Location::Instr(self.site)
    }

    fn at(&self, operand: usize) -> Location {
        Location::Operand(self.site, operand)
    }
}

fn values(count: usize) -> String {
    counted(count, "value", "values")
}
