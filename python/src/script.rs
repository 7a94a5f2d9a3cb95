//! `Script`, `Bodies`, and the functions that make and run them.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Mutex;

use gpuvm::{BodyOptions, Loader, Outputs, Role, Tier};
use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyDict, PyMapping, PyString, PyTuple};

use crate::call::Call;
use crate::error::{self, OrRaise, blame};
use crate::gradient::Pullback;
use crate::layout::type_code;
use crate::notation;
use crate::pending::Pending;
use crate::primitives::Primitives;
use crate::queue::{self, Occasion};
use crate::settings::{Settings, compute, lock};
use crate::signature::Signature;

/// A compiled script. Call it with its arguments by name, for a `dict` of its results.
///
/// A mapping or data frame, given first, supplies any inputs that it has columns for.
#[pyclass(frozen, weakref, module = "gpuvm")]
pub struct Script {
    pub(crate) signature: Signature,
    /// As given, which is how they are pickled.
    given: Settings,
    pub(crate) settings: Settings,
    last_tier: Mutex<Option<Tier>>,
}

impl Script {
    fn new(
        py: Python,
        options: Option<&Bound<PyDict>>,
        make: impl FnOnce() -> gpuvm::Result<gpuvm::Script> + Send,
    ) -> PyResult<Self> {
        let given = Settings::read(options)?;
        let (settings, script) = (given.resolved()?, compute(py, make).or_raise()?);
        error::warn(py, script.warnings())?;
        Ok(Self {
            signature: Signature::new(py, script),
            given,
            settings,
            last_tier: <_>::default(),
        })
    }

    fn call<'py>(
        &self,
        tables: &Bound<'py, PyTuple>,
        arguments: Option<&Bound<'py, PyDict>>,
    ) -> PyResult<Call<'_, 'py>> {
        if tables.len() > 1 {
            return Err(mistake!("a script takes its arguments by name, after at most one table"));
        }
        let (py, table) = (tables.py(), tables.iter().next().filter(|table| !table.is_none()));
        let mut call = Call::new(py, &self.signature);
        arguments.map_or(Ok(()), |arguments| call.give_all(arguments))?;
        table.map_or(Ok(()), |table| call.give_columns(&table))?;
        Ok(call)
    }

    pub(crate) fn finish<'py>(
        &self,
        call: &Call<'_, 'py>,
        outputs: &Outputs,
    ) -> PyResult<Bound<'py, PyDict>> {
        *lock(&self.last_tier) = Some(outputs.stats().tier().unwrap_or(Tier::Cpu));
        call.results(outputs)
    }
}

