//! A function's instructions while they are being written.
//!
//! They form a linked list, so that code can go in at an earlier [`Mark`]: the registers of an
//! `if` expression are declared before it, for example, but get their type after it.

use gpuvm_kernel::{Op, Scalar, Type};
use rustc_hash::{FxHashMap, FxHashSet};
use smallvec::SmallVec;

use crate::optimise::interval::Interval;
use crate::program::builder::conversion;
use crate::program::{Instr, Operand, Reg};

/// An instruction, or an empty place between two. New code goes in before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Mark(u32);

impl Mark {
    const START: Self = Self(0);
    /// The end of the prologue, whose registers all the rest of the function can read.
    pub const PROLOGUE: Self = Self(1);
    pub const END: Self = Self(2);
}

struct Link {
    instr: Option<Instr>,
    previous: Mark,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Class {
    /// Written by one expression, and never assigned to afterwards.
    Fixed,
    /// Fixed, and written in the prologue.
    Hoisted,
    /// Part of a variable.
    Variable,
}

pub struct CodeBuffer {
    cells: Vec<Link>,
    classes: Vec<Class>,
    /// Bounds on the integers that follow from constants and [bounded](Self::bound) registers alone.
    intervals: FxHashMap<Reg, Interval>,
    /// New instructions go before this.
    pub cursor: Mark,
    /// The line that new instructions get.
    pub line: u32,
}

impl Default for CodeBuffer {
    fn default() -> Self {
        Self::with_capacity(0)
    }
}

impl CodeBuffer {
    pub fn with_capacity(instructions: usize) -> Self {
        let ends = [Mark::START, Mark::START, Mark::PROLOGUE];
        let mut cells = Vec::with_capacity(instructions + ends.len());
        cells.extend(ends.map(|previous| Link { instr: None, previous }));
        let (classes, intervals) = (Vec::with_capacity(instructions), FxHashMap::default());
        Self { cells, classes, intervals, cursor: Mark::END, line: 1 }
    }

    fn insert(&mut self, instr: Option<Instr>) -> Mark {
        let mark = Mark(self.cells.len() as u32);
        let previous = std::mem::replace(&mut self.cells[self.cursor.0 as usize].previous, mark);
        self.cells.push(Link { instr, previous });
        mark
    }

    /// Adds an empty position at the cursor, where code can be inserted later.
    pub fn mark(&mut self) -> Mark {
        self.insert(None)
    }

    pub fn push(
        &mut self,
        op: Op,
        results: impl IntoIterator<Item = Reg>,
        operands: impl IntoIterator<Item = Operand>,
    ) -> Mark {
        self.insert(Some(Instr::new(op, results, operands, self.line)))
    }

    /// Adds a statement that has no results.
    pub fn emit(&mut self, op: Op, operands: impl IntoIterator<Item = Operand>) -> Mark {
        self.push(op, [], operands)
    }

    /// Adds an instruction whose one result is a new register.
    pub fn define(
        &mut self,
        op: Op,
        ty: Type,
        operands: impl IntoIterator<Item = Operand>,
    ) -> Operand {
        let class = if self.cursor == Mark::PROLOGUE { Class::Hoisted } else { Class::Fixed };
        let result = self.register(ty, class);
        let at = self.push(op, [result], operands);
        if ty.is_integer() {
            let operands = self.cells[at.0 as usize].instr.iter().flat_map(|it| &it.operands);
            let known: Option<SmallVec<[_; 3]>> = operands.map(|&it| self.interval(it)).collect();
            self.bound(result, known.and_then(|known| Interval::of_operation(op, &known)));
        }
        result.into()
    }

    /// Notes that a fixed register lies in `interval`, unless it would have wrapped.
    pub fn bound(&mut self, register: Reg, interval: Option<Interval>) {
        let interval = interval.filter(|it| it.is_within(Interval::of_type(register.ty)));
        self.intervals.extend(interval.map(|it| (register, it)));
    }

    /// Bounds the counter of a `for` that has these operands, if its ends are bounded.
    pub fn bound_counter(&mut self, counter: Reg, [start, end, is_inclusive]: [Operand; 3]) {
        let gap = i128::from(is_inclusive == Operand::constant(false));
        let ends = self.interval(start).zip(self.interval(end));
        self.bound(counter, ends.map(|(a, b)| Interval::new(a.low, a.low.max(b.high - gap))));
    }

    pub fn interval(&self, value: Operand) -> Option<Interval> {
        match value {
            Operand::Const(value) if value.ty.is_integer() => Some(Interval::of_constant(value)),
            _ => self.intervals.get(&value.reg()?).copied(),
        }
    }

    /// Adds to `values` those whose [intervals](Self::interval) could decide theirs.
    pub fn add_sources(&self, values: &mut FxHashSet<Operand>) {
        for instr in self.since(Mark::START) {
            let passes_bounds = instr.op == Op::For
                || [Type::I32, Type::I64].iter().any(|&ty| instr.op.signature(ty).is_some());
            if passes_bounds && instr.results.iter().any(|&it| values.contains(&it.into())) {
                values.extend(&instr.operands);
            }
        }
    }

