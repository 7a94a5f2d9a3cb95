//! An array during a run. It lives on the host, on a GPU or on both, and moves when it must.

use std::borrow::Cow;
use std::collections::hash_map::Entry;
use std::sync::{Arc, Mutex};

use rustc_hash::FxHashMap;

use crate::array::{Shape, byte_count, word_from_bytes};
use crate::device_array::DeviceArray;
use crate::gpu::{Gpu, Memory};
use crate::job::Trip;
use crate::{Array, DType, Error, Result, lock};

/// An array rides to a GPU with each launch until this much of it has, in all. By then memory of
/// its own there, with the driver calls that this takes, would have cost no more.
const RIDDEN_BYTES: usize = 256 << 10;
/// This much adds nothing to the cost of a launch, and rides for good.
const FREE_BYTES: usize = 1 << 10;
/// Copying this much costs little more than copying one element.
const SMALL_BYTES: usize = 16 << 10;
/// Top-level code reaches a large array on a GPU element by element this often, then fetches it.
const REMOTE_ACCESSES: u32 = 64;

/// The GPU's copy of each input, by its address on the host, for all of a batch's scripts.
pub type Uploads = Mutex<FxHashMap<usize, Arc<Memory>>>;

/// With no current copy on either side, it is all zeros.
pub struct Buffer<'a> {
    dtype: DType,
    shape: Shape,
    bytes: usize,
    /// Current whenever it is there. An input stays borrowed until it is written.
    host: Option<Cow<'a, Array>>,
    device: Option<Arc<Memory>>,
    device_is_current: bool,
    remote_accesses: u32,
    ridden_bytes: usize,
}

impl<'a> Buffer<'a> {
    pub fn zeros(name: &str, dtype: DType, shape: Shape) -> Result<Self> {
        let too_large = || Error::Input(format!("`{name}` is too large, at {dtype}{shape:?}"));
        let bytes = byte_count(dtype, &shape).ok_or_else(too_large)?;
        Ok(Self::new(dtype, shape, bytes, None))
    }

    pub fn holding(array: Cow<'a, Array>) -> Self {
        Self::new(array.dtype(), array.shape().into(), array.as_bytes().len(), Some(array))
    }

    /// One that uses the caller's memory, and either its contents or zeros.
    pub fn lent(array: &DeviceArray, keeps_contents: bool) -> Self {
        let buffer = Self::new(array.dtype(), array.shape().into(), array.memory.bytes(), None);
        Self { device: Some(array.memory.clone()), device_is_current: keeps_contents, ..buffer }
    }

    fn new(dtype: DType, shape: Shape, bytes: usize, host: Option<Cow<'a, Array>>) -> Self {
        Self {
            dtype,
            shape,
            bytes,
            host,
            device: None,
            device_is_current: false,
            remote_accesses: 0,
            ridden_bytes: 0,
        }
    }

    pub fn dtype(&self) -> DType {
        self.dtype
    }

    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    pub fn len(&self) -> usize {
        self.bytes / self.dtype.size()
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

    pub fn is_on_gpu(&self) -> bool {
        self.device_is_current
    }

    /// Its address on the host, for a stage that may write it or will only read it.
    pub fn host_address(&mut self, is_written: bool) -> Result<u64> {
        Ok(match is_written {
            true => self.host_mut()?.bytes_mut().as_mut_ptr().expose_provenance(),
            false => self.host()?.as_bytes().as_ptr().expose_provenance(),
        } as u64)
    }

    /// Its size and its trip, if it should stay on the host and ride with the next launch.
    pub fn ride(&mut self, is_written: bool) -> Option<(usize, Trip)> {
        if self.bytes > FREE_BYTES {
            self.ridden_bytes = self.ridden_bytes.saturating_add(self.bytes);
        }
        let trip = match self.host {
            _ if !is_written => Trip::Up,
            Some(_) => Trip::UpAndBack,
            None => Trip::Back,
        };
        (self.device.is_none() && self.ridden_bytes <= RIDDEN_BYTES).then_some((self.bytes, trip))
    }

    /// Its address in memory of its own on `gpu`. An input, which nothing ever writes, is given the
    /// batch's `uploads`, and shares that memory with the other scripts that have the same one.
    pub fn address_on(
        &mut self,
        gpu: &'static Gpu,
        is_written: bool,
        uploads: Option<&Uploads>,
    ) -> Result<u64> {
        let device = match (self.device.clone(), &self.host, uploads) {
            (Some(device), ..) if self.device_is_current => device,
            (None, Some(Cow::Borrowed(input)), Some(uploads)) => {
                match lock(uploads).entry(input.as_bytes().as_ptr().addr()) {
                    Entry::Occupied(entry) => entry.get().clone(),
                    Entry::Vacant(entry) => {
                        let device = self.copy_to(gpu)?;
                        gpu.settle()?;
                        entry.insert(device).clone()
                    }
                }
            }
            _ => self.copy_to(gpu)?,
        };
        (self.device_is_current, self.remote_accesses) = (true, 0);
        if is_written {
            self.host = None;
        }
        Ok(self.device.insert(device).address())
    }

    /// Moves it to `gpu` without its contents, for a stage that will replace them all.
    pub fn move_unset_to(&mut self, gpu: &'static Gpu) -> Result<()> {
        (self.device, self.device_is_current, self.host) = (Some(self.room_on(gpu)?), true, None);
        Ok(())
    }

    fn room_on(&self, gpu: &'static Gpu) -> Result<Arc<Memory>> {
        self.device.clone().map_or_else(|| gpu.allocate(self.bytes).map(Arc::new), Ok)
    }

    fn copy_to(&self, gpu: &'static Gpu) -> Result<Arc<Memory>> {
        let device = self.room_on(gpu)?;
        self.write_from_host(&device)?;
        Ok(device)
    }

    fn write_from_host(&self, to: &Memory) -> Result<()> {
        self.host.as_ref().map_or_else(|| to.zero(), |array| to.upload(0, array.as_bytes()))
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
            device.gpu().settle()?;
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
        self.device.as_deref().filter(|_| self.device_is_current && is_better)
    }

    /// Its contents, after which it must not be used.
    pub fn take_array(&mut self) -> Result<Array> {
        self.host()?;
        Ok(self.host.take().expect("just fetched").into_owned())
    }

    pub fn uses(&self, array: &DeviceArray) -> bool {
        self.device.as_ref().is_some_and(|device| Arc::ptr_eq(device, &array.memory))
    }

    /// Moves it out of the GPU's memory.
    pub fn evict(&mut self) -> Result<()> {
        self.host()?;
        (self.device, self.device_is_current) = (None, false);
        Ok(())
    }

    /// Leaves its contents in `array`, which has its type and shape.
    pub fn deliver(&self, array: &DeviceArray) -> Result<()> {
        match self.device.as_ref().filter(|_| self.device_is_current) {
            Some(_) if self.uses(array) => return Ok(()),
            Some(device) => array.memory.copy_from(device)?,
            None => self.write_from_host(&array.memory)?,
        }
        array.memory.gpu().settle()
    }
}
