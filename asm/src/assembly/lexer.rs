//! Tokens, and a cursor over them.

use std::borrow::Cow;

use gpuvm_kernel::{Element, Type};
use logos::Logos;

use super::Parsed;
use crate::Diagnostic;
use crate::diagnostic::Span;

#[derive(Logos, Clone, Copy, Debug, PartialEq, Eq)]
#[logos(skip r"[ \t\r\u{feff}]+")]
#[logos(skip(r"#[^\n]*", allow_greedy = true))]
pub(super) enum Token {
    #[regex(r"[A-Za-z_][A-Za-z0-9_]*(\.[A-Za-z0-9_]+)*")]
    Word,
    #[regex(r"`([^`\\\n]|\\[^\n])*`")]
    QuotedName,
    #[regex(r#""([^"\\\n]|\\[^\n])*""#)]
    Text,
    #[regex(r"\.[a-z]+")]
    Directive,
    #[regex(r"[0-9][0-9_]*|0x[0-9A-Fa-f][0-9A-Fa-f_]*")]
    Integer,
    #[regex(r"([0-9][0-9_]*)?\.[0-9][0-9_]*([eE][+-]?[0-9]+)?|[0-9][0-9_]*[eE][+-]?[0-9]+")]
    Float,
    #[regex(r"[-,:=@()\[\]]|->|\.\.=?")]
    Symbol,
    /// Not made inside brackets. The last token is always one of these.
    #[token("\n")]
    LineEnd,
}

/// Whether a name needs no backticks.
pub(super) fn is_word(name: &str) -> bool {
    let mut lexer = Token::lexer(name);
    lexer.next() == Some(Ok(Token::Word)) && lexer.slice() == name
}

pub(super) struct Name<'a> {
    pub text: Cow<'a, str>,
    pub span: Span,
}

pub(super) struct Cursor<'a> {
    source: &'a str,
    tokens: Vec<(Token, Span)>,
    next: usize,
    /// An offset, and the number of its line.
    counted: (usize, u32),
}

impl<'a> Cursor<'a> {
    pub fn new(source: &'a str) -> Parsed<Self> {
        let (mut tokens, mut open) = (Vec::new(), Vec::new());
        for (token, span) in Token::lexer(source).spanned() {
            let Ok(token) = token else { return Err(unreadable(source, span.start)) };
            match &source[span.clone()] {
                "(" | "[" => open.push(span.clone()),
                ")" | "]" => drop(open.pop()),
                "\n" if !open.is_empty() => continue,
                _ => {}
            }
            tokens.push((token, span));
        }
        if let Some(bracket) = open.pop() {
            return Err(Diagnostic::error(bracket, "this bracket is never closed"));
        }
        tokens.push((Token::LineEnd, source.len()..source.len()));
        Ok(Self { source, tokens, next: 0, counted: (0, 1) })
    }

    /// Skips empty lines, and says whether anything is left.
    pub fn start_line(&mut self) -> bool {
        while self.tokens.get(self.next).is_some_and(|(token, _)| *token == Token::LineEnd) {
            self.next += 1;
        }
        self.next < self.tokens.len()
    }

    pub fn at_line_end(&self) -> bool {
        self.token() == Token::LineEnd
    }

    /// The number of the line that the next token stands on.
    pub fn line(&mut self) -> u32 {
        let ((from, line), to) = (self.counted, self.span().start);
        self.counted = (to, line + self.source[from..to].matches('\n').count() as u32);
        self.counted.1
    }

    pub fn token(&self) -> Token {
        self.tokens[self.next].0
    }

    pub fn span(&self) -> Span {
        self.tokens[self.next].1.clone()
    }

    /// From the start of `first` to the end of the last token taken.
    pub fn span_from(&self, first: &Span) -> Span {
        first.start..self.tokens[self.next - 1].1.end
    }

