//! The verifier: the safety boundary. Whatever passes is run by code that checks nothing again.
//!
//! Each pass trusts those before it.
//!
//! 1. [`declarations`]: names are unique; axes, sizes and values suit each array's role; the last
//!    function is `main`, with no params or results.
//! 2. [`indices`]: every register, array, function and text exists; a function calls only earlier
//!    ones; each register has one type; constants are canonical; no instruction is internal.
//! 3. [`types`]: operands and results match the instruction table; an array is written, combined
//!    into, swapped, shaped or cleared only as its role and type allow; formats match their values.
//! 4. [`structure`]: blocks nest; registers and private arrays are used in scope; counters, and
//!    registers from outside a stage, are not written; jumps have a target and cross no stage's
//!    edge; stages do not nest, through calls either, and hold no `swap` or collective; only a stage
//!    reaches a `push`; reductions are indexed by
//!    the first counters, with one combiner an element.
//! 5. [`prologue`]: `main` gives each array its shape, once, before anything else happens.
//! 6. [`copies`]: the stages together do not reach too much code.
//!
//! A chunk of bodies has the rules of [`chunk`] in place of those for `main`, and a library those
//! of [`library`]. A library is verified once, and leaves its callers a [`Summary`] of each function.
//! A chunk that is all [`arithmetic`] has passes 2 to 4 in one.
//!
//! All along, the [limits](crate::program::limits) hold. Then [`canonical`] renumbers registers and texts.
//!
//! What is **not** checked: that indices are in range and sizes are not negative or too large for
//! memory (the tiers check those as they run), that a program ends (fuel and time-outs see to
//! that), and that items do not race, which gives unspecified values and nothing worse.
//!
//! The work is linear in the size of the program, but for the bounded walk of `copies`, and
//! nothing recurses.

/// Returns the error `$message` at `$place` unless `$condition` holds.
macro_rules! ensure {
    ($condition:expr, $place:expr, $($message:tt)+) => {
        if !$condition {
            return Err($crate::verify::Violation::new($place, format!($($message)+)));
        }
    };
}

mod arithmetic;
mod canonical;
mod chunk;
mod copies;
mod declarations;
mod indices;
mod library;
mod private;
mod prologue;
mod structure;
mod types;

use std::sync::Arc;

use structure::Summary;

use crate::Program;
use crate::program::library::{CallSummary, Library};
use crate::program::{ArrayId, ExternId, FunctionId, Instr};

/// A program that has passed [`verify`], which alone can make one.
///
/// It is in canonical form. Each register is declared in one place, and they are numbered from 0
/// in the order of those places, params first. Texts are distinct, and in order of first use.
#[derive(Clone, Debug, PartialEq)]
pub struct Verified(Program);

impl std::ops::Deref for Verified {
    type Target = Program;
    fn deref(&self) -> &Program {
        &self.0
    }
}

/// A chunk of bodies that has passed [`verify_bodies`]. It is in the same form as a [`Verified`].
#[derive(Clone, Debug, PartialEq)]
pub struct VerifiedChunk {
    program: Program,
    script_arrays: Vec<ArrayId>,
}

impl VerifiedChunk {
    /// The bytecode, and the script's id for each of its first arrays, in ascending order.
    pub fn into_parts(self) -> (Program, Vec<ArrayId>) {
        (self.program, self.script_arrays)
    }
}

impl std::ops::Deref for VerifiedChunk {
    type Target = Program;
    fn deref(&self) -> &Program {
        &self.program
    }
}

/// The first rule that a program breaks.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{description}: {message}")]
pub struct VerifyError {
    pub place: Location,
    pub message: String,
    /// The place in words, for a reader who has no text to look at.
    description: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Location {
    Program,
    Array(ArrayId),
    Function(FunctionId),
    Extern(ExternId),
    Instr(InstrId),
    Operand(InstrId, usize),
    Result(InstrId, usize),
}

/// Where an instruction stands.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct InstrId {
    pub function: FunctionId,
    pub position: usize,
}

