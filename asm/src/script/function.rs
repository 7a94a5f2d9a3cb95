//! Functions.
//!
//! Bytecode passes no arrays, so a function is compiled once for each set of arrays that it is
//! given: an *instance*. A row's leading indices become params, and an `Rng` or an `inout` value
//! goes in as params and comes back as results. Instances wait in a queue, so a chain of calls takes no stack.

use std::borrow::Cow;

use gpuvm_kernel::{Op, Scalar, Type};
use rustc_hash::{FxHashMap, FxHashSet};
use smallvec::{SmallVec, smallvec};

use super::code::{CodeBuffer, type_of};
use super::compiler::{Compiler, FunctionState};
use super::external::Table;
use super::generics::{Generic, Variant};
use super::lvalue::ElementRef;
use super::scope::Symbol;
use super::sharing::Uses;
use super::stage::{Origin, Origins};
use super::statement::Flow;
use super::syntax::{self, Definition, ExprId, ExprKind, Mode, SourceRange, StmtKind};
use super::types::{Stored, Ty};
use super::value::Operands;
use super::writes::WriteSummary;
use super::{Result, builtin};
use crate::program::library::Import;
use crate::program::{ArrayId, ExternId, FunctionId, Operand, Reg, Role, Size};

/// The source that may be compiled as instances, in bytes: this, and 16 times the script.
const INSTANCE_ALLOWANCE: usize = 4 << 20;

pub struct Functions<'s> {
    pub declared: Vec<Declared<'s>>,
    /// Until the program is linked, a [`FunctionId`] is a position here.
    pub instances: Vec<Instance>,
    ids: FxHashMap<Key, FunctionId>,
    /// For the table of each `extern fn`, the ways in which it has been called.
    pub externs: FxHashMap<ArrayId, Vec<ExternId>>,
    queue: Vec<(FunctionId, Key, SourceRange)>,
    allowance: usize,
    /// Whether any has an `inout` parameter, as `value_and_grad` has.
    pub have_inout: bool,
    /// The block function of Philox, once something has needed it.
    pub philox: Option<FunctionId>,
}

#[derive(Clone)]
pub struct Declared<'s> {
    pub syntax: &'s syntax::Function<'s>,
    pub params: SmallVec<[Param; 4]>,
    pub result: Option<Ty>,
    /// In `params` and `result`, each has the type for which the function is checked.
    pub generics: SmallVec<[Generic<'s>; 2]>,
    /// How many top-level bindings were declared above it, which are the ones that it can name.
    pub visible: usize,
    /// As in [`FunctionState`].
    pub sequential: Option<&'static str>,
    pub touches_shared: bool,
    pub combines: bool,
    /// Whether a call may do more than give a result.
    pub has_effect: bool,
    pub barred: Option<&'static str>,
    pub has_try: bool,
    pub writes: WriteSummary,
    /// For each parameter, whether it may pick the element that the function combines into.
    pub picks_target: SmallVec<[bool; 8]>,
    /// For an `extern fn`.
    pub table: Option<Table>,
    /// The library that declares it, and its bytecode if it has that in place of a body.
    pub library_id: Option<usize>,
    pub import: Option<Import>,
}

#[derive(Clone, Copy)]
pub enum Param {
    Value(Ty),
    Array(Stored, u8),
    Primitives,
}

/// What tells one instance from another.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub struct Key {
    pub function: usize,
    pub variant: Variant,
    /// The first array of each array argument, and the types of a row's leading indices.
    pub arrays: SmallVec<[(ArrayId, SmallVec<[Type; 4]>); 2]>,
    /// For a function that can reach what items share.
    pub stage: Option<CallingStage>,
    /// For an `extern fn`: the type of the index into its table, and the line of the call.
    pub invocation: Option<(Type, u32)>,
}

/// What an instance knows of the [`Stage`](super::stage::Stage) that calls it.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub struct CallingStage {
    pub rank: u8,
    /// The stage's position. It is set only for a function that updates a shared array, since
    /// whether such an update is a reduction or an atomic depends on the whole stage.
    pub number: Option<usize>,
    /// For each lane of the arguments.
    pub origins: SmallVec<[Option<Origin>; 8]>,
}

