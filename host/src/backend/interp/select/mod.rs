//! Chooses the interpreter's instructions for a routine, before any variable has a location.
//!
//! It follows what the accumulator holds. A variable that is only ever read from there needs no
//! location at all, which is most of them once each use stands right after its result.

mod control;

use std::ops::Range;

use gpuvm_asm::plan::{Call, ElementRef, Invoke, Stage, Step, Value, Var};
use gpuvm_kernel::grid::MAX_AXES;
use gpuvm_kernel::stream::{Field, Form, Instruction, Word, handled_as, handler, statement::*};
use gpuvm_kernel::{Element, Op, Type};

use super::analysis::{Analysis, streaming_reads};
use super::choice::{B, C, Choice, Home, Invocation, Selection, Symbol, Tenant, choice};
use super::layout::Location;
use super::routine::{Encoded, Site};
use crate::backend::Argument;

/// How a routine is entered and left.
#[derive(Clone, Copy)]
pub enum Role<'a> {
    /// Each reduction has so many stacks, for tiles that lie side by side.
    Stage {
        stage: &'a Stage,
        stacks: u32,
    },
    Body(&'a Site),
    Callee,
}

impl Role<'_> {
    pub fn stack_rows(self) -> u32 {
        if let Self::Stage { stage, stacks } = self {
            stacks * stage.reductions.len() as u32
        } else {
            0
        }
    }
}

pub struct Selector<'a> {
    analysis: &'a Analysis<'a>,
    callee: &'a dyn Fn(usize) -> &'a Encoded,
    /// For a stage's entry routine, its counters and its [`streaming_reads`].
    counters: &'a [Var],
    streaming: Vec<usize>,
    selection: Selection,
    /// What the accumulator holds.
    held: Option<Home>,
    /// Whether anything jumps to the next choice.
    is_at_target: bool,
    open_loops: u32,
}

fn operation(op: Op, ty: Type, form: Form) -> u32 {
    handler(op, handled_as(op, ty), form)
}

impl<'a> Selector<'a> {
    pub fn new(analysis: &'a Analysis, callee: &'a dyn Fn(usize) -> &'a Encoded) -> Self {
        let routine = analysis.routine;
        let selection = Selection {
            choices: Vec::with_capacity(routine.steps.len() + 8),
            tenants: vec![Tenant::default(); routine.types.len()],
            ..Selection::default()
        };
        let (counters, streaming, held, is_at_target, open_loops) = Default::default();
        Self { analysis, callee, counters, streaming, selection, held, is_at_target, open_loops }
    }

    pub fn select(mut self, role: Role) -> Selection {
        match role {
            Role::Stage { stage, stacks } => self.stage(stage, stacks),
            Role::Body(site) => self.body(site),
            Role::Callee => self.function(),
        }
        self.selection
    }

    fn stage(&mut self, stage: &Stage, stacks: u32) {
        let entry = self.analysis.routine;
        (self.counters, self.streaming) = (&entry.params, streaming_reads(stage));
        let flat = stage.flat_axis.filter(|_| entry.prelude > 0);
        self.set_counters(|axis| Some(axis) != flat);
        self.steps(0..entry.prelude);
        if flat.is_some() {
            self.selection.after_prelude = self.target();
        }
        self.set_counters(|axis| Some(axis) == flat);
        self.steps(entry.prelude..entry.steps.len());

        self.selection.ending = self.selection.choices.len();
        for (index, (reduction, &total)) in stage.reductions.iter().zip(&entry.results).enumerate()
        {
            let partials = Symbol::Argument(Argument::Partials(index));
            let reduce = choice(operation(reduction.with, total.ty(), Form::Total), []);
            let reduce = self.naming(reduce, B, partials);
            let reduce = self.naming(reduce, C, Symbol::Stack(index as u32 * stacks));
            let reduce = self.on(total, reduce, &[]);
            self.push(reduce);
            let write = self.naming(choice(PARTIALS, []), B, partials);
            self.push(write);
            self.held = None;
        }
        self.push(choice(END, []));
    }

