//! Range analysis: what is known of integer values at one point of a [`Body`](super::body::Body).
//!
//! A value has constant bounds, and a list of **ceilings**: other values that it is at most, give
//! or take a constant. To prove `a < b` is to find a path of ceilings from `a` to `b`.
//!
//! Every fact is about mathematical integers, so a wrapped sum is never taken for a true one.
//! Values do not change, so a fact holds until the end of the arm in which it was learnt.

use gpuvm_kernel::{Op, Type};
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::body::PerRegister;
use super::interval::Interval;
use crate::program::{Instr, Operand, Reg};

/// The most values that one question may visit.
const SEARCH_STEPS: u32 = 48;
/// The most casts and additions of constants that are looked through.
const OFFSET_DEPTH: u32 = 3;
/// The most ceilings of one value whose definitions are looked at.
const DEFINED_CEILINGS: usize = 4;

#[derive(Clone, Copy)]
struct Knowledge {
    /// `None` stands for the whole type.
    bounds: Option<Interval>,
    /// The latest of its ceilings.
    ceiling: Option<u32>,
}

/// Says that some value plus `gap` is at most `value`.
#[derive(Clone, Copy)]
struct Ceiling {
    value: Operand,
    gap: i128,
    earlier: Option<u32>,
}

/// The right-hand side of a question: `base + offset`, which is at least `low`.
#[derive(Clone, Copy)]
struct Goal {
    base: Operand,
    offset: i128,
    low: i128,
}

pub struct Facts<'a> {
    definitions: PerRegister<Option<&'a Instr>>,
    /// For a `bool`, another that holds whenever it does.
    premises: FxHashMap<Operand, Operand>,
    knowledge: PerRegister<Knowledge>,
    ceilings: Vec<Ceiling>,
    /// Each change, with what it replaced.
    log: Vec<(Reg, Knowledge)>,
    steps_left: u32,
}

impl<'a> Facts<'a> {
    pub fn new(registers: usize) -> Self {
        Self {
            definitions: PerRegister::new(registers, None),
            premises: FxHashMap::default(),
            knowledge: PerRegister::new(registers, Knowledge { bounds: None, ceiling: None }),
            ceilings: Vec::new(),
            log: Vec::new(),
            steps_left: 0,
        }
    }

    pub fn define(&mut self, instr: &'a Instr) {
        self.definitions[instr.results[0]] = Some(instr);
    }

    fn definition(&self, value: Operand) -> Option<(Op, &'a [Operand])> {
        self.definitions[value.reg()?].map(|instr| (instr.op, &instr.operands[..]))
    }

    /// A point for [`Self::forget_since`].
    pub fn mark(&self) -> usize {
        self.log.len()
    }

    pub fn forget_since(&mut self, mark: usize) {
        for (reg, old) in self.log.drain(mark..).rev() {
            self.knowledge[reg] = old;
        }
    }

    pub fn bounds(&self, value: Operand) -> Interval {
        self.resolve(value, OFFSET_DEPTH).0
    }

    /// The bounds of `value` and, if it is another value plus a constant, those two.
    ///
    /// This is worked out on demand because facts may come late: `n - 1` is computed before the
    /// stage whose running shows that `n` is not 0.
    fn resolve(&self, value: Operand, depth: u32) -> (Interval, Option<(Operand, i128)>) {
        let reg = match value {
            Operand::Reg(reg) => reg,
            Operand::Const(constant) => return (Interval::of_constant(constant), None),
            _ => unreachable!("only values have bounds"),
        };
        let all = Interval::of_type(reg.ty);
        let own = self.knowledge[reg].bounds.unwrap_or(all);
        let (base, offset, can_undo) = match self.definition(value).filter(|_| depth > 0) {
            // An unsigned sum subtracts by adding a huge constant.
            Some((Op::Add, &[base, Operand::Const(offset)])) if reg.ty.is_wide() => {
                (base, offset.get::<i64>().into(), true)
            }
            Some((Op::Add, &[base, Operand::Const(offset)])) => {
                (base, offset.get::<i32>().into(), true)
            }
            Some((Op::ToI32 | Op::ToU32 | Op::ToI64 | Op::ToU64, &[base])) if is_integer(base) => {
                (base, 0, false)
            }
            _ => return (own, None),
        };
        // A sum has not wrapped if it cannot, or if taking the constant off again cannot.
        let derived = self.resolve(base, depth - 1).0.shifted(offset);
        if derived.is_within(all) || (can_undo && own.shifted(-offset).is_within(all)) {
            return (own.intersection(derived), Some((base, offset)));
        }
        (own, None)
    }

