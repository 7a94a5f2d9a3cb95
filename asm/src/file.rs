//! Bytecode as bytes: `.gvm`.

use crate::{Program, Verified};

#[derive(Debug, thiserror::Error)]
#[error("the file format is not written yet")]
pub struct DecodeError;

pub fn encode(_program: &Verified) -> Vec<u8> {
    Vec::new()
}

pub fn decode(_bytes: &[u8]) -> Result<Program, DecodeError> {
    Err(DecodeError)
}
