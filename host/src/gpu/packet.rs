//! One block of device memory for all that many jobs need, with one copy up and one copy back.
//!
//! A driver call costs as much as copying tens of kilobytes, so nothing small has calls of its own.
//! The block and its page-locked twin on the host are kept for the next packet.

use std::ops::AddAssign;
use std::time::Instant;

use super::driver::{Address, Signal};
use super::memory::Staging;
use super::{Gpu, Memory};
use crate::watch::Watch;
use crate::{Result, lock};

/// A cache line of the card's, so that a warp's access to an array touches as few as it can.
const ALIGNMENT: usize = 128;
const SMALLEST_BLOCK: usize = 64 << 10;
/// More device memory than this goes back to the driver after use.
const LARGEST_KEPT: usize = 256 << 20;
/// Up to this many zeros are cheaper to upload than to have the card write.
const UPLOADED_ZEROS: usize = 32 << 10;
/// Up to this many bytes are far cheaper to compare than to upload.
const COMPARED_BYTES: usize = 4 << 10;
/// The flights that one upload may serve. Each moves an interpreter's counter further past its end.
const MOST_REPEATS: u32 = 1 << 15;

/// The parts of a packet, in the order in which they lie.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Section {
    Up,
    UpAndBack,
    /// Starts at zero.
    Back,
    /// Starts as anything, and stays on the card.
    Working,
}

/// Bytes in each section.
#[derive(Clone, Copy, Default)]
pub struct Sizes([usize; 4]);

impl Sizes {
    /// Makes room for one more thing.
    pub fn add(&mut self, section: Section, bytes: usize) {
        self.0[section as usize] += bytes.next_multiple_of(ALIGNMENT);
    }

    pub fn of(&self, section: Section) -> usize {
        self.0[section as usize]
    }

    pub fn total(&self) -> usize {
        self.0.iter().sum()
    }

    fn before(&self, section: Section) -> usize {
        self.0[..section as usize].iter().sum()
    }
}

impl AddAssign for Sizes {
    fn add_assign(&mut self, more: Self) {
        self.0.iter_mut().zip(more.0).for_each(|(bytes, more)| *bytes += more);
    }
}

/// The memory of a packet. While a [`Gpu`] keeps it, no queued work uses it.
pub struct Block {
    device: Memory,
    host: Staging,
    /// Dropped after `host`, which waits for this thread's work.
    signals: Signals,
    leftover: Leftover,
}

/// What the last flight is known to have left at the start of a block, on the card.
#[derive(Default)]
struct Leftover {
    bytes: Vec<u8>,
    repeats: u32,
}

impl Leftover {
    /// Whether it can stand for an upload of `bytes`. Either way, it is known no longer.
    fn serves(&mut self, bytes: &[u8]) -> bool {
        let serves = self.bytes == bytes && self.repeats < MOST_REPEATS;
        self.repeats = if serves { self.repeats + 1 } else { 0 };
        self.bytes.clear();
        serves
    }
}

struct Signals {
    /// The host's, to stop the kernels.
    stop: Box<dyn Signal>,
    /// The card's, when all the work has ended.
    end: Box<dyn Signal>,
}

pub struct Packet {
    gpu: &'static Gpu,
    block: Block,
    sizes: Sizes,
    /// The bytes whose copy to the card has been queued.
    sent: usize,
}

/// Some of each section, which one thread fills from the front.
pub struct Piece<'a> {
    /// For each [`Status`](gpuvm_kernel::launch::Status).
    pub stop_signal: Address,
    next: [Address; 4],
    /// What is left of the two sections that go up.
    staged: [&'a mut [u8]; 2],
}

