//! Runs whose arguments are like those of an earlier run, and so may come from the launch cache.

use std::time::Duration;

use gpuvm::{Array, CancelToken, DeviceArray, Error, Inputs, Options, Pending, Script, Tier, View};

use super::queued::{Gpu, Resident, on_cpu, script_of, starting_with};
use crate::ensure;
use crate::harness::{Outcome, Suite, same};
use crate::target::Target;

pub fn register(suite: &mut Suite) {
    let targets = &Target::ALL[1..];
    suite.add_on(targets, "repeated/each run has its own arguments", has_its_own_arguments);
    suite.add_on(targets, "repeated/bad arguments are refused", bad_arguments_are_refused);
    suite.add_on(targets, "repeated/a param is claimed", a_param_is_claimed);
    suite.add_on(targets, "repeated/can be stopped", can_be_stopped);
    suite.add("repeated/is recorded in a capture", is_recorded_in_a_capture);
    suite.add("repeated/auto still promotes", auto_still_promotes);
}

/// Single stages, each with whether the cache can have it. They trap if `a[0]` is 77.
const STAGES: &[(&str, bool)] = &[
    ("parallel i in 0..n { b[i] = i32(f * f32(a[i]) + v.y) }", true),
    ("parallel i in 0..n { a[i] += k; t += a[i] * i32(g) }", true),
    ("parallel i in k..n - 2 { b[i] = a[i] }", true),
    ("parallel i in 0..n { b[k] += a[i] }", true),
    ("parallel r in 1..3, i in 2..n { b[r] += a[i] // (a[0] - 77 + r - 1) }", true),
    ("let e = i32(f); parallel i in 0..e { b[i] = 5 + i32(f * 2) }", true),
    ("parallel i in 0..n { b[i] = i32(f32(a[i]) * (f * f + 1) + f) }", true),
    ("assert(g < 3); if k > 1 { parallel i in 0..n { b[i] = i32(g) } }", true),
    ("parallel i in 0..n { c[i] += a[i]; b[i] = c[i] }", false),
    ("b[1] = 4; parallel i in 2..n { b[i] = a[i] }", false),
    ("let e = a[0]; parallel i in 0..n { b[i] = e }", false),
    ("parallel i in 0..n { b[i] = i32(v[i % 2]) }; t = 1", false),
];

fn has_its_own_arguments(target: Target) -> Outcome {
    let (options, on_cpu) = (target.options()?, Target::CPU.options()?);
    let random = &mut fastrand::Rng::with_seed(1);
    for &(stage, is_cached) in STAGES {
        let script = script_of(&format!("param f: f32; param g: f64; param v: vec2; {stage}"))?;
        let mut has_hit = false;
        for run in 0..24 {
            let a = starting_with([77, 1, 2, 3][random.usize(..4)], [9, 9, 40][random.usize(..3)])?;
            let params = [
                ("f", Array::scalar(random.u8(2..4) as f32)),
                ("g", Array::scalar([1.0, 1.0, 2.0, 3.0][random.usize(..4)])),
                ("v", Array::new(&[2], &[0.0, run as f32])?),
                ("k", Array::scalar(random.i32(1..3))),
            ];
            let params = &params[..random.usize(3..=4)];
            let expected = script.run(&with(Inputs::new().with("a", &a), params), &on_cpu);
            let expected = expected.map(|it| it.into_arrays().into_iter().map(|it| it.1).collect());

            let mut arrays = Resident::new(options.device, &a)?;
            let inputs = with(arrays.inputs(), params);
            let outputs = match random.bool() {
                true => script.submit(&inputs, &options).and_then(Pending::wait),
                false => script.run(&inputs, &options),
            };
            has_hit |= outputs.as_ref().is_ok_and(|it| it.stats().was_cached);
            let found = outputs.and_then(|_| arrays.download());
            ensure!(found == expected, "run {run} of `{stage}` gave {found:?}, not {expected:?}");
        }
        ensure!(has_hit == is_cached, "`{stage}` came from the cache: {has_hit}");
    }
    Ok(())
}

fn with<'a>(inputs: Inputs<'a>, params: &'a [(&'a str, Array)]) -> Inputs<'a> {
    params.iter().fold(inputs, |all, (name, value)| all.with(name, value))
}

