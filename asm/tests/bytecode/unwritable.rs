//! Programs that no text assembles to, but that a file or a compiler could hold.

use gpuvm_asm::assembly::{disassemble, parse};
use gpuvm_asm::program::limits::MAX_REGISTERS;
use gpuvm_asm::program::{ArrayId, ExternId, FunctionId, Operand, Reg, TextId};
use gpuvm_asm::{Program, verify};
use gpuvm_kernel::{Op, Scalar, Type};

use crate::assembled;

const SOURCE: &str = r#"
out a: i32
const c: bool = true
fn f()
fn main()
    i = for 0..3
        x = add i, 1
        atomic add a, x
        print "{}", x
        call f()
    end
"#;

fn refusal(change: impl FnOnce(&mut Program)) -> String {
    let mut program = Program::clone(&assembled(SOURCE));
    change(&mut program);
    verify(program).unwrap_err().to_string()
}

#[test]
fn a_wrong_operand_is_refused() {
    let constant = |ty, bits| Operand::Const(Scalar { ty, bits });
    let register = |index, ty| Operand::Reg(Reg { index, ty });
    for (position, index, operand, message) in [
        (0, 2, constant(Type::Bool, 2), "0x2 has too many bits for `bool`"),
        (0, 2, constant(Type::I32, 1), "expected `bool`, found `i32`"),
        (1, 1, constant(Type::I32, 1 << 32), "0x100000000 has too many bits for `i32`"),
        (1, 0, register(2, Type::I32), "there is no register 2"),
        (1, 0, register(0, Type::U32), "a register has one type, but this is `i32` and `u32`"),
        (1, 0, ArrayId(0).into(), "expected a register or a constant"),
        (2, 0, Operand::Combiner(Op::End), "`end` is not a combiner"),
        (2, 0, ArrayId(0).into(), "expected a combiner"),
        (2, 1, ArrayId(2).into(), "there is no array 2"),
        (2, 1, TextId(0).into(), "expected an array"),
        (3, 0, TextId(1).into(), "there is no text 1"),
        (3, 0, constant(Type::I32, 0), "expected a text"),
        (3, 1, TextId(0).into(), "expected a register or a constant"),
        (4, 0, FunctionId(7).into(), "a function can call only those before it"),
        (4, 0, ArrayId(0).into(), "expected a function"),
    ] {
        let error = refusal(|it| it.functions[1].code[position].operands[index] = operand);
        assert!(error.ends_with(&format!("operand {}: {message}", index + 1)), "{error}");
    }
}

#[test]
fn a_wrong_extern_is_refused() {
    let refusal = |change: fn(&mut Program)| {
        let source =
            "out a: f32[2]\ntable t: u32\nextern f() from t with a\nfn main()\ninvoke f, 0";
        let mut program = Program::clone(&assembled(source));
        change(&mut program);
        verify(program).unwrap_err().message
    };
    assert_eq!(refusal(|it| it.externs[0].table = ArrayId(2)), "there is no array 2");
    assert_eq!(refusal(|it| it.externs[0].arrays[0].array = ArrayId(3)), "there is no array 3");
    let unknown = refusal(|it| it.functions[0].code[0].operands[0] = ExternId(1).into());
    assert_eq!(unknown, "there is no extern 1");
    let array = refusal(|it| it.functions[0].code[0].operands[0] = ArrayId(0).into());
    assert_eq!(array, "expected an extern");
}

#[test]
fn a_function_may_have_the_most_registers() {
    let mut program = Program::clone(&assembled(SOURCE));
    program.functions[0].register_count = MAX_REGISTERS;
    assert_eq!(verify(program).unwrap(), assembled(SOURCE));
}

#[test]
fn an_error_says_where_it_is_in_words() {
    assert_eq!(
        refusal(|it| it.functions[1].code[0].operands.truncate(2)),
        "function `main`, instruction 1 (`for`, line 6): wrong number of operands for `for`"
    );
    assert_eq!(
        refusal(|it| it.arrays[1].values = Some(vec![Scalar { ty: Type::Bool, bits: 255 }])),
        "array `c`: 0xff has too many bits for `bool`"
    );
    assert_eq!(
        refusal(|it| it.functions[0].register_count = MAX_REGISTERS + 1),
        "function `f`: a function may have at most 16777216 registers"
    );
}

#[test]
fn verifying_gives_one_form_to_programs_that_differ_only_in_numbering() {
    let source = "fn main()\nif true\nx = mov 1\nprint \"a\"\nelse\nx = mov 2\nprint \"a\"\nend";
    let canonical = assembled(source);
    let mut program = Program::clone(&canonical);
    program.texts = ["unused", "a", "a"].map(String::from).into();
    let main = &mut program.functions[0];
    main.register_count = 10;
    (main.code[1].results[0].index, main.code[4].results[0].index) = (9, 9);
    (main.code[2].operands[0], main.code[5].operands[0]) = (TextId(2).into(), TextId(1).into());
    assert_eq!(verify(program).unwrap(), canonical);
}

#[test]
fn internal_instructions_are_parsed_and_printed() {
    let source = r#".source "lowered"

out a: f64[4]

fn main()
    check a, 0, i64(3), 4                       @1
    r0 = read a, 1, -1
    write a, u32(1), 2, 0.5
    r1 = update max a, 0, r0
    total add a[0], r1
    r2 = fast_sqrt 2.0
"#;
    assert_eq!(disassemble(&parse("test.gasm", source).unwrap()), source);
}
