//! Lints: errors for code that has a meaning, but hardly the one that its writer intended.
//!
//! A lint never changes the code that is emitted, and does not apply to *stored* text: source that
//! some release has accepted already, and that a `.gvm` file or a pickle holds. That text must go
//! on compiling, whatever later releases refuse. Every lint therefore goes through
//! [`Compiler::report_lint`].

use gpuvm_kernel::Op;
use rustc_hash::{FxHashMap, FxHashSet};

use super::compiler::Compiler;
use super::lvalue::{Lvalue, LvalueKind};
use super::operator;
use super::scope::{Binding, Mutability, Symbol};
use super::syntax::{
    Binary, ExprId, ExprKind, Keyword, Name, Range, Relation, SourceRange, Stmt, StmtKind,
};
use super::value::Value;
use crate::Diagnostic;
use crate::diagnostic::Span;
use crate::program::{ArrayId, Role};

pub const BRACKETS: &str = "join comparisons with `and` or `or`, or put each in brackets";

/// What the lints keep while a text is compiled.
#[derive(Default)]
pub struct Lints<'s> {
    /// The part of the source that is stored text. Libraries say for themselves whether they are.
    pub stored: Span,
    /// Whether the expression in hand is a size, or a loop's bound.
    pub is_in_bound: bool,
    /// The variables in blocks that hide a result, by where they are declared.
    hiding: FxHashMap<SourceRange, Hiding<'s>>,
    /// The `let`s that hold a constant above 1, by where they are declared.
    pub counts: FxHashSet<SourceRange>,
    /// The operations whose high bits a mask drops, once a lint has asked.
    pub masked: Option<FxHashSet<SourceRange>>,
    /// The results that something assigns to.
    assigned: FxHashSet<ArrayId>,
}

struct Hiding<'s> {
    name: Name<'s>,
    result: Lvalue,
    declared: SourceRange,
    /// Whether the variable is ever named after its declaration.
    is_used: bool,
}

impl Lints<'_> {
    /// Notes a use of the name that is declared at `site`.
    pub fn note_use(&mut self, site: SourceRange) {
        if let Some(hiding) = self.hiding.get_mut(&site) {
            hiding.is_used = true;
        }
    }

    pub fn note_assignment(&mut self, result: ArrayId) {
        self.assigned.insert(result);
    }
}

impl<'s> Compiler<'s> {
    /// Whether `span` is in stored text, to which no lint applies.
    pub fn is_stored(&self, span: &Span) -> bool {
        self.lints.stored.contains(&span.start) || self.libraries.is_stored(span)
    }

    /// Records `error`, unless it is about stored text. Compilation goes on either way.
    pub fn report_lint(&mut self, error: Diagnostic) {
        if !self.is_stored(&error.span) {
            self.report(error);
        }
    }

    pub fn lint(&mut self, site: SourceRange, message: impl Into<String>, help: impl Into<String>) {
        self.report_lint(Diagnostic::error(site.span(), message).with_help(help));
    }

    /// `i > 0 & i < n` is the chain `i > (0 & i) < n`.
    pub fn lint_chain(&mut self, links: &[(Relation, ExprId)]) {
        for &(_, middle) in &links[..links.len() - 1] {
            let site = self.tree[middle].site;
            if let ExprKind::Binary(Binary::Arithmetic(op @ (Op::And | Op::Or | Op::Xor)), ..) =
                self.tree[middle].kind
                && !self.source[..site.start as usize].trim_end().ends_with('(')
            {
                let symbol = operator::symbol(op);
                let message = format!("`{symbol}` binds tighter than the comparisons around it");
                self.lint(site, message, BRACKETS);
            }
        }
    }

    /// `i ^ 2` and `2 ^ k`, which are powers in a formula.
    pub fn lint_xor(&mut self, left: SourceRange, right: SourceRange, site: SourceRange) {
        if matches!(self.quote(left), "2" | "10") || self.quote(right) == "2" {
            let help = "for a power, write `**`; for bits, write the number in hex, as in `0x2`";
            self.lint(site, "`^` is exclusive or", help);
        }
    }

    /// After `out total: f32`, `var total = 0.0` declares a new variable, and the result stays zero.
    /// At the top level that is always an error. In a block, it depends on the rest of the script.
    pub fn lint_hiding(&mut self, name: Name<'s>, is_in_block: bool) {
        let Some(Binding { symbol: Symbol::Stored(result), name: hidden, position }) =
            self.scope.find(name.text)
        else {
            return;
        };
        let is_result = matches!(result.kind, LvalueKind::Memory(view)
            if matches!(self.program[view.first].role, Role::Out | Role::InOut));
        // An array parameter is bound to a result too, but under a name of the function's own.
        let is_parameter = self.body.returns.is_some() && position >= self.scope.hidden.end;
        if !is_result || is_parameter || self.body.supply.is_some() {
            return;
        }
        let hiding = Hiding { name, result, declared: hidden.site, is_used: false };
        if is_in_block {
            self.lints.hiding.entry(name.site).or_insert(hiding);
        } else {
            self.report_hiding(&hiding, "");
        }
    }

