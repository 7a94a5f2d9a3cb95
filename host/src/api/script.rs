//! A loaded script, and what it declares.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use gpuvm_asm::program::{self, ArrayId, Size};
use gpuvm_asm::{Diagnostic, Program, Verified, assembly, file, link, optimise, script};
use gpuvm_base::number::Number;
use gpuvm_kernel::Op;

use super::adjoint::{Adjoint, Adjoints};
use super::bodies::{BodyOptions, Externs, Source};
use crate::backend::jit;
use crate::device::driver::OLDEST_ARCHITECTURE;
use crate::runtime::{self, Pending, PlanCache, PlanKey, Request};
use crate::{
    Array, Bodies, CompileError, DType, Error, Inputs, Options, Outputs, Primitives, Result,
};

/// A compiled and verified script. Clones share compiled kernels, and may run on any thread.
#[derive(Clone)]
pub struct Script(Arc<Loaded>);

struct Loaded {
    program: Arc<Verified>,
    /// Whether it is left for the optimiser's pass at load time.
    is_raw: bool,
    warnings: Vec<String>,
    plans: PlanCache,
    externs: Externs,
    adjoints: Adjoints,
}

impl Script {
    /// Compiles a script. `name` stands for it in messages. It reads no file, so `use` is an error;
    /// a [`Loader`](crate::Loader) allows that.
    pub fn compile(name: &str, source: &str) -> Result<Self> {
        Self::from_compiler(name, source, script::compile(name, source))
    }

    pub(crate) fn from_compiler(
        name: &str,
        source: &str,
        outcome: Result<script::Compiled, Vec<Diagnostic>>,
    ) -> Result<Self> {
        let script::Compiled { program, warnings } =
            outcome.map_err(|errors| rejection(name, source, &errors))?;
        Self::optimised(name, program, render(name, source, &warnings))
    }

    /// The script for what the compiler has made.
    pub(crate) fn optimised(
        name: &str,
        mut program: Program,
        warnings: Vec<String>,
    ) -> Result<Self> {
        let is_raw = optimise::can_wait(&program);
        if !is_raw {
            optimise::optimise(&mut program);
        }
        Ok(Self::new(verify(name, program)?, is_raw, warnings))
    }

    /// Assembles `.gasm` text. `name` stands for it in messages.
    pub fn assemble(name: &str, source: &str) -> Result<Self> {
        let program =
            assembly::assemble(name, source).map_err(|error| rejection(name, source, &[error]))?;
        Ok(Self::new(program, false, Vec::new()))
    }

    /// Opens the contents of a `.gvm` file. `name` stands for it in messages.
    pub fn from_bytes(name: &str, bytes: &[u8]) -> Result<Self> {
        let program = file::decode(bytes).map_err(|error| Error::refusal(name, error))?;
        Ok(Self::new(verify(name, program)?, false, Vec::new()))
    }

    fn new(program: Verified, is_raw: bool, warnings: Vec<String>) -> Self {
        let externs = Externs::of(&program);
        Self(Arc::new(Loaded {
            program: Arc::new(program),
            is_raw,
            warnings,
            plans: PlanCache::default(),
            externs,
            adjoints: Adjoints::default(),
        }))
    }

