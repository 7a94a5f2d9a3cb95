//! The bodies that a caller supplies for an `extern fn`.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use gpuvm_asm::program::{ArrayId, ExternId, Role, Size};
use gpuvm_asm::script::bodies::{self, Refusal};
use gpuvm_asm::{Diagnostic, Verified};

use crate::runtime::Preparations;
use crate::{Error, Inputs, Result, Script, parallel};

/// Bodies in a chunk: enough to share the set-up, and few enough to keep many cores busy. It does
/// not depend on the machine, so neither does the code.
const CHUNK: usize = 64;
/// The bad bodies that an error shows with excerpts. Any more get a line each.
const EXCERPTS: usize = 10;

/// Compiled bodies for one `extern fn` of one script; see [`Script::bodies`]. Clones share the
/// code, and may be used on any thread.
#[derive(Clone)]
pub struct Bodies(Arc<Shared>);

struct Shared {
    script: Script,
    table: ArrayId,
    len: usize,
    /// For each way that the script calls the table, its chunks.
    chunks: Vec<(ExternId, Vec<Verified>)>,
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

/// The errors of each bad body, by its index.
type Mistakes = BTreeMap<usize, Vec<Diagnostic>>;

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

    /// The bodies in order, as compiled for an extern over their table. All the chunks but the last
    /// have one length.
    pub(crate) fn chunks(&self, id: ExternId) -> &[Verified] {
        let (_, chunks) = self.0.chunks.iter().find(|it| it.0 == id).expect("it is of this table");
        chunks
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
    ) -> Result<Self> {
        let program = script.program();
        let table = find_table(program, name)?;
        let is_single = check_count(&program[table].sizes, name, texts.len())?;
        let damaged = |why| {
            let file = &program.source_name;
            Error::Compile(format!(
                "error: {file}: the declarations kept for `{name}` do not fit the bytecode: {why}"
            ))
        };
        // A body may suit the arrays of one call, and not those of another.
        let (mut chunks, mut mistakes) = (Vec::new(), Mistakes::new());
        for (id, _) in (0..).map(ExternId).zip(&program.externs).filter(|it| it.1.table == table) {
            let target = script.target(id);
            let compiled = in_chunks(texts, &mut mistakes, |texts| target.compile(program, texts));
            chunks.push((id, compiled.map_err(damaged)?));
        }
        if chunks.is_empty() {
            in_chunks(texts, &mut mistakes, |texts| bodies::check(program, table, texts))
                .map_err(damaged)?;
        }
        if !mistakes.is_empty() {
            let label = |index| if is_single { name.into() } else { format!("{name}[{index}]") };
            return Err(Error::Compile(list(&mistakes, label, texts, origins)));
        }
        static MADE: AtomicU64 = AtomicU64::new(0);
        let (script, id, preparations) =
            (script.clone(), MADE.fetch_add(1, Relaxed), Preparations::default());
        Ok(Self(Arc::new(Shared { script, table, len: texts.len(), chunks, id, preparations })))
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
        for (position, &(name, Bodies(given))) in self.bodies.iter().enumerate() {
            let table = find_table(program, name)?;
            let why = if !std::ptr::eq(given.script.program(), program) {
                format!("the bodies given for `{name}` were made for another script")
            } else if given.table != table {
                format!(
                    "the bodies given for `{name}` were made for `{}`",
                    program[given.table].name
                )
            } else if self.bodies[..position].iter().any(|&(other, _)| other == name) {
                format!("`{name}` is given twice")
            } else {
                continue;
            };
            return Err(Error::Input(why));
        }
        match tables(program).find(|(_, name)| self.bodies(name).is_none()) {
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

fn find_table(program: &Verified, name: &str) -> Result<ArrayId> {
    tables(program).find_map(|(id, other)| (other == name).then_some(id)).ok_or_else(|| {
        let names: Vec<String> = tables(program).map(|(_, name)| format!("`{name}`")).collect();
        let known = if names.is_empty() { "none".into() } else { names.join(", ") };
        Error::Input(format!("the script has no extern fn `{name}`; it has {known}"))
    })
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

/// `compile` of each chunk that has no `mistakes`, or else what is wrong with the scope.
fn in_chunks<T: Send>(
    texts: &[&str],
    mistakes: &mut Mistakes,
    compile: impl Fn(&[&str]) -> Result<T, Refusal> + Sync,
) -> Result<Vec<T>, String> {
    let mut len = CHUNK;
    'attempt: loop {
        let outcomes = parallel::compile(texts.chunks(len), &compile);
        let mut chunks = Vec::with_capacity(outcomes.len());
        for (first, outcome) in (0..).step_by(len).zip(outcomes) {
            match outcome {
                Ok(chunk) => chunks.push(chunk),
                Err(Refusal::Mistakes(found)) => {
                    mistakes.extend(found.into_iter().map(|(at, errors)| (first + at, errors)));
                }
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

/// Every bad body, by its `label`.
fn list(
    mistakes: &Mistakes,
    label: impl Fn(usize) -> String,
    texts: &[&str],
    origins: &[Origin],
) -> String {
    let mut report = String::new();
    for (count, (index, errors)) in mistakes.iter().enumerate() {
        let (label, text) = (label(*index), texts[*index]);
        let alone = Origin { file: &label, contents: text, offset: 0, line: 1 };
        let origin = origins.get(*index).unwrap_or(&alone);
        if count >= EXCERPTS {
            let before = &text[..errors[0].span.start];
            let line = origin.line + before.matches('\n').count();
            let column = 1 + before.chars().rev().take_while(|&c| c != '\n').count();
            let (file, message) = (origin.file, &errors[0].message);
            report += &format!("error: in {label}: {message} ({file}:{line}:{column})\n");
            continue;
        }
        for mut error in errors.iter().cloned() {
            error.message = format!("in {label}: {}", error.message);
            for span in error.related.iter_mut().map(|(span, _)| span).chain([&mut error.span]) {
                *span = origin.offset + span.start..origin.offset + span.end;
            }
            report += &(error.render(origin.file, origin.contents) + "\n\n");
        }
    }
    report.trim_end().into()
}
