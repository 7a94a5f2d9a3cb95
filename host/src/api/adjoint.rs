//! The script that gives another's gradients, and how it is run.

use std::sync::{Arc, Mutex, OnceLock};

use gpuvm_asm::Verified;
use gpuvm_asm::cache::get_or_compute;
use gpuvm_asm::gradient::Refused;
use gpuvm_asm::gradient::script::{self, CHECKPOINT_BYTES, Request};
use gpuvm_asm::program::{ArrayId, ExternId, Function, Role};

use crate::runtime::tables;
use crate::sys::fork::PerProcess;
use crate::sys::lock;
use crate::{
    Array, Bodies, CompileError, Declaration, Diagnostic, Error, Inputs, Options, Outputs, Result,
    Script,
};

pub use script::{COTANGENT, GRADIENT};

/// What the checkpoints of top-level loops may take, in a run with no memory budget.
const DEFAULT_CHECKPOINT_BYTES: f32 = (4u64 << 30) as f32;
/// How many adjoints of one script are kept.
const KEPT: usize = 8;

/// The derivative of a script, for one choice of arguments, results and bodies. It takes the script's
/// arguments and a [`COTANGENT`] for each of those results, and gives each [`GRADIENT`].
#[derive(Clone)]
pub struct Adjoint(Arc<Shared>);

struct Shared {
    original: Arc<Verified>,
    request: Request,
    bodies: Vec<Bodies>,
    fast: Variant,
    /// A slower one, which needs less memory.
    frugal: OnceLock<Result<Variant>>,
}

struct Variant {
    script: Script,
    /// As in [`script::Derived`].
    measures: Vec<[String; 2]>,
    needs_exact_maths: bool,
    /// What the last run has measured, which is likely to serve for the next.
    sizes: PerProcess<Mutex<Vec<i32>>>,
}

/// The adjoints of one script, the last used first.
#[derive(Default)]
pub(super) struct Adjoints(PerProcess<Mutex<Vec<Adjoint>>>);

impl Adjoints {
    pub fn get(
        &self,
        program: &Arc<Verified>,
        by: &[&str],
        seeded: &[&str],
        bodies: &[Bodies],
    ) -> Result<Adjoint> {
        let by = floats(program, by, "input or param", |role| role.is_argument())?;
        let seeded = floats(program, seeded, "result", Role::is_result)?;
        let request = Request { by, seeded, may_spill: true };
        let is_wanted = |it: &Adjoint| {
            it.0.request == request
                && it.0.bodies.iter().map(Bodies::id).eq(bodies.iter().map(Bodies::id))
        };
        let known = lock(self.0.get()).extract_if(.., |it| is_wanted(it)).next();
        let adjoint = match known {
            Some(known) => known,
            None => {
                let (fast, frugal) = (Variant::new(program, &request, bodies)?, OnceLock::new());
                Adjoint(Arc::new(Shared {
                    original: program.clone(),
                    request,
                    bodies: bodies.into(),
                    fast,
                    frugal,
                }))
            }
        };
        let mut all = lock(self.0.get());
        all.insert(0, adjoint.clone());
        all.truncate(KEPT);
        Ok(adjoint)
    }
}

/// The arrays of floats that `names` stand for, in order. A struct's name stands for its fields.
pub(super) fn floats(
    program: &Verified,
    names: &[&str],
    kind: &str,
    suits: fn(Role) -> bool,
) -> Result<Vec<ArrayId>> {
    let arrays = (0..).map(ArrayId).zip(&program.arrays);
    let floats =
        arrays.filter(|(_, array)| suits(array.role) && array.element.value_type().is_float());
    let names_it = |name: &str, full: &str| {
        full.strip_prefix(name).is_some_and(|it| it.is_empty() || it.starts_with('.'))
    };
    if let Some(name) =
        names.iter().find(|name| floats.clone().all(|(_, it)| !names_it(name, &it.name)))
    {
        let known = Vec::from_iter(floats.map(|(_, array)| format!("`{}`", array.name)));
        let known = if known.is_empty() { "none".into() } else { known.join(", ") };
        return Err(Error::Input(format!(
            "the script has no float {kind} `{name}`; it has {known}"
        )));
    }
    Ok(floats
        .filter(|(_, it)| names.iter().any(|name| names_it(name, &it.name)))
        .map(|(id, _)| id)
        .collect())
}

impl Adjoint {
    /// A script with the same arguments and results, and some more that [`run`](Self::run) sees to.
    pub fn script(&self) -> &Script {
        &self.0.fast.script
    }

    /// The arguments and results that are left to the caller.
    pub fn declarations(&self) -> Vec<Declaration> {
        let mut declarations = self.script().declarations();
        let own = self.0.fast.measures.as_flattened();
        declarations.retain(|it| it.name != CHECKPOINT_BYTES && !own.contains(&it.name));
        declarations
    }

