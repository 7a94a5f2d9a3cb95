//! Block reduction: the warps of a block combine their totals in shared memory, and write one
//! partial instead of one each.
//!
//! Many small units keep the GPU busy to the end of a launch. But a single block of the `fold`
//! kernel combines all the partials of a target, at only about 3,000 a microsecond.

use gpuvm_kernel::Type;

use super::emitter::Emitter;
use super::reduction::WarpReduction;
use super::text::{bits, ptx};

impl Emitter<'_> {
    /// Emits the end of the kernel. Each reduction's `stack` holds the total of the warp's unit.
    pub fn reduce_block(&mut self, trees: &[WarpReduction], warps: u32) {
        let (warp_totals, place) = (self.temporary(Type::U32), self.temporary(Type::U32));
        let each_row = || (0..).step_by(8 * warps as usize).zip(trees);
        let find_place = |out: &mut Self, of: &str| {
            ptx!(out.text, "and.b32 {place}, {of}, {}", warps - 1);
            ptx!(out.text, "mad.lo.u32 {place}, {place}, 8, {warp_totals}");
        };
        ptx!(self.text, ".shared .align 8 .b8 warp_totals[{}]", 8 * warps as usize * trees.len());
        ptx!(self.text, "mov.u32 {warp_totals}, warp_totals");
        find_place(self, "%unit");
        ptx!(self.text, "and.b32 %word, %number, 31");
        ptx!(self.text, "setp.eq.u32 %test, %word, 0");
        for (row, WarpReduction { stack, .. }) in each_row() {
            ptx!(self.text, "@%test st.shared.{} [{place}+{row}], {stack}", bits(stack.ty()));
        }
        // The barrier does not wait for threads that have exited. They exit only after a trap or a
        // cancellation, and then no partial is read.
        ptx!(self.text, "barrier.sync 0");
        ptx!(self.text, "setp.ne.u32 %test, {place}, {warp_totals}");
        ptx!(self.text, "@%test exit");

        find_place(self, "%number");
        let block = self.temporary(Type::U32);
        ptx!(self.text, "shr.u32 {block}, %unit, {}", warps.ilog2());
        for (row, tree) in each_row() {
            let total = self.temporary(tree.stack.ty());
            ptx!(self.text, "ld.shared.{} {total}, [{place}+{row}]", bits(total.ty()));
            (0..warps.ilog2()).for_each(|level| tree.combine_with_lane(self, total, total, level));
            ptx!(self.text, "cvt.u64.u32 %at, {block}");
            ptx!(self.text, "and.b32 %word, %number, 31");
            ptx!(self.text, "setp.eq.u32 %test, %word, 0");
            tree.store_partial(self, total);
        }
    }
}
