//! The verifier.

use crate::Program;

/// A program that has passed [`verify`], which alone can make one.
#[derive(Clone, Debug)]
pub struct Verified(Program);

impl std::ops::Deref for Verified {
    type Target = Program;
    fn deref(&self) -> &Program {
        &self.0
    }
}

#[derive(Debug, thiserror::Error)]
#[error("the verifier is not written yet")]
pub struct VerifyError;

pub fn verify(program: Program) -> Result<Verified, VerifyError> {
    Ok(Verified(program))
}
