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
//! | [`inputs`] | Resolves `x3`, a dialect's `X3`, and the names that a caller gives to a row. |
//! | [`literals`] | Makes the integer literals of a float formula act as floats. |
//! | [`arrays`] | Makes the chunk's own arrays private, and lets its bodies share them. |
//! | [`order`] | Orders a formula's operations for few live values, in place of the optimiser. |

mod adopt;
mod arrays;
mod inputs;
mod literals;
pub(super) mod order;
mod plain;
mod supply;
mod vocabulary;

use std::ops::Range;

use adopt::{Frame, ScriptArrays};
use gpuvm_kernel::{Op, Scalar, Type};
pub(super) use literals::Precision;
use plain::Plain;
pub(super) use supply::Supply;
use vocabulary::Vocabulary;

use super::MAX_SOURCE_BYTES;
use super::compiler::{Compiler, DefaultTypes};
use super::libraries::Appendix;
use super::notation::{Notation, STANDARD};
use super::selection::{DeclarationIndex, Selection, append_parts};
use super::syntax::{self, Parsed, SourceRange, Stmt, Supplied};
use crate::diagnostic::line_span;
use crate::gradient::{self, Refused};
use crate::link::splice;
use crate::program::format::escape;
use crate::program::{
    ArrayId, Extern, ExternId, Function, FunctionId, Instr, Operand, Reg, SCRIPT_LINE, TextId,
    source,
};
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
    stack::ensure_sufficient(|| Plain::new(&vocabulary, Mode::Arithmetic).compile(text))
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

/// How some bodies are to be read.
#[derive(Clone, Copy)]
pub struct Reading<'a> {
    pub mode: Mode,
    pub notation: &'a Notation,
}

impl From<Mode> for Reading<'_> {
    fn from(mode: Mode) -> Self {
        Self { mode, notation: &STANDARD }
    }
}

/// What is given for one body.
#[derive(Clone, Copy)]
pub enum Given<'a> {
    Text(&'a str),
    /// A body that only traps, with this message.
    Trap(&'a str),
}

impl<'a> From<&'a str> for Given<'a> {
    fn from(text: &'a str) -> Self {
        Self::Text(text)
    }
}

impl<'a> Given<'a> {
    fn text(self) -> Option<&'a str> {
        if let Self::Text(text) = self { Some(text) } else { None }
    }
}

/// What compiling the bodies of one script's externs needs, and can be worked out before they are
/// known. Its methods must be given that script.
pub struct BodyCompiler {
    declarations: DeclarationIndex,
    arrays: ScriptArrays,
    /// For each extern.
    offers: Vec<Offer>,
}

#[derive(Default)]
struct Offer {
    /// If the extern gives one float.
    vocabulary: Option<Vocabulary>,
    input_count: Option<usize>,
}

