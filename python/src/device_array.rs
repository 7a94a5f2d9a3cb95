//! `gpuvm.DeviceArray`.

use gpuvm::Array;
use pyo3::exceptions::{PyBufferError, PyValueError};
use pyo3::prelude::*;
use pyo3::types::{PyCapsule, PyDict, PyTuple};

use crate::convert;
use crate::error::{OrRaise, blame};
use crate::layout::{self, DEFAULT_STREAM, Element, Gpu, Layout};
use crate::library::{self, Library, Tensor};
use crate::protocol::cuda;
use crate::protocol::dlpack::{self, Exported};

const HOST: u32 = dlpack_ffi::DLDeviceType::kDLCPU.0;
const CUDA: u32 = dlpack_ffi::DLDeviceType::kDLCUDA.0;

/// A copy of an array on a GPU, which stays there from call to call.
///
/// Other libraries take it without a copy, by `from_dlpack` or `__cuda_array_interface__`, and
/// `numpy.asarray` copies it back.
#[pyclass(frozen, weakref, module = "gpuvm")]
pub struct DeviceArray(pub gpuvm::DeviceArray);

impl DeviceArray {
    pub fn layout(&self) -> Layout {
        let (dtype, shape) = (self.0.dtype(), self.0.shape());
        Layout {
            address: self.0.address() as usize,
            element: Element::Native(dtype),
            shape: shape.into(),
            strides: layout::row_major(shape, dtype.size()),
            gpu: Some(Gpu { device: self.0.device(), stream: DEFAULT_STREAM }),
            is_writable: true,
            is_swapped: false,
        }
    }
}

#[pymethods]
impl DeviceArray {
    #[new]
    #[pyo3(signature = (array, device = 0))]
    fn new(py: Python, array: &Bound<PyAny>, device: usize) -> PyResult<Self> {
        let tensor = library::as_numpy(array).and_then(|array| Library::NumPy.borrow(array));
        let mut tensor = tensor.map_err(|cause| blame(py, "array", cause))?;
        let dtype = tensor.layout.element.dtype();
        if !convert::is_ready(&tensor, dtype) {
            tensor = convert::gather("array", &tensor, dtype)?;
        }
        let view = tensor.view(false);
        py.detach(|| gpuvm::DeviceArray::upload(device, view)).map(Self).or_raise()
    }

    #[getter]
    fn shape<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyTuple>> {
        PyTuple::new(py, self.0.shape())
    }

    #[getter]
    fn ndim(&self) -> usize {
        self.0.shape().len()
    }

    #[getter]
    fn size(&self) -> usize {
        self.0.shape().iter().product()
    }

    #[getter]
    fn dtype<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        library::numpy_dtype(py, self.0.dtype()).cloned()
    }

    /// The number of its GPU.
    #[getter]
    fn device(&self) -> usize {
        self.0.device()
    }

    /// NumPy itself converts the result to `dtype`.
    #[pyo3(signature = (dtype = None, copy = None))]
    fn __array__<'py>(
        &self,
        py: Python<'py>,
        dtype: Option<Bound<PyAny>>,
        copy: Option<bool>,
    ) -> PyResult<Bound<'py, PyAny>> {
        let _ = dtype;
        if copy == Some(false) {
            return Err(PyValueError::new_err("only a copy can bring it to the host"));
        }
        let array: Array = py.detach(|| self.0.download()).or_raise()?;
        let (bytes, made) = (array.as_bytes(), Tensor::on_host(py, array.dtype(), array.shape())?);
        let place = std::ptr::with_exposed_provenance_mut(made.layout.address);
        // SAFETY: `made` is new, row-major, and of the same type and shape.
        unsafe { bytes.as_ptr().copy_to_nonoverlapping(place, bytes.len()) };
        Ok(made.object.clone())
    }

    fn __copy__(&self, py: Python) -> PyResult<Self> {
        py.detach(|| self.0.copy()).map(Self).or_raise()
    }

    #[getter]
    fn __cuda_array_interface__<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyDict>> {
        cuda::lend(py, &self.0)
    }

    fn __dlpack_device__(&self) -> (u32, usize) {
        (CUDA, self.0.device())
    }

    /// Every run has ended by the time that it returns, so `stream` has nothing to wait for.
    #[pyo3(signature = (*, stream = None, max_version = None, dl_device = None, copy = None))]
    fn __dlpack__<'py>(
        &self,
        py: Python<'py>,
        stream: Option<i64>,
        max_version: Option<(u32, u32)>,
        dl_device: Option<(u32, usize)>,
        copy: Option<bool>,
    ) -> PyResult<Bound<'py, PyCapsule>> {
        let _ = stream;
        let (array, own) = (&self.0, self.__dlpack_device__());
        let exported = match (dl_device.unwrap_or(own), copy) {
            (place, Some(true)) if place == own => py.detach(|| array.copy()).map(Exported::Copy),
            (place, _) if place == own => Ok(Exported::Shared(array.clone())),
            (_, Some(false)) => {
                return Err(PyBufferError::new_err("only a copy can bring it to another device"));
            }
            ((HOST, _), _) => {
                py.detach(|| array.download()).map(|it| Exported::HostCopy(it.into()))
            }
            ((CUDA, device), _) => py
                .detach(|| gpuvm::DeviceArray::upload(device, &array.download()?))
                .map(Exported::Copy),
            _ => return Err(PyBufferError::new_err("it can go only to the host or a CUDA device")),
        };
        dlpack::lend(py, exported.or_raise()?, max_version.is_some_and(|(major, _)| major >= 1))
    }

    fn __repr__(&self) -> String {
        format!("<gpuvm.{:?}>", self.0)
    }
}
