//! `gpuvm.eval`.
//!
//! A formula's first runs are as the body of a [`Shell`], if it can be, since that is the quickest
//! to make. One that keeps coming is compiled whole and kept, so that it can be promoted.

use std::cell::LazyCell;
use std::collections::BTreeSet;
use std::num::NonZero;
use std::sync::{Arc, LazyLock, Mutex};
use std::time::{Duration, Instant};

use gpuvm::internal::{Formula, Number, Operand, Shell, Variant};
use gpuvm::{DType, Tier};
use lru::LruCache;
use pyo3::prelude::*;
use pyo3::types::PyDict;
use smallvec::SmallVec;

use crate::call::Call;
use crate::error::{self, OrRaise, UnknownName, blame};
use crate::library::Value;
use crate::settings::{Settings, lock};
use crate::signature::Signature;

const KEPT_FORMULAS: NonZero<usize> = NonZero::new(256).unwrap();
/// The most shells, and the most variants of one formula.
const KEPT_KINDS: usize = 64;
/// By this time, making a formula's body anew for each run has cost as much as compiling it whole.
const TIME_AS_A_BODY: Duration = Duration::from_micros(500);

/// Compiled code, the most recently used first.
type Kinds<T> = Vec<Arc<(T, Signature)>>;
type Few<T> = SmallVec<[T; 8]>;
type Values<'a, 'py> = Vec<(&'a str, Value<'py>)>;

/// What is kept of a formula that has been met.
#[derive(Default)]
struct Kept {
    as_a_body: Duration,
    names: Option<Arc<Names>>,
    variants: Kinds<Variant>,
}

/// Both are sorted, so that the order of operands does not depend on the formula.
struct Names {
    /// All that it might read.
    candidates: Vec<String>,
    /// What it did read, when it was last parsed.
    needs: Vec<String>,
}

static SHELLS: Mutex<Kinds<Shell>> = Mutex::new(Vec::new());
static FORMULAS: LazyLock<Mutex<LruCache<String, Kept>>> =
    LazyLock::new(|| Mutex::new(LruCache::new(KEPT_FORMULAS)));

/// Evaluates a formula whose free names are in `operands`, a mapping or a data frame.
///
/// Arrays broadcast as in NumPy. The options are those of `compile`.
#[pyfunction(name = "eval")]
#[pyo3(signature = (formula, operands = None, **options))]
pub fn evaluate<'py>(
    py: Python<'py>,
    formula: &str,
    operands: Option<&Bound<'py, PyAny>>,
    options: Option<&Bound<PyDict>>,
) -> PyResult<Bound<'py, PyAny>> {
    let settings = Settings::read(options)?.resolved()?;
    let table = operands.cloned().unwrap_or_else(|| PyDict::new(py).into_any());
    let kept = lock(&FORMULAS).get(formula).map(|kept| (kept.as_a_body, kept.names.clone()));
    let ((as_a_body, names), start) = (kept.unwrap_or_default(), Instant::now());
    if names.is_none()
        && as_a_body < TIME_AS_A_BODY
        && settings.tier != Some(Tier::Jit)
        && let Some(result) = as_body(formula, &table, settings)?
    {
        lock(&FORMULAS).get_or_insert_mut_ref(formula, Kept::default).as_a_body += start.elapsed();
        return Ok(result);
    }
    as_script(formula, names, &table, settings)
}

/// `None` if no shell will do, or the formula has a mistake.
fn as_body<'py>(
    text: &str,
    table: &Bound<'py, PyAny>,
    settings: Settings,
) -> PyResult<Option<Bound<'py, PyAny>>> {
    let Some(names) = Shell::names(text) else { return Ok(None) };
    let values = read(look_up(table, &names)?)?;
    let Some(shell) = shell(table.py(), &describe(&values)) else { return Ok(None) };
    let Some(body) = shell.0.body(text) else { return Ok(None) };
    let mut call = Call::new(table.py(), &shell.1);
    call.give_bodies(values.len(), body);
    run(call, values, settings).map(Some)
}

fn as_script<'py>(
    text: &str,
    kept: Option<Arc<Names>>,
    table: &Bound<'py, PyAny>,
    settings: Settings,
) -> PyResult<Bound<'py, PyAny>> {
    let py = table.py();
    let parsed = LazyCell::new(|| Formula::parse(text));
    let formula = || parsed.as_ref().map_err(Clone::clone).or_raise();
    let candidates: Few<&str> = match &kept {
        Some(names) => names.candidates.iter().map(String::as_str).collect(),
        None => formula()?.candidates().collect::<BTreeSet<_>>().into_iter().collect(),
    };
    let mut found = look_up(table, &candidates)?;
    if !kept.as_ref().is_some_and(|names| found.iter().map(|it| it.0).eq(&names.needs)) {
        keep_needed(formula()?, table, &mut found)?;
        let candidates = candidates.iter().map(|&name| name.into()).collect();
        let names = Names { candidates, needs: found.iter().map(|it| it.0.into()).collect() };
        lock(&FORMULAS).get_or_insert_mut_ref(text, Kept::default).names = Some(Arc::new(names));
    }

    let values = read(found)?;
    let operands = describe(&values);
    let fits = |variant: &Variant| variant.fits(&operands);
    let known = lock(&FORMULAS).get_mut(text).and_then(|kept| find(&mut kept.variants, fits));
    let variant = known.map_or_else(|| compile(py, text, formula()?, &operands), Ok)?;
    variant.0.check_shapes(&operands).or_raise()?;
    drop(operands);
    run(Call::new(py, &variant.1), values, settings)
}

