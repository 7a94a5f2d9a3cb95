//! Register allocation: packs a stage's variables into as few interpreter slots as it can.
//!
//! Within a routine this is a linear scan: a variable takes a slot at its first write and gives it
//! back after the last step that needs it, so a step's result may land on one of its operands.
//! Nothing recurses, so frames are static: each routine's lies above those of all that it calls.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use smallvec::SmallVec;

use super::{Code, Liveness, Routine, Step, Var};

/// The slots of a whole piece of code, where a 64-bit value takes two.
pub struct Slots {
    /// How many slots the code needs in all.
    pub count: u32,
    /// For each routine, what [`pack`] gives.
    frames: Vec<(Vec<Option<u32>>, u32)>,
}

impl Slots {
    pub fn allocate(code: &Code, liveness: &[Liveness]) -> Self {
        Self::allocate_for(code, liveness, |_, _| true)
    }

    /// Only for the variables that `needs_slot` accepts, given their routine's position.
    pub fn allocate_for(
        code: &Code,
        liveness: &[Liveness],
        needs_slot: impl Fn(usize, Var) -> bool,
    ) -> Self {
        let mut frames: Vec<(_, u32)> = Vec::with_capacity(code.routines.len());
        for (routine, liveness) in code.routines.iter().zip(liveness) {
            let callee_end = |step: &Step| match step {
                Step::Call(call) => frames[call.routine].1,
                _ => 0,
            };
            let first = routine.steps.iter().map(callee_end).max().unwrap_or(0);
            let position = frames.len();
            let size =
                |var: Var| u32::from(needs_slot(position, var)) << u32::from(var.ty.is_wide());
            frames.push(pack(routine, liveness, first, size));
        }
        Self { count: frames.last().map_or(0, |entry| entry.1), frames }
    }

    /// The first slot of a variable, unless nothing writes it.
    pub fn of(&self, routine: usize, var: Var) -> Option<u32> {
        self.frames[routine].0[var.index as usize]
    }
}

/// The first slot of each of a routine's variables, from `first` on, and the slot after their last.
/// `size` gives the slots that a variable takes side by side: 0, 1 or 2.
pub fn pack(
    routine: &Routine,
    liveness: &Liveness,
    first: u32,
    size: impl Fn(Var) -> u32,
) -> (Vec<Option<u32>>, u32) {
    let (mut slots, mut end) = (vec![None; routine.types.len()], first);
    let mut free_by_size: [SmallVec<[u32; 8]>; 3] = Default::default();
    let mut taken = BinaryHeap::new();
    let mut give = |time: usize, var: Var| {
        let size = size(var);
        if size == 0 || slots[var.index as usize].is_some() {
            return;
        }
        while let Some(&Reverse((last_needed, slot, size))) = taken.peek()
            && last_needed < time
        {
            free_by_size[size as usize].push(slot);
            taken.pop();
        }
        let slot = free_by_size[size as usize].pop().unwrap_or(end);
        end = end.max(slot + size);
        slots[var.index as usize] = Some(slot);
        taken.push(Reverse((liveness.last_needed(var), slot, size)));
    };
    // The params are written before the first step, so time 1 is step 0.
    routine.params.iter().for_each(|&param| give(0, param));
    for (time, step) in (1..).zip(&routine.steps) {
        step.writes().iter().for_each(|&var| give(time, var));
    }
    (slots, end)
}
