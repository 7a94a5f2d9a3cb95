//! A GPU that fails gives an error or the right answer, and the next run works.

use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use gpuvm::internal::{install_driver, wait_for_background};
use gpuvm::{Array, Error, Inputs, Options, Script, Tier};

use super::{run, still_works};
use crate::emulator::Emulator;
use crate::ensure;
use crate::harness::{Outcome, Suite};
use crate::target::Target;

pub fn register(suite: &mut Suite) {
    for tier in [Tier::Interp, Tier::Jit, Tier::Auto] {
        let name = format!("[emulated {tier}] safety/each call of the driver fails in turn");
        suite.add(name, move || each_call_fails(tier));
    }
    suite.add_on(Target::ALL, "safety/an array too large for any memory", too_large);
}

/// It has an input and a result with memory of their own, an inline one, a fold and two stages.
const SCRIPT: &str = "in x: u8[n]
    out y: u8[n]
    out sum: i32
    parallel i in 0..9 { y[i] = x[i] + i }
    parallel i in 0..9 { sum += y[i] }";

fn each_call_fails(tier: Tier) -> Outcome {
    let x = Array::new(&[300_000], &vec![1u8; 300_000])?;
    let inputs = Inputs::new().with("x", &x);
    let right = Script::compile("faults.gs", SCRIPT)?.run(&inputs, &Target::CPU.options()?)?;
    let right = right.into_arrays();
    ensure!(right[1].1 == Array::scalar(45), "the CPU gave {right:?}");
    for call in 1.. {
        let (emulator, mut options) = (Emulator::new(75), Options::default());
        let counts = emulator.counts();
        (options.tier, options.device) = (tier, install_driver(Box::new(emulator)));
        let script = Script::compile("faults.gs", SCRIPT)?;
        // After a run that seems this slow, `auto` waits for the GPU.
        let mut on_cpu = options.clone();
        (on_cpu.tier, on_cpu.tuning.stage_time) = (Tier::Cpu, Some(Duration::from_secs(10)));
        script.run(&inputs, &on_cpu)?;

        counts.calls_until_fault.store(call, SeqCst);
        let result = script.run(&inputs, &options).map(|outputs| outputs.into_arrays());
        wait_for_background();
        if counts.calls_until_fault.swap(0, SeqCst) > 0 {
            ensure!(call > 5 && result == Ok(right), "with {call} calls, it gave {result:?}");
            break;
        }
        match result {
            Ok(arrays) => ensure!(arrays == right, "a fault in call {call} gave wrong results"),
            Err(Error::Device(why)) if why.contains("injected") => {}
            Err(error) => return Err(format!("a fault in call {call} gave {error:?}").into()),
        }
        let next = script.run(&inputs, &options).map(|outputs| outputs.into_arrays());
        ensure!(next.as_ref() == Ok(&right), "after a fault in call {call}, a run gave {next:?}");
        let live = counts.live.load(SeqCst);
        ensure!(
            live <= 2,
            "a fault in call {call} left {live} allocations; a staging buffer has two"
        );
    }
    Ok(())
}

fn too_large(target: Target) -> Outcome {
    let options = target.options()?;
    let source =
        "var a: u8[1 << 30, 1 << 16]; out y: i32[2]; parallel i in 0..2 { y[i] = a[i, i] }";
    let error = run(source, &options).err();
    let is_clear = matches!(&error, Some(Error::Device(why)) if why.starts_with("out of") && why.contains("memory"));
    ensure!(is_clear, "64 TiB ended with {error:?}");
    still_works(&options)
}
