//! Sets of private arrays, for the rule that each is cleared before it is used.

use smallvec::SmallVec;

use super::with_ids;
use crate::Program;
use crate::program::{ArrayId, Role};

/// A program's private arrays in order. An array's place here is its bit in a [`Set`].
pub(super) struct Numbering(Vec<ArrayId>);

impl Numbering {
    pub fn of(program: &Program) -> Self {
        let arrays = with_ids(&program.arrays, ArrayId);
        Self(arrays.filter(|(_, array)| array.role == Role::Private).map(|(id, _)| id).collect())
    }

    /// `None` if the array is not private.
    pub fn bit(&self, array: ArrayId) -> Option<usize> {
        self.0.binary_search(&array).ok()
    }

    pub fn array(&self, bit: usize) -> ArrayId {
        self.0[bit]
    }
}

#[derive(Default)]
pub(super) struct Set(SmallVec<[u64; 2]>);

impl Set {
    pub fn only(bit: usize) -> Self {
        let mut set = Self::default();
        set.insert(bit);
        set
    }

    /// Whether the bit is new.
    pub fn insert(&mut self, bit: usize) -> bool {
        let word = self.word_mut(bit / 64);
        let before = *word;
        *word |= 1 << (bit % 64);
        *word != before
    }

    pub fn remove(&mut self, bit: usize) {
        *self.word_mut(bit / 64) &= !(1 << (bit % 64));
    }

    /// Adds the members of `wanted` that `present` lacks, and gives the first of them.
    pub fn add_missing(&mut self, wanted: &Self, present: &Self) -> Option<usize> {
        let mut first = None;
        for (index, word) in wanted.0.iter().enumerate() {
            let missing = word & !present.0.get(index).unwrap_or(&0);
            if missing != 0 {
                *self.word_mut(index) |= missing;
                first.get_or_insert(index * 64 + missing.trailing_zeros() as usize);
            }
        }
        first
    }

    fn word_mut(&mut self, index: usize) -> &mut u64 {
        if index >= self.0.len() {
            self.0.resize(index + 1, 0);
        }
        &mut self.0[index]
    }
}