fn run<'a, 'py>(
    mut call: Call<'a, 'py>,
    values: Values<'a, 'py>,
    settings: Settings,
) -> PyResult<Bound<'py, PyAny>> {
    for (index, (name, value)) in values.into_iter().enumerate() {
        call.give_value(index, name, value)?;
    }
    call.run(settings)?;
    call.last_result()
}

/// Those of the names on offer that a formula reads, and whether it reads each element by element.
#[pyfunction]
pub fn needs(formula: &str, offered: Vec<String>) -> PyResult<Vec<(String, bool)>> {
    let formula = Formula::parse(formula).or_raise()?;
    let offered: Vec<&str> = offered.iter().map(String::as_str).collect();
    let needs = formula.needs(&offered).map_err(|it| UnknownName::new_err(it.to_string()))?;
    Ok(needs.into_iter().map(|need| (need.name.into(), need.is_elementwise)).collect())
}

/// Those of `names` that `table` has.
fn look_up<'a, 'py>(
    table: &Bound<'py, PyAny>,
    names: &[&'a str],
) -> PyResult<Few<(&'a str, Bound<'py, PyAny>)>> {
    let columns = match table.cast_exact::<PyDict>() {
        Ok(dict) => dict.clone(),
        Err(_) => {
            imported!(table.py(), "gpuvm._arrays", "columns").call1((table, names))?.cast_into()?
        }
    };
    let mut found = Few::new();
    for &name in names {
        found.extend(columns.get_item(name)?.map(|value| (name, value)));
    }
    Ok(found)
}

/// Drops what has been `found` but is not read, and refuses a formula that needs more.
fn keep_needed(
    formula: &Formula,
    table: &Bound<PyAny>,
    found: &mut Few<(&str, Bound<PyAny>)>,
) -> PyResult<()> {
    let offered: Vec<&str> = found.iter().map(|it| it.0).collect();
    let needs = formula.needs(&offered).or_else(|error| {
        // With every name, the error can suggest one.
        let all = imported!(table.py(), "gpuvm._arrays", "names").call1((table,))?;
        let all: Vec<String> = all.extract()?;
        let better = formula.needs(&all.iter().map(String::as_str).collect::<Vec<_>>()).err();
        Err(UnknownName::new_err(better.unwrap_or(error).to_string()))
    })?;
    found.retain(|it| needs.iter().any(|need| need.name == it.0));
    Ok(())
}

fn read<'a, 'py>(found: Few<(&'a str, Bound<'py, PyAny>)>) -> PyResult<Values<'a, 'py>> {
    let mut values = Vec::with_capacity(found.len());
    for (name, value) in found {
        values.push((name, Value::read(&value).map_err(|it| blame(value.py(), name, it))?));
    }
    Ok(values)
}

fn describe<'a>(values: &'a Values) -> Few<Operand<'a>> {
    let describe = |&(name, ref value): &'a (&str, Value)| {
        let (dtype, shape): (_, &[usize]) = match *value {
            Value::Tensor(ref tensor) => (tensor.layout.element.dtype(), &tensor.layout.shape),
            Value::Number(Number::Bool(_)) => (DType::Bool, &[]),
            Value::Number(Number::Integer(large)) if large > i64::MAX.into() => (DType::U64, &[]),
            Value::Number(Number::Integer(_)) => (DType::I64, &[]),
            Value::Number(_) => (DType::F64, &[]),
        };
        Operand { name, dtype, shape }
    };
    values.iter().map(describe).collect()
}

fn shell(py: Python, operands: &[Operand]) -> Option<Arc<(Shell, Signature)>> {
    if !Shell::suits(operands) {
        return None;
    }
    let known = find(&mut lock(&SHELLS), |shell| shell.fits(operands));
    known.or_else(|| {
        let shell = Shell::new(operands)?;
        let signature = Signature::new(py, shell.script.clone());
        Some(keep(&mut lock(&SHELLS), (shell, signature)))
    })
}

fn compile(
    py: Python,
    text: &str,
    formula: &Formula,
    operands: &[Operand],
) -> PyResult<Arc<(Variant, Signature)>> {
    let variant = py.detach(|| formula.compile(operands)).or_raise()?;
    error::warn(py, &variant.script)?;
    let signature = Signature::new(py, variant.script.clone());
    let mut formulas = lock(&FORMULAS);
    Ok(keep(
        &mut formulas.get_or_insert_mut_ref(text, Kept::default).variants,
        (variant, signature),
    ))
}

fn find<T>(kinds: &mut Kinds<T>, fits: impl Fn(&T) -> bool) -> Option<Arc<(T, Signature)>> {
    let position = kinds.iter().position(|kind| fits(&kind.0))?;
    kinds[..=position].rotate_right(1);
    Some(kinds[0].clone())
}

fn keep<T>(kinds: &mut Kinds<T>, kind: (T, Signature)) -> Arc<(T, Signature)> {
    kinds.truncate(KEPT_KINDS - 1);
    kinds.insert(0, Arc::new(kind));
    kinds[0].clone()
}
