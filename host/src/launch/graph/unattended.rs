//! Queues all the rest of a run as one launch of its graph, with no host to help it on.
//!
//! | The host would have | Instead |
//! |---|---|
//! | Enlarged the launch of a stage that outgrew it | Launches are sized by earlier runs, or else amply. A stage that outgrows one gets larger units. |
//! | Looked at the time between slices | The control kernel polls for a time-out or a cancellation. |
//! | Copied each result that a `swap` has moved | The `unswap` kernel follows the graph. |

use std::hash::{Hash as _, Hasher as _};
use std::mem::offset_of;
use std::num::NonZero;
use std::sync::{Arc, Mutex};
use std::thread;

use gpuvm_asm::plan::{Index, Plan, Reduction};
use gpuvm_asm::program::ArrayId;
use gpuvm_kernel::Record as _;
use gpuvm_kernel::control_program::{Capacity, Header, NONE};
use gpuvm_kernel::launch::{SwappedResult, Unswap};
use lru::LruCache;
use rustc_hash::{FxBuildHasher, FxHasher};

use super::program::ProgramLayout;
use super::{
    Attempt, Instantiation, MOST_PARTIALS, Report, ScriptGraph, Slice, SliceEnd, address_slot,
    is_wasteful, least_capacity,
};
use crate::Result;
use crate::backend::GpuStage;
use crate::device::Stream;
use crate::device::driver::{KernelLaunch, LaunchConfig};
use crate::device::staging::{Section, SectionSizes, StagingBuffer, StagingWriter};
use crate::launch::Recording;
use crate::launch::recording::LatchedReport;
use crate::sys::cancel::Watchdog;
use crate::sys::lock;

/// The units, for each multiprocessor, of a stage whose size is not known. They keep a GPU busy.
const AMPLE_UNITS: u32 = 128;
/// Its partials for each of those, which a reduction along a slow axis has.
const AMPLE_PARTIALS: u32 = 32;
/// A reduction with few targets may still have a partial for each item of a tile.
const TILE_PARTIALS: u64 = 1 << 11;
/// For counters that go past the array that they index, so that an item can report that.
const STRAY_PARTIALS: u64 = 1 << 14;
const KEPT_DEMANDS: NonZero<usize> = NonZero::new(8).unwrap();
const UNSWAP_THREADS: u32 = 256;
const UNSWAP_BLOCKS: u32 = 8;

/// What each stage has asked of its launch, by the [key](key_of) of the run. One that has never run
/// has no units.
pub struct Demands(Mutex<LruCache<u64, Vec<Capacity>, FxBuildHasher>>);

impl Default for Demands {
    fn default() -> Self {
        Self(Mutex::new(LruCache::with_hasher(KEPT_DEMANDS, FxBuildHasher)))
    }
}

/// A hash of what a stage's demands mostly follow from: the arrays' shapes, and the tiers.
pub fn key_of(slice: &Slice) -> u64 {
    let mut hasher = FxHasher::default();
    slice.shapes.hash(&mut hasher);
    slice.codes.iter().for_each(|code| matches!(code, GpuStage::Jit(_)).hash(&mut hasher));
    hasher.finish()
}

impl Demands {
    pub fn record(&self, key: u64, end: &SliceEnd) {
        let mut all = lock(&self.0);
        let known = all.get_or_insert_mut(key, || vec![Capacity::default(); end.stages.len()]);
        for (known, stage) in known.iter_mut().zip(&end.stages).filter(|it| it.1.peak.units > 0) {
            *known =
                if is_wasteful(*known, stage.peak) { stage.peak } else { known.max(stage.peak) };
        }
    }

    /// For each stage, a capacity that it fits with units that are large enough. `None` if a
    /// reduction has too many targets.
    fn capacities(&self, key: u64, slice: &Slice) -> Option<Vec<Capacity>> {
        let (mut all, least) = (lock(&self.0), least_capacity(slice.gpu));
        let (known, units) = (all.get(&key), AMPLE_UNITS * slice.gpu.info().multiprocessors);
        let ample = Capacity { units, partials: AMPLE_PARTIALS * units };
        // Units have sides that are powers of two, which may double the targets along each axis.
        let fewest_partials = |reduction: &Reduction| {
            let axes = reduction.indices.iter().zip(slice.shapes[reduction.array.0 as usize]);
            let sizes = axes.filter(|it| matches!(it.0, Index::Counter(_))).map(|it| *it.1 as u64);
            let targets = sizes.fold(1u64, |all, size| all.saturating_mul(2 * size));
            targets.min(MOST_PARTIALS.into()) + TILE_PARTIALS
        };
        let capacity = |index: usize| {
            let each = slice.plan.stages[index].reductions.iter().map(fewest_partials);
            let fewest = each.sum::<u64>() + STRAY_PARTIALS;
            let fewest = u32::try_from(fewest).ok().filter(|&it| it <= MOST_PARTIALS)?;
            let wanted = known.map(|known| known[index]).filter(|it| it.units > 0).unwrap_or(ample);
            let partials = wanted.partials.clamp(fewest, MOST_PARTIALS);
            Some(Capacity { partials, ..wanted }.max(least))
        };
        (0..slice.codes.len()).map(capacity).collect()
    }
}

/// A launch of a graph that has been enqueued. Any thread may wait for it.
pub struct QueuedGraph {
    buffer: StagingBuffer,
    report: Report,
    latch: Option<LatchedReport>,
    key: u64,
    was_instantiated: bool,
    /// While it lives, its instantiation is kept for its stream.
    claim: Arc<()>,
}

