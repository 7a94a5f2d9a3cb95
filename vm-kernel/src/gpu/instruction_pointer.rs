//! A warp's position in the interpreter's instructions.

use super::ptx;
use crate::encoding::Instruction;

/// Fetches one instruction ahead, so the code must end with a spare one.
#[derive(Default)]
pub struct InstructionPointer {
    pub next: Instruction,
    /// The address of `next`.
    address: u64,
}

const STEP: u32 = size_of::<Instruction>() as u32;

impl InstructionPointer {
    pub unsafe fn at(address: u64) -> Self {
        let mut pointer = Self { address, ..Self::default() };
        pointer.jump(0);
        pointer
    }

    pub unsafe fn take(&mut self) -> Instruction {
        let taken = self.next;
        self.jump(STEP);
        taken
    }

    /// The low half of the address, which serves as a return address.
    pub fn low_half(&self) -> u32 {
        self.address as u32
    }

    pub unsafe fn jump(&mut self, distance: u32) {
        // In assembly, since LLVM would keep the old address live beside the new one.
        core::arch::asm!(
            "add.s64 {2}, {2}, {3}; ld.global.nc.v2.u32 {{{0}, {1}}}, [{2}];",
            out(reg32) self.next.head, out(reg32) self.next.b, inout(reg64) self.address,
            in(reg64) i64::from(distance as i32), options(nostack, readonly),
        );
    }

    /// Takes `c`, and jumps by it if `condition` holds.
    pub unsafe fn jump_by_c(&mut self, condition: bool) {
        self.jump(STEP.wrapping_add(if condition { self.next.b } else { 0 }));
    }

    /// Takes `c`, and jumps by an entry of the table that it leads to.
    pub unsafe fn jump_through(&mut self, index: u32) {
        let entry = self.ahead(STEP + self.next.b) + 4 * u64::from(index);
        self.jump(STEP.wrapping_add(ptx::constant_half(entry)));
        // A body is seldom in the cache, so the lanes prefetch its first 512 bytes.
        ptx::prefetch(self.address + u64::from(ptx::lane() * 16));
    }

    fn ahead(&self, distance: u32) -> u64 {
        self.address.wrapping_add_signed((distance as i32).into())
    }
}
