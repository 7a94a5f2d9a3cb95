//! What a caller of `eval` may give besides the formula and its operands.

use std::borrow::Cow;

use crate::Diagnostic;
use crate::script::compiler::{Compiler, DefaultTypes};
use crate::script::libraries::interface;
use crate::script::notation::{Dialect, Notation, ROW};
use crate::script::syntax::{Stmt, StmtKind};
use crate::script::{Failed, Result};

/// What messages call the text of the [definitions](Context::definitions).
pub const DEFINITIONS: &str = "definitions";

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Context {
    pub notation: Notation,
    /// The operand of two axes whose columns the notation names or numbers.
    pub matrix: Option<String>,
    /// Functions, constants and structs, under a script's rules, which the formula may name.
    pub definitions: String,
}

pub static NO_CONTEXT: Context =
    Context { notation: Notation::STANDARD, matrix: None, definitions: String::new() };

impl Context {
    /// That of a `dialect` alone. Any but the standard one numbers the columns of `X`.
    pub fn of(dialect: Dialect) -> Self {
        let matrix = (dialect != Dialect::Standard).then(|| ROW.into());
        Self { notation: Notation { dialect, ..Notation::default() }, matrix, ..Self::default() }
    }

    /// The one text that the compiler reads: the `formula`, and then the definitions.
    pub fn source<'a>(&self, formula: &'a str) -> Cow<'a, str> {
        match &*self.definitions {
            "" => formula.into(),
            definitions => [formula, definitions].join("\n").into(),
        }
    }

    /// The length of the formula in such a `source`.
    pub fn formula_len(&self, source: &str) -> usize {
        source.len() - self.definitions.len() - usize::from(!self.definitions.is_empty())
    }

    /// Makes a diagnostic about the source of `formula` point into just one of its two parts, and
    /// says whether that is the definitions.
    pub fn localise(formula: &str, mut report: Diagnostic) -> (Diagnostic, bool) {
        let is_in_definitions = report.span.start > formula.len();
        report.related.retain(|(span, _)| (span.start > formula.len()) == is_in_definitions);
        let offset = if is_in_definitions { formula.len() + 1 } else { 0 };
        for span in report.related.iter_mut().map(|(span, _)| span).chain([&mut report.span]) {
            *span = span.start - offset..span.end - offset;
        }
        (report, is_in_definitions)
    }
}

pub(super) fn check_definitions(statements: &[Stmt]) -> Result<(), Diagnostic> {
    let is_other =
        |it: &&Stmt| matches!(it.kind, StmtKind::Use(..)) || !interface::suits_library(it);
    statements.iter().find(is_other).map_or(Ok(()), |other| {
        let message = "definitions hold only `fn`, `const` and `struct`";
        Err(Diagnostic::error(other.site.span(), message))
    })
}

impl<'s> Compiler<'s> {
    /// Declares the definitions, which see no operand.
    pub(super) fn declare_definitions(&mut self, statements: &'s [Stmt<'s>]) -> Result<()> {
        if statements.is_empty() {
            return Ok(());
        }
        self.program.sources = vec![DEFINITIONS.to_owned().into()];
        (self.top_level, self.has_definitions) = (statements, true);
        let operands = std::mem::take(&mut self.scope);
        let formula_state = (
            self.promotion.take(),
            self.broadcast.take(),
            std::mem::replace(&mut self.defaults, DefaultTypes::SCRIPT),
        );
        self.statements(statements);
        (self.promotion, self.broadcast, self.defaults) = formula_state;
        for binding in operands.bindings() {
            self.scope.bind(binding.name, binding.symbol);
        }
        let mut functions = self.functions.declared.iter();
        if let Some((name, what)) = functions.find_map(|it| Some((it.syntax.name, it.barred?))) {
            return self.fail(name.site, format!("a function for a formula cannot use {what}"));
        }
        if self.errors.list.is_empty() { Ok(()) } else { Err(Failed) }
    }
}
