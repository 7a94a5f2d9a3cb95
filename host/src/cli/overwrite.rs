//! Keeps an output from replacing a file that the command reads.

use std::collections::HashMap;
use std::path::Path;

use file_id::{FileId, get_file_id};
use gpuvm_files as files;

use super::args::{Data, Functions};
use super::destination::Destination;
use super::functions;
use super::input::Argument;
use crate::Result;

/// The files that a command reads, by what they are and not by the path that leads to them.
#[derive(Default)]
pub struct ReadFiles(HashMap<FileId, String>);

impl ReadFiles {
    pub fn of_inputs(data: &Data) -> Self {
        let mut read = Self::default();
        for argument in data.inputs.iter().flat_map(|text| Argument::parse(text)) {
            files::paths(Path::new(argument.path)).iter().for_each(|path| read.add("input", path));
        }
        read
    }

    pub fn with_formulas(mut self, functions: &Functions) -> Self {
        formula_files(functions).for_each(|path| self.add("file of formulas", path));
        self
    }

    /// `role` is what the file is to the command, such as `script`.
    pub fn add(&mut self, role: &str, path: &Path) {
        if let Some(id) = identity(if path == "-" { Path::new("/dev/stdin") } else { path }) {
            self.0.insert(id, format!("the {role} {}", path.display()));
        }
    }

    pub fn check(&self, destination: &Destination) -> Result<()> {
        let Some(place) = destination.place() else { return Ok(()) };
        let place = if destination.is_stdout() { Path::new("/dev/stdout") } else { place };
        let known = |path: &Path| self.0.get(&identity(path)?);
        if let Some(file) = known(place) {
            return Err(destination.error(format_args!(
                "it is {file}, whose contents would be lost; give the output a file of its own"
            )));
        }
        match place.parent().and_then(known) {
            Some(table) => {
                Err(destination.error(format_args!("it would become a part of {table}")))
            }
            None => Ok(()),
        }
    }
}

/// The `FILE` of each `-f NAME=@FILE`.
pub fn formula_files(functions: &Functions) -> impl Iterator<Item = &Path> {
    let texts = functions.functions.iter().flat_map(|text| functions::split(text));
    texts.filter_map(|(_, text)| text.strip_prefix('@')).map(Path::new)
}

pub fn is_same_file(a: &Path, b: &Path) -> bool {
    identity(a).is_some() && identity(a) == identity(b)
}

/// `None` for a pipe or a terminal, which may well be both read and written.
fn identity(path: &Path) -> Option<FileId> {
    get_file_id(path).ok().filter(|_| path.is_file() || path.is_dir())
}