impl ScriptGraph {
    /// Enqueues a slice that is not attended, or on a captured stream records it. Each result ends in
    /// the memory that it began in.
    ///
    /// # Safety
    /// The plan's code, the arrays in the slice's words and its inline buffers that are written must
    /// stay where they are, and unused by the host, until the result has been waited for or dropped.
    pub unsafe fn queue(&self, stream: Stream, slice: Slice) -> Result<Attempt<QueuedGraph>> {
        let (gpu, key, is_captured) = (slice.gpu, key_of(&slice), stream.is_captured());
        let Some(capacities) = self.demands.capacities(key, &slice) else {
            return Ok(Attempt::StageTooLarge);
        };
        let is_moved = |id: &ArrayId| {
            slice.plan.array(*id).role.is_result() && !slice.shapes[id.0 as usize].contains(&0)
        };
        let moved: Vec<ArrayId> = self.top.swapped.iter().copied().filter(is_moved).collect();
        let mut program = ProgramLayout::new(self, slice, &capacities);
        let mut sizes = program.sizes;
        sizes.add(Section::In, size_of::<Unswap>() + moved.len() * size_of::<SwappedResult>());
        if is_captured {
            LatchedReport::add_to(&mut sizes, program.bytes());
        }

        let mut instantiation =
            if is_captured { Instantiation::default() } else { self.take_idle(stream) };
        let was_instantiated = instantiation.graph.is_none();
        let (mut epilogue, mut latch) = (Vec::new(), None);
        let written = StagingBuffer::new(gpu, stream, sizes, Some(key)).and_then(|mut buffer| {
            // Nothing may fail once nodes have gone into the caller's graph.
            (!moved.is_empty()).then(|| gpu.unswap_kernel()).transpose()?;
            is_captured.then(|| gpu.latch_kernel()).transpose()?;
            let to = &mut buffer.writer(SectionSizes::default());
            program.write(to, |launches| instantiation.update(gpu, stream, self, launches))?;
            if !moved.is_empty() {
                epilogue.push(unswap(&program, &moved, to)?);
            }
            if is_captured {
                let at = |offset: usize| program.address + offset as u64;
                let ended = (at(offset_of!(Header, next)), self.top.end());
                let tests = [ended, ended, (at(offset_of!(Header, failed)), NONE)];
                let (report, launch) =
                    LatchedReport::write(gpu, to, (at(0), program.bytes()), tests)?;
                latch = Some(report);
                epilogue.push(launch);
            }
            Ok(buffer)
        });
        // SAFETY: the buffer is next used by `wait`, or by a replay.
        let mut buffer = match unsafe { instantiation.launch(stream, written, &epilogue)? } {
            Ok(buffer) => buffer,
            Err(error) => return Ok(Attempt::Refused(error)),
        };
        let claim = Arc::new(());
        if !is_captured {
            // The next run is then likely to get the same address, and to change no launch.
            buffer.free_after_work();
            buffer.leave();
            instantiation.queued = Some((Arc::downgrade(&claim), stream, thread::current().id()));
            lock(&self.idle).push(instantiation);
        }
        let report = program.report();
        Ok(Attempt::Ran(QueuedGraph { buffer, report, latch, key, was_instantiated, claim }))
    }
}

/// Writes the frame that brings the `moved` results of a `program` home, and gives its launch.
fn unswap(
    program: &ProgramLayout,
    moved: &[ArrayId],
    to: &mut StagingWriter,
) -> Result<KernelLaunch<'static>> {
    let &Slice { gpu, plan, shapes, ref words, .. } = &program.slice;
    let result = |&id: &ArrayId| SwappedResult {
        slot: program.address_of(address_slot(id)),
        home: words[address_slot(id) as usize],
        bytes: (shapes[id.0 as usize].iter().product::<usize>() * plan.array(id).element.size())
            as u64,
    };
    let results: Vec<_> = moved.iter().map(result).collect();
    // The other arrays that they may lie in are ours, and so are well aligned.
    let bits = results.iter().fold(0, |all, it| all | it.home | it.bytes);
    let width = [8, 4].into_iter().find(|&width| bits.is_multiple_of(width)).unwrap_or(1);
    let frame = Unswap { results: results.len() as u64, width };
    let longest = results.iter().map(|it| it.bytes / width).max().unwrap_or(1);
    let most = UNSWAP_BLOCKS * gpu.info().multiprocessors;
    let blocks = longest.div_ceil(UNSWAP_THREADS.into()).min(most.into()) as u32;
    let bytes = [frame.as_bytes(), SwappedResult::all_as_bytes(&results)].concat();
    Ok(KernelLaunch {
        kernel: gpu.unswap_kernel()?,
        config: LaunchConfig { blocks, threads: UNSWAP_THREADS, shared_bytes: 0 },
        parameter: to.put(Section::In, &bytes),
    })
}

impl QueuedGraph {
    /// Whether [`wait`](Self::wait) would return at once.
    pub fn poll(&self) -> bool {
        self.buffer.poll()
    }

    /// Tells the kernels to stop, and returns at once.
    pub fn stop(&self) {
        self.buffer.stop();
    }

    /// Waits for it, or stops it if the run must end. Copies its inline buffers back.
    pub fn wait(self, of: &ScriptGraph, plan: &Plan, watchdog: Watchdog) -> Result<SliceEnd> {
        let Self { buffer, report, key, was_instantiated, claim: _claim, .. } = self;
        let has_ended = buffer.wait(watchdog)?;
        // SAFETY: the caller of `queue` keeps the arrays in place until now.
        let end = unsafe { report.read_back(plan, &buffer) };
        buffer.recycle();
        of.demands.record(key, &end);
        Ok(SliceEnd { was_stopped: end.was_stopped || !has_ended, was_instantiated, ..end })
    }

    /// For one that was enqueued on a captured stream.
    pub fn into_recording(self) -> (Recording, Report) {
        (Recording::new(self.buffer, self.latch), self.report)
    }
}
