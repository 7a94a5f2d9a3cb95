//! The [`Driver`] trait: all that gpuvm asks of a GPU. CUDA implements it, and so does the tests'
//! emulator.

use std::any::Any;
use std::ptr::NonNull;
use std::sync::RwLockReadGuard;
use std::time::{Duration, Instant};

use super::Stream;
use crate::Result;

/// Turing, the oldest architecture that the kernels are written for.
pub const OLDEST_ARCHITECTURE: u32 = 75;

/// The first version of CUDA whose graphs have all that we ask of conditional nodes.
pub const GRAPHS_DRIVER: u32 = 12040;

/// An address in device memory.
pub type Address = u64;

/// What gpuvm needs to know of a GPU.
#[derive(Clone, Debug)]
pub struct DeviceInfo {
    pub name: String,
    /// The compute capability as in `sm_90`: 90.
    pub architecture: u32,
    /// The newest CUDA version that the driver supports: 13000 for 13.0.
    pub driver_version: u32,
    pub memory_bytes: u64,
    pub multiprocessors: u32,
    /// The most shared memory that one block may have.
    pub shared_bytes: u32,
    /// If the GPU drives a display, the time after which the system ends a kernel, and with it the
    /// context.
    pub kernel_timeout: Option<Duration>,
    /// Whether the driver holds launches back until their stream is [flushed](Driver::flush).
    pub batches_launches: bool,
    /// Whether only one process at a time may use the GPU.
    pub is_exclusive: bool,
}

/// Whose memory an address is in.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Location {
    Here,
    OtherGpu(usize),
    NoGpu,
}

/// A kernel's launch configuration, along x alone.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct LaunchConfig {
    pub blocks: u32,
    pub threads: u32,
    /// Dynamic shared memory for each block.
    pub shared_bytes: u32,
}

#[derive(Clone, Copy)]
pub struct KernelLaunch<'a> {
    pub kernel: &'a dyn Function,
    pub config: LaunchConfig,
    pub parameter: Address,
}

/// A step of a [`Graph`]. Each conditional one has its own condition, which kernels set. They are
/// numbered in the order in which they begin.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Node {
    /// Branches that may run side by side, each a chain of launches, by number.
    Launches(Vec<Vec<usize>>),
    If(Vec<Node>),
    While(Vec<Node>),
}

/// A function that [`Driver::compile_object`] has compiled, and its cap on registers.
pub struct Object<'a> {
    pub image: &'a [u8],
    pub registers: u32,
}

/// One GPU. The calls that name a stream take effect in the order in which they are made on it.
///
/// # Safety of the `unsafe` methods
/// The addresses given must lie, for the whole length used, in a live allocation of this driver.
#[allow(clippy::missing_safety_doc)]
pub trait Driver: Send + Sync {
    fn info(&self) -> &DeviceInfo;

