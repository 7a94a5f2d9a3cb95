//! What the host does, and does not do, for a script of several stages. The scripts in
//! `tests/scripts/graphs` test what they compute.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::thread;

use gpuvm::internal::{install_driver, wait_for_background};
use gpuvm::{Array, CancelToken, DeviceArray, Error, Inputs, Options, Outputs, Script, Tier};

use crate::emulator::Emulator;
use crate::ensure;
use crate::harness::{Outcome, Suite};
use crate::target::{Target, capture_printing};

pub fn register(suite: &mut Suite) {
    macro_rules! on_gpus {
        ($($case:ident),* $(,)?) => {$(
            suite.add_on(&Target::ALL[1..], concat!("graphs/", stringify!($case)), $case);
        )*};
    }
    on_gpus!(
        one_stage_builds_no_graph,
        launches_do_not_follow_iterations,
        a_replay_equals_a_fresh_run,
        a_long_script_with_many_branches,
        threads_share_a_script,
        an_endless_loop_of_stages_is_stopped,
    );
    suite.add("graphs/[emulated] an old driver leaves it to the host", an_old_driver);
    suite.add("graphs/[emulated] a long run is promoted in the middle", a_long_run_is_promoted);
}

/// Loops in loops, a branch, computed bounds, a swap, and a function that is called from two places.
const STEERED: &str = "in x: i32[n]
    param iterations = 3
    param seed = 1
    out y: i32[n]
    out total: i32
    var next: i32[n]
    fn add_up(count: i32) { parallel i in 0..count { total += y[i] } }
    parallel i in 0..n { y[i] = x[i] + seed }
    for iteration in 0..iterations {
        var left = 2
        while left > 0 {
            parallel i in 0..n { next[i] = y[(i + 1) % n] * 3 + total + left }
            swap(y, next)
            left -= 1
        }
        if iteration % 2 == 0 { add_up(min(iteration + 1, n)) }
    }
    add_up(n)";

/// What [`STEERED`] gives.
fn steered(x: &[i32], iterations: i32, seed: i32) -> (Vec<i32>, i32) {
    let sum = |total, y: &[i32]| y.iter().fold(total, |sum: i32, &y| sum.wrapping_add(y));
    let (mut y, mut total): (Vec<i32>, _) = (x.iter().map(|x| x + seed).collect(), 0i32);
    for iteration in 0..iterations as usize {
        for left in [2, 1] {
            y.rotate_left(1);
            y.iter_mut()
                .for_each(|y| *y = y.wrapping_mul(3).wrapping_add(total).wrapping_add(left));
        }
        if iteration % 2 == 0 {
            total = sum(total, &y[..y.len().min(iteration + 1)]);
        }
    }
    let total = sum(total, &y);
    (y, total)
}

/// Runs [`STEERED`], with its input on the host or on the GPU, and checks the results.
fn run_steered(
    script: &Script,
    options: &Options,
    (n, iterations, seed): (usize, i32, i32),
    is_on_device: bool,
) -> Outcome<Outputs> {
    let x: Vec<i32> = (0..n as i32).map(|i| (i % 11).pow(2) % 11 - seed).collect();
    let (array, [iterations_array, seed_array]) =
        (Array::new(&[n], &x)?, [iterations, seed].map(Array::scalar));
    let on_device =
        is_on_device.then(|| DeviceArray::upload(options.device, &array)).transpose()?;
    let inputs = Inputs::new().with("iterations", &iterations_array).with("seed", &seed_array);
    let inputs = match &on_device {
        Some(x) => inputs.with("x", x),
        None => inputs.with("x", &array),
    };
    let (outputs, (y, total)) = (script.run(&inputs, options)?, steered(&x, iterations, seed));
    let got = |name| outputs.get(name).and_then(Array::as_slice::<i32>).unwrap_or_default();
    ensure!(
        got("y") == y && got("total") == [total],
        "wrong for n {n}, {iterations} iterations, seed {seed}"
    );
    Ok(outputs)
}

