//! A formula over named arrays, as a program of one stage.
//!
//! The arrays broadcast as in NumPy: their last axes line up, and an axis of size 1 repeats.
//! Integers are `i64`. Floats are `f32` if every array is, and else `f64`.

use gpuvm_kernel::{Element, Op, Type};
use rustc_hash::{FxHashMap, FxHashSet};

use super::builtin::{self, Builtin};
use super::code::{Class, Mark, whole};
use super::compiler::{Compiler, Dialect};
use super::place::{Place, View};
use super::scope::{Symbol, unknown_name};
use super::storage::Extent;
use super::syntax::{self, ExprId, ExprKind, Name, Site, Stmt, Tree};
use super::types::{Stored, Ty};
use super::value::Value;
use super::{MAX_ERRORS, Result};
use crate::program::{ArrayId, Operand, Reg, Role, Size};
use crate::{Diagnostic, Program, stack};

/// What the program calls the formula's value.
pub const RESULT: &str = "result";

pub struct Formula<'s> {
    source: &'s str,
    tree: Tree<'s>,
    root: ExprId,
    /// In order of first use.
    names: Vec<FreeName<'s>>,
}

struct FreeName<'s> {
    name: Name<'s>,
    is_elementwise: bool,
    /// Whether it means something if the caller does not give it, as `pi` does.
    is_optional: bool,
}

/// An array or param that a formula reads.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Need<'s> {
    pub name: &'s str,
    /// Whether each element of the result needs only the matching element of this. If so, the
    /// formula can be run on a part of it at a time.
    pub is_elementwise: bool,
}

/// All that the code depends on of an array, or, if it has no axes, of a param.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Input {
    pub name: String,
    pub element: Element,
    /// For each axis, whether its size is 1.
    pub repeats: Vec<bool>,
}

pub struct Compiled {
    /// Its first arrays are the inputs, in order, and its last is the result.
    pub program: Program,
    /// For each input, how many of its last axes line up with the result's. The program refuses
    /// sizes that do not match.
    pub broadcast_axes: Vec<usize>,
    pub warnings: Vec<Diagnostic>,
}

/// The stage's axes, found as the formula is compiled.
pub(super) struct Broadcast {
    /// From the last axis to the first: its counter, and its size unless that is 1.
    axes: Vec<(Reg, Option<Operand>)>,
    /// As in [`Compiled`].
    used: Vec<usize>,
}

/// The type of every float in a formula over `inputs`.
pub fn float_type(inputs: &[Input]) -> Type {
    let mut arrays = inputs.iter().filter(|input| !input.repeats.is_empty()).peekable();
    let is_single = arrays.peek().is_some() && arrays.all(|it| it.element == Element::F32);
    if is_single { Type::F32 } else { Type::F64 }
}

/// The `x` and `3` of `x3`.
pub(super) fn numbered(name: &str) -> Option<(&str, i32)> {
    let base = name.trim_end_matches(|c: char| c.is_ascii_digit());
    Some((base, name[base.len()..].parse().ok()?)).filter(|_| !base.is_empty())
}

impl<'s> Formula<'s> {
    pub fn parse(source: &'s str) -> Result<Self, Vec<Diagnostic>> {
        let (tree, root) = stack::with_room(|| syntax::parse_formula(source))?;
        Ok(Self { source, names: free_names(&tree), tree, root })
    }

    /// Every name that it might read, should the caller have it.
    pub fn candidates(&self) -> impl Iterator<Item = &'s str> {
        let names = self.names.iter().map(|free| free.name.text);
        names.flat_map(|name| [name].into_iter().chain(numbered(name).map(|(base, _)| base)))
    }

    /// Those of the names on offer that it reads.
    pub fn needs(&self, offered: &[&str]) -> Result<Vec<Need<'s>>, Vec<Diagnostic>> {
        let known: FxHashSet<&str> = offered.iter().copied().collect();
        let (mut needs, mut errors) = (Vec::<Need>::new(), Vec::new());
        let mut positions = FxHashMap::default();
        for &FreeName { name, is_elementwise, is_optional } in &self.names {
            let (name, is_elementwise) = match numbered(name.text) {
                _ if known.contains(name.text) => (name.text, is_elementwise),
                _ if is_optional => continue,
                Some((base, _)) if known.contains(base) => (base, false),
                _ if errors.len() == MAX_ERRORS => break,
                _ => {
                    errors.push(unknown_input(name, offered));
                    continue;
                }
            };
            let position = *positions.entry(name).or_insert(needs.len());
            match needs.get_mut(position) {
                Some(need) => need.is_elementwise &= is_elementwise,
                None => needs.push(Need { name, is_elementwise }),
            }
        }
        if errors.is_empty() { Ok(needs) } else { Err(errors) }
    }

    /// Compiles it for the inputs that it [needs](Self::needs). `name` stands for it in traps.
    pub fn compile(&self, name: &str, inputs: &[Input]) -> Result<Compiled, Vec<Diagnostic>> {
        let dialect = Dialect { integer: Type::I64, float: float_type(inputs) };
        let mut compiler = Compiler::new(name, self.source, &self.tree, dialect);
        let broadcast_axes =
            stack::with_room(|| compiler.formula(self, inputs)).unwrap_or_default();
        let super::Compiled { program, warnings } = compiler.link()?;
        Ok(Compiled { program, broadcast_axes, warnings })
    }
}