    pub fn text(&self) -> &'a str {
        &self.source[self.span()]
    }

    /// The text of the token after the next.
    pub fn second_text(&self) -> &'a str {
        self.tokens.get(self.next + 1).map_or("", |(_, span)| &self.source[span.clone()])
    }

    /// Takes the next token, which is not a line's end.
    pub fn take(&mut self) -> &'a str {
        let text = self.text();
        self.next += 1;
        text
    }

    pub fn eat(&mut self, text: &str) -> bool {
        let is_there = self.text() == text;
        self.next += usize::from(is_there);
        is_there
    }

    pub fn expect(&mut self, text: &str) -> Parsed {
        if self.eat(text) { Ok(()) } else { Err(self.expected(&format!("`{text}`"))) }
    }

    pub fn expected(&self, what: &str) -> Diagnostic {
        let Span { start, end } = self.span();
        let (span, found) = match self.token() {
            Token::LineEnd => (start..start, "the end of the line".into()),
            Token::QuotedName => (start..end, self.text().into()),
            _ => (start..end, format!("`{}`", self.text())),
        };
        Diagnostic::error(span, format!("expected {what}, found {found}"))
    }

    /// Items with commas between them, and perhaps one after, up to and with `close`.
    pub fn list<T>(
        &mut self,
        close: &str,
        mut item: impl FnMut(&mut Self) -> Parsed<T>,
    ) -> Parsed<Vec<T>> {
        let mut items = Vec::new();
        while !self.eat(close) {
            items.push(item(self)?);
            if !self.eat(",") && self.text() != close {
                return Err(self.expected(&format!("`,` or `{close}`")));
            }
        }
        Ok(items)
    }

    /// One or more items with commas between them.
    pub fn series<T>(&mut self, mut item: impl FnMut(&mut Self) -> Parsed<T>) -> Parsed<Vec<T>> {
        let mut items = vec![item(self)?];
        while self.eat(",") {
            items.push(item(self)?);
        }
        Ok(items)
    }

    pub fn name(&mut self, what: &str) -> Parsed<Name<'a>> {
        let span = self.span();
        let text = match self.token() {
            Token::Word => self.take().into(),
            Token::QuotedName => self.unquote()?.into(),
            _ => return Err(self.expected(what)),
        };
        Ok(Name { text, span })
    }

    pub fn string(&mut self) -> Parsed<String> {
        if self.token() == Token::Text { self.unquote() } else { Err(self.expected("a string")) }
    }

    pub fn ty(&mut self) -> Parsed<Type> {
        let ty = Type::ALL.into_iter().find(|ty| self.eat(ty.name()));
        ty.ok_or_else(|| self.expected("a register's type, such as `f32`"))
    }

    pub fn element(&mut self) -> Parsed<Element> {
        let element = Element::ALL.into_iter().find(|element| self.eat(element.name()));
        element.ok_or_else(|| self.expected("an element type, such as `f32`"))
    }

    fn unquote(&mut self) -> Parsed<String> {
        let (end, quoted) = (self.span().end - 1, self.take());
        let (mut text, mut rest) = (String::new(), &quoted[1..quoted.len() - 1]);
        while let Some((plain, escape)) = rest.split_once('\\') {
            let Some((character, after)) = unescape(escape) else {
                let backslash = end - escape.len() - 1;
                return Err(Diagnostic::error(backslash..backslash + 1, "unknown escape")
                    .with_help(r#"the escapes are \n \r \t \\ \" \` and \u{1f600}"#));
            };
            text.push_str(plain);
            text.push(character);
            rest = after;
        }
        Ok(text + rest)
    }
}

/// The character that the text after a backslash stands for, and what follows it.
fn unescape(escape: &str) -> Option<(char, &str)> {
    if let Some(rest) = escape.strip_prefix("u{") {
        let (digits, rest) = rest.split_once('}')?;
        return Some((char::from_u32(u32::from_str_radix(digits, 16).ok()?)?, rest));
    }
    let character = match escape.chars().next()? {
        'n' => '\n',
        'r' => '\r',
        't' => '\t',
        same @ ('\\' | '"' | '`') => same,
        _ => return None,
    };
    Some((character, &escape[1..]))
}

/// The error for text at `start` that begins no token.
fn unreadable(source: &str, start: usize) -> Diagnostic {
    let character = source[start..].chars().next().unwrap_or_default();
    let span = start..start + character.len_utf8();
    if matches!(character, '"' | '`') {
        return Diagnostic::error(span, "this quote is not closed on its line");
    }
    let error = Diagnostic::error(span, format!("unexpected `{}`", character.escape_debug()));
    match character {
        '/' | ';' => error.with_help("a comment starts with `#`"),
        '{' | '}' => error.with_help("a block ends at `end`, and a function at the next `fn`"),
        _ if character.is_alphabetic() => error.with_help("put such a name in backticks"),
        _ => error,
    }
}
