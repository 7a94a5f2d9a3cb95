//! The script compiler.

use crate::{Diagnostic, Program};

/// A script as bytecode, not yet optimised.
#[derive(Debug)]
pub struct Compiled {
    pub program: Program,
    pub warnings: Vec<Diagnostic>,
}

/// Compiles `source`, the text of the file `name`.
pub fn compile(_name: &str, _source: &str) -> Result<Compiled, Vec<Diagnostic>> {
    Err(vec![Diagnostic::error(0..0, "the script compiler is not written yet")])
}
