//! The kernel that ends reductions. A group of threads takes each target: every thread folds one
//! subtree of its partials, and the group then combines those in shared memory.

use super::dispatch::Handler;
use super::memory::Stored;
use super::{batch, ptx, status};
use crate::isa::Operation;
use crate::launch::{Batch, FoldFrame};
use crate::stream::Form;

pub unsafe fn finish_targets(batch: *const Batch) {
    let (frame, block) = batch::find::<FoldFrame>(batch, ptx::block());
    let FoldFrame { ref fold, partials, array, element_bytes, combiner, group_bits, .. } = *frame;
    let combine = |a, b| combine(combiner, a, b);
    let thread = u64::from(block) * u64::from(ptx::threads()) + u64::from(ptx::thread());
    let (target, member) = (thread >> group_bits, ptx::thread() & ((1 << group_bits) - 1));
    // A stage that ended early has left some partials unwritten.
    let has_work = target < fold.targets.count && !status::has_failed(frame.status);

    let (first, position) = fold.locate(target);
    let mut total = fold.identity;
    if has_work {
        let partial = |index| ptx::constant_word(partials + 8 * index);
        total = fold.total(first, member.into(), fold.levels() - group_bits, partial, combine);
    }

    // Each thread's place is written once, at the level where it hands its total over.
    let place = |distance: u32| ptx::shared_memory() + 8 * (ptx::thread() + distance);
    for level in 0..group_bits {
        let own_level = member.trailing_zeros();
        if own_level == level {
            core::arch::asm!("st.shared.u64 [{}], {};", in(reg32) place(0), in(reg64) total, options(nostack));
        }
        ptx::wait_for_block();
        if own_level > level {
            total = combine(
                total,
                value!(reg64 u64, "ld.shared.u64 {}, [{}];", reg32 place(1 << level)),
            );
        }
    }

    if has_work && member == 0 {
        let at = array + position * element_bytes;
        match element_bytes {
            1 => u8::store(at, combine(total, u8::load_or(at, 1, 0)), 1),
            4 => u32::store(at, combine(total, u32::load_or(at, 1, 0)), 1),
            _ => u64::store(at, combine(total, u64::load_or(at, 1, 0)), 1),
        }
    }
}

#[inline(never)]
unsafe fn combine(combiner: u32, a: u64, b: u64) -> u64 {
    unsafe fn handle<O: Operation, const FORM: usize>(a: u64, b: u64) -> u64 {
        if const { Handler::<O, FORM>::is(Form::Total) } {
            O::apply_words(a, b, 0)
        } else {
            core::hint::unreachable_unchecked()
        }
    }
    dispatch!(combiner, handle(a, b) {})
}
