//! Turns blocks into labels and branches, and charges fuel where a loop's body is entered.

use gpuvm_kernel::{Op, Scalar, Type};

use super::flatten::Flattener;
use crate::plan::{Fault, Label, Range, Step, Value, Var};
use crate::program::{CounterRange, Function, Instr, Reg, source};

/// An open block. Its labels are made when a branch first needs them.
pub(super) struct ControlScope {
    kind: ScopeKind,
    end: Option<Label>,
}

enum ScopeKind {
    Routine,
    Block,
    If,
    Loop {
        head: Label,
        next_iteration: Option<Label>,
        counter: Option<(Var, Range)>,
        /// What a trap names the iteration by, if the loop is top-level code of the script's own.
        iteration: Option<Var>,
    },
}

fn may_trap(step: &Step) -> bool {
    use Step::*;
    matches!(step, Check { .. } | Assert { .. } | Call(_) | Invoke(_) | Command(_))
}

impl Flattener<'_, '_> {
    pub fn open_routine(&mut self) {
        self.scopes.push(ControlScope { kind: ScopeKind::Routine, end: None });
    }

    /// Declares a variable for each result, for every `return` to assign, unless the only way out
    /// is the last instruction. [Charging for a call](Self::charge_for_call) adds another.
    pub fn declare_results(&mut self, function: &Function) {
        let early = function.code.split_last().map_or(&[][..], |(_, early)| early);
        if self.pays_for_calls() || early.iter().any(|instr| instr.op == Op::Return) {
            for &ty in &function.results {
                let result = self.compute(Op::Mov, [Scalar::zero(ty).into()]);
                self.routine.results.push(result);
            }
        }
    }

    pub fn initialise_fuel(&mut self) {
        self.fuel = self.shared.fuel.and_then(|fuel| self.compute(Op::Mov, [fuel.into()]).var());
    }

    /// Handles `instr` if it steers control, and says whether it does.
    pub fn control(&mut self, instr: &Instr, code: &mut std::slice::Iter<Instr>) -> bool {
        match instr.op {
            Op::If => {
                let condition = self.value(instr.operands[0]);
                if let [exit, end, ..] = code.as_slice()
                    && matches!(exit.op, Op::Break | Op::Continue | Op::Leave)
                    && end.op == Op::End
                {
                    let to = self.destination(exit.op);
                    self.push(Step::Branch { condition, when: true, to });
                    code.nth(1);
                } else {
                    let to = self.new_label();
                    self.push(Step::Branch { condition, when: false, to });
                    self.scopes.push(ControlScope { kind: ScopeKind::If, end: Some(to) });
                }
            }
            Op::Else => {
                let end = self.new_label();
                self.push(Step::Jump(end));
                self.close_scope();
                self.scopes.push(ControlScope { kind: ScopeKind::If, end: Some(end) });
            }
            Op::Block => self.scopes.push(ControlScope { kind: ScopeKind::Block, end: None }),
            Op::Loop => {
                // One that lowering has made says about how often it repeats, and is sure to end.
                let guess = instr.operands.first().map(|&count| self.value(count));
                self.open_loop(guess.map(|count| [Scalar::new(0).into(), count]), None, None);
            }
            Op::While => {
                let condition = self.value(instr.operands[0]);
                if condition != Scalar::new(true).into() {
                    let to = self.destination(Op::Break);
                    self.push(Step::Branch { condition, when: false, to });
                }
                self.charge_fuel();
            }
            Op::For => self.open_for(instr),
            Op::End => self.close_scope(),
            Op::Break | Op::Continue | Op::Leave => {
                let to = self.destination(instr.op);
                self.push(Step::Jump(to));
            }
            Op::Return => self.leave_routine(instr, code.len() == 0),
            _ => return false,
        }
        true
    }

    pub fn close_scope(&mut self) {
        let ControlScope { kind, end } = self.scopes.pop().expect("the verifier matches blocks");
        if let ScopeKind::Loop { head, next_iteration, counter, iteration } = kind {
            next_iteration.into_iter().for_each(|label| self.push(Step::Label(label)));
            let steps = self.routine.labels[&head]..self.routine.steps.len();
            if let Some(iteration) = iteration
                && self.routine.steps[steps.clone()].iter().any(may_trap)
            {
                self.routine.loops.push((steps, iteration));
                if counter.is_none() {
                    self.assign(iteration, Op::Add, [iteration.into(), Scalar::new(1i64).into()]);
                }
            }
            if let Some(((counter, range), to)) = counter.zip(end) {
                let condition = self.count(counter, range);
                self.push(Step::Branch { condition, when: false, to });
            }
            self.push(Step::Repeat(head));
        }
        end.into_iter().for_each(|label| self.push(Step::Label(label)));
    }

    pub fn new_label(&mut self) -> Label {
        self.builder.labels += 1;
        Label(self.builder.labels)
    }

