//! The fast path for the commonest body: arithmetic on floats of one type.
//!
//! One pass over the bytes makes a graph of operations, with no tokens, syntax tree or types to
//! check. It gives exactly the code that the whole compiler would. Any other text, and any mistake,
//! it declines, and leaves to that compiler.

use gpuvm_kernel::{Op, Type};
use smallvec::SmallVec;

use super::Mode;
use super::order::Graph;
use super::vocabulary::{Meaning, Term, Vocabulary};
use crate::program::{Function, Instr, Operand, Reg};
use crate::script::arithmetic::{Rule, raise, result_type};
use crate::script::code::{fold, type_of};
use crate::script::prelude::Template;
use crate::script::syntax::MAX_NESTING;

/// The full parser may count twice as many levels as this one.
const MAX_DEPTH: u32 = MAX_NESTING / 2 - 1;

/// An `f64` holds every integer of this many digits.
const EXACT_DIGITS: usize = 15;

const RECENT_BITS: u32 = 7;

/// How tightly operators bind.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
enum Level {
    Sum,
    Product,
    Sign,
}

pub struct Plain<'a> {
    vocabulary: &'a Vocabulary,
    mode: Mode,
    rest: &'a [u8],
    depth: u32,
    /// For each node of the graph. Their registers come after the params, in order.
    operations: Vec<Operation>,
    graph: Graph,
    /// For each of those registers and params, its number in the finished code.
    numbers: Vec<u32>,
    /// Some names that have been looked up, each by its bytes, which is quicker than to hash them.
    recent: [(u64, Option<&'a Meaning>); 1 << RECENT_BITS],
}

struct Operation {
    op: Op,
    ty: Type,
    arity: u8,
    operands: [Operand; 3],
}

impl<'a> Plain<'a> {
    pub fn new(vocabulary: &'a Vocabulary, mode: Mode) -> Self {
        let (operations, graph) = (Vec::with_capacity(64), Graph::with_capacity(64));
        let (numbers, recent) = (Vec::new(), [(0, None); 1 << RECENT_BITS]);
        Self { vocabulary, mode, rest: &[], depth: 0, operations, graph, numbers, recent }
    }

    /// The body, unless it is not plain.
    pub fn compile(&mut self, text: &'a str) -> Option<Function> {
        (self.rest, self.depth) = (text.trim_end_matches(['\r', '\n']).as_bytes(), 0);
        self.operations.clear();
        self.graph.clear();
        self.skip(0);
        let result = self.operators(Level::Sum).filter(|_| self.rest.is_empty())?;
        let mut result = self.operand(result, self.vocabulary.ty);

        // Registers are numbered in order of their first use, as the verifier would have them.
        let Self { vocabulary: Vocabulary { params, ty, .. }, operations, graph, numbers, .. } =
            self;
        let mut code = Vec::with_capacity(operations.len() + 1);
        numbers.extend(numbers.len() as u32..(params.len() + operations.len()) as u32);
        let renumber = |operand: &mut Operand, numbers: &[u32]| {
            if let Operand::Reg(reg) = operand {
                reg.index = numbers[reg.index as usize];
            }
        };
        if let Some(root) = node_of(self.vocabulary, result) {
            graph.walk(root, |node| {
                let Operation { op, ty, arity, mut operands } = operations[node as usize];
                operands.iter_mut().for_each(|operand| renumber(operand, numbers));
                let result = Reg { index: (params.len() + code.len()) as u32, ty };
                numbers[params.len() + node as usize] = result.index;
                let results = SmallVec::from_buf_and_len([result; 2], 1);
                let operands = SmallVec::from_buf_and_len(operands, arity.into());
                code.push(Instr { op, results, operands, line: 1 });
            });
        }
        renumber(&mut result, numbers);
        let register_count = (params.len() + code.len()) as u32;
        code.push(Instr::new(Op::Return, [], [result], 1));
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
        let is_integer = bytes.iter().all(u8::is_ascii_digit);
        // The whole compiler refuses some numbers that start with 0, and rounds long integers once.
        if matches!(bytes, [b'0', b'0'..=b'9', ..]) || (is_integer && bytes.len() > EXACT_DIGITS) {
            return None;
        }
        let double: f64 = str::from_utf8(bytes).ok()?.parse().ok()?;
        let is_zero = || bytes.iter().all(|byte| b"0.".contains(byte));
        self.literal(double, is_integer)
            .filter(|_| self.mode != Mode::Arithmetic || double != 0.0 || is_zero())
    }

    /// `eval` refuses a constant that is beyond its type's range, where a body takes 0 or infinity.
    fn literal(&self, double: f64, is_integer: bool) -> Option<Term> {
        let single = double as f32;
        (self.mode != Mode::Arithmetic || single.is_normal() || double == 0.0)
            .then_some(Term::Literal { single, double, is_integer })
    }

    fn find(&mut self, name: &[u8]) -> Option<&'a Meaning> {
        if name.len() > size_of::<u64>() {
            return self.vocabulary.find(name);
        }
        // No byte of a name is 0, so each has a key of its own.
        let key = name.iter().fold(0, |key, &byte| key << 8 | u64::from(byte));
        let position = key.wrapping_mul(0x9E37_79B9_7F4A_7C15) >> (u64::BITS - RECENT_BITS);
        let entry = &mut self.recent[position as usize];
        if entry.0 != key {
            *entry = (key, self.vocabulary.find(name));
        }
        entry.1
    }

    fn named(&mut self) -> Option<Term> {
        let name =
            self.take(|byte, _| byte.is_ascii_alphanumeric() || byte == b'_' || !byte.is_ascii());
        match *self.find(name)? {
            Meaning::Term(Term::Typed(operand)) if type_of(operand) != self.vocabulary.ty => None,
            Meaning::Term(term) => Some(term),
            Meaning::Row(ref elements) => {
                self.expect(b'[')?;
                let Term::Literal { double: index, is_integer: true, .. } = self.number()? else {
                    return None;
                };
                self.expect(b']')?;
                elements.get(index as usize).copied().map(Term::Typed)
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
            Meaning::Template(template) => self.call(template),
        }
    }

    fn call(&mut self, template: Template) -> Option<Term> {
        self.expect(b'(')?;
        let closers = (1..template.arity()).map(|_| b',').chain([b')']);
        let args: SmallVec<[Term; 3]> =
            closers.map(|it| self.argument(it)).collect::<Option<_>>()?;
        let are_literals = args.iter().all(|arg| matches!(arg, Term::Literal { .. }));
        let ty = if are_literals { Type::F64 } else { self.vocabulary.ty };
        let operands: SmallVec<[_; 3]> = args.iter().map(|&it| self.operand(it, ty)).collect();
        let result = template.expand(ty, &operands, &mut |op, operands| {
            self.operation_of(result_type(op, operands), op, operands)
        });
        if are_literals {
            self.folded(Rule::Template(template), &args, result)
        } else {
            Some(Term::Typed(result))
        }
    }

    #[inline(always)]
    fn apply<const N: usize>(&mut self, op: Op, args: [Term; N]) -> Option<Term> {
        if !args.iter().all(|arg| matches!(arg, Term::Literal { .. })) {
            let operands = args.map(|term| self.operand(term, self.vocabulary.ty));
            return Some(Term::Typed(self.expand(op, operands)));
        }
        self.apply_to_literals(op, args)
    }

    #[inline(never)]
    fn apply_to_literals<const N: usize>(&mut self, op: Op, args: [Term; N]) -> Option<Term> {
        let operands = args.map(|term| self.operand(term, Type::F64));
        let result = self.expand(op, operands);
        self.folded(Rule::Op(op), &args, result)
    }

    /// The literal for `result`, which is `rule` in `f64` on `args` that are all literals.
    fn folded(&self, rule: Rule, args: &[Term], result: Operand) -> Option<Term> {
        let double: f64 = result.scalar()?.get();
        let is_integer =
            args.iter().all(|arg| matches!(arg, Term::Literal { is_integer: true, .. }))
                && rule.takes(Type::I32);
        // In `eval`, integers among themselves are `i64`s, and a zero may have underflowed.
        let is_exact = !is_integer || (rule != Rule::Op(Op::Pow) && double.abs() < 1e15);
        self.literal(double, is_integer)
            .filter(|_| self.mode != Mode::Arithmetic || (is_exact && double != 0.0))
    }

    #[inline(always)]
    fn expand<const N: usize>(&mut self, op: Op, operands: [Operand; N]) -> Operand {
        match (op, &operands[..]) {
            (Op::Pow, &[base, exponent]) => {
                raise(base, exponent, |op, operands| self.operation(op, operands))
            }
            _ => self.operation(op, operands),
        }
    }

    fn operand(&self, term: Term, ty: Type) -> Operand {
        match term {
            Term::Typed(operand) => operand,
            Term::Literal { single, .. } if ty == Type::F32 => Operand::constant(single),
            Term::Literal { double, .. } => Operand::constant(double),
        }
    }

    #[inline(always)]
    fn operation<const N: usize>(&mut self, op: Op, operands: [Operand; N]) -> Operand {
        self.operation_of(self.vocabulary.ty, op, &operands)
    }

    #[inline(always)]
    fn operation_of(&mut self, ty: Type, op: Op, operands: &[Operand]) -> Operand {
        if operands.iter().all(|operand| operand.reg().is_none())
            && let Some(constant) = fold(op, operands)
        {
            return constant.into();
        }
        let input = |&operand: &Operand| node_of(self.vocabulary, operand);
        let node = match operands {
            [a] => self.graph.add_pair([input(a), None]),
            [a, b] => self.graph.add_pair([input(a), input(b)]),
            _ => self.graph.add(operands.iter().filter_map(input)),
        };
        let arity = operands.len();
        let operands = [0, 1, 2].map(|at: usize| operands[at.min(arity - 1)]);
        self.operations.push(Operation { op, ty, arity: arity as u8, operands });
        Reg { index: self.vocabulary.params.len() as u32 + node, ty }.into()
    }
}

/// The node whose result `operand` is.
fn node_of(vocabulary: &Vocabulary, operand: Operand) -> Option<u32> {
    operand.reg()?.index.checked_sub(vocabulary.params.len() as u32)
}

#[cfg(test)]
mod tests;
