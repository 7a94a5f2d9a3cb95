//! The caller's memory, as a run is given it.

use std::fmt;
use std::marker::PhantomData;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use super::{Array, DType, DeviceArray, Shape, Value, byte_count, check_filled, element_count};
use crate::device::Memory;
use crate::{Error, Result};

/// A row-major array that a run uses where it lies, on the host or on a GPU.
///
/// A shared reference to an [`Array`], a [`DeviceArray`], a slice or a `Vec` converts to a
/// read-only view, and a mutable one to a writable view. [`Inputs::with`](crate::Inputs::with) says
/// what a script does with each.
///
/// ```
/// use gpuvm::{Inputs, Options, Script, View};
///
/// let script = Script::compile(
///     "row_sums.gs",
///     "in x: i32[h, w]
///      out sums: i32[h]
///      parallel i in 0..h, j in 0..w { sums[i] += x[i, j] }",
/// )?;
/// let (x, mut sums) = ([1, 2, 3, 4, 5, 6], vec![0; 2]);
/// let inputs = Inputs::new().with("x", View::new(&[2, 3], &x)?).with("sums", &mut sums);
/// script.run(&inputs, &Options::default())?;
/// assert_eq!(sums, [6, 15]);
/// # Ok::<(), gpuvm::Error>(())
/// ```
#[derive(Clone)]
pub struct View<'a> {
    dtype: DType,
    shape: Shape,
    pub(crate) address: u64,
    pub(crate) side: Side,
    access: ViewAccess,
    borrow: PhantomData<&'a ()>,
}

/// Whose memory an address is in.
#[derive(Clone)]
pub(crate) enum Side {
    Host,
    /// A [`DeviceArray`]'s, with the number of its GPU.
    Ours(usize, Arc<Memory>),
    /// Another library's, which is said to be on the run's GPU.
    Foreign,
}

#[derive(Clone)]
enum ViewAccess {
    Read,
    Write,
    /// From a `&mut`, so one run at a time. The flag is up while one has it.
    Exclusive(Arc<AtomicBool>),
}

/// A run's sole use of a view, which ends when this is dropped.
pub(crate) struct Claim(Arc<AtomicBool>);

impl<'a> View<'a> {
    /// A read-only view of `values`, which must have as many elements as `shape` calls for.
    pub fn new<T: Value>(shape: &[usize], values: &'a [T]) -> Result<Self> {
        Self::from(values).reshape(shape)
    }

    /// As [`new`](Self::new), but writable.
    pub fn new_mut<T: Value>(shape: &[usize], values: &'a mut [T]) -> Result<Self> {
        Self::from(values).reshape(shape)
    }

    /// The same elements under another shape, which must call for as many.
    pub fn reshape(self, shape: &[usize]) -> Result<Self> {
        let too_large = || Error::Input(format!("the shape {:?} is too large", self.shape));
        check_filled(shape, element_count(&self.shape).ok_or_else(too_large)?)?;
        Ok(Self { shape: shape.into(), ..self })
    }

    /// A read-only view of host memory. A run checks that it is aligned to its elements.
    ///
    /// # Safety
    /// The memory must hold such an array for all of `'a`, in which each `bool` is 0 or 1 unless
    /// it is given for an `out`. Nothing else may write it during a run.
    pub unsafe fn on_host(pointer: *const u8, dtype: DType, shape: &[usize]) -> Self {
        Self::at(pointer.expose_provenance() as u64, Side::Host, dtype, shape)
    }

    /// A read-only view of memory that another library has allocated in a GPU's primary context.
    /// A run checks that it is aligned to its elements, and lies on the run's GPU.
    ///
    /// # Safety
    /// As for [`on_host`](Self::on_host). Earlier work on the memory must have ended, or be ahead
    /// of the run on [`Options::stream`](crate::Options::stream). After
    /// [`submit`](crate::Script::submit), the memory must last until the run has ended.
    pub unsafe fn on_device(address: u64, dtype: DType, shape: &[usize]) -> Self {
        Self::at(address, Side::Foreign, dtype, shape)
    }

    /// Lets runs write the memory. A run checks that it overlaps none of its other arguments.
    ///
    /// # Safety
    /// The memory must be writable, and nothing else may use it during a run.
    #[must_use]
    pub unsafe fn writable(self) -> Self {
        if self.is_writable() { self } else { Self { access: ViewAccess::Write, ..self } }
    }

    pub(crate) fn read_only(self) -> Self {
        Self { access: ViewAccess::Read, ..self }
    }

    fn at(address: u64, side: Side, dtype: DType, shape: &[usize]) -> Self {
        let (shape, access) = (shape.into(), ViewAccess::Read);
        Self { dtype, shape, address, side, access, borrow: PhantomData }
    }

