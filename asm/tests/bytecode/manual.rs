//! Keeps the manual true: its examples assemble, and its list of instructions is the table's.

use std::path::PathBuf;
use std::{env, fs};

use gpuvm_asm::assembly::usage;
use gpuvm_kernel::isa::OpClass;
use gpuvm_kernel::{Op, Type};

use crate::{assembled, check_round_trips};

const REGENERATE: &str = "GPUVM_REGENERATE=1 cargo test -p gpuvm-asm --test bytecode manual";

fn page(name: &str) -> PathBuf {
    [env!("CARGO_MANIFEST_DIR"), "..", "docs", name].iter().collect()
}

#[test]
fn the_examples_assemble() {
    let text = fs::read_to_string(page("bytecode.md")).unwrap();
    let examples: Vec<_> = text.split("```").filter_map(|part| part.strip_prefix("gasm")).collect();
    assert!(!examples.is_empty());
    examples.iter().for_each(|example| check_round_trips(&assembled(example)));
}

#[test]
fn the_list_of_instructions_is_current() {
    let (path, expected) = (page("instructions.md"), instructions_page());
    if env::var_os("GPUVM_REGENERATE").is_some() {
        fs::write(&path, &expected).unwrap();
    }
    let is_current = fs::read_to_string(path).is_ok_and(|text| text == expected);
    assert!(is_current, "docs/instructions.md is stale; run: {REGENERATE}");
}

/// Without one it would count as flat, and give a gradient of zero.
#[test]
fn each_operation_from_floats_to_floats_has_a_derivative() {
    for op in Op::ALL.iter().filter(|op| !op.is_internal()) {
        let mut signatures = [Type::F32, Type::F64].into_iter().filter_map(|ty| op.signature(ty));
        assert_eq!(
            signatures.any(|it| it.result.is_float()),
            op.pullback_text().is_some(),
            "{op:?}"
        );
    }
}

fn instructions_page() -> String {
    let stored = Op::ALL.iter().copied().filter(|op| !op.is_internal());
    let rows = |operations: bool| -> String {
        stored.clone().filter(|op| op.is_operation() == operations).map(row).collect()
    };
    let (operations, statements) = (rows(true), rows(false));
    let derivative =
        |op: Op| Some(format!("| `{}` | `{}` |\n", op.mnemonic(), words(op.pullback_text()?)));
    let derivatives: String = stored.clone().filter_map(derivative).collect();
    let combiners = Op::COMBINERS.map(|op| format!("`{}`", op.mnemonic())).join(", ");
    format!(
        "\
<!-- Made from vm-kernel/src/isa/table.rs by: {REGENERATE} -->
# Instructions

[bytecode.md](bytecode.md) gives the syntax around these, and the verifier's rules. The opcodes are
those in `.gvm` files.

## Operations

An operation writes one register, as in `sum = add a, b`. Each operand is a register or a constant.
It is defined for every input, never traps, and has no other effect.

| Opcode | Operation | `T` | Result |
|---|---|---|---|
{operations}
### Derivatives

`y` is the result, and `g` its adjoint. Each operand receives one of these, in order. `share` is all of `g`
for the operand that was chosen, half in a tie, and all for both if `y` is NaN.

| Operation | Receives |
|---|---|
{derivatives}
## Statements

A condition is a `bool`. An index is an integer of any type, a size is an `i32`, and an axis is a
constant `i32`. An array with no axes takes no brackets. A value for an element has the type that the
array is read as. A range's ends are integers of one type, which is also its counter's; `..=`
includes the end. A combiner is one of {combiners}. `reduce` also takes `mul`.

| Opcode | Statement | Effect |
|---|---|---|
{statements}"
    )
}

fn words(text: &str) -> String {
    text.split_whitespace().collect::<Vec<_>>().join(" ")
}

fn row(op: Op) -> String {
    let form = match op.info().form {
        OpClass::Operation { signature, .. } => {
            let types = Type::ALL.into_iter().filter(|&ty| op.signature(ty).is_some());
            let types = types.map(Type::name).collect::<Vec<_>>().join(" ");
            format!("`{}{}` | {types}", op.mnemonic(), words(signature))
        }
        OpClass::Statement { .. } => format!("`{}`", usage(op)),
    };
    format!("| {:#04x} | {form} | {} |\n", op as u8, words(op.info().doc).replace('|', "\\|"))
}
