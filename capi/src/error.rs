//! Statuses, each thread's last error, and the guard that keeps a panic from reaching C.

use std::cell::RefCell;
use std::ffi::{CStr, CString, c_char};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::ptr::null;

use gpuvm::internal::with_default_float_mode;
use gpuvm::{Error, Result, Severity};

use self::gpuvm_status::*;
use crate::pointers::c_string;

/// How a call has ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(C)]
pub enum gpuvm_status {
    GPUVM_OK = 0,
    /// A bad script, formula, body or bytecode file.
    GPUVM_ERROR_COMPILE = 1,
    /// An argument is null, missing, unknown, or of the wrong type or shape, and nothing has been written.
    /// Or a stage would pass the memory budget, perhaps after earlier ones have run.
    GPUVM_ERROR_INPUT = 2,
    /// The script did something that it must not. After this and the rest, results are unspecified.
    GPUVM_ERROR_TRAP = 3,
    GPUVM_ERROR_TIMEOUT = 4,
    GPUVM_ERROR_CANCELLED = 5,
    /// There is no usable GPU, memory ran out, or the driver failed.
    GPUVM_ERROR_DEVICE = 6,
    /// A fault in gpuvm itself, which is worth reporting.
    GPUVM_ERROR_INTERNAL = 7,
}

/// Why a call has failed, and where. Later versions may add fields at the end.
#[repr(C)]
pub struct gpuvm_error {
    pub status: gpuvm_status,
    /// Ready to show, with the place and any excerpts. Control characters in it are escaped.
    pub message: *const c_char,
    /// The script, library or body at fault, such as "model[3]", or else "".
    pub file: *const c_char,
    /// From 1, or 0 if there is none. Only a compile error has a column, which counts characters.
    pub line: usize,
    pub column: usize,
    /// For a trap in a stage, the `item_ndim` loop variables of the lowest item that failed.
    pub item: *const i64,
    pub item_ndim: usize,
}

/// A [`gpuvm_error`], with what it points to.
struct Owned(gpuvm_error, #[expect(dead_code)] (CString, CString, Vec<i64>));

struct Constant(gpuvm_error);

// SAFETY: it points only to constants.
unsafe impl Sync for Constant {}

impl Constant {
    const fn new(status: gpuvm_status, message: &'static CStr) -> Self {
        let (message, file) = (message.as_ptr(), c"".as_ptr());
        Self(gpuvm_error { status, message, file, line: 0, column: 0, item: null(), item_ndim: 0 })
    }
}

static NOTHING: Constant = Constant::new(GPUVM_OK, c"");
static LOST: Constant = Constant::new(
    GPUVM_ERROR_INTERNAL,
    c"errors are not kept once a thread or the process is ending",
);

thread_local!(static LAST: RefCell<Option<Owned>> = const { RefCell::new(None) });

/// The error of the last call that failed on this thread. It is never null, and lasts until another
/// call fails there, or the thread ends.
#[unsafe(no_mangle)]
pub extern "C" fn gpuvm_last_error() -> *const gpuvm_error {
    let last = LAST.try_with(|last| last.borrow().as_ref().map(|it| &raw const it.0));
    last.map_or(&LOST.0, |last| last.unwrap_or(&NOTHING.0))
}

/// Does the work of a call, and keeps its error.
pub fn guard(work: impl FnOnce() -> Result<()>) -> gpuvm_status {
    let owned = match catch_unwind(AssertUnwindSafe(|| with_default_float_mode(work))) {
        Ok(Ok(())) => return GPUVM_OK,
        Ok(Err(error)) => Owned::of(&error),
        Err(panic) => {
            let text = panic.downcast_ref::<String>().map(String::as_str);
            let text = text.or(panic.downcast_ref::<&str>().copied()).unwrap_or("a panic");
            Owned::new(GPUVM_ERROR_INTERNAL, &format!("internal error: {text}"), ("", 0, 0), &[])
        }
    };
    let status = owned.0.status;
    let _ = LAST.try_with(|last| last.replace(Some(owned)));
    status
}

impl Owned {
    fn of(error: &Error) -> Self {
        let (mut place, mut item) = (("", 0, 0), &[][..]);
        let status = match error {
            Error::Compile(error) => {
                let first = error.diagnostics().iter().find(|it| it.severity == Severity::Error);
                place = first.map_or(place, |it| (&it.file, it.line, it.column));
                GPUVM_ERROR_COMPILE
            }
            Error::Trap(trap) => {
                (place, item) = ((&*trap.script, trap.line as usize, 0), &trap.item[..]);
                GPUVM_ERROR_TRAP
            }
            Error::Input(_) => GPUVM_ERROR_INPUT,
            Error::Timeout(_) => GPUVM_ERROR_TIMEOUT,
            Error::Cancelled => GPUVM_ERROR_CANCELLED,
            Error::Device(_) => GPUVM_ERROR_DEVICE,
            _ => GPUVM_ERROR_INTERNAL,
        };
        Self::new(status, &error.to_string(), place, item)
    }

    fn new(
        status: gpuvm_status,
        message: &str,
        place: (&str, usize, usize),
        item: &[i128],
    ) -> Self {
        let (message, file) = (c_string(message), c_string(place.0));
        let item: Vec<i64> = item.iter().map(|&it| it as i64).collect();
        let error = gpuvm_error {
            status,
            message: message.as_ptr(),
            file: file.as_ptr(),
            line: place.1,
            column: place.2,
            item: item.as_ptr(),
            item_ndim: item.len(),
        };
        Self(error, (message, file, item))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_panic_becomes_a_status() {
        assert_eq!(guard(|| panic!("row {}", 7)), GPUVM_ERROR_INTERNAL);
        // SAFETY: the error lasts until another call fails, and its message is a string.
        let message = unsafe { std::ffi::CStr::from_ptr((*gpuvm_last_error()).message) };
        assert_eq!(message, c"internal error: row 7");
    }
}
