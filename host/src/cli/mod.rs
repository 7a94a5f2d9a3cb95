//! The `gpuvm` command.
//!
//! A run goes in this order, so that mistakes show early and cost nothing: load the script, open
//! the outputs (`deliver`), read the inputs (`bind`), run, write every output, and only then
//! put the outputs in place.

/// An [`Error::Input`] with a formatted message.
macro_rules! mistake {
    ($($message:tt)*) => { $crate::Error::Input(format!($($message)*)) };
}

mod args;
mod batch;
mod bind;
mod cache;
mod compare;
mod deliver;
mod destination;
mod eval;
mod frames;
mod functions;
mod input;
mod inspect;
mod interrupt;
mod names;
mod overwrite;
mod param;
mod run;
mod script;
mod terminal;
mod watch;

use std::ffi::OsString;
use std::process::ExitCode;

use gpuvm_files::report::{REPORTER, Reporter};

use crate::{Error, Result};
use args::Command;

/// The exit status of a trap, a time-out or a mismatch.
const FAILED: u8 = 1;
/// The exit status of a bad script, input or call. `clap` uses it too.
const REFUSED: u8 = 2;

/// Runs the command on this process's arguments.
pub fn main() -> ExitCode {
    if let Ok(program) = std::env::current_exe() {
        crate::device::set_command(vec![program.into()]);
    }
    main_with(std::env::args_os().collect()).into()
}

/// Runs the command on `arguments`, whose first is its own name, and gives the exit status.
pub fn main_with(arguments: Vec<OsString>) -> u8 {
    gpuvm_files::silence_decoder_panics();
    let progress = |activity, steps| -> Box<dyn Fn(u64)> {
        let progress = terminal::Progress::start(activity, steps);
        Box::new(move |step| progress.reach(step))
    };
    REPORTER.get_or_init(|| Reporter { note: terminal::note, progress });
    let status = execute(terminal::parse_arguments(&arguments)).unwrap_or_else(|error| {
        terminal::report(&error);
        exit_status(&error)
    });
    interrupt::pass_on();
    crate::sys::background::exit_if_busy(status);
    status
}

fn exit_status(error: &Error) -> u8 {
    if matches!(error, Error::Trap(_) | Error::Timeout(_)) { FAILED } else { REFUSED }
}

/// Gives the exit status.
fn execute(command: Command) -> Result<u8> {
    gpuvm_files::budget::set_budget(command.memory_budget());
    match command {
        Command::Run { scripts, data, functions, job, animation } => {
            match (&scripts[..], animation.timing()) {
                ([script], None) => run::run(script, &data, &functions, &job)?,
                ([script], Some(timing)) => {
                    frames::render(script, &data, &functions, &job, timing)?
                }
                (scripts, None) => return batch::run(scripts, &data, &functions, &job),
                (_, Some(_)) => return Err(mistake!("--frames takes one script")),
            }
        }
        Command::Watch { script, data, functions, job } => {
            watch::watch(&script, &data, &functions, &job)?;
        }
        Command::Eval { formula, dialect, integers, data, job } => {
            eval::eval(&formula, dialect, integers, &data, &job)?
        }
        Command::Compare { script, data, functions, limits } => {
            if !compare::compare(&script, &data, &functions, &limits)? {
                return Ok(FAILED);
            }
        }
        Command::Asm { script, output } => inspect::asm(&script, output)?,
        Command::Disasm { script } => inspect::disasm(&script)?,
        Command::Check { script } => inspect::check(&script)?,
        Command::Ptx { script, limits } => inspect::ptx(&script, &limits)?,
        Command::Info => inspect::info()?,
        Command::Cache { warm: true, device, .. } => cache::warm(device)?,
        Command::Cache { clear, action, .. } => cache::cache(clear || action.is_some())?,
        Command::Completions { shell } => inspect::completions(shell)?,
    }
    Ok(0)
}