/// Verifies a script or a library.
pub fn verify(program: Program) -> Result<Verified, VerifyError> {
    if program.is_library {
        return summarise_library(program).map(|(library, _)| library);
    }
    verify_with(program, |program| {
        declarations::check(program)?;
        check_code(program)?;
        prologue::check(program)?;
        copies::check(program)
    })
}

/// Verifies a program that [is a library](Program::is_library), for other programs to call.
pub fn verify_library(program: Program) -> Result<Arc<Library>, VerifyError> {
    let (Verified(program), summaries) = summarise_library(program)?;
    Ok(Arc::new(Library::from_verified(program, summaries)))
}

fn summarise_library(program: Program) -> Result<(Verified, Vec<CallSummary>), VerifyError> {
    let mut summaries = Vec::new();
    let verified = verify_with(program, |program| {
        library::check(program)?;
        check_code(program)
            .map(|found| summaries = found.iter().map(Summary::for_callers).collect())
    })?;
    Ok((verified, summaries))
}

/// Verifies a chunk of bodies for one of `script`'s externs. Its first arrays stand for the
/// script's `script_arrays`.
pub fn verify_bodies(
    script: &Verified,
    id: ExternId,
    chunk: Program,
    script_arrays: Vec<ArrayId>,
) -> Result<VerifiedChunk, VerifyError> {
    let check_declarations = |chunk: &Program| {
        chunk::check_declarations(script, &script[id], chunk, &script_arrays)?;
        library::check_tables(chunk)
    };
    let mut types = Vec::new();
    if chunk.texts.is_empty()
        && chunk.functions.iter().all(|function| arithmetic::is_sound(function, &mut types))
        && check_declarations(&chunk).and_then(|()| library::check_imports(&chunk)).is_ok()
    {
        return Ok(VerifiedChunk { program: chunk, script_arrays });
    }
    let Verified(program) = verify_with(chunk, |chunk| {
        check_declarations(chunk)?;
        chunk::check_instructions(chunk, script_arrays.len())?;
        check_code(chunk).map(drop)
    })?;
    Ok(VerifiedChunk { program, script_arrays })
}

fn verify_with(
    mut program: Program,
    check: impl FnOnce(&Program) -> Checked,
) -> Result<Verified, VerifyError> {
    check(&program).map_err(|Violation { place, message }| VerifyError {
        place,
        message,
        description: place.describe(&program),
    })?;
    canonical::renumber(&mut program);
    Ok(Verified(program))
}

fn check_code(program: &Program) -> Checked<Vec<Summary>> {
    library::check_imports(program)?;
    indices::check(program)?;
    types::check(program)?;
    structure::check(program)
}

type Checked<T = ()> = Result<T, Violation>;

struct Violation {
    place: Location,
    message: String,
}

impl Violation {
    #[cold]
    fn new(place: Location, message: impl Into<String>) -> Self {
        Self { place, message: message.into() }
    }
}

impl Location {
    fn describe(self, program: &Program) -> String {
        let instr = |InstrId { function, position }| {
            let function = &program[function];
            let instr = &function.code[position];
            let (name, mnemonic, line) = (&function.name, instr.op.mnemonic(), instr.line);
            format!("function `{name}`, instruction {} (`{mnemonic}`, line {line})", position + 1)
        };
        match self {
            Self::Program => "the program".into(),
            Self::Array(id) => format!("array `{}`", program[id].name),
            Self::Function(id) => format!("function `{}`", program[id].name),
            Self::Extern(id) => format!("extern `{}`", program[id].name),
            Self::Instr(site) => instr(site),
            Self::Operand(site, index) => format!("{}, operand {}", instr(site), index + 1),
            Self::Result(site, index) => format!("{}, result {}", instr(site), index + 1),
        }
    }
}

/// Pairs each item with its id.
fn with_ids<T, Id>(items: &[T], id: fn(u32) -> Id) -> impl Iterator<Item = (Id, &T)> {
    (0..).map(id).zip(items)
}

/// Each instruction of a function, with its site.
fn sites(program: &Program, function: FunctionId) -> impl Iterator<Item = (InstrId, &Instr)> {
    let code = program[function].code.iter().enumerate();
    code.map(move |(position, instr)| (InstrId { function, position }, instr))
}
