//! `Script::bodies`, as a program that breeds formulas uses it.

mod literals;
mod scopes;

use gpuvm::{Array, Bodies, BodyOptions, Error, Inputs, OnError, Options, Role, Script};

use crate::ensure;
use crate::harness::{Outcome, Suite};
use crate::target::Target;

pub fn register(suite: &mut Suite) {
    suite.add_on(Target::ALL, "bodies/a population is kept and shared", population);
    suite.add_on(&[Target::CPU], "bodies/large private arrays part a chunk", crowded);
    suite.add("bodies/every bad one is listed", every_bad_one);
    suite.add_on(Target::ALL, "bodies/bad ones may be kept as traps", kept_as_traps);
    suite.add("bodies/wrong ones are refused", wrong_ones);
    suite.add("bodies/they get the diagnostics of scripts", diagnostics);
    literals::register(suite);
    scopes::register(suite);
}

const TABLE: &str = "
    in x: f32[n, 2]
    fn twice(v: f32) -> f32 { return 2 * v }
    extern fn f[m](x: f32[len]) -> f32
    out y: f32[m, n]
    parallel k in 0..m, i in 0..n { y[k, i] = f[k](x[i]) }";

fn run(script: &Script, bodies: &Bodies, x: &[f32], options: &Options) -> gpuvm::Result<Vec<f32>> {
    let x = Array::new(&[x.len() / 2, 2], x)?;
    let outputs = script.run(&Inputs::new().with("x", &x).with_bodies("f", bodies), options)?;
    Ok(outputs.get("y").and_then(Array::as_slice).expect("`y` holds floats").to_vec())
}

/// `x2` suits only the first call, and is a trap in both.
fn kept_as_traps(target: Target) -> Outcome {
    let source = "const LONG = [1.0, 2.0, 3.0]; const SHORT = [4.0, 5.0]
        param wanted = 0
        extern fn f[m](x: f32[len]) -> f32
        extern fn uncalled[u](x: f32)
        out y: f32[m, 2]
        parallel k in 0..m {
            y[k, 0] = try f[k](LONG) else -1
            y[k, 1] = if k == wanted { f[k](SHORT) } else { try f[k](SHORT) else -1 }
        }";
    let (script, mut kept) = (Script::compile("kept.gs", source)?, BodyOptions::default());
    kept.on_error = OnError::Trap;
    let mut texts = vec!["x1"; 70];
    (texts[1], texts[69]) = ("{x}", "x2");
    let bodies = script.bodies_with("f", &texts, &kept)?;
    ensure!(bodies.errors().keys().eq(&[1, 69]), "{:?}", bodies.errors());
    let uncalled = script.bodies_with("uncalled", &["{ }", "{ y }"], &kept)?;
    ensure!(uncalled.errors().keys().eq(&[1]), "{:?}", uncalled.errors());

    let inputs = Inputs::new().with_bodies("f", &bodies).with_bodies("uncalled", &uncalled);
    let outputs = script.run(&inputs, &target.options()?)?;
    let row = |k| if bodies.errors().contains_key(&k) { [-1f32; 2] } else { [2.0, 5.0] };
    let expected: Vec<f32> = (0..70).flat_map(row).collect();
    ensure!(outputs.get("y").and_then(Array::as_slice) == Some(&expected[..]), "{outputs:?}");
    let last = Array::scalar(69);
    let error = script.run(&inputs.with("wanted", &last), &target.options()?).err();
    let said = error.map(|it| it.to_string()).unwrap_or_default();
    let expected = "this body did not compile: there is no `x2` (item 69)";
    ensure!(said.starts_with("f[69]:1: ") && said.ends_with(expected), "{said}");
    Ok(())
}

/// Plain formulas and others, mixed over two chunks and a bit.
fn population(target: Target) -> Outcome {
    const COUNT: u8 = 131;
    let text = |k| match k % 5 {
        0 => format!("twice(x0) - {k}"),
        1 => format!("{{ var t: f32[2]; t[{k} % len] = x[1]; return t[1] }}"),
        _ => format!("(x0 + {k}) / x1^2"),
    };
    let value = |k: u8, x: &[f32]| match k % 5 {
        0 => 2.0 * x[0] - f32::from(k),
        1 => x[1] * f32::from(k % 2),
        _ => (x[0] + f32::from(k)) / (x[1] * x[1]),
    };
    let (script, options) = (Script::compile("table.gs", TABLE)?, target.options()?);
    let bodies = script.bodies("f", &Vec::from_iter((0..COUNT).map(text)))?;
    ensure!(bodies.len() == usize::from(COUNT), "{bodies:?}");
    let inputs: [&[f32]; 2] = [&[0.3, 1.7], &[-2.5, 0.1, 9.0, 3.0, 1e3, 7.0]];
    let results = std::thread::scope(|scope| {
        let threads =
            inputs.map(|x| scope.spawn(|| run(&script.clone(), &bodies.clone(), x, &options)));
        threads.map(|thread| thread.join().expect("a run does not panic"))
    });
    for (x, found) in inputs.into_iter().zip(results) {
        let expected = (0..COUNT).flat_map(|k| x.chunks(2).map(move |row| value(k, row)));
        let (found, expected) = (found?, Vec::from_iter(expected));
        ensure!(found == expected, "{found:?}, not {expected:?}");
    }
    Ok(())
}

