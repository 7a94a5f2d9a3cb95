//! Arrays: an [`Array`] in host memory, a [`DeviceArray`] on a GPU, and a [`View`] of either or of
//! the caller's own memory.

#[cfg(feature = "cust")]
mod cust;
mod device;
pub mod view;

use std::fmt;

use gpuvm_base::number::{Number, Numeric};
use gpuvm_base::with_type;
pub use gpuvm_base::{DType, Value};
pub(crate) use gpuvm_base::{Shape, byte_count, check_filled, element_count};
use gpuvm_kernel::Scalar;

pub use self::device::DeviceArray;
pub use self::view::View;
use crate::Result;

/// A row-major array in host memory. A scalar is an array with no axes, and a script's `vec3[n]`
/// has the shape `[n, 3]`. Equality compares bits.
#[derive(Clone, PartialEq, Eq)]
pub struct Array(pub(crate) gpuvm_base::Array);

impl Array {
    /// A copy of `values`, which must have as many elements as `shape` calls for.
    pub fn new<T: Value>(shape: &[usize], values: &[T]) -> Result<Self> {
        Ok(Self(gpuvm_base::Array::new(shape, values)?))
    }

    /// One value, as an array with no axes.
    pub fn scalar<T: Value>(value: T) -> Self {
        Self(gpuvm_base::Array::scalar(value))
    }

    /// An array of zeros, or an error if there is not the memory for it.
    pub fn zeros(dtype: DType, shape: &[usize]) -> Result<Self> {
        Ok(Self(gpuvm_base::Array::zeros(dtype, shape)?))
    }

    /// `numbers` as an array of `dtype`, whose `shape` they must fill, or the first that it cannot
    /// hold.
    #[doc(hidden)]
    pub fn from_numbers(dtype: DType, shape: &[usize], numbers: &[Number]) -> Result<Self, Number> {
        with_type!(dtype, T => {
            let values = numbers.iter().map(|&number| T::from_number(number).ok_or(number));
            let values = values.collect::<Result<smallvec::SmallVec<[T; 4]>, Number>>()?;
            Ok(Self::new(shape, &values).expect("they fill the shape"))
        })
    }

    /// The type of the elements.
    pub fn dtype(&self) -> DType {
        self.0.dtype()
    }

    /// The size along each axis.
    pub fn shape(&self) -> &[usize] {
        self.0.shape()
    }

    /// The elements, if they are `T`s.
    pub fn as_slice<T: Value>(&self) -> Option<&[T]> {
        self.0.as_slice()
    }

    /// The elements, for writing, if they are `T`s.
    pub fn as_mut_slice<T: Value>(&mut self) -> Option<&mut [T]> {
        self.0.as_mut_slice()
    }

    /// The elements' bytes, in this machine's order.
    pub fn as_bytes(&self) -> &[u8] {
        self.0.as_bytes()
    }

    /// The caller must leave each `bool` 0 or 1.
    pub(crate) fn bytes_mut(&mut self) -> &mut [u8] {
        self.0.bytes_mut()
    }

    /// `word` must be a value of the element type.
    pub(crate) fn set_word(&mut self, position: usize, word: u64) {
        let size = self.dtype().size();
        self.bytes_mut()[position * size..][..size].copy_from_slice(&word.to_le_bytes()[..size]);
    }

    pub(crate) fn scalar_at(&self, position: usize) -> Scalar {
        let (size, mut bytes) = (self.dtype().size(), [0; 8]);
        bytes[..size].copy_from_slice(&self.as_bytes()[position * size..][..size]);
        Scalar::from_stored(self.dtype().element(), u64::from_le_bytes(bytes))
    }

    #[cfg(feature = "cli")]
    pub(crate) fn len(&self) -> usize {
        self.0.len()
    }
}

impl fmt::Debug for Array {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.0.fmt(f)
    }
}

const _: () = assert!(cfg!(target_endian = "little"), "arrays go to the GPU as they lie in memory");

/// One element's bytes, as a register holds them.
pub(crate) fn word_from_bytes(dtype: DType, bytes: &[u8]) -> u64 {
    let word = bytes.iter().rev().fold(0, |word, &byte| word << 8 | u64::from(byte));
    match dtype {
        DType::I8 => u64::from(word as i8 as u32),
        DType::I16 => u64::from(word as i16 as u32),
        _ => word,
    }
}
