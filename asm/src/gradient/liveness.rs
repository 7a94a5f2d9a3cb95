//! Removes the code that nothing needs.
//!
//! The optimiser cannot: it keeps loops, stores, and loads that might trap. Here those are known to
//! repeat what has already run. An array counts as one variable, whose old contents stay live
//! through a store, but not through a node that [overwrites](Node::overwrites) it.

use gpuvm_kernel::Op;
use rustc_hash::{FxHashMap, FxHashSet};

use super::tree::{self, Accesses, Block, Need, Node};
use crate::program::{Operand, Reg};
use crate::stack;

/// Variables and arrays, each with some of its [components](Node::components).
type Names = FxHashMap<Operand, u16>;

/// What will be read. A branch changes it in place and is then rewound, as a copy for each would
/// take quadratic time.
#[derive(Default)]
struct Live {
    names: Names,
    /// Each name that has changed, with its components before.
    trail: Vec<(Operand, u16)>,
}

impl Live {
    fn get(&self, name: Operand) -> u16 {
        self.names.get(&name).copied().unwrap_or(0)
    }

    /// Gives what it had before.
    fn set(&mut self, name: Operand, components: u16) -> u16 {
        let old = self.get(name);
        if old != components {
            self.names.insert(name, components);
            self.trail.push((name, old));
        }
        old
    }

    /// Says whether it has grown.
    fn add(&mut self, name: Operand, components: u16) -> bool {
        components & !self.set(name, self.get(name) | components) != 0
    }

    fn unite(&mut self, other: &Names) -> bool {
        other.iter().fold(false, |has_grown, (&name, &it)| has_grown | self.add(name, it))
    }

    /// Undoes the changes since the trail had this `length`, and gives what they had come to.
    fn rewind(&mut self, length: usize) -> Names {
        let mut changes = Names::default();
        for (name, old) in self.trail.drain(length..).rev() {
            changes.entry(name).or_insert(self.names.insert(name, old).unwrap_or(0));
        }
        changes
    }
}

/// The part of some code that is needed.
pub struct Slice {
    pub code: Block,
    /// The registers whose earlier values it reads, in order.
    pub inputs: Vec<Reg>,
}

/// `results` are the registers and arrays that are read after `block`.
pub fn slice(block: &[Node], results: &[Operand], accesses: &Accesses) -> Slice {
    slice_with(block, results, accesses, &tree::variables(block))
}

/// The same for a part of some code, whose `variables` are known.
pub fn slice_with(
    block: &[Node],
    results: &[Operand],
    accesses: &Accesses,
    variables: &FxHashSet<Reg>,
) -> Slice {
    let (values, kept, at_heads) = Default::default();
    let mut marker = Marker { accesses, variables, values, kept, at_heads };
    let mut live = Live::default();
    results.iter().for_each(|&result| marker.read(result, u16::MAX, &mut live));
    marker.block(block, &mut live);
    let code = marker.sweep(block);
    tree::all(&code)
        .flat_map(|node| &node.instr.results)
        .for_each(|it| _ = marker.values.remove(it));
    let variables = live.names.iter().filter(|it| *it.1 != 0).filter_map(|it| it.0.reg());
    let mut inputs = Vec::from_iter(variables.chain(marker.values));
    inputs.sort();
    Slice { code, inputs }
}

struct Marker<'a> {
    accesses: &'a Accesses,
    variables: &'a FxHashSet<Reg>,
    /// The registers that are written once, and are read.
    values: FxHashSet<Reg>,
    kept: FxHashSet<*const Node>,
    /// What each loop makes live at the start of its iterations. It only grows, so that going round
    /// an outer loop again does not start an inner one afresh.
    at_heads: FxHashMap<*const Node, Names>,
}

