//! The handlers of the operations, in each of their forms.

use super::dispatch::Handler;
use super::interpreter::Warp;
use super::items::{Items, X, Y};
use super::ptx;
use crate::encoding::{HandlerForm, Instruction, StorageClass};
use crate::isa::{Cost, Operation, Signature};
use crate::{Bits, Op};

#[inline(always)]
pub unsafe fn handle<O: Operation, const FORM: usize>(
    warp: &mut Warp<impl Items>,
    instruction: Instruction,
) {
    warp.handle::<O, FORM>(instruction);
}

#[inline(always)]
pub unsafe fn handle_and_store<O: Operation, const FORM: usize, I: Items>(
    warp: &mut Warp<I>,
    instruction: Instruction,
    storage: StorageClass,
) {
    if const { Handler::<O, FORM>::IS_WIDE != I::IS_WIDE } {
        core::hint::unreachable_unchecked()
    }
    warp.handle::<O, FORM>(instruction);
    warp.store(storage, instruction);
}

impl<I: Items> Warp<'_, I> {
    #[inline(always)]
    unsafe fn handle<O: Operation, const FORM: usize>(&mut self, instruction: Instruction) {
        if const {
            !Handler::<O, FORM>::EXISTS
                || Handler::<O, FORM>::IS_WIDE && !I::IS_WIDE
                || Handler::<O, FORM>::is(HandlerForm::Atomic)
        } {
            core::hint::unreachable_unchecked()
        } else if const { Handler::<O, FORM>::is(HandlerForm::Total) } {
            let first_stack = self.code.take().b;
            self.total::<O>(instruction.b, first_stack);
        } else {
            let arity = const { Signature::of::<O>().arity() };
            let [a, b, c] = self.operands(Handler::<O, FORM>::FORM, arity, instruction);
            apply::<O, I>(a, b, c).to_accumulator();
            if const { O::OP.is_heavy() } {
                I::forget_x_and_y();
            }
        }
    }

    #[inline(always)]
    unsafe fn operands(
        &mut self,
        form: HandlerForm,
        arity: usize,
        instruction: Instruction,
    ) -> [I; 3] {
        let (own, b) = (I::accumulator(), instruction.b);
        match form {
            HandlerForm::Word => [own, self.word(instruction), own],
            HandlerForm::Slot => [own, self.slot(b), own],
            HandlerForm::X => [own, I::register::<X>(), own],
            HandlerForm::Y => [own, I::register::<Y>(), own],
            HandlerForm::WordFirst => [self.word(instruction), own, own],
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

#[inline(always)]
fn apply<O: Operation, I: Items>(a: I, b: I, c: I) -> I {
    if const { !is_unrolled::<O, I>() } {
        return apply_in_loop::<O, I>(a, b);
    }
    let typed =
        |j| (Bits::from_word(a.get(j)), Bits::from_word(b.get(j)), Bits::from_word(c.get(j)));
    let mut is_rare = false;
    I::for_each(|j| is_rare |= O::is_rare(typed(j).0, typed(j).1, typed(j).2));
    if is_rare {
        return apply_in_loop::<O, I>(a, b);
    }
    I::each(|j| O::common(typed(j).0, typed(j).1, typed(j).2).to_word())
}

/// Whether the operation is inlined for each of a thread's items. Doing so for every heavy
/// operation would add many seconds of compile time, so only the commonest are, at the
/// interpreter's own width.
const fn is_unrolled<O: Operation, I: Items>() -> bool {
    let result = Signature::of::<O>().result;
    let is_common = matches!(O::OP, Op::Div | Op::Sqrt | Op::Exp | Op::Log | Op::Sin | Op::Cos);
    matches!(O::COST, Cost::Light) || is_common && result.is_wide() == I::IS_WIDE
}

/// Applies `O` in a loop, to two items at a time. Registers cannot be indexed, so the items rotate.
#[inline(always)]
fn apply_in_loop<O: Operation, I: Items>(mut a: I, mut b: I) -> I {
    let mut iterations = ptx::opaque(I::COUNT / 2);
    loop {
        a = a.shift_in([0, 1].map(|j| O::apply_words(a.get(j), b.get(j), 0)));
        b = b.shift_in([b.get(0), b.get(1)]);
        iterations -= 1;
        if iterations == 0 {
            return a;
        }
    }
}
