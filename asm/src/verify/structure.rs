//! The rules that depend on where an instruction stands: blocks, scopes, jumps and stages.
//!
//! Functions are walked in order, each leaving a [`Summary`] for its callers. Each open block
//! records where jumps from inside it would lead, so no rule searches the stack.

use gpuvm_kernel::Op;
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::private::{Numbering, Set};
use super::{Checked, InstrId, Location, Violation, sites, with_ids};
use crate::Program;
use crate::program::library::CallSummary;
use crate::program::limits::{MAX_CALL_DEPTH, MAX_NESTING};
use crate::program::{ArrayId, FunctionId, Instr, Operand, Reg};

pub(super) fn check(program: &Program) -> Checked<Vec<Summary>> {
    let private = Numbering::of(program);
    let mut summaries = Vec::with_capacity(program.functions.len());
    for (id, function) in with_ids(&program.functions, FunctionId) {
        let walk = Walk {
            program,
            private: &private,
            callees: &summaries,
            summary: Summary::default(),
            blocks: Vec::new(),
            stage: None,
            is_trying: false,
            registers: vec![Register::OutOfScope; function.register_count as usize],
            cleared: Set::default(),
            in_scope: Vec::with_capacity(function.register_count as usize),
        };
        summaries.push(walk.function(id)?);
    }
    for &id in &program.exports {
        let needs = &summaries[id.0 as usize].needs;
        if let Some(missing) = Set::default().add_missing(needs, &Set::default()) {
            let name = &program[private.array(missing)].name;
            let message = format!("this function uses the private array `{name}` with no `clear`");
            return Err(Violation::new(Location::Function(id), message));
        }
    }
    Ok(summaries)
}

/// What a function does, with all that it calls.
#[derive(Default)]
pub(super) struct Summary {
    /// A `parallel`, `swap` or collective, which keeps it from being called in a stage.
    sequential: Option<Op>,
    /// Whether it has a `push` outside its own stages, so that only a stage may call it.
    pushes: bool,
    /// The private arrays that its caller must have cleared.
    needs: Set,
    nesting: usize,
    call_depth: usize,
}

impl Summary {
    /// The part that a library keeps for the programs that import the function.
    pub fn for_callers(&self) -> CallSummary {
        let is_self_contained = Set::default().add_missing(&self.needs, &Set::default()).is_none();
        CallSummary { nesting: self.nesting, call_depth: self.call_depth, is_self_contained }
    }

    /// An import is self-contained and holds no stage, as the rules for libraries have checked.
    fn of_import(CallSummary { nesting, call_depth, .. }: CallSummary) -> Self {
        Self { nesting, call_depth, ..Self::default() }
    }
}

struct Walk<'a> {
    program: &'a Program,
    private: &'a Numbering,
    callees: &'a [Summary],
    summary: Summary,
    blocks: Vec<OpenBlock>,
    stage: Option<OpenStage<'a>>,
    /// Whether the function's `try` has been passed.
    is_trying: bool,
    registers: Vec<Register>,
    cleared: Set,
    /// What the open blocks have brought into scope, innermost last.
    in_scope: Vec<Scoped>,
}

#[derive(Clone, Copy, PartialEq)]
enum Register {
    OutOfScope,
    Variable { in_stage: bool },
    Counter { in_stage: bool },
}

enum Scoped {
    Register(Reg),
    Cleared(usize),
}

struct OpenBlock {
    site: InstrId,
    /// The instruction that began its current part, such as `if` and later `else`.
    part: Op,
    /// The nearest part, here or further out, that is not an `if` or `else`. It decides what
    /// `break` and `continue` mean.
    barrier: Option<Op>,
    can_leave: bool,
    /// The length of [`Walk::in_scope`] when it opened.
    scope_start: usize,
}

struct OpenStage<'a> {
    counters: &'a [Reg],
    /// What was cleared outside, which does not count inside.
    outer_cleared: Set,
    combiners: FxHashMap<(ArrayId, SmallVec<[TargetIndex; 2]>), Operand>,
}

