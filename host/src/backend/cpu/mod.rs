//! The CPU tier: a vector interpreter on all cores.
//!
//! Each thread takes units of the grid and runs them a tile at a time. A variable is a column of
//! hundreds of values, so dispatching an operation costs little beside the loop that it runs.

/// Compiles a function once for each family of vector instructions; a call picks the best that the
/// processor has. NEON needs no entry, as every AArch64 processor has it.
macro_rules! vectorised {
    ($($function:item)*) => {$(
        #[multiversion::multiversion(targets(
            "x86_64+avx512f+avx512bw+avx512cd+avx512dq+avx512vl+fma",
            "x86_64+avx2+fma",
        ))]
        $function
    )*};
}

mod access;
mod column;
mod compile;
mod compute;
mod masks;
mod races;
mod radix;
mod target_per_lane;
mod vector_op;
mod worker;

use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, Ordering::Relaxed};

use gpuvm_kernel::grid::{Grid, UnitShape};
use gpuvm_kernel::launch::Failure;
use gpuvm_kernel::reduction::Fold;

pub use races::{Race, RaceDetector};
use target_per_lane::Rows;
pub use vector_op::CpuStage;
use vector_op::TileCode;
use worker::Worker;

use super::{Job, Outcome};
use crate::sys::cancel::Watchdog;
use crate::sys::helpers::with_helpers;
use crate::sys::{cores, lock, parallel};
use crate::{Error, Result};

/// The simple operations that make it worth waking one more thread.
const WORK_PER_THREAD: f64 = 200_000.0;
/// Enough units that threads end together, though some items take longer than others.
const UNITS_PER_THREAD: u32 = 64;
/// A shorter row would leave most of a chunk idle, if it were a tile by itself.
const MIN_ROW: u64 = 8;
/// A longer row has enough work to be a tile by itself.
const LONG_ROW: u64 = 128;
/// The targets of a reduction that make it worth waking one more thread.
const TARGETS_PER_THREAD: u64 = 1 << 13;

/// The vector instructions that the CPU tier uses here, and its number of threads.
pub fn describe() -> (&'static str, usize) {
    vectorised! {
        fn family() -> &'static str {
            use multiversion::target::target_cfg_f;
            match () {
                _ if target_cfg_f!(target_feature = "avx512f") => "AVX-512",
                _ if target_cfg_f!(target_feature = "avx2") => "AVX2",
                _ if cfg!(target_arch = "aarch64") => "NEON",
                _ => "baseline",
            }
        }
    }
    (family(), cores())
}

/// What the threads of one job share.
struct Execution<'a> {
    job: &'a Job,
    code: &'a TileCode,
    watchdog: Watchdog<'a>,
    races: Option<&'a RaceDetector>,
    grid: Grid,
    tile_bits: u32,
    /// If the grid is numbered for a reduction along a slow axis.
    rows: Option<Rows>,
    next_unit: AtomicU32,
    /// For each reduction, its fold and its partials.
    folds: Vec<(Fold, Vec<AtomicU64>)>,
    failure: Mutex<Option<Failure>>,
    /// The item of `failure`. Tiles past it need not run.
    lowest_failing: AtomicU64,
    is_stopped: AtomicBool,
}

/// Whether [`run`] may share the job out among threads.
pub fn uses_threads(job: &Job) -> bool {
    job.work >= 2.0 * WORK_PER_THREAD
}

