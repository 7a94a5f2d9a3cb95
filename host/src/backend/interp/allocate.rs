//! Register allocation for the interpreter. Each variable that is read from anywhere but the
//! accumulator gets the first of these that suits it:
//!
//! | Location | Is | For |
//! |---|---|---|
//! | Cell | One lane's part of a hardware register | A value that all items share |
//! | `X`, `Y` | Hardware registers | The most used values |
//! | Slot | Shared memory with a value for each item | The rest |
//! | Row | A slot's worth of device memory | Spills |

use std::cmp::Reverse;

use gpuvm_asm::plan::{Step, Var, pack};
use gpuvm_kernel::encoding::CELLS;

use super::analysis::RoutineAnalysis;
use super::machine_ir::{MachineInstr, MachineRoutine, UseInfo, VReg};

#[derive(Clone, Copy)]
pub enum VRegLocation {
    X,
    Y,
    Cell(u32),
    Slot(u32),
    Row(u32),
}

/// The range of slots and rows that some code may use, and the choices that all its routines must
/// agree on. The first slots are the spare ones, into which spilled operands are reloaded, and the
/// rest hold the call frames.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct Window {
    pub first: u32,
    /// The budget of slots. Up to three spare slots are allocated even beyond it.
    pub max_slots: u32,
    pub first_row: u32,
    pub is_wide: bool,
    /// Whether the code uses as few different handlers as possible: none that reads `X` or `Y`, and
    /// none that also stores. Warps that run many different bodies would otherwise miss in the
    /// instruction cache.
    pub is_compact: bool,
    /// A body may not use cells, since its caller does.
    pub has_cells: bool,
    pub spares: u32,
    /// If the code spills, the slots that it would need not to. Each routine then gets the same
    /// fraction of its own demand.
    pub demand: u32,
}

/// The storage that a routine needs, with all that it calls.
#[derive(Clone, Copy, Default)]
pub struct CallFrame {
    cells: u32,
    pub slots: u32,
    pub rows: u32,
    spares: u32,
    /// The slots that it would need in order not to spill.
    demand: u32,
}

impl CallFrame {
    pub fn max(self, other: Self) -> Self {
        Self {
            cells: self.cells.max(other.cells),
            slots: self.slots.max(other.slots),
            rows: self.rows.max(other.rows),
            spares: self.spares.max(other.spares),
            demand: self.demand.max(other.demand),
        }
    }
}

impl Window {
    /// The window that code needs, given the `frame` that it got in this one. If the two windows
    /// differ, the code must be encoded again.
    pub fn corrected(self, frame: CallFrame) -> Self {
        let demand = if frame.rows > 0 { frame.demand } else { self.demand };
        Self { spares: self.spares.max(frame.spares), demand, ..self }
    }
}

pub struct RegisterAllocation {
    use_info: Vec<UseInfo>,
    pub window: Window,
    pub frame: CallFrame,
}

impl RegisterAllocation {
    pub fn new(analysis: &RoutineAnalysis, selected: &mut MachineRoutine, window: Window) -> Self {
        let use_info = std::mem::take(&mut selected.use_info);
        let mut allocation = Self { use_info, window, frame: selected.below };
        if window.has_cells {
            allocation.assign_cells(analysis);
        }
        if !window.is_compact {
            allocation.assign_registers(analysis);
        }
        allocation.assign_slots(analysis, selected);
        allocation
    }

    pub fn of(&self, vreg: VReg) -> Option<VRegLocation> {
        self.use_info[vreg.index()].location
    }

    fn set(&mut self, vreg: VReg, location: Option<VRegLocation>) {
        self.use_info[vreg.index()].location = location;
    }

    /// How often a variable is read, or 0 if it is allocated already.
    fn need(&self, var: Var) -> u32 {
        let UseInfo { reads, location, .. } = self.use_info[VReg::of(var).index()];
        if location.is_none() { reads } else { 0 }
    }

    fn assign_cells(
        &mut self,
        RoutineAnalysis { routine, liveness, uniformity, .. }: &RoutineAnalysis,
    ) {
        if routine.labels.is_empty() {
            return;
        }
        let size = |var| u32::from(self.need(var) > 0 && uniformity.is_uniform(var.into()));
        let (cells, end) = pack(routine, liveness, self.frame.cells, size);
        for (UseInfo { location, .. }, cell) in self.use_info.iter_mut().zip(cells) {
            *location = location.or(cell.filter(|&cell| cell < CELLS).map(VRegLocation::Cell));
        }
        self.frame.cells = end;
    }

