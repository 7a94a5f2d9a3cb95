//! Matches a run's inputs to a script's arrays, and gives each array its shape.

use std::collections::HashMap;
use std::ptr::{with_exposed_provenance, with_exposed_provenance_mut};
use std::slice;
use std::sync::Arc;

use gpuvm_asm::plan::Plan;
use gpuvm_asm::program::{self, ArrayId, Role, Size};

use super::buffer::Host;
use super::results::{Destination, Destined};
use super::{Buffer, Run, Stop};
use crate::array::{Shape, element_count};
use crate::gpu::driver::Location;
use crate::gpu::{Device, Memory};
use crate::view::Side;
use crate::{Array, DType, Error, Inputs, Result, View};

const MAX_SIZE: usize = i32::MAX as usize;

impl<'a> Run<'a> {
    /// Changes none of the caller's memory.
    pub(super) fn bind(&mut self, inputs: &Inputs<'a>) -> Result<()> {
        let plan = self.plan;
        // No slice is made of any view until all are known to be apart.
        let mut given: Vec<Option<&View>> = vec![None; plan.arrays.len()];
        let find = finder(plan);
        for (name, view) in &inputs.views {
            let id = find(name).ok_or_else(|| unknown(plan, name))?;
            if given[id].replace(view).is_some() {
                return Err(Error::Input(format!("`{name}` is given twice")));
            }
            check(&plan.arrays[id], view.dtype(), view.shape())?;
            check_memory(&plan.arrays[id], view, inputs)?;
        }
        self.buffers.reserve_exact(given.len());
        for ((id, array), given) in plan.arrays.iter().enumerate().zip(given) {
            let buffer = match given {
                Some(view) => self.use_view(id, view)?,
                // A table is only a size, so that `dim` and `shape` treat it as any other array.
                None if array.role == Role::Table => {
                    let count = inputs.bodies(&array.name).expect("each table is given").len();
                    let shape = array.sizes.iter().map(|_| count).collect();
                    Buffer::zeros(&array.name, DType::U32, shape)?
                }
                None => not_given(array)?,
            };
            self.buffers.push(buffer);
        }
        inputs.left_on_device.iter().try_for_each(|name| self.leave_on_device(name))
    }

