//! A file to write, which replaces an existing one only when it is complete.

use std::fmt::Display;
use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use tempfile::TempPath;

use super::terminal::Outlet;
use crate::{Error, Result};

pub struct Destination {
    name: String,
    file: File,
    place: Sink,
}

/// A file that is written and closed. Dropping it leaves a regular file as it was.
pub struct Complete {
    name: String,
    place: Sink,
}

enum Sink {
    Stdout,
    Null,
    /// A pipe or a device, which is written directly.
    Stream(PathBuf),
    /// A regular file, whose contents wait in another until they are complete.
    File {
        path: PathBuf,
        temporary: Option<TempPath>,
    },
}

impl Destination {
    /// `-` is standard output. Dropping the value leaves a regular file as it was.
    pub fn open(path: &Path) -> Result<Self> {
        let name = path.display().to_string();
        let (file, place) = open(path).map_err(|why| mistake!("cannot write {name}: {why}"))?;
        let name = if matches!(place, Sink::Stdout) { "standard output".into() } else { name };
        Ok(Self { name, file, place })
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn error(&self, why: impl Display) -> Error {
        mistake!("cannot write {}: {why}", self.name)
    }

    pub fn outlet(&self) -> Result<Outlet> {
        self.file.try_clone().map(Outlet).map_err(|error| self.error(error))
    }

    pub fn is_stream(&self) -> bool {
        !matches!(self.place, Sink::File { .. })
    }

    pub fn is_stdout(&self) -> bool {
        matches!(self.place, Sink::Stdout)
    }

    pub fn is_null(&self) -> bool {
        matches!(self.place, Sink::Null)
    }

    /// What tells it from other destinations, unless any number may be the same.
    pub fn place(&self) -> Option<&Path> {
        match &self.place {
            Sink::Null => None,
            Sink::Stdout => Some(Path::new("-")),
            Sink::Stream(path) | Sink::File { path, .. } => Some(path),
        }
    }

    /// Whether writing both would mix or lose their contents.
    pub fn is_same(&self, other: &Self) -> bool {
        self.place().is_some() && self.place() == other.place()
    }

    /// Does all that can fail but the rename, so close every output before the first is committed.
    pub fn close(mut self) -> Result<Complete> {
        self.prepare().map_err(|error| self.error(error))?;
        Ok(Complete { name: self.name, place: self.place })
    }

    fn prepare(&mut self) -> io::Result<()> {
        let Sink::File { path, temporary } = &mut self.place else { return Ok(()) };
        if let Ok(old) = fs::metadata(&path) {
            #[cfg(unix)]
            {
                use std::os::unix::fs::{MetadataExt, fchown};
                // Only some users may give a file away, or to another group.
                let _ = fchown(&self.file, None, Some(old.gid()));
                let _ = fchown(&self.file, Some(old.uid()), None);
            }
            if self.file.metadata()?.permissions() != old.permissions() {
                self.file.set_permissions(old.permissions())?;
            }
            // Otherwise a power cut could leave neither the old contents nor the new.
            self.file.sync_all()?;
        }
        if temporary.is_none() {
            *temporary = Some(nameless::name(&self.file, folder(path))?);
        }
        Ok(())
    }
}

impl Complete {
    /// Puts the file in place.
    pub fn commit(self) -> Result<()> {
        let Sink::File { path, temporary: Some(temporary) } = self.place else { return Ok(()) };
        temporary.persist(path).map_err(|why| mistake!("cannot write {}: {}", self.name, why.error))
    }
}

fn open(path: &Path) -> io::Result<(File, Sink)> {
    if ["-", "/dev/stdout", "/dev/fd/1", "/proc/self/fd/1"].iter().any(|stdout| path == *stdout) {
        return Ok((Outlet::stdout()?.0, Sink::Stdout));
    }
    let existing = match fs::metadata(path) {
        Err(error) if error.kind() != io::ErrorKind::NotFound => return Err(error),
        existing => existing.ok(),
    };
    if path.is_dir() || path.to_string_lossy().ends_with(std::path::is_separator) {
        return Err(io::Error::other("it is a folder"));
    }
    if let Some(existing) = existing {
        // A descriptor may lead to a regular file, but one that the shell holds open.
        let is_descriptor =
            ["/dev/stderr", "/dev/fd", "/proc/self/fd"].iter().any(|d| path.starts_with(d));
        let file = File::options().append(true).open(path)?;
        if is_descriptor || !existing.is_file() {
            return Ok((
                file,
                if path == "/dev/null" { Sink::Null } else { Sink::Stream(path.into()) },
            ));
        }
        if existing.permissions().readonly() {
            return Err(io::Error::other("it is read-only"));
        }
    }

    let path = resolve(path)?;
    if let Some(file) = nameless::create(folder(&path)) {
        return Ok((file, Sink::File { path, temporary: None }));
    }
    let (file, temporary) =
        temporary_names().make_in(folder(&path), |path| File::create_new(path))?.into_parts();
    Ok((file, Sink::File { path, temporary: Some(temporary) }))
}

/// The real path of a file that may not exist yet, nor the file that it links to.
fn resolve(path: &Path) -> io::Result<PathBuf> {
    // `open` has ruled out a loop of links.
    if let Ok(target) = fs::read_link(path) {
        return resolve(&folder(path).join(target));
    }
    let name = path.file_name().ok_or_else(|| io::Error::other("it is not a file's name"))?;
    let missing = |_| io::Error::other(format!("there is no folder {}", folder(path).display()));
    Ok(folder(path).canonicalize().map_err(missing)?.join(name))
}

fn folder(path: &Path) -> &Path {
    path.parent().filter(|parent| *parent != "").unwrap_or(Path::new("."))
}

fn temporary_names() -> tempfile::Builder<'static, 'static> {
    let mut builder = tempfile::Builder::new();
    builder.prefix(".gpuvm-");
    builder
}

/// Files that have no name until they are complete, so that even a killed run leaves none.
#[cfg(target_os = "linux")]
mod nameless {
    use std::os::fd::AsRawFd;

