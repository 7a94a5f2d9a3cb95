//! The Prospero challenge: one expression of nearly 8,000 nodes, whose sign draws a page of text.

use std::fmt::Write;
use std::fs;

use gpuvm::{Array, Inputs, Script};

use super::Results;
use crate::harness::{Outcome, Stop, data};
use crate::target::Target;

pub fn negative_pixels(target: Target) -> Outcome {
    if cfg!(debug_assertions) && !target.is_gpu() {
        return Err(Stop::Skipped("too slow without --release".into()));
    }
    let script =
        Script::compile("prospero.gs", &script(&fs::read_to_string(data("prospero.vm")?)?)?)?;
    let axis: Vec<f32> = (0..1024).map(|at| (f64::from(at) * 2.0 / 1023.0 - 1.0) as f32).collect();
    let axis = Array::new(&[1024], &axis)?;
    let outputs = script.run(&Inputs::new().with("axis", &axis), &target.options()?)?;
    Results(outputs).expect("negative", &[132_033.0], 0.0)
}

/// A script from the challenge's format: a node a line, the last being the result.
fn script(nodes: &str) -> Outcome<String> {
    let mut script = String::from(
        "in axis: f32[n]
        out negative: i32
        parallel row in 0..n, column in 0..n {\n",
    );
    let mut last = "";
    for line in nodes.lines().filter(|line| !line.starts_with('#')) {
        let words: Vec<&str> = line.split_whitespace().collect();
        let value = match words[..] {
            [_, "var-x"] => "axis[column]".into(),
            [_, "var-y"] => "-axis[row]".into(),
            [_, "const", number] => number.into(),
            [_, "neg", a] => format!("-{a}"),
            [_, "square", a] => format!("{a} ** 2"),
            [_, "sqrt", a] => format!("sqrt({a})"),
            [_, "add", a, b] => format!("{a} + {b}"),
            [_, "sub", a, b] => format!("{a} - {b}"),
            [_, "mul", a, b] => format!("{a} * {b}"),
            [_, function @ ("min" | "max"), a, b] => format!("{function}({a}, {b})"),
            _ => return Err(format!("an unknown node: {line}").into()),
        };
        last = words[0];
        writeln!(script, "let {last}: f32 = {value}")?;
    }
    Ok(script + &format!("if {last} < 0 {{ negative += 1 }}\n}}"))
}
