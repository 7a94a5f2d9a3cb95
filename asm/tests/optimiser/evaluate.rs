//! A plain evaluator of bytecode, stored or lowered, which records all that can be observed.
//!
//! It panics on what no tier would notice: an unchecked access outside its array.

use gpuvm_asm::Program;
use gpuvm_asm::program::{ArrayId, Function, Instr, Operand, Role};
use gpuvm_kernel::{Op, Scalar};

const FUEL: u32 = 300;

#[derive(Clone, Debug, PartialEq)]
pub struct Memory {
    pub sizes: Vec<i128>,
    pub values: Vec<Scalar>,
}

#[derive(Debug, PartialEq)]
pub struct Outcome {
    /// Prints and loop turns in order, and then the trap if there was one.
    pub events: Vec<String>,
    pub trapped: bool,
    pub results: Vec<Memory>,
}

/// `argument` gives the contents of the input or param with a name.
pub fn evaluate(program: &Program, argument: impl Fn(&str) -> Memory) -> Outcome {
    let arrays = program.arrays.iter().map(|array| {
        if array.role.is_argument() {
            return argument(&array.name);
        }
        let sizes = array.sizes.iter().map(|size| size.fixed().unwrap_or(0).into()).collect();
        let zeros = Memory::zeros(sizes, Scalar::zero(array.element.value_type()));
        Memory { values: array.values.clone().unwrap_or(zeros.values), ..zeros }
    });
    let mut machine = Machine {
        program,
        arrays: arrays.collect(),
        events: Vec::new(),
        totals: Vec::new(),
        fuel: FUEL,
    };
    let trap = machine.call(program.functions.last().unwrap(), &[]).err();
    let Machine { arrays, mut events, .. } = machine;
    let trapped = trap.is_some();
    events.extend(trap);
    let shared = arrays.into_iter().zip(&program.arrays);
    let shared =
        shared.filter(|(_, array)| array.role.is_writable() && array.role != Role::Private);
    Outcome { events, trapped, results: shared.map(|(memory, _)| memory).collect() }
}

impl Memory {
    fn zeros(sizes: Vec<i128>, zero: Scalar) -> Self {
        Self { values: vec![zero; sizes.iter().product::<i128>() as usize], sizes }
    }
}

/// How a stretch of code ended.
enum Flow {
    Next,
    Break,
    Continue,
    Leave,
    Return(Vec<Scalar>),
    /// A loop's `while` did not pass.
    Done,
}

type Trap<T> = Result<T, String>;
type Registers = [Option<Scalar>];

struct Machine<'a> {
    program: &'a Program,
    arrays: Vec<Memory>,
    events: Vec<String>,
    /// The current stage's contributions: combiner, array, position and value.
    totals: Vec<(Op, ArrayId, usize, Scalar)>,
    fuel: u32,
}

/// Splits the code after an opener into the two arms of its block, and the rest.
fn split_block(code: &[Instr]) -> (&[Instr], &[Instr], &[Instr]) {
    let (mut depth, mut middle) = (0, None);
    for (at, instr) in code.iter().enumerate() {
        match (instr.op, depth, middle) {
            (Op::Else, 0, _) => middle = Some(at),
            (Op::End, 0, Some(middle)) => {
                return (&code[..middle], &code[middle + 1..at], &code[at + 1..]);
            }
            (Op::End, 0, None) => return (&code[..at], &[], &code[at + 1..]),
            _ => depth += i32::from(instr.opens_block()) - i32::from(instr.op == Op::End),
        }
    }
    panic!("a block has no end")
}

fn integer(value: Scalar) -> i128 {
    value.as_integer().unwrap()
}

/// Every NaN counts as one.
fn canonical(value: Scalar) -> Scalar {
    match value.as_float() {
        Some(float) if float.is_nan() => {
            Scalar { bits: u64::MAX >> if value.ty.is_wide() { 0 } else { 32 }, ..value }
        }
        _ => value,
    }
}