    use rustix::fs::{AtFlags, CWD, Mode, OFlags};

    use super::*;

    /// `None` where the file system has no such files.
    pub fn create(folder: &Path) -> Option<File> {
        let flags = OFlags::TMPFILE | OFlags::WRONLY | OFlags::CLOEXEC;
        let file = rustix::fs::open(folder, flags, Mode::from_raw_mode(0o666)).ok()?.into();
        descriptor(&file).exists().then_some(file)
    }

    pub fn name(file: &File, folder: &Path) -> io::Result<TempPath> {
        let link = |name: &Path| {
            Ok(rustix::fs::linkat(CWD, descriptor(file), CWD, name, AtFlags::SYMLINK_FOLLOW)?)
        };
        Ok(temporary_names().make_in(folder, link)?.into_temp_path())
    }

    fn descriptor(file: &File) -> PathBuf {
        format!("/proc/self/fd/{}", file.as_raw_fd()).into()
    }
}

#[cfg(not(target_os = "linux"))]
mod nameless {
    use super::*;

    pub fn create(_folder: &Path) -> Option<File> {
        None
    }

    pub fn name(_file: &File, _folder: &Path) -> io::Result<TempPath> {
        Err(io::ErrorKind::Unsupported.into())
    }
}

#[cfg(all(test, unix))]
mod tests {
    use std::io::Write;
    use std::os::unix::fs::{PermissionsExt, symlink};

    use super::*;

    fn write(path: &Path) -> Destination {
        let destination = Destination::open(path).unwrap();
        destination.outlet().unwrap().write_all(b"new").unwrap();
        destination
    }

    #[test]
    fn nothing_changes_until_the_commit() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("a.csv");
        fs::write(&path, "old").unwrap();
        drop(write(&path));
        assert_eq!(fs::read(&path).unwrap(), b"old");
        assert_eq!(fs::read_dir(&folder).unwrap().count(), 1);
    }

    #[test]
    fn links_and_permissions_are_kept() {
        let folder = tempfile::tempdir().unwrap();
        let [real, link] = ["real.csv", "link.csv"].map(|name| folder.path().join(name));
        symlink("real.csv", &link).unwrap();
        assert!(write(&real).is_same(&write(&link)));
        write(&link).close().unwrap().commit().unwrap();
        fs::set_permissions(&real, fs::Permissions::from_mode(0o640)).unwrap();
        write(&link).close().unwrap().commit().unwrap();

        assert!(link.is_symlink());
        assert_eq!(fs::read(&real).unwrap(), b"new");
        assert_eq!(fs::metadata(&real).unwrap().permissions().mode() & 0o777, 0o640);
        assert_eq!(fs::read_dir(&folder).unwrap().count(), 2);
    }

    #[test]
    fn hopeless_places_are_refused() {
        let folder = tempfile::tempdir().unwrap();
        let refusal =
            |name| Destination::open(&folder.path().join(name)).err().unwrap().to_string();
        assert!(refusal("absent/a.csv").contains("there is no folder"));
        assert!(refusal("").ends_with("it is a folder"));
        symlink("loop.csv", folder.path().join("loop.csv")).unwrap();
        assert!(refusal("loop.csv").starts_with("cannot write"));
    }
}
