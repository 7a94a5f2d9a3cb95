//! A warp's position in the interpreter's instructions.

use core::arch::asm;

use super::ptx;
use crate::encoding::Instruction;

/// Fetches one instruction ahead, so the code must end with a spare one.
///
/// The current instruction and the next are in PTX registers that LLVM does not see. It would copy
/// one to the other before the handler, and so wait for the fetch.
#[derive(Default)]
pub struct InstructionPointer {
    /// The address at which the tile started, and the instructions from there to the next one, which
    /// may be negative. `ptxas` would copy a whole address on every dispatch.
    start: u64,
    pub position: u32,
}

const STEP: u32 = size_of::<Instruction>() as u32;

impl InstructionPointer {
    pub unsafe fn declare_registers() {
        asm!(".reg .b32 %head, %b, %next_head, %next_b;", options(nostack, nomem));
    }

    pub unsafe fn at(start: u64) -> Self {
        let mut pointer = Self { start, position: 0 };
        pointer.jump(0);
        pointer.advance();
        pointer
    }

    /// Ends a handler, by making the next instruction the current one.
    pub unsafe fn advance(&self) {
        asm!("mov.b32 %head, %next_head; mov.b32 %b, %next_b;", options(nostack, nomem));
    }

    /// Gives the current instruction, and fetches the one after it.
    pub unsafe fn begin(&mut self) -> Instruction {
        self.jump(1);
        let head = value!(reg32 u32, "mov.b32 {}, %head;"; nomem);
        Instruction { head, b: value!(reg32 u32, "mov.b32 {}, %b;"; nomem) }
    }

    pub unsafe fn next(&self) -> Instruction {
        let head = value!(reg32 u32, "mov.b32 {}, %next_head;"; nomem);
        Instruction { head, b: value!(reg32 u32, "mov.b32 {}, %next_b;"; nomem) }
    }

    pub unsafe fn set_next_b(&mut self, b: u32) {
        asm!("mov.b32 %next_b, {};", in(reg32) b, options(nostack, nomem));
    }

    /// Gives `c`, and moves past it.
    pub unsafe fn take(&mut self) -> Instruction {
        let taken = self.next();
        self.jump(1);
        taken
    }

    pub unsafe fn jump(&mut self, distance: u32) {
        asm!(
            "{{ .reg .b64 %at; add.s32 {0}, {0}, {1}; mul.wide.s32 %at, {0}, {3}; add.s64 %at, %at, {2}; \
             ld.global.nc.v2.u32 {{%next_head, %next_b}}, [%at]; }}",
            inout(reg32) self.position, in(reg32) distance, in(reg64) self.start, const STEP,
            options(nostack, readonly),
        );
    }

    /// Takes `c`, and jumps by it if `condition` holds.
    pub unsafe fn jump_by_c(&mut self, condition: bool) {
        self.jump(1u32.wrapping_add(if condition { self.next().b } else { 0 }));
    }

    /// Takes `c`, and jumps by an entry of the table that it leads to.
    pub unsafe fn jump_through(&mut self, index: u32) {
        let entry = self.ahead(1 + self.next().b) + 4 * u64::from(index);
        self.jump(1u32.wrapping_add(ptx::constant_half(entry)));
        // A body is seldom in the cache, so the lanes prefetch its first 512 bytes.
        ptx::prefetch(self.ahead(ptx::lane() * 2));
    }

    fn ahead(&self, distance: u32) -> u64 {
        let position = i64::from(self.position.wrapping_add(distance).cast_signed());
        self.start.wrapping_add_signed(position * i64::from(STEP))
    }
}
