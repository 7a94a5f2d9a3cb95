//! Chooses the interpreter's instructions for a stage or a body, before any variable has a slot.
//!
//! It follows what the accumulator holds. A variable that is only ever read from there needs no
//! slot at all, which is most of them once each use stands right after its result.

use std::ops::Range;
use std::sync::Mutex;

use gpuvm_asm::plan::{Call, Invoke, Liveness, Part, Place, Stage, Step, Value, Var};
use gpuvm_asm::program::ArrayId;
use gpuvm_kernel::grid::MAX_AXES;
use gpuvm_kernel::stream::{Form, flag, handled_as, handler, statement::*};
use gpuvm_kernel::{Element, Op, Type};
use rustc_hash::FxHashMap;

use super::choice::{Choice, Home, Homes, Point, Selection, Site, choice};
use crate::gpu::launch::{Argument, Arguments};
use crate::lock;

/// The position that stands for a routine's very start, before its first step.
const START: usize = u32::MAX as usize;

pub struct Selector<'a> {
    part: Part<'a>,
    /// None for a body.
    stage: Option<&'a Stage>,
    liveness: &'a [Liveness],
    /// Bodies are chosen for on many threads, and seldom need an argument.
    arguments: &'a Mutex<Arguments>,
    private: FxHashMap<ArrayId, Range<u32>>,
    first_row: u32,
    selection: Selection,
    /// Whose variables values name.
    routine: usize,
    /// What the accumulator holds.
    held: Option<Home>,
}

fn operation(op: Op, ty: Type, form: Form) -> u32 {
    handler(op, handled_as(op, ty), form)
}

impl<'a> Selector<'a> {
    pub fn new(
        part: Part<'a>,
        liveness: &'a [Liveness],
        arguments: &'a Mutex<Arguments>,
        first_row: u32,
    ) -> Self {
        let ((private, private_rows), homes) =
            (part.module.private_layout(part.code), Homes::of(part.code));
        let selection = Selection {
            choices: Vec::with_capacity(part.code.traits.steps + 8),
            points: FxHashMap::default(),
            after_prelude: 0,
            ending: 0,
            needs_slot: vec![false; homes.count],
            sites: Vec::new(),
            end_row: first_row + private_rows,
            homes,
        };
        let routine = part.code.routines.len() - 1;
        Self {
            part,
            stage: None,
            liveness,
            arguments,
            private,
            first_row,
            selection,
            routine,
            held: None,
        }
    }

    /// Each reduction has `stacks` stacks, for tiles that lie side by side.
    pub fn stage(mut self, stage: &'a Stage, stacks: u32) -> Selection {
        self.stage = Some(stage);
        let entry = stage.code.entry();
        let flat = stage.flat_axis.filter(|_| entry.prelude > 0);
        self.counters(|axis| Some(axis) != flat);
        self.steps(0..entry.prelude);
        if flat.is_some() {
            (self.selection.after_prelude, self.held) = (self.selection.choices.len(), None);
        }
        self.counters(|axis| Some(axis) == flat);
        self.steps(entry.prelude..entry.steps.len());

        self.selection.ending = self.selection.choices.len();
        for (index, (reduction, &total)) in stage.reductions.iter().zip(&entry.results).enumerate()
        {
            let all =
                [Argument::Partials(index), Argument::Levels(index), Argument::Identity(index)];
            let partials = all.map(|argument| self.argument(argument))[0];
            let reduce = operation(reduction.with, total.ty(), Form::Total);
            let reduce = self.on(total, choice(reduce, [partials, self.selection.end_row]), &[]);
            self.selection.choices.extend([reduce, choice(PARTIALS, [partials])]);
            self.selection.end_row += stacks;
            self.held = None;
        }
        self.push(choice(END, []));
        self.callees()
    }

    pub fn body(mut self) -> Selection {
        let entry = self.part.code.entry();
        self.steps(0..entry.steps.len());
        let mut back = choice(GOTO, []);
        if let [others @ .., last] = &entry.results[..] {
            for (index, &result) in others.iter().enumerate() {
                self.compute(Op::Mov, &[result], self.selection.homes.result(index), false);
            }
            back = self.on(*last, back, &[]);
        }
        self.selection.ending = self.selection.choices.len();
        self.push(back);
        self.callees()
    }