/// The bodies for one table, each with its position among those that were given.
#[derive(Clone, Copy)]
struct Request<'a> {
    table: ArrayId,
    /// `None` if the script never calls the table.
    external: Option<&'a Extern>,
    /// The params by which each body is then differentiated, each time that it is.
    derivatives: &'a [&'a [u32]],
    bodies: &'a [(usize, &'a str)],
    reading: Reading<'a>,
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
        in_scope(script, everything, &[], &STANDARD, |mut compiler, statements, _| {
            let end = script.scope.len() as u32;
            let declarations = DeclarationIndex::new(compiler.tree, statements, end);
            let arrays = ScriptArrays::new(script);
            let originals =
                (0..script.externs.len() as u32).map(|id| script.derivation(ExternId(id)).0);
            let calls: Vec<_> = originals.map(|it| (it.table, Some(it))).collect();
            let adopted = compiler.adopt(script, &arrays, &calls);
            let (frames, _) = adopted.map_err(|_| damaged(&compiler.errors.list))?;
            Ok(Self { declarations, arrays, offers: compiler.offers(&frames) })
        })
    }

    /// How many inputs the extern `id` has for a [`Notation`] to name, if that is fixed.
    pub fn input_count(&self, id: ExternId) -> Option<usize> {
        self.offers[id.0 as usize].input_count
    }

    /// Compiles a chunk of at least one body for the extern `id`, and gives its warnings.
    pub fn compile<'a>(
        &self,
        script: &Verified,
        id: ExternId,
        bodies: &[impl Into<Given<'a>> + Copy],
        reading: impl Into<Reading<'a>>,
    ) -> Result<(VerifiedChunk, Diagnostics), Refusal> {
        let (reading, external) = (reading.into(), &script[id]);
        let given = || bodies.iter().map(|&body| body.into());
        let (original, derivatives) = script.derivation(id);
        let standard =
            self.offers[id.0 as usize].vocabulary.as_ref().filter(|_| derivatives.is_empty());
        let special = standard.filter(|_| !reading.notation.is_standard());
        let special = special.map(|it| it.in_notation(reading.notation));
        let mut plain = special.as_ref().or(standard).map(|it| Plain::new(it, reading.mode));
        let functions: Vec<_> = stack::ensure_sufficient(|| {
            given().map(|it| plain.as_mut()?.compile(it.text()?)).collect()
        });
        let others = texts(bodies).filter(|&(at, _)| functions[at].is_none());
        let Translation { mut chunk, script_arrays, warnings } = match &Vec::from_iter(others)[..] {
            [] => Translation::default(),
            bodies => {
                let (table, external, derivatives) =
                    (external.table, Some(original), &derivatives[..]);
                self.translate(script, Request { table, external, derivatives, bodies, reading })?
            }
        };
        let mut translated = std::mem::take(&mut chunk.exports).into_iter();
        chunk.functions.reserve(bodies.len() - translated.len());
        let export = |(function, given)| {
            let function = match (function, given) {
                (Some(function), _) => function,
                (None, Given::Text(_)) => return translated.next().expect("it was translated"),
                (None, Given::Trap(message)) => {
                    chunk.texts.push(format!("this body did not compile: {}", escape(message)));
                    trapping(external, TextId(chunk.texts.len() as u32 - 1))
                }
            };
            chunk.functions.push(function);
            FunctionId(chunk.functions.len() as u32 - 1)
        };
        chunk.exports = functions.into_iter().zip(given()).map(export).collect();
        match (verify_bodies(script, id, chunk, script_arrays), bodies) {
            (Ok(chunk), _) => Ok((chunk, warnings)),
            (Err(error), [_]) => Err(refuse_whole(0, error.message)),
            (Err(_), _) => Err(Refusal::Crowded),
        }
    }

    /// Checks bodies for a table that the script never calls, and gives their warnings.
    pub fn check<'a>(
        &self,
        script: &Verified,
        table: ArrayId,
        bodies: &[impl Into<Given<'a>> + Copy],
        reading: impl Into<Reading<'a>>,
    ) -> Result<Diagnostics, Refusal> {
        let (bodies, reading) = (&Vec::from_iter(texts(bodies)), reading.into());
        let request = Request { table, external: None, derivatives: &[], bodies, reading };
        Ok(self.translate(script, request)?.warnings)
    }

    /// Runs the whole compiler with only the declarations that the bodies need. If that fails, it
    /// runs again with all of them, for the sake of the errors' hints and places.
    fn translate(&self, script: &Program, request: Request) -> Result<Translation, Refusal> {
        let (scope, name) = ((&*script.scope, &self.declarations), &script[request.table].name);
        let texts = request.bodies.iter().map(|&(_, text)| text);
        let needed =
            stack::ensure_sufficient(|| Selection::for_bodies(scope, &script.uses, name, texts));
        let translation = needed.and_then(|it| self.translate_with(script, it, request).ok());
        translation.map(Ok).unwrap_or_else(|| {
            self.translate_with(script, Selection::everything(&script.scope, &script.uses), request)
        })
    }

    fn translate_with(
        &self,
        script: &Program,
        selection: Selection,
        Request { table, external, derivatives, bodies, reading }: Request,
    ) -> Result<Translation, Refusal> {
        in_scope(script, selection, bodies, reading.notation, |mut compiler, _, parsed| {
            let adopted = compiler.adopt(script, &self.arrays, &[(table, external)]);
            let (frames, script_arrays) = adopted.map_err(|_| damaged(&compiler.errors.list))?;
            if reading.mode == Mode::Stored {
                compiler.lints.stored = 0..compiler.source.len();
            }
            let (compiled, warnings) = compiler.supply_all(&frames[0], bodies, parsed)?;
            // Bodies that are only checked have no code for their calls, so they cannot be linked.
            if external.is_none() {
                return Ok(Translation { warnings, ..Translation::default() });
            }
            let ids = compiler.order_functions();
            let mut chunk = compiler.program;
            chunk.exports = compiled.iter().map(|body| ids[body.instance.0 as usize]).collect();
            splice(&mut chunk);
            arrays::settle(
                &mut chunk,
                script_arrays.len(),
                compiled.into_iter().map(|it| it.arrays),
            );
            differentiate(&mut chunk, derivatives).map_err(|refused| match bodies {
                &[(position, text)] => {
                    Refusal::Mistakes(vec![(position, vec![place(refused, text, &chunk)])])
                }
                // Smaller chunks will show whose fault it is.
                _ => Refusal::Crowded,
            })?;
            for id in &chunk.exports {
                order::order(&mut chunk.functions[id.0 as usize]);
            }
            Ok(Translation { chunk, script_arrays, warnings })
        })
    }
}

