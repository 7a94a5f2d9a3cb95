//! Random programs do the same before and after optimising. `GPUVM_SEEDS` asks for more of them.

use gpuvm_asm::assembly::disassemble;
use gpuvm_asm::optimise::optimise;
use gpuvm_asm::verify;

use crate::evaluate::evaluate;
use crate::{generate, parse};

const INPUTS: u64 = 4;

fn compare(is_lowered: bool) {
    let seeds = std::env::var("GPUVM_SEEDS").map_or(200, |count| count.parse().unwrap());
    let mut finished = 0;
    for seed in 0..seeds {
        let source = generate::program(seed, is_lowered);
        let mut program = parse(&source);
        let inputs = seed * INPUTS..(seed + 1) * INPUTS;
        let run = |program: &_, input| evaluate(program, |name| generate::argument(input, name));
        let expected: Vec<_> = inputs.clone().map(|input| run(&program, input)).collect();
        finished += expected.iter().filter(|outcome| !outcome.trapped).count() as u64;
        // Twice, as between a script and a run.
        for _ in 0..2 {
            optimise(&mut program);
            let report = || format!("seed {seed}:\n{source}\nbecame\n{}", disassemble(&program));
            if let Some(error) = verify(program.clone()).err().filter(|_| !is_lowered) {
                panic!("{}\n{error}", report());
            }
            for (input, expected) in inputs.clone().zip(&expected) {
                assert_eq!(&run(&program, input), expected, "input {input}, {}", report());
            }
        }
    }
    assert!(finished > seeds * INPUTS / 2, "only {finished} runs reached their end");
}

#[test]
fn stored_code_keeps_its_meaning_and_stays_valid() {
    compare(false);
}

#[test]
fn lowered_code_keeps_its_meaning_and_stays_in_its_arrays() {
    compare(true);
}
