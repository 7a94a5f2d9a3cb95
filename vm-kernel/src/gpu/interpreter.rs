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
use super::items::{Items, LANE_BYTES, X, Y};
use super::{batch, ptx};
use crate::encoding::statement::*;
use crate::encoding::{BitField, Instruction, SLOT_BYTES, StorageClass, WordSource};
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
    /// The cell whose number is this thread's lane.
    pub cell: u64,
    /// The address of this thread's part of slot 0, and that of the warp's row 0.
    pub slots: u32,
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
    /// The high bits count towards the next poll. Bit `j` is set if a test has marked item `j` since
    /// the last branch. They share a word because registers are scarce.
    pub ticks_and_marks: u32,
}

/// What follows a handler. Handlers share these endings, which keeps the kernel quick to compile.
#[derive(Clone, Copy)]
pub enum Then {
    Next,
    /// Store the accumulator, if the instruction says so.
    Store,
    /// Branch, if the instruction says so.
    Branch,
    /// Count an iteration or a call towards the next poll.
    Tick,
}

#[inline(always)]
pub unsafe fn interpret<I: Items>(batch: *const Batch) {
    I::declare_registers();
    InstructionPointer::declare_registers();
    I::splat(0).to_accumulator();
    I::forget_x_and_y();
    let warp_number = (ptx::block() * ptx::threads() + ptx::thread()) / WARP;
    let shared = ptx::shared_memory() + ptx::thread() / WARP * (*batch).shared_slots * SLOT_BYTES;
    let slots = ptx::opaque(shared + ptx::lane() * LANE_BYTES);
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
            cell: 0,
            slots,
            rows,
            unit,
            unit_items: ptx::opaque(1 << frame.grid.unit_bits),
            tile: 0,
            prelude_mask: frame.interpreter.prelude_mask as u32,
            first_counter: 0,
            extent: 0,
            ticks_and_marks: ticks,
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
        (next, ticks) = (ptx::shuffle(taken, 0), warp.ticks_and_marks);
    }
}

