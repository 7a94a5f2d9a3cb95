//! Gives each target of `reduce` a register for the item's own total, handed over as the item ends.
//!
//! ```text
//! i = parallel 0, n             i = parallel 0, n
//!                                   total = mov -0.0
//!                                   block
//!     if skip                           if skip
//!         continue                          leave
//!     end                               end
//!     reduce add, sum, x                total = add total, x
//!                                   end
//!                                   total add, sum, total
//! end                           end
//! ```

use gpuvm_kernel::Op;
use rustc_hash::FxHashMap;

use crate::program::builder::{Builder, continue_to_leave};
use crate::program::{Array, Function, Instr, Operand};

pub fn lower(function: &mut Function, arrays: &[Array]) {
    if !function.code.iter().any(|instr| instr.op == Op::Reduce) {
        return;
    }
    Builder::rewrite_stages(function, |code, stage| lower_stage(code, stage, arrays));
}

/// `stage` runs from a `parallel` to its `end`.
fn lower_stage(code: &mut Builder, mut stage: Vec<Instr>, arrays: &[Array]) {
    let needs_block = continue_to_leave(&mut stage);
    let [head, body @ .., end] = &stage[..] else { unreachable!("a stage has an end") };
    code.line = head.line;
    code.keep(head.clone());

    let mut targets = Vec::new();
    let mut totals = FxHashMap::default();
    for instr in body.iter().filter(|instr| instr.op == Op::Reduce) {
        let (with, target, value) = parts(instr);
        totals.entry(target).or_insert_with(|| {
            let identity = value.ty().and_then(|ty| with.identity(ty)).expect("a combiner");
            targets.push(target);
            code.value(Op::Mov, identity.ty, [identity.into()])
        });
    }

    if needs_block {
        code.emit(Op::Block, [], []);
    }
    for instr in body {
        let (Op::Reduce, Some(id)) = (instr.op, instr.array()) else {
            code.keep(instr.clone());
            continue;
        };
        let (with, target, value) = parts(instr);
        code.line = instr.line;
        code.check_indices(id, &arrays[id.0 as usize], &target[2..]);
        code.emit(with, totals[target].reg(), [totals[target], value]);
    }
    code.line = end.line;
    if needs_block {
        code.emit(Op::End, [], []);
    }

    for target in targets {
        code.emit(Op::Total, [], target.iter().copied().chain([totals[target]]));
    }
    code.keep(end.clone());
}

/// A `reduce`'s combiner, the operands that identify its total, and its value.
fn parts(reduce: &Instr) -> (Op, &[Operand], Operand) {
    match &reduce.operands[..] {
        [target @ .., value] if let Operand::Combiner(with) = target[0] => (with, target, *value),
        _ => unreachable!("the verifier checks operands"),
    }
}
