//! Sends each result where `-o` says, and prints the others.

use std::io::{self, BufWriter};
use std::path::Path;

use super::args::Job;
use super::files::{Destination, Format, Head, Writer};
use super::terminal::{self, Outlet, Progress};
use super::{names, show};
use crate::{Array, Declaration, Error, Result};

/// The way out for a run's results: [`plan`](Self::plan) it before the run, [`begin`](Self::begin)
/// when the shapes are known, [`append`](Self::append) the rows, and [`finish`](Self::finish).
/// No existing file changes before that.
pub struct Delivery {
    targets: Vec<Target>,
    json: bool,
    writers: Vec<Started>,
}

struct Target {
    destination: Destination,
    /// `None` for the null device, which takes anything.
    format: Option<Format>,
    results: Vec<String>,
}

struct Started {
    writer: Box<dyn Writer>,
    /// What it writes to, for messages.
    name: String,
    /// Which of the results it takes.
    results: Vec<usize>,
}

impl Delivery {
    /// Opens the outputs, and refuses all that can be seen to go wrong from the declarations.
    pub fn plan(results: &[&Declaration], job: &Job) -> Result<Self> {
        let mut requests = Vec::new();
        for argument in &job.outputs {
            // In `runs/k=1.csv` there is no name.
            let is_name =
                |name: &str| !name.contains('/') || results.iter().any(|r| r.name == name);
            requests.push(match names::split(argument).filter(|(name, _)| is_name(name)) {
                Some((name, path)) => (Some(names::select(results, name, "result")?), path),
                None => (None, argument.as_str()),
            });
        }
        let named: Vec<_> =
            requests.iter().flat_map(|(named, _)| named).flatten().copied().collect();
        let mut others = results.to_vec();
        others.retain(|result| !named.contains(result));
        if others.iter().any(|result| !result.shape.is_empty()) {
            others.retain(|result| !result.shape.is_empty());
        }

        let mut targets: Vec<Target> = Vec::new();
        for (named, path) in &requests {
            let target = Target::open(Path::new(path), named.as_ref().unwrap_or(&others))?;
            let destination = &target.destination;
            if targets.iter().any(|other| other.destination.is_same(destination)) {
                return Err(
                    destination.error("two outputs go there; give each -o a file of its own")
                );
            }
            if job.json && destination.is_stdout() {
                return Err(destination.error("--json prints there too"));
            }
            targets.push(target);
        }
        if targets.iter().any(|target| !target.destination.is_stream()) {
            terminal::finish_even_if_unread();
        }
        Ok(Self { targets, json: job.json, writers: Vec::new() })
    }

    /// Whether a result is written to standard output in a file's format.
    pub fn takes_stdout(&self) -> bool {
        self.targets.iter().any(|target| target.destination.is_stdout())
    }

    pub fn begin(&mut self, heads: &[Head]) -> Result<()> {
        let chosen = |test: &dyn Fn(&String) -> bool| -> (Vec<usize>, Vec<Head>) {
            heads.iter().cloned().enumerate().filter(|(_, head)| test(&head.name)).unzip()
        };
        for Target { destination, format, results } in &self.targets {
            let Some(format) = format else { continue };
            let (results, heads) = chosen(&|name| results.contains(name));
            let writer = format
                .writer(heads, destination.outlet()?)
                .map_err(|why| destination.error(why))?;
            self.writers.push(Started { writer, name: destination.name().to_owned(), results });
        }

        let (results, heads) =
            chosen(&|name| !self.targets.iter().any(|t| t.results.contains(name)));
        let name = "standard output".to_owned();
        let out: Box<dyn io::Write> = match self.takes_stdout() {
            true => Box::new(io::stderr()),
            false => Box::new(Outlet::stdout().map_err(|error| failure(&name, error))?),
        };
        let writer = show::writer(heads, self.json, BufWriter::new(out));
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
        Destination::commit(self.targets.into_iter().map(|target| target.destination).collect())
    }
}

impl Target {
    fn open(path: &Path, results: &[&Declaration]) -> Result<Self> {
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
                return Err(destination.error(format_args!("end its name in {}", Format::ENDINGS)));
            }
        };
        if let Some(format) = format {
            let shapes: Vec<_> =
                results.iter().map(|result| (&*result.name, result.shape.clone())).collect();
            format.check(&shapes).map_err(|why| destination.error(why))?;
        }
        let results = results.iter().map(|result| result.name.clone()).collect();
        Ok(Self { destination, format, results })
    }
}

fn failure(name: &str, error: io::Error) -> Error {
    mistake!("cannot write {name}: {error}")
}
