//! Atomic float sums, against a sum in big integers. `tests/scripts/atomics` has them in graphs,
//! bodies and libraries.

use fastrand::Rng;
use gpuvm::internal::Tuning;
use gpuvm::{Array, Error, Inputs, Options, Outputs, Script};
use gpuvm_kernel::{Element, Op, Scalar, Type};

use crate::harness::{Outcome, Suite};
use crate::target::Target;
use crate::values::{self, Values};
use crate::{ensure, reference};

pub fn register(suite: &mut Suite) {
    for ty in [Type::F32, Type::F64] {
        suite.add_on(Target::ALL, format!("scatter/awkward sums of {ty}"), move |it| {
            awkward(it, ty)
        });
        suite.add_on(Target::NATIVE, format!("scatter/long sums of {ty}"), move |it| long(it, ty));
    }
    suite.add_on(Target::NATIVE, "scatter/a few of many targets", few_of_many);
    suite.add_on(&Target::ALL[1..], "scatter/slices on three tiers", slices);
    suite.add_on(Target::ALL, "scatter/a batch", batch);
    suite.add_on(Target::ALL, "scatter/more updates than are inlined", many_updates);
    suite.add("scatter/the memory budget", budget);
    suite.add("scatter/the reference agrees with math.fsum", known_answers);
}

/// A script that scatters, with its inputs and the right answer.
struct Sums {
    script: Script,
    arrays: [Array; 3],
    expected: Values,
}

impl Sums {
    /// Each row has a target's old value, and then what is added to it.
    fn new(ty: Type, rows: &[Vec<f64>]) -> Outcome<Self> {
        let cast = if ty == Type::F32 { Op::ToF32 } else { Op::Mov };
        let typed = |&value: &f64| reference::apply(cast, &[Scalar::new(value)]);
        let line =
            |items: Vec<_>| Values { element: Element::of(ty), shape: vec![items.len()], items };
        let (mut updates, mut olds, mut expected) = (Vec::new(), Vec::new(), Vec::new());
        for (key, row) in (0..).zip(rows) {
            let row = Vec::from_iter(row.iter().map(typed));
            updates.extend(row[1..].iter().map(|&value| (key, value)));
            olds.push(row[0]);
            expected.push(reference::scattered_sum(row[0], &row[1..]));
        }
        Rng::with_seed(1).shuffle(&mut updates);
        let (keys, x): (Vec<i32>, _) = updates.into_iter().unzip();
        let source = format!(
            "in keys: i32[n]; in x: {ty}[n]; inout sums: {ty}[m]
             parallel i in 0..n {{ sums[keys[i]] += x[i] }}"
        );
        let arrays = [Array::new(&[keys.len()], &keys)?, line(x).to_array(), line(olds).to_array()];
        Ok(Self { script: Script::compile("sums.gs", &source)?, arrays, expected: line(expected) })
    }

    fn inputs(&self) -> Inputs<'_> {
        ["keys", "x", "sums"].into_iter().zip(&self.arrays).collect()
    }

    fn check(&self, outputs: Outputs) -> Outcome {
        Ok(values::expect(&outputs, "sums", &self.expected)?)
    }

    fn run(&self, options: &Options) -> Outcome {
        self.check(self.script.run(&self.inputs(), options)?)
    }
}

/// The exponents of a type's least and greatest powers of two, and the bits of its significand.
fn range(ty: Type) -> (i32, i32, i32) {
    if ty == Type::F32 { (-149, 127, 24) } else { (-1074, 1023, 53) }
}

fn power(exponent: i32) -> f64 {
    2f64.powi(exponent / 2) * 2f64.powi(exponent - exponent / 2)
}

/// Rows whose values differ in size by up to a few digits, or by any amount, and some that cancel.
fn random_rows(ty: Type, count: usize, length: usize) -> Vec<Vec<f64>> {
    let ((least, most, _), mut random) = (range(ty), Rng::with_seed(2));
    let row = |number: usize| {
        let (middle, spread) = (random.i32(least..=most), [0, 10, 40, 150, 2000][number % 5]);
        let mut value = |_| {
            let exponent = (middle + random.i32(-spread..=spread)).clamp(least, most);
            (random.f64() - 0.5) * 2.0 * power(exponent)
        };
        let mut row = Vec::from_iter((0..length).map(&mut value));
        if number.is_multiple_of(3) {
            row[0] = 0.0;
            row.extend(row.clone()[2..].iter().map(|value| -value));
        }
        row
    };
    (0..count).map(row).collect()
}

fn awkward(target: Target, ty: Type) -> Outcome {
    let ((least, most, bits), inf) = (range(ty), f64::INFINITY);
    let (tiny, half_ulp) = (power(least), power(-bits));
    let greatest = (2.0 - 2.0 * half_ulp) * power(most);
    let mut rows = vec![
        vec![-0.0, -0.0],
        vec![-0.0, 0.0],
        vec![0.0, 1.0, -1.0],
        vec![1.0, inf, -greatest, -greatest],
        vec![1.0, inf, -inf],
        vec![-inf, 1.0],
        vec![1.0, f64::NAN, 1.0],
        vec![0.0, greatest, greatest, -greatest],
        vec![0.0, greatest, power(most - bits)],
        vec![0.0, greatest, power(most - bits), -power(most - 90)],
        vec![tiny, tiny, 3.0 * tiny, -7.0 * tiny],
        vec![0.0, power(least + bits - 1), -tiny],
        vec![0.0, greatest, tiny, -greatest],
        // An `f32` word wraps after a few hundred of these.
        [0.0, 3.999].into_iter().chain([-3.999; 700]).collect(),
    ];
    // Ties, and what breaks them, at each position in a digit.
    for (scale, sign) in (0..32).map(power).zip([1.0, -1.0].into_iter().cycle()) {
        for (odd, nudge) in [(0.0, 0.0), (2.0, 0.0), (0.0, 1.0), (2.0, -1.0)] {
            let row = [0.0, 1.0 + odd * half_ulp, half_ulp, nudge * power(-90)];
            rows.push(row.map(|value| sign * scale * value).into());
        }
    }
    rows.extend(random_rows(ty, if target.emulated { 30 } else { 300 }, 12));
    Sums::new(ty, &rows)?.run(&target.options()?)
}

