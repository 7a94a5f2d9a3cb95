//! `gpuvm compare`.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::{Arc, Mutex};

use gpuvm_files::arrays::{element, indices};

use super::args::{Data, Functions, Limits};
use super::bind::Arguments;
use super::names::counted;
use super::terminal::{self, Progress, print};
use super::{interrupt, script};
use crate::sys::lock;
use crate::{Array, Error, Result, Tier, Trap, internal};

/// How a run ended: with its results, or in a trap.
type Ending = Result<Vec<(String, Array)>, Trap>;

/// Reports the races that the CPU tier sees, and how each other tier compares with it. Gives whether
/// all agree and none was seen. A trap that all agree on is still an error.
pub fn compare(path: &Path, data: &Data, functions: &Functions, limits: &Limits) -> Result<bool> {
    let script = script::load(path)?;
    let arguments = Arguments::read(&script, data, functions)?;
    let inputs = arguments.inputs();
    // The first race in each stage, by its file and line.
    let races = Arc::new(Mutex::new(BTreeMap::new()));
    let run = |tier| -> Result<Ending> {
        let _progress = Progress::start(format!("running on {tier}"), 1);
        let mut options = limits.options(tier);
        options.print = Some(Arc::new(|_| ()));
        let races = races.clone();
        options.on_race = Some(Arc::new(move |race: Trap| {
            lock(&races).entry((race.script.clone(), race.line)).or_insert(race);
        }));
        match interrupt::catching(|| script.run(&inputs, &options)) {
            Ok(outputs) => Ok(Ok(outputs.into_arrays())),
            Err(Error::Trap(trap)) => Ok(Err(trap)),
            Err(error) => Err(error),
        }
    };

    // The exit status is the answer, whether or not the report is read.
    terminal::finish_even_if_unread();
    let expected = run(Tier::Cpu)?;
    print(format_args!("cpu:     {}", summary(&expected)))?;
    let mut all_agree = lock(&races).is_empty();
    for race in lock(&races).values() {
        print(format_args!("  RACE at {race}"))?;
    }
    let gpu = internal::device_info(limits.options(Tier::Jit).device);
    for tier in [Tier::Interp, Tier::Jit] {
        let verdict = match &gpu {
            Err(why) => format!("not available ({why})"),
            Ok(_) => {
                let differences = differences(&expected, &run(tier)?);
                all_agree &= differences.is_empty();
                if differences.is_empty() {
                    "the same as cpu".into()
                } else {
                    format!("DIFFERS from cpu\n  {}", differences.join("\n  "))
                }
            }
        };
        print(format_args!("{:<8} {verdict}", format!("{tier}:")))?;
    }
    if gpu.is_err() {
        terminal::warn("only the cpu tier is available, so no other was compared with it");
    }
    match expected {
        Err(trap) if all_agree => Err(Error::Trap(trap)),
        _ => Ok(all_agree),
    }
}

fn summary(ending: &Ending) -> String {
    match ending {
        Ok(results) => {
            let elements = results.iter().map(|(_, array)| array.len()).sum();
            format!("{}, {}", counted(results.len(), "result"), counted(elements, "element"))
        }
        Err(trap) => format!("a trap at {trap}"),
    }
}

/// A line for each way in which `found` is not what the CPU tier gave.
fn differences(expected: &Ending, found: &Ending) -> Vec<String> {
    match (expected, found) {
        (Ok(expected), Ok(found)) => expected
            .iter()
            .zip(found)
            .filter_map(|((name, expected), (_, found))| difference(name, expected, found))
            .collect(),
        (Err(expected), Err(found)) if expected == found => Vec::new(),
        (_, Ok(_)) => vec!["no trap".into()],
        (_, Err(_)) => vec![summary(found)],
    }
}

fn difference(name: &str, expected: &Array, found: &Array) -> Option<String> {
    let shape = expected.shape();
    if found.shape() != shape {
        return Some(format!("{name} has the shape {:?}, but {shape:?} on cpu", found.shape()));
    }
    let size = expected.dtype().size();
    let is_nan = |array: &Array, position| element(&array.0, position).to_f64().is_nan();
    let mut differing = (expected.as_bytes().chunks(size).zip(found.as_bytes().chunks(size)))
        .enumerate()
        .filter(|&(at, (a, b))| a != b && !(is_nan(expected, at) && is_nan(found, at)))
        .map(|(position, _)| position);
    let first = differing.next()?;
    let values =
        format!("is {}, but {} on cpu", element(&found.0, first), element(&expected.0, first));
    if shape.is_empty() {
        return Some(format!("{name} {values}"));
    }
    let (place, count) = (indices(shape, first), differing.count() + 1);
    Some(format!("{name}{place} {values} (differing elements: {count} of {})", expected.len()))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn results(values: [f32; 4]) -> Ending {
        Ok(vec![("y".into(), Array::new(&[2, 2], &values).unwrap())])
    }

    fn trap(line: u32) -> Ending {
        Err(Trap {
            script: "a.gs".into(),
            line,
            item: vec![3],
            iteration: Vec::new(),
            message: "out of fuel".into(),
        })
    }

    #[test]
    fn any_nan_equals_any_nan_but_zeros_have_signs() {
        let expected = results([f32::NAN, 1.0, 0.0, 2.0]);
        assert!(differences(&expected, &results([-f32::NAN, 1.0, 0.0, 2.0])).is_empty());
        assert_eq!(
            differences(&expected, &results([-f32::NAN, 1.0, -0.0, f32::NAN])),
            ["y[1, 0] is -0.0, but 0.0 on cpu (differing elements: 2 of 4)"]
        );
    }

    #[test]
    fn traps_are_compared() {
        assert!(differences(&trap(1), &trap(1)).is_empty());
        assert_eq!(differences(&trap(1), &trap(2)), ["a trap at a.gs:2: out of fuel (item 3)"]);
        assert_eq!(differences(&trap(1), &results([0.0; 4])), ["no trap"]);
        assert_eq!(differences(&results([0.0; 4]), &trap(1)).len(), 1);
    }
}