/// Expands each `grad` in the bodies, and then replaces them by their `derivatives`.
fn differentiate(chunk: &mut Program, derivatives: &[&[u32]]) -> Result<(), Refused> {
    gradient::function::expand(chunk, &[]).map_err(|(refused, _)| refused)?;
    for by in derivatives {
        for id in chunk.exports.clone() {
            let body = std::mem::take(&mut chunk.functions[id.0 as usize]);
            chunk.functions[id.0 as usize] = gradient::function::of_body(chunk, body, by)?;
        }
    }
    Ok(())
}

/// Why the body whose `text` is given has no derivative, as an error in that text.
fn place(Refused { line, message, help }: Refused, text: &str, chunk: &Program) -> Diagnostic {
    let error = match source::locate(&chunk.sources, line & !SCRIPT_LINE) {
        (Some(file), line) => {
            Diagnostic::error(0..text.len(), format!("at {file}:{line}, {message}"))
        }
        (None, own) if own != line => {
            Diagnostic::error(0..text.len(), format!("at line {own} of the script, {message}"))
        }
        (None, line) => Diagnostic::error(line_span(text, line), message),
    };
    error.with_help(help)
}

/// Those of the `bodies` that are texts, each with its position.
fn texts<'a>(bodies: &[impl Into<Given<'a>> + Copy]) -> impl Iterator<Item = (usize, &'a str)> {
    bodies.iter().enumerate().filter_map(|(at, &body)| Some((at, body.into().text()?)))
}

/// A body for `external` that fails an `assert` with the text `message`.
fn trapping(external: &Extern, message: TextId) -> Function {
    let params: Vec<Reg> =
        (0..).zip(&external.params).map(|(index, &ty)| Reg { index, ty }).collect();
    let zeros = external.results.iter().map(|&ty| Scalar::zero(ty).into());
    let code = vec![
        Instr::new(Op::Assert, [], [Operand::constant(false), message.into()], 1),
        Instr::new(Op::Return, [], zeros, 1),
    ];
    let (register_count, results) = (params.len() as u32, external.results.clone());
    Function { name: String::new(), params, results, register_count, code }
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
    notation: &Notation,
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

    stack::ensure_sufficient(|| {
        let syntax::Parts { tree, script: statements, bodies, interfaces } =
            syntax::parse_parts(&text, &scope, &sites, &appendix.pieces)
                .map_err(|errors| damaged(&errors))?;
        let parsed: Vec<_> = sites.into_iter().zip(bodies).collect();
        let mut compiler = Compiler::new(&script.source_name, &text, &tree, DefaultTypes::SCRIPT);
        (compiler.lints.stored, compiler.notation) = (0..scope_len, notation);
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
