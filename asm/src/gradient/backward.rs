//! The backward sweep of instructions, branches and calls.
//!
//! The sweep of a node finds the arrays as that node left them, and leaves them as it found them.

use gpuvm_kernel::{Op, Type};

use super::code::{type_of, zero};
use super::forward::Sweep;
use super::tree::{Block, Node};
use super::{Result, function, refuse};
use crate::program::{ArrayId, Operand, Reg};
use crate::stack;

impl Sweep<'_> {
    pub fn backward(&mut self, block: &[Node]) -> Result {
        for node in block.iter().rev() {
            self.code.line = node.instr.line;
            match node.instr.op {
                Op::If => stack::ensure_sufficient(|| {
                    let condition = self.name(node.instr.operands[0]);
                    self.backward_branch(node, condition, |this, arm| {
                        this.backward(&node.blocks[arm])
                    })
                })?,
                Op::For | Op::While => stack::ensure_sufficient(|| self.backward_loop(node))?,
                Op::Parallel => self.backward_stage(node)?,
                _ => {
                    self.restore(node);
                    self.backward_instruction(node)?;
                }
            }
        }
        Ok(())
    }

    /// Adds `part` to the adjoint of `value`.
    pub fn accumulate(&mut self, value: Operand, part: Operand) {
        let Some(reg) = value.reg().filter(|&reg| self.active.has(reg)) else { return };
        let part = self.code.convert_adjoint(part, reg.ty);
        let sum = self.adjoints.get(&reg).map_or(part, |&old| self.code.add_adjoints(old, part));
        self.adjoints.insert(reg, sum);
    }

    /// Takes the adjoint of `reg` as an ordinary value, if it has had any part of one.
    pub fn take_adjoint(&mut self, reg: Reg) -> Option<Operand> {
        self.adjoints.remove(&reg).map(|adjoint| self.code.settle(adjoint))
    }

    pub fn set_adjoint(&mut self, reg: Reg, adjoint: Option<Operand>) {
        match adjoint {
            Some(adjoint) => self.adjoints.insert(reg, adjoint),
            None => self.adjoints.remove(&reg),
        };
    }

    /// The array of the adjoints of its elements, if `array` is active.
    pub fn adjoint_of(&mut self, array: ArrayId) -> Option<ArrayId> {
        self.active.has(array).then(|| {
            let new = || self.code.array_like(array, "adjoint", None);
            *self.adjoint_arrays.entry(array).or_insert_with(new)
        })
    }

    /// Whether `node` writes anything that is active.
    pub fn is_active(&self, node: &Node) -> bool {
        node.all().any(|Node { instr, .. }| {
            instr.results.iter().any(|&result| self.active.has(result))
                || self.source.accesses.written(instr).iter().any(|&array| self.active.has(array))
        })
    }

    /// The active registers from outside `node` that it reads or writes.
    pub fn active_outer_registers(&self, node: &Node) -> Vec<Reg> {
        let mut registers = self.source.outer_registers(node);
        registers.retain(|&reg| self.active.has(reg));
        registers
    }

    /// Writes an `if` with the arms that `sweep` writes, and joins the adjoints that they leave.
    fn backward_branch(
        &mut self,
        node: &Node,
        condition: Operand,
        mut sweep: impl FnMut(&mut Self, usize) -> Result,
    ) -> Result {
        let outer = self.active_outer_registers(node);
        let present =
            |this: &Self| Vec::from_iter(outer.iter().map(|it| this.adjoints.get(it).copied()));
        let (before, mut arms) = (present(self), Vec::<(Block, _)>::new());
        for arm in 0..2 {
            outer.iter().zip(&before).for_each(|(&reg, &adjoint)| self.set_adjoint(reg, adjoint));
            self.code.open_aside();
            sweep(self, arm)?;
            arms.push((self.code.close_aside(), present(self)));
        }
        for (position, &reg) in outer.iter().enumerate() {
            if arms[0].1[position] != arms[1].1[position] {
                let joined = self.code.register(reg.ty);
                for (block, adjoints) in &mut arms {
                    let adjoint = adjoints[position].unwrap_or(zero(reg.ty));
                    self.code.aside(block, |code| {
                        let adjoint = code.settle(adjoint);
                        code.set(joined, adjoint);
                    });
                }
                self.adjoints.insert(reg, joined.into());
            }
        }
        self.code.line = node.instr.line;
        self.code.emit(Op::If, [], [condition]).blocks.extend(arms.into_iter().map(|arm| arm.0));
        Ok(())
    }

    fn backward_instruction(&mut self, node: &Node) -> Result {
        let instr = &node.instr;
        let adjoints = instr.array().and_then(|array| self.adjoint_of(array));
        match (instr.op, adjoints) {
            (op, _) if op.is_operation() => self.backward_operation(node),
            (Op::Call, _) => self.backward_try(node)?,
            (Op::Invoke, _) => self.backward_invoke(node),
            (op, _) if op.is_collective() => self.backward_collective(node),
            (Op::Push, _) if self.is_active(node) => {
                let message = "a stage's `push` of a float that varies cannot be differentiated";
                return refuse(
                    instr.line,
                    message,
                    "push its index, and compute it in the next stage",
                );
            }
            (Op::Load | Op::Store | Op::Atomic | Op::Reduce, Some(adjoints)) => {
                return self.backward_access(node, adjoints);
            }
            (Op::Clear, Some(adjoints)) => self.code.clear(adjoints),
            (Op::Swap, Some(adjoints)) => {
                let other = instr.operands[1].array().and_then(|array| self.adjoint_of(array));
                self.code.emit(
                    Op::Swap,
                    [],
                    [adjoints].into_iter().chain(other).map(Operand::Array),
                );
            }
            _ => {}
        }
        Ok(())
    }

    fn backward_operation(&mut self, Node { instr, .. }: &Node) {
        let Some(adjoint) = self.adjoints.remove(&instr.results[0]) else { return };
        let (operands, result) = (self.names(&instr.operands), self.name(instr.results[0]));
        let parts = self.code.pullback(instr.op, adjoint, &operands, result);
        for (&operand, part) in instr.operands.iter().zip(parts) {
            part.into_iter().for_each(|part| self.accumulate(operand, part));
        }
    }

    fn backward_access(&mut self, node: &Node, adjoints: ArrayId) -> Result {
        let (array, indices) = node.element().expect("it is an access");
        let indices = self.names(indices);
        let is_shared = self.item.is_some() && !self.code.is_private(array);
        match node.instr.op {
            Op::Load => match self.take_adjoint(node.instr.results[0]) {
                Some(adjoint) if is_shared => self.add_to_shared(node, array, &indices, adjoint),
                Some(adjoint) => self.code.add_to(adjoints, &indices, adjoint),
                None => {}
            },
            Op::Store => {
                let (depth, ty) = (self.code.depth(), self.code.value_type(array));
                let part = self.open_if_owner(array, &indices).then(|| self.code.register(ty));
                let adjoint = self.code.load(adjoints, &indices);
                self.code.store(adjoints, &indices, zero(ty));
                if let Some(part) = part {
                    self.code.set(part, adjoint);
                    self.code.next_block();
                    self.code.set(part, zero(ty));
                }
                self.code.close_to(depth);
                self.accumulate(node.value(), part.map_or(adjoint, Operand::Reg));
            }
            _ if is_shared => {
                let part = self.share_of_total(node, array, &indices);
                self.accumulate(node.value(), part);
            }
            _ => {
                let message = "an atomic update outside a stage cannot be differentiated";
                return refuse(node.instr.line, message, "use `load` and `store`");
            }
        }
        Ok(())
    }

    /// A call that has failed gives zeros, whatever its arguments.
    fn backward_try(&mut self, node: &Node) -> Result {
        if !self.is_active(node) {
            return Ok(());
        }
        let Node { instr, blocks, .. } = node;
        for array in self.source.accesses.written(instr) {
            let mut uses = node.all().skip(1).filter(|it| it.instr.array() == Some(array));
            let is_own = uses.next().is_none_or(|first| first.instr.op == Op::Clear);
            if !is_own
                && (self.active.has(array) || self.item.is_some() && !self.code.is_private(array))
            {
                let name = &self.code.program[array].name;
                let message = format!("a `try` that writes `{name}` cannot be differentiated");
                return refuse(instr.line, message, "return the values, and store them after it");
            }
        }
        // The compiler ends a `try` by returning true, which a trap turns to false.
        let mut moves = blocks[0].iter().rev().take(instr.results.len());
        let Some(verdict) = moves.find(|it| it.instr.operands[0] == Operand::constant(true)) else {
            let message =
                "a `try` that does not say whether it has failed cannot be differentiated";
            return refuse(instr.line, message, "give its function a result that is always true");
        };
        self.backward_branch(node, self.name(verdict.instr.results[0]), |this, arm| {
            let replayed = blocks.get(arm).map_or(&[][..], |block| block);
            this.forward(replayed, true);
            this.backward(replayed)
        })
    }

    fn backward_invoke(&mut self, node: &Node) {
        let (instr, arguments) = (&node.instr, &node.instr.operands[2..]);
        let floats = Vec::from_iter(instr.results.iter().filter(|result| result.ty.is_float()));
        if floats.iter().all(|result| !self.adjoints.contains_key(result)) {
            return;
        }
        let seeds = floats.into_iter().map(|it| self.take_adjoint(*it).unwrap_or(zero(it.ty)));
        let seeds = Vec::from_iter(seeds);
        let by = Vec::from_iter((0..).zip(arguments).filter(|(_, it)| self.active.has(**it)));
        let (of, positions) = (instr.external().expect("it has one"), by.iter().map(|it| it.0));
        let derived = function::derived_extern(self.code.program, of, positions.collect());
        self.derived_calls.insert(node.id);
        let types: Vec<Type> = by.iter().map(|&(_, &argument)| type_of(argument)).collect();
        let parts = Vec::from_iter(types.into_iter().map(|ty| self.code.register(ty)));
        let operands = [vec![derived.into()], self.names(&instr.operands[1..]), seeds].concat();
        self.code.emit(Op::Invoke, parts.iter().copied(), operands);
        by.into_iter().zip(parts).for_each(|((_, &to), part)| self.accumulate(to, part.into()));
    }
}
