//! One trip to the card, for any number of jobs: a copy up, the launches, a copy back, and one
//! wait.
//!
//! The interpreted jobs share a launch, narrow and wide apart. Each compiled job has its own, and
//! then the reductions of all share the launches of `fold`.

use std::time::{Duration, Instant};

use gpuvm_kernel::Record as _;
use gpuvm_kernel::launch::{Batch, Entry, FoldFrame};
use rustc_hash::FxHashMap;

use super::driver::{Address, Launch, Shape};
use super::interp::Team;
use super::launch::{Code, Report};
use super::packet::{Packet, Piece, Section, Sizes};
use super::part::{Part, Placed, PlacedFold};
use super::{Airborne, Gpu};
use crate::job::Outcome;
use crate::{Result, parallel};

/// Page-locked memory is slow to get and scarce, so jobs beyond this wait for the next flight.
const PACKET_BYTES: usize = 128 << 20;
/// Enough to keep every core busy for far longer than it takes to hand the work out.
const INSTALMENT_BYTES: usize = 20 << 20;
/// Leaves the counter room for the warps that find nothing left to take.
const MOST_UNITS: u32 = 1 << 31;

pub struct Flight<'a> {
    gpu: &'static Gpu,
    /// For the narrow interpreter and the wide one, as in the next two.
    teams: &'a [Option<Team>; 2],
    jobs: [u32; 2],
    units: [u32; 2],
    seats: Vec<Seat<'a>>,
    sizes: Sizes,
    /// Where each input lies in the packet, by its address and size on the host.
    inputs: FxHashMap<(u64, usize), u64>,
}

struct Seat<'a> {
    part: &'a Part<'a>,
    /// With the inputs that it is the first to need.
    sizes: Sizes,
    first_unit: u32,
}

