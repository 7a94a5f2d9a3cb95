//! How large a program's parts may be. A limit may rise in a later release, but never fall.
//!
//! A script and each chunk of bodies are measured apart, but a chunk has its script's arrays.

use gpuvm_kernel::Type;

pub use super::MAX_AXES;
use super::Operand;

/// Blocks and calls that may be open at once, counted together from `main` down. It bounds the
/// interpreters' stacks of lane masks.
pub const MAX_NESTING: usize = 1024;

/// Calls that may be open at once.
pub const MAX_CALL_DEPTH: usize = 256;

/// Registers in one function. A file cannot claim more registers than its code writes.
pub const MAX_REGISTERS: u32 = 1 << 24;

/// Private arrays in a program. It bounds the sets that are compared at each call.
pub const MAX_PRIVATE_ARRAYS: usize = 4096;

/// Bytes in all private arrays together: half of the local memory that a CUDA thread may have.
pub const MAX_PRIVATE_BYTES: u64 = 256 << 10;

/// Values in one `print`.
pub const MAX_PRINT_VALUES: usize = 64;

/// Whether an `assert` may show these values. A trap's record holds one value of any type, and a
/// second of 32 bits.
pub fn assert_can_show(values: &[Operand]) -> bool {
    values.len() < 2 || values.iter().map(|value| value.ty()).eq([Some(Type::I32); 2])
}

/// Bytes in the text of one `print`. With the limit on lines, it bounds what a run can print.
pub const MAX_PRINT_BYTES: usize = 16 << 10;

/// Instructions in the functions that stages call, counted again for each stage that reaches them.
pub const MAX_COPIED_INSTRUCTIONS: usize = 1 << 23;
/// Collective instructions, and for each stage the lists that it pushes to. Each becomes several stages.
pub const MAX_COLLECTIVES: usize = 1024;

/// Libraries that a program reaches, directly or not. Their private arrays count as its own.
pub const MAX_LIBRARIES: usize = 256;
