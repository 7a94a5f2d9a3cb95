//! Divergence analysis: finds the variables of a routine that all the items of a tile agree on,
//! such as the counter of a loop with fixed bounds, and the branches that they therefore take
//! together.
//!
//! The two depend on each other. A variable stops being uniform if it is written while some items
//! wait to read it, and a branch stops being **direct** if its condition is not uniform, or if it
//! would jump past a label where items wait. So this assumes the best, and retreats until nothing
//! changes.

use super::{ElementRef, Liveness, Routine, Step, Value, Var};

/// The most passes of the analysis. Code that needs more is taken to have nothing uniform, which
/// keeps the time linear.
const MOST_ROUNDS: usize = 16;

/// By default, no variable is uniform and no branch is direct.
#[derive(Default)]
pub struct Uniformity {
    variables: Vec<bool>,
    /// For each step, whether it is a direct branch or jump, or a label that only those go to.
    steps: Vec<bool>,
}

impl Uniformity {
    /// Also tells `liveness` that no item waits at a direct branch. `is_steady` says whether all
    /// the items would read the same at one place.
    pub fn of(
        routine: &Routine,
        liveness: &mut Liveness,
        is_steady: impl Fn(ElementRef) -> bool,
    ) -> Self {
        Self::given(0, routine, liveness, is_steady)
    }

    /// As [`of`](Self::of), for the entry of a stage whose tiles each lie in one **row**: their
    /// items differ only in the last counter.
    pub fn in_row(
        entry: &Routine,
        liveness: &mut Liveness,
        is_steady: impl Fn(ElementRef) -> bool,
    ) -> Self {
        Self::given(entry.params.len() - 1, entry, liveness, is_steady)
    }

    fn given(
        uniform_params: usize,
        routine: &Routine,
        liveness: &mut Liveness,
        is_steady: impl Fn(ElementRef) -> bool,
    ) -> Self {
        // Straight-line code has had whatever is uniform moved out of its stage.
        if routine.labels.is_empty() {
            return Self::default();
        }
        let mut found = Self {
            variables: vec![true; routine.types.len()],
            steps: vec![true; routine.steps.len()],
        };
        let varying = &routine.params[uniform_params..];
        varying.iter().for_each(|param| found.variables[param.index as usize] = false);
        let is_settled = (0..MOST_ROUNDS).any(|_| {
            liveness.wait_only_after(|at| !found.is_direct(at));
            !found.retreat(routine, liveness, &is_steady)
        });
        if !is_settled {
            liveness.wait_only_after(|_| true);
            return Self::default();
        }
        found
    }

    pub fn is_uniform(&self, value: Value) -> bool {
        let is_known = |var: Var| self.variables.get(var.index as usize) == Some(&true);
        value.var().is_none_or(is_known)
    }

    /// Whether no item ever waits because of this branch or jump, or at this label.
    pub fn is_direct(&self, at: usize) -> bool {
        self.steps.get(at) == Some(&true)
    }

    /// Gives whether it changed anything.
    fn retreat(
        &mut self,
        routine: &Routine,
        liveness: &Liveness,
        is_steady: impl Fn(ElementRef) -> bool,
    ) -> bool {
        let mut has_changed = false;
        for (at, step) in routine.steps.iter().enumerate() {
            let has_uniform_inputs = step.reads().all(|value| self.is_uniform(value));
            let gives_uniform = match *step {
                Step::Compute { .. } => has_uniform_inputs,
                Step::Read { place, .. } => has_uniform_inputs && is_steady(place),
                Step::Branch { to, .. } | Step::Jump(to) => {
                    let label = routine.labels[&to];
                    let passes_waiting =
                        liveness.waiting_after(at).is_some_and(|next| next < label);
                    if !has_uniform_inputs || passes_waiting {
                        has_changed |= std::mem::take(&mut self.steps[at]);
                        self.steps[label] = false;
                    }
                    continue;
                }
                _ => false,
            };
            for &var in step.writes() {
                if !gives_uniform || liveness.needs_mask(at, var) {
                    has_changed |= std::mem::take(&mut self.variables[var.index as usize]);
                }
            }
        }
        has_changed
    }
}
