//! Runs a script of several stages on a card, top-level code and all, as a CUDA graph.
//!
//! [`gpuvm_kernel::score`] tells how. The host sees a run as a row of **slices**, each of them a
//! copy up, one launch of the graph, a copy back and a wait. All that differs from run to run is in
//! the score that goes up, or is changed in place in the graph, which is instantiated once.

mod compose;
mod cue;
mod encode;
mod groups;
mod route;
mod sheet;

use std::ops::Range;
use std::sync::Mutex;
use std::time::Duration;

use gpuvm_asm::plan::Plan;
use gpuvm_kernel::score::Need;

use compose::Composer;
pub use encode::{Given, Top, address_slot};
use route::Route;
pub use route::is_wanted;

use super::cache::Source;
use super::driver::{self, Address, Function, GRAPHS_DRIVER, Launch, Shape};
use super::packet::Packet;
use super::{Code, Gpu};
use crate::job::{Job, Outcome, Rider};
use crate::stats::TierStats;
use crate::{Error, Result, lock};

/// With more, each would have too few registers.
const CONDUCTOR_THREADS: u32 = 512;
/// The units, for each multiprocessor, that a launch always has room for. They cost it nothing.
const LEAST_UNITS: u32 = 4;
/// A stage with more is left to the host, which limits those of targets outside their arrays.
const MOST_PARTIALS: u32 = 1 << 28;

/// What a plan keeps for its runs as a graph.
pub struct Graph {
    pub top: Top,
    /// By stage.
    groups: Vec<Range<usize>>,
    route: Route,
    /// As many as have ever run at once.
    idle: Mutex<Vec<Instance>>,
}

#[derive(Default)]
struct Instance {
    graph: Option<Box<dyn driver::Graph>>,
    /// What each launch is at present. A kernel goes by its address, which it keeps for as long as
    /// the plan lives.
    launches: Vec<(usize, Shape, Address)>,
    /// For each stage.
    rooms: Vec<Need>,
}

/// A run, as it enters a graph at the launch of a stage.
pub struct Slice<'a> {
    pub stage: usize,
    pub job: &'a Job<'a>,
    /// For each stage.
    pub codes: &'a [Code<'a>],
    /// The instruction of that launch.
    pub next: u32,
    /// The arrays that the addresses among them name stay there until the slice ends.
    pub words: Vec<u64>,
    /// The arrays whose addresses are on the host.
    pub riders: &'a [Rider],
    /// By array id.
    pub shapes: &'a [&'a [usize]],
    /// It ends at the first launch after either.
    pub length: Duration,
    pub most_groups: u32,
}

/// Where a slice has left a run.
pub struct Ending {
    /// The first instruction of the step that the host goes on from.
    pub next: u32,
    pub words: Vec<u64>,
    /// The pairs of an array and the one whose memory it now has, after a `swap`.
    pub moves: Vec<(usize, usize)>,
    /// What each stage has done in it.
    pub stages: Vec<TierStats>,
    pub failure: Option<Failed>,
    pub has_instantiated: bool,
}

/// A stage that has ended early.
pub struct Failed {
    pub outcome: Outcome,
    /// The integers that each of its counters takes.
    pub intervals: Vec<Range<i128>>,
}

/// What became of a slice. If it has not run, the host can still launch its stage.
pub enum Attempt {
    Ran(Ending),
    StageTooLarge,
    /// The graph could not be made, or had no room.
    Refused(Error),
}

pub fn conductor_source() -> Source {
    let directives = format!(".maxntid {CONDUCTOR_THREADS}, 1, 1\n.pragma \"nounroll\";");
    Source::Library { entry: "conduct", directives }
}

impl Gpu {
    pub fn has_graphs(&self) -> bool {
        self.card().driver_version >= GRAPHS_DRIVER
    }

    /// Loads it, or waits for the thread that is loading it. A failure is final.
    pub fn conductor(&self) -> Result<&dyn Function> {
        Ok(&**self.conductor.get(|| self.load(conductor_source()))?)
    }
}

impl Graph {
    pub fn new(plan: &Plan) -> Self {
        let groups = groups::find(plan);
        Self { top: Top::new(plan), route: Route::new(plan, &groups), groups, idle: <_>::default() }
    }

    pub fn run(&self, gpu: &'static Gpu, slice: Slice) -> Result<Attempt> {
        let mut instance = lock(&self.idle).pop().unwrap_or_default();
        let attempt = self.run_on(&mut instance, gpu, slice)?;
        lock(&self.idle).push(instance);
        Ok(attempt)
    }

    fn run_on(&self, instance: &mut Instance, gpu: &'static Gpu, slice: Slice) -> Result<Attempt> {
        let least = LEAST_UNITS * gpu.card().multiprocessors;
        let least = Need { units: least, partials: 4 * least };
        instance.rooms.resize(self.groups.len(), least);
        let need = cue::need_of(slice.job, slice.codes[slice.stage]);
        if need.partials > MOST_PARTIALS {
            return Ok(Attempt::StageTooLarge);
        }
        grow(&mut instance.rooms[slice.stage], need);

        let (watch, has_instantiated) = (slice.job.watch, instance.graph.is_none());
        let mut composer = Composer::new(self, slice, &instance.rooms);
        let prepared = Packet::new(gpu, composer.sizes).and_then(|mut packet| {
            composer.fill(&mut packet, gpu, |launches| instance.update(gpu, self, launches))?;
            Ok(packet)
        });
        let mut packet = match prepared {
            Ok(packet) => packet,
            Err(error) => {
                *instance = Instance::default();
                return Ok(Attempt::Refused(error));
            }
        };
        let graph = instance.graph.as_ref().expect("it has been updated");
        // SAFETY: this thread waits below, or else drops the packet. Each launch was made for its
        // kernel just now, and names only what the packet and the slice hold.
        unsafe { packet.fly(true, || graph.launch())? };
        let has_ended = packet.land(watch)?;

        let (mut ending, needs) = composer.read(&packet, has_instantiated);
        if !has_ended {
            ending.failure = Some(Failed { outcome: Outcome::Stopped, intervals: Vec::new() });
        }
        // Blocks that find no unit take time too.
        for (room, need) in instance.rooms.iter_mut().zip(needs).filter(|(_, need)| need.units > 0)
        {
            if need.units < room.units - room.units / 4 || need.partials < room.partials / 2 {
                *room = need.max(least);
            }
        }
        packet.recycle().map(|()| Attempt::Ran(ending))
    }
}

/// With some to spare if it has only just outgrown its room, as it may do so again.
fn grow(room: &mut Need, need: Need) {
    let grown = |room: u32, need: u32| if need > room { need.max(room + room / 4) } else { room };
    room.units = grown(room.units, need.units);
    room.partials = grown(room.partials, need.partials).min(MOST_PARTIALS);
}

impl Instance {
    /// Makes the driver's graph, or changes the launches that differ, and gives its conditions.
    fn update(&mut self, gpu: &Gpu, of: &Graph, launches: &[Launch]) -> Result<Vec<u64>> {
        let identity = |launch: &Launch| {
            (std::ptr::from_ref(launch.kernel).addr(), launch.shape, launch.parameter)
        };
        let graph = match &mut self.graph {
            Some(graph) => graph,
            none => none.insert(gpu.driver.instantiate(&of.route.nodes, launches)?),
        };
        for (number, (old, new)) in self.launches.iter().zip(launches).enumerate() {
            if *old != identity(new) {
                graph.replace(number, new)?;
            }
        }
        self.launches.clear();
        self.launches.extend(launches.iter().map(identity));
        Ok(graph.conditions().to_vec())
    }
}
