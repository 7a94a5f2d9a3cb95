//! Bytecode as text: `.gasm`.

use crate::{Diagnostic, Program, Verified};

/// Assembles and verifies `source`, the text of the file `name`.
pub fn assemble(_name: &str, _source: &str) -> Result<Verified, Diagnostic> {
    Err(Diagnostic::error(0..0, "the assembler is not written yet"))
}

/// Text that assembles to the same program.
pub fn disassemble(program: &Program) -> String {
    format!("{program:#?}")
}
