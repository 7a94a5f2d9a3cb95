//! Instruction selection: translates a routine's steps to the machine IR, over virtual registers.
//!
//! The selector tracks what the accumulator holds. A variable that is only ever read from there
//! needs no location at all. That is most of them, as the optimiser puts each use right after its
//! definition.

mod conditions;
mod control;

use std::ops::Range;

use gpuvm_asm::plan::{Call, ElementRef, Invoke, Stage, Step, Value, Var};
use gpuvm_kernel::encoding::{
    BitField, HandlerForm, Instruction, WordSource, handled_as, handler, statement::*,
};
use gpuvm_kernel::grid::MAX_AXES;
use gpuvm_kernel::{Element, Op, Type};

use self::conditions::Conditions;
use self::control::OpenLoop;
use super::allocate::VRegLocation;
use super::analysis::{RoutineAnalysis, streaming_reads};
use super::machine_ir::{
    B, C, Invocation, LinkSymbol, MachineInstr, MachineRoutine, UseInfo, VReg, instr,
};
use super::routine::{Encoded, InvokeSite};
use crate::backend::KernelArg;

/// How a routine is entered and left.
#[derive(Clone, Copy)]
pub enum RoutineKind<'a> {
    /// Each reduction has `stacks` stacks, one for each of the tiles that share a prelude.
    Stage {
        stage: &'a Stage,
        stacks: u32,
    },
    Body(&'a InvokeSite),
    Callee,
}

impl RoutineKind<'_> {
    pub fn stack_rows(self) -> u32 {
        if let Self::Stage { stage, stacks } = self {
            stacks * stage.reductions.len() as u32
        } else {
            0
        }
    }
}

pub struct Selector<'a> {
    analysis: &'a RoutineAnalysis<'a>,
    callee: &'a dyn Fn(usize) -> &'a Encoded,
    /// For a stage's entry routine, its counters and its [`streaming_reads`].
    counters: &'a [Var],
    streaming: Vec<usize>,
    selected: MachineRoutine,
    /// What the accumulator holds.
    held: Option<VReg>,
    /// Whether the next instruction is a jump target.
    is_at_target: bool,
    open_loops: Vec<OpenLoop>,
    conditions: Conditions,
}

fn operation(op: Op, ty: Type, form: HandlerForm) -> u32 {
    handler(op, handled_as(op, ty), form)
}

impl<'a> Selector<'a> {
    pub fn new(analysis: &'a RoutineAnalysis, callee: &'a dyn Fn(usize) -> &'a Encoded) -> Self {
        let routine = analysis.routine;
        let selected = MachineRoutine {
            instrs: Vec::with_capacity(routine.steps.len() + 8),
            use_info: vec![UseInfo::default(); routine.types.len()],
            ..MachineRoutine::default()
        };
        let (counters, streaming, held, is_at_target, open_loops) = Default::default();
        let conditions = Conditions::of(routine);
        Self {
            analysis,
            callee,
            counters,
            streaming,
            selected,
            held,
            is_at_target,
            open_loops,
            conditions,
        }
    }

    pub fn select(mut self, kind: RoutineKind) -> MachineRoutine {
        match kind {
            RoutineKind::Stage { stage, stacks } => self.stage(stage, stacks),
            RoutineKind::Body(site) => self.body(site),
            RoutineKind::Callee => self.function(),
        }
        self.selected
    }

    fn stage(&mut self, stage: &Stage, stacks: u32) {
        let entry = self.analysis.routine;
        (self.counters, self.streaming) = (&entry.params, streaming_reads(stage));
        let flat = stage.flat_axis.filter(|_| entry.prelude > 0);
        self.set_counters(|axis| Some(axis) != flat);
        self.steps(0..entry.prelude);
        if flat.is_some() {
            self.selected.after_prelude = self.target();
        }
        self.set_counters(|axis| Some(axis) == flat);
        self.steps(entry.prelude..entry.steps.len());

        self.selected.ending = self.selected.instrs.len();
        for (index, (reduction, &total)) in stage.reductions.iter().zip(&entry.results).enumerate()
        {
            let partials = LinkSymbol::Argument(KernelArg::Partials(index));
            let reduce = instr(operation(reduction.with, total.ty(), HandlerForm::Total), []);
            let reduce = self.with_symbol(reduce, B, partials);
            let reduce = self.with_symbol(reduce, C, LinkSymbol::Stack(index as u32 * stacks));
            let reduce = self.on(total, reduce, &[]);
            self.push(reduce);
            let write = self.with_symbol(instr(PARTIALS, []), B, partials);
            self.push(write);
            self.held = None;
        }
        self.push(instr(END, []));
    }

