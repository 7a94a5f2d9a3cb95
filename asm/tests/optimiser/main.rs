//! Tests of the optimiser.

mod evaluate;
mod generate;
mod random;

use gpuvm_asm::{Program, assembly};

fn parse(source: &str) -> Program {
    assembly::parse("test", source)
        .unwrap_or_else(|error| panic!("{}", error.render("test", source)))
}
