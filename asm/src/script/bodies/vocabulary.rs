//! The names that a [plain](super::plain) formula may use, as the whole compiler resolves them.

use std::sync::{Arc, OnceLock};

use gpuvm_kernel::{Op, Type};
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::Offer;
use super::adopt::Frame;
use super::inputs::Inputs;
use crate::cache::get_or_compute;
use crate::program::{Operand, Reg};
use crate::script::arithmetic::Rule;
use crate::script::builtin::{self, Builtin};
use crate::script::code::type_of;
use crate::script::compiler::{Compiler, DefaultTypes};
use crate::script::function::Declared;
use crate::script::lvalue::{Lvalue, LvalueKind};
use crate::script::notation::{Dialect, Notation, ROW, numbered, with_subscripts};
use crate::script::prelude::{self, COMMON, Prelude, Template};
use crate::script::scope::{Binding, Symbol};
use crate::script::syntax::{Tree, is_bare};
use crate::script::types::Ty;
use crate::script::value::{Form, Value};

/// What the formulas for one extern may name. A name that means anything else maps to `None`.
pub struct Vocabulary {
    /// The type of the result, and of every value on the way to it.
    pub ty: Type,
    /// Numbered from 0.
    pub params: Vec<Reg>,
    arguments: Names,
    /// The elements of its [`Inputs`], and the name of their row if they have one.
    inputs: (Vec<Option<Operand>>, Option<Box<str>>),
    /// The arguments, and all that a [`Notation`] adds to them.
    own: Names,
    globals: Arc<Globals>,
    /// How many of the script's top-level bindings stand above the `extern fn`.
    visible: usize,
}

type Names = FxHashMap<Box<[u8]>, Option<Meaning>>;

/// The meanings of each built-in and top-level name, which all of a script's externs share. Each
/// comes with the number of top-level bindings that must be visible for it to apply.
type Globals = FxHashMap<Box<[u8]>, SmallVec<[(usize, Option<Meaning>); 1]>>;

#[derive(Clone)]
pub enum Meaning {
    Term(Term),
    Row(Vec<Operand>),
    Unary(Op),
    Binary(Op),
    Template(Template),
}

#[derive(Clone, Copy)]
pub enum Term {
    /// A constant with no type yet. Arithmetic among these is done in `f64`.
    Literal {
        single: f32,
        double: f64,
        is_integer: bool,
    },
    Typed(Operand),
}

