//! `Primitives`, which converts between formulas and arrays of trees.

use gpuvm::{Array, DType};
use pyo3::buffer::{Element, PyBuffer};
use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyString, PyTuple};

use crate::error::{OrRaise, blame};
use crate::library::numpy_dtype;
use crate::settings::compute;

/// A script's set of primitives, from `Script.primitives`.
#[pyclass(frozen, module = "gpuvm")]
pub struct Primitives(pub gpuvm::Primitives);

#[pymethods]
impl Primitives {
    /// Each primitive as the script has written it, in the order of their tokens.
    #[getter]
    fn names<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyTuple>> {
        PyTuple::new(py, self.0.names())
    }

    /// Each primitive's number of operands.
    #[getter]
    fn arities<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyTuple>> {
        PyTuple::new(py, self.0.arities())
    }

    /// The arrays `(code, constants)` for these formulas, which name `inputs`.
    fn encode<'py>(
        &self,
        texts: &Bound<'py, PyAny>,
        inputs: &Bound<PyAny>,
    ) -> PyResult<(Bound<'py, PyAny>, Bound<'py, PyAny>)> {
        let (py, texts, inputs) =
            (texts.py(), strings("texts", texts)?, strings("inputs", inputs)?);
        let (code, constants) = compute(py, || self.0.encode(&texts, &inputs)).or_raise()?;
        Ok((to_numpy(py, &code)?, to_numpy(py, &constants)?))
    }

    /// A formula for each row of `code`. `constants` may be `None`.
    fn decode(
        &self,
        code: &Bound<PyAny>,
        constants: Option<&Bound<PyAny>>,
        inputs: &Bound<PyAny>,
    ) -> PyResult<Vec<String>> {
        let (py, inputs) = (code.py(), strings("inputs", inputs)?);
        let code = on_host("code", code, DType::I64)?;
        let constants =
            constants.map(|it| on_host("constants", it, self.0.dtypes().1)).transpose()?;
        compute(py, || self.0.decode(&code, constants.as_ref(), &inputs)).or_raise()
    }

    fn __len__(&self) -> usize {
        self.0.names().len()
    }

    fn __repr__(&self) -> String {
        format!("<gpuvm.Primitives: [{}]>", Vec::from_iter(self.0.names()).join(", "))
    }
}

/// The argument `name`: one text, or any number.
fn strings(name: &str, value: &Bound<PyAny>) -> PyResult<Vec<String>> {
    if value.is_instance_of::<PyString>() {
        return Ok(vec![value.extract()?]);
    }
    let items = value.try_iter().map_err(|cause| blame(value.py(), name, cause))?;
    let string = |(index, item): (usize, PyResult<Bound<PyAny>>)| {
        let item = item?;
        item.extract().map_err(|_| mistake!("`{name}[{index}]` must be text, but is {item:?}"))
    };
    items.enumerate().map(string).collect()
}

fn to_numpy<'py>(py: Python<'py>, array: &Array) -> PyResult<Bound<'py, PyAny>> {
    let bytes = PyBytes::new(py, array.as_bytes());
    let flat =
        imported!(py, "numpy", "frombuffer").call1((bytes, numpy_dtype(py, array.dtype())?))?;
    flat.call_method1("reshape", (PyTuple::new(py, array.shape())?,))?.call_method0("copy")
}

/// A copy of the argument `name`, which may be any library's array, on any device.
fn on_host(name: &str, value: &Bound<PyAny>, dtype: DType) -> PyResult<Array> {
    fn copy<T: gpuvm::Value + Element>(array: &Bound<PyAny>) -> PyResult<Array> {
        let buffer = PyBuffer::<T>::get(array)?;
        Array::new(buffer.shape(), &buffer.to_vec(array.py())?).or_raise()
    }
    let py = value.py();
    let array = imported!(py, "gpuvm._arrays", "to_host").call1((value, numpy_dtype(py, dtype)?));
    let array = array.map_err(|cause| blame(py, name, cause))?;
    match dtype {
        DType::I32 => copy::<i32>(&array),
        DType::U32 => copy::<u32>(&array),
        DType::U64 => copy::<u64>(&array),
        DType::F32 => copy::<f32>(&array),
        DType::F64 => copy::<f64>(&array),
        _ => copy::<i64>(&array),
    }
}
