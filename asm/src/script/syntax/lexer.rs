//! Text to tokens. Nothing fails here: the parser reports what it cannot use.

use logos::{Lexer, Logos};

use super::SourceRange;

#[derive(Clone, Copy, Debug)]
pub struct Token {
    pub kind: Kind,
    pub site: SourceRange,
    /// Whether it is the first on its line, which may end a statement.
    pub starts_line: bool,
}

// Tokens of unbounded length are finished by callbacks, since the generated automaton recurses
// once a character in unoptimised builds.
#[rustfmt::skip]
#[derive(Logos, Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    #[regex(r"[ \t\r\x0C]")]
    #[token("#", |lexer| take_while(lexer, |c| c != '\n'))] Blank,
    #[token("\n")] Newline,

    #[regex(r"[A-Za-z_]|[^\x00-\x7F]", name)] Name,
    #[token("`", |lexer| quoted(lexer, '`'))] QuotedName,
    #[token("\"", |lexer| quoted(lexer, '"'))] Text,
    #[regex(r"\.?[0-9]", number)] Number,

    #[token("(")] OpenParen,    #[token(")")] CloseParen,
    #[token("[")] OpenBracket,  #[token("]")] CloseBracket,
    #[token("{")] OpenBrace,    #[token("}")] CloseBrace,
    #[token(",")] Comma,        #[token(";")] Semicolon,
    #[token(":")] Colon,        #[token("->")] Arrow,
    #[token(".")] Dot,          #[token("=")] Assign,
    #[token("..")] Until,       #[token("..=")] Through,

    #[token("+")] Plus,         #[token("-")] #[token("−")] Minus,
    #[token("*")] Star,         #[token("**")] Power,
    #[token("/")] Slash,        #[token("//")] FloorSlash,
    #[token("%")] Percent,      #[token("~")] Tilde,
    #[token("&")] Ampersand,    #[token("|")] Bar,
    #[token("<<")] ShiftLeft,   #[token(">>")] ShiftRight,
    #[token("^")] Caret,        #[token("@")] At,
    #[regex(r"([-+*/%&|^]|\*\*|//|<<|>>)=")] CompoundAssign,

    #[token("==")] Equal,       #[token("!=")] Unequal,
    #[token("<")] Less,         #[token("<=")] AtMost,
    #[token(">")] Greater,      #[token(">=")] AtLeast,

    /// A stray character, or what another language would have taken.
    #[token("&&")] #[token("||")] #[token("/*")] Foreign,

    And, Break, Const, Continue, Else, False, Fn, For, If, In, Let, Not, Or, Parallel, Return,
    Struct, True, Var, While,

    End,
}

/// `out`, `inout`, `param`, `extern` and `use` are not here: they are names, except at the start
/// of a declaration.
pub fn keyword(word: &str) -> Option<Kind> {
    Some(match word {
        "and" => Kind::And,
        "break" => Kind::Break,
        "const" => Kind::Const,
        "continue" => Kind::Continue,
        "else" => Kind::Else,
        "false" => Kind::False,
        "fn" => Kind::Fn,
        "for" => Kind::For,
        "if" => Kind::If,
        "in" => Kind::In,
        "let" => Kind::Let,
        "not" => Kind::Not,
        "or" => Kind::Or,
        "parallel" => Kind::Parallel,
        "return" => Kind::Return,
        "struct" => Kind::Struct,
        "true" => Kind::True,
        "var" => Kind::Var,
        "while" => Kind::While,
        _ => return None,
    })
}

/// Whether `name` can be written without backticks.
pub fn is_bare(name: &str) -> bool {
    name.starts_with(starts_name) && name.chars().all(is_word) && keyword(name).is_none()
}

/// `name`, in backticks if it needs them.
pub fn spelled(name: &str) -> String {
    if is_bare(name) { name.into() } else { format!("`{name}`") }
}

