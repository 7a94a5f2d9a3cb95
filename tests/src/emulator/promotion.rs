//! What `auto` chooses, with its real costs, on an emulated GPU of each test's own.
//!
//! `Tuning::stage_time` supplies the clock, so nothing depends on the speed of the machine. Results
//! are left on the GPU, which makes even a small stage run there.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::thread;
use std::time::Duration;

use gpuvm::internal::{CacheSettings, install_cached_driver, wait_for_background};
use gpuvm::{Array, Inputs, Options, Outputs, Role, Script, Stats, Tier, run_batch};

use super::driver::{Counts, Emulator};
use crate::ensure;
use crate::harness::{Outcome, Suite};

pub fn register(suite: &mut Suite) {
    macro_rules! cases {
        ($($case:ident),* $(,)?) => {$(
            suite.add(concat!("promotion/", stringify!($case)), $case);
        )*};
    }
    cases!(
        a_changing_population_is_never_compiled,
        a_stable_table_is_promoted,
        a_stage_without_externs_keeps_its_kernel,
        a_hot_script_leaves_the_shared_launch,
        a_failed_compile_leaves_the_script_interpreted,
        a_blocked_compile_stalls_no_run,
        a_cached_kernel_is_taken_early,
        a_stage_without_room_runs_on_the_cpu,
        no_first_call_waits_for_a_cold_interpreter,
        a_wide_stage_is_promoted_between_slices,
        a_narrow_stage_is_abandoned_for_its_kernel,
        a_refused_launch_runs_on_the_cpu,
        private_arrays_take_what_their_threads_need,
        a_named_tier_tries_again_after_a_failure,
    );
}

const SUM: &str = "out sum: f32\nparallel i in 0..40 { sum += sqrt(f32(i)) }";
const FITNESS: &str = "extern fn model[m](x: f32) -> f32
    out x: f32[40]
    out loss: f32[m]
    parallel i in 0..40 { x[i] = i / 7 }
    parallel k in 0..m, i in 0..40 { loss[k] += model[k](x[i]) ** 2 }";

/// So long for each run that compiling repays after the first.
const SLOW: Duration = Duration::from_secs(10);

struct Gpu {
    options: Options,
    counts: Arc<Counts>,
}

impl Gpu {
    /// With the interpreter and `fold` loaded.
    fn warm(emulator: Emulator, stage_time: Duration) -> Outcome<Self> {
        Self::cold(emulator, stage_time, &CacheSettings::default()).warmed()
    }

    fn cold(emulator: Emulator, stage_time: Duration, cache: &CacheSettings) -> Self {
        let (counts, mut options) = (emulator.counts(), Options::default());
        options.device = install_cached_driver(Box::new(emulator), cache);
        options.tuning.stage_time = Some(stage_time);
        Self { options, counts }
    }

    fn warmed(self) -> Outcome<Self> {
        Script::compile("warm.gs", SUM)?.run(&Inputs::new(), &self.on(Tier::Interp))?;
        Ok(self)
    }

    fn on(&self, tier: Tier) -> Options {
        let mut options = self.options.clone();
        options.tier = tier;
        options
    }

    /// Runs under `auto`, and checks the bits against the CPU's.
    fn run_at_once(&self, script: &Script, inputs: &Inputs) -> Outcome<Stats> {
        let declarations = script.declarations();
        let results = declarations.iter().filter(|it| it.role == Role::Out);
        let resident = results.fold(inputs.clone(), |all, it| all.leave_on_device(&it.name));
        let outputs = script.run(&resident, &self.options)?;
        check(script, inputs, &outputs)?;
        Ok(outputs.stats().clone())
    }

    /// Then lets any compile finish.
    fn run(&self, script: &Script, inputs: &Inputs) -> Outcome<Stats> {
        self.run_at_once(script, inputs).inspect(|_| wait_for_background())
    }

