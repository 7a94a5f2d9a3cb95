//! Fills the cache with the [built-in kernels](super::builtin) from another process.
//!
//! The interpreters take seconds to compile, and the driver can neither cancel that nor shut down
//! under it. A short process would have to hang at exit, or never leave them in the cache. So it
//! starts `gpuvm cache --warm`, which may outlive it.

use std::ffi::OsString;
use std::process::{Command, Stdio};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use super::Gpu;
use super::builtin::interpreter_source;
use super::cache::KernelSource;
use crate::sys::background;

const POLL_INTERVAL: Duration = Duration::from_millis(20);

static COMMAND: OnceLock<Vec<OsString>> = OnceLock::new();

/// Says how this process can start the `gpuvm` command: a program, and its first arguments.
pub fn set_command(command: Vec<OsString>) {
    let _ = COMMAND.set(command);
}

/// What a process has done about a GPU's cache.
#[derive(Default)]
pub struct Warming {
    has_looked: AtomicBool,
    has_started: AtomicBool,
}

impl Gpu {
    /// For the end of a run, which may be the process's last. `device` is this GPU's number.
    pub fn warm_if_cold(&self, device: usize) {
        let is_cached = |is_wide| self.cache.holds(&interpreter_source(is_wide));
        if !(self.warming.has_looked.swap(true, Relaxed) || is_cached(false) && is_cached(true)) {
            self.warm_elsewhere(device);
        }
    }

    /// Whether another process is filling the cache. The first call starts one, if there is none.
    fn warm_elsewhere(&self, device: usize) -> bool {
        // On a GPU that takes one process at a time, it would keep the user's next one out.
        let command = COMMAND.get().filter(|_| !self.info().is_exclusive);
        let Some((command, folder)) = command.zip(self.cache.folder()) else { return false };
        let lock = match folder.try_lock() {
            Ok(Some(lock)) => lock,
            held => return held.is_ok(),
        };
        if self.warming.has_started.swap(true, Relaxed) {
            return false;
        }
        let mut child = Command::new(&command[0]);
        child.args(&command[1..]).args(["cache", "--warm", "--device", &device.to_string()]);
        // As its standard input, the lock is the child's until that ends.
        child.stdin(lock).stdout(Stdio::null()).stderr(Stdio::null());
        child.env("GPUVM_CACHE_DIR", &folder.path);
        #[cfg(unix)]
        std::os::unix::process::CommandExt::process_group(&mut child, 0);
        let Ok(mut child) = child.spawn() else { return false };
        let _ = std::thread::Builder::new().spawn(move || child.wait());
        true
    }

    /// For a background task: waits while another process is compiling `source`, and says whether
    /// the cache has it then.
    pub fn await_warming(&self, device: usize, source: &KernelSource) -> bool {
        while !self.cache.holds(source)
            && background::check_wanted().is_ok()
            && self.warm_elsewhere(device)
        {
            std::thread::sleep(POLL_INTERVAL);
        }
        self.cache.holds(source)
    }
}
