//! The handlers of the operations, in each of their forms.

use super::dispatch::Handler;
use super::interpreter::{Then, Warp};
use super::items::{Items, X, Y};
use super::{div_sqrt, ptx};
use crate::encoding::{HandlerForm, Instruction, StorageClass};
use crate::isa::{Cost, Operation, Signature, operations};
use crate::{Bits, Op, Type};

#[inline(always)]
pub unsafe fn handle<O: Operation, const FORM: usize>(
    warp: &mut Warp<impl Items>,
    instruction: Instruction,
) -> Then {
    warp.handle::<O, FORM>(instruction);
    if const { matches!(Handler::<O, FORM>::FORM, HandlerForm::General) } {
        Then::Store
    } else {
        Then::Next
    }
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
    pub unsafe fn increment(&self, instruction: Instruction) {
        let (old, amount) = (I::accumulator(), self.word(instruction).get(0) as u32);
        I::each(|j| ptx::add_if(self.active & 1 << j != 0, old.get(j) as u32, amount).into())
            .to_accumulator();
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
        apply::<operations::Fma<u32>, I>(outer, size, inner).to_accumulator();
        Then::Store
    }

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
            let word = self.plain_word(instruction);
            let [a, b, c] = self.operands::<O>(Handler::<O, FORM>::FORM, word, instruction);
            apply::<O, I>(a, b, c).to_accumulator();
            if const { O::OP.is_heavy() } {
                I::forget_x_and_y();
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

#[inline(always)]
fn apply<O: Operation, I: Items>(a: I, b: I, c: I) -> I {
    let float = |items: I, j| f32::from_word(items.get(j));
    match const { (O::OP, Signature::of::<O>().result, I::IS_WIDE) } {
        (op @ (Op::Sqrt | Op::Rsqrt), Type::F32, false) => {
            return I::each(|j| div_sqrt::root(float(a, j), op == Op::Rsqrt).to_word());
        }
        (Op::Div, Type::F32, false) => {
            let mut is_rare = false;
            let quotients = I::each(|j| {
                let (quotient, is_right) = div_sqrt::quotient(float(a, j), float(b, j));
                is_rare |= !is_right;
                quotient.to_word()
            });
            return if is_rare { apply_in_loop::<O, I>(a, b) } else { quotients };
        }
        _ => {}
    }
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

/// Applies `O` in a loop, to two items at a time. It takes one at a time, for less code to compile,
/// if it is seldom used or if this is only the path for rare operands.
#[inline(always)]
fn apply_in_loop<O: Operation, I: Items>(a: I, b: I) -> I {
    use Op::*;
    let is_seldom_used = matches!(
        O::OP,
        Asin | Acos | Asinh | Acosh | Atanh | Sinh | Cosh | Cbrt | Hypot | Log10 | Erf
    ) || matches!(O::OP, FloorDiv | Mod)
        && const { Signature::of::<O>().result.is_float() };
    match is_seldom_used || is_unrolled::<O, I>() {
        true => apply_in_groups::<O, I, 1>(a, b),
        false => apply_in_groups::<O, I, 2>(a, b),
    }
}

/// Registers cannot be indexed, so the items rotate.
#[inline(always)]
fn apply_in_groups<O: Operation, I: Items, const N: usize>(mut a: I, mut b: I) -> I {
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
