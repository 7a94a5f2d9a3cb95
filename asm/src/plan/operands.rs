//! The operands of one operation.

use std::fmt;
use std::ops::Deref;

use super::Value;

/// One to three values. Steps are made, copied and dropped by the million, and a small vector would
/// ask each time whether it is on the heap.
#[derive(Clone, Copy)]
pub struct Operands {
    values: [Value; 3],
    len: u8,
}

impl Operands {
    #[inline]
    pub fn of<T: Copy>(items: &[T], mut value: impl FnMut(T) -> Value) -> Self {
        let mut values = [value(items[0]); 3];
        (1..items.len()).for_each(|at| values[at] = value(items[at]));
        Self { values, len: items.len() as u8 }
    }
}

impl<const N: usize> From<[Value; N]> for Operands {
    fn from(values: [Value; N]) -> Self {
        Self::of(&values, |value| value)
    }
}

impl Deref for Operands {
    type Target = [Value];

    #[inline]
    fn deref(&self) -> &[Value] {
        &self.values[..self.len.into()]
    }
}

impl fmt::Debug for Operands {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self[..].fmt(f)
    }
}
