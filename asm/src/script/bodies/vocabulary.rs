//! The names that a [plain](super::plain) formula may use, as the whole compiler resolves them.

use gpuvm_kernel::{Op, Type};
use rustc_hash::FxHashMap;

use super::adopt::Frame;
use crate::program::{Operand, Reg};
use crate::script::arithmetic::Rule;
use crate::script::builtin::{self, Builtin};
use crate::script::code::type_of;
use crate::script::compiler::Compiler;
use crate::script::place::{Home, Place};
use crate::script::scope::Symbol;
use crate::script::syntax::keyword;
use crate::script::types::Ty;
use crate::script::value::{Form, Value};

pub struct Vocabulary {
    /// The type of the result, and of every value on the way to it.
    pub ty: Type,
    /// Numbered from 0.
    pub params: Vec<Reg>,
    pub words: FxHashMap<Box<[u8]>, Meaning>,
}

pub enum Meaning {
    Term(Term),
    Row(Vec<Operand>),
    Unary(Op),
    Binary(Op),
}

#[derive(Clone, Copy)]
pub enum Term {
    /// An integer constant that has yet to meet a float.
    Whole(i32),
    Float(Operand),
}

impl Compiler<'_> {
    /// `None` unless one float is all that a body gives.
    pub(super) fn vocabulary(&mut self, frame: &Frame) -> Option<Vocabulary> {
        let mut vocabulary = None;
        let body = self.supplied_body(frame, None, true);
        self.in_function(&frame.key, body, &Default::default(), |this, declared, params| {
            if let Some(Ty::Scalar(ty)) = declared.result
                && ty.is_float()
                && this.result_types() == [ty]
            {
                vocabulary = Some(Vocabulary { ty, params: params.clone(), words: this.words(ty) });
            }
            Vec::new()
        });
        vocabulary
    }

    fn words(&mut self, ty: Type) -> FxHashMap<Box<[u8]>, Meaning> {
        let mut words = FxHashMap::default();
        let names: Vec<&str> = self.scope.names().chain(builtin::NAMES.iter().copied()).collect();
        for name in names {
            let symbol = match self.scope.find(name) {
                Some(binding) => Some(binding.symbol).filter(|_| self.is_open_to_bodies(binding)),
                None => builtin::find(name).map(Symbol::Builtin),
            };
            // Other names take backticks.
            let is_bare =
                name.starts_with(|c: char| !c.is_ascii_digit()) && keyword(name).is_none();
            let Some(meaning) = symbol.filter(|_| is_bare).and_then(|it| self.meaning(it, ty))
            else {
                continue;
            };
            if let Meaning::Row(elements) = &meaning {
                for (index, &element) in (0..).zip(elements) {
                    let word = format!("{name}{index}");
                    if self.as_numbered(&word) == Some((name, index)) {
                        words.insert(word.as_bytes().into(), Meaning::Term(Term::Float(element)));
                    }
                }
            }
            words.insert(name.as_bytes().into(), meaning);
        }
        words
    }

    fn meaning(&mut self, symbol: Symbol, ty: Type) -> Option<Meaning> {
        let float = |operand| (type_of(operand) == ty).then_some(operand);
        let term = |operand| float(operand).map(|it| Meaning::Term(Term::Float(it)));
        match symbol {
            Symbol::Builtin(Builtin::Componentwise(rule @ Rule::Op(op))) if rule.takes(ty) => {
                [Meaning::Unary(op), Meaning::Binary(op)].into_iter().nth(rule.arity() - 1)
            }
            Symbol::Builtin(Builtin::Number(value)) => {
                term(self.code.convert(Operand::constant(value), ty))
            }
            Symbol::Constant(Value { form: Form::Scalar(operand), .. }) => term(operand),
            Symbol::Constant(Value { form: Form::Open(id), .. }) => {
                let open = self.open(id);
                let constant = open.constant()?;
                if open.default.is_float() {
                    return term(constant.get(ty)?.into());
                }
                let whole = i32::try_from(constant.get(Type::I64)?.get::<i64>()).ok()?;
                // A constant such as `1 << 64` is another number in each type.
                let is_exact = constant.get(Type::F64)?.get::<f64>() == whole.into();
                is_exact.then_some(Meaning::Term(Term::Whole(whole)))
            }
            Symbol::Local(Place { ty: Ty::Scalar(_), home: Home::Registers(lanes) }, _) => {
                term(self.operands(lanes)[0])
            }
            Symbol::Local(Place { ty: Ty::Vector(_), home: Home::Registers(lanes) }, _) => {
                self.operands(lanes).into_iter().map(float).collect::<Option<_>>().map(Meaning::Row)
            }
            Symbol::Stored(place) if place.ty == Ty::Scalar(ty) => {
                let view = place.array().filter(|view| view.rank == 1)?;
                self.copied(view.first).map(|elements| Meaning::Row(elements.to_vec()))
            }
            _ => None,
        }
    }
}
