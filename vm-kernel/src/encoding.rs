//! The encoding of the interpreter kernel's instructions. The host makes them when it loads a
//! stage. They are never stored, so the encoding is free to change.
//!
//! The interpreter is an accumulator machine. The **accumulator** is a set of hardware registers
//! with a value for each item of a warp's tile, and other values lie in a [`StorageClass`]. Any
//! instruction may first load the accumulator from a slot. Its **handler** then combines
//! the accumulator with the operands `b` and `c`, and most may go on to store the result. A handler
//! that has a `c` takes it from an extra instruction that follows.
//!
//! Two costs shape the design. A dispatch takes more machine instructions than most handlers do,
//! so one instruction does as much as it can. And a multiprocessor has one path to its cache and
//! shared memory, which takes 8 cycles to move a slot, under 3 to fetch an instruction, and 1 even
//! for an access that is predicated off. So values go in registers or cells where possible, and
//! instructions have 8 bytes.

use crate::isa::{Signature, operations};
use crate::{Op, Type};

/// A slot holds a 32-bit value for each of 256 items, or a 64-bit value for each of 128.
pub const SLOT_BYTES: u32 = 1024;
/// With more slots than this, occupancy would be too low to hide latency.
pub const MAX_SHARED_SLOTS: u32 = 32;

/// A tile has `1 << tile_bits` items. The wide interpreter is for stages with 64-bit values.
pub const fn tile_bits(is_wide: bool) -> u32 {
    if is_wide { 7 } else { 8 }
}

/// Up to `1 << PRELUDE_BITS` tiles share one run of a stage's prelude. Each has its own stacks.
pub const PRELUDE_BITS: u32 = 4;

/// Each lane of the warp holds one cell.
pub const CELLS: u32 = crate::launch::WARP;

/// Where the accumulator may be stored, or loaded from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StorageClass {
    Nowhere,
    /// Shared memory with a value for each item.
    Slot,
    /// Hardware registers like the accumulator's. Heavy operations and atomics clobber both.
    X,
    Y,
    /// One lane's part of a hardware register, with a value that all the items have.
    Cell,
}

impl StorageClass {
    pub const ALL: [Self; 5] = [Self::Nowhere, Self::Slot, Self::X, Self::Y, Self::Cell];
}

/// Where the operand `b` or `c` is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OperandSource {
    /// One word for all the items; see [`WordSource`].
    Word,
    /// In the slot at that offset in bytes.
    Slot,
    X,
    Y,
}

/// Where a uniform operand comes from. For `b`, most handlers fetch an argument by themselves, and
/// anything else but a constant needs a [`FETCH`](statement::FETCH) just before.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WordSource {
    /// The operand itself.
    Constant,
    /// The frame's argument with that number.
    Argument,
    /// The cell with that number.
    Cell,
    /// A constant of 64 bits. The operand is its upper half.
    Long,
}

#[derive(Clone, Copy, Debug, Default)]
#[repr(C)]
pub struct Instruction {
    /// The [`BitField`]s.
    pub head: u32,
    pub b: u32,
}

/// Some bits of an instruction's head. Each lies where the kernel needs the least work to use it.
#[derive(Clone, Copy)]
pub struct BitField {
    shift: u32,
    bits: u32,
}

impl BitField {
    /// Whether the accumulator is first loaded from the slot [`LOAD`](Self::LOAD).
    pub const LOADS: Self = Self { shift: 0, bits: 1 };
    /// The bit for the class in which the result is then stored, if any; see [`stores`].
    pub const STORES: Self = Self { shift: 1, bits: 4 };
    /// In `c`, a [`WordSource`].
    pub const WORD: Self = Self { shift: 5, bits: 2 };
    /// Whether `b` is the number of an argument.
    pub const FETCHES: Self = Self { shift: 5, bits: 1 };
    /// A [`OperandSource`].
    pub const SOURCE: Self = Self { shift: 7, bits: 2 };
    /// A bit whose meaning is up to the handler.
    pub const FLAG: Self = Self { shift: 9, bits: 1 };
    /// The numbers of slots or cells.
    pub const LOAD: Self = Self { shift: 10, bits: 5 };
    pub const STORE: Self = Self { shift: 15, bits: 5 };
    /// For a [`TEST`](statement::TEST) or a [`BRANCH`](statement::BRANCH), which store nothing.
    pub const BRANCHES: Self = Self { shift: 15, bits: 1 };
    pub const INVERTS: Self = Self { shift: 16, bits: 1 };
    /// Whether `COUNT` or `READ_UNIFORM` takes the cell [`LOAD`](Self::LOAD), not the accumulator.
    pub const LOADS_CELL: Self = Self { shift: 20, bits: 1 };
    /// A [`statement`], or an operation's [`handler`].
    pub const HANDLER: Self = Self { shift: 21, bits: 11 };

