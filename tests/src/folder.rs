//! Files for a test, and the `gpuvm` command run among them.

use std::fs;
use std::path::PathBuf;
use std::process::{Command, Output};

use serde_json::Value;

use crate::ensure;
use crate::harness::{self, Outcome, same};

/// A scratch folder to run commands in.
pub struct Folder(tempfile::TempDir);

/// What a command printed.
pub struct Printed {
    pub stdout: String,
    pub stderr: String,
}

impl Folder {
    pub fn new() -> Outcome<Self> {
        Ok(Self(tempfile::tempdir()?))
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) -> Outcome {
        fs::create_dir_all(self.path(name).parent().ok_or("a file is in a folder")?)?;
        Ok(fs::write(self.path(name), contents)?)
    }

    pub fn read(&self, name: &str) -> Outcome<String> {
        Ok(fs::read_to_string(self.path(name))?)
    }

    /// Copies in a file of the public test data.
    pub fn borrow(&self, data: &str, name: &str) -> Outcome {
        self.write(name, fs::read(harness::data(data)?)?)
    }

    /// `line` is split at spaces, except within single quotes.
    pub fn command(&self, line: &str) -> Command {
        let mut command = harness::gpuvm();
        command.current_dir(self.0.path()).env_remove("GPUVM_TIER").env_remove("CLICOLOR_FORCE");
        for (index, part) in line.split('\'').enumerate() {
            if index % 2 == 1 {
                command.arg(part)
            } else {
                command.args(part.split_whitespace())
            };
        }
        command
    }

    /// The same, started by a shell that has first run `setup`.
    #[cfg(target_os = "linux")]
    pub fn command_after(&self, setup: &str, line: &str) -> Command {
        let mut command = harness::after_shell(setup, &self.command(line));
        command.current_dir(self.0.path());
        command
    }

    pub fn run(&self, line: &str, status: i32) -> Outcome<Printed> {
        Printed::of(self.command(line).output()?, line, status)
    }

    pub fn prints(&self, line: &str, expected: &str) -> Outcome {
        same(&*self.run(line, 0)?.stdout, expected)
    }

    pub fn json(&self, line: &str) -> Outcome<Value> {
        Ok(serde_json::from_str(&self.run(&format!("{line} --json"), 0)?.stdout)?)
    }

    /// The command must end with `status`, print nothing, and give a message that holds `cause`.
    pub fn fails(&self, line: &str, status: i32, cause: &str) -> Outcome {
        let Printed { stdout, stderr } = self.run(line, status)?;
        ensure!(stderr.contains(cause), "`{line}` does not say `{cause}`:\n{stderr}");
        ensure!(stdout.is_empty(), "`{line}` printed:\n{stdout}");
        Ok(())
    }
}

impl Printed {
    pub fn of(output: Output, line: &str, status: i32) -> Outcome<Self> {
        let (stdout, stderr) =
            (String::from_utf8(output.stdout)?, String::from_utf8(output.stderr)?);
        let found = output.status;
        ensure!(found.code() == Some(status), "`{line}` ended with {found}:\n{stdout}{stderr}");
        Ok(Self { stdout, stderr })
    }
}
