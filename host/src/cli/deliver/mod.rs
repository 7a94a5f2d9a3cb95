//! Sends each result where `-o` says, and prints the others.

mod frames;

use std::collections::HashSet;
use std::io::{self, BufWriter};
use std::path::{Path, PathBuf};

use gpuvm_files::{Array, Depth, Format, Head, Writer, show};

use super::args::Job;
use super::bind::InPlace;
use super::destination::{Complete, Destination};
use super::names;
use super::names::NameIndex;
use super::overwrite::{ReadFiles, is_same_file};
use super::terminal::{self, Outlet, Printable, Progress};
use crate::{Declaration, Error, Result};
pub use frames::FrameDelivery;

/// Writes or prints a run's results: [`plan`](Self::plan) it before the run, [`begin`](Self::begin)
/// when the shapes are known, [`append`](Self::append) the rows, and [`finish`](Self::finish).
/// No existing file changes before that.
pub struct Delivery {
    targets: Vec<OutputFile>,
    json: bool,
    /// Whether another script's results have taken standard output.
    pub prints_to_stderr: bool,
    /// That of the deepest input image.
    pub image_depth: Depth,
    /// The names of all the results.
    names: Vec<String>,
    writers: Vec<Started>,
    /// The numbered files of earlier frames.
    earlier: Vec<Complete>,
}

/// An `-o` argument.
pub struct OutputArgument<'a> {
    pub name: Option<&'a str>,
    pub path: PathBuf,
    /// The one result that it takes if it has no name. Others with no name may take that too.
    pub implied: Option<&'a str>,
}

/// Each `-o`, for results with the `known` names. `{}` stands for the stem of `script`.
pub fn arguments<'a>(
    job: &'a Job,
    known: &[&str],
    script: Option<&Path>,
) -> Vec<OutputArgument<'a>> {
    let stem = script.and_then(Path::file_stem).map(|stem| stem.to_string_lossy());
    let parse = |argument: &'a String| {
        // In `runs/k=1.csv` there is no name.
        let is_name = |name: &str| !name.contains('/') || known.contains(&name);
        let (name, path) = names::split(argument).filter(|(name, _)| is_name(name)).unzip();
        let path = path.unwrap_or(argument).replace("{}", stem.as_deref().unwrap_or("{}"));
        OutputArgument { name, path: path.into(), implied: None }
    };
    job.outputs.iter().map(parse).collect()
}

struct OutputFile {
    destination: Destination,
    /// `None` for the null device, which takes anything.
    format: Option<Format>,
    /// Which of the results it takes.
    results: Vec<usize>,
}

struct Started {
    writer: Box<dyn Writer>,
    /// What it writes to, for messages.
    name: String,
    results: Vec<usize>,
}

impl Delivery {
    /// Opens the outputs. Each of the `results` is a name, and whether it is an array.
    pub fn plan(
        results: &[(&str, bool)],
        arguments: &[OutputArgument],
        json: bool,
    ) -> Result<Self> {
        let all: Vec<String> = results.iter().map(|&(name, _)| name.into()).collect();
        let known = NameIndex::new(&all);
        let mut requests = Vec::new();
        for OutputArgument { name, path, implied } in arguments {
            let select = |name: &Option<&str>| {
                name.map(|name| names::select(&known, name, "result")).transpose()
            };
            requests.push((select(name)?, select(implied)?, path));
        }
        let named: HashSet<&usize> =
            requests.iter().flat_map(|(named, ..)| named).flatten().collect();
        let others = (0..results.len()).filter(|index| !named.contains(&index));
        let (arrays, scalars): (Vec<_>, Vec<_>) = others.partition(|&index| results[index].1);
        let unnamed = if arrays.is_empty() { scalars } else { arrays };

        let mut targets: Vec<OutputFile> = Vec::new();
        for (named, implied, path) in requests {
            let results = named.or(implied).unwrap_or_else(|| unnamed.clone());
            let target = OutputFile::open(path, results)?;
            let destination = &target.destination;
            if targets.iter().any(|other| other.destination.is_same(destination)) {
                return Err(
                    destination.error("two outputs go there; give each -o a file of its own")
                );
            }
            if json && destination.is_stdout() {
                return Err(destination.error("--json prints there too"));
            }
            targets.push(target);
        }
        if targets.iter().any(|target| !target.destination.is_stream()) {
            terminal::finish_even_if_unread();
        }
        Ok(Self {
            targets,
            json,
            prints_to_stderr: false,
            image_depth: Depth::default(),
            names: all,
            writers: Vec::new(),
            earlier: Vec::new(),
        })
    }

    /// Refuses the results that their declarations show not to fit their files.
    pub fn check(&self, declarations: &[&Declaration]) -> Result<()> {
        let outline =
            |&index: &usize| (&*declarations[index].name, declarations[index].shape.clone());
        self.targets.iter().try_for_each(|OutputFile { destination, format, results }| {
            let outlines: Vec<_> = results.iter().map(outline).collect();
            format
                .map_or(Ok(()), |format| format.check(&outlines))
                .map_err(|why| destination.error(why))
        })
    }

