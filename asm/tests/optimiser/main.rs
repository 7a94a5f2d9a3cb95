//! Tests of the optimiser: assembly in and disassembly out, large programs, and random ones.

mod bounds;
mod checks;
mod control;
mod evaluate;
mod generate;
mod motion;
mod plans;
mod random;
mod scale;
mod scripts;
mod values;

use gpuvm_asm::optimise::optimise;
use gpuvm_asm::{Program, assembly};

fn parse(source: &str) -> Program {
    let parsed = assembly::parse("test", source);
    parsed.unwrap_or_else(|error| panic!("{}", error.render("test", source)))
}

fn optimised(source: &str) -> Program {
    let mut program = parse(source);
    optimise(&mut program);
    program
}

/// The optimised functions, without their line numbers.
fn listing(source: &str) -> String {
    let text = assembly::disassemble(&optimised(source));
    let code = text.lines().skip_while(|line| !line.starts_with("fn "));
    code.map(|line| line.split(" @").next().unwrap().trim_end()).collect::<Vec<_>>().join("\n")
}
