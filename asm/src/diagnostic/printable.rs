//! Makes text from a script or a data file safe to show on a terminal.
//!
//! Such text could otherwise move the cursor, retitle the window, write to the clipboard, or
//! reorder what is shown.

use std::borrow::Cow;
use std::fmt::Write;

/// Whether a terminal would act on `character`: the C0 and C1 controls but for tab and line feed,
/// DEL, and the bidirectional embeddings, overrides and isolates.
pub(super) fn is_unprintable(character: char) -> bool {
    (character.is_control() && !matches!(character, '\t' | '\n'))
        || matches!(character, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// `text` with each character that a terminal would act on written as an escape, such as `\u001b`.
///
/// That is JSON's escape, so JSON keeps its meaning. Text that is printable already is unchanged.
pub fn printable(text: &str) -> Cow<'_, str> {
    if !text.contains(is_unprintable) {
        return text.into();
    }
    let mut shown = String::with_capacity(text.len());
    for character in text.chars() {
        match is_unprintable(character) {
            true => _ = write!(shown, "\\u{:04x}", u32::from(character)),
            false => shown.push(character),
        }
    }
    shown.into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn controls_are_escaped_and_other_text_is_not() {
        let controls = "\0\x07\x08\r\x1b[2J\x7f\u{9b}\u{202e}\u{2066}";
        assert_eq!(
            printable(controls),
            r"\u0000\u0007\u0008\u000d\u001b[2J\u007f\u009b\u202e\u2066"
        );
        let ordinary = "a\tb\nC:\\dir é 温度 שלום\u{200f} 👩\u{200d}🔬";
        assert_eq!(printable(ordinary), ordinary);
    }
}
