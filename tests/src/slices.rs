//! A stage that runs in slices, or that has one undone, ends as if it had run whole on the CPU.

use gpuvm::internal::Tuning;
use gpuvm::{Array, Inputs, Options, Script, Tier};

use crate::ensure;
use crate::harness::{Outcome, Suite};
use crate::target::{Target, capture_printing};

/// Sums whose bits depend on their order, with targets along each number of axes, some outside
/// their array, and updates that would show if an item ran twice.
const MIXED: &str = r#"param a: i32; param b: i32; param c: i32; param turns: i32; param bad: i32
    inout counts: i32[2]
    out total: f32; out wide: f64; out any: bool; out rows: f32[a]; out cells: vec2[a, b]; out own: i32[a, b, c]
    total = 0.1
    parallel i in -1..a, j in 0..b, k in 0..c {
        var x = f32((i * 7919 + j * 104729 + k * 31) % 1013) / 7
        for turn in 0..turns { x = x * 0.999 + 0.37 }
        assert(j * c + k < bad or i < 1, "at {}", k)
        total += x; wide -= f64(x) / 3; any |= k == c - 1
        counts[k % 2] += 1
        if i >= 0 { rows[i] += x; cells[i, j] += vec2(x, 1 / x); own[i, j, k] += 1 }
        if j + k == 0 { print("row {}", i) }
    }"#;

pub fn register(suite: &mut Suite) {
    suite.add("slices/any shape keeps the order of sums", any_shape);
    suite.add("slices/folds that meet are not reordered", folds_that_meet);
    suite.add_on(&Target::ALL[1..], "slices/every hand-over", every_hand_over);
    suite.add_on(&[Target::INTERP, Target::ALL[3]], "slices/segments of new bodies", segments);
}

type Ending = (gpuvm::Result<Vec<(String, Array)>>, Vec<String>);

/// `params` are those of [`MIXED`], in order. Also gives the tiers that ran.
fn run(script: &Script, params: [i32; 5], mut options: Options) -> Outcome<(Ending, Vec<Tier>)> {
    let (params, counts) = (params.map(Array::scalar), Array::new(&[2], &[5, 7])?);
    let inputs: Inputs = ["a", "b", "c", "turns", "bad"].into_iter().zip(&params).collect();
    let printed = capture_printing(&mut options);
    let outputs = script.run(&inputs.with("counts", &counts), &options);
    let tiers = outputs.iter().flat_map(|it| &it.stats().stages[0].tiers).map(|it| it.tier);
    let tiers = tiers.collect();
    // Which items print before a trap is not defined.
    let mut lines: Vec<_> = printed.try_iter().filter(|_| outputs.is_ok()).collect();
    lines.sort();
    Ok(((outputs.map(|it| it.into_arrays()), lines), tiers))
}

fn any_shape() -> Outcome {
    let (script, mut random) = (Script::compile("mixed.gs", MIXED)?, fastrand::Rng::with_seed(1));
    for _ in 0..150 {
        let params = [random.i32(1..5), random.i32(1..10), random.i32(1..40), 0, random.i32(..900)];
        let mut options = Target::CPU.options()?;
        let whole = run(&script, params, options.clone())?;
        options.tuning.slices = Some(random.u32(2..40));
        let tuning = options.tuning;
        let sliced = run(&script, params, options)?;
        ensure!(sliced == whole, "with {params:?} and {tuning:?}: {sliced:?}, not {whole:?}");
    }
    Ok(())
}

fn folds_that_meet() -> Outcome {
    let source = "out s: f32[4]
        s[1] = 1e8
        parallel i in 0..4, j in 0..2 { s[1] -= 1.25e7; s[i] += 1 }";
    let (script, mut options) = (Script::compile("meet.gs", source)?, Target::CPU.options()?);
    let whole = script.run(&Inputs::new(), &options)?.into_arrays();
    options.tuning.slices = Some(4);
    let sliced = script.run(&Inputs::new(), &options)?.into_arrays();
    ensure!(sliced == whole, "{sliced:?}, not {whole:?}");
    Ok(())
}

