//! Finds the libraries of one script.

use std::collections::HashMap;
use std::fmt::Display;
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;
use std::{fs, io};

use gpuvm_asm::program::library::Library;
use gpuvm_asm::program::limits::MAX_LIBRARIES;
use gpuvm_asm::{Diagnostic, assembly, file, script, stack, verify_library};

use super::{FileKind, Loader, cache, folder_of, read, source_text};

type Found = Result<Arc<Library>, Vec<Diagnostic>>;

pub struct LibrarySearch<'a> {
    loader: &'a mut Loader,
    /// What became of each file, by its [`identity`].
    done: HashMap<PathBuf, Found>,
    /// The files that are being loaded, each by its identity and its name. Each uses the next.
    open: Vec<(PathBuf, String)>,
}

fn refusal(why: impl Into<String>) -> Vec<Diagnostic> {
    vec![Diagnostic::error(0..0, why)]
}

/// The same for any two routes to a file in one folder.
fn identity(path: &Path) -> io::Result<PathBuf> {
    // Reading a pipe or a device might never end.
    if !fs::metadata(path)?.is_file() {
        return Err(io::Error::other("it is not a file"));
    }
    let folder = fs::canonicalize(Path::new(".").join(folder_of(path)))?;
    Ok(folder.join(path.file_name().unwrap_or_default()))
}

impl<'a> LibrarySearch<'a> {
    pub fn new(loader: &'a mut Loader) -> Self {
        Self { loader, done: HashMap::new(), open: Vec::new() }
    }

    /// The library of `use "written"`, in a file of `folder`.
    pub fn library(&mut self, folder: &Path, written: &str) -> Found {
        let path = folder.join(written);
        let path: PathBuf = path.components().filter(|part| *part != Component::CurDir).collect();
        let Some(form) = FileKind::of(&path) else {
            let error = Diagnostic::error(0..0, "a library's name ends in .gs, .gvm or .gasm");
            return Err(vec![error.with_help(format!("write `use \"{written}.gs\"`"))]);
        };
        self.loader.note(&path);
        let name = path.display().to_string();
        let unreadable = |error| refusal(format!("cannot read {name}: {error}"));
        let identity = identity(&path).map_err(unreadable)?;
        if let Some(found) = self.done.get(&identity) {
            return found.clone();
        }
        if let Some(first) = self.open.iter().position(|(other, _)| *other == identity) {
            let names: Vec<&str> = self.open[first..].iter().map(|(_, name)| &**name).collect();
            let cycle = names.join(" uses ");
            return Err(refusal(format!("a cycle of libraries: {cycle} uses {}", names[0])));
        }
        if self.done.len() + self.open.len() >= MAX_LIBRARIES {
            return Err(refusal(format!("a script may reach at most {MAX_LIBRARIES} libraries")));
        }

        let bytes = read(&path).map_err(unreadable)?;
        self.open.push((identity.clone(), name.clone()));
        let found =
            stack::ensure_sufficient(|| self.recall_or_make(form, name, bytes, folder_of(&path)));
        self.open.pop();
        self.done.insert(identity, found.clone());
        found
    }

    fn recall_or_make(
        &mut self,
        form: FileKind,
        name: String,
        bytes: Vec<u8>,
        folder: &Path,
    ) -> Found {
        if let Some(entry) = cache::find(&name, &bytes) {
            let is_unchanged = |(written, then): &(String, _)| {
                self.library(folder, written).is_ok_and(|now| Arc::ptr_eq(&now, then))
            };
            if entry.uses.iter().all(is_unchanged) {
                return Ok(entry.library.clone());
            }
        }
        let mut uses = Vec::new();
        let refuse = |why: &dyn Display| refusal(format!("{name}: {why}"));
        let verified = |program| verify_library(program).map_err(|why| refuse(&why));
        let mut library = match form {
            FileKind::Bytecode => verified(file::decode(&bytes).map_err(|why| refuse(&why))?),
            FileKind::Assembly => {
                let text = source_text(&bytes).map_err(|why| refuse(&why))?;
                let program = assembly::assemble(&name, &text);
                verified((*program.map_err(|error| vec![error.in_file(&name, &text)])?).clone())
            }
            FileKind::Source => {
                let text = source_text(&bytes).map_err(|why| refuse(&why))?;
                let mut resolver = |written: &str| {
                    let library = self.library(folder, written)?;
                    uses.push((written.to_owned(), library.clone()));
                    Ok(library)
                };
                let in_file = |error: Diagnostic| error.in_file(&name, &text);
                let program = script::compile_library(&name, &text, &mut resolver);
                verified(program.map_err(|errors| Vec::from_iter(errors.into_iter().map(in_file)))?)
            }
        }?;
        Arc::get_mut(&mut library).expect("it is new").is_from_source = form == FileKind::Source;
        cache::keep(cache::CachedLibrary { name, bytes, uses, library: library.clone() });
        Ok(library)
    }
}
