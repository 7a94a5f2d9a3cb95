//! A tree as a formula, or as a block if it is too deep for the parser.

use gpuvm_kernel::{Op, Scalar, Type};
use smallvec::SmallVec;

use super::{Codec, Literal, Meaning};
use crate::program::primitives::PrimitiveKind;
use crate::script::arithmetic::Rule;
use crate::script::operator;
use crate::script::syntax::{MAX_NESTING, spelled};
use crate::script::trees::MAX_NODES;

/// The most of the parser's levels of nesting that one pair of brackets can take.
const BRACKETS: u32 = 3;
/// A subtree that may be deeper than this is given a name.
const MAX_DEPTH: u32 = MAX_NESTING - 8 * BRACKETS;

/// How tightly a text's outermost operator binds.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
enum Level {
    /// Bitwise operators, whose order few readers know.
    Bits,
    Sum,
    Product,
    Sign,
    Power,
    Atom,
}

/// The text of a subtree.
struct Piece {
    text: String,
    level: Level,
    depth: u32,
    /// Its value, if it holds only literals with no type.
    literal: Option<Literal>,
    is_leaf: bool,
}

impl Piece {
    fn atom(text: String) -> Self {
        Self { text, level: Level::Atom, depth: 0, literal: None, is_leaf: true }
    }

    fn node(text: String, level: Level, depth: u32) -> Self {
        Self { text, level, depth, literal: None, is_leaf: false }
    }

    /// In brackets, if it binds less tightly than `level`.
    fn at_least(self, level: Level) -> Self {
        if self.level >= level { self } else { Self::call("", [self]) }
    }

    fn call(name: &str, args: impl IntoIterator<Item = Self>) -> Self {
        let (texts, depths): (Vec<_>, Vec<_>) =
            args.into_iter().map(|it| (it.text, it.depth)).unzip();
        let depth = BRACKETS + depths.into_iter().max().unwrap_or(0);
        Self::node(format!("{name}({})", texts.join(", ")), Level::Atom, depth)
    }

    /// Each operand comes with the loosest level that it may have.
    fn infix(left: (Self, Level), symbol: &str, right: (Self, Level), level: Level) -> Self {
        let (mut left, right) = (left.0.at_least(left.1), right.0.at_least(right.1));
        left.text.extend([" ", symbol, " ", &right.text]);
        Self::node(left.text, level, left.depth.max(right.depth + 1))
    }
}

