//! Matches a run's inputs to a script's arrays, and gives each array its shape.

use std::sync::Arc;

use gpuvm_asm::plan::Plan;
use gpuvm_asm::program::{self, ArrayId, Role, Size};
use smallvec::SmallVec;

use super::buffer::{CallerMemory, HostCopy};
use super::{Arrays, Budget, Buffer, ResultDestination};
use crate::array::view::Side;
use crate::array::{Array, DType, Shape, View, byte_count, element_count};
use crate::device::driver::Location;
use crate::device::{Device, Memory, capture};
use crate::runtime::Inputs;
use crate::runtime::context::RunContext;
use crate::sys::cancel::Watchdog;
use crate::{Error, Result};

const MAX_SIZE: usize = i32::MAX as usize;

/// The arrays that a caller may name, in the order of their names.
#[derive(Clone)]
pub struct ArrayNames(Arc<[ArrayId]>);

impl ArrayNames {
    pub fn of(plan: &Plan) -> Self {
        let is_named = |role: Role| role.is_argument() || role.is_result();
        let ids = (0..plan.arrays.len() as u32).map(ArrayId);
        let mut ids: Vec<_> = ids.filter(|&id| is_named(plan.array(id).role)).collect();
        ids.sort_by_key(|&id| &plan.array(id).name);
        Self(ids.into())
    }

    pub fn find(&self, plan: &Plan, name: &str) -> Option<ArrayId> {
        let first = self.0.partition_point(|&id| *plan.array(id).name < *name);
        self.0.get(first).copied().filter(|&id| plan.array(id).name == name)
    }
}

impl Arrays {
    /// Changes none of the caller's memory.
    ///
    /// # Safety
    /// The host memory of the views must last until the result is freed, detached or dropped.
    pub unsafe fn bind(
        context: &RunContext,
        plan: &Arc<Plan>,
        names: &ArrayNames,
        inputs: &Inputs,
        watchdog: Watchdog,
    ) -> Result<Self> {
        let mut given: Vec<Option<&View>> = vec![None; plan.arrays.len()];
        for (name, view) in &inputs.views {
            let id = names.find(plan, name).ok_or_else(|| unknown(plan, name))?;
            if given[id.0 as usize].replace(view).is_some() {
                return Err(Error::Input(format!("`{name}` is given twice")));
            }
            check(plan.array(id), view.dtype(), view.shape())?;
            check_memory(plan.array(id), view)?;
        }
        check_overlaps(plan, &given)?;

        let mut arrays = Self {
            plan: plan.clone(),
            device: context.device,
            stream: context.stream,
            buffers: Vec::with_capacity(given.len()),
            destinations: <_>::default(),
            claims: Vec::new(),
            budget: Budget::new(context.options.memory),
            is_detached: false,
            zeroed: inputs.zeroed.iter().filter_map(|name| names.find(plan, name)).collect(),
        };
        for ((id, array), given) in (0..).map(ArrayId).zip(&plan.arrays).zip(given) {
            let buffer = match given {
                // SAFETY: the caller vouches for the view, which has passed the checks above.
                Some(view) => unsafe { arrays.use_view(id, array, view)? },
                // A table is only a size, so that `dim` and `shape` treat it as any other array.
                None if array.role == Role::Table => {
                    let count = inputs.bodies(&array.name).expect("each table is given").len();
                    arrays.zeros(
                        &array.name,
                        DType::U32,
                        array.sizes.iter().map(|_| count).collect(),
                    )?
                }
                None if arrays.zeroed.contains(&id) => {
                    arrays.initial(&program::Array { role: Role::Out, ..array.clone() })?
                }
                None => arrays.initial(array)?,
            };
            arrays.buffers.push(buffer);
        }
        for name in &inputs.left_on_device {
            let id = names.find(plan, name).filter(|&id| plan.array(id).role.is_result());
            let id =
                id.ok_or_else(|| Error::Input(format!("the script has no result `{name}`")))?;
            if arrays.destinations.insert(id, ResultDestination::NewOnDevice).is_some() {
                return Err(Error::Input(format!("`{name}` is given twice")));
            }
            context.device.open_within(watchdog)?;
            arrays[id].make_resident();
        }
        for (id, buffer) in (0..).map(ArrayId).zip(&arrays.buffers) {
            arrays.budget.charge(plan, id, buffer)?;
        }
        Ok(arrays)
    }

