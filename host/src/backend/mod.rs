//! The three tiers. Each turns a lowered stage into its own code: [`cpu`] into vector loops, which
//! it also runs, [`interp`] into instructions for the interpreter kernel, and [`jit`] into PTX.
//!
//! Nothing here launches a kernel, or chooses a tier.

pub mod cpu;
pub mod interp;
pub mod jit;
mod job;
mod strides;

use gpuvm_asm::plan::{Plan, Stage, Uniform};
use gpuvm_asm::program::ArrayId;
use gpuvm_kernel::grid::UnitShape;
use rustc_hash::FxHashMap;

pub use job::{Job, Outcome, Uniforms};

use crate::Result;
use crate::device::Gpu;

/// A stage's code for one of the GPU tiers.
#[derive(Clone, Copy)]
pub enum GpuStage<'a> {
    Interp(&'a interp::InterpStage),
    Jit(&'a jit::JitStage),
}

impl<'a> GpuStage<'a> {
    pub fn gpu(self) -> &'static Gpu {
        match self {
            Self::Interp(code) => code.gpu,
            Self::Jit(code) => code.gpu,
        }
    }

    pub fn arguments(self) -> &'a [KernelArg] {
        match self {
            Self::Interp(code) => code.arguments(),
            Self::Jit(code) => &code.arguments,
        }
    }

    /// The scratch memory of a job's own. The interpreter's jobs share theirs.
    pub fn scratch_bytes(self, units: u32) -> usize {
        if let Self::Jit(code) = self { code.scratch_bytes(units) } else { 0 }
    }

    /// The instructions that must be uploaded with each launch, if there are any.
    pub fn inline_instructions(self) -> &'a [u8] {
        if let Self::Interp(code) = self { code.inline_instructions() } else { &[] }
    }
}

/// A kernel argument: one of the 64-bit words that follow the kernel's frame.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum KernelArg {
    Uniform(Uniform),
    Constant(u64),
    /// The address of an array, plus some bytes.
    Array(ArrayId, u64),
    /// The address of a reduction's partials.
    Partials(usize),
    /// The levels of a reduction that happen within a unit.
    Levels(usize),
    Identity(usize),
    /// The address of a compiled kernel's scratch memory.
    Scratch,
}

/// A kernel's arguments, numbered as its code comes to need them.
#[derive(Default)]
pub struct KernelArgs {
    pub list: Vec<KernelArg>,
    numbers: FxHashMap<KernelArg, u32>,
}

impl KernelArgs {
    pub fn number(&mut self, argument: KernelArg) -> u32 {
        *self.numbers.entry(argument).or_insert_with(|| {
            self.list.push(argument);
            self.list.len() as u32 - 1
        })
    }
}

/// The bytes of an item's private arrays, or 0 if they are few enough to count as variables.
pub fn large_private_bytes(plan: &Plan, stage: &Stage) -> u32 {
    /// The local memory that the driver sets aside for each thread in any case.
    const SMALL: u32 = 1 << 10;
    let of_bodies = plan.body_tables_of(&stage.code).map(|table| table.private_bytes).max();
    let bytes = plan.private_bytes(&stage.code) + of_bodies.unwrap_or(0);
    if bytes > SMALL { bytes } else { 0 }
}

/// The default shape of a stage's units on a GPU. Blocked units diverge less where items loop, but
/// a reduction may need its items in order.
fn unit_shape_for(plan: &Plan, stage: &Stage, prelude_bits: u32) -> UnitShape {
    match stage.flat_axis {
        Some(axis) => UnitShape::UniformAxis { axis, prelude_bits },
        None if !stage.reductions.is_empty() => UnitShape::RowMajor,
        None if let Some(width_bits) = strides::transposing_width(plan, stage) => {
            UnitShape::Blocked { width_bits }
        }
        None if stage.code.traits.has_loops => UnitShape::BLOCKED,
        None => UnitShape::RowMajor,
    }
}

/// Loads `fold` along with a stage that will need it, so that no launch has to wait for that.
fn preload_fold(gpu: &Gpu, stage: &Stage) -> Result<()> {
    if stage.reductions.is_empty() { Ok(()) } else { gpu.fold_kernel().map(drop) }
}