    fn callees(mut self) -> Selection {
        for routine in 0..self.routine {
            self.routine = routine;
            self.mark(START);
            let link = self.selection.homes.link(routine);
            self.produce(choice(KEEP, []), link, false);
            self.steps(0..self.part.code.routines[routine].steps.len());
            let load = self.fetch(link);
            self.push(Choice { reads: [load, None, None], ..choice(RETURN, []) });
        }
        self.selection
    }

    /// Sets those of the counters with such an axis that anything needs.
    fn counters(&mut self, is_wanted: impl Fn(usize) -> bool) {
        let entry = self.part.code.entry();
        for (axis, &counter) in entry.params.iter().enumerate().filter(|(axis, _)| is_wanted(*axis))
        {
            let reads = |step: &Step| match step {
                Step::Invoke(invoke) if self.flat_axis_of(invoke).is_some() => {
                    invoke.arguments.contains(&counter.into())
                }
                _ => step.reads().any(|value| value == counter.into()),
            };
            if entry.steps.iter().any(reads) || entry.results.contains(&counter.into()) {
                let upper_half = if counter.ty.is_wide() { u32::MAX } else { 0 };
                self.produce(choice(COUNTER, [axis as u32, upper_half]), self.home(counter), false);
            }
        }
    }

    /// The axis whose counter picks the body, if one does.
    fn flat_axis_of(&self, invoke: &Invoke) -> Option<usize> {
        let counters = &self.stage?.code.entry().params;
        let axis = counters.iter().position(|&counter| invoke.index == counter.into());
        axis.filter(|_| self.routine + 1 == self.part.code.routines.len())
    }

    fn steps(&mut self, mut range: Range<usize>) {
        let (steps, liveness) =
            (&self.part.code.routines[self.routine].steps, &self.liveness[self.routine]);
        let mut heads = FxHashMap::default();
        while let Some(at) = range.next() {
            // A jump that is left out goes to the next instruction.
            let idle =
                Some(liveness.when_idle(at)).filter(|&to| to != at + 1).map(|to| self.point(to));
            let is_masked = |var: Var| liveness.needs_mask(at, var);
            match steps[at] {
                Step::Compute { op, result, ref operands } => {
                    self.compute(op, operands, self.home(result), is_masked(result))
                }
                Step::Head(label, _) => {
                    heads.insert(label, self.point(at));
                    self.mark(at);
                }
                Step::Repeat(head) => {
                    self.push(Choice { jump: Some(heads[&head]), ..choice(REPEAT, []) })
                }
                Step::Jump(to) => self.push(Choice { jump: idle, ..choice(JUMP, [to.0, 0]) }),
                Step::Label(label) => {
                    self.mark(at);
                    self.push(Choice { jump: idle, ..choice(LABEL, [label.0, 0]) });
                }
                Step::Branch { condition, when, to } => {
                    let (handler, jump) = match steps.get(at + 1) {
                        Some(Step::Repeat(head)) => {
                            (BRANCH_REPEAT, range.next().map(|_| heads[head]))
                        }
                        _ => (BRANCH, idle),
                    };
                    let mut branch = self.on(condition, choice(handler, [to.0, 0]), &[]);
                    branch.instruction.head |= if when { flag::WHEN_TRUE } else { 0 };
                    self.push(Choice { jump, ..branch });
                }
                Step::Call(ref call) => self.call(call, is_masked),
                Step::Invoke(ref invoke) => self.invoke(invoke),
                ref step => {
                    let choice = self.statement(step);
                    match *step.writes() {
                        [result] => self.produce(choice, self.home(result), is_masked(result)),
                        _ => self.push(choice),
                    }
                }
            }
        }
    }

