//! From stored bytecode to the [`Plan`] that the tiers run.
//!
//! Stored bytecode says what to do, and stays valid for good. Lowering spells out how, for one
//! choice of [`Settings`], in instructions that the optimiser can then improve: an index check
//! that is its own instruction can be proved away, and a flat position can be shared.

mod access;
mod control;
mod draft;
mod flatten;
mod fuel;
mod import;
mod invoke;
mod objects;
mod print;
mod reduction;
mod values;

use gpuvm_kernel::Op;

pub use import::lower_import;

use crate::optimise::optimise;
pub use crate::plan::Settings;
use crate::plan::{Module, Plan};
use crate::program::Function;
use crate::{Program, Verified};
use flatten::{flatten_chunk, flatten_script};

/// A library has no top-level code, so its plan does nothing.
pub fn lower(script: &Verified, settings: Settings) -> Plan {
    if script.is_library {
        let nothing = Program { functions: vec![Function::default()], ..Program::default() };
        return Plan::new(flatten_script(nothing, settings));
    }
    Plan::new(flatten_script(spell_out(script, settings), settings))
}

/// Lowers some of an extern's bodies, for [`Plan::link`].
pub fn lower_chunk(chunk: &Verified, settings: Settings) -> Module {
    // Plain formulas leave the compiler in good order, and there may be a great many.
    let mut instrs = chunk.functions.iter().flat_map(|function| &function.code);
    if instrs.all(|instr| instr.op.is_operation() || instr.op == Op::Return) {
        return flatten_chunk(chunk, settings);
    }
    flatten_chunk(&spell_out(chunk, settings), settings)
}

fn spell_out(program: &Program, settings: Settings) -> Program {
    let mut program = program.clone();
    for function in &mut program.functions {
        reduction::lower(function, &program.arrays);
        access::lower(function, &program.arrays, &program.externs, settings.huge_arrays);
    }
    optimise(&mut program);
    program
}