/// Words wrap, while other items displace the digits that they hold.
fn long(target: Target, ty: Type) -> Outcome {
    let length = if target.is_gpu() { 1 << 20 } else { 40_000 };
    let ones = 1.0 - power(-range(ty).2);
    let mut rows = vec![vec![4.0 * ones; length], vec![-ones * power(-100); length]];
    rows[1].extend([ones * power(28), power(100), -power(100)]);
    rows.extend(random_rows(ty, 5, length / 20));
    Sums::new(ty, &rows)?.run(&target.options()?)
}

/// A large array's targets share marks, and its last group is not whole.
fn few_of_many(target: Target) -> Outcome {
    let source = "param m: i32; out wrong: i32
        var grid: vec2[m]
        for step in 0..2 { parallel i in 0..m // 7 + 1 { grid[m - 1 - 7 * i] += vec2(0.5, i) } }
        parallel j in 0..m {
            let back = m - 1 - j
            wrong += i32(any(grid[j] != where(back % 7 == 0, vec2(1, back // 7 * 2), vec2(0))))
        }";
    let m = Array::scalar(if target.is_gpu() { 7 << 20 | 1 } else { 7 * 20_001 + 1 });
    let inputs = Inputs::new().with("m", &m);
    let outputs = Script::compile("grid.gs", source)?.run(&inputs, &target.options()?)?;
    let wrong = &outputs.into_arrays()[0].1;
    ensure!(*wrong == Array::scalar(0), "{wrong:?} targets are wrong");
    Ok(())
}

fn slices(target: Target) -> Outcome {
    for ty in [Type::F32, Type::F64] {
        let mut options = target.options()?;
        let promotions = Some(if target.tier == gpuvm::Tier::Jit { [2, 4] } else { [2, 99] });
        options.tuning = Tuning { promotions, slices: Some(6), abandons: true, ..Tuning::NONE };
        let sums = Sums::new(ty, &random_rows(ty, 5, 40))?;
        let outputs = sums.script.run(&sums.inputs(), &options)?;
        let tiers = &outputs.stats().stages[0].tiers;
        ensure!(tiers.len() > 1, "it ran on only {tiers:?}");
        sums.check(outputs)?;
    }
    Ok(())
}

fn batch(target: Target) -> Outcome {
    let shapes = [(Type::F32, 3), (Type::F64, 5), (Type::F32, 40)];
    let all = shapes.map(|(ty, count)| Sums::new(ty, &random_rows(ty, count, 6)));
    let all = all.into_iter().collect::<Outcome<Vec<_>>>()?;
    let inputs = Vec::from_iter(all.iter().map(Sums::inputs));
    let runs = Vec::from_iter(all.iter().map(|it| &it.script).zip(&inputs));
    let results = gpuvm::run_batch(&runs, &target.options()?);
    all.iter().zip(results).try_for_each(|(sums, outputs)| sums.check(outputs?))
}

fn many_updates(target: Target) -> Outcome {
    let updates = "sums[i % 2] += 1\n".repeat(70);
    let source = format!(
        "out sums: f32[2]; parallel i in 0..2 {{ sums[i % 2] += 1e30\n{updates}sums[i % 2] -= 1e30 }}"
    );
    let mut options = target.options()?;
    options.fuel = Some(0);
    let outputs = Script::compile("many.gs", &source)?.run(&Inputs::new(), &options)?;
    let sums = &outputs.into_arrays()[0].1;
    ensure!(*sums == Array::new(&[2], &[70f32; 2])?, "{sums:?}");
    Ok(())
}

/// The shapes are found with no memory taken.
fn budget() -> Outcome {
    let source = "out grid: vec4[256, 256, 256]; parallel i in 0..9 { grid[i // 2, 0, 0] += 1 }";
    let script = Script::compile("grid.gs", source)?;
    let shapes = |memory: u64, fast_math| {
        let mut options = Options::default();
        (options.memory, options.fast_math) = (Some(memory), fast_math);
        script.result_shapes(&Inputs::new(), &options)
    };
    shapes(5 << 30, false)?;
    shapes(1 << 28, true)?;
    let refusal = shapes(4 << 30, false).err();
    let is_right =
        matches!(&refusal, Some(Error::Input(why)) if why.contains("`grid (exact sums)`"));
    ensure!(is_right, "{refusal:?}");
    Ok(())
}

fn known_answers() -> Outcome {
    for (values, answer) in [
        (&[0.1; 10][..], 1.0),
        (&[1e16, 1.0, 1e-10], 1.0000000000000002e16),
        (&[1e16, 1.0], 1e16),
        (&[0.1, 0.2, -0.3], 2.7755575615628914e-17),
        (&[-5e-324, -1e-310, 3e-323], -9.9999999999975e-311),
    ] {
        let values = Vec::from_iter(values.iter().copied().map(Scalar::new));
        let sum = reference::scattered_sum(Scalar::new(0f64), &values);
        ensure!(sum == Scalar::new::<f64>(answer), "{values:?} gives {sum}");
    }
    Ok(())
}
