//! The limits on copied code. Each stage is lowered with every function that it reaches, so many
//! stages that share a long function would take memory out of all proportion to their file.

use gpuvm_kernel::Op;
use rustc_hash::FxHashSet;

use super::{Checked, Location, sites, with_ids};
use crate::Program;
use crate::program::library;
use crate::program::limits::{MAX_COLLECTIVES, MAX_COPIED_INSTRUCTIONS};
use crate::program::{Function, FunctionId, Instr, Operand};

/// It looks at no more instructions than the limit allows to be copied.
pub(super) fn check(program: &Program) -> Checked {
    let mut last_reached_from = vec![None; program.functions.len()];
    let (mut copied, mut pending, mut imports) = (0, Vec::new(), Vec::new());
    let mut count = |function: &Function, head| {
        copied += function.code.len();
        ensure!(
            copied <= MAX_COPIED_INSTRUCTIONS,
            Location::Instr(head),
            "the stages may reach at most {MAX_COPIED_INSTRUCTIONS} instructions through calls, \
             each stage counted apart"
        );
        Ok(())
    };
    // Each collective, and each stage with each list that it pushes to.
    let (mut collectives, mut pushes) = (0, FxHashSet::default());
    let pushed = |instr: &Instr| instr.array().filter(|_| instr.op == Op::Push);
    for (id, _) in with_ids(&program.functions, FunctionId) {
        // The open stage, and the blocks that are open in it and with it.
        let (mut stage, mut depth) = (None, 0);
        for (site, instr) in sites(program, id) {
            collectives += usize::from(instr.op.is_collective());
            ensure!(
                collectives + pushes.len() <= MAX_COLLECTIVES,
                Location::Instr(site),
                "there may be at most {MAX_COLLECTIVES} scans, sorts, searches and lists that a stage pushes to"
            );
            let Some(head) = stage else {
                (stage, depth) = ((instr.op == Op::Parallel).then_some(site), 1);
                continue;
            };
            depth = depth + usize::from(instr.opens_block()) - usize::from(instr.op == Op::End);
            stage = stage.filter(|_| depth > 0);
            pending.extend(instr.callee());
            pushes.extend(pushed(instr).map(|list| (head, list)));
            while let Some(callee) = pending.pop() {
                match callee {
                    Operand::Import(id) => imports.push(&program[id]),
                    Operand::Function(id)
                        if last_reached_from[id.0 as usize].replace(head) != Some(head) =>
                    {
                        count(&program[id], head)?;
                        pushes.extend(
                            program[id].code.iter().filter_map(pushed).map(|list| (head, list)),
                        );
                        pending.extend(program[id].code.iter().filter_map(Instr::callee));
                    }
                    _ => {}
                }
            }
            if stage.is_none() {
                let reached = library::reached(imports.drain(..));
                reached.iter().try_for_each(|import| count(import.definition(), head))?;
            }
        }
    }
    Ok(())
}
