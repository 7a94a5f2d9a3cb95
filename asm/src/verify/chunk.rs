//! The rules for a chunk of bodies, which runs wherever its script says `invoke`.

use gpuvm_kernel::Op;

use super::{Checked, Location, Violation, declarations, sites, with_ids};
use crate::Program;
use crate::program::{ArrayId, Extern, FunctionId, Role};

pub(super) fn check_declarations(
    script: &Program,
    wanted: &Extern,
    chunk: &Program,
    script_arrays: &[ArrayId],
) -> Checked {
    let whole = Location::Program;
    ensure!(chunk.is_chunk(), whole, "a chunk must have a body");
    ensure!(chunk.externs.is_empty(), whole, "a chunk can have no externs");
    let originals = script_arrays.iter().map(|id| script.arrays.get(id.0 as usize));
    let is_based = script_arrays.is_sorted_by(|a, b| a < b)
        && originals.eq(chunk.arrays.iter().take(script_arrays.len()).map(Some));
    ensure!(is_based, whole, "a chunk's arrays must start with the script's");
    if chunk.arrays.len() > script_arrays.len() {
        for (id, array) in with_ids(&chunk.arrays, ArrayId).skip(script_arrays.len()) {
            let is_private = array.role == Role::Private;
            ensure!(is_private, Location::Array(id), "a chunk's own arrays must be private");
        }
        declarations::check_arrays(&chunk.arrays)?;
    }
    for &id in &chunk.exports {
        let Some(body) = chunk.functions.get(id.0 as usize) else {
            return Err(Violation::new(whole, format!("there is no function {}", id.0)));
        };
        ensure!(
            body.params.iter().map(|param| &param.ty).eq(&wanted.params)
                && body.results == wanted.results,
            Location::Function(id),
            "its params and results are not those of the extern `{}`",
            wanted.name
        );
    }
    Ok(())
}

/// The chunk's first `borrowed` arrays are the script's.
pub(super) fn check_instructions(chunk: &Program, borrowed: usize) -> Checked {
    for (id, _) in with_ids(&chunk.functions, FunctionId) {
        for (site, instr) in sites(chunk, id).filter(|(_, instr)| !instr.op.is_operation()) {
            let (place, op) = (Location::Instr(site), instr.op);
            ensure!(
                !matches!(
                    op,
                    Op::Parallel
                        | Op::Swap
                        | Op::Shape
                        | Op::Print
                        | Op::Invoke
                        | Op::List
                        | Op::Push
                ) && !op.is_collective(),
                place,
                "`{}` cannot stand in a body",
                op.mnemonic()
            );
            if let Some(array) =
                instr.array().and_then(|id| chunk.arrays[..borrowed].get(id.0 as usize))
            {
                let name = &array.name;
                ensure!(array.role != Role::Private, place, "`{name}` is private to the script");
            }
        }
    }
    Ok(())
}
