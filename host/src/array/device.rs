//! Arrays that stay in a GPU's memory from run to run.

use std::fmt;
use std::sync::Arc;

use super::{Array, DType, Shape, View, byte_count};
use crate::device::{Device, Memory, Stream};
use crate::{Error, Result};

/// A row-major array on a GPU. Clones share its memory, which is freed with the last of them.
///
/// If one script writes it while another, in the same batch or on another thread, uses it, the
/// values are unspecified.
///
/// ```no_run
/// use gpuvm::{DType, DeviceArray, Inputs, Options, Script};
///
/// let script = Script::compile("more.gs", "inout x: f32[n]; parallel i in 0..n { x[i] += 1 }")?;
/// let mut x = DeviceArray::zeros(0, DType::F32, &[1 << 20])?;
/// for _ in 0..100 {
///     script.run(&Inputs::new().with("x", &mut x), &Options::default())?;
/// }
/// assert_eq!(x.download()?.as_slice::<f32>().map(|x| x[0]), Some(100.0));
/// # Ok::<(), gpuvm::Error>(())
/// ```
#[derive(Clone)]
pub struct DeviceArray {
    device: usize,
    dtype: DType,
    shape: Shape,
    pub(crate) memory: Arc<Memory>,
}

impl DeviceArray {
    /// A copy of `array`, which must be on the host, on GPU number `device`.
    pub fn upload<'a>(device: usize, array: impl Into<View<'a>>) -> Result<Self> {
        let array = array.into();
        let elsewhere = || Error::Input("only an array on the host can be uploaded".into());
        let bytes = array.host_bytes().ok_or_else(elsewhere)?;
        Self::new(device, array.dtype(), array.shape(), |to| to.upload(Stream::OWN, 0, bytes))
    }

    /// An array of zeros on GPU number `device`.
    pub fn zeros(device: usize, dtype: DType, shape: &[usize]) -> Result<Self> {
        Self::new(device, dtype, shape, |to| to.zero(Stream::OWN))
    }

    fn new(
        device: usize,
        dtype: DType,
        shape: &[usize],
        fill: impl FnOnce(&Memory) -> Result<()>,
    ) -> Result<Self> {
        let too_large = || Error::Device(format!("out of GPU memory for {dtype}{shape:?}"));
        let bytes = byte_count(dtype, shape).ok_or_else(too_large)?;
        let memory = Device::numbered(device).open()?.allocate(Stream::OWN, bytes)?;
        fill(&memory)?;
        memory.gpu().synchronize(Stream::OWN)?;
        Ok(Self::of(device, dtype, shape, Arc::new(memory)))
    }

    pub(crate) fn of(device: usize, dtype: DType, shape: &[usize], memory: Arc<Memory>) -> Self {
        Self { device, dtype, shape: shape.into(), memory }
    }

    /// A copy on the same GPU, with memory of its own.
    pub fn copy(&self) -> Result<Self> {
        Self::new(self.device, self.dtype, &self.shape, |to| {
            to.copy_from(Stream::OWN, &self.memory)
        })
    }

    /// A copy of its first `rows` along its first axis, which has so many.
    #[doc(hidden)]
    pub fn first_rows(&self, rows: usize) -> Result<Self> {
        let shape = [&[rows.min(self.shape[0])], &self.shape[1..]].concat();
        Self::new(self.device, self.dtype, &shape, |to| to.copy_from(Stream::OWN, &self.memory))
    }

    /// A copy in host memory.
    pub fn download(&self) -> Result<Array> {
        let mut array = Array::zeros(self.dtype, &self.shape)?;
        self.memory.download(Stream::OWN, 0, array.bytes_mut())?;
        Ok(array)
    }

    /// Its `CUdeviceptr`, for another library; 0 if it has no elements.
    ///
    /// The array may be dropped while work that uses the address is still queued, on any stream.
    /// Its memory is not used again until that has ended.
    pub fn address(&self) -> u64 {
        self.memory.expose()
    }

    /// The number of its GPU.
    pub fn device(&self) -> usize {
        self.device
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