    /// The program as it is written out.
    fn stored(&self) -> Cow<'_, Verified> {
        if !self.0.is_raw && self.0.program.imports.is_empty() {
            return Cow::Borrowed(&self.0.program);
        }
        let mut program = Program::clone(&self.0.program);
        if self.0.is_raw {
            optimise::optimise(&mut program);
        }
        link::trim(&mut program);
        Cow::Owned(gpuvm_asm::verify(program).expect("the optimiser keeps a program valid"))
    }

    /// The contents of a `.gvm` file, which holds what it needs of its libraries.
    pub fn to_bytes(&self) -> Vec<u8> {
        file::encode(&self.stored())
    }

    /// `.gasm` text that assembles to the same code.
    pub fn disassemble(&self) -> String {
        assembly::disassemble(&self.stored())
    }

    /// The compiler's warnings, each ready to show.
    pub fn warnings(&self) -> &[String] {
        &self.0.warnings
    }

    /// Compiles bodies for the `extern fn` called `name`: one for a single function, and any
    /// number for a table. Each is a formula or a `{ block }`. An error lists every bad one.
    ///
    /// ```
    /// use gpuvm::{Array, Inputs, Options, Script};
    ///
    /// let script = Script::compile(
    ///     "at_three.gs",
    ///     "extern fn f[m](x: f32) -> f32
    ///      out y: f32[m]
    ///      parallel k in 0..m { y[k] = f[k](3) }",
    /// )?;
    /// let bodies = script.bodies("f", &["x^2", "1 - x"])?;
    /// let outputs = script.run(&Inputs::new().with_bodies("f", &bodies), &Options::default())?;
    /// assert_eq!(outputs.get("y").and_then(Array::as_slice), Some(&[9.0f32, -2.0][..]));
    /// # Ok::<(), gpuvm::Error>(())
    /// ```
    pub fn bodies(&self, name: &str, texts: &[impl AsRef<str>]) -> Result<Bodies> {
        self.bodies_with(name, texts, &BodyOptions::default())
    }

    /// As [`bodies`](Self::bodies), for texts that another tool has printed, or of which some may be
    /// bad.
    ///
    /// ```
    /// use gpuvm::{BodyOptions, Dialect, OnError, Script};
    ///
    /// let script = Script::compile("fit.gs", "extern fn f[m](x: f32[2]) -> f32")?;
    /// let mut options = BodyOptions::default();
    /// (options.dialect, options.on_error) = (Dialect::Gplearn, OnError::Trap);
    /// let bodies = script.bodies_with("f", &["div(X0, X1)", "sqtr(X0)"], &options)?;
    /// assert_eq!(bodies.errors()[&1], "unknown name `sqtr`");
    /// # Ok::<(), gpuvm::Error>(())
    /// ```
    pub fn bodies_with(
        &self,
        name: &str,
        texts: &[impl AsRef<str>],
        options: &BodyOptions,
    ) -> Result<Bodies> {
        self.compile_bodies(name, texts, Source::New(&[]), options)
    }

    /// As [`bodies_with`](Self::bodies_with), for texts that an earlier release has accepted and that
    /// were stored, as in a pickle. Lints that have been added since do not apply to them, and those
    /// that had `errors` keep them.
    #[doc(hidden)]
    pub fn stored_bodies(
        &self,
        name: &str,
        texts: &[impl AsRef<str>],
        options: &BodyOptions,
        errors: &BTreeMap<usize, String>,
    ) -> Result<Bodies> {
        self.compile_bodies(name, texts, Source::Stored(errors), options)
    }

    pub(crate) fn compile_bodies(
        &self,
        name: &str,
        texts: &[impl AsRef<str>],
        source: Source,
        options: &BodyOptions,
    ) -> Result<Bodies> {
        let texts: Vec<&str> = texts.iter().map(AsRef::as_ref).collect();
        self.0.externs.compile(&self.0.program, name, &texts, source, options)
    }

    /// The set that the script declares as `primitives NAME = [...]`.
    pub fn primitives(&self, name: &str) -> Result<Primitives> {
        let sets = &self.0.program.primitive_sets;
        sets.iter().rfind(|set| set.name == name).cloned().map(Primitives).ok_or_else(|| {
            let names: Vec<_> = sets.iter().map(|set| format!("`{}`", set.name)).collect();
            let known = if names.is_empty() { "none".into() } else { names.join(", ") };
            Error::Input(format!(
                "there is no set of primitives called `{name}`; the script has {known}"
            ))
        })
    }

    /// The derivative of the `seeded` results `by` some arguments, with these `bodies`.
    #[doc(hidden)]
    pub fn adjoint(&self, by: &[&str], seeded: &[&str], bodies: &[Bodies]) -> Result<Adjoint> {
        self.0.adjoints.get(&self.0.program, by, seeded, bodies)
    }

    pub(crate) fn program(&self) -> &Arc<Verified> {
        &self.0.program
    }

    /// The script's inputs, params, `extern fn`s and results, in order.
    pub fn declarations(&self) -> Vec<Declaration> {
        let program = &self.0.program;
        let lists: BTreeSet<ArrayId> = program.lists().into_values().flatten().collect();
        let arrays = (0..).map(ArrayId).zip(&program.arrays);
        arrays.filter_map(|(id, array)| Declaration::of(array, lists.contains(&id))).collect()
    }

    /// The sizes of the array `name` as they were declared, such as `3`, `n` or `h - 2`.
    #[doc(hidden)]
    pub fn sizes(&self, name: &str) -> Vec<String> {
        let array = self.0.program.arrays.iter().find(|array| array.name == name);
        array.iter().flat_map(|array| &array.sizes).map(runtime::size_text).collect()
    }

    /// The number of axes of the result `name`, if it is a struct and its bytecode says.
    #[doc(hidden)]
    pub fn rank_of_struct(&self, name: &str) -> Option<usize> {
        self.0.program.structs.iter().find(|it| it.0 == name).map(|it| it.1 as usize)
    }

    /// Whether the value of the param `name` may bear on the size of an array.
    #[doc(hidden)]
    pub fn is_sized_by(&self, name: &str) -> bool {
        let program = &self.0.program;
        let mut prologue = program.functions.last().into_iter().flat_map(|main| main.prologue());
        prologue
            .any(|it| it.op == Op::Load && it.array().is_some_and(|id| program[id].name == name))
    }

    /// Refuses a script whose results may change if its arrays are cut along `size`, and the pieces
    /// are run apart. An `extern fn` is checked only if its `bodies` are given.
    #[doc(hidden)]
    pub fn check_shardable(&self, size: &str, bodies: &[Bodies]) -> Result<()> {
        let program = &self.0.program;
        let chunks = |id| bodies.iter().find_map(|it| it.chunks_for(program, id)).unwrap_or(&[]);
        let refusal = |why| Error::Input(format!("the script cannot be cut along `{size}`: {why}"));
        gpuvm_asm::shard::check(program, size, chunks).map_err(refusal)
    }

    /// The PTX module that the JIT makes of each stage, and then of each library function that is
    /// compiled apart. It needs no GPU, and its layout may change.
    #[doc(hidden)]
    pub fn ptx(&self, options: &Options) -> Vec<String> {
        let key = PlanKey::of(options);
        let plan = &self.0.plans.get(&self.0.program, key).plan;
        let (mut modules, mut objects) = (Vec::new(), BTreeMap::new());
        for stage in &plan.stages {
            let module = jit::emit(plan, stage, OLDEST_ARCHITECTURE);
            objects.extend(module.objects.sources().into_iter().map(|it| (it.name.clone(), it)));
            // What is compiled has no line, so that a stage which has moved is found in the cache.
            modules.push(format!("// The stage at line {}.\n{}", stage.line, module.ptx));
        }
        modules.extend(objects.values().map(|object| object.ptx.clone()));
        modules
    }

    /// Runs the script. Each input must have the declared element type.
    pub fn run(&self, inputs: &Inputs, options: &Options) -> Result<Outputs> {
        run_batch(&[(self, inputs)], options).pop().expect("a result for each script")
    }

    /// As [`run`](Self::run), but returns once all the run's work is queued on [`Options::stream`].
    /// Work that is queued there next sees the results that are on the GPU. Host memory is never
    /// used after it has returned.
    ///
    /// It waits for compiles, and for copies of large arrays from the host. It waits for the run
    /// if that is on the CPU, prints, or has a result that is a list or goes to a
    /// [`View`](crate::View) on the host; `docs/rust.md` has the rarer cases. If the stream is being
    /// captured, the run is recorded into that graph, and one that would wait is an [`Error::Input`].
    ///
    /// ```
    /// use gpuvm::{Array, Inputs, Options, Script};
    ///
    /// let script = Script::compile("sum.gs", "out sum: i32; parallel i in 0..100 { sum += i }")?;
    /// let pending = script.submit(&Inputs::new(), &Options::default())?;
    /// assert_eq!(pending.wait()?.get("sum"), Some(&Array::scalar(4950)));
    /// # Ok::<(), gpuvm::Error>(())
    /// ```
    pub fn submit(&self, inputs: &Inputs, options: &Options) -> Result<Pending> {
        runtime::submit(self.request(inputs), options)
    }

    /// The name and shape of each result that a run would give, or the error that it would give
    /// for its arguments. It runs none of the script, and writes nothing.
    pub fn result_shapes(
        &self,
        inputs: &Inputs,
        options: &Options,
    ) -> Result<Vec<(String, Vec<usize>)>> {
        runtime::result_shapes(self.request(inputs), options)
    }

    fn request<'a>(&'a self, inputs: &'a Inputs) -> Request<'a> {
        Request { program: &self.0.program, plans: &self.0.plans, inputs }
    }
}

