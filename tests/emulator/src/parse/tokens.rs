//! PTX text as words and punctuation.

use crate::Result;
use crate::opcode::Type;

pub struct Tokens<'a> {
    rest: &'a str,
    /// The next token, which is empty at the end.
    next: &'a str,
    next_line: u32,
    /// The line of the token last taken.
    pub line: u32,
}

impl<'a> Tokens<'a> {
    pub fn new(text: &'a str) -> Self {
        let mut tokens = Self { rest: text, next: "", next_line: 1, line: 1 };
        tokens.take();
        tokens
    }

    pub fn peek(&self) -> &'a str {
        self.next
    }

    pub fn take(&mut self) -> &'a str {
        self.line = self.next_line;
        self.skip_space();
        let (token, rest) = self.rest.split_at(token_length(self.rest));
        self.rest = rest;
        std::mem::replace(&mut self.next, token)
    }

    pub fn eat(&mut self, token: &str) -> bool {
        let found = self.next == token;
        if found {
            self.take();
        }
        found
    }

    pub fn expect(&mut self, token: &str) -> Result<()> {
        match self.take() {
            found if found == token => Ok(()),
            found => Err(format!("expected `{token}`, found `{found}`")),
        }
    }

    pub fn skip_statement(&mut self) {
        while !matches!(self.take(), ";" | "") {}
    }

    pub fn at_number(&self) -> bool {
        self.next.starts_with(|first: char| first.is_ascii_digit() || first == '-')
    }

    pub fn integer(&mut self) -> Result<u64> {
        self.number(Type::U64)
    }

    /// The bits of a literal that stands where a `ty` is wanted.
    pub fn number(&mut self, ty: Type) -> Result<u64> {
        let negative = self.eat("-");
        let text = self.take();
        let integer =
            |digits: &str, radix| u64::from_str_radix(digits.trim_end_matches('U'), radix).ok();
        let signed = |value: u64| if negative { value.wrapping_neg() } else { value };
        let float = |value: f64| match if negative { -value } else { value } {
            value if ty.bits == 32 => (value as f32).to_bits().into(),
            value => value.to_bits(),
        };
        let bits = match text.split_at_checked(2) {
            Some(("0x" | "0X", digits)) => integer(digits, 16).map(signed),
            Some(("0b" | "0B", digits)) => integer(digits, 2).map(signed),
            Some(("0f" | "0F", digits)) if ty.bits == 32 && !negative => integer(digits, 16),
            Some(("0d" | "0D", digits)) if ty.bits == 64 && !negative => integer(digits, 16),
            _ if text.contains(['.', 'e']) => text.parse().ok().map(float),
            _ => integer(text, if text.starts_with('0') { 8 } else { 10 }).map(signed),
        };
        bits.ok_or_else(|| format!("`{text}` is no {}-bit number", ty.bits))
    }

    fn skip_space(&mut self) {
        loop {
            let through =
                |end: &str| self.rest.find(end).map_or(self.rest.len(), |at| at + end.len());
            let length = match self.rest.as_bytes() {
                [b'/', b'/', ..] => through("\n"),
                [b'/', b'*', ..] => through("*/"),
                [space, ..] if space.is_ascii_whitespace() => 1,
                _ => return,
            };
            let (skipped, rest) = self.rest.split_at(length);
            self.next_line += skipped.bytes().filter(|&byte| byte == b'\n').count() as u32;
            self.rest = rest;
        }
    }
}

fn token_length(text: &str) -> usize {
    let mut length = 0;
    loop {
        length += match &text.as_bytes()[length..] {
            [b':', b':', ..] => 2,
            [b'_' | b'$' | b'%' | b'.', ..] => 1,
            [byte, ..] if byte.is_ascii_alphanumeric() => 1,
            _ if length > 0 => return length,
            _ => return text.chars().next().map_or(0, char::len_utf8),
        };
    }
}
