//! Runs a script with its libraries as `.gvm` files, and their source gone.

use std::fs;
use std::path::Path;

use gpuvm::Script;

use super::Source;
use crate::harness::Outcome;

/// The path in each `use` of a file.
pub fn uses(text: &str) -> impl Iterator<Item = &str> {
    let paths = text.lines().filter_map(|line| line.strip_prefix("use \"")?.split('"').next());
    paths.filter(|path| path.contains('.'))
}

/// `source`, as it would be in `folder`.
pub fn in_folder(source: &Source, folder: &Path) -> Outcome<Source> {
    let mut text = source.text.clone();
    for (number, path) in uses(&source.text).enumerate() {
        let (name, library) = (format!("{number}.gvm"), Script::load(source.folder.join(path))?);
        fs::write(folder.join(&name), library.to_bytes())?;
        text = text.replacen(&format!("use \"{path}\""), &format!("use \"{name}\""), 1);
    }
    Ok(Source { text, folder: folder.into(), ..source.clone() })
}
