//! `grad` and `value_and_grad`.
//!
//! The call that is differentiated is compiled like any other, between two markers, which
//! [`crate::gradient`] replaces when the program is linked:
//!
//! ```text
//! p2 = vary p
//! v = call scene(p2)
//! slope = pullback v, 1.0
//! ```
//!
//! A row is copied to a private array first, so that other reads of its array are constants.

use std::borrow::Cow;

use gpuvm_kernel::{Op, Type};

use super::builtin::{self, Builtin};
use super::code::{Class, type_of, whole};
use super::compiler::Compiler;
use super::function::Param;
use super::lvalue::{Lvalue, Target, View};
use super::notation::{numbered, without_subscripts};
use super::scope::Symbol;
use super::storage::Extent;
use super::syntax::{self, ExprId, ExprKind, Mode, Name, SourceRange};
use super::trees::Leaves;
use super::types::Ty;
use super::value::{Form, Operands, Value};
use super::{Result, random};
use crate::Diagnostic;
use crate::program::format::escape;
use crate::program::{ArrayId, Operand, Reg, Role};

/// What stands for the second argument of a `grad`, wherever its first has the same text.
#[derive(Clone)]
pub struct Substitution {
    text: SourceRange,
    tokens: Vec<String>,
    target: Target,
    /// How many names were bound around the `grad`. A later one may give the text another meaning.
    bindings: usize,
    first_use: Option<ExprId>,
}

impl Substitution {
    fn occurs_in(&self, tokens: &[impl AsRef<str>]) -> bool {
        tokens.windows(self.tokens.len()).any(|run| run.iter().map(AsRef::as_ref).eq(&self.tokens))
    }
}

/// Code that is differentiated, and is not yet closed.
pub struct Varied {
    /// Stands for each of the floats that were given.
    pub lanes: Operands,
}

impl<'s> Compiler<'s> {
    /// Opens code that is to be differentiated by some floats, and by some private arrays.
    pub fn vary(&mut self, floats: &[Operand], arrays: &[ArrayId]) -> Varied {
        let copies: Vec<Reg> =
            floats.iter().map(|&it| self.code.register(type_of(it), Class::Fixed)).collect();
        let arrays = arrays.iter().map(|&array| array.into());
        self.code.push(Op::Vary, copies.iter().copied(), floats.iter().copied().chain(arrays));
        Varied { lanes: copies.into_iter().map(Operand::Reg).collect() }
    }

    /// Closes that code. Gives `seed` times the derivative of `value` by each float, and writes
    /// that by each array to one of `slopes`.
    pub fn pullback(
        &mut self,
        varied: Varied,
        value: Operand,
        seed: Operand,
        slopes: &[ArrayId],
    ) -> Operands {
        let results: Vec<Reg> =
            varied.lanes.iter().map(|&it| self.code.register(type_of(it), Class::Fixed)).collect();
        let operands = [value, seed].into_iter().chain(slopes.iter().map(|&array| array.into()));
        self.code.push(Op::Pullback, results.iter().copied(), operands);
        results.into_iter().map(Operand::Reg).collect()
    }

    /// `grad(call, by)`.
    pub fn grad(&mut self, name: Name<'s>, args: &[ExprId], site: SourceRange) -> Result<Value> {
        let [call, by] = self.exactly(name, args, site)?;
        let param = self.differentiated_param(name, call, by)?;
        let target = self.target(by)?;
        if matches!(target, Target::Lvalue(place) if place.array().is_some())
            && self.broadcast.is_none()
        {
            let help = "write `value_and_grad(call, row, slope)`, where `slope` is a private array";
            return self.fail_with(self.tree[by].site, "`grad` cannot give an array", help);
        }
        Ok(self.by_value(call, by, target, param, site)?.1)
    }

