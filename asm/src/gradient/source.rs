//! The form in which code is differentiated: one tree with no calls and no jumps, whose registers
//! are the values and variables of the optimiser's [`Body`](crate::optimise::body::Body).
//!
//! A function with a `try` stays a call, so that its verdict does not change. Its node holds a copy
//! of its code, which is swept backwards if the call has succeeded.

use std::rc::Rc;

use gpuvm_kernel::Op;
use rustc_hash::{FxHashMap, FxHashSet};

use super::tree::{self, Accesses, Block, Node};
use super::{Result, jumps, refuse};
use crate::link::Adopter;
use crate::optimise::body::mov;
use crate::optimise::simplified;
use crate::program::{Function, Instr, Operand, Reg};
use crate::{Program, stack};

/// The most instructions that are differentiated at once, with every call inlined.
pub const MAX_INSTRUCTIONS: usize = 1 << 18;

pub struct Source {
    pub params: Vec<Reg>,
    pub code: Block,
    pub results: Vec<Operand>,
    /// By register: whether it is a variable, and the node that declares it, or 0 for a param.
    is_variable: Vec<bool>,
    declared_by: Vec<u32>,
    pub accesses: Accesses,
}

/// A function without jumps, whose only calls are of functions with a `try`.
struct Inlined {
    params: Vec<Reg>,
    code: Block,
    results: Vec<Reg>,
    register_count: u32,
    len: usize,
}

struct Inliner<'p> {
    program: &'p mut Program,
    adopter: Adopter,
    done: FxHashMap<Operand, Rc<Inlined>>,
    accesses: Accesses,
    is_variable: Vec<bool>,
}

impl Source {
    /// `program` gains the texts and arrays of the library functions that are reached.
    pub fn new(program: &mut Program, function: Function) -> Result<Self> {
        let has_lists = function.code.iter().any(|instr| instr.op == Op::List);
        let lists = if has_lists { program.lists() } else { <_>::default() };
        let accesses = Accesses { lists, ..Accesses::default() };
        let (adopter, done, is_variable) = Default::default();
        let mut inliner = Inliner { program, adopter, done, accesses, is_variable };
        let inlined = inliner.inline(function)?;
        let (params, mut code, results) = inliner.simplify(&inlined);
        tree::number(&mut code);
        let Inliner { is_variable, accesses, .. } = inliner;
        let mut declared_by = vec![u32::MAX; is_variable.len()];
        params.iter().for_each(|param| declared_by[param.index as usize] = 0);
        for node in tree::all(&code) {
            for result in &node.instr.results {
                let first = &mut declared_by[result.index as usize];
                *first = node.id.min(*first);
            }
        }
        Ok(Self { params, code, results, is_variable, declared_by, accesses })
    }

    pub fn register_count(&self) -> usize {
        self.is_variable.len()
    }

    pub fn is_variable(&self, reg: Reg) -> bool {
        self.is_variable[reg.index as usize]
    }

    pub fn is_declared_before(&self, reg: Reg, node: &Node) -> bool {
        self.declared_by[reg.index as usize] < node.id
    }

    /// The registers from outside `node` that it reads or writes, in order of first use.
    pub fn outer_registers(&self, node: &Node) -> Vec<Reg> {
        let mut seen = FxHashSet::default();
        let all =
            node.all().flat_map(|it| it.instr.reads().chain(it.instr.results.iter().copied()));
        all.filter(|&reg| self.is_declared_before(reg, node) && seen.insert(reg)).collect()
    }
}

fn shift(block: &mut [Node], base: u32) {
    tree::for_each_mut(block, &mut |node| node.instr.rename(|reg| shifted(reg, base)));
}

fn shifted(reg: Reg, base: u32) -> Reg {
    Reg { index: base + reg.index, ..reg }
}

