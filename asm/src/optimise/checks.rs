//! Bounds-check elimination: removes the `check`s that cannot fail, and folds the comparisons,
//! `min`s and `max`es that the ranges of their operands decide. `simplify` then drops the `assert`s
//! and `if`s on those.
//!
//! A removed `check` leaves an unchecked access, so memory safety rests on this pass and on
//! [`Facts`]. It rests too on an item stopping at its first trap, and on no pass letting such an
//! access run where it would not have.

use gpuvm_kernel::{Op, Scalar, Type};
use smallvec::SmallVec;

use super::arrays::ArrayFacts;
use super::body::{Body, mov};
use super::facts::{Facts, is_integer};
use super::interval::Interval;
use super::structure;
use crate::program::{Instr, Operand};

enum Rewrite {
    Remove,
    Result(Operand),
    Condition(bool),
}

/// Runs the pass, and returns whether it has made constants for `simplify` to fold.
pub fn eliminate(body: &mut Body, arrays: &ArrayFacts) -> bool {
    let mut analysis =
        Analysis { arrays, facts: Facts::new(body.registers.count()), open: Vec::new() };
    learn_short_circuits(body, &mut analysis.facts);
    let mut rewrites = Vec::new();
    let mut follows_jump = false;
    for (position, instr) in body.code.iter().enumerate() {
        // Nothing is known of a variable, so a get says nothing and a set is of no interest.
        if body.registers.set_by(instr).is_none() {
            rewrites.extend(analysis.visit(instr, follows_jump).map(|rewrite| (position, rewrite)));
        }
        follows_jump = structure::is_jump(instr.op);
    }

    let mut removed = Vec::new();
    let count = rewrites.len();
    for (position, rewrite) in rewrites {
        let instr = &mut body.code[position];
        match rewrite {
            Rewrite::Remove => removed.push(position),
            Rewrite::Result(value) => *instr = mov(instr.results[0], value, instr.line),
            Rewrite::Condition(truth) => instr.operands[0] = Operand::constant(truth),
        }
    }
    structure::retain(&mut body.code, |position| removed.binary_search(&position).is_err());
    removed.len() < count
}

/// Finds each `a and b` that is still a branch, whose result holds only if `a` does:
/// `v = mov a; if a; ..; end; result = mov v`.
fn learn_short_circuits(Body { code, registers, .. }: &Body, facts: &mut Facts) {
    // For each open block, the variable that is false if it is skipped, and its condition.
    let mut open = Vec::new();
    for (position, instr) in code.iter().enumerate() {
        if instr.opens_block() {
            let copy =
                code[..position].last().filter(|copy| (copy.op, instr.op) == (Op::Mov, Op::If));
            open.push(copy.and_then(|copy| {
                let pair = [copy.results[0].into(), copy.operands[0]];
                let variable = registers.set_by(copy).or(registers.got_by(copy))?;
                pair.contains(&instr.operands[0]).then_some((variable, instr.operands[0]))
            }));
        } else if let (Op::Else, Some(innermost)) = (instr.op, open.last_mut()) {
            *innermost = None;
        } else if let Some(Some((variable, condition))) = open.pop_if(|_| instr.op == Op::End)
            && let Some(get) = code.get(position + 1)
            && registers.got_by(get) == Some(variable)
        {
            facts.learn_premise(get.results[0].into(), condition);
        }
    }
}

struct GuardedBlock {
    mark: usize,
    /// The condition of an `if`, and its value in the current arm.
    branch: Option<(Operand, bool)>,
    /// The condition's value after the `if`, once one arm is seen to jump away.
    afterwards: Option<bool>,
}

struct Analysis<'a> {
    arrays: &'a ArrayFacts<'a>,
    facts: Facts<'a>,
    open: Vec<GuardedBlock>,
}

impl<'a> Analysis<'a> {
    fn visit(&mut self, instr: &'a Instr, follows_jump: bool) -> Option<Rewrite> {
        if instr.opens_block() {
            let branch = (instr.op == Op::If).then(|| (instr.operands[0], true));
            self.open.push(GuardedBlock { mark: self.facts.mark(), branch, afterwards: None });
        }
        let facts = &mut self.facts;
        match (instr.op, &instr.operands[..]) {
            (op, _) if op.is_operation() => return self.operation(instr),
            (Op::If | Op::While | Op::Assert, &[condition @ Operand::Reg(_), ..]) => {
                let known = facts.bounds(condition).single_value();
                facts.assume(condition, true);
                return known.map(|truth| Rewrite::Condition(truth != 0));
            }
            (Op::Check, &[_, _, index, size]) => {
                if facts.bounds(index).low >= 0 && facts.proves(index, 1, size) {
                    return Some(Rewrite::Remove);
                }
                facts.learn_bounds(index, Interval::SIZE);
                facts.learn(index, 1, size);
            }
            (Op::For | Op::Parallel, ranges) => {
                for (&counter, &[start, end, inclusive]) in
                    instr.results.iter().zip(ranges.as_chunks().0)
                {
                    facts.learn(start, 0, counter.into());
                    facts.learn(
                        counter.into(),
                        (inclusive == Operand::constant(false)).into(),
                        end,
                    );
                }
            }
            (Op::Shape, [_, sizes @ ..]) => {
                sizes.iter().for_each(|&size| facts.learn_bounds(size, Interval::SIZE));
            }
            (Op::Dim, _) => facts.learn_bounds(instr.results[0].into(), Interval::SIZE),
            (Op::Load | Op::Read, &[Operand::Array(id), ..])
                if instr.results[0].ty.is_integer() =>
            {
                facts.learn_bounds(instr.results[0].into(), self.arrays.element_range(id));
            }
            (Op::Else | Op::End, _) => self.close_arm(instr.op, follows_jump),
            _ => {}
        }
        None
    }

