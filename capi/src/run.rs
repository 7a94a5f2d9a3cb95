//! Runs scripts and formulas, or submits them.

use std::ffi::c_char;

use gpuvm::{Error, Inputs, Options, Outputs, Pending, Result, Script};

use crate::args::{gpuvm_args, with_inputs};
use crate::error::{gpuvm_status, guard};
use crate::formula;
use crate::options::gpuvm_options;
use crate::pointers::{exclusive, give, optional, place, shared, take, text};
use crate::results::{gpuvm_array, gpuvm_results};
use crate::script::gpuvm_script;

/// A run that has been submitted. Only `gpuvm_pending_finish` frees it, so no trap goes unseen. Keep
/// one that was captured until after the last replay: to finish it waits for the whole GPU, which CUDA
/// does not allow during a capture.
pub struct gpuvm_pending(Pending);

/// What is to be run.
enum Code {
    Script(*const gpuvm_script),
    Formula(*const c_char),
}

unsafe fn call<T>(
    code: Code,
    args: *const gpuvm_args,
    options: *const gpuvm_options,
    work: impl Fn(&Script, &Inputs, &Options) -> Result<T>,
) -> Result<T> {
    let (args, defaults) = (shared("args", args)?, Options::default());
    let options = optional("options", options)?.map_or(&defaults, |it| &it.0);
    match code {
        Code::Script(script) => {
            let gpuvm_script { script, declarations, .. } = shared("script", script)?;
            let given = args.given.iter().map(|(name, argument)| (name.as_str(), argument));
            with_inputs(declarations, given, args.left_on_device.iter(), |inputs| {
                work(script, inputs, options)
            })
        }
        Code::Formula(it) => {
            formula::with_script(text("formula", it)?, args, options, |it, inputs| {
                work(it, inputs, options)
            })
        }
    }
}

/// Gives the caller what `run` does, if that has a place for it.
unsafe fn deliver(
    results: *mut *mut gpuvm_results,
    run: impl FnOnce() -> Result<Outputs>,
) -> gpuvm_status {
    guard(|| match results.is_null() {
        true => run().map(drop),
        false => give("results", results, || run().map(gpuvm_results)),
    })
}

unsafe fn submit(
    code: Code,
    args: *const gpuvm_args,
    options: *const gpuvm_options,
    pending: *mut *mut gpuvm_pending,
) -> gpuvm_status {
    guard(|| {
        give("pending", pending, || call(code, args, options, Script::submit).map(gpuvm_pending))
    })
}

/// Gives the shape that a run would give the result `name`, or the error that it would give for its
/// arguments. `shape` has space for `capacity` sizes, and `ndim` is set even if that is too few.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpuvm_result_shape(
    script: *const gpuvm_script,
    args: *const gpuvm_args,
    options: *const gpuvm_options,
    name: *const c_char,
    shape: *mut usize,
    capacity: usize,
    ndim: *mut usize,
) -> gpuvm_status {
    guard(|| {
        let (name, all) = (
            text("name", name)?,
            call(Code::Script(script), args, options, Script::result_shapes)?,
        );
        let unknown = || Error::Input(format!("the script has no result `{name}`"));
        let (_, sizes) = all.iter().find(|it| it.0 == name).ok_or_else(unknown)?;
        let rank = *place("ndim", ndim)?.write(sizes.len());
        if rank > capacity {
            return Err(Error::Input(format!(
                "`{name}` has {rank} axes, but `capacity` is {capacity}"
            )));
        }
        for (axis, &size) in sizes.iter().enumerate() {
            place("shape", shape.wrapping_add(axis))?.write(size);
        }
        Ok(())
    })
}

/// Runs a script, and returns when its results are ready. `results` may be null.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpuvm_run(
    script: *const gpuvm_script,
    args: *const gpuvm_args,
    options: *const gpuvm_options,
    results: *mut *mut gpuvm_results,
) -> gpuvm_status {
    deliver(results, || call(Code::Script(script), args, options, Script::run))
}

/// The same for a formula, whose arrays broadcast as in NumPy. Its one result is called "result",
/// which it cannot also read. Arguments that it does not name are ignored.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpuvm_eval(
    formula: *const c_char,
    args: *const gpuvm_args,
    options: *const gpuvm_options,
    results: *mut *mut gpuvm_results,
) -> gpuvm_status {
    deliver(results, || call(Code::Formula(formula), args, options, Script::run))
}

/// As `gpuvm_run`, but returns once the run is queued on the options' stream, where later work sees
/// its results. If that stream is being captured, the run is recorded into the graph. A run that has
/// to be waited for, as docs/c.md says, gives its error here.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpuvm_submit(
    script: *const gpuvm_script,
    args: *const gpuvm_args,
    options: *const gpuvm_options,
    pending: *mut *mut gpuvm_pending,
) -> gpuvm_status {
    submit(Code::Script(script), args, options, pending)
}

/// The same for a formula.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpuvm_submit_formula(
    formula: *const c_char,
    args: *const gpuvm_args,
    options: *const gpuvm_options,
    pending: *mut *mut gpuvm_pending,
) -> gpuvm_status {
    submit(Code::Formula(formula), args, options, pending)
}

/// Describes a result that is to be left on the GPU, for later work on the stream. Its memory lasts
/// as long as `pending`, and then as the results that this gives; after an error, only for work that
/// is queued already. `array->shape` lasts until the next call with `pending` that is not const.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpuvm_pending_get(
    pending: *const gpuvm_pending,
    name: *const c_char,
    array: *mut gpuvm_array,
) -> gpuvm_status {
    guard(|| {
        let (pending, name) = (&shared("pending", pending)?.0, text("name", name)?);
        let unknown = || Error::Input(format!("no result `{name}` is left on the GPU"));
        place("array", array)?.write(pending.get_on_device(name).ok_or_else(unknown)?.into());
        Ok(())
    })
}

/// Gives the run's error if it has failed by now, and does not wait. `is_done` may be null. For a run
/// that was captured, the error is that of the first replay to fail since the last was given, and it is
/// done only once its graph has been destroyed.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpuvm_pending_check(
    pending: *mut gpuvm_pending,
    is_done: *mut bool,
) -> gpuvm_status {
    guard(|| {
        let pending = &mut exclusive("pending", pending)?.0;
        if !is_done.is_null() {
            is_done.write(pending.is_done());
        }
        pending.check()
    })
}

/// Waits for the run, or for the whole GPU if it was captured, and then checks it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpuvm_pending_wait(pending: *mut gpuvm_pending) -> gpuvm_status {
    guard(|| exclusive("pending", pending)?.0.synchronize())
}

/// Stops the run unless it is done, and all later replays, and returns at once. To stop a run that another
/// thread waits for, use a gpuvm_cancel.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpuvm_pending_cancel(pending: *const gpuvm_pending) -> gpuvm_status {
    guard(|| shared("pending", pending).map(|it| it.0.cancel()))
}

/// Waits, and frees `pending` however the run has ended. `results` may be null.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpuvm_pending_finish(
    pending: *mut gpuvm_pending,
    results: *mut *mut gpuvm_results,
) -> gpuvm_status {
    deliver(results, || take("pending", pending)?.0.wait())
}
