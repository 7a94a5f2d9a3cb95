//! The script that runs a formula on operands of certain types and ranks.

use std::sync::OnceLock;

use gpuvm_asm::script::formula::{Alignment, Compiled};
use smallvec::SmallVec;

use super::{NAME, Operand};
use crate::{Error, Result, Script};

/// A whole formula, or a wrapper script.
pub struct Variant<T> {
    /// It declares the operands in order, then a wrapper's `extern fn`, and last the result.
    pub script: Script,
    /// The operands' axes that run along the result's, in order of operand.
    pub alignments: Vec<Alignment>,
    /// Whatever a binding works out from the script, so that it does so only once.
    pub attachment: OnceLock<T>,
}

impl<T> Variant<T> {
    pub(super) fn new(compiled: Compiled, warnings: Vec<String>) -> Result<Self> {
        let script = Script::optimised(NAME, compiled.program, warnings)?;
        Ok(Self { script, alignments: compiled.alignments, attachment: OnceLock::new() })
    }

    /// Refuses operands that do not broadcast. Call it before each run.
    pub fn check_shapes(&self, operands: &[Operand]) -> Result<()> {
        // For each axis of the result, from the last: its size, and the operand that gave it.
        let mut sizes = SmallVec::<[Option<(usize, &Operand)>; 4]>::new();
        for &Alignment { input, axis, from_last } in &self.alignments {
            let (second, other) = (&operands[input], operands[input].shape[axis]);
            if other == 1 {
                continue;
            }
            sizes.resize(sizes.len().max(from_last + 1), None);
            let &mut (size, first) = sizes[from_last].get_or_insert((other, second));
            if size != other {
                return Err(Error::Input(format!(
                    "`{}` of shape {:?} and `{}` of shape {:?} do not broadcast: counted from the \
                     last axis, sizes {size} and {other} meet",
                    first.name, first.shape, second.name, second.shape
                )));
            }
        }
        Ok(())
    }
}
