//! Chooses the interpreter's instructions for a stage's steps, before any variable has a slot.
//!
//! It follows what the accumulator holds. A variable that is only ever read from there needs no
//! slot at all, which is most of them once the optimiser has put each use right after its result.

use std::ops::Range;

use gpuvm_asm::plan::{Code, Liveness, Place, Plan, Stage, Step, Value, Var};
use gpuvm_asm::program::ArrayId;
use gpuvm_kernel::stream::{Form, Instruction, flag, handled_as, handler, statement::*};
use gpuvm_kernel::{Element, Op, Type};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::gpu::launch::{Argument, Arguments};

/// Something that has a slot, if it needs one.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Home {
    /// A variable of a routine.
    Var(usize, Var),
    /// Where a routine keeps the place to return to.
    Link(usize),
}

/// A place in the code: a routine, and the position of a step in it.
pub type Point = (usize, usize);

/// An instruction whose slots and jump are still to be filled in.
#[derive(Clone, Copy, Default)]
pub struct Choice {
    pub instruction: Instruction,
    /// What is loaded, then `b`, then `c`.
    pub reads: [Option<Home>; 3],
    pub store: Option<Home>,
    pub is_masked: bool,
    pub jump: Option<Point>,
}

pub struct Selection {
    /// The entry routine comes first.
    pub choices: Vec<Choice>,
    /// The first choice of each point that is jumped to.
    pub points: FxHashMap<Point, usize>,
    /// The first choice that hands in a total.
    pub totals: usize,
    pub in_slots: FxHashSet<Home>,
    pub arguments: Arguments,
    /// The rows of the reductions' stacks and of the private arrays.
    pub rows: u32,
}

/// The position that stands for a routine's very start, before its first step.
const START: usize = usize::MAX;

pub fn select(plan: &Plan, stage: &Stage, liveness: &[Liveness]) -> Selection {
    let (private, private_rows) = plan.private_layout(&stage.code);
    let stack_rows = stage.reductions.len() as u32;
    let selection = Selection {
        choices: Vec::new(),
        points: FxHashMap::default(),
        totals: 0,
        in_slots: FxHashSet::default(),
        arguments: Arguments::default(),
        rows: private_rows + stack_rows,
    };
    let entry = stage.code.routines.len() - 1;
    let mut selector =
        Selector { plan, code: &stage.code, private, selection, routine: entry, held: None };
    selector.entry(stage, &liveness[entry], private_rows);
    (0..entry).for_each(|routine| selector.callee(routine, &liveness[routine]));
    selector.selection
}

struct Selector<'a> {
    plan: &'a Plan,
    code: &'a Code,
    private: FxHashMap<ArrayId, Range<u32>>,
    selection: Selection,
    /// Whose variables values name.
    routine: usize,
    /// What the accumulator holds.
    held: Option<Home>,
}

fn choice(handler: u32, b: u32, c: u32) -> Choice {
    Choice { instruction: Instruction { handler, flags: 0, b, c }, ..Choice::default() }
}

fn operation(op: Op, ty: Type, form: Form) -> u32 {
    handler(op, handled_as(op, ty), form)
}

