//! Gathers what a piece of code uses, while its routines are being flattened.

use std::collections::BTreeMap;

use gpuvm_kernel::Type;
use rustc_hash::{FxHashMap, FxHashSet};

use crate::plan::{Access, Code, Routine, Traits, Uniform, Value};
use crate::program::{ArrayId, ExternId, FunctionId};

/// Collects the routines, uniforms and arrays of a [`Code`].
#[derive(Default)]
pub(super) struct CodeBuilder {
    pub code: Code,
    /// Whether it may run for many items at once.
    pub is_stage: bool,
    pub flat_axis: Option<usize>,
    pub routine_of: FxHashMap<FunctionId, usize>,
    /// The same for a library's function, by the library's number in the module.
    pub linked: FxHashMap<(usize, FunctionId), usize>,
    uniform_index: FxHashMap<Uniform, u32>,
    is_written: BTreeMap<ArrayId, bool>,
    externs: FxHashSet<ExternId>,
    pub labels: u32,
}

impl CodeBuilder {
    /// For a stage or a body, whose labels come after `labels`.
    pub fn for_items(labels: u32) -> Self {
        Self { is_stage: true, labels, ..Self::default() }
    }

    pub fn uniform(&mut self, uniform: Uniform, ty: Type) -> Value {
        let index = self.uniform_index.entry(uniform).or_insert_with(|| {
            self.code.uniforms.push(uniform);
            self.code.uniforms.len() as u32 - 1
        });
        Value::Uniform(*index, ty)
    }

    pub fn access(&mut self, array: ArrayId, is_written: bool) {
        *self.is_written.entry(array).or_default() |= is_written;
    }

    pub fn use_extern(&mut self, id: ExternId) {
        if self.externs.insert(id) {
            self.code.externs.push(id);
        }
    }

    pub fn finish(mut self, entry: Routine) -> Code {
        self.code.routines.reserve_exact(1);
        self.code.routines.push(entry);
        self.code.traits =
            self.code.routines.iter().map(Traits::of).fold(Traits::default(), Traits::with);
        let access = |(array, is_written)| Access { array, is_written };
        self.code.arrays = self.is_written.into_iter().map(access).collect();
        self.code
    }
}
