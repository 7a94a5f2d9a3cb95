//! Gives a location to each variable that needs one: a cell if it is uniform, else a register if it
//! is among the busiest, else a slot of shared memory, or a row of device memory if those run out.

use std::cmp::Reverse;

use gpuvm_asm::plan::{Code, Step, Var, pack};
use gpuvm_kernel::stream::{SLOT_BYTES, cell_bytes};

use super::analysis::Analysis;
use super::choice::{Choice, Home, Selection, Tenant};

/// Uniform variables that find no room in these take slots like any other.
const SLOTS_OF_CELLS: u32 = 2;

#[derive(Clone, Copy)]
pub enum Location {
    X,
    Y,
    Cell(u32),
    Slot(u32),
    Row(u32),
}

/// The memory that some code may use, and what all its routines must agree on. Its slots hold the
/// cells, then the spare slots that spilled operands are copied to, and then the frames.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Window {
    pub first: u32,
    /// Code takes slots for its cells, and up to three spare ones, even if this is less.
    pub most: u32,
    pub first_row: u32,
    pub is_wide: bool,
    /// Whether the code keeps to the fewest handlers: it uses no registers, and none that stores.
    /// Warps that run many different bodies would miss in the instruction cache otherwise.
    pub is_frugal: bool,
    pub cell_slots: u32,
    pub spares: u32,
    /// If the code spills, the slots that it would like. Each routine gets the same share of its own.
    pub demand: u32,
}

/// What a routine takes, with all that it calls.
#[derive(Clone, Copy, Default)]
pub struct Frame {
    cells: u32,
    pub slots: u32,
    pub rows: u32,
    spares: u32,
    /// The slots that it would take, were there room.
    demand: u32,
}

impl Frame {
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
    /// What suits most code. Cells can lie only in the very first slots, and pay only in loops.
    pub fn guess(self, code: &Code) -> Self {
        let cell_slots = (self.first == 0 && code.traits.has_loops).into();
        Self { cell_slots, spares: 0, demand: 0, ..self }
    }

    /// The window for code that has come to `frame` in this one. If they differ, that code is void.
    pub fn corrected(self, frame: Frame) -> Self {
        let cell_slots = frame.cells.div_ceil(self.cells_a_slot()).min(SLOTS_OF_CELLS);
        if cell_slots != self.cell_slots {
            return Self { cell_slots, ..self };
        }
        let demand = if frame.rows > 0 { frame.demand } else { self.demand };
        Self { spares: self.spares.max(frame.spares), demand, ..self }
    }

    /// Whether code for this one will do for `other`. With no spare slot, it has no use for a row.
    pub fn is_as_good_as(self, other: Self) -> bool {
        self == if self.spares == 0 { Self { first_row: self.first_row, ..other } } else { other }
    }

    pub fn first_spare(self) -> u32 {
        self.first + self.cell_slots
    }

    /// The slots before the frames.
    pub fn reserved(self) -> u32 {
        self.cell_slots + self.spares
    }

    fn cells_a_slot(self) -> u32 {
        SLOT_BYTES / cell_bytes(self.is_wide)
    }
}

pub struct Layout {
    tenants: Vec<Tenant>,
    pub window: Window,
    pub frame: Frame,
}

impl Layout {
    pub fn new(analysis: &Analysis, selection: &mut Selection, window: Window) -> Self {
        let tenants = std::mem::take(&mut selection.tenants);
        let mut layout = Self { tenants, window, frame: selection.below };
        if window.cell_slots > 0 {
            layout.give_cells(analysis);
        }
        if !window.is_frugal {
            layout.give_registers(analysis);
        }
        layout.give_slots(analysis, selection);
        layout
    }

    pub fn of(&self, home: Home) -> Option<Location> {
        self.tenants[home.index()].location
    }

    fn set(&mut self, home: Home, location: Option<Location>) {
        self.tenants[home.index()].location = location;
    }

    /// How often a variable is read, or 0 if it has its location.
    fn need(&self, var: Var) -> u32 {
        let Tenant { reads, location, .. } = self.tenants[Home::of(var).index()];
        if location.is_none() { reads } else { 0 }
    }

    fn give_cells(&mut self, Analysis { routine, liveness, uniformity, .. }: &Analysis) {
        let size = |var| u32::from(self.need(var) > 0 && uniformity.is_uniform(var.into()));
        let (cells, end) = pack(routine, liveness, self.frame.cells, size);
        let room = self.window.cell_slots * self.window.cells_a_slot();
        for (Tenant { location, .. }, cell) in self.tenants.iter_mut().zip(cells) {
            *location = location.or(cell.filter(|&cell| cell < room).map(Location::Cell));
        }
        self.frame.cells = end;
    }

