//! Tries each index check that the optimiser removes from a random program.
//!
//! The program is lowered with every check, and run beside its optimised form. Then each index whose
//! check was removed is moved by one, up and down, and the two are compared again. An analysis that
//! is off by one would remove that check too, and the evaluator would see an unchecked access outside
//! its array, or a missing trap.

use gpuvm_asm::assembly::disassemble;
use gpuvm_asm::lower::{Settings, expand, lower};
use gpuvm_asm::optimise::optimise;
use gpuvm_asm::program::{Instr, Operand};
use gpuvm_asm::{Program, verify};
use gpuvm_kernel::{Op, Scalar};

use crate::evaluate::evaluate;
use crate::{generate, parse};

const INPUTS: u64 = 4;

fn instrs(program: &Program) -> impl Iterator<Item = &Instr> {
    program.functions.iter().flat_map(|function| &function.code)
}

/// Gives the optimised program, and how many of its runs stop at an index check.
fn compare(program: &Program, seed: u64) -> (Program, usize) {
    let unoptimised = expand(program.clone(), Settings::default());
    let mut optimised = unoptimised.clone();
    optimise(&mut optimised);
    let mut traps = 0;
    for input in seed * INPUTS..(seed + 1) * INPUTS {
        let run = |program| evaluate(program, |name| generate::argument(input, name));
        let expected = run(&unoptimised);
        assert_eq!(
            run(&optimised),
            expected,
            "seed {seed}, input {input}:\n{}",
            disassemble(program)
        );
        traps += usize::from(expected.events.last().is_some_and(|it| it.starts_with("index")));
    }
    (optimised, traps)
}

/// `program` with `step` added to the last index of the access at `line`, if there is one.
fn with_index_moved(program: &Program, line: u32, step: i128) -> Option<Program> {
    let mut program = program.clone();
    let has_line = |instr: &Instr| instr.line == line;
    let function = program.functions.iter_mut().find(|it| it.code.iter().any(has_line))?;
    let at = function.code.iter().position(has_line)?;
    let access = &function.code[at];
    let last_index = match access.op {
        Op::Load => access.operands.len() - 1,
        Op::Store | Op::Atomic => access.operands.len() - 2,
        _ => return None,
    };
    let index = access.operands[last_index];
    let moved = function.new_register(index.ty()?);
    function.code[at].operands[last_index] = Operand::Reg(moved);
    let operands = [index, Scalar::from_integer(moved.ty, step).into()];
    function.code.insert(at, Instr::new(Op::Add, [moved], operands, line));
    Some(program)
}

#[test]
fn each_removed_check_was_needless() {
    let seeds = std::env::var("GPUVM_SEEDS").map_or(40, |count| count.parse().unwrap());
    let (mut removed, mut caught) = (0, 0);
    for seed in 0..seeds {
        let program = verify(parse(&generate::program(seed, false))).unwrap();
        // In a debug build, this checks the plan.
        lower(&program, Settings { fuel: (seed % 2 == 0).then_some(9), ..Settings::default() });
        let (optimised, traps) = compare(&program, seed);
        let is_checked = |line| instrs(&optimised).any(|it| it.op == Op::Check && it.line == line);
        for line in instrs(&program).map(|instr| instr.line).filter(|&line| !is_checked(line)) {
            let moved = [-1, 1].map(|step| with_index_moved(&program, line, step));
            removed += u64::from(moved[0].is_some());
            let traps_more = |moved: &&Program| compare(moved, seed).1 > traps;
            caught += moved.iter().flatten().filter(traps_more).count() as u64;
        }
    }
    assert!(removed > seeds && caught > seeds / 4, "{removed} removed, {caught} near a bound");
}
