//! Making a library: its bytecode, and the interface that its users are compiled against.
//!
//! The interface is the library's text, each token on its own line still, without comments, and
//! with a `;` for the body of each function that has become bytecode. That is every function that
//! means the same wherever it is called: one that takes no array, and reaches no stage, `print`
//! or `try`.
//!
//! Its last line is a comment that gives the library's [`origin`].

use std::path::Path;

use crate::program::Names;
use crate::script::compiler::Compiler;
use crate::script::function::{Declared, Key, Param};
use crate::script::syntax::{self, Keyword, Parsed, SourceRange, Stmt, StmtKind};
use crate::{Diagnostic, Program};

const ORIGIN_MARK: &str = "# origin ";

pub fn suits_library(statement: &Stmt) -> bool {
    match &statement.kind {
        StmtKind::Use(..) | StmtKind::Struct(..) | StmtKind::Primitives(..) => true,
        StmtKind::Function(function) => function.external.is_none(),
        StmtKind::Declare(declaration) => declaration.keyword == Keyword::Const,
        _ => false,
    }
}

/// Whether a text only declares things for others to use.
pub fn is_library(statements: &[Stmt]) -> bool {
    !statements.is_empty() && statements.iter().all(suits_library)
}

pub fn check(statements: &[Stmt]) -> Parsed<()> {
    let Some(other) = statements.iter().find(|statement| !suits_library(statement)) else {
        return Ok(());
    };
    let message = "a library holds only `fn`, `const`, `struct`, `primitives` and `use`";
    let help = "move this to the script, and pass what a function needs as its arguments";
    Err(vec![Diagnostic::error(other.site.span(), message).with_help(help)])
}

fn becomes_bytecode(declared: &Declared) -> bool {
    declared.library_id.is_none()
        && declared.barred.is_none()
        && !declared.has_try
        && declared.params.iter().all(|param| matches!(param, Param::Value(_)))
}

impl Compiler<'_> {
    /// Asks for the code of each function that becomes bytecode, and writes the interface of the
    /// library whose text is the first `len` bytes.
    pub fn export(&mut self, len: usize) {
        let mut bodies = Vec::new();
        for function in 0..self.functions.declared.len() {
            let declared = &self.functions.declared[function];
            if becomes_bytecode(declared) {
                let syntax::Function { name, definition, .. } = declared.syntax;
                bodies.push(definition.start.to(definition.end));
                let instance = self.request(Key { function, ..Key::default() }, name.site);
                self.program.exports.extend(instance);
            }
        }
        self.program.is_library = true;
        let source = &self.source[..len];
        self.program.scope = outline(source, &bodies);
        if let Some(origin) = digest(&self.program, source) {
            self.program.scope += &format!("{ORIGIN_MARK}{origin}\n");
        }
    }

    /// Puts a library's functions in order. The exports choose their names first, so that those
    /// follow from the interface alone.
    pub fn assemble_library(&mut self) {
        let ids = self.order_functions();
        let (program, mut names) = (&mut self.program, Names::default());
        program.exports.iter_mut().for_each(|id| *id = ids[id.0 as usize]);
        let others = ids.iter().filter(|id| program.exports.binary_search(id).is_err());
        for id in program.exports.iter().chain(others) {
            names.claim(&mut program.functions[id.0 as usize].name);
        }
    }
}

/// What a library was made from, unless it or one that it uses was written as assembly. Releases
/// make different bytecode of one source, so only this shows that an old `.gvm` and a `.gs` are one
/// library.
pub fn origin(library: &Program) -> Option<&str> {
    library.scope.lines().next_back()?.strip_prefix(ORIGIN_MARK)
}

/// The [`origin`] of a new `library`. Stored files hold it, so it must never change.
fn digest(library: &Program, source: &str) -> Option<String> {
    const DIGITS: usize = 32;
    let mut hasher = blake3::Hasher::new();
    let mut add = |part: &str| _ = hasher.update(part.as_bytes()).update(&[0]);
    add(&Path::new(&library.source_name).file_stem().unwrap_or_default().to_string_lossy());
    add(&outline(source.trim_start_matches('\u{FEFF}'), &[]));
    for used in &library.uses {
        add(origin(used)?);
    }
    Some(hasher.finalize().to_hex()[..DIGITS].into())
}

/// `source` without its comments, and with a `;` for each of `bodies`, which are in order.
fn outline(source: &str, mut bodies: &[SourceRange]) -> String {
    let (mut text, mut last) = (String::new(), SourceRange { line: 1, ..SourceRange::default() });
    // The line that `text` has come to.
    let mut line = 1;
    for token in syntax::tokens(source) {
        let gap = &source[last.end as usize..token.start as usize];
        last = token;
        if let Some(body) = bodies.first().filter(|body| body.start <= token.start) {
            if token.end == body.end {
                text.push(';');
                bodies = &bodies[1..];
            }
            continue;
        }
        text.extend((line..token.line).map(|_| '\n'));
        line = token.line;
        text += gap.rsplit('\n').next().unwrap_or_default();
        text += &source[token.span()];
    }
    text + "\n"
}