impl Packet {
    pub fn new(gpu: &'static Gpu, sizes: Sizes) -> Result<Self> {
        // Some room to grow, but little, as locking pages is slow.
        let rounded = |bytes: usize| match bytes {
            ..=LARGEST_KEPT => {
                bytes.next_multiple_of(SMALLEST_BLOCK.max(bytes.next_power_of_two() / 8))
            }
            _ => bytes,
        };
        let (bytes, staged) = (sizes.total(), sizes.before(Section::Working));
        let kept = lock(&gpu.blocks).pop();
        let (device, host, signals) = match kept {
            Some(Block { device, host, signals, leftover }) => {
                (Some((device, leftover)), Some(host), signals)
            }
            None => (None, None, Signals { stop: gpu.driver.signal()?, end: gpu.driver.signal()? }),
        };
        signals.stop.set(false);
        signals.end.set(false);
        let (device, leftover) = match device.filter(|(device, _)| device.bytes() >= bytes) {
            Some(kept) => kept,
            None => (gpu.allocate(rounded(bytes))?, Leftover::default()),
        };
        let host = host.filter(|host| host.len() >= staged);
        let host = host.map_or_else(|| gpu.allocate_staging(rounded(staged)), Ok)?;
        Ok(Self { gpu, block: Block { device, host, signals, leftover }, sizes, sent: 0 })
    }

    /// All but so much of each section.
    pub fn after(&mut self, taken: Sizes) -> Piece<'_> {
        use Section::*;
        let start = self.block.device.address();
        let next = [Up, UpAndBack, Back, Working].map(|at| start + self.sizes.before(at) as u64);
        let stop_signal = self.block.signals.stop.address();
        let staged = self.block.host[..self.sizes.before(Back)].split_at_mut(self.sizes.of(Up));
        let mut whole = Piece { stop_signal, next, staged: staged.into() };
        whole.split_off(taken);
        whole
    }

    /// Queues the copy to the card of as much of the first `bytes` as has not been sent.
    ///
    /// # Safety
    /// They lie in the block. This thread must wait for its work before it changes them, or
    /// recycles the packet.
    pub unsafe fn send_first(&mut self, bytes: usize) -> Result<()> {
        let Block { device, host, .. } = &self.block;
        let start = std::mem::replace(&mut self.sent, bytes);
        let to = device.address() + start as u64;
        // SAFETY: both sides hold the bytes, and the caller leaves them alone meanwhile.
        unsafe { self.gpu.driver.queue_upload(to, host.pointer().add(start), bytes - start) }
    }

    /// Queues the copy to the card, the launches and, if there is an answer, the copy back.
    ///
    /// # Safety
    /// It must [land](Self::land) before any other use, or else this thread must drop it.
    pub unsafe fn fly(
        &mut self,
        has_answer: bool,
        launch: impl FnOnce() -> Result<()>,
    ) -> Result<()> {
        // SAFETY: the caller leaves the packet alone until the work has ended.
        unsafe {
            self.send()?;
            // Once a kernel runs, this thread must get out of the driver, or nothing could stop it.
            let _open = self.gpu.driver.hold_off_stalls()?;
            launch()?;
            if has_answer {
                self.fetch()?;
            }
            self.block.signals.end.queue_raise()
        }
    }

    /// Waits for what [`fly`](Self::fly) has queued, and says whether it ended by itself. If the
    /// run must end first, its kernels are stopped.
    pub fn land(&self, watch: Watch) -> Result<bool> {
        let has_ended = watch.wait(|until| self.ends_by(until))?;
        if !has_ended {
            self.block.signals.stop.set(true);
            self.ends_by(None)?;
        }
        Ok(has_ended)
    }

    pub fn ends_by(&self, deadline: Option<Instant>) -> Result<bool> {
        self.block.signals.end.wait(deadline)
    }

    /// Queues the copy to the card of all that has not been sent.
    ///
    /// # Safety
    /// As for [`fly`](Self::fly).
    unsafe fn send(&mut self) -> Result<()> {
        let (Block { device, host, leftover, .. }, driver) = (&mut self.block, &self.gpu.driver);
        let (mut bytes, zeros) = (self.sizes.before(Section::Back), self.sizes.of(Section::Back));
        if zeros <= UPLOADED_ZEROS {
            host[bytes..][..zeros].fill(0);
            bytes += zeros;
        } else {
            // SAFETY: the section lies in the block.
            unsafe { driver.zero(device.address() + bytes as u64, zeros)? };
        }
        if leftover.serves(&host[..bytes]) {
            self.sent = bytes;
            return Ok(());
        }
        // SAFETY: both sides hold the sections, and the caller leaves them alone meanwhile.
        unsafe { self.send_first(bytes) }
    }

    /// Queues the copy from the card.
    ///
    /// # Safety
    /// As for [`fly`](Self::fly).
    unsafe fn fetch(&mut self) -> Result<()> {
        let Block { device, host, .. } = &self.block;
        let (start, end) = (self.sizes.of(Section::Up), self.sizes.before(Section::Working));
        let from = device.address() + start as u64;
        // SAFETY: both sides hold the sections, and the caller leaves them alone meanwhile.
        unsafe { self.gpu.driver.queue_download(host.pointer().add(start), from, end - start) }
    }

    /// The host's copy of the bytes at an address.
    pub fn read(&self, at: Address, bytes: usize) -> &[u8] {
        &self.block.host[self.offset(at)..][..bytes]
    }

    fn offset(&self, at: Address) -> usize {
        (at - self.block.device.address()) as usize
    }

    /// Notes that all that its kernels have changed, and would mind, has come back. So the same
    /// flight again needs no copy up.
    pub fn note_unspoilt(&mut self) {
        if self.sent <= COMPARED_BYTES {
            self.block.leftover.bytes.extend_from_slice(&self.block.host[..self.sent]);
        }
    }

    /// Keeps its memory for another packet. It must have landed.
    pub fn recycle(mut self) -> Result<()> {
        // Page-locked memory is kept all the same: freeing it waits for the whole card.
        if self.block.device.bytes() > LARGEST_KEPT {
            self.block.device = self.gpu.allocate(0)?;
        }
        lock(&self.gpu.blocks).push(self.block);
        Ok(())
    }
}

