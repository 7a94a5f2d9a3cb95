//! Compiles the bodies that a caller supplies for an `extern fn`, and reports their errors.

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};

use gpuvm_asm::cache::get_or_compute;
use gpuvm_asm::diagnostic::printable;
use gpuvm_asm::lower::PackedChunk;
use gpuvm_asm::program::{ArrayId, ExternId, Size};
use gpuvm_asm::script::bodies::{BodyCompiler, Diagnostics, Mode, Refusal};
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

    /// Compiles `texts`, which either stand alone or each have one of `origins`.
    pub(crate) fn compile(
        &self,
        program: &Arc<Verified>,
        name: &str,
        texts: &[&str],
        origins: &[BodyOrigin],
        mode: Mode,
    ) -> Result<Bodies> {
        let &(table, ref calls) = self.tables.get(name).ok_or_else(|| no_table(program, name))?;
        let is_single = check_count(&program[table].sizes, name, texts.len())?;
        let damaged = |why| {
            let why = format!("the declarations kept for `{name}` do not fit the bytecode: {why}");
            Error::refusal(&program.source_name, why)
        };
        let compiler = get_or_compute(&self.compiler, || BodyCompiler::new(program));
        let compiler = || compiler.as_ref().map_err(Refusal::clone);

        // A body may suit the arrays of one call, and not those of another.
        let (mut chunks, mut found) = (Vec::new(), Findings::default());
        for &id in calls {
            let compile = |texts: &[&str]| {
                let (chunk, warnings) = compiler()?.compile(program, id, texts, mode)?;
                Ok((PackedChunk::new(chunk), warnings))
            };
            chunks.push((id, in_chunks(texts, &mut found, compile).map_err(damaged)?));
        }
        if calls.is_empty() {
            let check = |texts: &[&str]| Ok(((), compiler()?.check(program, table, texts, mode)?));
            in_chunks(texts, &mut found, check).map_err(damaged)?;
        }

        let label = |index| if is_single { name.into() } else { format!("{name}[{index}]") };
        if !found.errors.is_empty() {
            let errors = render(&found.errors, label, texts, origins);
            let gap = |error: &String| if error.contains('\n') { "\n\n" } else { "\n" };
            let report: String = errors.iter().flat_map(|error| [error, gap(error)]).collect();
            let locate = |(&index, errors): (&usize, &Vec<Diagnostic>)| {
                let file = label(index);
                Vec::from_iter(errors.iter().map(|it| locate(it, index, &file, texts, origins)))
            };
            let diagnostics = found.errors.iter().flat_map(locate).collect();
            return Err(Error::Compile(CompileError::new(report.trim_end().into(), diagnostics)));
        }
        Ok(Bodies::new(
            program,
            table,
            texts.len(),
            chunks,
            render(&found.warnings, label, texts, origins),
        ))
    }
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

/// Calls `compile` on the `texts`, a chunk at a time, and gives the results for the chunks that have
/// no errors. It fails only if the script's own declarations are damaged.
fn in_chunks<T: Send>(
    texts: &[&str],
    found: &mut Findings,
    compile: impl Fn(&[&str]) -> Result<(T, Diagnostics), Refusal> + Sync,
) -> Result<Vec<T>, String> {
    let mut len = CHUNK;
    'attempt: loop {
        let outcomes = parallel::compile(texts.chunks(len), &compile);
        let mut chunks = Vec::with_capacity(outcomes.len());
        for (first, outcome) in (0..).step_by(len).zip(outcomes) {
            let in_table = |(position, diagnostics)| (first + position, diagnostics);
            match outcome {
                Ok((chunk, warnings)) => {
                    chunks.push(chunk);
                    found.warnings.extend(warnings.into_iter().map(in_table));
                }
                Err(Refusal::Mistakes(errors)) => {
                    found.errors.extend(errors.into_iter().map(in_table))
                }
                Err(Refusal::Crowded) if len == 1 => return Err("they are too long".into()),
                Err(Refusal::Crowded) => {
                    len = len.div_ceil(8);
                    continue 'attempt;
                }
                Err(Refusal::Scope(why)) => return Err(why),
            }
        }
        return Ok(chunks);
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
