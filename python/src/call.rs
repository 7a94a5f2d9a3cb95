//! One run, from Python's arguments to Python's results.
//!
//! Every argument is checked, and every result is made, before anything is written.

use std::iter::zip;
use std::sync::Arc;

use gpuvm::internal::{Number, with_default_float_mode};
use gpuvm::{Array, Declaration, Inputs, Outputs, Role};
use pyo3::IntoPyObjectExt;
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyList, PySlice, PyTuple};
use smallvec::SmallVec;

use crate::convert;
use crate::device_array::DeviceArray;
use crate::error::{OrRaise, blame};
use crate::gradient::Kept;
use crate::layout::{ANY_DEVICE, Axes, DEFAULT_STREAM, Gpu, Layout};
use crate::library::{self, Library, Tensor, Value};
use crate::queue::{self, Arguments, Occasion};
use crate::script::Bodies;
use crate::settings::{Settings, lock};
use crate::signature::{Member, ShapeKey, Shapes, Signature, is_result};

pub struct Call<'a, 'py> {
    py: Python<'py>,
    signature: &'a Signature,
    /// For each declaration.
    given: Vec<Option<Given<'a, 'py>>>,
    /// The caller's own objects among the results, each by its member's first declaration.
    passed: SmallVec<[(usize, Bound<'py, PyAny>); 2]>,
    /// The pandas and xarray arguments' declarations, and the labels of their axes.
    labelled: Vec<(usize, Bound<'py, PyAny>)>,
    /// The argument that results take after.
    model: Option<usize>,
    /// Whether it should not wait for the GPU.
    pub is_submitted: bool,
}

enum Given<'a, 'py> {
    Numbers(Array),
    Bodies(gpuvm::Bodies),
    Lent(Lent<'a, 'py>),
    /// A result that the caller has not given a place for.
    Made(Tensor<'py>),
}

struct Lent<'a, 'py> {
    /// What the caller knows it as.
    name: &'a str,
    tensor: Tensor<'py>,
    stand_in: Option<Box<Tensor<'py>>>,
}

impl<'a, 'py> Call<'a, 'py> {
    pub fn new(py: Python<'py>, signature: &'a Signature) -> Self {
        let given = signature.declarations.iter().map(|_| None).collect();
        Self {
            py,
            signature,
            given,
            passed: SmallVec::new(),
            labelled: Vec::new(),
            model: None,
            is_submitted: false,
        }
    }

    /// Takes a keyword argument.
    pub fn give_named(&mut self, name: &str, value: &Bound<'py, PyAny>) -> PyResult<()> {
        let Signature { members, declarations, .. } = self.signature;
        let Some(member) = members.iter().find(|member| member.name == name) else {
            // One field of a struct, or a name that has a dot of its own.
            let index = declarations.iter().position(|it| it.name == name);
            return self.give(index.ok_or_else(|| self.signature.unknown(name))?, value);
        };
        if is_result(member.role) {
            self.passed.push((member.declarations.start, value.clone()));
        }
        if !member.is_struct {
            return self.give(member.declarations.start, value);
        }
        member.declarations.clone().try_for_each(|index| {
            let path = &declarations[index].name[name.len() + 1..];
            let field = imported!(self.py, "gpuvm._tables", "field").call1((name, value, path))?;
            self.give(index, &field)
        })
    }

    /// Takes from `table` whatever the script reads and has not been given.
    pub fn give_columns(&mut self, table: &Bound<'py, PyAny>) -> PyResult<()> {
        let Signature { members, declarations, .. } = self.signature;
        let mut wanted = Vec::new();
        for member in members.iter().filter(|member| member.role != Role::Out) {
            if self.given[member.declarations.clone()].iter().all(Option::is_none) {
                wanted.push(&member.name);
                let fields = member.declarations.clone().filter(|_| member.is_struct);
                wanted.extend(fields.map(|index| &declarations[index].name));
            }
        }
        let columns = imported!(self.py, "gpuvm._tables", "columns").call1((table, wanted))?;
        self.give_all(columns.cast()?)
    }

    pub fn give_all(&mut self, arguments: &Bound<'py, PyDict>) -> PyResult<()> {
        arguments.iter().try_for_each(|(name, value)| {
            let name = name.extract().map_err(|_| mistake!("the name {name:?} is not a string"))?;
            self.give_named(name, &value)
        })
    }

    fn give(&mut self, index: usize, value: &Bound<'py, PyAny>) -> PyResult<()> {
        let declaration = &self.signature.declarations[index];
        let name = &declaration.name;
        if self.given[index].is_some() {
            return Err(mistake!("`{name}` is given twice"));
        }
        if declaration.role == Role::Extern {
            self.give_bodies(index, Bodies::of(&self.signature.script, name, value)?);
            return Ok(());
        }
        let blame = |cause| blame(value.py(), name, cause);
        if declaration.role == Role::Param
            && let Some(numbers) = short_list(value).map_err(blame)?
        {
            self.given[index] =
                Some(convert_numbers(name, declaration, &[numbers.len()], &numbers)?);
            return Ok(());
        }
        let value = Value::read(value, Some(declaration.dtype)).map_err(blame)?;
        if let Some(labels) = value.labels() {
            self.labelled.push((index, labels.clone()));
        }
        self.give_value(index, name, value)
    }

    pub fn give_bodies(&mut self, index: usize, bodies: gpuvm::Bodies) {
        self.given[index] = Some(Given::Bodies(bodies));
    }

    pub fn give_numbers(&mut self, index: usize, numbers: Array) {
        self.given[index] = Some(Given::Numbers(numbers));
    }

    pub fn give_value(&mut self, index: usize, name: &'a str, value: Value<'py>) -> PyResult<()> {
        let declaration = &self.signature.declarations[index];
        let is_written = is_result(declaration.role);
        if is_written && !matches!(&value, Value::Tensor(tensor) if tensor.layout.is_writable) {
            return Err(mistake!("`{name}` is written, but is read-only"));
        }
        self.given[index] = Some(match value {
            Value::Tensor(tensor) => {
                tensor.check_flags(is_written).map_err(|cause| blame(self.py, name, cause))?;
                Given::Lent(Lent { name, tensor, stand_in: None })
            }
            Value::Number(number, _) => convert_numbers(name, declaration, &[], &[number])?,
        });
        Ok(())
    }

    fn lent(&self) -> impl Iterator<Item = (usize, &Lent<'a, 'py>)> {
        self.given.iter().enumerate().filter_map(|(index, given)| match given {
            Some(Given::Lent(lent)) => Some((index, lent)),
            _ => None,
        })
    }

    /// The GPU and stream of each array that is on one.
    pub fn gpus(&self) -> impl Iterator<Item = Gpu> {
        self.given.iter().filter_map(|given| match given {
            Some(Given::Lent(Lent { tensor, .. }) | Given::Made(tensor)) => tensor.layout.gpu,
            _ => None,
        })
    }

    fn model(&self) -> Option<&Tensor<'py>> {
        match &self.given[self.model?] {
            Some(Given::Lent(lent)) => Some(&lent.tensor),
            _ => None,
        }
    }

    /// Does all that comes before the run.
    pub fn prepare(&mut self, settings: Settings) -> PyResult<()> {
        self.settle_device(settings.device)?;
        self.check_labels()?;
        let rank = |Tensor { library, layout, .. }: &Tensor| {
            (layout.gpu.is_none(), matches!(library, Library::NumPy | Library::DlPack))
        };
        self.model = self.lent().min_by_key(|(_, lent)| rank(&lent.tensor)).map(|it| it.0);
        for index in 0..self.given.len() {
            if let Some(stand_in) = self.stand_in(index)?
                && let Some(Given::Lent(lent)) = &mut self.given[index]
            {
                lent.stand_in = Some(Box::new(stand_in));
            }
        }
        self.make_results(settings)
    }

    /// Refuses pandas and xarray arguments whose labels differ along axes that the script pairs.
    fn check_labels(&self) -> PyResult<()> {
        if self.labelled.len() < 2 {
            return Ok(());
        }
        let Signature { script, declarations, .. } = self.signature;
        let describe = |(index, labels): &(usize, Bound<'py, PyAny>)| {
            let name = &declarations[*index].name;
            (name, labels.clone(), script.sizes(name))
        };
        let labelled: Vec<_> = self.labelled.iter().map(describe).collect();
        imported!(self.py, "gpuvm._labels", "check_script").call1((labelled,)).map(drop)
    }

    /// Puts each array that could be on any GPU on that of the call.
    fn settle_device(&mut self, chosen: Option<usize>) -> PyResult<()> {
        let device = self.common_device(chosen)?;
        for given in self.given.iter_mut().flatten() {
            if let Given::Lent(lent) = given
                && let Some(gpu @ Gpu { device: ANY_DEVICE, .. }) = &mut lent.tensor.layout.gpu
            {
                // Its own stream may be another GPU's, and can have nothing for it.
                *gpu = Gpu { device, stream: DEFAULT_STREAM };
            }
        }
        Ok(())
    }

    fn common_device(&self, chosen: Option<usize>) -> PyResult<usize> {
        let devices =
            self.lent().filter_map(|(_, it)| Some((it.name, it.tensor.layout.gpu?.device)));
        let mut placed = devices.filter(|it| it.1 != ANY_DEVICE);
        let Some((first, device)) = placed.next() else { return Ok(chosen.unwrap_or(0)) };
        if let Some(chosen) = chosen.filter(|&chosen| chosen != device) {
            return Err(mistake!("`{first}` is on GPU {device}, but `device` is {chosen}"));
        }
        placed.find(|it| it.1 != device).map_or(Ok(device), |(name, other)| {
            Err(mistake!("`{name}` is on GPU {other}, but `{first}` is on GPU {device}"))
        })
    }

    /// What the script uses in place of an argument, if it cannot use that as it lies.
    fn stand_in(&self, index: usize) -> PyResult<Option<Tensor<'py>>> {
        let Some(Given::Lent(Lent { name, tensor, .. })) = &self.given[index] else {
            return Ok(None);
        };
        let (&Declaration { role, dtype, .. }, layout) =
            (&self.signature.declarations[index], &tensor.layout);
        if if role == Role::Out {
            layout.serves_as(dtype)
        } else {
            convert::is_ready(tensor, dtype)
        } {
            return Ok(None);
        }
        convert::check_reach(name, tensor)?;
        if is_result(role) && !convert::can_take(layout.element, dtype) {
            return Err(mistake!("`{name}` is written as {dtype}, which its own type cannot hold"));
        }
        if is_result(role) && layout.may_repeat() {
            return Err(mistake!("`{name}` is written, but its elements overlap each other"));
        }
        // The runtime refuses overlaps too, but will not see this array.
        for (other, lent) in self.lent().filter(|it| it.0 != index) {
            let is_written = is_result(role) || is_result(self.signature.declarations[other].role);
            if is_written && overlap(self.py, layout, &lent.tensor.layout)? {
                return Err(mistake!(
                    "`{name}` overlaps `{}`, and one of them is written",
                    lent.name
                ));
            }
        }
        match role {
            Role::Out => tensor.another(dtype, &layout.shape).map(Some),
            Role::In if self.is_submitted => convert::gather_later(name, tensor, dtype).map(Some),
            _ => convert::gather(name, tensor, dtype).map(Some),
        }
    }

    fn make_results(&mut self, settings: Settings) -> PyResult<()> {
        let declarations = &self.signature.declarations;
        if !zip(declarations, &self.given)
            .any(|(it, given)| it.role == Role::Out && given.is_none())
        {
            return Ok(());
        }
        for &(index, ref shape) in &self.shapes(settings)?.results {
            let dtype = declarations[index].dtype;
            self.given[index] = Some(Given::Made(match self.model() {
                _ if self.given[index].is_some() => continue,
                Some(model) => model.another(dtype, shape)?,
                None => Tensor::on_host(self.py, dtype, shape)?,
            }));
        }
        Ok(())
    }

    fn shapes(&self, settings: Settings) -> PyResult<Arc<Shapes>> {
        let Signature { script, declarations, last_shapes, .. } = self.signature;
        let key = self.shape_key();
        let last = lock(last_shapes).clone().filter(|last| Some(&last.key) == key.as_ref());
        if let Some(last) = last {
            return Ok(last);
        }
        let options = settings.options(self.py, self.gpus().next())?;
        let results = with_default_float_mode(|| script.result_shapes(&self.inputs(), &options));
        let by_index = |(name, shape)| {
            Some((
                declarations.iter().position(|it| it.role == Role::Out && it.name == name)?,
                shape,
            ))
        };
        let results = results.or_raise()?.into_iter().filter_map(by_index).collect();
        let shapes = Arc::new(Shapes { key: key.unwrap_or_default(), results });
        *lock(last_shapes) = Some(shapes.clone());
        Ok(shapes)
    }

    /// `None` if a param that matters is an array, whose values are not to hand.
    fn shape_key(&self) -> Option<ShapeKey> {
        let mut key = ShapeKey::new();
        for (index, given) in self.given.iter().enumerate() {
            let is_sizing = self.signature.sizing.contains(&index);
            match given {
                Some(Given::Lent(_)) if is_sizing => return None,
                Some(Given::Lent(lent)) => key.extend_from_slice(&lent.tensor.layout.shape),
                Some(Given::Numbers(array)) if is_sizing => {
                    key.extend(array.as_bytes().iter().map(|&it| it.into()))
                }
                Some(Given::Numbers(array)) => key.extend_from_slice(array.shape()),
                Some(Given::Bodies(bodies)) => key.push(bodies.len()),
                Some(Given::Made(_)) | None => {}
            }
            // No size or byte has this value.
            key.push(usize::MAX);
        }
        Some(key)
    }

    pub fn inputs(&self) -> Inputs<'_> {
        let all = || zip(&self.signature.declarations, &self.given);
        let views = all().filter_map(|(Declaration { name, role, .. }, given)| {
            let view = match given.as_ref()? {
                Given::Bodies(_) => return None,
                Given::Numbers(array) => array.into(),
                Given::Made(tensor) => tensor.view(true),
                Given::Lent(Lent { tensor, stand_in, .. }) => {
                    stand_in.as_deref().unwrap_or(tensor).view(is_result(*role))
                }
            };
            Some((name.as_str(), view))
        });
        let mut inputs: Inputs = views.collect();
        for (declaration, given) in all() {
            if let Some(Given::Bodies(bodies)) = given {
                inputs = inputs.with_bodies(&declaration.name, bodies);
            }
        }
        inputs
    }

    pub fn run(&mut self, settings: Settings) -> PyResult<Outputs> {
        self.prepare(settings)?;
        self.run_prepared(settings)
    }

    pub fn run_prepared(&self, settings: Settings) -> PyResult<Outputs> {
        let (Signature { script, adjoint, .. }, inputs) = (self.signature, self.inputs());
        let run = |options: &_| match adjoint {
            Some(adjoint) => adjoint.run(&inputs, options),
            None => script.run(&inputs, options),
        };
        let outputs = settings.run(self.py, self.gpus(), run)?.or_raise()?;
        queue::raise_unreported(self.py, Occasion::Wait).map(|()| outputs)
    }

    /// Before the run, all that it will read, in a form that lasts.
    pub fn keep_arguments(&self) -> PyResult<Vec<(String, Kept)>> {
        let keep = |(declaration, given): (&Declaration, &Option<Given>)| {
            let &Declaration { ref name, role, dtype, .. } = declaration;
            let kept = match given.as_ref().filter(|_| role != Role::Out)? {
                Given::Numbers(array) => Ok(Kept::Numbers(array.clone())),
                Given::Bodies(bodies) => Ok(Kept::Bodies(bodies.clone())),
                Given::Lent(Lent { tensor, .. }) | Given::Made(tensor) => {
                    Kept::of(name, tensor, dtype, role)
                }
            };
            Some(kept.map(|kept| (name.clone(), kept)))
        };
        zip(&self.signature.declarations, &self.given).filter_map(keep).collect()
    }

    pub fn script(&self) -> &'a gpuvm::Script {
        &self.signature.script
    }

