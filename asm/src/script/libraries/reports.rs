//! Moves what is reported in an interface to the place in the user's text that led there.

use super::Libraries;
use crate::Diagnostic;
use crate::diagnostic::Span;
use crate::program::source::FILE_LINES;
use crate::script::syntax::SourceRange;

fn holds(outer: SourceRange, span: &Span) -> bool {
    outer.start as usize <= span.start && span.end <= outer.end as usize
}

impl Libraries<'_> {
    /// The library whose interface holds `span`.
    fn library_of(&self, span: &Span) -> Option<usize> {
        self.parts.iter().position(|&part| holds(part, span))
    }

    /// Whether `span` is in the interface of a library that was not compiled from its source.
    pub fn is_stored(&self, span: &Span) -> bool {
        self.library_of(span).is_some_and(|library_id| !self.all[library_id].is_from_source)
    }

    /// The part of the text that `line` is in, unless that is the user's own.
    pub fn part_with(&self, line: u32) -> Option<SourceRange> {
        self.parts.get((line / FILE_LINES).checked_sub(1)? as usize).copied()
    }

    /// The file and line of a place in an interface.
    pub(super) fn describe(&self, site: SourceRange) -> String {
        self.library_of(&site.span())
            .filter(|_| !self.is_partial)
            .map(|library_id| self.line_at(library_id, site.span()).0)
            .unwrap_or_default()
    }

    /// The same, and the text of that line.
    fn line_at(&self, library_id: usize, span: Span) -> (String, &str) {
        let library = &self.all[library_id];
        let line = library.scope[..span.start - self.parts[library_id].start as usize]
            .matches('\n')
            .count();
        let text = library.scope.split('\n').nth(line).unwrap_or_default();
        (format!("{}:{}", library.source_name, line + 1), text.trim().trim_end_matches(';'))
    }

    /// The call that is to blame for what goes wrong in `function`: `call`, or if that is in an
    /// interface, the one that its own function was made for.
    pub fn enter(
        &mut self,
        function: SourceRange,
        call: SourceRange,
        outer: Option<SourceRange>,
    ) -> SourceRange {
        let call = outer.filter(|_| self.library_of(&call.span()).is_some()).unwrap_or(call);
        if self.library_of(&function.span()).is_some() {
            self.entered.push((function, call));
        }
        call
    }

    /// `report`, with no span left in an interface.
    pub fn attribute(&self, mut report: Diagnostic) -> Diagnostic {
        const LONGEST_QUOTE: usize = 120;
        if self.is_partial {
            return report;
        }
        let related = std::mem::take(&mut report.related);
        let library_id = self.library_of(&report.span);
        let (mut inside, mut outside) = (Vec::new(), Vec::new());
        for (span, why) in related {
            match self.library_of(&span) {
                None => outside.push((span, why)),
                other if other == library_id => inside.push((span, why)),
                Some(other) => {
                    let (place, text) = self.line_at(other, span);
                    let text = &text[..text.floor_char_boundary(LONGEST_QUOTE)];
                    let note = format!("{why}: {place}: {text}");
                    report.help =
                        Some(report.help.map_or(note.clone(), |it| format!("{it}\n{note}")));
                }
            }
        }
        let Some(library_id) = library_id else { return Diagnostic { related: outside, ..report } };

        let mut calls = self.entered.iter().filter(|(function, _)| holds(*function, &report.span));
        let blamed = (outside.pop().map(|(span, _)| span))
            .or_else(|| calls.next().map(|(_, call)| call.span()))
            .filter(|span| self.library_of(span).is_none())
            .or_else(|| self.declared[library_id].as_ref().map(|(_, path)| path.span()));
        let (library, start) = (&self.all[library_id], self.parts[library_id].start as usize);
        report.related = inside;
        for span in report.related.iter_mut().map(|(span, _)| span).chain([&mut report.span]) {
            *span = span.start - start..span.end - start;
        }
        let report = report.in_file(&library.source_name, &library.scope);
        Diagnostic { span: blamed.unwrap_or_default(), related: outside, ..report }
    }
}
