//! Finds a stage's **dispatch loop**: one that spends much of its code on choosing what to do next,
//! and chooses alike for all the items of a row. An interpreter's loop is one, if the outer counters
//! pick the program and the last picks the data.
//!
//! A tier can run a row's items in lockstep through such a loop, and so choose once for them all.

use gpuvm_kernel::{Op, Scalar, Type};
use rustc_hash::{FxHashMap, FxHashSet};

use super::{Label, Liveness, Routine, Stage, Step, Uniformity, Var};
use crate::program::ArrayId;

/// The fewest uniform branches, besides exits, that make a dispatch loop.
const MIN_BRANCHES: usize = 4;
/// The most accesses to an array whose `clear` is put off. Each gets a copy of it.
const MAX_ACCESSES: usize = 4;

impl Stage {
    /// Sets [`has_dispatch_loop`](Self::has_dispatch_loop), and tunes the code for such a loop.
    pub(crate) fn find_dispatch_loop(&mut self) {
        let (code, entry) = (&self.code, self.code.entry());
        if !code.traits.has_loops || !code.externs.is_empty() {
            return;
        }
        let shared =
            Uniformity::in_row(entry, &mut Liveness::of(entry), |it| !code.writes(it.array));
        let [uniform, divergent] = count_inner_branches(entry, &shared);
        self.has_dispatch_loop = uniform >= MIN_BRANCHES.max(2 * divergent);
        if self.has_dispatch_loop {
            self.sink_clears();
        }
    }

    /// Puts off each `clear` of a private array until the array is first used, which may be never.
    /// An interpreter's stack is sized for the worst case, and zeroing it would cost as much as a
    /// small program does.
    fn sink_clears(&mut self) {
        let labels = self.code.routines.iter().flat_map(|routine| routine.labels.keys());
        let mut last_label = labels.map(|label| label.0).max().unwrap_or(0);
        let (entry, callees) = self.code.routines.split_last_mut().expect("code has an entry");
        let mut accesses = FxHashMap::<ArrayId, usize>::default();
        entry
            .steps
            .iter()
            .filter_map(Step::accessed)
            .for_each(|it| *accesses.entry(it).or_default() += 1);
        let mut cleared = FxHashSet::default();
        let cleared_again = entry.steps.iter().filter_map(|step| match *step {
            Step::Clear(array) if !cleared.insert(array) => Some(array),
            _ => None,
        });
        for array in callees
            .iter()
            .flat_map(|callee| &callee.steps)
            .filter_map(Step::accessed)
            .chain(cleared_again)
        {
            accesses.remove(&array);
        }

        // For each array whose `clear` has been put off, whether it is still to be done.
        let mut is_due = FxHashMap::<ArrayId, Var>::default();
        let set = |result, to: bool| Step::Compute {
            op: Op::Mov,
            result,
            operands: [Scalar::new(to).into()].into(),
        };
        for step in std::mem::take(&mut entry.steps) {
            match step {
                Step::Clear(array)
                    if accesses.get(&array).is_some_and(|&it| it <= MAX_ACCESSES) =>
                {
                    let flag = entry.new_var(Type::Bool);
                    is_due.insert(array, flag);
                    entry.steps.push(set(flag, true));
                    continue;
                }
                _ if let Some((&array, &flag)) =
                    step.accessed().and_then(|it| is_due.get_key_value(&it)) =>
                {
                    last_label += 1;
                    let to = Label(last_label);
                    let skip = Step::Branch { condition: flag.into(), when: false, to };
                    entry.steps.extend([
                        skip,
                        Step::Clear(array),
                        set(flag, false),
                        Step::Label(to),
                    ]);
                }
                _ => {}
            }
            entry.steps.push(step);
        }
        for (at, step) in entry.steps.iter().enumerate() {
            if let Step::Label(label) | Step::Head(label, _) = *step {
                entry.labels.insert(label, at);
            }
        }
    }
}

/// How many of the branches that stay inside a loop are uniform, and how many are not.
fn count_inner_branches(routine: &Routine, shared: &Uniformity) -> [usize; 2] {
    let (mut counts, mut branches, mut heads) = ([0; 2], Vec::new(), Vec::new());
    for (at, step) in routine.steps.iter().enumerate() {
        match step {
            Step::Head(..) => heads.push(branches.len()),
            Step::Branch { to, .. } => branches.push((at, routine.labels[to])),
            Step::Repeat(_) => {
                let inner = branches.drain(heads.pop().expect("it has a head")..);
                for (branch, _) in inner.filter(|&(_, target)| target < at) {
                    counts[usize::from(!shared.is_direct(branch))] += 1;
                }
            }
            _ => {}
        }
    }
    counts
}