impl Machine<'_> {
    fn call(&mut self, function: &Function, arguments: &[Scalar]) -> Trap<Vec<Scalar>> {
        let mut registers = vec![None; function.register_count as usize];
        for (param, &argument) in function.params.iter().zip(arguments) {
            registers[param.index as usize] = Some(argument);
        }
        match self.run(&function.code, &mut registers)? {
            Flow::Return(results) => Ok(results),
            _ => Ok(Vec::new()),
        }
    }

    /// Runs one arm, and then forgets the registers that it declared.
    fn run(&mut self, code: &[Instr], registers: &mut Registers) -> Trap<Flow> {
        let outer: Vec<bool> = registers.iter().map(Option::is_some).collect();
        let flow = self.run_in_scope(code, registers);
        for (register, is_outer) in registers.iter_mut().zip(outer) {
            register.take_if(|_| !is_outer);
        }
        flow
    }

    fn run_in_scope(&mut self, mut code: &[Instr], registers: &mut Registers) -> Trap<Flow> {
        while let Some(instr) = code.split_off_first() {
            let value = |operand: &Operand| match *operand {
                Operand::Reg(reg) => Some(registers[reg.index as usize].expect("out of scope")),
                other => other.scalar(),
            };
            let values: Vec<Scalar> = instr.operands.iter().filter_map(value).collect();
            let flow = match instr.op {
                _ if instr.opens_block() => {
                    let (first, second, rest) = split_block(code);
                    code = rest;
                    match instr.op {
                        Op::If => {
                            self.run(if values[0].get() { first } else { second }, registers)?
                        }
                        _ => self.block(instr, &values, first, registers)?,
                    }
                }
                Op::While if values[0].get() => self.turn(instr).map(|()| Flow::Next)?,
                Op::While => Flow::Done,
                Op::Break => Flow::Break,
                Op::Continue => Flow::Continue,
                Op::Leave => Flow::Leave,
                Op::Return => Flow::Return(values),
                _ => {
                    let results = match instr.function() {
                        Some(callee) => self.call(&self.program[callee], &values)?,
                        None => self
                            .statement(instr, &values)
                            .map_err(|why| format!("{why} @{}", instr.line))?,
                    };
                    for (reg, result) in instr.results.iter().zip(results) {
                        assert_eq!(reg.ty, result.ty);
                        registers[reg.index as usize] = Some(result);
                    }
                    Flow::Next
                }
            };
            if !matches!(flow, Flow::Next) {
                return Ok(flow);
            }
        }
        Ok(Flow::Next)
    }

    fn block(
        &mut self,
        head: &Instr,
        values: &[Scalar],
        body: &[Instr],
        registers: &mut Registers,
    ) -> Trap<Flow> {
        if head.op == Op::Block {
            return self
                .run(body, registers)
                .map(|flow| if let Flow::Leave = flow { Flow::Next } else { flow });
        }
        let length = |range: &[Scalar]| {
            (integer(range[1]) + i128::from(range[2].bits) - integer(range[0])).max(0)
        };
        let turns = values.chunks(3).map(length).fold(1, i128::saturating_mul);
        for turn in (0..).take_while(|&turn| head.op == Op::Loop || turn < turns) {
            let mut rest = turn;
            for (counter, range) in head.results.iter().zip(values.chunks(3)).rev() {
                let value = integer(range[0]) + rest % length(range);
                registers[counter.index as usize] = Some(Scalar::from_integer(counter.ty, value));
                rest /= length(range);
            }
            if head.op != Op::Loop {
                self.turn(head)?;
            }
            match self.run(body, registers)? {
                Flow::Next | Flow::Continue => {}
                Flow::Break | Flow::Done => break,
                flow => return Ok(flow),
            }
        }
        if head.op == Op::Parallel {
            for (with, array, position, value) in std::mem::take(&mut self.totals) {
                self.combine(with, array, position, value);
            }
        }
        Ok(Flow::Next)
    }

    fn turn(&mut self, instr: &Instr) -> Trap<()> {
        self.events.push(format!("turn @{}", instr.line));
        self.fuel = self.fuel.checked_sub(1).ok_or("out of fuel")?;
        Ok(())
    }

    fn statement(&mut self, instr: &Instr, values: &[Scalar]) -> Trap<Vec<Scalar>> {
        let shown = || {
            let values: Vec<_> = values.iter().map(Scalar::to_string).collect();
            format!("{} {values:?}", self.program[instr.text().unwrap()])
        };
        match (instr.op, instr.array()) {
            (Op::Assert, _) if values[0].get() => {}
            (Op::Assert, _) => return Err(shown()),
            (Op::Print, _) => self.events.push(shown()),
            (_, Some(id)) => return self.access(instr, id, values).map(Vec::from_iter),
            (op, None) => return Ok(vec![canonical(op.evaluate(values).unwrap())]),
        }
        Ok(Vec::new())
    }

    fn access(&mut self, instr: &Instr, id: ArrayId, values: &[Scalar]) -> Trap<Option<Scalar>> {
        let array = &self.program[id];
        let zero = Scalar::zero(array.element.value_type());
        let memory = &mut self.arrays[id.0 as usize];
        let check = |axis, index, size| match (0..size).contains(&index) {
            true => Ok(index),
            false => {
                Err(format!("index {index} outside axis {axis} of {}, size {size}", array.name))
            }
        };
        let locate = |memory: &Memory| {
            let mut axes = (0..).zip(values).zip(&memory.sizes);
            axes.try_fold(0, |at, ((axis, &index), &size)| {
                Trap::Ok(at * size as usize + check(axis, integer(index), size)? as usize)
            })
        };
        let unchecked = || usize::try_from(integer(values[0])).expect("a negative position");
        let last = values.last().map(|&value| canonical(value));
        match (instr.op, instr.operands[0]) {
            (Op::Dim, _) => {
                return Ok(Some(Scalar::new(memory.sizes[values[0].bits as usize] as i32)));
            }
            (Op::Load, _) => return Ok(Some(memory.values[locate(memory)?])),
            (Op::Read, _) => return Ok(Some(memory.values[unchecked() + values[1].bits as usize])),
            (Op::Write, _) => memory.values[unchecked() + values[1].bits as usize] = last.unwrap(),
            (Op::Check, _) => {
                check(integer(values[0]), integer(values[1]), integer(values[2]))?;
            }
            (Op::Clear, _) => memory.values.fill(zero),
            (Op::Store, _) => {
                let position = locate(memory)?;
                memory.values[position] = match (array.element.narrow_range(), last.unwrap()) {
                    (Some((low, high)), value) => Scalar::new(value.get::<i32>().clamp(low, high)),
                    (None, value) => value,
                };
            }
            (Op::Shape, _) => {
                let sizes: Vec<_> = values.iter().map(|&size| integer(size)).collect();
                match array.role.is_argument() {
                    true if sizes == memory.sizes => {}
                    false if sizes.iter().all(|&size| size >= 0) => {
                        *memory = Memory::zeros(sizes, zero)
                    }
                    _ => return Err(format!("bad shape for {}", array.name)),
                }
            }
            (Op::Swap, _) if let Operand::Array(other) = instr.operands[1] => {
                self.arrays.swap(id.0 as usize, other.0 as usize);
            }
            (Op::Atomic, Operand::Combiner(with)) => {
                let position = locate(memory)?;
                self.combine(with, id, position, last.unwrap());
            }
            (Op::Update, Operand::Combiner(with)) => {
                return Ok(Some(self.combine(with, id, unchecked(), last.unwrap())));
            }
            (Op::Reduce | Op::Total, Operand::Combiner(with)) => {
                self.totals.push((with, id, locate(memory)?, last.unwrap()));
            }
            (op, _) => panic!("cannot evaluate {op:?}"),
        }
        Ok(None)
    }

    /// Gives the old value.
    fn combine(&mut self, with: Op, id: ArrayId, position: usize, value: Scalar) -> Scalar {
        let element = &mut self.arrays[id.0 as usize].values[position];
        std::mem::replace(element, canonical(with.evaluate(&[*element, value]).unwrap()))
    }
}
