//! What names stand for.

use std::borrow::Cow;

use gpuvm_kernel::Type;
use rustc_hash::FxHashMap;

use super::Parsed;
use super::lexer::Name;
use crate::Diagnostic;
use crate::program::{Function, Reg};

/// One namespace: the arrays, the externs, the functions, or a function's registers.
pub(super) struct Names<'a, T>(FxHashMap<Cow<'a, str>, T>);

impl<T> Default for Names<'_, T> {
    fn default() -> Self {
        Self(FxHashMap::default())
    }
}

impl<'a, T: Copy> Names<'a, T> {
    pub fn define(&mut self, name: &Name<'a>, meaning: T) {
        self.0.insert(name.text.clone(), meaning);
    }

    pub fn find(&self, name: &Name, noun: &str) -> Parsed<T> {
        self.0.get(name.text.as_ref()).copied().ok_or_else(|| {
            unknown(name, &format!("no {noun} above is called"), self.0.keys().map(AsRef::as_ref))
        })
    }
}

/// The error for a name that is not among `known`, with the nearest one that is.
pub(super) fn unknown<'a>(
    Name { text, span }: &Name,
    complaint: &str,
    known: impl Iterator<Item = &'a str>,
) -> Diagnostic {
    /// Comparing is quadratic, and nobody mistypes a longer name.
    const LONGEST: usize = 64;
    let error = Diagnostic::error(span.clone(), format!("{complaint} `{text}`"));
    let comparable = known.filter(|other| text.len().max(other.len()) <= LONGEST);
    match comparable.map(|other| (strsim::osa_distance(text, other), other)).min() {
        Some((distance, near)) if distance <= text.len() / 3 => {
            error.with_help(format!("did you mean `{near}`?"))
        }
        _ => error,
    }
}

/// A function's registers. Writing a name whose scope has ended makes a new register, which may be
/// of another type; reading one gives the old register, for the verifier to refuse.
#[derive(Default)]
pub(super) struct NamedRegisters<'a> {
    names: Names<'a, Reg>,
    /// The indices in scope, which rise, since registers are made in order.
    in_scope: Vec<u32>,
    /// For each open block, the length of `in_scope` when it opened.
    scope_starts: Vec<usize>,
}

impl<'a> NamedRegisters<'a> {
    pub fn read(&self, name: &Name) -> Parsed<Reg> {
        self.names.find(name, "register")
    }

    pub fn visible(&self, name: &Name) -> Option<Reg> {
        let reg = self.names.0.get(name.text.as_ref())?;
        self.in_scope.binary_search(&reg.index).is_ok().then_some(*reg)
    }

    /// The register in scope with this name, or else a new one of type `ty`.
    pub fn write(&mut self, name: &Name<'a>, ty: Type, function: &mut Function) -> Reg {
        self.visible(name).unwrap_or_else(|| {
            let reg = function.new_register(ty);
            self.names.define(name, reg);
            self.in_scope.push(reg.index);
            reg
        })
    }

    pub fn open_block(&mut self) {
        self.scope_starts.push(self.in_scope.len());
    }

    pub fn close_block(&mut self) {
        if let Some(start) = self.scope_starts.pop() {
            self.in_scope.truncate(start);
        }
    }
}
