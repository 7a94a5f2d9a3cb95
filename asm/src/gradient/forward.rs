//! The forward sweep, and the state that all the parts of a differentiation share.
//!
//! The first sweep is the **primal** one. In a function, it alone prints, asserts and writes shared
//! arrays. A **taped** sweep is one that a backward sweep will follow: it saves whatever it
//! overwrites. Each value gets a new register every time that its code is written, so the backward
//! sweep finds all that it needs under the latest names.

use gpuvm_kernel::Op;
use rustc_hash::{FxHashMap, FxHashSet};

use super::activity::Activity;
use super::checkpoints::Checkpoints;
use super::code::{Code, int};
use super::source::Source;
use super::stages::Item;
use super::tree::{Need, Node};
use super::undo::{Measures, Saved, UndoLogs};
use crate::program::{ArrayId, Operand, Reg};
use crate::stack;

pub struct Sweep<'a> {
    pub code: Code<'a>,
    pub source: &'a Source,
    pub active: Activity,
    pub is_script: bool,
    pub is_primal: bool,
    /// Shared arrays that a function writes before it reads them, with the same values each time.
    pub caches: &'a [ArrayId],
    /// What each register of the source is now called.
    names: Vec<Operand>,
    /// The adjoint of each register that has had any part of one.
    pub adjoints: FxHashMap<Reg, Operand>,
    pub adjoint_arrays: FxHashMap<ArrayId, ArrayId>,
    /// By node, what its last taped sweep has saved.
    pub tape: FxHashMap<u32, Saved>,
    /// By node, the array that holds a copy of each that it overwrites.
    pub snapshots: FxHashMap<(u32, ArrayId), ArrayId>,
    pub logs: UndoLogs,
    pub checkpoints: Vec<Checkpoints>,
    pub measures: Measures,
    /// Set in a stage that is being swept backwards.
    pub item: Option<Item>,
    /// The results of atomics in replays, which nothing may read, and their lines.
    pub unrepeatable: FxHashMap<Reg, u32>,
    /// Whether a replay must give the same bits as the primal sweep, or else a part would be lost.
    pub compares_replays: bool,
    /// The calls through an extern that have been given a derivative.
    pub derived_calls: FxHashSet<u32>,
}

impl<'a> Sweep<'a> {
    pub fn new(
        code: Code<'a>,
        source: &'a Source,
        active: Activity,
        caches: &'a [ArrayId],
    ) -> Self {
        Self {
            is_script: code.is_top_level,
            code,
            source,
            active,
            is_primal: true,
            caches,
            names: vec![int(0); source.register_count()],
            adjoints: FxHashMap::default(),
            adjoint_arrays: FxHashMap::default(),
            tape: FxHashMap::default(),
            snapshots: FxHashMap::default(),
            logs: UndoLogs::default(),
            checkpoints: Vec::new(),
            measures: Measures::default(),
            item: None,
            unrepeatable: FxHashMap::default(),
            compares_replays: false,
            derived_calls: FxHashSet::default(),
        }
    }

    pub fn name(&self, operand: impl Into<Operand>) -> Operand {
        let operand = operand.into();
        operand.reg().map_or(operand, |reg| self.names[reg.index as usize])
    }

    pub fn names(&self, operands: &[Operand]) -> Vec<Operand> {
        operands.iter().map(|&operand| self.name(operand)).collect()
    }

    /// The register that stands for a variable of the source.
    pub fn variable(&self, variable: Reg) -> Reg {
        self.name(variable).reg().expect("a variable has a register")
    }

    /// Gives the old name.
    pub fn rename(&mut self, reg: Reg, name: impl Into<Operand>) -> Operand {
        std::mem::replace(&mut self.names[reg.index as usize], name.into())
    }

    /// Gives `reg` a new register.
    pub fn define(&mut self, reg: Reg) -> Reg {
        let new = self.code.register(reg.ty);
        self.rename(reg, new);
        new
    }

    /// Whether a write of `array` is carried out in the present sweep.
    pub fn writes(&self, array: ArrayId) -> bool {
        match &self.item {
            _ if self.code.is_private(array) => true,
            Some(item) => item.reloaded.contains(&array),
            None => self.is_script || self.is_primal || self.caches.contains(&array),
        }
    }

    /// Whether the backward sweep must undo the writes of `array`.
    pub fn undoes(&self, array: ArrayId) -> bool {
        self.writes(array) && (self.is_script || self.code.is_private(array))
    }

    pub fn forward(&mut self, block: &[Node], is_taped: bool) {
        for node in block {
            self.code.line = node.instr.line;
            match node.instr.op {
                Op::If => stack::ensure_sufficient(|| self.forward_branch(node, is_taped)),
                Op::For | Op::While => {
                    stack::ensure_sufficient(|| self.forward_loop(node, is_taped))
                }
                Op::Parallel => self.forward_stage(node, is_taped),
                _ => self.forward_instruction(node, is_taped),
            }
        }
    }

    fn forward_branch(&mut self, node: &Node, is_taped: bool) {
        self.code.open_if(self.name(node.instr.operands[0]));
        self.forward(&node.blocks[0], is_taped);
        self.code.next_block();
        self.forward(&node.blocks[1], is_taped);
        self.code.close();
    }

    fn forward_instruction(&mut self, node: &Node, is_taped: bool) {
        let (instr, operands) = (&node.instr, self.names(&node.instr.operands));
        let has_effects = self.is_primal && !self.is_script;
        let is_replayed_item = self.item.is_some() || !self.is_script && !self.is_primal;
        match (instr.op, instr.array()) {
            (Op::Mov, _) if self.source.is_variable(instr.results[0]) => {
                let variable = match self.source.is_declared_before(instr.results[0], node) {
                    true => self.variable(instr.results[0]),
                    false => self.define(instr.results[0]),
                };
                return self.code.set(variable, operands[0]);
            }
            (Op::Dim, Some(array)) => {
                let axis = operands[1].scalar().map_or(0, |axis| axis.bits as usize);
                let size = self.code.size(array, axis);
                self.rename(instr.results[0], size);
                return;
            }
            // An array that the script makes gets its shape later, if it is still needed.
            (Op::Shape, Some(array)) => {
                self.code.shapes.insert(array, operands[1..].to_vec());
                if !self.code.program[array].role.is_argument() {
                    return;
                }
            }
            (Op::Assert | Op::Print, _) if !has_effects => return,
            (op, _) if op.is_fetching() && is_replayed_item => {
                let result = self.define(instr.results[0]);
                self.unrepeatable.insert(result, instr.line);
                return;
            }
            (Op::Store | Op::Atomic | Op::Reduce | Op::Push, Some(array)) => {
                self.survey(node);
                let is_made =
                    if instr.op == Op::Store { self.writes(array) } else { !is_replayed_item };
                if !is_made {
                    return;
                }
            }
            _ => {}
        }
        self.save_overwritten(node, is_taped);
        let results = Vec::from_iter(instr.results.iter().map(|&result| self.define(result)));
        // A script's derivative runs after the script, so even its primal sweep is a replay.
        if instr.op.is_fetching() && self.logs.context.item.is_some() {
            self.unrepeatable.insert(results[0], instr.line);
        }
        let may_trap = !instr.op.is_operation() && instr.op != Op::Clear;
        let is_declaration = matches!(instr.op, Op::Shape | Op::List);
        let node = self.code.emit(instr.op, results, operands);
        if has_effects && may_trap || is_declaration {
            node.need = Need::Always;
        }
    }
}
