//! Cancelling runs, and reports of progress.

use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::SeqCst};
use std::sync::{Arc, Mutex, mpsc};
use std::thread;
use std::time::Duration;

use gpuvm::internal::install_driver;
use gpuvm::{Array, CancelToken, Error, Inputs, Options, Progress, Script, Tier, run_batch};

use crate::emulator::Emulator;
use crate::ensure;
use crate::harness::{Outcome, Suite};
use crate::target::Target;

/// Ends a run that cancelling has failed to.
const BACKSTOP: Duration = Duration::from_secs(40);

const ENDLESS: [(&str, &str); 5] = [
    ("top-level code", "out a: u32; while a != 1 { a += 2 }"),
    ("one item", "out a: u32[1]; parallel i in 0..1 { while a[i] != 1 { a[i] += 2 } }"),
    ("many items", "out a: u32[50000]; parallel i in 0..50000 { while a[i] != 1 { a[i] += 2 } }"),
    ("a loop of stages", "out a: u32[9]; while a[0] != 1 { parallel i in 0..9 { a[i] += 2 } }"),
    ("a vast stage", "out a: u32; parallel i in 0..1 << 24, j in 0..1 << 23 { a ^= u32(i * j) }"),
];

pub fn register(suite: &mut Suite) {
    for (name, source) in ENDLESS {
        let name = format!("stopping/{name}");
        suite.add_on(Target::ALL, name, move |target| is_cancelled(target, &[source]));
    }
    suite.add_on(Target::ALL, "stopping/a batch", |target| {
        is_cancelled(target, &[ENDLESS[1].1, ENDLESS[2].1, ENDLESS[3].1])
    });
    suite.add_on(Target::ALL, "stopping/before it starts", before_it_starts);
    suite.add_on(&Target::NATIVE[1..], "stopping/while kernels load", while_kernels_load);
    suite.add("stopping/beside runs that fill the cores", beside_runs_that_fill_the_cores);
    suite.add("stopping/during a compile", during_a_compile);
    #[cfg(unix)]
    suite.add("stopping/by Ctrl-C", by_ctrl_c);
}

/// Gives the options a token, which the callback cancels at the first report that `is_last`.
fn cancel_when(options: &mut Options, is_last: impl Fn(&Progress) -> bool + Send + Sync + 'static) {
    let token = CancelToken::new();
    options.cancel = Some(token.clone());
    options.progress = Some(Arc::new(move |progress| {
        if is_last(progress) {
            token.cancel();
        }
    }));
}

fn is_cancelled(target: Target, sources: &[&str]) -> Outcome {
    let (mut options, reporters) = (target.options()?, Arc::new(Mutex::new(Vec::new())));
    let (seen, running) = (reporters.clone(), AtomicU32::new(0));
    options.timeout = Some(BACKSTOP);
    cancel_when(&mut options, move |progress| {
        seen.lock().expect("no panic").push((thread::current().id(), progress.elapsed));
        !progress.is_preparing && running.fetch_add(1, SeqCst) == 3
    });
    let scripts = sources.iter().map(|source| Script::compile("endless.gs", source));
    let (scripts, inputs) = (scripts.collect::<Result<Vec<_>, _>>()?, Inputs::new());
    let batch: Vec<_> = scripts.iter().map(|script| (script, &inputs)).collect();
    let start = std::time::Instant::now();
    for result in run_batch(&batch, &options) {
        ensure!(matches!(result, Err(Error::Cancelled)), "it gave {result:?}");
    }
    ensure!(start.elapsed() < BACKSTOP, "only the time-out stopped it");
    let reports = reporters.lock().expect("no panic");
    let is_here = |&(thread, _): &(_, _)| thread == thread::current().id();
    ensure!(reports.iter().all(is_here), "progress came on other threads: {reports:?}");
    ensure!(reports.is_sorted_by_key(|&(_, elapsed)| elapsed), "time went back: {reports:?}");
    still_works(&target.options()?)
}

/// Loading a kernel, or making or destroying a graph, waits for the endless one, and shuts its
/// thread out of the driver meanwhile.
fn while_kernels_load(target: Target) -> Outcome {
    let (options, has_ended) = (Target::JIT.options()?, AtomicBool::new(false));
    let load = || {
        (0..).take_while(|_| !has_ended.load(SeqCst)).try_for_each(|k: u32| {
            let stage = format!("parallel i in 0..1 {{ a[i] += {} }}", 1 + k / 4);
            let source = format!("out a: u32[1]; while a[0] < 9 {{ {stage} }}");
            Script::compile("new.gs", &source)?.run(&Inputs::new(), &options).map(drop)
        })
    };
    thread::scope(|scope| {
        let loader = scope.spawn(load);
        let outcome = (0..3).try_for_each(|_| is_cancelled(target, &[ENDLESS[1].1]));
        has_ended.store(true, SeqCst);
        loader.join().expect("no panic")?;
        outcome
    })
}

