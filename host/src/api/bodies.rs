//! Compiles the bodies that a caller supplies for an `extern fn`, and reports their errors.

use std::collections::BTreeMap;
use std::str::FromStr;
use std::sync::{Arc, OnceLock};

use gpuvm_asm::cache::get_or_compute;
use gpuvm_asm::diagnostic::printable;
use gpuvm_asm::lower::PackedChunk;
use gpuvm_asm::program::{ArrayId, ExternId, Size};
use gpuvm_asm::script::bodies::{BodyCompiler, Diagnostics, Given, Mode, Reading, Refusal};
use gpuvm_asm::script::notation::{Dialect, Notation};
use gpuvm_asm::{Diagnostic, Verified};
use rustc_hash::FxHashMap;

use crate::runtime::{Bodies, no_table, tables};
use crate::sys::parallel;
use crate::{CompileError, Error, Result};

/// Bodies in a chunk: enough to share the set-up, and few enough to keep many cores busy. It does
/// not depend on the machine, so neither does the code.
const CHUNK: usize = 64;
/// The bodies whose errors or warnings are shown with excerpts. Any more get a line each.
const EXCERPTS: usize = 10;

/// The errors or the warnings of each body that has any, by its index.
type Reports = BTreeMap<usize, Vec<Diagnostic>>;

/// How [`Script::bodies_with`](crate::Script::bodies_with) reads its texts.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct BodyOptions {
    /// What becomes of a text that does not compile.
    pub on_error: OnError,
    /// The tool that printed the texts.
    pub dialect: Dialect,
    /// If not empty, a name for each element of the `extern fn`'s first row, or, if it takes no
    /// row, for each of its scalars.
    pub inputs: Vec<String>,
}

/// What becomes of a text that does not compile.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum OnError {
    /// No bodies are made, and the error lists every bad text.
    #[default]
    Raise,
    /// It is kept as a body that traps when it is called, and is listed in [`Bodies::errors`].
    Trap,
}

impl FromStr for OnError {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        match name {
            "raise" => Ok(Self::Raise),
            "trap" => Ok(Self::Trap),
            _ => Err(format!("expected `raise` or `trap`, but was given `{name}`")),
        }
    }
}

/// Where texts come from.
#[derive(Clone, Copy)]
pub(crate) enum Source<'a> {
    /// They are new. They either stand alone, or each have one of these origins.
    New(&'a [BodyOrigin<'a>]),
    /// Some release has made bodies of them, with these [`errors`](Bodies::errors).
    Stored(&'a BTreeMap<usize, String>),
}

/// Where a body's text stands in a file.
pub(crate) struct BodyOrigin<'a> {
    pub file: &'a str,
    pub contents: &'a str,
    pub offset: usize,
    pub line: usize,
}

/// What a script keeps for compiling the bodies of its `extern fn`s.
pub(crate) struct Externs {
    /// By name, each `extern fn`'s table, and the ways in which the script calls it.
    tables: FxHashMap<String, (ArrayId, Vec<ExternId>)>,
    /// Made when the first bodies are given.
    compiler: OnceLock<Result<BodyCompiler, Refusal>>,
}

impl Externs {
    pub fn of(program: &Verified) -> Self {
        let uncalled = |(id, name): (ArrayId, &str)| (name.to_owned(), (id, Vec::new()));
        let mut tables: FxHashMap<_, _> = tables(program).map(uncalled).collect();
        for (id, external) in (0..).map(ExternId).zip(&program.externs) {
            tables
                .get_mut(&program[external.table].name)
                .into_iter()
                .for_each(|(_, calls)| calls.push(id));
        }
        Self { tables, compiler: OnceLock::new() }
    }