/// An index of a reduction's target. Constants are compared by value, whatever their types.
#[derive(PartialEq, Eq, Hash)]
enum TargetIndex {
    Register(Reg),
    Constant(Option<i128>),
}

impl<'a> Walk<'a> {
    fn function(mut self, id: FunctionId) -> Checked<Summary> {
        let (function, place) = (&self.program[id], Location::Function(id));
        for &param in &function.params {
            ensure!(self.state(param) == Register::OutOfScope, place, "two params are the same");
            self.declare(param, Register::Variable { in_stage: false });
        }
        for (site, instr) in sites(self.program, id) {
            self.reads(site, instr)?;
            self.control(site, instr)?;
            self.private_use(site, instr)?;
            self.writes(site, instr)?;
        }
        if let Some(block) = self.blocks.last() {
            return Err(Violation::new(Location::Instr(block.site), "this block has no `end`"));
        }
        let returns = function.code.last().is_some_and(|last| last.op == Op::Return);
        let is_complete = returns || function.results.is_empty();
        if let Some(op) = self.summary.sequential.filter(|_| self.is_trying) {
            let message = format!("a function with a `try` cannot reach a `{}`", op.mnemonic());
            return Err(Violation::new(place, message));
        }
        let catches_push = self.is_trying && self.summary.pushes;
        ensure!(!catches_push, place, "a function with a `try` cannot reach a `push`");
        ensure!(is_complete, place, "a function with results must end with `return`");
        Ok(self.summary)
    }

    fn reads(&self, site: InstrId, instr: &Instr) -> Checked {
        for (index, operand) in instr.operands.iter().enumerate() {
            ensure!(
                operand.reg().is_none_or(|reg| self.state(reg) != Register::OutOfScope),
                Location::Operand(site, index),
                "this register is not in scope: it must first be written in a block still open"
            );
        }
        Ok(())
    }

    fn writes(&mut self, site: InstrId, instr: &Instr) -> Checked {
        let in_stage = self.stage.is_some();
        for (index, &reg) in instr.results.iter().enumerate() {
            let place = Location::Result(site, index);
            match self.state(reg) {
                Register::OutOfScope if instr.opens_block() => {
                    self.declare(reg, Register::Counter { in_stage });
                }
                Register::OutOfScope => self.declare(reg, Register::Variable { in_stage }),
                _ if instr.opens_block() => {
                    return Err(Violation::new(place, "a counter must be a new register"));
                }
                Register::Counter { .. } => {
                    return Err(Violation::new(place, "only its own loop writes a counter"));
                }
                Register::Variable { in_stage: is_inner } => ensure!(
                    is_inner == in_stage,
                    place,
                    "a stage cannot write a register that is declared outside it"
                ),
            }
        }
        if instr.results.len() > 1 {
            let mut results = instr.results.clone();
            results.sort_unstable();
            let are_distinct = results.is_sorted_by(|a, b| a < b);
            ensure!(are_distinct, Location::Instr(site), "two results are the same register");
        }
        Ok(())
    }

    fn control(&mut self, site: InstrId, instr: &'a Instr) -> Checked {
        let (place, op) = (Location::Instr(site), instr.op);
        match op {
            Op::If | Op::Loop | Op::For | Op::Block => self.open(site, op)?,
            Op::Parallel => {
                self.sequential(place, op)?;
                self.open(site, op)?;
                self.stage = Some(OpenStage {
                    counters: &instr.results,
                    outer_cleared: std::mem::take(&mut self.cleared),
                    combiners: FxHashMap::default(),
                });
            }
            Op::Else => {
                let block = self.next_part(place, Op::If, op)?;
                let scope_start = block.scope_start;
                self.end_scope(scope_start);
            }
            Op::While => self.next_part(place, Op::Loop, op)?.barrier = Some(op),
            Op::End => self.close(place)?,
            Op::Break | Op::Continue => self.jump(place, op)?,
            Op::Leave => ensure!(
                self.blocks.last().is_some_and(|block| block.can_leave),
                place,
                "`leave` needs a `block` around it{}",
                if self.stage.is_some() { ", inside the stage" } else { "" }
            ),
            Op::Return => ensure!(self.stage.is_none(), place, "`return` cannot leave a stage"),
            _ if op == Op::Swap || op.is_collective() => self.sequential(place, op)?,
            Op::Push => self.push(site)?,
            Op::Try => self.attempt(site)?,
            Op::Call => self.call(site, instr)?,
            Op::Reduce => self.reduce(site, instr)?,
            _ => {}
        }
        Ok(())
    }

