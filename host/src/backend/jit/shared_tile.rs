//! Shared-memory tiling, for a loop in which every thread of a warp reads the same elements.
//!
//! Such a read costs the cache as much as 32 different ones, whereas shared memory broadcasts it.
//! So the lanes load the elements of 64 iterations together, into their warp's shared memory:
//!
//! ```text
//! for k in 0..n { f(a[k]) }  =>  for each 64 of k { shared[..] = a[k..]; for j { f(shared[j]) } }
//! ```

use gpuvm_asm::program::ArrayId;
use gpuvm_kernel::Type;
use gpuvm_kernel::launch::WARP;

use super::emitter::Emitter;
use super::text::{PtxValue, bits, ptx};

/// The loop iterations that one tile serves.
pub const ITERATIONS: u32 = 64;
/// The most bytes that a tile holds for each iteration.
pub const BYTES_PER_ITERATION: u32 = 16;
const BYTES: u32 = ITERATIONS * BYTES_PER_ITERATION;

/// A read in which iteration `k` takes exactly the `stride` elements from `k * stride` on.
#[derive(Clone, Copy)]
pub struct StridedRead {
    pub array: ArrayId,
    pub stride: u32,
    pub iteration_bytes: u32,
    /// The address in shared memory of the current iteration's elements.
    pub cursor: PtxValue,
}

impl StridedRead {
    fn element_size(&self) -> u32 {
        self.iteration_bytes / self.stride
    }
}

/// Whether the routine being emitted has a shared-memory tile.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum SharedTile {
    /// Only the kernel's entry can have one, not a function that it calls.
    Unavailable,
    Unused,
    Used,
}

impl Emitter<'_> {
    pub fn declare_shared_tiles(&self, opening: &mut String, warps: u32) {
        if self.shared_tile == SharedTile::Used {
            ptx!(opening, ".shared .align 16 .b8 shared_tiles[{}]", warps * BYTES);
            ptx!(opening, "mov.u32 %word, %tid.x");
            ptx!(opening, "shr.u32 %word, %word, 5");
            ptx!(opening, "mov.u32 %shared_tile, shared_tiles");
            ptx!(opening, "mad.lo.u32 %shared_tile, %word, {BYTES}, %shared_tile");
        }
    }

    /// Branches to `otherwise` unless the warp is converged, and `registers` are uniform across it.
    pub fn require_converged(&mut self, registers: [PtxValue; 2], otherwise: &str) {
        ptx!(self.text, "activemask.b32 %word");
        ptx!(self.text, "setp.ne.u32 %test, %word, -1");
        ptx!(self.text, "@%test bra {otherwise}");
        for register in registers {
            ptx!(self.text, "shfl.sync.idx.b32 %word, {register}, 0, 31, -1");
            ptx!(self.text, "setp.eq.u32 %test, %word, {register}");
            ptx!(self.text, "vote.sync.all.pred %test, %test, -1");
            ptx!(self.text, "@!%test bra {otherwise}");
        }
    }

    /// For each read, the registers that hold a lane's share of a tile until it is stored.
    pub fn prefetch_registers(&mut self, strided: &[StridedRead]) -> Vec<Vec<PtxValue>> {
        let registers = |access: &StridedRead| {
            let ty = if access.element_size() == 8 { Type::U64 } else { Type::U32 };
            (0..ITERATIONS * access.stride / WARP).map(|_| self.temporary(ty)).collect()
        };
        strided.iter().map(registers).collect()
    }

    /// Loads into `registers` the tile that begins `ahead` iterations after `counter`.
    pub fn prefetch(
        &mut self,
        strided: &[StridedRead],
        registers: &[Vec<PtxValue>],
        counter: PtxValue,
        ahead: u32,
    ) {
        for (access, registers) in strided.iter().zip(registers) {
            let (size, bytes) = (access.element_size(), self.temporary(Type::U64));
            ptx!(self.text, "and.b32 %word, %number, {}", WARP - 1);
            ptx!(self.text, "mad.lo.s32 %word, {counter}, {}, %word", access.stride);
            ptx!(self.text, "mul.wide.s32 {bytes}, %word, {size}");
            let from = self.address_after(access.array, bytes);
            for (index, register) in (0..).zip(registers) {
                let at = ahead * access.iteration_bytes + index * WARP * size;
                ptx!(self.text, "ld.global.nc.{} {register}, [{from}+{at}]", bits(register.ty()));
            }
        }
    }

    /// Stores the prefetched registers to shared memory, and resets the cursors.
    pub fn fill_shared_tile(&mut self, strided: &[StridedRead], registers: &[Vec<PtxValue>]) {
        self.shared_tile = SharedTile::Used;
        ptx!(self.text, "bar.warp.sync -1");
        let mut start = 0;
        for (access, registers) in strided.iter().zip(registers) {
            let size = access.element_size();
            ptx!(self.text, "add.u32 {}, %shared_tile, {start}", access.cursor);
            ptx!(self.text, "and.b32 %word, %number, {}", WARP - 1);
            ptx!(self.text, "mad.lo.u32 %word, %word, {size}, {}", access.cursor);
            for (index, register) in (0..).zip(registers) {
                let (bits, at) = (bits(register.ty()), index * WARP * size);
                ptx!(self.text, "st.shared.{bits} [%word+{at}], {register}");
            }
            start += ITERATIONS * access.iteration_bytes;
        }
        ptx!(self.text, "bar.warp.sync -1");
    }
}
