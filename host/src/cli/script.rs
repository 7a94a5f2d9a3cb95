//! The `SCRIPT` argument, which may be a pipe, and is held to `--memory` like any file.

use std::path::Path;

use gpuvm_files::{Format, Source};

use super::overwrite::ReadFiles;
use super::terminal;
use crate::api::loader::{MOST_FILE_BYTES, check_length};
use crate::{Loader, Result, Script};

/// Loads a script in any form, and shows its warnings.
pub fn load(path: &Path) -> Result<Script> {
    load_noting(path, &mut ReadFiles::default())
}

/// The same, and adds the script and its libraries to the files that have been `read`.
pub fn load_noting(path: &Path, read: &mut ReadFiles) -> Result<Script> {
    let mut loader = Loader::new();
    let script = load_quietly(&mut loader, path);
    loader.files().iter().for_each(|library| read.add("library", library));
    read.add("script", path);
    script.inspect(show_warnings)
}

/// Leaves the script's libraries among the `loader`'s files.
pub fn load_quietly(loader: &mut Loader, path: &Path) -> Result<Script> {
    let source = open_code(path)?;
    if Format::of_path(path).is_some() {
        return Err(source.error("this is data, not a script; data goes after -i").into());
    }
    loader.open(source.name(), &source.bytes()?, path)
}

/// Opens a script in any form, or a file of formulas. Those are read whole.
pub fn open_code(path: &Path) -> Result<Source> {
    let source = Source::open_within(path, MOST_FILE_BYTES + 1)?;
    check_length(source.len()).map_err(|why| source.error(why))?;
    Ok(source)
}

pub fn show_warnings(script: &Script) {
    script.warnings().iter().for_each(|warning| terminal::diagnose(warning));
}
