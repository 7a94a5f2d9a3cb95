//! How a formula is written: the keywords that say so, and the spelling of names.

use gpuvm::Dialect;
use pyo3::prelude::*;
use pyo3::types::{PySet, PyString};

use crate::error::blame;

pub fn text(keyword: &str, value: &Bound<PyAny>) -> PyResult<String> {
    value.extract().map_err(|_| mistake!("`{keyword}` must be text, but is {value:?}"))
}

pub fn dialect(value: Option<&Bound<PyAny>>) -> PyResult<Dialect> {
    let Some(value) = value else { return Ok(Dialect::default()) };
    text("dialect", value)?.parse().map_err(|why| mistake!("{why}"))
}

pub fn inputs(value: Option<&Bound<PyAny>>) -> PyResult<Vec<String>> {
    let Some(value) = value else { return Ok(Vec::new()) };
    // A set has no order, and a string would give its letters.
    if value.is_instance_of::<PyString>() || value.is_instance_of::<PySet>() {
        return Err(mistake!("`inputs` must be a list of names, but is {value:?}"));
    }
    let names = value.try_iter().map_err(|cause| blame(value.py(), "inputs", cause))?;
    names.enumerate().map(|(index, name)| text(&format!("inputs[{index}]"), &name?)).collect()
}

/// `name`, in backticks if it needs them.
#[pyfunction]
pub fn spelled(name: &str) -> String {
    gpuvm::internal::spelled(name)
}
