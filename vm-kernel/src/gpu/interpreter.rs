//! The interpreter loop.
//!
//! The 32 threads of a warp share one instruction pointer in hardware, so they are fastest when
//! they all do the same thing. Here they always do: each decodes the same instruction, and applies
//! it to its own items.
//!
//! Warps know nothing of each other. Each takes units of the batch until none is left, and so may
//! run one script after another.

use core::marker::PhantomData;
use core::mem::offset_of;

use super::control::Stopped;
use super::instruction_pointer::InstructionPointer;
use super::items::{Items, LANE_BYTES};
use super::{batch, ptx};
use crate::encoding::statement::*;
use crate::encoding::{BitField, Instruction, SLOT_BYTES, StorageClass, WordSource, cell_bytes};
use crate::grid::MAX_AXES;
use crate::launch::{Batch, Frame, WARP};

/// What one thread holds of its warp's state.
pub struct Warp<'a, I> {
    /// The frame of the job that `unit` belongs to.
    pub frame: &'a Frame,
    items: PhantomData<I>,
    pub code: InstructionPointer,
    /// The upper halves of the 64-bit operand `b`, for the current instruction and for the next.
    pub upper_half: u32,
    pub next_upper_half: u32,
    /// Bit `j` is set if item `j` is running.
    pub active: u32,
    /// The label at which each item waits, or 0. One that has trapped neither runs nor waits.
    pub waiting: [u32; 8],
    /// The addresses of this thread's part of slot 0 and of cell 0, and that of the warp's row 0.
    pub slots: u32,
    pub cells: u32,
    pub rows: u64,
    pub unit: u32,
    pub unit_items: u32,
    /// The number, in the unit, of the tile's first item.
    pub tile: u32,
    /// A copy of the frame's `prelude_mask`.
    pub prelude_mask: u32,
    /// Lane `a` holds these for axis `a`: the unit's first counter value, and how many values from
    /// there on lie inside the stage.
    pub first_counter: u64,
    pub extent: u32,
    pub ticks: u32,
}

#[inline(always)]
pub unsafe fn interpret<I: Items>(batch: *const Batch) {
    I::declare_registers();
    I::splat(0).to_accumulator();
    I::forget_x_and_y();
    let warp_number = (ptx::block() * ptx::threads() + ptx::thread()) / WARP;
    let shared = ptx::shared_memory() + ptx::thread() / WARP * (*batch).shared_slots * SLOT_BYTES;
    let [slots, cells] = [LANE_BYTES, cell_bytes(I::IS_WIDE) / WARP]
        .map(|lane_bytes| ptx::opaque(shared + ptx::lane() * lane_bytes));
    let rows = (*batch).scratch + u64::from(warp_number) * (*batch).rows * u64::from(SLOT_BYTES);

    let (mut next, mut ticks) = (ptx::shuffle(warp_number, 0), 0);
    while next < (*batch).units {
        let (frame, unit) = batch::find::<Frame>(batch, next);
        let mut warp = Warp {
            frame,
            items: PhantomData::<I>,
            code: InstructionPointer::default(),
            upper_half: 0,
            next_upper_half: 0,
            active: 0,
            waiting: [0; 8],
            slots,
            cells,
            rows,
            unit,
            unit_items: ptx::opaque(1 << frame.grid.unit_bits),
            tile: 0,
            prelude_mask: frame.interpreter.prelude_mask as u32,
            first_counter: 0,
            extent: 0,
            ticks,
        };
        // Claiming the next unit early hides the atomic's latency. That is done only in the last
        // job: another job's unit must not wait behind this one, which may never end.
        let is_last_job = frame.interpreter.end_unit as u32 == (*batch).units;
        let mut taken = batch::take_unit(batch, is_last_job, 0);
        if warp.run_unit().is_err() {
            batch::skip_to(batch, warp.frame_word(offset_of!(Frame, interpreter.end_unit)) as u32);
            taken = 0;
        }
        taken = batch::take_unit(batch, taken == 0, taken);
        // The next job may have cells where another thread's part of a slot was.
        ptx::sync_warp();
        (next, ticks) = (ptx::shuffle(taken, 0), warp.ticks);
    }
}