/// The `code` of a function, between the moves that take its arguments from `call` and give that its
/// results.
fn as_called(
    call: &Instr,
    params: impl Iterator<Item = Reg>,
    code: Block,
    results: impl Iterator<Item = Operand>,
) -> Block {
    let arguments = params.zip(&call.operands[1..]).map(|(to, &from)| mov(to, from, call.line));
    let results = call.results.iter().zip(results).map(|(&to, from)| mov(to, from, call.line));
    arguments.map(Node::from).chain(code).chain(results.map(Node::from)).collect()
}

impl Inliner<'_> {
    fn callee(&mut self, callee: Operand) -> Result<Rc<Inlined>> {
        if let Some(known) = self.done.get(&callee) {
            return Ok(known.clone());
        }
        let function = match callee {
            Operand::Function(id) => self.program[id].clone(),
            Operand::Import(id) => self.adopter.adopt(&self.program[id].clone(), self.program),
            _ => unreachable!("a call names a function or an import"),
        };
        let inlined = Rc::new(stack::ensure_sufficient(|| self.inline(function))?);
        if let Operand::Function(id) = callee
            && self.program[id].has_try()
        {
            let summary = [Accesses::read, Accesses::written].map(|arrays| {
                let all = tree::all(&inlined.code).flat_map(|it| arrays(&self.accesses, &it.instr));
                std::collections::BTreeSet::from_iter(all).into_iter().collect()
            });
            self.accesses.calls.insert(id, summary);
        }
        self.done.insert(callee, inlined.clone());
        Ok(inlined)
    }

    fn inline(&mut self, mut function: Function) -> Result<Inlined> {
        let (code, results) = jumps::remove(&mut function)?;
        let mut len = 0;
        for node in tree::all(&code) {
            len += 1 + node.instr.callee().map_or(Ok(0), |it| Ok(self.callee(it)?.len))?;
            if len > MAX_INSTRUCTIONS {
                let message = format!(
                    "with its calls written out, the code to differentiate has over \
                     {MAX_INSTRUCTIONS} instructions"
                );
                return refuse(
                    node.instr.line,
                    message,
                    "call a function from a loop, not many times",
                );
            }
        }
        let code = tree::rewrite(code, &mut |node, out| {
            let is_tried = node.instr.function().is_some_and(|id| self.program[id].has_try());
            let Some(callee) = node.instr.callee().filter(|_| !is_tried) else {
                return out.push(node);
            };
            let (callee, base) = (&self.done[&callee], function.register_count);
            function.register_count += callee.register_count;
            let mut code = callee.code.clone();
            shift(&mut code, base);
            let params = callee.params.iter().map(|&reg| shifted(reg, base));
            let results = callee.results.iter().map(|&reg| shifted(reg, base).into());
            out.extend(as_called(&node.instr, params, code, results));
        });
        let Function { params, register_count, .. } = function;
        Ok(Inlined { params, code, results, register_count, len })
    }

    /// Gives the params, code and results, in registers that follow all those so far.
    fn simplify(&mut self, inlined: &Inlined) -> (Vec<Reg>, Block, Vec<Operand>) {
        let mut code = Vec::new();
        tree::flatten(inlined.code.clone(), &mut code);
        code.push(Instr::new(Op::Return, [], inlined.results.iter().map(|&it| it.into()), 1));
        let body = simplified(&inlined.params, code, inlined.register_count, &self.program.arrays);
        let base = self.is_variable.len() as u32;
        self.is_variable.extend(body.registers.kinds());
        let mut code = tree::parse(body.code);
        shift(&mut code, base);
        let results = code.pop().expect("it ends with a `return`").instr.operands.into_vec();
        let code = tree::rewrite(code, &mut |mut node, out| {
            if let Some(callee) = node.instr.callee().map(|it| self.done[&it].clone()) {
                let (params, code, results) = self.simplify(&callee);
                node.blocks.push(as_called(
                    &node.instr,
                    params.into_iter(),
                    code,
                    results.into_iter(),
                ));
            }
            out.push(node);
        });
        (body.params.iter().map(|&reg| shifted(reg, base)).collect(), code, results)
    }
}
