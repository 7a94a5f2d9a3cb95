//! Whose array a value is, how best to read it, and how to make another like it.
//!
//! A result comes from the allocator of the library that will use it. That is the quickest way,
//! and leaves it to the library to know when its streams have done with the memory.

use std::sync::Mutex;

use gpuvm::internal::Number;
use gpuvm::{DType, View};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::{PyBool, PyDict, PyFloat, PyInt, PyTuple, PyType};

use crate::device_array::DeviceArray;
use crate::error::OrRaise;
use crate::layout::{self, CUPY_STREAM, DTYPES, Element, Layout};
use crate::protocol::dlpack::Exchange;
use crate::protocol::{Loan, buffer, cuda, dlpack, unknown_elements};
use crate::settings::lock;

#[derive(Clone, Copy)]
pub enum Library {
    NumPy,
    Torch(Option<Exchange>),
    CuPy,
    Jax,
    Own,
    /// Any other that speaks DLPack.
    DlPack,
    /// Any other that has `__cuda_array_interface__`.
    Cuda,
}

/// An array, on loan from its library.
pub struct Tensor<'py> {
    pub object: Bound<'py, PyAny>,
    pub library: Library,
    pub layout: Layout,
    /// The labels of the axes of the pandas or xarray object that it was read from.
    pub labels: Option<Bound<'py, PyAny>>,
    loan: Loan,
}

pub enum Value<'py> {
    /// A Python number, or with its type, a NumPy scalar.
    Number(Number, Option<Element>),
    Tensor(Tensor<'py>),
}

/// Classes of array that have been met, of which each library has very few.
static KNOWN: Mutex<Vec<(Py<PyType>, Library)>> = Mutex::new(Vec::new());

/// The value of a `bool`, `int` or `float`.
pub fn number(value: &Bound<PyAny>) -> PyResult<Option<Number>> {
    Ok(Some(if let Ok(truth) = value.cast::<PyBool>() {
        Number::Bool(truth.is_true())
    } else if value.is_instance_of::<PyInt>() {
        // Reading 128 bits takes several calls of Python.
        let integer = value.extract::<i64>().map(i128::from).or_else(|_| value.extract());
        integer.map(Number::Integer).or_else(|_| value.extract().map(Number::F64))?
    } else if let Ok(float) = value.cast::<PyFloat>() {
        Number::F64(float.value())
    } else {
        return Ok(None);
    }))
}

impl<'py> Value<'py> {
    /// `declared` is the type that a script has declared for it.
    pub fn read(value: &Bound<'py, PyAny>, declared: Option<DType>) -> PyResult<Self> {
        let (py, class) = (value.py(), value.get_type());
        let known = lock(&KNOWN).iter().find(|it| it.0.is(&class)).map(|it| it.1);
        if let Some(library) = known {
            return Self::borrow(library, value, declared);
        }
        if let Some(number) = number(value)? {
            // NumPy's `float64` is a subclass of `float`.
            let is_numpy = matches!(number, Number::F64(_))
                && !value.is_exact_instance_of::<PyFloat>()
                && value.hasattr(intern!(py, "dtype"))?;
            return Ok(Self::Number(number, is_numpy.then_some(Element::Native(DType::F64))));
        }
        let kind = imported!(py, "gpuvm._arrays", "kind_of").call1((value,))?;
        let library = match kind.extract::<&str>()? {
            _ if value.is_instance_of::<DeviceArray>() => Library::Own,
            "numpy" => Library::NumPy,
            "torch" => Library::Torch(Exchange::of(&class)),
            "cupy" => Library::CuPy,
            "jax" => Library::Jax,
            "dlpack" => Library::DlPack,
            "cuda" => Library::Cuda,
            "scalar" => {
                let item = imported!(py, "gpuvm._arrays", "item").call1((value,))?;
                let (item, kind, size): (Bound<PyAny>, char, usize) = item.extract()?;
                let number = number(&item)?.ok_or_else(unknown_elements)?;
                return Ok(Self::Number(number, Element::of(kind, size)));
            }
            _ => return Self::convert(value, declared),
        };
        if !matches!(library, Library::DlPack | Library::Cuda) {
            lock(&KNOWN).push((class.unbind(), library));
        }
        Self::borrow(library, value, declared)
    }