    /// `value_and_grad(call, by, slope)`.
    pub fn value_and_grad(
        &mut self,
        name: Name<'s>,
        args: &[ExprId],
        site: SourceRange,
    ) -> Result<Value> {
        let [call, by, slope] = self.exactly(name, args, site)?;
        let param = self.differentiated_param(name, call, by)?;
        let target = self.target(by)?;
        if let Target::Lvalue(row) = target
            && let Some(view) = row.array()
        {
            return self.by_row(call, by, (row, view), slope, site);
        }
        let (value, gradient) = self.by_value(call, by, target, param, site)?;
        let (place, slope_site) = (self.writable_place(slope)?, self.tree[slope].site);
        if let Some(view) = place.array() {
            return self.is_no_value(view, slope_site);
        }
        self.note_assignment(place, None, slope_site);
        self.assign_to(place, None, gradient, slope_site)?;
        Ok(value)
    }

    fn tokens_of(&self, id: ExprId) -> impl Iterator<Item = Cow<'s, str>> + use<'s> {
        let (text, is_formula) = (&self.source[self.tree[id].site.span()], self.is_formula());
        syntax::tokens(text)
            .map(|token| text[token.span()].trim_matches('`'))
            .filter(|it| !it.trim().is_empty())
            .map(move |it| {
                without_subscripts(it).filter(|_| is_formula).map_or(it.into(), Cow::Owned)
            })
    }

    /// The function that `call` calls, unless that is built in.
    fn callee_of(&self, call: ExprId) -> Option<usize> {
        let ExprKind::Call(callee, _) = self.tree[call].kind else { return None };
        match self.scope.find(self.tree.root(callee)?.text)?.symbol {
            Symbol::Function(function) => Some(function),
            _ => None,
        }
    }

    /// Checks that `by` is an argument of `call`. Gives its parameter, if that calls a function.
    fn differentiated_param(
        &mut self,
        name: Name<'s>,
        call: ExprId,
        by: ExprId,
    ) -> Result<Option<Param>> {
        let (tree, wanted) = (self.tree, Vec::from_iter(self.tokens_of(by)));
        self.check_spelling(call, by, &wanted[0])?;
        let args = if let ExprKind::Call(_, args) = tree[call].kind { &tree[args] } else { &[] };
        let position = args.iter().position(|&arg| self.tokens_of(arg).eq(wanted.iter().cloned()));
        match (&tree[call].kind, position) {
            (_, Some(position)) => {
                let function = self.callee_of(call).map(|it| &self.functions.declared[it]);
                let param = function.and_then(|function| function.params.get(position).copied());
                if function.is_some_and(|it| it.syntax.modes.get(position) == Some(&Mode::InOut)) {
                    let help =
                        "take it as a plain argument, and assign to the variable after the call";
                    return self.fail_with(
                        tree[by].site,
                        "there is no derivative by an `inout` argument",
                        help,
                    );
                }
                Ok(param)
            }
            _ if self.is_formula() => Ok(None),
            (ExprKind::Call(..), None) => {
                let message =
                    format!("`{}` is not one of the call's arguments", self.quote(tree[by].site));
                let help =
                    "spell it as the call does, or move the call into a function that takes it";
                self.fail_with(tree[by].site, message, help)
            }
            _ => {
                let help =
                    format!("move the code into a function, and write `{}(f(x), x)`", name.text);
                self.fail_with(tree[call].site, format!("`{}` takes a call", name.text), help)
            }
        }
    }

    /// In a formula `x0` may be `x[0]`, but would not vary with it. `root` is the first token of `by`.
    fn check_spelling(&mut self, call: ExprId, by: ExprId, root: &str) -> Result<()> {
        let (tokens, base) =
            (Vec::from_iter(self.tokens_of(call)), numbered(root).map_or(root, |it| it.0));
        let other = tokens.iter().find(|it| numbered(it).is_some_and(|it| it.0 == base));
        match other.filter(|_| self.is_formula() && tokens.windows(2).any(|it| it == [base, "["])) {
            Some(other) => {
                let message = format!(
                    "`{other}` and `{base}[…]` may be one number, of which only one would vary"
                );
                self.fail_with(self.tree[by].site, message, "write them all in one way")
            }
            None => Ok(()),
        }
    }

