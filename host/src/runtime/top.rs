//! Evaluates top-level code on the host, one step at a time, from one stage to the next, or from
//! wherever a graph has left off.

use gpuvm_asm::plan::{Command, ElementRef, Part, Plan, Routine, Step, Uniform, Value, Var};
use gpuvm_asm::program::ArrayId;
use gpuvm_kernel::Scalar;
use smallvec::SmallVec;

use super::bind::not_given;
use super::stage::Launch;
use super::{Buffer, Run, Stop};
use crate::Result;
use crate::gpu::graph::Top;

/// Turns and calls between looks at the watch.
const POLL_INTERVAL: u32 = 256;

/// A routine's variables, as words.
pub(super) type Frame = [u64];

/// A routine that is running, or waiting for one that it has called.
pub(super) struct Activation<'a> {
    part: Part<'a>,
    routine: &'a Routine,
    next: usize,
    frame: Box<Frame>,
    /// The caller's variables that take its results.
    results: &'a [Var],
}

impl<'a> Activation<'a> {
    pub(super) fn main(plan: &'a Plan) -> Self {
        Self::enter(plan.part(&plan.top), plan.top.entry(), &[])
    }

    fn enter(part: Part<'a>, routine: &'a Routine, results: &'a [Var]) -> Self {
        Self { part, routine, next: 0, frame: vec![0; routine.types.len()].into(), results }
    }
}

