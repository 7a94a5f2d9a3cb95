//! The libraries that this process has loaded lately, each with all that it was made from.
//!
//! Files are read on every load and compared whole, so an entry is never stale. A library keeps
//! its lowered functions, which makes a script that uses it quick to load again.

use std::sync::{Arc, Mutex};

use gpuvm_asm::program::library::Library;

use crate::lock;

/// In memory, a library takes some tens of times the bytes of its file.
const MOST_FILE_BYTES: usize = 8 << 20;
const MOST_ENTRIES: usize = 256;

/// The most recently used comes last.
static KEPT: Mutex<Vec<Arc<Entry>>> = Mutex::new(Vec::new());

pub struct Entry {
    pub name: String,
    pub bytes: Vec<u8>,
    /// What each `use` in its source said, and the library that it stood for.
    pub uses: Vec<(String, Arc<Library>)>,
    pub library: Arc<Library>,
}

pub fn find(name: &str, bytes: &[u8]) -> Option<Arc<Entry>> {
    let mut kept = lock(&KEPT);
    let at = kept.iter().rposition(|entry| entry.name == name && entry.bytes == bytes)?;
    kept[at..].rotate_left(1);
    kept.last().cloned()
}

/// Keeps `entry` in place of any earlier state of its file, however large it is.
pub fn keep(entry: Entry) {
    let mut kept = lock(&KEPT);
    kept.retain(|other| other.name != entry.name);
    let mut bytes = entry.bytes.len();
    let fits = |other: &&Arc<Entry>| {
        bytes += other.bytes.len();
        bytes <= MOST_FILE_BYTES
    };
    let dropped = kept.len() - kept.iter().rev().take(MOST_ENTRIES - 1).take_while(fits).count();
    kept.drain(..dropped);
    kept.push(Arc::new(entry));
}
