//! Where a test runs: a tier, and the device behind it.

use std::fmt;
use std::sync::{Arc, LazyLock, mpsc};

use gpuvm::{Options, Tier};

use crate::emulator;
use crate::harness::{Outcome, Stop, flag};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Target {
    pub tier: Tier,
    /// Whether a PTX evaluator stands in for the GPU.
    pub emulated: bool,
    /// Whether that is given the PTX of sm_80 and later, and not that of sm_75.
    pub is_sm_80: bool,
}

impl Target {
    pub const CPU: Self = Self { tier: Tier::Cpu, emulated: false, is_sm_80: false };
    pub const INTERP: Self = Self { tier: Tier::Interp, emulated: false, is_sm_80: false };
    pub const JIT: Self = Self { tier: Tier::Jit, emulated: false, is_sm_80: false };

    /// The targets that run at full speed.
    pub const NATIVE: &[Self] = &[Self::CPU, Self::INTERP, Self::JIT];
    /// The emulated targets too, which suit only small cases.
    pub const ALL: &[Self] = &[
        Self::CPU,
        Self::INTERP,
        Self::JIT,
        Self { emulated: true, ..Self::INTERP },
        Self { emulated: true, ..Self::JIT },
    ];

    /// Some operations on `f32` have other PTX there.
    pub const SM_80: &[Self] =
        &[Self { is_sm_80: true, ..Self::ALL[3] }, Self { is_sm_80: true, ..Self::ALL[4] }];

    /// The options that choose this target. If it is missing, the test is skipped.
    pub fn options(self) -> Outcome<Options> {
        let mut options = Options::default();
        options.tier = self.tier;
        if self.emulated {
            options.device = emulator::device(self.tier, self.is_sm_80);
        } else if self.is_gpu() {
            require_gpu()?;
        }
        Ok(options)
    }

    /// Whether this target is a real GPU.
    pub fn is_gpu(self) -> bool {
        self.tier != Tier::Cpu && !self.emulated
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let emulated = if self.is_sm_80 { "emulated sm_80 " } else { "emulated " };
        write!(f, "{}{}", if self.emulated { emulated } else { "" }, self.tier)
    }
}

/// Skips the test if there is no GPU, or fails it under `GPUVM_REQUIRE_GPU=1`.
pub fn require_gpu() -> Outcome {
    static GPU: LazyLock<gpuvm::Result<()>> =
        LazyLock::new(|| gpuvm::internal::device_info(0).map(drop));
    GPU.clone().map_err(|error| match flag("GPUVM_REQUIRE_GPU") {
        true => Stop::Failed(format!("GPUVM_REQUIRE_GPU is set, but {error}")),
        false => Stop::Skipped("no GPU".into()),
    })
}

/// Sends the lines that a run prints to the receiver.
pub fn capture_printing(options: &mut Options) -> mpsc::Receiver<String> {
    let (sender, receiver) = mpsc::channel();
    options.print = Some(Arc::new(move |line| drop(sender.send(line.to_owned()))));
    receiver
}
