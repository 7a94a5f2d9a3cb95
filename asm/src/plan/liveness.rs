//! What an interpreter that runs many items in step must know of a routine: where each variable is
//! needed, and where items may be waiting.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use rustc_hash::FxHashMap;

use super::{Routine, Step, Var};

pub struct Liveness {
    /// For each variable, the last step that needs it. The results are read one past the end.
    last_needed: Vec<usize>,
    /// For each step, the nearest later label at which items may be waiting once it has run. It
    /// stops at the last step that has one.
    next_waiting: Vec<Option<usize>>,
    waits: Vec<Wait>,
    /// In order of their heads.
    all_loops: Vec<Loop>,
}

/// Because of the step at `branch`, items may wait at `label` from the step at `from` on.
struct Wait {
    branch: usize,
    from: usize,
    label: usize,
}

/// The positions of a loop's head and of its repeat.
type Loop = (usize, usize);

impl Liveness {
    pub fn of(routine: &Routine) -> Self {
        let steps = &routine.steps;
        if routine.prelude == 0
            && let Some(last_needed) = last_needed_in_arithmetic(routine)
        {
            return Self { last_needed, next_waiting: vec![], waits: vec![], all_loops: vec![] };
        }
        let end_of = |(at, step): (usize, &Step)| match step {
            Step::Label(label) | Step::Repeat(label) => Some((*label, at)),
            _ => None,
        };
        let ends: FxHashMap<_, _> = match routine.labels.is_empty() {
            true => FxHashMap::default(),
            false => steps.iter().enumerate().filter_map(end_of).collect(),
        };

        let mut first_written = vec![usize::MAX; routine.types.len()];
        routine.params.iter().for_each(|param| first_written[param.index as usize] = 0);
        let mut last_needed = vec![0; routine.types.len()];
        let mut waits = Vec::new();
        let (mut loops, mut all_loops): (Vec<Loop>, _) = (Vec::new(), Vec::new());
        for (at, step) in steps.iter().enumerate() {
            let mut touch = |var: Var| {
                let index = var.index as usize;
                first_written[index] = first_written[index].min(at);
                // A value from before a loop is needed again in its next iteration.
                let entered_since = loops.iter().find(|(head, _)| *head >= first_written[index]);
                last_needed[index] = last_needed[index].max(entered_since.map_or(at, |l| l.1));
            };
            if let Step::Compute { result, operands, .. } = step {
                operands.iter().filter_map(|value| value.var()).for_each(&mut touch);
                touch(*result);
                continue;
            }
            step.reads().filter_map(|value| value.var()).for_each(&mut touch);
            step.writes().iter().copied().for_each(touch);
            let outlive = |var: &Var| {
                let last = &mut last_needed[var.index as usize];
                *last = (*last).max(at + 1);
            };
            match step {
                // Results arrive together, so even one that is never read needs a slot of its own.
                Step::Call(call) => call.results.iter().for_each(outlive),
                // A body may write a result before it has done with the arguments.
                Step::Invoke(invoke) => {
                    let arguments: Vec<Var> =
                        invoke.arguments.iter().filter_map(|value| value.var()).collect();
                    invoke.results.iter().chain(&arguments).for_each(outlive);
                }
                Step::Head(label, _) => {
                    loops.push((at, ends[label]));
                    all_loops.push((at, ends[label]));
                }
                Step::Repeat(_) => drop(loops.pop()),
                Step::Branch { to, .. } | Step::Jump(to) => {
                    // Items that leave a loop wait through all of its later iterations.
                    let left = loops.iter().find(|(_, repeat)| *repeat < ends[to]);
                    waits.push(Wait {
                        branch: at,
                        from: left.map_or(at, |l| l.0),
                        label: ends[to],
                    });
                }
                _ => {}
            }
        }
        // The prelude runs once for many runs of the rest, so its results stay live to the end.
        for (first, last) in first_written.into_iter().zip(&mut last_needed) {
            if first < routine.prelude && *last >= routine.prelude {
                *last = steps.len();
            }
        }
        for result in routine.results.iter().filter_map(|result| result.var()) {
            last_needed[result.index as usize] = steps.len();
        }
        waits.sort_unstable_by_key(|wait| wait.from);
        Self { last_needed, next_waiting: nearest_waiting(waits.iter()), waits, all_loops }
    }

    /// Ignores all branches and jumps but those at the positions that the caller accepts, as making
    /// no item wait.
    pub(super) fn wait_only_after(&mut self, may_wait: impl Fn(usize) -> bool) {
        self.next_waiting = nearest_waiting(self.waits.iter().filter(|wait| may_wait(wait.branch)));
    }

    pub fn last_needed(&self, var: Var) -> usize {
        self.last_needed[var.index as usize]
    }

    /// The position of the repeat of the loop whose head is at `head`.
    pub fn repeat_of(&self, head: usize) -> usize {
        self.all_loops[self.all_loops.partition_point(|other| other.0 < head)].1
    }

    /// The step to go on with if the one at `at` leaves no item active.
    pub fn when_idle(&self, at: usize) -> usize {
        self.waiting_after(at).unwrap_or(at + 1)
    }

    /// Whether the step at `at` must leave `var` as it is for items that are waiting.
    pub fn needs_mask(&self, at: usize, var: Var) -> bool {
        self.waiting_after(at).is_some_and(|label| self.last_needed(var) > label)
    }

    pub(super) fn waiting_after(&self, at: usize) -> Option<usize> {
        *self.next_waiting.get(at)?
    }
}

/// For a routine that only computes, as most bodies do.
fn last_needed_in_arithmetic(routine: &Routine) -> Option<Vec<usize>> {
    let mut last_needed = vec![0; routine.types.len()];
    for (at, step) in routine.steps.iter().enumerate() {
        let Step::Compute { result, operands, .. } = step else { return None };
        for var in operands.iter().filter_map(|value| value.var()) {
            last_needed[var.index as usize] = at;
        }
        last_needed[result.index as usize] = at;
    }
    for result in routine.results.iter().filter_map(|result| result.var()) {
        last_needed[result.index as usize] = routine.steps.len();
    }
    Some(last_needed)
}

/// `waits` come in order of `from`.
fn nearest_waiting<'a>(waits: impl Iterator<Item = &'a Wait> + Clone) -> Vec<Option<usize>> {
    let steps = waits.clone().map(|wait| wait.label).max().unwrap_or(0);
    let (mut waits, mut open) = (waits.peekable(), BinaryHeap::new());
    let nearest = |at: usize| {
        while let Some(wait) = waits.next_if(|wait| wait.from <= at) {
            open.push(Reverse(wait.label));
        }
        while open.peek().is_some_and(|&Reverse(label)| label <= at) {
            open.pop();
        }
        open.peek().map(|&Reverse(label)| label)
    };
    (0..steps).map(nearest).collect()
}
