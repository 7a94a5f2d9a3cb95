//! Shares out the units of a [`Batch`], and finds the job that each belongs to.

use core::arch::asm;
use core::mem::offset_of;

use super::ptx;
use crate::launch::{Batch, BatchEntry};

/// The frame of the job that has `unit`, and that unit's number within the job.
#[inline(always)]
pub unsafe fn find<'a, F>(batch: *const Batch, unit: u32) -> (&'a F, u32) {
    let entries = batch.add(1).cast::<BatchEntry>();
    let (mut low, mut count) = (0, (*batch).jobs);
    while count > 1 {
        let middle = low + count / 2;
        low = if (*entries.add(middle as usize)).first_unit <= unit { middle } else { low };
        count -= count / 2;
    }
    let BatchEntry { first_unit, frame } = *entries.add(low as usize);
    // An offset from the parameter, unlike an address, is known to lie in global memory.
    (&*batch.byte_sub(frame as usize).cast(), unit - first_unit)
}

fn counter(batch: *const Batch) -> u64 {
    (batch.addr() + offset_of!(Batch, next_unit)) as u64
}

/// If `is_wanted`, claims a unit, which is never 0, and returns it in lane 0. Otherwise returns
/// `other`. It is predicated, since with a branch LLVM would duplicate the whole interpreter.
pub unsafe fn take_unit(batch: *const Batch, is_wanted: bool, mut other: u32) -> u32 {
    asm!(
        "{{ .reg .pred %on; setp.ne.u32 %on, {2}, 0; @%on atom.global.add.u32 {0}, [{1}], 1; }}",
        inout(reg32) other, in(reg64) counter(batch), in(reg32) u32::from(is_wanted & (ptx::lane() == 0)),
        options(nostack),
    );
    other
}

/// Hands out no more units below `unit`.
pub unsafe fn skip_to(batch: *const Batch, unit: u32) {
    if ptx::lane() == 0 {
        asm!("red.global.max.u32 [{}], {};", in(reg64) counter(batch), in(reg32) unit, options(nostack));
    }
}
