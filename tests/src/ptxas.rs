//! NVIDIA's assembler must accept all the PTX that a driver is given. This needs no GPU.

use std::path::PathBuf;
use std::process::Command;

use gpuvm::{Options, Script};

use crate::harness::{Outcome, Stop, Suite, root, setting};
use crate::{ensure, generated, scripts};

/// The oldest GPUs that are supported.
const OLDEST: u32 = 75;
const GENERATED: u64 = 12;

pub fn register(suite: &mut Suite) {
    for architecture in [OLDEST, 90] {
        suite.add(format!("ptxas/interpreter for sm_{architecture}"), move || {
            assemble(architecture, || Ok(gpuvm::internal::interpreter_ptx(architecture)))
        });
    }
    // A folder that cannot be read is reported by the script tests.
    for source in scripts::in_folder("programs").unwrap_or_default() {
        suite.add(format!("ptxas/{}", source.name), move || {
            assemble(OLDEST, || Ok(source.load()?.ptx(&Options::default())))
        });
    }
    suite.add("ptxas/library functions", || {
        let script = root().join("tests/scripts/libraries/large.gs");
        assemble(OLDEST, || Ok(Script::load(script)?.ptx(&Options::default())))
    });
    for seed in 0..GENERATED {
        suite.add(format!("ptxas/generated/{seed}"), move || {
            assemble(OLDEST, || {
                let (source, mut options) = generated::sample(seed);
                options.fast_math = seed % 4 == 0;
                Ok(Script::compile("generated.gs", &source)?.ptx(&options))
            })
        });
    }
}

fn assemble(architecture: u32, modules: impl FnOnce() -> Outcome<Vec<String>>) -> Outcome {
    let ptxas: PathBuf =
        setting("GPUVM_PTXAS").ok_or_else(|| Stop::Skipped("GPUVM_PTXAS is not set".into()))?;
    let (modules, folder) = (modules()?, tempfile::tempdir()?);
    ensure!(!modules.is_empty(), "there is no PTX");
    for module in modules {
        std::fs::write(folder.path().join("module.ptx"), &module)?;
        let output = Command::new(std::path::absolute(&ptxas)?)
            .args([&format!("-arch=sm_{architecture}"), "-c", "module.ptx", "-o", "module.cubin"])
            .current_dir(&folder)
            .output()?;
        let log = String::from_utf8_lossy(&output.stderr);
        let quoted = |complaint: &str| {
            let number = complaint.split_once("line ").and_then(|(_, rest)| rest.split(';').next());
            let line =
                number.and_then(|number| module.lines().nth(number.parse::<usize>().ok()? - 1));
            format!("{complaint}\n{}\n", line.unwrap_or_default())
        };
        ensure!(output.status.success(), "{}", log.lines().take(5).map(quoted).collect::<String>());
    }
    Ok(())
}