    /// Once all the code is compiled, refuses each variable that hides a result which nothing
    /// assigns to, or that is itself never used.
    pub fn lint_hiding_in_blocks(&mut self) {
        let given = self.program.externs.iter().flat_map(|external| &external.arrays);
        let given: FxHashSet<ArrayId> = given.map(|given| given.array).collect();
        let mut all: Vec<Hiding> = std::mem::take(&mut self.lints.hiding).into_values().collect();
        all.sort_by_key(|hiding| hiding.name.site.start);
        for hiding in all {
            let is_assigned = |id| self.lints.assigned.contains(&id) || given.contains(&id);
            if !self.arrays_of(hiding.result).any(is_assigned) {
                self.report_hiding(&hiding, ", which nothing assigns to");
            } else if !hiding.is_used {
                self.report_hiding(&hiding, ", and is never used");
            }
        }
    }

    /// A loop variable need not be used, so it is refused only if the result is never assigned to.
    pub fn lint_hiding_counter(&mut self, name: Name<'s>) {
        self.lint_hiding(name, true);
        self.lints.note_use(name.site);
    }

    fn report_hiding(&mut self, &Hiding { name, declared, .. }: &Hiding, detail: &str) {
        let message = format!("this hides the result `{}`{detail}", name.text);
        let error = Diagnostic::error(name.site.span(), message)
            .with_related(declared.span(), "declared here")
            .with_help("a result is a variable already; assign to it, or choose another name");
        self.report_lint(error);
    }

    /// Refuses a name that two of a block's `statements` define. Only `let` and `var` may hide a
    /// name of their own block, or be hidden there.
    pub fn lint_duplicates(&mut self, statements: &[Stmt<'s>]) {
        let mut defined = FxHashMap::default();
        for statement in statements {
            let is_interface = match &statement.kind {
                StmtKind::Declare(declaration) => match declaration.keyword {
                    Keyword::Let | Keyword::Var => continue,
                    keyword => keyword != Keyword::Const,
                },
                _ => false,
            };
            let Some(name) = statement.declared_name().filter(|it| it.text != "_") else {
                continue;
            };
            match defined.insert(name.text, (name.site, is_interface)) {
                // Two inputs, params or results of one name get an error of their own.
                Some((earlier, was_interface)) if !(is_interface && was_interface) => {
                    self.report_duplicate(name, earlier);
                }
                _ => {}
            }
        }
    }

    pub fn report_duplicate(&mut self, name: Name, earlier: SourceRange) {
        let error =
            Diagnostic::error(name.site.span(), format!("`{}` is declared twice", name.text))
                .with_related(earlier.span(), "first declared here")
                .with_help("rename one of them, or remove it");
        self.report_lint(error);
    }

    /// `10..0` and `n - 1..=0` do not count down: they are empty.
    pub fn lint_backwards(&mut self, range: &Range<'s>, [start, end]: [Value; 2]) {
        let kind = |id: ExprId| &self.tree[id].kind;
        let Some(last) = self.known_integer(end) else { return };
        let is_backwards = match (self.known_integer(start), kind(range.start), kind(range.end)) {
            (Some(first), _, ExprKind::Integer(_))
            | (Some(first), ExprKind::Name(_), ExprKind::Name(_)) => first > last,
            (None, _, ExprKind::Integer(_)) => {
                self.is_near_count(range.start) && last <= i128::from(range.is_inclusive)
            }
            // `1..K` is fine in code that is meant to work for any constant `K`.
            _ => false,
        };
        if is_backwards {
            let (high, low) = (self.quote(start.site), self.quote(end.site));
            let message = format!("this range is empty: it does not count down from `{high}`");
            let help = format!("to count down, add `by -1`; to count up, start at `{low}`");
            self.lint(start.site.to(end.site), message, help);
        }
    }

    /// Whether `binding` is a size, or a `let` or a param's default above 1.
    fn is_count(&self, binding: Binding) -> bool {
        match binding.symbol {
            Symbol::Size(..) | Symbol::Local(_, Mutability::Size) => true,
            Symbol::Stored(Lvalue { kind: LvalueKind::Memory(view), .. }) => {
                let default = self.program[view.first].values.iter().flatten().next();
                default.and_then(|it| it.as_integer()).is_some_and(|it| it > 1)
            }
            _ => self.lints.counts.contains(&binding.name.site),
        }
    }

    /// Whether `id` is the name of a count, perhaps with a small literal added or taken away.
    fn is_near_count(&self, id: ExprId) -> bool {
        match self.tree[id].kind {
            ExprKind::Name(text) => {
                self.scope.find(text).is_some_and(|binding| self.is_count(binding))
            }
            ExprKind::Binary(Binary::Arithmetic(Op::Add | Op::Sub), size, offset) => {
                matches!(self.tree[offset].kind, ExprKind::Integer(0..=2))
                    && matches!(self.tree[size].kind, ExprKind::Name(_))
                    && self.is_near_count(size)
            }
            _ => false,
        }
    }
}
