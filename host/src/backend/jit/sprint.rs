//! Lets a loop that only computes take several turns at once, and undo them if it should have left.
//!
//! That saves a branch a turn, and all but two tests of a counter: if it has not wrapped, and is on
//! the right side of its bound in the first turn and the last, then it was so in each.

use gpuvm_asm::plan::{Step, Value, Var};
use gpuvm_kernel::{Op, Scalar, Type};

use super::emitter::Emitter;
use super::text::{label, ptx, typed};

/// So that a sprint cannot take a counter all the way round.
const LONGEST_STRIDE: i64 = 1 << 20;

pub struct Sprint<'a> {
    body: &'a [Step],
    demands: Vec<Demand>,
}

/// A condition that the loop needs, in order to go on.
struct Demand {
    /// The position of the step that computes it.
    at: usize,
    holds: bool,
    /// If it compares a counter with a bound: the counter, and whether that rises.
    counter: Option<(Var, bool)>,
}

impl<'a> Sprint<'a> {
    /// `None` if it would not pay, which is if no counter is tested.
    pub fn of(body: &'a [Step]) -> Option<Self> {
        let mut sprint = Self { body, demands: Vec::new() };
        for (at, step) in body.iter().enumerate() {
            match *step {
                Step::Compute { .. } => {}
                Step::Branch { condition, when, .. } => sprint.demand(condition, !when, at)?,
                Step::Assert { condition, .. } => sprint.demand(condition, true, at)?,
                _ => return None,
            }
        }
        sprint.demands.iter().any(|demand| demand.counter.is_some()).then_some(sprint)
    }

    /// Takes apart a condition that the step at `used` reads. It must come from the same turn.
    fn demand(&mut self, condition: Value, holds: bool, used: usize) -> Option<()> {
        let var = condition.var()?;
        let at = self.body[..used].iter().rposition(|step| step.writes().contains(&var))?;
        let Step::Compute { op, operands, .. } = &self.body[at] else { return None };
        let counter = match (op, holds, &operands[..]) {
            (Op::Not, _, &[a]) => return self.demand(a, !holds, at),
            (Op::And, true, &[a, b]) | (Op::Or, false, &[a, b]) => {
                return self.demand(a, holds, at).and(self.demand(b, holds, at));
            }
            (Op::Lt | Op::Le, _, &[a, b]) => self.counter(a, b).or(self.counter(b, a)),
            _ => None,
        };
        self.demands.push(Demand { at, holds, counter });
        Some(())
    }

    /// `value`, if each turn only adds a constant to it and leaves `bound` alone.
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
        let is_short = (-LONGEST_STRIDE..LONGEST_STRIDE).contains(&stride);
        (is_fixed && is_short).then_some((counter, stride > 0))
    }

    /// Sprints for as long as the loop stays and the budget lasts, and ends with the variables as
    /// they were before the last sprint. A turn must have been taken already.
    pub fn write(&self, out: &mut Emitter, turns: u32, cost: u32) {
        let (unique, stays) = (out.unique(), out.temporary(Type::Bool));
        label!(out.text, "SPRINT{unique}");
        ptx!(out.text, ".pragma \"nounroll\"");
        let written = self.body.iter().flat_map(Step::writes);
        let saved: Vec<_> = written.map(|&var| (var, out.copy_of(out.register(var)))).collect();
        out.charge(turns * cost);
        ptx!(out.text, "setp.gt.s32 {stays}, %ticks, 0");

        for turn in 0..turns {
            let is_due = |it: &&Demand| it.counter.is_none() || turn == 0 || turn == turns - 1;
            for (at, step) in self.body.iter().enumerate() {
                let &Step::Compute { result, .. } = step else { continue };
                out.step(step);
                for demand in self.demands.iter().filter(is_due).filter(|it| it.at == at) {
                    let (not, condition) =
                        (if demand.holds { "" } else { "!" }, out.register(result));
                    ptx!(out.text, "and.pred {stays}, {stays}, {not}{condition}");
                }
            }
        }
        for &(var, before) in &saved {
            let mut counters = self.demands.iter().filter_map(|demand| demand.counter);
            if let Some((_, rises)) = counters.find(|&(counter, _)| counter == var) {
                let (test, now) = (if rises { "gt" } else { "lt" }, out.register(var));
                ptx!(out.text, "setp.{test}.{} %test, {now}, {before}", typed(var.ty));
                ptx!(out.text, "and.pred {stays}, {stays}, %test");
            }
        }
        ptx!(out.text, "@{stays} bra SPRINT{unique}");
        for (var, before) in saved {
            ptx!(out.text, "mov.{} {}, {before}", typed(var.ty), out.register(var));
        }
    }
}

fn signed(Scalar { ty, bits }: Scalar) -> i64 {
    if ty.is_wide() { bits as i64 } else { (bits as i32).into() }
}
