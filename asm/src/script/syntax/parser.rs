//! The parser's place in the tokens, its errors, and how it carries on after one.

use rustc_hash::FxHashSet;

use super::expression::is_infix;
use super::lexer::{self, Kind, Token};
use super::{Block, CARRY_ON, ExprId, MAX_NESTING, Name, SLASHES, SourceRange, Supplied, Tree};
use crate::Diagnostic;
use crate::script::{Failed, MAX_ERRORS, MAX_SOURCE_BYTES, Result};

pub struct Parser<'s> {
    source: &'s str,
    tokens: Vec<Token>,
    pub position: usize,
    /// The `(` and `[` that are open. Inside one, a line end means nothing.
    pub brackets: u32,
    pub nesting: u32,
    pub tree: Tree<'s>,
    /// The items of lists that are still being read.
    pub items: Vec<ExprId>,
    /// The names assigned to since the last `fn`.
    pub assigned: FxHashSet<&'s str>,
    pub is_in_interface: bool,
    /// In an `extern fn`'s formula, integer literals may act as floats: they can be huge, or -0.
    pub is_in_formula_body: bool,
    /// In a formula of `eval`, an index may be `:`.
    pub is_in_eval: bool,
    /// In the condition of a `Piecewise`, `^` may be exclusive or.
    pub is_in_condition: bool,
    errors: Vec<Diagnostic>,
}

pub type Parsed<T> = Result<T, Vec<Diagnostic>>;

pub fn parse_script(source: &str) -> Parsed<(Tree<'_>, Block<'_>)> {
    let mut parser = Parser::new(source)?;
    let block = parser.part(SourceRange::whole(source), Parser::script)?;
    Ok((parser.tree, block))
}

/// Parses one expression, in which `^` is `**`.
pub fn parse_formula(source: &str) -> Parsed<(Tree<'_>, ExprId)> {
    let mut parser = Parser::new(source)?;
    parser.is_in_eval = true;
    let formula = parser.part(SourceRange::whole(source), Parser::formula)?;
    Ok((parser.tree, formula))
}

/// Parses the `part` of `source` that holds a formula's definitions, and adds to its `tree`.
pub fn parse_definitions<'s>(
    source: &'s str,
    part: SourceRange,
    tree: Tree<'s>,
) -> Parsed<(Tree<'s>, Block<'s>)> {
    let mut parser = Parser { tree, ..Parser::new(source)? };
    let block = parser.part(part, Parser::script)?;
    Ok((parser.tree, block))
}

/// Several texts in one tree.
pub struct Parts<'s> {
    pub tree: Tree<'s>,
    pub script: Block<'s>,
    pub bodies: Vec<Parsed<Supplied<'s>>>,
    pub interfaces: Vec<Parsed<Block<'s>>>,
}

/// Parses a script, bodies for an `extern fn` of it, and the interfaces of its libraries.
/// The script and each interface may come in several pieces.
pub fn parse_parts<'s>(
    source: &'s str,
    script: &[SourceRange],
    bodies: &[SourceRange],
    interfaces: &[Vec<SourceRange>],
) -> Parsed<Parts<'s>> {
    let mut parser = Parser::new(source)?;
    let script = parser.pieces(script)?;
    let bodies = bodies.iter().map(|&body| parser.part(body, Parser::supplied)).collect();
    parser.is_in_interface = true;
    let interfaces = interfaces.iter().map(|pieces| parser.pieces(pieces)).collect();
    Ok(Parts { tree: parser.tree, script, bodies, interfaces })
}

impl<'s> Parser<'s> {
    fn new(source: &'s str) -> Parsed<Self> {
        if source.len() > MAX_SOURCE_BYTES {
            let message = format!("the text is longer than {} MiB", MAX_SOURCE_BYTES >> 20);
            return Err(vec![Diagnostic::error(0..0, message)]);
        }
        Ok(Self {
            source,
            tree: Tree { exprs: Vec::with_capacity(source.len() / 3), lists: Vec::new() },
            tokens: Vec::new(),
            position: 0,
            brackets: 0,
            nesting: 0,
            items: Vec::new(),
            assigned: FxHashSet::default(),
            is_in_interface: false,
            is_in_formula_body: false,
            is_in_eval: false,
            is_in_condition: false,
            errors: Vec::new(),
        })
    }

