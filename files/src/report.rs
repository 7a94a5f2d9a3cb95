//! What the user is told while a file is read. The program says how it is shown.

use std::sync::OnceLock;

/// Takes the number of steps that are done. It is dropped when the work ends.
pub type Progress = Box<dyn Fn(u64)>;

pub struct Reporter {
    pub note: fn(String),
    /// Takes the name of an activity, and its number of steps.
    pub progress: fn(String, u64) -> Progress,
}

/// Nothing is shown until this is set.
pub static REPORTER: OnceLock<Reporter> = OnceLock::new();

pub(crate) fn note(line: String) {
    if let Some(reporter) = REPORTER.get() {
        (reporter.note)(line);
    }
}

pub(crate) fn progress(activity: String, steps: u64) -> Progress {
    REPORTER.get().map_or(Box::new(drop), |reporter| (reporter.progress)(activity, steps))
}