impl Vocabulary {
    /// The built-ins, and a param of type `ty` for each of `names`.
    pub fn of_floats<'a>(names: impl Iterator<Item = &'a str>, ty: Type) -> Self {
        static BUILTINS: OnceLock<Arc<Globals>> = OnceLock::new();
        let builtins =
            || Compiler::new("", "", &Tree::default(), DefaultTypes::SCRIPT).globals().into();
        let (mut params, mut own) = (Vec::new(), Names::default());
        own.reserve(names.size_hint().0);
        for (index, name) in (0..).zip(names) {
            params.push(Reg { index, ty });
            let meaning = Meaning::Term(Term::Typed(Reg { index, ty }.into()));
            own.insert(name.as_bytes().into(), is_bare(name).then_some(meaning));
        }
        let globals = get_or_compute(&BUILTINS, builtins).clone();
        let (arguments, inputs) = Default::default();
        Self { ty, params, arguments, inputs, own, globals, visible: 0 }
    }

    pub fn find(&self, name: &[u8]) -> Option<&Meaning> {
        let global = || Some(&self.global(name)?.1);
        self.own.get(name).or_else(global).or_else(|| prelude_names().get(name))?.as_ref()
    }

    fn global(&self, name: &[u8]) -> Option<&(usize, Option<Meaning>)> {
        self.globals.get(name)?.iter().rfind(|(needs, _)| *needs <= self.visible)
    }

    /// The same extern's vocabulary in a `notation`, by the rules of [`inputs`](super::inputs).
    pub fn in_notation(&self, notation: &Notation) -> Self {
        let (mut own, (inputs, input_row)) = (self.arguments.clone(), &self.inputs);
        let term = |element: Option<Operand>| Some(Meaning::Term(Term::Typed(element?)));
        let (first, are_named) = (notation.dialect.first(), !notation.inputs.is_empty());
        let add = |own: &mut Names, word: &str, meaning| {
            if self.global(word.as_bytes()).is_none() && is_bare(word) {
                own.entry(word.as_bytes().into()).or_insert(meaning);
            }
        };
        let mut add_row = |base: &str, elements: &mut dyn Iterator<Item = Option<Operand>>| {
            for (number, element) in (first..).zip(elements) {
                let word = format!("{base}{number}");
                if numbered(&word) == Some((base, number)) {
                    add(&mut own, &word, term(element));
                }
            }
        };
        for (name, meaning) in &self.arguments {
            if let (Ok(name), Some(Meaning::Row(elements))) = (str::from_utf8(name), meaning)
                && !(are_named && input_row.as_deref() == Some(name))
            {
                add_row(name, &mut elements.iter().copied().map(Some));
            }
        }
        let has_own_row = self.arguments.contains_key(ROW.as_bytes());
        if notation.dialect != Dialect::Standard && !are_named && !has_own_row {
            add_row(ROW, &mut inputs.iter().copied());
        }
        for (name, builtin) in notation.dialect.functions().into_iter().flat_map(Prelude::all) {
            if self.global(name.as_bytes()).is_none_or(|&(needs, _)| needs == 0) {
                own.entry(name.as_bytes().into()).or_insert(builtin_meaning(builtin));
            }
        }
        for (name, &position) in &notation.inputs {
            let element = inputs.get(position as usize).copied().flatten();
            own.insert(name.as_bytes().into(), term(element).filter(|_| is_bare(name)));
        }
        let respell = |(name, meaning): (&[u8], &Option<Meaning>)| {
            let name = str::from_utf8(name).ok().filter(|it| numbered(it).is_some())?;
            Some((with_subscripts(name)?, meaning.clone()))
        };
        let respelt: Vec<_> =
            own.iter().map(|(name, it)| (&**name, it)).filter_map(respell).collect();
        respelt.into_iter().for_each(|(word, meaning)| add(&mut own, &word, meaning));

        let (params, globals) = (self.params.clone(), self.globals.clone());
        let (arguments, inputs) = (self.arguments.clone(), self.inputs.clone());
        Self { params, arguments, inputs, own, globals, ..*self }
    }
}

fn prelude_names() -> &'static Names {
    static NAMES: OnceLock<Names> = OnceLock::new();
    let entry = |(name, builtin): (&str, _)| (name.as_bytes().into(), builtin_meaning(builtin));
    get_or_compute(&NAMES, || COMMON.all().chain(prelude::constants()).map(entry).collect())
}

fn builtin_meaning(builtin: Builtin) -> Option<Meaning> {
    match builtin {
        Builtin::Componentwise(rule @ Rule::Op(op)) if rule.takes(Type::F32) => {
            [Meaning::Unary(op), Meaning::Binary(op)].into_iter().nth(rule.arity() - 1)
        }
        Builtin::Componentwise(Rule::Template(template)) => Some(Meaning::Template(template)),
        Builtin::Number(double) => {
            Some(Meaning::Term(Term::Literal { single: double as f32, double, is_integer: false }))
        }
        _ => None,
    }
}

