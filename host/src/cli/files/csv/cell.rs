//! One cell's text as a number.

use crate::DType;
use crate::cli::number::{Number, Numeric, truth};
use crate::loader::text::decode;

/// What stands before a number's fraction. The other one may group its thousands.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mark {
    Point,
    Comma,
}

impl Mark {
    fn symbol(self) -> char {
        if self == Self::Point { '.' } else { ',' }
    }

    fn other(self) -> Self {
        if self == Self::Point { Self::Comma } else { Self::Point }
    }

    /// The mark that `text` must have been written with: `2,5` tells, and `1,234` does not.
    pub fn shown_by(text: &str) -> Option<Self> {
        if !text.contains(['.', ',']) {
            return None;
        }
        match (plain(text, Self::Point), plain(text, Self::Comma)) {
            (Some(_), None) => Some(Self::Point),
            (None, Some(_)) => Some(Self::Comma),
            _ => None,
        }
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
    pub fn of(text: &str) -> Self {
        let is_number = |mark| plain(text, mark).is_some();
        if is_missing(text) {
            Self::Nothing
        } else if is_number(Mark::Point) || is_number(Mark::Comma) || truth(text).is_some() {
            Self::Value
        } else {
            Self::Text
        }
    }
}

/// Whether a column read as `f64` would be better as `i64`. The greatest over its cells decides.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Integrality {
    #[default]
    Exact,
    /// A whole number that `i64` holds and `f64` does not.
    Rounded,
    /// A number that `i64` does not hold.
    Fractional,
}

impl Integrality {
    /// Takes in a `cell` that reads as `value`, and perhaps also as an `integer`.
    #[inline]
    pub fn observe(&mut self, value: f64, integer: impl FnOnce() -> Option<i64>, cell: &[u8]) {
        const ALL_EXACT_BELOW: f64 = (1u64 << f64::MANTISSA_DIGITS) as f64;
        let is_small_integer = value.abs() < ALL_EXACT_BELOW && value as i64 as f64 == value;
        if *self == Self::Fractional || is_small_integer || value.is_nan() {
            return;
        }
        // With an exponent it is a float, of which just enough digits were written.
        let has_exponent = cell.iter().any(|byte| matches!(byte, b'e' | b'E'));
        match integer() {
            None => *self = Self::Fractional,
            Some(exact) if i128::from(exact) != value as i128 && !has_exponent => {
                *self = Self::Rounded
            }
            Some(_) => {}
        }
    }

    pub fn dtype(self) -> DType {
        if self == Self::Rounded { DType::I64 } else { DType::F64 }
    }
}

/// The value of a cell, or why it has none of type `T`.
#[inline]
pub fn read<T: Numeric>(cell: &[u8], style: Style) -> Result<T, String> {
    let parse = |bytes: &[u8]| T::parse(str::from_utf8(bytes).ok()?);
    let cell = cell.trim_ascii();
    let quick = match style.mark {
        Mark::Point => parse(cell),
        Mark::Comma if cell.contains(&b'.') => None,
        Mark::Comma => [0; 32].get_mut(..cell.len()).and_then(|pointed| {
            for (to, &from) in pointed.iter_mut().zip(cell) {
                *to = if from == b',' { b'.' } else { from };
            }
            parse(pointed)
        }),
    };
    quick.map_or_else(|| read_odd(tidy(&decode(cell)), style), Ok)
}

fn read_odd<T: Numeric>(text: &str, style: Style) -> Result<T, String> {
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
            "{} could be {grouped} or {fraction}; write it as {grouped} or {}",
            quote(text),
            text.replace(theirs, &ours.to_string()),
        )),
        (Some(number), _) => Ok(number),
        (None, Some(number)) if !is_certain => Ok(number),
        (None, Some(_)) => Err(format!(
            "{} has the decimal mark `{theirs}`, but others have `{ours}`",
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
        if !are_digits || !leads || rest.iter().any(|group| group.len() != 3) {
            return None;
        }
    }
    let sign = &text[..text.len() - unsigned.len()];
    let plain = format!("{sign}{}{}", groups.concat(), fraction.replacen(mark.symbol(), ".", 1));
    plain.parse::<f64>().is_ok().then_some(plain)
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
