//! Finds the steps that compute again what a register could have kept.
//!
//! The optimiser repeats cheap steps of long code to spare an interpreter's dozen slots. A thread
//! has several times as many registers.

use gpuvm_asm::plan::{Routine, Step, Value, Var};
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

/// How many steps a value may wait in a register for its next use.
const MAX_DISTANCE: usize = 300;

/// By position, the steps whose value another variable has.
pub fn redundant_steps(routine: &Routine) -> FxHashMap<usize, Var> {
    let mut writes = vec![0u32; routine.types.len()];
    let written = routine.steps.iter().flat_map(Step::writes);
    written.chain(&routine.params).for_each(|var| writes[var.index as usize] += 1);
    let is_fixed = |var: Var| writes[var.index as usize] == 1;

    // A value is named by the first variable that had it. For each: its holder, and its last use.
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
