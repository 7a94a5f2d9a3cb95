//! Dense numbers for the operations, so that the control kernel and `fold` can pick one at run
//! time.

use core::marker::PhantomData;

use crate::encoding::handled_as;
use crate::isa::{Operation, Signature};
use crate::{Bits, Op, Type};

macro_rules! number_in_order {
    ([] $($name:ident $ty:ident)*) => {{
        let (mut numbers, mut next) = ([[0; Type::ALL.len()]; 256], 0);
        $(
            numbers[Op::$name as usize][<$ty as Bits>::TYPE.unwrap() as usize] = next;
            next += 1;
        )*
        (numbers, next)
    }};
}

static NUMBERS: ([[u32; Type::ALL.len()]; 256], u32) = with_operations!(number_in_order []);

/// Every operation's number is below this.
pub const COUNT: u32 = NUMBERS.1;

/// The number of an operation whose last operand is a `ty`. The numbers are dense, so that picking
/// one is one jump through a table.
pub const fn number(op: Op, ty: Type) -> u32 {
    NUMBERS.0[op as usize][handled_as(op, ty) as usize]
}

pub struct Numbered<O>(PhantomData<O>);

impl<O: Operation> Numbered<O> {
    const TYPE: Type = Signature::of::<O>().last_operand();
    pub const NUMBER: u32 = NUMBERS.0[O::OP as usize][Self::TYPE as usize];
    /// Whether [`number`] ever returns `NUMBER`. If not, the same operation at another type serves.
    pub const IS_USED: bool = Self::NUMBER == number(O::OP, Self::TYPE);
}

/// A `match` on an operation's number, with the arms given, and one for each operation that calls
/// `$handle::<O>`.
#[cfg(target_arch = "nvptx64")]
macro_rules! by_number {
    ([$number:expr, $handle:ident $arguments:tt $($arms:tt)*] $($name:ident $ty:ident)*) => {{
        use $crate::isa::operations::*;
        use $crate::words::Numbered;
        match $number {
            $($arms)*
            $(Numbered::<$name<$ty>>::NUMBER if Numbered::<$name<$ty>>::IS_USED => {
                $handle::<$name<$ty>> $arguments
            })*
            _ => core::hint::unreachable_unchecked(),
        }
    }};
    ($number:expr, $handle:ident $arguments:tt { $($arms:tt)* }) => {
        with_operations!(by_number [$number, $handle $arguments $($arms)*])
    };
}
