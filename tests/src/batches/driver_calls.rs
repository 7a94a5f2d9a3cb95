//! What batches and single runs ask of the driver, counted on an emulated GPU of their own.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use gpuvm::internal::install_driver;
use gpuvm::{Array, Bodies, DType, DeviceArray, Inputs, Options, Outputs, Script, Tier, run_batch};

use super::{Case, check_sound, run_cases, sound};
use crate::emulator::{Counts, Emulator};
use crate::ensure;
use crate::harness::{Outcome, Suite, flag};

pub fn register(suite: &mut Suite) {
    macro_rules! cases {
        ($($case:ident),* $(,)?) => {$(
            suite.add(concat!("batches/", stringify!($case)), || $case(Gpu::new()));
        )*};
    }
    cases!(
        calls_follow_stages_and_not_scripts,
        a_small_run_makes_one_trip,
        device_arrays_are_not_copied,
        only_a_run_that_repeats_the_last_has_no_copy_up,
        only_an_array_that_is_overwritten_goes_unzeroed,
        a_large_input_goes_up_once,
        a_large_packet_goes_up_in_instalments,
        a_compiled_stage_leaves_the_shared_launch,
        a_vast_round_takes_several_flights,
        new_bodies_go_up_a_segment_at_a_time,
        memory_stays_flat,
    );
}

type Calls = BTreeMap<&'static str, u64>;

struct Gpu {
    options: Options,
    counts: Arc<Counts>,
}

impl Gpu {
    fn new() -> Self {
        let (emulator, mut options) = (Emulator::new(75), Options::default());
        let counts = emulator.counts();
        (options.tier, options.device) = (Tier::Interp, install_driver(Box::new(emulator)));
        Self { options, counts }
    }

    /// The calls since the last time.
    fn calls(&self) -> Calls {
        std::mem::take(&mut self.counts.calls.lock().expect("no panic"))
    }

