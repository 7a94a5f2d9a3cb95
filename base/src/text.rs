//! Turns the bytes of a script, a file of formulas or a table into text. The encoding is the one
//! that a byte-order mark names, or else UTF-8, or failing that Windows-1252.

use std::borrow::Cow;

use encoding_rs::WINDOWS_1252;

/// A whole file's text, with plain line ends.
pub fn read(bytes: &[u8]) -> Cow<'_, str> {
    match decode(bytes) {
        text if text.contains('\r') => text.replace("\r\n", "\n").replace('\r', "\n").into(),
        text => text,
    }
}

/// The text of a whole file, or of a piece of one that is not UTF-16.
pub fn decode(bytes: &[u8]) -> Cow<'_, str> {
    match str::from_utf8(bytes) {
        Ok(text) => text.strip_prefix('\u{feff}').unwrap_or(text).into(),
        // This goes by a byte-order mark, if there is one, whatever encoding it is called on.
        Err(_) => WINDOWS_1252.decode(bytes).0,
    }
}