    /// What stands for `id`, if it is what a `grad` around it differentiates by.
    pub fn substitute(&mut self, id: ExprId) -> Option<Target> {
        let matches = |it: &Substitution| {
            let mut later = self.scope.bindings()[it.bindings..].iter();
            // No spacing makes a text so much longer, and long ones would be read again at each level.
            self.tree[id].site.span().len() <= 64 + 8 * it.text.span().len()
                && self.tokens_of(id).eq(it.tokens.iter().map(String::as_str))
                && later.all(|binding| it.tokens.iter().all(|token| token != binding.name.text))
        };
        let position = self.body.substitutions.iter().rposition(matches)?;
        let is_repeated = *self.body.substitutions[position].first_use.get_or_insert(id) != id;
        let (found, inner) = self.body.substitutions[position..].split_first()?;
        let why = if inner.iter().any(|it| it.occurs_in(&found.tokens)) {
            "holds what an inner `grad` differentiates by, and cannot vary with both"
        } else if is_repeated && self.changes_state(&found.tokens) {
            "gives another value each time, and so can stand only once in the call"
        } else {
            return Some(found.target);
        };
        let (target, site) = (found.target, self.tree[id].site);
        let error = Diagnostic::error(site.span(), format!("`{}` {why}", self.quote(site)));
        self.report(error.with_help("give it a name with `let`, or move the code into a function"));
        Some(target)
    }

    /// Whether these tokens call something that draws, updates atomically or has an `inout` parameter.
    fn changes_state(&self, tokens: &[String]) -> bool {
        let mut callees = tokens.windows(2).filter(|it| it[1] == "(").map(|it| &*it[0]);
        callees.any(|name| match self.scope.find(name).map(|it| it.symbol) {
            Some(Symbol::Function(function)) => {
                self.functions.declared[function].syntax.modes.contains(&Mode::InOut)
            }
            _ => random::METHODS.contains(&name) || name.starts_with("atomic_"),
        })
    }

    /// Refuses a reduction of what is being varied, whose elements are not the item's alone.
    pub fn check_not_varied(&mut self, call: ExprId) -> Result<()> {
        if self.body.substitutions.is_empty() {
            return Ok(());
        }
        let tokens = Vec::from_iter(self.tokens_of(call));
        if self.body.substitutions.iter().any(|it| it.occurs_in(&tokens)) {
            let help = "`grad` works on each element by itself; write a script, and use its `vjp`";
            return self.fail_with(
                self.tree[call].site,
                "a reduction cannot be differentiated in a formula",
                help,
            );
        }
        Ok(())
    }

    /// Compiles `call` with `target` for `by`, and gives its value, which must be one float.
    fn substituted(&mut self, call: ExprId, by: ExprId, target: Target) -> Result<Operand> {
        self.with_substitute(by, target, |this| this.expression(call))
    }

    fn with_substitute(
        &mut self,
        by: ExprId,
        target: Target,
        compile: impl FnOnce(&mut Self) -> Result<Value>,
    ) -> Result<Operand> {
        let (tokens, bindings) = (self.tokens_of(by).map(Into::into).collect(), self.scope.len());
        self.body.substitutions.push(Substitution {
            text: self.tree[by].site,
            tokens,
            target,
            bindings,
            first_use: None,
        });
        let value = compile(self);
        let is_used = self.body.substitutions.pop().is_some_and(|it| it.first_use.is_some());
        let value = value?;
        if !is_used {
            let message =
                format!("`{}` is not in what is differentiated", self.quote(self.tree[by].site));
            return self.fail_with(
                self.tree[by].site,
                message,
                "write it here just as it is written there",
            );
        }
        match self.natural_type(value) {
            Ty::Scalar(ty) if ty.is_float() => self.coerce_scalar(value, ty),
            _ => {
                let message =
                    format!("only one float can be differentiated, not {}", self.describe(value));
                self.fail_with(
                    value.site,
                    message,
                    "take one component at a time, in a function of its own",
                )
            }
        }
    }

