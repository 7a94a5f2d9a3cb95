//! A loaded script, and what goes in and comes out of it.

use std::borrow::Cow;
use std::sync::{Arc, OnceLock};

use gpuvm_asm::program::{self, ExternId, Size};
use gpuvm_asm::script::bodies::Target;
use gpuvm_asm::{Diagnostic, Program, Verified, assembly, file, optimise, script};

use crate::device_array::DeviceArray;
use crate::gpu::driver::OLDEST_ARCHITECTURE;
use crate::gpu::jit;
use crate::runtime::{self, Key, Preparations, Request};
use crate::{Array, Bodies, DType, Error, Options, Result, Stats};

/// A compiled and verified script. Clones share compiled kernels, and may run on any thread.
#[derive(Clone)]
pub struct Script(Arc<Loaded>);

struct Loaded {
    program: Verified,
    /// Whether it is left for the optimiser's pass at load time.
    is_raw: bool,
    warnings: Vec<String>,
    preparations: Preparations,
    /// For each extern, once it has been given bodies.
    targets: Vec<OnceLock<Target>>,
}

impl Script {
    /// Compiles a script. `name` stands for it in messages.
    pub fn compile(name: &str, source: &str) -> Result<Self> {
        let script::Compiled { program, warnings } =
            script::compile(name, source).map_err(|errors| rejection(name, source, &errors))?;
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
        let program = assembly::assemble(name, source)
            .map_err(|error| Error::Compile(error.render(name, source)))?;
        Ok(Self::new(program, false, Vec::new()))
    }

    /// Opens the contents of a `.gvm` file. `name` stands for it in messages.
    pub fn from_bytes(name: &str, bytes: &[u8]) -> Result<Self> {
        let program = file::decode(bytes).map_err(|error| refusal(name, error))?;
        Ok(Self::new(verify(name, program)?, false, Vec::new()))
    }

    fn new(program: Verified, is_raw: bool, warnings: Vec<String>) -> Self {
        let targets = program.externs.iter().map(|_| OnceLock::new()).collect();
        Self(Arc::new(Loaded {
            program,
            is_raw,
            warnings,
            preparations: Preparations::default(),
            targets,
        }))
    }

    /// The program as it is written out.
    fn stored(&self) -> Cow<'_, Verified> {
        if !self.0.is_raw {
            return Cow::Borrowed(&self.0.program);
        }
        let mut program = Program::clone(&self.0.program);
        optimise::optimise(&mut program);
        Cow::Owned(gpuvm_asm::verify(program).expect("the optimiser keeps a program valid"))
    }

    /// The contents of a `.gvm` file.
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
        Bodies::compile(self, name, &texts.iter().map(AsRef::as_ref).collect::<Vec<_>>(), &[])
    }

    pub(crate) fn target(&self, id: ExternId) -> &Target {
        self.0.targets[id.0 as usize].get_or_init(|| Target::new(&self.0.program, id))
    }

    pub(crate) fn program(&self) -> &Verified {
        &self.0.program
    }

    /// The script's inputs, params, `extern fn`s and results, in order.
    pub fn declarations(&self) -> Vec<Declaration> {
        self.0.program.arrays.iter().filter_map(Declaration::of).collect()
    }

    /// The PTX module that the JIT makes of each stage. It needs no GPU, and its layout may change.
    pub fn ptx(&self, options: &Options) -> Vec<String> {
        let key = Key::of(options);
        let plan = &self.0.preparations.get(&self.0.program, key).plan;
        let target = jit::Target {
            architecture: OLDEST_ARCHITECTURE,
            is_interruptible: key.is_interruptible,
        };
        plan.stages.iter().map(|stage| jit::emit(plan, stage, target).ptx).collect()
    }

    /// Runs the script. Each input must have the declared element type.
    pub fn run(&self, inputs: &Inputs, options: &Options) -> Result<Outputs> {
        run_batch(&[(self, inputs)], options).pop().expect("a result for each script")
    }
}

