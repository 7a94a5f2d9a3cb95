//! Runs that are left queued, and the caller's stream.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;
use std::{panic, thread};

use gpuvm::{
    Array, CancelToken, DType, DeviceArray, Error, Inputs, Script, Stream, Tier, run_batch,
};

use crate::ensure;
use crate::harness::{Outcome, Suite};
use crate::target::Target;

pub fn register(suite: &mut Suite) {
    suite.add_on(Target::ALL, "submit/gives what run does", gives_what_run_does);
    suite.add_on(
        &Target::ALL[1..],
        "submit/a chain outlives its parts",
        a_chain_outlives_its_parts,
    );
    suite.add_on(&Target::ALL[1..], "submit/can be stopped", can_be_stopped);
    suite.add_on(&Target::ALL[3..], "submit/a panic is no success", a_panic_is_no_success);
    suite.add_on(&Target::NATIVE[1..], "submit/the stream orders runs", the_stream_orders_runs);
    suite.add_on(&Target::NATIVE[1..], "submit/threads come and go", threads_come_and_go);
}

const MORE: &str = "inout x: i32[n]; out sum: i32; parallel i in 0..n { x[i] += i; sum += x[i] }";

fn gives_what_run_does(target: Target) -> Outcome {
    let mut options = target.options()?;
    options.print = Some(Arc::new(|_| ()));
    let endings = [
        "",
        "parallel i in 0..9 { a[i] += i; t += a[i] }",
        "parallel i in 0..9 { a[i] += i }; swap(a, c); parallel i in 0..9 { b[i] = a[i] + c[i] }",
        "b[0] = 4; swap(a, b); parallel i in 0..9 { a[i] += 1; b[i] += 2; c[i] = 3 }",
        "parallel i in 0..9 { t += i }; t *= 2",
        "parallel i in 0..9 { print(\"{}\", i); b[i] = 1 }",
        "parallel i in 3..9, j in 0..2 { b[i] += a[n + i - 7] + j }",
    ];
    for (ending, size) in endings.into_iter().flat_map(|it| [(it, 9), (it, 70_000)]) {
        let declarations = "inout a: i32[n]; out b: i32[n]; out t: i32; var c: i32[n]";
        let script = Script::compile("ending.gs", &format!("{declarations}\n{ending}"))?;
        let a = vec![5; size];
        let inputs = Inputs::new().with("a", &a);
        let expected = script.run(&inputs, &options).map(|it| it.into_arrays());
        let found = script.submit(&inputs, &options).and_then(|it| it.wait());
        ensure!(found.map(|it| it.into_arrays()) == expected, "`{ending}` differs, for {size}");

        let (Ok(expected), false) = (expected, target == Target::CPU) else { continue };
        let mut a = DeviceArray::upload(options.device, &Array::new(&[size], &a)?)?;
        let inputs = Inputs::new().with("a", &mut a).leave_on_device("b");
        let outputs = script.submit(&inputs, &options)?.wait()?;
        let b = outputs.get_on_device("b").ok_or("no result")?;
        let found = [a.download()?, b.download()?, outputs.get("t").ok_or("no result")?.clone()];
        let is_same = found.iter().eq(expected.iter().map(|(_, array)| array));
        ensure!(is_same, "`{ending}` differs on the GPU, for {size}");
    }
    Ok(())
}

fn a_chain_outlives_its_parts(target: Target) -> Outcome {
    let options = target.options()?;
    let (script, mut chain) = (Script::compile("more.gs", MORE)?, Vec::new());
    let mut x = DeviceArray::zeros(options.device, DType::I32, &[100])?;
    for _ in 0..4 {
        chain.push(script.submit(&Inputs::new().with("x", &mut x), &options)?);
    }
    drop((script, x, options));
    drop(chain.remove(1));
    let sum = |pending: gpuvm::Pending| Ok(pending.wait()?.into_arrays().remove(0).1);
    let sums = thread::spawn(move || chain.into_iter().rev().map(sum).collect::<Outcome<Vec<_>>>());
    let sums = sums.join().expect("no panic")?;
    ensure!(sums == [4, 3, 1].map(|runs| Array::scalar(4950 * runs)), "the sums are wrong");
    Ok(())
}

