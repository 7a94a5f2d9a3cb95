//! Text, however its editor saved it.

use std::borrow::Cow;

/// The [decoded](decode) text, with plain line ends.
pub fn read(bytes: &[u8]) -> Cow<'_, str> {
    match decode(bytes) {
        text if text.contains('\r') => text.replace("\r\n", "\n").replace('\r', "\n").into(),
        text => text,
    }
}

/// Text in the encoding of its byte-order mark, or else UTF-8, or failing that Windows-1252.
pub fn decode(bytes: &[u8]) -> Cow<'_, str> {
    match encoding_rs::UTF_8.decode(bytes) {
        (text, _, false) => text,
        _ => encoding_rs::WINDOWS_1252.decode(bytes).0,
    }
}
