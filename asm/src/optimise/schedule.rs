//! Instruction scheduling: orders each run of straight-line code so that few values are live at
//! once, and most results are read by the very next instruction.
//!
//! Effects keep their order. A pure instruction waits until something needs it, and its operands
//! are then computed depth first, the one that needs most slots first, as Sethi and Ullman do for
//! trees. Since values are shared, one rule is added: the last user of a value goes as soon as it
//! can, unless that would break a chain. No instruction ever moves up past an effect.

use gpuvm_kernel::Op;

use super::arrays::ArrayFacts;
use super::body::{Body, PerRegister, RegisterKinds};
use super::cells::{self, Cell, PerCell};
use super::structure;
use crate::program::{Instr, Reg};

/// Up to this many reads in a run stay where they are, so that their waits for memory overlap.
const EARLY_READS: usize = 8;

pub fn schedule(body: &mut Body, arrays: &ArrayFacts) {
    let Body { code, registers, .. } = body;
    let mut scheduler = Scheduler::new(code, registers, arrays);
    // A `shape` and a `total` must stay where they are, and nothing may be moved down past one.
    let is_last =
        |instr: &Instr| structure::ends_run(instr) || matches!(instr.op, Op::Shape | Op::Total);
    for run in code.split_inclusive(is_last) {
        scheduler.run(run.len(), run.last().is_some_and(is_last));
    }
    let order = scheduler.order;
    structure::reorder(code, order);
}

#[derive(Clone, Copy, Default)]
struct ScheduleNode {
    is_waiting: bool,
    /// The slots that it takes to compute, were its operands trees.
    need: u32,
}

#[derive(Clone, Copy, Default)]
struct ScheduledValue {
    /// The position of its instruction, once that has been seen.
    definition: Option<usize>,
    /// The number of its users that are not yet placed, and the sum of their positions.
    users: u32,
    user_sum: usize,
    /// The variable that it is got from or set to.
    coalesced_with: Option<Reg>,
}

struct Scheduler<'a> {
    code: &'a [Instr],
    registers: &'a RegisterKinds,
    arrays: &'a ArrayFacts<'a>,
    nodes: Vec<ScheduleNode>,
    values: PerRegister<ScheduledValue>,
    /// The instructions that must come before the next write of a cell, as lists through `readers`.
    last_reader: PerCell<Option<usize>>,
    readers: Vec<(usize, Option<usize>)>,
    /// Instructions that may be the last user of a value.
    last_users: Vec<usize>,
    stack: Vec<usize>,
    run_start: usize,
    order: Vec<usize>,
}

/// The registers that `instr` reads, each once.
fn distinct_reads(instr: &Instr) -> impl Iterator<Item = Reg> {
    // Only an operation's operands need be distinct, and those are at most three.
    let is_repeat =
        |at: usize| instr.operands[at.saturating_sub(2)..at].contains(&instr.operands[at]);
    (0..instr.operands.len())
        .filter(move |&at| !is_repeat(at))
        .filter_map(|at| instr.operands[at].reg())
}

impl<'a> Scheduler<'a> {
    fn new(code: &'a [Instr], registers: &'a RegisterKinds, arrays: &'a ArrayFacts<'a>) -> Self {
        let mut values = PerRegister::new(registers.count(), ScheduledValue::default());
        for (position, instr) in code.iter().enumerate() {
            for reg in distinct_reads(instr) {
                values[reg].users += 1;
                values[reg].user_sum += position;
                values[reg].coalesced_with = values[reg].coalesced_with.or(registers.set_by(instr));
            }
            if let Some(variable) = registers.got_by(instr) {
                values[instr.results[0]].coalesced_with = Some(variable);
            }
        }
        Self {
            code,
            registers,
            arrays,
            nodes: vec![ScheduleNode::default(); code.len()],
            values,
            last_reader: PerCell::new(registers.count()),
            readers: Vec::new(),
            last_users: Vec::new(),
            stack: Vec::new(),
            run_start: 0,
            order: Vec::with_capacity(code.len()),
        }
    }

    /// Places the next `length` instructions. If `is_closed`, the last of them stays last.
    fn run(&mut self, length: usize, is_closed: bool) {
        self.run_start = self.order.len();
        let end = self.run_start + length - usize::from(is_closed);
        let run = &self.code[self.run_start..end];
        let pins_reads = run.iter().filter(|instr| instr.op == Op::Read).count() <= EARLY_READS;
        for (position, instr) in (self.run_start..).zip(run) {
            let is_pinned = instr.op == Op::Mov || (instr.op == Op::Read && pins_reads);
            if self.arrays.is_pure(instr) && !is_pinned {
                self.defer(position);
            } else {
                self.place_effect(position);
            }
        }
        // What only later runs use goes first, so that a condition comes just before its `if`.
        for (position, instr) in (self.run_start..).zip(run) {
            if self.nodes[position].is_waiting && self.is_root(instr.results[0], end) {
                self.place_tree(position);
            }
        }
        if is_closed {
            self.place_operands(end);
            self.place(end);
        }
    }

