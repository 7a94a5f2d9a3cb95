//! Gives the steps of a radix sort the kernels that `vm-kernel` has for them. Their threads share
//! counters and a tile in shared memory, which no stage can say.

use gpuvm_asm::plan::{Plan, Stage, Value};
use gpuvm_kernel::Type;
use gpuvm_kernel::launch::RadixArguments;

use super::{ENTRY, Geometry, PtxModule};
use crate::backend::KernelArg;
use crate::device::ptx_library;

/// `None` for any other stage, and for keys or values of under 32 bits.
pub fn emit(plan: &Plan, stage: &Stage, architecture: u32) -> Option<PtxModule> {
    let step = stage.radix_step?;
    let key = plan.array(step.keys).element;
    let value_bytes = step.values.map(|(from, _)| plan.array(from).element.size());
    if key.size() < 4 || value_bytes.is_some_and(|bytes| bytes < 4) {
        return None;
    }
    let [count, length, chunks, shift] = step.numbers.map(|number| match number {
        Value::Const(constant) => Some(KernelArg::Constant(constant.bits)),
        Value::Uniform(at, _) => Some(KernelArg::Uniform(stage.code.uniforms[at as usize])),
        Value::Var(_) => None,
    });
    let array = |id: Option<_>| id.map_or(KernelArg::Constant(0), |id| KernelArg::Array(id, 0));
    let is_signed = !matches!(key.value_type(), Type::U32 | Type::U64);
    let arguments = RadixArguments {
        count: count?,
        length: length?,
        chunks: chunks?,
        shift: shift?,
        keys: array(Some(step.keys)),
        table: array(Some(step.table)),
        to_keys: array(step.to_keys),
        values: array(step.values.map(|it| it.0)),
        to_values: array(step.values.map(|it| it.1)),
    };

    const THREADS: u32 = RadixArguments::THREADS;
    let word_bytes = step.to_keys.map_or(0, |_| key.size().max(value_bytes.unwrap_or(0)));
    let shared_bytes = RadixArguments::TABLE_BYTES
        + THREADS * (RadixArguments::KEYS_PER_THREAD * word_bytes) as u32;
    let name = format!("radix_{}_{}", step.to_keys.map_or("count", |_| "scatter"), 8 * key.size());
    // With more blocks, the step that moves keys spills too many registers.
    let bounds = format!(".maxntid {THREADS}, 1, 1\n.minnctapersm 3");
    let constants = [
        ("sign_bit", u64::from(is_signed) << (8 * key.size() - 1)),
        ("is_float", key.value_type().is_float().into()),
        ("value_bytes", value_bytes.unwrap_or(0) as u64),
    ];
    let kernel = ptx_library::kernel(architecture, &name, &bounds).replace(&name, ENTRY);
    let specialise = |ptx: String, (name, value): (&str, u64)| {
        ptx.replace(&format!("0 /* {name} */"), &format!("{value:#X}"))
    };
    Some(PtxModule {
        ptx: constants.into_iter().fold(kernel, specialise),
        objects: <_>::default(),
        arguments: arguments.into_words().into(),
        geometry: Geometry::BlockPerUnit { threads: THREADS, shared_bytes },
    })
}
