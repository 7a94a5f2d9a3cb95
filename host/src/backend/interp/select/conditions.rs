//! Finds the conditions that a branch can test directly, so that no `bool` is made for them.
//!
//! ```text
//! c = lt v, 50; d = lt k, n; e = and c, d; branch unless e   =>   test v < 50; test k < n, branch
//! ```
//!
//! Each test is made at the step that would have made or read its `bool`, so it needs its operands
//! no longer than that step does.

use gpuvm_asm::plan::{Routine, Step, Value};
use gpuvm_kernel::Op;
use gpuvm_kernel::encoding::statement::TEST;
use gpuvm_kernel::encoding::{HandlerForm, comparing_test, handled_as};
use rustc_hash::FxHashMap;

use super::Selector;
use crate::backend::interp::machine_ir::{Comparison, MachineInstr, instr};

/// The most steps before a branch that are searched.
const REACH: usize = 32;

#[derive(Default)]
pub struct Conditions {
    /// The steps that become tests, each with the truth for which it marks an item.
    tests: FxHashMap<usize, bool>,
    /// The branches whose conditions those are, with the same truth.
    branches: FxHashMap<usize, bool>,
    /// Whether each variable is made by one of the `tests`.
    is_tested: Vec<bool>,
}

impl Conditions {
    pub fn of(routine: &Routine) -> Self {
        let mut found = Self::default();
        if routine.labels.is_empty() {
            return found;
        }
        let mut mentions = vec![0u32; routine.types.len()];
        let writes = routine.steps.iter().flat_map(Step::writes).chain(&routine.params).copied();
        routine.reads().chain(writes).for_each(|it| mentions[it.index as usize] += 1);
        found.is_tested = vec![false; mentions.len()];

        for (at, step) in routine.steps.iter().enumerate() {
            let &Step::Branch { condition, when, .. } = step else { continue };
            let first = at.saturating_sub(REACH).max(routine.prelude.min(at));
            let (mut wanted, mut marks) = (vec![condition], None);
            for before in (first..at).rev().take_while(|&it| is_plain(&routine.steps[it])) {
                let Step::Compute { op, result, ref operands } = routine.steps[before] else {
                    continue;
                };
                if !wanted.contains(&result.into()) || mentions[result.index as usize] != 2 {
                    continue;
                }
                // One false term decides an `and`, and one true term an `or`.
                let truth = match op {
                    Op::And | Op::Or if marks.is_none_or(|marks| marks == (op == Op::Or)) => {
                        wanted.extend(operands.iter().copied());
                        op == Op::Or
                    }
                    _ if comparison(op, operands).is_some() => marks.unwrap_or(when),
                    _ => continue,
                };
                marks = Some(truth);
                found.tests.insert(before, truth);
                found.is_tested[result.index as usize] = true;
            }
            found.branches.extend(marks.map(|marks| (at, marks)));
        }
        found
    }

    /// If earlier steps test the condition of the branch at `at`, the truth for which they mark.
    pub fn marks_of(&self, at: usize) -> Option<bool> {
        self.branches.get(&at).copied()
    }
}

/// Whether a step is no branch, label or call.
pub fn is_plain(step: &Step) -> bool {
    matches!(step, Step::Compute { .. } | Step::Read { .. } | Step::Check { .. })
}

/// A comparison as one that has a test: its operation and operands, and whether it is the opposite.
fn comparison(op: Op, operands: &[Value]) -> Option<(Op, [Value; 2], bool)> {
    let &[a, b] = operands else { return None };
    let (op, operands, is_opposite) = match op {
        Op::Ne => (Op::Eq, [a, b], true),
        Op::Le if a.ty().is_integer() => (Op::Lt, [b, a], true),
        _ => (op, [a, b], false),
    };
    // Only the lowest bit of a `bool` counts.
    let is_number = a.ty().is_integer() || a.ty().is_float();
    let test = comparing_test(op, handled_as(op, a.ty()), HandlerForm::Word);
    test.filter(|_| is_number).map(|_| (op, operands, is_opposite))
}

impl Selector<'_> {
    /// If step `at` is part of a branch's condition, selects its tests and returns true.
    pub(super) fn test(&mut self, at: usize) -> bool {
        let (Some(&truth), Step::Compute { op, operands, .. }) =
            (self.conditions.tests.get(&at), &self.analysis.routine.steps[at])
        else {
            return false;
        };
        let Some((op, pair, is_opposite)) = comparison(*op, operands) else {
            for &term in operands.iter() {
                if !term.var().is_some_and(|var| self.conditions.is_tested[var.index as usize]) {
                    self.test_value(term, truth);
                }
            }
            return true;
        };
        let own = self.accumulator_among(&pair);
        let ty = handled_as(op, pair[0].ty());
        let comparison = Some(Comparison { op, ty, is_b_first: own == 1 && !op.commutes() });
        let test = MachineInstr { comparison, ..instr(TEST, []).flagged(truth != is_opposite) };
        let test = self.on(pair[own], test, &[pair[1 - own]]);
        if let Some(b) = test.reads[1] {
            self.selected.use_info[b.index()].needs_memory = true;
        }
        self.push(test);
        true
    }

    /// Marks the items whose `condition` is `truth`.
    pub(super) fn test_value(&mut self, condition: Value, truth: bool) {
        let test = self.on(condition, instr(TEST, []).flagged(truth), &[]);
        self.push(test);
    }
}
