//! GPUs: the driver, device memory, and the kernels that have been loaded.
//!
//! Nothing here knows of scripts or stages.

pub mod builtin;
pub mod cache;
pub mod capture;
pub mod cuda;
mod deferred_free;
#[allow(missing_docs)]
pub mod driver;
mod memory;
pub mod ptx_library;
pub mod staging;
mod stream;
mod warming;

use std::collections::BTreeMap;
use std::sync::Mutex;
use std::sync::atomic::AtomicU32;
use std::time::Duration;

use cache::{Cache, CacheSettings, KernelSource, LoadedKernel};
use driver::{DeviceInfo, Driver, GRAPHS_DRIVER};
pub use memory::Memory;
pub use stream::Stream;
pub use warming::set_command;

use crate::Result;
use crate::sys::cancel::Watchdog;
use crate::sys::fork::{self, PerProcess};
use crate::sys::{Lazy, background, lock};

/// Each GPU that has been asked for, by number. They stay open until the process ends.
static DEVICES: PerProcess<Mutex<BTreeMap<usize, Device>>> = PerProcess::new();

/// A GPU by its number. It may not have been opened yet, and may not exist.
#[derive(Clone, Copy)]
pub struct Device {
    pub number: usize,
    pub gpu: &'static Lazy<Gpu>,
}

/// An open GPU, with what all scripts share on it.
pub struct Gpu {
    pub driver: Box<dyn Driver>,
    pub cache: Cache,
    pub builtin: builtin::Kernels,
    staging: staging::Pool,
    deferred: deferred_free::Queue,
    warming: warming::Warming,
    /// The runs that are being [captured](capture) just now.
    captures: AtomicU32,
}

impl Device {
    pub fn numbered(number: usize) -> Self {
        *lock(DEVICES.get()).entry(number).or_insert_with(|| {
            let lost = fork::has_lost_cuda().then(|| Lazy::failed(fork::lost_cuda()));
            Self { number, gpu: Box::leak(Box::new(lost.unwrap_or_default())) }
        })
    }

    /// As [`open`](Self::open), unless the run must end first.
    pub fn open_within(self, watchdog: Watchdog) -> Result<&'static Gpu> {
        if self.gpu.ready().is_none() && self.gpu.error().is_none() {
            watchdog.prepare(move || self.open().map(drop))?;
        }
        self.open()
    }

    /// Opens the GPU, or waits for the thread that is opening it.
    pub fn open(self) -> Result<&'static Gpu> {
        self.gpu.get(|| {
            let driver = cuda::open(self.number)?;
            background::abandon_at_exit();
            Ok(Gpu::new(Box::new(driver), &CacheSettings::of_user()))
        })
    }
}

impl Gpu {
    fn new(driver: Box<dyn Driver>, settings: &CacheSettings) -> Self {
        let cache = Cache::new(&*driver, settings);
        let (builtin, staging, deferred, warming, captures) = Default::default();
        Self { driver, cache, builtin, staging, deferred, warming, captures }
    }

    pub fn info(&self) -> &DeviceInfo {
        self.driver.info()
    }

    /// Whether the driver has conditional graph nodes.
    pub fn has_graphs(&self) -> bool {
        self.info().driver_version >= GRAPHS_DRIVER
    }

    /// The time after which a launch must stop itself, to be safe from the system's time-out.
    pub fn launch_limit(&self) -> Option<Duration> {
        self.info().kernel_timeout.map(|timeout| timeout / 2)
    }

    /// Waits for the work on `stream`. Until then, no other stream may use what that has set up.
    pub fn synchronize(&self, stream: Stream) -> Result<()> {
        stream.check_waitable()?;
        self.driver.wait(stream, None).map(drop)
    }

    /// As [`synchronize`](Self::synchronize), unless the run must end first. The work goes on.
    pub fn synchronize_within(&self, stream: Stream, watchdog: Watchdog) -> Result<()> {
        let has_ended = watchdog.wait(|until| self.driver.wait(stream, until))?;
        if has_ended { Ok(()) } else { Err(watchdog.reason()) }
    }

    pub fn load(&self, source: KernelSource) -> Result<LoadedKernel> {
        self.cache.load(&*self.driver, source)
    }
}

/// Opens GPU number `device` and describes it, or says why it cannot be used.
pub fn device_info(device: usize) -> Result<DeviceInfo> {
    Ok(Device::numbered(device).open()?.info().clone())
}

/// Waits for the work that is queued on a stream of GPU number `device`.
pub fn wait_for_stream(device: usize, stream: Stream) -> Result<()> {
    let device = Device::numbered(device);
    if device.capturing(stream)?.is_some() {
        return Err(capture::refusal("its arrays are on more than one stream"));
    }
    device.open()?.synchronize(stream)
}

/// Waits for all the work that is queued on GPU number `device`.
pub fn synchronize(device: usize) -> Result<()> {
    Device::numbered(device).open()?.driver.wait_for_all()
}

/// Adds a GPU that `driver` stands for, and gives the number to use for it as `Options::device`.
/// Its kernels are cached in memory only.
pub fn install_driver(driver: Box<dyn Driver>) -> usize {
    install_cached_driver(driver, &CacheSettings::default())
}

/// As [`install_driver`], with a cache of the caller's choice.
pub fn install_cached_driver(driver: Box<dyn Driver>, cache: &CacheSettings) -> usize {
    fork::note_cuda();
    let gpu: &Lazy<Gpu> = Box::leak(Box::default());
    let _ = gpu.get(|| Ok(Gpu::new(driver, cache)));
    let mut devices = lock(DEVICES.get());
    let number = (0..=usize::MAX).rev().find(|number| !devices.contains_key(number)).unwrap_or(0);
    devices.insert(number, Device { number, gpu });
    number
}
