//! The limits on a run, each from both sides, and code that would get round them if it could.

use std::fmt::Write;
use std::thread;
use std::time::Duration;

use gpuvm::{Array, CancelToken, Error, Inputs, Options, Script, run_batch};

use super::{run, still_works};
use crate::ensure;
use crate::harness::{Outcome, Stop, Suite, flag};
use crate::target::{Target, capture_printing};

pub fn register(suite: &mut Suite) {
    let interpreters = &[Target::CPU, Target::INTERP];
    suite.add_on(Target::ALL, "safety/doubling calls run out of fuel", doubling_calls_need_fuel);
    suite.add("safety/calls are free up to 2^22 instructions", free_calls);
    suite.add_on(Target::ALL, "safety/doubling calls can be stopped", doubling_calls_stop);
    suite.add_on(Target::ALL, "safety/the memory budget", memory_budget);
    suite.add_on(Target::NATIVE, "safety/printed lines", printed_lines);
    suite.add_on(&[Target::CPU], "safety/items in a stage", items_in_a_stage);
    suite.add_on(Target::NATIVE, "safety/the deepest code on a small stack", small_stack);
    suite.add_on(interpreters, "safety/70,000 live values", live_values);
    suite.add_on(interpreters, "safety/a script of 100,000 lines", long_script);
    suite.add_on(interpreters, "safety/a million formulas", million_formulas);
}

/// `f<depth>` makes 2^depth calls, and has no loop.
fn doubling(depth: u32) -> String {
    let mut source = String::from("out y: u32[2]\nfn f0(x: u32) -> u32 { return x * x + 1 }\n");
    source.extend(
        (0..depth).map(|k| format!("fn f{}(x: u32) -> u32 {{ return f{k}(f{k}(x)) }}\n", k + 1)),
    );
    source
}

/// Runs 2^40 calls at top level, in a stage and in a body, and gives how each ends.
fn run_doubling(options: impl Fn() -> Outcome<Options>) -> Outcome<Vec<Option<Error>>> {
    let source = doubling(40);
    let mut endings = Vec::new();
    for code in ["y[0] = f40(y[1])", "parallel i in 0..2 { y[i] = f40(u32(i)) }"] {
        endings.push(run(&format!("{source}{code}"), &options()?).err());
    }
    let code = "extern fn g(x: u32) -> u32\nparallel i in 0..2 { y[i] = g(u32(i)) }";
    let script = Script::compile("test.gs", &format!("{source}{code}"))?;
    let bodies = script.bodies("g", &["f40(x)"])?;
    endings.push(script.run(&Inputs::new().with_bodies("g", &bodies), &options()?).err());
    Ok(endings)
}

fn doubling_calls_need_fuel(target: Target) -> Outcome {
    let with_fuel = |target: Target, fuel| {
        let mut options = target.options()?;
        (options.fuel, options.timeout) = (Some(fuel), Some(Duration::from_secs(60)));
        Ok(options)
    };
    let endings = run_doubling(|| with_fuel(target, 2))?;
    let is_out =
        |it: &_| matches!(it, Some(Error::Trap(trap)) if trap.message.starts_with("out of fuel"));
    ensure!(endings.iter().all(is_out), "they ended with {endings:?}");
    let on_cpu = run_doubling(|| with_fuel(Target::CPU, 2))?;
    ensure!(endings == on_cpu, "they ended with {endings:?}, but on the CPU with {on_cpu:?}");

    // The calls of any ordinary script are free.
    let modest = format!("{}parallel i in 0..1 {{ y[i] = f9(u32(i)) }}", doubling(9));
    let expected = (0..1 << 9).fold(0u32, |x, _| x.wrapping_mul(x).wrapping_add(1));
    let outputs = run(&modest, &with_fuel(target, 0)?)?;
    ensure!(outputs.get("y") == Some(&Array::new(&[2], &[expected, 0])?), "f9 is wrong");
    Ok(())
}

/// Only one call of `long` is made, but all count. The sizes leave the optimiser some room.
fn free_calls() -> Outcome {
    let mut options = Target::CPU.options()?;
    options.fuel = Some(0);
    let long =
        format!("fn long(x: u32) -> u32 {{ {}return x }}", "x = x * x + 1; ".repeat(1 << 12));
    for (calls, is_free) in [(500, true), (512, false)] {
        let rest = "y = long(y); ".repeat(calls - 1);
        let source =
            format!("{long}\nparam x: u32 = 0\nout y: u32\ny = long(x)\nif x > 0 {{ {rest} }}");
        let error = run(&source, &options).err().map(|error| error.to_string());
        let ran_out = error.as_ref().map(|it| it.starts_with("test.gs:4: out of fuel"));
        ensure!(ran_out == (!is_free).then_some(true), "{calls} calls ended with {error:?}");
    }
    Ok(())
}