    fn body(&mut self, site: &Site) {
        let entry = self.analysis.routine;
        for (&param, &location) in entry.params.iter().zip(&site.params) {
            self.selection.tenants[Home::of(param).index()].location = Some(location);
        }
        self.steps(0..entry.steps.len());
        for (&result, &location) in entry.results.iter().zip(&site.results) {
            let home = self.new_home(Some(location));
            self.compute(Op::Mov, &[result], home, false);
        }
        let back = choice(GOTO, []);
        let back = entry.results.last().map_or(back, |&last| self.on(last, back, &[]));
        self.selection.ending = self.selection.choices.len();
        self.push(back);
    }

    /// It is called with the place to return to in the accumulator.
    fn function(&mut self) {
        let (routine, link) = (self.analysis.routine, self.new_home(None));
        self.selection.link = Some(link);
        self.produce(choice(KEEP, []), link, false);
        self.steps(0..routine.steps.len());
        for result in routine.results.iter().filter_map(|result| result.var()) {
            self.located(Home::of(result));
        }
        let load = self.fetch(link);
        self.push(Choice { reads: [load, None, None], ..choice(RETURN, []) });
    }

    /// Sets those of the counters with such an axis that anything needs.
    fn set_counters(&mut self, is_wanted: impl Fn(usize) -> bool) {
        let entry = self.analysis.routine;
        for (axis, &counter) in entry.params.iter().enumerate().filter(|(axis, _)| is_wanted(*axis))
        {
            let reads = |step: &Step| match step {
                Step::Invoke(invoke) if self.flat_axis_of(invoke).is_some() => {
                    invoke.arguments.contains(&counter.into())
                }
                _ => step.reads().any(|value| value == counter.into()),
            };
            if entry.steps.iter().any(reads) || entry.results.contains(&counter.into()) {
                let choice = choice(COUNTER, [axis as u32]).flagged(counter.ty.is_wide());
                self.produce(choice, Home::of(counter), false);
            }
        }
    }

    /// The axis whose counter picks the body, if one does.
    fn flat_axis_of(&self, invoke: &Invoke) -> Option<usize> {
        self.counters.iter().position(|&counter| invoke.index == counter.into())
    }

    fn steps(&mut self, range: Range<usize>) {
        let (steps, liveness) = (&self.analysis.routine.steps, &self.analysis.liveness);
        let mut at = range.start;
        while at < range.end {
            let is_masked = |var: Var| liveness.needs_mask(at, var);
            if let Some(after) = self.control(at) {
                at = after;
                continue;
            }
            match steps[at] {
                Step::Compute { op, result, ref operands } => {
                    self.compute(op, operands, Home::of(result), is_masked(result))
                }
                Step::Call(ref call) => self.call(call, is_masked),
                Step::Invoke(ref invoke) => self.invoke(invoke),
                ref step => {
                    let choice = self.statement(at, step);
                    match *step.writes() {
                        [result] => self.produce(choice, Home::of(result), is_masked(result)),
                        _ => self.push(choice),
                    }
                }
            }
            at += 1;
        }
    }

    fn call(&mut self, call: &Call, is_masked: impl Fn(Var) -> bool) {
        let callee = (self.callee)(call.routine);
        self.selection.below = self.selection.below.max(callee.frame);
        for (&argument, &param) in call.arguments.iter().zip(&callee.params) {
            let param = self.new_home(param);
            self.compute(Op::Mov, &[argument], param, false);
        }
        let jump = self.naming(choice(CALL, []), B, Symbol::Routine(call.routine));
        self.push(jump);
        self.held = None;
        for (&(value, location), &result) in callee.results.iter().zip(&call.results) {
            let (home, is_masked) = (Home::of(result), is_masked(result));
            if value.var().is_some() {
                let reads = [Some(self.new_home(location)), None, None];
                self.produce(Choice { reads, ..choice(KEEP, []) }, home, is_masked);
            } else {
                self.compute(Op::Mov, &[value], home, is_masked);
            }
        }
    }

    fn invoke(&mut self, invoke: &Invoke) {
        let jump = match self.flat_axis_of(invoke) {
            Some(axis) => choice(INVOKE, [axis as u32, 0]),
            None => self.on(invoke.index, choice(INVOKE, [MAX_AXES as u32, 0]), &[]),
        };
        let arguments: Vec<Home> =
            invoke.arguments.iter().filter_map(|value| value.var()).map(Home::of).collect();
        let mut results: Vec<Home> = invoke.results.iter().map(|&var| Home::of(var)).collect();
        let last = results.pop();
        arguments.iter().chain(&results).for_each(|&home| _ = self.located(home));
        let (table, position) = (invoke.table, self.selection.choices.len());
        self.selection.invokes.push(Invocation { table, choice: position, arguments, results });
        self.push(jump);
        self.held = None;
        last.into_iter().for_each(|last| self.produce(choice(KEEP, []), last, false));
    }

