//! Reductions along a slow axis, such as the sums of a matrix's columns. The lanes of a warp take
//! neighbouring targets, so their reads coalesce, and each combines its own items with no shuffles.
//!
//! A thread's items are then consecutive in number. It combines them pairwise in registers, and the
//! totals of its tiles through a stack in local memory. If a unit has fewer targets than a warp has
//! lanes, several lanes take a subtree each of one target, and shuffles combine those at the end.

use gpuvm_asm::plan::{Plan, Stage};
use gpuvm_kernel::launch::WARP;
use gpuvm_kernel::{Scalar, Type};

use super::addressing::{is_straight_line, size_of_all};
use super::config::LIGHT_BODY;
use super::emitter::Emitter;
use super::reduction::{LANE_LEVELS, WarpReduction};
use super::text::{PtxValue, bits, label, ptx};
use crate::backend::strides;

/// The items that a thread interleaves.
pub const ITEMS: u32 = 8;
/// Each reduction has a stack of this size, with a word for each level.
const STACK_BYTES: usize = 32 * 8;
const MAX_REDUCTIONS: usize = 4;

/// If the stage suits this, the innermost of the axes that pick its targets.
pub fn axis(plan: &Plan, stage: &Stage) -> Option<usize> {
    let (kept, steps) = (strides::target_axes(plan, stage)?, &stage.code.entry().steps);
    let suits = stage.reductions.len() <= MAX_REDUCTIONS
        && steps.iter().all(is_straight_line)
        && size_of_all(steps) <= LIGHT_BODY;
    suits.then_some(kept - 1)
}

/// The registers that place a thread in its unit. `%tile` counts its items of the current target.
pub struct LaneLayout {
    lane: PtxValue,
    /// The unit has `1 << target_bits` targets. The low `lane_bits` of a lane pick one of those from
    /// `first_target` on, and the rest a subtree of `own_levels` levels.
    target_bits: PtxValue,
    lane_bits: PtxValue,
    first_target: PtxValue,
    own_levels: PtxValue,
    unit_bits: PtxValue,
}

impl LaneLayout {
    /// Emits the start of the loop over a thread's targets.
    pub fn begin(out: &mut Emitter, trees: &[WarpReduction], unit_bits: PtxValue) -> Self {
        let levels = trees[0].levels;
        let [lane, target_bits, lane_bits, first_target, own_levels] =
            [Type::U32; 5].map(|ty| out.temporary(ty));
        out.item_stride = 1;
        ptx!(out.text, ".local .align 8 .b8 lane_stacks[{}]", STACK_BYTES * trees.len());
        ptx!(out.text, "mov.u32 {lane}, %number");
        ptx!(out.text, "sub.u32 {target_bits}, {unit_bits}, {levels}");
        ptx!(out.text, "min.u32 {lane_bits}, {target_bits}, {LANE_LEVELS}");
        ptx!(out.text, "add.u32 {own_levels}, {levels}, {lane_bits}");
        ptx!(out.text, "sub.u32 {own_levels}, {own_levels}, {LANE_LEVELS}");
        ptx!(out.text, "mov.u32 {first_target}, 0");

        label!(out.text, "NEXT_TARGET");
        ptx!(out.text, ".pragma \"nounroll\"");
        ptx!(out.text, "bfe.u32 %number, {lane}, 0, {lane_bits}");
        ptx!(out.text, "add.u32 %number, %number, {first_target}");
        ptx!(out.text, "shl.b32 %number, %number, {levels}");
        ptx!(out.text, "shr.u32 %word, {lane}, {lane_bits}");
        ptx!(out.text, "shl.b32 %word, %word, {own_levels}");
        ptx!(out.text, "add.u32 %number, %number, %word");
        ptx!(out.text, "mov.u32 %tile, 0");
        Self { lane, target_bits, lane_bits, first_target, own_levels, unit_bits }
    }

    /// Reduces a tile's totals, and goes to `NEXT` unless the unit is done.
    pub fn reduce(&self, out: &mut Emitter, trees: &[WarpReduction], pending: &[Vec<PtxValue>]) {
        let Self { lane, target_bits, lane_bits, first_target, own_levels, unit_bits } = *self;
        let of_tile = |(index, tree): (usize, &WarpReduction)| {
            let mut totals: Vec<PtxValue> = pending.iter().map(|of_item| of_item[index]).collect();
            while totals.len() > 1 {
                totals.chunks(2).for_each(|it| out.inline("op", tree.with, it[0].ty(), it, it[0]));
                totals = totals.into_iter().step_by(2).collect();
            }
            totals[0]
        };
        let totals: Vec<PtxValue> = trees.iter().enumerate().map(of_tile).collect();
        let each = || (0..).step_by(STACK_BYTES).zip(trees.iter().zip(&totals));

        let (level, top) =
            (out.copy_of(PtxValue::Literal(Scalar::new(ITEMS.ilog2()))), out.temporary(Type::U64));
        ptx!(out.text, "mov.u64 {top}, lane_stacks");
        label!(out.text, "LANE_CLIMB");
        ptx!(out.text, ".pragma \"nounroll\"");
        ptx!(out.text, "bfe.u32 %word, %tile, {level}, 1");
        ptx!(out.text, "setp.eq.u32 %test, %word, 0");
        ptx!(out.text, "@%test bra LANE_WAIT");
        for (stack, (tree, &total)) in each() {
            let waiting = out.temporary(total.ty());
            ptx!(out.text, "ld.local.{} {waiting}, [{top}+{stack}]", bits(total.ty()));
            out.inline("op", tree.with, total.ty(), &[waiting, total], total);
        }
        ptx!(out.text, "add.u32 {level}, {level}, 1");
        ptx!(out.text, "add.u64 {top}, {top}, 8");
        ptx!(out.text, "bra LANE_CLIMB");

        label!(out.text, "LANE_WAIT");
        for (stack, (_, total)) in each() {
            ptx!(out.text, "st.local.{} [{top}+{stack}], {total}", bits(total.ty()));
        }
        ptx!(out.text, "setp.lt.u32 %test, {level}, {own_levels}");
        for register in ["%tile", "%number"] {
            ptx!(out.text, "@%test add.u32 {register}, {register}, {ITEMS}");
        }
        ptx!(out.text, "@%test bra NEXT");

        for (_, (tree, &total)) in each() {
            for level in 0..LANE_LEVELS {
                let skip = format!("SAME_TARGET{}", out.unique());
                ptx!(out.text, "setp.gt.u32 %test, {lane_bits}, {level}");
                ptx!(out.text, "@%test bra {skip}");
                tree.combine_with_lane(out, total, total, level);
                label!(out.text, "{skip}");
            }
            ptx!(out.text, "shr.u32 %word, {lane}, {lane_bits}");
            ptx!(out.text, "setp.eq.u32 %test, %word, 0");
            tree.locate_partial(out, unit_bits, "%number");
            tree.store_partial(out, total);
        }
        ptx!(out.text, "add.u32 {first_target}, {first_target}, {WARP}");
        ptx!(out.text, "shr.u32 %word, {first_target}, {target_bits}");
        ptx!(out.text, "setp.eq.u32 %test, %word, 0");
        ptx!(out.text, "@%test bra NEXT_TARGET");
    }
}