    fn borrow(
        library: Library,
        value: &Bound<'py, PyAny>,
        declared: Option<DType>,
    ) -> PyResult<Self> {
        match (library.borrow(value.clone()), library) {
            // NumPy has element types that the buffer protocol cannot lend, such as objects.
            (Err(_), Library::NumPy) => Self::convert(value, declared),
            (borrowed, _) => borrowed.map(Self::Tensor),
        }
    }

    /// Reads what no protocol lends, such as a list or a data frame, by way of a NumPy array.
    fn convert(value: &Bound<'py, PyAny>, declared: Option<DType>) -> PyResult<Self> {
        let read = imported!(value.py(), "gpuvm._arrays", "read");
        let (array, labels) = read.call1((value, declared.map(layout::type_code)))?.extract()?;
        Ok(Self::Tensor(Tensor { labels, ..Library::NumPy.borrow(array)? }))
    }

    pub fn labels(&self) -> Option<&Bound<'py, PyAny>> {
        if let Self::Tensor(tensor) = self { tensor.labels.as_ref() } else { None }
    }
}

pub fn as_numpy<'py>(value: &Bound<'py, PyAny>) -> PyResult<Bound<'py, PyAny>> {
    imported!(value.py(), "gpuvm._numbers", "as_numpy").call1((value,))
}

impl Library {
    pub fn borrow(self, object: Bound<PyAny>) -> PyResult<Tensor> {
        let py = object.py();
        let (mut layout, loan) = match self {
            Self::NumPy => buffer::borrow(&object),
            Self::Torch(Some(exchange)) => exchange.borrow(&object),
            Self::Torch(None) => {
                dlpack::borrow(&imported!(py, "gpuvm._arrays", "TorchExport").call1((&object,))?)
            }
            Self::Jax | Self::DlPack => dlpack::borrow(&object),
            Self::CuPy => dlpack::borrow_unordered(&object),
            Self::Cuda => cuda::borrow(&object),
            Self::Own => Ok((object.cast::<DeviceArray>()?.get().layout(), Loan::None)),
        }?;
        match (self, &mut layout.gpu) {
            (Self::CuPy, Some(gpu)) => gpu.stream = CUPY_STREAM,
            (Self::Jax, _) => layout.is_writable = false,
            _ => {}
        }
        Ok(Tensor { object, library: self, layout, labels: None, loan })
    }
}

/// The position of a dtype in [`DTYPES`], to what a library makes of it.
struct ByDType([PyOnceLock<Py<PyAny>>; DTYPES.len()]);

impl ByDType {
    const fn new() -> Self {
        Self([const { PyOnceLock::new() }; DTYPES.len()])
    }

    fn get<'py>(
        &'static self,
        py: Python<'py>,
        dtype: DType,
        make: impl FnOnce(String) -> PyResult<Bound<'py, PyAny>>,
    ) -> PyResult<&'py Bound<'py, PyAny>> {
        let make = || make(layout::common_name(dtype)).map(Bound::unbind);
        Ok(crate::once::get_or_try(&self.0[layout::position(dtype)], py, make)?.bind(py))
    }
}