impl Marker<'_> {
    fn read(&mut self, name: Operand, components: u16, live: &mut Live) {
        match name {
            Operand::Reg(reg) if !self.variables.contains(&reg) => _ = self.values.insert(reg),
            Operand::Reg(_) | Operand::Array(_) => _ = live.add(name, components),
            _ => {}
        }
    }

    fn read_operands(&mut self, node: &Node, live: &mut Live) {
        node.instr.reads().for_each(|reg| self.read(reg.into(), u16::MAX, live));
    }

    /// Says whether any of it is kept.
    fn block(&mut self, block: &[Node], live: &mut Live) -> bool {
        let mut is_any_kept = false;
        for node in block.iter().rev() {
            let is_kept = match node.blocks.is_empty() {
                true => self.instruction(node, live),
                false => stack::ensure_sufficient(|| self.compound(node, live)),
            };
            node.overwrites.iter().for_each(|&array| _ = live.set(array.into(), 0));
            self.kept.extend(is_kept.then_some(std::ptr::from_ref(node)));
            is_any_kept |= is_kept;
        }
        is_any_kept
    }

    fn instruction(&mut self, node: &Node, live: &mut Live) -> bool {
        let (instr, components) = (&node.instr, node.components());
        let mut is_kept = self.kept.contains(&std::ptr::from_ref(node))
            || match node.need {
                Need::IfUsed => false,
                Need::With(reg) => self.values.contains(&reg),
                Need::Always => true,
            };
        for result in &instr.results {
            is_kept |= self.values.contains(result) | (live.set((*result).into(), 0) != 0);
        }
        let is_live = |&array| live.get(Operand::Array(array)) & components != 0;
        if !is_kept && !self.accesses.written(instr).iter().any(is_live) {
            return false;
        }
        if let (Op::Swap, &[a, b]) = (instr.op, &instr.operands[..]) {
            let components = live.set(a, live.get(b));
            live.set(b, components);
            return true;
        }
        self.read_operands(node, live);
        self.accesses.read(instr).into_iter().for_each(|it| self.read(it.into(), components, live));
        true
    }

    fn compound(&mut self, node: &Node, live: &mut Live) -> bool {
        let key = std::ptr::from_ref(node);
        let mut is_kept = self.kept.contains(&key) || matches!(node.need, Need::Always);
        if node.is_loop() {
            let mut head = self.at_heads.remove(&key).unwrap_or_default();
            live.unite(&head);
            loop {
                let (start, known) = (live.trail.len(), self.kept.len());
                is_kept |= self.block(&node.blocks[node.blocks.len() - 1], live);
                if node.instr.op == Op::While {
                    let body = live.rewind(start);
                    live.unite(&body);
                    if is_kept {
                        self.read_operands(node, live);
                    }
                    is_kept |= self.block(&node.blocks[0], live);
                }
                let before = live.rewind(start);
                before.iter().for_each(|(&name, it)| *head.entry(name).or_default() |= it);
                if !live.unite(&before) && known == self.kept.len() {
                    break;
                }
            }
            self.at_heads.insert(key, head);
        } else {
            // No item of a stage reads what another writes, and there may be none: it is as an `if`.
            let start = live.trail.len();
            let [first, mut second] = [0, 1].map(|side| {
                is_kept |= node.blocks.get(side).is_some_and(|block| self.block(block, live));
                live.rewind(start)
            });
            for (name, components) in first {
                let other = second.remove(&name).unwrap_or(live.get(name));
                live.set(name, components | other);
            }
            live.unite(&second);
        }
        if is_kept && node.instr.op != Op::While {
            self.read_operands(node, live);
        }
        is_kept
    }

    fn sweep(&self, block: &[Node]) -> Block {
        let (mut new, mut overwrites) = (Block::new(), Vec::new());
        for node in block {
            // A copy may lose its first instructions, and keep others.
            overwrites.extend(&node.overwrites);
            if self.kept.contains(&std::ptr::from_ref(node)) {
                let blocks =
                    node.blocks.iter().map(|it| stack::ensure_sufficient(|| self.sweep(it)));
                let (instr, overwrites) = (node.instr.clone(), std::mem::take(&mut overwrites));
                new.push(Node { instr, blocks: blocks.collect(), overwrites, ..*node });
            }
        }
        new
    }
}