impl<I: Items> Warp<'_, I> {
    /// Runs a tile, from the instruction at this address.
    #[inline(always)]
    pub unsafe fn run(&mut self, start: u64) -> Result<(), Stopped> {
        self.code = InstructionPointer::at(start);
        loop {
            let instruction @ Instruction { b, .. } = self.code.take();
            self.upper_half = core::mem::take(&mut self.next_upper_half);
            // This runs while the handler's address is being looked up.
            if instruction.get(BitField::LOADS) != 0 {
                self.load(StorageClass::Slot, instruction);
            }
            dispatch_instruction!(self, instruction {
                END => return Ok(()),
                FETCH => self.fetch_b(WordSource::Argument, b),
                FETCH_CELL => self.fetch_b(WordSource::Cell, b),
                FETCH_LONG if I::IS_WIDE => self.fetch_b(WordSource::Long, b),
                BLEND => {
                    if ptx::any(self.active ^ I::ALL) {
                        I::accumulator().blend(self.active, self.b(instruction)).to_accumulator();
                    }
                    if instruction.has_flag() {
                        I::accumulator().to_slot(self.slots + b);
                    }
                }
                SPLAT => self.word(instruction).to_accumulator(),
                COUNTER => self.counter(instruction).to_accumulator(),
                FILL => I::from_row(self.row_part(b)).to_slot(self.slots + self.code.take().b),
                SPILL => I::accumulator().to_row(self.row_part(b)),
                READ_U8 => self.read::<u8, false>(instruction),
                READ_I8 => self.read::<i8, false>(instruction),
                READ_U16 => self.read::<u16, false>(instruction),
                READ_I16 => self.read::<i16, false>(instruction),
                READ_32 => self.read::<u32, false>(instruction),
                READ_64 if I::IS_WIDE => self.read::<u64, false>(instruction),
                READ_NC_32 => self.read::<u32, true>(instruction),
                READ_NC_64 if I::IS_WIDE => self.read::<u64, true>(instruction),
                READ_UNIFORM => self.read_uniform(instruction),
                WRITE_8 => self.write::<u8>(instruction),
                WRITE_16 => self.write::<u16>(instruction),
                WRITE_32 => self.write::<u32>(instruction),
                WRITE_64 if I::IS_WIDE => self.write::<u64>(instruction),
                READ_PRIVATE => self.read_private(b),
                WRITE_PRIVATE => self.write_private(instruction),
                UPDATE => self.update(instruction),
                CLEAR => self.clear(b),
                CHECK => {
                    let (indices, sizes) = (I::accumulator(), self.b(instruction));
                    self.trap(I::mask(|j| indices.get(j) >= sizes.get(j)), indices, sizes);
                }
                ASSERT => self.trap(!I::accumulator().truths(), self.b(instruction), I::splat(0)),
                BRANCH => {
                    let goes_on = self.branch(instruction);
                    self.code.jump_by_c(!goes_on);
                }
                JUMP => {
                    self.wait_at(b, self.active);
                    self.code.jump_by_c(true);
                }
                LABEL => {
                    self.wake(b);
                    self.code.jump_by_c(!ptx::any(self.active));
                }
                REPEAT => {
                    self.tick()?;
                    self.code.jump_by_c(ptx::any(self.active));
                }
                BRANCH_REPEAT => {
                    self.tick()?;
                    let goes_on = self.branch(instruction);
                    self.code.jump_by_c(goes_on);
                }
                GOTO_IF => {
                    let holds = I::accumulator().get(0) as u32 & 1 == instruction.get(BitField::FLAG);
                    self.code.jump_by_c(self.agrees(holds));
                }
                COUNT => {
                    self.tick()?;
                    self.code.jump_by_c(self.count(instruction));
                }
                CALL => {
                    self.tick()?;
                    I::splat(self.code.low_half().into()).to_accumulator();
                    self.code.jump(if ptx::any(self.active) { b } else { 0 });
                }
                RETURN => {
                    let link = ptx::shuffle(I::accumulator().get(0) as u32, 0);
                    self.code.jump(link.wrapping_sub(self.code.low_half()));
                }
                GOTO => self.code.jump(b),
                LEADER => I::splat(self.leader()).to_accumulator(),
                INVOKE => match ptx::any(self.active) {
                    true if b < MAX_AXES as u32 => self.code.jump_through(self.flat_counter(b)),
                    true => self.code.jump_through(self.leader() as u32),
                    false => self.code.jump_by_c(false),
                },
                PARTIALS => self.write_partials(b),
            });
        }
    }
}