impl<I: Items> Warp<'_, I> {
    /// Runs a tile, from the instruction at this address.
    #[inline(always)]
    pub unsafe fn run(&mut self, start: u64) -> Result<(), Stopped> {
        self.code = InstructionPointer::at(start);
        'next: loop {
            let instruction @ Instruction { b, .. } = self.code.begin();
            self.upper_half = core::mem::take(&mut self.next_upper_half);
            // This runs while the handler's address is being looked up.
            if instruction.get(BitField::LOADS) != 0 {
                self.slot(instruction.get(BitField::LOAD) * SLOT_BYTES).to_accumulator();
            }
            // Leaving one of these blocks leads to the ending that it is named after.
            'tick: {
                'branch: {
                    // Does a handler's work, and goes to its ending. LLVM would not turn one test
                    // after the `match` into a jump from each arm.
                    macro_rules! then {
                        ($then:ident: $($work:expr);+) => {{
                            $($work;)+
                            then!(Then::$then)
                        }};
                        ($then:expr) => {
                            match $then {
                                Then::Next => {
 self.code.advance(); continue 'next },
                                Then::Store => {}
                                Then::Branch => break 'branch,
                                Then::Tick => break 'tick,
                            }
                        };
                    }
                    dispatch_instruction!(then, self, instruction {
                        // An arm with no code of its own would leave its moves to every dispatch.
                        END => {
                            ptx::opaque(0);
                            return Ok(());
                        }
                        FETCH => then!(Next: self.fetch_b(WordSource::Argument, b)),
                        FETCH_CELL => then!(Next: self.fetch_b(WordSource::Cell, b)),
                        FETCH_LONG if I::IS_WIDE => then!(Next: self.fetch_b(WordSource::Long, b)),
                        KEEP => then!(Store: ptx::opaque(0)),
                        BLEND => then!(Next: self.blend(self.slot(b)).to_slot(self.slots + b)),
                        BLEND_X => then!(Next: self.blend(I::register::<X>()).to_register::<X>()),
                        BLEND_Y => then!(Next: self.blend(I::register::<Y>()).to_register::<Y>()),
                        INCREMENT => then!(Store: self.increment(instruction)),
                        INDEX => then!(self.index::<false>(instruction, Self::slot)),
                        INDEX_X => then!(self.index::<false>(instruction, |_, _| I::register::<X>())),
                        INDEX_Y => then!(self.index::<false>(instruction, |_, _| I::register::<Y>())),
                        INDEX_INNER => then!(self.index::<true>(instruction, Self::slot)),
                        INDEX_INNER_X => then!(self.index::<true>(instruction, |_, _| I::register::<X>())),
                        INDEX_INNER_Y => then!(self.index::<true>(instruction, |_, _| I::register::<Y>())),
                        SPLAT => then!(Store: self.word(instruction).to_accumulator()),
                        COUNTER => then!(Store: self.counter(instruction).to_accumulator()),
                        FILL => then!(Next: I::from_row(self.row_part(b)).to_slot(self.slots + self.code.take().b)),
                        SPILL => then!(Next: I::accumulator().to_row(self.row_part(b))),
                        READ_U8 => then!(Store: self.read::<u8, false>(instruction)),
                        READ_I8 => then!(Store: self.read::<i8, false>(instruction)),
                        READ_U16 => then!(Store: self.read::<u16, false>(instruction)),
                        READ_I16 => then!(Store: self.read::<i16, false>(instruction)),
                        READ_32 => then!(Store: self.read::<u32, false>(instruction)),
                        READ_64 if I::IS_WIDE => then!(Store: self.read::<u64, false>(instruction)),
                        READ_NC_32 => then!(Store: self.read::<u32, true>(instruction)),
                        READ_NC_64 if I::IS_WIDE => then!(Store: self.read::<u64, true>(instruction)),
                        READ_UNIFORM => then!(Store: self.read_uniform(instruction)),
                        WRITE_8 => then!(Next: self.write::<u8>(instruction)),
                        WRITE_16 => then!(Next: self.write::<u16>(instruction)),
                        WRITE_32 => then!(Next: self.write::<u32>(instruction)),
                        WRITE_64 if I::IS_WIDE => then!(Next: self.write::<u64>(instruction)),
                        READ_PRIVATE => then!(Store: self.read_private(b)),
                        WRITE_PRIVATE => then!(Next: self.write_private(instruction)),
                        UPDATE => then!(Store: self.update(instruction)),
                        LOCATE if I::IS_WIDE => then!(Store: self.locate(instruction)),
                        EXCHANGE if I::IS_WIDE => then!(Store: self.exchange(instruction)),
                        CLEAR => then!(Next: self.clear(b)),
                        CHECK => {
                            let (indices, sizes) = (I::accumulator(), self.b(instruction));
                            then!(Next: self.trap(I::mask(|j| indices.get(j) >= sizes.get(j)), indices, sizes))
                        }
                        ASSERT => {
                            then!(Next: self.trap(!I::accumulator().truths(), self.b(instruction), I::splat(0)))
                        }
                        TEST => then!(self.mark(instruction, I::accumulator().truths())),
                        BRANCH => then!(Branch: ptx::opaque(0)),
                        LABEL => then!(Next: self.wake(self.code.next().head); self.code.jump_by_c(!ptx::any(self.active))),
                        COUNT => then!(Tick: self.count(instruction)),
                        CALL => then!(Tick:
                            I::splat(self.code.position.into()).to_accumulator();
                            self.code.jump(if ptx::any(self.active) { b } else { 0 })
                        ),
                        RETURN => {
                            let link = ptx::shuffle(I::accumulator().get(0) as u32, 0);
                            then!(Next: self.code.jump(link.wrapping_sub(self.code.position)))
                        }
                        GOTO => then!(Next: self.code.jump(b)),
                        LEADER => then!(Store: I::splat(self.leader()).to_accumulator()),
                        INVOKE => then!(Next: match ptx::any(self.active) {
                            true if b < MAX_AXES as u32 => self.code.jump_through(self.flat_counter(b)),
                            true => self.code.jump_through(self.leader() as u32),
                            false => self.code.jump_by_c(false),
                        }),
                        PARTIALS => then!(Next: self.write_partials(b)),
                    });
                    self.store_result(instruction);
                    self.code.advance();
                    continue 'next;
                }
                if instruction.get(BitField::BRANCHES) == 0 || !self.branch(instruction) {
                    self.code.advance();
                    continue 'next;
                }
            }
            self.tick()?;
            self.code.advance();
        }
    }
}