impl Compiler<'_> {
    /// What each frame offers to its bodies.
    pub(super) fn offers(&mut self, frames: &[Frame]) -> Vec<Offer> {
        let globals = Arc::new(self.globals());
        frames.iter().map(|frame| self.offer_of(frame, &globals)).collect()
    }

    fn globals(&self) -> Globals {
        let builtins = builtin::NAMES.iter();
        let builtins =
            builtins.filter_map(|&it| Some((it, 0, Symbol::Builtin(builtin::find(it)?))));
        let bindings = self.scope.bindings().iter();
        let bindings = bindings.map(|it| (it.name.text, it.position + 1, it.symbol));
        let mut globals = Globals::default();
        for (name, needs, symbol) in builtins.chain(bindings).filter(|it| is_bare(it.0)) {
            let meaning = self.global_meaning(symbol);
            globals.entry(name.as_bytes().into()).or_default().push((needs, meaning));
        }
        globals
    }

    fn global_meaning(&self, symbol: Symbol) -> Option<Meaning> {
        let literal = |single, double, is_integer| Term::Literal { single, double, is_integer };
        Some(Meaning::Term(match symbol {
            Symbol::Builtin(builtin) => return builtin_meaning(builtin),
            Symbol::Constant(Value { form: Form::Scalar(operand), .. }) => Term::Typed(operand),
            Symbol::Constant(Value { form: Form::Open(id), .. }) => {
                let (constant, default) = (self.open(id).constant()?, self.open(id).default);
                let [single, double] = [constant.get(Type::F32)?, constant.get(Type::F64)?];
                literal(single.get(), double.get(), default.is_integer())
            }
            _ => return None,
        }))
    }

    fn offer_of(&mut self, frame: &Frame, globals: &Arc<Globals>) -> Offer {
        let mut offer = Offer::default();
        let body = self.supplied_body(frame, None, true);
        self.in_function(&frame.key, body, &Default::default(), |this, declared, params| {
            offer.input_count = this.input_count();
            if let Some(Ty::Scalar(ty)) = declared.result
                && ty.is_float()
                && this.result_types() == [ty]
            {
                let (params, own) = (params.clone(), Names::default());
                let (arguments, inputs) = (this.arguments(ty), this.inputs(declared, ty));
                let (globals, visible) = (globals.clone(), declared.visible);
                let bare = Vocabulary { ty, params, arguments, inputs, own, globals, visible };
                offer.vocabulary = Some(bare.in_notation(&Notation::STANDARD));
            }
            Vec::new()
        });
        offer
    }

    /// The names that the open function has bound.
    fn arguments(&self, ty: Type) -> Names {
        let argument = |&Binding { name, symbol, .. }: &Binding| {
            let meaning = self.argument_meaning(symbol, ty).filter(|_| is_bare(name.text));
            (name.text.as_bytes().into(), meaning)
        };
        self.scope.bindings()[self.scope.hidden.end..].iter().map(argument).collect()
    }

    fn inputs(&self, declared: &Declared, ty: Type) -> (Vec<Option<Operand>>, Option<Box<str>>) {
        let arguments = &self.scope.bindings()[self.scope.hidden.end..];
        let meaning = |position: usize| self.argument_meaning(arguments[position].symbol, ty);
        match Inputs::of(declared) {
            Inputs::Row(position) => {
                let Some(Meaning::Row(elements)) = meaning(position) else { return <_>::default() };
                (
                    elements.into_iter().map(Some).collect(),
                    Some(arguments[position].name.text.into()),
                )
            }
            Inputs::Scalars(positions) => {
                let scalar = |position| match meaning(position)? {
                    Meaning::Term(Term::Typed(operand)) => Some(operand),
                    _ => None,
                };
                (positions.into_iter().map(scalar).collect(), None)
            }
        }
    }

    fn argument_meaning(&self, symbol: Symbol, ty: Type) -> Option<Meaning> {
        match symbol {
            Symbol::Local(Lvalue { ty: Ty::Scalar(_), kind: LvalueKind::Registers(lanes) }, _) => {
                Some(Meaning::Term(Term::Typed(self.operands(lanes)[0])))
            }
            Symbol::Local(Lvalue { ty: Ty::Vector(..), kind: LvalueKind::Registers(lanes) }, _) => {
                let lanes = self.operands(lanes);
                (type_of(lanes[0]) == ty).then(|| Meaning::Row(lanes.to_vec()))
            }
            Symbol::Stored(place) if place.ty == Ty::Scalar(ty) => {
                let view = place.array().filter(|view| view.rank == 1)?;
                self.copied(view.first).map(|elements| Meaning::Row(elements.to_vec()))
            }
            _ => None,
        }
    }
}
