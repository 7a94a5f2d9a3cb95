//! One cell's text as a number.

use std::borrow::Cow;
use std::fmt::LowerExp;

use crate::DType;
use crate::options::Mark;
use gpuvm_base::number::{Number, Numeric, truth};
use gpuvm_base::text::decode;

impl Mark {
    pub(super) fn symbol(self) -> char {
        if self == Self::Point { '.' } else { ',' }
    }

    pub(super) fn other(self) -> Self {
        if self == Self::Point { Self::Comma } else { Self::Point }
    }
}

/// How a column writes its numbers.
#[derive(Clone, Copy, Debug)]
pub struct Style {
    pub mark: Mark,
    /// Whether a number showed the mark, rather than the delimiter suggesting it.
    pub is_certain: bool,
}

/// What a cell holds.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Holds {
    Nothing,
    Value,
    Text,
}

impl Holds {
    pub fn of(cell: &[u8]) -> Self {
        match examine(cell, Mark::Point) {
            CellForm::Missing => Self::Nothing,
            CellForm::Number { .. } => Self::Value,
            CellForm::Text(_) => Self::Text,
        }
    }
}

/// How a cell is written.
pub enum CellForm<'a> {
    Missing,
    Number {
        value: f64,
        /// Whether it has no fraction and no exponent.
        is_integer: bool,
        /// The decimal mark that it must have been written with: `2,5` shows one.
        shows: Option<Mark>,
        /// Whether it has a different value with each mark, as `1,234` has.
        is_ambiguous: bool,
    },
    Text(Cow<'a, str>),
}

/// What `cell` holds. An ambiguous number is read with the `assumed` mark.
#[inline]
pub fn examine(cell: &[u8], assumed: Mark) -> CellForm<'_> {
    let cell = cell.trim_ascii();
    let unsigned = cell.strip_prefix(b"-").unwrap_or(cell);
    let digits = unsigned.iter().take_while(|byte| byte.is_ascii_digit()).count();
    let mark = match unsigned.get(digits) {
        Some(b'.') => Some(Mark::Point),
        Some(b',') => Some(Mark::Comma),
        _ => None,
    };
    let is_ambiguous = mark.is_some()
        && (1..=3).contains(&digits)
        && unsigned[0] != b'0'
        && unsigned.len() == digits + 4
        && unsigned[digits + 1..].iter().all(u8::is_ascii_digit);
    let is_plain = digits > 0 && (!is_ambiguous || mark == Some(assumed));
    match is_plain.then(|| parse_plain(cell, mark.unwrap_or(Mark::Point))).flatten() {
        Some(value) => {
            let (is_integer, shows) = (digits == unsigned.len(), mark.filter(|_| !is_ambiguous));
            CellForm::Number { value, is_integer, shows, is_ambiguous }
        }
        None => examine_unusual(decode(cell), assumed),
    }
}

