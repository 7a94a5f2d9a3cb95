//! Whole runs whose inputs, sizes or answers take Rust to work out.

use std::fmt::Write;
use std::fs;
use std::time::{Duration, Instant};

use gpuvm::{Array, Error, Inputs, Options, Script, Tier};
use gpuvm_kernel::{Element, Op, Scalar};

use crate::harness::{Outcome, Suite, data};
use crate::target::{Target, capture_printing, require_gpu};
use crate::values::{self, Values};
use crate::{ensure, reference};

pub fn register(suite: &mut Suite) {
    suite.add_on(Target::ALL, "runs/sums of small grids", |target| sums(target, SMALL_GRIDS));
    suite.add_on(Target::NATIVE, "runs/sums of large grids", |target| sums(target, LARGE_GRIDS));
    suite.add_on(Target::NATIVE, "runs/sums along slow axes", sums_along_slow_axes);
    suite.add_on(Target::ALL, "runs/random words", random_words);
    suite.add("runs/philox known answers", philox_known_answers);
    suite.add_on(Target::ALL, "runs/doubling calls", doubling_calls);
    suite.add_on(Target::ALL, "runs/many live values", many_live_values);
    suite.add_on(Target::NATIVE, "runs/bounded printing", bounded_printing);
    suite.add_on(Target::ALL, "runs/threads share a script", threads_share_a_script);
    suite.add("runs/a bad script fails alike twice", bad_script_twice);
    suite.add("[auto] runs/promotion", promotion);
}

/// Sizes on both sides of a warp, a tile and a block, along each axis.
const SMALL_GRIDS: &[[usize; 3]] =
    &[[1, 1, 1], [1, 1, 31], [1, 1, 257], [3, 5, 7], [2, 33, 1], [67, 1, 3], [2, 2, 65], [2, 0, 3]];
const LARGE_GRIDS: &[[usize; 3]] = &[
    [1, 1, 1024],
    [1, 1, 1025],
    [1, 1, 150_001],
    [1, 3, 4099],
    [1, 4099, 3],
    [4099, 1, 2],
    [20_011, 1, 1],
    [33, 31, 35],
    [2, 129, 255],
];

/// Float sums have just the promised order, over all three axes, the last two and the last.
fn sums(target: Target, grids: &[[usize; 3]]) -> Outcome {
    let script = Script::compile(
        "sums.gs",
        "in x: f32[a, b, c]
         out all: f32
         out planes: f64[a]
         out rows: f32[a, b]
         parallel i in 0..a, j in 0..b, k in 0..c {
             all += x[i, j, k]
             planes[i] += f64(x[i, j, k]) * 0.1
             rows[i, j] -= x[i, j, k]
         }",
    )?;
    let mut random = fastrand::Rng::with_seed(1);
    for shape in grids {
        let spread = |_| (random.f32() - 0.5) * (1 << random.u32(..20)) as f32;
        let x: Vec<f32> = (0..shape.iter().product()).map(spread).collect();
        let totals = |kept: usize, term: fn(f32) -> Scalar| {
            let terms: Vec<_> = x.iter().map(|&x| Some(term(x))).collect();
            let (zero, length) = (Scalar::zero(term(0.0).ty), shape[kept..].iter().product());
            let total = |row: usize| {
                let total =
                    reference::pairwise(Op::Add, &terms[row * length..][..length], &shape[kept..]);
                reference::apply(Op::Add, &[zero, total.unwrap_or(zero)])
            };
            let items = (0..shape[..kept].iter().product()).map(total).collect();
            Values { element: Element::of(zero.ty), shape: shape[..kept].to_vec(), items }
        };
        let expected = [
            ("all", totals(0, Scalar::new)),
            ("planes", totals(1, |x| Scalar::new(f64::from(x) * 0.1))),
            ("rows", totals(2, |x| Scalar::new(-x))),
        ];
        let x = Array::new(shape, &x)?;
        for units in [None, Some(1), Some(3)] {
            let mut options = target.options()?;
            options.tuning.units = units;
            let outputs = script.run(&Inputs::new().with("x", &x), &options)?;
            for (name, values) in &expected {
                values::expect(&outputs, name, values)
                    .map_err(|why| format!("{why}, for {shape:?} in {units:?} units"))?;
            }
        }
    }
    Ok(())
}

