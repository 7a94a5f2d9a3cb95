//! Local value numbering with a bounded reuse distance, for long code.
//!
//! The optimiser rematerialises cheap values until about 12 are live, which suits an interpreter's
//! slots. A thread has about five times as many registers, so a value that is needed again soon is
//! copied instead. The JIT cannot do without rematerialisation altogether: the Prospero benchmark
//! would take 140 registers, not 60.

use gpuvm_asm::plan::{Routine, Step, Value, Var};
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

/// The most steps for which a value is kept in a register between two uses.
const MAX_DISTANCE: usize = 300;

/// For each step that repeats a recent computation, by position, the variable that has its value.
pub fn redundant_steps(routine: &Routine) -> FxHashMap<usize, Var> {
    let mut writes = vec![0u32; routine.types.len()];
    let written = routine.steps.iter().flat_map(Step::writes);
    written.chain(&routine.params).for_each(|var| writes[var.index as usize] += 1);
    let is_fixed = |var: Var| writes[var.index as usize] == 1;

    // A value's number is the first variable that had it. `held` gives, for each number, the
    // variable that holds it now and the position of its last use.
    let mut names = FxHashMap::default();
    let mut name_of: FxHashMap<Var, Var> = FxHashMap::default();
    let mut held: FxHashMap<Var, (Var, usize)> = FxHashMap::default();
    let mut found = FxHashMap::default();
    for (at, step) in routine.steps.iter().enumerate() {
        match *step {
            Step::Label(_) | Step::Head(..) => held.clear(),
            Step::Compute { op, result, ref operands }
                if operands.iter().filter_map(|it| it.var()).chain([result]).all(is_fixed) =>
            {
                let named = |&value: &Value| {
                    value.var().and_then(|var| name_of.get(&var)).map_or(value, |&it| it.into())
                };
                let operands: SmallVec<[Value; 3]> = operands.iter().map(named).collect();
                let name = *names.entry((op, operands.clone())).or_insert(result);
                name_of.insert(result, name);
                match held.get_mut(&name) {
                    Some((holder, used)) if at - *used <= MAX_DISTANCE => {
                        *used = at;
                        found.insert(at, *holder);
                    }
                    _ => {
                        held.insert(name, (result, at));
                        for operand in operands.iter().filter_map(|it| it.var()) {
                            held.entry(operand).and_modify(|(_, used)| *used = at);
                        }
                    }
                }
            }
            _ => {}
        }
    }
    found
}
