//! The interpreter loop.
//!
//! The 32 threads of a warp share one instruction pointer in hardware, so they are fastest when
//! they all do the same thing. Here they always do: each decodes the same instruction, and applies
//! it to its own items. When the *script* branches, no thread does. The items that take the branch
//! lose their bit in `active` and note the label that they wait at, and the warp runs on for the
//! others. Arithmetic ignores the mask; it matters only to memory, to traps, and to variables that
//! a waiting item will read again.
//!
//! Warps know nothing of each other. Each takes units of the batch until none is left, and so may
//! run one script after another.

use core::marker::PhantomData;
use core::mem::offset_of;

use super::compute::handle;
use super::cursor::Cursor;
use super::items::{Items, LANE_BYTES};
use super::memory::Stored;
use super::{batch, ptx, status};
use crate::grid::MAX_AXES;
use crate::launch::{Batch, Frame, WARP};
use crate::stream::statement::*;
use crate::stream::{Instruction, SLOT_BYTES, flag};

/// Tiles, turns and calls between looks at the status.
const POLL_INTERVAL: u32 = 128;

/// What one thread holds of its warp's state.
pub struct Warp<'a, I> {
    batch: *const Batch,
    /// That of the job which `unit` belongs to.
    pub frame: &'a Frame,
    items: PhantomData<I>,
    pub code: Cursor,
    /// Bit `j` is set if item `j` is running.
    pub active: u32,
    /// The label at which each item waits, or 0. One that has trapped neither runs nor waits.
    waiting: [u32; 8],
    /// The address of this thread's part of slot 0.
    slots: u32,
    pub unit: u32,
    /// The number, in the unit, of the tile's first item.
    pub tile: u32,
    /// Lane `a` holds these for axis `a`: the unit's first counter, and the offsets that exist.
    first_counter: u64,
    room: u32,
    ticks: u32,
}

/// The job is cancelled, or a lower item than any of ours has trapped.
struct Stopped;

#[inline(always)]
pub unsafe fn interpret<I: Items>(batch: *const Batch) {
    I::declare_accumulator();
    I::splat(0).to_accumulator();
    let slots = ptx::thread() / WARP * (*batch).shared_slots * SLOT_BYTES;
    let slots = ptx::opaque(ptx::shared_memory() + slots + ptx::lane() * LANE_BYTES);
    let (mut next, mut ticks) = (ptx::from_lane(warp_number(), 0), 0);
    while next < (*batch).units {
        let (frame, unit) = batch::find::<Frame>(batch, next);
        let mut warp = Warp {
            batch,
            frame,
            items: PhantomData::<I>,
            code: Cursor::default(),
            active: 0,
            waiting: [0; 8],
            slots,
            unit,
            tile: 0,
            first_counter: 0,
            room: 0,
            ticks,
        };
        // Asked for now, the next unit has come by the time that it is needed. But one of another
        // job must not be held up behind this one, which may never end.
        let is_last_job = frame.interpreter.end_unit as u32 == (*batch).units;
        let mut taken = batch::take_unit(batch, is_last_job, 0);
        if warp.run_unit().is_err() {
            batch::skip_to(batch, warp.frame_word(offset_of!(Frame, interpreter.end_unit)) as u32);
            taken = 0;
        }
        taken = batch::take_unit(batch, taken == 0, taken);
        (next, ticks) = (ptx::from_lane(taken, 0), warp.ticks);
    }
}

fn warp_number() -> u32 {
    (ptx::block() * ptx::threads() + ptx::thread()) / WARP
}

