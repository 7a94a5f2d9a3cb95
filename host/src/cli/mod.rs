//! The `gpuvm` command.

/// Runs the command on this process's arguments.
pub fn main() -> std::process::ExitCode {
    std::process::ExitCode::from(2)
}
