//! The outputs of `run --frames`: an animation or numbered files take every frame's results, and
//! all else the last frame's.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use gpuvm_files::{Array, Format, Head, Timing, Writer};

use super::{Delivery, OutputArgument, failure};
use crate::cli::args::Job;
use crate::cli::bind::InPlace;
use crate::cli::destination::Destination;
use crate::cli::overwrite::ReadFiles;
use crate::cli::run;
use crate::{Declaration, Result, Role};

/// As a [`Delivery`], no existing file changes before [`finish`](Self::finish).
pub struct FrameDelivery {
    /// It has the open file of each series, but no format for it, and so writes nothing there.
    pub last: Delivery,
    series: Vec<Series>,
    timing: Timing,
    /// Every file that has been opened.
    places: HashSet<PathBuf>,
    frames_written: u32,
}

/// An output that takes every frame.
struct Series {
    /// Its position among the targets of the last frame.
    target: usize,
    format: Format,
    kind: Kind,
}

enum Kind {
    /// The writer starts with the first frame, which gives its size.
    Animation(Option<Box<dyn Writer>>),
    Numbered(Pattern),
}

/// A path whose file name has `%d`, or `%04d` for a number of at least four digits.
struct Pattern {
    path: PathBuf,
    before: String,
    digits: usize,
    after: String,
}

impl Pattern {
    fn of(path: &Path) -> Option<Self> {
        let name = path.file_name()?.to_str()?;
        name.match_indices('%').find_map(|(at, _)| {
            let (digits, after) = name[at + 1..].split_once('d')?;
            let digits = match digits.as_bytes() {
                [] => 0,
                [b'0'..=b'9'] | [b'0', b'0'..=b'9'] => digits.parse().ok()?,
                _ => return None,
            };
            Some(Self { path: path.into(), before: name[..at].into(), digits, after: after.into() })
        })
    }

    fn path(&self, number: u64) -> PathBuf {
        let Self { path, before, digits, after } = self;
        path.with_file_name(format!("{before}{number:0digits$}{after}"))
    }
}

impl FrameDelivery {
    /// Opens the outputs, with the `first` number for those that are numbered.
    pub fn plan<'a>(
        declarations: &'a [Declaration],
        mut outputs: Vec<OutputArgument<'a>>,
        (first, timing): (u64, Timing),
        job: &Job,
    ) -> Result<Self> {
        let patterns: Vec<_> = outputs.iter().map(|output| Pattern::of(&output.path)).collect();
        let picture = picture(declarations, &outputs);
        for (output, pattern) in outputs.iter_mut().zip(&patterns) {
            output.path = pattern.as_ref().map_or(output.path.clone(), |it| it.path(first));
            if Format::of_path(&output.path).is_some_and(Format::is_image) {
                output.implied = picture;
            }
        }
        let mut last = run::open_outputs(declarations, &outputs, job)?;

        let mut series = Vec::new();
        for (target, (file, pattern)) in last.targets.iter_mut().zip(patterns).enumerate() {
            let Some(format) = file.format.take_if(|it| pattern.is_some() || it.is_image()) else {
                continue;
            };
            if pattern.is_none() {
                format.check_timing(timing).map_err(|why| file.destination.error(why))?;
            }
            let kind = pattern.map_or(Kind::Animation(None), Kind::Numbered);
            series.push(Series { target, format, kind });
        }
        let places = last.destinations().filter_map(|it| Some(it.place()?.into())).collect();
        Ok(Self { last, series, timing, places, frames_written: 0 })
    }

    /// An update in place is allowed only of a file that takes the last frame.
    pub fn check_overwrites(&self, read: &ReadFiles, in_place: &[InPlace]) -> Result<()> {
        self.last.check_overwrites(read, in_place)
    }

    /// Whether the result called `name` is wanted after every frame.
    pub fn takes(&self, name: &str) -> bool {
        let mut results = self.series.iter().flat_map(|it| &self.last.targets[it.target].results);
        results.any(|&result| self.last.names[result] == name)
    }

    /// Writes the frame with this `number`. `result` gives each array that it [takes](Self::takes).
    pub fn append<'a>(
        &mut self,
        number: u64,
        result: impl Fn(&str) -> &'a Array,
        read: &ReadFiles,
    ) -> Result<()> {
        let Delivery { targets, names, image_depth, earlier, .. } = &mut self.last;
        for Series { target, format, kind } in &mut self.series {
            let file = &mut targets[*target];
            if let Kind::Numbered(pattern) = kind
                && self.frames_written > 0
            {
                let next = Destination::open(&pattern.path(number))?;
                read.check(&next)?;
                if next.place().is_some_and(|place| !self.places.insert(place.into())) {
                    return Err(next.error("two outputs go there; give each -o files of its own"));
                }
                earlier.push(std::mem::replace(&mut file.destination, next).close()?);
            }

            let destination = &file.destination;
            let names = || file.results.iter().map(|&at| names[at].as_str());
            let arrays: Vec<&Array> = names().map(&result).collect();
            let heads: Vec<Head> = names().map(|name| Head::of(name, result(name))).collect();
            let refuse = |why| destination.error(why);
            let written = match kind {
                Kind::Animation(Some(writer)) => writer.append(&arrays),
                Kind::Animation(writer) => {
                    let out = Box::new(destination.outlet()?);
                    let started = format.animation(&heads[0], *image_depth, self.timing, out);
                    writer.insert(started.map_err(refuse)?).append(&arrays)
                }
                Kind::Numbered(_) => {
                    let started =
                        format.writer(heads, *image_depth, Box::new(destination.outlet()?));
                    let mut writer = started.map_err(refuse)?;
                    writer.append(&arrays).and_then(|()| writer.finish())
                }
            };
            written.map_err(|error| failure(destination.name(), error))?;
        }
        self.frames_written += 1;
        Ok(())
    }

    /// Ends the animations, and gives what has the rest to do.
    pub fn finish(self) -> Result<Delivery> {
        for Series { target, kind, .. } in self.series {
            if let Kind::Animation(Some(writer)) = kind {
                let name = self.last.targets[target].destination.name();
                writer.finish().map_err(|error| failure(name, error))?;
            }
        }
        Ok(self.last)
    }
}

/// The result that an image with no name takes: the only `out` that could be one, or else the only
/// such that no other `-o` names. The `inout` arrays beside it are the script's state.
fn picture<'a>(declarations: &'a [Declaration], outputs: &[OutputArgument]) -> Option<&'a str> {
    let pictures = declarations.iter().filter(|it| it.role == Role::Out && it.shape.len() >= 2);
    let mut names: Vec<&str> = pictures.map(|it| &*it.name).collect();
    if names.len() > 1 {
        names.retain(|&name| outputs.iter().all(|output| output.name != Some(name)));
    }
    names.pop().filter(|_| names.is_empty())
}