/// They have the bits of the same sums of a transposed copy, whose order [`sums`] checks.
fn sums_along_slow_axes(target: Target) -> Outcome {
    let script = Script::compile(
        "slow.gs",
        "in x: f32[a, b, c]
         var t: f32[c, b, a]
         var u: f32[c, a, b]
         var firsts: f32[b, c]
         var copied: f32[c, b]
         var both: f64[2, c]
         var most: f32[2, c]
         var counts: i32[c]
         parallel i in 0..a, j in 0..b, k in 0..c { t[k, j, i] = x[i, j, k]; u[k, i, j] = x[i, j, k] }
         parallel j in 0..b, k in 0..c, i in 0..a { firsts[j, k] += x[i, j, k] }
         parallel k in 0..c, j in 0..b, i in 0..a { copied[k, j] += t[k, j, i] }
         parallel k in 0..c, i in 0..a, j in 0..b {
             if x[i, j, k] > -1 { both[0, k] += f64(x[i, j, k]) * 0.1 }
             most[0, k] max= x[i, j, k]
             counts[k] += 1
         }
         parallel k in 0..c, i in 0..a, j in 0..b {
             if u[k, i, j] > -1 { both[1, k] += f64(u[k, i, j]) * 0.1 }
             most[1, k] max= u[k, i, j]
         }
         parallel j in 0..b, k in 0..c { assert(firsts[j, k] == copied[k, j]) }
         parallel k in 0..c {
             assert(both[0, k] == both[1, k] and most[0, k] == most[1, k] and counts[k] == a * b)
         }",
    )?;
    let mut random = fastrand::Rng::with_seed(1);
    for shape in [[1, 1, 9], [5, 3, 16], [300, 1, 33], [37, 41, 3], [3, 11, 300], [9, 1, 2049]] {
        let spread = |_| (random.f32() - 0.5) * (1 << random.u32(..20)) as f32;
        let x = Array::new(&shape, &Vec::from_iter((0..shape.iter().product()).map(spread)))?;
        for units in [None, Some(1), Some(7)] {
            let mut options = target.options()?;
            options.tuning.units = units;
            let outcome = script.run(&Inputs::new().with("x", &x), &options);
            outcome.map_err(|why| format!("{why}, for {shape:?} in {units:?} units"))?;
        }
    }
    Ok(())
}

/// Items that draw different numbers of words each get their own stream's, in order.
fn random_words(target: Target) -> Outcome {
    let script = Script::compile(
        "random.gs",
        "param seed: u64
         param first: i64
         out words: u32[40, 10]
         parallel i in 0..40 {
             var r = rng(seed, first + i)
             for k in 0..10 - i % 7 { words[i, k] = r.bits() }
         }",
    )?;
    for (seed, first) in [(0, 0), (u64::MAX, -20), (0x299f_31d0_a409_3822, (1 << 32) - 20)] {
        let word = |position: i64| match (position / 10, position % 10) {
            (i, k) if k < 10 - i % 7 => reference::random_word(seed, (first + i) as u64, k as u32),
            _ => 0,
        };
        let expected = Array::new(&[40, 10], &(0..400).map(word).collect::<Vec<_>>())?;
        let (seed, first) = (Array::scalar(seed), Array::scalar(first));
        let inputs = Inputs::new().with("seed", &seed).with("first", &first);
        values::expect(&script.run(&inputs, &target.options()?)?, "words", &Values::of(&expected))?;
    }
    Ok(())
}

/// A script cannot set a whole counter, so the published answers vouch for the reference, and the
/// reference for the tiers.
fn philox_known_answers() -> Outcome {
    let text = fs::read_to_string(data("philox4x32-10.txt")?)?;
    ensure!(text.lines().count() >= 3, "the known answers are missing");
    for line in text.lines() {
        let words = line.split_whitespace().skip(2).map(|word| u32::from_str_radix(word, 16));
        let words = words.collect::<Result<Vec<_>, _>>()?;
        let got = reference::philox(words[..4].try_into()?, words[4..6].try_into()?);
        ensure!(got == words[6..], "got {got:08x?} for {line}");
    }
    Ok(())
}

/// 40 functions, each calling the one before twice, would take 2^40 steps to inline.
fn doubling_calls(target: Target) -> Outcome {
    let mut source = String::from("out y: i32[3]\nfn f0(x: i32) -> i32 { return x + 1 }\n");
    for level in 1..=40 {
        let call = format!("f{}", level - 1);
        let body = format!("if x % 2 == 0 {{ return {call}(x + 1) }}; return {call}(x + 3)");
        writeln!(source, "fn f{level}(x: i32) -> i32 {{ {body} }}")?;
    }
    source.push_str("parallel i in 0..3 { y[i] = f40(2 * i) }");
    let outputs =
        Script::compile("doubling.gs", &source)?.run(&Inputs::new(), &target.options()?)?;
    Ok(values::expect(&outputs, "y", &Values::of(&Array::new(&[3], &[81, 83, 85])?))?)
}