/// The token is cancelled only once the code has been seen to run.
fn doubling_calls_stop(target: Target) -> Outcome {
    let endings = run_doubling(|| {
        let (mut options, token) = (target.options()?, CancelToken::new());
        let reports = std::sync::atomic::AtomicU32::new(0);
        (options.cancel, options.timeout) = (Some(token.clone()), Some(Duration::from_secs(60)));
        options.progress = Some(std::sync::Arc::new(move |progress| {
            let count = || reports.fetch_add(1, std::sync::atomic::Ordering::SeqCst);
            if !progress.is_preparing && count() == 3 {
                token.cancel();
            }
        }));
        Ok(options)
    })?;
    ensure!(endings.iter().all(|it| *it == Some(Error::Cancelled)), "they ended with {endings:?}");
    still_works(&target.options()?)
}

fn memory_budget(target: Target) -> Outcome {
    let cases = [
        (
            "out a: f64[10]; var b: u8[20]; parallel i in 0..9 { print(\"\"); a[i] = b[i] }",
            100,
            "`b`, which is u8[20]",
        ),
        (
            "param n = 6; out a: vec2[n]; var b: i16[n, n]; b[0, 0] = 1; a[0].x = b[n - 1, 1]",
            120,
            "`b`, which is i16[6, 6]",
        ),
        (
            "out a: f32[2]; parallel k in 0..50, i in 0..3 { if k < 2 { a[k] += 1 } }",
            408,
            "the reductions of the stage on line 1",
        ),
        (
            "out a: f32[3]; parallel i in 0..3 { var h: f32[500]; h[i] = 1; a[i] = h[2 * i] }",
            6012,
            "the private arrays of the stage on line 1",
        ),
    ];
    let mut options = target.options()?;
    drop(capture_printing(&mut options));
    for (source, needed, cause) in cases {
        options.memory = Some(needed);
        run(source, &options)?;
        options.memory = Some(needed - 1);
        let why = format!(
            "with {cause}, the run needs {needed} bytes, but its memory budget is {}",
            needed - 1
        );
        let error = run(source, &options).err();
        ensure!(error == Some(Error::Input(why)), "`{source}` ended with {error:?}");
    }

    // An input is the caller's own, unless it is copied to be written. A batch has a budget each.
    let x = Array::new(&[100], &[1u8; 100])?;
    let inputs = Inputs::new().with("x", &x);
    let sources = ["in x: u8[n]; out y: u8[99]", "inout x: u8[n]", "in x: u8[n]; out y: u8[n - 1]"];
    let scripts = sources.map(|source| Script::compile("test.gs", source));
    let scripts = scripts.into_iter().collect::<Result<Vec<_>, _>>()?;
    options.memory = Some(99);
    let results = run_batch(&Vec::from_iter(scripts.iter().map(|it| (it, &inputs))), &options);
    ensure!(matches!(results[..], [Ok(_), Err(Error::Input(_)), Ok(_)]), "it gave {results:?}");
    Ok(())
}

fn printed_lines(target: Target) -> Outcome {
    let mut options = target.options()?;
    let printed = capture_printing(&mut options);
    for (items, last) in
        [(9_999, "end"), (10_000, "... and 1 more; a run prints at most 10000 lines")]
    {
        run(&format!("parallel i in 0..{items} {{ print(\"item\") }}; print(\"end\")"), &options)?;
        let lines: Vec<String> = printed.try_iter().collect();
        ensure!(lines[items..] == [last], "after {items} lines came {:?}", &lines[items..]);
    }
    Ok(())
}

/// The first item traps, which shows that the stage has begun.
fn items_in_a_stage(target: Target) -> Outcome {
    for (extra, expected) in
        [(0, "begun (item [0, 0])"), (1, "a stage may have at most 2^48 items")]
    {
        let source = format!(
            "parallel i in 0..1 << 24, j in 0..(1 << 24) + {extra} {{ assert(j > 0, \"begun\") }}"
        );
        let error = run(&source, &target.options()?).err().map(|error| error.to_string());
        ensure!(error == Some(format!("test.gs:1: {expected}")), "it ended with {error:?}");
    }
    Ok(())
}

