//! Writes the score of one slice into a packet, with its launches, and reads it when it is back.

use std::time::Duration;

use gpuvm_asm::plan::Plan;
use gpuvm_asm::program::ArrayId;
use gpuvm_kernel::launch::{Failure, FoldFrame, Status, WARP};
use gpuvm_kernel::score::{
    At, COPIED_BYTES, Cue, MAX_SHARED_BYTES, NONE, Need, OPENING, Pass, Score,
};

use super::cue::{Seat, Venue};
use super::route::{Role, launched_folds};
use super::sheet::Sheet;
use super::{CONDUCTOR_THREADS, Ending, Failed, Graph, Slice, address_slot};
use crate::Result;
use crate::gpu::Gpu;
use crate::gpu::driver::{Address, Launch, Shape};
use crate::gpu::packet::{Packet, Section, Sizes};
use crate::job::Outcome;
use crate::stats::TierStats;

pub struct Composer<'a> {
    graph: &'a Graph,
    plan: &'a Plan,
    slice: Slice<'a>,
    sheet: Sheet,
    score: Score,
    /// For each stage.
    seats: Vec<Seat<'a>>,
    /// A status and some working memory for each of the stages that may run side by side.
    lanes: Vec<(At<Status>, usize)>,
    pub sizes: Sizes,
    /// Once it has been put in a packet: where it is, and where each rider's array is on the host.
    address: Address,
    homes: Vec<u64>,
}

impl<'a> Composer<'a> {
    /// Lays the score out.
    pub fn new(graph: &'a Graph, slice: Slice<'a>, rooms: &[Need]) -> Self {
        let (plan, mut sheet) = (slice.job.plan, Sheet::default());
        sheet.reserve::<Score>(1);
        let mut score = Score {
            words: sheet.reserve(slice.words.len()),
            code: sheet.push(&graph.top.code),
            cues: sheet.reserve(rooms.len()),
            conditions: sheet.reserve(graph.route.condition_count),
            holding: 0,
            changing_bytes: 0,
            arrays: plan.arrays.len() as u32,
            next: slice.next,
            due: OPENING,
            failed: NONE,
            groups_left: slice.most_groups.max(1),
            slice: slice.length.as_nanos().try_into().unwrap_or(u64::MAX),
            began: 0,
            armed_at: 0,
        };
        let seat = |(stage, &room)| Seat::new(&mut sheet, graph, &slice, stage, room);
        let seats: Vec<Seat> = rooms.iter().enumerate().map(seat).collect();
        score.changing_bytes = sheet.end_part();

        let widest = graph.groups.iter().map(|group| group.len()).max().unwrap_or(0);
        let mut lanes: Vec<_> = (0..widest).map(|_| (sheet.reserve_apart(0), 0)).collect();
        let mut sizes = Sizes::default();
        for seat in &seats {
            let (_, working_bytes) = &mut lanes[seat.lane];
            *working_bytes = seat.working_bytes().max(*working_bytes);
            sizes.add(Section::Up, seat.riding().len());
        }
        lanes.iter().for_each(|&(_, bytes)| sizes.add(Section::Working, bytes));
        slice.riders.iter().for_each(|rider| sizes.add(rider.section(), rider.bytes));
        sheet.end_part();
        sizes.add(Section::UpAndBack, sheet.bytes.len());
        let (address, homes) = Default::default();
        Self { graph, plan, slice, sheet, score, seats, lanes, sizes, address, homes }
    }

    /// `conditions_for` is given the graph's launches, and gives the handles of its conditions.
    pub fn fill(
        &mut self,
        packet: &mut Packet,
        gpu: &'a Gpu,
        conditions_for: impl FnOnce(&[Launch]) -> Result<Vec<u64>>,
    ) -> Result<()> {
        let mut piece = packet.after(Sizes::default());
        for rider in self.slice.riders {
            let address = &mut self.slice.words[address_slot(rider.array) as usize];
            self.homes.push(*address);
            // SAFETY: the slice holds the array there, and nothing writes it meanwhile.
            *address = unsafe { piece.board(rider, *address) };
        }
        self.address = piece.next(Section::UpAndBack);
        assert!(self.address.is_multiple_of(Pass::ALIGNMENT), "a packet aligns all that it holds");

        let status = self.slice.job.status(piece.stop_signal);
        let lanes = self.lanes.iter().map(|&(at, bytes)| {
            self.sheet.set(at, status);
            (at, piece.reserve(Section::Working, bytes))
        });
        let lanes: Vec<_> = lanes.collect();
        for (stage, seat) in self.seats.iter().enumerate() {
            let (status, working) = lanes[seat.lane];
            let riding = piece.put(Section::Up, seat.riding());
            let venue = Venue { score: self.address, status, working, riding };
            let cue = seat.write(&mut self.sheet, self.graph, &self.slice, venue);
            self.sheet.set(self.score.cues.at(stage as u32), cue);
        }

        let launches = self.graph.route.roles.iter().map(|&role| self.launch(gpu, role));
        let conditions = conditions_for(&launches.collect::<Result<Vec<_>>>()?)?;
        self.sheet.set_all(self.score.conditions.first, &conditions);
        self.sheet.set_all(self.score.words.first, &self.slice.words);
        self.sheet.set(At::new(0), self.score);
        piece.put(Section::UpAndBack, &self.sheet.bytes);
        Ok(())
    }