fn can_be_stopped(target: Target) -> Outcome {
    let endless = [
        "parallel i in 0..1 { while a[i] != 1 { a[i] += 2 } }",
        "parallel i in 0..1 { a[i] = 2 }; parallel i in 0..1 { while a[i] != 1 { a[i] += 2 } }",
        "while a[0] != 1 { parallel i in 0..1 { a[i] += 2 } }",
        "parallel i in 0..1 { a[i] = 2 }
         while a[0] != 1 { a[0] += 2; if a[0] == 3 { parallel i in 0..1 { a[i] = 0 } } }",
    ];
    for code in endless {
        let script = Script::compile("endless.gs", &format!("out a: u32[1]; {code}"))?;
        let mut options = target.options()?;
        options.timeout = Some(Duration::from_secs(40));
        for by_token in [true, false] {
            options.cancel = by_token.then(CancelToken::new);
            let pending = script.submit(&Inputs::new(), &options)?;
            ensure!(!pending.is_done(), "`{code}` has ended");
            options.cancel.as_ref().map_or_else(|| pending.cancel(), CancelToken::cancel);
            let error = pending.wait().err();
            ensure!(error == Some(Error::Cancelled), "`{code}` gave {error:?}");
        }

        let limit = Duration::from_millis(if target.emulated { 2 } else { 100 });
        options.timeout = Some(limit);
        let error = script.submit(&Inputs::new(), &options).and_then(|it| it.wait()).err();
        ensure!(error == Some(Error::Timeout(limit)), "`{code}` gave {error:?}");
    }
    Ok(())
}

fn a_panic_is_no_success(target: Target) -> Outcome {
    let endless = "out a: u32[1]; parallel i in 0..1 { while a[i] != 1 { a[i] += 2 } }";
    let mut options = target.options()?;
    options.timeout = Some(Duration::from_secs(2));
    let is_waiting = Arc::new(AtomicBool::new(false));
    let panics = is_waiting.clone();
    options.progress = Some(Arc::new(move |_| {
        if panics.load(SeqCst) {
            panic::resume_unwind(Box::new(()));
        }
    }));
    let mut pending = Script::compile("endless.gs", endless)?.submit(&Inputs::new(), &options)?;
    is_waiting.store(true, SeqCst);
    let outcome = panic::catch_unwind(panic::AssertUnwindSafe(|| pending.synchronize()));
    ensure!(outcome.is_err(), "the callback was not called: {outcome:?}");
    ensure!(pending.wait().is_err(), "the run seems to have ended well");
    Ok(())
}

/// Each reader is on another thread, so only the stream can hold it back until the writer ends.
fn the_stream_orders_runs(target: Target) -> Outcome {
    let slow = "inout x: u32[1]
                parallel i in 0..1 { var v = x[i]; for k in 0..200000 { v = v * 3 + 1 }; x[i] = v }";
    let copy = "in x: u32[1]; out y: u32[1]; parallel i in 0..1 { y[i] = x[i] }";
    let (slow, copy) = (Script::compile("slow.gs", slow)?, Script::compile("copy.gs", copy)?);
    let (mut options, mut expected) = (target.options()?, 0u32);
    // SAFETY: the legacy default stream is always there.
    options.stream = Some(unsafe { Stream::from_raw(0) });
    let mut x = DeviceArray::zeros(options.device, DType::U32, &[1])?;
    copy.run(&Inputs::new().with("x", &x), &options)?;
    for (tier, scripts) in [(target.tier, 1), (target.tier, 3), (Tier::Cpu, 1)] {
        let pending = slow.submit(&Inputs::new().with("x", &mut x), &options)?;
        expected = (0..200_000).fold(expected, |v, _| v.wrapping_mul(3).wrapping_add(1));
        let (inputs, mut options) = (Inputs::new().with("x", &x), options.clone());
        options.tier = tier;
        let read = || run_batch(&vec![(&copy, &inputs); scripts], &options);
        for outputs in thread::scope(|scope| scope.spawn(read).join().expect("no panic")) {
            let is_right = outputs?.get("y") == Some(&Array::new(&[1], &[expected])?);
            ensure!(is_right, "{scripts} scripts on {tier} did not wait");
        }
        pending.wait()?;
    }
    Ok(())
}

/// Each ends with work queued on its stream.
fn threads_come_and_go(target: Target) -> Outcome {
    let (more, options) = (Script::compile("more.gs", MORE)?, target.options()?);
    let submit = || {
        let mut x = DeviceArray::zeros(options.device, DType::I32, &[100])?;
        more.submit(&Inputs::new().with("x", &mut x), &options)
    };
    for _ in 0..20 {
        let all = thread::scope(|scope| {
            [(); 8].map(|()| scope.spawn(submit)).map(|it| it.join().expect("no panic"))
        });
        for pending in all {
            let outputs = pending?.wait()?;
            ensure!(outputs.get("sum") == Some(&Array::scalar(4950)), "it gave {outputs:?}");
        }
    }
    Ok(())
}