/// Runs scripts together, and gives each the result that [`Script::run`] would.
///
/// Their stages share launches on a GPU, and run side by side on the CPU. A script that fails does
/// so alone, and its time limit leaves out the time spent on the others. Printed lines come when
/// the batch ends, script after script.
pub fn run_batch(scripts: &[(&Script, &Inputs)], options: &Options) -> Vec<Result<Outputs>> {
    let requests = scripts.iter().map(|&(Script(loaded), inputs)| Request {
        program: &loaded.program,
        preparations: &loaded.preparations,
        inputs,
    });
    runtime::run(&requests.collect::<Vec<_>>(), options)
}

pub(crate) fn render(name: &str, source: &str, diagnostics: &[Diagnostic]) -> Vec<String> {
    diagnostics.iter().map(|diagnostic| diagnostic.render(name, source)).collect()
}

pub(crate) fn rejection(name: &str, source: &str, errors: &[Diagnostic]) -> Error {
    Error::Compile(render(name, source, errors).join("\n\n"))
}

fn verify(name: &str, program: Program) -> Result<Verified> {
    gpuvm_asm::verify(program).map_err(|error| refusal(name, error))
}

fn refusal(name: &str, why: impl std::fmt::Display) -> Error {
    Error::Compile(format!("error: {name}: {why}"))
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
    fn of(array: &program::Array) -> Option<Self> {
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
        })
    }
}

/// The inputs, params and bodies of a run, by name.
#[derive(Clone, Debug, Default)]
pub struct Inputs<'a> {
    pub(crate) arrays: Vec<(&'a str, &'a Array)>,
    pub(crate) on_device: Vec<(&'a str, &'a DeviceArray)>,
    pub(crate) bodies: Vec<(&'a str, &'a Bodies)>,
}

impl<'a> Inputs<'a> {
    /// No inputs.
    pub fn new() -> Self {
        Self::default()
    }

    /// These inputs and one more. An `inout` array is copied, and comes back among the outputs.
    #[must_use]
    pub fn with(mut self, name: &'a str, array: &'a Array) -> Self {
        self.arrays.push((name, array));
        self
    }

    /// These inputs and one that is used where it lies. It may also be an `inout` or `out` array,
    /// whose result is then left in it, and is not among the outputs.
    #[doc(hidden)]
    #[must_use]
    pub fn with_device(mut self, name: &'a str, array: &'a DeviceArray) -> Self {
        self.on_device.push((name, array));
        self
    }

    /// These inputs, and the bodies of the `extern fn` called `name`.
    #[must_use]
    pub fn with_bodies(mut self, name: &'a str, bodies: &'a Bodies) -> Self {
        self.bodies.push((name, bodies));
        self
    }
}

impl<'a> FromIterator<(&'a str, &'a Array)> for Inputs<'a> {
    fn from_iter<I: IntoIterator<Item = (&'a str, &'a Array)>>(inputs: I) -> Self {
        Self { arrays: inputs.into_iter().collect(), ..Self::default() }
    }
}

/// The results of a run.
#[derive(Clone, Debug)]
pub struct Outputs {
    pub(crate) arrays: Vec<(String, Array)>,
    pub(crate) stats: Stats,
}

impl Outputs {
    /// The result called `name`.
    pub fn get(&self, name: &str) -> Option<&Array> {
        self.iter().find_map(|(other, array)| (other == name).then_some(array))
    }

    /// Every result, in the script's order.
    pub fn iter(&self) -> impl Iterator<Item = (&str, &Array)> {
        self.arrays.iter().map(|(name, array)| (name.as_str(), array))
    }

    /// Every result, owned.
    pub fn into_arrays(self) -> Vec<(String, Array)> {
        self.arrays
    }

    /// What the run did.
    pub fn stats(&self) -> &Stats {
        &self.stats
    }
}
