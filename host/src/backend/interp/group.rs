//! A launch group: the jobs that share one launch of an interpreter, and how its warps are divided.

use gpuvm_asm::plan::Stage;
use gpuvm_kernel::encoding::{SLOT_BYTES, tile_bits};
use gpuvm_kernel::grid::Partitioner;
use gpuvm_kernel::launch::{Batch, WARP};

use super::InterpStage;
use crate::device::builtin::{INTERPRETER_WARPS, Interpreter};
use crate::device::driver::{Address, Function, LaunchConfig};

/// Enough units that warps end together. Where items loop, some take far longer than others.
const UNITS_PER_WARP: u32 = 16;
const UNITS_PER_WARP_IN_LOOPS: u32 = 64;

pub struct LaunchGroup {
    interpreter: &'static Interpreter,
    jobs: u32,
    work: f64,
    /// The most slots in shared memory, and rows of scratch, that a warp needs for any job.
    shared_slots: u32,
    rows: u32,
    /// A test that asks for few units also gets few warps, so that each must take several.
    max_blocks: u32,
    /// The least that any job allows.
    most_scratch: u64,
}

impl LaunchGroup {
    /// An empty group, for the interpreter that runs `code`.
    pub fn new(&InterpStage { interpreter, .. }: &InterpStage) -> Self {
        Self {
            interpreter,
            jobs: 0,
            work: 0.0,
            shared_slots: 0,
            rows: 0,
            max_blocks: 0,
            most_scratch: u64::MAX,
        }
    }

    /// `work`, `units` and `scratch_bytes`, here and below, are those of the
    /// [`Job`](crate::backend::Job).
    pub fn add(&mut self, code: &InterpStage, work: f64, units: Option<u32>, scratch_bytes: u64) {
        self.most_scratch = self.most_scratch.min(scratch_bytes);
        self.jobs += 1;
        self.work += work;
        self.shared_slots = self.shared_slots.max(code.metadata.shared_slots);
        self.rows = self.rows.max(code.metadata.rows);
        let blocks = units.map_or(u32::MAX, |units| units.div_ceil(2 * INTERPRETER_WARPS));
        self.max_blocks = self.max_blocks.saturating_add(blocks);
    }

    /// How to partition one job's grid. Half of the launch's units are shared out by the estimates
    /// of work, and half evenly, in case those are wrong.
    pub fn partitioner(
        &self,
        stage: &Stage,
        code: &InterpStage,
        work: f64,
        units: Option<u32>,
    ) -> Partitioner {
        let share = (work / self.work + 1.0 / f64::from(self.jobs)) / 2.0;
        let each =
            if stage.code.traits.has_loops { UNITS_PER_WARP_IN_LOOPS } else { UNITS_PER_WARP };
        let all = f64::from(self.blocks(u32::MAX) * INTERPRETER_WARPS * each);
        let units = units.unwrap_or((all * share).ceil() as u32);
        Partitioner::new(code.metadata.unit_shape, tile_bits(code.is_wide), units)
    }

    pub fn scratch_bytes(&self, units: u32) -> usize {
        (u64::from(self.blocks(units)) * self.scratch_per_block()) as usize
    }

    /// Whether each unit has its own warp. If so, the launch does not depend on the unit counter.
    pub fn has_a_warp_for_each(&self, units: u32) -> bool {
        units <= self.blocks(units) * INTERPRETER_WARPS
    }

    /// The launch for `units` units in all. The caller must still set the batch's `jobs`.
    pub fn launch(
        &self,
        units: u32,
        scratch: Address,
    ) -> (&'static dyn Function, LaunchConfig, Batch) {
        let (blocks, shared_slots) = (self.blocks(units), self.shared_slots);
        let shared_bytes = INTERPRETER_WARPS * shared_slots * SLOT_BYTES;
        let (next_unit, rows) = (blocks * INTERPRETER_WARPS, self.rows.into());
        (
            &*self.interpreter.kernel,
            LaunchConfig { blocks, threads: INTERPRETER_WARPS * WARP, shared_bytes },
            Batch { jobs: 0, units, next_unit, shared_slots, rows, scratch },
        )
    }

    fn scratch_per_block(&self) -> u64 {
        u64::from(INTERPRETER_WARPS * SLOT_BYTES) * u64::from(self.rows)
    }

    fn blocks(&self, units: u32) -> u32 {
        let resident = self.interpreter.resident_blocks[self.shared_slots as usize];
        let affordable = (self.most_scratch / self.scratch_per_block().max(1)) as u32;
        resident.min(affordable).min(units.div_ceil(INTERPRETER_WARPS)).min(self.max_blocks).max(1)
    }
}
