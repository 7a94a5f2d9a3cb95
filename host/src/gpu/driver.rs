//! The one seam between the GPU tiers and a card: allocate, copy, load, launch.

use std::any::Any;
use std::ptr::NonNull;
use std::sync::RwLockReadGuard;
use std::time::Instant;

use crate::Result;

/// Turing, the oldest architecture that the kernels are written for.
pub const OLDEST_ARCHITECTURE: u32 = 75;

/// The first version of CUDA whose graphs have all that we ask of conditional nodes.
pub const GRAPHS_DRIVER: u32 = 12040;

/// An address in device memory.
pub type Address = u64;

/// What the GPU tiers need to know of a card.
#[derive(Clone, Debug)]
pub struct Card {
    pub name: String,
    /// The compute capability as in `sm_90`: 90.
    pub architecture: u32,
    /// The newest CUDA version that the driver supports: 13000 for 13.0.
    pub driver_version: u32,
    pub memory_bytes: u64,
    pub multiprocessors: u32,
    /// The most shared memory that one block may have.
    pub shared_bytes: u32,
}

/// Whose memory an address is in.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Location {
    Here,
    OtherGpu(usize),
    NoGpu,
}

/// The shape of a launch, along x alone.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Shape {
    pub blocks: u32,
    pub threads: u32,
    /// Dynamic shared memory for each block.
    pub shared_bytes: u32,
}

#[derive(Clone, Copy)]
pub struct Launch<'a> {
    pub kernel: &'a dyn Function,
    pub shape: Shape,
    pub parameter: Address,
}

/// A step of a [`Graph`]. Each conditional one has its own condition, which kernels set. They are
/// numbered in the order in which they begin.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Node {
    /// Branches that may run side by side, each a row of launches, by number.
    Launches(Vec<Vec<usize>>),
    If(Vec<Node>),
    While(Vec<Node>),
}

/// A function that [`Driver::compile_object`] has compiled, and its cap on registers.
pub struct Object<'a> {
    pub image: &'a [u8],
    pub registers: u32,
}

/// A card. Each thread's calls take effect in the order that it makes them.
///
/// # Safety of the `unsafe` methods
/// The addresses given must lie, for the whole length used, in a live allocation of this driver.
#[allow(clippy::missing_safety_doc)]
pub trait Driver: Send + Sync {
    fn card(&self) -> &Card;

    /// Uninitialised memory, aligned to 256 bytes. `bytes` is not 0.
    fn allocate(&self, bytes: usize) -> Result<Address>;
    unsafe fn free(&self, address: Address) -> Result<()>;
    fn locate(&self, address: Address) -> Result<Location>;
    unsafe fn zero(&self, address: Address, bytes: usize) -> Result<()>;
    unsafe fn upload(&self, to: Address, from: &[u8]) -> Result<()>;
    /// Waits for this thread's earlier work, and for the copy.
    unsafe fn download(&self, to: &mut [u8], from: Address) -> Result<()>;
    /// The two ranges do not overlap.
    unsafe fn copy(&self, to: Address, from: Address, bytes: usize) -> Result<()>;
    fn signal(&self) -> Result<Box<dyn Signal>>;
    /// Some calls wait for the card, and keep other threads out of the driver meanwhile. None of
    /// ours begins while the guard lives.
    fn hold_off_stalls(&self) -> Result<Option<RwLockReadGuard<'_, ()>>> {
        Ok(None)
    }

    /// Uninitialised host memory that the card can reach by itself. `bytes` is not 0.
    fn allocate_staging(&self, bytes: usize) -> Result<NonNull<u8>>;
    /// No queued copy may use it.
    unsafe fn free_staging(&self, staging: NonNull<u8>) -> Result<()>;
    /// Returns at once. `from` lies in staging memory, and must not change until this thread waits.
    unsafe fn queue_upload(&self, to: Address, from: NonNull<u8>, bytes: usize) -> Result<()>;
    /// Returns at once. `to` lies in staging memory, and must not be used until this thread waits.
    unsafe fn queue_download(&self, to: NonNull<u8>, from: Address, bytes: usize) -> Result<()>;

    /// Names all that decides what [`compile`](Self::compile) makes, beside the PTX and the card.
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
    /// Needs a driver no older than `GRAPHS_DRIVER`. The kernels are this driver's.
    fn instantiate(&self, nodes: &[Node], launches: &[Launch]) -> Result<Box<dyn Graph>>;
    /// Waits for this thread's work, and says whether it ended before `deadline`.
    fn wait(&self, deadline: Option<Instant>) -> Result<bool>;
    /// Waits for all the work that any thread or library has queued.
    fn wait_for_all(&self) -> Result<()>;
}

/// A 32-bit word that the host and the card can both reach at any time, whatever other threads are
/// doing in the driver. It starts with any value.
pub trait Signal: Send + Sync {
    fn address(&self) -> Address;
    /// Takes effect at once, while kernels run.
    fn set(&self, is_raised: bool);
    /// Raises it after this thread's work so far.
    ///
    /// # Safety
    /// It must not be dropped until then.
    unsafe fn queue_raise(&mut self) -> Result<()>;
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
    unsafe fn launch(&self, shape: Shape, argument: Address) -> Result<()>;
}

/// Launches that the card goes through by itself.
pub trait Graph: Send {
    /// What a kernel passes to `cudaGraphSetConditional`, for each condition.
    fn conditions(&self) -> &[u64];

    /// Changes a launch, wherever it stands.
    fn replace(&mut self, number: usize, launch: &Launch) -> Result<()>;

    /// Queues a run of the whole graph.
    ///
    /// # Safety
    /// As for [`Function::launch`], of each launch. Their kernels must still be loaded.
    unsafe fn launch(&self) -> Result<()>;
}
