//! The text of a `print` or an `assert`: `{}` stands for a value, and a doubled brace for one.

use std::fmt::Write;

use gpuvm_kernel::Scalar;

/// `text` as a format that shows just that.
pub fn escape(text: &str) -> String {
    text.replace('{', "{{").replace('}', "}}")
}

/// The parts of a format between its `{}`s, or `None` if it has a stray brace.
pub fn split(format: &str) -> Option<Vec<&str>> {
    let (mut parts, mut start) = (Vec::new(), 0);
    let mut bytes = format.bytes().enumerate();
    while let Some((position, brace)) = bytes.find(|(_, byte)| b"{}".contains(byte)) {
        match (brace, bytes.next()?.1) {
            (b'{', b'}') => {
                parts.push(&format[std::mem::replace(&mut start, position + 2)..position])
            }
            (first, second) if first == second => {}
            _ => return None,
        }
    }
    parts.push(&format[start..]);
    Some(parts)
}

/// What a verified `format` shows for `values`.
pub fn fill(format: &str, values: &[Scalar]) -> String {
    let (mut text, mut values) = (String::new(), values.iter());
    let mut characters = format.chars();
    while let Some(character) = characters.next() {
        let next = matches!(character, '{' | '}').then(|| characters.next()).flatten();
        if (character, next) != ('{', Some('}')) {
            text.push(character);
        } else if let Some(value) = values.next() {
            let _ = write!(text, "{value}");
        }
    }
    text
}
