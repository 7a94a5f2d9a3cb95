//! A file to read.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};

use crate::{Error, Result, budget};

/// What each pipe held, since the scripts of a batch may all read it.
static SPOOLED: Mutex<BTreeMap<PathBuf, Source>> = Mutex::new(BTreeMap::new());

/// An input that can be read more than once, and by several threads at a time.
#[derive(Clone)]
pub struct Source {
    name: String,
    file: Arc<File>,
    len: u64,
}

impl Source {
    /// `-` is standard input. What comes from a pipe is first copied to a temporary file.
    pub fn open(path: &Path) -> Result<Self> {
        Self::open_within(path, u64::MAX)
    }

    /// The same, with only the first `most_piped` bytes of a pipe.
    pub fn open_within(path: &Path, most_piped: u64) -> Result<Self> {
        let name = if path == "-" { "standard input".into() } else { path.display().to_string() };
        let spools = || SPOOLED.lock().unwrap_or_else(PoisonError::into_inner);
        let open = || {
            if let Some(source) = spools().get(path) {
                return Ok(source.clone());
            }
            if path != "-" && path.is_dir() {
                return Err(io::Error::other("it is a folder"));
            }
            let source = match (path != "-").then(|| File::open(path)).transpose()? {
                Some(file) if file.metadata()?.is_file() => return Self::new(name, file),
                Some(pipe) => Self::spooled(name, pipe.take(most_piped))?,
                None => Self::spooled(name, io::stdin().take(most_piped))?,
            };
            spools().insert(path.into(), source.clone());
            Ok(source)
        };
        open().map_err(|error| mistake!("cannot read {}: {error}", path.display()))
    }

    /// All that `stream` holds, in a temporary file.
    pub(super) fn spooled(name: String, mut stream: impl Read) -> io::Result<Self> {
        let mut file = tempfile::tempfile()?;
        io::copy(&mut stream, &mut file)?;
        Self::new(name, file)
    }

    fn new(name: String, file: File) -> io::Result<Self> {
        Ok(Self { name, len: file.metadata()?.len(), file: file.into() })
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    #[allow(clippy::len_without_is_empty)]
    pub fn len(&self) -> u64 {
        self.len
    }

    pub fn reader(&self) -> Reader {
        Reader { file: self.file.clone(), position: 0 }
    }

    pub fn bytes(&self) -> Result<Vec<u8>> {
        budget::check(self.len).map_err(|why| self.error(why))?;
        let mut bytes = Vec::with_capacity(self.len as usize);
        self.reader().read_to_end(&mut bytes).map_err(|error| self.error(error))?;
        Ok(bytes)
    }

    pub fn error(&self, why: impl Display) -> Error {
        mistake!("{}: {why}", self.name)
    }
}

/// Has a position of its own, which the clones of a [`File`] do not.
pub struct Reader {
    file: Arc<File>,
    position: u64,
}

impl Read for Reader {
    fn read(&mut self, bytes: &mut [u8]) -> io::Result<usize> {
        #[cfg(unix)]
        let read = std::os::unix::fs::FileExt::read_at(&*self.file, bytes, self.position)?;
        #[cfg(windows)]
        let read = std::os::windows::fs::FileExt::seek_read(&*self.file, bytes, self.position)?;
        self.position += read as u64;
        Ok(read)
    }
}

impl Seek for Reader {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        let position = match to {
            SeekFrom::Start(position) => Some(position),
            SeekFrom::Current(by) => self.position.checked_add_signed(by),
            SeekFrom::End(by) => self.file.metadata()?.len().checked_add_signed(by),
        };
        self.position = position.ok_or(io::ErrorKind::InvalidInput)?;
        Ok(self.position)
    }
}
