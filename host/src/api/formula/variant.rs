//! The script that runs a formula on operands of certain types and ranks.

use std::sync::OnceLock;

use gpuvm_asm::script::formula::{Alignment, Axes, Compiled};
use smallvec::SmallVec;

use super::{NAME, Operand};
use crate::{Error, Result, Script};

/// A whole formula, or a wrapper script.
pub struct Variant<T> {
    /// It declares the operands in order, then a wrapper's `extern fn`, and last the result.
    pub script: Script,
    /// How it pairs and reduces the operands' axes.
    pub axes: Axes,
    /// Whatever a binding works out from the script, so that it does so only once.
    pub attachment: OnceLock<T>,
}

impl<T> Variant<T> {
    pub(super) fn new(compiled: Compiled, warnings: Vec<String>) -> Result<Self> {
        let script = Script::optimised(NAME, compiled.program, warnings)?;
        Ok(Self { script, axes: compiled.axes, attachment: OnceLock::new() })
    }

    /// Refuses operands that do not broadcast, or that leave `min` or `max` nothing to choose from.
    /// Call it before each run.
    pub fn check_shapes(&self, operands: &[Operand]) -> Result<()> {
        // For each dimension: its size, and the operand that gave it.
        let mut sizes = SmallVec::<[Option<(usize, &Operand)>; 4]>::new();
        for &Alignment { input, axis, dimension } in &self.axes.alignments {
            let (second, other) = (&operands[input], operands[input].shape[axis]);
            if other == 1 {
                continue;
            }
            sizes.resize(sizes.len().max(dimension + 1), None);
            let &mut (size, first) = sizes[dimension].get_or_insert((other, second));
            if size != other {
                return Err(Error::Input(format!(
                    "`{}` of shape {:?} and `{}` of shape {:?} do not broadcast: counted from the \
                     last axis, sizes {size} and {other} meet",
                    first.name, first.shape, second.name, second.shape
                )));
            }
        }
        for reduction in self.axes.reductions.iter().filter(|it| it.reducer.needs_elements()) {
            let size = |&axis: &usize| *sizes.get(reduction.dimensions[axis])?;
            if let Some(axis) = reduction.axes.iter().find(|it| matches!(size(it), Some((0, _)))) {
                return Err(Error::Input(format!(
                    "`{}` needs at least one element, but axis {axis} of its argument is empty",
                    reduction.reducer.name()
                )));
            }
        }
        Ok(())
    }
}
