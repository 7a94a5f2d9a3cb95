//! Runs a script: evaluates its top-level code, and hands each stage to a tier.

mod bind;
mod buffer;
mod estimate;
mod prepared;
mod report;
mod stage;
mod tiers;
mod top;

use std::sync::Arc;
use std::time::Instant;

use gpuvm_asm::Verified;
use gpuvm_asm::plan::Plan;

use buffer::Buffer;
use prepared::Prepared;
pub use prepared::{Key, Preparations};

use crate::gpu::Device;
use crate::stats::StageStats;
use crate::{Error, Inputs, Options, Outputs, Result, Stats};

/// The state of one run.
struct Run<'a> {
    prepared: &'a Arc<Prepared>,
    plan: &'a Plan,
    options: &'a Options,
    /// By array id.
    buffers: Vec<Buffer<'a>>,
    deadline: Option<Instant>,
    /// Lines that the script has asked to print.
    printed: u64,
    /// Seconds that a GPU would have saved so far, had the arrays been there.
    forgone: f64,
    stats: Stats,
}

/// Why top-level code did not reach its end.
enum Stop {
    Failed(Error),
    /// An array is too large for this plan's 32-bit positions. Nothing has happened yet.
    HugeArray,
}

impl From<Error> for Stop {
    fn from(error: Error) -> Self {
        Self::Failed(error)
    }
}

pub fn run(
    program: &Verified,
    preparations: &Preparations,
    inputs: &Inputs,
    options: &Options,
) -> Result<Outputs> {
    let start = Instant::now();
    tiers::check_available(options)?;
    let mut key = Key::of(options);
    loop {
        let prepared = &preparations.get(program, key);
        let plan = &prepared.plan;
        let stages =
            plan.stages.iter().map(|stage| StageStats { line: stage.line, tiers: Vec::new() });
        let mut run = Run {
            prepared,
            plan,
            options,
            buffers: bind::bind(plan, inputs)?,
            deadline: options.timeout.and_then(|timeout| start.checked_add(timeout)),
            printed: 0,
            forgone: 0.0,
            stats: Stats { stages: stages.collect(), ..Stats::default() },
        };
        let outcome = run.evaluate();
        run.note_unprinted();
        match outcome {
            Ok(()) => return run.into_outputs(start),
            Err(Stop::Failed(error)) => return Err(error),
            Err(Stop::HugeArray) => key.settings.huge_arrays = true,
        }
    }
}

impl Run<'_> {
    fn into_outputs(mut self, start: Instant) -> Result<Outputs> {
        let all = self.plan.arrays.iter().zip(self.buffers);
        let arrays = all
            .filter(|(array, _)| array.role.is_result())
            .map(|(array, buffer)| Ok((array.name.clone(), buffer.into_array()?)))
            .collect::<Result<_>>()?;
        if let Some(gpu) = Device::numbered(self.options.device).gpu.ready() {
            self.stats.kernels = gpu.cache.stats();
        }
        self.stats.elapsed = start.elapsed();
        Ok(Outputs { arrays, stats: self.stats })
    }

    fn check_deadline(&self) -> Result<()> {
        match self.deadline {
            Some(deadline) if Instant::now() >= deadline => Err(self.timed_out()),
            _ => Ok(()),
        }
    }

    fn timed_out(&self) -> Error {
        Error::Timeout(self.options.timeout.unwrap_or_default())
    }
}
