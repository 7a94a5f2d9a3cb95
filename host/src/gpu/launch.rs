//! Runs a stage's kernel, interpreted or compiled, and then the folds of its reductions.

use std::mem::offset_of;
use std::time::Instant;

use gpuvm_asm::plan::Stage;
use gpuvm_asm::program::ArrayId;
use gpuvm_kernel::grid::{Cut, Grid};
use gpuvm_kernel::launch::{Batch, Entry, Failure, FoldFrame, Frame, Setup, Status};
use gpuvm_kernel::reduction::Fold;
use gpuvm_kernel::stream::{Form, handled_as, handler};
use rustc_hash::FxHashMap;

use super::cache::Source;
use super::driver::{Function, Shape};
use super::{Gpu, Memory};
use crate::Result;
use crate::job::{Job, Outcome};

/// The most threads that share the fold of one target.
const FOLD_THREADS: u32 = 1024;

/// A word that a kernel finds after its frame.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Argument {
    Uniform(u32),
    Constant(u64),
    /// The address of an array, plus some bytes.
    Array(ArrayId, u64),
    /// The address of a reduction's partials.
    Partials(usize),
    /// The levels of a reduction that happen within a unit.
    Levels(usize),
}

/// A kernel's arguments, numbered as its code comes to need them.
#[derive(Default)]
pub struct Arguments {
    pub list: Vec<Argument>,
    numbers: FxHashMap<Argument, u32>,
}

impl Arguments {
    pub fn number(&mut self, argument: Argument) -> u32 {
        *self.numbers.entry(argument).or_insert_with(|| {
            self.list.push(argument);
            self.list.len() as u32 - 1
        })
    }
}

pub struct Launch<'a> {
    pub kernel: &'a dyn Function,
    pub shape: Shape,
    pub grid: Grid,
    pub interpreter: Option<(Batch, Setup)>,
    pub arguments: &'a [Argument],
}

/// Patches pay where items loop, unless a reduction needs its order.
pub fn cut_for(stage: &Stage) -> Cut {
    if stage.reductions.is_empty() && stage.code.has_loops() { Cut::Patches } else { Cut::Rows }
}

/// How many kernels [`Gpu::run`] launches for a job.
pub fn count(job: &Job) -> u64 {
    1 + job.targets.iter().filter(|targets| targets.count > 0).count() as u64
}

pub fn fold_source() -> Source {
    Source::Library { entry: "fold", directives: format!(".maxntid {FOLD_THREADS}, 1, 1") }
}

impl Gpu {
    /// Loads what the stage needs beside its own kernel, so that no run has to wait for it.
    pub(super) fn prepare_for(&self, stage: &Stage) -> Result<()> {
        if stage.reductions.is_empty() { Ok(()) } else { self.fold_kernel().map(drop) }
    }

    fn fold_kernel(&self) -> Result<&dyn Function> {
        Ok(&**self.fold.get(|| self.load(fold_source()))?)
    }

