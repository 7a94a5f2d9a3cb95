//! The kernel cache: [`loaded`] kernels in memory, and behind them compiled images on [`disk`].
//!
//! A kernel's key is a hash of everything that decides its code, so an entry is never stale. Any
//! disk error counts as a miss. The [`objects`] that kernels link with are cached in the same way.

mod disk;
mod loaded;
mod objects;

use std::path::PathBuf;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

pub use disk::Folder;
pub use loaded::LoadedKernel;
use loaded::{KernelTable, LoadedFunction};
pub use objects::ObjectSource;

use super::driver::{DeviceInfo, Driver};
use super::ptx_library;
use crate::Result;
use crate::sys::background;

type CacheKey = blake3::Hash;

/// Where a GPU's cache is, and how much it keeps.
#[derive(Clone, Debug)]
pub struct CacheSettings {
    /// The folder on disk. With `None`, nothing outlives the process.
    pub folder: Option<PathBuf>,
    /// The most that the folder's entries may take.
    pub disk_bytes: u64,
    /// The most that kernels may take on the GPU while nothing uses them.
    pub idle_bytes: u64,
}

impl Default for CacheSettings {
    fn default() -> Self {
        Self { folder: None, disk_bytes: 256 << 20, idle_bytes: 32 << 20 }
    }
}

impl CacheSettings {
    /// The default limits, in `GPUVM_CACHE_DIR` or else in the user's cache folder.
    pub fn of_user() -> Self {
        use etcetera::base_strategy::{BaseStrategy as _, choose_native_strategy};
        let folder = match std::env::var_os("GPUVM_CACHE_DIR") {
            // The process may change its working folder later.
            Some(folder) if !folder.is_empty() => std::path::absolute(folder).ok(),
            _ => choose_native_strategy().ok().map(|user| user.cache_dir().join("gpuvm")),
        };
        Self { folder, ..Self::default() }
    }

    pub(crate) fn open_folder(&self) -> Option<Folder> {
        Some(Folder::new(self.folder.clone()?, self.disk_bytes))
    }
}

/// The size that an image counts as, against either limit. The minimum also bounds their number.
fn weight(bytes: u64) -> u64 {
    bytes.max(64 << 10)
}

/// The PTX of a kernel.
pub enum KernelSource {
    Module {
        ptx: String,
        entry: &'static str,
        /// Every library function that the kernel calls, directly or not.
        objects: Vec<Arc<ObjectSource>>,
    },
    /// A kernel of the [`ptx_library`]. Its text is long, so it is assembled only for a compile.
    Library { entry: &'static str, directives: String },
}

impl KernelSource {
    pub fn ptx(self, architecture: u32) -> String {
        match self {
            Self::Module { ptx, .. } => ptx,
            Self::Library { entry, directives } => {
                ptx_library::kernel(architecture, entry, &directives)
            }
        }
    }

    fn objects(&self) -> &[Arc<ObjectSource>] {
        if let Self::Module { objects, .. } = self { objects } else { &[] }
    }

    fn entry(&self) -> &'static str {
        let (Self::Module { entry, .. } | Self::Library { entry, .. }) = self;
        entry
    }
}

/// Where a GPU's kernels have come from, since the process began.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct KernelStats {
    /// From the driver's compiler.
    pub compiled: u64,
    /// From the cache on disk.
    pub read: u64,
    /// The library functions that have been compiled for them to link with.
    pub functions: u64,
}

/// One GPU's kernels.
pub struct Cache {
    /// A hash of the GPU and its compiler, which is part of every key.
    compiler: CacheKey,
    table: Arc<KernelTable>,
    folder: Option<Folder>,
    objects: Mutex<objects::Images>,
    objects_compiled: AtomicU64,
    compiled: AtomicU64,
    read: AtomicU64,
    loading: AtomicU64,
}

impl Cache {
    pub fn new(driver: &dyn Driver, settings: &CacheSettings) -> Self {
        let DeviceInfo { name, architecture, driver_version, .. } = driver.info();
        let device = format!("{name} sm_{architecture} {driver_version}");
        Self {
            compiler: hash(blake3::Hasher::new(), &[&device, &driver.compiler()]),
            table: KernelTable::new(settings.idle_bytes),
            folder: settings.open_folder(),
            objects: Mutex::default(),
            objects_compiled: AtomicU64::new(0),
            compiled: AtomicU64::new(0),
            read: AtomicU64::new(0),
            loading: AtomicU64::new(0),
        }
    }

    /// Loads a kernel from memory, from disk, or else by compiling it. Threads that ask together
    /// share one compile. A failure is not cached.
    pub fn load(&self, driver: &dyn Driver, source: KernelSource) -> Result<LoadedKernel> {
        let (key, entry) = (self.key(&source), source.entry());
        let load = |image: &[u8]| {
            background::check_wanted()?;
            self.loading.fetch_add(1, Relaxed);
            let function = driver.load(image, entry);
            self.loading.fetch_sub(1, Relaxed);
            Ok(LoadedFunction { function: function?, weight: weight(image.len() as u64) })
        };
        self.table.get(key, || {
            let stored = self.folder.as_ref().and_then(|folder| folder.read(key).ok());
            if let Some(Ok(loaded)) = stored.as_deref().map(load) {
                self.read.fetch_add(1, Relaxed);
                return Ok(loaded);
            }
            let objects = source.objects().to_vec();
            let image = self.link(driver, &source.ptx(driver.info().architecture), &objects)?;
            self.compiled.fetch_add(1, Relaxed);
            let loaded = load(&image);
            // If the process is exiting, the load was skipped, but the next process can use the
            // image.
            let is_worth_keeping = loaded.is_ok() || background::check_wanted().is_err();
            if let Some(folder) = self.folder.as_ref().filter(|_| is_worth_keeping) {
                let _ = folder.write(key, &image);
            }
            loaded
        })
    }

    /// Whether [`load`](Self::load) will need no compile, unless the entry proves to be damaged.
    /// It reads no entry, and waits for neither a compile nor the GPU.
    pub fn holds(&self, source: &KernelSource) -> bool {
        let key = self.key(source);
        self.table.holds(key) || self.folder.as_ref().is_some_and(|folder| folder.holds(key))
    }

    /// Whether a kernel has been compiled, and waits for the GPU to be idle.
    pub fn is_loading(&self) -> bool {
        self.loading.load(Relaxed) > 0
    }

    pub fn folder(&self) -> Option<&Folder> {
        self.folder.as_ref()
    }

    pub fn stats(&self) -> KernelStats {
        KernelStats {
            compiled: self.compiled.load(Relaxed),
            read: self.read.load(Relaxed),
            functions: self.objects_compiled.load(Relaxed),
        }
    }

    fn key(&self, source: &KernelSource) -> CacheKey {
        let hasher = blake3::Hasher::new_keyed(self.compiler.as_bytes());
        match source {
            KernelSource::Module { ptx, entry, .. } => hash(hasher, &[entry, ptx]),
            KernelSource::Library { entry, directives } => {
                hash(hasher, &[entry, directives, gpuvm_kernel::PTX_DIGEST, ptx_library::RECIPE])
            }
        }
    }
}

/// Each part comes with its length, so that no two lists give the same bytes.
fn hash(mut hasher: blake3::Hasher, parts: &[&str]) -> CacheKey {
    for part in parts {
        hasher.update(&(part.len() as u64).to_le_bytes()).update(part.as_bytes());
    }
    hasher.finalize()
}
