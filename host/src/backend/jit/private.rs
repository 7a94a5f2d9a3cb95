//! Where a kernel keeps private arrays.
//!
//! Small ones lie in local memory, from which `ptxas` may take them into registers. But the driver
//! sets local memory aside for every thread that the GPU can hold, and never gives it back. So large
//! ones lie in the launch's scratch memory, where each unit has a part. Its threads' arrays are
//! interleaved there, 8 bytes at a time, so that a warp's accesses coalesce.

use std::ops::Range;

use gpuvm_asm::plan::{ElementRef, Part};
use gpuvm_asm::program::ArrayId;
use gpuvm_kernel::launch::WARP;
use gpuvm_kernel::{Element, Type};
use rustc_hash::FxHashMap;

use super::emitter::Emitter;
use super::text::{PtxValue, label, ptx};
use crate::backend::KernelArg;

/// An array in local memory up to this size is cleared without a loop, so that it can stay in
/// registers.
const UNROLLED_CLEAR_BYTES: u32 = 256;

/// The bytes that each private array of `part` spans, and the bytes in all.
pub fn layout(part: Part, is_in_scratch: bool) -> (FxHashMap<ArrayId, Range<u32>>, u32) {
    let threads = if is_in_scratch { WARP } else { 1 };
    let bytes = |len: u32, of: Element| threads * (len * of.size() as u32).next_multiple_of(8);
    part.module.private_layout_by(part.code, bytes)
}

impl Emitter<'_> {
    /// Sets `%private`, at the start of the stage or of a body. Callees are given it.
    pub fn declare_private(&mut self, is_body: bool, copies: u32) {
        if self.private.1 == 0 {
            return;
        }
        if self.scratch_per_unit == 0 {
            ptx!(self.text, ".local .align 16 .b8 private_arrays[{}]", self.private.1 * copies);
            return ptx!(self.text, "mov.u64 %private, private_arrays");
        }
        // A body's arrays follow the stage's own.
        let before = if is_body { layout(self.plan.part(&self.stage.code), true).1 } else { 0 };
        let scratch = self.argument(KernelArg::Scratch, Type::U64);
        ptx!(self.text, "mad.wide.u32 %private, %unit, {}, {scratch}", self.scratch_per_unit);
        ptx!(self.text, "and.b32 %word, %number, 31");
        ptx!(self.text, "mad.lo.u32 %word, %word, 8, {before}");
        ptx!(self.text, "mad.wide.u32 %private, %word, 1, %private");
    }

    /// The address of an element of a private array in scratch memory.
    pub fn address_in_scratch(&mut self, place: ElementRef) -> PtxValue {
        let (position, size) = (self.operand(place.position), self.element_size(place.array));
        let [byte, word] = [(); 2].map(|()| self.temporary(Type::U32));
        let narrow = if position.ty().is_wide() { "cvt.u32.u64" } else { "mov.b32" };
        ptx!(self.text, "{narrow} {byte}, {position}");
        ptx!(self.text, "mad.lo.u32 {byte}, {byte}, {size}, {}", place.offset as usize * size);
        ptx!(self.text, "shr.u32 {word}, {byte}, 3");
        ptx!(self.text, "and.b32 {byte}, {byte}, 7");
        ptx!(self.text, "mad.lo.u32 {byte}, {word}, {}, {byte}", 8 * WARP);
        let bytes = self.temporary(Type::U64);
        ptx!(self.text, "cvt.u64.u32 {bytes}, {byte}");
        self.address_after(place.array, bytes)
    }

    pub fn clear(&mut self, array: ArrayId) {
        let (start, bytes) = (self.start_of(array), &self.private.0[&array]);
        let (len, space) = ((bytes.end - bytes.start) * self.private_copies, self.space(array));
        // With several copies, each array is aligned for vectors.
        if self.private_copies > 1 {
            return (0..len)
                .step_by(16)
                .for_each(|at| ptx!(self.text, "st.local.v4.b32 [{start}+{at}], {{0, 0, 0, 0}}"));
        }
        if len <= UNROLLED_CLEAR_BYTES && self.scratch_per_unit == 0 {
            return (0..len)
                .step_by(4)
                .for_each(|at| ptx!(self.text, "st.local.b32 [{start}+{at}], 0"));
        }
        let (end, unique) = (self.temporary(Type::U64), self.unique());
        ptx!(self.text, "mov.b64 %at, {start}");
        ptx!(self.text, "add.u64 {end}, {start}, {len}");
        label!(self.text, "CLEAR{unique}");
        ptx!(self.text, "st.{space}.b64 [%at], 0");
        ptx!(
            self.text,
            "add.u64 %at, %at, {}",
            if self.scratch_per_unit > 0 { 8 * WARP } else { 8 }
        );
        ptx!(self.text, "setp.lt.u64 %test, %at, {end}");
        ptx!(self.text, "@%test bra CLEAR{unique}");
    }
}
