//! The commands that run nothing.

use std::io::Write;
use std::path::{Path, PathBuf};

use clap::CommandFactory;

use super::args::{Command, Limits};
use super::destination::Destination;
use super::names::counted;
use super::overwrite::ReadFiles;
use super::script;
use super::terminal::{self, print};
use crate::{Result, Tier, internal};

pub fn check(path: &Path) -> Result<()> {
    match script::load(path)?.warnings().len() {
        0 => print(format_args!("{}: ok", path.display())),
        count => print(format_args!("{}: ok, with {}", path.display(), counted(count, "warning"))),
    }
}

pub fn asm(path: &Path, output: Option<PathBuf>) -> Result<()> {
    if path == "-" && output.is_none() {
        return Err(mistake!("standard input has no name to go by: add -o FILE.gvm"));
    }
    let mut read = ReadFiles::default();
    let bytes = script::load_noting(path, &mut read)?.to_bytes();
    let output = output.unwrap_or_else(|| path.with_extension("gvm"));
    let destination = Destination::open(&output)?;
    if !destination.is_stream() && gpuvm_files::extension(&output) != "gvm" {
        return Err(destination.error("the name of a bytecode file ends in .gvm"));
    }
    read.check(&destination)?;
    destination.outlet()?.write_all(&bytes).map_err(|error| destination.error(error))?;
    destination.close()?.commit()
}

pub fn disasm(path: &Path) -> Result<()> {
    print(script::load(path)?.disassemble().trim_end())
}

pub fn ptx(path: &Path, limits: &Limits) -> Result<()> {
    let modules = script::load(path)?.ptx(&limits.options(Tier::Jit));
    if modules.is_empty() {
        terminal::warn(format_args!("{} has no stage, and so no PTX", path.display()));
    }
    modules.iter().try_for_each(print)
}

pub fn info() -> Result<()> {
    let (instructions, threads) = internal::cpu();
    print(format_args!("gpuvm {}", env!("CARGO_PKG_VERSION")))?;
    print(format_args!("cpu:    {instructions}, {}", counted(threads, "thread")))?;
    let gpus: Vec<_> = (0..).map_while(|device| internal::device_info(device).ok()).collect();
    for (device, gpu) in gpus.iter().enumerate() {
        print(format_args!(
            "gpu {device}:  {}, sm_{}, {} multiprocessors, {:.1} GiB, driver for CUDA {}.{}",
            gpu.name,
            gpu.architecture,
            gpu.multiprocessors,
            gpu.memory_bytes as f64 / f64::from(1 << 30),
            gpu.driver_version / 1000,
            gpu.driver_version % 1000 / 10,
        ))?;
    }
    match internal::device_info(0) {
        Ok(_) => print("tiers:  cpu, interp, jit"),
        Err(why) => print(format_args!("gpu:    none ({why})\ntiers:  cpu")),
    }
}

pub fn completions(shell: clap_complete::Shell) -> Result<()> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Command::command(), "gpuvm", &mut script);
    print(String::from_utf8_lossy(&script).trim_end())
}