    fn exclusive(pointer: *mut u8, dtype: DType, shape: &[usize]) -> Self {
        let view = Self::at(pointer.expose_provenance() as u64, Side::Host, dtype, shape);
        Self { access: ViewAccess::Exclusive(Arc::default()), ..view }
    }

    /// The type of the elements.
    pub fn dtype(&self) -> DType {
        self.dtype
    }

    /// The size along each axis.
    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    pub(crate) fn is_writable(&self) -> bool {
        !matches!(self.access, ViewAccess::Read)
    }

    /// Whether a run must [claim](Self::claim) it before reading it.
    pub(crate) fn is_exclusive(&self) -> bool {
        matches!(self.access, ViewAccess::Exclusive(_))
    }

    pub(crate) fn is_on_host(&self) -> bool {
        matches!(self.side, Side::Host)
    }

    /// The addresses of its bytes, unless no memory could have them.
    pub(crate) fn range(&self) -> Option<Range<u64>> {
        let bytes = byte_count(self.dtype, &self.shape).filter(|&n| n == 0 || self.address != 0)?;
        Some(self.address..self.address.checked_add(bytes as u64)?)
    }

    /// 0 if it has no [`range`](Self::range).
    pub(crate) fn byte_count(&self) -> usize {
        self.range().map_or(0, |range| range.end - range.start) as usize
    }

    /// Its contents, if they are on the host.
    pub(crate) fn host_bytes(&self) -> Option<&[u8]> {
        let Range { start, end } = self.range().filter(|_| self.is_on_host())?;
        let first = std::ptr::with_exposed_provenance(start.max(1) as usize);
        // SAFETY: whoever made the view has vouched for these bytes.
        Some(unsafe { std::slice::from_raw_parts(first, (end - start) as usize) })
    }

    /// Keeps out other runs, which could have it through a clone or the same `Inputs`.
    pub(crate) fn claim(&self, name: &str) -> Result<Option<Claim>> {
        match &self.access {
            ViewAccess::Exclusive(is_taken) if is_taken.swap(true, Ordering::Acquire) => {
                Err(Error::Input(format!("`{name}` is writable, and another run is using it")))
            }
            ViewAccess::Exclusive(is_taken) => Ok(Some(Claim(is_taken.clone()))),
            _ => Ok(None),
        }
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        self.0.store(false, Ordering::Release);
    }
}

impl<'a, T: Value> From<&'a [T]> for View<'a> {
    fn from(values: &'a [T]) -> Self {
        // SAFETY: the borrow keeps the values there, and unchanged.
        unsafe { Self::on_host(values.as_ptr().cast(), T::DTYPE, &[values.len()]) }
    }
}

impl<'a, T: Value> From<&'a mut [T]> for View<'a> {
    fn from(values: &'a mut [T]) -> Self {
        let shape = [values.len()];
        Self::exclusive(values.as_mut_ptr().cast(), T::DTYPE, &shape)
    }
}

impl<'a, T: Value> From<&'a Vec<T>> for View<'a> {
    fn from(values: &'a Vec<T>) -> Self {
        values.as_slice().into()
    }
}

impl<'a, T: Value> From<&'a mut Vec<T>> for View<'a> {
    fn from(values: &'a mut Vec<T>) -> Self {
        values.as_mut_slice().into()
    }
}

impl<'a> From<&'a Array> for View<'a> {
    fn from(array: &'a Array) -> Self {
        // SAFETY: the borrow keeps the values there, and unchanged.
        unsafe { Self::on_host(array.as_bytes().as_ptr(), array.dtype(), array.shape()) }
    }
}

impl<'a> From<&'a mut Array> for View<'a> {
    fn from(array: &'a mut Array) -> Self {
        Self::exclusive(array.bytes_mut().as_mut_ptr(), array.dtype(), array.shape())
    }
}

impl From<&DeviceArray> for View<'_> {
    fn from(array: &DeviceArray) -> Self {
        let side = Side::Ours(array.device(), array.memory.clone());
        Self::at(array.memory.address(), side, array.dtype(), array.shape())
    }
}

impl From<&mut DeviceArray> for View<'_> {
    fn from(array: &mut DeviceArray) -> Self {
        Self { access: ViewAccess::Write, ..(&*array).into() }
    }
}

impl fmt::Debug for View<'_> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let access = if self.is_writable() { "writable" } else { "read-only" };
        let side = if self.is_on_host() { "the host" } else { "a GPU" };
        write!(f, "View({access} {}{:?} on {side})", self.dtype, self.shape)
    }
}
