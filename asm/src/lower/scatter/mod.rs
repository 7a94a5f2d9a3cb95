//! Makes a stage's atomic float sums independent of their order, with the code of `accumulator.gs`.
//!
//! ```text
//! i = parallel 0, n              shape h's accumulator
//!     update add, h, k, x        i = parallel 0, n
//! end                                add x to h's accumulator, at k
//!                                end
//!                                a stage that moves the accumulator's totals to h
//! ```
//!
//! Top-level code has one order anyway, and keeps its updates. A body cannot tell where it is called
//! from, so such a stage follows top-level code's calls of one too.
//!
//! This comes after the optimiser, which does not know a loop that costs no fuel.

mod template;

use std::collections::{BTreeMap, BTreeSet};

use gpuvm_kernel::{Element, Op, Type};
use rustc_hash::FxHashMap;

use crate::optimise::inline::expand;
use crate::plan::{Accumulator, ExternUse};
use crate::program::builder::Builder;
use crate::program::{Array, ArrayId, ExternId, Function, FunctionId, Instr, Operand, Role, Size};
use crate::{Program, stack};
use template::{Entry, instantiate};

/// Past so many places that add, the rest are calls, which bounds the code for a GPU to compile.
const MOST_INLINED: usize = 64;

/// The arrays to whose elements a program adds floats atomically. One may come twice.
pub(super) fn targets(program: &Program) -> impl Iterator<Item = ArrayId> {
    program.functions.iter().flat_map(|function| &function.code).filter_map(target_of)
}

fn target_of(instr: &Instr) -> Option<ArrayId> {
    let is_sum = matches!(instr.op, Op::Atomic | Op::Update)
        && instr.operands[0] == Operand::Combiner(Op::Add)
        && instr.operands.last()?.ty()?.is_float();
    is_sum.then(|| instr.array())?
}

/// Gives the accumulators that it has added to the program's arrays. `by_bodies` has the
/// [`targets`] of each extern's bodies.
pub(super) fn lower(
    program: &mut Program,
    externs: &[ExternUse],
    by_bodies: &[(ExternId, ArrayId)],
) -> Vec<Accumulator> {
    if by_bodies.is_empty() && targets(program).next().is_none() {
        return Vec::new();
    }
    let mut lowering = Lowering {
        sources: std::mem::take(&mut program.functions),
        program,
        externs,
        by_bodies,
        copies: FxHashMap::default(),
        accumulators: BTreeMap::new(),
        adders: FxHashMap::default(),
        inlined: 0,
    };
    for position in 0..lowering.program.exports.len() {
        lowering.program.exports[position] =
            lowering.copy(lowering.program.exports[position], true).0;
    }
    if lowering.program.has_main() {
        lowering.copy(FunctionId(lowering.sources.len() as u32 - 1), false);
        lowering.shape_accumulators();
    }
    lowering.accumulators.into_values().collect()
}

struct Lowering<'p> {
    program: &'p mut Program,
    externs: &'p [ExternUse],
    by_bodies: &'p [(ExternId, ArrayId)],
    sources: Vec<Function>,
    /// What [`Lowering::copy`] has given.
    copies: FxHashMap<(FunctionId, bool), (FunctionId, BTreeSet<ArrayId>)>,
    /// By target.
    accumulators: BTreeMap<ArrayId, Accumulator>,
    adders: FxHashMap<ArrayId, FunctionId>,
    inlined: usize,
}

impl Lowering<'_> {
    /// A function's copy for stages or for top-level code, and the targets that it leaves unfinished.
    /// Recursion is as deep as calls nest, which the verifier limits.
    fn copy(&mut self, id: FunctionId, is_in_stage: bool) -> (FunctionId, BTreeSet<ArrayId>) {
        if let Some(known) = self.copies.get(&(id, is_in_stage)) {
            return known.clone();
        }
        let mut function = self.sources[id.0 as usize].clone();
        // The blocks that are open in a stage, itself included, and the line that opened it.
        let (mut depth, mut line) = (usize::from(is_in_stage), 0);
        let mut unfinished = BTreeSet::new();
        Builder::rewrite(&mut function, |code, mut instr| {
            line = if depth == 0 { instr.line } else { line };
            if depth > 0 || instr.op == Op::Parallel {
                depth = depth + usize::from(instr.opens_block()) - usize::from(instr.op == Op::End);
            }
            if let Some(target) = target_of(&instr).filter(|_| depth > 0) {
                unfinished.insert(target);
                return self.add(code, target, instr.operands[2], instr.operands[3]);
            }
            if let Some(callee) = instr.function() {
                let (copy, targets) = stack::ensure_sufficient(|| self.copy(callee, depth > 0));
                instr.operands[0] = copy.into();
                unfinished.extend(targets);
            } else if let Some(ExternId(id)) = instr.external() {
                let source = self.externs[id as usize].source;
                unfinished.extend(self.by_bodies.iter().filter(|it| it.0 == source).map(|it| it.1));
            }
            code.keep(instr);
            while depth == 0
                && let Some(target) = unfinished.pop_first()
            {
                inline(code, &self.instance(Entry::Finish, target, line), []);
            }
        });
        let copy = (self.push(function), unfinished);
        self.copies.insert((id, is_in_stage), copy.clone());
        copy
    }

    fn add(&mut self, code: &mut Builder, target: ArrayId, position: Operand, value: Operand) {
        let arguments = [code.convert(position, Type::I64), value];
        if !self.adders.contains_key(&target) {
            let function = self.instance(Entry::Add, target, code.line);
            let id = self.push(function);
            self.adders.insert(target, id);
        }
        let adder = self.adders[&target];
        if self.inlined < MOST_INLINED {
            self.inlined += 1;
            inline(code, &self.program[adder], arguments);
        } else {
            code.emit(Op::Call, [], [adder.into()].into_iter().chain(arguments));
        }
    }

    fn push(&mut self, function: Function) -> FunctionId {
        self.program.functions.push(function);
        FunctionId(self.program.functions.len() as u32 - 1)
    }

    fn instance(&mut self, entry: Entry, target: ArrayId, line: u32) -> Function {
        let Array { name, element, .. } = &self.program[target];
        let (name, ty, arrays) = (name.clone(), element.value_type(), &mut self.program.arrays);
        let mut declare = |name, element, axes| {
            let sizes = vec![Size::Named("_".into()); axes];
            arrays.push(Array { name, role: Role::Scratch, element, sizes, values: None });
            ArrayId(arrays.len() as u32 - 1)
        };
        let accumulator = *self.accumulators.entry(target).or_insert_with(|| Accumulator {
            target,
            words: declare(format!("{name} (exact sums)"), Element::I64, 3),
            marks: declare(format!("{name} (marks of exact sums)"), Element::I32, 1),
        });
        instantiate(entry, accumulator, ty, line)
    }

    /// Extends the prologue of `main`.
    fn shape_accumulators(&mut self) {
        let mut main = self.program.functions.pop().expect("a script has a `main`");
        let rest = main.code.split_off(main.prologue().len());
        let code = &mut Builder { function: &mut main, line: 1 };
        for target in Vec::from_iter(self.accumulators.keys().copied()) {
            let len = code.positions(target, self.program[target].sizes.len());
            inline(code, &self.instance(Entry::Shape, target, code.line), [len]);
        }
        main.code.extend(rest);
        self.push(main);
    }
}

fn inline<const N: usize>(code: &mut Builder, function: &Function, arguments: [Operand; N]) {
    expand(function, &arguments, &[], code.line, code.function);
}
