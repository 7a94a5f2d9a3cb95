//! Runs jobs on a card, interpreted or compiled, and then the folds of their reductions.

use std::time::Duration;

use gpuvm_asm::plan::{Plan, Reduction, Stage, Uniform};
use gpuvm_asm::program::ArrayId;
use gpuvm_kernel::grid::Cut;
use gpuvm_kernel::launch::FoldFrame;
use gpuvm_kernel::reduction::Fold;
use gpuvm_kernel::words;
use rustc_hash::FxHashMap;

use super::cache::Source;
use super::driver::{Address, Function};
use super::flight::Flight;
use super::part::Part;
use super::{Airborne, Gpu, interp, jit};
use crate::job::{Job, Outcome};
use crate::{Result, Tier, parallel};

/// A word that a kernel finds after its frame.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Argument {
    Uniform(Uniform),
    Constant(u64),
    /// The address of an array, plus some bytes.
    Array(ArrayId, u64),
    /// The address of a reduction's partials.
    Partials(usize),
    /// The levels of a reduction that happen within a unit.
    Levels(usize),
    Identity(usize),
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

/// A stage's code for one of the GPU tiers.
#[derive(Clone, Copy)]
pub enum Code<'a> {
    Interp(&'a interp::Code),
    Jit(&'a jit::Code),
}

impl<'a> Code<'a> {
    pub fn gpu(self) -> &'static Gpu {
        match self {
            Self::Interp(code) => code.gpu(),
            Self::Jit(code) => code.gpu(),
        }
    }

    pub fn tier(self) -> Tier {
        if let Self::Interp(_) = self { Tier::Interp } else { Tier::Jit }
    }

    pub(super) fn arguments(self) -> &'a [Argument] {
        match self {
            Self::Interp(code) => &code.outline.arguments,
            Self::Jit(code) => &code.arguments,
        }
    }

    /// Which interpreter runs it, if either does.
    pub(super) fn team(self) -> Option<usize> {
        if let Self::Interp(code) = self { Some(code.team()) } else { None }
    }
}

pub struct Task<'a> {
    pub job: &'a Job<'a>,
    pub code: Code<'a>,
}

/// What became of some tasks.
#[derive(Default)]
pub struct Report {
    /// How each ended, and the launches that it took part in.
    pub jobs: Vec<(Outcome, u64)>,
    pub launches: u64,
    /// Whether the tasks that are left out had no room on the card, and so have not begun.
    pub lacked_memory: bool,
    /// From the last copy up to the end of the wait.
    pub time: Duration,
}

/// Patches pay where items loop, unless a reduction needs its order.
pub fn cut_for(stage: &Stage, side_bits: u32) -> Cut {
    match stage.flat_axis {
        Some(axis) => Cut::Sheets { axis, side_bits },
        None if stage.reductions.is_empty() && stage.code.traits.has_loops => Cut::Patches,
        None => Cut::Rows,
    }
}

/// The addresses are those of the status, the partials and the array.
pub fn fold_frame(
    plan: &Plan,
    reduction: &Reduction,
    fold: Fold,
    [status, partials, array]: [Address; 3],
) -> FoldFrame {
    FoldFrame {
        fold,
        tree: fold.tree(),
        status,
        partials,
        array,
        element_bytes: plan.array(reduction.array).element.size() as u64,
        combiner: words::number(reduction.with, reduction.identity.ty),
        unused: 0,
    }
}

pub fn fold_source() -> Source {
    Source::Library { entry: "fold", directives: format!(".maxntid {}, 1, 1", FoldFrame::THREADS) }
}

impl Gpu {
    /// Loads what the stage needs beside its own kernel, so that no run has to wait for it.
    pub(super) fn prepare_for(&self, stage: &Stage) -> Result<()> {
        if stage.reductions.is_empty() { Ok(()) } else { self.fold_kernel().map(drop) }
    }

    pub(super) fn fold_kernel(&self) -> Result<&dyn Function> {
        Ok(&**self.fold.get_or_retry(|| self.load(fold_source()))?)
    }

    /// Runs tasks whose code is for this card. After an error, `report` has those that did run.
    pub fn run(&'static self, tasks: &[Task], report: &mut Report) -> Result<()> {
        let (teams, parts) = Self::share_out(tasks);
        let mut waiting = &parts[..];
        while !waiting.is_empty() {
            Flight::board(self, &teams, &mut waiting).run(report)?;
        }
        Ok(())
    }

    /// Queues a task and returns, unless there is no room for it on the card.
    pub fn take_off(&'static self, task: &Task) -> Result<Option<Airborne>> {
        let (teams, parts) = Self::share_out(std::slice::from_ref(task));
        Flight::board(self, &teams, &mut &parts[..]).take_off()
    }

    fn share_out<'a>(tasks: &[Task<'a>]) -> ([Option<interp::Team>; 2], Vec<Part<'a>>) {
        let mut teams: [Option<interp::Team>; 2] = [None, None];
        for &Task { job, code } in tasks {
            if let Code::Interp(code) = code {
                teams[code.team()].get_or_insert_with(|| interp::Team::new(code)).add(job, code);
            }
        }
        let parts = parallel::map(tasks, parallel::LIGHT, |task| {
            let grid = match task.code {
                Code::Interp(code) => {
                    teams[code.team()].as_ref().expect("it joined").grid(task.job, code)
                }
                Code::Jit(code) => code.cutter(task.job.units).grid(&task.job.counters),
            };
            Part::new(task, grid)
        });
        (teams, parts)
    }
}
