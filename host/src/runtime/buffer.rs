//! An array during a run. It lives on the host, on a GPU or on both, and moves when it must.

use std::borrow::Cow;

use crate::array::{element_count, word_from_bytes};
use crate::gpu::{Gpu, Memory};
use crate::{Array, DType, Error, Result};

/// Copying this much costs little more than copying one element.
const SMALL_BYTES: usize = 16 << 10;
/// Top-level code reaches a large array on a GPU element by element this often, then fetches it.
const REMOTE_ACCESSES: u32 = 64;

/// With no current copy on either side, it is all zeros.
pub struct Buffer<'a> {
    dtype: DType,
    shape: Vec<usize>,
    bytes: usize,
    /// Current whenever it is there. An input stays borrowed until it is written.
    host: Option<Cow<'a, Array>>,
    device: Option<Memory>,
    device_is_current: bool,
    remote_accesses: u32,
}

impl<'a> Buffer<'a> {
    pub fn zeros(name: &str, dtype: DType, shape: Vec<usize>) -> Result<Self> {
        let bytes = element_count(&shape).and_then(|count| count.checked_mul(dtype.size()));
        let too_large = || Error::Input(format!("`{name}` is too large, at {dtype}{shape:?}"));
        let bytes = bytes.filter(|&bytes| bytes <= isize::MAX as usize).ok_or_else(too_large)?;
        Ok(Self::new(dtype, shape, bytes, None))
    }

    pub fn holding(array: Cow<'a, Array>) -> Self {
        Self::new(array.dtype(), array.shape().to_vec(), array.as_bytes().len(), Some(array))
    }

    fn new(dtype: DType, shape: Vec<usize>, bytes: usize, host: Option<Cow<'a, Array>>) -> Self {
        Self {
            dtype,
            shape,
            bytes,
            host,
            device: None,
            device_is_current: false,
            remote_accesses: 0,
        }
    }

    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    pub fn clear(&mut self) {
        (self.host, self.device_is_current) = (None, false);
    }

    /// The bytes that using it on a GPU would copy.
    pub fn bytes_to_upload(&self) -> usize {
        if self.host.is_some() && !self.device_is_current { self.bytes } else { 0 }
    }

    /// The bytes that using it on the host would copy.
    pub fn bytes_to_download(&self) -> usize {
        if self.host.is_none() && self.device_is_current { self.bytes } else { 0 }
    }

    pub fn host(&mut self) -> Result<&mut Cow<'a, Array>> {
        let array = match self.host.take() {
            Some(array) => array,
            None => {
                let mut array = Array::zeros(self.dtype, &self.shape)?;
                if let Some(device) = self.device.as_ref().filter(|_| self.device_is_current) {
                    device.download(0, array.bytes_mut())?;
                }
                Cow::Owned(array)
            }
        };
        Ok(self.host.insert(array))
    }

    fn host_mut(&mut self) -> Result<&mut Array> {
        self.host()?;
        self.device_is_current = false;
        Ok(self.host()?.to_mut())
    }

    /// Its address on the host, or on `gpu`, for a stage that may write it or will only read it.
    pub fn address(&mut self, gpu: Option<&'static Gpu>, is_written: bool) -> Result<u64> {
        let Some(gpu) = gpu else {
            return Ok(match is_written {
                true => self.host_mut()?.bytes_mut().as_mut_ptr().expose_provenance(),
                false => self.host()?.as_bytes().as_ptr().expose_provenance(),
            } as u64);
        };
        let device = match &mut self.device {
            Some(device) => device,
            none => none.insert(gpu.allocate(self.bytes)?),
        };
        match &self.host {
            _ if self.device_is_current => {}
            Some(array) => device.upload(0, array.as_bytes())?,
            None => device.zero()?,
        }
        (self.device_is_current, self.remote_accesses) = (true, 0);
        if is_written {
            self.host = None;
        }
        Ok(device.address())
    }

    pub fn read(&mut self, position: usize) -> Result<u64> {
        let (dtype, size) = (self.dtype, self.dtype.size());
        if self.host.is_none()
            && let Some(device) = self.remote()
        {
            let mut bytes = [0; 8];
            device.download(position * size, &mut bytes[..size])?;
            return Ok(word_from_bytes(dtype, &bytes[..size]));
        }
        Ok(self.host()?.word(position))
    }

    pub fn write(&mut self, position: usize, word: u64) -> Result<()> {
        let size = self.dtype.size();
        if let Some(device) = self.remote() {
            device.upload(position * size, &word.to_le_bytes()[..size])?;
            self.host.iter_mut().for_each(|array| array.to_mut().set_word(position, word));
        } else {
            self.host_mut()?.set_word(position, word);
        }
        Ok(())
    }

    /// The GPU's copy, if one element is better reached there than by moving the array.
    fn remote(&mut self) -> Option<&Memory> {
        self.remote_accesses = self.remote_accesses.saturating_add(1);
        let is_better = self.bytes > SMALL_BYTES && self.remote_accesses <= REMOTE_ACCESSES;
        self.device.as_ref().filter(|_| self.device_is_current && is_better)
    }

    pub fn into_array(mut self) -> Result<Array> {
        self.host()?;
        Ok(self.host.expect("just fetched").into_owned())
    }
}
