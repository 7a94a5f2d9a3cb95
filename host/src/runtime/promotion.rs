//! Records each run of a stage, and has the stage compiled once it has proved hot.

use std::time::Duration;

use super::Run;
use super::costs::{GPU_LAUNCH, GPU_OPERATION, LAUNCH_IN_GRAPH, LOAD, SAVED, Scales};
use super::engine::{Engine, rank};
use super::prepared::{History, PreparedStage};
use crate::gpu::{self, Gpu, jit};
use crate::job::Job;
use crate::stats::TierStats;
use crate::{Tier, lock};

impl Run<'_> {
    pub(super) fn compile_if_hot(&self, index: usize, gpu: &Gpu) {
        let (stage, code) = (&self.plan.stages[index], &self.prepared.stages[index]);
        let (unsaved, scales) = (lock(&code.history).unsaved, Scales::of(self.options));
        // Its PTX is written, to see how long that is, only once even loading might be repaid.
        let effort = || *code.effort.get_or_init(|| jit::effort(gpu, self.plan, stage));
        if code.jit.ready().is_none()
            && scales.least_to_compile(self.plan, stage).is_some_and(|least| unsaved > LOAD * least)
            && unsaved > scales.to_make(effort())
            && code.jit.claim()
        {
            self.prepared.make_in_background(index, Tier::Jit);
        }
    }

    pub(super) fn record_job(
        &mut self,
        index: usize,
        engine: Engine,
        job: &Job,
        time: Duration,
        launches: u64,
    ) {
        let tier = engine.tier();
        if tier == Tier::Cpu {
            let seconds = time.as_secs_f64() / job.work;
            lock(&self.prepared.stages[index].history).cpu_operation = Some(seconds);
        }
        self.record(
            index,
            TierStats { tier, runs: 1, launches, total: time, best: time },
            GPU_LAUNCH,
        );
    }

    pub(super) fn record_in_graph(&mut self, index: usize, runs: TierStats) {
        self.record(index, runs, LAUNCH_IN_GRAPH);
    }

    /// `launch` is the seconds of each run that no tier could save.
    fn record(&mut self, index: usize, runs: TierStats, launch: f64) {
        let (tier, code) = (runs.tier, &self.prepared.stages[index]);
        self.stats.stages[index].add(runs);

        let mut history = lock(&code.history);
        if tier != Tier::Jit {
            history.interpreted += runs.total;
            history.unsaved += Scales::of(self.options).saving(&runs, launch);
        }
        if self.options.tier == Tier::Auto {
            let (news, line) = (news(code, &mut history, tier), self.plan.line_of(index));
            self.stats.events.extend(news.map(|news| format!("line {line}: {news}")));
        }
    }

    /// As [`record`](Self::record), for a stage that is left queued and so cannot be timed. Its
    /// forecast counts towards promotion.
    pub(super) fn record_unseen(
        &mut self,
        index: usize,
        code: gpu::Code,
        job: &Job,
        launches: u64,
    ) {
        self.record_job(index, Engine::Gpu(code), job, Duration::ZERO, launches);
        lock(&self.prepared.stages[index].history).unsaved += SAVED * job.work * GPU_OPERATION;
    }
}

/// What `--stats` has not yet told of a stage that has just run on `tier`.
fn news(code: &PreparedStage, history: &mut History, tier: Tier) -> Option<String> {
    let milliseconds = history.interpreted.as_secs_f64() * 1e3;
    if history.best_tier.is_none_or(|best| rank(tier) > rank(best)) {
        return Some(match history.best_tier.replace(tier) {
            None => format!("started on {tier}"),
            Some(from) => {
                format!("promoted from {from} to {tier}, after {milliseconds:.1} ms interpreted")
            }
        });
    }
    let error = code.interp.error().or(code.jit.error())?;
    (!std::mem::replace(&mut history.is_failure_told, true))
        .then(|| format!("stays on {tier}: {error}"))
}