    /// # Safety
    /// As for [`bind`](Self::bind). The view has a valid range, and if it is written overlaps no other.
    unsafe fn use_view(
        &mut self,
        id: ArrayId,
        array: &program::Array,
        view: &View,
    ) -> Result<Buffer> {
        let bytes = view.byte_count();
        let buffer = Buffer::new(self.stream, view.dtype(), view.shape().into(), bytes);
        let is_output = is_output(array, view);
        let mut buffer = if view.is_on_host() {
            self.claims.extend(view.claim(&array.name)?);
            self.destinations
                .extend(is_output.then_some((id, ResultDestination::Host(view.address))));
            // SAFETY: the view lasts, and no other argument is written through its memory. The
            // claim, or else the view's maker, keeps other runs away.
            let memory = unsafe { CallerMemory::new(view.address, bytes) };
            buffer.with_host(if is_output {
                HostCopy::Output(memory)
            } else {
                HostCopy::Input(memory)
            })
        } else {
            let memory = device_memory(&array.name, view, self.device)?;
            self.destinations
                .extend(is_output.then(|| (id, ResultDestination::Device(memory.clone()))));
            buffer.with_device(memory)
        };
        if !array.role.is_argument() {
            buffer.clear();
        }
        Ok(buffer)
    }

    /// Copies each `inout` that is on the GPU and was given read-only, so that the run may write it.
    pub fn copy_read_only_results(&mut self) -> Result<()> {
        let all = (0..).map(ArrayId).zip(&self.plan.arrays).zip(&mut self.buffers);
        for ((id, _), buffer) in all.filter(|((_, array), _)| array.role.is_result()) {
            let is_output =
                matches!(self.destinations.get(&id), Some(ResultDestination::Device(_)));
            let Some(memory) = buffer.device().filter(|_| !is_output).cloned() else { continue };
            buffer.move_to_new_device_memory()?;
            // The caller may free what is being copied.
            match self.stream.is_captured() {
                true => capture::keep(memory),
                false => memory.gpu().synchronize(self.stream)?,
            }
        }
        Ok(())
    }

    /// The buffer of an array that the caller has not given.
    pub fn initial(&self, array: &program::Array) -> Result<Buffer> {
        if array.values.is_none() && array.role.is_argument() {
            let kind = if array.role == Role::Param { "param" } else { "input" };
            let (name, declared) = (&array.name, declared(array));
            return Err(Error::Input(format!("the {kind} `{name}`, {declared}, is not given")));
        }
        // A size that is not fixed comes with the array's `shape`.
        let shape = array.sizes.iter().map(|size| size.fixed().unwrap_or(0) as usize).collect();
        let buffer = self.zeros(&array.name, DType::of(array.element), shape)?;
        let Some(values) = &array.values else { return Ok(buffer) };
        let mut contents = Array::zeros(buffer.dtype(), buffer.shape())?;
        values.iter().enumerate().for_each(|(at, value)| contents.set_word(at, value.bits));
        Ok(buffer.with_host(HostCopy::Owned(contents)))
    }

    fn zeros(&self, name: &str, dtype: DType, shape: Shape) -> Result<Buffer> {
        let too_large = || Error::Input(format!("`{name}` is too large, at {dtype}{shape:?}"));
        let bytes = byte_count(dtype, &shape).ok_or_else(too_large)?;
        Ok(Buffer::new(self.stream, dtype, shape, bytes))
    }

