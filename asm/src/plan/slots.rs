//! Packs a stage's variables into as few interpreter slots as it can.
//!
//! Within a routine this is a linear scan: a variable takes a slot at its first write and gives it
//! back after the last step that needs it, so a step's result may land on one of its operands.
//! Nothing recurses, so frames are static: each routine's lies above those of all that it calls.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use super::{Code, Liveness, Routine, Step, Var};

pub struct Slots {
    /// How many slots the code needs in all.
    pub count: u32,
    frames: Vec<Frame>,
}

struct Frame {
    base: u32,
    end: u32,
    slots: Vec<Option<u32>>,
}

impl Slots {
    /// `size` gives the slots that a variable of a routine takes side by side: 0, 1 or 2. A frame
    /// other than the entry's opens with `link` slots that no variable has.
    pub fn allocate(
        code: &Code,
        liveness: &[Liveness],
        link: u32,
        size: impl Fn(usize, Var) -> u32,
    ) -> Self {
        let mut frames: Vec<Frame> = Vec::with_capacity(code.routines.len());
        for (index, (routine, liveness)) in code.routines.iter().zip(liveness).enumerate() {
            let callee_end = |step: &Step| match step {
                Step::Call(call) => frames[call.routine].end,
                _ => 0,
            };
            let base = routine.steps.iter().map(callee_end).max().unwrap_or(0);
            let link = if index + 1 < code.routines.len() { link } else { 0 };
            let mut frame =
                Frame { base, end: base + link, slots: vec![None; routine.types.len()] };
            frame.scan(routine, liveness, |var| size(index, var));
            frames.push(frame);
        }
        Self { count: frames.last().map_or(0, |entry| entry.end), frames }
    }

    /// The first slot of a variable, unless its size is 0.
    pub fn of(&self, routine: usize, var: Var) -> Option<u32> {
        self.frames[routine].slots[var.index as usize]
    }

    /// The same for each variable of a routine.
    pub fn of_each(&self, routine: usize) -> &[Option<u32>] {
        &self.frames[routine].slots
    }

    /// The first of a routine's link slots.
    pub fn link(&self, routine: usize) -> u32 {
        self.frames[routine].base
    }
}

impl Frame {
    fn scan(&mut self, routine: &Routine, liveness: &Liveness, size: impl Fn(Var) -> u32) {
        let mut free_by_size: [Vec<u32>; 3] = Default::default();
        let mut taken = BinaryHeap::new();
        let writes = routine.steps.iter().map(Step::writes);
        // The params are written before the first step, so turn 1 is step 0.
        for (turn, written) in [&routine.params[..]].into_iter().chain(writes).enumerate() {
            while let Some(&Reverse((last_needed, slot, size))) = taken.peek()
                && last_needed < turn
            {
                free_by_size[size as usize].push(slot);
                taken.pop();
            }
            for &var in written {
                let size = size(var);
                if size > 0 && self.slots[var.index as usize].is_none() {
                    let slot = free_by_size[size as usize].pop().unwrap_or(self.end);
                    self.end = self.end.max(slot + size);
                    self.slots[var.index as usize] = Some(slot);
                    taken.push(Reverse((liveness.last_needed(var), slot, size)));
                }
            }
        }
    }
}