#[pymethods]
impl Script {
    // For any other signature, PyO3 would copy the keywords.
    #[pyo3(signature = (*tables, **arguments))]
    fn __call__<'py>(
        &self,
        tables: &Bound<'py, PyTuple>,
        arguments: Option<&Bound<'py, PyDict>>,
    ) -> PyResult<Bound<'py, PyDict>> {
        let mut call = self.call(tables, arguments)?;
        let outputs = call.run(self.settings)?;
        self.finish(&call, &outputs)
    }

    /// As a call, but queues the run on its arrays' current stream, and gives a `Pending` at once.
    #[pyo3(signature = (*tables, **arguments))]
    fn submit<'py>(
        &self,
        tables: &Bound<'py, PyTuple>,
        arguments: Option<&Bound<'py, PyDict>>,
    ) -> PyResult<Pending> {
        let (pending, tier) =
            Pending::submit(tables.py(), &mut self.call(tables, arguments)?, self.settings)?;
        if tier.is_some() {
            *lock(&self.last_tier) = tier;
        }
        Ok(pending)
    }

    /// Calls the script, and gives its results with a pullback, which gives their gradients by the
    /// float inputs and params in `wrt`, or by all of them.
    #[pyo3(signature = (table = None, /, *, wrt = None, **arguments))]
    fn vjp<'py>(
        this: &Bound<'py, Self>,
        table: Option<&Bound<'py, PyAny>>,
        wrt: Option<&Bound<'py, PyAny>>,
        arguments: Option<&Bound<'py, PyDict>>,
    ) -> PyResult<(Bound<'py, PyDict>, Pullback)> {
        Self::_vjp(this, table, arguments, wrt)
    }

    /// As `vjp`, for arguments of which one may be called `wrt`.
    fn _vjp<'py>(
        this: &Bound<'py, Self>,
        table: Option<&Bound<'py, PyAny>>,
        arguments: Option<&Bound<'py, PyDict>>,
        wrt: Option<&Bound<'py, PyAny>>,
    ) -> PyResult<(Bound<'py, PyDict>, Pullback)> {
        let script = this.get();
        let mut call = Call::new(this.py(), &script.signature);
        arguments.map_or(Ok(()), |arguments| call.give_all(arguments))?;
        table.map_or(Ok(()), |table| call.give_columns(table))?;
        call.prepare(script.settings)?;
        let pullback = Pullback::new(this, &call, wrt)?;
        let outputs = call.run_prepared(script.settings)?;
        Ok((script.finish(&call, &outputs)?, pullback))
    }

    /// Compiles bodies for the `extern fn` called `name`, to be passed to any number of calls.
    ///
    /// With `on_error="trap"`, a text that does not compile is kept as a body that traps. `dialect`
    /// says which tool printed the texts, and `inputs` names the elements of the function's row.
    #[pyo3(signature = (name, texts, *, on_error = "raise", dialect = None, inputs = None))]
    fn bodies(
        this: &Bound<Self>,
        name: String,
        texts: &Bound<PyAny>,
        on_error: &str,
        dialect: Option<&Bound<PyAny>>,
        inputs: Option<&Bound<PyAny>>,
    ) -> PyResult<Bodies> {
        let mut options = body_options(dialect, inputs)?;
        options.on_error = on_error.parse().map_err(|why| mistake!("`on_error`: {why}"))?;
        Bodies::new(this, name, texts, options, Source::New)
    }

    /// As `bodies`, for texts that some release has accepted already, as those in a pickle.
    #[pyo3(signature = (name, texts, dialect = None, inputs = None, errors = None))]
    fn _stored_bodies(
        this: &Bound<Self>,
        name: String,
        texts: &Bound<PyAny>,
        dialect: Option<&Bound<PyAny>>,
        inputs: Option<&Bound<PyAny>>,
        errors: Option<BTreeMap<usize, String>>,
    ) -> PyResult<Bodies> {
        let source = Source::Stored(&errors.unwrap_or_default());
        Bodies::new(this, name, texts, body_options(dialect, inputs)?, source)
    }

    /// The set of primitives called `name`, which turns formulas into trees and back.
    fn primitives(&self, name: &str) -> PyResult<Primitives> {
        self.signature.script.primitives(name).map(Primitives).or_raise()
    }

    /// The highest tier that the last successful or queued run used, or `None` before the first.
    #[getter]
    fn last_tier(&self) -> Option<String> {
        lock(&self.last_tier).map(|tier| tier.to_string())
    }

    /// Each array's name, keyword, type as NumPy's code, and sizes as they were written.
    fn _declarations(&self) -> Vec<(&str, &str, String, Vec<String>)> {
        let Signature { script, declarations, .. } = &self.signature;
        let keyword = |role| match role {
            Role::In => "in",
            Role::Out => "out",
            Role::InOut => "inout",
            Role::Extern => "extern",
            _ => "param",
        };
        declarations
            .iter()
            .map(|it| (&*it.name, keyword(it.role), type_code(it.dtype), script.sizes(&it.name)))
            .collect()
    }

    /// Refuses to be cut along `size`, with these `bodies`, if that may change the results.
    fn _check_shardable(&self, size: &str, bodies: Vec<Bound<Bodies>>) -> PyResult<()> {
        let bodies: Vec<_> = bodies.iter().map(|it| it.get().compiled.clone()).collect();
        self.signature.script.check_shardable(size, &bodies).or_raise()
    }

    fn __reduce__<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        let bytecode = PyBytes::new(py, &self.signature.script.to_bytes());
        imported!(py, "gpuvm._stored", "reduce").call1((bytecode, self.given.keywords(py)?))
    }

    fn __repr__(&self) -> String {
        let names: Vec<&str> = self.signature.members.iter().map(|it| &*it.name).collect();
        format!("<gpuvm.Script({})>", names.join(", "))
    }
}

