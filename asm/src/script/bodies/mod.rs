//! Compiles the bodies that a caller supplies for an `extern fn`, a chunk at a time.
//!
//! A [`plain`] formula takes a fast path, which needs only a [`vocabulary`] that is made once for
//! the script. The other bodies of a chunk are appended to the declarations that they need from the
//! script's [scope](Program::scope), and go through the whole compiler as one text.
//!
//! | Module | Job |
//! |---|---|
//! | [`adopt`] | Ties the scope's declarations, and an extern's arguments, to the script's arrays. |
//! | [`supply`] | Compiles one body, with the rules that bodies have beyond those of functions. |
//! | [`literals`] | Makes the integer literals of a float formula act as floats. |
//! | [`arrays`] | Makes the chunk's own arrays private, and lets its bodies share them. |
//! | [`order`] | Orders a formula's operations for few live values, in place of the optimiser. |

mod adopt;
mod arrays;
mod literals;
pub(super) mod order;
mod plain;
mod supply;
mod vocabulary;

use std::ops::Range;

use adopt::{Frame, ScriptArrays};
use gpuvm_kernel::Type;
pub(super) use literals::Precision;
use plain::Plain;
pub(super) use supply::Supply;
use vocabulary::Vocabulary;

use super::MAX_SOURCE_BYTES;
use super::compiler::{Compiler, DefaultTypes};
use super::libraries::Appendix;
use super::selection::{DeclarationIndex, Selection, append_parts};
use super::syntax::{self, Parsed, SourceRange, Stmt, Supplied};
use crate::link::splice;
use crate::program::{ArrayId, Extern, ExternId, Function, FunctionId, SCRIPT_LINE};
use crate::{Diagnostic, Program, Verified, VerifiedChunk, stack, verify_bodies};

/// Some bodies' positions, each with diagnostics that point into that body's own text.
pub type Diagnostics = Vec<(usize, Vec<Diagnostic>)>;

/// Why there is no chunk.
#[derive(Clone, Debug)]
pub enum Refusal {
    /// The errors of each bad body.
    Mistakes(Diagnostics),
    /// The bodies break a limit together, which each might keep alone.
    Crowded,
    /// The script's scope does not fit its bytecode, so our compiler did not make the two.
    Scope(String),
}

/// The fast path alone, for a formula of `eval` whose operands, in the order of `names`, are all of
/// the float type `ty`. Gives `None` for anything that needs the whole compiler.
pub(super) fn float_arithmetic<'a>(
    text: &str,
    names: impl Iterator<Item = &'a str>,
    ty: Type,
) -> Option<Function> {
    let vocabulary = Vocabulary::of_floats(names, ty);
    stack::with_room(|| Plain::new(&vocabulary, Mode::Arithmetic).compile(text))
}

/// Where bodies come from, which decides what is accepted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    /// New text, which gets all the diagnostics that a script gets.
    Source,
    /// Text that some release has accepted and a user has stored. No lint applies to it.
    Stored,
    /// A formula of `eval`, for [`float_arithmetic`], which takes only what means the same there.
    Arithmetic,
}

/// What compiling the bodies of one script's externs needs, and can be worked out before they are
/// known. Its methods must be given that script.
pub struct BodyCompiler {
    declarations: DeclarationIndex,
    arrays: ScriptArrays,
    /// For each extern that gives one float.
    vocabularies: Vec<Option<Vocabulary>>,
}

/// The bodies for one table, each with its position among those that were given.
#[derive(Clone, Copy)]
struct Request<'a> {
    table: ArrayId,
    /// `None` if the script never calls the table.
    external: Option<&'a Extern>,
    bodies: &'a [(usize, &'a str)],
    mode: Mode,
}

/// What the whole compiler makes of some bodies.
#[derive(Default)]
struct Translation {
    chunk: Program,
    /// The script's id for each of the chunk's first arrays.
    script_arrays: Vec<ArrayId>,
    warnings: Diagnostics,
}

impl BodyCompiler {
    pub fn new(script: &Verified) -> Result<Self, Refusal> {
        let everything = Selection::everything(&script.scope, &script.uses);
        in_scope(script, everything, &[], |mut compiler, statements, _| {
            let end = script.scope.len() as u32;
            let declarations = DeclarationIndex::new(compiler.tree, statements, end);
            let arrays = ScriptArrays::new(script);
            let calls: Vec<_> = script.externs.iter().map(|it| (it.table, Some(it))).collect();
            let adopted = compiler.adopt(script, &arrays, &calls);
            let (frames, _) = adopted.map_err(|_| damaged(&compiler.errors.list))?;
            Ok(Self { declarations, arrays, vocabularies: compiler.vocabularies(&frames) })
        })
    }