    /// The tier of the last stage, in each of `runs` runs.
    fn climb(&self, script: &Script, inputs: &Inputs, runs: usize) -> Outcome<Vec<Tier>> {
        (0..runs).map(|_| Ok(tiers(&self.run(script, inputs)?).pop().ok_or("no stage")?)).collect()
    }

    fn compiles(&self) -> u64 {
        self.counts.compiles.load(SeqCst)
    }
}

/// The CPU's run names another device, so it has a plan of its own and adds nothing to the history.
fn check(script: &Script, inputs: &Inputs, outputs: &Outputs) -> Outcome {
    let mut options = Options::default();
    options.tier = Tier::Cpu;
    for (name, expected) in script.run(inputs, &options)?.iter() {
        let fetched = outputs.get_on_device(name).map(|it| it.download()).transpose()?;
        ensure!(
            fetched.as_ref().or(outputs.get(name)) == Some(expected),
            "the CPU gives another {name}"
        );
    }
    Ok(())
}

/// The tier that each stage ended on.
fn tiers(stats: &Stats) -> Vec<Tier> {
    stats.stages.iter().filter_map(|stage| Some(stage.tiers.last()?.tier)).collect()
}

fn is_stage(ptx: &str) -> bool {
    ptx.contains(".entry stage")
}

fn population(generation: usize) -> [String; 2] {
    [format!("x * {generation}.5"), format!("sqrt(x) - {generation}")]
}

fn no_first_call_waits_for_a_cold_interpreter() -> Outcome {
    let gpu = Gpu::cold(Emulator::new(75), Duration::ZERO, &CacheSettings::default());
    let script = Script::compile("fit.gs", FITNESS)?;
    let bodies = script.bodies("model", &population(1))?;
    let stats = gpu.run_at_once(&script, &Inputs::new().with_bodies("model", &bodies))?;
    ensure!(tiers(&stats) == [Tier::Cpu; 2], "{stats}");
    Ok(())
}

fn a_wide_stage_is_promoted_between_slices() -> Outcome {
    let source = r#"param n: i32; out sum: f32
        parallel i in 0..n { var x = f32(i); while x > 40000 { x /= 3 }; sum += x; if i % 256 == 0 { print("") } }"#;
    let n = Array::scalar(45_000 + 2304 * gpuvm::internal::cpu().1 as i32);
    let (inputs, mut expected) = (Inputs::new().with("n", &n), Options::default());
    expected.tier = Tier::Cpu;
    expected.print = Some(Arc::new(|_| ()));
    let expected = Script::compile("wide.gs", source)?.run(&inputs, &expected)?.into_arrays();

    let cold = || Gpu::cold(Emulator::new(75), Duration::from_secs(1), &CacheSettings::default());
    for (mut gpu, first) in [(cold(), Tier::Cpu), (cold().warmed()?, Tier::Interp)] {
        // What has been started in the background is ready after the slice's lines.
        gpu.options.print = Some(Arc::new(|_| wait_for_background()));
        let outputs = Script::compile("wide.gs", source)?.run(&inputs, &gpu.options)?;
        let path: Vec<Tier> = outputs.stats().stages[0].tiers.iter().map(|it| it.tier).collect();
        ensure!(path == [first, Tier::Jit], "{}", outputs.stats());
        ensure!(outputs.into_arrays() == expected, "the CPU gives another sum");
    }
    Ok(())
}

/// The kernel is changed so that it ends at once, where the CPU would take minutes.
fn a_narrow_stage_is_abandoned_for_its_kernel() -> Outcome {
    let mut emulator = Emulator::new(75);
    emulator.most_steps = 100_000_000;
    emulator.tamper = |ptx| ptx.replace("0x767932B1", "5");
    let mut options = Gpu::cold(emulator, Duration::ZERO, &CacheSettings::default()).options;
    (options.tuning.stage_time, options.timeout) = (None, Some(Duration::from_secs(100)));
    let source = "inout y: i32[n]
        parallel i in 0..n { y[i] += 1; var k = 0; while k != 0x767932B1 { k += 1; y[i] ^= k } }";
    let items = 380 * gpuvm::internal::cpu().1;
    let y = Array::new(&[items], &vec![7; items])?;
    let outputs =
        Script::compile("narrow.gs", source)?.run(&Inputs::new().with("y", &y), &options)?;
    let expected = Array::new(&[items], &vec![(1..=5).fold(8, |y, k| y ^ k); items])?;
    ensure!(outputs.get("y") == Some(&expected), "{outputs:?}");
    Ok(())
}

