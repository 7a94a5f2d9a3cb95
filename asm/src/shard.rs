//! Decides whether a script may be run in shards: with its arrays cut along the axes of one named
//! size, each piece as a run of its own, and the results joined.
//!
//! A **row** is one position along that size, and a **row loop** is a stage or a `for` whose counter
//! runs over all the rows. A shard counts its rows from 0, and sees its own length as the size. The
//! joined results are those of a whole run if:
//!
//! - a cut axis is indexed only by a row loop's counter, and row loops do not nest;
//! - that counter and the size serve for nothing else, but for messages;
//! - a row loop writes only its own row and its own variables, and is never left early.
//!
//! All that is outside the row loops is then the same in every shard.

use gpuvm_kernel::Op;
use rustc_hash::{FxHashMap, FxHashSet};

use crate::lower::PackedChunk;
use crate::plan::{Code, Value};
use crate::program::{CounterRange, ExternId, Function, Instr, Operand, Program, Role, Size};

/// What a value has to do with the cut.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Class {
    /// It is what it would be in a whole run.
    Invariant,
    Row,
    Length,
    /// It was computed from the row's number, or from the length.
    FromRow,
    FromLength,
}

impl Class {
    fn derived(self) -> Self {
        match self {
            Self::Row => Self::FromRow,
            Self::Length => Self::FromLength,
            other => other,
        }
    }

    fn join(self, other: Self) -> Self {
        match self {
            _ if self == other => self,
            Self::Invariant => other.derived(),
            _ => self.derived(),
        }
    }
}

/// All the calls of a function, joined.
#[derive(Clone)]
struct Calls {
    arguments: Vec<Class>,
    /// Whether any of them is in a row loop.
    is_in_row: bool,
}

impl Calls {
    fn join(known: &mut Option<Self>, call: Self) {
        let Some(known) = known else { return *known = Some(call) };
        known.is_in_row |= call.is_in_row;
        known.arguments.iter_mut().zip(call.arguments).for_each(|(a, b)| *a = a.join(b));
    }
}

/// Says why `script` cannot be cut along `size`, unless it can. `bodies` gives those of an extern.
pub fn check<'a>(
    script: &Program,
    size: &str,
    bodies: impl Fn(ExternId) -> &'a [PackedChunk],
) -> Result<(), String> {
    let main = (script.functions.len() - 1, Calls { arguments: Vec::new(), is_in_row: false });
    let invoked = Checker::new(script, size).check([main]).map_err(|(line, why)| {
        let (file, line) = script.locate(line);
        format!("{file}:{line} {why}")
    })?;
    for (id, calls) in (0..).map(ExternId).zip(invoked) {
        let Some(calls) = calls else { continue };
        let check = |chunk| check_bodies(chunk, size, &calls);
        let outcome = bodies(id).iter().try_for_each(check);
        outcome.map_err(|why| format!("a body of `{}` {why}", script[script[id].table].name))?;
    }
    Ok(())
}

fn check_bodies(chunk: &PackedChunk, size: &str, calls: &Calls) -> Result<(), String> {
    let varying = calls.arguments.iter().enumerate().filter(|(_, it)| **it != Class::Invariant);
    for (position, &class) in varying {
        let reads = |formula: Code| {
            let (routine, param) = (formula.entry(), Value::Var(formula.entry().params[position]));
            formula.steps().flat_map(|step| step.reads()).any(|value| value == param)
                || routine.results.contains(&param)
        };
        if chunk.formulas().any(reads) {
            return Err(used_as_a_number(class, size));
        }
    }
    let Some(program) = chunk.bytecode() else { return Ok(()) };
    let entries = program.exports.iter().map(|id| (id.0 as usize, calls.clone()));
    Checker::new(program, size).check(entries).map(drop).map_err(|(_, why)| why)
}

fn used_as_a_number(class: Class, size: &str) -> String {
    match class.derived() {
        Class::FromRow => format!(
            "uses a position along `{size}` as a number, but each shard counts from 0; read it \
             from an input such as `ids: i32[{size}]`"
        ),
        _ => format!("uses `{size}` as a number, but in a shard that is its length; pass a param"),
    }
}

struct Checker<'a> {
    program: &'a Program,
    size: &'a str,
    /// By array.
    cut_axes: Vec<Option<usize>>,
    /// By function, and by extern.
    called: Vec<Option<Calls>>,
    invoked: Vec<Option<Calls>>,
    /// The private arrays that are cleared outside any row loop, by position.
    outer_privates: FxHashSet<usize>,

    // These describe the function that is being checked.
    is_called_in_row: bool,
    /// The class of each register in scope, and how many blocks were open when it was declared.
    registers: FxHashMap<u32, (Class, usize)>,
    /// What opened each block, and the registers that it has declared.
    blocks: Vec<(Op, Vec<u32>)>,
    /// The row loop's position among the blocks.
    row_loop: Option<usize>,
}

