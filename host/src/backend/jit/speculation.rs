//! Speculative unrolling: a loop with no side effects runs several iterations with one branch, and
//! rolls them back if it should have exited among them.
//!
//! ```text
//! while i < n and z < 4 { step }  =>  do { save; ok = true; 8 × { ok &= z < 4; step } } while ok
//!                                     restore, and finish in the ordinary loop
//! ```
//!
//! A counter such as `i` is tested only in the first and the last of those iterations. If it has
//! not wrapped and is within its bound in both, it was within it throughout.

use gpuvm_asm::plan::{Step, Value, Var};
use gpuvm_kernel::{Op, Scalar, Type};

use super::emitter::Emitter;
use super::text::{label, ptx, typed};

/// Bounds a counter's step, so that one unrolled pass cannot take it all the way round.
const MAX_STRIDE: i64 = 1 << 20;

pub struct SpeculativeUnroll<'a> {
    body: &'a [Step],
    conditions: Vec<LoopCondition>,
}

/// A condition that must equal `holds` for the loop to continue.
struct LoopCondition {
    /// The position of the step that computes it.
    at: usize,
    holds: bool,
    /// If it compares a counter with a bound: the counter, and whether that rises.
    counter: Option<(Var, bool)>,
}

impl<'a> SpeculativeUnroll<'a> {
    /// `None` if the body has side effects, or tests no counter, in which case this would not pay.
    pub fn of(body: &'a [Step]) -> Option<Self> {
        let mut unroll = Self { body, conditions: Vec::new() };
        for (at, step) in body.iter().enumerate() {
            match *step {
                Step::Compute { .. } => {}
                Step::Branch { condition, when, .. } => unroll.require(condition, !when, at)?,
                Step::Assert { condition, .. } => unroll.require(condition, true, at)?,
                _ => return None,
            }
        }
        unroll.conditions.iter().any(|require| require.counter.is_some()).then_some(unroll)
    }

    /// Splits the condition that step `used` reads into its `and`ed terms, and records them. Fails
    /// unless they are computed in the same iteration.
    fn require(&mut self, condition: Value, holds: bool, used: usize) -> Option<()> {
        let var = condition.var()?;
        let at = self.body[..used].iter().rposition(|step| step.writes().contains(&var))?;
        let Step::Compute { op, operands, .. } = &self.body[at] else { return None };
        let counter = match (op, holds, &operands[..]) {
            (Op::Not, _, &[a]) => return self.require(a, !holds, at),
            (Op::And, true, &[a, b]) | (Op::Or, false, &[a, b]) => {
                return self.require(a, holds, at).and(self.require(b, holds, at));
            }
            (Op::Lt | Op::Le, _, &[a, b]) => self.counter(a, b).or(self.counter(b, a)),
            _ => None,
        };
        self.conditions.push(LoopCondition { at, holds, counter });
        Some(())
    }

    /// `value` and whether it rises, if it is an induction variable and `bound` is loop-invariant.
    fn counter(&self, value: Value, bound: Value) -> Option<(Var, bool)> {
        let writers = |var: Var| self.body.iter().filter(move |step| step.writes().contains(&var));
        let counter = value.var().filter(|var| !var.ty.is_float())?;
        let [Step::Compute { op, operands, .. }] = writers(counter).collect::<Vec<_>>()[..] else {
            return None;
        };
        let stride = match (op, &operands[..]) {
            (Op::Add, &[a, Value::Const(by)] | &[Value::Const(by), a]) if a == value => signed(by),
            (Op::Sub, &[a, Value::Const(by)]) if a == value => signed(by).wrapping_neg(),
            _ => return None,
        };
        let is_fixed = bound.var().is_none_or(|bound| writers(bound).next().is_none());
        let is_short = (-MAX_STRIDE..MAX_STRIDE).contains(&stride);
        (is_fixed && is_short).then_some((counter, stride > 0))
    }

    /// Emits the speculative loop. It runs until an exit condition fails or a poll is due, and then
    /// restores the variables to the start of that pass. One ordinary iteration must have run, so
    /// that every variable which is saved has a value.
    pub fn write(&self, out: &mut Emitter, iterations: u32, cost: u32) {
        let (unique, stays) = (out.unique(), out.temporary(Type::Bool));
        label!(out.text, "SPECULATE{unique}");
        ptx!(out.text, ".pragma \"nounroll\"");
        let written = self.body.iter().flat_map(Step::writes);
        let saved: Vec<_> = written.map(|&var| (var, out.copy_of(out.register(var)))).collect();
        out.charge(iterations * cost);
        ptx!(out.text, "setp.gt.s32 {stays}, %ticks, 0");

        for iteration in 0..iterations {
            let is_due = |it: &&LoopCondition| {
                it.counter.is_none() || iteration == 0 || iteration == iterations - 1
            };
            for (at, step) in self.body.iter().enumerate() {
                let &Step::Compute { result, .. } = step else { continue };
                out.step(step);
                for require in self.conditions.iter().filter(is_due).filter(|it| it.at == at) {
                    let (not, condition) =
                        (if require.holds { "" } else { "!" }, out.register(result));
                    ptx!(out.text, "and.pred {stays}, {stays}, {not}{condition}");
                }
            }
        }
        for &(var, before) in &saved {
            let mut counters = self.conditions.iter().filter_map(|require| require.counter);
            if let Some((_, rises)) = counters.find(|&(counter, _)| counter == var) {
                let (test, now) = (if rises { "gt" } else { "lt" }, out.register(var));
                ptx!(out.text, "setp.{test}.{} %test, {now}, {before}", typed(var.ty));
                ptx!(out.text, "and.pred {stays}, {stays}, %test");
            }
        }
        ptx!(out.text, "@{stays} bra SPECULATE{unique}");
        for (var, before) in saved {
            ptx!(out.text, "mov.{} {}, {before}", typed(var.ty), out.register(var));
        }
    }
}

fn signed(Scalar { ty, bits }: Scalar) -> i64 {
    if ty.is_wide() { bits as i64 } else { (bits as i32).into() }
}
