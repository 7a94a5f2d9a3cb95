//! Warnings for code that is valid, but seldom means what its writer meant.

use gpuvm_kernel::{Op, Scalar, Type};

use super::compiler::Compiler;
use super::constant::Constant;
use super::operator;
use super::place::{Home, Place};
use super::scope::Symbol;
use super::syntax::{Binary, ExprId, ExprKind, Name, Relation, Site};
use crate::Diagnostic;
use crate::program::Role;

pub const BRACKETS: &str = "join comparisons with `and` or `or`, or put each in brackets";

impl Compiler<'_> {
    pub fn doubt(&mut self, site: Site, message: String, help: impl Into<String>) {
        self.warnings.add(Diagnostic::warning(site.span(), message).with_help(help));
    }

    /// `i > 0 & i < n` is the chain `i > (0 & i) < n`.
    pub fn doubt_chain(&mut self, links: &[(Relation, ExprId)]) {
        for &(_, middle) in &links[..links.len() - 1] {
            let site = self.tree[middle].site;
            if let ExprKind::Binary(Binary::Arithmetic(op @ (Op::And | Op::Or)), ..) =
                self.tree[middle].kind
                && !self.source[..site.start as usize].trim_end().ends_with('(')
            {
                let symbol = operator::symbol(op);
                let message = format!("`{symbol}` binds tighter than the comparisons around it");
                self.doubt(site, message, BRACKETS);
            }
        }
    }

    /// After `out total: f32`, a top-level `var total = 0.0` leaves the result at zero for good.
    pub fn doubt_hiding(&mut self, name: Name) {
        if self.body.depth == 0
            && let Some(hidden) = self.scope.find(name.text)
            && let Symbol::Stored(Place { home: Home::Memory(view), .. }) = hidden.symbol
            && self.program[view.first].role == Role::Out
        {
            let message = format!("this hides the result `{}`", name.text);
            let warning = Diagnostic::warning(name.site.span(), message)
                .with_related(hidden.name.site.span(), "declared here")
                .with_help("a result is a variable already; assign to it, or choose another name");
            self.warnings.add(warning);
        }
    }

    /// `i ^ 2` and `2 ^ k`, which are powers in a formula.
    pub fn doubt_xor(&mut self, left: Site, right: Site, site: Site) {
        if matches!(self.quote(left), "2" | "10") || self.quote(right) == "2" {
            let help = "for a power, write `**`; for bits, write the number in hex, as in `0x2`";
            self.doubt(site, "`^` is exclusive or".into(), help);
        }
    }

    /// A constant that became `value`, for being beyond the range of that type. Unsigned
    /// arithmetic is left alone, since hashes wrap on purpose.
    pub fn doubt_range(&mut self, constant: &Constant, value: Scalar, site: Site) {
        let Some(meant) = constant.get(Type::F64).map(Scalar::get::<f64>) else { return };
        let (became, wider) = match (value.ty, value.as_integer()) {
            (Type::I32, Some(wrapped)) if wrapped as f64 != meant => (wrapped.to_string(), "i64"),
            (Type::I64, Some(wrapped)) if wrapped as f64 != meant => (wrapped.to_string(), "f64"),
            (Type::F32, _) if is_beyond_f32(meant) => (value.get::<f32>().to_string(), "f64"),
            _ => return,
        };
        let (text, ty) = (self.quote(site), value.ty);
        let message = format!("`{text}` is beyond the range of `{ty}`, and gives {became}");
        self.doubt(site, message, format!("give it a wider type: `{wider}({text})`"));
    }
}

fn is_beyond_f32(value: f64) -> bool {
    let single = value as f32;
    (single.is_infinite() && value.is_finite()) || (single == 0.0 && value != 0.0)
}
