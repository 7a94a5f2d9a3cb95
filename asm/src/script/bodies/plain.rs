//! The short way for the commonest body: arithmetic on floats of one type.
//!
//! One pass over the bytes makes a graph, with no tokens, syntax tree or types to check. It gives
//! just the code that the whole compiler would, and leaves all else to that, mistakes included.

use gpuvm_kernel::{Op, Scalar, Type};
use smallvec::SmallVec;

use super::order::Graph;
use super::vocabulary::{Meaning, Term, Vocabulary};
use crate::program::{Function, Instr, Operand, Reg};
use crate::script::arithmetic::{Rule, raise};
use crate::script::code::fold;
use crate::script::syntax::MAX_NESTING;

/// The parser proper may count twice as many levels as this one.
const MAX_DEPTH: u32 = MAX_NESTING / 2 - 1;

/// How tightly operators bind.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
enum Level {
    Sum,
    Product,
    Sign,
}

pub struct Plain<'a> {
    vocabulary: &'a Vocabulary,
    rest: &'a [u8],
    depth: u32,
    /// What each node of the graph computes. Their registers come after the params, in order.
    operations: Vec<(Op, SmallVec<[Operand; 3]>)>,
    graph: Graph,
}

impl<'a> Plain<'a> {
    pub fn new(vocabulary: &'a Vocabulary) -> Self {
        let (operations, graph) = (Vec::with_capacity(64), Graph::with_capacity(64));
        Self { vocabulary, rest: &[], depth: 0, operations, graph }
    }

    /// The body, unless it is not plain.
    pub fn compile(&mut self, text: &'a str) -> Option<Function> {
        (self.rest, self.depth) = (text.trim_end_matches(['\r', '\n']).as_bytes(), 0);
        self.operations.clear();
        self.graph.clear();
        self.skip(0);
        let result = self.operators(Level::Sum).filter(|_| self.rest.is_empty())?;
        let result = self.operand(result);

        let Vocabulary { params, ty, .. } = self.vocabulary;
        let mut code = Vec::with_capacity(self.operations.len() + 1);
        if let Some(root) = self.node(result) {
            self.graph.walk(root, |node| {
                let (op, operands) = &mut self.operations[node as usize];
                let result = Reg { index: params.len() as u32 + node, ty: *ty };
                let results = SmallVec::from_buf_and_len([result; 2], 1);
                code.push(Instr { op: *op, results, operands: std::mem::take(operands), line: 1 });
            });
        }
        code.push(Instr::new(Op::Return, [], [result], 1));
        let register_count = (params.len() + self.operations.len()) as u32;
        let (params, results) = (params.clone(), vec![*ty]);
        Some(Function { name: String::new(), params, results, register_count, code })
    }

    /// Takes `len` bytes, and the spaces after them.
    fn skip(&mut self, len: usize) {
        self.rest = &self.rest[len..];
        while let [b' ', rest @ ..] = self.rest {
            self.rest = rest;
        }
    }

    fn expect(&mut self, byte: u8) -> Option<()> {
        (self.rest.first() == Some(&byte)).then(|| self.skip(1))
    }

    /// An expression with no bare operator looser than `loosest`.
    fn operators(&mut self, loosest: Level) -> Option<Term> {
        self.depth = Some(self.depth + 1).filter(|&depth| depth <= MAX_DEPTH)?;
        let mut left = self.prefixed()?;
        loop {
            let (op, len, right) = match self.rest {
                [b'*', b'*', ..] => (Op::Pow, 2, Level::Sign),
                [b'^', ..] => (Op::Pow, 1, Level::Sign),
                [b'*', ..] if loosest <= Level::Product => (Op::Mul, 1, Level::Sign),
                [b'/', ..] if loosest <= Level::Product => (Op::Div, 1, Level::Sign),
                [b'+', ..] if loosest == Level::Sum => (Op::Add, 1, Level::Product),
                [b'-', ..] if loosest == Level::Sum => (Op::Sub, 1, Level::Product),
                _ => break,
            };
            self.skip(len);
            let right = self.operators(right)?;
            left = self.apply(op, [left, right])?;
        }
        self.depth -= 1;
        Some(left)
    }

    fn prefixed(&mut self) -> Option<Term> {
        match self.rest.first()? {
            b'(' => {
                self.skip(1);
                self.argument(b')')
            }
            b'-' => {
                self.skip(1);
                let operand = self.operators(Level::Sign)?;
                self.apply(Op::Neg, [operand])
            }
            b'0'..=b'9' | b'.' => self.number(),
            _ => self.named(),
        }
    }

