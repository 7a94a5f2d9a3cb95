//! The instructions that the interpreter kernel decodes. The host makes them when it loads a stage,
//! and they are free to change.
//!
//! A warp holds one value for each item of its tile in hardware registers, the **accumulator**, and
//! the others in **slots** of shared memory. Every instruction has the same three parts:
//!
//! 1. With [`flag::LOAD`], the accumulator is filled from a slot.
//! 2. The handler works on the accumulator, with `b` and `c`.
//! 3. With [`flag::STORE`], the accumulator is copied to a slot.
//!
//! So a result that only the next instruction uses never touches memory, and one that is kept costs
//! no instruction of its own.
//!
//! An instruction is 8 bytes, since fetching it competes with the slots for the same path. A
//! handler that has a `c` takes it from the `b` of an extra instruction that follows.

use crate::isa::Signature;
use crate::{Op, Type};

/// A slot holds a 32-bit value for each of 256 items, or a 64-bit value for each of 128.
pub const SLOT_BYTES: u32 = 1024;
/// With more slots than this, too few warps would fit to hide each other's waits.
pub const MAX_SHARED_SLOTS: u32 = 32;

/// A tile has `1 << tile_bits` items. The wide interpreter is for stages with 64-bit values.
pub const fn tile_bits(is_wide: bool) -> u32 {
    if is_wide { 7 } else { 8 }
}

/// Up to `1 << SIDE_BITS` tiles share one run of a stage's prelude. Each has its own stacks.
pub const SIDE_BITS: u32 = 4;

#[derive(Clone, Copy, Debug, Default)]
#[repr(C)]
pub struct Instruction {
    /// From the lowest bit: a [`statement`] or an operation's [`handler`] in 12 bits, ten
    /// [`flag`]s, and the slots to store and to load in five bits each.
    pub head: u32,
    /// As an operand, a constant unless a flag says otherwise.
    pub b: u32,
}

const STORE_SHIFT: u32 = 22;
const LOAD_SHIFT: u32 = 27;

impl Instruction {
    pub fn set_load(&mut self, slot: u32) {
        self.head |= slot << LOAD_SHIFT | flag::LOAD;
    }

    pub fn set_store(&mut self, slot: u32) {
        self.head |= slot << STORE_SHIFT | flag::STORE;
    }

    pub fn handler(self) -> u32 {
        self.head % flag::LOAD
    }

    pub fn has(self, flag: u32) -> bool {
        self.head & flag != 0
    }

    pub fn load_offset(self) -> u32 {
        (self.head >> LOAD_SHIFT) * SLOT_BYTES
    }

    pub fn store_offset(self) -> u32 {
        (self.head >> STORE_SHIFT) % MAX_SHARED_SLOTS * SLOT_BYTES
    }
}

pub mod flag {
    pub const LOAD: u32 = 1 << 12;
    pub const STORE: u32 = 1 << 13;
    /// The operand is a slot's offset in bytes.
    pub const B_SLOT: u32 = 1 << 14;
    pub const C_SLOT: u32 = 1 << 15;
    /// The operand is the number of one of the frame's arguments.
    pub const B_ARGUMENT: u32 = 1 << 16;
    pub const C_ARGUMENT: u32 = 1 << 17;
    /// In [`Form::General`](super::Form::General), the accumulator is this operand, not the first.
    pub const SECOND: u32 = 1 << 18;
    pub const THIRD: u32 = 1 << 19;
    /// A branch is taken by items whose condition is true, not false.
    pub const WHEN_TRUE: u32 = 1 << 20;
    /// There is a `c`, which is the upper half of the constant `b`.
    pub const B_WIDE: u32 = 1 << 21;
}