/// Together, these arrays are over the limit.
fn crowded(target: Target) -> Outcome {
    let text = |k| format!("{{ var t: f32[40_000 + {k}]; t[len] = {k}; return t[2] }}");
    let script = Script::compile("table.gs", TABLE)?;
    let bodies = script.bodies("f", &[0, 1, 2].map(text))?;
    let found = run(&script, &bodies, &[0.0; 2], &target.options()?)?;
    ensure!(found == [0.0, 1.0, 2.0], "{found:?}");
    Ok(())
}

fn every_bad_one() -> Outcome {
    // `x1` suits the first call, and not the second.
    let script = Script::compile("table.gs", &format!("{TABLE}\nin z: f32[1]; y[0, 0] = f[0](z)"))?;
    let mut texts = ["x0"; 200];
    (texts[3], texts[70], texts[199]) = ("x1", "x0 +", "x0 * y");
    let Err(Error::Compile(report)) = script.bodies("f", &texts) else {
        return Err("bad bodies are accepted".into());
    };
    let headings = Vec::from_iter(report.lines().filter(|line| line.starts_with("error")));
    let expected = [
        "error: in f[3]: there is no `x1`",
        "error: in f[70]: expected a value, but the text ends",
        "error: in f[199]: unknown name `y`",
    ];
    ensure!(headings == expected && report.contains("f[199]:1:6"), "{report}");
    Ok(())
}

fn diagnostics() -> Outcome {
    let script = Script::compile(
        "a.gs",
        "out sums: f32[4]; out y: i32[8]
        extern fn f[m](k: i32, sums: f32[4]) -> i32
        parallel i in 0..8 { y[i] = f[0](i, sums) }",
    )?;
    for (text, cause) in [
        ("{ return k ^ 2 }", "error: in f[1]: `^` is exclusive or"),
        ("{ let a = 10**10; return a }", "`10**10` is beyond the range of `i32`"),
        ("{ return i32(f32(k) * 1e-50) }", "`1e-50` is beyond the range of `f32`"),
        ("{ for i in 10..0 { k += i }; return k }", "this range is empty"),
        ("{ sums[0] += 1; return i32(sums[0]) }", "`sums` cannot be read"),
        ("k * 2^40", "`2^40` is beyond the range of `i32`"),
    ] {
        let error = script.bodies("f", &["k", text]).err();
        let is_right = matches!(&error, Some(Error::Compile(why)) if why.contains(cause));
        ensure!(is_right, "{text}: {error:?} does not say: {cause}");
        let stored = script.stored_bodies("f", &["k", text], &<_>::default(), &<_>::default());
        ensure!(stored.is_ok(), "{text} is refused when stored");
    }

    let texts = ["k^2", "{ sums[k % 4] += 0.5; sums[k % 3] max= 1; return k }"];
    let bodies = script.bodies("f", &texts)?;
    let heading = "warning: in f[1]: one stage combines into `sums` in two ways";
    ensure!(
        matches!(bodies.warnings(), [only] if only.starts_with(heading)),
        "{:?}",
        bodies.warnings()
    );
    Ok(())
}

fn wrong_ones() -> Outcome {
    const SOURCE: &str = "extern fn one() -> i32; extern fn two[2]() -> i32";
    let [script, twin] = [Script::compile("a.gs", SOURCE)?, Script::compile("a.gs", SOURCE)?];
    let declared = Vec::from_iter(script.declarations().into_iter().map(|it| (it.role, it.shape)));
    ensure!(declared == [(Role::Extern, vec![]), (Role::Extern, vec![Some(2)])], "{declared:?}");

    let (one, two) = (script.bodies("one", &["1"])?, script.bodies("two", &["1", "2"])?);
    let number = Array::new(&[], &[1u32])?;
    let first = || Inputs::new().with_bodies("one", &one);
    let both = || first().with_bodies("two", &two);
    let run = |script: &Script, inputs: Inputs| script.run(&inputs, &Options::default()).err();
    ensure!(run(&script, both()).is_none(), "the right bodies are refused");
    for (error, cause) in [
        (script.bodies("one", &["1", "2"]).err(), "`one` takes one body, but is given 2"),
        (script.bodies("two", &["1"]).err(), "`two` takes a table of 2, but is given 1"),
        (script.bodies("three", &["1"]).err(), "no extern fn `three`; it has `one`, `two`"),
        (run(&twin, both()), "the bodies given for `one` were made for another script"),
        (run(&script, first()), "the extern fn `two` is not given"),
        (run(&script, first().with_bodies("two", &one)), "`two` were made for `one`"),
        (run(&script, both().with_bodies("one", &one)), "`one` is given twice"),
        (run(&script, both().with("one", &number)), "`one` takes bodies, not an array"),
    ] {
        let is_right = matches!(&error, Some(Error::Input(why)) if why.contains(cause));
        ensure!(is_right, "{error:?} does not say: {cause}");
    }
    Ok(())
}
