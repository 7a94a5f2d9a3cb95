//! How a stage prints. An item claims a row of a hidden array and writes its values there, by
//! ordinary steps, so no tier needs to know about printing. The runtime reads the rows afterwards.

use gpuvm_kernel::{Element, Scalar, Type};

use crate::program::{Array, ArrayId, Role, Size, TextId};

/// An array of `u32` words: the number of lines asked for, and then the rows, each of them a
/// position in `formats` and the values, low word first.
#[derive(Debug)]
pub struct Log {
    pub array: ArrayId,
    pub(crate) formats: Vec<(TextId, Vec<Type>)>,
    pub(crate) row_words: u32,
}

impl Log {
    /// The lines that one run of a script may print.
    pub const LINES: u32 = 10_000;

    pub(crate) fn declaration(row_words: u32) -> Array {
        Array {
            name: "printed lines".into(),
            role: Role::Scratch,
            element: Element::U32,
            sizes: vec![Size::Fixed(1 + Self::LINES * row_words)],
            values: None,
        }
    }

    /// The format and values of each line that `words`, the array's contents, has room for.
    pub fn lines(&self, words: &[u32]) -> impl Iterator<Item = (TextId, Vec<Scalar>)> {
        let rows = words[1..].chunks(self.row_words as usize).take(words[0] as usize);
        rows.filter_map(|row| {
            let (format, types) = self.formats.get(row[0] as usize)?;
            let mut words = row[1..].iter().map(|&word| u64::from(word));
            let mut next = || words.next().unwrap_or(0);
            let value = |&ty: &Type| Scalar {
                ty,
                bits: next() | if ty.is_wide() { next() << 32 } else { 0 },
            };
            Some((*format, types.iter().map(value).collect()))
        })
    }
}
