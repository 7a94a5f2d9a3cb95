//! Line numbers in code that comes from several files.
//!
//! An instruction has one number. Line 12 of a program's own file is 12, and that of the second of
//! its [other sources](crate::Program::sources) is 2,000,012.

use crate::program::SCRIPT_LINE;

pub const FILE_LINES: u32 = 1_000_000;
const MOST_SOURCES: usize = (SCRIPT_LINE / FILE_LINES - 1) as usize;
/// Past so many sources, inlined code does not get new ones. The rest are kept for files.
const MOST_FOR_CALLS: usize = MOST_SOURCES - 512;

/// A library's file. It is listed again for each line that its code has been inlined at.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Source {
    pub name: String,
    /// That line, in the program's own file.
    pub caller: Option<u32>,
}

impl From<String> for Source {
    fn from(name: String) -> Self {
        Self { name, caller: None }
    }
}

/// The source that `line` is in, unless that is the program's own file.
pub fn find(sources: &[Source], line: u32) -> Option<&Source> {
    sources.get((line / FILE_LINES).checked_sub(1)? as usize)
}

/// The file that `line` is in, if it is one of `sources`, and the line in that file.
pub fn locate(sources: &[Source], line: u32) -> (Option<&str>, u32) {
    find(sources, line).map_or((None, line), |it| (Some(&it.name), (line % FILE_LINES).max(1)))
}

/// The line of the program's own file that `line` is, or has been inlined at.
pub fn own_line(sources: &[Source], line: u32) -> Option<u32> {
    find(sources, line).map_or(Some(line), |source| source.caller)
}

/// What is added to the lines of the file `name`, which joins `sources` if it is new.
pub fn offset(sources: &mut Vec<Source>, name: &str) -> u32 {
    let is_it = |other: &Source| other.name == name && other.caller.is_none();
    let position = sources.iter().take(MOST_SOURCES).position(is_it).unwrap_or_else(|| {
        sources.push(name.to_owned().into());
        sources.len() - 1
    });
    // Only a made-up program has more files than numbers, and its lines mean nothing anyway.
    if position < MOST_SOURCES { (position as u32 + 1) * FILE_LINES } else { 0 }
}

/// What `line` becomes in code that is inlined at the program's own line `caller`.
pub fn inlined(sources: &mut Vec<Source>, line: u32, caller: u32) -> u32 {
    let Some(file) = find(sources, line).filter(|it| it.caller.is_none()) else { return line };
    let is_it = |other: &Source| other.caller == Some(caller) && other.name == file.name;
    let position = match sources.iter().take(MOST_FOR_CALLS).rposition(is_it) {
        Some(position) => position,
        None if sources.len() >= MOST_FOR_CALLS => return line,
        None => {
            sources.push(Source { name: file.name.clone(), caller: Some(caller) });
            sources.len() - 1
        }
    };
    (position as u32 + 1) * FILE_LINES + line % FILE_LINES
}