fn examine_unusual(whole: Cow<'_, str>, assumed: Mark) -> CellForm<'_> {
    let text = tidy(&whole);
    let plain_number =
        |value| CellForm::Number { value, is_integer: false, shows: None, is_ambiguous: false };
    if is_missing(text) {
        return CellForm::Missing;
    }
    if text.starts_with(char::is_alphabetic) {
        let value = truth(text).map(f64::from).or_else(|| text.parse().ok());
        return value.map_or(CellForm::Text(whole), plain_number);
    }
    // Dates and times are common, and `plain` is slow.
    if text.as_bytes().windows(2).any(|pair| matches!(pair, [b'0'..=b'9', b'-' | b'/' | b':'])) {
        return CellForm::Text(whole);
    }
    let (number, shows, is_ambiguous) = match (plain(text, assumed), plain(text, assumed.other())) {
        (Some(number), Some(other)) => {
            let differs = number != other;
            (number, None, differs)
        }
        (Some(number), None) => (number, Some(assumed), false),
        (None, Some(number)) => (number, Some(assumed.other()), false),
        (None, None) => return CellForm::Text(whole),
    };
    let is_integer = number.bytes().all(|byte| byte.is_ascii_digit() || b"+-".contains(&byte));
    CellForm::Number { value: number.parse().unwrap_or(f64::NAN), is_integer, shows, is_ambiguous }
}

/// The value of a number that has nothing but `mark` to set it apart from Rust's spelling.
#[inline]
fn parse_plain<T: Numeric>(cell: &[u8], mark: Mark) -> Option<T> {
    if T::DTYPE == DType::F64
        && let Some(value) = parse_short(cell, mark)
    {
        return T::from_number(Number::F64(value));
    }
    let parse = |bytes: &[u8]| T::parse(str::from_utf8(bytes).ok()?);
    match mark {
        Mark::Point => parse(cell),
        Mark::Comma if cell.contains(&b'.') => None,
        Mark::Comma => [0; 32].get_mut(..cell.len()).and_then(|pointed| {
            for (to, &from) in pointed.iter_mut().zip(cell) {
                *to = if from == b',' { b'.' } else { from };
            }
            parse(pointed)
        }),
    }
}

/// The value of a number of up to 15 digits and no exponent, as most are. Those digits and their
/// power of ten are both exact in `f64`, so one division rounds correctly (Clinger's fast path).
#[inline]
fn parse_short(cell: &[u8], mark: Mark) -> Option<f64> {
    const POWERS: [f64; 15] =
        [1e0, 1e1, 1e2, 1e3, 1e4, 1e5, 1e6, 1e7, 1e8, 1e9, 1e10, 1e11, 1e12, 1e13, 1e14];
    let (sign, unsigned) = cell.strip_prefix(b"-").map_or((1.0, cell), |rest| (-1.0, rest));
    if unsigned.len() > POWERS.len() || !unsigned.first()?.is_ascii_digit() {
        return None;
    }
    let (mut digits, mut decimals) = (0, None);
    for (at, &byte) in unsigned.iter().enumerate() {
        match byte {
            b'0'..=b'9' => digits = 10 * digits + i64::from(byte - b'0'),
            _ if char::from(byte) != mark.symbol() || decimals.is_some() => return None,
            _ => decimals = Some(unsigned.len() - at - 1),
        }
    }
    Some(sign * digits as f64 / POWERS[decimals.unwrap_or(0)])
}

/// The value of a cell, or why it has none of type `T`.
#[inline]
pub fn read<T: Numeric>(cell: &[u8], style: Style) -> Result<T, String> {
    let cell = cell.trim_ascii();
    parse_plain(cell, style.mark).map_or_else(|| read_unusual(tidy(&decode(cell)), style), Ok)
}

fn read_unusual<T: Numeric>(text: &str, style: Style) -> Result<T, String> {
    let value = match truth(text) {
        Some(value) => T::from_number(Number::Bool(value)),
        None if is_missing(text) => T::from_number(Number::F64(f64::NAN)),
        None => T::parse(&interpret(text, style)?),
    };
    value.ok_or_else(|| match text {
        "" => format!("{} cannot hold an empty cell", T::DTYPE),
        _ => format!("{} cannot hold {}", T::DTYPE, quote(text)),
    })
}

/// `text` as Rust reads numbers.
fn interpret(text: &str, Style { mark, is_certain }: Style) -> Result<String, String> {
    let (ours, theirs) = (mark.symbol(), mark.other().symbol());
    match (plain(text, mark), plain(text, mark.other())) {
        (Some(grouped), Some(fraction)) if !is_certain && text.contains(theirs) => Err(format!(
            "{} could be {grouped} or {fraction}; add `--decimal point` or `--decimal comma`",
            quote(text),
        )),
        (Some(number), _) => Ok(number),
        (None, Some(number)) if !is_certain => Ok(number),
        (None, Some(_)) => Err(format!(
            "{} has the decimal mark `{theirs}`, but the column's is `{ours}`",
            quote(text)
        )),
        (None, None) => Err(format!("{} is not a number", quote(text))),
    }
}

/// `text` with a decimal point and no grouping, if it is a number that is written with `mark`.
fn plain(text: &str, mark: Mark) -> Option<String> {
    let text = text.replace('\u{2212}', "-");
    let unsigned = text.strip_prefix(['-', '+']).unwrap_or(&text);
    let (whole, fraction) =
        unsigned.split_at(unsigned.find(mark.symbol()).unwrap_or(unsigned.len()));
    let separators = [mark.other().symbol(), ' ', '\u{a0}', '\u{202f}', '\'', '’'];
    let groups: Vec<&str> = whole.split(separators).collect();
    if let [first, rest @ ..] = &groups[..]
        && !rest.is_empty()
    {
        let are_digits = groups.iter().all(|group| group.bytes().all(|byte| byte.is_ascii_digit()));
        let leads = (1..=3).contains(&first.len()) && !first.starts_with('0');
        let is_uniform =
            [mark.other().symbol(), ' '].iter().filter(|&&it| whole.contains(it)).count() < 2;
        if !are_digits || !leads || !is_uniform || rest.iter().any(|group| group.len() != 3) {
            return None;
        }
    }
    let sign = &text[..text.len() - unsigned.len()];
    let plain = format!("{sign}{}{}", groups.concat(), fraction.replacen(mark.symbol(), ".", 1));
    plain.parse::<f64>().is_ok().then_some(plain)
}

/// Whether a cell of text stands where a number was meant: a number with a symbol or a short unit
/// (`$5`, `<0.1`, `5 kg`), a spreadsheet's error value (`#DIV/0!`), or a placeholder (`-`).
pub fn resembles_a_value(cell: &[u8]) -> bool {
    let whole = decode(cell);
    let text = tidy(&whole);
    let is_symbol = |c: char| !c.is_alphanumeric() && !"#_".contains(c);
    let with_unit = text.trim_matches(is_symbol);
    let number = with_unit.trim_end_matches(char::is_alphabetic);
    let is_decorated = with_unit[number.len()..].chars().count() <= 3
        && Holds::of(number.trim_end_matches(is_symbol).as_bytes()) == Holds::Value;
    let is_error = (text.starts_with('#') && text.ends_with(['!', '?']))
        || text.starts_with("Err:")
        || text.contains("1.#");
    let is_placeholder =
        (1..=3).contains(&text.chars().count()) && text.chars().all(|c| "-–—?.…".contains(c));
    let is_overflow = text.len() > 2 && text.chars().all(|c| c == '#');
    is_decorated || is_error || is_placeholder || is_overflow
}

/// Whether reading `cell` as a `T` drops some of its digits. `0.1` loses none, as the nearest float
/// is written as `0.1` again.
pub fn is_rounded<T: Numeric + LowerExp>(cell: &[u8], style: Style) -> bool {
    let (Ok(value), Ok(text)) = (read::<T>(cell, style), interpret(tidy(&decode(cell)), style))
    else {
        return false;
    };
    let digits = |text: &str| {
        let mantissa = text.split(['e', 'E']).next().unwrap_or_default();
        mantissa.replace(|c: char| !c.is_ascii_digit(), "").trim_matches('0').to_owned()
    };
    let written = digits(&text);
    // No float has so many digits, and the formatter limits its precision.
    let decimals = written.len().saturating_sub(1).min(1000);
    written != digits(&format!("{value:e}")) && written != digits(&format!("{value:.decimals$e}"))
}

fn is_missing(text: &str) -> bool {
    ["", "na", "n/a", "#n/a", "<na>", "null", "none"]
        .iter()
        .any(|word| text.eq_ignore_ascii_case(word))
}

/// Without stray spaces, and without the quotes that the parser leaves when a space precedes them.
pub fn tidy(text: &str) -> &str {
    let text = text.trim();
    text.strip_prefix('"').and_then(|rest| rest.strip_suffix('"')).map_or(text, str::trim)
}

/// A cell's text, fit for a message.
pub fn quote(text: &str) -> String {
    const MOST: usize = 40;
    let shown: String = text.chars().take(MOST).collect();
    format!("{shown:?}{}", if shown.len() < text.len() { "…" } else { "" })
}
