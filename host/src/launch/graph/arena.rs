//! The bytes of a control program, allocated, written and read by typed offsets.

use gpuvm_kernel::Record;
use gpuvm_kernel::control_program::{COPIED_BYTES, Offset, OffsetSlice};

use crate::launch::frames::{self, SECTOR_BYTES};

#[derive(Default)]
pub struct Arena {
    pub bytes: Vec<u8>,
}

impl Arena {
    /// Space for `len` records, all zeros.
    pub fn reserve<T>(&mut self, len: usize) -> OffsetSlice<T> {
        let start = self.bytes.len().next_multiple_of(8);
        self.bytes.resize(start + len * size_of::<T>(), 0);
        OffsetSlice { first: Offset::new(start as u32), len: len as u32 }
    }

    /// Space for a block that begins with a `T` and that another kernel reads. It starts a sector.
    pub fn reserve_block<T>(&mut self, bytes: usize) -> Offset<T> {
        self.pad(SECTOR_BYTES);
        self.reserve::<u8>(bytes).first.plus(0)
    }

    /// Ends a part that the control kernel copies, and gives the length so far.
    pub fn end_part(&mut self) -> u32 {
        self.pad(COPIED_BYTES as usize);
        self.bytes.len() as u32
    }

    fn pad(&mut self, multiple: usize) {
        self.bytes.resize(self.bytes.len().next_multiple_of(multiple), 0);
    }

    pub fn push<T: Record>(&mut self, records: &[T]) -> OffsetSlice<T> {
        let list = self.reserve(records.len());
        self.set_all(list.first, records);
        list
    }

    /// All the bytes from `at` on.
    pub fn from<T>(&mut self, at: Offset<T>) -> &mut [u8] {
        &mut self.bytes[at.0 as usize..]
    }

    pub fn set<T: Record>(&mut self, at: Offset<T>, record: T) {
        self.set_all(at, &[record]);
    }

    pub fn set_all<T: Record>(&mut self, first: Offset<T>, records: &[T]) {
        self.from(first)[..size_of_val(records)].copy_from_slice(T::all_as_bytes(records));
    }

    pub fn get<T: Record>(&self, at: Offset<T>) -> T {
        frames::get(&self.bytes, at.0 as usize)
    }

    pub fn all<T: Record>(&self, list: OffsetSlice<T>) -> impl Iterator<Item = T> {
        (0..list.len).map(move |index| self.get(list.at(index)))
    }
}
