//! Where an array's elements lie, whichever protocol has told of them.

use std::iter::zip;
use std::ops::Range;

use gpuvm::internal::{Number, is_row_major};
use gpuvm::{DType, View};
use smallvec::SmallVec;

pub type Axes<T> = SmallVec<[T; 4]>;

/// Each element type, with NumPy's letter for its kind.
pub const DTYPES: [(DType, char); 11] = [
    (DType::F32, 'f'),
    (DType::F64, 'f'),
    (DType::I32, 'i'),
    (DType::I64, 'i'),
    (DType::Bool, 'b'),
    (DType::U8, 'u'),
    (DType::U16, 'u'),
    (DType::U32, 'u'),
    (DType::U64, 'u'),
    (DType::I8, 'i'),
    (DType::I16, 'i'),
];

/// The place of `dtype` in [`DTYPES`].
pub fn position(dtype: DType) -> usize {
    DTYPES.iter().position(|it| it.0 == dtype).expect("every type is listed")
}

pub fn kind(dtype: DType) -> char {
    DTYPES[position(dtype)].1
}

/// NumPy's short name for `dtype`, such as `f4`.
pub fn type_code(dtype: DType) -> String {
    format!("{}{}", kind(dtype), dtype.size())
}

/// What NumPy, PyTorch and CuPy all call `dtype`.
pub fn common_name(dtype: DType) -> String {
    let bits = 8 * dtype.size();
    match kind(dtype) {
        'b' => "bool".into(),
        'f' => format!("float{bits}"),
        'i' => format!("int{bits}"),
        _ => format!("uint{bits}"),
    }
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Element {
    Native(DType),
    F16,
    Bf16,
}

impl Element {
    /// From NumPy's letter for a kind, and a size in bytes.
    pub fn of(kind: char, size: usize) -> Option<Self> {
        let native = DTYPES.iter().find(|(dtype, letter)| (*letter, dtype.size()) == (kind, size));
        native.map(|it| Self::Native(it.0)).or(((kind, size) == ('f', 2)).then_some(Self::F16))
    }

    /// The type that holds a Python number.
    pub fn of_number(number: Number) -> Self {
        Self::Native(match number {
            Number::Bool(_) => DType::Bool,
            Number::Integer(large) if large > i64::MAX.into() => DType::U64,
            Number::Integer(_) => DType::I64,
            Number::F32(_) | Number::F64(_) => DType::F64,
        })
    }

    /// The type that holds its values.
    pub fn dtype(self) -> DType {
        if let Self::Native(dtype) = self { dtype } else { DType::F32 }
    }

    pub fn size(self) -> usize {
        if let Self::Native(dtype) = self { dtype.size() } else { 2 }
    }
}

/// CUDA's legacy default stream, as both protocols number it.
pub const DEFAULT_STREAM: usize = 1;

/// Stands for CuPy's current stream, which takes a call of Python to find, and so is found once.
pub const CUPY_STREAM: usize = usize::MAX;

/// Stands for the GPU of an empty array whose protocol names none, until its call has settled on one.
pub const ANY_DEVICE: usize = usize::MAX;

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Gpu {
    pub device: usize,
    /// What is queued on this stream comes before any use of the array.
    pub stream: usize,
}

#[derive(Clone)]
pub struct Layout {
    /// That of the element whose indices are all 0.
    pub address: usize,
    pub element: Element,
    pub shape: Axes<usize>,
    /// In bytes.
    pub strides: Axes<isize>,
    /// `None` on the host.
    pub gpu: Option<Gpu>,
    pub is_writable: bool,
    /// Whether an element's bytes are in the other order.
    pub is_swapped: bool,
}

/// The strides of a row-major array, for elements of `size`.
pub fn row_major(shape: &[usize], size: usize) -> Axes<isize> {
    let (mut strides, mut step) = (Axes::from_elem(0, shape.len()), size);
    for (stride, &length) in zip(&mut strides, shape).rev() {
        (*stride, step) = (step as isize, step.wrapping_mul(length));
    }
    strides
}

impl Layout {
    pub fn is_empty(&self) -> bool {
        self.shape.contains(&0)
    }

    /// The size and stride of each axis along which there is more than one element.
    fn steps(&self) -> impl DoubleEndedIterator<Item = (usize, isize)> {
        zip(self.shape.iter().copied(), self.strides.iter().copied()).filter(|it| it.0 > 1)
    }

    pub fn is_row_major(&self) -> bool {
        is_row_major(self.steps(), self.element.size() as isize)
    }

    /// Whether each element can be loaded as it lies.
    pub fn is_addressable(&self) -> bool {
        let all = self.steps().fold(self.address, |all, (_, stride)| all | stride as usize);
        all.is_multiple_of(self.element.size()) && !self.is_swapped
    }

    /// Whether a script can use it, as it lies, for an array of `dtype`.
    pub fn serves_as(&self, dtype: DType) -> bool {
        self.element == Element::Native(dtype)
            && (self.is_empty() || self.is_row_major() && self.is_addressable())
    }

    /// From its first byte to its last, with any gaps.
    pub fn extent(&self) -> Range<usize> {
        if self.is_empty() {
            return self.address..self.address;
        }
        let (mut start, mut end) = (self.address, self.address + self.element.size());
        for (length, stride) in self.steps() {
            let bound = if stride < 0 { &mut start } else { &mut end };
            *bound = bound.wrapping_add_signed(stride.wrapping_mul(length as isize - 1));
        }
        start..end
    }

    /// Whether two of its elements may share memory, as they do after a broadcast.
    pub fn may_repeat(&self) -> bool {
        let mut steps: Axes<_> = self.steps().map(|it| (it.1.unsigned_abs(), it.0)).collect();
        steps.sort_unstable();
        let clears = |reach: usize, (stride, length): (usize, usize)| {
            (stride >= reach).then(|| reach + stride * (length - 1))
        };
        !self.is_empty() && steps.into_iter().try_fold(self.element.size(), clears).is_none()
    }

    /// Its memory, from the first byte on, as a row-major array.
    ///
    /// # Safety
    ///
    /// That array must lie within its extent, and the memory must outlive the view.
    pub unsafe fn view(&self, dtype: DType, shape: &[usize], is_written: bool) -> View<'_> {
        // An empty array may have any address, or none.
        let address = if self.is_empty() { align_of::<u64>() } else { self.extent().start };
        // SAFETY: the caller vouches for the memory. Keeping other threads from it during a call
        // is left to the user, as in NumPy.
        unsafe {
            let view = match self.gpu {
                Some(_) if !self.is_empty() => View::on_device(address as u64, dtype, shape),
                _ => View::on_host(std::ptr::with_exposed_provenance(address), dtype, shape),
            };
            if is_written && self.is_writable { view.writable() } else { view }
        }
    }
}
