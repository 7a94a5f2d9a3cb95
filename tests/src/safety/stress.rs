//! Threads that mix good, trapping and stopped scripts get only right answers, and memory stays
//! flat. `GPUVM_TEST_STRESS` gives it a length; without that it takes a few iterations.

use std::process::Command;
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use fastrand::Rng;
use gpuvm::{Array, CancelToken, Error, Inputs, Options, Script, Tier, run_batch};

use crate::ensure;
use crate::harness::{Outcome, Suite, setting};
use crate::target::Target;

const THREADS: u64 = 16;
const LEAST_ITERATIONS: usize = 2;
const PHASES: u32 = 4;
/// What pools and caches may still gain after the first phases.
const SLACK_MIB: u64 = 256;

/// With `d = 0` item 7 traps, and with `step = 2` every item loops until it is stopped.
const SCRIPT: &str = "in x: u32[n]
    param d: i32
    param step: u32
    out y: u32[n]
    out sum: u32
    parallel i in 0..n {
        assert(i < 7 or d != 0, \"no divisor\")
        while y[i] != 3 { y[i] += step }
        y[i] += x[i] + OWN
    }
    for iteration in 0..3 { parallel i in 0..n { sum += y[i] } }";

pub fn register(suite: &mut Suite) {
    suite.add_on(Target::ALL, "safety/stress", stress);
}

fn stress(target: Target) -> Outcome {
    let (options, shared) = (target.options()?, compile(0)?);
    let length = setting("GPUVM_TEST_STRESS").map(Duration::from_secs_f64);
    let mut used = Vec::new();
    for phase in 0..if length.is_some() { PHASES } else { 1 } {
        let end = Instant::now() + length.unwrap_or_default() / PHASES;
        let work = |thread| {
            let mut random = Rng::with_seed(u64::from(phase) * THREADS + thread);
            let mut iterations = 0;
            while iterations < LEAST_ITERATIONS || Instant::now() < end {
                iteration(&mut random, &shared, target, options.clone())?;
                iterations += 1;
            }
            Outcome::Ok(iterations)
        };
        let iterations = thread::scope(|scope| {
            let threads = Vec::from_iter((0..THREADS).map(|it| scope.spawn(move || work(it))));
            threads.into_iter().map(|it| it.join().map_err(|_| "a panic")?).sum::<Outcome<usize>>()
        })?;
        if length.is_some() {
            let (host, gpu) = (host_mib(), gpu_mib().filter(|_| target.is_gpu()));
            println!(
                "[{target}] {iterations} iterations; MiB on the host {host:?}, on the GPU {gpu:?}"
            );
            used.push([host, gpu].map(Option::unwrap_or_default));
        }
    }
    if let [_, warm, .., last] = used[..] {
        let is_flat = warm.iter().zip(last).all(|(warm, last)| last <= warm + SLACK_MIB);
        ensure!(is_flat, "memory grew, in MiB on the host and the GPU: {used:?}");
    }
    Ok(())
}

fn compile(own: u32) -> gpuvm::Result<Script> {
    Script::compile("stress.gs", &SCRIPT.replace("OWN", &own.to_string()))
}

fn iteration(random: &mut Rng, shared: &Script, target: Target, mut options: Options) -> Outcome {
    let own =
        if random.u8(..4) == 0 { random.u32(1..if target.emulated { 3 } else { 200 }) } else { 0 };
    let script = if own == 0 { shared.clone() } else { compile(own)? };
    let is_large = target.is_gpu() && random.bool();
    let len = random.usize(8..if is_large { 300_000 } else { 100 });
    let x: Vec<u32> = (0..len).map(|_| random.u32(..)).collect();
    let y: Vec<u32> = x.iter().map(|x| x.wrapping_add(3 + own)).collect();
    let sum = y.iter().fold(0u32, |sum, y| sum.wrapping_add(y.wrapping_mul(3)));
    let right = vec![("y".into(), Array::new(&[len], &y)?), ("sum".into(), Array::scalar(sum))];
    if target.is_gpu() && random.u8(..4) == 0 {
        options.tier = Tier::Auto;
    }

    let (token, limit) = (CancelToken::new(), Duration::from_millis(random.u64(1..8)));
    (options.cancel, options.timeout) = (Some(token.clone()), Some(Duration::from_secs(60)));
    let (d, step, expected) = match random.u8(..10) {
        0 | 1 => (0, 1, "stress.gs:7: no divisor (item 7)".into()),
        2 => {
            options.fuel = Some(20);
            (1, 2, "stress.gs:8: out of fuel (item 0)".into())
        }
        3 => (1, 2, Error::Timeout(*options.timeout.insert(limit)).to_string()),
        4 => {
            options.progress = Some(Arc::new(move |_| token.cancel()));
            (1, 2, Error::Cancelled.to_string())
        }
        _ => (1, 1, String::new()),
    };
    let (x, d, step) =
        (Array::new(&[len], &x)?, Array::scalar::<i32>(d), Array::scalar::<u32>(step));
    let inputs = Inputs::new().with("x", &x).with("d", &d).with("step", &step);
    let copies = if random.u8(..4) == 0 { 3 } else { 1 };
    for result in run_batch(&vec![(&script, &inputs); copies], &options) {
        match result.map(|outputs| outputs.into_arrays()) {
            Ok(arrays) => ensure!(expected.is_empty() && arrays == right, "a wrong answer"),
            Err(error) => ensure!(error.to_string() == expected, "`{error}`, not `{expected}`"),
        }
    }
    Ok(())
}

fn host_mib() -> Option<u64> {
    let status = std::fs::read_to_string("/proc/self/status").ok()?;
    let line = status.lines().find_map(|line| line.strip_prefix("VmRSS:"))?;
    Some(line.split_whitespace().next()?.parse::<u64>().ok()? >> 10)
}

fn gpu_mib() -> Option<u64> {
    let query = ["--id=0", "--query-gpu=memory.used", "--format=csv,noheader,nounits"];
    str::from_utf8(&Command::new("nvidia-smi").args(query).output().ok()?.stdout)
        .ok()?
        .trim()
        .parse()
        .ok()
}
