//! Mutated bytecode is refused, or runs alike on every tier. The emulated GPU checks each access
//! and poisons what is not initialised, so there this also tests the verifier as a boundary.

use std::collections::BTreeSet;
use std::sync::LazyLock;
use std::time::Duration;

use fastrand::Rng;
use gpuvm::{Array, Declaration, Error, Inputs, Options, Outputs, Role, Script, Tier};
use gpuvm_asm::program::{self, ArrayId, Instr, Operand};
use gpuvm_asm::{Program, assembly, file};
use gpuvm_kernel::{Op, Scalar, Type};

use super::mutate::mutant;
use crate::harness::{Outcome, Suite, setting};
use crate::target::{Target, capture_printing};
use crate::values::{self, Values};
use crate::{ensure, generated, scripts};

const DEFAULT_MUTANTS: u64 = 60;
const MUTANTS_A_TEST: u64 = 20;
const OPEN_SIZE: usize = 5;
const FUEL: u64 = 150;
const MEMORY_BYTES: u64 = 1 << 18;
/// A changed bound can make billions of items. Such a mutant is passed over.
const PATIENCE: Duration = Duration::from_secs(3);

pub fn register(suite: &mut Suite) {
    let wanted: Option<u64> = setting("GPUVM_TEST_MUTANTS");
    for test in 0..wanted.unwrap_or(DEFAULT_MUTANTS).div_ceil(MUTANTS_A_TEST) {
        let seeds = test * MUTANTS_A_TEST..(test + 1) * MUTANTS_A_TEST;
        suite.add_on(Target::ALL, format!("safety/mutants {seeds:?}"), move |target| {
            let mut tally = Tally::default();
            super::still_works(&target.options()?)?;
            seeds.clone().try_for_each(|seed| check(seed, target, &mut tally))?;
            if wanted.is_some() {
                println!("[{target}] {tally:?}");
            }
            ensure!(tally.refused > 0 && tally.alike > 0, "it proves little: {tally:?}");
            Ok(())
        });
    }
}

#[derive(Debug, Default)]
struct Tally {
    refused: u32,
    alike: u32,
    /// They ran without harm, but their values may differ.
    may_race: u32,
    too_long: u32,
}

/// Mutates a script until the verifier lets it through, and runs that.
fn check(seed: u64, target: Target, tally: &mut Tally) -> Outcome {
    let mut random = Rng::with_seed(seed);
    let (original, given) = original(seed, &mut random)?;
    let (script, program) = loop {
        let bytes = mutant(&mut random, &original);
        if bytes.as_ref() == Some(&original) {
            continue;
        }
        match bytes.map(|bytes| (Script::from_bytes("mutant.gvm", &bytes), bytes)) {
            Some((Ok(script), bytes)) => break (script, file::decode(&bytes)?),
            _ => tally.refused += 1,
        }
    };

    let declarations = script.declarations();
    let arrays: Vec<_> =
        declarations.iter().filter_map(|it| input(it, &given, &mut random)).collect();
    let tables = declarations.iter().filter(|it| it.role == Role::Extern);
    let bodies: Vec<_> =
        tables.filter_map(|it| Some((&it.name, idle_bodies(&script, it)?))).collect();
    let inputs: Inputs = arrays.iter().map(|(name, array)| (*name, array)).collect();
    let inputs = bodies.iter().fold(inputs, |all, (name, bodies)| all.with_bodies(name, bodies));
    let run = |mut options: Options| {
        (options.fuel, options.memory) = (Some(FUEL), Some(MEMORY_BYTES));
        options.timeout = Some(PATIENCE);
        drop(capture_printing(&mut options));
        script.run(&inputs, &options)
    };

    let mut plain = Options::default();
    plain.tier = Tier::Cpu;
    let mut options = target.options()?;
    options.tuning.units = (target == Target::CPU || random.bool()).then(|| random.u32(1..4));
    options.tuning.shared_slots = random.bool().then(|| random.u32(2..12));
    options.tuning.huge_arrays = target == Target::CPU || random.u8(..4) == 0;
    let expected = run(plain);
    let found = if let Err(Error::Timeout(_)) = expected { expected.clone() } else { run(options) };
    let verdict = match (&found, &expected) {
        (Err(error @ Error::Device(_)), _) | (_, Err(error @ Error::Device(_))) => {
            Err(error.to_string())
        }
        (Err(Error::Timeout(_)), _) => Ok(&mut tally.too_long),
        _ if may_race(&program) => Ok(&mut tally.may_race),
        _ => compare(&found, &expected).map(|()| &mut tally.alike),
    };
    *verdict
        .map_err(|why| format!("mutant {seed}: {why}\n{}", assembly::disassemble(&program)))? += 1;
    Ok(())
}

fn compare(
    found: &gpuvm::Result<Outputs>,
    expected: &gpuvm::Result<Outputs>,
) -> Result<(), String> {
    if let (Ok(found), Ok(expected)) = (found, expected) {
        return values::expect_same(found, expected);
    }
    let [found, expected] = [found, expected].map(|result| result.as_ref().err());
    ensure!(found == expected, "it ended with {found:?}, but on the CPU with {expected:?}");
    Ok(())
}

type Arrays = Vec<(String, Array)>;