impl Codec<'_> {
    /// The text of the tree at the start of `tokens`, or why there is none.
    pub fn decode(
        &self,
        tokens: impl Iterator<Item = i128>,
        constants: &[Scalar],
    ) -> Result<String, String> {
        let (mut tree, mut missing) = (Vec::new(), 1);
        let mut tokens = tokens.map(|token| usize::try_from(token).ok());
        while missing > 0 {
            let position = tree.len();
            let token = match tokens.next() {
                _ if position == MAX_NODES as usize => Err("passes the limit of nodes"),
                None => Err("is unfinished"),
                Some(token) => token
                    .filter(|&it| it < self.first_constant() + constants.len())
                    .ok_or("has a bad token"),
            };
            let token = token.map_err(|fault| format!("{fault} at position {position}"))?;
            missing = missing + self.set.primitives.get(token).map_or(0, |it| it.arity) - 1;
            tree.push(token);
        }
        let write = |is_block| self.write(&tree, constants, is_block);
        Ok(write(false).or_else(|| write(true)).expect("a block holds any tree"))
    }

    /// Backwards, each node comes just after its operands.
    fn write(&self, tree: &[usize], constants: &[Scalar], is_block: bool) -> Option<String> {
        let (mut pieces, mut lets) = (Vec::<Piece>::new(), String::new());
        for (position, &token) in tree.iter().enumerate().rev() {
            let mut piece = match token.checked_sub(self.first_constant()) {
                Some(index) => self.constant(constants[index]),
                None if token >= self.meanings.len() => {
                    Piece::atom(spelled(self.inputs[token - self.meanings.len()]))
                }
                None => {
                    let first = pieces.len() - self.set.primitives[token].arity as usize;
                    self.apply(token, pieces.drain(first..).rev().collect(), is_block)
                }
            };
            if piece.depth > MAX_DEPTH {
                let mut name = is_block.then(|| format!("t{position}"))?;
                while self.input_positions.contains_key(&*name)
                    || self.set.primitives.iter().any(|it| it.name == name)
                {
                    name.push('_');
                }
                lets.extend(["let ", &name, " = ", &piece.text, "; "]);
                piece = Piece::atom(name);
            }
            pieces.push(piece);
        }
        let root = pieces.pop()?.text;
        Some(if is_block { format!("{{ {lets}return {root} }}") } else { root })
    }

    fn constant(&self, typed: Scalar) -> Piece {
        let is_hidden = |name| self.input_positions.contains_key(name);
        let double = typed.as_float().unwrap_or_default();
        let text = match typed.as_integer() {
            Some(integer) => integer.to_string(),
            None if double.is_nan() => if is_hidden("nan") { "(0.0 / 0.0)" } else { "nan" }.into(),
            None if double.is_infinite() && is_hidden("inf") => {
                format!("({:?} / 0.0)", double.signum())
            }
            // A formula reads a literal as an `f64` first, which can spoil an `f32`'s shortest form.
            None => (typed.ty == Type::F32)
                .then(|| format!("{:?}", double as f32))
                .filter(|short| short.parse().is_ok_and(|it| self.rounded(it) == typed))
                .unwrap_or_else(|| format!("{double:?}")),
        };
        let literal = Some(Literal { double: text.parse().unwrap_or(double), typed });
        let level = if text.starts_with('-') { Level::Sign } else { Level::Atom };
        Piece { level, literal, ..Piece::atom(text) }
    }

    fn apply(&self, token: usize, mut operands: SmallVec<[Piece; 3]>, is_block: bool) -> Piece {
        let (primitive, meaning, ty) =
            (&self.set.primitives[token], self.meanings[token], self.ty());
        let literals: Option<SmallVec<[Literal; 3]>> =
            operands.iter().map(|it| it.literal).collect();
        let literals = literals.filter(|_| meaning != Meaning::Function);
        // The compiler refuses a constant that wraps, so an integer one is written as its value.
        if let Some(literals) = literals.as_ref().filter(|_| ty.is_integer())
            && let Some(value) = meaning.evaluate(literals.iter().map(|it| it.typed))
        {
            return self.constant(value);
        }
        let mut literal = None;
        if let Some(literals) = literals {
            // A sign before a literal would be read as part of it.
            let is_sign = meaning == Meaning::BuiltIn(Rule::Op(Op::Neg)) && operands[0].is_leaf;
            let may_stay_open = ty.is_float() && !is_block && !is_sign;
            match may_stay_open.then(|| self.fold(meaning, &literals)).flatten() {
                Some((folded, true)) => literal = Some(folded),
                _ => {
                    let first = operands.remove(0);
                    operands.insert(0, Piece::call(ty.name(), [first]));
                }
            }
        }
        let is_name = operator::from_symbol(&primitive.name).is_none();
        let mut operands = operands.into_iter();
        let mut next = |level| (operands.next().expect("the arity was checked"), level);
        let piece = match meaning {
            Meaning::Comparison(_) => {
                let test =
                    Piece::infix(next(Level::Sum), &primitive.name, next(Level::Sum), Level::Bits);
                return Piece::call(ty.name(), [test]);
            }
            Meaning::BuiltIn(Rule::Op(op @ (Op::Neg | Op::Not))) => {
                let operand = next(Level::Power).0.at_least(Level::Power);
                Piece::node(
                    format!("{}{}", operator::symbol(op), operand.text),
                    Level::Sign,
                    operand.depth + 1,
                )
            }
            // In a formula, `^` is a power.
            Meaning::BuiltIn(Rule::Op(Op::Xor)) => Piece::call("xor", operands),
            Meaning::BuiltIn(Rule::Op(op)) if !is_name => {
                let (left, right, level) = match op {
                    Op::Add | Op::Sub => (Level::Sum, Level::Product, Level::Sum),
                    Op::Mul | Op::Div | Op::FloorDiv | Op::Mod => {
                        (Level::Product, Level::Sign, Level::Product)
                    }
                    Op::Pow => (Level::Atom, Level::Sign, Level::Power),
                    _ => (Level::Sign, Level::Sign, Level::Bits),
                };
                Piece::infix(next(left), &primitive.name, next(right), level)
            }
            _ => Piece::call(&spelled(&primitive.name), operands),
        };
        match primitive.kind {
            PrimitiveKind::Predicate => Piece::call(ty.name(), [piece]),
            _ => Piece { literal, ..piece },
        }
    }
}
