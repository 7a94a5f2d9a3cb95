//! The arguments of a run, by name.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::{c_char, c_void};

use gpuvm::internal::Number;
use gpuvm::{Array, Bodies, DType, Declaration, Error, Inputs, Result, View};

use crate::dlpack;
use crate::error::{gpuvm_status, guard};
use crate::pointers::{exclusive, free, give, shared, slice, text};
use crate::script::gpuvm_bodies;

/// The type of an array's elements, from GPUVM_BOOL to GPUVM_F64.
pub type gpuvm_dtype = u32;

/// One byte, which must be 0 or 1.
pub const GPUVM_BOOL: gpuvm_dtype = 0;
pub const GPUVM_I8: gpuvm_dtype = 1;
pub const GPUVM_U8: gpuvm_dtype = 2;
pub const GPUVM_I16: gpuvm_dtype = 3;
pub const GPUVM_U16: gpuvm_dtype = 4;
pub const GPUVM_I32: gpuvm_dtype = 5;
pub const GPUVM_U32: gpuvm_dtype = 6;
pub const GPUVM_I64: gpuvm_dtype = 7;
pub const GPUVM_U64: gpuvm_dtype = 8;
pub const GPUVM_F32: gpuvm_dtype = 9;
pub const GPUVM_F64: gpuvm_dtype = 10;

/// A flag: a run may write the array. It takes an `out`, or is updated in place for an `inout`.
pub const GPUVM_WRITABLE: u32 = 1;
/// A flag: the address is in the primary context of the run's GPU, as those of cudaMalloc are.
pub const GPUVM_ON_DEVICE: u32 = 2;

const DTYPES: [(gpuvm_dtype, DType); 11] = [
    (GPUVM_BOOL, DType::Bool),
    (GPUVM_I8, DType::I8),
    (GPUVM_U8, DType::U8),
    (GPUVM_I16, DType::I16),
    (GPUVM_U16, DType::U16),
    (GPUVM_I32, DType::I32),
    (GPUVM_U32, DType::U32),
    (GPUVM_I64, DType::I64),
    (GPUVM_U64, DType::U64),
    (GPUVM_F32, DType::F32),
    (GPUVM_F64, DType::F64),
];

/// Far more than a script can declare. It refuses a count that was never set.
const MOST_AXES: usize = 64;

/// Arguments by name, for any number of runs. To set a name again replaces what it had.
#[derive(Default)]
pub struct gpuvm_args {
    pub given: BTreeMap<String, Argument>,
    pub left_on_device: BTreeSet<String>,
}

pub enum Argument {
    View(View<'static>),
    Number(Number),
    Bodies(Bodies),
}

pub fn code_of(dtype: DType) -> gpuvm_dtype {
    DTYPES.iter().find(|it| it.1 == dtype).expect("every type is listed").0
}

pub fn check_rank(name: &str, ndim: i128) -> Result<usize> {
    let rank = usize::try_from(ndim).ok().filter(|&rank| rank <= MOST_AXES);
    rank.ok_or_else(|| Error::Input(format!("`{name}` cannot have {ndim} axes")))
}

/// The caller's memory, for as long as the header asks.
pub unsafe fn view(
    data: *const c_void,
    dtype: DType,
    shape: &[usize],
    flags: u32,
) -> View<'static> {
    let view = match flags & GPUVM_ON_DEVICE {
        0 => View::on_host(data.cast(), dtype, shape),
        _ => View::on_device(data.expose_provenance() as u64, dtype, shape),
    };
    if flags & GPUVM_WRITABLE == 0 { view } else { view.writable() }
}

fn check_flags(flags: u32, allowed: u32) -> Result<u32> {
    let unknown = || Error::Input(format!("{:#x} is not a flag of this call", flags & !allowed));
    (flags & !allowed == 0).then_some(flags).ok_or_else(unknown)
}

/// Does `work` with `arguments`, each under the name of one of the `declarations`.
pub fn with_inputs<'a, T>(
    declarations: &[Declaration],
    arguments: impl Iterator<Item = (&'a str, &'a Argument)>,
    left_on_device: impl Iterator<Item = &'a String>,
    work: impl FnOnce(&Inputs) -> Result<T>,
) -> Result<T> {
    let mut inputs = left_on_device.fold(Inputs::new(), |all, name| all.leave_on_device(name));
    let mut numbers = Vec::new();
    for (name, argument) in arguments {
        match argument {
            Argument::View(view) => inputs = inputs.with(name, view.clone()),
            Argument::Bodies(bodies) => inputs = inputs.with_bodies(name, bodies),
            &Argument::Number(number) => {
                let declared = declarations.iter().find(|it| it.name == name);
                // The run refuses an unknown name, and lists the known ones.
                let value = |it: &Declaration| it.value_of(name, &[], &[number]);
                let array = declared.map_or(Ok(Array::scalar(0)), value)?;
                numbers.push((name, array));
            }
        }
    }
    work(&numbers.iter().fold(inputs, |inputs, (name, array)| inputs.with(name, array)))
}

