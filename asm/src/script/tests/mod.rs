//! What the compiler emits and says. What scripts compute is tested in `tests/scripts/language`.

mod bodies;
mod limits;
mod mutants;

use std::fmt::Write;

use gpuvm_kernel::{Op, Scalar};

use super::compile;
use crate::assembly::disassemble;
use crate::program::Operand;
use crate::{Diagnostic, Verified, verify};

/// Scripts, parted by lines of `---`.
const CODE: &str = include_str!("code.txt");
const MISTAKES: &str = include_str!("mistakes.txt");

fn scripts(text: &str) -> impl Iterator<Item = &str> {
    text.split("---\n")
}

/// Compiles a script, which must verify if it compiles.
#[track_caller]
fn check(source: &str) -> Result<(Verified, Vec<Diagnostic>), Vec<Diagnostic>> {
    let compiled = compile("test.gs", source)?;
    match verify(compiled.program) {
        Ok(program) => Ok((program, compiled.warnings)),
        Err(error) => panic!("{error}, from:\n{source}"),
    }
}

#[test]
fn code() {
    let mut all = String::new();
    for source in scripts(CODE) {
        let (program, warnings) = check(source).unwrap();
        assert_eq!(warnings, [], "{source}");
        let code = disassemble(&program).replace(".source \"test.gs\"\n\n", "");
        writeln!(all, "{source}{}\n{code}\n{}", "·".repeat(40), "═".repeat(80)).unwrap();
    }
    insta::assert_snapshot!(all);
}

#[test]
fn mistakes() {
    let mut all = String::new();
    for source in scripts(MISTAKES) {
        let reports = check(source).map_or_else(|errors| errors, |(_, warnings)| warnings);
        assert_ne!(reports, [], "{source}");
        for report in reports {
            writeln!(all, "{}\n", report.render("test.gs", source)).unwrap();
        }
    }
    insta::assert_snapshot!(all);
}

#[test]
fn a_byte_order_mark_and_crlf_change_nothing() {
    for source in scripts(CODE) {
        let saved = format!("\u{FEFF}{}", source.replace('\n', "\r\n"));
        assert_eq!(check(&saved), check(source));
    }
}

/// A script cannot set the counter's last word, so this runs the block function by itself.
#[test]
fn philox_gives_the_known_answers() {
    let Some(folder) = std::env::var_os("GPUVM_TEST_DATA") else {
        return eprintln!("skipped: GPUVM_TEST_DATA is not set");
    };
    let answers = std::path::Path::new(&folder).join("philox4x32-10.txt");
    let answers = std::fs::read_to_string(answers).unwrap();
    let (program, _) = check("out word: u32; word = rng(0, 0).bits()").unwrap();
    let philox = &program.functions[0];
    assert_ne!(answers.lines().count(), 0);
    for line in answers.lines() {
        let word = |hex| Scalar::new(u32::from_str_radix(hex, 16).unwrap());
        let mut registers: Vec<Scalar> = line.split_whitespace().skip(2).map(word).collect();
        let expected = registers.split_off(philox.params.len());
        for instr in &philox.code {
            let value = |operand: &Operand| {
                operand.scalar().or_else(|| Some(registers[operand.reg()?.index as usize]))
            };
            let operands: Vec<Scalar> = instr.operands.iter().filter_map(value).collect();
            match instr.op {
                Op::Return => assert_eq!(operands, expected),
                op => registers.push(op.evaluate(&operands).unwrap()),
            }
        }
    }
}
