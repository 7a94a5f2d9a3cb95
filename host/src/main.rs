//! The `gpuvm` command.

fn main() -> std::process::ExitCode {
    gpuvm::cli::main()
}
