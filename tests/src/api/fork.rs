//! A process that is forked after its parent has used a GPU and all the cores, or while it does.

use std::process::Command;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::thread;

use gpuvm::{Array, Inputs, Loader, Options, Script, Tier, run_batch};

use crate::ensure;
use crate::harness::{Outcome, Suite, flag, root};
use crate::target::Target;

/// Set in a process that runs nothing but one of these tests. The harness itself may hold locks.
const ALONE: &str = "GPUVM_TEST_ALONE";

pub fn register(suite: &mut Suite) {
    let mut add = |targets, name: &'static str, test: fn(Target) -> Outcome| {
        suite.add_on(targets, name, move |target| {
            if flag(ALONE) {
                return test(target);
            }
            let mut command = Command::new(std::env::current_exe()?);
            let output = command
                .args(["--exact", &format!("[{target}] {name}")])
                .env(ALONE, "1")
                .output()?;
            let text =
                String::from_utf8_lossy(&output.stdout) + String::from_utf8_lossy(&output.stderr);
            ensure!(text.contains("ok. 1 passed"), "{text}");
            Ok(())
        });
    };
    let gpus: &[Target] = &[Target::JIT, Target { emulated: true, ..Target::JIT }];
    add(gpus, "fork/the child runs on the cpu", after_using_a_gpu);
    add(&[Target::CPU], "fork/while other threads run scripts", while_threads_run);
}

/// Does `work` in a forked child, which a signal ends if it hangs.
fn in_child(work: impl FnOnce() -> bool) -> Outcome {
    // SAFETY: the child uses only gpuvm and `malloc`, which both allow it, and leaves by `_exit`.
    unsafe {
        let (child, mut status) = (libc::fork(), 1);
        if child == 0 {
            libc::alarm(100);
            libc::_exit(i32::from(!work()));
        }
        libc::waitpid(child, &mut status, 0);
        ensure!(status == 0, "the child ended with {status:#x}");
    }
    Ok(())
}

/// The threads keep making new plans, so that they often hold a lock at the moment of a fork.
fn while_threads_run(_: Target) -> Outcome {
    let source = "use \"lib/shading.gs\"; extern fn f(x: f32) -> f32; out sum: f32
                  parallel i in 0..64 { sum += f(sphere(vec3(0.0, 3.0, 4.0), 1)) }";
    let load = || Loader::new().compile("sum.gs", source, root().join("programs"));
    let (script, has_ended) = (load()?, AtomicBool::new(false));
    let bodies = script.bodies("f", &["x / 2"])?;
    let is_right = |fuel: u64| {
        let (inputs, mut options) = (Inputs::new().with_bodies("f", &bodies), Options::default());
        options.fuel = Some(fuel);
        let mut all = run_batch(&[(&script, &inputs); 2], &options);
        all.push(script.run(&inputs, &options));
        let sum = Array::scalar(128f32);
        load().is_ok()
            && all.iter().all(|it| it.as_ref().is_ok_and(|it| it.get("sum") == Some(&sum)))
    };
    thread::scope(|scope| {
        let work = || (1..12).cycle().take_while(|_| !has_ended.load(SeqCst)).all(is_right);
        let threads = [(); 3].map(|()| scope.spawn(work));
        let outcome = (1..12).cycle().take(40).try_for_each(|fuel| in_child(|| is_right(fuel)));
        has_ended.store(true, SeqCst);
        ensure!(
            threads.into_iter().all(|it| it.join().expect("no panic")),
            "the parent went wrong"
        );
        outcome
    })
}

fn after_using_a_gpu(target: Target) -> Outcome {
    let source = "extern fn f[m](x: u32) -> u32; param n: i32; out sum: u32
                  parallel i in 0..n { sum += f[0](u32(i)) }";
    let script = Script::compile("sum.gs", source)?;
    let mut options = target.options()?;
    let mut sum = |tier, count: i32| -> Outcome {
        options.tier = tier;
        let (bodies, n) = (script.bodies("f", &["x"; 70])?, Array::scalar(count));
        let inputs = Inputs::new().with("n", &n).with_bodies("f", &bodies);
        let expected = Array::scalar((0..count as u32).fold(0, u32::wrapping_add));
        let alone = script.run(&inputs, &options);
        for outputs in run_batch(&[(&script, &inputs); 2], &options).into_iter().chain([alone]) {
            ensure!(outputs?.get("sum") == Some(&expected), "the sum is wrong on {tier}");
        }
        Ok(())
    };
    sum(target.tier, 9)?;
    sum(Tier::Cpu, 100_000)?;

    in_child(|| {
        let outcomes = [Tier::Auto, Tier::Cpu, target.tier].map(|tier| sum(tier, 100_000));
        eprintln!("{outcomes:?}");
        matches!(&outcomes, [Ok(()), Ok(()), Err(why)] if format!("{why:?}").contains("`spawn`"))
    })?;
    sum(target.tier, 9)
}