    pub(super) fn run(&'static self, job: &Job, launch: &Launch) -> Result<Outcome> {
        let folds = job.folds(launch.grid);
        let partials = folds.iter().map(|fold| self.allocate(8 * fold.partial_count() as usize));
        let partials = partials.collect::<Result<Vec<_>>>()?;

        // One allocation and one copy: the status, the frame, its arguments, and each fold's frame.
        let frame_bytes = size_of::<Status>() + size_of::<Frame>() + 8 * launch.arguments.len();
        let memory =
            self.allocate(frame_bytes + 40 + folds.len() * (40 + size_of::<FoldFrame>()))?;
        let status = memory.address();
        let frame = Frame {
            grid: launch.grid,
            status,
            interpreter: launch.interpreter.unwrap_or_default().1,
        };
        let left = job.deadline.map(|deadline| deadline.saturating_duration_since(Instant::now()));
        let time_limit = left.and_then(|left| left.as_nanos().try_into().ok()).unwrap_or(u64::MAX);
        let mut bytes =
            [Status { time_limit, ..Status::START }.as_bytes(), frame.as_bytes()].concat();
        let word = |&argument: &Argument| resolve(argument, job, &folds, &partials);
        bytes.extend(launch.arguments.iter().map(word).flat_map(u64::to_le_bytes));
        let append = |bytes: &mut Vec<u8>, batch: Batch, frame: usize| {
            let at = bytes.len();
            bytes.extend(batch.as_bytes());
            bytes.extend(Entry { first_unit: 0, frame: (at - frame) as u32 }.as_bytes());
            status + at as u64
        };
        let parameter = match launch.interpreter {
            Some((batch, _)) => append(&mut bytes, batch, size_of::<Status>()),
            None => status + size_of::<Status>() as u64,
        };
        let mut fold_launches = Vec::new();
        for (index, fold) in folds.iter().enumerate().filter(|(_, fold)| fold.targets.count > 0) {
            let frame = fold_frame(job, index, *fold, status, partials[index].address());
            let at = bytes.len();
            bytes.extend(frame.as_bytes());
            let batch = Batch { jobs: 1, ..Batch::default() };
            fold_launches.push((fold_shape(&frame), append(&mut bytes, batch, at)));
        }
        memory.upload(0, &bytes)?;

        // SAFETY: the frame was made for this kernel. The job holds the arrays, and the rest lives
        // here; all of it is freed in the order of this thread's work, so after the kernels.
        unsafe { launch.kernel.launch(launch.shape, parameter)? };
        for (shape, frame) in fold_launches {
            // SAFETY: as above.
            unsafe { self.fold_kernel()?.launch(shape, frame)? };
        }
        self.finish(job, &memory)
    }

    fn finish(&self, job: &Job, status: &Memory) -> Result<Outcome> {
        if !self.driver.wait(job.deadline)? {
            status.raise(offset_of!(Status, cancelled))?;
            self.driver.wait(None)?;
            return Ok(Outcome::TimedOut);
        }
        let (mut words, mut cancelled) = (Status::START.failure, [0; 4]);
        if job.deadline.is_some() {
            status.download(offset_of!(Status, cancelled), &mut cancelled)?;
        }
        if cancelled != [0; 4] {
            return Ok(Outcome::TimedOut);
        }
        if job.stage.code.can_trap() {
            status.download(offset_of!(Status, failure), bytemuck::cast_slice_mut(&mut words))?;
        }
        Ok(Failure::from_words(words).map_or(Outcome::Done, Outcome::Trapped))
    }
}

fn resolve(argument: Argument, job: &Job, folds: &[Fold], partials: &[Memory]) -> u64 {
    match argument {
        Argument::Uniform(index) => job.uniforms[index as usize],
        Argument::Constant(word) => word,
        Argument::Array(array, bytes) => job.address(array).wrapping_add(bytes),
        Argument::Partials(reduction) => partials[reduction].address(),
        Argument::Levels(reduction) => folds[reduction].levels_in_unit().into(),
    }
}

fn fold_frame(job: &Job, index: usize, fold: Fold, status: u64, partials: u64) -> FoldFrame {
    let reduction = &job.stage.reductions[index];
    let with = reduction.with;
    FoldFrame {
        fold,
        status,
        partials,
        array: job.address(reduction.array),
        element_bytes: job.plan.array(reduction.array).element.size() as u64,
        combiner: handler(with, handled_as(with, reduction.identity.ty), Form::Total),
        group_bits: fold.levels().min(FOLD_THREADS.ilog2()),
    }
}

fn fold_shape(frame: &FoldFrame) -> Shape {
    let needed = frame.fold.targets.count << frame.group_bits;
    let threads = needed.next_power_of_two().clamp(32, FOLD_THREADS.into());
    Shape {
        blocks: needed.div_ceil(threads) as u32,
        threads: threads as u32,
        shared_bytes: 8 * threads as u32,
    }
}
