//! The handlers of the operations, in each of their forms.

use super::dispatch::Handler;
use super::interpreter::{Then, Warp};
use super::items::{Items, X, Y};
use super::{div_sqrt, ptx};
use crate::encoding::{BitField, HandlerForm, Instruction, StorageClass, stores};
use crate::isa::{Cost, Operation, Signature, operations};
use crate::{Bits, Op, Type};

#[inline(always)]
pub unsafe fn handle<O: Operation, const FORM: usize>(
    warp: &mut Warp<impl Items>,
    instruction: Instruction,
) -> Then {
    warp.handle::<O, FORM>(instruction)
}

#[inline(always)]
pub unsafe fn handle_and_store<O: Operation, const FORM: usize, I: Items>(
    warp: &mut Warp<I>,
    instruction: Instruction,
    storage: StorageClass,
) -> Then {
    if const { Handler::<O, FORM>::IS_WIDE != I::IS_WIDE } {
        core::hint::unreachable_unchecked()
    }
    warp.handle::<O, FORM>(instruction);
    warp.store(storage, instruction);
    Then::Next
}

impl<I: Items> Warp<'_, I> {
    /// See [`comparing_test`](crate::encoding::comparing_test).
    #[inline(always)]
    pub unsafe fn compare<O: Operation, const FORM: usize>(
        &mut self,
        instruction: Instruction,
    ) -> Then {
        if const { Handler::<O, FORM>::IS_WIDE && !I::IS_WIDE } {
            core::hint::unreachable_unchecked()
        }
        let word = match Handler::<O, FORM>::FORM {
            HandlerForm::Word | HandlerForm::WordFirst => self.word(instruction),
            _ => I::splat(0),
        };
        let [a, b, _] = self.operands::<O>(Handler::<O, FORM>::FORM, word, instruction);
        let mut truths = 0;
        I::for_each(|j| {
            truths = ptx::add_if(O::apply_words(a.get(j), b.get(j), 0) != 0, truths, 1 << j);
        });
        self.mark(instruction, truths)
    }

    /// See [`INCREMENT`](crate::encoding::statement::INCREMENT).
    pub unsafe fn increment(&mut self, instruction: Instruction) -> Then {
        let old = I::accumulator();
        I::each(|j| {
            ptx::add_if(self.active & 1 << j != 0, old.get(j) as u32, instruction.b).into()
        })
        .to_accumulator();
        if instruction.get(BitField::STORES) != stores(StorageClass::Slot) {
            return Then::Store;
        }
        self.store(StorageClass::Slot, instruction);
        Then::Next
    }

    /// See [`INDEX`](crate::encoding::statement::INDEX). `read` gives the operand `c`.
    #[inline(always)]
    pub unsafe fn index<const IS_INNER: bool>(
        &mut self,
        instruction: Instruction,
        read: unsafe fn(&Self, u32) -> I,
    ) -> Then {
        let (size, c) = (self.word(instruction), self.code.take().b);
        let (own, other) = (I::accumulator(), read(self, c));
        let (outer, inner) = if IS_INNER { (other, own) } else { (own, other) };
        let position =
            |j| operations::Fma::<u32>::apply_words(outer.get(j), size.get(j), inner.get(j));
        I::each(position).to_accumulator();
        Then::Store
    }

    /// Applies a heavy operation that has no code of its own here, or whose operands are rare.
    #[inline(always)]
    pub unsafe fn loop_over_items(&mut self, instruction: Instruction) {
        let (own, b) = (I::accumulator(), self.b(instruction));
        let [a, b] = if instruction.has_flag() { [b, own] } else { [own, b] };
        let ByValue(results) =
            apply_in_loop(instruction.get(BitField::HANDLER), ByValue(a), ByValue(b));
        ptx::sync_warp();
        results.to_accumulator();
        I::forget_x_and_y();
    }

    #[inline(always)]
    unsafe fn handle<O: Operation, const FORM: usize>(&mut self, instruction: Instruction) -> Then {
        if const {
            !Handler::<O, FORM>::EXISTS
                || Handler::<O, FORM>::IS_WIDE && !I::IS_WIDE
                || Handler::<O, FORM>::is(HandlerForm::Atomic)
        } {
            core::hint::unreachable_unchecked()
        } else if const { Handler::<O, FORM>::is(HandlerForm::Total) } {
            let first_stack = self.code.take().b;
            self.total::<O>(instruction.b, first_stack);
            Then::Next
        } else if const { !is_unrolled::<O, I>() } {
            Then::Loop
        } else {
            let word = self.plain_word(instruction);
            let [a, b, c] = self.operands::<O>(Handler::<O, FORM>::FORM, word, instruction);
            let Some(results) = apply::<O, I>(a, b, c) else { return Then::Loop };
            results.to_accumulator();
            if const { O::OP.is_heavy() } {
                I::forget_x_and_y();
            }
            if const { Handler::<O, FORM>::is(HandlerForm::General) } {
                Then::Store
            } else {
                Then::Next
            }
        }
    }

    #[inline(always)]
    unsafe fn operands<O: Operation>(
        &mut self,
        form: HandlerForm,
        word: I,
        instruction: Instruction,
    ) -> [I; 3] {
        let (own, b) = (I::accumulator(), instruction.b);
        let arity = const { Signature::of::<O>().arity() };
        match form {
            HandlerForm::Word => [own, word, own],
            HandlerForm::Slot => [own, self.slot(b), own],
            HandlerForm::X => [own, I::register::<X>(), own],
            HandlerForm::Y => [own, I::register::<Y>(), own],
            HandlerForm::WordFirst => [word, own, own],
            HandlerForm::SlotFirst => [self.slot(b), own, own],
            HandlerForm::XFirst => [I::register::<X>(), own, own],
            HandlerForm::YFirst => [I::register::<Y>(), own, own],
            HandlerForm::General if arity > 1 => {
                let b = self.b(instruction);
                let (c, is_third) = if arity > 2 { self.c() } else { (own, false) };
                match () {
                    _ if is_third => [b, c, own],
                    _ if instruction.has_flag() => [b, own, c],
                    _ => [own, b, c],
                }
            }
            _ => [own; 3],
        }
    }
}