    fn compute(&mut self, op: Op, operands: &[Value], result: Home, is_masked: bool) {
        let choice = match (op, operands) {
            (Op::Mov, &[value @ Value::Var(_)]) => self.on(value, choice(KEEP, []), &[]),
            (Op::Mov, &[value]) => self.with_operands(choice(SPLAT, []), &[value], true),
            (Op::Mul, &[a, b]) if a == b => {
                let specialised = Some((op, handled_as(op, a.ty())));
                let twice = choice(operation(op, a.ty(), Form::Twice), []);
                self.on(a, Choice { specialised, ..twice }, &[])
            }
            _ => self.operation(op, operands),
        };
        self.produce(choice, result, is_masked);
    }

    fn operation(&mut self, op: Op, operands: &[Value]) -> Choice {
        let is_held =
            |value: &Value| value.var().is_some_and(|var| self.held == Some(Home::of(var)));
        let own = operands.iter().position(is_held);
        let own =
            own.or_else(|| operands.iter().position(|value| value.var().is_some())).unwrap_or(0);
        let mut others = [operands[0]; 2];
        let others = &mut others[..operands.len() - 1];
        (0..others.len()).for_each(|at| others[at] = operands[at + usize::from(at >= own)]);
        let place = if own == 1 && op.commutes() { 0 } else { own };

        let ty = handled_as(op, operands[operands.len() - 1].ty());
        let mut choice = match Form::is_specialised(op, operands.len()) {
            true => Choice { specialised: Some((op, ty)), ..Choice::default() },
            false => choice(handler(op, ty, Form::General), []),
        };
        choice = choice.flagged(place == 1);
        if place == 2 {
            choice.c = Some(Instruction::default().plus(Field::FLAG, 1));
        }
        choice.reads[0] = self.bring(operands[own]);
        let choice = self.with_operands(choice, others, others.len() == 1);
        if let Some(b) = choice.reads[1].filter(|_| choice.specialised.is_some()) {
            self.selection.tenants[b.index()].shuns_registers |= !Form::reads_registers(op, ty);
        }
        choice
    }

    fn statement(&mut self, at: usize, step: &Step) -> Choice {
        match *step {
            Step::Read { place, result } => {
                let is_steady = self.analysis.is_steady(place.array);
                let (read, array) = self.access(place, READ_PRIVATE, |element| match element {
                    _ if is_steady => [READ_STEADY_32, READ_STEADY_64][element.size() / 8],
                    Element::I8 => READ_I8,
                    Element::I16 => READ_I16,
                    _ => [READ_U8, READ_U16, READ_32, READ_64][element.size().ilog2() as usize],
                });
                let read = match self.analysis.uniformity.is_uniform(result.into()) {
                    true => choice(READ_ONE, []).flagged(read == READ_STEADY_64),
                    false => choice(read, []).flagged(self.streaming.contains(&at)),
                };
                let read = self.naming(read, B, array);
                self.on(place.position, read, &[])
            }
            Step::Write { place, value } => {
                let (write, array) = self.access(place, WRITE_PRIVATE, |element| {
                    [WRITE_8, WRITE_16, WRITE_32, WRITE_64][element.size().ilog2() as usize]
                });
                let write = self.naming(choice(write, []), C, array);
                self.on(value, write, &[place.position])
            }
            Step::Update { with, place, value, .. } => {
                let c = Some(Instruction::new(operation(with, value.ty(), Form::Atomic), 0));
                let update = Choice { c, ..choice(UPDATE, []).flagged(value.ty().is_wide()) };
                let update =
                    self.naming(update, C, Symbol::Argument(Argument::Array(place.array, 0)));
                self.on(value, update, &[place.position])
            }
            Step::Clear(array) => {
                let rows = self.analysis.module.array(array).fixed_len().expect("it is private");
                self.naming(choice(CLEAR, [rows as u32]), C, Symbol::Private(array, 0))
            }
            Step::Check { index, size, site } => {
                let check = self.naming(choice(CHECK, []), C, Symbol::Site(site));
                self.on(index, check, &[size])
            }
            Step::Assert { condition, value, site } => {
                let assert = self.naming(choice(ASSERT, []), C, Symbol::Site(site));
                self.on(condition, assert, &[value])
            }
            Step::Leader { value, .. } => self.on(value, choice(LEADER, []), &[]),
            _ => unreachable!("{step:?} is no statement of a stage"),
        }
    }

