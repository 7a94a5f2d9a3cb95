//! Each operation's PTX function, which the JIT splices in, against the same Rust run on the host.

use std::collections::BTreeMap;
use std::fmt::Write;

use gpuvm::internal::Driver;
use gpuvm_kernel::isa::{Op, Signature};
use gpuvm_kernel::{Scalar, Type};

use super::{Emulator, run};
use crate::awkward::awkward;
use crate::ensure;
use crate::harness::{Outcome, Suite};
use crate::values;

const KERNEL: &str = include_str!("../../../vm-kernel/kernel.ptx");
const CASES: usize = 256;

pub fn register(suite: &mut Suite) {
    suite.add("[emulator] the PTX of each operation", operations);
}

fn operations() -> Outcome {
    // The internal operations are approximate, and so have no one right answer.
    let ops = Op::ALL.iter().filter(|op| !op.is_internal());
    let forms = ops.flat_map(|&op| Type::ALL.map(|ty| Some((op, ty, op.signature(ty)?))));
    let forms: Vec<_> = forms.flatten().collect();
    let mut ptx = format!("{KERNEL}\n.visible .entry check(.param .u64 data) {{\n{START}");
    for (number, (op, ty, signature)) in forms.iter().enumerate() {
        writeln!(ptx, "setp.eq.u32 %here, %form, {number}; @!%here bra after_{number};")?;
        writeln!(
            ptx,
            "{} after_{number}:",
            call(&format!("op_{}_{ty}", op.mnemonic()), signature)
        )?;
    }
    let emulator = Emulator::new(75);
    let kernel = emulator.load(&emulator.compile(&(ptx + "}"))?, "check")?;

    let mut random = fastrand::Rng::with_seed(1);
    let mut cases: Vec<(Op, Vec<Scalar>)> = Vec::new();
    let mut words = Vec::new();
    for &(op, _, signature) in forms.iter().flat_map(|form| [form; CASES]) {
        let operands: Vec<_> = signature.operands().map(|ty| operand(ty, &mut random)).collect();
        words.extend(operands.iter().map(|operand| operand.bits).chain([0; 3]).take(4));
        cases.push((op, operands));
    }
    let words = run(&emulator, &*kernel, (forms.len() as u32, CASES as u32), &words)?;
    let mut wrong = BTreeMap::new();
    for ((op, operands), words) in cases.into_iter().zip(words.chunks(4)) {
        let expected = op.evaluate(&operands).ok_or("the operands fit the signature")?;
        let got = Scalar { bits: words[3], ..expected };
        if !values::same(got, expected) {
            let form = (op, operands[operands.len() - 1].ty);
            wrong.insert(form, format!("{op:?} of {operands:x?} is {expected}, not {got}"));
        }
    }
    ensure!(wrong.is_empty(), "{}", Vec::from_iter(wrong.into_values()).join("\n"));
    Ok(())
}

/// A block tries one form, and a thread one case: three operands and a result, at `%mine`.
const START: &str = "
    .reg .pred %here; .reg .b32 %form, %case; .reg .b64 %mine, %word;
    ld.param.u64 %mine, [data];
    mov.u32 %form, %ctaid.x;
    mad.lo.u32 %case, %form, %ntid.x, %tid.x;
    mad.wide.u32 %mine, %case, 32, %mine;
";

fn call(function: &str, signature: &Signature) -> String {
    let word = |ty: Type| if ty.is_wide() { "b64" } else { "b32" };
    let operands = signature.operands().chain([Type::U32; 2]).map(word);
    let pass = |((name, offset), word)| {
        format!(
            ".param .{word} {name}; ld.b64 %word, [%mine+{offset}]; st.param.{word} [{name}], %word;\n"
        )
    };
    let arguments: String =
        [("a", 0), ("b", 8), ("c", 16)].into_iter().zip(operands).map(pass).collect();
    let word = word(signature.result);
    format!(
        "{{ {arguments} .param .{word} result; call (result), {function}, (a, b, c);
        ld.param.{word} %word, [result]; st.b64 [%mine+24], %word; }}"
    )
}

/// A value that is awkward, small, or any bits at all.
fn operand(ty: Type, random: &mut fastrand::Rng) -> Scalar {
    let small = 16.0 * random.f64() - 8.0;
    match (ty, random.u8(..4)) {
        (Type::Bool, _) | (_, 0 | 1) => awkward(ty)[random.usize(..awkward(ty).len())],
        (_, 2) => Scalar { ty, bits: random.u64(..) >> if ty.is_wide() { 0 } else { 32 } },
        (Type::F32, _) => Scalar::new(small as f32),
        (Type::F64, _) => Scalar::new(small),
        _ => Scalar::from_integer(ty, (8.0 * small) as i128),
    }
}