fn free_names<'s>(tree: &Tree<'s>) -> Vec<FreeName<'s>> {
    #[derive(Clone, Copy, PartialEq)]
    enum Usage {
        Value,
        Indexed,
        Called,
    }
    let (mut usages, mut declared) = (vec![Usage::Value; tree.exprs.len()], FxHashSet::default());
    for expr in &tree.exprs {
        match &expr.kind {
            ExprKind::Index(base, _) => usages[base.position()] = Usage::Indexed,
            ExprKind::Call(callee, args) => {
                usages[callee.position()] = Usage::Called;
                if let (ExprKind::Name("sample"), [image, ..]) = (&tree[*callee].kind, &tree[*args])
                {
                    usages[image.position()] = Usage::Indexed;
                }
            }
            ExprKind::If(_, arms) => {
                let declarations = arms.iter().flat_map(|arm| &arm.declarations);
                declared.extend(declarations.filter_map(Stmt::declared_name).map(|name| name.text));
            }
            _ => {}
        }
    }
    let (mut names, mut positions) = (Vec::new(), FxHashMap::default());
    for (expr, usage) in tree.exprs.iter().zip(usages).filter(|it| it.1 != Usage::Called) {
        let ExprKind::Name(text) = expr.kind else { continue };
        let position = *positions.entry(text).or_insert_with(|| {
            let is_number = matches!(builtin::find(text), Some(Builtin::Number(_)));
            let (name, is_optional) =
                (Name { text, site: expr.site }, is_number || declared.contains(text));
            names.push(FreeName { name, is_elementwise: true, is_optional });
            names.len() - 1
        });
        names[position].is_elementwise &= usage == Usage::Value;
    }
    names
}

fn unknown_input(name: Name, offered: &[&str]) -> Diagnostic {
    const SHOWN: usize = 12;
    let mut error = unknown_name(name, offered.iter().copied());
    error.help.get_or_insert_with(|| match offered {
        [] => "no column, array or param was given".into(),
        _ if offered.len() > SHOWN => {
            format!("the names are `{}`, …", offered[..SHOWN].join("`, `"))
        }
        _ => format!("the names are `{}`", offered.join("`, `")),
    });
    error
}

impl<'s> Compiler<'s> {
    fn formula(&mut self, formula: &Formula<'s>, inputs: &'s [Input]) -> Result<Vec<usize>> {
        let site = self.tree[formula.root].site;
        for input in inputs {
            self.formula_input(input, site)?;
        }
        for &FreeName { name, is_optional, .. } in &formula.names {
            if !is_optional && self.scope.find(name.text).is_none() {
                self.bind_numbered(name)?;
            }
        }
        self.broadcast = Some(Broadcast { axes: Vec::new(), used: vec![0; inputs.len()] });
        let start = self.code.mark();
        let value = self.expression(formula.root)?;
        let Broadcast { mut axes, used } = self.broadcast.take().expect("it was set above");
        self.shape_inputs(&axes, &used);
        axes.reverse();
        self.store_result(value, &axes, start)?;
        Ok(used)
    }

    fn formula_input(&mut self, input: &'s Input, site: Site) -> Result<()> {
        let name = Name { text: &input.name, site };
        let role = if input.repeats.is_empty() { Role::Param } else { Role::In };
        let size = |&repeats| if repeats { Size::Fixed(1) } else { Size::Named("n".into()) };
        let sizes: Vec<Size> = input.repeats.iter().map(size).collect();
        let stored_as = if input.name == RESULT { "result#2" } else { name.text };
        let place = self.add_arrays(
            Name { text: stored_as, site },
            role,
            Stored::of(input.element),
            &sizes,
        )?;
        self.scope.bind(name, Symbol::Stored(place));
        Ok(())
    }