/// More values are live at once than registers or shared memory can hold.
fn many_live_values(target: Target) -> Outcome {
    const LIVE: usize = 600;
    let mut source = String::from("param iterations = 2\nout y: u32[70]\nparallel i in 0..70 {\n");
    (0..LIVE).try_for_each(|k| writeln!(source, "var v{k} = u32(i + {k})"))?;
    source.push_str("for iteration in 0..iterations {\n");
    (0..LIVE).try_for_each(|k| writeln!(source, "v{k} = 3 * v{k} + v{}", (k + LIVE - 1) % LIVE))?;
    writeln!(source, "}}\ny[i] = v{}\n}}", LIVE - 1)?;

    let item = |i: u32| {
        let mut v: Vec<u32> = (i..).take(LIVE).collect();
        for k in (0..LIVE).chain(0..LIVE) {
            v[k] = v[k].wrapping_mul(3).wrapping_add(v[(k + LIVE - 1) % LIVE]);
        }
        v[LIVE - 1]
    };
    let expected = Array::new(&[70], &(0..70).map(item).collect::<Vec<_>>())?;
    let outputs = Script::compile("live.gs", &source)?.run(&Inputs::new(), &target.options()?)?;
    Ok(values::expect(&outputs, "y", &Values::of(&expected))?)
}

/// A stage that prints too much loses lines, but no results.
fn bounded_printing(target: Target) -> Outcome {
    const ITEMS: usize = 300_000;
    let source = format!("out n: i32\nparallel i in 0..{ITEMS} {{ print(\"{{}}\", i); n += 1 }}");
    let mut options = target.options()?;
    let lines = capture_printing(&mut options);
    let outputs = Script::compile("chatter.gs", &source)?.run(&Inputs::new(), &options)?;
    let count = lines.try_iter().count();
    ensure!((100..ITEMS).contains(&count), "{count} lines were printed");
    Ok(values::expect(&outputs, "n", &Values::of(&Array::scalar(ITEMS as i32)))?)
}

/// Runs of one script on several threads keep their own arguments, results and traps.
fn threads_share_a_script(target: Target) -> Outcome {
    let source = "param n: i32
                  out sum: i32
                  parallel i in 0..n { assert(n % 5 != 0 or i < n - 1, \"fifth\"); sum += i }";
    let (script, options) = (Script::compile("shared.gs", source)?, target.options()?);
    let run = |n: i32| match script.run(&Inputs::new().with("n", &Array::scalar(n)), &options) {
        Ok(outputs) if n % 5 != 0 => {
            values::expect(&outputs, "sum", &Values::of(&Array::scalar(n * (n - 1) / 2)))
        }
        Err(Error::Trap(trap)) if n % 5 == 0 && trap.item == [i128::from(n) - 1] => Ok(()),
        other => Err(format!("n = {n} gave {other:?}")),
    };
    std::thread::scope(|scope| {
        let start =
            |thread: i32| scope.spawn(move || (1..20).try_for_each(|k| run(thread * 999 + k)));
        [0, 1, 2, 3].map(start).into_iter().try_for_each(|thread| Ok(thread.join().unwrap()?))
    })
}

fn bad_script_twice() -> Outcome {
    let [first, second] = [(); 2].map(|()| Script::compile("bad.gs", "out y: f32\ny = z").err());
    ensure!(
        matches!(first, Some(Error::Compile(_))) && first == second,
        "{first:?}, then {second:?}"
    );
    Ok(())
}

/// A hot script starts on an interpreter and ends up compiled, with the same bits all the way.
fn promotion() -> Outcome {
    require_gpu()?;
    let script = Script::compile(
        "hot.gs",
        "out rows: f32[512]
         parallel y in 0..512, x in 0..2048 {
             var v = f32(x + y) * 0.001
             for k in 0..100 + x % 50 { v = sin(v) + sqrt(v * v + 0.5) * 0.25 }
             rows[y] += v * x
         }",
    )?;
    let (mut tiers, mut first) = (Vec::new(), None);
    let backstop = Instant::now() + Duration::from_secs(30);
    while !tiers.contains(&Tier::Jit) {
        ensure!(Instant::now() < backstop, "never promoted: it ran on {tiers:?}");
        let outputs = script.run(&Inputs::new(), &Options::default())?;
        tiers.extend(
            outputs.stats().stages.iter().flat_map(|stage| &stage.tiers).map(|ran| ran.tier),
        );
        tiers.dedup();
        values::expect_same(&outputs, first.get_or_insert_with(|| outputs.clone()))?;
    }
    ensure!(tiers[0] != Tier::Jit, "it waited for the compiler");
    Ok(())
}
