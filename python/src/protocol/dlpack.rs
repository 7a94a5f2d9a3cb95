//! DLPack, in both directions: `__dlpack__` in its old and new forms, and the C exchange API.

use std::ffi::{CStr, c_int, c_void};
use std::mem::MaybeUninit;
use std::ptr::{self, NonNull};

use dlpack_ffi::{
    DLDataType, DLDataTypeCode as Code, DLDevice, DLDeviceType, DLManagedTensor,
    DLManagedTensorVersioned, DLPACK_FLAG_BITMASK_IS_COPIED, DLPACK_FLAG_BITMASK_READ_ONLY,
    DLPackExchangeAPI, DLPackVersion, DLTensor,
};
use gpuvm::internal::while_current;
use pyo3::exceptions::{PyBufferError, PyTypeError};
use pyo3::ffi;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::{PyCapsule, PyDict, PyType};

use super::{Loan, device_holding, unknown_elements};
use crate::error::OrRaise;
use crate::layout::{self, ANY_DEVICE, Axes, DEFAULT_STREAM, Element, Gpu, Layout};

const VERSIONED: &CStr = c"dltensor_versioned";
const UNVERSIONED: &CStr = c"dltensor";
const VERSION: DLPackVersion = DLPackVersion { major: 1, minor: 0 };
const KINDS: [(Code, char); 4] =
    [(Code::kDLFloat, 'f'), (Code::kDLInt, 'i'), (Code::kDLUInt, 'u'), (Code::kDLBool, 'b')];

/// Has the producer order its work before the default stream, which the array is then used on.
pub fn borrow(array: &Bound<PyAny>) -> PyResult<(Layout, Loan)> {
    let py = array.py();
    let (place, named): (u32, usize) =
        array.call_method0(intern!(py, "__dlpack_device__"))?.extract()?;
    if !is_on_gpu(DLDeviceType(place))? {
        return export(array, None);
    }
    // The default stream is that of the current GPU, and some producers refuse to export from
    // any other.
    let export_on =
        |device| while_current(device, || export(array, Some(DEFAULT_STREAM))).or_raise();
    let (layout, loan) = export_on(named)??;
    match layout.gpu {
        // Only the address of managed memory tells its GPU.
        Some(Gpu { device, .. }) if ![named, ANY_DEVICE].contains(&device) => export_on(device)?,
        _ => Ok((layout, loan)),
    }
}

fn export(array: &Bound<PyAny>, stream: Option<usize>) -> PyResult<(Layout, Loan)> {
    let py = array.py();
    let request = PyDict::new(py);
    if let Some(stream) = stream {
        request.set_item(intern!(py, "stream"), stream)?;
    }
    request.set_item(intern!(py, "max_version"), (VERSION.major, VERSION.minor))?;
    let export = || array.call_method(intern!(py, "__dlpack__"), (), Some(&request));
    open(match export() {
        // A producer from before DLPack 1.0 does not know the keyword.
        Err(error) if error.is_instance_of::<PyTypeError>(py) => {
            request.del_item("max_version")?;
            export()?
        }
        capsule => capsule?,
    })
}

/// Asks for no ordering, so the caller must find the producer's stream.
pub fn borrow_unordered(array: &Bound<PyAny>) -> PyResult<(Layout, Loan)> {
    static REQUEST: PyOnceLock<Py<PyDict>> = PyOnceLock::new();
    let py = array.py();
    let request = crate::once::get_or_try(&REQUEST, py, || {
        let request = PyDict::new(py);
        request.set_item(intern!(py, "stream"), -1).map(|()| request.unbind())
    })?;
    open(array.call_method(intern!(py, "__dlpack__"), (), Some(request.bind(py)))?)
}

/// The capsule is left unconsumed, so that it frees the tensor when the loan ends.
fn open(capsule: Bound<PyAny>) -> PyResult<(Layout, Loan)> {
    let (py, sealed) = (capsule.py(), capsule.cast::<PyCapsule>()?);
    // SAFETY: a capsule's name says what it points to.
    let layout = unsafe {
        match sealed.is_valid_checked(Some(VERSIONED)) {
            true => {
                describe_versioned(py, sealed.pointer_checked(Some(VERSIONED))?.cast().as_ref())
            }
            false => {
                let managed = sealed.pointer_checked(Some(UNVERSIONED))?.cast::<DLManagedTensor>();
                describe(py, &managed.as_ref().dl_tensor, true)
            }
        }
    };
    Ok((layout?, Loan::Capsule(capsule.unbind())))
}