    fn close_arm(&mut self, op: Op, ends_in_jump: bool) {
        let Some(GuardedBlock { mark, branch, afterwards }) = self.open.last_mut() else { return };
        self.facts.forget_since(*mark);
        if let Some((condition, truth)) = branch {
            *truth = !*truth;
            if ends_in_jump {
                *afterwards = Some(*truth);
            }
            if let Some(truth) = if op == Op::Else { Some(*truth) } else { *afterwards } {
                self.facts.assume(*condition, truth);
            }
        }
        self.open.pop_if(|_| op == Op::End);
    }

    fn operation(&mut self, instr: &'a Instr) -> Option<Rewrite> {
        let result = instr.results[0];
        if result.ty.is_float() {
            return None;
        }
        self.facts.define(instr);
        let bounds = match instr.operands[..] {
            [a, b] if result.ty == Type::Bool && is_integer(a) => {
                self.compare(instr.op, a, b).map(|truth| Interval::new(truth.into(), truth.into()))
            }
            [condition, a, b] if instr.op == Op::Select => Some(
                self.bounds_given(condition, true, a).hull(self.bounds_given(condition, false, b)),
            ),
            ref operands => {
                let bounds: SmallVec<[Interval; 3]> =
                    operands.iter().map(|&operand| self.facts.bounds(operand)).collect();
                Interval::of_operation(instr.op, &bounds)
            }
        };
        // These are facts about the true result, so they can show that it has not wrapped.
        let ceiling = match (instr.op, &instr.operands[..]) {
            (Op::Mul, &[a, Operand::Const(factor)]) => {
                self.facts.ceiling_of_product(a, factor.as_integer()?)
            }
            (Op::Add, &[a, b @ Operand::Reg(_)]) => {
                self.facts.ceiling_of_sum(a, b).or_else(|| self.facts.ceiling_of_sum(b, a))
            }
            _ => None,
        };
        let high = ceiling
            .map_or(i128::MAX, |(value, gap)| self.facts.bounds(value).high.saturating_sub(gap));
        let bounds = bounds.map(|it| Interval::new(it.low, it.high.min(high.max(it.low))));
        let bounds = bounds.filter(|bounds| bounds.is_within(Interval::of_type(result.ty)))?;
        self.facts.learn_bounds(result.into(), bounds);
        ceiling.into_iter().for_each(|(value, gap)| self.facts.learn(result.into(), gap, value));
        let same = match instr.operands[..] {
            [a, b] if result.ty.is_integer() => self.relate(instr.op, result.into(), a, b),
            _ => None,
        };
        let constant = bounds.single_value().map(|value| Scalar::from_integer(result.ty, value));
        constant.map(Operand::Const).or(same).map(Rewrite::Result)
    }

    fn bounds_given(&mut self, condition: Operand, truth: bool, value: Operand) -> Interval {
        let mark = self.facts.mark();
        self.facts.assume(condition, truth);
        let bounds = self.facts.bounds(value);
        self.facts.forget_since(mark);
        bounds
    }

    fn compare(&mut self, op: Op, a: Operand, b: Operand) -> Option<bool> {
        let facts = &mut self.facts;
        let gap = i128::from(op == Op::Lt);
        match op {
            Op::Lt | Op::Le if facts.proves(a, gap, b) => Some(true),
            Op::Lt | Op::Le if facts.proves(b, 1 - gap, a) => Some(false),
            Op::Eq | Op::Ne if facts.proves(a, 1, b) || facts.proves(b, 1, a) => Some(op == Op::Ne),
            _ => None,
        }
    }

    /// Learns how the `result` of `a op b`, which has not wrapped, stands to `a` and `b`. Returns
    /// the one that it always equals, if any.
    fn relate(&mut self, op: Op, result: Operand, a: Operand, b: Operand) -> Option<Operand> {
        let facts = &mut self.facts;
        let (of_a, of_b) = (facts.bounds(a), facts.bounds(b));
        match op {
            Op::Add if b.reg().is_some() => {
                facts.learn(result, -of_b.high, a);
                facts.learn(result, -of_a.high, b);
            }
            Op::Sub => {
                facts.learn(result, of_b.low, a);
                if let Some(least) = [1, 0].into_iter().find(|&gap| facts.proves(b, gap, a)) {
                    facts.learn_bounds(result, Interval::new(least, i128::MAX));
                }
            }
            Op::Min | Op::Max => {
                if op == Op::Min {
                    facts.learn(result, 0, a);
                    facts.learn(result, 0, b);
                }
                let (lesser, greater) =
                    [(a, b), (b, a)].into_iter().find(|&(x, y)| facts.proves(x, 0, y))?;
                return Some(if op == Op::Min { lesser } else { greater });
            }
            Op::Mod if of_b.low > 0 => {
                facts.learn(result, 1, b);
                return (of_a.low >= 0 && facts.proves(a, 1, b)).then_some(a);
            }
            Op::And if of_b.low >= 0 => facts.learn(result, 0, b),
            Op::FloorDiv | Op::Shr | Op::And if of_a.low >= 0 => facts.learn(result, 0, a),
            _ => {}
        }
        None
    }
}
