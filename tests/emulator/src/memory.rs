//! Device memory, and the map of addresses.
//!
//! An allocation's number is the top of its address and is never used again, so a stray or stale
//! pointer cannot land in another. Shared and local memory have small addresses of their own, and a
//! window each among the generic ones.

use crate::{POISON_BYTE, Result};

const NUMBER_SHIFT: u32 = 36;
/// Allocations start just short of a multiple of 2^32, to catch a lost carry.
const START: u64 = (1 << 35) - 256;

/// Where functions' addresses start.
pub const FUNCTIONS: u64 = 0xF0 << 56;
pub const DYNAMIC_SHARED_START: u64 = 0x400;
pub const STATIC_SHARED_START: u64 = 0x80_0000;
pub const LOCAL_START: u64 = 0x100_0000;

/// A state space. `.const` counts as global, and `.param` as local.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Space {
    Generic,
    Global,
    Shared,
    Local,
}

impl Space {
    pub fn parse(name: &str) -> Option<Self> {
        match name {
            "global" | "const" => Some(Self::Global),
            "shared" => Some(Self::Shared),
            "local" | "param" => Some(Self::Local),
            _ => None,
        }
    }

    /// What turns an address in this space into a generic one.
    pub fn window(self) -> u64 {
        match self {
            Self::Generic | Self::Global => 0,
            Self::Shared => 0xF1 << 56,
            Self::Local => 0xF2 << 56,
        }
    }
}

/// A GPU's global memory.
#[derive(Default)]
pub struct Memory {
    allocations: Vec<Option<Box<[u8]>>>,
    used: usize,
}

impl Memory {
    /// The bytes allocated and not yet freed.
    pub fn used(&self) -> usize {
        self.used
    }

    /// Poisoned memory, aligned to 256 bytes.
    pub fn allocate(&mut self, bytes: usize) -> u64 {
        self.used += bytes;
        self.allocations.push(Some(vec![POISON_BYTE; bytes].into()));
        ((self.allocations.len() as u64) << NUMBER_SHIFT) + START
    }

    pub fn free(&mut self, address: u64) -> Result<()> {
        let freed = match self.find(address) {
            Some((allocation, 0)) => allocation.take(),
            _ => None,
        };
        self.used -= freed.ok_or_else(|| format!("{address:#x} is no live allocation"))?.len();
        Ok(())
    }

    /// The `length` bytes at `address`, if one live allocation holds them all.
    #[inline]
    pub fn bytes(&mut self, address: u64, length: usize) -> Result<&mut [u8]> {
        match self.find(address) {
            Some((Some(allocation), offset)) => within(allocation, offset, length, "an allocation"),
            Some((None, _)) => Err(format!("address {address:#x} is in freed memory")),
            None => Err(format!("address {address:#x} is not in global memory")),
        }
    }

    fn find(&mut self, address: u64) -> Option<(&mut Option<Box<[u8]>>, u64)> {
        let number = address >> NUMBER_SHIFT;
        let allocation = self.allocations.get_mut(number.checked_sub(1)? as usize)?;
        Some((allocation, address.wrapping_sub((number << NUMBER_SHIFT) + START)))
    }
}

/// A block's shared memory.
pub struct Shared {
    pub dynamic: Vec<u8>,
    pub fixed: Vec<u8>,
}

/// The `length` bytes that a thread finds at `address`, which must be a multiple of `length`.
#[inline]
pub fn reach<'a>(
    (global, shared, local): (&'a mut Memory, &'a mut Shared, &'a mut [u8]),
    space: Space,
    address: u64,
    length: usize,
) -> Result<&'a mut [u8]> {
    if address & (length as u64 - 1) != 0 {
        return Err(format!("address {address:#x} is misaligned for {length} bytes"));
    }
    let in_window =
        |window: Space| space == Space::Generic && address >> 56 == window.window() >> 56;
    let (space, address) = match [Space::Shared, Space::Local].into_iter().find(|&s| in_window(s)) {
        Some(space) => (space, address - space.window()),
        None => (space, address),
    };
    let (region, start, name) = match space {
        Space::Generic | Space::Global => return global.bytes(address, length),
        Space::Local => (local, LOCAL_START, "local memory"),
        Space::Shared if address >= STATIC_SHARED_START && !shared.fixed.is_empty() => {
            (&mut shared.fixed[..], STATIC_SHARED_START, "static shared memory")
        }
        Space::Shared => (&mut shared.dynamic[..], DYNAMIC_SHARED_START, "dynamic shared memory"),
    };
    within(region, address.wrapping_sub(start), length, name)
}

#[inline]
fn within<'a>(
    region: &'a mut [u8],
    offset: u64,
    length: usize,
    name: &str,
) -> Result<&'a mut [u8]> {
    let size = region.len();
    region.get_mut(offset as usize..).and_then(|rest| rest.get_mut(..length)).ok_or_else(|| {
        format!("{length} bytes at offset {} are outside {name} of {size} bytes", offset as i64)
    })
}

/// The little-endian number in `bytes`, of which there are 1, 2, 4 or 8.
#[inline]
pub fn read(bytes: &[u8]) -> u64 {
    match *bytes {
        [a, b, c, d] => u32::from_le_bytes([a, b, c, d]).into(),
        [a, b, c, d, e, f, g, h] => u64::from_le_bytes([a, b, c, d, e, f, g, h]),
        _ => bytes.iter().rfold(0, |word, &byte| word << 8 | u64::from(byte)),
    }
}

/// Fills `bytes` from the low end of `word`.
#[inline]
pub fn write(bytes: &mut [u8], word: u64) {
    match bytes.len() {
        // The common case, at a size that needs no call to `memcpy`.
        4 => bytes.copy_from_slice(&(word as u32).to_le_bytes()),
        length => bytes.copy_from_slice(&word.to_le_bytes()[..length]),
    }
}
