//! What a run did, for `--stats`.

use std::fmt;
use std::time::Duration;

use smallvec::SmallVec;

use super::Tier;
use crate::device::cache::KernelStats;

/// Which tier ran each stage, and for how long. Its `Display` layout may change.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Stats {
    /// The wall time of the run, or of the batch that it was part of.
    pub elapsed: Duration,
    #[doc(hidden)]
    pub stages: SmallVec<[StageStats; 1]>,
    /// Promotions and the like, in order.
    #[doc(hidden)]
    pub events: Vec<String>,
    /// The host's launches, of kernels and graphs, for the whole batch that the run was part of.
    #[doc(hidden)]
    pub launches: u64,
    #[doc(hidden)]
    pub graph_launches: u64,
    #[doc(hidden)]
    pub instantiations: u64,
    #[doc(hidden)]
    pub kernels: KernelStats,
    /// Whether the run came from the launch cache.
    #[doc(hidden)]
    pub was_cached: bool,
}

#[derive(Clone, Debug)]
#[allow(missing_docs)]
pub struct StageStats {
    /// The line of its `parallel`.
    pub line: u32,
    /// In order of first use.
    pub tiers: SmallVec<[TierStats; 1]>,
}

#[derive(Clone, Copy, Debug)]
#[allow(missing_docs)]
pub struct TierStats {
    pub tier: Tier,
    /// How many times the stage ran on this tier.
    pub runs: u64,
    /// Kernel launches that it took part in, folds of reductions included.
    pub launches: u64,
    /// From launch to completion, without compiling and without copies of large arrays. In a
    /// batch, its share of that.
    pub total: Duration,
    pub best: Duration,
}

impl Stats {
    /// The highest tier that ran a stage, in the order `cpu`, `interp`, `jit`. `None` if no stage
    /// ran.
    pub fn tier(&self) -> Option<Tier> {
        let ran =
            |&tier: &Tier| self.stages.iter().flat_map(|it| &it.tiers).any(|it| it.tier == tier);
        Tier::RANKED.into_iter().rfind(ran)
    }

    /// Adds a later run of the same script.
    #[doc(hidden)]
    pub fn merge(&mut self, later: &Self) {
        self.elapsed += later.elapsed;
        self.launches += later.launches;
        self.graph_launches += later.graph_launches;
        self.instantiations += later.instantiations;
        self.kernels = later.kernels;
        self.events.extend_from_slice(&later.events);
        for (index, stage) in later.stages.iter().enumerate() {
            match self.stages.get_mut(index) {
                Some(ours) => stage.tiers.iter().for_each(|&tier| ours.add(tier)),
                None => self.stages.push(stage.clone()),
            }
        }
    }
}

impl StageStats {
    pub(crate) fn add(&mut self, more: TierStats) {
        match self.tiers.iter_mut().find(|stats| stats.tier == more.tier) {
            Some(stats) => {
                stats.runs += more.runs;
                stats.launches += more.launches;
                stats.total += more.total;
                stats.best = stats.best.min(more.best);
            }
            None => self.tiers.push(more),
        }
    }
}

fn milliseconds(time: Duration) -> f64 {
    time.as_secs_f64() * 1e3
}

impl Stats {
    /// The part of the display that is the script's own.
    pub(crate) fn by_stage(&self) -> impl fmt::Display {
        fmt::from_fn(|f| {
            for event in &self.events {
                writeln!(f, "{event}")?;
            }
            write!(f, "stage       tier        runs  launches    total ms     best ms")?;
            for stage in &self.stages {
                for &TierStats { tier, runs, launches, total, best } in &stage.tiers {
                    let (line, total, best) = (stage.line, milliseconds(total), milliseconds(best));
                    write!(
                        f,
                        "\nline {line:<6} {tier:<6} {runs:>9} {launches:>9} {total:>11.3} {best:>11.3}"
                    )?;
                }
            }
            Ok(())
        })
    }

    /// The part of the display that a batch's scripts have in common.
    pub(crate) fn totals(&self) -> impl fmt::Display {
        fmt::from_fn(|f| {
            let KernelStats { compiled, read, functions } = self.kernels;
            if compiled + read > 0 {
                writeln!(f, "kernels: {compiled} compiled, {read} read from the cache")?;
            }
            if functions > 0 {
                writeln!(f, "library functions: {functions} compiled")?;
            }
            let Self { launches, graph_launches, instantiations, .. } = self;
            if *graph_launches > 0 {
                let graphs =
                    format_args!("{graph_launches} of a graph, {instantiations} instantiated");
                writeln!(f, "launches: {launches} by the host ({graphs})")?;
            } else if *launches > 0 {
                writeln!(f, "launches: {launches}")?;
            }
            write!(f, "{:.3} ms in all", milliseconds(self.elapsed))
        })
    }
}

impl fmt::Display for Stats {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}\n{}", self.by_stage(), self.totals())
    }
}
