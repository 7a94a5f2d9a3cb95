//! Compiled images in a folder that any number of processes share. No entry has a lock.
//!
//! An entry is the file `KEY.kernel`: a checksum, then the image. It is written under another name
//! and renamed, so a reader sees all of it or none; what a crash leaves fails the checksum. The
//! checksum is keyed, so an entry is good under its own name only. A file's modification time is
//! when it was last used. An image is code, so none is taken from where another user can write.

use std::fs::{self, DirBuilder, File, Metadata, TryLockError};
use std::io::{self, ErrorKind, Read as _, Write as _};
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::time::SystemTime;

use super::{CacheKey, weight};
use crate::sys::lock;

const SUFFIX: &str = ".kernel";

pub struct Folder {
    pub path: PathBuf,
    pub max_bytes: u64,
    /// The bytes that this process may still write before it must list the folder again.
    allowance: Mutex<u64>,
}

pub struct CacheFile {
    path: PathBuf,
    pub bytes: u64,
    used: SystemTime,
}

impl Folder {
    pub fn new(path: PathBuf, max_bytes: u64) -> Self {
        Self { path, max_bytes, allowance: Mutex::new(0) }
    }

    /// Fails, with the reason, unless the folder exists and is private to this user.
    pub fn check(&self) -> io::Result<()> {
        let metadata = fs::metadata(&self.path)?;
        if !metadata.is_dir() {
            return Err(io::Error::other("it is not a folder"));
        }
        system::check_private(&metadata)
    }

    fn create(&self) -> io::Result<()> {
        system::private(DirBuilder::new().recursive(true)).create(&self.path)?;
        self.check()
    }

    /// The lock of the process that [warms](crate::device::warming) the cache, unless it is held.
    pub fn try_lock(&self) -> io::Result<Option<File>> {
        self.create()?;
        let file =
            File::options().append(true).create(true).open(self.path.join("warming.lock"))?;
        match file.try_lock() {
            Ok(()) => Ok(Some(file)),
            Err(TryLockError::WouldBlock) => Ok(None),
            Err(TryLockError::Error(error)) => Err(error),
        }
    }

    pub fn holds(&self, key: CacheKey) -> bool {
        self.open(key).is_ok()
    }

    pub fn read(&self, key: CacheKey) -> io::Result<Vec<u8>> {
        let mut file = self.open(key)?;
        let (mut sum, mut image) = ([0; blake3::OUT_LEN], Vec::new());
        file.read_exact(&mut sum)?;
        file.read_to_end(&mut image)?;
        if checksum(key, &image) != sum {
            return Err(ErrorKind::InvalidData.into());
        }
        // Failure is ignored, so that a read-only folder is still usable.
        let _ = file.set_modified(SystemTime::now());
        Ok(image)
    }

    /// Writes an entry atomically, replacing any with the same key.
    pub fn write(&self, key: CacheKey, image: &[u8]) -> io::Result<()> {
        let bytes = (blake3::OUT_LEN + image.len()) as u64;
        if weight(bytes) > self.max_bytes || !system::may_write(bytes) {
            return Err(ErrorKind::FileTooLarge.into());
        }
        self.create()?;
        self.evict_for(weight(bytes))?;
        // The temporary file is named like an entry, so that one left by a crash is evicted too.
        let prefix = format!("{key}.");
        let mut file =
            tempfile::Builder::new().prefix(&prefix).suffix(SUFFIX).tempfile_in(&self.path)?;
        file.write_all(checksum(key, image).as_bytes())?;
        file.write_all(image)?;
        file.persist(self.path_of(key))?;
        Ok(())
    }

