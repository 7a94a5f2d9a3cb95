//! Matches a run's inputs to a script's arrays, and gives each array its shape.

use std::borrow::Cow;

use gpuvm_asm::plan::Plan;
use gpuvm_asm::program::{self, ArrayId, Role, Size};

use super::{Buffer, Run, Stop};
use crate::array::element_count;
use crate::{Array, DType, Error, Inputs, Result};

const MAX_SIZE: usize = i32::MAX as usize;

pub fn bind<'a>(plan: &Plan, inputs: &Inputs<'a>) -> Result<Vec<Buffer<'a>>> {
    let mut given = vec![None; plan.arrays.len()];
    for &(name, value) in &inputs.0 {
        let is_named = |array: &program::Array| array.role.is_argument() && array.name == name;
        let id = plan.arrays.iter().position(is_named).ok_or_else(|| unknown(plan, name))?;
        check(&plan.arrays[id], value)?;
        if given[id].replace(value).is_some() {
            return Err(Error::Input(format!("`{name}` is given twice")));
        }
    }
    plan.arrays.iter().zip(given).map(|(array, given)| buffer(array, given)).collect()
}

fn buffer<'a>(array: &program::Array, given: Option<&'a Array>) -> Result<Buffer<'a>> {
    let dtype = DType::of(array.element);
    // A size that is not fixed comes with the array's `shape`.
    let shape =
        || array.sizes.iter().map(|size| size.fixed().unwrap_or(0) as usize).collect::<Vec<_>>();
    match (given, &array.values) {
        (Some(given), _) => Ok(Buffer::holding(Cow::Borrowed(given))),
        (None, Some(values)) => {
            let mut contents = Array::zeros(dtype, &shape())?;
            values.iter().enumerate().for_each(|(at, value)| contents.set_word(at, value.bits));
            Ok(Buffer::holding(Cow::Owned(contents)))
        }
        _ if array.role.is_argument() => {
            let kind = if array.role == Role::Param { "param" } else { "input" };
            let (name, declared) = (&array.name, declared(array));
            Err(Error::Input(format!("the {kind} `{name}`, {declared}, is not given")))
        }
        _ => Buffer::zeros(&array.name, dtype, shape()),
    }
}

fn check(array: &program::Array, given: &Array) -> Result<()> {
    let (name, dtype, shape) = (&array.name, given.dtype(), given.shape());
    let fits =
        |(size, &given): (&Size, &usize)| size.fixed().is_none_or(|size| size as usize == given);
    let message = if dtype.element() != array.element
        || shape.len() != array.sizes.len()
        || !array.sizes.iter().zip(shape).all(fits)
    {
        let given = typed(dtype, shape.iter().map(usize::to_string));
        format!("`{name}` must be {}, but is {given}", declared(array))
    } else if shape.iter().any(|&size| size > MAX_SIZE) {
        format!("`{name}` has the shape {shape:?}, but an axis holds at most {MAX_SIZE} elements")
    } else {
        return Ok(());
    };
    Err(Error::Input(message))
}

fn unknown(plan: &Plan, name: &str) -> Error {
    let arguments = plan.arrays.iter().filter(|array| array.role.is_argument());
    let names: Vec<String> = arguments.map(|array| format!("`{}`", array.name)).collect();
    let known = if names.is_empty() { "none".into() } else { names.join(", ") };
    Error::Input(format!("the script has no input or param `{name}`; it takes {known}"))
}

fn declared(array: &program::Array) -> String {
    typed(DType::of(array.element), array.sizes.iter().map(size_text))
}

fn size_text(size: &Size) -> String {
    match size {
        Size::Fixed(size) => size.to_string(),
        Size::Named(name) => name.clone(),
    }
}

/// As a script writes it: `f32` or `f32[h, w]`.
fn typed(dtype: DType, sizes: impl Iterator<Item = String>) -> String {
    let sizes: Vec<String> = sizes.collect();
    if sizes.is_empty() { dtype.to_string() } else { format!("{dtype}[{}]", sizes.join(", ")) }
}

impl Run<'_> {
    /// Sets the sizes of an array that the script makes, or checks those of an input.
    pub(super) fn shape(&mut self, id: ArrayId, sizes: &[i32]) -> Result<(), Stop> {
        let (array, buffer) = (self.plan.array(id), &mut self.buffers[id.0 as usize]);
        let (name, is_given) = (&array.name, array.role.is_argument());
        for ((size, &value), &present) in array.sizes.iter().zip(sizes).zip(buffer.shape()) {
            let (declared, size_text) = (|| declared(array), || size_text(size));
            let is_settled = is_given || size.fixed().is_some();
            let message = if is_settled && i64::from(value) != present as i64 {
                let (declared, size, shape) = (declared(), size_text(), buffer.shape());
                format!(
                    "`{name}` must be {declared} where {size} is {value}, but has the shape {shape:?}"
                )
            } else if value < 0 {
                format!("`{name}` cannot be {} where {} is {value}", declared(), size_text())
            } else {
                continue;
            };
            return Err(Error::Input(message).into());
        }
        let shape: Vec<usize> = sizes.iter().map(|&size| size as usize).collect();
        if element_count(&shape).is_none_or(|count| count > MAX_SIZE)
            && !self.plan.settings.huge_arrays
        {
            return Err(Stop::HugeArray);
        }
        if !is_given {
            *buffer = Buffer::zeros(name, DType::of(array.element), shape)?;
        }
        Ok(())
    }
}
