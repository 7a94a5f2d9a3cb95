//! Values that are made on first use, in a way that a fork cannot interrupt.
//!
//! [`PyOnceLock::get_or_init`] lets go of the GIL while it holds the cell's lock. If another thread
//! forks then, the child waits for that lock for ever. Here the value is made with no lock, perhaps
//! by several threads, and is stored with the GIL held.

use std::convert::Infallible;

use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;

pub fn get_or_try<'a, T, E>(
    cell: &'a PyOnceLock<T>,
    py: Python,
    make: impl FnOnce() -> Result<T, E>,
) -> Result<&'a T, E> {
    if let Some(value) = cell.get(py) {
        return Ok(value);
    }
    // This fails only if another thread has stored its value first.
    let _ = cell.set(py, make()?);
    Ok(cell.get(py).expect("it has just been set"))
}

pub fn get_or<'a, T>(cell: &'a PyOnceLock<T>, py: Python, make: impl FnOnce() -> T) -> &'a T {
    let Ok(value) = get_or_try(cell, py, || Ok::<_, Infallible>(make()));
    value
}
