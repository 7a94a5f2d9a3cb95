//! The rules for `shape`: every array has its sizes before the program does anything else.

use gpuvm_kernel::Op;

use super::{Checked, Location, sites, with_ids};
use crate::Program;
use crate::program::{ArrayId, FunctionId, Role};

pub(super) fn check(program: &Program) -> Checked {
    let main = FunctionId(program.functions.len() as u32 - 1);
    for (site, instr) in (0..main.0).flat_map(|id| sites(program, FunctionId(id))) {
        let (op, place) = (instr.op, Location::Instr(site));
        ensure!(
            !matches!(op, Op::Shape | Op::List),
            place,
            "`{}` can stand only in `main`",
            op.mnemonic()
        );
    }
    check_lists(program, main)?;

    let mut is_shaped = vec![false; program.arrays.len()];
    for (site, instr) in sites(program, main).take(program[main].prologue().len()) {
        let (place, op) = (Location::Instr(site), instr.op);
        match (op, instr.array().map(|id| (&program[id], &mut is_shaped[id.0 as usize]))) {
            (Op::Shape, Some((array, is_shaped))) => {
                ensure!(!*is_shaped, place, "`{}` already has its `shape`", array.name);
                *is_shaped = true;
            }
            (Op::Dim, Some((array, is_shaped))) => ensure!(
                *is_shaped || array.role.is_argument() || array.fixed_len().is_some(),
                place,
                "`{}` has no sizes until its `shape`",
                array.name
            ),
            (Op::Load, Some((array, _))) => ensure!(
                matches!(array.role, Role::Param | Role::Const),
                place,
                "before the last `shape`, only params and constants can be loaded"
            ),
            _ => ensure!(
                op.is_operation() || matches!(op, Op::Assert | Op::List),
                place,
                "`{}` cannot stand before the last `shape`",
                op.mnemonic()
            ),
        }
    }

    for ((id, array), is_shaped) in with_ids(&program.arrays, ArrayId).zip(is_shaped) {
        ensure!(
            is_shaped || array.fixed_len().is_some(),
            Location::Array(id),
            "`{}` has a size that is not fixed, so `main` must give it a `shape`",
            array.name
        );
    }
    Ok(())
}

/// A `list` is a declaration, so nothing may skip or repeat it.
fn check_lists(program: &Program, main: FunctionId) -> Checked {
    let (mut is_listed, mut is_certain) = (vec![false; program.arrays.len()], true);
    for (site, instr) in sites(program, main) {
        is_certain &= !instr.opens_block() && instr.op != Op::Return;
        if let Some(array) = instr.array().filter(|_| instr.op == Op::List) {
            let (place, name) = (Location::Instr(site), &program[array].name);
            ensure!(is_certain, place, "`list` must come before any block or `return`");
            ensure!(
                !std::mem::replace(&mut is_listed[array.0 as usize], true),
                place,
                "`{name}` is in a list already"
            );
        }
    }
    Ok(())
}
