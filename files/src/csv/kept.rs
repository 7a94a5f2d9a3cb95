//! The numbers that the survey has parsed, which spare most tables a second parsing.

use rayon::prelude::*;

use super::survey::Survey;
use crate::arrays::convert;
use crate::{Array, DType, budget};

/// They may take as much memory as so many blocks of text, which is 512 MiB.
const MOST_BLOCKS: usize = 2048;

/// The numbers of a table's first chunks, or of all.
pub struct Kept {
    /// Where each chunk starts in the text, and the numbers of its blocks, column after column.
    pub chunks: Vec<(u64, Vec<Vec<f64>>)>,
    /// Where the first chunk that did not fit starts.
    pub rest: Option<u64>,
    bytes: usize,
    most_bytes: usize,
}

impl Kept {
    pub fn new(block_bytes: usize) -> Self {
        Self { chunks: Vec::new(), rest: None, bytes: 0, most_bytes: MOST_BLOCKS * block_bytes }
    }

    pub fn push(&mut self, offset: u64, blocks: Vec<Vec<f64>>) {
        self.bytes += blocks.iter().map(|values| size_of_val(&**values)).sum::<usize>();
        // The arrays that are made of them need room too.
        if self.bytes <= self.most_bytes && budget::check(4 * self.bytes as u64).is_ok() {
            self.chunks.push((offset, blocks));
        } else {
            self.rest.get_or_insert(offset);
        }
    }
}

/// The `wanted` columns of a chunk, unless parsing its text might give other values, or an error.
pub fn columns(
    blocks: &[Vec<f64>],
    survey: &Survey,
    wanted: &[(usize, DType)],
) -> Option<Vec<Array>> {
    let width = survey.columns.len();
    let column = |&(at, dtype): &(usize, DType)| {
        let found = &survey.columns[at];
        found.reads_as_surveyed(survey.styles[at]).then_some(())?;
        let parts = blocks.iter().map(|all| &all[at * all.len() / width..][..all.len() / width]);
        let mut array = Array::zeros(DType::F64, &[parts.clone().map(<[f64]>::len).sum()]).ok()?;
        let mut rest = array.as_mut_slice()?;
        for part in parts {
            rest.split_off_mut(..part.len())?.copy_from_slice(part);
        }
        let is_same = match dtype {
            DType::F64 => true,
            _ if found.floats == 0 && found.long_integer.is_none() => true,
            DType::F32 => !array.as_slice()?.iter().copied().any(may_round_twice),
            _ => false,
        };
        is_same.then(|| convert(array, dtype, |_, value| mistake!("{value}")).ok())?
    };
    wanted.par_iter().map(column).collect()
}

/// Whether the `f32` nearest to `value` may not be nearest to the text that it was rounded from.
/// That takes a value just halfway between two `f32`s, which subnormal ones are in other bits.
fn may_round_twice(value: f64) -> bool {
    const EXTRA_BITS: u32 = f64::MANTISSA_DIGITS - f32::MANTISSA_DIGITS;
    value.to_bits().trailing_zeros() == EXTRA_BITS - 1
        || (value != 0.0 && value.abs() < f32::MIN_POSITIVE.into())
}
