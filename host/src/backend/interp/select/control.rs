//! Instruction selection for branches and loops.

use gpuvm_asm::plan::{Label, Step, Value, Var};
use gpuvm_kernel::encoding::statement::*;
use gpuvm_kernel::encoding::{BitField, Instruction};
use gpuvm_kernel::{Op, Scalar};

use super::Selector;
use super::conditions::is_plain;
use crate::backend::interp::machine_ir::{C, LinkSymbol, MachineInstr, VReg, instr};

/// The increment, test and back edge of a `for` loop that all items leave together. They become one
/// `COUNT` instruction.
struct Latch {
    counter: Var,
    end: Value,
    is_inclusive: bool,
    head: Label,
}

/// An addition and a comparison, a branch and a repeat.
const LATCH_STEPS: usize = 4;

/// The most steps of a loop's test that are worth repeating at its end.
const SHORT_TEST: usize = 24;

pub struct OpenLoop {
    /// For a loop that starts with a short test, the position of the branch that leaves it. The
    /// test is repeated at the loop's end, where one instruction both leaves and goes back.
    exit: Option<usize>,
}

impl Selector<'_> {
    /// If step `at` is control flow, selects its instructions and returns the next step's position.
    pub(super) fn control(&mut self, at: usize) -> Option<usize> {
        let routine = self.analysis.routine;
        if routine.labels.is_empty() {
            return None;
        }
        let is_direct = self.analysis.uniformity.is_direct(at);
        // Where to skip to if no item is active.
        let idle = self.analysis.liveness.when_idle(at);
        let exit = self.open_loops.last().and_then(|open| open.exit);
        match (&routine.steps[at], routine.steps.get(at + 1)) {
            (Step::Head(..), _) => self.head(at),
            (Step::Repeat(head), _) => {
                let head = routine.labels[head];
                if let Some(exit) = exit {
                    self.steps(head + 1..exit);
                    self.branch(exit, exit);
                } else {
                    self.jump(instr(BRANCH, [0, 0]).with(BitField::BRANCHES), head);
                }
                self.open_loops.pop();
            }
            (Step::Label(_), _) if is_direct => self.mark(at),
            (&Step::Label(label), _) => {
                self.mark(at);
                let wake = self.with_symbol(instr(LABEL, []), C, LinkSymbol::Label(label.0));
                self.jump_if_idle(wake, at);
            }
            (Step::Jump(to), _) if is_direct => self.jump(instr(GOTO, []), routine.labels[to]),
            (Step::Jump(to), _) => {
                let all = instr(BRANCH, []).with(BitField::BRANCHES).with(BitField::INVERTS);
                let all = self.with_symbol(all, C, LinkSymbol::Label(to.0));
                self.jump_if_idle(all, at);
            }
            (Step::Branch { to, .. }, Some(Step::Repeat(head)))
                if exit.is_none() && (!is_direct || routine.labels[to] == at + 2) =>
            {
                self.branch(at, routine.labels[head]);
                self.open_loops.pop();
                return Some(at + 2);
            }
            (Step::Branch { to, .. }, _) => {
                self.branch(at, if is_direct { routine.labels[to] } else { idle });
                if exit == Some(at) {
                    self.mark(at);
                }
            }
            _ => {
                let Latch { counter, end, is_inclusive, head } = self.latch(at)?;
                let count = instr(COUNT, [0, 0]).flagged(is_inclusive);
                self.held = None;
                let count = self.on(counter.into(), count, &[end]);
                self.jump(count, routine.labels[&head]);
                self.open_loops.pop();
                self.held = None;
                return Some(at + LATCH_STEPS);
            }
        }
        Some(at + 1)
    }

    /// A loop with a [`Latch`] is entered with its counter in the accumulator, and stores that.
    fn head(&mut self, at: usize) {
        let (routine, repeat) = (self.analysis.routine, self.analysis.liveness.repeat_of(at));
        let latch = (repeat + 1).checked_sub(LATCH_STEPS).and_then(|at| self.latch(at));
        let mut exit = None;
        if let Some(Latch { counter, .. }) = latch {
            let enter = self.on(counter.into(), instr(KEEP, []), &[]);
            self.push(enter);
            self.mark(at);
            let keep = MachineInstr { is_counter_store: true, ..instr(KEEP, []) };
            self.produce(keep, VReg::of(counter), false);
        } else if let Some(branch) =
            (at + 1..repeat - 1).take(SHORT_TEST).find(|&it| !is_plain(&routine.steps[it]))
            && let Step::Branch { to, .. } = routine.steps[branch]
            && routine.labels[&to] == repeat + 1
        {
            exit = Some(branch);
        } else {
            self.mark(at);
        }
        self.open_loops.push(OpenLoop { exit });
    }

    /// Selects the branch at step `at`, with a jump to the step `target`.
    fn branch(&mut self, at: usize, target: usize) {
        let Step::Branch { condition, when, to } = self.analysis.routine.steps[at] else {
            unreachable!("it is a branch");
        };
        let marks = self.conditions.marks_of(at).unwrap_or_else(|| {
            self.test_value(condition, when);
            when
        });
        // The last test can branch too, if nothing has come after it.
        let is_test = |last: &mut MachineInstr| last.instruction.get(BitField::HANDLER) == TEST;
        let last = self.selected.instrs.pop_if(is_test);
        self.is_at_target |= last.is_some_and(|last| last.is_target);
        let mut branch = last.unwrap_or(instr(BRANCH, [])).with(BitField::BRANCHES);
        if marks != when {
            branch = branch.with(BitField::INVERTS);
        }
        let is_direct = self.analysis.uniformity.is_direct(at);
        branch = match is_direct {
            true => MachineInstr { c: Some(Instruction::default()), ..branch },
            false => self.with_symbol(branch, C, LinkSymbol::Label(to.0)),
        };
        if target == at + 1 && !is_direct { self.push(branch) } else { self.jump(branch, target) }
    }

    /// Appends an instruction for step `at`, which skips ahead if it leaves no item active.
    fn jump_if_idle(&mut self, instr: MachineInstr, at: usize) {
        let idle = self.analysis.liveness.when_idle(at);
        if idle == at + 1 { self.push(instr) } else { self.jump(instr, idle) }
    }

    fn jump(&mut self, instr: MachineInstr, step: usize) {
        self.push(MachineInstr { jump: Some(step as u32), ..instr });
    }

    /// The latch that starts at step `at`, if there is one.
    fn latch(&self, at: usize) -> Option<Latch> {
        let routine = self.analysis.routine;
        let [
            first,
            second,
            Step::Branch { condition, when: false, to },
            Step::Repeat(head),
            Step::Label(exit),
            ..,
        ] = &routine.steps[at..]
        else {
            return None;
        };
        let is_inclusive = matches!(first, Step::Compute { op: Op::Lt, .. });
        let (
            &Step::Compute { op: Op::Add, result: counter, operands: ref sum },
            &Step::Compute { op: Op::Lt, result: test, operands: ref compared },
        ) = (if is_inclusive { (second, first) } else { (first, second) })
        else {
            return None;
        };
        // Only a `for` has bounds, and so starts with its counter inside them.
        let is_counted = matches!(routine.steps[routine.labels[head]], Step::Head(_, Some(_)))
            && counter.ty.is_integer()
            && !counter.ty.is_wide()
            && sum[..] == [counter.into(), Scalar::from_integer(counter.ty, 1).into()]
            && (compared[0], *condition, to) == (counter.into(), test.into(), exit)
            && self.analysis.uniformity.is_direct(at + 2);
        is_counted.then_some(Latch { counter, end: compared[1], is_inclusive, head: *head })
    }
}