    /// `value`, and each value that it is a constant more than, with that constant.
    fn bases(&self, value: Operand) -> [Option<(Operand, i128)>; OFFSET_DEPTH as usize] {
        let mut next = Some((value, 0));
        std::array::from_fn(|_| {
            let (value, total) = next?;
            next = self.resolve(value, OFFSET_DEPTH).1.map(|(base, offset)| (base, total + offset));
            Some((value, total))
        })
    }

    fn update(&mut self, value: Operand, bounds: Interval, ceiling: Option<(Operand, i128)>) {
        let Operand::Reg(reg) = value else { return };
        let known = &mut self.knowledge[reg];
        self.log.push((reg, *known));
        known.bounds = Some(known.bounds.unwrap_or(Interval::of_type(reg.ty)).intersection(bounds));
        if let Some((value, gap)) = ceiling {
            let earlier = known.ceiling.replace(self.ceilings.len() as u32);
            self.ceilings.push(Ceiling { value, gap, earlier });
        }
    }

    pub fn learn_bounds(&mut self, value: Operand, bounds: Interval) {
        for (base, offset) in self.bases(value).into_iter().flatten() {
            self.update(base, bounds.shifted(-offset), None);
        }
    }

    /// Learns that `a + gap <= b`.
    pub fn learn(&mut self, a: Operand, gap: i128, b: Operand) {
        let span = Interval::new(self.bounds(a).low, self.bounds(b).high - gap);
        self.learn_bounds(b, span.shifted(gap));
        for (base, offset) in self.bases(a).into_iter().flatten() {
            self.update(base, span.shifted(-offset), b.reg().map(|_| (b, gap + offset)));
        }
    }

    /// Learns that `condition` can hold only if `premise` does.
    pub fn learn_premise(&mut self, condition: Operand, premise: Operand) {
        self.premises.insert(condition, premise);
    }

    /// Learns that `condition` is `truth`.
    pub fn assume(&mut self, condition: Operand, truth: bool) {
        self.steps_left = SEARCH_STEPS;
        self.follow(condition, truth);
    }

    fn follow(&mut self, condition: Operand, truth: bool) {
        if !self.step() {
            return;
        }
        self.update(condition, Interval::new(truth.into(), truth.into()), None);
        if let Some(&premise) = self.premises.get(&condition).filter(|_| truth) {
            self.follow(premise, true);
        }
        let Some((op, operands)) = self.definition(condition) else { return };
        match (op, truth, operands) {
            (Op::Not, _, &[a]) => self.follow(a, !truth),
            (Op::And, true, &[a, b]) | (Op::Or, false, &[a, b]) => {
                self.follow(a, truth);
                self.follow(b, truth);
            }
            (_, _, &[a, _]) if !is_integer(a) => {}
            (Op::Lt, true, &[a, b]) | (Op::Le, false, &[b, a]) => self.learn(a, 1, b),
            (Op::Le, true, &[a, b]) | (Op::Lt, false, &[b, a]) => self.learn(a, 0, b),
            (Op::Eq, true, &[a, b]) | (Op::Ne, false, &[a, b]) => {
                self.learn(a, 0, b);
                self.learn(b, 0, a);
            }
            (Op::Ne, true, &[a, b]) | (Op::Eq, false, &[a, b]) => {
                if self.reaches(a, 0, self.goal(b)) {
                    self.learn(a, 1, b);
                } else if self.reaches(b, 0, self.goal(a)) {
                    self.learn(b, 1, a);
                }
            }
            _ => {}
        }
    }

    /// The operations that `value` is known to be at most, each with its operands and the gap.
    fn defined_ceilings(&self, value: Operand) -> SmallVec<[(Op, [Operand; 2], i128); 4]> {
        let ceiling = |index: Option<u32>| Some(self.ceilings[index? as usize]);
        let latest = ceiling(value.reg().and_then(|reg| self.knowledge[reg].ceiling));
        let all = std::iter::successors(latest, |it| ceiling(it.earlier)).take(DEFINED_CEILINGS);
        let bases = all.flat_map(|it| {
            self.bases(it.value)
                .into_iter()
                .flatten()
                .map(move |(base, offset)| (base, it.gap - offset))
        });
        let defined = |(base, gap)| {
            let (op, operands) = self.definition(base)?;
            Some((op, operands.try_into().ok()?, gap))
        };
        bases.filter_map(defined).collect()
    }

