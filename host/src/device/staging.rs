//! A staging buffer: one block of device memory for all the small things that a submission needs,
//! with a page-locked copy on the host.
//!
//! A driver call costs as much as copying tens of kilobytes. So frames, statuses, code and small
//! arrays go up in one copy, and come back in one. The memory is kept for the next submission.

use std::ops::{AddAssign, Sub};
use std::ptr::{with_exposed_provenance, with_exposed_provenance_mut};
use std::sync::Mutex;
use std::time::Instant;

use super::driver::{Address, Signal};
use super::memory::PinnedMemory;
use super::{Gpu, Memory, Stream};
use crate::Result;
use crate::sys::cancel::Watchdog;
use crate::sys::lock;

/// A GPU's cache line, so that a warp's access to an array touches as few lines as it can.
const ALIGNMENT: usize = 128;
const SMALLEST_ALLOCATION: usize = 64 << 10;
/// More device memory than this goes back to the driver after use.
const LARGEST_KEPT: usize = 256 << 20;
/// Up to this many zeros are cheaper to upload than to have the GPU write.
const UPLOADED_ZEROS: usize = 32 << 10;
/// Up to this many bytes are far cheaper to compare than to upload.
const COMPARED_BYTES: usize = 4 << 10;
/// The submissions that one upload may serve. Each raises the interpreter's unit counter, which
/// must not wrap.
const MOST_REUSES: u32 = 1 << 15;
/// A chain of small submissions has this many buffers to choose from, since the addresses of its
/// arrays tend to come round again.
const RECENT_BUFFERS: usize = 8;

/// The parts of a staging buffer, in the order in which they lie.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Section {
    /// Is copied to the GPU.
    In,
    /// Is copied to the GPU and back.
    InOut,
    /// Starts as zeros, and is copied back.
    Out,
    /// Starts as anything, and stays on the GPU.
    Scratch,
}

/// The bytes in each section.
#[derive(Clone, Copy, Default)]
pub struct SectionSizes([usize; 4]);

impl SectionSizes {
    /// Adds one more object.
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

impl AddAssign for SectionSizes {
    fn add_assign(&mut self, more: Self) {
        self.0.iter_mut().zip(more.0).for_each(|(bytes, more)| *bytes += more);
    }
}

impl Sub for SectionSizes {
    type Output = Self;

