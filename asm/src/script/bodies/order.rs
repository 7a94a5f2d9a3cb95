//! Puts straight-line arithmetic in Sethi–Ullman order.
//!
//! The operand that needs more registers is worked out first. So few values are live at once, and
//! most results are read by the very next instruction, which is where an interpreter wants them.

use std::cmp::Reverse;
use std::ops::Range;

use gpuvm_kernel::Op;
use smallvec::SmallVec;

use crate::program::{Function, Instr, Operand};

/// Reorders a function that only computes its results, and drops its copies and what it does not
/// need. Any other function is left as it is.
pub fn order(function: &mut Function) {
    let Some((last, code)) = function.code.split_last_mut() else { return };
    let is_pure = |instr: &Instr| instr.op.is_operation() || instr.op == Op::Dim;
    if last.op != Op::Return || !code.iter().all(is_pure) {
        return;
    }

    // For each register, the value that it holds now. A `mov` only changes this entry.
    let mut holds = vec![None; function.register_count as usize];
    let mut graph = Graph::with_capacity(code.len() + 1);
    for instr in code.iter_mut().chain([last]) {
        let mut inputs = SmallVec::<[u32; 4]>::new();
        for operand in &mut instr.operands {
            if let Some((value, node)) = operand.reg().and_then(|reg| holds[reg.index as usize]) {
                *operand = value;
                inputs.extend(node);
            }
        }
        let node = graph.add(inputs.iter().copied());
        if let Some(result) = instr.results.first_mut() {
            let held = &mut holds[result.index as usize];
            *held = Some(if instr.op == Op::Mov {
                (instr.operands[0], inputs.first().copied())
            } else {
                if held.is_some() {
                    result.index = function.register_count;
                    function.register_count += 1;
                }
                (Operand::Reg(*result), Some(node))
            });
        }
    }
    let mut old: Vec<_> = function.code.drain(..).map(Some).collect();
    graph.walk(old.len() as u32 - 1, |node| function.code.extend(old[node as usize].take()));
}

/// Operations, numbered from 0, and the earlier ones whose results each reads.
pub struct Graph {
    nodes: Vec<OrderNode>,
    /// Each node's inputs, starting with the one that needs most registers.
    inputs: Vec<u32>,
    path: Vec<u32>,
}

struct OrderNode {
    /// The registers that it takes to work out.
    need: u32,
    /// Where the inputs are that a walk has yet to visit.
    inputs: Range<usize>,
    is_reached: bool,
}

impl Graph {
    pub fn with_capacity(nodes: usize) -> Self {
        let [inputs, path] = [nodes; 2].map(Vec::with_capacity);
        Self { nodes: Vec::with_capacity(nodes), inputs, path }
    }

    pub fn clear(&mut self) {
        self.nodes.clear();
        self.inputs.clear();
    }

    #[inline]
    pub fn add(&mut self, inputs: impl Iterator<Item = u32>) -> u32 {
        let start = self.inputs.len();
        inputs.for_each(|input| self.inputs.push(input));
        let (inputs, need) = (&mut self.inputs[start..], |&it: &u32| self.nodes[it as usize].need);
        match inputs {
            [a, b] if need(a) < need(b) => std::mem::swap(a, b),
            [] | [_] | [_, _] => {}
            _ => inputs.sort_by_key(|input| Reverse(need(input))),
        }
        let need = (0..).zip(&*inputs).map(|(held, input)| held + need(input)).fold(1, u32::max);
        self.nodes.push(OrderNode { need, inputs: start..self.inputs.len(), is_reached: false });
        self.nodes.len() as u32 - 1
    }

    /// As [`add`](Self::add), for at most two inputs, and with few branches to mispredict.
    #[inline(always)]
    pub fn add_pair(&mut self, inputs: [Option<u32>; 2]) -> u32 {
        let need = |input: Option<u32>| input.map_or(0, |it| self.nodes[it as usize].need);
        let [a, b] = inputs.map(need);
        let first = usize::from(a < b);
        let start = self.inputs.len();
        let end = start + usize::from(a > 0) + usize::from(b > 0);
        self.inputs.extend([inputs[first], inputs[1 - first]].map(|it| it.unwrap_or(0)));
        let need = a.max(b).max(a.min(b) + 1);
        self.nodes.push(OrderNode { need, inputs: start..end, is_reached: false });
        self.nodes.len() as u32 - 1
    }

    /// Visits `root` and all that it depends on, each once, after its inputs.
    pub fn walk(&mut self, root: u32, mut visit: impl FnMut(u32)) {
        self.path.push(root);
        while let Some(&node) = self.path.last() {
            let Some(input) = self.nodes[node as usize].inputs.next().map(|at| self.inputs[at])
            else {
                self.path.pop();
                visit(node);
                continue;
            };
            if !std::mem::replace(&mut self.nodes[input as usize].is_reached, true) {
                self.path.push(input);
            }
        }
    }
}