    fn expect(&self, expected: &[(&'static str, u64)]) -> Outcome {
        let calls = self.calls();
        ensure!(calls == expected.iter().copied().collect(), "{calls:?}, not {expected:?}");
        Ok(())
    }
}

fn all(results: Vec<gpuvm::Result<Outputs>>) -> gpuvm::Result<Vec<Outputs>> {
    results.into_iter().collect()
}

/// `y = x + k`, over the first 64 elements.
fn adding(k: u32) -> gpuvm::Result<Script> {
    let stage = format!("parallel i in 0..64 {{ y[i] = x[i] + {k} }}");
    Script::compile("adding.gs", &format!("in x: i32[n]\nout y: i32[n]\n{stage}"))
}

fn counting(length: usize) -> gpuvm::Result<Array> {
    Array::new(&[length], &(0..length as i32).collect::<Vec<_>>())
}

fn check_adding(y: Option<&Array>, k: u32) -> Outcome {
    let y = y.and_then(Array::as_slice::<i32>).unwrap_or_default();
    let right = |(i, &y): (u32, &i32)| y as u32 == if i < 64 { i + k } else { 0 };
    ensure!(y.len() >= 64 && (0..).zip(y).all(right), "adding {k} gave {:?}", y.get(..64));
    Ok(())
}

fn calls_follow_stages_and_not_scripts(gpu: Gpu) -> Outcome {
    let wide = || Case::new("out t: f64\nparallel i in 0..9 { t += f64(i) }");
    for (count, is_first) in [(60, true), (2, false), (60, false)] {
        let cases = (0..count).map(sound).chain([wide(), wide()]);
        let results = run_cases(&cases.collect::<Outcome<Vec<_>>>()?, &gpu.options);
        (0..count).zip(&results).try_for_each(|(k, result)| check_sound(result, k))?;
        // Three stages and a fold, and for the wide scripts a stage and a fold.
        let launches = results[0].as_ref()?.stats().launches;
        ensure!(launches == 6, "the stats count {launches} launches");
        match is_first {
            true => drop(gpu.calls()),
            false => gpu.expect(&[("upload", 3), ("launch", 6), ("download", 3), ("wait", 3)])?,
        }
    }
    Ok(())
}

fn a_small_run_makes_one_trip(mut gpu: Gpu) -> Outcome {
    let x = counting(4096)?;
    adding(0)?.run(&Inputs::new().with("x", &x), &gpu.options)?;
    gpu.calls();
    for (k, tier) in [(1, Tier::Interp), (2, Tier::Jit)] {
        gpu.options.tier = tier;
        check_adding(adding(k)?.run(&Inputs::new().with("x", &x), &gpu.options)?.get("y"), k)?;
        gpu.expect(&[("upload", 1), ("launch", 1), ("download", 1), ("wait", 1)])?;
    }
    Ok(())
}

/// No call that waits for the GPU, as those for the whole code do, comes between a launch and its wait.
fn new_bodies_go_up_a_segment_at_a_time(mut gpu: Gpu) -> Outcome {
    let source = "extern fn f[m](x: f32) -> f32; out y: f32[m]
        parallel k in 0..m, i in 0..2 { y[k] += f[k](f32(i)) }";
    let script = Script::compile("table.gs", source)?;
    let texts = Vec::from_iter((0..150).map(|k| format!("{k}{}", " + x".repeat(60))));
    let expected =
        Array::new(&[150], &Vec::from_iter((0..150u8).map(|k| 2.0 * f32::from(k) + 60.0)))?;
    gpu.options.tuning.segment = Some(64);
    let calls_for = |bodies: &Bodies| -> Outcome<Vec<_>> {
        *gpu.counts.log.lock().expect("no panic") = Some(Vec::new());
        let outputs = script.run(&Inputs::new().with_bodies("f", bodies), &gpu.options)?;
        ensure!(outputs.get("y") == Some(&expected), "{outputs:?}");
        Ok(gpu.counts.log.lock().expect("no panic").take().unwrap_or_default())
    };
    // A slow emulator is waited for more than once.
    let has_calls = |bodies: &Bodies, expected: &[&str]| -> Outcome {
        let mut calls = calls_for(bodies)?;
        calls.dedup_by(|a, b| [*a, *b] == ["wait"; 2]);
        ensure!(calls == expected, "{calls:?}, not {expected:?}");
        Ok(())
    };
    // These load the interpreter, and then enlarge the staging buffer.
    (0..2).try_for_each(|_| calls_for(&script.bodies("f", &texts)?).map(drop))?;
    let bodies = script.bodies("f", &texts)?;
    let trip = ["upload", "launch", "launch", "download", "wait"];
    has_calls(&bodies, &trip.repeat(3))?;
    has_calls(&bodies, &[&["allocate", "upload", "wait"][..], &trip].concat())?;
    has_calls(&bodies, &trip)
}

fn device_arrays_are_not_copied(gpu: Gpu) -> Outcome {
    let source = "inout x: i32[n]\nparallel i in 0..n { x[i] += 1 }";
    let script = Script::compile("more.gs", source)?;
    let mut x = DeviceArray::zeros(gpu.options.device, DType::I32, &[300])?;
    let inputs = Inputs::new().with("x", &mut x);
    script.run(&inputs, &gpu.options)?;
    gpu.calls();
    script.run(&inputs, &gpu.options)?;
    gpu.expect(&[("launch", 1), ("wait", 1)])?;
    ensure!(x.download()? == Array::new(&[300], &[2; 300])?, "two runs did not add 2");
    Ok(())
}

fn only_a_run_that_repeats_the_last_has_no_copy_up(mut gpu: Gpu) -> Outcome {
    let source = "param k: i32\ninout x: i32[n]\nparallel i in 0..n { x[i] += 6 // k }";
    let script = Script::compile("more.gs", source)?;
    // With more units than warps, the interpreter's counter has to start afresh.
    for (tier, units) in [(Tier::Interp, None), (Tier::Jit, None), (Tier::Interp, Some(4))] {
        (gpu.options.tier, gpu.options.tuning.units) = (tier, units);
        let mut x = DeviceArray::zeros(gpu.options.device, DType::I32, &[1000])?;
        for (k, is_repeat) in [(1, false), (1, true), (2, false), (2, true), (2, true), (1, false)]
        {
            gpu.calls();
            let k = Array::scalar(k);
            script.run(&Inputs::new().with("k", &k).with("x", &mut x), &gpu.options)?;
            let has_copied = gpu.calls().contains_key("upload");
            ensure!(has_copied != (is_repeat && units.is_none()), "{tier} with {k:?}, {units:?}");
        }
        ensure!(x.download()? == Array::new(&[1000], &[27; 1000])?, "{tier} has lost a run");
    }
    Ok(())
}

/// The result's memory starts full of sevens, which must never show.
fn only_an_array_that_is_overwritten_goes_unzeroed(mut gpu: Gpu) -> Outcome {
    let overwriting: &[(&str, &[usize], &str)] = &[
        ("i32[n]", &[6], "i in 0..n { y[i] = i }"),
        ("i32[n]", &[6], "i in 0..n { var k = i; while k > 2 { k -= 2 }; y[i] = k }"),
        ("i32[n, m]", &[6, 4], "i in 0..n, j in 0..m { y[i, j] = i - j }"),
        ("i32[n, m]", &[6, 4], "j in 0..m, i in 0..n { y[i, j] = i - j }"),
        ("i32[n, 3]", &[6, 3], "i in 0..n { y[i, 0] = 1; y[i, 2] = 2; y[i, 1] = 3 }"),
    ];
    let others: &[(&str, &[usize], &str)] = &[
        ("i32[n]", &[6], "i in 1..n { y[i] = i }"),
        ("i32[n]", &[6], "i in 0..n - 1 { y[i] = i }"),
        ("i32[n]", &[6], "i in 0..n { y[i // 2] = 1 }"),
        ("i32[n]", &[6], "i in 0..3 { y[2 * i] = 1 }"),
        ("i32[n]", &[6], "i in 0..n { if i != 3 { y[i] = i } }"),
        ("i32[n]", &[6], "i in 0..n { for k in 0..i { y[i] = k } }"),
        ("i32[n]", &[6], "i in 0..n { y[i] = y[i] * 2 + 1 }"),
        ("i32[n]", &[6], "i in 0..n, j in 0..m { y[i] += j }"),
        ("i32[n, m]", &[6, 4], "i in 0..n, j in 0..m - 1 { y[i, j] = 1 }"),
        ("i32[n, n]", &[6, 6], "i in 0..n, j in 0..n { y[i, i] = 1 }"),
        ("i32[n, 3]", &[6, 3], "i in 0..n { y[i, 0] = 1; y[i, 2] = 2 }"),
    ];
    let x = Array::zeros(DType::I32, &[6, 4])?;
    let given = Inputs::new().with("x", &x);
    for (cases, is_zeroed) in [(overwriting, false), (others, true)] {
        for (ty, shape, stage) in cases {
            let source = format!("in x: i32[n, m]\nout y: {ty}\nparallel {stage}");
            let script = Script::compile("filling.gs", &source)?;
            gpu.options.tier = Tier::Cpu;
            let right = script.run(&given, &gpu.options)?;

            let sevens = Array::new(shape, &vec![7; shape.iter().product()])?;
            let mut y = DeviceArray::upload(gpu.options.device, &sevens)?;
            gpu.options.tier = Tier::Interp;
            script.run(&given.clone().with("y", &mut y), &gpu.options)?;
            let (y, calls) = (y.download()?, gpu.calls());
            ensure!(right.get("y") == Some(&y), "`{stage}` gave {:?}", y.as_slice::<i32>());
            ensure!(calls.contains_key("zero") == is_zeroed, "`{stage}` made the calls {calls:?}");
        }
    }
    Ok(())
}

/// 30 MiB of inputs, each of which a script in the first half and one in the second are given.
fn a_large_packet_goes_up_in_instalments(gpu: Gpu) -> Outcome {
    let source = "in x: i32[n]\nout y: i32[2]\nparallel i in 0..2 { y[i] = x[i * (n - 1)] }";
    let script = Script::compile("ends.gs", source)?;
    let arrays = (0..120).map(|k| Array::new(&[1 << 16], &vec![k; 1 << 16]));
    let arrays = arrays.collect::<Result<Vec<_>, _>>()?;
    let inputs: Vec<_> = arrays.iter().map(|x| Inputs::new().with("x", x)).collect();
    let batch: Vec<_> = inputs.iter().chain(&inputs).map(|inputs| (&script, inputs)).collect();
    for (k, outputs) in (0..120).cycle().zip(all(run_batch(&batch, &gpu.options))?) {
        let y = outputs.get("y").and_then(Array::as_slice::<i32>);
        ensure!(y == Some(&[k, k]), "input {k} gave {y:?}");
    }
    gpu.expect(&[("allocate", 2), ("upload", 2), ("launch", 1), ("download", 1), ("wait", 1)])
}

fn a_large_input_goes_up_once(gpu: Gpu) -> Outcome {
    let script = |k| {
        let stage = format!("parallel i in 0..1 {{ y[i] = x[n - 1] + {k} }}");
        Script::compile("last.gs", &format!("in x: i32[n]\nout y: i32[1]\n{stage}"))
    };
    let (x, scripts) = (counting(100_000)?, (0..9).map(script).collect::<Result<Vec<_>, _>>()?);
    let inputs = Inputs::new().with("x", &x);
    let batch: Vec<_> = scripts.iter().map(|script| (script, &inputs)).collect();
    for (k, outputs) in (0..).zip(all(run_batch(&batch, &gpu.options))?) {
        let y = outputs.get("y").and_then(Array::as_slice::<i32>);
        ensure!(y == Some(&[99_999 + k]), "script {k} gave {y:?}");
    }
    let uploads = gpu.calls()["upload"];
    ensure!(uploads == 2, "{uploads} uploads, for one array and one packet");
    Ok(())
}

fn a_compiled_stage_leaves_the_shared_launch(mut gpu: Gpu) -> Outcome {
    // The loops never iterate, but make the stage look long enough for a GPU.
    let case = |k: i32| {
        Case::new(&format!(
            "out a: i32[64]
             parallel i in 0..64 {{
                 while a[i] > 0 {{ while a[i] > 1 {{ while a[i] > 2 {{ while a[i] > 3 {{
                     a[i] -= 1
                 }}; a[i] -= 1 }}; a[i] -= 1 }}; a[i] -= 1 }}
                 a[i] = i + {k}
             }}"
        ))
    };
    let cases = [case(0)?, case(1)?, case(2)?];
    cases[0].script.run(&Inputs::new(), &gpu.options)?;
    gpu.options.tier = Tier::Jit;
    cases[1].script.run(&Inputs::new(), &gpu.options)?;
    gpu.calls();

    gpu.options.tier = Tier::Auto;
    let results = all(run_cases(&cases, &gpu.options))?;
    gpu.expect(&[("upload", 1), ("launch", 2), ("download", 1), ("wait", 1)])?;
    for ((k, outputs), tier) in (0..).zip(&results).zip([Tier::Interp, Tier::Jit, Tier::Interp]) {
        check_adding(outputs.get("a"), k)?;
        let stats = outputs.stats().stages[0].tiers[0];
        ensure!(stats.tier == tier && !stats.total.is_zero(), "script {k} has {stats:?}");
    }
    Ok(())
}

fn a_vast_round_takes_several_flights(gpu: Gpu) -> Outcome {
    let (x, scripts) = (counting(1 << 16)?, [adding(1)?, adding(2)?, adding(3)?]);
    let inputs = Inputs::new().with("x", &x);
    let batch: Vec<_> = scripts.iter().cycle().take(540).map(|script| (script, &inputs)).collect();
    for (k, outputs) in (1..=3).cycle().zip(all(run_batch(&batch, &gpu.options))?) {
        let y = outputs.get("y").and_then(Array::as_slice::<i32>).unwrap_or_default();
        ensure!(y.get(63..65) == Some(&[63 + k, 0]), "adding {k} gave {:?}", y.get(63..65));
    }
    let launches = gpu.calls()["launch"];
    ensure!(launches == 2, "{launches} launches, for 135 MiB of results");
    Ok(())
}

/// Scripts are compiled, run and dropped: alone and in batches, on small arrays and on large.
fn memory_stays_flat(gpu: Gpu) -> Outcome {
    let scripts = if flag("GPUVM_TEST_HUGE") { 100_000 } else { 200 };
    let (small, large) = (counting(64)?, counting(70_000)?);
    let [small, large] = [&small, &large].map(|x| Inputs::new().with("x", x));
    for first in (0..scripts).step_by(50) {
        let scripts = (first..first + 50).map(adding).collect::<Result<Vec<_>, _>>()?;
        let batch: Vec<_> = scripts[1..].iter().map(|script| (script, &small)).collect();
        let mut results = vec![scripts[0].run(&large, &gpu.options)?];
        results.extend(all(run_batch(&batch, &gpu.options))?);
        (first..).zip(results).try_for_each(|(k, outputs)| check_adding(outputs.get("y"), k))?;
        drop(scripts);
        let live = gpu.counts.live.load(SeqCst);
        ensure!(live == 2, "{live} allocations after {first} scripts; one packet has two");
    }
    Ok(())
}
