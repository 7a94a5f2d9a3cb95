//! Literals mean what they say, and every constant survives text and bytes in every position.

use gpuvm_asm::program::{Array, Function, Instr, Operand, Role, Size};
use gpuvm_asm::{Program, verify};
use gpuvm_kernel::{Element, Op, Scalar, Type};

use crate::{assembled, check_round_trips};

#[test]
fn a_literal_takes_its_type_from_its_context() {
    let bits = |ty, bits| Scalar { ty, bits };
    for (code, expected) in [
        ("x = mov 1_000", Scalar::new(1000i32)),
        ("x = mov -0x80000000", Scalar::new(i32::MIN)),
        ("x = mov .5", Scalar::new(0.5f32)),
        ("x = sqrt 2", Scalar::new(2f32)),
        ("x = add 1.5, 2", Scalar::new(2f32)),
        ("x = mul_high 1, 2", Scalar::new(2u32)),
        ("x = add wide, 0.1", Scalar::new(0.1f64)),
        ("x = select true, wide, -0", Scalar::new(-0f64)),
        ("x = add u64(1), 0xFFFF_FFFF_FFFF_FFFF", Scalar::new(u64::MAX)),
        ("wide = mov 1e300", Scalar::new(1e300f64)),
        ("x: i64 = shl 1, 32", Scalar::new(32i64)),
        ("store a, 7", Scalar::new(7u64)),
        ("call f(7)", Scalar::new(7i64)),
        ("print \"{}\", f64(-inf)", Scalar::new(f64::NEG_INFINITY)),
        ("x = mov nan", bits(Type::F32, 0x7fc0_0000)),
        ("x = add wide, nan(0xfff0000000000001)", bits(Type::F64, 0xfff0_0000_0000_0001)),
        // Just above a tie, which it would become if it were rounded to `f64` on the way.
        ("x = mov 1.00000005960464477539062500001", bits(Type::F32, 0x3f80_0001)),
    ] {
        let source = format!("out a: u64\nfn f(n: i64)\nfn main()\nwide = mov f64(0)\n{code}");
        let program = assembled(&source);
        assert_eq!(program.functions[1].code[1].operands.last(), Some(&expected.into()), "{code}");
    }
}

/// The edges of `ty`'s range. As floats they are zeros, subnormals, infinities and NaNs.
fn awkward(ty: Type) -> Vec<Scalar> {
    let (sign, infinity) = match ty {
        Type::Bool => return vec![Scalar::new(false), Scalar::new(true)],
        _ if ty.is_wide() => (1 << 63, f64::INFINITY.to_bits()),
        _ => (1 << 31, f32::INFINITY.to_bits().into()),
    };
    let quiet_nan = infinity | infinity >> 1;
    let magnitudes = [0, 1, infinity - 1, infinity, infinity + 1, quiet_nan, sign - 1];
    magnitudes
        .iter()
        .flat_map(|&bits| [bits, bits | sign])
        .map(|bits| Scalar { ty, bits })
        .collect()
}

fn program(arrays: Vec<Array>, function: Function) -> Program {
    let main = Function { name: "main".into(), ..Function::default() };
    Program { arrays, functions: vec![function, main], ..Program::default() }
}

#[test]
fn every_operation_round_trips_in_every_operand_form() {
    let mut rng = fastrand::Rng::with_seed(1);
    let mut function = Function::default();
    function.params = Type::ALL.map(|ty| function.new_register(ty)).into();
    let stored = Op::ALL.iter().filter(|op| !op.is_internal());
    for (&op, ty) in stored.flat_map(|op| Type::ALL.map(|ty| (op, ty))) {
        let Some(signature) = op.signature(ty) else { continue };
        // A bit for whether the result is new, and one for whether each operand is a constant.
        for form in 0..2 << signature.operands().count() {
            let result = match form & 1 {
                0 => function.params[signature.result as usize],
                _ => function.new_register(signature.result),
            };
            let operands = signature.operands().zip(1..).map(|(ty, bit)| match form >> bit & 1 {
                0 => Operand::Reg(function.params[ty as usize]),
                _ => Operand::Const(rng.choice(awkward(ty)).unwrap()),
            });
            let instr = Instr::new(op, [result], operands, 1);
            function.code.push(Instr { line: rng.u32(1..), ..instr });
        }
    }
    check_round_trips(&verify(program(Vec::new(), function)).unwrap());
}

#[test]
fn tables_of_every_element_type_round_trip() {
    let mut rng = fastrand::Rng::with_seed(2);
    let table = |element: Element| {
        let ty = element.value_type();
        let mut values = awkward(ty);
        if let Some((least, most)) = element.narrow_range() {
            values = [least, least + 1, 0, most].map(Scalar::new).into();
        } else if ty.is_float() {
            let shift = if ty.is_wide() { 0 } else { 32 };
            values.extend((0..1000).map(|_| Scalar { ty, bits: rng.u64(..) >> shift }));
        }
        let sizes = vec![Size::Fixed(values.len() as u32)];
        Array { name: element.to_string(), role: Role::Const, element, sizes, values: Some(values) }
    };
    let arrays = Element::ALL.map(table).into();
    check_round_trips(&verify(program(arrays, Function::default())).unwrap());
}
