//! A text as one diagnostic shows it. A long line keeps only the parts around what is pointed at,
//! and control characters become escapes.

use std::borrow::Cow;

use codespan_reporting::files::{Error, Files, SimpleFile};

use super::printable::{is_unprintable, printable};
use super::{Diagnostic, Span, line_and_column};

/// The bytes in a line that is shown whole, and those shown on each side of a mark in a longer one.
const LONGEST_LINE: usize = 160;
const MARGIN: usize = 40;
const ELLIPSIS: &str = "…";

pub struct Excerpt<'a> {
    file: SimpleFile<&'a str, Cow<'a, str>>,
    /// The parts of the whole text that are shown as something else, in order.
    edits: Vec<(Span, Cow<'a, str>)>,
    /// Where the diagnostic starts in its whole line, from 1.
    column: usize,
}

impl<'a> Excerpt<'a> {
    pub fn new(name: &'a str, source: &'a str, diagnostic: &Diagnostic) -> Self {
        let spans = diagnostic.related.iter().map(|(span, _)| span).chain([&diagnostic.span]);
        let mut marks: Vec<usize> = spans.flat_map(|span| [span.start, span.end]).collect();
        marks.sort_unstable();
        let edits = edits(source, &marks);
        let mut text = Cow::Borrowed(source);
        if !edits.is_empty() {
            let (mut edited, mut copied_to) = (String::new(), 0);
            for (span, shown) in &edits {
                edited.extend([&source[copied_to..span.start], shown]);
                copied_to = span.end;
            }
            text = (edited + &source[copied_to..]).into();
        }
        let (_, column) = line_and_column(source, diagnostic.span.start);
        Self { file: SimpleFile::new(name, text), edits, column }
    }

    /// Where one of the diagnostic's spans has moved to.
    pub fn place(&self, span: &Span) -> Span {
        let place = |at: usize| {
            let earlier = self.edits.iter().take_while(|(span, _)| span.end <= at);
            earlier.fold(at, |at, (span, shown)| at + shown.len() - span.len())
        };
        place(span.start)..place(span.end)
    }
}

/// The long lines' [`cuts`], and an escape for each control character between the first and the last
/// marked line that they leave.
fn edits<'a>(source: &'a str, marks: &[usize]) -> Vec<(Span, Cow<'a, str>)> {
    let cuts = cuts(source, marks);
    let is_cut = |at: usize| {
        cuts.get(cuts.partition_point(|cut| cut.end <= at)).is_some_and(|cut| cut.start <= at)
    };
    let [first, last] = [marks[0], marks[marks.len() - 1]].map(|at| source.floor_char_boundary(at));
    let start = source[..first].rfind('\n').unwrap_or(0);
    let end = source[last..].find('\n').map_or(source.len(), |len| last + len);
    let controls =
        source[start..end].match_indices(is_unprintable).map(|(at, it)| (start + at, it));
    let escapes = controls.filter(|&(at, _)| !is_cut(at) && !source[at..].starts_with("\r\n"));
    let mut edits: Vec<_> = escapes.map(|(at, it)| (at..at + it.len(), printable(it))).collect();
    edits.extend(cuts.iter().map(|cut| (cut.clone(), ELLIPSIS.into())));
    edits.sort_by_key(|(span, _)| span.start);
    edits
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
    fn a_mark_stays_under_its_text_after_an_escape() {
        let source = "x\r\n\"\x1b\" wrong\r\n";
        let text = Diagnostic::error(7..12, "no \x07").render("a\u{9b}.gs", source);
        let lines: Vec<&str> = text.lines().collect();
        assert_eq!(lines[..2], [r"error: no \u0007", r"  ┌─ a\u009b.gs:2:5"]);
        assert_eq!(lines[3..], [r#"2 │ "\u001b" wrong"#, "  │          ^^^^^"]);
    }

    #[test]
    fn a_long_span_keeps_its_ends() {
        let source = format!("(a{0}\n{0}\n{0}z)", " + x".repeat(9000));
        let text = Diagnostic::error(0..source.len(), "no").render("a.gs", &source);
        assert!(text.len() < 600 && text.contains("(a + x") && text.contains("+ xz)"), "{text}");
    }
}
