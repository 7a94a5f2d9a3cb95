//! Line numbers in code that comes from several files.
//!
//! An instruction has one number. Line 12 of a program's own file is 12, and that of the second of
//! its [other sources](crate::Program::sources) is 2,000,012.

use crate::program::SCRIPT_LINE;

pub const FILE_LINES: u32 = 1_000_000;

/// The file that `line` is in, if it is one of `sources`, and the line in that file.
pub fn locate(sources: &[String], line: u32) -> (Option<&str>, u32) {
    let file = (line / FILE_LINES).checked_sub(1).and_then(|file| sources.get(file as usize));
    file.map_or((None, line), |name| (Some(name), (line % FILE_LINES).max(1)))
}

/// What is added to the lines of the file `name`, which joins `sources` if it is new.
pub fn offset(sources: &mut Vec<String>, name: &str) -> u32 {
    const MOST: usize = (SCRIPT_LINE / FILE_LINES - 1) as usize;
    let position = sources.iter().take(MOST).position(|other| other == name);
    let position = position.unwrap_or_else(|| {
        sources.push(name.into());
        sources.len() - 1
    });
    // Only a made-up program has more files than numbers, and its lines mean nothing anyway.
    if position < MOST { (position as u32 + 1) * FILE_LINES } else { 0 }
}
