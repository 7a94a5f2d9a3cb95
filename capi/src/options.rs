//! The settings of a run, and the token that cancels it.

use std::ffi::{c_char, c_int, c_void};
use std::sync::Arc;
use std::time::Duration;

use gpuvm::{CancelToken, Error, Options, Result, Stream, Tier};

use crate::error::{gpuvm_status, guard};
use crate::pointers::{c_string, exclusive, free, give, optional, shared};

/// What runs a script's stages, such as GPUVM_TIER_AUTO. All give the same bits.
pub type gpuvm_tier = u32;

/// Starts at once, moves to a GPU if that pays or the arrays are there, and compiles what stays hot.
pub const GPUVM_TIER_AUTO: gpuvm_tier = 0;
pub const GPUVM_TIER_CPU: gpuvm_tier = 1;
pub const GPUVM_TIER_INTERP: gpuvm_tier = 2;
pub const GPUVM_TIER_JIT: gpuvm_tier = 3;

const TIERS: [(gpuvm_tier, Tier); 4] = [
    (GPUVM_TIER_AUTO, Tier::Auto),
    (GPUVM_TIER_CPU, Tier::Cpu),
    (GPUVM_TIER_INTERP, Tier::Interp),
    (GPUVM_TIER_JIT, Tier::Jit),
];

/// The settings of a run. Wherever a call takes a const pointer to them, null stands for the defaults.
#[derive(Default)]
pub struct gpuvm_options(pub Options);

/// Stops the runs whose options have it. Once cancelled, it stays so.
pub struct gpuvm_cancel(CancelToken);

/// Takes the text of each `print`, without a line end after it. The text lasts only during the call.
pub type gpuvm_printer = Option<unsafe extern "C" fn(line: *const c_char, user: *mut c_void)>;

pub fn code_of(tier: Tier) -> gpuvm_tier {
    TIERS.iter().find(|it| it.1 == tier).expect("every tier is listed").0
}

unsafe fn set(
    options: *mut gpuvm_options,
    change: impl FnOnce(&mut Options) -> Result<()>,
) -> gpuvm_status {
    guard(|| change(&mut exclusive("options", options)?.0))
}

/// Makes the defaults: GPUVM_TIER_AUTO, GPU 0, a stream that gpuvm keeps for the thread, and no limits.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpuvm_options_new(options: *mut *mut gpuvm_options) -> gpuvm_status {
    guard(|| give("options", options, || Ok(gpuvm_options::default())))
}

/// A GPU tier that is asked for by name, and is missing, is an error of the run.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpuvm_options_set_tier(
    options: *mut gpuvm_options,
    tier: gpuvm_tier,
) -> gpuvm_status {
    set(options, |options| {
        let unknown = || Error::Input(format!("{tier} is no gpuvm_tier"));
        options.tier = TIERS.iter().find(|it| it.0 == tier).ok_or_else(unknown)?.1;
        Ok(())
    })
}

/// Which GPU, as cudaSetDevice numbers them.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpuvm_options_set_device(
    options: *mut gpuvm_options,
    device: c_int,
) -> gpuvm_status {
    set(options, |options| {
        let unknown = |_| Error::Input(format!("there is no GPU number {device}"));
        options.device = device.try_into().map_err(unknown)?;
        Ok(())
    })
}

/// Runs go on this CUstream or cudaStream_t, which must outlive them. As in CUDA, null is the legacy
/// default stream.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpuvm_options_set_stream(
    options: *mut gpuvm_options,
    stream: *mut c_void,
) -> gpuvm_status {
    set(options, |options| {
        options.stream = Some(Stream::from_raw(stream.expose_provenance()));
        Ok(())
    })
}

/// Permits approximations, so that tiers may differ.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpuvm_options_set_fast_math(
    options: *mut gpuvm_options,
    is_allowed: bool,
) -> gpuvm_status {
    set(options, |options| {
        options.fast_math = is_allowed;
        Ok(())
    })
}

/// The loop iterations that each item may run. UINT64_MAX is no limit.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpuvm_options_set_fuel(
    options: *mut gpuvm_options,
    fuel: u64,
) -> gpuvm_status {
    set(options, |options| {
        options.fuel = Some(fuel).filter(|&fuel| fuel < u64::MAX);
        Ok(())
    })
}

/// The bytes that a run's results and scratch arrays may take. UINT64_MAX is no limit.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpuvm_options_set_memory(
    options: *mut gpuvm_options,
    bytes: u64,
) -> gpuvm_status {
    set(options, |options| {
        options.memory = Some(bytes).filter(|&bytes| bytes < u64::MAX);
        Ok(())
    })
}

/// The seconds that a run may take. INFINITY is no limit.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpuvm_options_set_timeout(
    options: *mut gpuvm_options,
    seconds: f64,
) -> gpuvm_status {
    set(options, |options| {
        if seconds.is_nan() || seconds < 0.0 {
            return Err(Error::Input(format!("a time-out cannot be {seconds} seconds")));
        }
        options.timeout = Duration::try_from_secs_f64(seconds).ok();
        Ok(())
    })
}

/// Null is no token. A run that has been submitted obeys it only while some call waits for that run.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpuvm_options_set_cancel(
    options: *mut gpuvm_options,
    cancel: *const gpuvm_cancel,
) -> gpuvm_status {
    set(options, |options| {
        options.cancel = optional("cancel", cancel)?.map(|it| it.0.clone());
        Ok(())
    })
}

/// Lines go to `printer`, on the thread of the call that runs the script; or if it is null, to
/// standard output. It must not throw.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpuvm_options_set_printer(
    options: *mut gpuvm_options,
    printer: gpuvm_printer,
    user: *mut c_void,
) -> gpuvm_status {
    set(options, |options| {
        // An address, unlike a pointer, may be shared among threads.
        let user = user.expose_provenance();
        options.print = printer.map(|printer| {
            let user = move || std::ptr::with_exposed_provenance_mut(user);
            Arc::new(move |line: &str| printer(c_string(line).as_ptr(), user())) as _
        });
        Ok(())
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpuvm_options_free(options: *mut gpuvm_options) {
    free(options);
}

/// Makes a token that has not been cancelled.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpuvm_cancel_new(cancel: *mut *mut gpuvm_cancel) -> gpuvm_status {
    guard(|| give("cancel", cancel, || Ok(gpuvm_cancel(CancelToken::new()))))
}

/// Returns at once, and the runs end soon after with GPUVM_ERROR_CANCELLED. A signal handler may call it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpuvm_cancel_request(cancel: *const gpuvm_cancel) -> gpuvm_status {
    guard(|| shared("cancel", cancel).map(|it| it.0.cancel()))
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpuvm_cancel_free(cancel: *mut gpuvm_cancel) {
    free(cancel);
}
