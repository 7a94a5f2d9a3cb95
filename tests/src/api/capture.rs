//! Runs that are recorded into the caller's CUDA graph, on an emulated GPU that keeps to CUDA's rules.
//! `python/tests/test_submit.py` has the same on a real one.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use gpuvm::internal::wait_for_stream;
use gpuvm::{Array, CancelToken, DType, DeviceArray, Error, Inputs, Script, Tier};

use super::queued::{ATTENDED, Gpu, Resident, UNATTENDED, on_cpu, script_of, starting_with};
use crate::ensure;
use crate::harness::{Outcome, Suite};

pub fn register(suite: &mut Suite) {
    for tier in [Tier::Interp, Tier::Auto] {
        suite.add(format!("[emulated {tier}] capture/replays"), move || replays(Gpu::new(tier)));
    }
    macro_rules! cases {
        ($($case:ident),* $(,)?) => {$(
            suite.add(concat!("capture/", stringify!($case)), || $case(Gpu::new(Tier::Jit)));
        )*};
    }
    cases!(
        refusals_leave_it_valid,
        shapes_need_no_wait,
        the_graph_keeps_what_it_uses,
        later_graphs_reuse_memory,
        a_replay_can_be_stopped
    );
}

/// The first replay of each pair may trap, and the second must neither hide that nor suffer from it.
fn replays(gpu: Gpu) -> Outcome {
    let copy = "in from: i32[n]; out a: i32[n]; parallel i in 0..n { a[i] = from[i] }";
    let copy = Script::compile("copy.gs", copy)?;
    for &code in UNATTENDED {
        let script = script_of(code)?;
        let mut arrays = Resident::new(gpu.options.device, &starting_with(0, 20)?)?;
        let submit = || script.submit(&arrays.inputs(), &gpu.options);
        let (graph, pending) = gpu.caller.capture(gpu.stream, submit)?;
        let mut pending = pending?;
        let expected_tier = if gpu.options.tier == Tier::Auto { Tier::Jit } else { Tier::Interp };
        ensure!(
            pending.is_captured() && pending.tier().is_none_or(|it| it == expected_tier),
            "`{code}`"
        );
        for firsts in [[77, 1], [2, 3]] {
            let all = [starting_with(firsts[0], 20)?, starting_with(firsts[1], 20)?];
            for a in &all {
                copy.run(&Inputs::new().with("from", a).with("a", &mut arrays.0[0]), &gpu.options)?;
                graph.replay(gpu.stream)?;
            }
            let (found, expected) = (pending.synchronize().err(), on_cpu(&script, &all[0]).err());
            ensure!(found == expected, "`{code}` gave {found:?}, not {expected:?}");
            ensure!(pending.check().is_ok(), "`{code}` gave its trap twice");
            ensure!(arrays.download() == on_cpu(&script, &all[1]), "`{code}` differs");
        }
    }
    Ok(())
}

fn refusals_leave_it_valid(mut gpu: Gpu) -> Outcome {
    gpu.options.print = Some(Arc::new(|_| ()));
    let (a, plain) = (starting_with(1, 9)?, script_of(UNATTENDED[0])?);
    let k = DeviceArray::upload(gpu.options.device, &Array::scalar(2))?;
    let mut arrays = Resident::new(gpu.options.device, &a)?;
    let (inputs, options) = (arrays.inputs(), &gpu.options);
    let is_refused = |attempt: &dyn Fn() -> gpuvm::Result<()>, why: &str| -> Outcome {
        let (_, outcome) = gpu.caller.capture(gpu.stream, attempt)?;
        let is_right = matches!(&outcome, Err(Error::Input(it)) if it.contains(why));
        ensure!(is_right, "{outcome:?} does not say `{why}`");
        Ok(())
    };
    for &(code, why) in ATTENDED {
        is_refused(&|| script_of(code)?.submit(&inputs, options).map(drop), why)?;
    }
    is_refused(&|| plain.run(&inputs, options).map(drop), "use `submit`")?;
    is_refused(&|| plain.submit(&Inputs::new().with("a", &a), options).map(drop), "to the host")?;
    is_refused(&|| wait_for_stream(options.device, gpu.stream), "more than one stream")?;
    let sized = Script::compile("sized.gs", "param k: i32; out y: f32[k]")?;
    is_refused(
        &|| sized.result_shapes(&Inputs::new().with("k", &k), options).map(drop),
        "a param",
    )?;
    is_refused(&|| plain.submit(&inputs.clone().with("k", &k), options).map(drop), "a param")
}

