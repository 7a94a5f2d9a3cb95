//! Standard output, standard error, and progress.
//!
//! All the text that the command shows passes through here, and is made [`printable`]: names,
//! messages and printed lines may come from a stranger's script or table.

use std::ffi::OsString;
use std::fmt::Display;
use std::fs::File;
use std::io::{self, IsTerminal, Seek, SeekFrom, Write};
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use clap::builder::styling::AnsiColor;
use gpuvm_asm::diagnostic::printable;
use indicatif::{ProgressBar, ProgressDrawTarget, ProgressStyle};

use crate::sys::lock;
use crate::{Error, Result};

/// Whether there is work that must be finished even when nobody reads the output any more.
static MUST_FINISH: AtomicBool = AtomicBool::new(false);
static BAR: Mutex<Option<ProgressBar>> = Mutex::new(None);

/// From now on, output to a closed pipe is dropped and the command goes on.
pub fn finish_even_if_unread() {
    MUST_FINISH.store(true, Ordering::Relaxed);
}

/// A file, pipe or terminal to write data to. Only on a terminal is the data made printable. When a
/// pipe's reader leaves, the command ends quietly.
pub struct Outlet(pub File);

impl Outlet {
    pub fn stdout() -> io::Result<Self> {
        #[cfg(unix)]
        let handle = std::os::fd::AsFd::as_fd(&io::stdout()).try_clone_to_owned()?;
        #[cfg(windows)]
        let handle =
            std::os::windows::io::AsHandle::as_handle(&io::stdout()).try_clone_to_owned()?;
        Ok(Self(handle.into()))
    }
}

impl Write for Outlet {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let written = match self.0.is_terminal() {
            true => without_bar(|| Printable(&self.0).write(bytes)),
            false => self.0.write(bytes),
        };
        unless_closed(written, bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.0.flush()
    }
}

impl Seek for Outlet {
    fn seek(&mut self, position: SeekFrom) -> io::Result<u64> {
        self.0.seek(position)
    }
}

/// Makes the text that is written to it printable. Each write should hold whole characters.
pub struct Printable<W>(pub W);

impl<W: Write> Write for Printable<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.write_all(printable(&String::from_utf8_lossy(bytes)).as_bytes())?;
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.0.flush()
    }
}

/// Parses the command's arguments, or else shows clap's message and exits. That message quotes an
/// argument as it is, so it is made from printable ones.
pub fn parse_arguments<T: clap::Parser>(arguments: &[OsString]) -> T {
    T::try_parse_from(arguments).unwrap_or_else(|error| {
        let shown = arguments.iter().map(|it| printable(&it.to_string_lossy()).into_owned());
        T::try_parse_from(shown).err().unwrap_or(error).exit()
    })
}

fn unless_closed<T>(result: io::Result<T>, dropped: T) -> io::Result<T> {
    match result {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(error),
        Err(_) if MUST_FINISH.load(Ordering::Relaxed) => Ok(dropped),
        Err(_) => {
            lock(&BAR).iter().for_each(ProgressBar::finish_and_clear);
            std::process::exit(0)
        }
        written => written,
    }
}

/// Writes a line to standard output.
pub fn print(line: impl Display) -> Result<()> {
    let written = without_bar(|| writeln!(io::stdout(), "{}", printable(&line.to_string())));
    unless_closed(written, ()).map_err(|error| mistake!("cannot write to standard output: {error}"))
}

/// Writes a line to standard error.
pub fn note(line: impl Display) {
    note_styled(printable(&line.to_string()));
}

/// As [`note`], for a line whose only escape sequences are our own colours. They are left out where
/// they are not welcome.
fn note_styled(line: impl Display) {
    // There is nowhere left to report a failure.
    let _ = without_bar(|| writeln!(anstream::stderr(), "{line}"));
}

pub fn warn(message: impl Display) {
    diagnose(&format!("warning: {message}"));
}

pub fn report(error: &Error) {
    match error {
        Error::Compile(text) => diagnose(text),
        _ => diagnose(&format!("error: {error}")),
    }
}

/// Shows text in which lines that start with `error:` or `warning:` stand out.
pub fn diagnose(text: &str) {
    for line in printable(text).lines() {
        let (label, rest) = line.split_once(':').unwrap_or_default();
        let style = match label {
            "error" => AnsiColor::Red.on_default().bold(),
            "warning" => AnsiColor::Yellow.on_default().bold(),
            _ => {
                note(line);
                continue;
            }
        };
        note_styled(format_args!("{style}{label}:{style:#}{rest}"));
    }
}

fn without_bar<T>(write: impl FnOnce() -> T) -> T {
    let bar = lock(&BAR).clone();
    match bar {
        Some(bar) => bar.suspend(write),
        None => write(),
    }
}

/// Has the bar, if there is one, say what a run is waiting for.
pub fn tell(progress: &crate::Progress) {
    let remark = if progress.is_preparing { ": preparing the GPU" } else { "" };
    lock(&BAR).iter().filter(|bar| bar.prefix() != remark).for_each(|bar| bar.set_prefix(remark));
}

/// Shows work in progress while it lives, if the work lasts and standard error is a terminal.
/// Of nested ones, only the outermost shows.
pub struct Progress(Option<(ProgressBar, mpsc::Sender<()>)>);

impl Progress {
    /// A bar for `steps` steps, or a spinner if there is only one.
    pub fn start(activity: String, steps: u64) -> Self {
        const PATIENCE: Duration = Duration::from_millis(500);
        const TICK: Duration = Duration::from_millis(100);

        let mut current = lock(&BAR);
        if current.is_some() || !io::stderr().is_terminal() {
            return Self(None);
        }
        let template = match steps {
            0 | 1 => "{spinner} {msg}{prefix} ({elapsed})",
            _ => "{spinner} {msg}{prefix} {wide_bar} {percent}% ({eta} left)",
        };
        let style = ProgressStyle::with_template(template).expect("the template is valid");
        let bar = ProgressBar::with_draw_target(Some(steps), ProgressDrawTarget::hidden())
            .with_style(style)
            .with_message(printable(&activity).into_owned());
        *current = Some(bar.clone());

        let (alive, dropped) = mpsc::channel::<()>();
        let shown = bar.clone();
        std::thread::spawn(move || {
            let lasts = |time| dropped.recv_timeout(time) == Err(RecvTimeoutError::Timeout);
            if lasts(PATIENCE) {
                shown.set_draw_target(ProgressDrawTarget::stderr());
                while lasts(TICK) {
                    shown.tick();
                }
            }
        });
        Self(Some((bar, alive)))
    }

    pub fn reach(&self, step: u64) {
        if let Some((bar, _)) = &self.0 {
            bar.set_position(step);
        }
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        if let Some((shown, _)) = &self.0 {
            shown.finish_and_clear();
            *lock(&BAR) = None;
        }
    }
}