impl<'a> Piece<'a> {
    /// Takes so much from the front of each section.
    pub fn split_off(&mut self, sizes: Sizes) -> Self {
        let next = self.next;
        self.next.iter_mut().zip(sizes.0).for_each(|(next, bytes)| *next += bytes as u64);
        Self {
            stop_signal: self.stop_signal,
            next,
            staged: [0, 1].map(|section| self.take(section, sizes.0[section])),
        }
    }

    /// Where the next thing in a section will lie.
    pub fn next(&self, section: Section) -> Address {
        self.next[section as usize]
    }

    /// Room in a section that does not go up.
    pub fn reserve(&mut self, section: Section, bytes: usize) -> Address {
        let at = self.next(section);
        self.next[section as usize] += bytes.next_multiple_of(ALIGNMENT) as u64;
        at
    }

    /// Room in a section that goes up, and the bytes to fill.
    fn stage(&mut self, section: Section, bytes: usize) -> (Address, &'a mut [u8]) {
        let staged = self.take(section as usize, bytes.next_multiple_of(ALIGNMENT));
        (self.reserve(section, bytes), &mut staged[..bytes])
    }

    pub fn put(&mut self, section: Section, bytes: &[u8]) -> Address {
        let (at, staged) = self.stage(section, bytes.len());
        staged.copy_from_slice(bytes);
        at
    }

    /// Sends up a header and the words that follow it at once.
    pub fn put_with_words(
        &mut self,
        header: &[u8],
        words: impl ExactSizeIterator<Item = u64>,
    ) -> Address {
        let (at, staged) = self.stage(Section::Up, header.len() + 8 * words.len());
        let (front, rest) = staged.split_at_mut(header.len());
        front.copy_from_slice(header);
        rest.as_chunks_mut()
            .0
            .iter_mut()
            .zip(words)
            .for_each(|(to, word)| *to = word.to_le_bytes());
        at
    }

    fn take(&mut self, section: usize, bytes: usize) -> &'a mut [u8] {
        self.staged[section].split_off_mut(..bytes).expect("room was made for it")
    }
}
