//! One run of one stage: the description that every tier is given, and how it can end.

use std::sync::Arc;

use gpuvm_asm::plan::{Code, Plan, Reduction, Stage, Uniform, Value};
use gpuvm_asm::program::ArrayId;
use gpuvm_kernel::Scalar;
use gpuvm_kernel::grid::Counter;
use gpuvm_kernel::launch::Failure;
use gpuvm_kernel::reduction::Targets;
use rustc_hash::FxHashMap;

use crate::device::staging::InlineBuffer;

#[derive(Clone)]
pub struct Job {
    pub plan: Arc<Plan>,
    /// The stage's position in the plan.
    pub index: usize,
    /// The values of each loop variable. None is empty.
    pub counters: Vec<Counter>,
    pub uniforms: Uniforms,
    /// The elements that each reduction writes.
    pub targets: Vec<Targets>,
    /// The address, in the tier's memory, of each array that the stage uses, by id. Until the job
    /// ends the arrays stay there, at the sizes that the uniforms give, and nothing else uses them.
    pub addresses: Vec<u64>,
    /// On a GPU tier, the arrays that are copied in and out with the launch. The same holds for
    /// them.
    pub inline_buffers: Vec<(ArrayId, InlineBuffer)>,
    /// An estimate of the job's total work, in simple operations.
    pub work: f64,
    /// The number of units to aim for, in place of the tier's own choice.
    pub units: Option<u32>,
    /// A tier runs fewer items at once if their working memory would take more than this.
    pub scratch_bytes: u64,
    /// If the job is a slice of its stage, the axis along which that is cut.
    pub split_axis: Option<usize>,
}

impl Job {
    /// The [`scratch_bytes`](Self::scratch_bytes) of a job that no budget holds to less.
    pub const MOST_SCRATCH: u64 = 1 << 30;

    pub fn stage(&self) -> &Stage {
        &self.plan.stages[self.index]
    }

    pub fn items(&self) -> u64 {
        self.counters.iter().map(|counter| counter.count).product()
    }

    /// Whether later slices have items for the same target.
    pub fn leaves_subtotal(&self, reduction: &Reduction) -> bool {
        self.split_axis.is_some_and(|axis| reduction.kept_axes() <= axis)
    }

    /// The id under which `addresses` has a slice's subtotals. It is that of no array.
    pub fn subtotals(&self) -> ArrayId {
        ArrayId(self.plan.arrays.len() as u32)
    }

    /// Where the `targets` of a reduction lie.
    pub fn destination(&self, reduction: &Reduction) -> ArrayId {
        if self.leaves_subtotal(reduction) { self.subtotals() } else { reduction.array }
    }

    pub fn address(&self, array: ArrayId) -> u64 {
        self.addresses[array.0 as usize]
    }
}

/// The value of each uniform of a stage, and of the bodies that it may invoke.
#[derive(Clone)]
pub struct Uniforms(pub FxHashMap<Uniform, u64>);

impl Uniforms {
    /// A value of `code`, unless it is a variable.
    pub fn known(&self, code: &Code, value: Value) -> Option<Scalar> {
        match value {
            Value::Var(_) => None,
            Value::Const(constant) => Some(constant),
            Value::Uniform(index, ty) => {
                Some(Scalar { ty, bits: self.0[&code.uniforms[index as usize]] })
            }
        }
    }
}

pub enum Outcome {
    Done,
    Trapped(Failure),
    /// By a time limit, a cancellation or a review.
    Stopped,
}