    fn call(&mut self, call: &Call, is_masked: impl Fn(Var) -> bool) {
        let (caller, callee) = (self.routine, &self.part.code.routines[call.routine]);
        for (&argument, &param) in call.arguments.iter().zip(&callee.params) {
            self.compute(
                Op::Mov,
                &[argument],
                self.selection.homes.var(call.routine, param),
                false,
            );
        }
        (self.routine, self.held) = (call.routine, None);
        self.push(Choice { jump: Some(self.point(START)), ..choice(CALL, []) });
        for (&value, &result) in callee.results.iter().zip(&call.results) {
            self.compute(
                Op::Mov,
                &[value],
                self.selection.homes.var(caller, result),
                is_masked(result),
            );
        }
        self.routine = caller;
    }

    fn invoke(&mut self, invoke: &Invoke) {
        let jump = match self.flat_axis_of(invoke) {
            Some(axis) => choice(INVOKE, [axis as u32, 0]),
            None => self.on(invoke.index, choice(INVOKE, [MAX_AXES as u32, 0]), &[]),
        };
        let arguments: Vec<Home> = invoke
            .arguments
            .iter()
            .filter_map(|value| value.var())
            .map(|var| self.home(var))
            .collect();
        let mut results: Vec<Home> = invoke.results.iter().map(|&var| self.home(var)).collect();
        let last = results.pop();
        arguments
            .iter()
            .chain(&results)
            .for_each(|home| self.selection.needs_slot[home.0 as usize] = true);
        let site =
            Site { table: invoke.table, choice: self.selection.choices.len(), arguments, results };
        self.selection.sites.push(site);
        self.push(jump);
        self.held = None;
        last.into_iter().for_each(|last| self.produce(choice(KEEP, []), last, false));
    }

    fn compute(&mut self, op: Op, operands: &[Value], result: Home, is_masked: bool) {
        let choice = match (op, operands) {
            (Op::Mov, &[value @ Value::Var(_)]) => self.on(value, choice(KEEP, []), &[]),
            (Op::Mov, &[value]) => self.with_operands(choice(SPLAT, []), &[value], true),
            (Op::Mul, &[a, b]) if a == b => {
                self.on(a, choice(operation(op, a.ty(), Form::Twice), []), &[])
            }
            _ => self.operation(op, operands),
        };
        self.produce(choice, result, is_masked);
    }

    fn operation(&mut self, op: Op, operands: &[Value]) -> Choice {
        let is_held =
            |value: &Value| value.var().is_some_and(|var| self.held == Some(self.home(var)));
        let own = operands.iter().position(is_held);
        let own =
            own.or_else(|| operands.iter().position(|value| value.var().is_some())).unwrap_or(0);
        let others: [Value; 2] =
            std::array::from_fn(|at| operands[(at + usize::from(at >= own)) % operands.len()]);
        let others = &others[..operands.len() - 1];
        let place = if own == 1 && op.commutes() { 0 } else { own };

        let form = match (place, others) {
            _ if !Form::is_specialised(op, operands.len()) => Form::General,
            (0, [Value::Var(_)]) => Form::Slot,
            (0, _) => Form::Scalar,
            (_, [Value::Var(_)]) => Form::SlotFirst,
            _ => Form::ScalarFirst,
        };
        let mut choice = choice(operation(op, operands[operands.len() - 1].ty(), form), []);
        choice.instruction.head |= [0, flag::SECOND, flag::THIRD][place];
        choice.reads[0] = self.bring(operands[own]);
        self.with_operands(choice, others, others.len() == 1)
    }

    fn statement(&mut self, step: &Step) -> Choice {
        let first_site = self.part.first_site;
        match *step {
            Step::Read { place, .. } => {
                let (read, array) = self.access(place, READ_PRIVATE, |element| match element {
                    Element::I8 => READ_I8,
                    Element::I16 => READ_I16,
                    _ => [READ_U8, READ_U16, READ_32, READ_64][element.size().ilog2() as usize],
                });
                self.on(place.position, choice(read, [array]), &[])
            }
            Step::Write { place, value } => {
                let (write, array) = self.access(place, WRITE_PRIVATE, |element| {
                    [WRITE_8, WRITE_16, WRITE_32, WRITE_64][element.size().ilog2() as usize]
                });
                self.on(value, choice(write, [0, array]), &[place.position])
            }
            Step::Update { with, place, value, .. } => {
                let array = self.argument(Argument::Array(place.array, 0));
                self.on(
                    value,
                    choice(operation(with, value.ty(), Form::Atomic), [0, array]),
                    &[place.position],
                )
            }
            Step::Clear(array) => {
                let rows = &self.private[&array];
                choice(CLEAR, [rows.len() as u32, self.first_row + rows.start])
            }
            Step::Check { index, size, site } => {
                self.on(index, choice(CHECK, [0, first_site + site]), &[size])
            }
            Step::Assert { condition, value, site } => {
                self.on(condition, choice(ASSERT, [0, first_site + site]), &[value])
            }
            Step::Leader { value, .. } => self.on(value, choice(LEADER, []), &[]),
            _ => unreachable!("{step:?} is no statement of a stage"),
        }
    }

