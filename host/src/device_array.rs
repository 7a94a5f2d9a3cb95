//! Arrays that stay in a GPU's memory from run to run.

use std::fmt;
use std::sync::Arc;

use crate::array::byte_count;
use crate::gpu::{Device, Memory};
use crate::{Array, DType, Error, Result};

/// A row-major array on a GPU, for [`Inputs::with_device`](crate::Inputs::with_device).
///
/// Every use has ended by the time that its call returns. If one script writes it while another,
/// in the same batch or on another thread, uses it, the values are unspecified. So are those of
/// a result whose run has failed.
pub struct DeviceArray {
    pub(crate) device: usize,
    dtype: DType,
    shape: Vec<usize>,
    pub(crate) memory: Arc<Memory>,
}

impl DeviceArray {
    /// A copy of `array` on GPU number `device`.
    pub fn upload(device: usize, array: &Array) -> Result<Self> {
        Self::new(device, array.dtype(), array.shape(), |to| to.upload(0, array.as_bytes()))
    }

    /// An array of zeros on GPU number `device`.
    pub fn zeros(device: usize, dtype: DType, shape: &[usize]) -> Result<Self> {
        Self::new(device, dtype, shape, Memory::zero)
    }

    fn new(
        device: usize,
        dtype: DType,
        shape: &[usize],
        fill: impl FnOnce(&Memory) -> Result<()>,
    ) -> Result<Self> {
        let too_large = || Error::Device(format!("out of GPU memory for {dtype}{shape:?}"));
        let bytes = byte_count(dtype, shape).ok_or_else(too_large)?;
        let memory = Device::numbered(device).open()?.allocate(bytes)?;
        fill(&memory)?;
        memory.gpu().settle()?;
        Ok(Self { device, dtype, shape: shape.to_vec(), memory: Arc::new(memory) })
    }

    /// A copy in host memory.
    pub fn download(&self) -> Result<Array> {
        let mut array = Array::zeros(self.dtype, &self.shape)?;
        self.memory.download(0, array.bytes_mut())?;
        Ok(array)
    }

    /// The type of the elements.
    pub fn dtype(&self) -> DType {
        self.dtype
    }

    /// The size along each axis.
    pub fn shape(&self) -> &[usize] {
        &self.shape
    }
}

impl fmt::Debug for DeviceArray {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "DeviceArray({}{:?} on GPU {})", self.dtype, self.shape, self.device)
    }
}
