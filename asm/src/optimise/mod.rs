//! The optimiser.

use crate::Program;

/// Makes a valid program faster without changing its results, traps or use of fuel.
pub fn optimise(_program: &mut Program) {}
