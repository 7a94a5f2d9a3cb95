//! `gpuvm.eval`: finds a formula's operands in a table, and runs what the [`Evaluator`] prepares.

use std::iter::zip;

use gpuvm::Tier;
use gpuvm::internal::{
    Context, Evaluator, Formula, Need, Notation, Operand, Split, Typing, Variant,
    with_default_float_mode,
};
use pyo3::prelude::*;
use pyo3::types::PyDict;
use smallvec::SmallVec;

use crate::call::Call;
use crate::error::{self, OrRaise, UnknownName, blame, diagnosed};
use crate::layout::Element;
use crate::library::Value;
use crate::notation;
use crate::pending::Pending;
use crate::settings::{Settings, compute};
use crate::signature::Signature;

static EVALUATOR: Evaluator<Signature> = Evaluator::new();

type Few<T> = SmallVec<[T; 8]>;

/// Evaluates a formula whose free names are in `operands`, a mapping or a data frame.
///
/// Arrays broadcast as in NumPy. `dialect` says which tool printed the formula, `inputs` names the
/// columns of an operand of two axes, and `definitions` is the source of functions that it may call.
/// The other options are those of `compile`.
#[pyfunction(name = "eval")]
#[pyo3(signature = (formula, operands = None, **options))]
pub fn evaluate<'py>(
    py: Python<'py>,
    formula: &str,
    operands: Option<&Bound<'py, PyAny>>,
    options: Option<&Bound<PyDict>>,
) -> PyResult<Bound<'py, PyAny>> {
    with_call(py, formula, operands, options, |call, settings| {
        call.run(settings)?;
        call.last_result()
    })
}

/// As `eval`, but queues the run as `Script.submit` does. Its one result is called `result`.
#[pyfunction]
#[pyo3(signature = (formula, operands = None, **options))]
pub fn submit<'py>(
    py: Python<'py>,
    formula: &str,
    operands: Option<&Bound<'py, PyAny>>,
    options: Option<&Bound<PyDict>>,
) -> PyResult<Pending> {
    with_call(py, formula, operands, options, |call, settings| {
        Ok(Pending::submit(py, call, settings)?.0)
    })
}

/// Compiles a formula, and gives `run` its call, which has all its arguments.
fn with_call<'py, T>(
    py: Python<'py>,
    formula: &str,
    operands: Option<&Bound<'py, PyAny>>,
    options: Option<&Bound<PyDict>>,
    run: impl FnOnce(&mut Call<'_, 'py>, Settings) -> PyResult<T>,
) -> PyResult<T> {
    let operands = operands.cloned().unwrap_or_else(|| PyDict::new(py).into_any());
    let (table, context) = take_context(operands, options)?;
    let settings = Settings::read(options)?.resolved()?;
    let formula = formula_in(formula, &context)?;
    let (needs, values) = read_operands(&formula, &table)?;
    let operands: Few<Operand> = zip(&needs, &values).map(describe).collect();
    formula.check_columns(&operands).or_raise()?;
    let prepared = match formula.cached(&operands) {
        Some(prepared) => prepared,
        None => {
            let tier = settings.tier.unwrap_or_default();
            compute(py, || formula.prepare(&operands, &needs, tier)).or_raise()?
        }
    };
    let variant = &*prepared.variant;
    check_labels(py, variant, &needs, &values)?;
    variant.check_shapes(&operands).or_raise()?;
    drop(operands);

    if variant.attachment.get().is_none() {
        error::warn(py, variant.script.warnings())?;
    }
    let signature = variant.attachment.get_or_init(|| Signature::new(py, variant.script.clone()));
    let mut call = Call::new(py, signature);
    if let Some(bodies) = prepared.bodies() {
        call.give_bodies(values.len(), bodies.clone());
    }
    for (index, (need, value)) in zip(&needs, values).enumerate() {
        call.give_value(index, need.name, value)?;
    }
    run(&mut call, settings)
}