unsafe fn set(
    args: *mut gpuvm_args,
    name: *const c_char,
    make: impl FnOnce(&str) -> Result<Argument>,
) -> gpuvm_status {
    guard(|| {
        let (args, name) = (exclusive("args", args)?, text("name", name)?);
        args.given.insert(name.into(), make(name)?);
        Ok(())
    })
}

/// Makes an empty set of arguments.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpuvm_args_new(args: *mut *mut gpuvm_args) -> gpuvm_status {
    guard(|| give("args", args, || Ok(gpuvm_args::default())))
}

/// Gives a row-major, contiguous array by its address. It must have just the declared type, and a
/// vec3[n] has the shape {n, 3}. With no axes, `shape` may be null. `flags` are GPUVM_WRITABLE and
/// GPUVM_ON_DEVICE, or 0.
///
/// Nothing is copied. Host memory must last, and be left alone, during each call that runs with these
/// arguments, and device memory until that run, or its last replay, has ended. Earlier work on device
/// memory must have ended, or be ahead on the options' stream.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpuvm_args_bind(
    args: *mut gpuvm_args,
    name: *const c_char,
    data: *const c_void,
    dtype: gpuvm_dtype,
    ndim: usize,
    shape: *const usize,
    flags: u32,
) -> gpuvm_status {
    set(args, name, |name| {
        let unknown = || Error::Input(format!("{dtype}, the type of `{name}`, is no gpuvm_dtype"));
        let dtype = DTYPES.iter().find(|it| it.0 == dtype).ok_or_else(unknown)?.1;
        let shape = slice("shape", shape, check_rank(name, ndim as i128)?)?;
        if data.is_null() && !shape.contains(&0) {
            return Err(Error::Input(format!("the data of `{name}` is null")));
        }
        let flags = check_flags(flags, GPUVM_WRITABLE | GPUVM_ON_DEVICE)?;
        Ok(Argument::View(view(data, dtype, shape, flags)))
    })
}

/// The same for a `const DLTensor *` of any version of dlpack.h, on the host or a CUDA device. `flags`
/// is GPUVM_WRITABLE or 0. The caller keeps the tensor, of which only the elements must last. It must
/// have one lane. For a DLManagedTensorVersioned, pass its `dl_tensor` after checking its version, and its
/// read-only flag, which this cannot see.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpuvm_args_bind_dlpack(
    args: *mut gpuvm_args,
    name: *const c_char,
    tensor: *const c_void,
    flags: u32,
) -> gpuvm_status {
    set(args, name, |name| {
        dlpack::view_of(name, tensor.cast(), check_flags(flags, GPUVM_WRITABLE)?)
            .map(Argument::View)
    })
}

/// Gives a param a number. A float type takes the nearest value, and any other only one that it holds
/// exactly. In a formula it takes the type of the array beside it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpuvm_args_set_float(
    args: *mut gpuvm_args,
    name: *const c_char,
    value: f64,
) -> gpuvm_status {
    set(args, name, |_| Ok(Argument::Number(Number::F64(value))))
}

/// The same for an integer.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpuvm_args_set_integer(
    args: *mut gpuvm_args,
    name: *const c_char,
    value: i64,
) -> gpuvm_status {
    set(args, name, |_| Ok(Argument::Number(Number::Integer(value.into()))))
}

/// Gives an `extern fn` its bodies, which may then be freed.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpuvm_args_set_bodies(
    args: *mut gpuvm_args,
    name: *const c_char,
    bodies: *const gpuvm_bodies,
) -> gpuvm_status {
    set(args, name, |_| Ok(Argument::Bodies(shared("bodies", bodies)?.bodies.clone())))
}

/// Asks for a result as a new array on the GPU. One that is neither bound nor asked for so becomes a
/// new array on the host. `gpuvm_results_get` gives either. An `inout` is bound too, but not as writable.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpuvm_args_leave_on_device(
    args: *mut gpuvm_args,
    name: *const c_char,
) -> gpuvm_status {
    guard(|| {
        exclusive("args", args)?.left_on_device.insert(text("name", name)?.into());
        Ok(())
    })
}

/// Takes back all that has been set or asked for under this name, if anything has.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpuvm_args_remove(
    args: *mut gpuvm_args,
    name: *const c_char,
) -> gpuvm_status {
    guard(|| {
        let (args, name) = (exclusive("args", args)?, text("name", name)?);
        args.given.remove(name);
        args.left_on_device.remove(name);
        Ok(())
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpuvm_args_free(args: *mut gpuvm_args) {
    free(args);
}