    #[inline]
    pub const fn mask(self) -> u32 {
        ((1 << self.bits) - 1) << self.shift
    }
}

impl Instruction {
    #[inline]
    pub const fn new(handler: u32, b: u32) -> Self {
        Self { head: 0, b }.plus(BitField::HANDLER, handler)
    }

    #[inline]
    pub const fn get(self, field: BitField) -> u32 {
        self.head >> field.shift & ((1 << field.bits) - 1)
    }

    #[inline]
    pub const fn plus(self, field: BitField, amount: u32) -> Self {
        Self { head: self.head + (amount << field.shift), b: self.b }
    }

    #[inline]
    pub const fn without(self, field: BitField) -> Self {
        Self { head: self.head & !field.mask(), b: self.b }
    }

    #[inline]
    pub const fn has_flag(self) -> bool {
        self.get(BitField::FLAG) != 0
    }
}

/// The handlers that are not operations. One that jumps has the distance in `c`, in instructions from
/// the next one. One that names a label has it as the head of `c`.
pub mod statement {
    numbered! { 0;
        /// Ends the tile.
        END
        /// Makes a word the `b` of the next instruction. These three are in the order of
        /// [`WordSource`](super::WordSource).
        FETCH FETCH_CELL FETCH_LONG
        /// Gives the accumulator for active items, and `b` for the rest, and stores that in `b`.
        /// These three are in the order of [`OperandSource`](super::OperandSource).
        BLEND BLEND_X BLEND_Y
        /// Adds the word `b` to the 32-bit integers of the active items.
        INCREMENT
        /// Gives the accumulator times the word `b`, plus `c`, in 32 bits: a position in an array of
        /// several axes. In the same order as the blends.
        INDEX INDEX_X INDEX_Y
        /// The same with the accumulator and `c` exchanged.
        INDEX_INNER INDEX_INNER_X INDEX_INNER_Y
        /// Gives the word `b`.
        SPLAT
        /// Gives the counter of axis `b`, which with the flag has 64 bits.
        COUNTER
        /// Copies row `b` to the slot at offset `c`.
        FILL
        /// Copies the accumulator to row `b`.
        SPILL
        /// Gives the elements at the accumulator's positions, of the array at argument `b`. The
        /// flag says that later tiles will read the elements that follow.
        READ_U8 READ_I8 READ_U16 READ_I16 READ_32 READ_64
        /// The same through the read-only cache, for an array that the stage does not write.
        READ_NC_32 READ_NC_64
        /// One such read for the whole tile, at a uniform position. With the flag, of 64 bits.
        READ_UNIFORM
        /// Writes the accumulator at the positions `b`, of the array at argument `c`.
        WRITE_8 WRITE_16 WRITE_32 WRITE_64
        /// A read and a write of a private array, which has a row for each element. The operand
        /// that would name an argument gives its first row.
        READ_PRIVATE WRITE_PRIVATE
        /// As a write, but atomically combines by the [`handler`](super::handler) in `c`'s head,
        /// and gives the old values. With the flag, an element has 64 bits.
        UPDATE
        /// Gives the addresses of the accumulator's positions in the array at argument `b`. With the
        /// flag, here and in the next, an element has 64 bits. Only the wide interpreter has these two.
        LOCATE
        /// Atomically writes `b` at those addresses, and gives the old values. With the flag of `c`, it
        /// writes only where those equal `c`.
        EXCHANGE
        /// Zeroes `b` rows from row `c`.
        CLEAR
        /// Traps at site `c` unless the accumulator is below `b`.
        CHECK
        /// Traps at site `c`, reporting `b`, unless the accumulator is true.
        ASSERT
        /// Marks the items whose condition equals the flag, for the next branch. With
        /// [`BRANCHES`](super::BitField::BRANCHES) it goes on as `BRANCH`. A
        /// [`comparing_test`](super::comparing_test) does likewise.
        TEST
        /// The marked items take the branch, or with [`INVERTS`](super::BitField::INVERTS) the
        /// others do. They wait at the label, unless it is 0, as it is if all items go one way. A
        /// forward jump is made if no item stays behind, and a backward one if any does.
        BRANCH
        /// Wakes the items that wait at the label. Jumps if none is active.
        LABEL
        /// Adds 1 to a 32-bit counter that all the items have. Jumps back if any item is active,
        /// unless the sum, or with the flag the counter, is `b`. A counter that it takes from a cell
        /// goes back to the cell [`STORE`](super::BitField::STORE).
        COUNT
        /// Gives the next instruction's position. Jumps by `b` if any item is active.
        CALL
        /// Goes to the position in the accumulator.
        RETURN
        /// Gives every item the value that one of the active items has.
        LEADER
        /// Unless no item is active, jumps by an entry of the table of jumps that `c` leads to. The
        /// counter of axis `b` picks the entry, or the accumulator does if there is no such axis.
        INVOKE
        /// Jumps by `b`.
        GOTO
        /// Follows [`HandlerForm::Total`](super::HandlerForm::Total), with the same `b`, and writes
        /// the partials of a tile that has several. For any other tile, `Total` skips this.
        PARTIALS
        /// Leaves the accumulator as it is. This is the first of the [`moves`](super::moves).
        KEEP
    }
}

