//! The examples in `programs/`, against answers that owe nothing to gpuvm: published figures, and
//! plain Rust in `f64`.

mod numerical;
mod pictures;
mod prospero;

use std::fs;

use gpuvm::{Array, Outputs, Script};

use crate::ensure;
use crate::harness::{Outcome, Suite, root};
use crate::target::Target;
use crate::values;

pub fn register(suite: &mut Suite) {
    type Test = fn(Target) -> Outcome;
    let tests: [(&str, Test); _] = [
        ("mandelbrot.gs finds the set and its area", pictures::mandelbrot),
        ("blur.gs blurs a photograph", pictures::blur),
        ("sharpen.gs matches a round Gaussian", pictures::sharpen),
        ("heat.gs matches plain relaxation", pictures::heat),
        ("ripples.gs matches a plain wave equation", pictures::ripples),
        ("life.gs matches a plain count of neighbours", pictures::life),
        ("histogram.gs matches plain counting", pictures::histogram),
        ("kmeans.gs finds planted clusters", pictures::kmeans),
        ("scene.gs shows the ball where geometry puts it", pictures::scene),
        ("nbody.gs matches another integrator", numerical::nbody),
        ("option.gs matches Black-Scholes", numerical::option),
        ("conjugate_gradient.gs solves Poisson's equation", numerical::conjugate_gradient),
        ("collatz.gasm finds a known record", numerical::collatz),
    ];
    for (name, test) in tests {
        suite.add_on(Target::NATIVE, format!("programs/{name}"), test);
    }
    suite.add_on(Target::NATIVE, "Prospero has 132,033 negative pixels", prospero::negative_pixels);
}

struct Results(Outputs);

fn run(program: &str, target: Target, inputs: &[(&str, Array)]) -> Outcome<Results> {
    let text = fs::read_to_string(root().join("programs").join(program))?;
    let load = if program.ends_with(".gasm") { Script::assemble } else { Script::compile };
    let inputs = inputs.iter().map(|(name, array)| (*name, array)).collect();
    Ok(Results(load(program, &text)?.run(&inputs, &target.options()?)?))
}

impl Results {
    fn get(&self, name: &str) -> Outcome<Vec<f64>> {
        let array = self.0.get(name).ok_or_else(|| format!("there is no result `{name}`"))?;
        Ok(match array.as_slice::<f32>() {
            Some(floats) => floats.iter().map(|&float| float.into()).collect(),
            None => values::Values::of(array).items.into_iter().map(values::to_f64).collect(),
        })
    }

    /// Checks each element of a result, up to an absolute error.
    fn expect(&self, name: &str, expected: &[f64], tolerance: f64) -> Outcome {
        let got = self.get(name)?;
        ensure!(got.len() == expected.len(), "{name} has {} elements", got.len());
        for (at, (got, expected)) in got.iter().zip(expected).enumerate() {
            let near = (got - expected).abs() <= tolerance;
            ensure!(near, "element {at} of {name} is {got}, not {expected} within {tolerance}");
        }
        Ok(())
    }
}
