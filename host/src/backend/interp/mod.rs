//! The `interp` tier: encodes a stage for the interpreter kernel, and sizes that kernel's launches.
//!
//! [`gpuvm_kernel::encoding`] describes the target, an accumulator machine. Each routine goes
//! through [`analysis`], instruction selection ([`select`]), register allocation ([`allocate`]) and
//! [`assemble`]. Then [`routine`] links the routines, and [`encode`] adds the bodies.

mod allocate;
mod analysis;
mod assemble;
mod encode;
mod group;
mod machine_ir;
mod routine;
mod select;

use std::ops::Range;
use std::sync::{Arc, Mutex};

use gpuvm_asm::plan::{Plan, Stage};
use gpuvm_kernel::Record as _;
use gpuvm_kernel::encoding::{Instruction, MAX_SHARED_SLOTS};
use gpuvm_kernel::launch::InterpreterSetup;

use encode::CodeMetadata;
pub use encode::StageEncoder;
pub use group::LaunchGroup;

use super::{KernelArg, preload_fold};
use crate::Result;
use crate::device::builtin::Interpreter;
use crate::device::driver::Address;
use crate::device::{Gpu, Memory, Stream};
use crate::sys::lock;

/// Code up to this size is uploaded with each launch, so that loading it takes no driver call.
const INLINE_BYTES: usize = 64 << 10;

/// A stage as the interpreter takes it, on one GPU.
pub struct InterpStage {
    pub(super) gpu: &'static Gpu,
    interpreter: &'static Interpreter,
    /// Whether the stage needs the interpreter that has 64-bit values.
    pub is_wide: bool,
    instructions: Instructions,
    metadata: CodeMetadata,
}

enum Instructions {
    Inline(Vec<Instruction>),
    Resident(Memory),
}

/// Whether loading the stage is quick, because the kernels that it needs are on the GPU already.
pub fn is_loaded(gpu: &Gpu, plan: &Plan, stage: &Stage) -> bool {
    gpu.builtin.interpreters[usize::from(plan.traits(&stage.code).is_wide)].ready().is_some()
        && (stage.reductions.is_empty() || gpu.builtin.fold.ready().is_some())
}

impl InterpStage {
    /// `shared_slots` overrides the most slots that are kept in shared memory.
    ///
    /// With `values`, the code serves only jobs whose first counter keeps to those. It is then made
    /// with no call of the driver once the kernels are loaded, and is uploaded with its launch.
    /// The stage's encoder is `kept` from then until the whole code is made.
    pub fn new(
        gpu: &'static Gpu,
        plan: &Arc<Plan>,
        index: usize,
        shared_slots: Option<u32>,
        values: Option<Range<usize>>,
        kept: &Mutex<Option<Arc<StageEncoder>>>,
    ) -> Result<Self> {
        let stage = &plan.stages[index];
        let is_wide = plan.traits(&stage.code).is_wide;
        let interpreter = gpu.interpreter(is_wide)?;
        preload_fold(gpu, stage)?;

        let max_slots = (interpreter.resident_blocks.len() as u32 - 1).min(MAX_SHARED_SLOTS);
        let max_slots = shared_slots.map_or(max_slots, |slots| slots.min(max_slots));
        let started = lock(kept).clone();
        let encoder = started.unwrap_or_else(|| StageEncoder::start(plan, index, max_slots));
        *lock(kept) = values.is_some().then(|| encoder.clone());
        let (instructions, metadata) = encoder.link(plan, values.clone().unwrap_or(0..usize::MAX));
        let bytes = Instruction::all_as_bytes(&instructions);
        let instructions = if bytes.len() <= INLINE_BYTES || values.is_some() {
            Instructions::Inline(instructions)
        } else {
            let memory = gpu.allocate(Stream::OWN, bytes.len())?;
            memory.upload(Stream::OWN, 0, bytes)?;
            gpu.synchronize(Stream::OWN)?;
            Instructions::Resident(memory)
        };
        Ok(Self { gpu, interpreter, is_wide, instructions, metadata })
    }

    pub(super) fn arguments(&self) -> &[KernelArg] {
        &self.metadata.arguments
    }

    pub(super) fn inline_instructions(&self) -> &[u8] {
        match &self.instructions {
            Instructions::Inline(all) => Instruction::all_as_bytes(all),
            Instructions::Resident(_) => &[],
        }
    }

    /// Points a frame at this code, whose inline instructions have been put at `inline`.
    pub fn link(&self, setup: &mut InterpreterSetup, inline: Address) {
        setup.code = match &self.instructions {
            Instructions::Inline(_) => inline,
            Instructions::Resident(memory) => memory.address(),
        };
        [setup.after_prelude, setup.totals] = [self.metadata.after_prelude, self.metadata.totals]
            .map(|at| setup.code + (at * size_of::<Instruction>()) as u64);
    }
}