/// Runs scripts together, and gives each the result that [`Script::run`] would.
///
/// Their stages share launches on a GPU, and run side by side on the CPU. A script that fails does
/// so alone, and its time limit leaves out the time spent on the others. Printed lines come when
/// the batch ends, script after script.
pub fn run_batch(scripts: &[(&Script, &Inputs)], options: &Options) -> Vec<Result<Outputs>> {
    let requests = scripts.iter().map(|&(script, inputs)| script.request(inputs));
    runtime::run(&requests.collect::<Vec<_>>(), options)
}

pub(crate) fn render(name: &str, source: &str, diagnostics: &[Diagnostic]) -> Vec<String> {
    diagnostics.iter().map(|diagnostic| diagnostic.render(name, source)).collect()
}

pub(crate) fn rejection(name: &str, source: &str, errors: &[Diagnostic]) -> Error {
    let diagnostics = errors.iter().map(|it| crate::Diagnostic::new(it, name, source)).collect();
    Error::Compile(CompileError::new(render(name, source, errors).join("\n\n"), diagnostics))
}

fn verify(name: &str, program: Program) -> Result<Verified> {
    gpuvm_asm::verify(program).map_err(|error| Error::refusal(name, error))
}

/// An input, param, `extern fn` or result of a script. A struct has one for each field, named
/// `name.field`.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Declaration {
    /// The name, without backticks.
    pub name: String,
    /// Which way its data goes.
    pub role: Role,
    /// The type of its elements. It means nothing for an `extern fn`.
    pub dtype: DType,
    /// The size along each axis, where that is fixed. A vector's components are a last axis.
    pub shape: Vec<Option<usize>>,
    /// Whether it is a param that may be left out.
    pub has_default: bool,
    /// Whether it is a list. Its first size is then its capacity.
    pub is_list: bool,
}