    /// An expression, and the `closer` after it.
    fn argument(&mut self, closer: u8) -> Option<Term> {
        let term = self.operators(Level::Sum)?;
        self.expect(closer).map(|()| term)
    }

    /// The bytes for as long as each `belongs`, given the one before.
    fn take(&mut self, belongs: impl Fn(u8, u8) -> bool) -> &'a [u8] {
        let mut before = 0;
        let ends = |&byte| !belongs(byte, std::mem::replace(&mut before, byte));
        let taken = &self.rest[..self.rest.iter().position(ends).unwrap_or(self.rest.len())];
        self.skip(taken.len());
        taken
    }

    fn number(&mut self) -> Option<Term> {
        let bytes = self.take(|byte, before| {
            matches!(
                (byte, before),
                (b'0'..=b'9' | b'.' | b'e' | b'E', _) | (b'+' | b'-', b'e' | b'E')
            )
        });
        let text = str::from_utf8(bytes).ok()?;
        Some(match self.vocabulary.ty {
            // The compiler proper knows which of these to refuse.
            _ if matches!(bytes, [b'0', b'0'..=b'9', ..]) => return None,
            _ if bytes.iter().all(u8::is_ascii_digit) => Term::Whole(text.parse().ok()?),
            Type::F32 => Term::Float(Operand::constant(text.parse::<f32>().ok()?)),
            _ => Term::Float(Operand::constant(text.parse::<f64>().ok()?)),
        })
    }

    fn named(&mut self) -> Option<Term> {
        let name = self.take(|byte, _| byte.is_ascii_alphanumeric() || byte == b'_');
        match *self.vocabulary.words.get(name)? {
            Meaning::Term(term) => Some(term),
            Meaning::Row(ref elements) => {
                self.expect(b'[')?;
                let Term::Whole(index) = self.number()? else { return None };
                self.expect(b']')?;
                elements.get(index as usize).copied().map(Term::Float)
            }
            Meaning::Unary(op) => {
                self.expect(b'(')?;
                let args = [self.argument(b')')?];
                self.apply(op, args)
            }
            Meaning::Binary(op) => {
                self.expect(b'(')?;
                let args = [self.argument(b',')?, self.argument(b')')?];
                self.apply(op, args)
            }
        }
    }

    fn apply<const N: usize>(&mut self, op: Op, args: [Term; N]) -> Option<Term> {
        // Whole numbers stay exact among themselves, which here they can do only in simple cases.
        match (op, &args[..]) {
            (Op::Neg, &[Term::Whole(a)]) => a.checked_neg().map(Term::Whole),
            (Op::Add, &[Term::Whole(a), Term::Whole(b)]) => a.checked_add(b).map(Term::Whole),
            (Op::Sub, &[Term::Whole(a), Term::Whole(b)]) => a.checked_sub(b).map(Term::Whole),
            (Op::Mul, &[Term::Whole(a), Term::Whole(b)]) => a.checked_mul(b).map(Term::Whole),
            (_, [Term::Whole(_)] | [Term::Whole(_), Term::Whole(_)])
                if Rule::Op(op).takes(Type::I32) =>
            {
                None
            }
            (Op::Pow, &[base, exponent]) => {
                let [base, exponent] = [base, exponent].map(|term| self.operand(term));
                Some(Term::Float(raise(base, exponent, |op, operands| {
                    self.operation(op, operands)
                })))
            }
            _ => Some(Term::Float(self.operation(op, args.map(|term| self.operand(term))))),
        }
    }

    fn operand(&self, term: Term) -> Operand {
        match term {
            Term::Float(operand) => operand,
            Term::Whole(value) => Scalar::from_integer(self.vocabulary.ty, value.into()).into(),
        }
    }

    fn operation<const N: usize>(&mut self, op: Op, operands: [Operand; N]) -> Operand {
        if let Some(constant) = fold(op, &operands) {
            return constant.into();
        }
        let node = self.graph.add(operands.map(|operand| self.node(operand)).into_iter().flatten());
        self.operations.push((op, SmallVec::from_slice(&operands)));
        Reg { index: self.vocabulary.params.len() as u32 + node, ty: self.vocabulary.ty }.into()
    }

    /// The node whose result `operand` is.
    fn node(&self, operand: Operand) -> Option<u32> {
        operand.reg()?.index.checked_sub(self.vocabulary.params.len() as u32)
    }
}

#[cfg(test)]
mod tests;
