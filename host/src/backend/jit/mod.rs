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
use super::{Argument, preload_fold};
use crate::Result;
use crate::device::builtin::fold_source;
use crate::device::cache::{Kernel, Source};
use crate::device::driver::{Function, LaunchConfig};
use crate::device::{Gpu, ptx_library};

const ENTRY: &str = "stage";

pub struct Module {
    pub ptx: String,
    pub objects: Objects,
    arguments: Vec<Argument>,
    layout: Layout,
}

/// A stage's kernel, on one card.
pub struct JitStage {
    pub(super) gpu: &'static Gpu,
    kernel: Kernel,
    pub(super) arguments: Vec<Argument>,
    layout: Layout,
}

pub fn emit(plan: &Plan, stage: &Stage, architecture: u32) -> Module {
    let objects = Objects::of(plan, stage, architecture);
    let layout = Layout::of(plan, stage, architecture, objects.registers());
    let (code, arguments) = kernel::emit(plan, stage, architecture, layout, objects.clone());
    Module { ptx: ptx_library::module(architecture, &code), objects, arguments, layout }
}

/// What [`JitStage::new`] has to do.
#[derive(Clone, Copy)]
pub struct Effort {
    /// Whether it needs no compile.
    pub is_cached: bool,
    /// The statements of PTX, without those of library functions that are compiled already.
    pub statements: usize,
}

/// Asking takes as long as writing the stage's PTX.
pub fn effort(gpu: &Gpu, plan: &Plan, stage: &Stage) -> Effort {
    let Module { ptx, objects, .. } = emit(plan, stage, gpu.info().architecture);
    objects.look_in(&gpu.cache);
    let texts = objects.uncompiled().chain([&*ptx]);
    let statements = texts.map(|text| text.matches(';').count()).sum();
    let is_cached = (stage.reductions.is_empty() || gpu.cache.holds(&fold_source()))
        && gpu.cache.holds(&Source::Module { ptx, entry: ENTRY, objects: objects.sources() });
    Effort { is_cached, statements }
}

impl JitStage {
    pub fn new(gpu: &'static Gpu, plan: &Plan, stage: &Stage) -> Result<Self> {
        let architecture = gpu.info().architecture;
        let Module { ptx, objects, arguments, layout } = emit(plan, stage, architecture);
        preload_fold(gpu, stage)?;
        let kernel = gpu.load(Source::Module { ptx, entry: ENTRY, objects: objects.sources() })?;
        objects.look_in(&gpu.cache);
        Ok(Self { gpu, kernel, arguments, layout })
    }

    /// `units` is the number to aim for, in place of its own choice.
    pub fn cutter(&self, units: Option<u32>) -> Cutter {
        self.layout.cutter(self.gpu.info().multiprocessors, units)
    }

    /// The launch for up to so many units.
    pub fn launch(&self, units: u32) -> (&dyn Function, LaunchConfig) {
        (&*self.kernel, self.layout.shape(self.gpu.info().multiprocessors, units))
    }
}
