//! Batches: each script must end just as it would alone, whatever the others do.

mod driver_calls;

use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use gpuvm::internal::{Tuning, install_driver};
use gpuvm::{Array, Bodies, Error, Inputs, Options, Outputs, Script, run_batch};

use crate::emulator::Emulator;
use crate::harness::{Outcome, Suite};
use crate::target::{Target, capture_printing};
use crate::values::{self, Values};
use crate::{ensure, generated};

pub fn register(suite: &mut Suite) {
    let few_units = Tuning { shared_slots: Some(4), units: Some(2), ..Tuning::NONE };
    for (seeds, fuel, tuning) in [
        (0..24, None, Tuning::default()),
        (24..40, Some(30), Tuning::default()),
        (40..56, None, few_units),
    ] {
        suite.add_on(Target::ALL, format!("batches/generated {seeds:?}"), move |target| {
            let cases = seeds.clone().map(generated::case);
            let mut options = target.options()?;
            (options.fuel, options.tuning) = (fuel, tuning);
            as_alone(cases.collect::<Result<_, _>>()?, &options).map(drop)
        });
    }
    suite.add_on(Target::ALL, "batches/failures in place", failures_in_place);
    suite.add_on(Target::ALL, "batches/folds into one element", folds_into_one_element);
    suite.add_on(Target::ALL, "batches/one script with several bodies", several_bodies);
    suite.add_on(Target::ALL, "batches/large arrays", large_arrays);
    // A wait behind another test's endless kernel would rightly count as the sound scripts' time.
    for &target in Target::ALL {
        let name = format!("[{target}] batches/a time-out strikes one");
        match target.is_gpu() {
            true => suite.add_alone(name, move || a_timeout_strikes_one(target)),
            false => suite.add(name, move || a_timeout_strikes_one(target)),
        }
    }
    suite.add("batches/a wait for the driver is shared", a_wait_for_the_driver_is_shared);
    suite.add_on(Target::ALL, "batches/lines come script by script", lines_come_in_order);
    suite.add("batches/none", || {
        ensure!(run_batch(&[], &Options::default()).is_empty(), "results from nowhere");
        Ok(())
    });
    driver_calls::register(suite);
}

/// A script, with all that it is given.
pub struct Case {
    pub script: Script,
    pub arrays: Vec<(String, Array)>,
    pub bodies: Vec<(String, Bodies)>,
}

impl Case {
    fn new(source: &str) -> Outcome<Self> {
        let script = Script::compile("case.gs", source)?;
        Ok(Self { script, arrays: Vec::new(), bodies: Vec::new() })
    }

    fn inputs(&self) -> Inputs<'_> {
        let arrays = self.arrays.iter().map(|(name, array)| (name.as_str(), array)).collect();
        self.bodies.iter().fold(arrays, |inputs, (name, bodies)| inputs.with_bodies(name, bodies))
    }
}

fn run_cases(cases: &[Case], options: &Options) -> Vec<gpuvm::Result<Outputs>> {
    let inputs: Vec<Inputs> = cases.iter().map(Case::inputs).collect();
    run_batch(&cases.iter().map(|case| &case.script).zip(&inputs).collect::<Vec<_>>(), options)
}

