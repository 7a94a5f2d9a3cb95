//! Loops. The forward sweep only counts a loop's iterations, and saves the state before the first.
//! The backward sweep replays each iteration, taped, and sweeps that backwards.
//!
//! If no iteration passes an adjoint to an earlier one, as in a plain sum, their order does not matter,
//! and the loop is replayed from first to last. Any other needs [`checkpoints`](super::checkpoints).

use gpuvm_kernel::Op;
use rustc_hash::FxHashMap;

use super::Result;
use super::code::{int, zero};
use super::forward::Sweep;
use super::index::Indices;
use super::tree::{Block, Need, Node};
use super::undo::{Height, Saved};
use crate::optimise::body::mov;
use crate::program::CounterRange;
use crate::program::Instr;

const TOO_LONG: &str = "a loop that is differentiated must have fewer than 2147483647 iterations";

impl Sweep<'_> {
    pub fn forward_loop(&mut self, node: &Node, is_taped: bool) {
        let footprint = self.footprint(node);
        let mut saved = self.save(node, &footprint, is_taped);
        let count = if let &[counter] = &node.instr.results[..] {
            let range = CounterRange::of(&self.names(&node.instr.operands));
            let (count, counter) = (self.code.length(range), self.define(counter));
            self.code.open(Op::For, [counter], range.operands());
            self.iteration(&node.blocks, &saved, false);
            self.code.close();
            count
        } else {
            let count = self.code.variable(int(0));
            self.code.open_while();
            self.forward(&node.blocks[0], false);
            self.code.end_test(self.name(node.instr.operands[0]));
            self.code.update(count, Op::Min, int(i32::MAX - 1));
            self.code.update(count, Op::Add, int(1));
            self.iteration(&node.blocks[1..], &saved, false);
            self.code.close();
            self.code.get(count)
        };
        self.code.line = node.instr.line;
        self.forget_copied(&saved);
        self.measure_logs(&footprint.logged);
        if self.code.is_top_level {
            let iterations = self.measure(node.id, None);
            self.require(iterations, count);
        }
        if is_taped {
            let fits = self.code.op(Op::Lt, [count, int(i32::MAX)]);
            self.code.assert(fits, TOO_LONG, count.reg().map_or(Need::Always, Need::With));
            saved.iterations = Some(count);
            self.tape.insert(node.id, saved);
        }
    }

    /// One iteration of a loop that began in the state `saved`. Its counter must have a name.
    pub fn iteration(&mut self, blocks: &[Block], saved: &Saved, is_taped: bool) {
        self.forget_copied(saved);
        let logged = saved.heights.iter().filter(|it| it.is_logged).map(|it| it.array).collect();
        let outer = std::mem::replace(&mut self.logs.context.logged, logged);
        blocks.iter().for_each(|block| self.forward(block, is_taped));
        self.logs.context.logged = outer;
    }

    /// An array that this loop saves by copying needs the log of an inner loop for only one iteration.
    fn forget_copied(&mut self, saved: &Saved) {
        for &Height { array, height, .. } in saved.heights.iter().filter(|it| !it.is_logged) {
            self.lower_log(array, height, false);
        }
    }

    pub fn backward_loop(&mut self, node: &Node) -> Result {
        let saved = self.restore(node);
        if !self.is_active(node) {
            return Ok(());
        }
        let (old_names, footprint) = (self.revive_variables(&saved), self.footprint(node));
        let counter = node.instr.results.first().map(|&counter| self.define(counter));
        let (body, is_sum) = self.backward_iteration(node, &saved)?;
        self.code.line = node.instr.line;
        let undoes_nothing = footprint.copied.is_empty() && footprint.logged.is_empty();
        if is_sum && undoes_nothing && !self.may_store_twice(node) {
            match counter {
                Some(counter) => {
                    self.code.open(Op::For, [counter], self.names(&node.instr.operands))
                }
                None => _ = self.code.open_for(int(0), saved.iterations.expect("it was counted")),
            }
            self.code.extend(body);
            self.code.close();
        } else {
            self.reverse_from_checkpoints(node, &saved, &footprint, counter, body)?;
        }
        self.rename_all(old_names);
        Ok(())
    }

    /// Whether two iterations may store to one active element, whose adjoint belongs to the later.
    fn may_store_twice(&self, node: &Node) -> bool {
        let mut variables = node.assigned();
        variables.retain(|&reg| self.source.is_variable(reg));
        let indices =
            Indices::with_variables(node, self.code.program, &self.source.accesses, variables);
        let mut patterns = FxHashMap::default();
        node.all().filter(|it| it.instr.op == Op::Store && self.is_active(it)).any(|store| {
            let pattern = indices.ownership(store).unwrap_or_default();
            pattern.is_empty()
                || *patterns.entry(store.instr.array()).or_insert(pattern.clone()) != pattern
        })
    }

    /// The code that replays one iteration and sweeps it backwards. Says whether that leaves the
    /// adjoints of the loop's variables as they were.
    fn backward_iteration(&mut self, node: &Node, saved: &Saved) -> Result<(Block, bool)> {
        let assigned = node.assigned();
        let (mut carried, mut read) = (Vec::new(), Vec::new());
        for reg in self.active_outer_registers(node) {
            let after = self.take_adjoint(reg);
            match assigned.contains(&reg) {
                true => {
                    carried.push((reg, after, self.code.variable(after.unwrap_or(zero(reg.ty)))))
                }
                false => read.push((reg, after)),
            }
        }
        self.code.open_aside();
        let incoming =
            Vec::from_iter(carried.iter().map(|&(.., variable)| self.code.get(variable)));
        self.adjoints.extend(carried.iter().map(|it| it.0).zip(incoming.iter().copied()));
        self.iteration(&node.blocks, saved, true);
        node.blocks.iter().rev().try_for_each(|block| self.backward(block))?;
        let registers = carried.iter().map(|it| it.0).chain(read.iter().map(|it| it.0));
        let mut outgoing = Vec::from_iter(registers.map(|reg| self.take_adjoint(reg))).into_iter();
        let (mut body, line, mut is_sum) = (self.code.close_aside(), node.instr.line, true);

        for ((reg, after, variable), incoming) in carried.into_iter().zip(incoming) {
            let outgoing = outgoing.next().flatten().unwrap_or(zero(reg.ty));
            is_sum &= outgoing == incoming;
            body.extend((outgoing != incoming).then(|| mov(variable, outgoing, line).into()));
            self.set_adjoint(reg, if outgoing == incoming { after } else { Some(variable.into()) });
        }
        for ((reg, after), part) in read.into_iter().zip(outgoing) {
            let sum = part.map(|part| {
                let sum = self.code.variable(after.unwrap_or(zero(reg.ty)));
                body.push(Instr::new(Op::Add, [sum], [sum.into(), part], line).into());
                sum.into()
            });
            self.set_adjoint(reg, sum.or(after));
        }
        Ok((body, is_sum))
    }
}