fn a_changing_population_is_never_compiled() -> Outcome {
    let gpu = Gpu::warm(Emulator::new(75), SLOW)?;
    let source = "extern fn model[m](x: f32) -> f32
        out loss: f32[m]
        parallel k in 0..m, i in 0..40 { loss[k] += model[k](i / 7) }";
    let script = Script::compile("fit.gs", source)?;
    for generation in 0..6 {
        let bodies = script.bodies("model", &population(generation))?;
        let tiers = gpu.climb(&script, &Inputs::new().with_bodies("model", &bodies), 1)?;
        ensure!(tiers == [Tier::Interp], "generation {generation} ran on {tiers:?}");
    }
    ensure!(gpu.compiles() == 2, "{} compiles, with the interpreter and fold", gpu.compiles());
    Ok(())
}

fn a_stable_table_is_promoted() -> Outcome {
    let gpu = Gpu::warm(Emulator::new(75), Duration::from_millis(10))?;
    let script = Script::compile("fit.gs", FITNESS)?;
    let bodies = script.bodies("model", &population(1))?;
    let tiers = gpu.climb(&script, &Inputs::new().with_bodies("model", &bodies), 20)?;
    // Each run could have saved 8 ms, and no compile is expected to take less than 20.
    ensure!(tiers[..3] == [Tier::Interp; 3] && tiers[19] == Tier::Jit, "it ran on {tiers:?}");
    Ok(())
}

fn a_stage_without_externs_keeps_its_kernel() -> Outcome {
    let (gpu, script) = (Gpu::warm(Emulator::new(75), SLOW)?, Script::compile("fit.gs", FITNESS)?);
    for generation in 0..5 {
        let bodies = script.bodies("model", &population(generation))?;
        let tiers = tiers(&gpu.run(&script, &Inputs::new().with_bodies("model", &bodies))?);
        ensure!(generation < 2 || tiers == [Tier::Jit, Tier::Interp], "they ran on {tiers:?}");
    }
    ensure!(gpu.compiles() == 4, "{} compiles, with the three that all share", gpu.compiles());
    Ok(())
}

fn a_hot_script_leaves_the_shared_launch() -> Outcome {
    let gpu = Gpu::warm(Emulator::new(75), SLOW)?;
    // The forecast counts a loop that is never entered.
    let source = |iterations: u32| {
        format!(
            "out y: f32[8]
            parallel i in 0..8 {{ if y[i] < 0 {{ for j in 0..{iterations} {{ y[i] += sin(y[i]) }} }}; y[i] += i }}"
        )
    };
    let [heavy, light, promoted] =
        [10_000_000, 2, 3].map(|iterations| Script::compile("loop.gs", &source(iterations)));
    let (scripts, inputs) = ([heavy?, light?, promoted?], Inputs::new());
    // A light script shares the launch, even if it has a kernel from running alone.
    ensure!(gpu.climb(&scripts[2], &inputs, 3)?[2] == Tier::Jit, "alone, it was not promoted");
    let run = || -> Outcome<(Vec<Tier>, u64)> {
        let batch: Vec<_> = scripts.iter().map(|script| (script, &inputs)).collect();
        let all = run_batch(&batch, &gpu.options).into_iter().collect::<Result<Vec<_>, _>>()?;
        scripts
            .iter()
            .zip(&all)
            .try_for_each(|(script, outputs)| check(script, &inputs, outputs))?;
        wait_for_background();
        Ok((
            all.iter().flat_map(|outputs| tiers(outputs.stats())).collect(),
            all[0].stats().launches,
        ))
    };
    let [first, _, last] = [run()?, run()?, run()?];
    ensure!(first == (vec![Tier::Interp; 3], 1), "tiers and launches at first: {first:?}");
    ensure!(last == (vec![Tier::Jit, Tier::Interp, Tier::Interp], 2), "and at last: {last:?}");
    Ok(())
}

