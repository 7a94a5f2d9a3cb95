//! Makes a stage's code for a tier, at once or in the background.

use std::sync::Arc;

use super::{Prepared, Run};
use crate::gpu::{self, Device, Gpu, interp, jit};
use crate::watch::Watch;
use crate::{Options, Result, Tier, background, cpu};

const RANKED: [Tier; 3] = [Tier::Cpu, Tier::Interp, Tier::Jit];

/// A tier, with its code for one stage.
#[derive(Clone, Copy)]
pub enum Engine<'a> {
    Cpu(&'a cpu::Code),
    Gpu(gpu::Code<'a>),
}

impl<'a> Engine<'a> {
    pub(super) fn code(self) -> Option<gpu::Code<'a>> {
        if let Self::Gpu(code) = self { Some(code) } else { None }
    }

    pub fn gpu(self) -> Option<&'static Gpu> {
        self.code().map(gpu::Code::gpu)
    }

    pub fn tier(self) -> Tier {
        match self {
            Self::Cpu(_) => Tier::Cpu,
            Self::Gpu(code) => code.tier(),
        }
    }
}

/// A GPU tier that is asked for by name must be there, whether or not a stage needs it.
pub fn check_available(options: &Options, watch: Watch) -> Result<()> {
    if matches!(options.tier, Tier::Interp | Tier::Jit) {
        Device::numbered(options.device).open_within(watch)?;
    }
    Ok(())
}

impl Prepared {
    /// The code of a stage for a tier other than `auto`, made now if need be, even after a failure.
    pub(super) fn engine(&self, index: usize, tier: Tier) -> Result<Engine<'_>> {
        let (plan, stage, code) = (&self.plan, &self.plan.stages[index], &self.stages[index]);
        let gpu = || Device::numbered(self.key.device).open();
        Ok(match tier {
            Tier::Interp => {
                Engine::Gpu(gpu::Code::Interp(code.interp.get_or_retry(|| {
                    interp::Code::new(gpu()?, plan, stage, self.key.shared_slots)
                })?))
            }
            Tier::Jit => Engine::Gpu(gpu::Code::Jit(
                code.jit.get_or_retry(|| jit::Code::new(gpu()?, plan, stage))?,
            )),
            _ => Engine::Cpu(self.cpu_code(index)),
        })
    }

    /// Makes the conductor and the code of every stage, side by side.
    pub(super) fn make_all(&self, gpu: &Gpu, tier: Tier) -> Result<()> {
        background::share_out(1 + self.stages.len(), |number| match number.checked_sub(1) {
            None => gpu.conductor().map(drop),
            Some(index) => self.engine(index, tier).map(drop),
        })
    }

    pub(super) fn cpu_code(&self, index: usize) -> &cpu::Code {
        self.stages[index].cpu.get_or_init(|| cpu::Code::new(&self.plan, &self.plan.stages[index]))
    }

    /// A failure is kept with the code, and the stage stays where it is.
    pub(super) fn make_in_background(self: &Arc<Self>, index: usize, tier: Tier) {
        let prepared = self.clone();
        background::spawn(move || drop(prepared.engine(index, tier)));
    }
}

impl<'a> Run<'a> {
    /// The tier that was asked for, unless a test has the run work its way up to that.
    pub(super) fn named_tier(&self) -> Tier {
        let (tier, promotions) = (self.options.tier, self.options.tuning.promotions);
        let Some(promotions) = promotions.filter(|_| tier != Tier::Auto) else { return tier };
        let runs: u64 = self.stats.stages.iter().flat_map(|it| &it.tiers).map(|it| it.runs).sum();
        let passed = promotions.iter().filter(|&&after| runs >= after.into()).count();
        RANKED[passed.min(rank(tier))]
    }

    /// As [`Prepared::engine`], unless the run must end before a kernel is ready.
    pub(super) fn await_engine(&self, index: usize, tier: Tier) -> Result<Engine<'a>> {
        if self.is_unready(index, tier) {
            let prepared = self.prepared.clone();
            self.watch().prepare(move || prepared.engine(index, tier).map(drop))?;
        }
        self.prepared.engine(index, tier)
    }

    /// Whether the stage's code for `tier` needs a kernel that has not been loaded.
    pub(super) fn is_unready(&self, index: usize, tier: Tier) -> bool {
        let (stage, code) = (&self.plan.stages[index], &self.prepared.stages[index]);
        let gpu = || Device::numbered(self.options.device).gpu.ready();
        match tier {
            Tier::Jit => code.jit.ready().is_none(),
            Tier::Interp => {
                code.interp.ready().is_none()
                    && !gpu().is_some_and(|gpu| interp::is_warm(gpu, self.plan, stage))
            }
            _ => false,
        }
    }
}

pub fn rank(tier: Tier) -> usize {
    RANKED.iter().take_while(|&&lower| lower != tier).count()
}
