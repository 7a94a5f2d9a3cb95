//! `__cuda_array_interface__`, to version 3.

use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyTuple};

use super::{Loan, device_holding, unknown_elements};
use crate::layout::{self, DEFAULT_STREAM, Element, Gpu, Layout};

pub fn borrow(array: &Bound<PyAny>) -> PyResult<(Layout, Loan)> {
    let interface = array.getattr(intern!(array.py(), "__cuda_array_interface__"))?;
    let interface = interface.cast::<PyDict>()?;
    let optional = |key| PyResult::Ok(interface.get_item(key)?.filter(|it| !it.is_none()));
    let required = |key| {
        let missing = || PyValueError::new_err(format!("its interface has no `{key}`"));
        optional(key)?.ok_or_else(missing)
    };
    if optional("mask")?.is_some() {
        return Err(PyValueError::new_err("it has a mask"));
    }
    let typestr: String = required("typestr")?.extract()?;
    let mut letters = typestr.chars();
    let (order, kind, size) = (letters.next(), letters.next(), letters.as_str().parse().ok());
    let element = kind.zip(size).and_then(|(kind, size)| Element::of(kind, size));
    let element = element.ok_or_else(unknown_elements)?;

    let shape: Vec<usize> = required("shape")?.extract()?;
    let strides = match optional("strides")? {
        Some(strides) => strides.extract::<Vec<isize>>()?.into(),
        None => layout::row_major(&shape, element.size()),
    };
    if strides.len() != shape.len() {
        return Err(PyValueError::new_err("its strides do not match its shape"));
    }
    let (address, is_read_only): (usize, bool) = required("data")?.extract()?;
    let stream = optional("stream")?.map_or(Ok(DEFAULT_STREAM), |stream| stream.extract())?;
    if stream == 0 {
        return Err(PyValueError::new_err("its stream is 0, which the interface forbids"));
    }
    // The interface does not say which GPU it is on.
    let device = device_holding(array.py(), address, &shape)?;
    let layout = Layout {
        address,
        element,
        shape: shape.into(),
        strides,
        gpu: Some(Gpu { device, stream }),
        is_writable: !is_read_only,
        is_swapped: order == Some('>') && element.size() > 1,
    };
    Ok((layout, Loan::None))
}

/// The interface of an array that no work is waiting to write.
pub fn lend<'py>(py: Python<'py>, array: &gpuvm::DeviceArray) -> PyResult<Bound<'py, PyDict>> {
    let (interface, dtype) = (PyDict::new(py), array.dtype());
    let order = if dtype.size() == 1 { '|' } else { '<' };
    let address = if array.shape().contains(&0) { 0 } else { array.address() };
    interface.set_item("version", 3)?;
    interface.set_item("shape", PyTuple::new(py, array.shape())?)?;
    interface.set_item("typestr", format!("{order}{}{}", layout::kind(dtype), dtype.size()))?;
    interface.set_item("data", (address, false))?;
    interface.set_item("strides", py.None())?;
    interface.set_item("stream", py.None())?;
    Ok(interface)
}