    /// Compiles a chunk of at least one body for the extern `id`, and gives its warnings.
    pub fn compile(
        &self,
        script: &Verified,
        id: ExternId,
        bodies: &[&str],
        mode: Mode,
    ) -> Result<(VerifiedChunk, Diagnostics), Refusal> {
        let mut plain = self.vocabularies[id.0 as usize].as_ref().map(|it| Plain::new(it, mode));
        let functions: Vec<_> =
            stack::with_room(|| bodies.iter().map(|body| plain.as_mut()?.compile(body)).collect());
        let others = bodies.iter().copied().enumerate().filter(|&(at, _)| functions[at].is_none());
        let Translation { mut chunk, script_arrays, warnings } = match &Vec::from_iter(others)[..] {
            [] => Translation::default(),
            bodies => {
                let (table, external) = (script[id].table, Some(&script[id]));
                self.translate(script, Request { table, external, bodies, mode })?
            }
        };
        let mut translated = std::mem::take(&mut chunk.exports).into_iter();
        chunk.functions.reserve(bodies.len() - translated.len());
        let export = |function| match function {
            Some(function) => {
                chunk.functions.push(function);
                FunctionId(chunk.functions.len() as u32 - 1)
            }
            None => translated.next().expect("each other body was translated"),
        };
        chunk.exports = functions.into_iter().map(export).collect();
        match (verify_bodies(script, id, chunk, script_arrays), bodies) {
            (Ok(chunk), _) => Ok((chunk, warnings)),
            (Err(error), [_]) => Err(refuse_whole(0, error.message)),
            (Err(_), _) => Err(Refusal::Crowded),
        }
    }

    /// Checks bodies for a table that the script never calls, and gives their warnings.
    pub fn check(
        &self,
        script: &Verified,
        table: ArrayId,
        bodies: &[&str],
        mode: Mode,
    ) -> Result<Diagnostics, Refusal> {
        let bodies = &Vec::from_iter(bodies.iter().copied().enumerate());
        Ok(self.translate(script, Request { table, external: None, bodies, mode })?.warnings)
    }

    /// Runs the whole compiler with only the declarations that the bodies need. If that fails, it
    /// runs again with all of them, for the sake of the errors' hints and places.
    fn translate(&self, script: &Program, request: Request) -> Result<Translation, Refusal> {
        let (scope, name) = ((&*script.scope, &self.declarations), &script[request.table].name);
        let texts = request.bodies.iter().map(|&(_, text)| text);
        let needed = stack::with_room(|| Selection::for_bodies(scope, &script.uses, name, texts));
        let translation = needed.and_then(|it| self.translate_with(script, it, request).ok());
        translation.map(Ok).unwrap_or_else(|| {
            self.translate_with(script, Selection::everything(&script.scope, &script.uses), request)
        })
    }

    fn translate_with(
        &self,
        script: &Program,
        selection: Selection,
        Request { table, external, bodies, mode }: Request,
    ) -> Result<Translation, Refusal> {
        in_scope(script, selection, bodies, |mut compiler, _, parsed| {
            let adopted = compiler.adopt(script, &self.arrays, &[(table, external)]);
            let (frames, script_arrays) = adopted.map_err(|_| damaged(&compiler.errors.list))?;
            if mode == Mode::Stored {
                compiler.lints.stored = 0..compiler.source.len();
            }
            let (compiled, warnings) = compiler.supply_all(&frames[0], bodies, parsed)?;
            let ids = compiler.order_functions();
            let mut chunk = compiler.program;
            chunk.exports = compiled.iter().map(|body| ids[body.instance.0 as usize]).collect();
            splice(&mut chunk);
            arrays::settle(
                &mut chunk,
                script_arrays.len(),
                compiled.into_iter().map(|it| it.arrays),
            );
            for id in &chunk.exports {
                order::order(&mut chunk.functions[id.0 as usize]);
            }
            Ok(Translation { chunk, script_arrays, warnings })
        })
    }
}

/// An error about the body at `position` as a whole.
fn refuse_whole(position: usize, why: String) -> Refusal {
    Refusal::Mistakes(vec![(position, vec![Diagnostic::error(0..0, why)])])
}

