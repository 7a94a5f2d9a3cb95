//! Instruction selection for branches and loops.

use gpuvm_asm::plan::{Label, Step, Value, Var};
use gpuvm_kernel::encoding::statement::*;
use gpuvm_kernel::{Op, Scalar};

use super::Selector;
use crate::backend::interp::machine_ir::{B, LinkSymbol, MachineInstr, VReg, instr};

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

impl Selector<'_> {
    /// If step `at` is control flow, selects its instructions and returns the next step's position.
    pub(super) fn control(&mut self, at: usize) -> Option<usize> {
        let routine = self.analysis.routine;
        if routine.labels.is_empty() {
            return None;
        }
        let liveness = &self.analysis.liveness;
        let is_direct = self.analysis.uniformity.is_direct(at);
        // Where to skip to if no item is active. With `None`, control falls through.
        let idle = Some(liveness.when_idle(at)).filter(|&to| to != at + 1).map(|to| to as u32);
        match (&routine.steps[at], routine.steps.get(at + 1)) {
            (Step::Head(..), _) => self.head(at),
            (&Step::Repeat(head), _) => self.repeat(instr(REPEAT, [0, 0]), head),
            (Step::Label(_), _) if is_direct => self.mark(at),
            (Step::Label(label), _) => {
                self.mark(at);
                self.wait(instr(LABEL, [0, 0]), *label, idle);
            }
            (&Step::Jump(to), _) if is_direct => self.jump(instr(GOTO, []), to),
            (Step::Jump(to), _) => self.wait(instr(JUMP, [0, 0]), *to, idle),
            (&Step::Branch { condition, when, to }, _) if is_direct => {
                let branch = self.on(condition, instr(GOTO_IF, [0, 0]).flagged(when), &[]);
                self.jump(branch, to);
            }
            (&Step::Branch { condition, when, to }, Some(&Step::Repeat(head))) => {
                let branch = self.on(condition, instr(BRANCH_REPEAT, [0, 0]).flagged(when), &[]);
                let branch = self.with_symbol(branch, B, LinkSymbol::Label(to.0));
                self.repeat(branch, head);
                return Some(at + 2);
            }
            (&Step::Branch { condition, when, to }, _) => {
                let branch = self.on(condition, instr(BRANCH, [0, 0]).flagged(when), &[]);
                self.wait(branch, to, idle);
            }
            _ => {
                let Latch { counter, end, is_inclusive, head } = self.latch(at)?;
                let count = instr(COUNT, [0, 0]).flagged(is_inclusive);
                let count = self.on(counter.into(), count, &[end]);
                self.repeat(count, head);
                self.held = None;
                return Some(at + LATCH_STEPS);
            }
        }
        Some(at + 1)
    }

    /// A loop with a [`Latch`] is entered with its counter in the accumulator, and stores that.
    fn head(&mut self, at: usize) {
        let repeat = self.analysis.liveness.repeat_of(at);
        let latch = (repeat + 1).checked_sub(LATCH_STEPS).and_then(|at| self.latch(at));
        if let Some(Latch { counter, .. }) = latch {
            let enter = self.on(counter.into(), instr(KEEP, []), &[]);
            self.push(enter);
            self.mark(at);
            self.produce(instr(KEEP, []), VReg::of(counter), false);
        } else {
            self.mark(at);
        }
        self.open_loops += 1;
    }

    /// Appends an instruction that makes items wait at `label`, or wakes them there. If no item is
    /// then active, it jumps to `idle`.
    fn wait(&mut self, instr: MachineInstr, label: Label, idle: Option<u32>) {
        let instr = self.with_symbol(instr, B, LinkSymbol::Label(label.0));
        self.push(MachineInstr { jump: idle, ..instr });
    }

    fn repeat(&mut self, instr: MachineInstr, head: Label) {
        self.jump(instr, head);
        self.open_loops -= 1;
    }

    fn jump(&mut self, instr: MachineInstr, to: Label) {
        let to = self.analysis.routine.labels[&to];
        self.push(MachineInstr { jump: Some(to as u32), ..instr });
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
