//! Runs a script of several stages on a GPU, top-level code and all, as a CUDA graph.
//!
//! [`gpuvm_kernel::control_program`] tells how that works on the GPU. The host sees a run as a
//! sequence of time **slices**, each of them an upload, one launch of the graph, a copy back and a
//! wait. All that differs from run to run is in the control program that is uploaded, or is changed
//! in place in the graph, so that is instantiated once.

mod arena;
mod encode;
mod groups;
mod program;
mod stage;
mod topology;

use std::ops::Range;
use std::sync::Mutex;
use std::time::Duration;

use gpuvm_asm::plan::Plan;
use gpuvm_asm::program::ArrayId;
use gpuvm_kernel::control_program::Capacity;

use encode::FIRST_ADDRESS_SLOT;
pub use encode::{EncodedTopLevel, HostWord, address_slot};
use program::ProgramLayout;
use topology::Topology;
pub use topology::is_wanted;

use super::Launch;
use crate::backend::{GpuStage, Outcome};
use crate::device::driver::{Address, Graph, KernelLaunch, LaunchConfig};
use crate::device::staging::{InlineBuffer, StagingBuffer};
use crate::device::{Gpu, Stream};
use crate::sys::lock;
use crate::{Error, Result};

/// The units, for each multiprocessor, that a launch can always take. So few cost it nothing.
const LEAST_UNITS: u32 = 4;
/// A stage with more is left to the host, which limits those of targets outside their arrays.
const MOST_PARTIALS: u32 = 1 << 28;

/// What a plan keeps for its runs as a graph.
pub struct ScriptGraph {
    pub top: EncodedTopLevel,
    /// The group of each stage.
    groups: Vec<Range<usize>>,
    topology: Topology,
    /// As many as there have ever been runs at once.
    idle: Mutex<Vec<Instantiation>>,
}

#[derive(Default)]
struct Instantiation {
    graph: Option<Box<dyn Graph>>,
    /// What each launch is at present. A kernel goes by its address, which it keeps for as long as
    /// the plan lives.
    launches: Vec<(usize, LaunchConfig, Address)>,
    /// What each stage's launch and scratch memory are sized for.
    capacities: Vec<Capacity>,
}

/// The state of a run, as it enters a graph at the launch of a stage.
pub struct Slice<'a> {
    /// That launch. Its job's addresses are not used.
    pub first: Launch<'a>,
    /// The instruction that makes it.
    pub next: u32,
    /// For each stage.
    pub codes: &'a [GpuStage<'a>],
    /// For each stage, whether the slice must end before it.
    pub needs_host: &'a [bool],
    /// The control program's slots. The arrays whose addresses are among them, and the inline
    /// ones, stay where they are until the slice ends.
    pub words: Vec<u64>,
    pub inline_buffers: &'a [(ArrayId, InlineBuffer)],
    /// By array id.
    pub shapes: &'a [&'a [usize]],
    /// The slice ends at the first launch after this time, or after this many groups.
    pub length: Duration,
    pub most_groups: u32,
}

/// The state in which a slice has left a run.
pub struct SliceEnd {
    /// The first instruction of the step that the host goes on from.
    pub next: u32,
    pub words: Vec<u64>,
    /// Each array that `swap`s have moved, and the one whose memory it now has.
    pub moves: Vec<(ArrayId, ArrayId)>,
    /// For each stage.
    pub stages: Vec<StageRuns>,
    pub failure: Option<StageFailure>,
    pub was_instantiated: bool,
}

/// What a stage has done in a slice.
#[derive(Clone, Copy)]
pub struct StageRuns {
    pub runs: u64,
    pub launches: u64,
    pub total: Duration,
    pub best: Duration,
}

/// A stage that has trapped or been stopped.
pub struct StageFailure {
    pub index: usize,
    pub outcome: Outcome,
    /// The integers that each of its counters takes.
    pub intervals: Vec<Range<i128>>,
}

/// What became of a slice. If it has not run, the host can still launch its stage.
pub enum Attempt {
    Ran(SliceEnd),
    StageTooLarge,
    /// The graph could not be made, or the GPU has no memory for it.
    Refused(Error),
}