    /// Opens a `for`. Its test stands before the loop and again at its end, so that an iteration
    /// takes one branch.
    fn open_for(&mut self, instr: &Instr) {
        let mut range = self.range(CounterRange::of(&instr.operands));
        range.end = self.snapshot(instr.operands[1]);
        let counter = self.variable(instr.results[0]);
        self.assign(counter, Op::Mov, [range.start]);
        let test = if range.is_inclusive { Op::Le } else { Op::Lt };
        let condition = self.compute(test, [counter.into(), range.end]);
        let to = self.new_label();
        self.push(Step::Branch { condition, when: false, to });
        self.open_loop(Some([range.start, range.end]), Some((counter, range)), Some(to));
        self.charge_fuel();
    }

    fn open_loop(
        &mut self,
        bounds: Option<[Value; 2]>,
        counter: Option<(Var, Range)>,
        end: Option<Label>,
    ) {
        let is_own = source::find(&self.shared.program.sources, self.line).is_none();
        let iteration = match counter {
            _ if self.builder.is_stage || !is_own => None,
            Some((counter, _)) => Some(counter),
            None => self.compute(Op::Mov, [Scalar::new(0i64).into()]).var(),
        };
        let head = self.new_label();
        self.push(Step::Head(head, bounds.map(Box::new)));
        self.scopes.push(ControlScope {
            kind: ScopeKind::Loop { head, next_iteration: None, counter, iteration },
            end,
        });
    }

    /// Advances a counter, and gives whether there is another iteration. An inclusive range may end
    /// at its type's greatest value, so it is tested before the counter can wrap.
    fn count(&mut self, counter: Var, range: Range) -> Value {
        let test = |this: &mut Self| this.compute(Op::Lt, [counter.into(), range.end]);
        let before = range.is_inclusive.then(|| test(self));
        self.assign(counter, Op::Add, [counter.into(), Scalar::from_integer(counter.ty, 1).into()]);
        before.unwrap_or_else(|| test(self))
    }

    /// Charges a unit of fuel for a call. The branch that this adds is never taken, since an item
    /// with no fuel has trapped. But an interpreter goes on after all its items have trapped, and
    /// only at a branch does it notice that, and skip the remaining calls.
    pub fn charge_for_call(&mut self) {
        let Some(fuel) = self.fuel else { return };
        let condition = self.compute(Op::Eq, [fuel.into(), Scalar::zero(fuel.ty).into()]);
        self.charge_fuel();
        let to = self.destination(Op::Return);
        self.push(Step::Branch { condition, when: true, to });
    }

    fn charge_fuel(&mut self) {
        let Some(fuel) = self.fuel else { return };
        let condition = self.compute(Op::Ne, [fuel.into(), Scalar::zero(fuel.ty).into()]);
        let site = self.site(Type::I32, Fault::OutOfFuel);
        self.push(Step::Assert { condition, value: Scalar::new(0).into(), site });
        self.assign(fuel, Op::Sub, [fuel.into(), Scalar::from_integer(fuel.ty, 1).into()]);
    }

    /// See [`Op::Refuel`].
    pub fn refuel(&mut self, units: i32, result: Reg) {
        let fuel = self.fuel.expect("only a run with fuel refuels");
        let number = |value: i128| Value::Const(Scalar::from_integer(fuel.ty, value));
        let before = self.compute(Op::Min, [fuel.into(), number(i32::MAX.into())]);
        let result = self.variable(result);
        self.assign(result, Op::ToI32, [before]);
        // The type is unsigned, so -2 is one short of its greatest value.
        let (clamp, limit) = if units > 0 { (Op::Min, -2) } else { (Op::Max, 1) };
        let clamped = self.compute(clamp, [fuel.into(), number(limit)]);
        self.assign(fuel, Op::Add, [clamped, number(units.into())]);
    }

    fn leave_routine(&mut self, instr: &Instr, is_last: bool) {
        let values = self.values(&instr.operands);
        if self.routine.results.is_empty() {
            self.routine.results = values;
        } else {
            for (index, value) in values.into_iter().enumerate() {
                let result = self.routine.results[index].var().expect("a declared result");
                self.assign(result, Op::Mov, [value]);
            }
        }
        if !is_last {
            let to = self.destination(Op::Return);
            self.push(Step::Jump(to));
        }
    }

    /// Where a `break`, `continue`, `leave` or `return` goes from here.
    fn destination(&mut self, exit: Op) -> Label {
        let label = self.scopes.iter_mut().rev().find_map(|scope| match (exit, &mut scope.kind) {
            (Op::Continue, ScopeKind::Loop { next_iteration, .. }) => Some(next_iteration),
            (Op::Break, ScopeKind::Loop { .. })
            | (Op::Leave, ScopeKind::Block)
            | (_, ScopeKind::Routine) => Some(&mut scope.end),
            _ => None,
        });
        *label.expect("a routine is always open").get_or_insert_with(|| {
            self.builder.labels += 1;
            Label(self.builder.labels)
        })
    }
}