/// Checks a batch against each script's run on its own, on the CPU, and gives its results.
fn as_alone(cases: Vec<Case>, options: &Options) -> Outcome<Vec<gpuvm::Result<Outputs>>> {
    let mut on_cpu = options.clone();
    on_cpu.tier = gpuvm::Tier::Cpu;
    let printed = capture_printing(&mut on_cpu);
    let (mut alone, mut kept) = (Vec::new(), Vec::new());
    for case in cases {
        let result = case.script.run(&case.inputs(), &on_cpu);
        // Which items of a stage print before one traps is not settled.
        let may_print = case.script.disassemble().contains("print") || !case.bodies.is_empty();
        if result.is_ok() || !may_print {
            alone.push((result, printed.try_iter().collect::<Vec<_>>()));
            kept.push(case);
        }
        printed.try_iter().for_each(drop);
    }

    let mut options = options.clone();
    let printed = capture_printing(&mut options);
    let results = run_cases(&kept, &options);
    for (at, (result, (expected, mut expected_lines))) in results.iter().zip(alone).enumerate() {
        match (result, &expected) {
            (Ok(outputs), Ok(expected)) => expected
                .iter()
                .try_for_each(|(name, array)| values::expect(outputs, name, &Values::of(array)))
                .map_err(|why| format!("script {at}: {why}"))?,
            _ => {
                let (error, expected) = (result.as_ref().err(), expected.err());
                ensure!(error == expected.as_ref(), "script {at}: {error:?}, not {expected:?}");
            }
        }
        let mut lines: Vec<_> = printed.try_iter().take(expected_lines.len()).collect();
        lines.sort();
        expected_lines.sort();
        ensure!(lines == expected_lines, "script {at} printed {lines:?}, not {expected_lines:?}");
    }
    ensure!(printed.try_recv().is_err(), "the batch printed too much");
    Ok(results)
}

/// Three stages, whose result is `total = 4950 * k + 100`.
fn sound(k: i32) -> Outcome<Case> {
    Case::new(&format!(
        "var a: i32[100]
         out total: i32
         parallel i in 0..100 {{ a[i] = i * {k} }}
         parallel i in 0..100 {{ a[i] += 1 }}
         parallel i in 0..100 {{ total += a[i] }}"
    ))
}

fn check_sound(result: &gpuvm::Result<Outputs>, k: i32) -> Outcome {
    let total = result.as_ref()?.get("total").and_then(Array::as_slice::<i32>);
    ensure!(total == Some(&[4950 * k + 100]), "the sound script {k} gave {total:?}");
    Ok(())
}

fn failures_in_place(target: Target) -> Outcome {
    let failing = [
        // It would take hours, were the units after the trap not skipped.
        ("parallel i in 0..i64(1) << 36 { assert(i != 77, \"seventy-seven\") }", "seventy-seven"),
        ("out a: i32[9]\nparallel i in 0..2000 { a[i] = 1 }", "index 9 is outside"),
        ("out a: i32[9]\nparallel i in 0..9 { while a[i] < i * 9 { a[i] += 1 } }", "out of fuel"),
        ("in x: f32[n]", "`x`, f32[n], is not given"),
        ("out s: i32\nparallel i in 0..9 { s += i }\nassert(s == 0, \"between\")", "between"),
    ];
    // A compiled kernel starts every unit all the same, which only a real GPU has the speed for.
    let failing = &failing[usize::from(target.tier == gpuvm::Tier::Jit && target.emulated)..];
    let mut cases = vec![sound(0)?];
    for (k, (source, _)) in (1..).zip(failing) {
        cases.extend([Case::new(source)?, sound(k)?]);
    }
    let mut options = target.options()?;
    (options.fuel, options.tuning.units) = (Some(50), Some(1 << 22));
    let results = as_alone(cases, &options)?;
    (0..).zip(results.iter().step_by(2)).try_for_each(|(k, result)| check_sound(result, k))?;
    for (result, (_, cause)) in results.iter().skip(1).step_by(2).zip(failing) {
        let error = result.as_ref().err().map(Error::to_string).unwrap_or_default();
        ensure!(error.contains(cause), "`{error}` does not say `{cause}`");
    }
    Ok(())
}

/// Two reductions of a job meet at `t[0]`, and other jobs have other numbers of them.
fn folds_into_one_element(target: Target) -> Outcome {
    let case = |items: u32| {
        Case::new(&format!(
            "param k = 0
             out t: f32[{items}]
             out most: f64
             parallel i in 0..{items}, j in 0..70 {{
                 t[i] += 1.0 / f32(1 + j)
                 t[k] += 1e4 / f32(1 + i + j)
                 most max= f64(i * j)
             }}"
        ))
    };
    as_alone(vec![case(1)?, sound(3)?, case(40)?, case(7)?], &target.options()?).map(drop)
}