/// With `races`, every access to a shared array is recorded there, which is many times slower.
pub fn run(
    job: &Job,
    code: &CpuStage,
    watchdog: Watchdog,
    races: Option<&RaceDetector>,
) -> Result<Outcome> {
    let mut threads = (job.work / WORK_PER_THREAD) as u32;
    if uses_threads(job) {
        threads = threads.min(parallel::pool_size() as u32);
    }
    if let Some(outcome) = radix::run(job, threads, watchdog) {
        return Ok(outcome);
    }
    let private_bytes = (8 * u64::from(code.general.private_elements)) << code.general.tile_bits;
    threads = threads.min((job.scratch_bytes / private_bytes.max(1)) as u32);
    let units = job.units.unwrap_or(threads * UNITS_PER_THREAD);
    let innermost = job.counters.len() - 1;
    let kept_axes =
        code.kept_axes.filter(|_| code.by_row.is_none() && job.stage().flat_axis.is_none());
    let (code, flat_axis) = match &code.by_row {
        Some(code) if job.counters[innermost].count >= MIN_ROW => (code, innermost.checked_sub(1)),
        _ => (&code.general, job.stage().flat_axis),
    };
    // Tiles shrink until every thread has one, and never span the axis that picks a body or a row.
    let shape = flat_axis
        .map_or(UnitShape::RowMajor, |axis| UnitShape::UniformAxis { axis, prelude_bits: 0 });
    let finest = Grid::new(&job.counters, shape, column::CHUNK.ilog2(), threads);
    let reach = flat_axis.map_or(finest.unit_bits, |axis| finest.axes[axis].shift);
    // Rows are padded to a power of two, and a tile can skip only the padding at its end.
    let row = job.counters[innermost].count.min(1 << code.tile_bits);
    let is_ragged = row > LONG_ROW && 4 * row < 3 * row.next_power_of_two();
    let most_bits = if is_ragged { row.next_power_of_two().ilog2() } else { code.tile_bits };
    let by_rows = kept_axes
        .and_then(|kept| Some((kept, Rows::cut(&job.counters, kept, code.tile_bits, units)?)));
    let (grid, walk, tile_bits, rows) = match by_rows {
        Some((kept, (grid, rows))) => {
            (grid, rows.renumber(grid, kept), code.tile_bits.min(grid.unit_bits), Some(rows))
        }
        None => {
            let tile_bits = most_bits.min(reach);
            let grid = Grid::new(&job.counters, shape, tile_bits, units);
            (grid, grid, tile_bits, None)
        }
    };
    let folds = job.stage().reductions.iter().zip(&job.targets).map(|(reduction, &targets)| {
        let fold = Fold { grid, targets, identity: reduction.identity.bits };
        Ok((fold, partials(fold.partial_count())?))
    });
    let shared = Execution {
        job,
        code,
        watchdog,
        races,
        grid: walk,
        tile_bits,
        rows,
        next_unit: AtomicU32::new(0),
        folds: folds.collect::<Result<_>>()?,
        failure: Mutex::new(None),
        lowest_failing: AtomicU64::new(u64::MAX),
        is_stopped: AtomicBool::new(false),
    };

    // A thread that has no memory for its columns leaves the work to the others.
    with_helpers(threads.min(grid.units), watchdog, &|| _ = Worker::new(&shared).map(Worker::work));
    if shared.next_unit.load(Relaxed) == 0 {
        return Err(out_of_memory());
    }
    if shared.is_stopped.load(Relaxed) {
        return Ok(Outcome::Stopped);
    }
    if let Some(failure) = *lock(&shared.failure) {
        return Ok(Outcome::Trapped(failure));
    }
    (0..shared.folds.len()).for_each(|reduction| shared.fold(reduction));
    Ok(Outcome::Done)
}

fn partials(count: u64) -> Result<Vec<AtomicU64>> {
    let mut partials = Vec::new();
    partials.try_reserve_exact(count as usize).map_err(|_| out_of_memory())?;
    partials.resize_with(count as usize, AtomicU64::default);
    Ok(partials)
}

fn out_of_memory() -> Error {
    Error::Device("out of memory for a stage's working space".into())
}

impl Execution<'_> {
    fn fold(&self, index: usize) {
        let ((fold, partials), reduction) =
            (&self.folds[index], &self.job.stage().reductions[index]);
        let (tree, combine) = (fold.tree(), self.code.totals[index].combine);
        let element = self.job.plan.array(reduction.array).element;
        let array = self.job.address(self.job.destination(reduction));
        let finish = |target: u64| {
            let (first, position) = fold.locate(target);
            let partial = |offset: u64| partials[(first + offset) as usize].load(Relaxed);
            let total = match tree.levels {
                0 => partial(0),
                _ => tree.total(fold.identity, partial, |a, b| combine(a, b, 0)),
            };
            // SAFETY: the job holds the array, and its targets lie inside it. Each is another
            // element, so the update need not be atomic.
            unsafe {
                let old = access::load(array, element, position);
                access::store(array, element, position, combine(total, old, 0));
            }
        };
        let (count, next) = (fold.targets.count, AtomicU64::new(0));
        let threads = (count / TARGETS_PER_THREAD).min(cores() as u64) as u32;
        with_helpers(threads, self.watchdog, &|| {
            while let first = next.fetch_add(TARGETS_PER_THREAD, Relaxed)
                && first < count
            {
                (first..count.min(first + TARGETS_PER_THREAD)).for_each(finish);
            }
        });
    }

    fn report(&self, failure: Failure) {
        let mut lowest = lock(&self.failure);
        *lowest = Some(lowest.map_or(failure, |lowest| lowest.min(failure)));
        self.lowest_failing.fetch_min(failure.item, Relaxed);
    }
}
