//! Reads and writes arrays, tables and images. Tables go in chunks of rows, so that one need not fit
//! in memory. [`read`] opens a file, and [`Format::writer`] starts one.

/// An [`Error::Input`] with a formatted message.
macro_rules! mistake {
    ($($message:tt)*) => { $crate::Error::Input(format!($($message)*)) };
}

// The formats.
mod csv;
mod image;
mod npy;
mod parquet;
pub mod show;

// What they have in common.
pub mod arrays;
pub mod budget;
mod format;
pub mod names;
mod options;
pub mod report;
mod source;
mod summary;
mod table;

use std::cell::Cell;
use std::io::{self, Seek, Write};
use std::panic::{self, AssertUnwindSafe};
use std::path::{Path, PathBuf};

pub use csv::read_text_table;
pub use format::{Format, extension};
pub use gpuvm_base::{Array, DType, Error, Result, Value};
pub use image::animation::Timing;
pub use image::{Depth, Picture};
use names::NameIndex;
pub use options::{Integers, TableOptions};
pub use source::Source;
pub use table::{Table, component_name, each_chunk, join_chunks};

/// What an input file holds.
pub enum Content {
    Array(Source),
    Archive(npy::Npz),
    Table(Box<dyn Table>),
    Image(image::Image),
}

impl Content {
    /// The names of a table's columns, or of an archive's arrays.
    pub fn members(&self) -> &[String] {
        match self {
            Self::Table(table) => table.names(),
            Self::Archive(archive) => archive.names(),
            Self::Array(_) | Self::Image(_) => &[],
        }
    }

    /// The array of an `.npy` file, or the first of these `members` of an archive, as it is stored.
    pub fn stored(&self, members: &[usize]) -> Result<Array> {
        match self {
            Self::Array(source) => npy::read(source),
            Self::Archive(archive) => archive.read(members[0]),
            Self::Table(_) | Self::Image(_) => unreachable!("it stores no arrays"),
        }
    }
}

/// Opens a data file, or a folder of Parquet files. The names `sought` in it help to tell a table's
/// header from its title.
pub fn read(path: &Path, options: TableOptions, sought: &NameIndex) -> Result<Content> {
    let parquet = || Ok(Content::Table(Box::new(parquet::Parquet::open(path, options)?)));
    if path.is_dir() {
        return parquet();
    }
    let source = Source::open(path)?;
    Ok(match Format::of_source(&source)? {
        Format::Npy => Content::Array(source),
        Format::Npz => Content::Archive(npy::Npz::open(source)?),
        Format::Csv | Format::Tsv => {
            Content::Table(Box::new(csv::Csv::open(source, options, sought)?))
        }
        Format::Parquet => parquet()?,
        Format::Png | Format::Jpeg | Format::Gif => Content::Image(image::Image::new(source)),
    })
}

/// `path`, and its parts if it is a folder.
pub fn paths(path: &Path) -> Vec<PathBuf> {
    [vec![path.into()], parquet::parts(path).unwrap_or_default()].concat()
}

/// What is known of a result before its rows are.
#[derive(Clone)]
pub struct Head {
    pub name: String,
    pub dtype: DType,
    pub shape: Vec<usize>,
}

impl Head {
    pub fn of(name: &str, array: &Array) -> Self {
        Self { name: name.to_owned(), dtype: array.dtype(), shape: array.shape().to_vec() }
    }
}

/// Where a [`Writer`]'s bytes go. Only an `.npz` file needs to seek.
pub type Sink = Box<dyn Output>;

pub trait Output: Write + Seek + Send {}
impl<T: Write + Seek + Send> Output for T {}

/// Writes the results whose [`Head`]s it was made with.
pub trait Writer {
    /// Takes all the results whole, or one or more of the next rows of the only one. It is called
    /// at least once.
    fn append(&mut self, arrays: &[&Array]) -> io::Result<()>;

    fn finish(self: Box<Self>) -> io::Result<()> {
        Ok(())
    }
}

/// For formats that have nothing after their rows.
impl<F: FnMut(&[&Array]) -> io::Result<()>> Writer for F {
    fn append(&mut self, arrays: &[&Array]) -> io::Result<()> {
        self(arrays)
    }
}

thread_local! {
    static DECODING: Cell<bool> = const { Cell::new(false) };
}

/// Runs a library's decoder. Some of them meet a damaged file with a panic, which this turns into
/// an error.
fn decoding<T, E: ToString>(decoder: impl FnOnce() -> Result<T, E>) -> Result<T, String> {
    DECODING.set(true);
    let outcome = panic::catch_unwind(AssertUnwindSafe(decoder));
    DECODING.set(false);
    outcome.map_err(|_| "it contradicts itself")?.map_err(|error| error.to_string())
}

/// Keeps the panics that [`decoding`] catches off standard error.
pub fn silence_decoder_panics() {
    let report = panic::take_hook();
    panic::set_hook(Box::new(move |panic| {
        if !DECODING.get() {
            report(panic);
        }
    }));
}

#[cfg(test)]
mod testing {
    use super::*;

    /// A file called `name` that holds `bytes`.
    pub fn source(name: &str, bytes: &[u8]) -> Source {
        Source::spooled(name.into(), bytes).unwrap()
    }

    /// The bytes of `results` in `format`.
    pub fn written(format: Format, results: &[(&str, &Array)]) -> Result<Vec<u8>, String> {
        let file = tempfile::NamedTempFile::new().unwrap();
        let heads = results.iter().map(|(name, array)| Head::of(name, array)).collect();
        let mut writer = format.writer(heads, Depth::Eight, Box::new(file.reopen().unwrap()))?;
        let arrays: Vec<&Array> = results.iter().map(|(_, array)| *array).collect();
        writer.append(&arrays).and_then(|()| writer.finish()).map_err(|error| error.to_string())?;
        Ok(std::fs::read(file).unwrap())
    }

    /// An array of each type, holding its extremes.
    pub fn extremes() -> Vec<Array> {
        macro_rules! extremes {
            ($($rust:ident)*) => {
                vec![$(Array::new(&[2], &[$rust::MIN, $rust::MAX]).unwrap()),*]
            };
        }
        let mut arrays = extremes!(i8 u8 i16 u16 i32 u32 i64 u64 f32 f64);
        arrays.push(Array::new(&[2], &[false, true]).unwrap());
        arrays
    }

    pub fn message<T>(result: Result<T>) -> String {
        result.err().expect("an error").to_string()
    }
}