    /// Gives the value and the derivative.
    fn by_value(
        &mut self,
        call: ExprId,
        by: ExprId,
        target: Target,
        param: Option<Param>,
        site: SourceRange,
    ) -> Result<(Value, Value)> {
        let given = self.value_of(target, self.tree[by].site)?;
        let ty = match (param, self.natural_type(given)) {
            (Some(Param::Value(ty)), _) => ty,
            (_, Ty::Scalar(ty)) if ty.is_integer() => Ty::Scalar(self.defaults.float),
            (_, ty) => ty,
        };
        let mut lanes = self.coerce(given, ty)?;
        let is_float = |lane: &Operand| type_of(*lane).is_float();
        let floats: Operands = lanes.iter().copied().filter(is_float).collect();
        if floats.is_empty() {
            let message =
                format!("there is no derivative by `{}`, which holds no float", self.type_name(ty));
            return self.fail(given.site, message);
        }
        self.code.line = site.line;
        let varied = self.vary(&floats, &[]);
        lanes
            .iter_mut()
            .filter(|it| is_float(it))
            .zip(&varied.lanes)
            .for_each(|(lane, &new)| *lane = new);
        if let (Some(_), Form::Scalar(_) | Form::Open(_)) = (&self.promotion, given.form) {
            self.inherit_typing(lanes[0], given);
        }
        let stand_in = self.assemble(ty, &lanes, given.site);
        let value = self.substituted(call, by, Target::Value(stand_in))?;
        self.code.line = site.line;
        let mut slopes = self.pullback(varied, value, whole(type_of(value), 1), &[]).into_iter();
        for lane in &mut lanes {
            *lane =
                is_float(lane).then(|| slopes.next()).flatten().unwrap_or(whole(type_of(*lane), 0));
        }
        Ok((Value::scalar(value, site), self.assemble(ty, &lanes, site)))
    }

    /// The name and the arguments of `call`, if it is of `interpret`, and the one row that `by` is.
    fn tree_call(&self, call: ExprId, by: ExprId) -> Option<((Name<'s>, &'s [ExprId]), Leaves)> {
        let ExprKind::Call(callee, args) = self.tree[call].kind else { return None };
        let (name, args) = (self.tree.root(callee)?, &self.tree[args]);
        let is_by =
            |at: usize| args.get(at).is_some_and(|&it| self.tokens_of(it).eq(self.tokens_of(by)));
        let leaves = match (builtin::find(name.text), is_by(2), is_by(3)) {
            (Some(Builtin::Interpret), true, false) => Leaves::Inputs,
            (Some(Builtin::Interpret), false, true) => Leaves::Constants,
            _ => return None,
        };
        self.scope.find(name.text).is_none().then_some(((name, args), leaves))
    }

