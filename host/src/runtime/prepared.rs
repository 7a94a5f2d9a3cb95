//! What a script keeps from one run to the next: its plans, and each tier's code for their stages.

use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;

use gpuvm_asm::Verified;
use gpuvm_asm::lower::{Settings, lower, lower_chunk, lower_import};
use gpuvm_asm::plan::{Chunk, Plan, Stage};
use gpuvm_asm::program::{ArrayId, ExternId, library};

use super::coverage::Coverage;
use crate::background::Lazy;
use crate::fork::PerProcess;
use crate::gpu::graph::{self, Graph};
use crate::gpu::{interp, jit};
use crate::{Bodies, Inputs, Options, Tier, cpu, lock, parallel};

/// The plans that a script keeps. Each amount of fuel has its own, so there must be a limit.
const KEPT_PLANS: usize = 8;

/// Everything about a run that any tier's code depends on.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Key {
    pub settings: Settings,
    pub device: usize,
    pub shared_slots: Option<u32>,
}

impl Key {
    pub fn of(options: &Options) -> Self {
        let &Options { device, fast_math, fuel, tuning, .. } = options;
        Self {
            settings: Settings { fuel, fast_math, huge_arrays: tuning.huge_arrays },
            device,
            shared_slots: tuning.shared_slots,
        }
    }
}

pub struct Prepared {
    pub key: Key,
    pub plan: Plan,
    /// The ids of the bodies that each extern has been linked with.
    bodies: Vec<u64>,
    pub wants_a_graph: bool,
    /// Dropped before the kernels that it launches.
    pub graph: OnceLock<Graph>,
    pub stages: Vec<Arc<PreparedStage>>,
}

#[derive(Default)]
pub struct PreparedStage {
    pub cpu: OnceLock<cpu::Code>,
    pub interp: Lazy<interp::Code>,
    pub jit: Lazy<jit::Code>,
    /// What making its compiled code would have taken, when that was asked.
    pub effort: OnceLock<jit::Effort>,
    pub history: Mutex<History>,
    /// These two take a walk over its code, which would slow each run of a long stage. The
    /// operations of an item are kept only if there is no loop, whose bounds might change.
    pub coverage: OnceLock<Coverage>,
    pub operations: OnceLock<f64>,
}

impl Prepared {
    /// `stage` is one of its plan's.
    pub fn of(&self, stage: &Stage) -> &PreparedStage {
        &self.stages[self.plan.stages.element_offset(stage).expect("a stage of this plan")]
    }
}

/// What earlier runs of a stage have shown.
#[derive(Clone, Copy, Default)]
pub struct History {
    /// The time spent on either interpreter.
    pub interpreted: Duration,
    /// The seconds of that which compiled code would have saved.
    pub unsaved: f64,
    /// The seconds that the CPU tier last took for each operation of the estimate.
    pub cpu_operation: Option<f64>,
    /// The highest tier that `auto` has given it.
    pub best_tier: Option<Tier>,
    pub is_failure_told: bool,
}

/// The plans of a script, or of some bodies with their script. The most recently used comes last.
#[derive(Default)]
pub struct Preparations(PerProcess<Mutex<Vec<Arc<Prepared>>>>);

impl Preparations {
    /// The script's own plan, without bodies.
    pub fn get(&self, program: &Verified, key: Key) -> Arc<Prepared> {
        self.find(key, &[], || {
            // A library keeps these, and lowering the script would make them one by one.
            let reached = library::reached(&program.imports);
            parallel::compile(&reached, |import| drop(lower_import(import, key.settings)));
            let plan = lower(program, key.settings);
            let stages = plan.stages.iter().map(|_| Arc::default()).collect();
            let wants_a_graph = graph::is_wanted(&plan);
            Prepared {
                key,
                plan,
                bodies: Vec::new(),
                wants_a_graph,
                graph: OnceLock::new(),
                stages,
            }
        })
    }

    /// The plan with the bodies that `inputs` gives, which have been checked. The first of them
    /// keep it, so that it goes when they do.
    pub fn link(&self, program: &Verified, inputs: &Inputs, key: Key) -> Arc<Prepared> {
        let script = self.get(program, key);
        let given =
            |table: &ArrayId| inputs.bodies(&program[*table].name).expect("each table is given");
        let given: Vec<&Bodies> = script.plan.tables.iter().map(given).collect();
        let Some(first) = given.first() else { return script };
        let bodies: Vec<u64> = given.iter().map(|bodies| bodies.id()).collect();
        first.preparations().find(key, &bodies, || {
            let lower = |(id, bodies): (ExternId, &&Bodies)| {
                parallel::compile(bodies.chunks(id), |chunk| lower_chunk(chunk, key.settings))
            };
            let plan = script.plan.link((0..).map(ExternId).zip(&given).map(lower).collect());
            // A stage that invokes nothing keeps its code and its history as bodies come and go.
            let stages = plan.stages.iter().zip(&script.stages);
            let stages = stages.map(|(stage, own)| {
                if stage.code.externs.is_empty() { own.clone() } else { Arc::default() }
            });
            Prepared {
                key,
                bodies: bodies.clone(),
                wants_a_graph: script.wants_a_graph,
                graph: OnceLock::new(),
                stages: stages.collect(),
                plan,
            }
        })
    }

    /// Ends the plans that nothing else is using, and gives their chunks.
    pub fn take_chunks(&mut self) -> Vec<Chunk> {
        let kept = std::mem::take(&mut *lock(self.0.get()));
        kept.into_iter()
            .filter_map(Arc::into_inner)
            .flat_map(|prepared| prepared.plan.into_chunks())
            .collect()
    }

    fn find(&self, key: Key, bodies: &[u64], make: impl FnOnce() -> Prepared) -> Arc<Prepared> {
        let mut kept = lock(self.0.get());
        let prepared =
            match kept.iter().position(|prepared| prepared.key == key && prepared.bodies == bodies)
            {
                Some(index) => kept.remove(index),
                None => Arc::new(make()),
            };
        if kept.len() == KEPT_PLANS {
            kept.remove(0);
        }
        kept.push(prepared.clone());
        prepared
    }
}
