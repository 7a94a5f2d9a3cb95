//! The bodies that a caller supplies for an `extern fn`.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use gpuvm_asm::cache::get_or_compute;
use gpuvm_asm::diagnostic::printable;
use gpuvm_asm::lower::PackedChunk;
use gpuvm_asm::program::{ArrayId, ExternId, Role, Size};
use gpuvm_asm::script::bodies::{BodyCompiler, Diagnostics, Mode, Refusal};
use gpuvm_asm::{Diagnostic, Verified, VerifiedChunk};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::runtime::Preparations;
use crate::{Error, Inputs, Result, Script, parallel};

/// Bodies in a chunk: enough to share the set-up, and few enough to keep many cores busy. It does
/// not depend on the machine, so neither does the code.
const CHUNK: usize = 64;
/// The bodies whose errors or warnings are shown with excerpts. Any more get a line each.
const EXCERPTS: usize = 10;

/// How many [`Bodies`] have been made, which gives each its id.
static MADE: AtomicU64 = AtomicU64::new(0);

/// Compiled bodies for one `extern fn` of one script; see [`Script::bodies`]. Clones share the
/// code, and may be used on any thread.
#[derive(Clone)]
pub struct Bodies(Arc<Shared>);

struct Shared {
    script: Script,
    table: ArrayId,
    len: usize,
    /// For each way that the script calls the table, its chunks.
    chunks: Vec<(ExternId, Vec<PackedChunk>)>,
    warnings: Vec<String>,
    /// Never used again, unlike an address.
    id: u64,
    preparations: Preparations,
}

impl Drop for Shared {
    /// Freeing a large population would take one thread longer than compiling it took them all.
    fn drop(&mut self) {
        self.chunks.drain(..).for_each(|(_, chunks)| drop(parallel::compile(chunks, drop)));
        drop(parallel::compile(self.preparations.take_chunks(), drop));
    }
}

/// The errors or the warnings of each body that has any, by its index.
type Reports = BTreeMap<usize, Vec<Diagnostic>>;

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
}

/// Where a body's text stands in a file.
pub(crate) struct Origin<'a> {
    pub file: &'a str,
    pub contents: &'a str,
    pub offset: usize,
    pub line: usize,
}

impl Bodies {
    /// How many there are.
    pub fn len(&self) -> usize {
        self.0.len
    }

    /// Whether there are none.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The compiler's warnings about them, each ready to show.
    pub fn warnings(&self) -> &[String] {
        &self.0.warnings
    }

    /// The bodies in order, as compiled for an extern over their table. All the chunks but the last
    /// have one length.
    pub(crate) fn chunks(&self, id: ExternId) -> &[PackedChunk] {
        let (_, chunks) = self.0.chunks.iter().find(|it| it.0 == id).expect("it is of this table");
        chunks
    }

    /// The bodies in a `chunk` that is compiled already, for a script's only extern, `id`.
    pub(crate) fn of_chunk(script: &Script, id: ExternId, chunk: VerifiedChunk) -> Self {
        Self(Arc::new(Shared {
            script: script.clone(),
            table: script.program()[id].table,
            len: chunk.exports.len(),
            chunks: vec![(id, vec![PackedChunk::new(chunk)])],
            warnings: Vec::new(),
            id: MADE.fetch_add(1, Relaxed),
            preparations: Preparations::default(),
        }))
    }

    pub(crate) fn id(&self) -> u64 {
        self.0.id
    }

    pub(crate) fn preparations(&self) -> &Preparations {
        &self.0.preparations
    }

    /// Compiles `texts`, which either stand alone or each have one of `origins`.
    pub(crate) fn compile(
        script: &Script,
        name: &str,
        texts: &[&str],
        origins: &[Origin],
        mode: Mode,
    ) -> Result<Self> {
        let (program, externs) = (script.program(), script.externs());
        let &(table, ref calls) =
            externs.tables.get(name).ok_or_else(|| no_table(program, name))?;
        let is_single = check_count(&program[table].sizes, name, texts.len())?;
        let damaged = |why| {
            let file = &program.source_name;
            Error::Compile(format!(
                "error: {file}: the declarations kept for `{name}` do not fit the bytecode: {why}"
            ))
        };
        let compiler = get_or_compute(&externs.compiler, || BodyCompiler::new(program));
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
            return Err(Error::Compile(report.trim_end().into()));
        }
        Ok(Self(Arc::new(Shared {
            script: script.clone(),
            table,
            len: texts.len(),
            chunks,
            warnings: render(&found.warnings, label, texts, origins),
            id: MADE.fetch_add(1, Relaxed),
            preparations: Preparations::default(),
        })))
    }
}

impl fmt::Debug for Bodies {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let name = &self.0.script.program()[self.0.table].name;
        f.debug_struct("Bodies").field("name", name).field("len", &self.len()).finish()
    }
}

impl Inputs<'_> {
    /// Checks that each of `program`'s tables is given once, with bodies that were made for it.
    pub(crate) fn check_bodies(&self, program: &Verified) -> Result<()> {
        let mut seen = FxHashSet::default();
        for &(name, Bodies(given)) in &self.bodies {
            let made_for = &given.script.program()[given.table].name;
            let is_for_script = std::ptr::eq(given.script.program(), program);
            let why = match is_for_script && made_for == name {
                true if seen.insert(name) => continue,
                true => format!("`{name}` is given twice"),
                _ if tables(program).all(|(_, it)| it != name) => {
                    return Err(no_table(program, name));
                }
                _ if is_for_script => {
                    format!("the bodies given for `{name}` were made for `{made_for}`")
                }
                _ => format!("the bodies given for `{name}` were made for another script"),
            };
            return Err(Error::Input(why));
        }
        match tables(program).find(|(_, name)| !seen.contains(name)) {
            Some((_, name)) => Err(Error::Input(format!("the extern fn `{name}` is not given"))),
            None => Ok(()),
        }
    }

    /// What is given for the table `name`.
    pub(crate) fn bodies(&self, name: &str) -> Option<&Bodies> {
        self.bodies.iter().find_map(|&(other, bodies)| (other == name).then_some(bodies))
    }
}

fn tables(program: &Verified) -> impl Iterator<Item = (ArrayId, &str)> {
    let arrays = (0..).map(ArrayId).zip(&program.arrays);
    arrays.filter(|(_, array)| array.role == Role::Table).map(|(id, array)| (id, &*array.name))
}

fn no_table(program: &Verified, name: &str) -> Error {
    let names: Vec<String> = tables(program).map(|(_, name)| format!("`{name}`")).collect();
    let known = if names.is_empty() { "none".into() } else { names.join(", ") };
    Error::Input(format!("the script has no extern fn `{name}`; it has {known}"))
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

/// The `reports` as they are shown, each with the `label` of its body.
fn render(
    reports: &Reports,
    label: impl Fn(usize) -> String,
    texts: &[&str],
    origins: &[Origin],
) -> Vec<String> {
    let mut shown = Vec::new();
    for (count, (index, diagnostics)) in reports.iter().enumerate() {
        let (label, text) = (label(*index), texts[*index]);
        let alone = Origin { file: &label, contents: text, offset: 0, line: 1 };
        let origin = origins.get(*index).unwrap_or(&alone);
        if count >= EXCERPTS {
            let Diagnostic { is_error, message, span, .. } = &diagnostics[0];
            let before = &text[..span.start];
            let line = origin.line + before.matches('\n').count();
            let column = 1 + before.chars().rev().take_while(|&c| c != '\n').count();
            let (severity, file) = (if *is_error { "error" } else { "warning" }, origin.file);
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
