//! A file to read.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::fs::File;
use std::io::{self, Read, Seek};
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use crate::{Error, Result, lock};

/// What each pipe held, since the scripts of a batch may all read it.
static SPOOLED: Mutex<BTreeMap<PathBuf, File>> = Mutex::new(BTreeMap::new());

/// An input that can be read more than once.
pub struct Source {
    name: String,
    file: File,
    len: u64,
}

impl Source {
    /// `-` is standard input. What comes from a pipe is first copied to a temporary file.
    pub fn open(path: &Path) -> Result<Self> {
        fn spool(path: &Path, mut pipe: impl Read) -> io::Result<File> {
            let mut file = tempfile::tempfile()?;
            io::copy(&mut pipe, &mut file)?;
            lock(&SPOOLED).insert(path.into(), file.try_clone()?);
            Ok(file)
        }
        let open = || {
            let name =
                if path == "-" { "standard input".into() } else { path.display().to_string() };
            if let Some(file) = lock(&SPOOLED).get(path) {
                return Self::new(name, file.try_clone()?);
            }
            if path == "-" {
                return Self::new(name, spool(path, io::stdin())?);
            }
            if path.is_dir() {
                return Err(io::Error::other("it is a folder"));
            }
            let file = File::open(path)?;
            let file = if file.metadata()?.is_file() { file } else { spool(path, file)? };
            Self::new(name, file)
        };
        open().map_err(|error| mistake!("cannot read {}: {error}", path.display()))
    }

    pub(super) fn new(name: String, file: File) -> io::Result<Self> {
        Ok(Self { name, len: file.metadata()?.len(), file })
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn len(&self) -> u64 {
        self.len
    }

    /// The file, from its start. All readers share one position.
    pub fn reader(&self) -> Result<&File> {
        (&self.file).rewind().map_err(|error| self.error(error))?;
        Ok(&self.file)
    }

    pub fn bytes(&self) -> Result<Vec<u8>> {
        let mut bytes = Vec::new();
        self.reader()?.read_to_end(&mut bytes).map_err(|error| self.error(error))?;
        Ok(bytes)
    }

    /// How far the latest reader has come.
    pub fn position(&self) -> u64 {
        (&self.file).stream_position().unwrap_or(0)
    }

    pub fn error(&self, why: impl Display) -> Error {
        mistake!("{}: {why}", self.name)
    }
}
