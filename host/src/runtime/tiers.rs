//! Chooses the tier that runs a stage.

use std::time::Duration;

use super::Run;
use crate::gpu::{self, Gpu};
use crate::job::{Job, Outcome};
use crate::stats::TierStats;
use crate::{Options, Result, Tier, cpu};

/// A tier, with its code for one stage.
pub enum Engine<'a> {
    Cpu(&'a cpu::Code),
}

impl Engine<'_> {
    pub fn gpu(&self) -> Option<&'static Gpu> {
        None
    }

    pub fn run(&self, job: &Job) -> Result<Outcome> {
        match self {
            Self::Cpu(code) => cpu::run(job, code),
        }
    }
}

/// A GPU tier that is asked for by name must be there, whether or not a stage needs it.
pub fn check_available(options: &Options) -> Result<()> {
    if matches!(options.tier, Tier::Interp | Tier::Jit) {
        gpu::card(options.device)?;
    }
    Ok(())
}

impl<'a> Run<'a> {
    pub(super) fn choose_engine(&mut self, stage: usize, job: &Job) -> Result<Engine<'a>> {
        let code = &self.prepared.stages[stage].cpu;
        Ok(Engine::Cpu(code.get_or_init(|| cpu::Code::new(job.plan, job.stage))))
    }

    pub(super) fn record(&mut self, stage: usize, _engine: &Engine, _job: &Job, time: Duration) {
        let stats = TierStats { tier: Tier::Cpu, runs: 1, launches: 0, total: time, best: time };
        self.stats.stages[stage].add(stats);
    }
}
