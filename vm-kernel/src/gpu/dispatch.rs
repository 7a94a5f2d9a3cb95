//! Dispatch: one `match` over every handler, generated from the instruction table.

use core::marker::PhantomData;

use crate::encoding::{HandlerForm, StorageClass, comparing_test, handler, moves, storing_handler};
use crate::isa::{Operation, Signature};

/// The handler of `O` in the form at this position of [`HandlerForm::ALL`].
pub struct Handler<O, const FORM: usize>(PhantomData<O>);

impl<O: Operation, const FORM: usize> Handler<O, FORM> {
    pub const FORM: HandlerForm = HandlerForm::ALL[FORM];
    pub const NUMBER: u32 = handler(O::OP, Signature::of::<O>().last_operand(), Self::FORM);
    pub const EXISTS: bool = Self::FORM.suits(O::OP, Signature::of::<O>());
    pub const IS_WIDE: bool = Signature::of::<O>().is_wide();

    pub const fn is(form: HandlerForm) -> bool {
        Self::EXISTS && FORM == form as usize
    }
}

/// As [`Handler`], followed by a store to the class at this position of [`StorageClass::ALL`].
pub struct Storing<O, const FORM: usize, const STORAGE: usize>(PhantomData<O>);

impl<O: Operation, const FORM: usize, const STORAGE: usize> Storing<O, FORM, STORAGE> {
    pub const NUMBER: u32 = {
        let ty = Signature::of::<O>().last_operand();
        storing_handler(O::OP, ty, HandlerForm::ALL[FORM], StorageClass::ALL[STORAGE]).unwrap()
    };
}

/// The [`comparing_test`] of `O` in a form.
pub struct Test<O, const FORM: usize>(PhantomData<O>);

impl<O: Operation, const FORM: usize> Test<O, FORM> {
    pub const NUMBER: u32 =
        comparing_test(O::OP, Signature::of::<O>().last_operand(), HandlerForm::ALL[FORM]).unwrap();
}

/// The [`moves`] with this offset from the first.
pub struct Moves<const OFFSET: usize>;

impl<const OFFSET: usize> Moves<OFFSET> {
    pub const STORE: StorageClass = StorageClass::ALL[OFFSET % StorageClass::ALL.len()];
    pub const LOAD: StorageClass = StorageClass::ALL[OFFSET / StorageClass::ALL.len()];
    pub const NUMBER: u32 = moves(Self::STORE, Self::LOAD);
}

/// A `match` on a handler's number, with the arms given, and one for each form of each operation
/// that passes the result of `$handle::<O, FORM>` to the macro `$then`. Being one `match` makes it
/// one jump through a table.
macro_rules! dispatch {
    ([$number:expr, $then:ident $handle:ident $arguments:tt $($arms:tt)*] $($name:ident $ty:ident)*) => {{
        use $crate::gpu::dispatch::Handler;
        use $crate::isa::operations::*;
        match $number {
            $($arms)*
            $(
                Handler::<$name<$ty>, 0>::NUMBER => $then!($handle::<$name<$ty>, 0> $arguments),
                Handler::<$name<$ty>, 1>::NUMBER => $then!($handle::<$name<$ty>, 1> $arguments),
                Handler::<$name<$ty>, 2>::NUMBER => $then!($handle::<$name<$ty>, 2> $arguments),
                Handler::<$name<$ty>, 3>::NUMBER => $then!($handle::<$name<$ty>, 3> $arguments),
                Handler::<$name<$ty>, 4>::NUMBER => $then!($handle::<$name<$ty>, 4> $arguments),
                Handler::<$name<$ty>, 5>::NUMBER => $then!($handle::<$name<$ty>, 5> $arguments),
                Handler::<$name<$ty>, 6>::NUMBER => $then!($handle::<$name<$ty>, 6> $arguments),
                Handler::<$name<$ty>, 7>::NUMBER => $then!($handle::<$name<$ty>, 7> $arguments),
                Handler::<$name<$ty>, 8>::NUMBER => $then!($handle::<$name<$ty>, 8> $arguments),
                Handler::<$name<$ty>, 9>::NUMBER => $then!($handle::<$name<$ty>, 9> $arguments),
                Handler::<$name<$ty>, 10>::NUMBER => $then!($handle::<$name<$ty>, 10> $arguments),
                Handler::<$name<$ty>, 11>::NUMBER => $then!($handle::<$name<$ty>, 11> $arguments),
            )*
            _ => core::hint::unreachable_unchecked(),
        }
    }};
    ($number:expr, $then:ident!($handle:ident $arguments:tt) { $($arms:tt)* }) => {
        with_operations!(dispatch [$number, $then $handle $arguments $($arms)*])
    };
}

/// As `dispatch!` on an instruction, with arms for the moves, the tests and the handlers that store
/// too. Their handlers give a [`Then`](super::interpreter::Then), for the macro `$then`.
macro_rules! dispatch_instruction {
    ($then:ident, $warp:ident, $instruction:ident $arms:tt) => {
        with_comparisons!(dispatch_instruction [@tests $then $warp $instruction $arms])
    };
    ([@tests $then:ident $warp:ident $instruction:ident $arms:tt] $($name:ident $ty:ident)*) => {
        with_hot_operations!(dispatch_instruction [$then $warp $instruction $arms [$($name $ty [1 2 5 6])*]])
    };
    (@ [$then:ident $warp:ident $instruction:ident { $($arms:tt)* } [$($test:ident $of:ident [$($way:literal)*])*]]
        [$($moves:literal)*] $($name:ident $ty:ident [$($form:literal)*])*
    ) => {{
        use $crate::gpu::compute::{handle, handle_and_store};
        use $crate::gpu::dispatch::{Moves, Storing, Test};
        dispatch!($instruction.get(BitField::HANDLER), $then!(handle($warp, $instruction)) {
            $(Moves::<$moves>::NUMBER => $then!($warp.moves::<$moves>($instruction)),)*
            $($(Test::<$test<$of>, $way>::NUMBER => $then!($warp.compare::<$test<$of>, $way>($instruction)),)*)*
            $($(
                Storing::<$name<$ty>, $form, 1>::NUMBER => {
                    $then!(handle_and_store::<$name<$ty>, $form, _>($warp, $instruction, StorageClass::Slot))
                }
                Storing::<$name<$ty>, $form, 2>::NUMBER => {
                    $then!(handle_and_store::<$name<$ty>, $form, _>($warp, $instruction, StorageClass::X))
                }
                Storing::<$name<$ty>, $form, 3>::NUMBER => {
                    $then!(handle_and_store::<$name<$ty>, $form, _>($warp, $instruction, StorageClass::Y))
                }
            )*)*
            $($arms)*
        })
    }};
    ($given:tt $($name:ident $ty:ident)*) => {
        dispatch_instruction!(@ $given [1 2 3 4 10 11 12 13 14 15 16 17 18 19 20 21 22 23 24]
            $($name $ty [1 2 3 4 5 6 7 8 9])*)
    };
}
