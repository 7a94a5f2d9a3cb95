//! `Script.vjp`, and the pullback that it gives.
//!
//! A pullback is an ordinary call of the script's [`Adjoint`](gpuvm::internal::Adjoint), with the
//! first call's arguments.

use gpuvm::internal::{COTANGENT, GRADIENT};
use gpuvm::{Array, Role};
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyString, PyTuple};

use crate::call::Call;
use crate::convert;
use crate::error::OrRaise;
use crate::library::{Library, Tensor, Value};
use crate::script::Script;
use crate::settings::compute;
use crate::signature::Signature;

/// An argument as it was when the script ran.
pub enum Kept {
    Numbers(Array),
    Bodies(gpuvm::Bodies),
    /// An array that nothing else can change.
    Array(Py<PyAny>),
    /// A PyTorch tensor, with its count of changes.
    Watched(Py<PyAny>, u64),
}

impl Kept {
    /// Copies the array, unless it is immutable or a change to it would show.
    pub fn of(name: &str, tensor: &Tensor, dtype: gpuvm::DType, role: Role) -> PyResult<Self> {
        let object = tensor.object.clone();
        Ok(match (tensor.library, role) {
            (Library::Jax, _) => Self::Array(object.unbind()),
            // A tensor that was made in inference mode has no count.
            (Library::Torch(_), Role::In | Role::Param)
                if let Ok(version) = version_of(&object) =>
            {
                Self::Watched(object.unbind(), version)
            }
            _ => Self::Array(convert::gather(name, tensor, dtype)?.object.unbind()),
        })
    }
}

fn version_of(tensor: &Bound<PyAny>) -> PyResult<u64> {
    tensor.getattr(intern!(tensor.py(), "_version"))?.extract()
}

/// From `Script.vjp`. Call it with a cotangent for some results, by name, for a `dict` of gradients.
#[pyclass(frozen, module = "gpuvm")]
pub struct Pullback {
    script: Py<Script>,
    by: Vec<String>,
    arguments: Vec<(String, Kept)>,
}

impl Pullback {
    /// `call` is prepared, and has yet to run.
    pub(crate) fn new(
        script: &Bound<Script>,
        call: &Call,
        wrt: Option<&Bound<PyAny>>,
    ) -> PyResult<Self> {
        let names = |wrt: &Bound<PyAny>| match wrt.is_instance_of::<PyString>() {
            true => Ok(vec![wrt.extract()?]),
            false => wrt.try_iter()?.map(|name| name?.extract()).collect::<PyResult<Vec<String>>>(),
        };
        let names =
            wrt.map(names).transpose().map_err(|_| mistake!("`wrt` must be a list of names"))?;
        let names = names.as_ref().map(|names| Vec::from_iter(names.iter().map(String::as_str)));
        let by = script.get().signature.script.differentiable(names.as_deref()).or_raise()?;
        Ok(Self { script: script.clone().unbind(), by, arguments: call.keep_arguments()? })
    }

    fn give_arguments<'a, 'py>(
        &self,
        py: Python<'py>,
        call: &mut Call<'a, 'py>,
        signature: &'a Signature,
    ) -> PyResult<()> {
        for (index, declaration) in signature.declarations.iter().enumerate() {
            let name = &declaration.name;
            match self.arguments.iter().find_map(|(other, kept)| (other == name).then_some(kept)) {
                Some(Kept::Numbers(array)) => call.give_numbers(index, array.clone()),
                Some(Kept::Watched(tensor, version))
                    if version_of(tensor.bind(py))? != *version =>
                {
                    return Err(mistake!("`{name}` has been changed in place since `vjp` read it"));
                }
                Some(Kept::Array(array) | Kept::Watched(array, _)) => {
                    call.give_value(
                        index,
                        name,
                        Value::read(array.bind(py), Some(declaration.dtype))?,
                    )?;
                }
                Some(Kept::Bodies(_)) | None => {}
            }
        }
        Ok(())
    }
}

#[pymethods]
impl Pullback {
    #[pyo3(signature = (results = None, /, **cotangents))]
    fn __call__<'py>(
        &self,
        py: Python<'py>,
        results: Option<&Bound<'py, PyAny>>,
        cotangents: Option<&Bound<'py, PyDict>>,
    ) -> PyResult<Bound<'py, PyDict>> {
        let given = py.get_type::<PyDict>().call(PyTuple::new(py, results)?, cotangents);
        let given = given
            .map_err(|_| mistake!("a pullback takes cotangents by name, or a mapping of them"))?;
        let given = given.cast_into::<PyDict>()?;
        let names: Vec<String> =
            given.keys().extract().map_err(|_| mistake!("a result's name is a string"))?;
        if names.is_empty() {
            return Err(mistake!(
                "give a cotangent for at least one result, as in `pullback(loss=1.0)`"
            ));
        }
        let [by, seeded] =
            [&self.by, &names].map(|all| Vec::from_iter(all.iter().map(String::as_str)));
        let bodies = Vec::from_iter(self.arguments.iter().filter_map(|(_, kept)| match kept {
            Kept::Bodies(bodies) => Some(bodies.clone()),
            _ => None,
        }));
        let script = self.script.get();
        let adjoint =
            compute(py, || script.signature.script.adjoint(&by, &seeded, &bodies)).or_raise()?;
        let signature = Signature::of_adjoint(py, adjoint);

        let mut call = Call::new(py, &signature);
        self.give_arguments(py, &mut call, &signature)?;
        for (name, cotangent) in names.iter().zip(given.values()) {
            call.give_named(&format!("{COTANGENT}{name}"), &cotangent)?;
        }
        let outputs = call.run(script.settings)?;
        let gradients = PyDict::new(py);
        for (name, gradient) in script.finish(&call, &outputs)? {
            gradients.set_item(&name.extract::<&str>()?[GRADIENT.len()..], gradient)?;
        }
        Ok(gradients)
    }

    fn __repr__(&self) -> String {
        format!("<gpuvm.Pullback by {}>", self.by.join(", "))
    }
}
