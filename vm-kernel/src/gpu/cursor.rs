//! A warp's place in the instruction stream.

use super::ptx;
use crate::stream::Instruction;

#[derive(Default)]
pub struct Cursor {
    /// That of the next instruction.
    address: u64,
}

impl Cursor {
    pub fn at(address: u64) -> Self {
        Self { address }
    }

    pub unsafe fn take(&mut self) -> Instruction {
        let (head, b);
        core::arch::asm!(
            "ld.global.nc.v2.u32 {{{0}, {1}}}, [{2}]; add.s64 {2}, {2}, {3};",
            out(reg32) head, out(reg32) b, inout(reg64) self.address, const size_of::<Instruction>(),
            options(nostack, readonly),
        );
        Instruction { head, b }
    }

    /// Enough of the address to find the way back.
    pub fn low_half(&self) -> u32 {
        self.address as u32
    }

    pub fn jump_if(&mut self, condition: bool, distance: u32) {
        if condition {
            self.address = self.ahead(distance);
        }
    }

    /// Jumps by an entry of the table that lies this far ahead.
    pub unsafe fn jump_through(&mut self, table: u32, index: u32) {
        self.jump_if(true, ptx::constant_half(self.ahead(table) + 4 * u64::from(index)));
        // A body is seldom in the cache, so ask for all of it at once.
        ptx::prefetch(self.address + u64::from(ptx::lane() * 16));
    }

    fn ahead(&self, distance: u32) -> u64 {
        self.address.wrapping_add_signed((distance as i32).into())
    }
}