    fn sub(self, less: Self) -> Self {
        Self(std::array::from_fn(|section| self.0[section] - less.0[section]))
    }
}

/// A small array on the host that is copied through the staging buffer for each launch, and has no
/// device memory of its own.
#[derive(Clone, Copy)]
pub struct InlineBuffer {
    pub host: u64,
    pub bytes: usize,
    pub section: Section,
}

/// A GPU's idle allocations: as many as there have ever been submissions at once.
pub(super) type Pool = Mutex<Vec<Allocation>>;

pub(super) struct Allocation {
    device: Memory,
    host: PinnedMemory,
    signals: Signals,
    last_upload: LastUpload,
    /// That of its last user; see [`StagingBuffer::new`].
    digest: Option<u64>,
}

struct Signals {
    /// The host raises it to stop the kernels.
    stop: Box<dyn Signal>,
    /// The stream raises it when all the work has ended. In a capture, a replay that fails does.
    end: Box<dyn Signal>,
}

/// The bytes that the start of an allocation's device memory is known to hold.
#[derive(Default)]
struct LastUpload {
    bytes: Vec<u8>,
    reuses: u32,
}

impl LastUpload {
    /// Whether an upload of `bytes` can be skipped. Kernels are about to run, so it is then forgotten.
    fn take_if_equal(&mut self, bytes: &[u8]) -> bool {
        let is_equal = self.bytes == bytes && self.reuses < MOST_REUSES;
        self.reuses = if is_equal { self.reuses + 1 } else { 0 };
        self.bytes.clear();
        is_equal
    }
}

pub struct StagingBuffer {
    /// Comes first, so that it is dropped before the memory.
    queue: WaitOnDrop,
    allocation: Allocation,
    sizes: SectionSizes,
    /// That of its device memory, which may have been freed since.
    address: Address,
    /// The bytes whose copy to the GPU has been enqueued.
    uploaded: usize,
}

/// After an error or a panic, the stream may still hold work that uses the buffer.
struct WaitOnDrop {
    gpu: &'static Gpu,
    stream: Stream,
}

impl Drop for WaitOnDrop {
    fn drop(&mut self) {
        let _ = self.gpu.synchronize(self.stream);
    }
}

/// Rounds a size up so that the memory can be used again, but not by much, as locking pages is slow.
fn rounded(bytes: usize) -> usize {
    match bytes {
        ..=LARGEST_KEPT => {
            bytes.next_multiple_of(SMALLEST_ALLOCATION.max(bytes.next_power_of_two() / 8))
        }
        _ => bytes,
    }
}

/// Takes the idle allocation that best suits a buffer, unless a new one would be better.
fn take_idle(
    pool: &mut Vec<Allocation>,
    stream: Stream,
    sizes: SectionSizes,
    digest: Option<u64>,
) -> Option<Allocation> {
    let first = pool.len().saturating_sub(RECENT_BUFFERS);
    let find =
        |test: &dyn Fn(&Allocation) -> bool| Some(first + pool[first..].iter().rposition(test)?);
    let has_host = |it: &Allocation| it.host.len() >= sizes.before(Section::Scratch);
    let fits = |it: &Allocation| has_host(it) && it.device.bytes() >= sizes.total();
    let is_compared =
        sizes.before(Section::Scratch) <= COMPARED_BYTES && sizes.total() <= SMALLEST_ALLOCATION;
    let found = match digest {
        // A graph may hold it for long, so it must not be much too large.
        _ if stream.is_captured => {
            let suits = |it: &Allocation| {
                has_host(it)
                    && it.host.len() <= 2 * rounded(sizes.before(Section::Scratch))
                    && it.device.bytes() <= 2 * rounded(sizes.total())
            };
            let whole = pool.iter().rposition(|it| suits(it) && fits(it));
            whole.or_else(|| pool.iter().rposition(suits))
        }
        Some(_) if is_compared => {
            find(&|it| it.digest == digest).or((pool.len() >= RECENT_BUFFERS).then_some(first))
        }
        // To free page-locked memory that is too small would be to wait for the GPU.
        Some(_) => find(&fits).or_else(|| pool.iter().rposition(has_host)),
        None => find(&fits).or(pool.len().checked_sub(1)),
    };
    found.map(|at| pool.remove(at))
}

impl StagingBuffer {
    /// One whose caller must not wait for the GPU has a `digest`. Buffers that have the same one are
    /// likely to have the same contents, and so to need no upload if they get the same memory.
    pub fn new(
        gpu: &'static Gpu,
        stream: Stream,
        sizes: SectionSizes,
        digest: Option<u64>,
    ) -> Result<Self> {
        let (bytes, copied) = (sizes.total(), sizes.before(Section::Scratch));
        let idle = take_idle(&mut lock(&gpu.staging), stream, sizes, digest);
        let (device, host, signals) = match idle {
            Some(Allocation { device, host, signals, last_upload, .. }) => {
                (Some((device, last_upload)), Some(host), signals)
            }
            None => (None, None, Signals { stop: gpu.driver.signal()?, end: gpu.driver.signal()? }),
        };
        signals.stop.set(false);
        signals.end.set(false);
        let host = host.filter(|host| host.len() >= copied);
        let host = host.map_or_else(|| gpu.allocate_pinned(rounded(copied)), Ok)?;
        let (device, last_upload) = match device.filter(|(device, _)| device.bytes() >= bytes) {
            Some(kept) => kept,
            None => (gpu.allocate(stream, rounded(bytes))?, LastUpload::default()),
        };
        let address = device.address();
        let allocation = Allocation { device, host, signals, last_upload, digest };
        Ok(Self { queue: WaitOnDrop { gpu, stream }, allocation, sizes, address, uploaded: 0 })
    }

    /// A writer for all but the first `written` bytes of each section.
    pub fn writer(&mut self, written: SectionSizes) -> StagingWriter<'_> {
        use Section::*;
        let Allocation { device, host, signals, .. } = &mut self.allocation;
        let next =
            [In, InOut, Out, Scratch].map(|at| device.address() + self.sizes.before(at) as u64);
        let host = host[..self.sizes.before(Out)].split_at_mut(self.sizes.of(In)).into();
        let (stop_signal, end_signal) = (signals.stop.address(), signals.end.address());
        let mut whole = StagingWriter { stop_signal, end_signal, next, host };
        whole.split_off(written);
        whole
    }