impl<'a> Checker<'a> {
    fn new(program: &'a Program, size: &'a str) -> Self {
        let is_cut = |it: &Size| matches!(it, Size::Named(name) if name == size);
        Self {
            program,
            size,
            cut_axes: program.arrays.iter().map(|it| it.sizes.iter().position(is_cut)).collect(),
            called: vec![None; program.functions.len()],
            invoked: vec![None; program.externs.len()],
            outer_privates: FxHashSet::default(),
            is_called_in_row: false,
            registers: FxHashMap::default(),
            blocks: Vec::new(),
            row_loop: None,
        }
    }

    /// Gives the calls of each extern, or else a line and what is wrong there.
    fn check(
        mut self,
        entries: impl IntoIterator<Item = (usize, Calls)>,
    ) -> Result<Vec<Option<Calls>>, (u32, String)> {
        entries.into_iter().for_each(|(at, calls)| self.called[at] = Some(calls));
        // A function calls only those before it, so by now all of its own calls have been seen.
        for (at, function) in self.program.functions.iter().enumerate().rev() {
            let Some(calls) = self.called[at].take() else { continue };
            self.enter(function, calls);
            for instr in &function.code {
                self.instruction(instr).map_err(|why| (instr.line, why))?;
            }
        }
        Ok(self.invoked)
    }

    fn enter(&mut self, function: &Function, calls: Calls) {
        let params = function.params.iter().zip(calls.arguments);
        self.registers = params.map(|(param, class)| (param.index, (class, 0))).collect();
        self.is_called_in_row = calls.is_in_row;
    }

    fn instruction(&mut self, instr: &Instr) -> Result<(), String> {
        let (size, operands) = (self.size, &instr.operands[..]);
        let mut result = Class::Invariant;
        match instr.op {
            op if op.is_operation() => result = self.operation(op, operands),
            Op::Parallel | Op::For => return self.open_loop(instr),
            Op::If | Op::Loop | Op::Block => {
                self.require_invariant(operands)?;
                self.blocks.push((instr.op, Vec::new()));
            }
            Op::Else | Op::End => {
                let (_, declared) = self.blocks.pop().expect("the verifier matches blocks");
                declared.iter().for_each(|register| _ = self.registers.remove(register));
                self.row_loop.take_if(|at| *at == self.blocks.len());
                self.blocks.extend((instr.op == Op::Else).then(|| (Op::If, Vec::new())));
            }
            Op::Break | Op::Leave | Op::Return => {
                let ends = |(op, _): &(Op, _)| match instr.op {
                    Op::Break => matches!(op, Op::Loop | Op::For),
                    exit => (exit, *op) == (Op::Leave, Op::Block),
                };
                if self.row_loop.is_some() && self.blocks.iter().rposition(ends) <= self.row_loop {
                    return Err(format!("leaves a loop over `{size}` before its end"));
                }
                self.require_invariant(operands)?;
            }
            Op::Call if let Some(id) = instr.function() => {
                let call = self.call(&operands[1..]);
                Calls::join(&mut self.called[id.0 as usize], call);
            }
            Op::Invoke if let Some(id) = instr.external() => {
                self.check_indices(self.program[id].table.0 as usize, &operands[1..2])?;
                let call = self.call(&operands[2..]);
                Calls::join(&mut self.invoked[id.0 as usize], call);
            }
            Op::Assert => self.require_invariant(&operands[..1])?,
            Op::Print => {}
            op if op.is_collective() || matches!(op, Op::List | Op::Push) => {
                let is_cut = |it: &Operand| {
                    it.array().is_some_and(|id| self.cut_axes[id.0 as usize].is_some())
                };
                if self.is_in_row() || operands.iter().any(is_cut) {
                    let name = op.mnemonic();
                    return Err(format!("would mix rows along `{size}` in its `{name}`"));
                }
                self.require_invariant(operands)?;
            }
            _ if instr.array().is_some() => result = self.access(instr)?,
            _ => self.require_invariant(operands)?,
        }
        instr.results.iter().try_for_each(|register| self.assign(register.index, result))
    }

    fn operation(&self, op: Op, operands: &[Operand]) -> Class {
        use Class::*;
        let classes: Vec<Class> = operands.iter().map(|&it| self.class(it)).collect();
        let is = |at: usize, value| operands[at].scalar().is_some_and(|it| it.bits == value);
        match (op, &classes[..]) {
            (Op::Mov | Op::ToI32 | Op::ToU32 | Op::ToI64 | Op::ToU64, &[class]) => class,
            // These hold in every shard as they do in the whole, since a shard is empty only then.
            (Op::Eq | Op::Ne, [Length, Length]) | (Op::Lt, [Row, Length]) => Invariant,
            (Op::Eq | Op::Ne | Op::Le, [Length, Invariant]) if is(1, 0) => Invariant,
            (Op::Eq | Op::Ne | Op::Lt | Op::Le, [Invariant, Length]) if is(0, 0) => Invariant,
            (Op::Le, [Invariant, Length]) if is(0, 1) => Invariant,
            _ => classes.into_iter().fold(Invariant, Class::join),
        }
    }