/// The results for a thread's items, unless any thread has rare operands.
#[inline(always)]
unsafe fn apply<O: Operation, I: Items>(a: I, b: I, c: I) -> Option<I> {
    let float = |items: I, j| f32::from_word(items.get(j));
    let typed =
        |j| (Bits::from_word(a.get(j)), Bits::from_word(b.get(j)), Bits::from_word(c.get(j)));
    let mut is_rare = false;
    match const { (O::OP, Signature::of::<O>().result) } {
        (op @ (Op::Sqrt | Op::Rsqrt), Type::F32) => {
            Some(I::each(|j| div_sqrt::root(float(a, j), op == Op::Rsqrt).to_word()))
        }
        (Op::Div, Type::F32) => {
            let quotients = I::each(|j| {
                let (quotient, is_right) = div_sqrt::quotient(float(a, j), float(b, j));
                is_rare |= !is_right;
                quotient.to_word()
            });
            (!ptx::any(is_rare.into())).then_some(quotients)
        }
        _ => {
            I::for_each(|j| is_rare |= O::is_rare(typed(j).0, typed(j).1, typed(j).2));
            if O::HAS_SLOW_PATH && ptx::any(is_rare.into()) {
                return None;
            }
            Some(I::each(|j| O::common(typed(j).0, typed(j).1, typed(j).2).to_word()))
        }
    }
}

/// Whether the operation is inlined for each of a thread's items. Doing so for every heavy
/// operation would add many seconds of compile time, so only the commonest are, at the
/// interpreter's own width.
const fn is_unrolled<O: Operation, I: Items>() -> bool {
    let result = Signature::of::<O>().result;
    let is_common = matches!(O::OP, Op::Div | Op::Sqrt | Op::Exp | Op::Log | Op::Sin | Op::Cos);
    let is_common = is_common || matches!((O::OP, result), (Op::Rsqrt, Type::F32));
    matches!(O::COST, Cost::Light) || is_common && result.is_wide() == I::IS_WIDE
}

/// The items as a function takes and gives them, which is in registers.
#[repr(C)]
struct ByValue<I>(I);

/// Applies the operation with this handler in a loop. These loops are most of the interpreter's code,
/// and `ptxas` compiles them far faster in a function of their own.
#[inline(never)]
unsafe extern "C" fn apply_in_loop<I: Items>(
    handler: u32,
    a: ByValue<I>,
    b: ByValue<I>,
) -> ByValue<I> {
    let mut operands = [a.0, b.0];
    dispatch!(handler, give!(apply_to_first(&mut operands)) {});
    ByValue(operands[0])
}

/// Takes two items at a time, or one if this is only the path for rare operands. Registers cannot be
/// indexed, so the items rotate.
#[inline(always)]
unsafe fn apply_to_first<O: Operation, const FORM: usize>(operands: &mut [impl Items; 2]) {
    #[inline(always)]
    unsafe fn of<O: Operation, const FORM: usize, I: Items>([a, b]: [I; 2]) -> I {
        if const {
            !Handler::<O, FORM>::is(HandlerForm::General)
                || Handler::<O, FORM>::IS_WIDE && !I::IS_WIDE
                || !O::OP.is_heavy()
        } {
            core::hint::unreachable_unchecked()
        } else if const { is_unrolled::<O, I>() } {
            in_groups::<O, I, 1>(a, b)
        } else {
            in_groups::<O, I, 2>(a, b)
        }
    }
    operands[0] = of::<O, FORM, _>(*operands);
}

#[inline(always)]
fn in_groups<O: Operation, I: Items, const N: usize>(mut a: I, mut b: I) -> I {
    let mut iterations = ptx::opaque(I::COUNT / N as u32);
    let group: [u32; N] = core::array::from_fn(|j| j as u32);
    loop {
        a = a.shift_in(group.map(|j| O::apply_words(a.get(j), b.get(j), 0)));
        b = b.shift_in(group.map(|j| b.get(j)));
        iterations -= 1;
        if iterations == 0 {
            return a;
        }
    }
}