    pub(crate) fn compile(
        &self,
        program: &Arc<Verified>,
        name: &str,
        texts: &[&str],
        source: Source,
        options: &BodyOptions,
    ) -> Result<Bodies> {
        let &(table, ref calls) = self.tables.get(name).ok_or_else(|| no_table(program, name))?;
        let is_single = check_count(&program[table].sizes, name, texts.len())?;
        let damaged = |why| {
            let why = format!("the declarations kept for `{name}` do not fit the bytecode: {why}");
            Error::refusal(&program.source_name, why)
        };
        let compiler = get_or_compute(&self.compiler, || BodyCompiler::new(program));
        let notation = &Notation::new(options.dialect, &options.inputs).map_err(Error::Input)?;
        for count in calls.iter().filter_map(|&id| compiler.as_ref().ok()?.input_count(id)) {
            notation.check_count(count, format_args!("`{name}` has")).map_err(Error::Input)?;
        }
        let compiler = || compiler.as_ref().map_err(Refusal::clone);
        let (mode, origins, mut failed) = match source {
            Source::New(origins) => (Mode::Source, origins, BTreeMap::new()),
            Source::Stored(errors) => (Mode::Stored, &[][..], errors.clone()),
        };
        let reading = Reading { mode, notation };

        // A body may suit the arrays of one call, and not those of another.
        let mut tables: Vec<_> = calls.iter().map(|&id| (id, Chunks::new(texts.len()))).collect();
        let (mut uncalled, mut found) = (Chunks::new(texts.len()), Findings::default());
        loop {
            for (id, chunks) in &mut tables {
                let compile = |bodies: &[Given]| {
                    let (chunk, warnings) = compiler()?.compile(program, *id, bodies, reading)?;
                    Ok((PackedChunk::new(chunk), warnings))
                };
                chunks.fill(texts, &failed, &mut found, compile).map_err(damaged)?;
            }
            if calls.is_empty() {
                let check = |bodies: &[Given]| {
                    Ok(((), compiler()?.check(program, table, bodies, reading)?))
                };
                uncalled.fill(texts, &failed, &mut found, check).map_err(damaged)?;
            }
            // If the trap that stands in for a text is refused too, the fault is not the text's.
            let is_stuck = found.errors.keys().any(|index| failed.contains_key(index));
            if found.errors.is_empty() || options.on_error == OnError::Raise || is_stuck {
                break;
            }
            for (index, mut errors) in std::mem::take(&mut found.errors) {
                failed.insert(index, errors.swap_remove(0).message);
                found.warnings.remove(&index);
                tables.iter_mut().for_each(|(_, chunks)| chunks.discard(index));
            }
        }

        let label = |index| if is_single { name.into() } else { format!("{name}[{index}]") };
        if !found.errors.is_empty() {
            return Err(refuse_texts(&found.errors, label, texts, origins));
        }
        let chunks = tables.into_iter().map(|(id, chunks)| (id, chunks.finish())).collect();
        let warnings = render(&found.warnings, label, texts, origins);
        Ok(Bodies::new(program, table, texts.len(), chunks, warnings, failed))
    }
}

/// One error for all the bad `texts`, each with its `label`.
pub(super) fn refuse_texts(
    reports: &Reports,
    label: impl Fn(usize) -> String,
    texts: &[&str],
    origins: &[BodyOrigin],
) -> Error {
    let errors = render(reports, &label, texts, origins);
    let gap = |error: &String| if error.contains('\n') { "\n\n" } else { "\n" };
    let report: String = errors.iter().flat_map(|error| [error, gap(error)]).collect();
    let locate = |(&index, errors): (&usize, &Vec<Diagnostic>)| {
        let file = label(index);
        Vec::from_iter(errors.iter().map(|it| locate(it, index, &file, texts, origins)))
    };
    let diagnostics = reports.iter().flat_map(locate).collect();
    Error::Compile(CompileError::new(report.trim_end().into(), diagnostics))
}

/// Says whether a table of these `sizes` is a single function.
fn check_count(sizes: &[Size], name: &str, count: usize) -> Result<bool> {
    let wanted = match sizes.first().map(Size::fixed) {
        None if count != 1 => "one body".into(),
        Some(Some(size)) if count != size as usize => format!("a table of {size}"),
        Some(None) if i32::try_from(count).is_err() => format!("a table of at most {}", i32::MAX),
        _ => return Ok(sizes.is_empty()),
    };
    Err(Error::Input(format!("the extern fn `{name}` takes {wanted}, but is given {count}")))
}

#[derive(Default)]
struct Findings {
    errors: Reports,
    warnings: Reports,
}