    fn open_loop(&mut self, instr: &Instr) -> Result<(), String> {
        self.blocks.push((instr.op, Vec::new()));
        for (counter, range) in instr.results.iter().zip(CounterRange::all(&instr.operands)) {
            let starts_at_zero = range.start.scalar().is_some_and(|it| it.bits == 0);
            if self.class(range.end) != Class::Length || !starts_at_zero || range.is_inclusive {
                self.require_invariant(&range.bounds())?;
                self.assign(counter.index, Class::Invariant)?;
            } else if self.is_in_row() {
                return Err(format!("loops over `{}` inside another such loop", self.size));
            } else {
                self.row_loop = Some(self.blocks.len() - 1);
                self.assign(counter.index, Class::Row)?;
            }
        }
        Ok(())
    }

    /// Checks a statement that names an array, and gives the class of its result.
    fn access(&mut self, instr: &Instr) -> Result<Class, String> {
        let is_array = |operand: &Operand| matches!(operand, Operand::Array(_));
        let at = instr.operands.iter().position(is_array).expect("it names one");
        let (array, rest) =
            (instr.array().expect("it names one").0 as usize, &instr.operands[at + 1..]);
        let (size, cut, name) = (self.size, self.cut_axes[array], &self.program.arrays[array].name);
        match (instr.op, rest) {
            (Op::Dim, [Operand::Const(axis)]) if cut == Some(axis.bits as usize) => {
                return Ok(Class::Length);
            }
            (Op::Dim, _) => return Ok(Class::Invariant),
            (Op::Shape, _) => {
                let wanted =
                    |axis| if cut == Some(axis) { Class::Length } else { Class::Invariant };
                if rest.iter().enumerate().any(|(axis, &it)| self.class(it) != wanted(axis)) {
                    return Err(format!(
                        "sizes `{name}` in a way that cannot be cut: `{size}` must be the length \
                         of an input, and stand alone for at most one axis of an array"
                    ));
                }
            }
            (Op::Swap, &[Operand::Array(other)]) => {
                if self.is_in_row() || cut != self.cut_axes[other.0 as usize] {
                    return Err(format!("swaps `{name}` in a way that mixes rows along `{size}`"));
                }
            }
            (Op::Clear, _) if !self.is_in_row() => _ = self.outer_privates.insert(array),
            _ => {
                self.check_indices(array, rest)?;
                let is_own = cut.is_some()
                    || self.program.arrays[array].role == Role::Private
                        && !self.outer_privates.contains(&array);
                if instr.op != Op::Load && self.is_in_row() && !is_own {
                    return Err(format!(
                        "writes `{name}`, which has no axis `{size}`, in a loop over `{size}`"
                    ));
                }
            }
        }
        Ok(Class::Invariant)
    }

    /// `operands` are the indices into an array, and then any value for it.
    fn check_indices(&self, array: usize, operands: &[Operand]) -> Result<(), String> {
        let Some(axis) = self.cut_axes[array] else { return self.require_invariant(operands) };
        if self.class(operands[axis]) != Class::Row {
            let (name, size) = (&self.program.arrays[array].name, self.size);
            return Err(format!(
                "may reach another shard's part of `{name}`; index it only by the variable of a \
                 loop over `0..{size}`"
            ));
        }
        self.require_invariant(&operands[..axis])?;
        self.require_invariant(&operands[axis + 1..])
    }

    fn assign(&mut self, register: u32, class: Class) -> Result<(), String> {
        let Some(&(old, depth)) = self.registers.get(&register) else {
            self.registers.insert(register, (class, self.blocks.len()));
            self.blocks.last_mut().into_iter().for_each(|(_, declared)| declared.push(register));
            return Ok(());
        };
        if self.row_loop.is_some_and(|at| depth <= at) {
            return Err(format!(
                "carries a value out of an iteration of a loop over `{}`",
                self.size
            ));
        }
        // In a loop, the uses above have been checked for the old class alone.
        if class == old { Ok(()) } else { Err(used_as_a_number(old.join(class), self.size)) }
    }

    fn require_invariant(&self, operands: &[Operand]) -> Result<(), String> {
        let varying = operands.iter().map(|&it| self.class(it)).find(|&it| it != Class::Invariant);
        varying.map_or(Ok(()), |class| Err(used_as_a_number(class, self.size)))
    }

    fn call(&self, arguments: &[Operand]) -> Calls {
        let arguments = arguments.iter().map(|&it| self.class(it)).collect();
        Calls { arguments, is_in_row: self.is_in_row() }
    }

    fn class(&self, operand: Operand) -> Class {
        operand.reg().map_or(Class::Invariant, |register| self.registers[&register.index].0)
    }

    fn is_in_row(&self) -> bool {
        self.is_called_in_row || self.row_loop.is_some()
    }
}