/// Two of a library's C functions, which spare a call of Python for each array.
#[derive(Clone, Copy)]
pub struct Exchange {
    view: unsafe extern "C" fn(*mut c_void, *mut DLTensor) -> c_int,
    current_stream: unsafe extern "C" fn(DLDeviceType, i32, *mut *mut c_void) -> c_int,
}

impl Exchange {
    pub fn of(class: &Bound<PyType>) -> Option<Self> {
        let capsule =
            class.getattr("__dlpack_c_exchange_api__").ok()?.cast_into::<PyCapsule>().ok()?;
        let table = capsule.pointer_checked(Some(c"dlpack_exchange_api")).ok()?;
        // SAFETY: such a capsule points to a table that lives as long as the process.
        let table = unsafe { table.cast::<DLPackExchangeAPI>().as_ref() };
        if table.header.version.major != VERSION.major {
            return None;
        }
        let view = table.dltensor_from_py_object_no_sync?;
        Some(Self { view, current_stream: table.current_work_stream? })
    }

    /// `array` must be of the class that this came from, be writable, and keep its memory for as
    /// long as it lives. It is used on the library's own stream.
    pub fn borrow(self, array: &Bound<PyAny>) -> PyResult<(Layout, Loan)> {
        let Self { view, current_stream } = self;
        let (mut tensor, mut stream) = (MaybeUninit::uninit(), ptr::null_mut());
        let check = |status| if status == 0 { Ok(()) } else { Err(PyErr::fetch(array.py())) };
        // SAFETY: the GIL is held, and each function sets its last argument or else an exception.
        unsafe {
            check(view(array.as_ptr().cast(), tensor.as_mut_ptr()))?;
            let mut layout = describe(array.py(), tensor.assume_init_ref(), true)?;
            if let Some(gpu) = layout.gpu.as_mut().filter(|gpu| gpu.device != ANY_DEVICE) {
                check(current_stream(DLDeviceType::kDLCUDA, gpu.device as i32, &raw mut stream))?;
                gpu.stream = stream.addr().max(DEFAULT_STREAM);
            }
            Ok((layout, Loan::None))
        }
    }
}

fn is_on_gpu(place: DLDeviceType) -> PyResult<bool> {
    match place {
        DLDeviceType::kDLCPU | DLDeviceType::kDLCUDAHost => Ok(false),
        DLDeviceType::kDLCUDA | DLDeviceType::kDLCUDAManaged => Ok(true),
        _ => Err(PyBufferError::new_err("it is neither on the host nor on a CUDA device")),
    }
}

/// # Safety
///
/// As for [`describe`], if its version is ours.
unsafe fn describe_versioned(py: Python, managed: &DLManagedTensorVersioned) -> PyResult<Layout> {
    if managed.version.major != VERSION.major {
        return Err(PyBufferError::new_err("its version of DLPack is unknown"));
    }
    let unwritable = u64::from(DLPACK_FLAG_BITMASK_READ_ONLY | DLPACK_FLAG_BITMASK_IS_COPIED);
    // SAFETY: the version is ours.
    unsafe { describe(py, &managed.dl_tensor, managed.flags & unwritable == 0) }
}

/// # Safety
///
/// `tensor` must have a size for each axis, and a stride unless that pointer is null.
unsafe fn describe(py: Python, tensor: &DLTensor, is_writable: bool) -> PyResult<Layout> {
    let DLDataType { code, bits, lanes } = tensor.dtype;
    let element = match KINDS.iter().find(|it| it.0 == Code(code.into())) {
        _ if lanes != 1 || bits % 8 != 0 => None,
        Some(&(_, kind)) => Element::of(kind, usize::from(bits / 8)),
        None => ((Code(code.into()), bits) == (Code::kDLBfloat, 16)).then_some(Element::Bf16),
    };
    let element = element.ok_or_else(unknown_elements)?;
    // SAFETY: the caller vouches for both pointers.
    let each =
        |values: *mut i64| (0..tensor.ndim).map(move |at| unsafe { *values.add(at as usize) });
    let shape: Axes<usize> = each(tensor.shape).map(|size| size as usize).collect();
    if tensor.data.is_null() && !shape.contains(&0) {
        return Err(PyBufferError::new_err("it has no memory"));
    }
    let strides = match tensor.strides.is_null() {
        true => layout::row_major(&shape, element.size()),
        false => each(tensor.strides).map(|it| it.wrapping_mul(bits as i64 / 8) as isize).collect(),
    };
    let address = tensor.data.expose_provenance() + tensor.byte_offset as usize;
    let device = match tensor.device.device_type {
        // DLPack says that the `device_id` of managed memory is always 0.
        DLDeviceType::kDLCUDAManaged => Some(device_holding(py, address, &shape)?),
        place => is_on_gpu(place)?.then_some(tensor.device.device_id as usize),
    };
    let gpu = device.map(|device| Gpu { device, stream: DEFAULT_STREAM });
    Ok(Layout { address, element, shape, strides, gpu, is_writable, is_swapped: false })
}