/// For [`evaluate`]'s own arguments: the operands as a table, the name of their matrix, what the
/// formula needs of them, and whether it may have reductions. Each need has a bit for every axis
/// that it indexes, or `None` if it indexes them in several ways.
#[pyfunction]
#[pyo3(signature = (formula, operands, **options))]
#[allow(clippy::type_complexity)]
pub fn needs<'py>(
    formula: &str,
    operands: Bound<'py, PyAny>,
    options: Option<&Bound<PyDict>>,
) -> PyResult<(Bound<'py, PyAny>, Option<String>, Vec<(String, Option<u64>)>, bool)> {
    let (table, context) = take_context(operands, options)?;
    let formula = formula_in(formula, &context)?;
    let may_reduce = formula.may_reduce().or_raise()?;
    let offered = names(&table)?;
    let offered: Vec<&str> = offered.iter().map(String::as_str).collect();
    let needs = formula.needs(&offered).map_err(|it| diagnosed::<UnknownName>(&it))?;
    let needs = needs.into_iter().map(|need| (need.name.into(), need.indexed_axes)).collect();
    Ok((table, context.matrix.clone(), needs, may_reduce))
}

/// A reduction that has been taken out of a formula. See [`gpuvm::internal::Step`].
#[pyclass(frozen, get_all, module = "gpuvm._native")]
pub struct Step {
    name: String,
    argument: String,
    axes: Vec<usize>,
    keeps_axes: bool,
    /// The formula for its result, from `elements`.
    whole: String,
    /// For each of the `axes`, the formulas for the subtotals of `elements` along it.
    subtotals: Vec<Vec<String>>,
    /// The formula for its result, from `subtotals`, `estimates` and `count`.
    total: String,
}

/// The reductions of a formula, the rest of it, and the dimension of each axis of each operand.
/// Only the types and ranks of the `operands` matter.
#[pyfunction]
#[pyo3(signature = (formula, operands, **options))]
#[allow(clippy::type_complexity)]
pub fn split(
    formula: &str,
    operands: Bound<PyAny>,
    options: Option<&Bound<PyDict>>,
) -> PyResult<(Vec<Step>, String, Vec<(String, usize, usize)>)> {
    let (table, context) = take_context(operands, options)?;
    let formula = formula_in(formula, &context)?;
    let (needs, values) = read_operands(&formula, &table)?;
    let operands: Few<Operand> = zip(&needs, &values).map(describe).collect();
    let prepared = compute(table.py(), || formula.prepare(&operands, &needs, Tier::Jit));
    let variant = prepared.or_raise()?.variant;
    let Split { steps, rest } = formula.split(variant.axes.reductions.iter());
    let step = |step: gpuvm::internal::Step| Step {
        whole: step.whole(gpuvm::internal::Step::ELEMENTS),
        subtotals: step.reduction.axes.iter().map(|&axis| step.subtotals(&[axis])).collect(),
        total: step.total(),
        name: step.name,
        argument: step.argument,
        axes: step.reduction.axes,
        keeps_axes: step.reduction.keeps_axes,
    };
    let alignments = variant.axes.alignments.iter();
    let alignments = alignments.map(|it| (needs[it.input].name.into(), it.axis, it.dimension));
    Ok((steps.into_iter().map(step).collect(), rest, alignments.collect()))
}

/// The `operands` as a table, and the formula's context, whose keywords it removes from `options`.
fn take_context<'py>(
    operands: Bound<'py, PyAny>,
    options: Option<&Bound<PyDict>>,
) -> PyResult<(Bound<'py, PyAny>, Context)> {
    let py = operands.py();
    let take = |keyword| -> PyResult<_> {
        let Some(options) = options else { return Ok(None) };
        let Some(value) = options.get_item(keyword)? else { return Ok(None) };
        options.del_item(keyword).map(|()| Some(value))
    };
    let given = |keyword| take(keyword).map(|value| value.filter(|it| !it.is_none()));
    let dialect = notation::dialect(given(intern!(py, "dialect"))?.as_ref())?;
    let inputs = notation::inputs(given(intern!(py, "inputs"))?.as_ref())?;
    let notation = Notation::new(dialect, &inputs).map_err(|why| mistake!("{why}"))?;
    let definitions = given(intern!(py, "definitions"))?;
    let definitions = definitions.map(|it| notation::text("definitions", &it)).transpose()?;
    // Dask finds the matrix once, among all the operands, and passes its name with each block.
    let (table, matrix) = match take(intern!(py, "_matrix"))? {
        Some(matrix) => (operands, matrix.extract()?),
        None if notation.is_standard() && operands.is_exact_instance_of::<PyDict>() => {
            (operands, None)
        }
        None => imported!(py, "gpuvm._tables", "with_matrix")
            .call1((operands, !notation.is_standard()))?
            .extract()?,
    };
    Ok((table, Context { notation, matrix, definitions: definitions.unwrap_or_default() }))
}