/// With slices that no clock ends.
fn unhurried(target: Target) -> Outcome<Options> {
    let mut options = target.options()?;
    options.tuning.groups_a_slice = Some(u32::MAX);
    Ok(options)
}

fn one_stage_builds_no_graph(target: Target) -> Outcome {
    let source = "out sum: i32; if sum == 0 { parallel i in 0..9 { sum += i } }; sum *= 2";
    let outputs = Script::compile("one.gs", source)?.run(&Inputs::new(), &target.options()?)?;
    let stats = outputs.stats();
    ensure!(stats.launches > 0 && stats.graph_launches + stats.instantiations == 0, "{stats}");
    Ok(())
}

fn launches_do_not_follow_iterations(target: Target) -> Outcome {
    let (script, mut options) = (Script::compile("steered.gs", STEERED)?, unhurried(target)?);
    let stats = run_steered(&script, &options, (40, 20, 1), false)?.stats().clone();
    let runs: u64 = stats.stages.iter().map(|stage| stage.tiers[0].runs).sum();
    ensure!(runs == 52 && stats.launches == 1, "{stats}");
    let told = "launches: 1 by the host (1 of a graph, 1 instantiated)";
    ensure!(stats.to_string().contains(told), "{stats}");

    options.tuning.host_drives = true;
    let stats = run_steered(&script, &options, (40, 20, 1), false)?.stats().clone();
    ensure!(stats.launches > 52 && stats.graph_launches == 0, "driven by the host: {stats}");
    Ok(())
}

fn a_replay_equals_a_fresh_run(target: Target) -> Outcome {
    let (script, mut options) = (Script::compile("steered.gs", STEERED)?, target.options()?);
    let (calls, longest) = if target.emulated { (12, 3000) } else { (1000, 1_000_000) };
    let counts = target.emulated.then(|| {
        let emulator = Emulator::new(75);
        let counts = emulator.counts();
        options.device = install_driver(Box::new(emulator));
        counts
    });
    let compiles = || counts.as_ref().map(|counts| counts.compiles.load(SeqCst));

    let mut instantiations =
        run_steered(&script, &options, (5, 1, 0), false)?.stats().instantiations;
    let (compiled, mut random) = (compiles(), fastrand::Rng::with_seed(5));
    for call in 0..calls {
        let n = random.usize(1..=if call % 50 == 3 { longest } else { 300 });
        let outputs = run_steered(&script, &options, (n, random.i32(0..4), call), call % 2 == 0)?;
        ensure!(outputs.stats().graph_launches > 0, "call {call}: {}", outputs.stats());
        instantiations += outputs.stats().instantiations;
    }
    ensure!(instantiations == 1, "{instantiations} instantiations");
    ensure!(compiles() == compiled, "{:?} compiles, after {compiled:?} for the first", compiles());
    Ok(())
}

/// It has more branches than a graph has conditions, and its control program is too long for shared memory.
fn a_long_script_with_many_branches(target: Target) -> Outcome {
    let branch = "if sum % 3 != 1 { parallel i in 0..5 { sum += i } }; sum = sum * 7 % 1001\n";
    let source = format!("out sum: i32\nfor iteration in 0..2 {{\n{}}}", branch.repeat(70));
    let outputs = Script::compile("long.gs", &source)?.run(&Inputs::new(), &unhurried(target)?)?;
    let expected = (0..140).fold(0, |sum, _| (sum + if sum % 3 != 1 { 10 } else { 0 }) * 7 % 1001);
    let (sum, stats) = (outputs.get("sum").and_then(Array::as_slice::<i32>), outputs.stats());
    ensure!(sum == Some(&[expected]) && stats.launches == 1, "{sum:?}, not {expected}\n{stats}");
    Ok(())
}

