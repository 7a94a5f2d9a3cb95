//! The bodies that are supplied for an `extern fn`, compiled a chunk at a time.
//!
//! The script's [scope](Program::scope) and a chunk's bodies are laid end to end as one text, and
//! go through the compiler once.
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
mod supply;

use std::ops::Range;

pub(super) use supply::Supply;

use super::compiler::{Compiler, Dialect};
use super::syntax::{self, Site};
use super::{MAX_SOURCE_BYTES, Result};
use crate::program::{ArrayId, ExternId, SCRIPT_LINE};
use crate::{Diagnostic, Program, Verified, verify_bodies};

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

/// Compiles bodies for one of a script's externs. There is at least one.
pub fn compile(script: &Verified, id: ExternId, bodies: &[&str]) -> Result<Verified, Refusal> {
    let chunk = translate(script, script[id].table, Some(id), bodies)?;
    verify_bodies(script, id, chunk).map_err(|error| too_much(bodies, error.message))
}

/// Finds the errors in bodies for a table that the script never calls.
pub fn check(script: &Verified, table: ArrayId, bodies: &[&str]) -> Result<(), Refusal> {
    translate(script, table, None, bodies).map(drop)
}

fn too_much(bodies: &[&str], why: String) -> Refusal {
    match bodies {
        [_] => Refusal::Mistakes(vec![(0, vec![Diagnostic::error(0..0, why)])]),
        _ => Refusal::Crowded,
    }
}

fn translate(
    script: &Program,
    table: ArrayId,
    id: Option<ExternId>,
    bodies: &[&str],
) -> Result<Program, Refusal> {
    let len = bodies.iter().fold(script.scope.len(), |len, body| len + 1 + body.len());
    if len > MAX_SOURCE_BYTES {
        let why = format!("the text is longer than {} MiB", MAX_SOURCE_BYTES >> 20);
        return Err(too_much(bodies, why));
    }
    let mut text = String::with_capacity(len + 1);
    let mut append = |part: &str, line| {
        let start = text.len() as u32;
        text.extend([part, "\n"]);
        Site { start, end: start + part.len() as u32, line }
    };
    let scope = append(&script.scope, SCRIPT_LINE + 1);
    let sites: Vec<Site> = bodies.iter().map(|body| append(body, 1)).collect();

    let damaged = |errors: Vec<Diagnostic>| Refusal::Scope(errors[0].message.clone());
    let (tree, statements, parsed) = syntax::parse_bodies(&text, scope, &sites).map_err(damaged)?;
    let mut compiler = Compiler::new(&script.source_name, &text, &tree, Dialect::SCRIPT);
    compiler.top_level = &statements;
    compiler.statements(&statements);
    let Ok(frame) = compiler.adopt(script, table, id.map(|id| &script[id])) else {
        return Err(damaged(compiler.errors.list));
    };

    let (mut compiled, mut mistakes) = (Vec::with_capacity(bodies.len()), Vec::new());
    for (position, (body, site)) in parsed.iter().zip(sites).enumerate() {
        match body.as_ref().map_err(Vec::clone).and_then(|body| compiler.supply(&frame, body)) {
            Ok(body) => compiled.push(body),
            Err(errors) => {
                let errors = errors.into_iter().map(|error| localise(error, site.span(), &text));
                mistakes.push((position, errors.collect()));
            }
        }
    }
    if !mistakes.is_empty() {
        return Err(Refusal::Mistakes(mistakes));
    }
    let ids = compiler.order_functions();
    let mut chunk = compiler.program;
    chunk.exports = compiled.iter().map(|body| ids[body.instance.0 as usize]).collect();
    arrays::settle(&mut chunk, script.arrays.len(), compiled.into_iter().map(|body| body.arrays));
    for id in &chunk.exports {
        order::order(&mut chunk.functions[id.0 as usize]);
    }
    Ok(chunk)
}

/// Makes an error point into the `body` alone. One in a function of the script is moved to the call.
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