    fn open(&mut self, site: InstrId, op: Op) -> Checked {
        let outer = self.blocks.last();
        let barrier = if op == Op::If { outer.and_then(|outer| outer.barrier) } else { Some(op) };
        let can_leave = match op {
            Op::Block => true,
            Op::Parallel => false,
            _ => outer.is_some_and(|outer| outer.can_leave),
        };
        let scope_start = self.in_scope.len();
        self.blocks.push(OpenBlock { site, part: op, barrier, can_leave, scope_start });
        self.nest(site, 0)
    }

    /// Moves the innermost block on from its part `first` to its part `second`.
    fn next_part(&mut self, place: Location, first: Op, second: Op) -> Checked<&mut OpenBlock> {
        let Some(block) = self.blocks.last_mut().filter(|block| block.part == first) else {
            let (first, second) = (first.mnemonic(), second.mnemonic());
            let message = format!("`{second}` must stand directly in its `{first}`, once");
            return Err(Violation::new(place, message));
        };
        block.part = second;
        Ok(block)
    }

    fn close(&mut self, place: Location) -> Checked {
        let Some(block) = self.blocks.pop() else {
            return Err(Violation::new(place, "there is no block for this `end` to close"));
        };
        ensure!(block.part != Op::Loop, Location::Instr(block.site), "this `loop` has no `while`");
        self.end_scope(block.scope_start);
        if let Some(stage) = self.stage.take_if(|_| block.part == Op::Parallel) {
            self.cleared = stage.outer_cleared;
        }
        Ok(())
    }

    fn jump(&self, place: Location, op: Op) -> Checked {
        let why = match self.blocks.last().and_then(|block| block.barrier) {
            None => "needs a loop around it",
            Some(Op::Loop) => "cannot stand in a loop's test",
            Some(Op::Block) => "cannot cross the edge of a `block`",
            Some(Op::Parallel) if op == Op::Break => "cannot leave a stage",
            Some(_) => return Ok(()),
        };
        Err(Violation::new(place, format!("`{}` {why}", op.mnemonic())))
    }

    fn sequential(&mut self, place: Location, op: Op) -> Checked {
        ensure!(self.stage.is_none(), place, "`{}` cannot stand in a stage", op.mnemonic());
        self.summary.sequential = Some(op);
        Ok(())
    }

    fn push(&mut self, site: InstrId) -> Checked {
        self.summary.pushes |= self.stage.is_none();
        let is_in_stage = !(self.summary.pushes && self.is_in_main(site));
        ensure!(is_in_stage, Location::Instr(site), "only a stage can reach a `push`");
        Ok(())
    }

    fn attempt(&mut self, site: InstrId) -> Checked {
        let place = Location::Instr(site);
        ensure!(!self.is_in_main(site), place, "`try` cannot stand in `main`");
        let is_first = !std::mem::replace(&mut self.is_trying, true);
        ensure!(
            is_first && self.blocks.is_empty(),
            place,
            "a function may have one `try`, in no block"
        );
        Ok(())
    }

    fn is_in_main(&self, site: InstrId) -> bool {
        self.program.has_main() && site.function.0 as usize + 1 == self.program.functions.len()
    }

    fn call(&mut self, site: InstrId, instr: &Instr) -> Checked {
        let (program, place) = (self.program, Location::Instr(site));
        let callee = match instr.function() {
            Some(id) => &self.callees[id.0 as usize],
            None => &Summary::of_import(
                program[instr.import().expect("the operands were checked")].summary(),
            ),
        };
        if let Some((op, id)) = callee.sequential.zip(instr.function()) {
            ensure!(
                self.stage.is_none(),
                place,
                "`{}` reaches a `{}`, so a stage cannot call it",
                self.program[id].name,
                op.mnemonic()
            );
            self.summary.sequential = Some(op);
        }
        if callee.pushes {
            self.push(site)?;
        }
        let depth = callee.call_depth + 1;
        ensure!(depth <= MAX_CALL_DEPTH, place, "calls may nest at most {MAX_CALL_DEPTH} deep");
        self.summary.call_depth = self.summary.call_depth.max(depth);
        self.nest(site, callee.nesting + 1)?;
        self.need(site, &callee.needs)
    }

