//! Finds the stages that may run side by side.
//!
//! They follow each other in straight code that cannot stop, and neither they nor the steps between
//! them write what another of them uses. Their numbers are then consecutive.

use std::ops::Range;

use gpuvm_asm::plan::{Command, Plan, Step};
use gpuvm_asm::program::ArrayId;
use rustc_hash::FxHashMap;

/// Each member needs scratch memory of its own, and a few are enough to fill a GPU.
const WIDEST: usize = 8;

/// The group that is being gathered.
#[derive(Default)]
struct Group {
    stages: Range<usize>,
    /// Whether each array that it uses is written.
    arrays: FxHashMap<ArrayId, bool>,
    can_trap: bool,
}

/// The group of each stage.
pub fn find(plan: &Plan) -> Vec<Range<usize>> {
    let mut groups: Vec<_> = (0..plan.stages.len()).map(|stage| stage..stage + 1).collect();
    for routine in &plan.top.routines {
        let mut current = Group::default();
        for step in &routine.steps {
            let may_pass = match step {
                Step::Compute { .. } => true,
                Step::Read { place, .. } => !current.clashes(place.array, false),
                Step::Write { place, .. } | Step::Update { place, .. } => {
                    !current.clashes(place.array, true)
                }
                Step::Command(command) if let Command::Launch { stage, .. } = **command => {
                    current.take(plan, stage);
                    groups[current.stages.clone()].fill(current.stages.clone());
                    !plan.prints(&plan.stages[stage])
                }
                _ => false,
            };
            if !may_pass {
                current = Group::default();
            }
        }
    }
    groups
}

impl Group {
    fn clashes(&self, array: ArrayId, is_written: bool) -> bool {
        self.arrays.get(&array).is_some_and(|&was_written| was_written || is_written)
    }

    /// Adds a stage, or else starts the next group with it.
    fn take(&mut self, plan: &Plan, index: usize) {
        let stage = &plan.stages[index];
        let traits = plan.traits(&stage.code);
        let may_join = self.stages.end == index
            && self.stages.len() < WIDEST
            && !plan.shared_arrays(stage).any(|(array, is_written)| self.clashes(array, is_written))
            // After a trap, a later stage must neither be heard from nor hold up the report.
            && !plan.prints(stage)
            && !(self.can_trap && traits.has_loops);
        if !may_join {
            *self = Self { stages: index..index, ..Self::default() };
        }
        self.stages.end += 1;
        self.can_trap |= traits.can_trap;
        for (array, is_written) in plan.shared_arrays(stage) {
            *self.arrays.entry(array).or_default() |= is_written;
        }
    }
}
