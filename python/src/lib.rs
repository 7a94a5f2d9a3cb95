//! `gpuvm._native`, the part of the Python package that every call goes through.
//!
//! | Module | Job |
//! |---|---|
//! | [`script`], [`eval`], [`gradient`], [`pending`], [`primitives`], [`device_array`] | What Python sees. |
//! | [`call`] | Takes a run from its arguments to its results. |
//! | [`library`] | Tells whose array a value is, and makes another like it. |
//! | [`protocol`] | Reads an array's [`layout`] by buffer, DLPack or `__cuda_array_interface__`. |
//! | [`convert`] | Stands in for an array of another type or layout. |
//! | [`notation`] | Reads `dialect=` and `inputs=`. |
//! | [`queue`] | Keeps the arguments and the errors of runs that no one has waited for. |
//! | [`settings`] | Runs without the GIL, and stops for a signal. |
//!
//! What is rare and slow is in Python, in `gpuvm/`: `_arrays.py` for the array libraries,
//! `_numbers.py` for lists and frames, `_labels.py` for their labels, and `_tables.py` for columns.

/// An `InputError` with a formatted message.
macro_rules! mistake {
    ($($message:tt)*) => { $crate::error::InputError::new_err(format!($($message)*)) };
}

/// An attribute of a module, which is looked up once.
macro_rules! imported {
    ($py:expr, $module:literal, $name:literal) => {{
        static FOUND: pyo3::sync::PyOnceLock<Py<PyAny>> = pyo3::sync::PyOnceLock::new();
        let find = || $py.import($module)?.getattr($name).map(Bound::unbind);
        $crate::once::get_or_try(&FOUND, $py, find)?.bind($py)
    }};
}

/// As PyO3's macro of this name, but safe across a fork.
macro_rules! intern {
    ($py:expr, $text:literal) => {{
        use pyo3::types::PyString;
        static MADE: pyo3::sync::PyOnceLock<Py<PyString>> = pyo3::sync::PyOnceLock::new();
        let py = $py;
        $crate::once::get_or(&MADE, py, || PyString::intern(py, $text).unbind()).bind(py)
    }};
}

mod call;
mod convert;
mod device_array;
mod error;
mod eval;
mod gradient;
mod layout;
mod library;
mod notation;
mod once;
mod pending;
mod primitives;
mod protocol;
mod queue;
mod script;
mod settings;
mod signature;

use std::ffi::OsString;

use pyo3::prelude::*;

/// As in the `gpuvm` command. It serves only this module's own Rust code.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Runs the `gpuvm` command, and gives its exit status.
#[pyfunction]
fn command(py: Python, arguments: Vec<OsString>) -> u8 {
    settings::compute(py, || gpuvm::cli::main_with(arguments))
}

/// Says how to start the `gpuvm` command in another process.
#[pyfunction]
fn set_command(command: Vec<OsString>) {
    gpuvm::internal::set_command(command);
}

/// `text` with its control characters escaped, so that a terminal does not act on them.
#[pyfunction]
fn printable(text: &Bound<pyo3::types::PyString>) -> String {
    gpuvm::internal::printable(&text.to_string_lossy()).into_owned()
}

#[pymodule(gil_used = true)]
mod _native {
    #[pymodule_export]
    use super::{
        command,
        device_array::DeviceArray,
        eval::{Step, evaluate, needs, split, submit},
        gradient::Pullback,
        notation::spelled,
        pending::Pending,
        primitives::Primitives,
        printable,
        queue::{finish_submitted, forget_submitted},
        script::{Bodies, Script, compile, load, restore, run_batch},
        set_command,
    };

    #[pymodule_init]
    fn initialise(module: &pyo3::Bound<pyo3::types::PyModule>) {
        super::error::load_classes(module.py());
        stop_compiling_at_exit();
    }

    /// The driver's compiler registers exit handlers as it runs, so they would come before the
    /// library's own, and free what a compile is using. Python's come before them all.
    fn stop_compiling_at_exit() {
        extern "C" fn stop() {
            gpuvm::internal::abandon_background();
        }
        // SAFETY: the GIL is held, and `stop` does not use Python.
        unsafe { pyo3::ffi::Py_AtExit(Some(stop)) };
    }

    #[pymodule_export]
    #[allow(non_upper_case_globals)]
    const __version__: &str = env!("CARGO_PKG_VERSION");
}
