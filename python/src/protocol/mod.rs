//! The ways in which Python's libraries lend their arrays.

pub mod buffer;
pub mod cuda;
pub mod dlpack;

use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;

/// Keeps an array's memory in place for as long as it is held. It must be dropped with the GIL.
#[expect(dead_code, reason = "what it holds matters only when it is dropped")]
pub enum Loan {
    /// The array's own life does that.
    None,
    Buffer(buffer::Buffer),
    Capsule(Py<PyAny>),
}

pub fn unknown_elements() -> PyErr {
    PyTypeError::new_err("its elements are not real numbers of a type that gpuvm knows")
}
