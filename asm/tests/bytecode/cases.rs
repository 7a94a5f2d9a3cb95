//! Runs the files in `cases/`. Each holds small programs, parted by lines of `---`.
//!
//! A program with `# error: MESSAGE` must be refused with that message, on that line; a line
//! `# help: TEXT` gives the help that goes with it. Any other must assemble and round-trip.

use gpuvm_asm::assembly::assemble;

use crate::{assembled, check_round_trips};

fn check(source: &str) {
    let marked = |mark| {
        let mut lines = source.lines().enumerate();
        lines.find_map(|(number, line)| Some((number, line.split_once(mark)?.1)))
    };
    let Some(expected) = marked("# error: ") else { return check_round_trips(&assembled(source)) };
    let Err(error) = assemble("test.gasm", source) else { panic!("accepted:\n{source}") };
    let line = source[..error.span.start].matches('\n').count();
    assert_eq!((line, error.message.as_str()), expected, "in:\n{source}");
    if let Some((_, help)) = marked("# help: ") {
        assert_eq!(error.help.as_deref(), Some(help), "in:\n{source}");
    }
}

macro_rules! cases {
    ($($name:ident)*) => {$(
        #[test]
        fn $name() {
            let file = include_str!(concat!("cases/", stringify!($name), ".gasm"));
            file.split("\n---\n").for_each(check);
        }
    )*};
}

cases!(syntax declarations types arrays blocks stages private prologue externs libraries catching collectives);

#[test]
fn an_error_points_at_the_operand_at_fault() {
    let source = "fn main()\n    half = mov 0.5\n    one = mov 1\n    sum = add half, one\n";
    let error = assemble("sum.gasm", source).unwrap_err();
    insta::assert_snapshot!(error.render("sum.gasm", source), @"
    error: expected `i32`, found `f32`
      ┌─ sum.gasm:4:15
      │
    4 │     sum = add half, one
      │               ^^^^
    ");
}

#[test]
fn a_byte_order_mark_and_crlf_change_nothing() {
    let saved_on_windows = format!("\u{feff}{}", crate::SAMPLE.replace('\n', "\r\n"));
    assert_eq!(assembled(&saved_on_windows), assembled(crate::SAMPLE));
}

#[test]
fn instructions_have_their_own_lines_until_one_is_given() {
    let program = assembled("# one\nfn main()\n\n a = mov 1\n a = mov 2 @70\n a = mov 3\n");
    let lines: Vec<_> = program.functions[0].code.iter().map(|instr| instr.line).collect();
    assert_eq!((program.source_name.as_str(), lines), ("test.gasm", vec![4, 70, 70]));
}
