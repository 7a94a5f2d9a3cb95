//! Tests of the assembler, the disassembler, the verifier and the file format.

use gpuvm_asm::assembly::{assemble, disassemble};

#[test]
fn the_sample_survives_a_trip_through_text() {
    let source = include_str!("sample.gasm");
    let program = assemble("s", source).unwrap_or_else(|e| panic!("{}", e.render("s", source)));
    let text = disassemble(&program);
    assert_eq!(assemble("other", &text), Ok(program));
}
