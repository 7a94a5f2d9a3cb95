//! The bodies that are supplied for an `extern fn`, compiled a chunk at a time.
//!
//! A [`plain`] formula takes a short way, which needs only a [`vocabulary`] that is made once. The
//! other bodies of a chunk are laid end to end after the script's [scope](Program::scope), and go
//! through the whole compiler as one text.
//!
//! | Module | Job |
//! |---|---|
//! | [`adopt`] | Ties the scope's declarations, and an extern's arguments, to the script's arrays. |
//! | [`supply`] | What a body may do and name, beyond what any function may. |
//! | [`arrays`] | Makes the chunk's own arrays private, and lets its bodies share them. |
//! | [`order`] | Orders a formula's operations for few live values, in place of the optimiser. |

mod adopt;
mod arrays;
mod order;
mod plain;
mod supply;
mod vocabulary;

use std::ops::Range;

use adopt::Frame;
use plain::Plain;
pub(super) use supply::Supply;
use vocabulary::Vocabulary;

use super::compiler::{Compiler, Dialect};
use super::libraries::Appendix;
use super::syntax::{self, Parsed, Site, Supplied};
use super::{MAX_SOURCE_BYTES, Result};
use crate::link::splice;
use crate::program::{ArrayId, ExternId, FunctionId, SCRIPT_LINE};
use crate::{Diagnostic, Program, Verified, stack, verify_bodies};

/// Why there is no chunk.
#[derive(Debug)]
pub enum Refusal {
    /// Each bad body's position, and its errors, which point into its own text.
    Mistakes(Vec<(usize, Vec<Diagnostic>)>),
    /// The bodies break a limit together, and may not each alone.
    Crowded,
    /// The script's scope does not fit its bytecode, so no compiler of ours made the two.
    Scope(String),
}

/// One of a script's externs, with what can be worked out before its bodies are known.
pub struct Target {
    id: ExternId,
    vocabulary: Option<Vocabulary>,
    is_plain_only: bool,
}

impl Target {
    pub fn new(script: &Verified, id: ExternId) -> Self {
        // What is wrong with the scope is reported when a body needs it.
        let vocabulary =
            in_scope(script, script[id].table, Some(id), &[], |mut compiler, frame, _| {
                Ok(compiler.vocabulary(frame))
            });
        Self { id, vocabulary: vocabulary.ok().flatten(), is_plain_only: false }
    }

    /// The same, but it refuses all bodies but arithmetic on floats of the result's type.
    pub fn plain_only(self) -> Self {
        Self { is_plain_only: true, ..self }
    }