    /// Linear scan over `X` and `Y`. A variable evicts one with a lower spill weight, which is
    /// reads per step of its live range. No variable stays in a register across a step that
    /// clobbers them.
    fn assign_registers(&mut self, RoutineAnalysis { routine, liveness, .. }: &RoutineAnalysis) {
        #[derive(Clone, Copy)]
        struct LiveInterval {
            vreg: VReg,
            last_needed: usize,
            weight: f32,
        }
        // A clobber destroys a variable that is written before the first of these points, and is
        // still live at the second.
        let clobber = |(at, step): (usize, &Step)| match step {
            Step::Call(_) | Step::Invoke(_) => Some((at + 2, at)),
            Step::Update { .. } => Some((at + 1, at + 1)),
            Step::Compute { op, .. } if op.is_heavy() => Some((at + 1, at + 1)),
            _ => None,
        };
        let mut clobbers = routine.steps.iter().enumerate().filter_map(clobber).peekable();
        let (mut intervals, mut is_seen) =
            ([None::<LiveInterval>; 2], vec![false; routine.types.len()]);
        let writes = routine.steps.iter().map(Step::writes);
        // The params are written at point 0, so step 0 is point 1.
        for (point, written) in [&routine.params[..]].into_iter().chain(writes).enumerate() {
            while clobbers.next_if(|&(before, _)| before <= point).is_some() {}
            for &var in written {
                let (vreg, last_needed) = (VReg::of(var), liveness.last_needed(var));
                let reads = self.need(var);
                if std::mem::replace(&mut is_seen[var.index as usize], true)
                    || reads == 0
                    || self.use_info[vreg.index()].prefers_memory()
                    || clobbers.peek().is_some_and(|&(_, at)| at <= last_needed)
                {
                    continue;
                }
                let weight = (reads as f32 + 1.0) / (last_needed + 2 - point) as f32;
                let living =
                    intervals.map(|interval| interval.filter(|it| it.last_needed >= point));
                let [x, y] = living.map(|interval| interval.map_or(0.0, |it| it.weight));
                if weight > x.min(y) {
                    let register = usize::from(y < x);
                    living[register].into_iter().for_each(|loser| self.set(loser.vreg, None));
                    self.set(vreg, Some([VRegLocation::X, VRegLocation::Y][register]));
                    intervals[register] = Some(LiveInterval { vreg, last_needed, weight });
                }
            }
        }
    }

    fn assign_slots(
        &mut self,
        RoutineAnalysis { routine, liveness, .. }: &RoutineAnalysis,
        selected: &MachineRoutine,
    ) {
        let (window, below) = (self.window, self.frame);
        let links = u32::from(selected.link.is_some());
        let (mut slots, count) = pack(routine, liveness, links, |var| self.need(var).min(1));
        slots.extend(selected.link.map(|_| Some(0)));

        let capacity = window.max_slots.saturating_sub(window.spares);
        let share = (count * capacity).checked_div(window.demand).unwrap_or(count);
        let resident = count.min(share.max(1)).min(capacity - below.slots);
        let is_in_a_row = |info: &UseInfo| matches!(info.location, Some(VRegLocation::Row(_)));
        let mut ranks = Vec::new();
        if resident < count || self.use_info.iter().any(is_in_a_row) {
            self.frame.spares = below.spares.max(self.spares_needed(selected));
            ranks = ranks_by_use(selected, &slots, count);
        }
        let place = |slot: u32| match ranks.get(slot as usize).copied().unwrap_or(slot) {
            rank if rank < resident => {
                VRegLocation::Slot(window.first + window.spares + below.slots + rank)
            }
            rank => VRegLocation::Row(window.first_row + below.rows + rank - resident),
        };
        for (UseInfo { location, .. }, slot) in self.use_info.iter_mut().zip(slots) {
            *location = location.or(slot.map(place));
        }
        self.frame.slots += resident;
        self.frame.rows += count - resident;
        self.frame.demand += count;
    }

    /// The most operands of one instruction that could be spilled.
    fn spares_needed(&self, selected: &MachineRoutine) -> u32 {
        let may_spill = |&vreg: &VReg| matches!(self.of(vreg), None | Some(VRegLocation::Row(_)));
        let spillable =
            |instr: &MachineInstr| instr.reads.into_iter().flatten().filter(may_spill).count();
        selected.instrs.iter().map(spillable).fold(1, usize::max) as u32
    }
}

/// For each slot, how many others are used more.
fn ranks_by_use(selected: &MachineRoutine, slot_of: &[Option<u32>], count: u32) -> Vec<u32> {
    let mut uses = vec![0u32; count as usize];
    let vregs =
        selected.instrs.iter().flat_map(|instr| instr.reads.into_iter().chain([instr.store]));
    vregs.filter_map(|vreg| *slot_of.get(vreg?.index())?).for_each(|slot| uses[slot as usize] += 1);
    let mut slots: Vec<usize> = (0..uses.len()).collect();
    slots.sort_by_key(|&slot| Reverse(uses[slot]));
    let mut ranks = vec![0; slots.len()];
    (0..).zip(slots).for_each(|(rank, slot)| ranks[slot] = rank);
    ranks
}
