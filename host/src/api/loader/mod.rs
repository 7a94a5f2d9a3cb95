//! Loads scripts from files, with the libraries that they `use`.

mod cache;
mod search;

use std::borrow::Cow;
use std::fs::File;
use std::io::{self, Read as _};
use std::path::{Path, PathBuf};

use gpuvm_asm::script::compile_with;
use gpuvm_base::text;
use search::LibrarySearch;

use crate::{Error, Result, Script};

/// The longest script or library, in any form.
pub(crate) const MOST_FILE_BYTES: u64 = 256 << 20;

/// Loads scripts that may `use` libraries, and notes the files that it looks for.
#[derive(Debug, Default)]
pub struct Loader {
    files: Vec<PathBuf>,
}

impl Script {
    /// Loads a file; see [`Loader::load`].
    pub fn load(path: impl AsRef<Path>) -> Result<Self> {
        Loader::new().load(path)
    }
}

impl Loader {
    /// A loader that has read nothing.
    pub fn new() -> Self {
        Self::default()
    }

    /// Loads a `.gvm` file, a `.gasm` file or else a script, whose libraries are found from its
    /// folder.
    pub fn load(&mut self, path: impl AsRef<Path>) -> Result<Script> {
        let path = path.as_ref();
        let name = path.display().to_string();
        self.note(path);
        let bytes =
            read(path).map_err(|error| Error::Input(format!("cannot read {name}: {error}")))?;
        self.open(&name, &bytes, path)
    }

    /// As [`load`](Self::load), for `bytes` that have been read from `path`.
    pub(crate) fn open(&mut self, name: &str, bytes: &[u8], path: &Path) -> Result<Script> {
        let form = FileKind::of(path).unwrap_or(FileKind::Source);
        if form == FileKind::Bytecode {
            return Script::from_bytes(name, bytes);
        }
        let text = source_text(bytes).map_err(|why| Error::Input(format!("{name}: {why}")))?;
        match form {
            FileKind::Assembly => Script::assemble(name, &text),
            _ => self.compile(name, &text, folder_of(path)),
        }
    }

    /// As [`Script::compile`], but `use` is allowed, and finds libraries from `folder`. It may
    /// name any `.gs`, `.gasm` or `.gvm` file that the process can read, inside `folder` or not.
    pub fn compile(
        &mut self,
        name: &str,
        source: &str,
        folder: impl AsRef<Path>,
    ) -> Result<Script> {
        let mut search = LibrarySearch::new(self);
        let mut resolver = |written: &str| search.library(folder.as_ref(), written);
        Script::from_compiler(name, source, compile_with(name, source, &mut resolver))
    }

    /// Each file that this loader has read or has failed to find, once, in order. A failed load
    /// would fail again until one of them changes.
    pub fn files(&self) -> &[PathBuf] {
        &self.files
    }

    fn note(&mut self, path: &Path) {
        if !self.files.iter().any(|known| known == path) {
            self.files.push(path.into());
        }
    }
}

/// What a file holds, by the end of its name.
#[derive(Clone, Copy, PartialEq)]
enum FileKind {
    Source,
    Assembly,
    Bytecode,
}

impl FileKind {
    fn of(path: &Path) -> Option<Self> {
        match &*path.extension()?.to_str()?.to_ascii_lowercase() {
            "gs" => Some(Self::Source),
            "gasm" => Some(Self::Assembly),
            "gvm" => Some(Self::Bytecode),
            _ => None,
        }
    }
}

pub(crate) fn folder_of(file: &Path) -> &Path {
    file.parent().unwrap_or(Path::new(""))
}

fn source_text(bytes: &[u8]) -> Result<Cow<'_, str>, &'static str> {
    let text = Some(text::read(bytes)).filter(|text| !text.contains('\0'));
    text.ok_or("this is not text; the name of a bytecode file ends in .gvm")
}

pub(crate) fn check_length(bytes: u64) -> io::Result<()> {
    if bytes <= MOST_FILE_BYTES {
        return Ok(());
    }
    let most = MOST_FILE_BYTES >> 20;
    Err(io::Error::other(format!("a script's file may have at most {most} MiB")))
}

fn read(path: &Path) -> io::Result<Vec<u8>> {
    let file = File::open(path)?;
    let stated = file.metadata()?.len();
    check_length(stated)?;
    // A pipe states no length.
    let mut bytes = Vec::with_capacity(stated as usize);
    check_length(file.take(MOST_FILE_BYTES + 1).read_to_end(&mut bytes)? as u64)?;
    Ok(bytes)
}
