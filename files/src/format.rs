//! Telling formats apart, and what each can hold.

use std::io::Read;
use std::path::Path;

use crate::names::{counted, list};
use crate::table::MOST_COLUMNS;
use crate::{Depth, Head, Result, Sink, Source, Timing, Writer, csv, image, npy, parquet};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    Npy,
    Npz,
    Csv,
    Tsv,
    Parquet,
    Png,
    Jpeg,
    /// It is only written.
    Gif,
}

/// A result's name, and those of its sizes that are known.
type Outline<'a> = (&'a str, Vec<Option<usize>>);

/// A path's extension, in lower case.
pub fn extension(path: &Path) -> String {
    path.extension().unwrap_or_default().to_string_lossy().to_lowercase()
}

impl Format {
    const READ: &str = ".npy, .npz, .csv, .tsv, .parquet, .png or .jpg";
    pub const WRITTEN: &str = ".npy, .npz, .csv, .tsv, .parquet, .png, .jpg or .gif";

    pub fn of_path(path: &Path) -> Option<Self> {
        Some(match &*extension(path) {
            "npy" => Self::Npy,
            "npz" => Self::Npz,
            "csv" => Self::Csv,
            "tsv" => Self::Tsv,
            "parquet" => Self::Parquet,
            "png" | "apng" => Self::Png,
            "gif" => Self::Gif,
            "jpg" | "jpeg" => Self::Jpeg,
            _ => return None,
        })
    }

    /// Goes by the contents, and refuses those that belie the file's name.
    pub(crate) fn of_source(source: &Source) -> Result<Self> {
        let mut start = Vec::new();
        source.reader().take(512).read_to_end(&mut start).map_err(|error| source.error(error))?;
        let is_binary = |byte: &u8| matches!(byte, 0..=8 | 14..=25);
        let found = match start[..] {
            [] => return Err(source.error("the file is empty")),
            [0x93, b'N', b'U', b'M', b'P', b'Y', ..] => Some(Self::Npy),
            [b'P', b'K', 3, 4, ..] | [b'P', b'K', 5, 6, ..] => Some(Self::Npz),
            [b'P', b'A', b'R', b'1', 0..=8 | 14..=31, ..] => Some(Self::Parquet),
            [0x89, b'P', b'N', b'G', ..] => Some(Self::Png),
            [0xff, 0xd8, 0xff, ..] => Some(Self::Jpeg),
            [b'G', b'I', b'F', b'8', b'7' | b'9', b'a', ..] if start.iter().any(is_binary) => {
                return Err(source.error("a GIF can be written, but not read; save it as .png"));
            }
            [0xff, 0xfe, ..] | [0xfe, 0xff, ..] => Some(Self::Csv),
            _ => (!start.iter().any(is_binary)).then_some(Self::Csv),
        };
        match (Self::of_path(Path::new(source.name())), found) {
            (None, Some(found)) => Ok(found),
            (Some(named), Some(found)) if named.noun() == found.noun() => Ok(found),
            (Some(named), Some(found)) => {
                let (named, found) = (named.noun(), found.noun());
                Err(source.error(format_args!("it is named as {named}, but it is {found}")))
            }
            (Some(named), None) => Err(source.error(format_args!("this is not {}", named.noun()))),
            (None, None) => Err(source.error(format_args!("expected a {} file", Self::READ))),
        }
    }