    /// Refuses an output that would replace a file that is `read`, unless it has just the `inout`
    /// arrays that the file holds, and they were read without loss.
    pub fn check_overwrites(&self, read: &ReadFiles, in_place: &[InPlace]) -> Result<()> {
        for OutputFile { destination, format, results } in &self.targets {
            let written: HashSet<&String> = results.iter().map(|&at| &self.names[at]).collect();
            let updates = |InPlace { path, names, .. }: &&InPlace| {
                destination.place().is_some_and(|place| is_same_file(place, path))
                    && !destination.is_stream()
                    && *format == Format::of_path(path)
                    && written == names.iter().collect()
            };
            let Some(file) = in_place.iter().find(updates) else {
                read.check(destination)?;
                continue;
            };
            if let Some((name, dtype)) = file.rounded()? {
                return Err(destination.error(format_args!(
                    "`{name}` is {dtype}, which rounds some of this input's numbers, so their digits \
                     would be lost; declare a type that holds them, or give the output a file of \
                     its own"
                )));
            }
        }
        Ok(())
    }

    pub fn formats(&self) -> impl Iterator<Item = Format> {
        self.targets.iter().filter_map(|target| target.format)
    }

    /// Whether a result is written to standard output in a file's format.
    pub fn takes_stdout(&self) -> bool {
        self.destinations().any(Destination::is_stdout)
    }

    pub fn destinations(&self) -> impl Iterator<Item = &Destination> {
        self.targets.iter().map(|target| &target.destination)
    }

    pub fn has_stream(&self) -> bool {
        self.destinations().any(|destination| destination.is_stream() && !destination.is_null())
    }

    /// Which of so many results go to no file, and are printed.
    pub fn unsent(&self, results: usize) -> Vec<usize> {
        let sent: HashSet<&usize> = self.targets.iter().flat_map(|it| &it.results).collect();
        (0..results).filter(|index| !sent.contains(index)).collect()
    }

    pub fn begin(&mut self, heads: &[Head]) -> Result<()> {
        let heads_of =
            |results: &[usize]| results.iter().map(|&index| heads[index].clone()).collect();
        for OutputFile { destination, format, results } in &self.targets {
            let Some(format) = format else { continue };
            let writer =
                format.writer(heads_of(results), self.image_depth, Box::new(destination.outlet()?));
            let writer = writer.map_err(|why| destination.error(why))?;
            let (name, results) = (destination.name().to_owned(), results.clone());
            self.writers.push(Started { writer, name, results });
        }

        let results = self.unsent(heads.len());
        let name = "standard output".to_owned();
        let out: Box<dyn io::Write> = match self.prints_to_stderr || self.takes_stdout() {
            true => Box::new(io::stderr()),
            false => Box::new(Outlet::stdout().map_err(|error| failure(&name, error))?),
        };
        let out = Box::new(BufWriter::new(Printable(out)));
        let writer =
            show::writer(heads_of(&results), self.json, out).map_err(|it| failure(&name, it))?;
        self.writers.push(Started { writer, name, results });
        Ok(())
    }

    /// Takes every result whole, or the next rows of the only one.
    pub fn append(&mut self, arrays: &[&Array]) -> Result<()> {
        for Started { writer, name, results } in &mut self.writers {
            let _progress = Progress::start(format!("writing {name}"), 1);
            let own: Vec<&Array> = results.iter().map(|&index| arrays[index]).collect();
            writer.append(&own).map_err(|error| failure(name, error))?;
        }
        Ok(())
    }

    pub fn finish(self) -> Result<()> {
        for Started { writer, name, .. } in self.writers {
            writer.finish().map_err(|error| failure(&name, error))?;
        }
        let closed = self.targets.into_iter().map(|target| target.destination.close());
        let closed: Vec<Complete> = closed.collect::<Result<_>>()?;
        self.earlier.into_iter().chain(closed).try_for_each(Complete::commit)
    }
}

impl OutputFile {
    fn open(path: &Path, results: Vec<usize>) -> Result<Self> {
        let destination = Destination::open(path)?;
        if results.is_empty() {
            return Err(destination.error("there is no result left for it"));
        }
        let format = match Format::of_path(path) {
            _ if destination.is_null() => None,
            Some(Format::Npz) if destination.is_stream() => {
                return Err(destination.error("an .npz file cannot go to a pipe"));
            }
            Some(format) => Some(format),
            None if destination.is_stream() => Some(Format::Csv),
            None => {
                return Err(destination.error(format_args!("end its name in {}", Format::WRITTEN)));
            }
        };
        Ok(Self { destination, format, results })
    }
}

fn failure(name: &str, error: io::Error) -> Error {
    mistake!("cannot write {name}: {error}")
}