    /// Whether each result lies, as it is, where its library orders later work after the run's stream.
    pub fn can_be_queued(&self) -> bool {
        let Some(gpu) = self.gpus().next() else { return false };
        let mut results =
            zip(&self.signature.declarations, &self.given).filter(|it| is_result(it.0.role));
        results.all(|(_, given)| match given {
            Some(Given::Made(tensor) | Given::Lent(Lent { tensor, stand_in: None, .. })) => {
                tensor.is_ordered_by_stream() && tensor.layout.gpu == Some(gpu)
            }
            _ => false,
        })
    }

    /// The arrays that a queued run needs kept. A result that was made for it need not be, as its
    /// library uses the memory again only in the stream's order; unless the run `is_captured`.
    pub fn hold(&self, is_captured: bool) -> Arguments {
        let used = self.given.iter().filter_map(|given| match given {
            Some(Given::Lent(lent)) => Some(lent.stand_in.as_deref().unwrap_or(&lent.tensor)),
            Some(Given::Made(tensor)) if is_captured => Some(tensor),
            _ => None,
        });
        used.collect()
    }

    /// After the run of a formula, its result.
    pub fn last_result(&self) -> PyResult<Bound<'py, PyAny>> {
        self.result(self.given.len() - 1)
    }

    fn result(&self, index: usize) -> PyResult<Bound<'py, PyAny>> {
        match &self.given[index] {
            Some(Given::Made(tensor)) => Tensor::present(self.model(), tensor),
            Some(Given::Lent(Lent { name, tensor, stand_in })) => {
                if let Some(stand_in) = stand_in {
                    let is_update = self.signature.declarations[index].role == Role::InOut;
                    convert::scatter(name, stand_in, tensor, is_update)?;
                }
                // Autograd, and a pullback, must know that what they have read has changed.
                if let Library::Torch(_) = tensor.library {
                    imported!(self.py, "torch.autograd.graph", "increment_version")
                        .call1((&tensor.object,))?;
                }
                Ok(tensor.object.clone())
            }
            _ => unreachable!("a run that has succeeded has a place for each result"),
        }
    }

    /// After the run, every result by name.
    pub fn results(&self, outputs: &Outputs) -> PyResult<Bound<'py, PyDict>> {
        let results = PyDict::new(self.py);
        for member in self.signature.members.iter().filter(|member| is_result(member.role)) {
            let first = member.declarations.start;
            let passed = self.passed.iter().find(|it| it.0 == first).map(|it| &it.1);
            let len = outputs.len_of(&self.signature.declarations[first].name);
            let passed = passed.filter(|_| len.is_none());
            let made = match member.is_struct {
                true => self.struct_result(member, passed.is_some(), len)?,
                false => self.first_rows(first, len)?,
            };
            results.set_item(&member.key, passed.unwrap_or(&made))?;
        }
        Ok(results)
    }

    /// A result, or of a list the part that is in use.
    fn first_rows(&self, index: usize, len: Option<usize>) -> PyResult<Bound<'py, PyAny>> {
        let result = self.result(index)?;
        let Some(len) = len else { return Ok(result) };
        match result.cast::<DeviceArray>() {
            Ok(own) => {
                DeviceArray(own.get().0.first_rows(len).or_raise()?).into_bound_py_any(self.py)
            }
            Err(_) => result.get_item(PySlice::new(self.py, 0, len as isize, 1)),
        }
    }

    fn struct_result(
        &self,
        member: &Member,
        is_passed: bool,
        len: Option<usize>,
    ) -> PyResult<Bound<'py, PyAny>> {
        let fields = PyDict::new(self.py);
        for index in member.declarations.clone() {
            let path = &self.signature.declarations[index].name[member.name.len() + 1..];
            fields.set_item(path, self.first_rows(index, len)?)?;
        }
        if is_passed {
            return Ok(fields.into_any());
        }
        imported!(self.py, "gpuvm._tables", "struct").call1((fields, self.signature.rank(member)))
    }
}

/// The items of a list or tuple that could be a vector.
fn short_list(value: &Bound<PyAny>) -> PyResult<Option<Axes<Number>>> {
    let is_list = value.is_instance_of::<PyTuple>() || value.is_instance_of::<PyList>();
    if !is_list || value.len()? > 4 {
        return Ok(None);
    }
    value.try_iter()?.map(|item| library::number(&item?)).collect()
}

fn convert_numbers<'a, 'py>(
    name: &str,
    declaration: &Declaration,
    shape: &[usize],
    numbers: &[Number],
) -> PyResult<Given<'a, 'py>> {
    let value = with_default_float_mode(|| declaration.value_of(name, shape, numbers));
    value.map(Given::Numbers).or_raise()
}

fn overlap(py: Python, first: &Layout, second: &Layout) -> PyResult<bool> {
    let (a, b) = (first.extent(), second.extent());
    if first.gpu.is_some() != second.gpu.is_some() || a.start.max(b.start) >= a.end.min(b.end) {
        return Ok(false);
    }
    let tell =
        |it: &Layout| (it.address, it.element.size(), it.shape.to_vec(), it.strides.to_vec());
    imported!(py, "gpuvm._arrays", "may_overlap").call1((tell(first), tell(second)))?.is_truthy()
}