#[derive(Default)]
pub struct Instance {
    pub name: String,
    /// An instance calls only those of a lower order.
    pub order: (usize, usize),
    pub params: Vec<Reg>,
    pub results: Vec<Type>,
    pub code: CodeBuffer,
    pub uses: Uses,
    pub origins: Origins,
}

/// What a `return` must give.
pub struct Returns {
    /// Whether the function is known to reach a stage, so that only top-level code calls it.
    pub has_stages: bool,
    pub ty: Option<Ty>,
    /// The lanes of the `Rng` and `inout` params.
    pub handed_back: Operands,
    /// The elements of the arrays that the body of an `extern fn` hands back.
    pub copies: Vec<ElementRef>,
}

impl Declared<'_> {
    /// Whether the parameter at `position` is a value that the caller gets back.
    pub fn hands_back(&self, position: usize) -> bool {
        matches!(self.params[position], Param::Value(ty) if ty == Ty::Rng || self.syntax.modes[position] == Mode::InOut)
    }

    pub fn has_inout(&self) -> bool {
        self.syntax.modes.contains(&Mode::InOut)
    }
}

const OWN_NAME: [&str; 2] = ["cannot call itself", "there is no recursion; use a loop"];

impl Functions<'_> {
    pub fn new(source: &str) -> Self {
        Self {
            declared: Vec::new(),
            instances: Vec::new(),
            ids: FxHashMap::default(),
            externs: FxHashMap::default(),
            queue: Vec::new(),
            allowance: INSTANCE_ALLOWANCE.saturating_add(source.len().saturating_mul(16)),
            have_inout: source.contains("value_and_grad"),
            philox: None,
        }
    }

    pub fn instance(&self, id: FunctionId) -> &Instance {
        &self.instances[id.0 as usize]
    }

    pub fn code_mut(&mut self, id: FunctionId) -> &mut CodeBuffer {
        &mut self.instances[id.0 as usize].code
    }

    /// Forgets the instances, so that any which is wanted again is compiled again.
    pub fn forget_instances(&mut self) {
        self.instances.clear();
        self.ids.clear();
        self.queue.clear();
        self.philox = None;
    }

    pub fn add(&mut self, instance: Instance) -> FunctionId {
        self.instances.push(instance);
        FunctionId(self.instances.len() as u32 - 1)
    }
}

impl<'s> Compiler<'s> {
    /// Whether the code being made will be thrown away, since it only serves to find errors.
    pub fn is_only_checking(&self) -> bool {
        self.body.returns.is_some() && self.body.instance.is_none()
    }

    pub fn declare_function(&mut self, syntax: &'s syntax::Function<'s>, keyword: SourceRange) {
        let visible = self.scope.len();
        let declared = self.at_top_level(keyword).and_then(|()| self.signature(syntax));
        if declared.is_err() && syntax.external.is_none() {
            self.scope.truncate(visible);
        }
        let symbol = declared.and_then(|declared| {
            self.functions.declared.push(declared);
            let function = self.functions.declared.len() - 1;
            if syntax.is_import {
                self.bind_import(function)
            } else {
                Ok(self.check_function(function))
            }
        });
        self.bind(syntax.name, symbol);
    }