fn several_bodies(target: Target) -> Outcome {
    let script = Script::compile(
        "sums.gs",
        "extern fn f[m](x: i32) -> i32
         out sums: i32[m]
         parallel k in 0..m, i in 0..10 { sums[k] += f[k](i) }",
    )?;
    let case = |texts: &[&str]| {
        let bodies = vec![("f".into(), script.bodies("f", texts)?)];
        Outcome::<_>::Ok(Case { script: script.clone(), arrays: Vec::new(), bodies })
    };
    let cases = [case(&["x", "2"])?, case(&["9 // x"])?, case(&["x * x"])?];
    let results = run_cases(&cases, &target.options()?);
    let sums = results.iter().map(|one| one.as_ref().ok()?.get("sums")?.as_slice::<i32>());
    ensure!(sums.eq([Some(&[45, 20][..]), None, Some(&[285])]), "{results:?}");
    Ok(())
}

/// Arrays that have memory of their own, from the start or after some launches, among small ones.
fn large_arrays(target: Target) -> Outcome {
    let case = |n: i32, iterations: i32| {
        Outcome::<_>::Ok(Case {
            arrays: vec![("x".into(), Array::new(&[n as usize], &(0..n).collect::<Vec<_>>())?)],
            ..Case::new(&format!(
                "in x: i32[n]
                 out y: i32[n]
                 out seen: i32
                 for iteration in 0..{iterations} {{
                     parallel i in n - 40..n {{ y[i] += x[i] + y[iteration] }}
                     y[iteration + 1] = iteration + 5
                     seen += y[n - 1]
                 }}"
            ))?
        })
    };
    let cases = vec![case(70_000, 3)?, case(50, 2)?, case(20_000, 6)?, case(70_001, 1)?];
    as_alone(cases, &target.options()?).map(drop)
}

fn a_timeout_strikes_one(target: Target) -> Outcome {
    let spin = "out a: u32[64]\nparallel i in 0..64 { while a[i] != 1 { a[i] += 2 } }";
    let at_top = "out a: u32\nwhile a != 1 { a += 2 }";
    let mut options = target.options()?;
    let cases = [sound(1)?, Case::new(spin)?, sound(2)?, Case::new(at_top)?, sound(3)?];
    // So that no compile is timed.
    for case in cases.iter().step_by(2) {
        case.script.run(&Inputs::new(), &options)?;
    }
    options.timeout = Some(Duration::from_secs(1));

    let results = run_cases(&cases, &options);
    (1..).zip(results.iter().step_by(2)).try_for_each(|(k, result)| check_sound(result, k))?;
    for result in [&results[1], &results[3]] {
        ensure!(matches!(result, Err(Error::Timeout(_))), "an endless script gave {result:?}");
    }
    Ok(())
}

/// Another thread's load of a kernel holds launches up, here for longer than one script may take.
fn a_wait_for_the_driver_is_shared() -> Outcome {
    let (emulator, mut options) = (Emulator::new(75), Options::default());
    let counts = emulator.counts();
    (options.tier, options.device) = (gpuvm::Tier::Interp, install_driver(Box::new(emulator)));
    let cases = (0..20).map(sound).collect::<Outcome<Vec<_>>>()?;
    run_cases(&cases, &options);
    options.timeout = Some(Duration::from_secs(1));
    counts.stall_milliseconds.store(1100, SeqCst);
    (0..).zip(&run_cases(&cases, &options)).try_for_each(|(k, result)| check_sound(result, k))
}

fn lines_come_in_order(target: Target) -> Outcome {
    let case = |name: &str| {
        Case::new(&format!(
            "print(\"{name} before\")
             parallel i in 0..1 {{ print(\"{name} item {{}}\", i) }}
             print(\"{name} after\")"
        ))
    };
    let mut options = target.options()?;
    let printed = capture_printing(&mut options);
    run_cases(&[case("a")?, case("b")?], &options).into_iter().try_for_each(|one| one.map(drop))?;
    let lines = printed.try_iter().collect::<Vec<_>>().join(", ");
    ensure!(lines == "a before, a item 0, a after, b before, b item 0, b after", "{lines}");
    Ok(())
}