    /// A value that `a * factor` plus a gap is at most, since `a` lies below that value's quotient by
    /// `factor`. That proves `x[4 * i + 3]` for `i in 0..n // 4`.
    pub fn ceiling_of_product(&self, a: Operand, factor: i128) -> Option<(Operand, i128)> {
        self.defined_ceilings(a).into_iter().find_map(|(op, [whole, by], gap)| {
            let divisor = match (op, by.scalar()?.as_integer()?) {
                (Op::FloorDiv, divisor) => divisor,
                (Op::Shr, shift @ 0..32) => 1 << shift,
                _ => return None,
            };
            (divisor == factor && factor > 0).then(|| Some((whole, gap.checked_mul(factor)?)))?
        })
    }

    /// The same for `a + b`, since `a` lies below that value less another, which `b` lies below. That
    /// proves `x[i + j]` for `i in 0..=n - width` and `j in 0..width`.
    pub fn ceiling_of_sum(&mut self, a: Operand, b: Operand) -> Option<(Operand, i128)> {
        self.defined_ceilings(a).into_iter().find_map(|(op, [whole, part], gap)| {
            // The difference of two values that are not negative has not wrapped, if it is signed.
            let is_signed = Interval::of_type(whole.ty().filter(|it| it.is_integer())?).low < 0;
            let is_exact = op == Op::Sub
                && is_signed
                && [whole, part].iter().all(|&it| self.bounds(it).low >= 0);
            (is_exact && self.proves(b, 1, part)).then_some((whole, gap + 1))
        })
    }

    /// Whether `a + gap <= b` is certain.
    pub fn proves(&mut self, a: Operand, gap: i128, b: Operand) -> bool {
        self.steps_left = SEARCH_STEPS;
        self.reaches(a, gap, self.goal(b))
    }

    fn goal(&self, value: Operand) -> Goal {
        let (base, offset) = self.bases(value).into_iter().flatten().last().unwrap_or((value, 0));
        Goal { base, offset, low: self.bounds(value).low }
    }

    /// Whether `value + gap <= goal` is certain.
    fn reaches(&mut self, value: Operand, gap: i128, goal: Goal) -> bool {
        let (bounds, sum) = self.resolve(value, OFFSET_DEPTH);
        if bounds.high + gap <= goal.low || (value == goal.base && gap <= goal.offset) {
            return true;
        }
        let Some(reg) = value.reg().filter(|_| value != goal.base && self.step()) else {
            return false;
        };
        if self.has_ceiling_below(reg, gap, goal) {
            return true;
        }
        match (sum, self.definition(value)) {
            (Some((base, offset)), _) => self.reaches(base, gap + offset, goal),
            (_, Some((Op::Max, &[a, b]))) => {
                self.reaches(a, gap, goal) && self.reaches(b, gap, goal)
            }
            (_, Some((Op::Select, &[condition, a, b]))) => {
                [(true, a), (false, b)].into_iter().all(|(truth, arm)| {
                    let mark = self.mark();
                    self.follow(condition, truth);
                    let reached = self.reaches(arm, gap, goal);
                    self.forget_since(mark);
                    reached
                })
            }
            _ => false,
        }
    }

    fn has_ceiling_below(&mut self, reg: Reg, gap: i128, goal: Goal) -> bool {
        // Equal values are each other's ceilings. Hiding the list keeps the search from circling.
        let latest = self.knowledge[reg].ceiling.take();
        let (mut next, mut found) = (latest, false);
        while let Some(ceiling) = next.map(|index| self.ceilings[index as usize]) {
            found = self.reaches(ceiling.value, gap - ceiling.gap, goal);
            next = ceiling.earlier.filter(|_| !found && self.step());
        }
        self.knowledge[reg].ceiling = latest;
        found
    }

    fn step(&mut self) -> bool {
        self.steps_left = self.steps_left.saturating_sub(1);
        self.steps_left > 0
    }
}

pub fn is_integer(value: Operand) -> bool {
    value.ty().is_some_and(Type::is_integer)
}