    fn signature(&mut self, syntax: &'s syntax::Function<'s>) -> Result<Declared<'s>> {
        let (mut params, mut names) = (SmallVec::new(), FxHashSet::default());
        let (outer, mut generics) = (self.scope.len(), SmallVec::new());
        for (&(name, ty), &mode) in syntax.params.iter().zip(&syntax.modes) {
            self.functions.have_inout |= mode == Mode::InOut;
            if mode == Mode::In && self.tree[ty.sizes].is_empty() {
                let help = "any other argument is a copy already";
                return self.fail_with(name.site, "only an array can be marked `in`", help);
            }
            if !names.insert(name.text) && name.text != "_" {
                return self
                    .fail(name.site, format!("there is already a parameter `{}`", name.text));
            }
            self.check_list_type(
                ty,
                if syntax.external.is_some() { Role::In } else { Role::Scratch },
            )?;
            // The bodies of an `extern fn` are compiled once for all its calls.
            let may_vary = syntax.external.is_none();
            if may_vary && !self.tree[ty.sizes].is_empty() {
                generics.extend(self.declare_generic(ty.name, params.len(), &generics));
            }
            params.push(match self.tree[ty.sizes].len() {
                0 if may_vary && mode == Mode::Plain && self.is_set_type(ty) => Param::Primitives,
                0 => Param::Value(self.value_type(ty)?),
                rank => Param::Array(self.stored_type(ty.name)?, rank.min(u8::MAX.into()) as u8),
            });
        }
        let result = syntax.result.map(|ty| self.value_type(ty)).transpose()?;
        self.scope.truncate(outer);
        let table = syntax.external.map(|size| self.declare_table(syntax, size)).transpose()?;
        let (visible, sequential, barred) = (self.scope.len(), None, None);
        Ok(Declared {
            syntax,
            params,
            result,
            generics,
            visible,
            sequential,
            touches_shared: false,
            combines: false,
            has_effect: true,
            picks_target: smallvec![false; syntax.params.len()],
            barred,
            has_try: false,
            writes: WriteSummary::default(),
            table,
            library_id: self.libraries.present(),
            import: None,
        })
    }

    /// Compiles a function against arrays that stand in for any, to report its errors at once.
    fn check_function(&mut self, function: usize) -> Symbol {
        let (array_count, set_count) = (self.program.arrays.len(), self.trees.sets.len());
        let Ok(key) = self.stand_ins(function) else { return Symbol::Failed };
        let (instance, mut body) = self.compile_function(&key, FunctionState::default());
        if let Some(site) = body.run_time_size.filter(|_| body.sequential.is_none()) {
            let _: Result<()> = self.refuse_size(site, Role::Private);
        }
        let writes = self.summarise_writes(&key, &body.writes, array_count);
        self.program.arrays.truncate(array_count);
        self.trees.sets.truncate(set_count);
        instance.code.add_sources(&mut body.target_indices);
        let mut lanes = instance.params.iter().map(|&lane| Operand::Reg(lane));
        let picks = |&param: &Param| match param {
            Param::Value(ty) => {
                let own: Operands = lanes.by_ref().take(self.lane_types(ty).len()).collect();
                own.iter().any(|lane| body.target_indices.contains(lane))
            }
            Param::Array(..) => body.combines,
            Param::Primitives => false,
        };
        let picks_target = self.functions.declared[function].params.iter().map(picks).collect();
        let declared = &mut self.functions.declared[function];
        (declared.sequential, declared.barred) = (body.sequential, body.barred);
        (declared.touches_shared, declared.combines) = (body.touches_shared, body.combines);
        (declared.picks_target, declared.has_try, declared.writes) =
            (picks_target, body.has_try, writes);
        declared.has_effect = body.effects.has_effect || declared.table.is_some();
        Symbol::Function(function)
    }

    /// Adds an array for each array parameter, and gives the key of a call with those.
    pub fn stand_ins(&mut self, function: usize) -> Result<Key> {
        let declared = self.functions.declared[function].clone();
        let mut key = Key { function, ..Key::default() };
        key.variant.elements.extend(declared.generics.iter().map(|it| it.stand_in));
        for (&param, &(name, written)) in declared.params.iter().zip(&declared.syntax.params) {
            if let Param::Primitives = param {
                key.variant.sets.push(self.stand_in_set(name));
            } else if let Param::Array(stored, rank) = param {
                key.arrays.push((ArrayId(self.program.arrays.len() as u32), SmallVec::new()));
                let mut sizes = vec![Size::Named(String::new()); rank.into()];
                // The type of a `sample` depends on an image's number of channels.
                if let [_, _, channels] = self.tree[written.sizes]
                    && let Some(channels @ 2..=4) = self.plain_integer(channels)
                {
                    sizes[2] = Size::Fixed(channels as u32);
                }
                let place = self.add_arrays(name, Role::Scratch, stored, &sizes)?;
                if written.is_list {
                    self.add_length(name, place);
                }
            }
        }
        Ok(key)
    }

    /// The value of an integer literal, or of a constant's name.
    fn plain_integer(&mut self, id: syntax::ExprId) -> Option<i128> {
        match self.tree[id].kind {
            ExprKind::Integer(value) => Some(value),
            ExprKind::Name(name) if let Symbol::Constant(value) = self.scope.find(name)?.symbol => {
                self.known_integer(value)
            }
            _ => None,
        }
    }

    /// The instance for `key`, which is compiled later if it is new.
    pub fn request(&mut self, key: Key, call: SourceRange) -> Result<FunctionId> {
        if let Some(&id) = self.functions.ids.get(&key) {
            return Ok(id);
        }
        let syntax::Function { name, definition: Definition { end, .. }, .. } =
            *self.functions.declared[key.function].syntax;
        let Some(left) = self.functions.allowance.checked_sub(name.site.to(end).span().len())
        else {
            let message =
                format!("`{}` is called with too many different sets of arrays", name.text);
            let help = "it is compiled once for each; pass rows of one array";
            return self.fail_with(call, message, help);
        };
        self.functions.allowance = left;
        let call = self.libraries.enter(name.site.to(end), call, self.body.caller);
        let id = self.functions.add(Instance::default());
        self.functions.ids.insert(key.clone(), id);
        self.functions.queue.push((id, key, call));
        Ok(id)
    }

    pub fn compile_instances(&mut self) {
        while let Some((id, key, call)) =
            self.functions.queue.pop().filter(|_| !self.errors.is_full())
        {
            let body = FunctionState {
                instance: Some(id),
                caller: Some(call),
                ..FunctionState::default()
            };
            let library_id = self.functions.declared[key.function].library_id;
            let (instance, body) =
                self.in_library(library_id, |this| this.compile_function(&key, body));
            self.functions.instances[id.0 as usize] = Instance { uses: body.uses, ..instance };
        }
    }

    fn compile_function(&mut self, key: &Key, body: FunctionState) -> (Instance, FunctionState) {
        let declared = &self.functions.declared[key.function];
        let (definition, is_extern) = (&declared.syntax.definition, declared.table.is_some());
        self.in_function(key, body, &self.assigned_in(definition), |this, declared, params| {
            match is_extern {
                true => this.invoke(declared, key, params),
                false => this.define(declared, definition),
            }
        })
    }

    /// The names that a function assigns to, or gives to an `inout` parameter.
    pub fn assigned_in(&self, definition: &'s Definition<'s>) -> Cow<'s, FxHashSet<&'s str>> {
        let mut names = Cow::Borrowed(&definition.assigned);
        let exprs = if self.functions.have_inout { definition.exprs.clone() } else { 0..0 };
        for expr in &self.tree.exprs[exprs] {
            let ExprKind::Call(callee, args) = expr.kind else { continue };
            let Some(callee) = self.tree.root(callee) else { continue };
            if let ("value_and_grad", &[_, _, slope]) = (callee.text, &self.tree[args]) {
                names.to_mut().extend(self.tree.root(slope).map(|it| it.text));
            }
            // A later function may have the same name, which at worst adds a needless copy.
            for symbol in self.scope.all_called(callee.text) {
                let Symbol::Function(function) = symbol else { continue };
                let pairs =
                    self.functions.declared[function].syntax.modes.iter().zip(&self.tree[args]);
                let changed = pairs.filter(|(mode, _)| **mode == Mode::InOut);
                names
                    .to_mut()
                    .extend(changed.filter_map(|(_, &arg)| Some(self.tree.root(arg)?.text)));
            }
        }
        names
    }

    /// Binds an instance's parameters, and has `emit` write its code and give its results' types.
    pub fn in_function(
        &mut self,
        key: &Key,
        body: FunctionState,
        assigned: &FxHashSet<&str>,
        emit: impl FnOnce(&mut Self, &Declared<'s>, &mut Vec<Reg>) -> Vec<Type>,
    ) -> (Instance, FunctionState) {
        let declared = self.functions.declared[key.function].specialised(&key.variant);
        let (syntax, body) =
            (declared.syntax, FunctionState { variant: key.variant.clone(), ..body });
        let outer = (std::mem::replace(&mut self.body, body), std::mem::take(&mut self.code));
        let first_binding = self.scope.len();
        self.scope.hidden = declared.visible..first_binding;
        self.code.line = syntax.name.site.line;
        self.body.returns = Some(Returns {
            has_stages: declared.sequential.is_some(),
            ty: declared.result,
            handed_back: Operands::new(),
            copies: Vec::new(),
        });

        self.bind_generics(&declared, &key.variant);
        let mut params = self.bind_params(&declared, key, assigned);
        // Its own name means what it meant before, so that a function can wrap a built-in.
        if self.scope.find(syntax.name.text).is_none() && builtin::find(syntax.name.text).is_none()
        {
            self.scope.bind(syntax.name, Symbol::Unfinished(&OWN_NAME));
        }
        let results = emit(self, &declared, &mut params);

        self.scope.truncate(first_binding);
        self.scope.hidden = 0..0;
        let body = std::mem::replace(&mut self.body, outer.0);
        let code = std::mem::replace(&mut self.code, outer.1);
        // A set may hold functions that were declared after the one that it is given to.
        let sets = key.variant.sets.iter().map(|&set| self.trees.sets[set].functions_above);
        let order = (sets.fold(key.function, usize::max) + 1, key.function);
        let name = syntax.name.text.into();
        let origins = body.stage.as_ref().map(|stage| stage.origins.clone()).unwrap_or_default();
        (Instance { name, order, params, results, code, uses: Uses::default(), origins }, body)
    }

    /// Compiles a block that ends with a `return` if there are results, and gives their types.
    pub fn define(&mut self, declared: &Declared<'s>, definition: &'s Definition<'s>) -> Vec<Type> {
        let errors = self.errors.list.len();
        let flow = self.block(&definition.block);
        if self.errors.list.len() == errors {
            self.lint_changed_copies(declared);
        }
        if let (Some(ty), Flow::Continues) = (declared.result, flow) {
            let message = format!("`{}` can end without a result", declared.syntax.name.text);
            let help = format!("`return` a value of type `{}` on every path", self.type_name(ty));
            let _: Result<()> = self.fail_with(definition.end, message, help);
        }
        let types = self.result_types();
        let last = definition.block.last().map(|statement| &statement.kind);
        if !types.is_empty() && !matches!(last, Some(StmtKind::Return(_))) {
            let own = declared.result.map(|ty| self.lane_types(ty)).unwrap_or_default();
            self.code.line = definition.end.line;
            self.emit_return(own.into_iter().map(|ty| Scalar::zero(ty).into()).collect());
        }
        types
    }

    /// The types of the function's own result, and of all that it hands back after that.
    pub fn result_types(&self) -> Vec<Type> {
        let Some(Returns { ty, handed_back, copies, .. }) = &self.body.returns else {
            return Vec::new();
        };
        let own = ty.iter().flat_map(|&ty| self.lane_types(ty));
        let copies = copies.iter().map(|cell| self.program[cell.array].element.value_type());
        own.chain(handed_back.iter().copied().map(type_of)).chain(copies).collect()
    }

    /// Returns `results`, and what the function hands back after them.
    pub fn emit_return(&mut self, mut results: Operands) {
        if let Some(returns) = self.body.returns.take() {
            results.extend_from_slice(&returns.handed_back);
            results
                .extend(returns.copies.iter().map(|cell| self.load(cell, SourceRange::default())));
            self.body.returns = Some(returns);
        }
        self.code.emit(Op::Return, results);
    }

    /// `return`.
    pub fn leave(&mut self, value: Option<ExprId>, keyword: SourceRange) -> Result<()> {
        self.stays_in_stage(keyword)?;
        let results = match (self.body.returns.as_ref().map(|returns| returns.ty), value) {
            (None | Some(None), None) => Operands::new(),
            (Some(Some(ty)), Some(id)) => {
                let value = self.expression(id)?;
                self.coerce(value, ty)?
            }
            (Some(Some(ty)), None) => {
                return self
                    .fail(keyword, format!("this needs a value of type `{}`", self.type_name(ty)));
            }
            (Some(None), Some(id)) => {
                let value = self.expression(id)?;
                let help = format!(
                    "write `-> {}` after its parameters",
                    self.type_name(self.natural_type(value))
                );
                return self.fail_with(value.site, "this function has no result", help);
            }
            (None, Some(id)) => {
                let site = self.tree[id].site;
                return self.fail_with(site, "a script returns no value", "assign it to an `out`");
            }
        };
        self.emit_return(results);
        Ok(())
    }
}