    /// The cache's own files. No other file in the folder is ever removed.
    pub fn entries(&self) -> io::Result<Vec<CacheFile>> {
        let files = match fs::read_dir(&self.path) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Vec::new()),
            files => files?,
        };
        let entry = |file: fs::DirEntry| {
            let name = file.file_name();
            CacheKey::from_hex(name.to_str()?.strip_suffix(SUFFIX)?.split('.').next()?).ok()?;
            let metadata = file.metadata().ok().filter(|it| it.is_file() && system::is_ours(it))?;
            Some(CacheFile {
                path: file.path(),
                bytes: metadata.len(),
                used: metadata.modified().ok()?,
            })
        };
        Ok(files.flatten().filter_map(entry).collect())
    }

    fn path_of(&self, key: CacheKey) -> PathBuf {
        self.path.join(format!("{key}{SUFFIX}"))
    }

    fn open(&self, key: CacheKey) -> io::Result<File> {
        self.check()?;
        let file = system::open_regular(&self.path_of(key))?;
        // Checking the open file, not its path, leaves no time to exchange it for another.
        let metadata = file.metadata()?;
        system::check_private(&metadata)?;
        let is_plausible = metadata.is_file() && metadata.len() <= self.max_bytes;
        if is_plausible { Ok(file) } else { Err(ErrorKind::InvalidData.into()) }
    }

    /// Evicts the least recently used entries until `needed` bytes fit. Listing the folder is slow,
    /// so a process does it once for each sixteenth of the limit that it writes. That is also the
    /// most by which each other process can overfill the folder.
    fn evict_for(&self, needed: u64) -> io::Result<()> {
        let mut allowance = lock(&self.allowance);
        if *allowance < needed {
            let headroom = needed.max(self.max_bytes / 16);
            let mut entries = self.entries()?;
            entries.sort_by_key(|entry| std::cmp::Reverse(entry.used));
            let mut left = self.max_bytes - headroom;
            for entry in entries {
                match left.checked_sub(weight(entry.bytes)) {
                    Some(rest) => left = rest,
                    None => entry.remove()?,
                }
            }
            *allowance = headroom;
        }
        *allowance -= needed;
        Ok(())
    }
}

impl CacheFile {
    /// Succeeds too if another process has removed the file already.
    pub fn remove(&self) -> io::Result<()> {
        match fs::remove_file(&self.path) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
            result => result,
        }
    }
}

fn checksum(key: CacheKey, image: &[u8]) -> blake3::Hash {
    blake3::keyed_hash(key.as_bytes(), image)
}

#[cfg(unix)]
mod system {
    use std::os::unix::fs::{DirBuilderExt as _, MetadataExt as _, OpenOptionsExt as _};

    use super::*;

    pub fn is_ours(metadata: &Metadata) -> bool {
        // SAFETY: `geteuid` has no preconditions.
        metadata.uid() == unsafe { libc::geteuid() }
    }

    pub fn check_private(metadata: &Metadata) -> io::Result<()> {
        match metadata.mode() & 0o022 {
            _ if !is_ours(metadata) => Err(io::Error::other("another user owns it")),
            0 => Ok(()),
            _ => Err(io::Error::other("other users can write to it")),
        }
    }

    pub fn private(folder: &mut DirBuilder) -> &mut DirBuilder {
        folder.mode(0o700)
    }

    /// Opens a file without following a symbolic link, or blocking on a pipe.
    pub fn open_regular(path: &Path) -> io::Result<File> {
        File::options().read(true).custom_flags(libc::O_NOFOLLOW | libc::O_NONBLOCK).open(path)
    }

    /// A write past `ulimit -f` would end the process.
    pub fn may_write(bytes: u64) -> bool {
        let mut limit = libc::rlimit { rlim_cur: libc::RLIM_INFINITY, rlim_max: 0 };
        // SAFETY: `limit` is valid to write.
        unsafe { libc::getrlimit(libc::RLIMIT_FSIZE, &mut limit) };
        bytes as libc::rlim_t <= limit.rlim_cur
    }
}

/// On other systems a folder inherits its parent's permissions, and the user's caches are private.
#[cfg(not(unix))]
mod system {
    use super::*;

    pub fn is_ours(_: &Metadata) -> bool {
        true
    }

    pub fn check_private(_: &Metadata) -> io::Result<()> {
        Ok(())
    }

    pub fn private(folder: &mut DirBuilder) -> &mut DirBuilder {
        folder
    }

    /// Setting a file's times takes the right to write.
    pub fn open_regular(path: &Path) -> io::Result<File> {
        File::options().read(true).write(true).open(path).or_else(|_| File::open(path))
    }

    pub fn may_write(_: u64) -> bool {
        true
    }
}
