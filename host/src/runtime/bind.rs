//! Matches a run's inputs to a script's arrays, gives each array its shape, and hands back results.

use std::borrow::Cow;
use std::sync::Arc;

use gpuvm_asm::plan::Plan;
use gpuvm_asm::program::{self, ArrayId, Role, Size};

use super::{Buffer, Run, Stop};
use crate::array::{Shape, element_count};
use crate::device_array::DeviceArray;
use crate::{Array, DType, Error, Inputs, Result};

const MAX_SIZE: usize = i32::MAX as usize;

/// A result that is to be left in the caller's memory on a GPU.
pub type Lent<'a> = (usize, &'a DeviceArray);

impl<'a> Run<'a> {
    pub(super) fn bind(&mut self, inputs: &Inputs<'a>) -> Result<()> {
        let plan = self.plan;
        let mut given: Vec<Option<Buffer>> = plan.arrays.iter().map(|_| None).collect();
        let mut give = |id: usize, buffer: Buffer<'a>| {
            let array = &plan.arrays[id];
            if array.role == Role::Table {
                let why = format!("the extern fn `{}` takes bodies, not an array", array.name);
                return Err(Error::Input(why));
            }
            check(array, buffer.dtype(), buffer.shape())?;
            let twice = |_| Err(Error::Input(format!("`{}` is given twice", array.name)));
            given[id].replace(buffer).map_or(Ok(()), twice)
        };
        for &(name, array) in &inputs.arrays {
            give(find(plan, name, Role::is_argument)?, Buffer::holding(Cow::Borrowed(array)))?;
        }
        for &(name, array) in &inputs.on_device {
            let id = find(plan, name, |role| role.is_argument() || role.is_result())?;
            let role = plan.arrays[id].role;
            give(id, Buffer::lent(array, role.is_argument()))?;
            check_on_device(name, array, role, inputs, self.options.device)?;
            if role.is_result() {
                self.lent.push((id, array));
            }
        }
        for &(name, bodies) in &inputs.bodies {
            // A table is only a size, so that `dim` and `shape` can treat it as any other array.
            let id = find(plan, name, |role| role == Role::Table)?;
            let shape = plan.arrays[id].sizes.iter().map(|_| bodies.len()).collect();
            given[id] = Some(Buffer::zeros(name, DType::U32, shape)?);
        }
        self.buffers.reserve_exact(given.len());
        for (array, given) in plan.arrays.iter().zip(given) {
            self.buffers.push(given.map_or_else(|| not_given(array), Ok)?);
        }
        Ok(())
    }

    /// Leaves each lent result in its place, and gives the others.
    pub(super) fn take_results(&mut self) -> Result<Vec<(String, Array)>> {
        let mut results = Vec::new();
        for (id, array) in self.plan.arrays.iter().enumerate() {
            if array.role.is_result() && !self.is_lent(id) {
                results.push((array.name.clone(), self.buffers[id].take_array()?));
            }
        }
        // After a `swap`, a result may lie in the memory that another is about to be copied to.
        for &(id, _) in &self.lent {
            let buffer = &mut self.buffers[id];
            if self.lent.iter().any(|&(other, array)| other != id && buffer.uses(array)) {
                buffer.evict()?;
            }
        }
        self.lent.iter().try_for_each(|&(id, array)| self.buffers[id].deliver(array))?;
        Ok(results)
    }

    fn is_lent(&self, id: usize) -> bool {
        self.lent.iter().any(|&(other, _)| other == id)
    }
}

fn find(plan: &Plan, name: &str, may_be_given: fn(Role) -> bool) -> Result<usize> {
    let is_named = |array: &program::Array| may_be_given(array.role) && array.name == name;
    plan.arrays.iter().position(is_named).ok_or_else(|| unknown(plan, name))
}

fn check_on_device(
    name: &str,
    array: &DeviceArray,
    role: Role,
    inputs: &Inputs,
    device: usize,
) -> Result<()> {
    let overlaps = |&&(other, theirs): &&(&str, &DeviceArray)| {
        role.is_result() && other != name && Arc::ptr_eq(&array.memory, &theirs.memory)
    };
    let message = if array.device != device {
        format!("`{name}` is on GPU {}, but the run is on GPU {device}", array.device)
    } else if let Some((other, _)) = inputs.on_device.iter().find(overlaps) {
        format!("`{name}` is written, so it cannot be the same array as `{other}`")
    } else {
        return Ok(());
    };
    Err(Error::Input(message))
}

pub(super) fn not_given<'a>(array: &program::Array) -> Result<Buffer<'a>> {
    let dtype = DType::of(array.element);
    // A size that is not fixed comes with the array's `shape`.
    let shape =
        || array.sizes.iter().map(|size| size.fixed().unwrap_or(0) as usize).collect::<Shape>();
    match &array.values {
        Some(values) => {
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

fn check(array: &program::Array, dtype: DType, shape: &[usize]) -> Result<()> {
    let name = &array.name;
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
        let array = self.plan.array(id);
        let is_given = array.role.is_argument() || self.is_lent(id.0 as usize);
        let (name, buffer) = (&array.name, &mut self.buffers[id.0 as usize]);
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
        let shape: Shape = sizes.iter().map(|&size| size as usize).collect();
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
