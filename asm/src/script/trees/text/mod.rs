//! Turns formulas into trees and back, so that the two give the same bits.
//!
//! They would differ in one place. A formula does arithmetic on literals in `f64`, and rounds once,
//! where a tree rounds at each node. Wherever that shows, [`encode`] makes one constant of the
//! subtree, and [`decode`] gives a literal a type, as in `f32(0.1) + 0.2`.

mod decode;
mod encode;

use gpuvm_kernel::{Op, Scalar, Type};
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::primitives::NEGATION;
use crate::diagnostic::counted;
use crate::program::Operand;
use crate::program::primitives::{Primitive, PrimitiveKind, PrimitiveSet};
use crate::script::arithmetic::Rule;
use crate::script::builtin::{self, Builtin};
use crate::script::compiler::{Compiler, DefaultTypes};
use crate::script::operator;
use crate::script::syntax::{Relation, Tree};

const RELATIONS: [(&str, Relation); 6] = [
    ("==", Relation::Equal),
    ("!=", Relation::Unequal),
    ("<", Relation::Less),
    ("<=", Relation::AtMost),
    (">", Relation::Greater),
    (">=", Relation::AtLeast),
];

/// A tree in prefix order, with its constants.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Encoded {
    pub tokens: Vec<usize>,
    pub constants: Vec<Scalar>,
}

/// A set of primitives, and the names of the inputs.
pub struct Codec<'a> {
    set: &'a PrimitiveSet,
    meanings: Vec<Meaning>,
    inputs: &'a [&'a str],
    input_positions: FxHashMap<&'a str, usize>,
}

#[derive(Clone, Copy, PartialEq)]
enum Meaning {
    BuiltIn(Rule),
    Comparison(Relation),
    Function,
}

/// An expression of literals alone.
#[derive(Clone, Copy)]
struct Literal {
    /// As a formula works it out.
    double: f64,
    /// As the tree does.
    typed: Scalar,
}

impl<'a> Codec<'a> {
    pub fn new(set: &'a PrimitiveSet, inputs: &'a [&'a str]) -> Result<Self, String> {
        let mut input_positions = FxHashMap::default();
        for (position, &name) in inputs.iter().enumerate() {
            if name.is_empty() || name.contains(['`', '\n', '\r']) {
                return Err(format!("no formula can name the input {name:?}"));
            }
            if input_positions.insert(name, position).is_some() {
                return Err(format!("two inputs are called `{name}`"));
            }
        }
        if let Some(count) = set.inputs.fixed().filter(|&count| count as usize != inputs.len()) {
            let (name, given) = (&set.name, inputs.len());
            let count = counted(count as usize, "input", "inputs");
            return Err(format!(
                "the trees of `{name}` have {count}, so they need as many names, not {given}"
            ));
        }
        let ty = set.constants.0;
        let meaning = |primitive: &Primitive| {
            let (name, set) = (&primitive.name, &set.name);
            Meaning::of(primitive, ty)
                .ok_or_else(|| format!("`{name}` of `{set}` takes no `{ty}`s"))
        };
        let meanings = set.primitives.iter().map(meaning).collect::<Result<_, _>>()?;
        Ok(Self { set, meanings, inputs, input_positions })
    }

    fn ty(&self) -> Type {
        self.set.constants.0
    }

    fn first_constant(&self) -> usize {
        self.meanings.len() + self.inputs.len()
    }

    fn rounded(&self, double: f64) -> Scalar {
        if self.ty() == Type::F32 { Scalar::new(double as f32) } else { Scalar::new(double) }
    }

    /// What a formula makes of a built-in on `literals`, and whether the tree gives the same.
    fn fold(&self, meaning: Meaning, literals: &[Literal]) -> Option<(Literal, bool)> {
        let double = meaning.evaluate(literals.iter().map(|it| Scalar::new(it.double)))?.get();
        let typed = self.rounded(double);
        let agrees = meaning.evaluate(literals.iter().map(|it| it.typed)) == Some(typed);
        Some((Literal { double, typed }, agrees))
    }
}

impl Meaning {
    /// A set may come from a file, so nothing in it is taken on trust.
    fn of(Primitive { kind, name, arity }: &Primitive, ty: Type) -> Option<Self> {
        let meaning = match kind {
            PrimitiveKind::BuiltIn => Self::of_built_in(name)?,
            _ => Self::Function,
        };
        let suits = match meaning {
            Self::BuiltIn(rule) => rule.arity() == *arity as usize && rule.takes(ty),
            Self::Comparison(_) => *arity == 2,
            Self::Function => (1..=3).contains(arity),
        };
        (suits && ty != Type::Bool).then_some(meaning)
    }

    fn of_built_in(name: &str) -> Option<Self> {
        if let Some(Builtin::Componentwise(rule)) = builtin::find(name) {
            return Some(Self::BuiltIn(rule));
        }
        let op = operator::from_symbol(name).or((name == NEGATION).then_some(Op::Neg));
        let relation = RELATIONS.iter().find(|row| row.0 == name);
        op.map(|op| Self::BuiltIn(Rule::Op(op))).or(relation.map(|row| Self::Comparison(row.1)))
    }

    /// The operands have one type, and so has the result. `None` where it would trap.
    fn evaluate(self, operands: impl Iterator<Item = Scalar>) -> Option<Scalar> {
        let operands: SmallVec<[Scalar; 3]> = operands.collect();
        let ty = operands[0].ty;
        match self {
            Self::BuiltIn(rule) if rule.takes(ty) => {
                let operands: SmallVec<[Operand; 3]> =
                    operands.iter().map(|&it| it.into()).collect();
                let tree = Tree::default();
                let mut compiler = Compiler::new("", "", &tree, DefaultTypes::SCRIPT);
                let value = compiler.expand(rule, ty, &operands).scalar();
                value.filter(|_| compiler.code.instructions().is_empty())
            }
            Self::Comparison(relation) => {
                let (op, is_reversed) = relation.operation();
                let [a, b] = [is_reversed, !is_reversed].map(|at| operands[usize::from(at)]);
                Some(Scalar::from_integer(ty, op.evaluate(&[a, b])?.bits.into()))
            }
            _ => None,
        }
    }
}
