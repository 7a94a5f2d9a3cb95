//! Finds the functions whose calls cost fuel.
//!
//! Fuel counts the loop bodies that an item enters, but calls can repeat work too: 40 functions,
//! each calling the one before twice, make 2^40 calls and have no loop. So in a function that can
//! run more instructions than any real code does without looping, each call costs a unit as well.

use crate::program::Program;

/// The instructions that a function may run for nothing, with those of all that it calls.
const FREE_INSTRUCTIONS: u64 = 1 << 22;

/// For each function, whether it pays for its calls.
pub(super) fn pays_for_calls(program: &Program) -> Vec<bool> {
    program.run_lengths().into_iter().map(is_too_long).collect()
}

pub(super) fn is_too_long(run_length: u64) -> bool {
    run_length > FREE_INSTRUCTIONS
}