impl Selector<'_> {
    fn entry(&mut self, stage: &Stage, liveness: &Liveness, first_stack_row: u32) {
        let entry = self.code.entry();
        for (axis, &counter) in (0..).zip(&entry.params) {
            let upper_half = if counter.ty.is_wide() { u32::MAX } else { 0 };
            self.produce(choice(COUNTER, axis, upper_half), self.home(counter), false);
        }
        self.steps(liveness);

        self.selection.totals = self.selection.choices.len();
        for (index, (reduction, &total)) in stage.reductions.iter().zip(&entry.results).enumerate()
        {
            let pad = self.on(total, choice(PAD, 0, 0), &[reduction.identity.into()]);
            let [partials, _] =
                [Argument::Partials(index), Argument::Levels(index)].map(|a| self.argument(a));
            let reduce = operation(reduction.with, total.ty(), Form::Total);
            let reduce = choice(reduce, partials, first_stack_row + index as u32);
            self.selection.choices.extend([pad, reduce, choice(PARTIALS, partials, 0)]);
            self.held = None;
        }
        self.push(choice(END, 0, 0));
    }

    fn callee(&mut self, routine: usize, liveness: &Liveness) {
        self.routine = routine;
        self.mark(START);
        let link = Home::Link(routine);
        self.produce(choice(KEEP, 0, 0), link, false);
        self.steps(liveness);
        let load = self.fetch(link);
        self.push(Choice { reads: [load, None, None], ..choice(RETURN, 0, 0) });
    }

    fn steps(&mut self, liveness: &Liveness) {
        let (routine, steps) = (self.routine, &self.code.routines[self.routine].steps);
        let mut heads = FxHashMap::default();
        let mut at = 0;
        while let Some(step) = steps.get(at) {
            // A jump that is left out goes to the next instruction.
            let idle = Some((routine, liveness.when_idle(at))).filter(|&(_, to)| to != at + 1);
            let is_masked = |var: Var| liveness.needs_mask(at, var);
            match *step {
                Step::Head(label, _) => {
                    heads.insert(label, (routine, at));
                    self.mark(at);
                }
                Step::Repeat(head) => {
                    self.push(Choice { jump: Some(heads[&head]), ..choice(REPEAT, 0, 0) })
                }
                Step::Jump(to) => self.push(Choice { jump: idle, ..choice(JUMP, to.0, 0) }),
                Step::Label(label) => {
                    self.mark(at);
                    self.push(Choice { jump: idle, ..choice(LABEL, label.0, 0) });
                }
                Step::Branch { condition, when, to } => {
                    let (handler, jump) = match steps.get(at + 1) {
                        Some(Step::Repeat(head)) => (BRANCH_REPEAT, Some(heads[head])),
                        _ => (BRANCH, idle),
                    };
                    at += usize::from(handler == BRANCH_REPEAT);
                    let mut branch = self.on(condition, choice(handler, to.0, 0), &[]);
                    branch.instruction.flags |= if when { flag::WHEN_TRUE } else { 0 };
                    self.push(Choice { jump, ..branch });
                }
                Step::Call(ref call) => {
                    let callee = &self.code.routines[call.routine];
                    for (&argument, &param) in call.arguments.iter().zip(&callee.params) {
                        self.compute(Op::Mov, &[argument], Home::Var(call.routine, param), false);
                    }
                    self.push(Choice { jump: Some((call.routine, START)), ..choice(CALL, 0, 0) });
                    (self.routine, self.held) = (call.routine, None);
                    for (&value, &result) in callee.results.iter().zip(&call.results) {
                        self.compute(
                            Op::Mov,
                            &[value],
                            Home::Var(routine, result),
                            is_masked(result),
                        );
                    }
                    self.routine = routine;
                }
                Step::Compute { op, result, ref operands } => {
                    self.compute(op, operands, self.home(result), is_masked(result));
                }
                _ => {
                    let choice = self.statement(step);
                    match step.writes() {
                        &[result] => self.produce(choice, self.home(result), is_masked(result)),
                        _ => self.push(choice),
                    }
                }
            }
            at += 1;
        }
    }

    fn compute(&mut self, op: Op, operands: &[Value], result: Home, is_masked: bool) {
        if let (Op::Mov, &[value]) = (op, operands) {
            let copy = match value {
                Value::Var(_) => self.on(value, choice(KEEP, 0, 0), &[]),
                _ => self.with_operands(choice(SPLAT, 0, 0), &[value]),
            };
            return self.produce(copy, result, is_masked);
        }
        let ty = operands[operands.len() - 1].ty();
        let signature = op.signature(handled_as(op, ty)).expect("the verifier checks types");
        let is_held =
            |value: &Value| value.var().is_some_and(|var| self.held == Some(self.home(var)));
        let own = operands.iter().position(is_held);
        let own =
            own.or_else(|| operands.iter().position(|value| value.var().is_some())).unwrap_or(0);
        let mut others = operands.to_vec();
        let value = others.remove(own);
        let place = if own == 1 && op.commutes() { 0 } else { own };

        let form = match (place, others.first().map(|other| other.var())) {
            _ if op == Op::Mul && others == [value] => Form::Twice,
            _ if Form::General.suits(op, signature) => Form::General,
            (0, Some(Some(_))) => Form::Slot,
            (0, _) => Form::Scalar,
            (_, Some(Some(_))) => Form::SlotFirst,
            _ => Form::ScalarFirst,
        };
        let others = if form == Form::Twice { &[][..] } else { &others };
        let mut choice = self.on(value, choice(operation(op, ty, form), 0, 0), others);
        choice.instruction.flags |= [0, flag::SECOND, flag::THIRD][place];
        self.produce(choice, result, is_masked);
    }

    fn statement(&mut self, step: &Step) -> Choice {
        match *step {
            Step::Read { place, .. } => {
                let read = self.access(place, READ_PRIVATE, |element| match element {
                    Element::I8 => READ_I8,
                    Element::I16 => READ_I16,
                    _ => [READ_U8, READ_U16, READ_32, READ_64][element.size().ilog2() as usize],
                });
                self.on(place.position, read, &[])
            }
            Step::Write { place, value } => {
                let write = self.access(place, WRITE_PRIVATE, |element| {
                    [WRITE_8, WRITE_16, WRITE_32, WRITE_64][element.size().ilog2() as usize]
                });
                self.on(value, write, &[place.position])
            }
            Step::Update { with, place, value, .. } => {
                let array = self.argument(Argument::Array(place.array, 0));
                self.on(
                    value,
                    choice(operation(with, value.ty(), Form::Atomic), 0, array),
                    &[place.position],
                )
            }
            Step::Clear(array) => {
                choice(CLEAR, self.private[&array].len() as u32, self.private[&array].start)
            }
            Step::Check { index, size, site } => self.on(index, choice(CHECK, 0, site), &[size]),
            Step::Assert { condition, value, site } => {
                self.on(condition, choice(ASSERT, 0, site), &[value])
            }
            _ => unreachable!("{step:?} is no statement of a stage"),
        }
    }

    fn access(&mut self, place: Place, private: u32, shared: impl Fn(Element) -> u32) -> Choice {
        if let Some(rows) = self.private.get(&place.array) {
            return choice(private, 0, rows.start + place.offset);
        }
        let element = self.plan.array(place.array).element;
        let bytes = u64::from(place.offset) * element.size() as u64;
        choice(shared(element), 0, self.argument(Argument::Array(place.array, bytes)))
    }

    /// `choice`, with `value` in the accumulator and `others` as `b` and `c`.
    fn on(&mut self, value: Value, mut choice: Choice, others: &[Value]) -> Choice {
        match value.var() {
            Some(var) => choice.reads[0] = self.fetch(self.home(var)),
            None => {
                let splat = self.with_operands(self::choice(SPLAT, 0, 0), &[value]);
                self.push(splat);
                self.held = None;
            }
        }
        self.with_operands(choice, others)
    }

    /// Notes that the accumulator will hold `home`, and gives what must be loaded for that.
    fn fetch(&mut self, home: Home) -> Option<Home> {
        let load = (self.held.replace(home) != Some(home)).then_some(home);
        self.selection.in_slots.extend(load);
        load
    }

    fn with_operands(&mut self, mut choice: Choice, values: &[Value]) -> Choice {
        let Instruction { flags, b, c, .. } = &mut choice.instruction;
        let fields = [(b, flag::B_SLOT, flag::B_ARGUMENT), (c, flag::C_SLOT, flag::C_ARGUMENT)];
        for ((&value, read), (field, is_slot, is_argument)) in
            values.iter().zip(&mut choice.reads[1..]).zip(fields)
        {
            let (word, flag) = match value {
                Value::Var(var) => {
                    *read = Some(self.home(var));
                    self.selection.in_slots.extend(*read);
                    (0, is_slot)
                }
                Value::Const(constant) => match u32::try_from(constant.bits) {
                    Ok(word) => (word, 0),
                    Err(_) => (self.argument(Argument::Constant(constant.bits)), is_argument),
                },
                Value::Uniform(index, _) => (self.argument(Argument::Uniform(index)), is_argument),
            };
            *field = word;
            *flags |= flag;
        }
        choice
    }

    fn produce(&mut self, choice: Choice, result: Home, is_masked: bool) {
        self.push(Choice { store: Some(result), is_masked, ..choice });
        self.held = Some(result);
    }

    /// Jumps come here, with anything in the accumulator.
    fn mark(&mut self, step: usize) {
        self.selection.points.insert((self.routine, step), self.selection.choices.len());
        self.held = None;
    }

    fn push(&mut self, choice: Choice) {
        self.selection.choices.push(choice);
    }

    fn argument(&mut self, argument: Argument) -> u32 {
        self.selection.arguments.number(argument)
    }

    fn home(&self, var: Var) -> Home {
        Home::Var(self.routine, var)
    }
}