/// The value of [`BitField::STORES`] for a class.
#[inline]
pub const fn stores(storage: StorageClass) -> u32 {
    1 << storage as u32 >> 1
}

/// The handler that stores the accumulator, and then loads it from any place but a slot.
pub const fn moves(store: StorageClass, load: StorageClass) -> u32 {
    statement::KEEP + store as u32 + (load as usize * StorageClass::ALL.len()) as u32
}

/// Calls a macro with `$first`, then the hot operations, whose handlers may also store their
/// result. They make up most formulas. The list is short, as each adds up to 27 handlers to
/// compile.
macro_rules! with_hot_operations {
    ($callback:ident $first:tt) => {
        $callback!($first
            Add f32 Sub f32 Mul f32 Min f32 Max f32 Add u32 Mul u32 Xor u32
            Add f64 Sub f64 Mul f64)
    };
}

/// Calls a macro with `$first`, then the comparisons that a branch can make by itself.
macro_rules! with_comparisons {
    ($callback:ident $first:tt) => {
        $callback!($first Lt i32 Lt u32 Lt f32 Le f32 Eq u32 Lt i64 Lt f64 Le f64)
    };
}

macro_rules! as_pairs {
    ([] $($name:ident $ty:ident)*) => {
        &[$((Op::$name, <$ty as crate::Bits>::TYPE.unwrap())),*]
    };
}

const HOT_OPERATIONS: &[(Op, Type)] = with_hot_operations!(as_pairs []);
const COMPARISONS: &[(Op, Type)] = with_comparisons!(as_pairs []);
const FIRST_TEST: u32 = moves(StorageClass::Cell, StorageClass::Cell) + 1;
const FIRST_STORING: u32 = FIRST_TEST + COMPARISONS.len() as u32 * 4;
/// The forms from `Word` to `Twice`, for each of three places.
const STORING_FORMS: u32 = HandlerForm::Twice as u32;
const FIRST_OPERATION: u32 = FIRST_STORING + HOT_OPERATIONS.len() as u32 * 3 * STORING_FORMS;

#[inline]
const fn index_in(list: &[(Op, Type)], op: Op, ty: Type) -> Option<u32> {
    let mut index = 0;
    while index < list.len() {
        if list[index].0 as u8 == op as u8 && list[index].1 as u8 == ty as u8 {
            return Some(index as u32);
        }
        index += 1;
    }
    None
}

/// The handler, if there is one, that is a [`TEST`](statement::TEST) of a comparison with `b`, which
/// is a word or a slot. It leaves the accumulator as it is.
#[inline]
pub const fn comparing_test(op: Op, ty: Type, form: HandlerForm) -> Option<u32> {
    let offset = match form {
        HandlerForm::Word => 0,
        HandlerForm::Slot => 1,
        HandlerForm::WordFirst => 2,
        HandlerForm::SlotFirst => 3,
        _ => return None,
    };
    match index_in(COMPARISONS, op, ty) {
        Some(index) => Some(FIRST_TEST + 4 * index + offset),
        None => None,
    }
}