    /// Makes `x3` mean `x[3]`.
    fn bind_numbered(&mut self, name: Name<'s>) -> Result<()> {
        let Some((base, number)) = numbered(name.text) else { return Ok(()) };
        let Some(Symbol::Stored(array)) = self.scope.find(base).map(|it| it.symbol) else {
            return Ok(());
        };
        let base_site = Site { end: name.site.start + base.len() as u32, ..name.site };
        let row =
            self.index(array, Value::scalar(Operand::constant(number), name.site), base_site)?;
        // Regression tools mean a column by it. One warning will do for all the names.
        if row.array().is_some_and(|view| view.rank == 1) && self.warnings.list.is_empty() {
            let message = format!("`{}` is row {number} of `{base}`, not a column", name.text);
            let help = format!("give the columns by name, or for the row write `{base}[{number}]`");
            self.warnings.add(Diagnostic::warning(name.site.span(), message).with_help(help));
        }
        self.scope.bind(name, Symbol::Stored(row));
        Ok(())
    }

    /// The element of an input that lines up with the stage's item, in the formula's types.
    pub(super) fn broadcast_element(
        &mut self,
        mut place: Place,
        view: View,
        site: Site,
    ) -> Result<Value> {
        let rank = usize::from(view.rank);
        for (axis, from_last) in (view.indices.len()..).zip((0..rank).rev()) {
            let size = self.size(view.first, axis as u32);
            let broadcast = self.broadcast.as_mut().expect("only a formula broadcasts");
            if let Some(used) = broadcast.used.get_mut(view.first.0 as usize) {
                *used = rank.max(*used);
            }
            while broadcast.axes.len() < rank {
                broadcast.axes.push((self.code.register(Type::I32, Class::Fixed), None));
            }
            let (counter, extent) = &mut broadcast.axes[from_last];
            let mut index = whole(Type::I32, 0);
            if size != whole(Type::I32, 1) {
                (index, *extent) = ((*counter).into(), extent.or(Some(size)));
            }
            place = self.index(place, Value::scalar(index, site), site)?;
        }
        let value = self.read(place, site)?;
        let ty = match place.ty {
            // No other type holds all of a `u64`.
            Ty::Scalar(Type::I32 | Type::U32) => self.dialect.integer,
            Ty::Scalar(Type::F32 | Type::F64) => self.dialect.float,
            _ => return Ok(value),
        };
        Ok(Value::scalar(self.cast(value, ty)?, site))
    }

    fn shape_inputs(&mut self, axes: &[(Reg, Option<Operand>)], used: &[usize]) {
        for (array, &used) in (0..).map(ArrayId).zip(used) {
            if self.program[array].fixed_len().is_some() {
                continue;
            }
            let mut operands = vec![array.into()];
            for (axis, from_last) in (0..).zip((0..self.program[array].sizes.len()).rev()) {
                let own = self.size(array, axis);
                let shared = axes[..used].get(from_last).and_then(|&(_, size)| size);
                operands.push(shared.filter(|_| own.reg().is_some()).unwrap_or(own));
            }
            self.at(Mark::PROLOGUE, |this| this.code.emit(Op::Shape, operands));
        }
    }

    /// Stores `value`, and puts a stage around all the code after `start`.
    fn store_result(
        &mut self,
        value: Value,
        axes: &[(Reg, Option<Operand>)],
        start: Mark,
    ) -> Result<()> {
        let (ty, lanes, site) = (self.natural_type(value), self.settled(value)?, value.site);
        if ty == Ty::Rng {
            return self.fail_with(site, "an `Rng` cannot be stored", "draw from it: `.uniform()`");
        }
        let named = |value| Extent { size: Size::Named("n".into()), value };
        let extents: Vec<_> =
            axes.iter().map(|axis| axis.1.map_or(Extent::fixed(1), named)).collect();
        let result = self.new_array(
            Name { text: RESULT, site },
            Role::Out,
            Stored { ty, narrow: None },
            &extents,
        )?;
        let element = axes.iter().try_fold(result, |place, &(counter, _)| {
            self.index(place, Value::scalar(counter.into(), site), site)
        })?;
        self.write(element, &lanes, site);
        if !axes.is_empty() {
            let range =
                |extent: &Extent| [whole(Type::I32, 0), extent.value, Operand::constant(false)];
            let (counters, ranges) =
                (axes.iter().map(|axis| axis.0), extents.iter().flat_map(range));
            self.at(start, |this| this.code.push(Op::Parallel, counters, ranges));
            self.code.emit(Op::End, []);
        }
        Ok(())
    }
}