    /// Sets the sizes of an array that the script makes, or checks those of one that it is given.
    /// Says whether the plan's positions can reach all its elements. If not, nothing is set.
    pub fn set_shape(&mut self, id: ArrayId, sizes: &[i32]) -> Result<bool> {
        let (array, destination) = (self.plan.array(id), self.destinations.get(&id));
        let is_resident = matches!(destination, Some(ResultDestination::NewOnDevice));
        let is_argument = array.role.is_argument() && !self.zeroed.contains(&id);
        let is_given = is_argument || destination.is_some() && !is_resident;
        let (name, present) = (&array.name, self[id].shape());
        for ((size, &value), &actual) in array.sizes.iter().zip(sizes).zip(present) {
            let is_settled = is_given || size.fixed().is_some();
            let message = if is_settled && i64::from(value) != actual as i64 {
                let (declared, size) = (declared(array), size_text(size));
                format!(
                    "`{name}` must be {declared} where {size} is {value}, but has the shape {present:?}"
                )
            } else if value < 0 {
                format!(
                    "`{name}` cannot be {} where {} is {value}",
                    declared(array),
                    size_text(size)
                )
            } else {
                continue;
            };
            return Err(Error::Input(message));
        }
        let shape: Shape = sizes.iter().map(|&size| size as usize).collect();
        if element_count(&shape).is_none_or(|count| count > MAX_SIZE)
            && !self.plan.settings.huge_arrays
        {
            return Ok(false);
        }
        if !is_given && array.fixed_len().is_none() {
            let mut buffer = self.zeros(name, DType::of(array.element), shape)?;
            self.budget.charge(&self.plan, id, &buffer)?;
            if is_resident {
                buffer.make_resident();
            }
            self[id] = buffer;
        }
        Ok(true)
    }
}

/// Whether a result goes into the view that is given for it.
fn is_output(array: &program::Array, view: &View) -> bool {
    array.role.is_result() && view.is_writable()
}

/// Checks the address of a view, and that it may be written if it must be.
pub fn check_memory(array: &program::Array, view: &View) -> Result<()> {
    let (name, size) = (&array.name, view.dtype().size());
    let why = match view.range() {
        None => {
            format!("`{name}` cannot lie at {:#x} with the shape {:?}", view.address, view.shape())
        }
        Some(range) if !range.is_empty() && !range.start.is_multiple_of(size as u64) => {
            format!("`{name}` is not aligned to its elements, which take {size} bytes")
        }
        _ if !array.role.is_argument() && !is_output(array, view) => {
            format!("`{name}` is a result, but the array given for it is read-only")
        }
        _ => return Ok(()),
    };
    Err(Error::Input(why))
}

/// Checks that no view which is written overlaps another, in one sweep in the order of addresses.
pub fn check_overlaps(plan: &Plan, given: &[Option<&View>]) -> Result<()> {
    let views = plan.arrays.iter().zip(given).filter_map(|(array, view)| {
        let (view, range) = ((*view)?, (*view)?.range().filter(|range| !range.is_empty())?);
        let [start, end] = [range.start, range.end].map(|address| (view.is_on_host(), address));
        Some((start, end, is_output(array, view), &array.name))
    });
    let mut views: SmallVec<[_; 8]> = views.collect();
    views.sort_by_key(|&(start, ..)| start);
    // The end and the name of the view so far that reaches furthest, and of the written one that does.
    let (mut furthest, mut furthest_written) = (None, None);
    for (start, end, is_written, name) in views {
        let overlapping =
            |other: Option<(_, &'_ String)>| other.filter(|it| it.0 > start).map(|it| it.1.clone());
        let (written, other) = match (overlapping(furthest_written), is_written) {
            (Some(written), _) => (written, name.clone()),
            (None, true) if let Some(other) = overlapping(furthest) => (name.clone(), other),
            _ => {
                furthest = furthest.max(Some((end, name)));
                furthest_written = furthest_written.max(is_written.then_some((end, name)));
                continue;
            }
        };
        return Err(Error::Input(format!(
            "`{written}` is written, so it cannot overlap `{other}`"
        )));
    }
    Ok(())
}

/// The memory of a view that is not on the host.
pub fn device_memory(name: &str, view: &View, device: Device) -> Result<Arc<Memory>> {
    let found = match &view.side {
        Side::Ours(number, memory) if *number == device.number => Ok(memory.clone()),
        Side::Ours(number, _) => Err(Location::OtherGpu(*number)),
        // SAFETY: the view's maker has vouched for the memory, for longer than the run.
        _ => unsafe { device.open()?.borrow(view.address, view.byte_count())? }.map(Arc::new),
    };
    found.map_err(|location| {
        Error::Input(match location {
            Location::OtherGpu(other) => {
                format!("`{name}` is on GPU {other}, but the run is on GPU {}", device.number)
            }
            _ => format!("`{name}` does not lie in the memory of a GPU"),
        })
    })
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
