//! What a script keeps from one run to the next: its plans, and each tier's code for their stages.

use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;

use gpuvm_asm::Verified;
use gpuvm_asm::lower::{Settings, lower};
use gpuvm_asm::plan::{Label, Plan, Step};
use rustc_hash::FxHashMap;

use crate::background::Lazy;
use crate::gpu::{interp, jit};
use crate::{Options, Tier, cpu, lock};

/// The plans that a script keeps. Each amount of fuel has its own, so there must be a limit.
const KEPT_PLANS: usize = 8;

/// Everything about a run that any tier's code depends on.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Key {
    pub settings: Settings,
    pub device: usize,
    pub is_interruptible: bool,
    pub shared_slots: Option<u32>,
}

impl Key {
    pub fn of(options: &Options) -> Self {
        let &Options { device, fast_math, fuel, timeout, tuning, .. } = options;
        Self {
            settings: Settings { fuel, fast_math, huge_arrays: tuning.huge_arrays },
            device,
            is_interruptible: timeout.is_some(),
            shared_slots: tuning.shared_slots,
        }
    }
}

pub struct Prepared {
    pub key: Key,
    pub plan: Plan,
    /// The position of each label and head in top-level code.
    pub labels: FxHashMap<Label, usize>,
    pub stages: Vec<PreparedStage>,
}

#[derive(Default)]
pub struct PreparedStage {
    pub cpu: OnceLock<cpu::Code>,
    pub interp: Lazy<interp::Code>,
    pub jit: Lazy<jit::Code>,
    /// Whether the kernel cache held its compiled code, when it was asked.
    pub is_cached: OnceLock<bool>,
    pub history: Mutex<History>,
}

/// What earlier runs of a stage have shown.
#[derive(Clone, Copy, Default)]
pub struct History {
    /// The time spent on either interpreter.
    pub interpreted: Duration,
    /// The seconds that the CPU tier last took for each operation of the estimate.
    pub cpu_operation: Option<f64>,
    /// The highest tier that `auto` has given it.
    pub best_tier: Option<Tier>,
    pub is_failure_told: bool,
}

/// The most recently used comes last.
#[derive(Default)]
pub struct Preparations(Mutex<Vec<Arc<Prepared>>>);

impl Preparations {
    pub fn get(&self, program: &Verified, key: Key) -> Arc<Prepared> {
        let mut kept = lock(&self.0);
        let prepared = match kept.iter().position(|prepared| prepared.key == key) {
            Some(index) => kept.remove(index),
            None => Arc::new(Prepared::new(program, key)),
        };
        if kept.len() == KEPT_PLANS {
            kept.remove(0);
        }
        kept.push(prepared.clone());
        prepared
    }
}

impl Prepared {
    fn new(program: &Verified, key: Key) -> Self {
        let plan = lower(program, key.settings);
        let steps = plan.top.routines.iter().flat_map(|routine| routine.steps.iter().enumerate());
        let labels = steps.filter_map(|(at, step)| match step {
            Step::Label(label) | Step::Head(label, _) => Some((*label, at)),
            _ => None,
        });
        let stages = plan.stages.iter().map(|_| PreparedStage::default()).collect();
        Self { key, labels: labels.collect(), stages, plan }
    }
}