fn a_failed_compile_leaves_the_script_interpreted() -> Outcome {
    let mut emulator = Emulator::new(75);
    emulator.tamper = |ptx| if is_stage(ptx) { ".nonsense".into() } else { ptx.into() };
    let (gpu, script) = (Gpu::warm(emulator, SLOW)?, Script::compile("sum.gs", SUM)?);
    let mut all = Stats::default();
    for _ in 0..5 {
        all.merge(&gpu.run(&script, &Inputs::new())?);
    }
    let (text, told) = (all.to_string(), "line 2: stays on interp: emulator: ");
    ensure!(tiers(&all) == [Tier::Interp] && text.matches(told).count() == 1, "{text}");
    ensure!(gpu.compiles() == 3, "{} compiles, with the interpreter and fold", gpu.compiles());
    Ok(())
}

fn a_blocked_compile_stalls_no_run() -> Outcome {
    static IS_BLOCKED: AtomicBool = AtomicBool::new(false);
    /// It gives up in the end, so that a fault fails this test and does not hang the suite.
    fn comes_to_be(is_blocked: bool) -> bool {
        let pause = |_: &u32| thread::sleep(Duration::from_millis(2));
        (0..30_000).inspect(pause).any(|_| IS_BLOCKED.load(SeqCst) == is_blocked)
    }
    let mut emulator = Emulator::new(75);
    emulator.tamper = |ptx| {
        if is_stage(ptx) {
            IS_BLOCKED.store(true, SeqCst);
            comes_to_be(false);
        }
        ptx.into()
    };
    let gpu = Gpu::warm(emulator, SLOW)?;
    let (script, other) = (Script::compile("sum.gs", SUM)?, Script::compile("other.gs", SUM)?);
    let run = |script| gpu.run_at_once(script, &Inputs::new()).map(|stats| tiers(&stats));
    let mut all = [run(&script)?, run(&script)?].concat();
    ensure!(comes_to_be(true), "no compile began");
    all.extend([run(&script)?, run(&other)?, run(&script)?].concat());
    IS_BLOCKED.store(false, SeqCst);
    ensure!(all == [Tier::Interp; 5], "while it was being compiled, it ran on {all:?}");
    wait_for_background();
    ensure!(run(&script)? == [Tier::Jit], "the compile was not taken up");
    Ok(())
}

fn a_cached_kernel_is_taken_early() -> Outcome {
    let folder = tempfile::tempdir()?;
    let cache = CacheSettings { folder: Some(folder.path().join("gpuvm")), ..<_>::default() };
    let process = || Gpu::cold(Emulator::new(75), Duration::from_millis(2), &cache).warmed();
    let (first, script, inputs) = (process()?, Script::compile("sum.gs", SUM)?, Inputs::new());
    ensure!(first.climb(&script, &inputs, 6)? == [Tier::Interp; 6], "it was compiled too soon");
    script.run(&inputs, &first.on(Tier::Jit))?;

    let second = process()?;
    let tiers = second.climb(&script, &inputs, 6)?;
    ensure!(
        [tiers[0], tiers[5]] == [Tier::Interp, Tier::Jit],
        "with a kernel in the cache, it ran on {tiers:?}"
    );
    ensure!(second.compiles() == 0, "{} compiles", second.compiles());
    Ok(())
}