    /// The result of an operation that takes these operands; a constant if they all are.
    pub fn op<const N: usize>(&mut self, op: Op, operands: [Operand; N]) -> Operand {
        if let Some(result) = fold(op, &operands) {
            return result.into();
        }
        let signature = op.signature(type_of(operands[N - 1])).expect("types were checked");
        self.define(op, signature.result, operands)
    }

    /// `value` as a cast would give it.
    pub fn convert(&mut self, value: Operand, ty: Type) -> Operand {
        match ty {
            _ if type_of(value) == ty => value,
            Type::Bool => self.op(Op::Ne, [value, Scalar::zero(type_of(value)).into()]),
            _ => self.op(conversion(ty), [value]),
        }
    }

    /// A new register that holds `value`.
    pub fn copy(&mut self, value: Operand, class: Class) -> Reg {
        let register = self.register(type_of(value), class);
        self.set(register, value);
        register
    }

    pub fn set(&mut self, register: Reg, value: Operand) {
        self.intervals.remove(&register);
        self.push(Op::Mov, [register], [value]);
    }

    pub fn register(&mut self, ty: Type, class: Class) -> Reg {
        self.classes.push(class);
        Reg { index: self.register_count() - 1, ty }
    }

    pub fn register_count(&self) -> u32 {
        self.classes.len() as u32
    }

    pub fn class(&self, register: Reg) -> Class {
        self.classes[register.index as usize]
    }

    /// `value`, in a form that later assignments cannot change.
    pub fn snapshot(&mut self, value: Operand) -> Operand {
        match value {
            Operand::Reg(reg) if self.class(reg) == Class::Variable => {
                self.copy(value, Class::Fixed).into()
            }
            _ => value,
        }
    }

    /// As [`snapshot`](Self::snapshot), but a constant is copied to a register too. A `let` needs
    /// that, since it must not be folded and typed as a literal would be.
    pub fn pin(&mut self, value: Operand) -> Operand {
        match value {
            Operand::Const(_) => {
                let copy = self.copy(value, Class::Fixed);
                self.bound(copy, self.interval(value));
                copy.into()
            }
            _ => self.snapshot(value),
        }
    }

    /// The instructions from the cursor back to `mark`.
    pub fn since(&self, mark: Mark) -> impl Iterator<Item = &Instr> {
        let cell = |mark: Mark| &self.cells[mark.0 as usize];
        std::iter::successors(Some(cell(self.cursor).previous), move |&at| Some(cell(at).previous))
            .take_while(move |&at| at != mark)
            .filter_map(move |at| cell(at).instr.as_ref())
    }

    /// Gives this line to the instructions from the cursor back to `mark`.
    pub fn move_to_line(&mut self, mark: Mark, line: u32) {
        let mut at = self.cells[self.cursor.0 as usize].previous;
        while at != mark {
            self.slot(at).iter_mut().for_each(|instr| instr.line = line);
            at = self.cells[at.0 as usize].previous;
        }
    }

    /// The first position after the prologue.
    pub fn start(&self) -> Mark {
        let previous = |mark: Mark| self.cells[mark.0 as usize].previous;
        let mut marks = std::iter::successors(Some(Mark::END), |&at| Some(previous(at)));
        marks.find(|&at| previous(at) == Mark::PROLOGUE).expect("the prologue comes before the end")
    }

    /// The instruction that was added last.
    pub fn last(&self) -> Mark {
        Mark(self.cells.len() as u32 - 1)
    }

    /// No less than the number of instructions.
    pub fn len(&self) -> usize {
        self.cells.len()
    }

    /// All the instructions, in order.
    pub fn instructions(&self) -> Vec<(Mark, &Instr)> {
        let cell = |mark: Mark| &self.cells[mark.0 as usize];
        let marks = std::iter::successors(Some(Mark::END), |&at| Some(cell(at).previous));
        let marks = marks.take_while(|&at| at != Mark::START);
        let mut all: Vec<_> = marks.filter_map(|at| Some((at, cell(at).instr.as_ref()?))).collect();
        all.reverse();
        all
    }

    /// The instruction at `mark`, to replace or to take out.
    pub fn slot(&mut self, mark: Mark) -> &mut Option<Instr> {
        &mut self.cells[mark.0 as usize].instr
    }

    pub fn finish(mut self) -> Vec<Instr> {
        let (mut code, mut at) = (Vec::with_capacity(self.cells.len()), Mark::END);
        while at != Mark::START {
            code.extend(self.slot(at).take());
            at = self.cells[at.0 as usize].previous;
        }
        code.reverse();
        code
    }
}

/// The result of an operation, if its operands are all constants.
#[inline]
pub fn fold(op: Op, operands: &[Operand]) -> Option<Scalar> {
    let constants = operands.iter().map(|operand| operand.scalar());
    let are_known = constants.clone().all(|constant| constant.is_some());
    are_known.then(|| op.evaluate(&constants.flatten().collect::<SmallVec<[_; 3]>>()))?
}

pub fn type_of(value: Operand) -> Type {
    value.ty().expect("a value is a register or a constant")
}

/// `value` as a constant `ty`.
pub fn whole(ty: Type, value: i128) -> Operand {
    Scalar::from_integer(ty, value).into()
}