pub fn numpy_dtype(py: Python<'_>, dtype: DType) -> PyResult<&Bound<'_, PyAny>> {
    static MADE: ByDType = ByDType::new();
    MADE.get(py, dtype, |name| imported!(py, "numpy", "dtype").call1((name,)))
}

/// The keyword argument that gives PyTorch a type.
fn torch_dtype(py: Python<'_>, dtype: DType) -> PyResult<&Bound<'_, PyDict>> {
    static MADE: ByDType = ByDType::new();
    let keywords = MADE.get(py, dtype, |name| {
        let keywords = PyDict::new(py);
        keywords.set_item(intern!(py, "dtype"), py.import("torch")?.getattr(name)?)?;
        Ok(keywords.into_any())
    });
    Ok(keywords?.cast()?)
}

impl<'py> Tensor<'py> {
    /// A new NumPy array, whose elements are not set.
    pub fn on_host(py: Python<'py>, dtype: DType, shape: &[usize]) -> PyResult<Self> {
        let arguments = (PyTuple::new(py, shape)?, numpy_dtype(py, dtype)?);
        Library::NumPy.borrow(imported!(py, "numpy", "empty").call1(arguments)?)
    }

    /// A new array in the same place, whose elements are not set. It is of the same library if
    /// that has arrays which may be written.
    pub fn another(&self, dtype: DType, shape: &[usize]) -> PyResult<Self> {
        let (py, like) = (self.object.py(), &self.object);
        match (self.library, self.layout.gpu) {
            // With no sizes or type to parse, this takes three quarters of the time of the next.
            (Library::Torch(_), _)
                if *self.layout.shape == *shape && self.layout.serves_as(dtype) =>
            {
                self.library.borrow(imported!(py, "torch", "empty_like").call1((like,))?)
            }
            (Library::Torch(_), _) => {
                // It reads sizes that are given one by one a microsecond sooner than a tuple.
                let sizes = PyTuple::new(py, shape)?;
                let sizes = if shape.is_empty() { PyTuple::new(py, [sizes])? } else { sizes };
                let dtype = Some(torch_dtype(py, dtype)?);
                self.library.borrow(like.call_method(intern!(py, "new_empty"), sizes, dtype)?)
            }
            (Library::CuPy, _) => {
                let (shape, dtype) = (PyTuple::new(py, shape)?, numpy_dtype(py, dtype)?);
                let made = imported!(py, "cupy", "ndarray").call1((&shape, dtype))?;
                let made = Library::CuPy.borrow(made)?;
                if made.layout.gpu == self.layout.gpu {
                    return Ok(made);
                }
                let empty = imported!(py, "gpuvm._arrays", "cupy_empty");
                Library::CuPy.borrow(empty.call1((like, shape, dtype))?)
            }
            (_, Some(gpu)) => {
                let made = py.detach(|| gpuvm::DeviceArray::zeros(gpu.device, dtype, shape));
                Library::Own.borrow(Bound::new(py, DeviceArray(made.or_raise()?))?.into_any())
            }
            (_, None) => Self::on_host(py, dtype, shape),
        }
    }

    /// What the caller gets for an array that [`another`](Self::another) has made.
    pub fn present(like: Option<&Self>, result: &Self) -> PyResult<Bound<'py, PyAny>> {
        let (py, object) = (result.object.py(), &result.object);
        match (like, result.library) {
            (Some(Self { library: Library::Jax, object: like, .. }), _) => {
                imported!(py, "gpuvm._arrays", "to_jax").call1((object, like))
            }
            (_, Library::NumPy) if result.layout.shape.is_empty() => object.get_item(()),
            _ => Ok(object.clone()),
        }
    }

    /// Whether it is on a GPU, where its library's later work on it follows ours on its stream.
    pub fn is_ordered_by_stream(&self) -> bool {
        self.layout.gpu.is_some() && matches!(self.library, Library::Torch(Some(_)) | Library::CuPy)
    }

    /// The object whose life keeps the memory of an array on a GPU in place.
    pub fn owner(&self) -> Py<PyAny> {
        match &self.loan {
            Loan::Capsule(capsule) => capsule.clone_ref(self.object.py()),
            _ => self.object.clone().unbind(),
        }
    }

    /// Refuses what PyTorch knows of a tensor and DLPack does not tell.
    pub fn check_flags(&self, is_written: bool) -> PyResult<()> {
        let (py, Library::Torch(_)) = (self.object.py(), self.library) else { return Ok(()) };
        let why = if self.object.call_method0(intern!(py, "is_neg"))?.is_truthy()? {
            "its sign is yet to be applied; call `resolve_neg()`"
        } else if is_written && self.object.getattr(intern!(py, "requires_grad"))?.is_truthy()? {
            "it is written, but requires a gradient; call `detach()`"
        } else {
            return Ok(());
        };
        Err(PyValueError::new_err(why))
    }

    /// For a tensor that [serves as](Layout::serves_as) its own type.
    pub fn view(&self, is_written: bool) -> View<'_> {
        let Layout { element, shape, .. } = &self.layout;
        assert!(self.layout.serves_as(element.dtype()));
        // SAFETY: it is row-major, and the loan outlives the view.
        unsafe { self.layout.view(element.dtype(), shape, is_written) }
    }
}