    /// The handler for a place, and the argument or the row that it names.
    fn access(
        &mut self,
        place: Place,
        private: u32,
        shared: impl Fn(Element) -> u32,
    ) -> (u32, u32) {
        if let Some(rows) = self.private.get(&place.array) {
            return (private, (self.first_row + rows.start).wrapping_add(place.offset));
        }
        let element = self.part.module.array(place.array).element;
        let bytes = u64::from(place.offset) * element.size() as u64;
        (shared(element), self.argument(Argument::Array(place.array, bytes)))
    }

    /// `choice`, with `value` in the accumulator and any other as `b`.
    fn on(&mut self, value: Value, mut choice: Choice, other: &[Value]) -> Choice {
        choice.reads[0] = self.bring(value);
        self.with_operands(choice, other, false)
    }

    /// Gets `value` into the accumulator for the next choice, and gives what that must load.
    fn bring(&mut self, value: Value) -> Option<Home> {
        if let Some(var) = value.var() {
            return self.fetch(self.home(var));
        }
        let splat = self.with_operands(choice(SPLAT, []), &[value], true);
        self.push(splat);
        self.held = None;
        None
    }

    fn fetch(&mut self, home: Home) -> Option<Home> {
        (self.held.replace(home) != Some(home)).then(|| self.in_slot(home))
    }

    fn in_slot(&mut self, home: Home) -> Home {
        self.selection.needs_slot[home.0 as usize] = true;
        home
    }

    fn with_operands(&mut self, mut choice: Choice, values: &[Value], is_c_free: bool) -> Choice {
        let kinds = [(flag::B_SLOT, flag::B_ARGUMENT), (flag::C_SLOT, flag::C_ARGUMENT)];
        for (at, (&value, (is_slot, is_argument))) in values.iter().zip(kinds).enumerate() {
            let (word, flag) = match value {
                Value::Var(var) => {
                    choice.reads[1 + at] = Some(self.in_slot(self.home(var)));
                    (0, is_slot)
                }
                Value::Const(constant) if constant.bits >> 32 == 0 => (constant.bits as u32, 0),
                Value::Const(constant) if is_c_free => {
                    choice.c = Some((constant.bits >> 32) as u32);
                    (constant.bits as u32, flag::B_WIDE)
                }
                Value::Const(constant) => {
                    (self.argument(Argument::Constant(constant.bits)), is_argument)
                }
                Value::Uniform(index, _) => (
                    self.argument(Argument::Uniform(self.part.code.uniforms[index as usize])),
                    is_argument,
                ),
            };
            *(if at == 0 { &mut choice.instruction.b } else { choice.c.insert(0) }) = word;
            choice.instruction.head |= flag;
        }
        choice
    }

    fn produce(&mut self, choice: Choice, result: Home, is_masked: bool) {
        self.push(Choice { store: Some(result), is_masked, ..choice });
        self.held = Some(result);
    }

    /// Jumps come here, with anything in the accumulator.
    fn mark(&mut self, step: usize) {
        self.selection.points.insert(self.point(step), self.selection.choices.len());
        self.held = None;
    }

    fn point(&self, step: usize) -> Point {
        (self.routine as u32, step as u32)
    }

    fn push(&mut self, choice: Choice) {
        self.selection.choices.push(choice);
    }

    fn argument(&self, argument: Argument) -> u32 {
        lock(self.arguments).number(argument)
    }

    fn home(&self, var: Var) -> Home {
        self.selection.homes.var(self.routine, var)
    }
}