    /// Notes that `deeper` levels are open beyond the blocks that are open here.
    fn nest(&mut self, site: InstrId, deeper: usize) -> Checked {
        let nesting = self.blocks.len() + deeper;
        ensure!(
            nesting <= MAX_NESTING,
            Location::Instr(site),
            "blocks and calls may nest at most {MAX_NESTING} deep"
        );
        self.summary.nesting = self.summary.nesting.max(nesting);
        Ok(())
    }

    fn reduce(&mut self, site: InstrId, instr: &Instr) -> Checked {
        let place = Location::Instr(site);
        let Some(stage) = &mut self.stage else {
            return Err(Violation::new(
                place,
                "`reduce` must stand in a stage of its own function",
            ));
        };
        let &[combiner, Operand::Array(array), ref indices @ .., _] = &instr.operands[..] else {
            unreachable!("the operands were checked");
        };
        let mut counters_used = 0u32;
        for (axis, index) in indices.iter().enumerate() {
            let Some(reg) = index.reg() else { continue };
            match stage.counters.iter().position(|&counter| counter == reg) {
                Some(position) => counters_used |= 1 << position,
                None => ensure!(
                    matches!(
                        self.registers[reg.index as usize],
                        Register::Variable { in_stage: false }
                            | Register::Counter { in_stage: false }
                    ),
                    Location::Operand(site, axis + 2),
                    "a reduction's index must be a counter of the stage, or come from outside it"
                ),
            }
        }
        let are_first = (counters_used + 1).is_power_of_two();
        ensure!(are_first, place, "a reduction must use the stage's first counters, skipping none");

        let indices = indices.iter().map(|index| match index {
            Operand::Reg(reg) => TargetIndex::Register(*reg),
            _ => TargetIndex::Constant(index.scalar().and_then(|value| value.as_integer())),
        });
        let earlier = *stage.combiners.entry((array, indices.collect())).or_insert(combiner);
        ensure!(earlier == combiner, place, "the stage reduces this element with two combiners");
        Ok(())
    }

    fn private_use(&mut self, site: InstrId, instr: &Instr) -> Checked {
        let Some(bit) = instr.array().and_then(|array| self.private.bit(array)) else {
            return Ok(());
        };
        match instr.op {
            Op::Clear if self.cleared.insert(bit) => self.in_scope.push(Scoped::Cleared(bit)),
            Op::Clear | Op::Dim => {}
            _ => self.need(site, &Set::only(bit))?,
        }
        Ok(())
    }

    /// Requires `arrays` to be cleared here or, outside a stage, by the function's callers.
    fn need(&mut self, site: InstrId, arrays: &Set) -> Checked {
        let Some(missing) = self.summary.needs.add_missing(arrays, &self.cleared) else {
            return Ok(());
        };
        ensure!(
            self.stage.is_none() && !self.is_in_main(site),
            Location::Instr(site),
            "this uses the private array `{}`, but no `clear` of it is in scope{}",
            self.program[self.private.array(missing)].name,
            if self.stage.is_some() { " inside the stage" } else { "" }
        );
        Ok(())
    }

    fn state(&self, reg: Reg) -> Register {
        self.registers[reg.index as usize]
    }

    fn declare(&mut self, reg: Reg, state: Register) {
        self.registers[reg.index as usize] = state;
        self.in_scope.push(Scoped::Register(reg));
    }

    fn end_scope(&mut self, start: usize) {
        for scoped in self.in_scope.drain(start..) {
            match scoped {
                Scoped::Register(reg) => self.registers[reg.index as usize] = Register::OutOfScope,
                Scoped::Cleared(bit) => self.cleared.remove(bit),
            }
        }
    }
}