/// An array for a consumer to keep.
pub enum Exported {
    Shared(gpuvm::DeviceArray),
    Copy(gpuvm::DeviceArray),
    /// Boxed, so that its elements stay in place.
    HostCopy(Box<gpuvm::Array>),
}

/// What a consumer's tensor points into. It holds nothing of Python's, so any thread may free it.
#[repr(C)]
struct Lent<M> {
    managed: M,
    _array: Exported,
    _axes: [Vec<i64>; 2],
}

/// A capsule for an array that no work is waiting to write, so that no stream need wait for it.
pub fn lend<'py>(
    py: Python<'py>,
    array: Exported,
    is_versioned: bool,
) -> PyResult<Bound<'py, PyCapsule>> {
    let (data, device_type, device, shape, dtype) = match &array {
        Exported::Shared(it) | Exported::Copy(it) => {
            let data = ptr::without_provenance_mut(it.address() as usize);
            (data, DLDeviceType::kDLCUDA, it.device(), it.shape(), it.dtype())
        }
        Exported::HostCopy(it) => (
            it.as_bytes().as_ptr().cast_mut().cast(),
            DLDeviceType::kDLCPU,
            0,
            it.shape(),
            it.dtype(),
        ),
    };
    let mut axes: [Vec<i64>; 2] = [
        shape.iter().map(|&size| size as i64).collect(),
        layout::row_major(shape, 1).iter().map(|&stride| stride as i64).collect(),
    ];
    let (code, _) = KINDS.iter().find(|it| it.1 == layout::kind(dtype)).expect("all are listed");
    let dl_tensor = DLTensor {
        data,
        device: DLDevice { device_type, device_id: device as i32 },
        ndim: shape.len() as i32,
        dtype: DLDataType { code: code.0 as u8, bits: 8 * dtype.size() as u8, lanes: 1 },
        shape: axes[0].as_mut_ptr(),
        strides: axes[1].as_mut_ptr(),
        byte_offset: 0,
    };
    let flags = match array {
        Exported::Shared(_) => 0,
        _ => DLPACK_FLAG_BITMASK_IS_COPIED.into(),
    };
    let (manager_ctx, _array) = (ptr::null_mut(), array);
    if is_versioned {
        let (version, deleter) = (VERSION, Some(free as _));
        let managed = DLManagedTensorVersioned { version, manager_ctx, deleter, flags, dl_tensor };
        seal(py, Lent { managed, _array, _axes: axes }, VERSIONED)
    } else {
        let managed = DLManagedTensor { dl_tensor, manager_ctx, deleter: Some(free) };
        seal(py, Lent { managed, _array, _axes: axes }, UNVERSIONED)
    }
}

/// # Safety
///
/// `managed` must be from [`seal`], and not be used again.
unsafe extern "C" fn free<M>(managed: *mut M) {
    // SAFETY: it is the first field of a boxed `Lent`.
    drop(unsafe { Box::from_raw(managed.cast::<Lent<M>>()) });
}

fn seal<'py, M>(
    py: Python<'py>,
    lent: Lent<M>,
    name: &'static CStr,
) -> PyResult<Bound<'py, PyCapsule>> {
    unsafe extern "C" fn free_unless_taken<M>(capsule: *mut ffi::PyObject) {
        for name in [VERSIONED, UNVERSIONED].map(CStr::as_ptr) {
            // SAFETY: a consumer that takes the tensor renames the capsule.
            unsafe {
                if ffi::PyCapsule_IsValid(capsule, name) != 0 {
                    free(ffi::PyCapsule_GetPointer(capsule, name).cast::<M>());
                }
            }
        }
    }
    let lent = NonNull::from(Box::leak(Box::new(lent))).cast();
    // SAFETY: the tensor lives until it is freed, which any thread may do.
    unsafe {
        PyCapsule::new_with_pointer_and_destructor(py, lent, name, Some(free_unless_taken::<M>))
    }
}
