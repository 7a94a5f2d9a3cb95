//! What `gpuvm::Array` wraps. Its methods are described there.

use std::fmt;

use smallvec::SmallVec;

use crate::{DType, Error, Result, Value, memory_bytes};

/// The size along each axis.
pub type Shape = SmallVec<[usize; 3]>;

/// A row-major array in host memory. Equality compares bits.
#[derive(Clone, PartialEq, Eq)]
pub struct Array {
    dtype: DType,
    shape: Shape,
    /// Words, so that every element type is aligned. Each `bool` in them is 0 or 1.
    words: Vec<u64>,
}

impl Array {
    pub fn new<T: Value>(shape: &[usize], values: &[T]) -> Result<Self> {
        check_filled(shape, values.len())?;
        let mut array = Self::zeros(T::DTYPE, shape)?;
        array.bytes_mut().copy_from_slice(bytemuck::cast_slice(values));
        Ok(array)
    }

    pub fn scalar<T: Value>(value: T) -> Self {
        let mut array = Self { dtype: T::DTYPE, shape: Shape::new(), words: vec![0] };
        array.bytes_mut().copy_from_slice(bytemuck::bytes_of(&value));
        array
    }

    /// An array of zeros, or an error if there is not the memory for it.
    pub fn zeros(dtype: DType, shape: &[usize]) -> Result<Self> {
        let words = byte_count(dtype, shape)
            .filter(|&bytes| bytes as u64 <= memory_bytes())
            .and_then(|bytes| bytemuck::allocation::try_zeroed_vec(bytes.div_ceil(8)).ok())
            .ok_or_else(|| Error::Memory(format!("out of memory for {dtype}{shape:?}")))?;
        Ok(Self { dtype, shape: shape.into(), words })
    }

    #[inline]
    pub fn dtype(&self) -> DType {
        self.dtype
    }

    #[inline]
    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    pub fn as_slice<T: Value>(&self) -> Option<&[T]> {
        (T::DTYPE == self.dtype).then(|| bytemuck::checked::cast_slice(self.as_bytes()))
    }

    pub fn as_mut_slice<T: Value>(&mut self) -> Option<&mut [T]> {
        (T::DTYPE == self.dtype).then(|| bytemuck::checked::cast_slice_mut(self.bytes_mut()))
    }

    #[inline]
    pub fn as_bytes(&self) -> &[u8] {
        &bytemuck::cast_slice(&self.words)[..self.len() * self.dtype.size()]
    }

    /// The caller must leave each `bool` 0 or 1.
    #[inline]
    pub fn bytes_mut(&mut self) -> &mut [u8] {
        let bytes = self.len() * self.dtype.size();
        &mut bytemuck::cast_slice_mut(&mut self.words)[..bytes]
    }

    #[inline]
    #[allow(clippy::len_without_is_empty)]
    pub fn len(&self) -> usize {
        element_count(&self.shape).unwrap_or(0)
    }
}

impl fmt::Debug for Array {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "Array({}{:?})", self.dtype, self.shape)
    }
}

/// Whether axes of these sizes and strides are contiguous and row-major, if the stride between
/// neighbouring elements is `unit`. An axis of one element may have any stride.
#[inline]
pub fn is_row_major(axes: impl DoubleEndedIterator<Item = (usize, isize)>, unit: isize) -> bool {
    let follows = |step: isize, (size, stride): (usize, isize)| {
        step.checked_mul(size as isize).filter(|_| stride == step)
    };
    axes.filter(|&(size, _)| size > 1).rev().try_fold(unit, follows).is_some()
}

/// The product of `shape`, unless it overflows.
#[inline]
pub fn element_count(shape: &[usize]) -> Option<usize> {
    if shape.contains(&0) {
        return Some(0);
    }
    shape.iter().try_fold(1usize, |count, &size| count.checked_mul(size))
}

pub fn check_filled(shape: &[usize], count: usize) -> Result<()> {
    match element_count(shape) == Some(count) {
        true => Ok(()),
        false => Err(Error::Input(format!("{count} values do not fill the shape {shape:?}"))),
    }
}

/// The bytes in such an array, unless no allocation can be that large.
#[inline]
pub fn byte_count(dtype: DType, shape: &[usize]) -> Option<usize> {
    element_count(shape)?.checked_mul(dtype.size()).filter(|&bytes| bytes <= isize::MAX as usize)
}
