//! Atomic updates, for the interpreter and for the JIT to inline.

use core::hint::unreachable_unchecked;

use super::dispatch::Handler;
use crate::encoding::HandlerForm;
use crate::isa::{Operation, operations};
use crate::{Bits, Op, Type};

/// The hardware's atomic `f32` sum flushes subnormals. That cannot change a sum with a value this
/// large.
const MIN_NATIVE_SUMMAND: f32 = 1.0 / (1u128 << 100) as f32;

/// [`update`] by the operation with this handler. It must not be inlined: `ptxas` makes a loop that
/// holds an atomic yield in each iteration, which would slow the dispatch loop by a sixth.
#[inline(never)]
pub unsafe fn update_by(handler: u32, at: u64, value: u64) -> u64 {
    unsafe fn handle<O: Operation, const FORM: usize>(at: u64, value: u64) -> u64 {
        if const { Handler::<O, FORM>::is(HandlerForm::Atomic) } {
            update::<O>(at, value)
        } else {
            unreachable_unchecked()
        }
    }
    macro_rules! give {
        ($old:expr) => {
            $old
        };
    }
    dispatch!(handler, give!(handle(at, value)) {})
}

/// Writes `value` at `at`, unless it `compares` and finds another than `expected`. Gives the old value.
/// It is not inlined for the same reason.
#[inline(never)]
pub unsafe fn exchange_by(
    is_wide: bool,
    compares: bool,
    at: u64,
    value: u64,
    expected: u64,
) -> u64 {
    match (is_wide, compares) {
        (true, true) => value!(reg64 u64, "atom.global.cas.b64 {}, [{}], {}, {};", reg64 at, reg64 expected, reg64 value),
        (true, false) => value!(reg64 u64, "atom.global.exch.b64 {}, [{}], {};", reg64 at, reg64 value),
        (false, true) => {
            value!(reg32 u32, "atom.global.cas.b32 {}, [{}], {}, {};", reg64 at, reg32 expected as u32, reg32 value as u32).into()
        }
        (false, false) => value!(reg32 u32, "atom.global.exch.b32 {}, [{}], {};", reg64 at, reg32 value as u32).into(),
    }
}

/// Combines `value` into the element at `at`, and gives its old value.
#[inline(always)]
unsafe fn update<O: Operation>(at: u64, value: u64) -> u64 {
    let ty = const { O::Output::TYPE.unwrap() };
    macro_rules! atom {
        ($kind:literal) => {
            if ty.is_wide() {
                value!(reg64 u64, concat!("atom.global.", $kind, "64 {}, [{}], {};"), reg64 at, reg64 value)
            } else {
                value!(reg32 u32, concat!("atom.global.", $kind, "32 {}, [{}], {};"), reg64 at, reg32 value as u32).into()
            }
        };
    }
    match (O::OP, ty) {
        (Op::Add, Type::F32) if f32::from_word(value).abs() < MIN_NATIVE_SUMMAND => {
            compare_and_swap::<O>(at, value)
        }
        (Op::Add, Type::F32 | Type::F64) => atom!("add.f"),
        (_, Type::F32 | Type::F64) => compare_and_swap::<O>(at, value),
        (Op::Add, _) => atom!("add.u"),
        (Op::Min, Type::I32 | Type::I64) => atom!("min.s"),
        (Op::Max, Type::I32 | Type::I64) => atom!("max.s"),
        (Op::Min, _) => atom!("min.u"),
        (Op::Max, _) => atom!("max.u"),
        (Op::And, _) => atom!("and.b"),
        (Op::Or, _) => atom!("or.b"),
        _ => atom!("xor.b"),
    }
}

/// Compares and swaps until no other thread has come between.
#[inline(always)]
unsafe fn compare_and_swap<O: Operation>(at: u64, value: u64) -> u64 {
    let is_wide = const { O::Output::TYPE.unwrap().is_wide() };
    let mut old = match is_wide {
        true => value!(reg64 u64, "ld.volatile.global.u64 {}, [{}];", reg64 at),
        false => value!(reg32 u32, "ld.volatile.global.u32 {}, [{}];", reg64 at).into(),
    };
    loop {
        let new = O::apply_words(old, value, 0);
        let found = match is_wide {
            _ if new == old => old,
            true => value!(reg64 u64, "atom.global.cas.b64 {}, [{}], {}, {};", reg64 at, reg64 old, reg64 new),
            false => {
                value!(reg32 u32, "atom.global.cas.b32 {}, [{}], {}, {};", reg64 at, reg32 old as u32, reg32 new as u32).into()
            }
        };
        if found == old {
            return old;
        }
        old = found;
    }
}

macro_rules! export {
    ($($name:ident $mnemonic:literal [$($ty:ident)+])*) => {$($(
        const _: () = {
            #[unsafe(export_name = concat!("atomic_", $mnemonic, "_", stringify!($ty)))]
            unsafe extern "C" fn export(at: u64, value: <$ty as Bits>::Word) -> <$ty as Bits>::Word {
                Bits::from_word(update::<operations::$name<$ty>>(at, value.to_word()))
            }
        };
    )+)*};
}

export! {
    Add "add" [i32 u32 i64 u64 f32 f64]
    Min "min" [i32 u32 i64 u64 f32 f64]
    Max "max" [i32 u32 i64 u64 f32 f64]
    And "and" [i32 u32 i64 u64]
    Or "or" [i32 u32 i64 u64]
    Xor "xor" [i32 u32 i64 u64]
}
