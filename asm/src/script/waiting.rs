//! Finds loops that wait for another item, such as `while atomic_cas(lock, 0, 1) != 0 {}`.
//!
//! The items of a tile leave a loop together. So one that has taken a lock would wait for its
//! neighbours, which wait for the lock. A loop waits if all that decides its branches is the same in
//! each iteration, but for an element that only other items change.

use gpuvm_kernel::Op;
use rustc_hash::{FxHashMap, FxHashSet};

use crate::program::{ArrayId, Instr, Operand, Program, Reg};

/// How often some code touches each array, counting no further than 2.
#[derive(Clone, Default)]
struct Touches(FxHashMap<ArrayId, Touch>);

#[derive(Clone, Copy, Default)]
struct Touch {
    accesses: u8,
    is_written: bool,
}

impl Touches {
    /// `callees` has those of each function.
    fn of<'a>(code: impl IntoIterator<Item = &'a Instr>, callees: &[Self]) -> Self {
        let mut all = Self::default();
        for instr in code {
            let of_callee =
                instr.function().into_iter().flat_map(|id| callees[id.0 as usize].0.clone());
            for (array, touch) in of_callee.chain(Self::own(instr)) {
                let known = all.0.entry(array).or_default();
                known.accesses = (known.accesses + touch.accesses).min(2);
                known.is_written |= touch.is_written;
            }
        }
        all
    }

    fn own(instr: &Instr) -> Option<(ArrayId, Touch)> {
        // A sum changes its element each time, as a read and a write together may.
        let adds = instr.operands.first() == Some(&Operand::Combiner(Op::Add))
            && instr.operands.last()?.scalar().is_none_or(|it| it.bits != 0);
        let touch = Touch { accesses: 1 + u8::from(adds), is_written: instr.op != Op::Load };
        instr.array().filter(|_| instr.op != Op::Dim).map(|array| (array, touch))
    }
}

/// The line of the first loop that waits.
pub fn find(program: &Program) -> Option<u32> {
    let code = program.functions.iter().flat_map(|function| &function.code);
    let fetched: FxHashSet<_> =
        code.filter(|it| it.op.is_fetching()).filter_map(Instr::array).collect();
    if fetched.is_empty() {
        return None;
    }
    let mut callees = Vec::new();
    for function in &program.functions {
        let mut open = Vec::new();
        for (at, instr) in function.code.iter().enumerate() {
            open.extend(instr.opens_block().then_some(at));
            if let Some(start) = open.pop_if(|_| instr.op == Op::End)
                && function.code[start].op == Op::Loop
                && waits(&function.code[start..at], &fetched, &callees)
            {
                return Some(function.code[start].line);
            }
        }
        callees.push(Touches::of(&function.code, &callees));
    }
    None
}

fn waits(code: &[Instr], fetched: &FxHashSet<ArrayId>, callees: &[Touches]) -> bool {
    let Some(deciding) = deciding(code) else { return false };
    let (read, all) = (Touches::of(deciding, callees), Touches::of(code, callees));
    let is_changed = |array| all.0[array].is_written && all.0[array].accesses > 1;
    read.0.keys().any(|array| fetched.contains(array)) && !read.0.keys().any(is_changed)
}

/// The instructions of a loop that its conditions depend on, unless one of them depends on its own
/// result in an earlier iteration.
fn deciding(code: &[Instr]) -> Option<Vec<&Instr>> {
    let mut writers = FxHashMap::<Reg, Vec<usize>>::default();
    for (at, instr) in code.iter().enumerate() {
        instr.results.iter().for_each(|&result| writers.entry(result).or_default().push(at));
    }
    // A depth-first search. For each instruction that it has entered, whether it has left that too.
    let mut is_left = vec![None; code.len()];
    let conditions = (0..code.len()).filter(|&at| matches!(code[at].op, Op::If | Op::While));
    let mut stack = Vec::from_iter(conditions.map(|at| (at, false)));
    while let Some((at, is_leaving)) = stack.pop() {
        match is_left[at] {
            _ if is_leaving => is_left[at] = Some(true),
            Some(true) => {}
            Some(false) => return None,
            None => {
                is_left[at] = Some(false);
                stack.push((at, true));
                let sources =
                    code[at].reads().filter_map(|register| writers.get(&register)).flatten();
                stack.extend(sources.map(|&source| (source, false)));
            }
        }
    }
    Some(code.iter().zip(is_left).filter_map(|(instr, seen)| seen.map(|_| instr)).collect())
}