fn bad_arguments_are_refused(target: Target) -> Outcome {
    let mut options = target.options()?;
    let source = "in x: i32[n]; out y: i32[n]; parallel i in 0..n { y[i] = x[i] + 1 }";
    let script = Script::compile("next.gs", source)?;
    let both = DeviceArray::upload(options.device, &starting_with(1, 16)?)?;
    let start = both.address();
    let run = |x: u64, y: u64, is_writable: bool, options: &Options| {
        // SAFETY: each view lies in `both`, or is refused.
        let [x, y] = [x, y].map(|at| unsafe { View::on_device(at, gpuvm::DType::I32, &[8]) });
        // SAFETY: as above.
        let y = if is_writable { unsafe { y.writable() } } else { y };
        script.run(&Inputs::new().with("x", x).with("y", y), options)
    };
    run(start, start + 32, true, &options)?;
    ensure!(run(start + 32, start, true, &options)?.stats().was_cached, "it is not cached");
    let before = both.download()?;
    let on_host = before.as_bytes().as_ptr() as u64;
    for (x, y, is_writable, why) in [
        (start, start + 28, true, "cannot overlap"),
        (start + 1, start + 32, true, "not aligned"),
        (on_host, start, true, "does not lie in the memory of a GPU"),
        (start, start + 32, false, "read-only"),
    ] {
        let error = run(x, y, is_writable, &options).err();
        ensure!(matches!(&error, Some(Error::Input(it)) if it.contains(why)), "{why}: {error:?}");
    }
    options.timeout = Some(Duration::ZERO);
    same(run(start, start + 32, true, &options).err(), Some(Error::Timeout(Duration::ZERO)))?;
    (options.timeout, options.memory) = (None, Some(31));
    let error = run(start, start + 32, true, &options).err();
    ensure!(matches!(&error, Some(Error::Input(it)) if it.contains("budget")), "{error:?}");
    same(both.download()?, before)
}

fn a_param_is_claimed(target: Target) -> Outcome {
    let script =
        script_of("param f: f32; param g: f32; parallel i in 0..n { b[i] = i32(f * f32(i) + g) }")?;
    let (options, mut one) = (target.options()?, Array::scalar(1f32));
    let mut arrays = Resident::new(options.device, &starting_with(1, 9)?)?;
    script.run(&arrays.inputs().with("f", &one).with("g", &one), &options)?;
    let view = View::from(&mut one);
    let error =
        script.run(&arrays.inputs().with("f", view.clone()).with("g", view), &options).err();
    ensure!(matches!(&error, Some(Error::Input(it)) if it.contains("another run")), "{error:?}");
    Ok(())
}

fn can_be_stopped(target: Target) -> Outcome {
    let script = script_of("parallel i in 0..1 { while a[i] != 1 { a[i] += 2 } }")?;
    let mut options = target.options()?;
    options.timeout = Some(Duration::from_secs(40));
    let submit = |first, options: &Options| {
        script.submit(&Resident::new(options.device, &starting_with(first, 9)?)?.inputs(), options)
    };
    submit(1, &options)?.wait()?;
    ensure!(submit(1, &options)?.wait()?.stats().was_cached, "it is not cached");

    let endless = submit(0, &options)?;
    ensure!(!endless.is_done(), "it has ended");
    endless.cancel();
    same(endless.wait().err(), Some(Error::Cancelled))?;

    let token = options.cancel.insert(CancelToken::new()).clone();
    let endless = submit(0, &options)?;
    token.cancel();
    same(endless.wait().err(), Some(Error::Cancelled))?;
    same(submit(1, &options).and_then(Pending::wait).err(), Some(Error::Cancelled))?;

    let limit = Duration::from_millis(if target.emulated { 2 } else { 100 });
    (options.cancel, options.timeout) = (None, Some(limit));
    same(submit(0, &options).and_then(Pending::wait).err(), Some(Error::Timeout(limit)))
}

fn is_recorded_in_a_capture() -> Outcome {
    let (gpu, a) = (Gpu::new(Tier::Jit), starting_with(1, 9)?);
    let script = script_of("parallel i in 0..n { t += a[i] }")?;
    let mut arrays = Resident::new(gpu.options.device, &a)?;
    script.run(&arrays.inputs(), &gpu.options)?;
    let mut arrays = Resident::new(gpu.options.device, &a)?;
    let before = arrays.download();

    let (graph, (refusal, pending)) = gpu.caller.capture(gpu.stream, || {
        let inputs = arrays.inputs();
        (script.run(&inputs, &gpu.options).err(), script.submit(&inputs, &gpu.options))
    })?;
    let pending = pending?;
    ensure!(matches!(refusal, Some(Error::Input(_))), "{refusal:?}");
    ensure!(pending.is_captured() && arrays.download() == before, "it has run");
    graph.replay(gpu.stream)?;
    pending.wait()?;
    same(arrays.download(), on_cpu(&script, &a))
}

fn auto_still_promotes() -> Outcome {
    let gpu = Gpu::new(Tier::Auto);
    let mut arrays = Resident::new(gpu.options.device, &starting_with(1, 9)?)?;
    let mut on_interp = gpu.options.clone();
    on_interp.tier = Tier::Interp;
    let script = script_of(
        "parallel i in 0..n { for j in 0..k * 2000 { if a[i] > 0 { break }; a[i] += j } }",
    )?;
    // Another script loads the interpreter. A timed run of this one would make its promotion depend
    // on the speed of the machine.
    script_of("parallel i in 0..n { b[i] = a[i] }")?.run(&arrays.inputs(), &on_interp)?;
    let mut seen = Vec::new();
    for _ in 0..200 {
        let outputs = script.submit(&arrays.inputs(), &gpu.options)?.wait()?;
        seen.push((outputs.stats().tier(), outputs.stats().was_cached));
        gpuvm::internal::wait_for_background();
    }
    seen.dedup();
    let [interp, jit] = [Tier::Interp, Tier::Jit].map(Some);
    same(seen, vec![(interp, false), (jit, false), (jit, true)])
}