    /// The handler for a place, and the row or the argument that it names.
    fn access(
        &self,
        place: ElementRef,
        private: u32,
        shared: impl Fn(Element) -> u32,
    ) -> (u32, Symbol) {
        if self.analysis.module.is_private(place.array) {
            return (private, Symbol::Private(place.array, place.offset));
        }
        let element = self.analysis.module.array(place.array).element;
        let bytes = u64::from(place.offset) * element.size() as u64;
        (shared(element), Symbol::Argument(Argument::Array(place.array, bytes)))
    }

    /// `choice`, with `symbol` as an operand.
    fn naming(&mut self, mut choice: Choice, operand: usize, symbol: Symbol) -> Choice {
        choice.operand(operand).b = self.selection.symbols.len() as u32;
        choice.is_symbol[operand] = true;
        self.selection.symbols.push(symbol);
        choice
    }

    /// `choice`, with `value` in the accumulator and any other as `b`.
    fn on(&mut self, value: Value, mut choice: Choice, other: &[Value]) -> Choice {
        choice.reads[0] = self.bring(value);
        self.with_operands(choice, other, false)
    }

    /// Gets `value` into the accumulator for the next choice, and gives what that must load.
    fn bring(&mut self, value: Value) -> Option<Home> {
        if let Some(var) = value.var() {
            return self.fetch(Home::of(var));
        }
        let splat = self.with_operands(choice(SPLAT, []), &[value], true);
        self.push(splat);
        self.held = None;
        None
    }

    fn fetch(&mut self, home: Home) -> Option<Home> {
        (self.held.replace(home) != Some(home)).then(|| self.located(home))
    }

    fn located(&mut self, home: Home) -> Home {
        let reads = &mut self.selection.tenants[home.index()].reads;
        *reads = reads.saturating_add(1 << (3 * self.open_loops).min(21));
        home
    }

    fn with_operands(&mut self, mut choice: Choice, values: &[Value], is_c_free: bool) -> Choice {
        for (at, &value) in values.iter().enumerate() {
            let mut argument = |this: &mut Self, argument| {
                choice = this.naming(choice, at, Symbol::Argument(argument));
                Word::Argument
            };
            let word = match value {
                Value::Var(var) => {
                    choice.reads[1 + at] = Some(self.located(Home::of(var)));
                    Word::Constant
                }
                Value::Const(constant) if constant.bits >> 32 == 0 => {
                    choice.operand(at).b = constant.bits as u32;
                    Word::Constant
                }
                Value::Const(constant) if is_c_free => {
                    choice.operand(at).b = constant.bits as u32;
                    choice.c = Some(Instruction::new(0, (constant.bits >> 32) as u32));
                    Word::Long
                }
                Value::Const(constant) => argument(self, Argument::Constant(constant.bits)),
                Value::Uniform(index, _) => {
                    let uniform = self.analysis.code.uniforms[index as usize];
                    argument(self, Argument::Uniform(uniform))
                }
            };
            let operand = choice.operand(at);
            *operand = operand.plus(Field::WORD, word as u32);
        }
        choice
    }

    fn produce(&mut self, choice: Choice, result: Home, is_masked: bool) {
        self.push(Choice { store: Some(result), is_masked, ..choice });
        self.held = Some(result);
    }

    /// Jumps come here, with anything in the accumulator. Gives the next choice's position.
    fn target(&mut self) -> usize {
        (self.held, self.is_at_target) = (None, true);
        self.selection.choices.len()
    }

    fn mark(&mut self, step: usize) {
        let position = self.target();
        self.selection.targets.insert(step as u32, position);
    }

    fn push(&mut self, choice: Choice) {
        let is_target = std::mem::take(&mut self.is_at_target);
        self.selection.choices.push(Choice { is_target, ..choice });
    }

    fn new_home(&mut self, location: Option<Location>) -> Home {
        self.selection.tenants.push(Tenant { location, ..Tenant::default() });
        Home::at(self.selection.tenants.len() - 1)
    }
}