/// Others end, and can be stopped, while those go on.
fn beside_runs_that_fill_the_cores() -> Outcome {
    let (plain, token) = (Target::CPU.options()?, CancelToken::new());
    let (endless, (running, reports)) =
        (Script::compile("endless.gs", ENDLESS[4].1)?, mpsc::channel());
    let mut options = plain.clone();
    (options.cancel, options.timeout) = (Some(token.clone()), Some(BACKSTOP));
    options.progress = Some(Arc::new(move |_| _ = running.send(thread::current().id())));
    let beside = || -> Outcome {
        let first = reports.recv_timeout(BACKSTOP)?;
        while reports.recv_timeout(BACKSTOP)? == first {}
        let source = "out a: u32[1 << 16]; parallel i in 0..1 << 16, j in 0..16 { a[i] += 1 }";
        let outputs = Script::compile("large.gs", source)?.run(&Inputs::new(), &plain)?;
        ensure!(
            outputs.get("a") == Some(&Array::new(&[1 << 16], &[16u32; 1 << 16])?),
            "it is wrong"
        );
        is_cancelled(Target::CPU, &[ENDLESS[4].1])
    };
    thread::scope(|scope| {
        let runs = [(); 2].map(|()| scope.spawn(|| endless.run(&Inputs::new(), &options).err()));
        let outcome = beside();
        token.cancel();
        let errors = runs.map(|run| run.join().expect("no panic"));
        ensure!(errors.iter().all(|it| *it == Some(Error::Cancelled)), "they gave {errors:?}");
        outcome
    })
}

fn sum() -> gpuvm::Result<Script> {
    Script::compile("sum.gs", "out sum: i32; parallel i in 0..100 { sum += i }")
}

fn still_works(options: &Options) -> Outcome {
    let outputs = sum()?.run(&Inputs::new(), options)?;
    ensure!(outputs.get("sum") == Some(&Array::scalar(4950)), "the next run gave {outputs:?}");
    Ok(())
}

fn before_it_starts(target: Target) -> Outcome {
    let (mut options, token) = (target.options()?, CancelToken::new());
    options.cancel = Some(token.clone());
    still_works(&options)?;
    token.cancel();
    let result = Script::compile("nothing.gs", "out a: i32")?.run(&Inputs::new(), &options);
    ensure!(matches!(result, Err(Error::Cancelled)), "it gave {result:?}");
    Ok(())
}

fn during_a_compile() -> Outcome {
    static IS_BLOCKED: AtomicBool = AtomicBool::new(true);
    let mut emulator = Emulator::new(75);
    emulator.tamper = |ptx| {
        let iterations = (0..BACKSTOP.as_millis()).take_while(|_| IS_BLOCKED.load(SeqCst));
        iterations.for_each(|_| thread::sleep(Duration::from_millis(1)));
        IS_BLOCKED.store(false, SeqCst);
        ptx.into()
    };
    let mut plain = Options::default();
    plain.device = install_driver(Box::new(emulator));
    for tier in [Tier::Jit, Tier::Interp] {
        plain.tier = tier;
        let (mut cancelled, mut limited) = (plain.clone(), plain.clone());
        cancel_when(&mut cancelled, |progress| progress.is_preparing);
        let limit = *limited.timeout.insert(Duration::from_millis(30));
        for (options, expected) in [(cancelled, Error::Cancelled), (limited, Error::Timeout(limit))]
        {
            let error = sum()?.run(&Inputs::new(), &options).err();
            ensure!(error == Some(expected), "on {tier} it gave {error:?}");
        }
    }
    ensure!(IS_BLOCKED.swap(false, SeqCst), "a run waited for the compile");
    still_works(&plain)
}

#[cfg(unix)]
fn by_ctrl_c() -> Outcome {
    use std::io::{BufRead, BufReader};
    use std::os::unix::process::{CommandExt, ExitStatusExt};
    use std::process::Stdio;

    let folder = tempfile::tempdir()?;
    let (script, output) = (folder.path().join("endless.gs"), folder.path().join("a.npy"));
    std::fs::write(&script, format!("print(\"started\")\n{}", ENDLESS[2].1))?;
    std::fs::write(&output, "old")?;
    let mut command = crate::harness::gpuvm();
    command.arg("run").arg(&script).arg("-o").arg(&output).args(["--timeout", "40"]);
    // The suite may be a background job, which ignores the signal.
    // SAFETY: `signal` may be called between `fork` and `exec`.
    unsafe { command.pre_exec(|| Ok(_ = libc::signal(libc::SIGINT, libc::SIG_DFL))) };
    let mut child = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn()?;
    BufReader::new(child.stdout.as_mut().expect("it is piped")).read_line(&mut String::new())?;
    // SAFETY: the child has not been waited for, so the id is still its own.
    unsafe { libc::kill(child.id() as i32, libc::SIGINT) };
    let ended = child.wait_with_output()?;
    let is_clean =
        ended.status.signal() == Some(libc::SIGINT) && ended.stderr == b"error: cancelled\n";
    ensure!(is_clean, "it ended with {ended:?}");
    let (contents, files) = (std::fs::read(&output)?, std::fs::read_dir(&folder)?.count());
    ensure!(contents == b"old" && files == 2, "it left {files} files, and {contents:?}");
    Ok(())
}
