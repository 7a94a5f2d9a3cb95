//! The rules for a library, and for any program that calls one.
//!
//! A library's function runs wherever it is called, in a stage or not, and is lowered on its own.
//! So it may touch no array that a caller could see, and may do nothing that needs the runtime.

use gpuvm_kernel::Op;

use super::{Checked, Location, declarations, sites, with_ids};
use crate::Program;
use crate::program::limits::{MAX_LIBRARIES, MAX_PRIVATE_ARRAYS, MAX_PRIVATE_BYTES};
use crate::program::{Array, ArrayId, FunctionId, Role};

pub(super) fn check(library: &Program) -> Checked {
    let whole = Location::Program;
    ensure!(library.is_library, whole, "this is a script, not a library");
    ensure!(library.externs.is_empty(), whole, "a library can have no externs");
    declarations::check_names(library)?;
    declarations::check_arrays(&library.arrays)?;
    for (id, array) in with_ids(&library.arrays, ArrayId) {
        let is_own = matches!(array.role, Role::Const | Role::Private);
        ensure!(is_own, Location::Array(id), "a library's arrays must be `const` or `private`");
    }
    let are_in_order = library.exports.is_sorted_by(|a, b| a < b)
        && library.exports.last().is_none_or(|id| (id.0 as usize) < library.functions.len());
    ensure!(are_in_order, whole, "a library's exports must be its functions, in order");
    for (id, _) in with_ids(&library.functions, FunctionId) {
        for (site, instr) in sites(library, id) {
            ensure!(
                !matches!(
                    instr.op,
                    Op::Parallel | Op::Swap | Op::Shape | Op::Print | Op::Try | Op::List | Op::Push
                ) && !instr.op.is_collective(),
                Location::Instr(site),
                "`{}` cannot stand in a library's bytecode",
                instr.op.mnemonic()
            );
        }
    }
    Ok(())
}

/// What must hold of any program's imports and libraries, which are verified already.
pub(super) fn check_imports(program: &Program) -> Checked {
    if program.imports.is_empty() && program.uses.is_empty() {
        return Ok(());
    }
    let whole = Location::Program;
    for import in &program.imports {
        let (name, FunctionId(id)) = (&import.library.source_name, import.function);
        let exists = (id as usize) < import.library.functions.len();
        ensure!(exists, whole, "the library {name} has no function {id}");
        ensure!(
            import.summary().is_self_contained,
            whole,
            "`{}` of {name} uses a private array with no `clear`, so it cannot be imported",
            import.definition().name
        );
    }

    let libraries = program.libraries();
    let count = libraries.len();
    ensure!(count <= MAX_LIBRARIES, whole, "a program may reach at most {MAX_LIBRARIES} libraries");
    let arrays = program.arrays.iter().chain(libraries.iter().flat_map(|library| &library.arrays));
    let private = arrays.filter(|array| array.role == Role::Private);
    let bytes = |array: &Array| array.fixed_len().unwrap_or(0) * array.element.size() as u64;
    ensure!(
        private.clone().count() <= MAX_PRIVATE_ARRAYS
            && private.map(bytes).sum::<u64>() <= MAX_PRIVATE_BYTES,
        whole,
        "a program and its libraries may have at most {MAX_PRIVATE_ARRAYS} private arrays, of \
         {MAX_PRIVATE_BYTES} bytes in all"
    );
    Ok(())
}

/// A chunk brings no memory to a run, so the tables of its libraries must be the script's too.
pub(super) fn check_tables(chunk: &Program) -> Checked {
    for library in chunk.libraries() {
        for table in library.arrays.iter().filter(|array| array.role == Role::Const) {
            let (name, file) = (&table.name, &library.source_name);
            let is_there = chunk.find_table(table).is_some();
            ensure!(is_there, Location::Program, "the script lacks the table `{name}` of {file}");
        }
    }
    Ok(())
}
