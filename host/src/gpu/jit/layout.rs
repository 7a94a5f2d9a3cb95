//! Chooses how a stage's items are laid out over threads, warps and blocks.

use gpuvm_asm::plan::{Liveness, Plan, Slots, Stage, Step, Traits};
use gpuvm_kernel::grid::Cut;
use gpuvm_kernel::launch::WARP;
use rustc_hash::{FxHashMap, FxHashSet};

use super::straight::{is_straight, size_of_all};
use super::{emitter, totals};
use crate::gpu::launch;

/// More steps than the first cache of instructions holds.
pub const LONG_CODE: usize = 2000;
/// In a multiprocessor.
const REGISTERS: u32 = 1 << 16;

#[derive(Clone, Copy)]
pub struct Layout {
    /// The items that a thread runs side by side.
    pub items: u32,
    pub cut: Cut,
    /// In a block.
    pub warps: u32,
    /// The blocks that a multiprocessor should hold, which caps the registers of a thread. Left to
    /// itself, the driver's compiler spends so many on long code that too few warps fit.
    pub blocks: u32,
    /// For each multiprocessor: many, so that the card stays full to the end, but fewer where each
    /// leaves a partial to fold.
    pub units: u32,
    /// Whether it may have to do with 32 registers.
    pub is_lean: bool,
    /// Whether a tile is 8 by 4 items, and not 32 by 1. Those agree more often on when to leave a
    /// loop, but their reads would be scattered.
    pub is_squat: bool,
}

impl Layout {
    /// A thread must be allowed at least so many registers as the objects that it calls take.
    pub fn of(plan: &Plan, stage: &Stage, architecture: u32, of_objects: u32) -> Self {
        let (items, cut) = (items_a_thread(stage), cut(plan, stage));
        let (traits, registers) = (stage.code.traits, registers(stage, items));
        let is_image = cut == Cut::Patches && stage.code.entry().params.len() > 1;
        // A short loop for each pixel is all waits, for loads or for branches.
        let is_lean = is_image && traits.has_loops && registers <= 24 && is_short_leaf(plan, stage);
        let most = most_warps(architecture).min(REGISTERS / WARP / of_objects.max(1));
        let at_once = most.min(match registers {
            _ if is_lean => 64,
            ..=20 if !traits.has_loops => 48,
            ..=52 => 32,
            53..=110 => 16,
            _ => 8,
        });
        // Warps that start together share their fetches of code that is too long for the cache.
        let warps = if traits.steps > LONG_CODE { at_once.min(32) } else { 4 };
        let units = match (stage.reductions.len(), items) {
            (0, 8..) => 2048,
            (0, _) => 1024,
            (1, _) if !is_image => 512,
            _ => 256,
        };
        let is_squat = is_lean && !reads_in_a_loop(stage);
        Self { items, cut, warps, blocks: at_once / warps, units, is_lean, is_squat }
    }
}

/// Those that a multiprocessor can hold.
fn most_warps(architecture: u32) -> u32 {
    match architecture {
        ..80 => 32,
        80 | 90 | 100..110 => 64,
        _ => 48,
    }
}

fn reads_in_a_loop(stage: &Stage) -> bool {
    let mut depth = 0;
    stage.code.steps().any(|step| {
        depth += i32::from(matches!(step, Step::Head(..)));
        depth -= i32::from(matches!(step, Step::Repeat(_)));
        depth > 0 && matches!(step, Step::Read { .. })
    })
}

/// Whether its code is short, has only narrow values, and neither calls nor traps.
fn is_short_leaf(plan: &Plan, stage: &Stage) -> bool {
    let Traits { steps, is_wide, can_trap, .. } = plan.traits(&stage.code);
    let calls = |step: &Step| matches!(step, Step::Call(_) | Step::Invoke(_));
    steps <= 64 && !is_wide && !can_trap && !stage.code.steps().any(calls)
}

/// Items that run side by side must not branch apart, nor trap: the lowest has to come first.
fn items_a_thread(stage: &Stage) -> u32 {
    let steps = &stage.code.entry().steps;
    if !steps.iter().all(is_straight) || stage.reductions.len() > totals::WRITTEN_OUT {
        return 1;
    }
    let size = size_of_all(steps) << u32::from(stage.code.traits.is_wide);
    // A reduction spends time on shuffles, which more items share.
    match (size, stage.reductions.len()) {
        (..=4, 1) => 16,
        (..=16, _) | (..=192, 1) => 8,
        (..=192, _) => 4,
        (..=400, _) => 2,
        _ => 1,
    }
}

/// Patches also pay where items read their neighbours, and suit a reduction that needs no order.
fn cut(plan: &Plan, stage: &Stage) -> Cut {
    let mut reductions = stage.reductions.iter();
    let is_free = reductions.all(|it| it.kept_axes() == 0 && !totals::is_ordered(plan, it));
    match launch::cut_for(stage, 0) {
        Cut::Rows if is_free && (stage.code.traits.has_loops || is_stencil(stage)) => Cut::Patches,
        cut => cut,
    }
}

/// Whether an item reads an array at three places or more.
fn is_stencil(stage: &Stage) -> bool {
    let mut positions = FxHashMap::<_, FxHashSet<_>>::default();
    for step in &stage.code.entry().steps {
        if let Step::Read { place, .. } = step {
            positions.entry(place.array).or_default().insert(place.position);
        }
    }
    positions.values().any(|positions| positions.len() >= 3)
}

/// Those that the script's own values take.
fn registers(stage: &Stage, items: u32) -> u32 {
    let liveness: Vec<_> = stage.code.routines.iter().map(Liveness::of).collect();
    let slots = Slots::allocate(&stage.code, &liveness);
    let kept = stage.code.uniforms.len() + 2 * stage.code.arrays.len();
    slots.count * items + kept.min(emitter::KEPT_ARGUMENTS) as u32
}
