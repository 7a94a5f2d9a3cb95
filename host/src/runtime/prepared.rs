//! What a script keeps from one run to the next: its plans, and each tier's code for their stages.

use std::collections::BTreeSet;
use std::num::NonZeroUsize;
use std::ops::Range;
use std::sync::{Arc, Mutex, OnceLock};

use gpuvm_asm::Verified;
use gpuvm_asm::lower::{PackedChunk, Settings, lower_chunk, lower_for_bodies, lower_import};
use gpuvm_asm::plan::{Chunk, Command, ExternUse, Plan, Step};
use gpuvm_asm::program::{ArrayId, ExternId, library};
use lru::LruCache;
use rustc_hash::FxBuildHasher;
use smallvec::SmallVec;

use super::arrays::ArrayNames;
use super::bodies::grain;
use super::coverage::Coverage;
use super::launch_cache::{self, LaunchCache};
use super::policy::{History, Work};
use super::{Bodies, Inputs, Options, Tier};
use crate::Result;
use crate::backend::GpuStage;
use crate::backend::cpu::CpuStage;
use crate::backend::interp::{InterpStage, StageEncoder};
use crate::backend::jit::{Effort, JitStage};
use crate::device::Device;
use crate::launch::graph::{self, HostSteps, ScriptGraph};
use crate::sys::fork::PerProcess;
use crate::sys::{Lazy, lock, parallel};

/// The plans that a script keeps. Each amount of fuel has its own, so there must be a limit.
const KEPT_PLANS: NonZeroUsize = NonZeroUsize::new(8).unwrap();

/// Everything about a run that any tier's code depends on.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct PlanKey {
    pub settings: Settings,
    device: usize,
    shared_slots: Option<u32>,
}

impl PlanKey {
    pub fn of(options: &Options) -> Self {
        let &Options { device, fast_math, fuel, tuning, .. } = options;
        let settings =
            Settings { fuel, fast_math, huge_arrays: tuning.huge_arrays, ..Settings::default() };
        Self { settings, device, shared_slots: tuning.shared_slots }
    }
}

/// A plan, with all that has been worked out or compiled for it.
pub struct PreparedPlan {
    key: PlanKey,
    pub plan: Arc<Plan>,
    pub names: ArrayNames,
    /// How many `shape` commands top-level code begins with.
    pub shape_commands: usize,
    pub wants_a_graph: bool,
    /// Dropped before the kernels that it launches.
    graph: OnceLock<ScriptGraph>,
    host_steps: OnceLock<HostSteps>,
    pub stages: Vec<Arc<PreparedStage>>,
    /// Only for a plan that [is cacheable](launch_cache::is_cacheable).
    pub launch_cache: Option<LaunchCache>,
}

#[derive(Default)]
pub struct PreparedStage {
    cpu: OnceLock<CpuStage>,
    pub interp: Lazy<InterpStage>,
    /// Until that is made, the encoder of its [segments](super::segments).
    pub encoder: Mutex<Option<Arc<StageEncoder>>>,
    pub jit: Lazy<JitStage>,
    /// What making its compiled code would have taken, when that was asked.
    pub effort: OnceLock<Effort>,
    pub profile: Mutex<Profile>,
    /// These two take a walk over its code, which would slow each run of a long stage. The
    /// work of an item is kept only if there is no loop, whose bounds might change.
    coverage: OnceLock<Coverage>,
    pub item: OnceLock<Work>,
}

#[derive(Default)]
pub struct Profile {
    pub history: History,
    /// The highest tier that `auto` has given the stage.
    pub best_tier: Option<Tier>,
    /// Whether `--stats` has said that its code for a GPU could not be made.
    pub has_reported_failure: bool,
}

impl PreparedPlan {
    pub fn graph(&self) -> &ScriptGraph {
        self.graph.get_or_init(|| ScriptGraph::new(&self.plan))
    }

    pub fn host_steps(&self) -> HostSteps {
        *self.host_steps.get_or_init(|| HostSteps::of(&self.plan))
    }

    pub fn coverage(&self, index: usize) -> &Coverage {
        let (plan, kept) = (&self.plan, &self.stages[index].coverage);
        kept.get_or_init(|| Coverage::of(plan, &plan.stages[index]))
    }

    pub fn cpu_code(&self, index: usize) -> &CpuStage {
        self.stages[index].cpu.get_or_init(|| CpuStage::new(&self.plan, &self.plan.stages[index]))
    }

    /// A stage's code for `interp` or `jit`. It is made now if need be, even after a failure.
    pub fn gpu_code(&self, index: usize, tier: Tier) -> Result<GpuStage<'_>> {
        let (plan, stage, code) = (&self.plan, &self.plan.stages[index], &self.stages[index]);
        if tier == Tier::Jit {
            let gpu = || Device::numbered(self.key.device).open();
            return code.jit.get_or_retry(|| JitStage::new(gpu()?, plan, stage)).map(GpuStage::Jit);
        }
        code.interp.get_or_retry(|| self.encode(index, None)).map(GpuStage::Interp)
    }

    /// See [`InterpStage::new`].
    pub fn encode(&self, index: usize, values: Option<Range<usize>>) -> Result<InterpStage> {
        let (gpu, kept) = (Device::numbered(self.key.device).open()?, &self.stages[index].encoder);
        InterpStage::new(gpu, &self.plan, index, self.key.shared_slots, values, kept)
    }
}

