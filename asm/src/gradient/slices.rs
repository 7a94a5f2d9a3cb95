//! Finds the arrays of which a top-level loop writes another **slice** in each iteration, as with
//! `h[t + 1, i] = …`. To copy all of such an array each time would take quadratic time, so its
//! [undo log](super::undo) takes the slices.

use std::ops::RangeInclusive;

use gpuvm_kernel::Op;
use rustc_hash::{FxHashMap, FxHashSet};

use super::code::SMALL;
use super::index::Indices;
use super::source::Source;
use super::tree::Node;
use crate::program::{ArrayId, Operand, Reg, Role};
use crate::{Program, stack};

pub struct Sliced {
    /// For each axis, whether a slice has one index along it.
    pub is_pinned: Vec<bool>,
    /// The nodes of the loops that move along such an axis.
    pub loops: Vec<RangeInclusive<u32>>,
}

/// What all the writes in top-level loops have in common, along one axis of an array.
#[derive(Clone, Default)]
struct Axis {
    differs_by_item: bool,
    /// The first nodes of the loops that move along it.
    loops: FxHashSet<u32>,
}

struct Finder<'a> {
    program: &'a Program,
    source: &'a Source,
    /// The top-level loops around the present node, and whether each holds a stage.
    open: Vec<(u32, bool)>,
    last_nodes: FxHashMap<u32, u32>,
    /// For each register, the outermost loop whose iterations change it.
    movers: FxHashMap<Reg, u32>,
    axes: FxHashMap<ArrayId, Vec<Axis>>,
}

pub fn find(program: &Program, source: &Source) -> FxHashMap<ArrayId, Sliced> {
    let (open, last_nodes, movers, axes) = Default::default();
    let mut finder = Finder { program, source, open, last_nodes, movers, axes };
    finder.block(&source.code);
    let sliced = |(&array, axes): (&ArrayId, &Vec<Axis>)| {
        // A short axis is more likely that of a ring buffer, whose log would outgrow its checkpoints.
        let is_long =
            |axis: usize| program[array].sizes[axis].fixed().is_none_or(|it| u64::from(it) > SMALL);
        let pins = |(at, axis): (usize, &Axis)| {
            !axis.differs_by_item && !axis.loops.is_empty() && is_long(at)
        };
        let is_pinned = Vec::from_iter(axes.iter().enumerate().map(pins));
        let firsts = axes.iter().zip(&is_pinned).filter(|it| *it.1).flat_map(|it| &it.0.loops);
        let loops = Vec::from_iter(firsts.map(|&first| first..=finder.last_nodes[&first]));
        (!loops.is_empty()).then_some((array, Sliced { is_pinned, loops }))
    };
    finder.axes.iter().filter_map(sliced).collect()
}

impl Finder<'_> {
    fn mover(&self, value: Operand) -> Option<u32> {
        let mover = *self.movers.get(&value.reg()?)?;
        self.open.iter().any(|it| it.0 == mover).then_some(mover)
    }

    /// Notes that `reg` changes whenever one of `values` does, or else with the loop `otherwise`.
    fn follow(&mut self, reg: Reg, values: &[Operand], otherwise: Option<u32>) {
        let movers = values.iter().chain([&reg.into()]).filter_map(|&it| self.mover(it)).min();
        self.movers.extend(movers.or(otherwise).map(|mover| (reg, mover)));
    }

    fn block(&mut self, block: &[Node]) {
        for node in block {
            match node.instr.op {
                Op::For | Op::While => stack::ensure_sufficient(|| self.top_level_loop(node)),
                Op::If => {
                    node.blocks.iter().for_each(|it| stack::ensure_sufficient(|| self.block(it)))
                }
                _ if self.open.is_empty() => {}
                Op::Parallel => {
                    let facts = Indices::of(node, self.program, &self.source.accesses);
                    node.all().for_each(|it| self.instruction(it, |reg| facts.is_uniform(reg)));
                }
                // A loop with no stage logs single elements, and an array has only one log.
                _ => {
                    let is_beside_stage = self.open.last().is_some_and(|it| it.1);
                    self.instruction(node, |_| is_beside_stage);
                }
            }
        }
    }

    fn top_level_loop(&mut self, node: &Node) {
        self.open.push((node.id, node.all().any(|it| it.instr.op == Op::Parallel)));
        self.last_nodes.insert(node.id, node.last_id());
        for &counter in &node.instr.results {
            self.follow(counter, &node.instr.operands[..1], Some(node.id));
        }
        for &reg in node.all().flat_map(|it| &it.instr.results) {
            if self.source.is_declared_before(reg, node) {
                self.follow(reg, &[], Some(node.id));
            }
        }
        node.blocks.iter().for_each(|block| self.block(block));
        self.open.pop();
    }

    fn instruction(&mut self, node: &Node, is_uniform: impl Fn(Reg) -> bool) {
        // A remainder comes round again.
        for &result in node.instr.results.iter().filter(|_| node.instr.op != Op::Mod) {
            self.follow(result, &node.instr.operands, None);
        }
        for array in self.source.accesses.written(&node.instr) {
            let mut axes = self.axes.remove(&array).unwrap_or_default();
            axes.resize(self.program[array].sizes.len(), Axis::default());
            let indices = node.element().filter(|_| self.program[array].role != Role::Private);
            for (at, axis) in axes.iter_mut().enumerate() {
                let index = indices.map(|(_, indices)| indices[at]);
                axis.differs_by_item |= index.is_none_or(|it| !it.reg().is_none_or(&is_uniform));
                axis.loops.extend(index.and_then(|index| self.mover(index)));
            }
            self.axes.insert(array, axes);
        }
    }
}
