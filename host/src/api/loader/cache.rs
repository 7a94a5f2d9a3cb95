//! The libraries that this process has loaded lately, each with all that it was made from.
//!
//! Files are read on every load and compared whole, so an entry is never stale. Lowered and compiled
//! functions last as long as their library, which makes a script that uses it quick to load again.

use std::num::NonZero;
use std::sync::{Arc, Mutex, MutexGuard};

use gpuvm_asm::program::library::Library;
use lru::LruCache;
use rustc_hash::FxBuildHasher;

use crate::sys::fork::PerProcess;
use crate::sys::lock;

/// In memory, a library takes some tens of times the bytes of its file.
const MOST_FILE_BYTES: usize = 8 << 20;
const MOST_ENTRIES: NonZero<usize> = NonZero::new(256).unwrap();

pub struct CachedLibrary {
    pub name: String,
    pub bytes: Vec<u8>,
    /// What each `use` in its source said, and the library that it stood for.
    pub uses: Vec<(String, Arc<Library>)>,
    pub library: Arc<Library>,
}

type ByName = LruCache<String, Arc<CachedLibrary>, FxBuildHasher>;

fn entries() -> MutexGuard<'static, ByName> {
    static ENTRIES: PerProcess<Mutex<ByName>> = PerProcess::new();
    lock(ENTRIES.get_or_init(|| Mutex::new(LruCache::with_hasher(MOST_ENTRIES, FxBuildHasher))))
}

pub fn find(name: &str, bytes: &[u8]) -> Option<Arc<CachedLibrary>> {
    entries().get(name).filter(|entry| entry.bytes == bytes).cloned()
}

/// Keeps `entry` in place of any earlier state of its file, however large it is.
pub fn keep(entry: CachedLibrary) {
    let mut entries = entries();
    entries.put(entry.name.clone(), Arc::new(entry));
    let mut bytes: usize = entries.iter().map(|(_, entry)| entry.bytes.len()).sum();
    while bytes > MOST_FILE_BYTES && entries.len() > 1 {
        bytes -= entries.pop_lru().map_or(0, |(_, oldest)| oldest.bytes.len());
    }
}