fn threads_share_a_script(target: Target) -> Outcome {
    let (script, options) = (&Script::compile("steered.gs", STEERED)?, &target.options()?);
    let calls = if target.emulated { 2 } else { 100 };
    thread::scope(|scope| {
        let work = |thread: usize| {
            let run = move |call| run_steered(script, options, (9 + thread, 2, call), false);
            scope.spawn(move || (0..calls).try_for_each(|call| run(call).map(drop)))
        };
        let threads: Vec<_> = (0..4).map(work).collect();
        threads.into_iter().try_for_each(|thread| thread.join().expect("no panic"))
    })
}

fn an_endless_loop_of_stages_is_stopped(target: Target) -> Outcome {
    // Both end after some minutes on a GPU. The first goes round its graph, and the second stays
    // in a stage.
    let sources = [
        "out y: u32[4]; for iteration in 0..30_000_000 { parallel i in 0..4 { y[i] += 1 } }",
        "out y: u32[4]
         for iteration in 0..6 { parallel i in 0..4 { for j in 0..2_000_000_000 { y[i] = y[i] * 3 + 1 } } }",
    ];
    for source in sources {
        let (script, token) = (Script::compile("endless.gs", source)?, CancelToken::new());
        let (mut cancelled, mut limited) = (target.options()?, target.options()?);
        cancelled.cancel = Some(token.clone());
        cancelled.progress = Some(Arc::new(move |it| {
            if !it.is_preparing {
                token.cancel()
            }
        }));
        let ending = script.run(&Inputs::new(), &cancelled).err();
        ensure!(ending == Some(Error::Cancelled), "{ending:?}");
        limited.timeout = Some(std::time::Duration::from_millis(150));
        let ending = script.run(&Inputs::new(), &limited).err();
        ensure!(matches!(ending, Some(Error::Timeout(_))), "{ending:?}");
    }
    let script = Script::compile("steered.gs", STEERED)?;
    run_steered(&script, &target.options()?, (7, 2, 1), false).map(drop)
}

fn an_old_driver() -> Outcome {
    let (mut emulator, mut options) = (Emulator::new(75), Options::default());
    emulator.info.driver_version = 12020;
    let counts = emulator.counts();
    (options.device, options.tier) = (install_driver(Box::new(emulator)), Tier::Jit);
    run_steered(&Script::compile("steered.gs", STEERED)?, &options, (40, 3, 1), false)?;
    let calls = counts.calls.lock().expect("no panic");
    ensure!(calls["launch"] > 9 && !calls.contains_key("instantiate"), "{calls:?}");
    Ok(())
}

fn a_long_run_is_promoted() -> Outcome {
    let source = r#"out y: f32[8]
        for iteration in 0..72 {
            parallel i in 0..8 { y[i] = sin(y[i] + i) }
            if iteration % 8 == 3 { print("{}", iteration) }
        }"#;
    let (script, mut options) = (Script::compile("long.gs", source)?, Options::default());
    let mut on_cpu = Target::CPU.options()?;
    let _lines = capture_printing(&mut on_cpu);
    let expected = script.run(&Inputs::new(), &on_cpu)?;

    options.device = install_driver(Box::new(Emulator::new(75)));
    // With the interpreter loaded and the result wanted on the GPU, the run starts there.
    options.tier = Tier::Interp;
    Script::compile("warm.gs", "out y: i32[1]; parallel i in 0..1 { y[i] = 1 }")?
        .run(&Inputs::new(), &options)?;
    (options.tier, options.tuning.stage_time) =
        (Tier::Auto, Some(std::time::Duration::from_millis(4)));
    // What has been started in the background is ready after the next line.
    options.print = Some(Arc::new(|_| wait_for_background()));
    let outputs = script.run(&Inputs::new().leave_on_device("y"), &options)?;
    let (stats, y) = (outputs.stats(), outputs.get_on_device("y").ok_or("no result")?.download()?);
    let tiers: Vec<Tier> = stats.stages[0].tiers.iter().map(|runs| runs.tier).collect();
    ensure!(tiers == [Tier::Interp, Tier::Jit] && stats.instantiations == 1, "{stats}");
    ensure!(Some(&y) == expected.get("y"), "the CPU gives other bits");
    Ok(())
}
