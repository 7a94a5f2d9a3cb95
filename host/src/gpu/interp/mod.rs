//! The `interp` tier: loads a stage for the interpreter kernel, and shapes that kernel's launches.

mod analysis;
mod assemble;
mod choice;
mod encode;
mod layout;
mod routine;
mod select;
mod team;

use gpuvm_asm::plan::{Plan, Stage};
use gpuvm_kernel::Record as _;
use gpuvm_kernel::grid::Grid;
use gpuvm_kernel::launch::{Setup, WARP};
use gpuvm_kernel::stream::{Instruction, MAX_SHARED_SLOTS, SLOT_BYTES};

use encode::{Outline, encode};
pub(super) use team::Team;

use super::cache::{Kernel, Source};
use super::driver::Address;
use super::launch::cut_for;
use super::{Gpu, Memory};
use crate::Result;

/// Small blocks let shared memory be filled to the last few slots.
const WARPS_A_BLOCK: u32 = 2;
/// Blocks on a multiprocessor to leave registers for. Shared memory seldom has room for more,
/// and the wide interpreter needs more registers.
const BLOCKS_AT_ONCE: [u32; 2] = [12, 10];
/// Code up to this size goes up with each launch, so that loading it takes no call of the driver.
const RIDING_BYTES: usize = 64 << 10;

/// The narrow or the wide interpreter, on one card.
pub struct Interpreter {
    kernel: Kernel,
    /// How many blocks the card can run at once, for each number of shared slots that fits.
    resident_blocks: Vec<u32>,
}

/// A stage as the interpreter takes it, on one card.
pub struct Code {
    gpu: &'static Gpu,
    interpreter: &'static Interpreter,
    is_wide: bool,
    instructions: Instructions,
    pub(super) outline: Outline,
}

enum Instructions {
    Riding(Vec<u8>),
    Resident(Memory),
}

pub fn source(is_wide: bool) -> Source {
    let entry = if is_wide { "interpret_wide" } else { "interpret_narrow" };
    let threads = WARPS_A_BLOCK * WARP;
    let blocks = BLOCKS_AT_ONCE[usize::from(is_wide)];
    let directives =
        format!(".maxntid {threads}, 1, 1\n.minnctapersm {blocks}\n.pragma \"nounroll\";");
    Source::Library { entry, directives }
}

/// Whether loading the stage is quick, because its kernel is on the card already.
pub fn is_warm(gpu: &Gpu, plan: &Plan, stage: &Stage) -> bool {
    gpu.interpreters[usize::from(plan.traits(&stage.code).is_wide)].ready().is_some()
        && (stage.reductions.is_empty() || gpu.fold.ready().is_some())
}

/// Whether its kernel would need no compile.
pub fn is_cached(gpu: &Gpu, plan: &Plan, stage: &Stage) -> bool {
    gpu.cache.holds(&source(plan.traits(&stage.code).is_wide))
}

impl Interpreter {
    fn load(gpu: &Gpu, is_wide: bool) -> Result<Self> {
        let (card, kernel) = (gpu.card(), gpu.load(source(is_wide))?);
        let sizes = (0..=card.shared_bytes).step_by((WARPS_A_BLOCK * SLOT_BYTES) as usize);
        let blocks = |bytes| {
            Ok(kernel.resident_blocks(WARPS_A_BLOCK * WARP, bytes)?.max(1) * card.multiprocessors)
        };
        Ok(Self { resident_blocks: sizes.map(blocks).collect::<Result<_>>()?, kernel })
    }
}

impl Code {
    /// `shared_slots` overrides the most slots that are kept in shared memory.
    pub fn new(
        gpu: &'static Gpu,
        plan: &Plan,
        stage: &Stage,
        shared_slots: Option<u32>,
    ) -> Result<Self> {
        let is_wide = plan.traits(&stage.code).is_wide;
        let interpreter = gpu.interpreters[usize::from(is_wide)]
            .get_or_retry(|| Interpreter::load(gpu, is_wide))?;
        gpu.prepare_for(stage)?;

        let room = (interpreter.resident_blocks.len() as u32 - 1).min(MAX_SHARED_SLOTS);
        let (instructions, outline) =
            encode(plan, stage, shared_slots.map_or(room, |slots| slots.min(room)));
        let bytes = Instruction::all_as_bytes(&instructions);
        let instructions = if bytes.len() <= RIDING_BYTES {
            Instructions::Riding(bytes.to_vec())
        } else {
            let memory = gpu.allocate(bytes.len())?;
            memory.upload(0, bytes)?;
            gpu.settle()?;
            Instructions::Resident(memory)
        };
        Ok(Self { gpu, interpreter, is_wide, instructions, outline })
    }

    pub fn gpu(&self) -> &'static Gpu {
        self.gpu
    }

    /// 0 for the narrow interpreter, and 1 for the wide one.
    pub(super) fn team(&self) -> usize {
        self.is_wide.into()
    }

    /// The instructions, unless they are on the card already.
    pub(super) fn riding(&self) -> &[u8] {
        match &self.instructions {
            Instructions::Riding(bytes) => bytes,
            Instructions::Resident(_) => &[],
        }
    }

    /// Its part of a frame, given where [`riding`](Self::riding) has been put.
    pub(super) fn setup(
        &self,
        riding: Address,
        stage: &Stage,
        grid: &Grid,
        first_unit: u32,
    ) -> Setup {
        let code = match &self.instructions {
            Instructions::Riding(_) => riding,
            Instructions::Resident(memory) => memory.address(),
        };
        let [after_prelude, totals] = [self.outline.after_prelude, self.outline.totals]
            .map(|at| code + (at * size_of::<Instruction>()) as u64);
        let mut setup = Setup { code, after_prelude, totals, ..Setup::default() };
        setup.fit(grid, cut_for(stage, self.outline.side_bits), first_unit);
        setup
    }
}
