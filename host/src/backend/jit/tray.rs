//! Serves a loop's reads from shared memory, where every thread of a warp reads the same elements.
//!
//! Such a read keeps the cache as busy as 32 different ones, whereas shared memory broadcasts it.
//! So the lanes together copy the elements of many turns onto their warp's **tray**.

use gpuvm_asm::program::ArrayId;
use gpuvm_kernel::Type;
use gpuvm_kernel::launch::WARP;

use super::emitter::Emitter;
use super::text::{Operand, bits, ptx};

/// The turns that one filling serves.
pub const TURNS: u32 = 64;
/// The most that it holds for each.
pub const BYTES_A_TURN: u32 = 16;
const BYTES: u32 = TURNS * BYTES_A_TURN;

/// An array of which turn `k` reads just the `stride` elements from `k * stride` on.
#[derive(Clone, Copy)]
pub struct Walk {
    pub array: ArrayId,
    pub stride: u32,
    pub bytes_a_turn: u32,
    /// Where on the tray the present turn's elements are.
    pub cursor: Operand,
}

impl Walk {
    fn element_size(&self) -> u32 {
        self.bytes_a_turn / self.stride
    }
}

/// Whether the routine being written has a tray.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Tray {
    /// Only the kernel itself can have one.
    Missing,
    Unused,
    Used,
}

impl Emitter<'_> {
    pub fn declare_trays(&self, opening: &mut String, warps: u32) {
        if self.tray == Tray::Used {
            ptx!(opening, ".shared .align 16 .b8 trays[{}]", warps * BYTES);
            ptx!(opening, "mov.u32 %word, %tid.x");
            ptx!(opening, "shr.u32 %word, %word, 5");
            ptx!(opening, "mov.u32 %tray, trays");
            ptx!(opening, "mad.lo.u32 %tray, %word, {BYTES}, %tray");
        }
    }

    /// Goes to `otherwise` unless the whole warp is here, with the same values in these registers.
    pub fn require_unison(&mut self, registers: [Operand; 2], otherwise: &str) {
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

    /// For each walk, the registers that hold a lane's share of a trayful.
    pub fn hands_for(&mut self, walks: &[Walk]) -> Vec<Vec<Operand>> {
        let hands = |walk: &Walk| {
            let ty = if walk.element_size() == 8 { Type::U64 } else { Type::U32 };
            (0..TURNS * walk.stride / WARP).map(|_| self.temporary(ty)).collect()
        };
        walks.iter().map(hands).collect()
    }

    /// Loads the trayful that begins `ahead` turns after `counter`.
    pub fn fetch(&mut self, walks: &[Walk], hands: &[Vec<Operand>], counter: Operand, ahead: u32) {
        for (walk, hands) in walks.iter().zip(hands) {
            let (size, bytes) = (walk.element_size(), self.temporary(Type::U64));
            ptx!(self.text, "and.b32 %word, %number, {}", WARP - 1);
            ptx!(self.text, "mad.lo.s32 %word, {counter}, {}, %word", walk.stride);
            ptx!(self.text, "mul.wide.s32 {bytes}, %word, {size}");
            let from = self.address_after(walk.array, bytes);
            for (index, hand) in (0..).zip(hands) {
                let at = ahead * walk.bytes_a_turn + index * WARP * size;
                ptx!(self.text, "ld.global.nc.{} {hand}, [{from}+{at}]", bits(hand.ty()));
            }
        }
    }

    /// Puts what has been fetched on the tray, and the cursors at its start.
    pub fn fill_tray(&mut self, walks: &[Walk], hands: &[Vec<Operand>]) {
        self.tray = Tray::Used;
        ptx!(self.text, "bar.warp.sync -1");
        let mut start = 0;
        for (walk, hands) in walks.iter().zip(hands) {
            let size = walk.element_size();
            ptx!(self.text, "add.u32 {}, %tray, {start}", walk.cursor);
            ptx!(self.text, "and.b32 %word, %number, {}", WARP - 1);
            ptx!(self.text, "mad.lo.u32 %word, %word, {size}, {}", walk.cursor);
            for (index, hand) in (0..).zip(hands) {
                let (bits, at) = (bits(hand.ty()), index * WARP * size);
                ptx!(self.text, "st.shared.{bits} [%word+{at}], {hand}");
            }
            start += TURNS * walk.bytes_a_turn;
        }
        ptx!(self.text, "bar.warp.sync -1");
    }
}