    /// Whether the users of `value` come after `end`, on average. If not, one will place it.
    fn is_root(&self, value: Reg, end: usize) -> bool {
        let ScheduledValue { users, user_sum, .. } = self.values[value];
        users == 0 || user_sum > users as usize * end
    }

    fn defer(&mut self, position: usize) {
        let instr = &self.code[position];
        let mut needs = [0; 3];
        for (need, operand) in needs.iter_mut().zip(self.waiting_operands(position)) {
            *need = self.nodes[operand].need;
        }
        needs.sort_unstable();
        let need =
            (0..).zip(needs.iter().rev().filter(|&&need| need > 0)).map(|(held, need)| held + need);
        self.nodes[position] = ScheduleNode { is_waiting: true, need: need.max().unwrap_or(1) };
        self.values[instr.results[0]].definition = Some(position);
        self.last_users.push(position);

        // Reading a variable's old value after its set would be right, but would take a copy.
        let coalesced =
            instr.reads().filter_map(|reg| self.values[reg].coalesced_with).map(Cell::Register);
        for cell in coalesced.chain(self.arrays.cells_read_by(instr)) {
            let earlier = self.last_reader.replace(cell, Some(self.readers.len()));
            self.readers.push((position, earlier));
        }
    }

    fn place_effect(&mut self, position: usize) {
        let instr = &self.code[position];
        let mut readers = Vec::new();
        for cell in cells::written_by(instr) {
            let mut next = self.last_reader.replace(cell, None);
            while let Some((reader, earlier)) = next.map(|index| self.readers[index]) {
                readers.push(reader);
                next = earlier;
            }
        }
        // What the effect itself reads is left until last, to be next to it.
        readers.retain(|&reader| !instr.reads().any(|reg| reg == self.code[reader].results[0]));
        readers.into_iter().rev().for_each(|reader| self.place_tree(reader));
        self.place_operands(position);
        self.place_last_users(position);
        self.place(position);
        if self.registers.got_by(instr).is_none() {
            instr.results.iter().for_each(|&reg| self.values[reg].definition = Some(position));
        }
    }

    fn waiting_operands(&self, position: usize) -> impl Iterator<Item = usize> {
        let definitions =
            distinct_reads(&self.code[position]).filter_map(|reg| self.values[reg].definition);
        definitions.filter(|&definition| self.nodes[definition].is_waiting)
    }

    fn place_operands(&mut self, position: usize) {
        for reg in self.code[position].reads() {
            if let Some(definition) = self.values[reg].definition {
                self.place_tree(definition);
            }
        }
    }

    /// Places an instruction that may be waiting, after all that it depends on.
    fn place_tree(&mut self, root: usize) {
        self.stack.push(root);
        while let Some(&position) = self.stack.last() {
            let neediest =
                |&operand: &usize| (self.nodes[operand].need, std::cmp::Reverse(operand));
            if !self.nodes[position].is_waiting {
                self.stack.pop();
            } else if let Some(operand) = self.waiting_operands(position).max_by_key(neediest) {
                self.stack.push(operand);
            } else {
                self.place_last_users(position);
                if self.nodes[position].is_waiting {
                    self.place(position);
                }
            }
        }
    }

    /// Places what frees a slot and is ready, if `next` is about to take one and start a chain.
    fn place_last_users(&mut self, next: usize) {
        let latest = self.order.last().map_or(&[][..], |&latest| &self.code[latest].results);
        let next = &self.code[next];
        let is_free = |reg: Reg| latest.contains(&reg) || self.last_user(reg).is_some();
        if next.results.is_empty() || next.reads().any(is_free) {
            return;
        }
        while let Some(position) = self.last_users.pop() {
            let instr = &self.code[position];
            // A value that is to be set waits for its set, in case the old one is still needed.
            if self.nodes[position].is_waiting
                && self.values[instr.results[0]].coalesced_with.is_none()
                && self.waiting_operands(position).next().is_none()
                && instr.reads().any(|reg| self.last_user(reg).is_some())
            {
                self.place(position);
            }
        }
    }

    /// The one user that a value of this run has left.
    fn last_user(&self, reg: Reg) -> Option<usize> {
        let ScheduledValue { definition, users, user_sum, .. } = self.values[reg];
        (users == 1 && definition >= Some(self.run_start)).then_some(user_sum)
    }

    fn place(&mut self, position: usize) {
        self.order.push(position);
        self.nodes[position].is_waiting = false;
        let instr = &self.code[position];
        for reg in distinct_reads(instr) {
            self.values[reg].users -= 1;
            self.values[reg].user_sum -= position;
        }
        for reg in instr.reads().chain(instr.results.iter().copied()) {
            self.last_users.extend(self.last_user(reg));
        }
    }
}