    fn body(&mut self, site: &InvokeSite) {
        let entry = self.analysis.routine;
        for (&param, &location) in entry.params.iter().zip(&site.params) {
            self.selected.use_info[VReg::of(param).index()].location = Some(location);
        }
        self.steps(0..entry.steps.len());
        for (&result, &location) in entry.results.iter().zip(&site.results) {
            let vreg = self.new_vreg(Some(location));
            self.compute(Op::Mov, &[result], vreg, false);
        }
        let back = instr(GOTO, []);
        let back = entry.results.last().map_or(back, |&last| self.on(last, back, &[]));
        self.selected.ending = self.selected.instrs.len();
        self.push(back);
    }

    /// A function, which is entered with its return address in the accumulator.
    fn function(&mut self) {
        let (routine, link) = (self.analysis.routine, self.new_vreg(None));
        self.selected.link = Some(link);
        self.produce(instr(KEEP, []), link, false);
        self.steps(0..routine.steps.len());
        for result in routine.results.iter().filter_map(|result| result.var()) {
            self.located(VReg::of(result));
        }
        let load = self.fetch(link);
        self.push(MachineInstr { reads: [load, None, None], ..instr(RETURN, []) });
    }

    /// Computes each counter whose axis `is_wanted`, unless nothing reads it.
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
                let instr = instr(COUNTER, [axis as u32]).flagged(counter.ty.is_wide());
                self.produce(instr, VReg::of(counter), false);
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
                Step::Compute { .. } if self.test(at) => {}
                Step::Compute { op, result, ref operands } => {
                    self.compute(op, operands, VReg::of(result), is_masked(result))
                }
                Step::Call(ref call) => self.call(call, is_masked),
                Step::Invoke(ref invoke) => self.invoke(invoke),
                ref step => {
                    let instr = self.statement(at, step);
                    match *step.writes() {
                        [result] => self.produce(instr, VReg::of(result), is_masked(result)),
                        _ => self.push(instr),
                    }
                }
            }
            at += 1;
        }
    }

    fn call(&mut self, call: &Call, is_masked: impl Fn(Var) -> bool) {
        let callee = (self.callee)(call.routine);
        self.selected.below = self.selected.below.max(callee.frame);
        for (&argument, &param) in call.arguments.iter().zip(&callee.params) {
            let param = self.new_vreg(param);
            self.compute(Op::Mov, &[argument], param, false);
        }
        let jump = self.with_symbol(instr(CALL, []), B, LinkSymbol::Routine(call.routine));
        self.push(jump);
        self.held = None;
        for (&(value, location), &result) in callee.results.iter().zip(&call.results) {
            let (vreg, is_masked) = (VReg::of(result), is_masked(result));
            if value.var().is_some() {
                let reads = [Some(self.new_vreg(location)), None, None];
                self.produce(MachineInstr { reads, ..instr(KEEP, []) }, vreg, is_masked);
            } else {
                self.compute(Op::Mov, &[value], vreg, is_masked);
            }
        }
    }

    fn invoke(&mut self, invoke: &Invoke) {
        let axis = self.flat_axis_of(invoke);
        let jump = match axis {
            Some(axis) => instr(INVOKE, [axis as u32, 0]),
            None => self.on(invoke.index, instr(INVOKE, [MAX_AXES as u32, 0]), &[]),
        };
        let arguments: Vec<VReg> =
            invoke.arguments.iter().filter_map(|value| value.var()).map(VReg::of).collect();
        let mut results: Vec<VReg> = invoke.results.iter().map(|&var| VReg::of(var)).collect();
        let last = results.pop();
        arguments.iter().chain(&results).for_each(|&vreg| _ = self.located(vreg));
        let (table, position) = (invoke.table, self.selected.instrs.len());
        self.selected.invokes.push(Invocation { table, axis, instr: position, arguments, results });
        self.push(jump);
        self.held = None;
        last.into_iter().for_each(|last| self.produce(instr(KEEP, []), last, false));
    }

    fn compute(&mut self, op: Op, operands: &[Value], result: VReg, is_masked: bool) {
        let is_word = |value: Value| value.var().is_none();
        let is_short = |value: Value| handled_as(op, value.ty()) == Type::U32;
        let is_vector = |value: Value| {
            // A body's param may be in its caller's cell.
            let location = |var| self.selected.use_info[VReg::of(var).index()].location;
            value.var().is_some_and(|var| !matches!(location(var), Some(VRegLocation::Cell(_))))
                && !self.analysis.uniformity.is_uniform(value)
        };
        let instr = match (op, operands) {
            (Op::Add, &[counter, step] | &[step, counter])
                if is_masked
                    && counter.var().map(VReg::of) == Some(result)
                    && is_word(step)
                    && is_short(step) =>
            {
                let increment = self.on(counter, instr(INCREMENT, []), &[step]);
                return self.produce(increment, result, false);
            }
            (Op::Fma, &[outer, size, inner] | &[size, outer, inner])
                if is_word(size) && is_short(size) && is_vector(outer) && is_vector(inner) =>
            {
                match self.is_held(inner) {
                    true => self.on(inner, instr(INDEX_INNER, []), &[size, outer]),
                    false => self.on(outer, instr(INDEX, []), &[size, inner]),
                }
            }
            (Op::Mov, &[value @ Value::Var(_)]) => self.on(value, instr(KEEP, []), &[]),
            (Op::Mov, &[value]) => self.with_operands(instr(SPLAT, []), &[value], true),
            (Op::Mul, &[a, b]) if a == b => {
                let specialised = Some((op, handled_as(op, a.ty())));
                let twice = instr(operation(op, a.ty(), HandlerForm::Twice), []);
                self.on(a, MachineInstr { specialised, ..twice }, &[])
            }
            _ => self.operation(op, operands),
        };
        self.produce(instr, result, is_masked);
    }

    fn is_held(&self, value: Value) -> bool {
        value.var().is_some_and(|var| self.held == Some(VReg::of(var)))
    }

    /// The position of the operand that is best taken from the accumulator.
    fn accumulator_among(&self, operands: &[Value]) -> usize {
        let held = operands.iter().position(|&value| self.is_held(value));
        held.or_else(|| operands.iter().position(|value| value.var().is_some())).unwrap_or(0)
    }

    #[inline(always)]
    fn operation(&mut self, op: Op, operands: &[Value]) -> MachineInstr {
        let own = self.accumulator_among(operands);
        let mut others = [operands[0]; 2];
        let others = &mut others[..operands.len() - 1];
        (0..others.len()).for_each(|at| others[at] = operands[at + usize::from(at >= own)]);
        let place = if own == 1 && op.commutes() { 0 } else { own };

        let ty = handled_as(op, operands[operands.len() - 1].ty());
        let mut instr = match HandlerForm::is_specialised(op, operands.len()) {
            true => MachineInstr { specialised: Some((op, ty)), ..MachineInstr::default() },
            false => instr(handler(op, ty, HandlerForm::General), []),
        };
        instr = instr.flagged(place == 1);
        if place == 2 {
            instr.c = Some(Instruction::default().plus(BitField::FLAG, 1));
        }
        instr.reads[0] = self.load_accumulator(operands[own]);
        let instr = self.with_operands(instr, others, others.len() == 1);
        if let Some(b) = instr.reads[1].filter(|_| instr.specialised.is_some()) {
            // The assembler exchanges the operands if that saves loading a register.
            if let Some(loaded) = instr.reads[0] {
                let weight = self.weight();
                let loads = &mut self.selected.use_info[loaded.index()].loads;
                *loads = loads.saturating_sub(weight);
            }
            self.selected.use_info[b.index()].needs_memory |= !HandlerForm::reads_registers(op, ty);
        }
        instr
    }

    fn statement(&mut self, at: usize, step: &Step) -> MachineInstr {
        match *step {
            Step::Read { place, result } => {
                let is_read_only = self.analysis.is_read_only(place.array);
                let (read, array) = self.access(place, READ_PRIVATE, |element| match element {
                    _ if is_read_only => [READ_NC_32, READ_NC_64][element.size() / 8],
                    Element::I8 => READ_I8,
                    Element::I16 => READ_I16,
                    _ => [READ_U8, READ_U16, READ_32, READ_64][element.size().ilog2() as usize],
                });
                let read = match self.analysis.uniformity.is_uniform(result.into()) {
                    true => instr(READ_UNIFORM, []).flagged(read == READ_NC_64),
                    false => instr(read, []).flagged(self.streaming.contains(&at)),
                };
                let read = self.with_symbol(read, B, array);
                self.on(place.position, read, &[])
            }
            Step::Write { place, value } => {
                let (write, array) = self.access(place, WRITE_PRIVATE, |element| {
                    [WRITE_8, WRITE_16, WRITE_32, WRITE_64][element.size().ilog2() as usize]
                });
                let write = self.with_symbol(instr(write, []), C, array);
                self.on(value, write, &[place.position])
            }
            Step::Update { with: with @ (Op::Exchange | Op::Cas), place, value, result } => {
                let is_wide = value.ty().is_wide();
                let array = LinkSymbol::Argument(KernelArg::Array(place.array, 0));
                let locate = self.with_symbol(instr(LOCATE, []).flagged(is_wide), B, array);
                let locate = self.on(place.position, locate, &[]);
                self.push(locate);
                self.held = None;
                let c = Some(Instruction::default().plus(BitField::FLAG, (with == Op::Cas).into()));
                let exchange = MachineInstr { c, ..instr(EXCHANGE, []).flagged(is_wide) };
                self.with_operands(
                    exchange,
                    &[value, if with == Op::Cas { result.into() } else { value }],
                    false,
                )
            }
            Step::Update { with, place, value, .. } => {
                let c = Some(Instruction::new(operation(with, value.ty(), HandlerForm::Atomic), 0));
                let update = MachineInstr { c, ..instr(UPDATE, []).flagged(value.ty().is_wide()) };
                let update = self.with_symbol(
                    update,
                    C,
                    LinkSymbol::Argument(KernelArg::Array(place.array, 0)),
                );
                self.on(value, update, &[place.position])
            }
            Step::Clear(array) => {
                let rows = self.analysis.module.array(array).fixed_len().expect("it is private");
                self.with_symbol(instr(CLEAR, [rows as u32]), C, LinkSymbol::Private(array, 0))
            }
            Step::Check { index, size, site } => {
                let check = self.with_symbol(instr(CHECK, []), C, LinkSymbol::InvokeSite(site));
                self.on(index, check, &[size])
            }
            Step::Assert { condition, value, site } => {
                let assert = self.with_symbol(instr(ASSERT, []), C, LinkSymbol::InvokeSite(site));
                self.on(condition, assert, &[value])
            }
            Step::Leader { value, .. } => self.on(value, instr(LEADER, []), &[]),
            _ => unreachable!("{step:?} is no statement of a stage"),
        }
    }

    /// The handler for an access to an element, and the symbol of the array's row or argument.
    fn access(
        &self,
        place: ElementRef,
        private: u32,
        shared: impl Fn(Element) -> u32,
    ) -> (u32, LinkSymbol) {
        if self.analysis.module.is_private(place.array) {
            return (private, LinkSymbol::Private(place.array, place.offset));
        }
        let element = self.analysis.module.array(place.array).element;
        let bytes = u64::from(place.offset) * element.size() as u64;
        (shared(element), LinkSymbol::Argument(KernelArg::Array(place.array, bytes)))
    }

    /// `instr`, with `symbol` as an operand.
    fn with_symbol(
        &mut self,
        mut instr: MachineInstr,
        operand: usize,
        symbol: LinkSymbol,
    ) -> MachineInstr {
        instr.operand(operand).b = self.selected.symbols.len() as u32;
        instr.is_symbol[operand] = true;
        self.selected.symbols.push(symbol);
        instr
    }

    /// `instr`, with `value` in the accumulator and any other as `b`.
    fn on(&mut self, value: Value, mut instr: MachineInstr, other: &[Value]) -> MachineInstr {
        instr.reads[0] = self.load_accumulator(value);
        self.with_operands(instr, other, false)
    }

    /// Gets `value` into the accumulator. Returns the register that the next instruction must load.
    #[inline(always)]
    fn load_accumulator(&mut self, value: Value) -> Option<VReg> {
        if let Some(var) = value.var() {
            return self.fetch(VReg::of(var));
        }
        let splat = self.with_operands(instr(SPLAT, []), &[value], true);
        self.push(splat);
        self.held = None;
        None
    }

    fn fetch(&mut self, vreg: VReg) -> Option<VReg> {
        if self.held.replace(vreg) == Some(vreg) {
            return None;
        }
        let weight = self.weight();
        let loads = &mut self.selected.use_info[vreg.index()].loads;
        *loads = loads.saturating_add(weight);
        Some(self.located(vreg))
    }

    fn located(&mut self, vreg: VReg) -> VReg {
        let weight = self.weight();
        let reads = &mut self.selected.use_info[vreg.index()].reads;
        *reads = reads.saturating_add(weight);
        vreg
    }

    /// How often the current step is taken to run.
    fn weight(&self) -> u32 {
        1 << (3 * self.open_loops.len()).min(21)
    }

    #[inline(always)]
    fn with_operands(
        &mut self,
        mut instr: MachineInstr,
        values: &[Value],
        is_c_free: bool,
    ) -> MachineInstr {
        for (at, &value) in values.iter().enumerate() {
            let mut argument = |this: &mut Self, argument| {
                instr = this.with_symbol(instr, at, LinkSymbol::Argument(argument));
                WordSource::Argument
            };
            let word = match value {
                Value::Var(var) => {
                    instr.reads[1 + at] = Some(self.located(VReg::of(var)));
                    WordSource::Constant
                }
                Value::Const(constant) if constant.bits >> 32 == 0 => {
                    instr.operand(at).b = constant.bits as u32;
                    WordSource::Constant
                }
                Value::Const(constant) if is_c_free => {
                    instr.operand(at).b = constant.bits as u32;
                    instr.c = Some(Instruction::new(0, (constant.bits >> 32) as u32));
                    WordSource::Long
                }
                Value::Const(constant) => argument(self, KernelArg::Constant(constant.bits)),
                Value::Uniform(index, _) => {
                    let uniform = self.analysis.code.uniforms[index as usize];
                    argument(self, KernelArg::Uniform(uniform))
                }
            };
            let operand = instr.operand(at);
            *operand = operand.plus(BitField::WORD, word as u32);
        }
        instr
    }

    #[inline(always)]
    fn produce(&mut self, instr: MachineInstr, result: VReg, is_masked: bool) {
        self.push(MachineInstr { store: Some(result), is_masked, ..instr });
        self.held = Some(result);
    }

    /// Makes the next instruction a jump target, where the accumulator is unknown. Returns its
    /// position.
    fn target(&mut self) -> usize {
        (self.held, self.is_at_target) = (None, true);
        self.selected.instrs.len()
    }

    fn mark(&mut self, step: usize) {
        let position = self.target();
        self.selected.targets.insert(step as u32, position);
    }

    #[inline(always)]
    fn push(&mut self, instr: MachineInstr) {
        let is_target = std::mem::take(&mut self.is_at_target);
        self.selected.instrs.push(MachineInstr { is_target, ..instr });
    }

    fn new_vreg(&mut self, location: Option<VRegLocation>) -> VReg {
        self.selected.use_info.push(UseInfo { location, ..UseInfo::default() });
        VReg::at(self.selected.use_info.len() - 1)
    }
}