fn a_stage_without_room_runs_on_the_cpu() -> Outcome {
    // The first lacks room for its second array, and the other for its reduction's partials.
    let sources = [
        "out a: u8[600000]; var b: u8[600000]
         a[0] = 7
         for iteration in 0..3 { parallel i in 0..9 { a[i] += b[i] + 1; b[i] = i } }",
        "out sums: i32[2]
         for iteration in 0..3 { parallel k in 0..200000, i in 0..1 { if k < 2 { sums[k] += 1 } } }",
    ];
    let mut emulator = Emulator::new(75);
    emulator.info.memory_bytes = 1 << 20;
    let gpu = Gpu::warm(emulator, Duration::ZERO)?;
    for source in sources {
        let script = Script::compile("big.gs", source)?;
        let stats = gpu.run(&script, &Inputs::new())?;
        let (text, told) = (stats.to_string(), "runs on cpu: out of GPU memory");
        ensure!(tiers(&stats) == [Tier::Cpu] && text.matches(told).count() == 1, "{text}");
        let error = script.run(&Inputs::new(), &gpu.on(Tier::Interp)).err().ok_or("it fitted")?;
        ensure!(error.to_string().starts_with("out of GPU memory"), "{error}");
    }
    let tiers = gpu.climb(&Script::compile("sum.gs", SUM)?, &Inputs::new(), 1)?;
    ensure!(tiers == [Tier::Interp], "a small script then ran on {tiers:?}");
    Ok(())
}

fn a_refused_launch_runs_on_the_cpu() -> Outcome {
    let gpu = Gpu::warm(Emulator::new(75), Duration::ZERO)?;
    let script = Script::compile("sum.gs", SUM)?;
    // The result's memory is allocated first.
    gpu.counts.calls_until_fault.store(2, SeqCst);
    gpu.counts.calls.lock().expect("no panic").clear();
    let stats = gpu.run(&script, &Inputs::new())?;
    let launches = gpu.counts.calls.lock().expect("no panic").get("launch").copied();
    ensure!(tiers(&stats) == [Tier::Cpu] && launches == Some(1), "{launches:?} launches\n{stats}");
    Ok(())
}

/// The GPU has room for the arrays of 700 items, and the budget for those of 512.
fn private_arrays_take_what_their_threads_need() -> Outcome {
    let source = "param n: i32; out sum: i32
        parallel i in 0..n { if i % 50 == 0 { var h: i32[1024]; h[i % 1024] = i; sum += h[i % 512] } }";
    let mut emulator = Emulator::new(75);
    emulator.info.memory_bytes = 700 << 12;
    emulator.tamper =
        |ptx| if ptx.contains("private_arrays") { ".nonsense".into() } else { ptx.into() };
    let (gpu, script) =
        (Gpu::cold(emulator, Duration::ZERO, &<_>::default()), Script::compile("own.gs", source)?);
    for tier in [Tier::Jit, Tier::Interp] {
        for (n, memory) in [(40, None), (5000, Some(4 + (512 << 12)))] {
            let (n, mut options) = (Array::scalar(n), gpu.on(tier));
            options.memory = memory;
            let inputs = Inputs::new().with("n", &n);
            check(&script, &inputs, &script.run(&inputs, &options)?)?;
        }
    }
    Ok(())
}

fn a_named_tier_tries_again_after_a_failure() -> Outcome {
    let (gpu, inputs) =
        (Gpu::cold(Emulator::new(75), Duration::ZERO, &<_>::default()), Inputs::new());
    let plain = Script::compile("plain.gs", "out y: i32[2]; parallel i in 0..2 { y[i] = i }")?;
    let sum = Script::compile("sum.gs", SUM)?;
    // What fails to load is the interpreter, then fold, then the stage's own kernel.
    for (script, tier) in [(&plain, Tier::Interp), (&sum, Tier::Interp), (&sum, Tier::Jit)] {
        gpu.counts.refusals.store(1, SeqCst);
        ensure!(script.run(&inputs, &gpu.on(tier)).is_err(), "nothing was loaded for {tier}");
        check(script, &inputs, &script.run(&inputs, &gpu.on(tier))?)?;
    }
    Ok(())
}