/// Compiled bodies for one `extern fn` of one script, from `Script.bodies`.
#[pyclass(frozen, module = "gpuvm")]
pub struct Bodies {
    compiled: gpuvm::Bodies,
    script: Py<Script>,
    name: String,
    /// What they were compiled from.
    #[pyo3(get, name = "_texts")]
    texts: Py<PyTuple>,
    options: BodyOptions,
}

/// Where the texts of bodies come from. Stored ones draw no lint, so that old pickles still load.
#[derive(Clone, Copy)]
enum Source<'a> {
    New,
    /// With the errors that they had.
    Stored(&'a BTreeMap<usize, String>),
}

fn body_options(
    dialect: Option<&Bound<PyAny>>,
    inputs: Option<&Bound<PyAny>>,
) -> PyResult<BodyOptions> {
    let mut options = BodyOptions::default();
    (options.dialect, options.inputs) = (notation::dialect(dialect)?, notation::inputs(inputs)?);
    Ok(options)
}

impl Bodies {
    fn new(
        script: &Bound<Script>,
        name: String,
        texts: &Bound<PyAny>,
        options: BodyOptions,
        source: Source,
    ) -> PyResult<Self> {
        let texts = Self::texts(&name, texts)?;
        let compiled =
            Self::compile(&script.get().signature.script, &name, &texts, &options, source)?;
        Ok(Self { compiled, script: script.clone().unbind(), name, texts: texts.unbind(), options })
    }

    /// What an argument for the `extern fn` called `name` stands for.
    pub fn of(script: &gpuvm::Script, name: &str, value: &Bound<PyAny>) -> PyResult<gpuvm::Bodies> {
        match value.cast::<Self>() {
            Ok(bodies) => Ok(bodies.get().compiled.clone()),
            Err(_) => Self::compile(
                script,
                name,
                &Self::texts(name, value)?,
                &<_>::default(),
                Source::New,
            ),
        }
    }

    fn texts<'py>(name: &str, value: &Bound<'py, PyAny>) -> PyResult<Bound<'py, PyTuple>> {
        let py = value.py();
        if value.is_instance_of::<PyString>() {
            return PyTuple::new(py, [value]);
        }
        let tuple = py.get_type::<PyTuple>().call1((value,));
        Ok(tuple.map_err(|cause| blame(py, name, cause))?.cast_into()?)
    }

    fn compile(
        script: &gpuvm::Script,
        name: &str,
        texts: &Bound<PyTuple>,
        options: &BodyOptions,
        source: Source,
    ) -> PyResult<gpuvm::Bodies> {
        let items: Vec<_> = texts.iter().collect();
        let each = items.iter().enumerate().map(|(index, item)| {
            item.extract().map_err(|_| mistake!("`{name}[{index}]` must be text, but is {item:?}"))
        });
        let each: Vec<&str> = each.collect::<PyResult<_>>()?;
        let compile = || match source {
            Source::New => script.bodies_with(name, &each, options),
            Source::Stored(errors) => script.stored_bodies(name, &each, options, errors),
        };
        let bodies = compute(texts.py(), compile).or_raise()?;
        error::warn(texts.py(), bodies.warnings())?;
        Ok(bodies)
    }
}

#[pymethods]
impl Bodies {
    fn __len__(&self) -> usize {
        self.compiled.len()
    }

    /// By index, why each text that was kept with `on_error="trap"` did not compile.
    #[getter]
    fn errors(&self) -> &BTreeMap<usize, String> {
        self.compiled.errors()
    }

    /// Their dialect and the names of their inputs.
    #[getter]
    fn _notation(&self) -> (String, &[String]) {
        (self.options.dialect.to_string(), &self.options.inputs)
    }

    fn __reduce__<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyTuple>> {
        let restore = imported!(py, "gpuvm._stored", "bodies");
        let (dialect, inputs) = self._notation();
        (restore, (&self.script, &self.name, &self.texts, dialect, inputs, self.errors()))
            .into_pyobject(py)
    }

    fn __repr__(&self) -> String {
        format!("<gpuvm.Bodies: {} for {}>", self.compiled.len(), self.name)
    }
}

