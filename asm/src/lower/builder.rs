//! Gathers what a piece of code uses, while its routines are being flattened.

use std::collections::BTreeMap;

use gpuvm_kernel::Type;
use rustc_hash::{FxHashMap, FxHashSet};

use crate::plan::{Access, Code, RadixStep, Routine, Step, Traits, Uniform, Value};
use crate::program::{ArrayId, ExternId, FunctionId};

/// Once so many steps have been copied for the sake of traps' messages, further calls share one routine,
/// whose traps name no caller.
const MOST_COPIED_STEPS: usize = 1 << 14;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Callee {
    Function(FunctionId),
    /// By the library's number in the module.
    Import(usize, FunctionId),
}

/// Collects the routines, uniforms and arrays of a [`Code`].
#[derive(Default)]
pub(super) struct CodeBuilder {
    pub code: Code,
    /// Whether it may run for many items at once.
    pub is_stage: bool,
    pub flat_axis: Option<usize>,
    pub radix_step: Option<RadixStep>,
    /// The position of each function's routine, for each line that its traps name as their caller.
    routine_of: FxHashMap<(Callee, Option<u32>), usize>,
    first_routine_of: FxHashMap<Callee, usize>,
    /// The routines that can trap, themselves or through their calls.
    trapping: FxHashSet<usize>,
    /// The steps of all routines but each function's first.
    copied_steps: usize,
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

    /// The routine to call from the line `caller`, or else the caller to make one for. A trap reports
    /// only its site, so a library's function that can trap has a routine for each calling line.
    pub fn find_routine(&self, callee: Callee, caller: Option<u32>) -> Result<usize, Option<u32>> {
        let find = |caller| self.routine_of.get(&(callee, caller)).copied().ok_or(caller);
        match self.first_routine_of.get(&callee) {
            Some(routine) if !self.trapping.contains(routine) => Ok(*routine),
            Some(_) if self.copied_steps > MOST_COPIED_STEPS => find(caller).or(find(None)),
            _ => find(caller),
        }
    }

    pub fn add_routine(&mut self, callee: Callee, caller: Option<u32>, routine: Routine) -> usize {
        let position = self.code.routines.len();
        let can_trap = |step: &Step| match step {
            Step::Call(call) => self.trapping.contains(&call.routine),
            _ => matches!(step, Step::Check { .. } | Step::Assert { .. }),
        };
        if routine.steps.iter().any(can_trap) {
            self.trapping.insert(position);
        }
        if *self.first_routine_of.entry(callee).or_insert(position) != position {
            self.copied_steps += routine.steps.len();
        }
        self.routine_of.insert((callee, caller), position);
        self.code.routines.push(routine);
        position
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
