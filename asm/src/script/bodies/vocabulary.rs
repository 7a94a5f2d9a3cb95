//! The names that a [plain](super::plain) formula may use, as the whole compiler resolves them.

use std::sync::{Arc, OnceLock};

use gpuvm_kernel::{Op, Type};
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::adopt::Frame;
use crate::cache::get_or_compute;
use crate::program::{Operand, Reg};
use crate::script::arithmetic::Rule;
use crate::script::builtin::{self, Builtin};
use crate::script::code::type_of;
use crate::script::compiler::{Compiler, DefaultTypes};
use crate::script::lvalue::{Lvalue, LvalueKind};
use crate::script::scope::Symbol;
use crate::script::syntax::{Tree, keyword};
use crate::script::types::Ty;
use crate::script::value::{Form, Value};

/// What the formulas for one extern may name. A name that means anything else maps to `None`.
pub struct Vocabulary {
    /// The type of the result, and of every value on the way to it.
    pub ty: Type,
    /// Numbered from 0.
    pub params: Vec<Reg>,
    arguments: FxHashMap<Box<[u8]>, Option<Meaning>>,
    globals: Arc<Globals>,
    /// How many of the script's top-level bindings stand above the `extern fn`.
    visible: usize,
}

/// The meanings of each built-in and top-level name, which all of a script's externs share. Each
/// comes with the number of top-level bindings that must be visible for it to apply.
type Globals = FxHashMap<Box<[u8]>, SmallVec<[(usize, Option<Meaning>); 1]>>;

pub enum Meaning {
    Term(Term),
    Row(Vec<Operand>),
    Unary(Op),
    Binary(Op),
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
        let (mut params, mut arguments) = (Vec::new(), FxHashMap::default());
        arguments.reserve(names.size_hint().0);
        for (index, name) in (0..).zip(names) {
            params.push(Reg { index, ty });
            let meaning = Meaning::Term(Term::Typed(Reg { index, ty }.into()));
            arguments.insert(name.as_bytes().into(), is_bare(name).then_some(meaning));
        }
        let globals = get_or_compute(&BUILTINS, builtins).clone();
        Self { ty, params, arguments, globals, visible: 0 }
    }

    pub fn find(&self, name: &[u8]) -> Option<&Meaning> {
        let global = || self.globals.get(name)?.iter().rfind(|(needs, _)| *needs <= self.visible);
        self.arguments.get(name).or_else(|| Some(&global()?.1))?.as_ref()
    }
}

/// Whether a formula can write `name` without backticks.
fn is_bare(name: &str) -> bool {
    name.starts_with(|c: char| !c.is_ascii_digit()) && keyword(name).is_none()
}

impl Compiler<'_> {
    /// The vocabulary for each frame in which one float is all that a body gives.
    pub(super) fn vocabularies(&mut self, frames: &[Frame]) -> Vec<Option<Vocabulary>> {
        let globals = Arc::new(self.globals());
        frames.iter().map(|frame| self.vocabulary(frame, &globals)).collect()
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
            Symbol::Builtin(Builtin::Componentwise(rule @ Rule::Op(op)))
                if rule.takes(Type::F32) =>
            {
                return [Meaning::Unary(op), Meaning::Binary(op)].into_iter().nth(rule.arity() - 1);
            }
            Symbol::Builtin(Builtin::Number(value)) => literal(value as f32, value, false),
            Symbol::Constant(Value { form: Form::Scalar(operand), .. }) => Term::Typed(operand),
            Symbol::Constant(Value { form: Form::Open(id), .. }) => {
                let (constant, default) = (self.open(id).constant()?, self.open(id).default);
                let [single, double] = [constant.get(Type::F32)?, constant.get(Type::F64)?];
                literal(single.get(), double.get(), default.is_integer())
            }
            _ => return None,
        }))
    }

    fn vocabulary(&mut self, frame: &Frame, globals: &Arc<Globals>) -> Option<Vocabulary> {
        let mut vocabulary = None;
        let body = self.supplied_body(frame, None, true);
        self.in_function(&frame.key, body, &Default::default(), |this, declared, params| {
            if let Some(Ty::Scalar(ty)) = declared.result
                && ty.is_float()
                && this.result_types() == [ty]
            {
                let (params, arguments) = (params.clone(), this.arguments(ty));
                let (globals, visible) = (globals.clone(), declared.visible);
                vocabulary = Some(Vocabulary { ty, params, arguments, globals, visible });
            }
            Vec::new()
        });
        vocabulary
    }

    /// The names that the open function has bound, and `x0`, `x1`... for each row among them.
    fn arguments(&self, ty: Type) -> FxHashMap<Box<[u8]>, Option<Meaning>> {
        let mut arguments = FxHashMap::default();
        for binding in &self.scope.bindings()[self.scope.hidden.end..] {
            let name = binding.name.text;
            let meaning = self.argument_meaning(binding.symbol, ty).filter(|_| is_bare(name));
            if let Some(Meaning::Row(elements)) = &meaning {
                for (index, &element) in (0..).zip(elements) {
                    let word = format!("{name}{index}");
                    if self.as_numbered(&word) == Some((name, index)) {
                        arguments.insert(
                            word.as_bytes().into(),
                            Some(Meaning::Term(Term::Typed(element))),
                        );
                    }
                }
            }
            arguments.insert(name.as_bytes().into(), meaning);
        }
        arguments
    }

    fn argument_meaning(&self, symbol: Symbol, ty: Type) -> Option<Meaning> {
        match symbol {
            Symbol::Local(Lvalue { ty: Ty::Scalar(_), kind: LvalueKind::Registers(lanes) }, _) => {
                Some(Meaning::Term(Term::Typed(self.operands(lanes)[0])))
            }
            Symbol::Local(Lvalue { ty: Ty::Vector(_), kind: LvalueKind::Registers(lanes) }, _) => {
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
