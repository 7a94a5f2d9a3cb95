//! The `interp` tier: loads a stage for the interpreter kernel, and launches that.

mod encode;
mod select;

use gpuvm_asm::plan::{Plan, Stage};
use gpuvm_kernel::grid::Grid;
use gpuvm_kernel::launch::{Batch, Setup, WARP};
use gpuvm_kernel::stream::{Instruction, SLOT_BYTES, tile_bits};

use super::cache::Source;
use super::driver::{Function, Shape};
use super::launch::{self, Argument, Launch};
use super::{Gpu, Memory};
use crate::Result;
use crate::job::{Job, Outcome};

/// Small blocks let shared memory be filled to the last few slots.
const WARPS_A_BLOCK: u32 = 2;
/// Blocks on a multiprocessor to leave registers for. Shared memory seldom has room for more.
const BLOCKS_AT_ONCE: u32 = 14;
/// With more slots than this, too few warps fit to hide each other's waits, and spilling is better.
const SHARED_SLOTS: u32 = 32;
/// Enough that warps end together, though some items take longer than others.
const UNITS_A_WARP: u32 = 16;
/// Fewer warps run if their rows would take more than this.
const SCRATCH_BYTES: u64 = 1 << 30;

/// A stage as the interpreter takes it, on one card.
pub struct Code {
    gpu: &'static Gpu,
    kernel: &'static dyn Function,
    is_wide: bool,
    instructions: Memory,
    /// The position of the first instruction that hands in a total.
    totals: usize,
    arguments: Vec<Argument>,
    shared_slots: u32,
    rows: u32,
    /// How many blocks the card can run at once.
    resident_blocks: u32,
}

pub fn source(is_wide: bool) -> Source {
    let entry = if is_wide { "interpret_wide" } else { "interpret_narrow" };
    let threads = WARPS_A_BLOCK * WARP;
    let directives =
        format!(".maxntid {threads}, 1, 1\n.minnctapersm {BLOCKS_AT_ONCE}\n.pragma \"nounroll\";");
    Source::Library { entry, directives }
}

/// Whether loading the stage is quick, because its kernel is on the card already.
pub fn is_warm(gpu: &Gpu, stage: &Stage) -> bool {
    gpu.interpreters[usize::from(stage.code.is_wide())].ready().is_some()
        && (stage.reductions.is_empty() || gpu.fold.ready().is_some())
}

impl Code {
    /// `shared_slots` overrides the most slots that are kept in shared memory.
    pub fn new(
        gpu: &'static Gpu,
        plan: &Plan,
        stage: &Stage,
        shared_slots: Option<u32>,
    ) -> Result<Self> {
        let (card, is_wide) = (gpu.card(), stage.code.is_wide());
        let load = || gpu.load(source(is_wide));
        let kernel = &**gpu.interpreters[usize::from(is_wide)].get(load)?;
        gpu.prepare_for(stage)?;

        let room = card.shared_bytes / (WARPS_A_BLOCK * SLOT_BYTES);
        let stream = encode::encode(plan, stage, shared_slots.unwrap_or(SHARED_SLOTS).min(room));
        let bytes: Vec<u8> =
            stream.instructions.iter().flat_map(Instruction::as_bytes).copied().collect();
        let instructions = gpu.allocate(bytes.len())?;
        instructions.upload(0, &bytes)?;
        // Other threads, whose work is not ordered after ours, may launch it too.
        gpu.driver.wait(None)?;

        let encode::Stream { totals, arguments, shared_slots, rows, .. } = stream;
        let blocks = kernel
            .resident_blocks(WARPS_A_BLOCK * WARP, WARPS_A_BLOCK * shared_slots * SLOT_BYTES)?;
        let resident_blocks = blocks.max(1) * card.multiprocessors;
        Ok(Self {
            gpu,
            kernel,
            is_wide,
            instructions,
            totals,
            arguments,
            shared_slots,
            rows,
            resident_blocks,
        })
    }

    pub fn gpu(&self) -> &'static Gpu {
        self.gpu
    }

    pub fn run(&self, job: &Job) -> Result<Outcome> {
        let block_scratch = u64::from(WARPS_A_BLOCK * SLOT_BYTES) * u64::from(self.rows);
        let blocks =
            u64::from(self.resident_blocks).min(SCRATCH_BYTES / block_scratch.max(1)).max(1) as u32;
        let units = job.units.unwrap_or(blocks * WARPS_A_BLOCK * UNITS_A_WARP);
        let grid =
            Grid::new(&job.counters, launch::cut_for(job.stage), tile_bits(self.is_wide), units);
        // A test that asks for few units also gets warps that must each take several.
        let blocks = blocks
            .min(grid.units.div_ceil(WARPS_A_BLOCK))
            .min(units.div_ceil(2 * WARPS_A_BLOCK).max(1));

        let scratch = self.gpu.allocate((u64::from(blocks) * block_scratch) as usize)?;
        let code = self.instructions.address();
        let setup = Setup {
            code,
            totals: code + (self.totals * size_of::<Instruction>()) as u64,
            end_unit: grid.units.into(),
        };
        let batch = Batch {
            jobs: 1,
            units: grid.units,
            next_unit: blocks * WARPS_A_BLOCK,
            shared_slots: self.shared_slots,
            rows: self.rows.into(),
            scratch: scratch.address(),
        };
        let interpreter = Some((batch, setup));
        let shared_bytes = WARPS_A_BLOCK * self.shared_slots * SLOT_BYTES;
        let shape = Shape { blocks, threads: WARPS_A_BLOCK * WARP, shared_bytes };
        self.gpu.run(
            job,
            &Launch { kernel: self.kernel, shape, grid, interpreter, arguments: &self.arguments },
        )
    }
}