/// The handler, if there is one, that runs a specialised form and then stores the result. Only the
/// interpreter of the type's own width has it.
#[inline]
pub const fn storing_handler(
    op: Op,
    ty: Type,
    form: HandlerForm,
    storage: StorageClass,
) -> Option<u32> {
    match (index_in(HOT_OPERATIONS, op, ty), storage) {
        (Some(index), StorageClass::Slot | StorageClass::X | StorageClass::Y) => {
            Some(FIRST_STORING + (3 * index + storage as u32 - 1) * STORING_FORMS + form as u32 - 1)
        }
        _ => None,
    }
}

/// Where an operation's handler finds its operands. Cheap, common operations have a handler for
/// each form, so that they copy no register and test no field, not even [`BitField::STORES`] or
/// [`BitField::FETCHES`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum HandlerForm {
    /// The accumulator comes first, or second with the flag, or third with that of `c`.
    General,
    /// The accumulator, then `b`. Each four of these are in the order of [`OperandSource`].
    Word,
    Slot,
    X,
    Y,
    WordFirst,
    SlotFirst,
    XFirst,
    YFirst,
    /// The accumulator twice.
    Twice,
    /// What [`UPDATE`](statement::UPDATE) combines by.
    Atomic,
    /// Reduces the accumulator, with stacks from row `c`. Argument `b` is the address of the
    /// partials, and the next two are the levels within a unit and the identity.
    Total,
}

impl HandlerForm {
    pub const ALL: [Self; 12] = {
        use HandlerForm::*;
        [General, Word, Slot, X, Y, WordFirst, SlotFirst, XFirst, YFirst, Twice, Atomic, Total]
    };

    /// The specialised form for a source of `b`.
    pub const fn with(source: OperandSource, is_b_first: bool) -> Self {
        Self::ALL[if is_b_first { Self::WordFirst } else { Self::Word } as usize + source as usize]
    }

    /// Whether an operation with this many operands has the forms that test no field.
    pub const fn is_specialised(op: Op, arity: usize) -> bool {
        arity == 2 && !op.is_heavy()
    }

    /// Whether a specialised operation takes its `b` from registers too. The time that the driver
    /// takes to compile the kernel grows faster than its number of handlers.
    #[inline]
    pub const fn reads_registers(op: Op, ty: Type) -> bool {
        index_in(HOT_OPERATIONS, op, ty).is_some()
            || matches!((op, ty), (Op::FastDiv, _) | (Op::And, Type::U32))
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
            Self::Word | Self::Slot => is_specialised,
            Self::X | Self::Y => Self::reads_registers(op, ty),
            Self::WordFirst | Self::SlotFirst => is_specialised && !op.commutes(),
            Self::XFirst | Self::YFirst => Self::reads_registers(op, ty) && !op.commutes(),
            Self::Twice => matches!(op, Op::Mul),
            Self::Atomic => op.is_combiner(),
            Self::Total => op.can_reduce(),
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

/// The number of the handler for an operation whose last operand is a `ty`. Those that exist are
/// dense, so that dispatch is one jump through a small table.
#[inline]
pub const fn handler(op: Op, ty: Type, form: HandlerForm) -> u32 {
    const FORMS: usize = HandlerForm::ALL.len();
    macro_rules! number_in_order {
        ([] $($name:ident $ty:ident)*) => {{
            let mut handlers = [[[0; FORMS]; Type::ALL.len()]; 256];
            // Handlers that do not exist still need distinct numbers, to be `match` patterns.
            let mut next = [1 << BitField::HANDLER.bits, FIRST_OPERATION as u16];
            let mut rest: &[_] = &[$((Op::$name, Signature::of::<operations::$name<$ty>>())),*];
            while let &[(op, signature), ref others @ ..] = rest {
                let mut form = 0;
                while form < FORMS {
                    let next = &mut next[HandlerForm::ALL[form].suits(op, signature) as usize];
                    handlers[op as usize][signature.last_operand() as usize][form] = *next;
                    (*next, form) = (*next + 1, form + 1);
                }
                rest = others;
            }
            assert!(next[1] <= 1 << BitField::HANDLER.bits, "the handlers have run out of numbers");
            handlers
        }};
    }
    static HANDLERS: [[[u16; FORMS]; Type::ALL.len()]; 256] = with_operations!(number_in_order []);
    HANDLERS[op as usize][ty as usize][form as usize] as u32
}
