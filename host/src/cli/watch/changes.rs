//! Waits for files to change.
//!
//! Editors save in many ways: in place, by renaming a new file over the old, or by moving the old
//! one away first. So the system's events are taken only as a hint to look, and what decides is a
//! file's [`Stamp`]. It is the folders that are watched, since a rename replaces the file.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, Metadata};
use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, Receiver, SyncSender};
use std::thread;
use std::time::{Duration, SystemTime};

use notify::{Event, RecommendedWatcher, RecursiveMode, Watcher};

/// A save is over when nothing has changed for this long.
const QUIET: Duration = Duration::from_millis(25);
/// The time between looks when no event comes, as none does on a network's file system.
const POLL_INTERVAL: Duration = Duration::from_millis(250);

/// What tells one version of a file from the next.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Stamp {
    len: u64,
    modified: Option<SystemTime>,
    /// The inode and when it last changed, which a program that keeps a file's time cannot keep.
    identity: (u64, i64, i64),
}

/// `None` for what is missing, or is no regular file.
pub type Stamps = BTreeMap<PathBuf, Option<Stamp>>;

pub fn stamps(paths: impl IntoIterator<Item = PathBuf>) -> Stamps {
    let stamp = |path: &Path| {
        let file = fs::metadata(path).ok().filter(Metadata::is_file)?;
        Some(Stamp { len: file.len(), modified: file.modified().ok(), identity: identity(&file) })
    };
    paths.into_iter().map(|path| (path.clone(), stamp(&path))).collect()
}

#[cfg(unix)]
fn identity(file: &Metadata) -> (u64, i64, i64) {
    use std::os::unix::fs::MetadataExt;
    (file.ino(), file.ctime(), file.ctime_nsec())
}

#[cfg(not(unix))]
fn identity(_: &Metadata) -> (u64, i64, i64) {
    (0, 0, 0)
}

/// The files that are not the same in both.
pub fn differing<'a>(old: &'a Stamps, new: &'a Stamps) -> BTreeSet<&'a Path> {
    let paths = old.keys().chain(new.keys()).map(PathBuf::as_path);
    paths.filter(|&path| old.get(path) != new.get(path)).collect()
}

pub struct Changes {
    /// `None` if the system has no watcher to spare, which leaves polling.
    watcher: Option<RecommendedWatcher>,
    hints: Receiver<()>,
    /// Keeps the channel open when there is no watcher.
    _sender: SyncSender<()>,
}

impl Changes {
    pub fn new() -> Self {
        let (sender, hints) = mpsc::sync_channel(1);
        let hint = sender.clone();
        let watcher = notify::recommended_watcher(move |event: notify::Result<Event>| {
            if !event.is_ok_and(|event| event.kind.is_access()) {
                // An event only prompts a look at the files, so one pending event is enough.
                let _ = hint.try_send(());
            }
        });
        Self { watcher: watcher.ok(), hints, _sender: sender }
    }

    /// Returns when `look` no longer gives the `known` stamps and has settled, or `must_end`.
    pub fn wait(&mut self, known: &Stamps, look: impl Fn() -> Stamps, must_end: impl Fn() -> bool) {
        self.watch_folders(known);
        let mut latest = look();
        while !must_end() {
            let has_changed = latest != *known;
            if has_changed {
                thread::sleep(QUIET);
            } else {
                let _ = self.hints.recv_timeout(POLL_INTERVAL);
            }
            let before = std::mem::replace(&mut latest, look());
            if has_changed && before == latest {
                return;
            }
        }
    }

    /// Watches the folders of the files, and of what they link to.
    /// Polling covers any that cannot be watched.
    fn watch_folders(&mut self, files: &Stamps) {
        let Some(watcher) = &mut self.watcher else { return };
        let places = files.keys().flat_map(|path| [std::path::absolute(path), path.canonicalize()]);
        let folders: BTreeSet<PathBuf> =
            places.filter_map(|place| Some(place.ok()?.parent()?.into())).collect();
        for folder in folders {
            let _ = watcher.watch(&folder, RecursiveMode::NonRecursive);
        }
    }
}