    fn by_row(
        &mut self,
        call: ExprId,
        by: ExprId,
        (row, view): (Lvalue, View),
        slope: ExprId,
        site: SourceRange,
    ) -> Result<Value> {
        let (by_site, slope_site) = (self.tree[by].site, self.tree[slope].site);
        let stored = self.stored_of(row, view);
        let is_float =
            |this: &Self, array: &ArrayId| this.program[*array].element.value_type().is_float();
        if !self.arrays_of(row).any(|array| is_float(self, &array)) {
            let found = self.array_type_name(stored, view.rank);
            return self.fail(
                by_site,
                format!("there is no derivative by `{found}`, which holds no float"),
            );
        }
        let slopes = self.array_argument(slope, stored, view.rank)?;
        let place = Lvalue::in_memory(row.ty, slopes);
        self.check_writable(slopes.first, slope_site)?;
        self.note_assignment(place, None, slope_site);
        let fixed = |this: &Self, view: View| {
            let sizes = &this.program[view.first].sizes[view.indices.len()..][..view.rank.into()];
            Vec::from_iter(sizes.iter().map(|size| size.fixed()))
        };
        let capacity = fixed(self, slopes)
            .into_iter()
            .collect::<Option<Vec<_>>>()
            .filter(|_| self.length_of(place).is_none());
        let is_private =
            self.program[slopes.first].role == Role::Private && slopes.indices.len() == 0;
        let capacity = match capacity {
            Some(capacity) if is_private => capacity,
            // The array that a function is given may yet turn out to suit.
            _ if self.is_only_checking() => {
                return self
                    .substituted(call, by, Target::Lvalue(row))
                    .map(|it| Value::scalar(it, site));
            }
            _ => {
                let message = format!("`{}` must be a whole private array", self.quote(slope_site));
                let help = "declare it in a function or a stage, with a constant size: `var slope: f32[8]`";
                return self.fail_with(slope_site, message, help);
            }
        };

        let known = fixed(self, view);
        let is_extern =
            self.callee_of(call).is_some_and(|it| self.functions.declared[it].table.is_some());
        let is_list =
            view.rank == 1 && !is_extern && (known[0].is_none() || self.length_of(row).is_some());
        let sizes = Vec::from_iter(
            known
                .iter()
                .zip(&capacity)
                .map(|(known, &capacity)| known.filter(|_| !is_list).unwrap_or(capacity)),
        );
        let [row_text, slope_text] = [by_site, slope_site].map(|it| self.quote(it));
        if let Some((size, capacity)) =
            sizes.iter().zip(&capacity).find(|(size, capacity)| size > capacity)
        {
            return self.fail(
                slope_site,
                format!("`{slope_text}` has room for {capacity}, but `{row_text}` has {size}"),
            );
        }
        self.code.line = site.line;
        let mut lengths = Operands::from_slice(&[self.len(row, view)]);
        lengths
            .extend((1..view.rank).map(|axis| {
                self.size(view.first, (view.indices.len() + usize::from(axis)) as u32)
            }));
        for (&length, &size) in lengths.iter().zip(&sizes) {
            let size = whole(Type::I32, size.into());
            let fits = self.code.op(if is_list { Op::Le } else { Op::Eq }, [length, size]);
            let message = format!(
                "`{}` has {{}} elements along an axis, but `{}` has {{}}",
                escape(row_text),
                escape(slope_text)
            );
            self.require(fits, &message, [length, size]);
        }
        if let Some((call, leaves)) = self.tree_call(call, by) {
            let compile =
                |this: &mut Self| this.interpret_with_gradient(call, leaves, slopes.first, site);
            return Ok(Value::scalar(
                self.with_substitute(by, Target::Lvalue(row), compile)?,
                site,
            ));
        }
        let extents = Vec::from_iter(sizes.into_iter().map(Extent::fixed));
        let name = Name { text: self.tree.root(by).map_or("row", |root| root.text), site: by_site };
        let copy = self.new_array_or_list(name, Role::Private, stored, &extents, is_list)?;
        if is_list && self.length_of(row).is_none() && !self.is_only_checking() {
            self.trees.note_copy(self.arrays_of(copy).zip(self.arrays_of(row)));
        }
        self.clear(copy);
        self.copy_into(copy, (row, view), &lengths, by_site)?;
        if !is_extern {
            self.forbid_writes(copy, name);
        }

        let pairs = self.arrays_of(copy).zip(self.arrays_of(place));
        let (floats, others): (Vec<_>, Vec<_>) =
            pairs.partition(|(array, _)| is_float(self, array));
        let (arrays, slopes): (Vec<_>, Vec<_>) = floats.into_iter().unzip();
        let varied = self.vary(&[], &arrays);
        let value = self.substituted(call, by, Target::Lvalue(copy))?;
        self.code.line = site.line;
        self.pullback(varied, value, whole(type_of(value), 1), &slopes);
        others.into_iter().for_each(|(_, slopes)| _ = self.code.emit(Op::Clear, [slopes.into()]));
        Ok(Value::scalar(value, site))
    }

    /// Replaces the markers, once the program has its functions.
    pub fn expand_gradients(&mut self) {
        let caches = self.trees.translations();
        if let Err((refused, asked_at)) =
            crate::gradient::function::expand(&mut self.program, &caches)
        {
            let error = self.refusal(refused, asked_at);
            self.errors.add(error);
        }
    }

    /// A line of a library's bytecode has no text here, so the message names it.
    fn refusal(&self, refused: crate::gradient::Refused, asked_at: u32) -> Diagnostic {
        let (file, line) = self.program.locate(refused.line);
        let (asked, is_own) = (self.span_of(asked_at), refused.line == line);
        let error = match is_own {
            true if refused.line != asked_at => {
                Diagnostic::error(self.span_of(line), refused.message)
                    .with_related(asked, "differentiated here")
            }
            true => Diagnostic::error(asked, refused.message),
            false => Diagnostic::error(asked, format!("at {file}:{line}, {}", refused.message)),
        };
        error.with_help(refused.help)
    }
}