    fn pieces(&mut self, pieces: &[SourceRange]) -> Parsed<Block<'s>> {
        let mut statements = Vec::new();
        for &piece in pieces {
            statements.append(&mut self.part(piece, Self::script)?);
        }
        Ok(statements)
    }

    fn part<T>(
        &mut self,
        part: SourceRange,
        parse: impl FnOnce(&mut Self) -> Result<T>,
    ) -> Parsed<T> {
        lexer::tokenise(self.source, part, &mut self.tokens);
        (self.position, self.brackets, self.nesting) = (0, 0, 0);
        match parse(self) {
            Ok(parsed) if self.errors.is_empty() => Ok(parsed),
            _ => Err(std::mem::take(&mut self.errors)),
        }
    }

    fn script(&mut self) -> Result<Block<'s>> {
        let mut block = self.statements();
        while self.peek() == Kind::CloseBrace && !self.has_given_up() {
            let site = self.advance();
            self.fail(Diagnostic::error(site.span(), "this `}` closes nothing"));
            block.extend(self.statements());
        }
        Ok(block)
    }

    fn formula(&mut self) -> Result<ExprId> {
        for token in self.tokens.iter_mut().filter(|token| token.kind == Kind::Caret) {
            token.kind = Kind::Power;
        }
        (self.brackets, self.is_in_condition) = (1, false);
        let formula = self.expression()?;
        self.expect(Kind::End, "an operator or the end of the formula")?;
        Ok(formula)
    }

    fn supplied(&mut self) -> Result<Supplied<'s>> {
        if self.peek() != Kind::OpenBrace {
            self.is_in_formula_body = true;
            let formula = self.formula();
            self.is_in_formula_body = false;
            return formula.map(Supplied::Formula);
        }
        let definition = self.definition()?;
        self.expect(Kind::End, "nothing after the block")?;
        Ok(Supplied::Block(definition))
    }

    /// The token `distance` after the next.
    pub fn ahead(&self, distance: usize) -> Token {
        self.tokens[(self.position + distance).min(self.tokens.len() - 1)]
    }

    pub fn peek(&self) -> Kind {
        self.tokens[self.position].kind
    }

    /// The next token, unless a line end stops the statement before it.
    pub fn peek_on_line(&self) -> Kind {
        let token = self.tokens[self.position];
        if token.starts_line && self.brackets == 0 { Kind::End } else { token.kind }
    }

    /// Where the next token is.
    pub fn here(&self) -> SourceRange {
        self.tokens[self.position].site
    }

    /// Where the last token was.
    pub fn behind(&self) -> SourceRange {
        self.tokens[self.position.saturating_sub(1)].site
    }

    pub fn text(&self, site: SourceRange) -> &'s str {
        &self.source[site.span()]
    }

    pub fn advance(&mut self) -> SourceRange {
        let site = self.here();
        self.position += usize::from(self.peek() != Kind::End);
        site
    }

    pub fn eat(&mut self, kind: Kind) -> bool {
        let found = self.peek() == kind;
        // Not `+= usize::from(found)`, which Rust 1.95 miscompiles: rust-lang/rust#158206.
        if found {
            self.position += 1;
        }
        found
    }

    pub fn eat_on_line(&mut self, kind: Kind) -> bool {
        self.peek_on_line() == kind && self.eat(kind)
    }

    pub fn expect(&mut self, kind: Kind, what: &str) -> Result<SourceRange> {
        if self.peek() == kind { Ok(self.advance()) } else { Err(self.unexpected(what)) }
    }

    /// Expects the partner of the bracket at `opener`.
    pub fn close(&mut self, kind: Kind, what: &str, opener: SourceRange) -> Result<SourceRange> {
        if self.peek() == kind {
            return Ok(self.advance());
        }
        let error = self.expected(what).with_related(opener.span(), "this is still open");
        Err(self.fail(error))
    }

    pub fn name(&mut self) -> Result<Name<'s>> {
        let (site, text) = (self.here(), self.text(self.here()));
        let text = match self.peek() {
            Kind::Name => text,
            Kind::QuotedName if text.len() > 2 => &text[1..text.len() - 1],
            _ if lexer::keyword(text).is_some() => {
                let error = Diagnostic::error(site.span(), format!("`{text}` is a keyword"))
                    .with_help(format!("choose another name, or put it in backticks: `{text}`"));
                return Err(self.fail(error));
            }
            _ => return Err(self.unexpected("a name")),
        };
        self.advance();
        Ok(Name { text, site })
    }

    /// Goes one level deeper. The caller lowers `nesting` again.
    pub fn descend(&mut self) -> Result<()> {
        self.nesting += 1;
        if self.nesting <= MAX_NESTING {
            return Ok(());
        }
        let message = format!("this is nested more than {MAX_NESTING} levels deep");
        let error = Diagnostic::error(self.here().span(), message)
            .with_help("move a part of it into a `let` or a function");
        Err(self.fail(error))
    }

    pub fn fail(&mut self, error: Diagnostic) -> Failed {
        // Every open block meets the same end of the text; once is enough.
        if !self.has_given_up() && self.errors.last().is_none_or(|last| last.span != error.span) {
            self.errors.push(error);
        }
        Failed
    }

    pub fn has_given_up(&self) -> bool {
        self.errors.len() >= MAX_ERRORS
    }

    pub fn unexpected(&mut self, what: &str) -> Failed {
        self.fail(self.expected(what))
    }

    /// The error for finding the next token in place of `what`.
    pub fn expected(&self, what: &str) -> Diagnostic {
        let (site, found) = (self.here(), self.text(self.here()));
        let message = match (self.peek(), found.chars().next()) {
            (_, None) => format!("expected {what}, but the text ends"),
            (Kind::Foreign, Some(quote @ ('"' | '`'))) => {
                format!("the closing {quote} is missing from this line")
            }
            (Kind::Foreign, Some(c)) if !c.is_ascii_graphic() => {
                format!("expected {what}, found the character U+{:04X}", u32::from(c))
            }
            _ => format!("expected {what}, found `{found}`"),
        };
        Diagnostic {
            help: self.advice().map(Into::into).or_else(|| self.backtick_advice()),
            ..Diagnostic::error(site.span(), message)
        }
    }

    /// Advice for a column's name that has spaces, such as `Unit price` or `Sales 2020`.
    fn backtick_advice(&self) -> Option<String> {
        const LONGEST: usize = 60;
        let is_word = |token: &&Token| {
            matches!(token.kind, Kind::Name | Kind::Number)
                || lexer::keyword(self.text(token.site)).is_some()
        };
        let first = self.tokens[..self.position].last().filter(|it| it.kind == Kind::Name)?;
        let last = self.tokens[self.position..].iter().take_while(is_word).last()?;
        let words = self.text(first.site.to(last.site));
        ((self.is_in_eval || self.is_in_formula_body) && words.len() <= LONGEST)
            .then(|| format!("if this is one name, put it in backticks: `{words}`"))
    }

    /// What someone who knows another language may have meant by the next token.
    fn advice(&self) -> Option<&'static str> {
        let line = self.tokens[..=self.position].iter().rev();
        let mut line = line.take_while(|token| token.site.line == self.here().line);
        // The first word of the statement, which may follow others on its line.
        let is_edge = |token: &Token| {
            matches!(token.kind, Kind::OpenBrace | Kind::CloseBrace | Kind::Semicolon)
        };
        let earlier = line.clone().skip(1).take_while(|token| !is_edge(token));
        let first = self.text(earlier.last().map_or(self.here(), |token| token.site));
        let is_before_value = self.position > 0 && matches!(self.text(self.behind()), "[" | ",");
        let is_after_value = self.position > 0
            && matches!(
                self.tokens[self.position - 1].kind,
                Kind::Name | Kind::Number | Kind::CloseParen | Kind::CloseBracket
            );
        Some(match (self.text(self.here()), first) {
            ("&&", _) => "write `and`",
            ("||", _) => "write `or`",
            ("!", _) if !is_after_value => "write `not`",
            ("/*", _) => "a comment starts with `#`",
            _ if line.any(|token| token.kind == Kind::FloorSlash) => SLASHES,
            ("?", _) => "write `if condition { a } else { b }`",
            ("'", _) => "text stands in double quotes",
            ("as", _) => "a cast looks like `f32(x)`",
            ("\\", _) => CARRY_ON,
            ("×" | "·", _) => "write `*`",
            ("÷", _) => "write `/`",
            ("–", _) => "write `-`",
            ("²", _) => "write `** 2`",
            (":" | "..", _) if self.is_in_eval && self.brackets > 1 => {
                "an index is a number, or `:` for a whole axis, as in `x[:, 0]`"
            }
            ("=", _) if self.is_in_eval => "a formula assigns nothing; to compare, write `==`",
            (":", _) if is_before_value => "there are no slices; index each element, in a loop",
            ("step", "for" | "parallel") => "write `by`, as in `0..n by 2`",
            ("range", "for" | "parallel") => "write `a..b` for `range(a, b)`",
            (_, "import" | "from") => {
                "the built-ins need no import; a library takes `use \"name.gs\"`"
            }
            (_, "use") if self.text(self.behind()) == first => "write `use \"name.gs\"`",
            ("{", "loop") => "write `while true`",
            ("{", "let" | "var" | "const" | "return") => "a struct is built as `P(x = 1.0)`",
            (_, "elif") => "write `else if`",
            (_, "def" | "function" | "func") => "a function looks like `fn f(x: f32) -> f32 { … }`",
            (_, "int" | "uint" | "float" | "double" | "bool" | "vec2" | "vec3" | "vec4")
                if self.peek() == Kind::Name =>
            {
                "a variable looks like `var x: f32 = 0.0`"
            }
            (":", "if" | "else" | "while" | "for" | "parallel" | "fn") => {
                "a block stands in braces"
            }
            ("=", "if" | "while" | "assert") => "to compare, write `==`",
            (_, "assert" | "print") if self.text(self.behind()) == first => {
                "its arguments stand in brackets"
            }
            ("if", _) => "write `if condition { a } else { b }`",
            (".." | "..=", _) => "a range stands only after the `in` of `for` or `parallel`",
            _ if self.ahead(0).starts_line && is_infix(self.peek()) => CARRY_ON,
            _ => return None,
        })
    }

    /// Skips the bad statement that began at the token `start`, with any blocks that it has.
    pub fn recover(&mut self, start: usize) {
        let failure = std::mem::replace(&mut self.position, start);
        let (mut braces, mut brackets) = (0u32, 0u32);
        loop {
            let Token { kind, starts_line, .. } = self.ahead(0);
            let is_past = braces == 0 && self.position > start && self.position >= failure;
            match kind {
                Kind::End => return,
                Kind::CloseBrace if braces == 0 => return,
                Kind::Let | Kind::Var | Kind::Const | Kind::Fn | Kind::Parallel
                    if is_past && starts_line =>
                {
                    return;
                }
                Kind::Else => {}
                _ if is_past && starts_line && brackets == 0 => return,
                Kind::OpenBrace => braces += 1,
                Kind::CloseBrace => braces -= 1,
                Kind::OpenParen | Kind::OpenBracket => brackets += 1,
                Kind::CloseParen | Kind::CloseBracket => brackets = brackets.saturating_sub(1),
                _ => {}
            }
            self.position += 1;
        }
    }
}