impl Declaration {
    /// `numbers` as a value for it, which the caller knows by this `name`. With no `shape`, one number
    /// spreads over a param that is a vector.
    #[doc(hidden)]
    pub fn value_of(&self, name: &str, shape: &[usize], numbers: &[Number]) -> Result<Array> {
        let dtype = &self.dtype;
        let made = match (self.role, &self.shape[..], shape, numbers) {
            (Role::Param, &[Some(size @ 2..=4)], [], &[number]) => {
                Array::from_numbers(*dtype, &[size], &[number; 4][..size])
            }
            _ => Array::from_numbers(*dtype, shape, numbers),
        };
        made.map_err(|it| Error::Input(format!("`{name}` must be {dtype}, which cannot hold {it}")))
    }
}

/// The keyword of a [`Declaration`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Role {
    /// `in`
    In,
    /// `out`
    Out,
    /// `inout`
    InOut,
    /// `param`
    Param,
    /// `extern fn`. A table has one axis, and a single function none.
    Extern,
}

impl Declaration {
    fn of(array: &program::Array, is_list: bool) -> Option<Self> {
        let role = match array.role {
            program::Role::In => Role::In,
            program::Role::Out => Role::Out,
            program::Role::InOut => Role::InOut,
            program::Role::Param => Role::Param,
            program::Role::Table => Role::Extern,
            _ => return None,
        };
        let fixed = |size: &Size| size.fixed().map(|size| size as usize);
        Some(Self {
            name: array.name.clone(),
            role,
            dtype: DType::of(array.element),
            shape: array.sizes.iter().map(fixed).collect(),
            has_default: array.values.is_some(),
            is_list,
        })
    }
}