    /// The script must have succeeded on the same arguments, since this checks nothing again.
    pub fn run(&self, inputs: &Inputs, options: &Options) -> Result<Outputs> {
        let Shared { original, request, bodies, fast, frugal } = &*self.0;
        if options.fuel.is_some() && original.functions.iter().any(Function::has_try) {
            let why =
                "a `try` would catch other calls in the gradient, which uses other amounts of fuel";
            return Err(Error::Input(format!(
                "{why}; write `try(fuel = …)`, and give the run none"
            )));
        }
        let mut bytes =
            options.memory.map_or(DEFAULT_CHECKPOINT_BYTES, |budget| budget as f32 / 2.0);
        let mut outcome = fast.run(inputs, options, bytes);
        // Memory is traded for time: first the checkpoints, then the spills.
        for (is_frugal, share) in [(false, 0.25), (true, 1.0), (true, 0.25), (true, 0.0)] {
            if !outcome.as_ref().is_err_and(Error::is_for_lack_of_memory) {
                break;
            }
            let request = Request { may_spill: false, ..request.clone() };
            let variant = match is_frugal {
                true => get_or_compute(frugal, || Variant::new(original, &request, bodies))
                    .as_ref()
                    .map_err(Error::clone)?,
                false => fast,
            };
            bytes *= share;
            outcome = variant.run(inputs, options, bytes);
        }
        outcome
    }
}

impl Variant {
    fn new(program: &Arc<Verified>, request: &Request, bodies: &[Bodies]) -> Result<Self> {
        let of_table = |table: ArrayId| bodies.iter().find(|it| it.is_for(program, table));
        if let Some((_, name)) = tables(program).find(|&(table, _)| of_table(table).is_none()) {
            return Err(Error::Input(format!("the extern fn `{name}` is not given")));
        }
        let chunks = |id: ExternId| {
            let chunks =
                bodies.iter().find_map(|it| it.chunks_for(program, id)).unwrap_or_default();
            chunks.iter().map(|chunk| chunk.unpack()).collect()
        };
        let derived = script::differentiate(program, request, chunks, |it| {
            of_table(it).map_or(0, Bodies::len)
        });
        let script::Derived { program: derived, measures, needs_exact_maths } =
            derived.map_err(|(file, refused)| refusal(file, refused))?;
        let script = Script::optimised(&program.source_name, derived, Vec::new())?;
        Ok(Self { script, measures, needs_exact_maths, sizes: PerProcess::new() })
    }

    /// Runs until its logs and checkpoints have the sizes that it asks for.
    fn run(&self, inputs: &Inputs, options: &Options, checkpoint_bytes: f32) -> Result<Outputs> {
        let mut options = options.clone();
        // The script has ended within its fuel, and so will its derivative, which needs more.
        (options.fuel, options.fast_math) = (None, options.fast_math && !self.needs_exact_maths);
        // A `try` is run again whole, with its prints.
        options.print = Some(Arc::new(|_| {}));
        let mut sizes = std::mem::take(&mut *lock(self.sizes.get()));
        sizes.resize(self.measures.len(), 0);
        loop {
            let params = Vec::from_iter(sizes.iter().map(|&size| Array::scalar(size)));
            let bytes = Array::scalar(checkpoint_bytes);
            let names = self.measures.iter().map(|[param, _]| param);
            let all =
                names.zip(&params).fold(inputs.clone(), |all, (name, param)| all.with(name, param));
            let mut outputs = self.script.run(&all.with(CHECKPOINT_BYTES, &bytes), &options)?;
            let is_measure =
                |(name, _): &mut (String, Array)| self.measures.iter().any(|it| it[1] == *name);
            let measured = Vec::from_iter(outputs.arrays.extract_if(.., is_measure));
            let needed = Vec::from_iter(self.measures.iter().map(|[_, result]| {
                let array = measured.iter().find(|(name, _)| name == result);
                array.and_then(|(_, array)| array.as_slice::<i32>()).map_or(0, |size| size[0])
            }));
            if needed.iter().zip(&sizes).all(|(needed, given)| needed <= given) {
                *lock(self.sizes.get()) = needed;
                return Ok(outputs);
            }
            sizes = needed;
        }
    }
}

/// The script's text is gone, so the error has a line and no excerpt.
fn refusal(file: String, Refused { line, message, help }: Refused) -> Error {
    let report = format!("error: {file}:{line}: {message}\n  = help: {help}");
    let found = gpuvm_asm::Diagnostic::error(0..0, message).with_help(help);
    let diagnostic = Diagnostic { line: line as usize, ..Diagnostic::new(&found, &file, "") };
    Error::Compile(CompileError::new(report, vec![diagnostic]))
}
