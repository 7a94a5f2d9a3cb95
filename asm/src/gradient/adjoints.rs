//! Arithmetic on adjoints, in which a value that is not used cannot put a NaN into a gradient.
//!
//! The adjoint of such a value is zero, but it may meet an infinite slope, as in
//! `where(x > 0, sqrt(x), 0)` at 0. To test each product for that would double the work. So a product
//! only remembers its **sources**: the adjoints that it is linear in, and that came from a branch, an
//! array, a seed or a `straight_through`. It is **settled**, to zero if they all are, when it meets others
//! or is stored.

use std::cell::RefCell;

use gpuvm_kernel::isa::derivative::{Algebra, Term};
use gpuvm_kernel::{Op, Type};
use rustc_hash::FxHashMap;
use smallvec::{SmallVec, smallvec};

use super::code::{Code, type_of, zero};
use crate::program::Operand;

/// A sum that would have more sources is settled, and becomes one.
const MAX_SOURCES: usize = 4;

type Sources = SmallVec<[Operand; MAX_SOURCES]>;

#[derive(Default)]
pub struct Arithmetic {
    /// The adjoints that are not settled.
    sources: FxHashMap<Operand, Sources>,
    /// What each has last been settled as, and in which [block](Code::block_number).
    settled: FxHashMap<Operand, (Operand, usize)>,
    /// The operands of each `select`.
    selects: FxHashMap<Operand, [Operand; 3]>,
}

impl Code<'_> {
    fn sources(&self, adjoint: Operand) -> Sources {
        self.arithmetic.sources.get(&adjoint).cloned().unwrap_or_else(|| smallvec![adjoint])
    }

    fn with_sources(&mut self, adjoint: Operand, sources: Sources) -> Operand {
        self.arithmetic.sources.extend(adjoint.reg().map(|_| (adjoint, sources)));
        adjoint
    }

    /// `adjoint` as an ordinary value.
    pub fn settle(&mut self, adjoint: Operand) -> Operand {
        let Some(sources) = self.arithmetic.sources.get(&adjoint).cloned() else { return adjoint };
        if let Some(&(settled, block)) = self.arithmetic.settled.get(&adjoint)
            && block == self.block_number
        {
            return settled;
        }
        let mut tests =
            Vec::from_iter(sources.iter().map(|&it| self.op(Op::Eq, [it, zero(type_of(it))])));
        // A second derivative must see the product wherever that is right, even if it is zero.
        if self.may_be_differentiated {
            tests.push(self.op(Op::Ne, [adjoint, adjoint]));
        }
        let is_unused = tests.into_iter().reduce(|a, b| self.op(Op::And, [a, b]));
        let settled = self
            .op(Op::Select, [is_unused.expect("it has a source"), zero(type_of(adjoint)), adjoint]);
        self.arithmetic.settled.insert(adjoint, (settled, self.block_number));
        settled
    }

    pub fn convert_adjoint(&mut self, adjoint: Operand, ty: Type) -> Operand {
        if type_of(adjoint) == ty {
            return adjoint;
        }
        let (sources, converted) = (self.sources(adjoint), self.convert(adjoint, ty));
        self.with_sources(converted, sources)
    }

    /// The sum of the two parts into which a `select` has split an adjoint is the whole again. So the
    /// adjoint of a sum that a loop adds to only sometimes is seen not to change.
    pub fn add_adjoints(&mut self, a: Operand, b: Operand) -> Operand {
        let (none, selects) = (zero(type_of(a)), &self.arithmetic.selects);
        if let (Some(&[c, a0, a1]), Some(&[d, b0, b1])) = (selects.get(&a), selects.get(&b))
            && (c, a0, a1) == (d, b1, b0)
            && (a0 == none || a1 == none)
        {
            return if a0 == none { a1 } else { a0 };
        }
        let mut all = self.sources(a);
        all.extend(Vec::from_iter(self.sources(b).into_iter().filter(|it| !all.contains(it))));
        let is_any_unsettled = [a, b].iter().any(|it| self.arithmetic.sources.contains_key(it));
        let is_kept = is_any_unsettled && all.len() <= MAX_SOURCES;
        let terms = [a, b].map(|it| {
            if is_kept && self.sources(it).len() == all.len() { it } else { self.settle(it) }
        });
        let sum = self.op(Op::Add, terms);
        if is_kept { self.with_sources(sum, all) } else { sum }
    }

    /// What each operand of an operation receives of the `adjoint` of its `result`.
    pub fn pullback(
        &mut self,
        op: Op,
        adjoint: Operand,
        operands: &[Operand],
        result: Operand,
    ) -> Vec<Option<Operand>> {
        let adjoint = if op == Op::StraightThrough { self.settle(adjoint) } else { adjoint };
        let values = [adjoint, result].into_iter().chain(operands.iter().copied()).collect();
        let writer = Writer { ty: type_of(result), state: RefCell::new((self, values)) };
        let operands = [2, 3, 4].map(|id| Term::Value(&writer, id));
        let parts = op.pullback(Term::Adjoint(&writer, 0), operands, Term::Value(&writer, 1));
        let operand = |part| match part {
            Term::Number(_) => None,
            Term::Value(_, id) | Term::Adjoint(_, id) => Some(writer.state.borrow().1[id]),
        };
        parts.into_iter().flatten().map(operand).collect()
    }
}

/// Writes the derivative of one operation, whose result is a `ty`.
struct Writer<'c, 'p> {
    ty: Type,
    state: RefCell<(&'c mut Code<'p>, Vec<Operand>)>,
}

impl Writer<'_, '_> {
    fn write(
        &self,
        operands: &[usize],
        write: impl FnOnce(&mut Code, Vec<Operand>) -> Operand,
    ) -> usize {
        let (code, values) = &mut *self.state.borrow_mut();
        let value = write(code, operands.iter().map(|&id| values[id]).collect());
        values.push(value);
        values.len() - 1
    }
}

impl Algebra for Writer<'_, '_> {
    fn number(&self, value: f64) -> usize {
        self.write(&[], |code, _| code.convert(Operand::constant(value), self.ty))
    }

    fn apply(&self, op: Op, operands: &[usize]) -> usize {
        self.write(operands, |code, operands| {
            let operands = Vec::from_iter(operands.into_iter().map(|it| code.settle(it)));
            let result = code.apply(op, &operands);
            if let (Op::Select, &[condition, a, b]) = (op, &operands[..]) {
                code.arithmetic.selects.insert(result, [condition, a, b]);
            }
            result
        })
    }

    fn scale(&self, op: Op, operands: &[usize]) -> usize {
        self.write(operands, |code, mut operands| {
            let sources = code.sources(operands[0]);
            // A factor is unused too if the adjoint is. This gives it a source of its own in a second
            // derivative, and is only a move in any run.
            if let [_, factor @ Operand::Reg(_)] = &mut operands[..]
                && code.may_be_differentiated
                && sources.iter().all(|it| it.reg().is_some())
            {
                *factor = code.op(Op::StraightThrough, [*factor; 2]);
            }
            let scaled = code.apply(op, &operands);
            // A constant that is a normal number keeps a zero as it is.
            let is_tame = |factor: &Operand| {
                let factor = factor.scalar().map(|it| Op::ToF64.evaluate(&[it]).unwrap_or(it));
                factor.is_some_and(|it| it.get::<f64>().is_normal())
            };
            let is_settled = sources[..] == operands[..1] && operands[1..].iter().all(is_tame);
            if is_settled { scaled } else { code.with_sources(scaled, sources) }
        })
    }
}