/// Replaces `tokens` by those of a `part` of `source`, which is shorter than 4 GiB. The last is
/// [`Kind::End`].
pub fn tokenise(source: &str, part: SourceRange, tokens: &mut Vec<Token>) {
    let mut lexer = Kind::lexer(&source[..part.end as usize]);
    lexer.bump(part.start as usize);
    if lexer.remainder().starts_with('\u{FEFF}') {
        lexer.bump('\u{FEFF}'.len_utf8());
    }
    tokens.clear();
    tokens.reserve(part.span().len() * 2 / 3 + 1);
    let (mut line, mut starts_line) = (part.line, true);
    loop {
        // Spaces are most of the blanks, and too simple to start the automaton for.
        lexer.bump(lexer.remainder().bytes().take_while(|&byte| byte == b' ').count());
        let Some(kind) = lexer.next() else { break };
        let kind = match kind.unwrap_or(Kind::Foreign) {
            Kind::Blank => continue,
            Kind::Newline => {
                (line, starts_line) = (line + 1, true);
                continue;
            }
            Kind::Name => keyword(lexer.slice()).unwrap_or(Kind::Name),
            kind => kind,
        };
        let site =
            SourceRange { start: lexer.span().start as u32, end: lexer.span().end as u32, line };
        tokens.push(Token { kind, site, starts_line: std::mem::take(&mut starts_line) });
    }
    let last = tokens.last().map_or(SourceRange { end: part.start, ..part }, |token| token.site);
    tokens.push(Token {
        kind: Kind::End,
        site: SourceRange { start: last.end, ..last },
        starts_line: true,
    });
}

/// Where each token of `source` is.
pub fn tokens(source: &str) -> impl Iterator<Item = SourceRange> {
    let mut tokens = Vec::new();
    tokenise(source, SourceRange { start: 0, end: source.len() as u32, line: 1 }, &mut tokens);
    tokens.pop();
    tokens.into_iter().map(|token| token.site)
}

fn take_while(lexer: &mut Lexer<Kind>, mut belongs: impl FnMut(char) -> bool) {
    let rest = lexer.remainder();
    lexer.bump(rest.find(|c| !belongs(c)).unwrap_or(rest.len()));
}

fn is_word(c: char) -> bool {
    c.is_alphanumeric() || c == '_'
}

fn starts_name(c: char) -> bool {
    c.is_alphabetic() || c == '_'
}

fn name(lexer: &mut Lexer<Kind>) -> bool {
    let is_name = lexer.slice().starts_with(starts_name);
    if is_name {
        take_while(lexer, is_word);
    }
    is_name
}

/// Takes all up to the closing `quote`, and says whether the line has one.
fn quoted(lexer: &mut Lexer<Kind>, quote: char) -> bool {
    let mut is_escaped = false;
    take_while(lexer, |c| {
        let belongs = c != '\n' && c != '\r' && (c != quote || is_escaped);
        is_escaped = quote == '"' && c == '\\' && !is_escaped;
        belongs
    });
    let is_closed = lexer.remainder().starts_with(quote);
    lexer.bump(usize::from(is_closed));
    is_closed
}

/// Takes trailing letters too, so that `1.5f` is refused as a whole.
fn number(lexer: &mut Lexer<Kind>) {
    take_while(lexer, is_word);
    let is_decimal = |text: &str| text.bytes().all(|byte| byte.is_ascii_digit() || byte == b'_');
    let rest = lexer.remainder();
    if is_decimal(lexer.slice()) && rest.starts_with('.') && !rest.starts_with("..") {
        lexer.bump(1);
        take_while(lexer, is_word);
    }
    let (text, rest) = (lexer.slice(), lexer.remainder());
    let is_hex = text.starts_with("0x") || text.starts_with("0X");
    let sign = rest.chars().next().filter(|c| matches!(c, '+' | '-' | '−'));
    if let Some(sign) = sign.filter(|_| !is_hex && text.ends_with(['e', 'E'])) {
        lexer.bump(sign.len_utf8());
        take_while(lexer, is_word);
    }
}