impl<I: Items> Warp<'_, I> {
    #[inline(always)]
    unsafe fn run_unit(&mut self) -> Result<(), Stopped> {
        let grid = &self.frame.grid;
        let axis = &grid.axes[ptx::lane() as usize % MAX_AXES];
        let origin = axis.origin(self.unit);
        (self.first_counter, self.room) =
            (axis.counter.start.wrapping_add(origin), axis.room(origin));
        self.tile = 0;
        let mut start = offset_of!(Frame, interpreter.code);
        while self.tile >> grid.unit_bits == 0 {
            self.tick()?;
            self.active = self.items_inside();
            let is_empty = !ptx::any(self.active);
            self.run(self.frame_word(if is_empty {
                offset_of!(Frame, interpreter.totals)
            } else {
                start
            }))?;

            // Tiles that lie side by side come first, as they can skip the prelude. When their
            // bits are all ones, a carry passes through them.
            let side = self.side_mask();
            (self.tile, start) = match side & !self.tile {
                0 => ((self.tile + WARP * I::COUNT) & !side, offset_of!(Frame, interpreter.code)),
                _ => (
                    self.tile + (side & side.wrapping_neg()),
                    offset_of!(Frame, interpreter.after_prelude),
                ),
            };
        }
        Ok(())
    }

    pub unsafe fn side_mask(&self) -> u32 {
        self.frame_word(offset_of!(Frame, interpreter.side_mask)) as u32
    }

    unsafe fn items_inside(&self) -> u32 {
        let grid = &self.frame.grid;
        let mut inside = (1 << I::COUNT) - 1;
        // A tile's last item lies farthest along every axis.
        let last =
            grid.axes[ptx::lane() as usize % MAX_AXES].offset(self.tile + WARP * I::COUNT - 1);
        if ptx::any(u32::from((ptx::lane() < grid.rank as u32) & (last >= self.room))) {
            for (lane, axis) in (0..).zip(grid.axes()) {
                let room = ptx::from_lane(self.room, lane);
                inside &= I::mask(|j| axis.offset(self.number(j)) < room);
            }
        }
        inside
    }

    #[inline(always)]
    unsafe fn run(&mut self, start: u64) -> Result<(), Stopped> {
        self.code = Cursor::at(start);
        let mut previous = Instruction::default();
        loop {
            // Each instruction's store comes here, so that it runs while the next is being fetched,
            // and a handler goes on to that with one branch.
            let instruction @ Instruction { b, .. } = self.code.take();
            if previous.has(flag::STORE) {
                I::accumulator().to_slot(self.slots + previous.store_offset());
            }
            previous = instruction;
            if instruction.has(flag::LOAD) {
                self.slot(instruction.load_offset()).to_accumulator();
            }
            dispatch!(instruction.handler(), handle(self, instruction) {
                END => return Ok(()),
                KEEP => {}
                BLEND => I::accumulator().blend(self.active, self.slot(b)).to_accumulator(),
                SPLAT => self.scalar_b(instruction).to_accumulator(),
                COUNTER => self.counter(b).to_accumulator(),
                FILL => I::from_row(self.row_part(b)).to_slot(self.slots + self.code.take().b),
                SPILL => I::accumulator().to_row(self.row_part(b)),
                READ_U8 => self.read::<u8>(b),
                READ_I8 => self.read::<i8>(b),
                READ_U16 => self.read::<u16>(b),
                READ_I16 => self.read::<i16>(b),
                READ_32 => self.read::<u32>(b),
                READ_64 if I::IS_WIDE => self.read::<u64>(b),
                WRITE_8 => self.write::<u8>(instruction),
                WRITE_16 => self.write::<u16>(instruction),
                WRITE_32 => self.write::<u32>(instruction),
                WRITE_64 if I::IS_WIDE => self.write::<u64>(instruction),
                READ_PRIVATE => self.read_private(b),
                WRITE_PRIVATE => self.write_private(instruction),
                CLEAR => self.clear(b),
                CHECK => {
                    let (indices, sizes) = (I::accumulator(), self.b(instruction));
                    self.trap(I::mask(|j| indices.get(j) >= sizes.get(j)), indices, sizes);
                }
                ASSERT => {
                    let values = self.b(instruction);
                    self.trap(!truths::<I>(), values, I::splat(0));
                }
                BRANCH => {
                    self.branch(instruction);
                    self.jump_by_c(!ptx::any(self.active));
                }
                JUMP => {
                    self.wait_at(b, self.active);
                    self.jump_by_c(true);
                }
                LABEL => {
                    self.wake(b);
                    self.jump_by_c(!ptx::any(self.active));
                }
                REPEAT => {
                    self.tick()?;
                    self.code.jump_if(ptx::any(self.active), b);
                }
                BRANCH_REPEAT => {
                    self.branch(instruction);
                    self.tick()?;
                    self.jump_by_c(ptx::any(self.active));
                }
                CALL => {
                    self.tick()?;
                    I::splat(self.code.low_half().into()).to_accumulator();
                    self.code.jump_if(true, b);
                }
                RETURN => {
                    let link = ptx::from_lane(I::accumulator().get(0) as u32, 0);
                    self.code.jump_if(true, link.wrapping_sub(self.code.low_half()));
                }
                GOTO => self.code.jump_if(true, b),
                LEADER => I::splat(self.leader()).to_accumulator(),
                INVOKE => {
                    let table = self.code.take().b;
                    if ptx::any(self.active) {
                        let index = if b < MAX_AXES as u32 { self.flat_counter(b) } else { self.leader() as u32 };
                        self.code.jump_through(table, index);
                    }
                }
                PARTIALS => self.write_partials(b),
            });
        }
    }

    unsafe fn jump_by_c(&mut self, condition: bool) {
        let distance = self.code.take().b;
        self.code.jump_if(condition, distance);
    }

    unsafe fn branch(&mut self, instruction: Instruction) {
        let flip = if instruction.has(flag::WHEN_TRUE) { 0 } else { !0 };
        self.wait_at(instruction.b, self.active & (truths::<I>() ^ flip));
    }

    fn wait_at(&mut self, label: u32, items: u32) {
        I::for_each(|j| {
            let waiting = &mut self.waiting[j as usize];
            *waiting = if items & 1 << j != 0 { label } else { *waiting };
        });
        self.active &= !items;
    }

    fn wake(&mut self, label: u32) {
        self.active |= I::mask(|j| self.waiting[j as usize] == label);
        I::for_each(|j| {
            let waiting = &mut self.waiting[j as usize];
            *waiting = if *waiting == label { 0 } else { *waiting };
        });
    }

    /// Stops the active items among `failing`.
    unsafe fn trap(&mut self, failing: u32, values: I, sizes: I) {
        let (failing, site) = (failing & self.active, self.code.take().b);
        if !ptx::any(failing) {
            return;
        }
        self.active &= !failing;
        if failing != 0 {
            let lowest = failing.trailing_zeros();
            let (value, size) = (values.pick(lowest), sizes.pick(lowest));
            status::report_trap(
                self.frame,
                self.unit,
                self.number(lowest),
                site,
                value,
                size as u32,
            );
        }
        ptx::reconverge();
    }

    unsafe fn tick(&mut self) -> Result<(), Stopped> {
        self.ticks = self.ticks.wrapping_add(1);
        let is_due = self.ticks.is_multiple_of(POLL_INTERVAL);
        if is_due && ptx::any(status::should_stop(self.frame, self.unit)) {
            Err(Stopped)
        } else {
            Ok(())
        }
    }

    unsafe fn counter(&mut self, axis: u32) -> I {
        let high_bits = self.code.take().b;
        let first =
            ptx::by_halves(self.first_counter, I::IS_WIDE, |half| ptx::from_lane(half, axis));
        let offset = |j| self.frame.grid.axes[axis as usize % MAX_AXES].offset(self.number(j));
        let bits = u64::from(high_bits) << 32 | u64::from(u32::MAX);
        I::each(|j| first.wrapping_add(offset(j).into()) & bits)
    }

    /// The counter of an axis that the tile does not reach along.
    unsafe fn flat_counter(&self, axis: u32) -> u32 {
        let first = ptx::from_lane(self.first_counter as u32, axis);
        first.wrapping_add(self.frame.grid.axes[axis as usize % MAX_AXES].offset(self.tile))
    }

    /// The accumulator of one of the active items.
    unsafe fn leader(&self) -> u64 {
        let lane = ptx::ballot(self.active).trailing_zeros();
        let own = I::accumulator().pick(self.active.trailing_zeros());
        ptx::by_halves(own, I::IS_WIDE, |half| ptx::from_lane(half, lane))
    }

    /// The number, in the unit, of this thread's item `j`.
    pub fn number(&self, j: u32) -> u32 {
        ptx::opaque(self.tile + ptx::lane()) + WARP * j
    }

    pub unsafe fn slot(&self, offset: u32) -> I {
        I::from_slot(self.slots + offset)
    }

    pub unsafe fn argument(&self, number: u32) -> u64 {
        u64::argument_or(self.frame_address(0), number, 1, 0)
    }

    /// Loads a word of the frame here and now. LLVM would hoist a plain read out of the loop, and
    /// spend a register on it for good.
    pub unsafe fn frame_word(&self, offset: usize) -> u64 {
        ptx::constant_word(self.frame_address(offset))
    }

    fn frame_address(&self, offset: usize) -> u64 {
        (core::ptr::from_ref(self.frame).addr() + offset) as u64
    }

    unsafe fn scalar(&self, operand: u32, upper_half: u32, is_argument: u32) -> I {
        let constant = u64::from(upper_half) << 32 | u64::from(operand);
        I::splat(I::Word::argument_or(self.frame_address(0), operand, is_argument, constant))
    }

    pub unsafe fn scalar_b(&mut self, instruction: Instruction) -> I {
        let is_wide = I::IS_WIDE && instruction.has(flag::B_WIDE);
        let upper_half = if is_wide { self.code.take().b } else { 0 };
        self.scalar(instruction.b, upper_half, instruction.head & flag::B_ARGUMENT)
    }

    pub unsafe fn b(&mut self, instruction: Instruction) -> I {
        if instruction.has(flag::B_SLOT) {
            self.slot(instruction.b)
        } else {
            self.scalar_b(instruction)
        }
    }

    pub unsafe fn c(&mut self, instruction: Instruction) -> I {
        let c = self.code.take().b;
        if instruction.has(flag::C_SLOT) {
            self.slot(c)
        } else {
            self.scalar(c, 0, instruction.head & flag::C_ARGUMENT)
        }
    }

    /// The address of one of this warp's rows.
    pub unsafe fn row(&self, row: u32) -> u64 {
        let word = |offset| ptx::constant_word((self.batch.addr() + offset) as u64);
        let rows = word(offset_of!(Batch, rows)) as u32;
        let rows_before = u64::from(warp_number()) * u64::from(rows) + u64::from(row);
        word(offset_of!(Batch, scratch)) + rows_before * u64::from(SLOT_BYTES)
    }

    /// The address of this thread's part of a row that holds a slot.
    unsafe fn row_part(&self, row: u32) -> u64 {
        self.row(row) + u64::from(ptx::lane() * LANE_BYTES)
    }
}

/// The mask of items whose accumulator is true. An item that is not active may hold anything.
unsafe fn truths<I: Items>() -> u32 {
    let conditions = I::accumulator();
    I::mask(|j| conditions.get(j) & 1 != 0)
}