    /// Enqueues the upload of those of the first `bytes` that have not been uploaded yet.
    ///
    /// # Safety
    /// They lie in the sections that are copied, and must not be written again.
    pub unsafe fn upload_prefix(&mut self, bytes: usize) -> Result<()> {
        let (Allocation { device, host, .. }, queue) = (&self.allocation, &self.queue);
        let start = std::mem::replace(&mut self.uploaded, bytes);
        let to = device.address() + start as u64;
        // SAFETY: both sides hold the bytes, and are not freed or reused until the stream is idle.
        unsafe {
            let from = host.pointer().add(start);
            queue.gpu.driver.queue_upload(queue.stream, to, from, bytes - start)
        }
    }

    /// Enqueues the upload, then whatever `launch` does, and then the copy back if it is wanted.
    /// In a capture nothing is copied back, and each replay begins with the same bytes.
    ///
    /// # Safety
    /// The buffer must not be read, written or recycled until [`wait`](Self::wait) has returned.
    pub unsafe fn enqueue(
        &mut self,
        copies_back: bool,
        launch: impl FnOnce() -> Result<()>,
    ) -> Result<()> {
        let (driver, stream) = (&self.queue.gpu.driver, self.queue.stream);
        let Allocation { device, host, last_upload, .. } = &mut self.allocation;
        let (mut bytes, zeros) = (self.sizes.before(Section::Out), self.sizes.of(Section::Out));
        // SAFETY: each range lies in the allocation, which the caller leaves alone meanwhile.
        unsafe {
            if zeros <= UPLOADED_ZEROS {
                host[bytes..][..zeros].fill(0);
                bytes += zeros;
            } else {
                driver.zero(stream, device.address() + bytes as u64, zeros)?;
            }
            match last_upload.take_if_equal(&host[..bytes]) {
                _ if stream.is_captured => device.upload(stream, 0, &host[..bytes])?,
                true => self.uploaded = bytes,
                false => self.upload_prefix(bytes)?,
            }

            // If this thread were blocked in the driver behind an endless kernel of its own, it
            // could not stop that kernel.
            let _no_stalls = driver.hold_off_stalls(stream)?;
            launch()?;
            if stream.is_captured {
                return Ok(());
            }
            let Allocation { device, host, signals, .. } = &mut self.allocation;
            if copies_back {
                let (start, end) =
                    (self.sizes.of(Section::In), self.sizes.before(Section::Scratch));
                let (to, from) = (host.pointer().add(start), device.address() + start as u64);
                driver.queue_download(stream, to, from, end - start)?;
            }
            signals.end.queue_raise(stream)?;
            // Our wait makes no call of the driver, which would otherwise do this.
            if driver.info().batches_launches { driver.flush(stream) } else { Ok(()) }
        }
    }

    /// Whether it has more device memory than each of a long queue should hold.
    pub fn is_large(&self) -> bool {
        self.allocation.device.bytes() > SMALLEST_ALLOCATION
    }

    /// Frees its device memory after the work that has been enqueued, for what is queued next to use.
    pub fn free_after_work(&mut self) {
        let WaitOnDrop { gpu, stream } = self.queue;
        std::mem::replace(&mut self.allocation.device, Memory::empty(gpu)).free_on(stream);
    }

    /// For a caller who goes on without waiting for the work that has been enqueued.
    pub fn leave(&self) {
        self.allocation.signals.end.leave();
    }

    /// Tells the kernels to stop, and returns at once.
    pub fn stop(&self) {
        self.allocation.signals.stop.set(true);
    }

    /// For a buffer that has been captured: if a replay has raised the end signal, gives the bytes at
    /// a device address, and lowers that again.
    pub fn take_latched(&self, at: Address, bytes: usize) -> Result<Option<Vec<u8>>> {
        let Allocation { device, signals, .. } = &self.allocation;
        if !signals.end.is_raised() {
            return Ok(None);
        }
        let mut copy = vec![0; bytes];
        device.download(Stream::OWN, (at - self.address) as usize, &mut copy)?;
        signals.end.set(false);
        Ok(Some(copy))
    }

    /// Whether the enqueued work has ended, or the GPU has failed.
    pub fn poll(&self) -> bool {
        let end = &self.allocation.signals.end;
        end.is_raised() || end.wait(Some(Instant::now())).unwrap_or(true)
    }

    /// Waits for the enqueued work, and says whether it ended by itself. If the run must end first,
    /// the kernels are stopped.
    pub fn wait(&self, watchdog: Watchdog) -> Result<bool> {
        let Signals { stop, end } = &self.allocation.signals;
        if !watchdog.wait(|until| end.wait(until))? {
            stop.set(true);
            end.wait(None)?;
        }
        Ok(!stop.is_raised())
    }

