//! The `jit` tier: PTX for one stage, with registers for its variables and real branches.
//!
//! A warp takes one unit of the grid. Each thread runs one item at a time, or several side by side
//! if the body is short and they cannot branch apart, so that more loads are in flight.

mod calls;
mod emitter;
mod errata;
mod gang;
mod kernel;
mod layout;
mod loops;
mod objects;
mod polling;
mod repeats;
mod rounded;
mod splice;
mod sprint;
mod steps;
mod straight;
mod table;
mod text;
mod totals;
mod tray;
mod usual;

use gpuvm_asm::plan::{Plan, Stage};
use gpuvm_kernel::grid::Cutter;

use self::layout::Layout;
use self::objects::Objects;
pub use self::objects::traits_to_compile;
use super::cache::{Kernel, Source};
use super::driver::{Function, Shape};
use super::launch::{self, Argument};
use super::{Gpu, library};
use crate::Result;

const ENTRY: &str = "stage";

pub struct Module {
    pub ptx: String,
    pub objects: Objects,
    arguments: Vec<Argument>,
    layout: Layout,
}

/// A stage's kernel, on one card.
pub struct Code {
    gpu: &'static Gpu,
    kernel: Kernel,
    pub(super) arguments: Vec<Argument>,
    layout: Layout,
}

pub fn emit(plan: &Plan, stage: &Stage, architecture: u32) -> Module {
    let objects = Objects::of(plan, stage, architecture);
    let layout = Layout::of(plan, stage, architecture, objects.registers());
    let (code, arguments) = kernel::emit(plan, stage, architecture, layout, objects.clone());
    Module { ptx: library::module(architecture, &code), objects, arguments, layout }
}

/// What [`Code::new`] has to do.
#[derive(Clone, Copy)]
pub struct Effort {
    /// Whether it needs no compile.
    pub is_cached: bool,
    /// The statements of PTX, without those of library functions that are compiled already.
    pub statements: usize,
}

/// Asking takes as long as writing the stage's PTX.
pub fn effort(gpu: &Gpu, plan: &Plan, stage: &Stage) -> Effort {
    let Module { ptx, objects, .. } = emit(plan, stage, gpu.card().architecture);
    objects.look_in(&gpu.cache);
    let texts = objects.uncompiled().chain([&*ptx]);
    let statements = texts.map(|text| text.matches(';').count()).sum();
    let is_cached = (stage.reductions.is_empty() || gpu.cache.holds(&launch::fold_source()))
        && gpu.cache.holds(&Source::Module { ptx, entry: ENTRY, objects: objects.sources() });
    Effort { is_cached, statements }
}

impl Code {
    pub fn new(gpu: &'static Gpu, plan: &Plan, stage: &Stage) -> Result<Self> {
        let architecture = gpu.card().architecture;
        let Module { ptx, objects, arguments, layout } = emit(plan, stage, architecture);
        gpu.prepare_for(stage)?;
        let kernel = gpu.load(Source::Module { ptx, entry: ENTRY, objects: objects.sources() })?;
        objects.look_in(&gpu.cache);
        Ok(Self { gpu, kernel, arguments, layout })
    }

    pub fn gpu(&self) -> &'static Gpu {
        self.gpu
    }

    /// `units` is the number to aim for, in place of its own choice.
    pub(super) fn cutter(&self, units: Option<u32>) -> Cutter {
        self.layout.cutter(self.gpu.card().multiprocessors, units)
    }

    /// The launch for up to so many units.
    pub(super) fn launch(&self, units: u32) -> (&dyn Function, Shape) {
        (&*self.kernel, self.layout.shape(self.gpu.card().multiprocessors, units))
    }
}
