//! Arrays, numbers and text in host memory: what the VM and the file formats both need.

mod array;
mod dtype;
mod memory;
pub mod number;
pub mod text;

pub use array::{Array, Shape, byte_count, check_filled, element_count, is_row_major};
pub use dtype::{DType, Value};
pub use memory::memory_bytes;

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Error {
    /// A file or an argument is at fault.
    #[error("{0}")]
    Input(String),
    #[error("{0}")]
    Memory(String),
}