/// A thread of musl's has 128 KiB. A failure here ends the whole suite.
fn small_stack(target: Target) -> Outcome {
    let nested = |depth, open: &str, middle: &str, close: &str| {
        format!("{}{middle}{}", open.repeat(depth), close.repeat(depth))
    };
    // A loop and two calls each keep the functions from being inlined.
    let mut source =
        String::from("param p = 1\nout y: i32[3]\nfn f0(x: i32) -> i32 { return x }\n");
    for k in 0..254 {
        let steps = "v = v * p + x // p - x; ".repeat(8);
        let body = format!("var v = x; {steps}if p == 0 {{ return f{k}(0) }}; return f{k}(v) + 1");
        writeln!(source, "fn f{}(x: i32) -> i32 {{ {body} }}", k + 1)?;
    }
    source += "extern fn g[m](x: f32) -> f32\ny[0] = f254(p)\nparallel i in 1..3 {\n";
    source += &nested(250, "if p > 0 { ", "y[i] = f254(i)", " }");
    source += &format!("\ny[i] += i32(g[i - 1]({}))\n}}", nested(120, "abs(", "1.0", ")"));
    let bodies = [nested(120, "(", "x", ")"), nested(120, "max(0, ", "x", ")")];

    let options = target.options()?;
    let work = || {
        let script = Script::compile("deep.gs", &source)?;
        let script = Script::assemble("deep.gasm", &script.disassemble())?;
        let script = Script::from_bytes("deep.gvm", &script.to_bytes())?;
        let bodies = script.bodies("g", &bodies)?;
        // The driver's compiler needs what it needs, so on a GPU it has a thread of its own.
        let mut options = options.clone();
        options.cancel = Some(CancelToken::new());
        script.run(&Inputs::new().with_bodies("g", &bodies), &options)
    };
    let outputs = thread::scope(|scope| {
        let small = thread::Builder::new().stack_size(128 << 10).spawn_scoped(scope, work)?;
        Outcome::Ok(small.join().map_err(|_| "it panicked")??)
    })?;
    ensure!(outputs.get("y") == Some(&Array::new(&[3], &[255, 256, 257])?), "it gave {outputs:?}");
    Ok(())
}

/// These take an unoptimised build minutes.
fn require_speed() -> Outcome {
    match cfg!(debug_assertions) && !flag("GPUVM_TEST_HUGE") {
        true => Err(Stop::Skipped("it needs --release".into())),
        false => Ok(()),
    }
}

/// More than 16 bits could number.
fn live_values(target: Target) -> Outcome {
    const LIVE: u32 = 70_000;
    require_speed()?;
    let mut source = String::from("param iterations = 2\nout y: u32[3]\nparallel i in 0..3 {\n");
    source.extend((0..LIVE).map(|k| format!("var v{k} = u32(i)\n")));
    source += "for iteration in 0..iterations {\nv0 += 1\n";
    source.extend((1..LIVE).map(|k| format!("v{k} += v{}\n", k - 1)));
    write!(source, "}}\ny[i] = v{}\n}}", LIVE - 1)?;
    let item = |i: u32| {
        let first = (0..LIVE).map(|k| (k + 1) * i + 1);
        first.fold(1, u32::wrapping_add)
    };
    let outputs = run(&source, &target.options()?)?;
    ensure!(outputs.get("y") == Some(&Array::new(&[3], &[0, 1, 2].map(item))?), "y is wrong");
    Ok(())
}

fn long_script(target: Target) -> Outcome {
    const LINES: u32 = 100_000;
    require_speed()?;
    let lines: String = (0..LINES).map(|k| format!("v = v * v + {k}\n")).collect();
    let source =
        format!("out y: u32[2]\nparallel i in 0..2 {{\nvar v = u32(i)\n{lines}y[i] = v\n}}");
    let item = |i| (0..LINES).fold(i, |v: u32, k| v.wrapping_mul(v).wrapping_add(k));
    let outputs = run(&source, &target.options()?)?;
    ensure!(outputs.get("y") == Some(&Array::new(&[2], &[0, 1].map(item))?), "y is wrong");
    Ok(())
}

fn million_formulas(target: Target) -> Outcome {
    const COUNT: usize = 1_000_000;
    require_speed()?;
    let source = "extern fn f[m](x: f32) -> f32
        out y: f32[m]
        parallel k in 0..m, i in 0..3 { y[k] += f[k](i) }";
    let script = Script::compile("many.gs", source)?;
    let bodies = script.bodies("f", &Vec::from_iter((0..COUNT).map(|k| format!("x * x + {k}"))))?;
    let outputs = script.run(&Inputs::new().with_bodies("f", &bodies), &target.options()?)?;
    let expected: Vec<f32> = (0..COUNT).map(|k| (5 + 3 * k) as f32).collect();
    ensure!(outputs.get("y") == Some(&Array::new(&[COUNT], &expected)?), "y is wrong");
    Ok(())
}
