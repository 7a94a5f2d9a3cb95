//! The GPU tiers.

pub mod cuda;
#[allow(missing_docs)]
pub mod driver;
mod memory;

use crate::{Error, Result};
use driver::{Card, Driver};
pub use memory::Memory;

pub struct Gpu {
    driver: Box<dyn Driver>,
}

/// Starts GPU number `device` and describes it, or says why it cannot be used.
pub fn card(_device: usize) -> Result<Card> {
    Err(Error::Device("no CUDA driver was found".into()))
}

/// Puts `driver` behind the seam, and gives the number to use for it as `Options::device`.
pub fn install_driver(_driver: Box<dyn Driver>) -> usize {
    usize::MAX
}

/// Each PTX module of the interpreter, as a card of `architecture` is given it.
pub fn interpreter_ptx(_architecture: u32) -> Vec<String> {
    Vec::new()
}