impl<'a> Run<'a> {
    /// Goes on until a stage has to run, or to the end.
    pub(super) fn evaluate(&mut self) -> Result<Option<Launch<'a>>, Stop> {
        let Some(mut current) = self.stack.pop() else { return Ok(None) };
        let mut ticks = 0u32;
        loop {
            let Activation { part, routine, .. } = current;
            self.part = part;
            let Some(step) = routine.steps.get(current.next) else {
                let Some(mut caller) = self.stack.pop() else { return Ok(None) };
                self.copy(&routine.results, &current.frame, current.results, &mut caller.frame)?;
                current = caller;
                continue;
            };
            current.next += 1;
            let mut call = None;
            match step {
                Step::Branch { condition, when, to } => {
                    if self.word(*condition, &current.frame)? == u64::from(*when) {
                        current.next = routine.labels[to];
                    }
                }
                Step::Jump(to) | Step::Repeat(to) => current.next = routine.labels[to],
                Step::Call(it) => {
                    let callee =
                        Activation::enter(part, &part.code.routines[it.routine], &it.results);
                    call = Some((callee, &it.arguments));
                }
                Step::Invoke(it) => {
                    let body = self
                        .plan
                        .body_table(it.table)
                        .body(self.word(it.index, &current.frame)? as usize);
                    call = Some((
                        Activation::enter(body, body.code.entry(), &it.results),
                        &it.arguments,
                    ));
                }
                Step::Command(command) => {
                    if let Some(launch) = self.command(command, &current.frame)? {
                        self.stack.push(current);
                        return Ok(Some(launch));
                    }
                }
                _ => self.step(step, &mut current.frame)?,
            }
            if let Some((mut callee, arguments)) = call {
                self.copy(arguments, &current.frame, &callee.routine.params, &mut callee.frame)?;
                self.stack.push(std::mem::replace(&mut current, callee));
            }
            if matches!(step, Step::Repeat(_) | Step::Call(_)) {
                ticks = ticks.wrapping_add(1);
                if ticks.is_multiple_of(POLL_INTERVAL) {
                    self.watch().check()?;
                }
            }
        }
    }

    /// Puts the state of top-level code, which waits at a stage, in the conductor's `words`, and
    /// gives the instruction of that launch.
    pub(super) fn store_stack(&self, top: &Top, words: &mut [u64]) -> u32 {
        let mut caller = None;
        for Activation { routine, next, frame, results, .. } in &self.stack {
            let number = self.plan.top.routines.element_offset(routine).expect("it is no body's");
            let layout = &top.routines[number];
            words[layout.first_variable as usize..][..frame.len()].copy_from_slice(frame);
            if let Some((routine, next)) = caller.replace((number, *next)) {
                words[layout.return_slot as usize] =
                    top.return_to(routine, next, results.len()).into();
            }
        }
        let (routine, next) = caller.expect("a routine is running");
        top.start_of(routine, next - 1)
    }

    /// The reverse, for a conductor that has stopped before the instruction `next`.
    pub(super) fn load_stack(&mut self, top: &Top, next: u32, words: &[u64]) {
        let (part, routines) = (self.plan.part(&self.plan.top), &self.plan.top.routines);
        self.stack.clear();
        let (mut number, mut next) = top.step_of(next);
        loop {
            let (routine, layout) = (&routines[number], &top.routines[number]);
            let frame = words[layout.first_variable as usize..][..routine.types.len()].into();
            let mut activation = Activation { part, routine, next, frame, results: &[] };
            if number + 1 == routines.len() {
                self.stack.push(activation);
                return self.stack.reverse();
            }
            let (caller, step) = top.step_of(words[layout.return_slot as usize] as u32 - 1);
            if let Step::Call(call) = &routines[caller].steps[step] {
                activation.results = &call.results;
            }
            self.stack.push(activation);
            (number, next) = (caller, step + 1);
        }
    }

    fn step(&mut self, step: &Step, frame: &mut Frame) -> Result<()> {
        let mut words = [0; 3];
        for (word, operand) in words.iter_mut().zip(step.reads()) {
            *word = self.word(operand, frame)?;
        }
        let ([a, b, c], first_site) = (words, self.part.first_site);
        let position = |place: ElementRef| a as usize + place.offset as usize;
        match *step {
            Step::Compute { op, result, ref operands } => {
                let apply = op.function(operands[operands.len() - 1].ty());
                frame[result.index as usize] = apply.expect("the verifier checks types")(a, b, c);
            }
            Step::Read { result, place } => {
                frame[result.index as usize] = self.buffer(place.array).read(position(place))?;
            }
            Step::Write { place, .. } => self.buffer(place.array).write(position(place), b)?,
            Step::Update { with, result, place, .. } => {
                let combine = with.function(result.ty).expect("the verifier checks combiners");
                let buffer = self.buffer(place.array);
                let old = buffer.read(position(place))?;
                buffer.write(position(place), combine(old, b, 0))?;
                frame[result.index as usize] = old;
            }
            Step::Clear(array) if self.is_in_body() => {
                self.body_arrays.insert(array, not_given(self.part.module.array(array))?);
            }
            Step::Clear(array) => self.buffer(array).clear(),
            Step::Check { site, .. } if a >= b => {
                return Err(self.trap(first_site + site, a, b as u32, Vec::new()));
            }
            Step::Assert { site, .. } if a == 0 => {
                return Err(self.trap(first_site + site, b, 0, Vec::new()));
            }
            _ => {}
        }
        Ok(())
    }

    fn command(&mut self, command: &Command, frame: &Frame) -> Result<Option<Launch<'a>>, Stop> {
        match command {
            Command::Launch { stage, ranges } => return Ok(self.launch(*stage, ranges, frame)?),
            Command::Shape { array, sizes } => {
                let sizes: SmallVec<[i32; 4]> =
                    self.scalars(sizes, frame)?.into_iter().map(Scalar::get).collect();
                self.shape(*array, &sizes)?;
            }
            &Command::Swap { arrays, line } => {
                let [first, second] = arrays.map(|id| id.0 as usize);
                if self.buffers[first].shape() != self.buffers[second].shape() {
                    return Err(self.bad_swap(arrays, line).into());
                }
                self.buffers.swap(first, second);
            }
            Command::Print { format, values } => {
                let values = self.scalars(values, frame)?;
                self.print(*format, &values);
            }
        }
        Ok(None)
    }

    fn copy(
        &mut self,
        values: &[Value],
        from: &Frame,
        variables: &[Var],
        to: &mut Frame,
    ) -> Result<()> {
        for (&value, var) in values.iter().zip(variables) {
            to[var.index as usize] = self.word(value, from)?;
        }
        Ok(())
    }

    fn scalars(&mut self, values: &[Value], frame: &Frame) -> Result<SmallVec<[Scalar; 4]>> {
        values.iter().map(|&value| self.scalar(value, frame)).collect()
    }

    pub(super) fn scalar(&mut self, value: Value, frame: &Frame) -> Result<Scalar> {
        Ok(Scalar { ty: value.ty(), bits: self.word(value, frame)? })
    }

    fn word(&mut self, value: Value, frame: &Frame) -> Result<u64> {
        match value {
            Value::Var(var) => Ok(frame[var.index as usize]),
            Value::Const(constant) => Ok(constant.bits),
            Value::Uniform(index, _) => {
                self.uniform(self.part.code.uniforms[index as usize], frame)
            }
        }
    }

    pub(super) fn uniform(&mut self, uniform: Uniform, frame: &Frame) -> Result<u64> {
        match uniform {
            Uniform::Outer(value) => self.word(value, frame),
            Uniform::Dim(array, axis) => Ok(self.buffer(array).shape()[axis] as u64),
            Uniform::Element(array, position) => self.buffer(array).read(position),
        }
    }

    pub(super) fn buffer(&mut self, array: ArrayId) -> &mut Buffer<'a> {
        if self.is_in_body() && self.part.module.is_private(array) {
            return self.body_arrays.get_mut(&array).expect("it is cleared before it is used");
        }
        &mut self.buffers[array.0 as usize]
    }

    /// Whether nothing is left to do after the stage that it waits at.
    pub(super) fn is_at_end(&self) -> bool {
        let mut rest = self.stack.iter().flat_map(|it| &it.routine.steps[it.next..]);
        rest.all(|step| matches!(step, Step::Label(_)))
    }

    fn is_in_body(&self) -> bool {
        self.part.module.is_chunk()
    }
}
