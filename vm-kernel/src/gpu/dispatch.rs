//! One `match` over every handler, written by the instruction table.

use core::marker::PhantomData;

use crate::isa::{Operation, Signature};
use crate::stream::{Form, handler};

/// The handler of `O` in the form at this position of [`Form::ALL`].
pub struct Handler<O, const FORM: usize>(PhantomData<O>);

impl<O: Operation, const FORM: usize> Handler<O, FORM> {
    pub const FORM: Form = Form::ALL[FORM];
    pub const NUMBER: u32 = handler(O::OP, Signature::of::<O>().last_operand(), Self::FORM);
    pub const EXISTS: bool = Self::FORM.suits(O::OP, Signature::of::<O>());
    pub const IS_WIDE: bool = Signature::of::<O>().is_wide();

    pub const fn is(form: Form) -> bool {
        Self::EXISTS && FORM == form as usize
    }
}

/// A `match` on a handler's number, with the arms given, and one for each form of each operation
/// that calls `$handle::<O, FORM>`. Being one `match` makes it one jump through a table.
macro_rules! dispatch {
    ([$number:expr, $handle:ident $arguments:tt $($arms:tt)*] $($name:ident $ty:ident)*) => {{
        use $crate::gpu::dispatch::Handler;
        use $crate::isa::operations::*;
        match $number {
            $($arms)*
            $(
                Handler::<$name<$ty>, 0>::NUMBER => $handle::<$name<$ty>, 0> $arguments,
                Handler::<$name<$ty>, 1>::NUMBER => $handle::<$name<$ty>, 1> $arguments,
                Handler::<$name<$ty>, 2>::NUMBER => $handle::<$name<$ty>, 2> $arguments,
                Handler::<$name<$ty>, 3>::NUMBER => $handle::<$name<$ty>, 3> $arguments,
                Handler::<$name<$ty>, 4>::NUMBER => $handle::<$name<$ty>, 4> $arguments,
                Handler::<$name<$ty>, 5>::NUMBER => $handle::<$name<$ty>, 5> $arguments,
                Handler::<$name<$ty>, 6>::NUMBER => $handle::<$name<$ty>, 6> $arguments,
                Handler::<$name<$ty>, 7>::NUMBER => $handle::<$name<$ty>, 7> $arguments,
            )*
            _ => core::hint::unreachable_unchecked(),
        }
    }};
    ($number:expr, $handle:ident $arguments:tt { $($arms:tt)* }) => {
        with_operations!(dispatch [$number, $handle $arguments $($arms)*])
    };
}
