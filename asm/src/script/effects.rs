//! The lint for a function that changes an argument which it was given as a copy, as if its caller
//! would see the change: `fn bump(count: i32) { count += 1 }`.

use smallvec::SmallVec;

use super::compiler::Compiler;
use super::function::Declared;
use super::lvalue::{Lvalue, LvalueKind};
use super::syntax::{ExprId, Name, SourceRange};
use crate::program::Role;

/// What the function being compiled has done so far.
#[derive(Default)]
pub struct Effects {
    /// Whether it may do anything that its caller can see, besides giving a result.
    pub has_effect: bool,
    /// The parameters that are copies, and that it assigns to.
    copies: SmallVec<[ParamCopy; 1]>,
}

#[derive(Clone, Copy)]
pub struct ParamCopy {
    declared: SourceRange,
    first_assignment: Option<SourceRange>,
    /// Whether it may be read after that, other than to assign to it again.
    is_read_later: bool,
}

impl Effects {
    pub fn note_effect(&mut self) {
        self.has_effect = true;
    }

    pub fn note_param(&mut self, name: Name, is_handed_back: bool, is_assigned: bool) {
        self.has_effect |= is_handed_back;
        let copy = ParamCopy { declared: name.site, first_assignment: None, is_read_later: false };
        self.copies.extend((is_assigned && !is_handed_back).then_some(copy));
    }

    /// Notes a use of the name that is declared at `site`.
    pub fn note_use(&mut self, site: SourceRange) {
        if let Some(copy) = self.copy_mut(site) {
            copy.is_read_later |= copy.first_assignment.is_some();
        }
    }

    fn copy_mut(&mut self, declared: SourceRange) -> Option<&mut ParamCopy> {
        self.copies.iter_mut().find(|copy| copy.declared == declared)
    }
}

impl Compiler<'_> {
    /// The parameter that an assignment to `target` is about to change, as it is before that.
    pub fn changed_param(&mut self, target: ExprId) -> Option<ParamCopy> {
        let declared = self.scope.find(self.tree.root(target)?.text)?.name.site;
        self.body.effects.copy_mut(declared).copied()
    }

    /// `changed` is from [`changed_param`](Self::changed_param).
    pub fn note_assignment(
        &mut self,
        place: Lvalue,
        changed: Option<ParamCopy>,
        site: SourceRange,
    ) {
        if let LvalueKind::Memory(view) = place.kind {
            self.body.effects.has_effect |= self.program[view.first].role != Role::Private;
        }
        // The next iteration of a loop may read what this one assigns.
        let is_in_loop = self.body.has_break.is_some();
        if let Some(before) = changed
            && let Some(copy) = self.body.effects.copy_mut(before.declared)
        {
            copy.first_assignment.get_or_insert(site);
            copy.is_read_later = before.is_read_later || is_in_loop;
        }
    }

    /// At the end of a function, refuses an assignment to a parameter that cannot matter.
    pub fn lint_changed_copies(&mut self, declared: &Declared) {
        let Effects { has_effect, copies } = &self.body.effects;
        let does_nothing = !has_effect && declared.result.is_none();
        // Generated bodies are full of dead code, and mean nothing by it.
        let is_handwritten = self.body.supply.is_none();
        let is_lost = |copy: &&ParamCopy| does_nothing || (is_handwritten && !copy.is_read_later);
        let lost =
            copies.iter().filter(is_lost).find_map(|it| Some((it.declared, it.first_assignment?)));
        if let Some((param, site)) = lost {
            let (function, param) = (declared.syntax.name.text, self.quote(param));
            let message = format!("this changes only `{function}`'s own copy of `{param}`");
            let help =
                format!("`return` the new value, or declare the parameter as `inout {param}`");
            self.lint(site, message, help);
        }
    }
}