    /// The host's copy of the bytes at a device address.
    pub fn read(&self, at: Address, bytes: usize) -> &[u8] {
        &self.allocation.host[(at - self.address) as usize..][..bytes]
    }

    /// Copies an inline buffer that kernels may have written from `at` back to its array.
    ///
    /// # Safety
    /// The array is still at its host address, and nothing else uses it meanwhile.
    pub unsafe fn copy_out(&self, buffer: &InlineBuffer, at: Address) {
        if buffer.section != Section::In {
            let to = with_exposed_provenance_mut::<u8>(buffer.host as usize);
            // SAFETY: the caller vouches for `to`, which is no part of the staging buffer.
            unsafe {
                to.copy_from_nonoverlapping(self.read(at, buffer.bytes).as_ptr(), buffer.bytes)
            };
        }
    }

    /// Lets the next submission skip its upload if it has the bytes that the host's copy has now.
    /// The kernels must have changed nothing that they depend on, except what was copied back.
    pub fn allow_upload_reuse(&mut self) {
        let Allocation { host, last_upload, .. } = &mut self.allocation;
        if self.uploaded <= COMPARED_BYTES {
            last_upload.bytes.extend_from_slice(&host[..self.uploaded]);
        }
    }

    /// Keeps the memory for another submission. The work must have ended.
    pub fn recycle(self) {
        let Self { queue, mut allocation, .. } = self;
        let gpu = std::mem::ManuallyDrop::new(queue).gpu;
        // Page-locked memory is kept whatever its size: freeing it waits for the whole GPU.
        if allocation.device.bytes() > LARGEST_KEPT {
            allocation.device = Memory::empty(gpu);
        }
        lock(&gpu.staging).push(allocation);
    }
}

/// A range of each section, which one thread fills from the front.
pub struct StagingWriter<'a> {
    /// The address for each [`Status`](gpuvm_kernel::launch::Status)'s `stop_signal`.
    pub stop_signal: Address,
    /// The address for a [`Latch`](gpuvm_kernel::launch::Latch)'s `signal`.
    pub end_signal: Address,
    next: [Address; 4],
    /// What is left of the two sections that the host writes.
    host: [&'a mut [u8]; 2],
}

impl<'a> StagingWriter<'a> {
    /// Takes `sizes` from the front of each section.
    pub fn split_off(&mut self, sizes: SectionSizes) -> Self {
        let Self { stop_signal, end_signal, next, .. } = *self;
        self.next.iter_mut().zip(sizes.0).for_each(|(next, bytes)| *next += bytes as u64);
        let host = [0, 1].map(|section| self.take(section, sizes.0[section]));
        Self { stop_signal, end_signal, next, host }
    }

    /// The device address that the next object in a section will have.
    pub fn next(&self, section: Section) -> Address {
        self.next[section as usize]
    }

    /// Space in a section that the host does not write.
    pub fn reserve(&mut self, section: Section, bytes: usize) -> Address {
        let at = self.next(section);
        self.next[section as usize] += bytes.next_multiple_of(ALIGNMENT) as u64;
        at
    }

    /// Space in a section that the host writes, and the bytes to fill.
    pub fn allocate(&mut self, section: Section, bytes: usize) -> (Address, &'a mut [u8]) {
        let host = self.take(section as usize, bytes.next_multiple_of(ALIGNMENT));
        (self.reserve(section, bytes), &mut host[..bytes])
    }

    pub fn put(&mut self, section: Section, bytes: &[u8]) -> Address {
        let (at, host) = self.allocate(section, bytes.len());
        host.copy_from_slice(bytes);
        at
    }

    /// Gives an inline buffer its device address, and copies its contents unless they are zeros.
    ///
    /// # Safety
    /// The array is at its host address, and nothing writes it meanwhile.
    pub unsafe fn copy_in(&mut self, buffer: &InlineBuffer) -> Address {
        if buffer.section == Section::Out {
            return self.reserve(Section::Out, buffer.bytes);
        }
        let first = with_exposed_provenance(buffer.host as usize);
        // SAFETY: the caller vouches for the bytes.
        self.put(buffer.section, unsafe { std::slice::from_raw_parts(first, buffer.bytes) })
    }

    fn take(&mut self, section: usize, bytes: usize) -> &'a mut [u8] {
        self.host[section].split_off_mut(..bytes).expect("the buffer was sized for it")
    }
}