impl ScriptGraph {
    pub fn new(plan: &Plan) -> Self {
        let groups = groups::find(plan);
        let (top, topology) = (EncodedTopLevel::new(plan), Topology::new(plan, &groups));
        Self { top, groups, topology, idle: Mutex::default() }
    }

    pub fn run(&self, stream: Stream, slice: Slice) -> Result<Attempt> {
        let mut instantiation = lock(&self.idle).pop().unwrap_or_default();
        let attempt = instantiation.run(self, stream, slice)?;
        lock(&self.idle).push(instantiation);
        Ok(attempt)
    }
}

impl Instantiation {
    fn run(&mut self, of: &ScriptGraph, stream: Stream, slice: Slice) -> Result<Attempt> {
        let Launch { job, code, watchdog, .. } = slice.first;
        let gpu = code.gpu();
        let least = LEAST_UNITS * gpu.info().multiprocessors;
        let least = Capacity { units: least, partials: 4 * least };
        self.capacities.resize(of.groups.len(), least);
        let needed = stage::capacity_needed(&slice);
        if needed.partials > MOST_PARTIALS {
            return Ok(Attempt::StageTooLarge);
        }
        grow(&mut self.capacities[job.index], needed);

        let is_new = self.graph.is_none();
        let mut program = ProgramLayout::new(of, slice, &self.capacities);
        let written = StagingBuffer::new(gpu, stream, program.sizes).and_then(|mut buffer| {
            program.write(gpu, &mut buffer, |launches| self.update(gpu, stream, of, launches))?;
            Ok(buffer)
        });
        let mut buffer = match written {
            Ok(buffer) => buffer,
            Err(error) => {
                *self = Self::default();
                return Ok(Attempt::Refused(error));
            }
        };
        let graph = self.graph.as_ref().expect("it has been updated");
        let mut has_begun = false;
        // SAFETY: the buffer is next used after the wait below. Each launch was made for its kernel
        // just now, and names only memory of the buffer's and of the slice's.
        match unsafe { buffer.enqueue(true, || graph.launch(stream).map(|()| has_begun = true)) } {
            Err(error) if !has_begun => return Ok(Attempt::Refused(error)),
            enqueued => enqueued?,
        }
        let has_ended = buffer.wait(watchdog)?;

        let (mut end, peaks) = program.read(&buffer, is_new);
        buffer.recycle();
        if !has_ended {
            end.failure = Some(StageFailure {
                index: job.index,
                outcome: Outcome::Stopped,
                intervals: Vec::new(),
            });
        }
        // A launch that is much too large is shrunk, since blocks that find no unit take time too.
        for (capacity, peak) in self.capacities.iter_mut().zip(peaks).filter(|it| it.1.units > 0) {
            if peak.units < capacity.units - capacity.units / 4
                || peak.partials < capacity.partials / 2
            {
                *capacity = peak.max(least);
            }
        }
        Ok(Attempt::Ran(end))
    }

    /// Makes the driver's graph, or changes the launches that differ, and gives its conditions.
    fn update(
        &mut self,
        gpu: &Gpu,
        stream: Stream,
        of: &ScriptGraph,
        launches: &[KernelLaunch],
    ) -> Result<Vec<u64>> {
        let identity =
            |it: &KernelLaunch| (std::ptr::from_ref(it.kernel).addr(), it.config, it.parameter);
        let graph = match &mut self.graph {
            Some(graph) => graph,
            none => none.insert(gpu.driver.instantiate(stream, &of.topology.nodes, launches)?),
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

/// Grows by at least a quarter, since a stage that has outgrown its launch may do so again.
fn grow(capacity: &mut Capacity, needed: Capacity) {
    let grown = |old: u32, needed: u32| if needed > old { needed.max(old + old / 4) } else { old };
    capacity.units = grown(capacity.units, needed.units);
    capacity.partials = grown(capacity.partials, needed.partials).min(MOST_PARTIALS);
}
