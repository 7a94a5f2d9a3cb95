//! The jobs that share a launch of one interpreter, and how its warps are shared among them.

use gpuvm_asm::plan::Stage;
use gpuvm_kernel::grid::{Cutter, Grid};
use gpuvm_kernel::launch::{Batch, WARP};
use gpuvm_kernel::stream::{SLOT_BYTES, tile_bits};

use super::{Code, Interpreter, WARPS_A_BLOCK};
use crate::gpu::driver::{Address, Function, Shape};
use crate::gpu::launch::cut_for;
use crate::job::Job;

/// Enough that warps end together. Where items loop, some take far longer than others.
const UNITS_A_WARP: u32 = 16;
const UNITS_A_WARP_IN_LOOPS: u32 = 64;
/// Fewer warps run if their rows would take more than this.
const SCRATCH_BYTES: u64 = 1 << 30;

pub struct Team {
    interpreter: &'static Interpreter,
    is_wide: bool,
    jobs: u32,
    work: f64,
    /// The most that any job needs, of these and of `rows`.
    shared_slots: u32,
    rows: u32,
    /// A test that asks for few units also gets warps that must each take several.
    most_blocks: u32,
}

impl Team {
    /// No jobs yet, for the interpreter that runs `code`.
    pub fn new(&Code { interpreter, is_wide, .. }: &Code) -> Self {
        Self { interpreter, is_wide, jobs: 0, work: 0.0, shared_slots: 0, rows: 0, most_blocks: 0 }
    }

    /// For a stage that has the launch to itself, whatever its size. `units` is as in a [`Job`].
    pub fn alone(stage: &Stage, units: Option<u32>, code: &Code) -> (Self, Cutter) {
        let mut team = Self::new(code);
        team.make_room(units, code);
        let cutter = team.cutter(stage, 1.0, units, code);
        (team, cutter)
    }

    pub fn add(&mut self, job: &Job, code: &Code) {
        self.jobs += 1;
        self.work += job.work;
        self.make_room(job.units, code);
    }

    fn make_room(&mut self, units: Option<u32>, code: &Code) {
        self.shared_slots = self.shared_slots.max(code.outline.shared_slots);
        self.rows = self.rows.max(code.outline.rows);
        let blocks = units.map_or(u32::MAX, |units| units.div_ceil(2 * WARPS_A_BLOCK));
        self.most_blocks = self.most_blocks.saturating_add(blocks);
    }

    /// Half of the units go by the estimates of work, and half evenly, in case those are wrong.
    pub fn grid(&self, job: &Job, code: &Code) -> Grid {
        let share = (job.work / self.work + 1.0 / f64::from(self.jobs)) / 2.0;
        self.cutter(job.stage, share, job.units, code).grid(&job.counters)
    }

    fn cutter(&self, stage: &Stage, share: f64, units: Option<u32>, code: &Code) -> Cutter {
        let each = if stage.code.traits.has_loops { UNITS_A_WARP_IN_LOOPS } else { UNITS_A_WARP };
        let all = f64::from(self.blocks(u32::MAX) * WARPS_A_BLOCK * each);
        let units = units.unwrap_or((all * share).ceil() as u32);
        Cutter::new(cut_for(stage, code.outline.side_bits), tile_bits(self.is_wide), units)
    }

    pub fn scratch_bytes(&self, units: u32) -> usize {
        (u64::from(self.blocks(units)) * self.scratch_a_block()) as usize
    }

    /// If so, the counter that units are taken from is past its end from the start.
    pub fn has_a_warp_for_each(&self, units: u32) -> bool {
        units <= self.blocks(units) * WARPS_A_BLOCK
    }

    /// The launch for so many units in all. The batch has yet to be given its jobs.
    pub fn launch(&self, units: u32, scratch: Address) -> (&'static dyn Function, Shape, Batch) {
        let (blocks, shared_slots) = (self.blocks(units), self.shared_slots);
        let shared_bytes = WARPS_A_BLOCK * shared_slots * SLOT_BYTES;
        let (next_unit, rows) = (blocks * WARPS_A_BLOCK, self.rows.into());
        (
            &*self.interpreter.kernel,
            Shape { blocks, threads: WARPS_A_BLOCK * WARP, shared_bytes },
            Batch { jobs: 0, units, next_unit, shared_slots, rows, scratch },
        )
    }

    fn scratch_a_block(&self) -> u64 {
        u64::from(WARPS_A_BLOCK * SLOT_BYTES) * u64::from(self.rows)
    }

    fn blocks(&self, units: u32) -> u32 {
        let resident = self.interpreter.resident_blocks[self.shared_slots as usize];
        let with_room = (SCRATCH_BYTES / self.scratch_a_block().max(1)) as u32;
        resident.min(with_room).min(units.div_ceil(WARPS_A_BLOCK)).min(self.most_blocks).max(1)
    }
}
