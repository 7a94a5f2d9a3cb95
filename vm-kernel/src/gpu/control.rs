//! Control flow by execution masks.
//!
//! When the script branches, no thread does. The items that take the branch lose their bit in
//! `active` and note the label that they wait at, and the warp runs on for the others. Arithmetic
//! ignores the mask; it matters only to memory, to traps, and to variables that a waiting item will
//! read again.

use core::mem::MaybeUninit;

use super::interpreter::{Then, Warp};
use super::items::{Items, X, Y};
use super::{ptx, status};
use crate::encoding::{BitField, Instruction, StorageClass};

/// Tiles, iterations and calls between polls of the status.
const POLL_INTERVAL: u32 = 128;

/// The job is cancelled, or a lower item than any of ours has trapped.
pub struct Stopped;

impl<I: Items> Warp<'_, I> {
    /// Marks the items whose bit of `truths` equals the instruction's flag.
    pub fn mark(&mut self, instruction: Instruction, truths: u32) -> Then {
        self.ticks_and_marks |= truths ^ if instruction.has_flag() { 0 } else { I::ALL };
        Then::Branch
    }

    /// See [`BRANCH`](crate::encoding::statement::BRANCH). Returns whether it is a loop's back edge.
    pub unsafe fn branch(&mut self, instruction: Instruction) -> bool {
        let (marked, Instruction { head: label, b: distance }) =
            (self.ticks_and_marks, self.code.next());
        self.ticks_and_marks &= !I::ALL;
        let leaving =
            self.active & if instruction.get(BitField::INVERTS) == 0 { marked } else { !marked };
        let (any_stay, is_backward) = (ptx::any(self.active ^ leaving), distance.cast_signed() < 0);
        self.code.jump_by_c(any_stay == is_backward);
        if ptx::any(leaving) && label != 0 {
            self.wait_at(label, leaving);
        }
        is_backward
    }

    /// Gives, and leaves in the accumulator, its values for the active items and `old` for the rest.
    pub unsafe fn blend(&self, old: I) -> I {
        let blended = I::accumulator().blend(self.active, old);
        blended.to_accumulator();
        blended
    }

    fn wait_at(&mut self, label: u32, items: u32) {
        I::for_each(|j| {
            let waiting = &mut self.waiting[j as usize];
            *waiting = if items & 1 << j != 0 { label } else { *waiting };
        });
        self.active &= !items;
    }

    pub fn wake(&mut self, label: u32) {
        self.active |= I::mask(|j| self.waiting[j as usize] == label);
        I::for_each(|j| {
            let waiting = &mut self.waiting[j as usize];
            *waiting = if *waiting == label { 0 } else { *waiting };
        });
    }

    /// See [`COUNT`](crate::encoding::statement::COUNT).
    pub unsafe fn count(&mut self, instruction: Instruction) {
        let (counter, end) = (self.uniform(instruction) as u32, self.b(instruction).get(0) as u32);
        let next = counter.wrapping_add(1);
        I::splat(next.into()).to_accumulator();
        if instruction.get(BitField::LOADS_CELL) != 0 {
            self.store(StorageClass::Cell, instruction);
        }
        // With no active item the counter may differ between threads, so they vote.
        let goes_on = if instruction.has_flag() { counter } else { next } != end;
        self.code.jump_by_c(ptx::any(if goes_on { self.active } else { 0 }));
    }

    /// The accumulator of one of the active items.
    pub unsafe fn leader(&self) -> u64 {
        let lane = ptx::ballot(self.active).trailing_zeros();
        let own = I::accumulator().pick(self.active.trailing_zeros());
        ptx::by_halves(own, I::IS_WIDE, |half| ptx::shuffle(half, lane))
    }

    /// Reports a trap for the active items among `failing`, and deactivates them.
    pub unsafe fn trap(&mut self, failing: u32, values: I, sizes: I) {
        let (failing, site) = (failing & self.active, self.code.take().b);
        if !ptx::any(failing) {
            return;
        }
        self.active &= !failing;
        let lowest = failing.trailing_zeros();
        let (value, size) = (values.pick(lowest), sizes.pick(lowest) as u32);
        self.with_rare_calls(|| {
            if failing != 0 {
                status::report_trap(self.frame, self.unit, self.number(lowest), site, value, size);
            }
        });
    }

    pub unsafe fn tick(&mut self) -> Result<(), Stopped> {
        self.ticks_and_marks = self.ticks_and_marks.wrapping_add(1 << (32 - POLL_INTERVAL.ilog2()));
        if self.ticks_and_marks == 0 {
            let (should_stop, still_wanted) = self.with_rare_calls(|| {
                let (frame, unit) = (self.frame, self.unit);
                let below = status::below_any_trap(frame, unit, self.number(0), I::COUNT);
                (status::should_stop(frame, unit), below)
            });
            if ptx::any(should_stop) {
                return Err(Stopped);
            }
            // An item that never ends must not hide the trap of a lower one.
            self.active &= still_wanted;
        }
        Ok(())
    }

    /// Runs `calls` with `X` and `Y` saved in local memory; see [`Items::forget_x_and_y`].
    #[inline(always)]
    unsafe fn with_rare_calls<T>(&self, calls: impl FnOnce() -> T) -> T {
        // An opaque index stops LLVM and `ptxas` from promoting `saved` back to registers.
        let zero = || (ptx::opaque(self.active) >> 31) as usize;
        let mut saved = [MaybeUninit::uninit(); 2];
        saved[zero()].write([I::register::<X>(), I::register::<Y>()]);
        let result = calls();
        ptx::sync_warp();
        let [x, y] = saved[zero()].assume_init();
        x.to_register::<X>();
        y.to_register::<Y>();
        result
    }
}