/// A run would begin with a copy of the `inout`, which is read-only.
fn shapes_need_no_wait(gpu: Gpu) -> Outcome {
    let a = DeviceArray::zeros(gpu.options.device, DType::I32, &[9])?;
    let (script, inputs) = (script_of("")?, Inputs::new().with("a", &a));
    let (_, shapes) =
        gpu.caller.capture(gpu.stream, || script.result_shapes(&inputs, &gpu.options))?;
    let expected = [("a".into(), vec![9]), ("b".into(), vec![9]), ("t".into(), vec![])];
    ensure!(shapes.as_deref() == Ok(&expected[..]), "{shapes:?}");
    Ok(())
}

/// The arrays on the host and the partials make staging buffers of several sizes.
fn later_graphs_reuse_memory(gpu: Gpu) -> Outcome {
    let source = "in x: f32[m]; param n: i32; out y: f32[n]
        parallel i in 0..n, j in 0..m { y[i] += x[j] }";
    let (script, mut live) = (Script::compile("sums.gs", source)?, Vec::new());
    for _ in 0..4 {
        for (n, m) in [(100_000, 64), (1, 1), (1, 50_000), (20_000, 64)] {
            let (n, x) = (Array::scalar(n), vec![1.0f32; m]);
            let inputs = Inputs::new().with("n", &n).with("x", &x).leave_on_device("y");
            gpu.caller.capture(gpu.stream, || script.submit(&inputs, &gpu.options).map(drop))?.1?;
        }
        live.push(gpu.counts.live.load(SeqCst));
    }
    ensure!(live[1] == live[3], "the allocations grow: {live:?}");
    Ok(())
}

/// It has large arrays on the host, scratch arrays, bodies, and a long loop with no stage.
fn the_graph_keeps_what_it_uses(gpu: Gpu) -> Outcome {
    let source = "in table: i32[n]; in x: i32[1]; out y: i32[1]; var big: i32[n]
        extern fn f(v: i32) -> i32
        parallel i in 0..1 { big[n - 1] = f(table[n - 1] + x[i]) }
        for j in 0..4000 { y[0] += big[n - 1 - j] }";
    let (script, table) = (Script::compile("kept.gs", source)?, vec![5; 100_000]);
    let bodies = script.bodies("f", &["2 * v"])?;
    let x = DeviceArray::upload(gpu.options.device, &[1][..])?;
    let inputs = Inputs::new().with("table", &table).with("x", &x).with_bodies("f", &bodies);
    let submit = || script.submit(&inputs.leave_on_device("y"), &gpu.options);
    let (graph, pending) = gpu.caller.capture(gpu.stream, submit)?;
    let pending = pending?;
    let y = pending.get_on_device("y").ok_or("no result")?.clone();
    drop((script, bodies, table, x));
    for _ in 0..2 {
        graph.replay(gpu.stream)?;
    }
    gpu.caller.synchronize(gpu.stream)?;
    ensure!(y.download()? == Array::new(&[1], &[12])?, "it gave {:?}", y.download());
    ensure!(!pending.is_done(), "it is done, though it may be replayed");
    drop(graph);
    ensure!(pending.is_done(), "it outlives its graph");
    drop((pending, y));
    let live = gpu.counts.live.load(SeqCst);
    ensure!(live == 2, "{live} allocations are left; a staging buffer has two");
    Ok(())
}

fn a_replay_can_be_stopped(gpu: Gpu) -> Outcome {
    let mut a = DeviceArray::zeros(gpu.options.device, DType::U32, &[1])?;
    let endless = [
        "parallel i in 0..1 { while a[i] != 1 { a[i] += 2 } }",
        "while a[0] != 1 { parallel i in 0..1 { a[i] += 2 } }",
    ];
    for code in endless {
        let script = Script::compile("endless.gs", &format!("inout a: u32[1]; {code}"))?;
        script.submit(&Inputs::new().with("a", &[u32::MAX][..]), &gpu.options)?.wait()?;
        for limit in [Duration::from_millis(50), Duration::from_secs(40)] {
            let (token, mut options) = (CancelToken::new(), gpu.options.clone());
            (options.timeout, options.cancel) = (Some(limit), Some(token.clone()));
            let submit = || script.submit(&Inputs::new().with("a", &mut a), &options);
            let (graph, pending) = gpu.caller.capture(gpu.stream, submit)?;
            let (mut pending, mut expected) = (pending?, Error::Timeout(limit));
            if limit.as_secs() > 0 {
                token.cancel();
                expected = Error::Cancelled;
            }
            for _ in 0..2 {
                graph.replay(gpu.stream)?;
                let found = pending.synchronize().err();
                ensure!(found.as_ref() == Some(&expected), "`{code}` gave {found:?}");
            }
        }
    }
    Ok(())
}
