//! A GPU that drives a display: its system ends long kernels, and its driver holds launches back.

use std::time::Duration;

use gpuvm::internal::install_driver;
use gpuvm::{Array, Error, Inputs, Options, Script, Tier, run_batch};

use super::Emulator;
use crate::ensure;
use crate::harness::{Outcome, Suite};
use crate::target::Target;

const TOO_LONG: &str = "the stage on line 2 has items that run for over 400ms";
const ENDLESS: &str = "out y: u32[40]
    parallel i in 0..40 { var a = u32(i == 7); while a != 0 { a += 2 }; y[i] = a }";
const SOUND: &str = "param turns: i32; param n: i32; out y: i32[n]; out sum: f32
    for pass in 0..3 {
        parallel i in 0..n { var k = 0; while k < turns { k += 1; y[i] += k }; sum += sqrt(f32(i)) }
    }";

pub fn register(suite: &mut Suite) {
    for tier in [Tier::Interp, Tier::Jit] {
        suite.add(format!("desktop/an endless item on emulated {tier}"), move || endless(tier));
    }
    suite.add("desktop/a stage is sliced until it is known to be short", sliced);
    suite.add("desktop/auto takes long items to the cpu", long_items);
}

/// A kernel that is not stopped fails by the emulator's limit on steps.
fn desktop(tier: Tier, tamper: fn(&str) -> String) -> Options {
    let (mut emulator, mut options) = (Emulator::new(75), Options::default());
    emulator.info.kernel_timeout = Some(Duration::from_millis(800));
    (emulator.info.batches_launches, emulator.tamper) = (true, tamper);
    (options.tier, options.device) = (tier, install_driver(Box::new(emulator)));
    options
}

fn sound() -> gpuvm::Result<Script> {
    Script::compile("sound.gs", SOUND)
}

fn endless(tier: Tier) -> Outcome {
    let (options, none) = (desktop(tier, str::to_owned), Inputs::new());
    let (endless, sound) = (Script::compile("endless.gs", ENDLESS)?, sound()?);
    let (n, turns) = (Array::scalar(9), Array::scalar(2));
    let inputs = Inputs::new().with("n", &n).with("turns", &turns);
    let expected = sound.run(&inputs, &Target::CPU.options()?)?.into_arrays();

    let mut all = run_batch(&[(&sound, &inputs), (&endless, &none), (&sound, &inputs)], &options);
    for error in [all.remove(1).err(), endless.run(&none, &options).err()] {
        let is_clear = matches!(&error, Some(Error::Device(why)) if why.starts_with(TOO_LONG));
        ensure!(is_clear, "it ended with {error:?}");
    }
    for outputs in all {
        ensure!(outputs?.into_arrays() == expected, "its neighbour has other results");
    }
    let mut options = options;
    options.timeout = Some(Duration::from_millis(50));
    let error = endless.run(&none, &options).err();
    ensure!(matches!(error, Some(Error::Timeout(_))), "with a time-out, it ended with {error:?}");
    Ok(())
}

fn sliced() -> Outcome {
    let (mut options, script) = (desktop(Tier::Jit, str::to_owned), sound()?);
    options.tuning.stage_time = Some(Duration::from_millis(1));
    let (n, turns) = (Array::scalar(7000), Array::scalar(2));
    let inputs = Inputs::new().with("n", &n).with("turns", &turns);
    let outputs = script.run(&inputs, &options)?;
    let (stats, runs) = (outputs.stats(), outputs.stats().stages[0].tiers[0]);
    ensure!(runs.runs == 3 && runs.launches > 4 && stats.graph_launches > 0, "{stats}");
    let expected = script.run(&inputs, &Target::CPU.options()?)?;
    ensure!(outputs.into_arrays() == expected.into_arrays(), "the CPU has other results");
    Ok(())
}

/// The kernel is changed so that it alone never ends.
fn long_items() -> Outcome {
    let mut options = desktop(Tier::Jit, |ptx| ptx.replace("0xD432", "0xD431"));
    let source = "param step: u32; inout y: u32[n]
        parallel i in 0..n { y[i] += 1; if i == 300 { var a: u32 = 0; while a != 0xD432 { a += step }; y[i] += a } }";
    let (script, y) = (Script::compile("long.gs", source)?, Array::new(&[600], &[3u32; 600])?);
    let (one, two) = (Array::scalar(0xD431u32), Array::scalar(2u32));
    script.run(&Inputs::new().with("y", &y).with("step", &one), &options)?;

    options.tier = Tier::Auto;
    let inputs = Inputs::new().with("y", &y).with("step", &two);
    let outputs = script.run(&inputs.clone().leave_on_device("y"), &options)?;
    let stats = outputs.stats().to_string();
    ensure!(stats.contains(&format!("runs on cpu: {TOO_LONG}")), "{stats}");
    let found = outputs.get_on_device("y").ok_or("no result")?.download()?;
    ensure!(Some(&found) == script.run(&inputs, &Target::CPU.options()?)?.get("y"), "{found:?}");
    Ok(())
}