fn every_hand_over(target: Target) -> Outcome {
    use Tier::*;
    let script = Script::compile("mixed.gs", MIXED)?;
    let paths: &[([u32; 2], &[Tier])] = match target.tier {
        Interp => &[([2, 99], &[Cpu, Interp])],
        _ => &[([2, 4], &[Cpu, Interp, Jit]), ([3, 3], &[Cpu, Jit]), ([0, 3], &[Interp, Jit])],
    };
    // A slice must last some milliseconds to be abandoned.
    let long = if target.emulated { 300 } else { 100_000 };
    let cases = [
        ([2, 3, 11, 1, 99], None, false),
        ([2, 3, 11, 1, 25], None, false),
        ([2, 3, 11, 4, 99], Some(3), false),
        ([1, 2, 5, long, 99], None, true),
    ];
    for (params, fuel, abandons) in cases {
        let mut options = Target::CPU.options()?;
        options.fuel = fuel;
        let (whole, _) = run(&script, params, options)?;
        for &(promotions, path) in paths {
            let mut options = target.options()?;
            let (promotions, slices) = (Some(promotions), Some(5));
            (options.fuel, options.tuning) =
                (fuel, Tuning { promotions, slices, abandons, ..Tuning::NONE });
            let (sliced, tiers) = run(&script, params, options)?;
            ensure!(sliced == whole, "with {params:?} on {path:?}: {sliced:?}, not {whole:?}");
            ensure!(sliced.0.is_err() || tiers == path, "it ran on {tiers:?}, not {path:?}");
        }
    }
    Ok(())
}

/// The counter starts outside the table, and one call does not go by it.
fn segments(target: Target) -> Outcome {
    let source = "param bad: i32; const T = [1.0, 2.0]
        extern fn f[m](x: f32, bad: i32) -> f32
        out total: f32; out rows: f32[m]
        parallel k in -3..m, i in 0..3 {
            if k >= 0 { let y = f[k](i / 7, bad) + f[m - 1 - k](1, 998); rows[k] += y; total += y }
        }";
    let script = Script::compile("table.gs", source)?;
    let text = |k| match k % 7 {
        _ if k == 20 => {
            "(x + 1) * (x + 2) / ((x + 3) * (x + 4)) - (x + 5) * (x + 6) / ((x + 7) * (x + 8))"
                .into()
        }
        3 if k > 100 => format!("{{ return T[i32({k} >= bad) * 2] * x }}"),
        4 if k > 130 => {
            format!("{{ var s = x; for j in 0..{k} % 4 + bad % 2 {{ s += 0.1 }}; return s }}")
        }
        _ => format!("x / {k}.5 + {k}"),
    };
    let texts = Vec::from_iter((0..150).map(text));
    let (plain, odd) =
        (Tuning::NONE, Tuning { slices: Some(5), shared_slots: Some(3), ..Tuning::NONE });
    let promoted = Tuning { promotions: Some([1, 99]), slices: Some(4), ..Tuning::NONE };
    for (bad, fuel, tuning) in [
        (999, None, plain),
        (999, None, odd),
        (999, None, promoted),
        (120, None, plain),
        (999, Some(3), plain),
    ] {
        let (bodies, bad) = (script.bodies("f", &texts)?, Array::scalar(bad));
        let inputs = Inputs::new().with("bad", &bad).with_bodies("f", &bodies);
        let run = |target: Target, tuning| -> Outcome<_> {
            let mut options = target.options()?;
            (options.fuel, options.tuning) = (fuel, tuning);
            Ok(script.run(&inputs, &options).map(|it| it.into_arrays()))
        };
        let whole = run(Target::CPU, plain)?;
        for _ in ["in segments", "joined"] {
            let found = run(target, Tuning { segment: Some(64), ..tuning })?;
            ensure!(found == whole, "with {tuning:?}: {found:?}, not {whole:?}");
        }
    }
    Ok(())
}