/// The refusal for `errors` in the script's own declarations.
fn damaged(errors: &[Diagnostic]) -> Refusal {
    Refusal::Scope(errors[0].message.clone())
}

/// A body's place in the compiler's text, and its syntax tree.
type ParsedBody<'s> = (SourceRange, Parsed<Supplied<'s>>);

/// Compiles the selected declarations of `script` and parses `bodies`, for `work` to go on from
/// there.
fn in_scope<T>(
    script: &Program,
    selection: Selection,
    bodies: &[(usize, &str)],
    work: impl for<'s> FnOnce(Compiler<'s>, &'s [Stmt<'s>], &'s [ParsedBody<'s>]) -> Result<T, Refusal>,
) -> Result<T, Refusal> {
    let bodies_len: usize = bodies.iter().map(|(_, body)| body.len() + 1).sum();
    if script.scope.len() + 1 + bodies_len > MAX_SOURCE_BYTES {
        let &[(position, _)] = bodies else { return Err(Refusal::Crowded) };
        let why = format!("this and the script are longer than {} MiB", MAX_SOURCE_BYTES >> 20);
        return Err(refuse_whole(position, why));
    }
    let mut text = String::new();
    let scope = append_parts(&mut text, &script.scope, &selection.of_scope, SCRIPT_LINE);
    let scope_len = text.len();
    text.reserve(bodies_len);
    let append = |&(_, body): &(usize, &str)| {
        text.extend(["\n", body]);
        SourceRange { start: (text.len() - body.len()) as u32, end: text.len() as u32, line: 1 }
    };
    let sites: Vec<SourceRange> = bodies.iter().map(append).collect();
    let appendix = Appendix::new(&mut text, selection);

    stack::with_room(|| {
        let syntax::Parts { tree, script: statements, bodies, interfaces } =
            syntax::parse_parts(&text, &scope, &sites, &appendix.pieces)
                .map_err(|errors| damaged(&errors))?;
        let parsed: Vec<_> = sites.into_iter().zip(bodies).collect();
        let mut compiler = Compiler::new(&script.source_name, &text, &tree, DefaultTypes::SCRIPT);
        compiler.lints.stored = 0..scope_len;
        compiler.offer(&script.uses, &appendix, &interfaces);
        compiler.statements(&statements);
        work(compiler, &statements, &parsed)
    })
}

impl<'s> Compiler<'s> {
    /// Compiles each body, and gives their warnings too.
    fn supply_all(
        &mut self,
        frame: &Frame,
        bodies: &[(usize, &str)],
        parsed: &'s [ParsedBody<'s>],
    ) -> Result<(Vec<supply::Compiled>, Diagnostics), Refusal> {
        let (mut compiled, mut mistakes, mut warnings) = (Vec::new(), Vec::new(), Vec::new());
        for (&(position, _), (site, body)) in bodies.iter().zip(parsed) {
            let (span, source) = (site.span(), self.source);
            let localised = |found: Vec<Diagnostic>| {
                (position, found.into_iter().map(|it| localise(it, &span, source)).collect())
            };
            match body.as_ref().map_err(Vec::clone).and_then(|body| self.supply(frame, body)) {
                Ok((body, mut found)) => {
                    // The script's own functions had their warnings when it was compiled.
                    found.retain(|warning| contains(&span, &warning.span));
                    warnings.extend((!found.is_empty()).then(|| localised(found)));
                    compiled.push(body);
                }
                Err(errors) => mistakes.push(localised(errors)),
            }
        }
        if mistakes.is_empty() {
            Ok((compiled, warnings))
        } else {
            Err(Refusal::Mistakes(mistakes))
        }
    }
}

fn contains(outer: &Range<usize>, inner: &Range<usize>) -> bool {
    outer.start <= inner.start && inner.end <= outer.end
}

/// Makes a diagnostic point into the `body` alone. One in a function of the script is moved to the
/// call.
fn localise(mut report: Diagnostic, body: &Range<usize>, text: &str) -> Diagnostic {
    report.related.retain(|(span, _)| contains(body, span));
    if !contains(body, &report.span) {
        let line = 1 + text[..report.span.start].matches('\n').count();
        report.message = format!("at line {line} of the script, {}", report.message);
        report.span = report.related.pop().map_or(body.clone(), |(call, _)| call);
    }
    for span in report.related.iter_mut().map(|(span, _)| span).chain([&mut report.span]) {
        *span = span.start - body.start..span.end - body.start;
    }
    report
}