/// A plan's key, and the ids of the bodies that its externs have been linked with. For a script's own
/// plan, the float targets that it was lowered for instead.
type CacheKey = (PlanKey, SmallVec<[u64; 1]>);

/// The plans of a script, or of some bodies with their script. A forked child starts with none.
#[derive(Default)]
pub struct PlanCache(PerProcess<Mutex<LruCache<CacheKey, Arc<PreparedPlan>, FxBuildHasher>>>);

impl PlanCache {
    /// The script's own plan, without bodies.
    pub fn get(&self, program: &Verified, key: PlanKey) -> Arc<PreparedPlan> {
        self.get_for_bodies(program, key, &[])
    }

    /// The script's own plan, if a run has made it already.
    pub fn find_own(&self, key: PlanKey) -> Option<Arc<PreparedPlan>> {
        lock(self.cache()).get(&(key, SmallVec::new())).cloned()
    }

    fn get_for_bodies(
        &self,
        program: &Verified,
        key: PlanKey,
        float_targets: &[(ExternId, ArrayId)],
    ) -> Arc<PreparedPlan> {
        let words =
            float_targets.iter().map(|(id, array)| u64::from(id.0) << 32 | u64::from(array.0));
        self.find((key, words.collect()), || {
            // These are cached, and lowering the script would make them one by one.
            let reached = library::reached(&program.imports);
            parallel::compile(&reached, |import| drop(lower_import(import, key.settings)));
            let plan = Arc::new(lower_for_bodies(program, key.settings, float_targets));
            let is_shape = |step: &&Step| matches!(step, Step::Command(it) if matches!(**it, Command::Shape { .. }));
            PreparedPlan {
                key,
                names: ArrayNames::of(&plan),
                shape_commands: plan.top.entry().steps.iter().filter(is_shape).count(),
                wants_a_graph: graph::is_wanted(&plan),
                graph: OnceLock::new(),
                host_steps: OnceLock::new(),
                stages: plan.stages.iter().map(|_| Arc::default()).collect(),
                launch_cache: launch_cache::is_cacheable(&plan).then(LaunchCache::default),
                plan,
            }
        })
    }

    /// The plan with the bodies that `inputs` gives, which have been checked. The first of them
    /// keep it, so that it goes when they do.
    pub fn link(&self, program: &Verified, inputs: &Inputs, mut key: PlanKey) -> Arc<PreparedPlan> {
        let mut script = self.get(program, key);
        let given =
            |it: &ExternUse| inputs.bodies(&program[it.table].name).expect("each table is given");
        // A `try` costs nothing unless some body can fail.
        let may_fail =
            |it: &ExternUse| given(it).chunks(it.source).iter().any(PackedChunk::may_fail);
        key.settings.bodies_may_fail =
            script.plan.tries_bodies && script.plan.externs.iter().any(may_fail);
        let mut float_targets = BTreeSet::new();
        for it in &script.plan.externs {
            let arrays = given(it).chunks(it.source).iter().flat_map(PackedChunk::float_targets);
            float_targets.extend(arrays.map(|&array| (it.source, array)));
        }
        if key.settings.bodies_may_fail || !float_targets.is_empty() {
            script = self.get_for_bodies(program, key, &Vec::from_iter(float_targets));
        }
        let given: Vec<&Bodies> = script.plan.externs.iter().map(given).collect();
        let Some(first) = given.first() else { return script };
        first.0.plans.find((key, given.iter().map(|bodies| bodies.0.id).collect()), || {
            let lower = |(&ExternUse { source, catch, .. }, bodies): (&ExternUse, &&Bodies)| {
                let settings = Settings { catch, ..key.settings };
                let chunks = bodies.chunks(source);
                parallel::compile_by(chunks, grain(chunks), |chunk| {
                    lower_chunk(chunk, settings, &script.plan.accumulators)
                })
            };
            let plan =
                script.plan.link(script.plan.externs.iter().zip(&given).map(lower).collect());
            // A stage that invokes nothing keeps its code and its history as bodies come and go.
            let stages = plan.stages.iter().zip(&script.stages);
            let stages = stages.map(|(stage, own)| {
                if stage.code.externs.is_empty() { own.clone() } else { Arc::default() }
            });
            let (names, graph, stages) = (script.names.clone(), OnceLock::new(), stages.collect());
            let wants_a_graph = script.wants_a_graph && graph::is_wanted(&plan);
            let (plan, host_steps, launch_cache) = (Arc::new(plan), OnceLock::new(), None);
            PreparedPlan {
                plan,
                wants_a_graph,
                names,
                graph,
                host_steps,
                stages,
                launch_cache,
                ..*script
            }
        })
    }

    /// Drops the plans that nothing else is using, and gives their chunks of bodies.
    pub fn take_chunks(&mut self) -> Vec<Chunk> {
        let mut cache = lock(self.cache());
        let unused =
            std::iter::from_fn(|| cache.pop_lru()).filter_map(|(_, it)| Arc::into_inner(it));
        unused.filter_map(|it| Arc::into_inner(it.plan)).flat_map(Plan::into_chunks).collect()
    }

    fn find(&self, key: CacheKey, make: impl FnOnce() -> PreparedPlan) -> Arc<PreparedPlan> {
        lock(self.cache()).get_or_insert(key, || Arc::new(make())).clone()
    }

    fn cache(&self) -> &Mutex<LruCache<CacheKey, Arc<PreparedPlan>, FxBuildHasher>> {
        self.0.get_or_init(|| Mutex::new(LruCache::with_hasher(KEPT_PLANS, FxBuildHasher)))
    }
}
