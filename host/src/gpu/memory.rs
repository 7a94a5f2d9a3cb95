//! Device memory that frees itself.

use super::Gpu;
use super::driver::{Address, Driver};
use crate::Result;

pub struct Memory {
    driver: &'static dyn Driver,
    /// 0 if there are no bytes.
    address: Address,
    bytes: usize,
}

impl Gpu {
    /// Uninitialised memory.
    pub fn allocate(&'static self, bytes: usize) -> Result<Memory> {
        let address = if bytes == 0 { 0 } else { self.driver.allocate(bytes)? };
        Ok(Memory { driver: &*self.driver, address, bytes })
    }
}

impl Memory {
    pub fn address(&self) -> Address {
        self.address
    }

    pub fn zero(&self) -> Result<()> {
        // SAFETY: `span` has checked the bounds.
        self.span(0, self.bytes).map_or(Ok(()), |at| unsafe { self.driver.zero(at, self.bytes) })
    }

    pub fn upload(&self, offset: usize, from: &[u8]) -> Result<()> {
        // SAFETY: `span` has checked the bounds.
        self.span(offset, from.len()).map_or(Ok(()), |at| unsafe { self.driver.upload(at, from) })
    }

    pub fn download(&self, offset: usize, to: &mut [u8]) -> Result<()> {
        // SAFETY: `span` has checked the bounds.
        self.span(offset, to.len()).map_or(Ok(()), |at| unsafe { self.driver.download(to, at) })
    }

    /// Sets the 32-bit word at `offset` at once, while kernels run.
    pub fn raise(&self, offset: usize) -> Result<()> {
        // SAFETY: `span` has checked the bounds.
        self.span(offset, 4).map_or(Ok(()), |at| unsafe { self.driver.raise(at) })
    }

    /// The address of some of its bytes, unless that is none of them.
    fn span(&self, offset: usize, bytes: usize) -> Option<Address> {
        assert!(offset <= self.bytes && bytes <= self.bytes - offset);
        (bytes > 0).then_some(self.address + offset as u64)
    }
}

impl Drop for Memory {
    fn drop(&mut self) {
        // A failure here has spoilt the context, and the next call reports that.
        // SAFETY: the allocation is ours, and whoever launches a kernel on it waits for that.
        let _ = self.span(0, self.bytes).map(|at| unsafe { self.driver.free(at) });
    }
}