    /// Compiles a chunk of at least one body, for the script that this was made from.
    pub fn compile(&self, script: &Verified, bodies: &[&str]) -> Result<Verified, Refusal> {
        let mut plain = self.vocabulary.as_ref().map(Plain::new);
        let functions: Vec<_> =
            stack::with_room(|| bodies.iter().map(|body| plain.as_mut()?.compile(body)).collect());
        let others: Vec<usize> = (0..bodies.len()).filter(|&at| functions[at].is_none()).collect();
        let mut chunk = if others.is_empty() {
            let (source_name, arrays) = (script.source_name.clone(), script.arrays.clone());
            Program { source_name, arrays, ..Program::default() }
        } else if self.is_plain_only {
            return Err(too_much(others[0], "this is not plain arithmetic".into()));
        } else {
            let others: Vec<_> = others.into_iter().map(|at| (at, bodies[at])).collect();
            translate(script, script[self.id].table, Some(self.id), &others)?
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
        verify_bodies(script, self.id, chunk).map_err(|error| match bodies {
            [_] => too_much(0, error.message),
            _ => Refusal::Crowded,
        })
    }
}

/// Finds the errors in bodies for a table that the script never calls.
pub fn check(script: &Verified, table: ArrayId, bodies: &[&str]) -> Result<(), Refusal> {
    translate(script, table, None, &bodies.iter().copied().enumerate().collect::<Vec<_>>())
        .map(drop)
}

/// The refusal of the body at `position` as a whole.
fn too_much(position: usize, why: String) -> Refusal {
    Refusal::Mistakes(vec![(position, vec![Diagnostic::error(0..0, why)])])
}

/// Compiles the script's scope and parses `bodies`, each of which comes with its position, for
/// `work` to go on from there.
fn in_scope<T>(
    script: &Program,
    table: ArrayId,
    id: Option<ExternId>,
    bodies: &[(usize, &str)],
    work: impl for<'s> FnOnce(
        Compiler<'s>,
        &Frame,
        &'s [(Site, Parsed<Supplied<'s>>)],
    ) -> Result<T, Refusal>,
) -> Result<T, Refusal> {
    let len = bodies.iter().fold(script.scope.len() + 1, |len, (_, body)| len + body.len() + 1);
    if len > MAX_SOURCE_BYTES {
        let &[(position, _)] = bodies else { return Err(Refusal::Crowded) };
        let most = MAX_SOURCE_BYTES >> 20;
        return Err(too_much(position, format!("this and the script are longer than {most} MiB")));
    }
    let mut text = String::with_capacity(len);
    let mut append = |part: &str, line| {
        let start = text.len() as u32;
        text.extend([part, "\n"]);
        Site { start, end: start + part.len() as u32, line }
    };
    let scope = append(&script.scope, SCRIPT_LINE + 1);
    let sites: Vec<Site> = bodies.iter().map(|(_, body)| append(body, 1)).collect();
    let appendix = Appendix::new(&mut text, &script.uses);

    let damaged = |errors: Vec<Diagnostic>| Refusal::Scope(errors[0].message.clone());
    stack::with_room(|| {
        let syntax::Parts { tree, script: statements, bodies, interfaces } =
            syntax::parse_parts(&text, scope, &sites, &appendix.parts).map_err(damaged)?;
        let parsed: Vec<_> = sites.into_iter().zip(bodies).collect();
        let mut compiler = Compiler::new(&script.source_name, &text, &tree, Dialect::SCRIPT);
        compiler.lints.stored = scope.span();
        compiler.offer(&script.uses, &appendix, &interfaces);
        compiler.statements(&statements);
        match compiler.adopt(script, table, id.map(|id| &script[id])) {
            Ok(frame) => work(compiler, &frame, &parsed),
            Err(_) => Err(damaged(compiler.errors.list)),
        }
    })
}

/// The chunk that the whole compiler makes of `bodies`.
fn translate(
    script: &Program,
    table: ArrayId,
    id: Option<ExternId>,
    bodies: &[(usize, &str)],
) -> Result<Program, Refusal> {
    in_scope(script, table, id, bodies, |mut compiler, frame, parsed| {
        let (mut compiled, mut mistakes) = (Vec::with_capacity(bodies.len()), Vec::new());
        for (&(position, _), (site, body)) in bodies.iter().zip(parsed) {
            match body.as_ref().map_err(Vec::clone).and_then(|body| compiler.supply(frame, body)) {
                Ok(body) => compiled.push(body),
                Err(errors) => {
                    let localised = |error| localise(error, site.span(), compiler.source);
                    mistakes.push((position, errors.into_iter().map(localised).collect()));
                }
            }
        }
        if !mistakes.is_empty() {
            return Err(Refusal::Mistakes(mistakes));
        }
        let ids = compiler.order_functions();
        let mut chunk = compiler.program;
        chunk.exports = compiled.iter().map(|body| ids[body.instance.0 as usize]).collect();
        splice(&mut chunk);
        arrays::settle(&mut chunk, script.arrays.len(), compiled.into_iter().map(|it| it.arrays));
        for id in &chunk.exports {
            order::order(&mut chunk.functions[id.0 as usize]);
        }
        Ok(chunk)
    })
}

/// Makes an error point into the `body` alone. One in a function of the script is moved to the
/// call.
fn localise(mut error: Diagnostic, body: Range<usize>, text: &str) -> Diagnostic {
    let is_inside = |span: &Range<usize>| body.start <= span.start && span.end <= body.end;
    error.related.retain(|(span, _)| is_inside(span));
    if !is_inside(&error.span) {
        let line = 1 + text[..error.span.start].matches('\n').count();
        error.message = format!("at line {line} of the script, {}", error.message);
        error.span = error.related.pop().map_or(body.clone(), |(call, _)| call);
    }
    for span in error.related.iter_mut().map(|(span, _)| span).chain([&mut error.span]) {
        *span = span.start - body.start..span.end - body.start;
    }
    error
}