impl<'a> Flight<'a> {
    /// Takes as many of the first `waiting` as there is room for.
    pub fn board(
        gpu: &'static Gpu,
        teams: &'a [Option<Team>; 2],
        waiting: &mut &'a [Part<'a>],
    ) -> Self {
        let (seats, sizes, inputs) = Default::default();
        let mut flight = Self { gpu, teams, jobs: [0; 2], units: [0; 2], seats, sizes, inputs };
        flight.seats.reserve(waiting.len());
        flight.inputs.reserve(waiting.iter().map(|part| part.inputs.len()).sum());
        *waiting = &waiting[waiting.iter().take_while(|part| flight.admit(part)).count()..];
        flight
    }

    /// Takes a job on, if there is room. There always is for the first.
    fn admit(&mut self, part: &'a Part<'a>) -> bool {
        let bytes = part.sizes.total() + part.inputs.iter().map(|(_, bytes)| bytes).sum::<usize>();
        let is_full = self.sizes.total() + bytes > PACKET_BYTES
            || self.units.iter().any(|units| units + part.grid.units > MOST_UNITS);
        if is_full && !self.seats.is_empty() {
            return false;
        }
        let mut seat = Seat { part, sizes: Sizes::default(), first_unit: 0 };
        for &(host, bytes) in &part.inputs {
            self.inputs.entry((host, bytes)).or_insert_with(|| {
                let offset = self.sizes.of(Section::Up) + seat.sizes.of(Section::Up);
                seat.sizes.add(Section::Up, bytes);
                offset as u64
            });
        }
        seat.sizes += part.sizes;
        self.sizes += seat.sizes;
        if let Some(team) = part.team {
            seat.first_unit = self.units[team];
            self.units[team] += part.grid.units;
            self.jobs[team] += 1;
        }
        self.seats.push(seat);
        true
    }

    /// Runs the jobs, and adds them to `report`.
    pub fn run(mut self, report: &mut Report) -> Result<()> {
        let mut packet = self.packet().inspect_err(|_| report.lacked_memory = true)?;
        let (placed, launches) = self.load(&mut packet)?;

        let start = Instant::now();
        // SAFETY: this thread waits below, or else drops the packet.
        unsafe { self.queue(&mut packet, &launches)? };
        let has_ended = packet.land(self.seats[0].part.job.watch.until(self.deadline()))?;
        report.time += start.elapsed();
        report.launches += launches.len() as u64;

        let all = self.seats.iter().zip(&placed);
        report.jobs.extend(parallel::map(all, parallel::LIGHT, |(seat, placed)| {
            let outcome =
                if has_ended { seat.part.read(&packet, placed) } else { Outcome::Stopped };
            (outcome, placed.launches())
        }));
        // A status that has not come back holds no trap, and its times matter only with a limit.
        if has_ended && self.teams().all(|(at, team)| team.has_a_warp_for_each(self.units[at])) {
            packet.note_unspoilt();
        }
        packet.recycle()
    }

    /// Queues its only job, unless there is no room for the packet.
    pub fn take_off(mut self) -> Result<Option<Airborne>> {
        let Ok(mut packet) = self.packet() else { return Ok(None) };
        let (mut placed, launches) = self.load(&mut packet)?;
        // SAFETY: the packet is next used when it has landed, and its holder keeps the rest.
        unsafe { self.queue(&mut packet, &launches)? };
        let has_answer = self.seats[0].part.has_answer;
        Ok(Some(Airborne { packet, placed: placed.remove(0), has_answer }))
    }

    fn packet(&mut self) -> Result<Packet> {
        let scratch_bytes = self.teams().map(|(at, team)| team.scratch_bytes(self.units[at])).max();
        self.sizes.add(Section::Working, scratch_bytes.unwrap_or(0));
        self.make_room_for_batches();
        Packet::new(self.gpu, self.sizes)
    }

    fn load(&mut self, packet: &mut Packet) -> Result<(Vec<Placed>, Vec<Launch<'a>>)> {
        let (placed, mut rest) = self.fill(packet)?;
        let mut launches = self.stage_launches(&placed, &mut rest);
        launches.extend(self.fold_launches(&placed, &mut rest)?);
        Ok((placed, launches))
    }

    /// Writes the parts, and gives what is left of the packet. A large one goes up in instalments,
    /// each while the next is written.
    fn fill<'p>(&mut self, packet: &'p mut Packet) -> Result<(Vec<Placed>, Piece<'p>)> {
        let start = packet.after(Sizes::default()).next(Section::Up);
        self.inputs.values_mut().for_each(|offset| *offset += start);
        let (mut placed, mut written) = (Vec::with_capacity(self.seats.len()), Sizes::default());
        loop {
            let (mut rest, mut pieces) = (packet.after(written), Vec::new());
            let end = written.of(Section::Up) + INSTALMENT_BYTES;
            for seat in &self.seats[placed.len()..] {
                if written.of(Section::Up) >= end {
                    break;
                }
                written += seat.sizes;
                pieces.push((seat, rest.split_off(seat.sizes)));
            }
            placed.extend(parallel::map(pieces, parallel::LIGHT, |(seat, piece)| {
                seat.part.write(piece, &self.inputs, seat.first_unit)
            }));
            if placed.len() == self.seats.len() {
                return Ok((placed, packet.after(written)));
            }
            // SAFETY: only what lies after it is written from now on, and the flight ends with a
            // wait, or else drops the packet.
            unsafe { packet.send_first(written.of(Section::Up))? };
        }
    }

    fn teams(&self) -> impl Iterator<Item = (usize, &'a Team)> {
        (0..2).filter(|&at| self.jobs[at] > 0).filter_map(|at| Some((at, self.teams[at].as_ref()?)))
    }

    /// A job is in one batch of the interpreter at most, and in as many waves as it has folds.
    fn make_room_for_batches(&mut self) {
        let folds = self.seats.iter().map(|seat| seat.part.fold_count());
        let (waves, folds) = (folds.clone().max().unwrap_or(0), folds.sum::<usize>());
        for _ in 0..self.teams.len() + waves {
            // Twice, for the gap after its last entry.
            (0..2).for_each(|_| self.sizes.add(Section::Up, size_of::<Batch>()));
        }
        self.sizes.add(Section::Up, size_of::<Entry>() * (self.seats.len() + folds));
    }

    fn stage_launches(&self, placed: &[Placed], rest: &mut Piece) -> Vec<Launch<'a>> {
        let (mut launches, mut members) = (Vec::new(), [Vec::new(), Vec::new()]);
        for (&Seat { part, first_unit, .. }, placed) in self.seats.iter().zip(placed) {
            if let Some(team) = part.team {
                members[team].push((first_unit, placed.frame));
            } else if let Code::Jit(code) = part.code {
                let (kernel, shape) = code.launch(part.grid.units);
                launches.push(Launch { kernel, shape, parameter: placed.frame });
            }
        }
        for (at, team) in self.teams() {
            let (kernel, shape, batch) = team.launch(self.units[at], rest.next(Section::Working));
            launches.push(Launch { kernel, shape, parameter: put(rest, batch, &members[at]) });
        }
        launches
    }

    fn fold_launches(&self, placed: &[Placed], rest: &mut Piece) -> Result<Vec<Launch<'a>>> {
        let mut waves: Vec<Vec<PlacedFold>> = Vec::new();
        for &fold in placed.iter().flat_map(|placed| &placed.folds) {
            waves.resize_with(waves.len().max(fold.wave + 1), Vec::new);
            waves[fold.wave].push(fold);
        }
        let launch = |wave: Vec<PlacedFold>| {
            let most = wave.iter().map(|fold| fold.threads).max().unwrap_or(0);
            let threads = most.next_power_of_two().clamp(32, FoldFrame::THREADS.into()) as u32;
            let (mut members, mut blocks) = (Vec::with_capacity(wave.len()), 0);
            for fold in wave {
                members.push((blocks, fold.frame));
                blocks += fold.threads.div_ceil(threads.into()) as u32;
            }
            Ok(Launch {
                kernel: self.gpu.fold_kernel()?,
                shape: Shape { blocks, threads, shared_bytes: FoldFrame::SHARED_BYTES },
                parameter: put(rest, Batch::default(), &members),
            })
        };
        waves.into_iter().map(launch).collect()
    }

    /// # Safety
    /// As for [`Packet::fly`]. The jobs' code and memory must last until the work has ended.
    unsafe fn queue(&self, packet: &mut Packet, launches: &[Launch]) -> Result<()> {
        let has_answer = self.seats.iter().any(|seat| seat.part.has_answer);
        // SAFETY: each frame was made for its kernel, and names only what the packet and the jobs
        // hold.
        unsafe {
            packet.fly(has_answer, || {
                launches.iter().try_for_each(|one| one.kernel.launch(one.shape, one.parameter))
            })
        }
    }

    /// When every job, one after another, would have run out of time. Kernels keep to their own
    /// limits, but only where they loop.
    fn deadline(&self) -> Option<Instant> {
        let mut limits = self.seats.iter().map(|seat| seat.part.time_limit);
        let nanoseconds = limits.try_fold(0u64, |sum, limit| sum.checked_add(limit?))?;
        Instant::now().checked_add(Duration::from_nanos(nanoseconds))
    }
}

/// Adds a batch to the packet, given each member's first unit and frame.
fn put(rest: &mut Piece, batch: Batch, members: &[(u32, Address)]) -> Address {
    let at = rest.next(Section::Up);
    let entries = members.iter().map(|&(first_unit, frame)| {
        bytemuck::pod_read_unaligned(Entry { first_unit, frame: (at - frame) as u32 }.as_bytes())
    });
    rest.put_with_words(Batch { jobs: members.len() as u32, ..batch }.as_bytes(), entries)
}
