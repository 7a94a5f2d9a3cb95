//! A full disk, a kill in mid-write, and a driver or GPU that is too old.

use std::fs;
use std::os::unix::process::ExitStatusExt;
use std::process::Command;

use super::{Folder, Printed, cases, same};
use crate::ensure;
use crate::harness::{Outcome, Stop, Suite};

pub fn register(suite: &mut Suite) {
    cases!(suite: faults_of_a_full_disk_lose_nothing, faults_that_kill_a_write_lose_nothing, faults_of_age_name_the_versions);
}

/// Its results do not compress, so each format takes several blocks.
const NOISE: &str = "out small: i32[1]
    out a: u8[200, 200]
    parallel y in 0..200, x in 0..200 { a[y, x] = i32(u32(y * 200 + x) ** 3 * 2654435761 >> 24) }";

/// Runs each command that writes, on files that exist, after `setup`. `ended` checks each ending.
fn interrupt_writes(
    folder: &Folder,
    setup: &str,
    ended: impl Fn(std::process::Output, &str) -> Outcome,
) -> Outcome {
    folder.write("noise.gs", format!("{NOISE}\nprint(\"{}\")", " ".repeat(5_000)))?;
    folder.write("long.csv", format!("x\n{}", "1.25\n".repeat(3_000)))?;
    folder.write("small.csv", "old")?;
    let extensions = ["npy", "npz", "csv", "parquet", "png", "jpg", "gif"];
    let runs = extensions.map(|it| ("run noise.gs -o small=small.csv -o a=", format!("a.{it}")));
    let animations = ["png", "gif"]
        .map(|it| ("run noise.gs --frames 3 -o small=small.csv -o a=", format!("a.{it}")));
    let others = [("asm noise.gs -o ", "a.gvm".into()), ("eval x -i long.csv -o ", "b.csv".into())];
    for (start, file) in runs.into_iter().chain(animations).chain(others) {
        folder.write(&file, "old")?;
        let count = fs::read_dir(folder.path(""))?.count();
        let mut command = folder.command_after(setup, &format!("{start}{file}"));
        ended(command.env("GPUVM_TIER", "cpu").output()?, &file)?;
        same([&*folder.read(&file)?, &*folder.read("small.csv")?], ["old"; 2])?;
        same(fs::read_dir(folder.path(""))?.count(), count)?;
    }
    Ok(())
}

/// With its signal ignored, a limit on the size of files fails a write as a full disk does.
fn faults_of_a_full_disk_lose_nothing(folder: &Folder) -> Outcome {
    interrupt_writes(folder, "trap '' XFSZ; ulimit -f 4", |output, file| {
        let stderr = Printed::of(output, file, 2)?.stderr;
        ensure!(stderr.contains(&format!("error: cannot write {file}: ")), "it said:\n{stderr}");
        Ok(())
    })?;
    folder.fails("run double.gs -i x.csv -o y=/dev/full -o total=t.csv", 2, "No space left")?;
    ensure!(!folder.path("t.csv").exists(), "one output was written without the other");
    let full = fs::File::options().write(true).open("/dev/full")?;
    let output = folder.command("run double.gs -i x.csv --json").stdout(full).output()?;
    let stderr = Printed::of(output, "--json", 2)?.stderr;
    ensure!(stderr.contains("cannot write standard output"), "it said:\n{stderr}");
    Ok(())
}

/// Otherwise the signal kills the command in the middle of the write.
fn faults_that_kill_a_write_lose_nothing(folder: &Folder) -> Outcome {
    interrupt_writes(folder, "ulimit -c 0; ulimit -f 4", |output, _| {
        same(output.status.signal(), Some(libc::SIGXFSZ))
    })
}

/// A driver that has only the calls that tell its age and its GPU's, as an old one lacks others.
const OLD_DRIVER: &str = r#"
    #include <string.h>
    int cuDriverGetVersion(int *version) { *version = VERSION; return 0; }
    int cuInit(unsigned flags) { return 0; }
    int cuDeviceGetCount(int *count) { *count = 1; return 0; }
    int cuDeviceGet(int *device, int number) { *device = number; return 0; }
    int cuDeviceGetName(char *name, int room, int device) { strcpy(name, "Tesla V100"); return 0; }
    int cuDeviceTotalMem_v2(size_t *bytes, int device) { *bytes = 1 << 30; return 0; }
    int cuDeviceGetAttribute(int *value, int attribute, int device) {
        enum { COMPUTE_CAPABILITY_MAJOR = 75 };
        *value = attribute == COMPUTE_CAPABILITY_MAJOR ? 7 : 0;
        return 0;
    }"#;

fn faults_of_age_name_the_versions(folder: &Folder) -> Outcome {
    folder.write("driver.c", OLD_DRIVER)?;
    for (version, cause) in [
        (11080, "the NVIDIA driver supports CUDA 11.8, but 12.0 or later is needed"),
        (12040, "the Tesla V100 is an sm_70 card, but sm_75 or later is needed"),
    ] {
        let mut compiler = Command::new("cc");
        compiler.current_dir(folder.path("")).arg(format!("-DVERSION={version}"));
        let built = compiler.args(["-shared", "-fPIC", "driver.c", "-o", "libcuda.so"]).status();
        ensure!(
            built.map_err(|_| Stop::Skipped("there is no `cc`".into()))?.success(),
            "cc failed"
        );
        fs::copy(folder.path("libcuda.so"), folder.path("libcuda.so.1"))?;
        let run = |line: &str, status| {
            let output = folder.command(line).env("LD_LIBRARY_PATH", folder.path("")).output()?;
            Printed::of(output, line, status).map(|it| it.stdout + &it.stderr)
        };
        same(run("run double.gs -i x.csv --tier jit", 2)?.contains(cause), true)?;
        same(run("info", 0)?.contains(cause), true)?;
        same(run("run double.gs -i x.csv", 0)?.contains("total = 3.5"), true)?;
    }
    Ok(())
}