    /// A linear scan, in which a variable takes the register of one that is read less for each step
    /// of its life. None is held over a step that wipes the registers.
    fn give_registers(&mut self, Analysis { routine, liveness, .. }: &Analysis) {
        #[derive(Clone, Copy)]
        struct Holder {
            home: Home,
            last_needed: usize,
            worth: f32,
        }
        // A variable is lost if it is written before the turn given, and needed at the step given.
        let wipe = |(at, step): (usize, &Step)| match step {
            Step::Call(_) | Step::Invoke(_) => Some((at + 2, at)),
            Step::Update { .. } => Some((at + 1, at + 1)),
            Step::Compute { op, .. } if op.is_heavy() => Some((at + 1, at + 1)),
            _ => None,
        };
        let mut wipes = routine.steps.iter().enumerate().filter_map(wipe).peekable();
        let (mut holders, mut is_seen) = ([None::<Holder>; 2], vec![false; routine.types.len()]);
        let writes = routine.steps.iter().map(Step::writes);
        // The params are written before the first step, so turn 1 is step 0.
        for (turn, written) in [&routine.params[..]].into_iter().chain(writes).enumerate() {
            while wipes.next_if(|&(before, _)| before <= turn).is_some() {}
            for &var in written {
                let (home, last_needed) = (Home::of(var), liveness.last_needed(var));
                let reads = self.need(var);
                if std::mem::replace(&mut is_seen[var.index as usize], true)
                    || reads == 0
                    || self.tenants[home.index()].shuns_registers
                    || wipes.peek().is_some_and(|&(_, at)| at <= last_needed)
                {
                    continue;
                }
                let worth = (reads as f32 + 1.0) / (last_needed + 2 - turn) as f32;
                let living = holders.map(|holder| holder.filter(|it| it.last_needed >= turn));
                let [x, y] = living.map(|holder| holder.map_or(0.0, |it| it.worth));
                if worth > x.min(y) {
                    let register = usize::from(y < x);
                    living[register].into_iter().for_each(|loser| self.set(loser.home, None));
                    self.set(home, Some([Location::X, Location::Y][register]));
                    holders[register] = Some(Holder { home, last_needed, worth });
                }
            }
        }
    }

    fn give_slots(&mut self, Analysis { routine, liveness, .. }: &Analysis, selection: &Selection) {
        let (window, below) = (self.window, self.frame);
        let links = u32::from(selection.link.is_some());
        let (mut slots, count) = pack(routine, liveness, links, |var| self.need(var).min(1));
        slots.extend(selection.link.map(|_| Some(0)));

        let room = window.most.saturating_sub(window.reserved());
        let share = (count * room).checked_div(window.demand).unwrap_or(count);
        let resident = count.min(share.max(1)).min(room - below.slots);
        let is_in_a_row = |tenant: &Tenant| matches!(tenant.location, Some(Location::Row(_)));
        let mut ranks = Vec::new();
        if resident < count || self.tenants.iter().any(is_in_a_row) {
            self.frame.spares = below.spares.max(self.spares_needed(selection));
            ranks = ranks_by_use(selection, &slots, count);
        }
        let place = |slot: u32| match ranks.get(slot as usize).copied().unwrap_or(slot) {
            rank if rank < resident => {
                Location::Slot(window.first + window.reserved() + below.slots + rank)
            }
            rank => Location::Row(window.first_row + below.rows + rank - resident),
        };
        for (Tenant { location, .. }, slot) in self.tenants.iter_mut().zip(slots) {
            *location = location.or(slot.map(place));
        }
        self.frame.slots += resident;
        self.frame.rows += count - resident;
        self.frame.demand += count;
    }

    /// The most operands of one instruction that could be spilled.
    fn spares_needed(&self, selection: &Selection) -> u32 {
        let may_spill = |&home: &Home| matches!(self.of(home), None | Some(Location::Row(_)));
        let spillable =
            |choice: &Choice| choice.reads.into_iter().flatten().filter(may_spill).count();
        selection.choices.iter().map(spillable).fold(1, usize::max) as u32
    }
}

/// For each slot, how many others are used more.
fn ranks_by_use(selection: &Selection, slot_of: &[Option<u32>], count: u32) -> Vec<u32> {
    let mut uses = vec![0u32; count as usize];
    let homes =
        selection.choices.iter().flat_map(|choice| choice.reads.into_iter().chain([choice.store]));
    homes.filter_map(|home| *slot_of.get(home?.index())?).for_each(|slot| uses[slot as usize] += 1);
    let mut slots: Vec<usize> = (0..uses.len()).collect();
    slots.sort_by_key(|&slot| Reverse(uses[slot]));
    let mut ranks = vec![0; slots.len()];
    (0..).zip(slots).for_each(|(rank, slot)| ranks[slot] = rank);
    ranks
}
