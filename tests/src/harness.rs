//! Collects and runs tests, and finds the files that they need.

use std::fmt::{Debug, Display};
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};
use std::str::FromStr;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, RwLock, mpsc};
use std::time::Duration;
use std::{env, thread};

use libtest_mimic::{Arguments, Completion, Trial};

use crate::target::Target;

/// With this variable set, the test binary is the `gpuvm` command.
pub const AS_COMMAND: &str = "GPUVM_TEST_AS_COMMAND";
/// With this set too, the command has an emulated GPU.
pub const EMULATED_GPU: &str = "GPUVM_TEST_EMULATED_GPU";

/// One fault can fail thousands of tests, so only so many get more than their first line.
const FULL_REPORTS: usize = 40;

pub type Outcome<T = ()> = Result<T, Stop>;

/// Why a test did not pass. Any error or text converts to a failure, and a panic is one too.
#[derive(Clone, Debug)]
pub enum Stop {
    Skipped(String),
    Failed(String),
}

impl<E: Display> From<E> for Stop {
    fn from(error: E) -> Self {
        Self::Failed(error.to_string())
    }
}

/// Fails the test, with a formatted message, unless the condition holds.
#[macro_export]
macro_rules! ensure {
    ($condition:expr, $($message:tt)+) => {
        if !$condition {
            return Err(format!($($message)+).into());
        }
    };
}

pub fn same<T: PartialEq + Debug>(found: T, expected: T) -> Outcome {
    ensure!(found == expected, "expected {expected:?}\n   found {found:?}");
    Ok(())
}

#[derive(Default)]
pub struct Suite(Vec<Trial>);

impl Suite {
    /// Adds a test that needs no particular target.
    pub fn add(&mut self, name: impl Display, test: impl FnOnce() -> Outcome + Send + 'static) {
        self.push(name.to_string(), false, test);
    }

    /// Adds a test beside which no other runs.
    pub fn add_alone(&mut self, name: String, test: impl FnOnce() -> Outcome + Send + 'static) {
        self.push(name, true, test);
    }

    fn push(
        &mut self,
        name: String,
        is_alone: bool,
        test: impl FnOnce() -> Outcome + Send + 'static,
    ) {
        static MACHINE: RwLock<()> = RwLock::new(());
        self.0.push(Trial::ignorable_test(name.clone(), move || {
            let _held = (is_alone.then(|| MACHINE.write()), (!is_alone).then(|| MACHINE.read()));
            match with_watchdog(&name, test) {
                Ok(()) => Ok(Completion::Completed),
                Err(Stop::Skipped(why)) => Ok(Completion::ignored_with(why)),
                Err(Stop::Failed(message)) => Err(report(&name, &message).into()),
            }
        }));
    }

    /// Adds a test for each of `targets`, named `[target] name`.
    pub fn add_on(
        &mut self,
        targets: &[Target],
        name: impl Display,
        test: impl Fn(Target) -> Outcome + Send + Sync + 'static,
    ) {
        let test = Arc::new(test);
        for &target in targets {
            let test = Arc::clone(&test);
            self.add(format!("[{target}] {name}"), move || {
                target.options().and_then(|_| test(target))
            });
        }
    }

    pub fn run(self) -> ExitCode {
        libtest_mimic::run(&Arguments::from_args(), self.0).exit_code()
    }
}

/// Shows a failure at once, so that a later crash cannot lose it, and gives its first line.
fn report<'a>(name: &str, message: &'a str) -> &'a str {
    static REPORTS: AtomicUsize = AtomicUsize::new(0);
    if REPORTS.fetch_add(1, Ordering::Relaxed) < FULL_REPORTS {
        eprintln!("\nFAILED {name}\n{message}\n");
    }
    message.lines().next().unwrap_or_default()
}

/// Runs `test`. If it hangs, names it and ends the process, as nothing else can stop a thread.
fn with_watchdog(name: &str, test: impl FnOnce() -> Outcome) -> Outcome {
    let patience = Duration::from_secs(setting("GPUVM_TEST_PATIENCE").unwrap_or(300));
    let (running, finished) = mpsc::channel::<()>();
    let name = name.to_owned();
    thread::spawn(move || {
        if finished.recv_timeout(patience) == Err(mpsc::RecvTimeoutError::Timeout) {
            eprintln!("\nFAILED {name}\nstill running after {patience:?}");
            std::process::exit(101);
        }
    });
    let outcome = test();
    drop(running);
    outcome
}

/// The value of an environment variable, unless it is unset or empty.
pub fn setting<T: FromStr>(name: &str) -> Option<T> {
    let text = env::var(name).ok().filter(|text| !text.is_empty())?;
    Some(text.parse().unwrap_or_else(|_| panic!("{name} cannot be `{text}`")))
}

/// Whether an environment variable is set to a number other than 0.
pub fn flag(name: &str) -> bool {
    setting::<u32>(name).is_some_and(|value| value != 0)
}

/// The root of the repository, or of a packed suite.
pub fn root() -> PathBuf {
    setting("GPUVM_TEST_ROOT").unwrap_or_else(|| Path::new(env!("CARGO_MANIFEST_DIR")).join(".."))
}

/// A file of the public test data. Without that data, the test is skipped.
pub fn data(name: &str) -> Outcome<PathBuf> {
    let folder: PathBuf = setting("GPUVM_TEST_DATA")
        .ok_or_else(|| Stop::Skipped("GPUVM_TEST_DATA is not set".into()))?;
    let path = folder.join(name);
    ensure!(path.exists(), "{} is missing", path.display());
    Ok(path)
}

/// The `gpuvm` command, ready for its arguments.
pub fn gpuvm() -> Command {
    let mut command = Command::new(env::current_exe().expect("the test binary has a path"));
    command.env(AS_COMMAND, "1");
    command
}

/// `command`, started by a shell that has first run `setup`, such as `ulimit`.
#[cfg(unix)]
pub fn after_shell(setup: &str, command: &Command) -> Command {
    let mut shell = Command::new("sh");
    shell.args(["-ec", &format!("{setup}; exec \"$@\""), "sh"]).arg(command.get_program());
    shell
        .args(command.get_args())
        .envs(command.get_envs().filter_map(|(key, to)| Some((key, to?))));
    shell
}