fn formula_in<'a>(source: &'a str, context: &'a Context) -> PyResult<Formula<'a, Signature>> {
    with_default_float_mode(|| EVALUATOR.formula_in(source, context)).or_raise()
}

fn names(table: &Bound<PyAny>) -> PyResult<Vec<String>> {
    imported!(table.py(), "gpuvm._tables", "names").call1((table,))?.extract()
}

/// What `formula` reads of `table`, and the value of each.
fn read_operands<'a, 'py>(
    formula: &'a Formula<Signature>,
    table: &Bound<'py, PyAny>,
) -> PyResult<(Vec<Need<'a>>, Vec<Value<'py>>)> {
    let py = table.py();
    let mut offered: Few<&str> = formula.candidates().collect();
    offered.sort_unstable();
    offered.dedup();
    let columns = match table.cast_exact::<PyDict>() {
        Ok(dict) => dict.clone(),
        Err(_) => {
            imported!(py, "gpuvm._tables", "columns").call1((table, &offered[..]))?.cast_into()?
        }
    };
    let mut found = Few::new();
    for name in std::mem::take(&mut offered) {
        if let Some(value) = columns.get_item(name)? {
            offered.push(name);
            found.push(value);
        }
    }
    let needs = formula.needs(&offered).or_else(|error| {
        formula.check_syntax().or_raise()?;
        // With every name, the error can suggest one.
        let all = names(table)?;
        let better = formula.needs(&all.iter().map(String::as_str).collect::<Vec<_>>()).err();
        Err(diagnosed::<UnknownName>(&better.unwrap_or(error)))
    })?;
    let mut values = Vec::with_capacity(needs.len());
    for Need { name, .. } in &needs {
        let value = &found[offered.binary_search(name).expect("it needs only what is offered")];
        values.push(Value::read(value, None).map_err(|cause| blame(py, name, cause))?);
    }
    Ok((needs, values))
}

fn describe<'a>((need, value): (&Need<'a>, &'a Value)) -> Operand<'a> {
    let (element, typing, shape): (_, _, &[usize]) = match *value {
        Value::Tensor(ref tensor) => (tensor.layout.element, Typing::Strong, &tensor.layout.shape),
        Value::Number(_, Some(element)) => (element, Typing::Strong, &[]),
        Value::Number(number, None) => (Element::of_number(number), Typing::Weak, &[]),
    };
    let typing = match element {
        Element::Native(_) => typing,
        Element::F16 => Typing::Float16,
        Element::Bf16 => Typing::Bfloat16,
    };
    Operand { name: need.name, dtype: element.dtype(), typing, shape }
}

/// Refuses pandas and xarray operands whose labels differ along axes that are paired.
fn check_labels(
    py: Python,
    variant: &Variant<Signature>,
    needs: &[Need],
    values: &[Value],
) -> PyResult<()> {
    if values.iter().all(|value| value.labels().is_none()) {
        return Ok(());
    }
    let mut labelled = Vec::new();
    for (input, (need, value)) in zip(needs, values).enumerate() {
        let Some(labels) = value.labels() else { continue };
        let first = variant.axes.alignments.partition_point(|it| it.input < input);
        let own = variant.axes.alignments[first..].iter().take_while(|it| it.input == input);
        let axes: Vec<_> = own.map(|it| (it.axis, it.dimension)).collect();
        labelled.push((need.name, labels, axes, need.is_elementwise));
    }
    imported!(py, "gpuvm._labels", "check_formula").call1((labelled,)).map(drop)
}