/// What is made of each chunk of some texts, so far.
struct Chunks<T> {
    /// The bodies in each but the last.
    len: usize,
    made: Vec<Option<T>>,
}

impl<T: Send> Chunks<T> {
    fn new(count: usize) -> Self {
        Self::of(CHUNK, count)
    }

    fn of(len: usize, count: usize) -> Self {
        Self { len, made: (0..count.div_ceil(len)).map(|_| None).collect() }
    }

    /// Calls `compile` for each that is missing, with a trap in place of each text that has `failed`.
    /// One with errors stays missing. It fails only if the script's own declarations are damaged.
    fn fill(
        &mut self,
        texts: &[&str],
        failed: &BTreeMap<usize, String>,
        found: &mut Findings,
        compile: impl Fn(&[Given]) -> Result<(T, Diagnostics), Refusal> + Sync,
    ) -> Result<(), String> {
        let len = self.len;
        let missing: Vec<_> = (0..self.made.len()).filter(|&it| self.made[it].is_none()).collect();
        let outcomes = parallel::compile(&missing, |&chunk| {
            let given = |at| failed.get(&at).map_or(Given::Text(texts[at]), |it| Given::Trap(it));
            compile(&Vec::from_iter((chunk * len..texts.len()).take(len).map(given)))
        });
        for (chunk, outcome) in missing.into_iter().zip(outcomes) {
            let in_table = |(position, diagnostics)| (chunk * len + position, diagnostics);
            match outcome {
                Ok((made, warnings)) => {
                    self.made[chunk] = Some(made);
                    found.warnings.extend(warnings.into_iter().map(in_table));
                }
                Err(Refusal::Mistakes(errors)) => {
                    found.errors.extend(errors.into_iter().map(in_table))
                }
                Err(Refusal::Crowded) if len == 1 => return Err("they are too long".into()),
                Err(Refusal::Crowded) => {
                    *self = Self::of(len.div_ceil(8), texts.len());
                    return self.fill(texts, failed, found, compile);
                }
                Err(Refusal::Scope(why)) => return Err(why),
            }
        }
        Ok(())
    }

    /// Forgets the one that holds the body `index`.
    fn discard(&mut self, index: usize) {
        self.made[index / self.len] = None;
    }

    fn finish(self) -> Vec<T> {
        self.made.into_iter().map(|it| it.expect("no error is left")).collect()
    }
}

/// What has been `found` in the body `index`, as data.
fn locate(
    found: &Diagnostic,
    index: usize,
    label: &str,
    texts: &[&str],
    origins: &[BodyOrigin],
) -> crate::Diagnostic {
    let (file, first_line) = origins.get(index).map_or((label, 1), |it| (it.file, it.line));
    let mut located = crate::Diagnostic::new(found, file, texts[index]);
    if found.origin.is_none() {
        located.line += first_line - 1;
    }
    crate::Diagnostic { body: Some(index), ..located }
}

/// The `reports` as they are shown, each with the `label` of its body.
fn render(
    reports: &Reports,
    label: impl Fn(usize) -> String,
    texts: &[&str],
    origins: &[BodyOrigin],
) -> Vec<String> {
    let mut shown = Vec::new();
    for (count, (index, diagnostics)) in reports.iter().enumerate() {
        let (label, text) = (label(*index), texts[*index]);
        let alone = BodyOrigin { file: &label, contents: text, offset: 0, line: 1 };
        let origin = origins.get(*index).unwrap_or(&alone);
        if count >= EXCERPTS {
            let crate::Diagnostic { severity, message, file, line, column, .. } =
                locate(&diagnostics[0], *index, &label, texts, origins);
            let heading = format!("{severity}: in {label}: {message} ({file}:{line}:{column})");
            shown.push(printable(&heading).into_owned());
            continue;
        }
        for mut report in diagnostics.iter().cloned() {
            report.message = format!("in {label}: {}", report.message);
            for span in report.related.iter_mut().map(|(span, _)| span).chain([&mut report.span]) {
                *span = origin.offset + span.start..origin.offset + span.end;
            }
            shown.push(report.render(origin.file, origin.contents));
        }
    }
    shown
}
