//! Finds the **active** registers and arrays: those that vary with an input, and bear on an output.
//! Only they have adjoints. It takes no account of the order of the code.

use gpuvm_kernel::{Op, Type};
use rustc_hash::{FxHashMap, FxHashSet};

use super::source::Source;
use super::tree::{self, Node};
use super::{Result, refuse};
use crate::Program;
use crate::program::Operand;

pub struct Activity(FxHashSet<Operand>);

impl Activity {
    pub fn new(
        program: &Program,
        source: &Source,
        inputs: &[Operand],
        outputs: &[Operand],
    ) -> Result<Self> {
        let mut edges = Vec::new();
        tree::all(&source.code).for_each(|node| add_flows(source, node, &mut edges));
        let forward = Flows::new(edges.iter().copied());
        let varied = forward.reach(inputs.iter().copied());
        let backward = Flows::new(edges.iter().map(|&(from, to)| (to, from)));
        let useful = backward.reach(outputs.iter().copied());
        let is_float = |it: &Operand| match *it {
            Operand::Array(id) => program[id].element.value_type().is_float(),
            _ => it.reg().is_some_and(|reg| reg.ty.is_float()),
        };
        // The integer that a body gives for a float that varies may be its bits.
        let calls =
            tree::all(&source.code).map(|node| &node.instr).filter(|it| it.op == Op::Invoke);
        let calls = calls.filter(|call| call.operands.iter().any(|it| varied.contains(it)));
        let given = calls.flat_map(|call| &call.results).filter(|it| it.ty.is_integer());
        let unknown = forward.reach(given.map(|&it| it.into()));
        for Node { instr, .. } in tree::all(&source.code) {
            // An integer varies only if it comes from `to_bits`.
            let takes_bits = matches!(instr.op, Op::F32FromBits | Op::F64FromBits);
            let is_bits =
                |it| !is_float(it) && varied.contains(it) || takes_bits && unknown.contains(it);
            let makes_float = instr.op.is_operation() && instr.results[0].ty.is_float();
            if makes_float
                && useful.contains(&instr.results[0].into())
                && instr.operands.iter().any(is_bits)
            {
                let message = "a float that is made from the bits of another has no derivative";
                return refuse(
                    instr.line,
                    message,
                    "compute it with arithmetic on floats, or take the bits of `stop_gradient(x)`",
                );
            }
        }
        Ok(Self(varied.intersection(&useful).copied().filter(is_float).collect()))
    }

    pub fn has(&self, name: impl Into<Operand>) -> bool {
        self.0.contains(&name.into())
    }
}

/// Adds an edge from each register or array that `node` reads to each that it may make vary.
fn add_flows(source: &Source, node: &Node, edges: &mut Vec<(Operand, Operand)>) {
    let instr = &node.instr;
    let results = instr.results.iter().map(|&reg| Operand::Reg(reg));
    let mut add = |from: Operand, to: Operand| {
        let is_number = |it: Operand| it.scalar().is_none() && it.ty() != Some(Type::Bool);
        edges.extend((is_number(from) && is_number(to)).then_some((from, to)));
    };
    match (instr.op, &instr.operands[..]) {
        (op, operands) if op.is_operation() => {
            for (position, &operand) in operands.iter().enumerate() {
                let is_float = operand.ty().is_some_and(Type::is_float);
                if !is_float || op == Op::ToBits || !op.is_flat(position) {
                    add(operand, instr.results[0].into());
                }
            }
        }
        (Op::Load, &[array, ..]) => add(array, instr.results[0].into()),
        (Op::Store, &[array, .., value]) | (Op::Atomic | Op::Reduce, &[_, array, .., value]) => {
            add(value, array);
        }
        (op, operands) if op.is_fetching() => {
            let array = Operand::Array(instr.array().expect("an atomic has one"));
            add(array, instr.results[0].into());
            add(operands[operands.len() - 1], array);
        }
        (Op::Swap, &[a, b]) => [(a, b), (b, a)].into_iter().for_each(|(a, b)| add(a, b)),
        (Op::Scan, &[array, sums, _]) => results.chain([sums]).for_each(|to| add(array, to)),
        (Op::Push, [_, values @ ..]) => {
            for array in source.accesses.written(instr) {
                values.iter().for_each(|&value| add(value, array.into()));
            }
        }
        (Op::Invoke, [_, _, arguments @ ..]) => {
            let is_float = |it: &Operand| it.ty().is_some_and(Type::is_float);
            for result in results.filter(is_float) {
                arguments.iter().for_each(|&argument| add(argument, result));
            }
        }
        _ => {}
    }
}

/// The successors of each register or array.
struct Flows(FxHashMap<Operand, Vec<Operand>>);

impl Flows {
    fn new(edges: impl Iterator<Item = (Operand, Operand)>) -> Self {
        let mut successors = FxHashMap::<_, Vec<_>>::default();
        edges.for_each(|(from, to)| successors.entry(from).or_default().push(to));
        Self(successors)
    }

    fn reach(&self, roots: impl Iterator<Item = Operand>) -> FxHashSet<Operand> {
        let (mut reached, mut pending) = (FxHashSet::default(), Vec::from_iter(roots));
        while let Some(name) = pending.pop() {
            if reached.insert(name) {
                pending.extend(self.0.get(&name).into_iter().flatten());
            }
        }
        reached
    }
}