    /// The view has passed [`check_memory`].
    fn use_view(&mut self, id: usize, view: &View<'a>) -> Result<Buffer<'a>> {
        let program::Array { ref name, role, .. } = self.plan.arrays[id];
        let (dtype, shape, address) = (view.dtype(), view.shape().into(), view.address);
        let bytes = view.range().map_or(0, |range| range.end - range.start) as usize;
        let is_lent = role.is_result() && view.is_writable();
        let mut buffer = if view.is_on_host() {
            // An empty array may have any address, but a slice may not.
            let start = if bytes == 0 { align_of::<u64>() } else { address as usize };
            self.claims.extend(view.claim(name)?);
            let host = if is_lent {
                self.destined.push(Destined { id, to: Destination::Host(address) });
                // SAFETY: the view lasts for `'a`. No other argument overlaps it, and the claim, or
                // else the view's maker, keeps other runs away.
                Host::Lent(unsafe {
                    slice::from_raw_parts_mut(with_exposed_provenance_mut(start), bytes)
                })
            } else {
                // SAFETY: the view lasts for `'a`, and nothing writes it during the run.
                Host::Shared(unsafe {
                    slice::from_raw_parts(with_exposed_provenance(start), bytes)
                })
            };
            Buffer::on_host(dtype, shape, host)
        } else {
            let memory = device_memory(name, view, bytes, self.options.device)?;
            self.destined
                .extend(is_lent.then(|| Destined { id, to: Destination::Device(memory.clone()) }));
            let (gpu, mut buffer) = (memory.gpu(), Buffer::on_device(dtype, shape, memory));
            if role.is_result() && !is_lent {
                buffer.vacate_device()?;
                gpu.settle()?;
            }
            buffer
        };
        if !role.is_argument() {
            buffer.clear();
        }
        Ok(buffer)
    }

    fn leave_on_device(&mut self, name: &str) -> Result<()> {
        let is_named = |array: &program::Array| array.role.is_result() && array.name == name;
        let why = match self.plan.arrays.iter().position(is_named) {
            None => format!("the script has no result `{name}`"),
            Some(id) if self.destination(id).is_some() => format!("`{name}` is given twice"),
            Some(id) => {
                Device::numbered(self.options.device).open_within(self.watch())?;
                self.buffers[id].make_resident();
                self.destined.push(Destined { id, to: Destination::NewOnDevice });
                return Ok(());
            }
        };
        Err(Error::Input(why))
    }
}

/// Finds an array that may be given, by its name.
fn finder(plan: &Plan) -> impl Fn(&str) -> Option<usize> {
    /// Up to this many, a search is quicker than building a map.
    const FEW: usize = 32;
    let named = move || {
        let all = plan.arrays.iter().enumerate();
        all.filter(|(_, array)| array.role.is_argument() || array.role.is_result())
            .map(|(id, array)| (array.name.as_str(), id))
    };
    let ids = (plan.arrays.len() > FEW).then(|| named().collect::<HashMap<_, _>>());
    move |name| match &ids {
        Some(ids) => ids.get(name).copied(),
        None => named().find(|&(other, _)| other == name).map(|(_, id)| id),
    }
}

fn check_memory(array: &program::Array, view: &View, inputs: &Inputs) -> Result<()> {
    let (name, size) = (&array.name, view.dtype().size());
    let is_lent = array.role.is_result() && view.is_writable();
    let mut others = inputs.views.iter().take_while(|_| is_lent).filter(|(other, _)| other != name);
    let why = match view.range() {
        None => {
            format!("`{name}` cannot lie at {:#x} with the shape {:?}", view.address, view.shape())
        }
        Some(range) if !range.is_empty() && !range.start.is_multiple_of(size as u64) => {
            format!("`{name}` is not aligned to its elements, which take {size} bytes")
        }
        _ if !array.role.is_argument() && !is_lent => {
            format!("`{name}` is a result, but the array given for it is read-only")
        }
        _ => match others.find(|(_, other)| view.overlaps(other)) {
            Some((other, _)) => format!("`{name}` is written, so it cannot overlap `{other}`"),
            None => return Ok(()),
        },
    };
    Err(Error::Input(why))
}

/// The memory of a view that is not on the host.
fn device_memory(name: &str, view: &View, bytes: usize, device: usize) -> Result<Arc<Memory>> {
    let found = match &view.side {
        Side::Ours(number, memory) if *number == device => Ok(memory.clone()),
        Side::Ours(number, _) => Err(Location::OtherGpu(*number)),
        // SAFETY: the view's maker has vouched for the memory, for longer than the run.
        _ => unsafe { Device::numbered(device).open()?.borrow(view.address, bytes)? }.map(Arc::new),
    };
    found.map_err(|location| {
        Error::Input(match location {
            Location::OtherGpu(other) => {
                format!("`{name}` is on GPU {other}, but the run is on GPU {device}")
            }
            _ => format!("`{name}` does not lie in the memory of a GPU"),
        })
    })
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
            Ok(Buffer::holding(contents))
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
    let message = if array.role == Role::Table {
        format!("the extern fn `{name}` takes bodies, not an array")
    } else if dtype.element() != array.element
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

pub fn size_text(size: &Size) -> String {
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
        let destination = self.destination(id.0 as usize);
        let is_resident = matches!(destination, Some(Destination::NewOnDevice));
        let is_given = array.role.is_argument() || destination.is_some() && !is_resident;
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
        if is_resident {
            buffer.make_resident();
        }
        if !is_given && array.fixed_len().is_none() {
            self.charge_array(id)?;
        }
        self.shapes_wanted = self.shapes_wanted.wrapping_sub(1);
        if self.shapes_wanted == 0 { Err(Stop::Shaped) } else { Ok(()) }
    }
}
