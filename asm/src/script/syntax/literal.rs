//! The values of number and string tokens.

use std::borrow::Cow;

use super::{ExprKind, SourceRange};
use crate::Diagnostic;

const FOREIGN_SUFFIXES: &[&str] =
    &["l", "ll", "ul", "ull", "lf", "j", "i8", "u8", "i16", "u16", "f16", "usize", "isize"];

pub fn number(
    text: &str,
    site: SourceRange,
    takes_huge_integers: bool,
) -> Result<ExprKind<'static>, Diagnostic> {
    let digits = if text.as_bytes().contains(&b'_') || !text.is_ascii() {
        text.replace('_', "").replace('−', "-").into()
    } else {
        Cow::from(text)
    };
    let (radix, whole) = match digits.split_at_checked(2) {
        Some(("0x" | "0X", rest)) => (16, rest),
        _ => (10, &*digits),
    };
    if !whole.is_empty() && whole.chars().all(|c| c.is_digit(radix)) {
        // C would read it as octal.
        if radix == 10 && whole.starts_with('0') && whole.bytes().any(|digit| digit != b'0') {
            let help = "for a decimal number, leave the zero out; write an octal one in hex";
            return Err(Diagnostic::error(site.span(), format!("`{text}` starts with a zero"))
                .with_help(help));
        }
        if let Ok(value) = i128::from_str_radix(whole, radix) {
            return Ok(ExprKind::Integer(value));
        }
        if !takes_huge_integers || radix != 10 {
            return Err(Diagnostic::error(site.span(), "this integer is too large")
                .with_help("write it as a float, such as `1e40`"));
        }
    }
    if let (Ok(single), Ok(double)) = (digits.parse(), digits.parse()) {
        return Ok(ExprKind::Float(single, double));
    }
    let error = Diagnostic::error(site.span(), format!("`{text}` is not a number"));
    let (value, suffix) = text.split_at(text.find(char::is_alphabetic).unwrap_or(0));
    Err(match suffix {
        "f" | "F" => error.with_help(format!("numbers take no suffix: write `f32({value})`")),
        "u" | "U" => error.with_help(format!("numbers take no suffix: write `u32({value})`")),
        "i32" | "u32" | "i64" | "u64" | "f32" | "f64" => {
            error.with_help(format!("numbers take no suffix: write `{suffix}({value})`"))
        }
        // Suffixes in C, Rust, GLSL and Python, which are no factors.
        _ if FOREIGN_SUFFIXES.contains(&&*suffix.to_ascii_lowercase()) => {
            error.with_help("numbers take no suffix")
        }
        _ if value.is_empty() || value == "0" || suffix.starts_with(['e', 'E']) => {
            error.with_help("numbers look like `42`, `1_000`, `0xFF`, `.5` and `1e-3`")
        }
        _ => error.with_help(format!("to multiply, write `{value} * {suffix}`")),
    })
}

/// `quoted` has its quotation marks.
pub fn text(quoted: &str, site: SourceRange) -> Result<String, Diagnostic> {
    let mut chars = quoted[1..quoted.len() - 1].chars();
    let mut text = String::new();
    while let Some(c) = chars.next() {
        text.push(match (c == '\\').then(|| chars.next()).flatten() {
            None => c,
            Some('n') => '\n',
            Some('t') => '\t',
            Some(c @ ('\\' | '"')) => c,
            Some(c) => {
                return Err(Diagnostic::error(site.span(), format!("`\\{c}` is not an escape"))
                    .with_help(r#"the escapes are `\n`, `\t`, `\"` and `\\`"#));
            }
        });
    }
    Ok(text)
}