/// The bytecode of a generated script with its inputs, or else that of a small script test.
fn original(seed: u64, random: &mut Rng) -> Outcome<(Vec<u8>, Arrays)> {
    static WRITTEN: LazyLock<Vec<Vec<u8>>> = LazyLock::new(|| {
        let sources = scripts::in_folder("tests/scripts").unwrap_or_default().into_iter();
        let is_small = |text: &str| !text.contains("scale:") && !text.contains("timeout");
        let sources = sources.filter(|it| it.text.contains("parallel") && is_small(&it.text));
        sources.filter_map(|source| Some(source.load().ok()?.to_bytes())).collect()
    });
    if seed.is_multiple_of(3) {
        let case = generated::case(seed)?;
        return Ok((case.script.to_bytes(), case.arrays));
    }
    Ok((random.choice(&*WRITTEN).ok_or("there are no script tests")?.clone(), Vec::new()))
}

/// The array that is `given` for a declaration, or else one of small numbers.
fn input<'a>(
    wanted: &'a Declaration,
    given: &Arrays,
    random: &mut Rng,
) -> Option<(&'a str, Array)> {
    if let Some((_, array)) = given.iter().find(|(name, _)| *name == wanted.name) {
        return Some((&wanted.name, array.clone()));
    }
    let shape: Vec<usize> = wanted.shape.iter().map(|size| size.unwrap_or(OPEN_SIZE)).collect();
    let len = shape.iter().fold(1usize, |len, &size| len.saturating_mul(size));
    if matches!(wanted.role, Role::Out | Role::Extern) || wanted.has_default || len > 1 << 12 {
        return None;
    }
    let element = values::element_of(wanted.dtype);
    let small = |_| match (element.value_type(), random.u8(..OPEN_SIZE as u8)) {
        (Type::Bool, number) => Scalar::new(number > 1),
        (Type::F32, number) => Scalar::new(f32::from(number) - 1.5),
        (Type::F64, number) => Scalar::new(f64::from(number) - 1.5),
        (ty, number) => Scalar::from_integer(ty, number.into()),
    };
    Some((&wanted.name, Values { element, shape, items: (0..len).map(small).collect() }.to_array()))
}

/// Bodies that touch no array, so that they cannot race.
fn idle_bodies(script: &Script, table: &Declaration) -> Option<gpuvm::Bodies> {
    let count = table.shape.first().map_or(1, |size| size.unwrap_or(OPEN_SIZE)).min(1 << 8);
    let texts = ["1", "{ }", "true", "vec2(1)", "vec3(1)", "vec4(1)"];
    texts.into_iter().find_map(|text| script.bodies(&table.name, &vec![text; count]).ok())
}

/// Whether the items of some stage may meet in an element. In doubt it says yes.
fn may_race(program: &Program) -> bool {
    program.functions.iter().any(|function| {
        let mut heads = function.code.iter().enumerate().filter(|(_, it)| it.op == Op::Parallel);
        heads.any(|(at, head)| stage_may_race(program, head, &function.code[at + 1..]))
    })
}

fn stage_may_race(program: &Program, head: &Instr, rest: &[Instr]) -> bool {
    let mut depth = 1;
    let body = rest.iter().take_while(|instr| {
        depth += i32::from(instr.opens_block()) - i32::from(instr.op == Op::End);
        depth > 0
    });
    // Each instruction that the stage may run, and whether its registers are the stage's.
    let mut code: Vec<(&Instr, bool)> = body.map(|instr| (instr, true)).collect();
    let (mut called, mut next) = (BTreeSet::new(), 0);
    while let Some(&(instr, _)) = code.get(next) {
        if let Some(callee) = instr.function().filter(|&callee| called.insert(callee)) {
            code.extend(program[callee].code.iter().map(|instr| (instr, false)));
        }
        next += 1;
    }
    code.retain(|(instr, _)| matches!(instr.op, Op::Load | Op::Store | Op::Atomic | Op::Reduce));

    // The axis that each counter indexes, if they all index one.
    let owned_axes = |&(instr, is_own): &(&Instr, bool)| -> Option<Vec<usize>> {
        let first = instr.operands.iter().position(|it| matches!(it, Operand::Array(_)))?;
        let indices = &instr.operands[first + 1..][..program[instr.array()?].sizes.len()];
        let axis = |&counter| indices.iter().position(|&index| index == Operand::Reg(counter));
        head.results
            .iter()
            .map(axis)
            .collect::<Option<_>>()
            .filter(|_| is_own && instr.op != Op::Reduce)
    };
    let is_orderly = |id: ArrayId| {
        let uses: Vec<_> = code.iter().filter(|(instr, _)| instr.array() == Some(id)).collect();
        let (array, first) = (&program[id], uses[0]);
        let all_are = |op| uses.iter().all(|(instr, _)| instr.op == op);
        let combiner = first.0.operands[0];
        array.role == program::Role::Private
            || all_are(Op::Load)
            || all_are(Op::Reduce)
            || all_are(Op::Atomic) && uses.iter().all(|it| it.0.operands[0] == combiner)
            || uses.iter().all(|it| owned_axes(it).is_some() && owned_axes(it) == owned_axes(first))
    };
    !code.iter().filter_map(|(instr, _)| instr.array()).all(is_orderly)
}