    fn noun(self) -> &'static str {
        match self {
            Self::Npy => "a NumPy array (.npy)",
            Self::Npz => "a zip archive (.npz)",
            Self::Csv | Self::Tsv => "text (.csv or .tsv)",
            Self::Parquet => "a Parquet table (.parquet)",
            Self::Png | Self::Jpeg | Self::Gif => "an image (.png or .jpg)",
        }
    }

    pub fn is_image(self) -> bool {
        matches!(self, Self::Png | Self::Jpeg | Self::Gif)
    }

    /// Says why one file of this format cannot hold `results`, if it cannot.
    pub fn check(self, results: &[Outline]) -> Result<(), String> {
        match (self, results) {
            (Self::Npz, _) | (Self::Npy, [_]) => Ok(()),
            (Self::Csv | Self::Tsv | Self::Parquet, _) => check_table(results),
            (_, [(name, shape)]) => {
                image::check(self, shape).map_err(|why| format!("`{name}` is no image: {why}"))
            }
            _ => Err(format!(
                "it holds one array, but there are {}; say which, as in -o {}=FILE, or use .npz",
                list(results.iter().map(|(name, _)| name)),
                results[0].0,
            )),
        }
    }

    /// Says why it cannot hold an animation with this `timing`, if it cannot.
    pub fn check_timing(self, timing: Timing) -> Result<(), String> {
        timing.check(self)
    }

    /// A writer that takes one frame at a time, each like `head`.
    pub fn animation(
        self,
        head: &Head,
        depth: Depth,
        timing: Timing,
        out: Sink,
    ) -> Result<Box<dyn Writer>, String> {
        self.check_timing(timing)?;
        self.check(&[(&head.name, head.shape.iter().copied().map(Some).collect())])?;
        image::animation::writer(self, head, depth, timing, out).map_err(|error| error.to_string())
    }

    pub fn writer(
        self,
        heads: Vec<Head>,
        depth: Depth,
        out: Sink,
    ) -> Result<Box<dyn Writer>, String> {
        let known = |head: &Head| head.shape.iter().copied().map(Some).collect();
        self.check(&heads.iter().map(|head| (&*head.name, known(head))).collect::<Vec<_>>())?;
        let writer = match self {
            Self::Npy => npy::writer(&heads[0], out),
            Self::Npz => Ok(npy::archive_writer(heads, out)),
            Self::Csv => csv::writer(&heads, ',', out),
            Self::Tsv => csv::writer(&heads, '\t', out),
            Self::Parquet => parquet::writer(&heads, out),
            Self::Gif => return self.animation(&heads[0], depth, Timing::STILL, out),
            Self::Png | Self::Jpeg => Ok(image::writer(self, depth, out)),
        };
        writer.map_err(|error| error.to_string())
    }
}

fn check_table(results: &[Outline]) -> Result<(), String> {
    let mut first: Option<(&str, usize)> = None;
    for (name, shape) in results {
        let rows = match shape[..] {
            [] => Some(1),
            [_, Some(0)] => return Err(format!("`{name}` has no columns")),
            [_, Some(width)] if width > MOST_COLUMNS => {
                return Err(format!(
                    "a table has at most {MOST_COLUMNS} columns, but `{name}` has {width}; use .npy"
                ));
            }
            [rows] | [rows, _] => rows,
            _ => {
                return Err(format!(
                    "a table has two axes, but `{name}` has {}; use .npy",
                    shape.len()
                ));
            }
        };
        let Some(rows) = rows else { continue };
        let (other, other_rows) = *first.get_or_insert((name, rows));
        if rows != other_rows {
            return Err(format!(
                "`{other}` has {} and `{name}` has {rows}; give each a file, with -o NAME=FILE",
                counted(other_rows, "row"),
            ));
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::{message, source};

    #[test]
    fn contents_decide_unless_they_belie_the_name() {
        let format = |name, bytes: &[u8]| Format::of_source(&source(name, bytes));
        assert_eq!(format("pipe", b"\x93NUMPY"), Ok(Format::Npy));
        assert_eq!(format("a.JPG", b"\x89PNG"), Ok(Format::Png));
        assert_eq!(format("a.csv", b"PAR1,PAR2\n"), Ok(Format::Csv));
        assert_eq!(
            message(format("a.npy", b"1,2\n")),
            "a.npy: it is named as a NumPy array (.npy), but it is text (.csv or .tsv)"
        );
        assert_eq!(
            message(format("a.csv", b"\x1f\x8b\x08")),
            "a.csv: this is not text (.csv or .tsv)"
        );
        assert_eq!(message(format("a.csv", b"")), "a.csv: the file is empty");
    }
}