    /// Uninitialised memory, aligned to 256 bytes. `bytes` is not 0.
    fn allocate(&self, stream: Stream, bytes: usize) -> Result<Address>;
    unsafe fn free(&self, stream: Stream, address: Address) -> Result<()>;
    fn locate(&self, address: Address) -> Result<Location>;
    unsafe fn zero(&self, stream: Stream, address: Address, bytes: usize) -> Result<()>;
    unsafe fn upload(&self, stream: Stream, to: Address, from: &[u8]) -> Result<()>;
    /// Waits for the stream's earlier work, and for the copy.
    unsafe fn download(&self, stream: Stream, to: &mut [u8], from: Address) -> Result<()>;
    /// The two ranges do not overlap.
    unsafe fn copy(&self, stream: Stream, to: Address, from: Address, bytes: usize) -> Result<()>;
    fn signal(&self) -> Result<Box<dyn Signal>>;
    /// Some calls **stall**: they wait for the whole GPU, and keep other threads out of the driver
    /// meanwhile. None of ours begins while the guard lives.
    fn hold_off_stalls(&self, _: Stream) -> Result<Option<RwLockReadGuard<'_, ()>>> {
        Ok(None)
    }

    /// Uninitialised page-locked host memory, which the GPU can reach by itself. `bytes` is not 0.
    fn allocate_pinned(&self, bytes: usize) -> Result<NonNull<u8>>;
    /// No queued copy may use it.
    unsafe fn free_pinned(&self, pinned: NonNull<u8>) -> Result<()>;
    /// Returns at once. `from` lies in page-locked memory, and must not change during the copy.
    unsafe fn queue_upload(
        &self,
        stream: Stream,
        to: Address,
        from: NonNull<u8>,
        bytes: usize,
    ) -> Result<()>;
    /// Returns at once. `to` lies in page-locked memory, and must not be used during the copy.
    unsafe fn queue_download(
        &self,
        stream: Stream,
        to: NonNull<u8>,
        from: Address,
        bytes: usize,
    ) -> Result<()>;

    /// Names all that decides what [`compile`](Self::compile) makes, beside the PTX and the GPU.
    fn compiler(&self) -> String {
        String::new()
    }
    /// Turns PTX into an image for [`load`](Self::load). Slow, but holds up no other thread.
    fn compile(&self, ptx: &str) -> Result<Vec<u8>> {
        self.link(ptx, &[])
    }
    /// The same for PTX that calls `objects`. Its kernel must allow as many registers as each.
    fn link(&self, ptx: &str, objects: &[Object]) -> Result<Vec<u8>>;
    /// Compiles functions that use at most so many `registers`, for [`link`](Self::link).
    fn compile_object(&self, ptx: &str, registers: u32) -> Result<Vec<u8>>;
    /// The kernel `entry` of an image that [`compile`](Self::compile) made.
    fn load(&self, image: &[u8], entry: &str) -> Result<Box<dyn Function>>;
    /// Needs a driver no older than `GRAPHS_DRIVER`. The kernels are this driver's, and the first
    /// node is launch 0 alone. If `stream` is being captured, the nodes go into the caller's graph,
    /// and the result must be launched on that stream, once.
    fn instantiate(
        &self,
        stream: Stream,
        nodes: &[Node],
        launches: &[KernelLaunch],
    ) -> Result<Box<dyn Graph>>;
    /// Whether the stream's work is being recorded into a graph, and not run.
    fn is_capturing(&self, stream: Stream) -> Result<bool>;
    /// Drops `kept`, on any thread, once the graph that `stream` is being captured into can run no more.
    fn keep_with_capture(&self, stream: Stream, kept: Box<dyn Send>) -> Result<()>;
    /// Sends the stream's work to the GPU, and returns at once.
    fn flush(&self, stream: Stream) -> Result<()>;
    /// Waits for the stream's work, and says whether it ended before `deadline`.
    fn wait(&self, stream: Stream, deadline: Option<Instant>) -> Result<bool>;
    /// Waits for all the work that any thread or library has queued.
    fn wait_for_all(&self) -> Result<()>;
}

/// A 32-bit word that the host and the GPU can both reach at any time, whatever other threads are
/// doing in the driver. It starts with any value.
pub trait Signal: Send + Sync {
    fn address(&self) -> Address;
    fn is_raised(&self) -> bool;
    /// Takes effect at once, while kernels run.
    fn set(&self, is_raised: bool);
    /// Raises it after the stream's work so far.
    ///
    /// # Safety
    /// It must not be dropped until then.
    unsafe fn queue_raise(&mut self, stream: Stream) -> Result<()>;
    /// Notes that the host goes on without waiting for the raise, and may queue more work.
    fn leave(&self) {}
    /// Waits for a queued raise, and says whether it came before `deadline`.
    fn wait(&self, deadline: Option<Instant>) -> Result<bool>;
}

/// A loaded kernel, which takes one 64-bit parameter. Dropping it unloads it.
pub trait Function: Any + Send + Sync {
    /// How many such blocks a multiprocessor can hold at once.
    fn resident_blocks(&self, threads: u32, shared_bytes: u32) -> Result<u32>;

    /// Queues a launch.
    ///
    /// # Safety
    /// `argument` must be what the kernel expects, and all that it points to must stay alive until
    /// the kernel ends.
    unsafe fn launch(&self, stream: Stream, config: LaunchConfig, argument: Address) -> Result<()>;
}

/// An instantiated CUDA graph.
pub trait Graph: Send {
    /// What a kernel passes to `cudaGraphSetConditional`, for each condition.
    fn conditions(&self) -> &[u64];

    /// Changes a launch, wherever it stands.
    fn replace(&mut self, number: usize, launch: &KernelLaunch) -> Result<()>;

    /// Queues a run of the whole graph.
    ///
    /// # Safety
    /// As for [`Function::launch`], of each launch. Their kernels must still be loaded.
    unsafe fn launch(&self, stream: Stream) -> Result<()>;
}