/// Compiles a script. `name` stands for it in messages, and `use` is allowed only with a `folder`.
///
/// The options are `tier`, `fast_math`, `fuel`, `timeout`, `memory` and `device`.
#[pyfunction]
#[pyo3(signature = (source, *, name = "script", folder = None, **options))]
pub fn compile(
    py: Python,
    source: &str,
    name: &str,
    folder: Option<PathBuf>,
    options: Option<&Bound<PyDict>>,
) -> PyResult<Script> {
    Script::new(py, options, || match folder {
        Some(folder) => Loader::new().compile(name, source, folder),
        None => gpuvm::Script::compile(name, source),
    })
}

/// Loads a `.gs`, `.gasm` or `.gvm` file. The options are those of `compile`.
#[pyfunction]
#[pyo3(signature = (path, **options))]
pub fn load(py: Python, path: PathBuf, options: Option<&Bound<PyDict>>) -> PyResult<Script> {
    Script::new(py, options, || gpuvm::Script::load(path))
}

/// The script that a pickle holds.
#[pyfunction]
#[pyo3(signature = (bytecode, **options))]
pub fn restore(py: Python, bytecode: &[u8], options: Option<&Bound<PyDict>>) -> PyResult<Script> {
    Script::new(py, options, || gpuvm::Script::from_bytes("pickle", bytecode))
}

/// Runs pairs of a script and a mapping of its arguments together, sharing launches.
///
/// Gives each call's results, or in their place the `gpuvm.Error` that it would have raised.
#[pyfunction]
pub fn run_batch<'py>(calls: &Bound<'py, PyAny>) -> PyResult<Vec<Bound<'py, PyAny>>> {
    let py = calls.py();
    let pair = |(index, item): (usize, PyResult<Bound<'py, PyAny>>)| {
        let parts = item?.extract::<[Bound<PyAny>; 2]>().ok().and_then(|[script, arguments]| {
            Some((script.cast_into::<Script>().ok()?, arguments.cast_into::<PyMapping>().ok()?))
        });
        parts.ok_or_else(|| mistake!("`calls[{index}]` must be a script and a mapping"))
    };
    let pairs: Vec<_> = calls.try_iter()?.enumerate().map(pair).collect::<PyResult<_>>()?;
    let in_place = |outcome: PyResult<Bound<'py, PyDict>>| match outcome {
        Err(error) if error.is_instance_of::<error::Error>(py) => {
            Ok(error.value(py).clone().into_any())
        }
        outcome => outcome.map(Bound::into_any),
    };

    // Calls can run together if they agree on their options, the device among them.
    let mut results = vec![py.None().into_bound(py); pairs.len()];
    let mut groups: Vec<(Settings, Vec<(usize, Call)>)> = Vec::new();
    for (index, (script, mapping)) in pairs.iter().enumerate() {
        let (&Script { ref signature, settings, .. }, arguments) = (script.get(), PyDict::new(py));
        arguments.update(mapping)?;
        let mut call = Call::new(py, signature);
        if let Err(error) = call.give_all(&arguments).and_then(|()| call.prepare(settings)) {
            results[index] = in_place(Err(error))?;
            continue;
        }
        let device = Some(settings.device(call.gpus().next()));
        let settings = Settings { device, ..settings };
        match groups.iter_mut().find(|group| group.0 == settings) {
            Some((_, group)) => group.push((index, call)),
            None => groups.push((settings, vec![(index, call)])),
        }
    }
    for (settings, group) in groups {
        let script = |index: usize| pairs[index].0.get();
        let inputs: Vec<_> = group.iter().map(|(_, call)| call.inputs()).collect();
        let scripts = group.iter().map(|&(index, _)| &script(index).signature.script);
        let jobs: Vec<_> = scripts.zip(&inputs).collect();
        let gpus = group.iter().flat_map(|(_, call)| call.gpus());
        let outcomes = settings.run(py, gpus, |options| gpuvm::run_batch(&jobs, options))?;
        for ((index, call), outcome) in group.iter().zip(outcomes) {
            let outcome = outcome.or_raise().and_then(|it| script(*index).finish(call, &it));
            results[*index] = in_place(outcome)?;
        }
    }
    queue::raise_unreported(py, Occasion::Wait).map(|()| results)
}
