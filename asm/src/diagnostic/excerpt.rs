//! A text as one diagnostic shows it: of a long line, only the parts around what is pointed at.

use std::borrow::Cow;

use codespan_reporting::files::{Error, Files, SimpleFile};

use super::{Diagnostic, Span};

/// The bytes in a line that is shown whole, and those shown on each side of a mark in a longer one.
const LONGEST_LINE: usize = 160;
const MARGIN: usize = 40;
const ELLIPSIS: &str = "…";

pub struct Excerpt<'a> {
    file: SimpleFile<&'a str, Cow<'a, str>>,
    /// The parts of the whole text that have given way to an ellipsis, in order.
    cuts: Vec<Span>,
    /// Where the diagnostic starts in its whole line, from 1.
    column: usize,
}

impl<'a> Excerpt<'a> {
    pub fn new(name: &'a str, source: &'a str, diagnostic: &Diagnostic) -> Self {
        let spans = diagnostic.related.iter().map(|(span, _)| span).chain([&diagnostic.span]);
        let mut marks: Vec<usize> = spans.flat_map(|span| [span.start, span.end]).collect();
        marks.sort_unstable();
        let cuts = cuts(source, &marks);
        let mut text = Cow::Borrowed(source);
        if !cuts.is_empty() {
            let starts = [0].into_iter().chain(cuts.iter().map(|cut| cut.end));
            let ends = cuts.iter().map(|cut| cut.start).chain([source.len()]);
            let kept: Vec<&str> =
                starts.zip(ends).map(|(start, end)| &source[start..end]).collect();
            text = kept.join(ELLIPSIS).into();
        }
        let before = &source[..source.floor_char_boundary(diagnostic.span.start)];
        let column = before.chars().rev().take_while(|&c| c != '\n').count() + 1;
        Self { file: SimpleFile::new(name, text), cuts, column }
    }

    /// Where one of the diagnostic's spans has moved to.
    pub fn place(&self, span: &Span) -> Span {
        let place = |at: usize| {
            let earlier = self.cuts.iter().take_while(|cut| cut.end <= at);
            earlier.fold(at, |at, cut| at + ELLIPSIS.len() - cut.len())
        };
        place(span.start)..place(span.end)
    }
}

/// All of each long line that is far from every mark. A line with no mark keeps its start.
fn cuts(source: &str, marks: &[usize]) -> Vec<Span> {
    let (mut cuts, mut start) = (Vec::new(), 0);
    let mut cut = |from: usize, to: usize| {
        if from + MARGIN < to {
            cuts.push(source.ceil_char_boundary(from)..source.floor_char_boundary(to));
        }
    };
    for line in source.split('\n') {
        let end = start + line.len();
        if line.len() > LONGEST_LINE {
            let mut shown_to = None;
            for &mark in marks.iter().filter(|mark| (start..=end).contains(mark)) {
                cut(shown_to.unwrap_or(start), mark.saturating_sub(MARGIN));
                shown_to = Some(mark + MARGIN);
            }
            cut(shown_to.unwrap_or(start + MARGIN), end);
        }
        start = end + 1;
    }
    cuts
}

impl<'a> Files<'a> for Excerpt<'a> {
    type FileId = ();
    type Name = &'a str;
    type Source = &'a str;

    fn name(&'a self, (): ()) -> Result<&'a str, Error> {
        Ok(self.file.name())
    }

    fn source(&'a self, (): ()) -> Result<&'a str, Error> {
        Ok(self.file.source())
    }

    fn line_index(&'a self, (): (), byte: usize) -> Result<usize, Error> {
        self.file.line_index((), byte)
    }

    fn line_range(&'a self, (): (), line: usize) -> Result<Span, Error> {
        self.file.line_range((), line)
    }

    /// Only the heading has a column.
    fn column_number(&'a self, (): (), _line: usize, _byte: usize) -> Result<usize, Error> {
        Ok(self.column)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_line_is_shown_around_its_marks() {
        let padding = "é".repeat(5000);
        let source = format!("{padding}\nfirst {padding} wrong {padding}\n");
        let span = |word: &str| source.find(word).map(|at| at..at + word.len()).unwrap();
        let error = Diagnostic::error(span("wrong"), "no").with_related(span("first"), "here");
        let (text, margin) = (error.render("a.gs", &source), "é".repeat(20));
        let lines: Vec<&str> = text.lines().collect();
        assert_eq!(lines[1], "  ┌─ a.gs:2:5008");
        assert_eq!(lines[3], format!("2 │ first {margin}…{margin} wrong {margin}…"));
        assert_eq!(lines[4], format!("  │ -----{}^^^^^", " ".repeat(43)));
    }

    #[test]
    fn a_long_span_keeps_its_ends() {
        let source = format!("(a{0}\n{0}\n{0}z)", " + x".repeat(9000));
        let text = Diagnostic::error(0..source.len(), "no").render("a.gs", &source);
        assert!(text.len() < 600 && text.contains("(a + x") && text.contains("+ xz)"), "{text}");
    }
}