/// The handlers that are not operations. The last operand of one that jumps counts bytes from the
/// next instruction.
pub mod statement {
    macro_rules! numbered {
        ($number:expr; $(#[$doc:meta])* $name:ident $($rest:tt)*) => {
            $(#[$doc])*
            pub const $name: u32 = $number;
            numbered!($name + 1; $($rest)*);
        };
        ($count:expr;) => {
            pub(super) const COUNT: u32 = $count;
        };
    }

    numbered! { 0;
        /// Ends the tile.
        END
        /// Leaves the accumulator as it is.
        KEEP
        /// Gives the accumulator for active items, and the slot `b` for the rest.
        BLEND
        /// Gives the constant or argument `b`.
        SPLAT
        /// Gives the counter of axis `b`, with `c` as a mask for its upper half.
        COUNTER
        /// Copies row `b` to the slot at offset `c`.
        FILL
        /// Copies the accumulator to row `b`.
        SPILL
        /// Gives the elements at the accumulator's positions, of the array at argument `b`.
        READ_U8 READ_I8 READ_U16 READ_I16 READ_32 READ_64
        /// Writes the accumulator at the positions `b`, of the array at argument `c`.
        WRITE_8 WRITE_16 WRITE_32 WRITE_64
        /// The same two for a private array, which has a row for each element, from the row that
        /// stands for the argument.
        READ_PRIVATE WRITE_PRIVATE
        /// Zeroes `b` rows from row `c`.
        CLEAR
        /// Traps at site `c` unless the accumulator is below `b`.
        CHECK
        /// Traps at site `c`, reporting `b`, unless the accumulator is true.
        ASSERT
        /// Items that take the branch wait at label `b`. Jumps if none is left.
        BRANCH
        /// Every active item waits at label `b`. Jumps.
        JUMP
        /// Wakes the items that wait at label `b`. Jumps if none is active.
        LABEL
        /// Jumps back if any item is active.
        REPEAT
        /// As `BRANCH`, but goes on as `REPEAT`.
        BRANCH_REPEAT
        /// Gives the low half of the next instruction's address. Jumps.
        CALL
        /// Goes to the address whose low half is in the accumulator.
        RETURN
        /// Gives every item the value that one of the active items has.
        LEADER
        /// Unless no item is active, jumps by an entry of the table of jumps that `c` leads to. The
        /// counter of axis `b` picks the entry, or the accumulator does if there is no such axis.
        INVOKE
        /// Jumps.
        GOTO
        /// Writes the partials that [`Form::Total`](super::Form::Total) has made, with the same
        /// `b`.
        PARTIALS
    }
}

/// Where an operation finds its operands. The cheap, common operations have a handler for each way,
/// so that they test no flag and copy no register.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Form {
    /// The accumulator, and `b` and `c` as the flags say.
    General,
    /// The accumulator, then a slot.
    Slot,
    /// The accumulator, then a constant or argument.
    Scalar,
    SlotFirst,
    ScalarFirst,
    /// The accumulator twice.
    Twice,
    /// Combines the accumulator into the array at argument `c`, at the positions `b`.
    Atomic,
    /// Reduces the accumulator, with stacks from row `c`. Argument `b` is the address of the
    /// partials, and the next two are the levels within a unit and the identity.
    Total,
}

impl Form {
    pub const ALL: [Self; 8] = {
        use Form::*;
        [General, Slot, Scalar, SlotFirst, ScalarFirst, Twice, Atomic, Total]
    };

    /// Whether an operation with this many operands has the forms that test no flag.
    pub const fn is_specialised(op: Op, arity: usize) -> bool {
        arity == 2 && !op.is_heavy()
    }

    /// Whether the operation has a handler in this form.
    pub const fn suits(self, op: Op, signature: Signature) -> bool {
        let is_specialised = Self::is_specialised(op, signature.arity());
        let ty = signature.last_operand();
        if handled_as(op, ty) as u8 != ty as u8 {
            return false;
        }
        match self {
            Self::General => !is_specialised && !matches!(op, Op::Mov),
            Self::Slot | Self::Scalar => is_specialised,
            Self::SlotFirst | Self::ScalarFirst => is_specialised && !op.commutes(),
            Self::Twice => matches!(op, Op::Mul),
            Self::Atomic | Self::Total => op.is_combiner(),
        }
    }
}

/// The type whose handlers serve an operation at `ty`. Many only move bits about, or take no notice
/// of signs, and fewer handlers make the kernel quicker to compile.
pub const fn handled_as(op: Op, ty: Type) -> Type {
    use Op::*;
    let ignores_type = matches!(op, Select | And | Or | Xor);
    let ignores_sign =
        matches!(op, Add | Sub | Mul | Fma | Neg | Not | Shl | Popcount | Clz | Ctz | Eq | Ne);
    match ignores_type || ignores_sign && ty.is_integer() {
        true if ty.is_wide() => Type::U64,
        true => Type::U32,
        false => ty,
    }
}

/// The number of the handler for an operation whose last operand is a `ty`. The numbers are dense,
/// so that dispatch is one jump through a table.
#[inline]
pub const fn handler(op: Op, ty: Type, form: Form) -> u32 {
    macro_rules! number_in_order {
        ([] $($name:ident $ty:ident)*) => {{
            let mut first_handlers = [[0; Type::ALL.len()]; 256];
            let mut next = statement::COUNT;
            $(
                first_handlers[Op::$name as usize][<$ty as crate::Bits>::TYPE.unwrap() as usize] = next;
                next += Form::ALL.len() as u32;
            )*
            assert!(next <= flag::LOAD, "handlers' numbers have run into the flags");
            first_handlers
        }};
    }
    static FIRST_HANDLERS: [[u32; Type::ALL.len()]; 256] = with_operations!(number_in_order []);
    FIRST_HANDLERS[op as usize][ty as usize] + form as u32
}
