//! Everything that can go wrong.

use std::fmt;
use std::time::Duration;

use gpuvm_asm::diagnostic::printable;

/// A result whose error is an [`Error`].
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a script could not be loaded or run. The process stays usable after any of these.
///
/// When it is displayed, control characters in it are escaped, since names and messages may come
/// from a script that you did not write.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A bad script, assembly text or `.gvm` file. The text is ready to show, excerpts included.
    #[error("{}", printable(.0))]
    Compile(String),
    /// An argument is missing, unknown, or of the wrong type or shape.
    #[error("{}", printable(.0))]
    Input(String),
    /// The script did something that it must not.
    #[error("{0}")]
    Trap(Trap),
    /// The run took longer than [`Options::timeout`](crate::Options::timeout).
    #[error("timed out after {0:?}")]
    Timeout(Duration),
    /// The token in [`Options::cancel`](crate::Options::cancel) was cancelled.
    #[error("cancelled")]
    Cancelled,
    /// There is no usable GPU, memory ran out, or the driver failed.
    #[error("{}", printable(.0))]
    Device(String),
}

/// Where and why a script stopped. Every tier reports the same one.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Trap {
    /// The name of the script's source file, or that of an extern's body, such as `model[3]`.
    pub script: String,
    /// The line, from 1.
    pub line: u32,
    /// The loop variables of the stage's lowest failing item; empty in top-level code.
    pub item: Vec<i128>,
    /// What went wrong, with the values at fault.
    pub message: String,
}

impl fmt::Display for Trap {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}:{}: {}", printable(&self.script), self.line, printable(&self.message))?;
        let item: Vec<String> = self.item.iter().map(i128::to_string).collect();
        match &item[..] {
            [] => Ok(()),
            [only] => write!(f, " (item {only})"),
            all => write!(f, " (item [{}])", all.join(", ")),
        }
    }
}