    fn launch(&self, gpu: &'a Gpu, role: Role) -> Result<Launch<'a>> {
        let (group, stages) = match role {
            Role::Stage(stage) => return Ok(self.seats[stage].launch(self.address)),
            Role::Fold { stage, reduction } => {
                return self.seats[stage].fold_launch(gpu, self.address, reduction);
            }
            Role::Opening => (OPENING, 0..0),
            Role::Pass(first) => (first as u32, self.graph.groups[first].clone()),
        };
        let bytes = self.sheet.bytes.len() as u32;
        let fetched = if bytes <= MAX_SHARED_BYTES { bytes } else { 0 };
        let threads = stages.map(|stage| self.seats[stage].own_fold_threads());
        let threads = threads.fold(fetched / COPIED_BYTES, u32::max).next_power_of_two();
        let shape = Shape {
            blocks: 1,
            threads: threads.clamp(WARP, CONDUCTOR_THREADS),
            shared_bytes: FoldFrame::SHARED_BYTES + fetched,
        };
        Ok(Launch { kernel: gpu.conductor()?, shape, parameter: Pass::new(self.address, group).0 })
    }

    /// Copies the written riders out of a packet that has come back, and says how the slice ended
    /// and what each stage needed.
    pub fn read(mut self, packet: &Packet, has_instantiated: bool) -> (Ending, Vec<Need>) {
        let before = &self.slice.words;
        for (rider, &home) in self.slice.riders.iter().zip(&self.homes) {
            // SAFETY: the slice holds the array there, and nothing else uses it meanwhile.
            unsafe { packet.alight(rider, before[address_slot(rider.array) as usize], home) };
        }
        let sheet = &mut self.sheet;
        let back = packet.read(self.address, sheet.bytes.len());
        sheet.bytes.copy_from_slice(back);
        let score: Score = sheet.get(At::new(0));
        let (words, cues): (Vec<u64>, Vec<Cue>) =
            (sheet.all(score.words).collect(), sheet.all(score.cues).collect());

        // Arrays with no elements may share an address, and need not move.
        let swapped = self.graph.top.swapped.iter().copied();
        let swapped = swapped.filter(|id| !self.slice.shapes[id.0 as usize].contains(&0));
        let address = |words: &[u64], id: ArrayId| words[address_slot(id) as usize];
        let moves = swapped.clone().filter_map(|id| {
            let origin =
                swapped.clone().find(|&old| address(before, old) == address(&words, id))?;
            (origin != id).then_some((id.0 as usize, origin.0 as usize))
        });
        let runs = |(stage, cue): (usize, &Cue)| TierStats {
            tier: self.slice.codes[stage].tier(),
            runs: cue.runs,
            launches: cue.runs * (1 + launched_folds(self.plan, stage) as u64),
            total: Duration::from_nanos(cue.nanoseconds),
            best: Duration::from_nanos(cue.least_nanoseconds),
        };
        let ending = Ending {
            next: score.next,
            moves: moves.collect(),
            words,
            stages: cues.iter().enumerate().map(runs).collect(),
            failure: cues.get(score.failed as usize).map(|cue| failure_of(sheet, cue)),
            has_instantiated,
        };
        (ending, cues.iter().map(|cue| cue.need).collect())
    }
}

fn failure_of(sheet: &Sheet, cue: &Cue) -> Failed {
    let status = sheet.get(cue.status);
    let trap = Failure::from_words(status.failure).filter(|_| status.cancelled == 0);
    let frame = sheet.get(cue.frame);
    let intervals = frame.grid.axes().iter().zip(sheet.all(cue.ranges)).map(|(axis, range)| {
        let start = axis.counter.start;
        let start = if range.is_signed() { i128::from(start as i64) } else { start.into() };
        start..start + i128::from(axis.counter.count)
    });
    Failed {
        outcome: trap.map_or(Outcome::Stopped, Outcome::Trapped),
        intervals: intervals.collect(),
    }
}
