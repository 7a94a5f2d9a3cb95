//! Arrays: an [`Array`] in host memory, a [`DeviceArray`] on a GPU, and a [`View`] of either or of
//! the caller's own memory.

#[cfg(feature = "cust")]
mod cust;
mod device;
pub mod number;
pub mod view;

use std::fmt;

use gpuvm_kernel::Element;
use smallvec::SmallVec;

pub use self::device::DeviceArray;
pub use self::view::View;
use crate::{Error, Result, sys};

/// A Rust type that an [`Array`] can hold.
pub trait Value: sealed::Sealed {
    /// The matching element type.
    const DTYPE: DType;
}

mod sealed {
    pub trait Sealed: bytemuck::NoUninit + bytemuck::CheckedBitPattern {}
}

macro_rules! dtypes {
    ($($name:ident $rust:ident)*) => {
        /// The type of an array's elements.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        #[non_exhaustive]
        pub enum DType {
            $(#[doc = concat!("`", stringify!($rust), "`")] $name,)*
        }

        impl DType {
            pub(crate) fn of(element: Element) -> Self {
                match element {
                    $(Element::$name => Self::$name,)*
                }
            }

            pub(crate) fn element(self) -> Element {
                match self {
                    $(Self::$name => Element::$name,)*
                }
            }
        }

        $(
            impl sealed::Sealed for $rust {}
            impl Value for $rust {
                const DTYPE: DType = DType::$name;
            }
        )*
    };
}

dtypes!(Bool bool I8 i8 U8 u8 I16 i16 U16 u16 I32 i32 U32 u32 I64 i64 U64 u64 F32 f32 F64 f64);

impl DType {
    /// Bytes in an element.
    pub fn size(self) -> usize {
        self.element().size()
    }
}

impl fmt::Display for DType {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.element().fmt(f)
    }
}

/// The size along each axis.
pub(crate) type Shape = SmallVec<[usize; 3]>;

/// A row-major array in host memory. A scalar is an array with no axes, and a script's `vec3[n]`
/// has the shape `[n, 3]`. Equality compares bits.
#[derive(Clone, PartialEq, Eq)]
pub struct Array {
    dtype: DType,
    shape: Shape,
    /// Words, so that every element type is aligned. Each `bool` in them is 0 or 1.
    words: Vec<u64>,
}

impl Array {
    /// A copy of `values`, which must have as many elements as `shape` calls for.
    pub fn new<T: Value>(shape: &[usize], values: &[T]) -> Result<Self> {
        check_filled(shape, values.len())?;
        let mut array = Self::zeros(T::DTYPE, shape)?;
        array.bytes_mut().copy_from_slice(bytemuck::cast_slice(values));
        Ok(array)
    }

    /// One value, as an array with no axes.
    pub fn scalar<T: Value>(value: T) -> Self {
        let mut array = Self { dtype: T::DTYPE, shape: Shape::new(), words: vec![0] };
        array.bytes_mut().copy_from_slice(bytemuck::bytes_of(&value));
        array
    }

    /// An array of zeros, or an error if there is not the memory for it.
    pub fn zeros(dtype: DType, shape: &[usize]) -> Result<Self> {
        let words = byte_count(dtype, shape)
            .filter(|&bytes| bytes as u64 <= sys::memory_bytes())
            .and_then(|bytes| bytemuck::allocation::try_zeroed_vec(bytes.div_ceil(8)).ok())
            .ok_or_else(|| Error::Device(format!("out of memory for {dtype}{shape:?}")))?;
        Ok(Self { dtype, shape: shape.into(), words })
    }

    /// The type of the elements.
    pub fn dtype(&self) -> DType {
        self.dtype
    }

    /// The size along each axis.
    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    /// The elements, if they are `T`s.
    pub fn as_slice<T: Value>(&self) -> Option<&[T]> {
        (T::DTYPE == self.dtype).then(|| bytemuck::checked::cast_slice(self.as_bytes()))
    }

    /// The elements, for writing, if they are `T`s.
    pub fn as_mut_slice<T: Value>(&mut self) -> Option<&mut [T]> {
        (T::DTYPE == self.dtype).then(|| bytemuck::checked::cast_slice_mut(self.bytes_mut()))
    }

    /// The elements' bytes, in this machine's order.
    pub fn as_bytes(&self) -> &[u8] {
        &bytemuck::cast_slice(&self.words)[..self.len() * self.dtype.size()]
    }

    /// The caller must leave each `bool` 0 or 1.
    pub(crate) fn bytes_mut(&mut self) -> &mut [u8] {
        let bytes = self.len() * self.dtype.size();
        &mut bytemuck::cast_slice_mut(&mut self.words)[..bytes]
    }

    /// `word` must be a value of the element type.
    pub(crate) fn set_word(&mut self, position: usize, word: u64) {
        let size = self.dtype.size();
        self.bytes_mut()[position * size..][..size].copy_from_slice(&word.to_le_bytes()[..size]);
    }

    pub(crate) fn len(&self) -> usize {
        element_count(&self.shape).unwrap_or(0)
    }
}

impl fmt::Debug for Array {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "Array({}{:?})", self.dtype, self.shape)
    }
}

/// The product of `shape`, unless it overflows.
pub(crate) fn element_count(shape: &[usize]) -> Option<usize> {
    if shape.contains(&0) {
        return Some(0);
    }
    shape.iter().try_fold(1usize, |count, &size| count.checked_mul(size))
}

pub(crate) fn check_filled(shape: &[usize], count: usize) -> Result<()> {
    match element_count(shape) == Some(count) {
        true => Ok(()),
        false => Err(Error::Input(format!("{count} values do not fill the shape {shape:?}"))),
    }
}

/// The bytes in such an array, unless no allocation can be that large.
pub(crate) fn byte_count(dtype: DType, shape: &[usize]) -> Option<usize> {
    element_count(shape)?.checked_mul(dtype.size()).filter(|&bytes| bytes <= isize::MAX as usize)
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
