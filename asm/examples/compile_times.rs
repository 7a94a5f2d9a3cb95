//! Times the way from text to verified bytecode, on one core.
//!
//! ```sh
//! cargo run --release -p gpuvm-asm --example compile_times [FILTER]
//! ```

use std::hint::black_box;
use std::time::Instant;

use gpuvm_asm::lower::{Settings, lower};
use gpuvm_asm::optimise::{can_wait, optimise};
use gpuvm_asm::program::ExternId;
use gpuvm_asm::script::formula::{Formula, Input, InputType, NO_CONTEXT, Typing};
use gpuvm_asm::script::{bodies, compile};
use gpuvm_asm::{Program, Verified, verify};
use gpuvm_kernel::Element;

const VARIABLES: [&str; 5] = ["a", "b", "c", "d", "e"];
const CHUNK: usize = 64;

const FITNESS: &str = "
    in x: f32[n, 5]
    in target: f32[n]
    fn wave(v: f32) -> f32 { return cos(v) }
    extern fn model[m](a: f32, b: f32, c: f32, d: f32, e: f32) -> f32
    out loss: f32[m]
    parallel k in 0..m, i in 0..n {
        loss[k] += (model[k](x[i, 0], x[i, 1], x[i, 2], x[i, 3], x[i, 4]) - target[i]) ** 2
    }";

/// A random formula of `nodes` nodes, with brackets around every operator.
fn formula(random: &mut fastrand::Rng, nodes: usize, index: &str) -> String {
    if nodes == 1 {
        return match random.u8(..4) {
            0 => format!("{:.4}", random.f32() * 4.0 - 2.0),
            _ => format!("{}{index}", VARIABLES[random.usize(..5)]),
        };
    }
    if nodes == 2 || random.u8(..5) == 0 {
        return format!(
            "{}({})",
            ["sin", "cos"][random.usize(..2)],
            formula(random, nodes - 1, index)
        );
    }
    let (left, operator) = (random.usize(1..nodes - 1), ['+', '-', '*', '/'][random.usize(..4)]);
    let [left, right] = [left, nodes - 1 - left].map(|nodes| formula(random, nodes, index));
    format!("({left} {operator} {right})")
}

fn formulas(nodes: usize, index: &str) -> Vec<String> {
    let mut random = fastrand::Rng::with_seed(1);
    (0..32 * CHUNK).map(|_| formula(&mut random, nodes, index)).collect()
}

/// As `Script::compile` does.
fn finished(mut program: Program) -> Verified {
    if !can_wait(&program) {
        optimise(&mut program);
    }
    verify(program).unwrap()
}

/// Prints the best time for a text, with `work` taking so many `at_once`.
fn time<T>(what: &str, texts: &[String], at_once: usize, work: impl Fn(&[&str]) -> T) {
    if std::env::args().nth(1).is_some_and(|filter| !what.contains(&filter)) {
        return;
    }
    let texts: Vec<&str> = texts.iter().map(String::as_str).collect();
    let pass = |texts: &[&str]| {
        let start = Instant::now();
        texts.chunks(at_once).for_each(|texts| drop(black_box(work(texts))));
        start.elapsed().as_secs_f64() / texts.len() as f64
    };
    let passes = std::iter::repeat_n(texts.chunks(4 * CHUNK), 10).flatten().map(pass);
    println!("{:6.2} µs  {what}", passes.fold(f64::INFINITY, f64::min) * 1e6);
}

fn main() {
    let script = finished(compile("fitness.gs", FITNESS).unwrap().program);
    let compiler = bodies::BodyCompiler::new(&script).unwrap();
    let chunk = |texts: &[&str]| {
        compiler.compile(&script, ExternId(0), texts, bodies::Mode::Source).unwrap()
    };
    let (small, large) = (formulas(44, ""), formulas(50, ""));
    time("a body of 44 nodes, in a chunk", &small, CHUNK, chunk);
    time("a body of 50 nodes, alone", &large, 1, chunk);
    let calling: Vec<_> = small.iter().map(|text| format!("wave({text})")).collect();
    time("a body that calls a function, in a chunk", &calling, CHUNK, chunk);
    time("a body that calls a function, alone", &calling, 1, chunk);

    let inputs: String = VARIABLES.map(|name| format!("in {name}: f32[n]\n")).concat();
    let stage = |text| format!("{inputs}out y: f32[n]\nparallel i in 0..n {{ y[i] = {text} }}");
    let scripts: Vec<_> = formulas(50, "[i]").into_iter().map(stage).collect();
    let compiled = |texts: &[&str]| finished(compile("one.gs", texts[0]).unwrap().program);
    time("a script of 50 nodes", &scripts, 1, compiled);
    let planned = |texts: &[&str]| lower(&compiled(texts), Settings::default());
    time("a script of 50 nodes, and its plan", &scripts, 1, planned);

    let ty = InputType::new(Element::F32, Typing::Strong, &[1 << 20]);
    time("an eval formula of 50 nodes", &large, 1, |texts| {
        let formula = Formula::parse(texts[0]).unwrap();
        let names = formula.free_names();
        let needs = names.needs(texts[0], &NO_CONTEXT, &VARIABLES).unwrap();
        let inputs: Vec<_> = needs.iter().map(|need| Input { name: need.name, ty }).collect();
        finished(formula.compile("formula", &inputs).unwrap().program)
    });
}
