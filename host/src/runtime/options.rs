//! How to run a script.

use std::fmt;
use std::str::FromStr;
use std::sync::Arc;
use std::time::Duration;

use crate::device::Stream;
use crate::sys::cancel::{CancelToken, Monitor, ProgressCallback};
use crate::{Error, Trap};

/// What runs a script's stages. All give the same bits.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Tier {
    /// Starts at once, moves to a GPU if there is one and the job is worth it, and compiles what
    /// stays hot.
    #[default]
    Auto,
    /// A vector interpreter on all cores.
    Cpu,
    /// The interpreter kernel, on a GPU.
    Interp,
    /// Kernels compiled for the script, on a GPU.
    Jit,
}

impl Tier {
    /// The tiers that run code, in the order in which `auto` promotes a stage.
    pub(crate) const RANKED: [Self; 3] = [Self::Cpu, Self::Interp, Self::Jit];

    pub(crate) fn rank(self) -> usize {
        Self::RANKED.iter().take_while(|&&lower| lower != self).count()
    }

    fn name(self) -> &'static str {
        match self {
            Self::Auto => "auto",
            Self::Cpu => "cpu",
            Self::Interp => "interp",
            Self::Jit => "jit",
        }
    }
}

impl fmt::Display for Tier {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.pad(self.name())
    }
}

impl FromStr for Tier {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self, Error> {
        let tiers = [Self::Auto, Self::Cpu, Self::Interp, Self::Jit];
        tiers.into_iter().find(|tier| tier.name() == name).ok_or_else(|| {
            Error::Input(format!("there is no tier `{name}`: choose auto, cpu, interp or jit"))
        })
    }
}

type Printer = Arc<dyn Fn(&str) + Send + Sync>;

/// The settings of a run. Start from [`Options::default`] and set what you need.
#[derive(Clone, Default)]
#[non_exhaustive]
pub struct Options {
    /// A GPU tier that is asked for by name and is missing gives an error.
    pub tier: Tier,
    /// Which GPU, counted from 0.
    pub device: usize,
    /// The run comes after the work that is queued on this stream of that GPU. Without it, the run
    /// is on the calling thread's own stream.
    pub stream: Option<Stream>,
    /// Permits fusing, flushed subnormals and the GPU's approximate instructions, so that tiers
    /// may differ.
    pub fast_math: bool,
    /// The loop bodies that each item may enter. Top-level code is one item.
    pub fuel: Option<u64>,
    /// The wall time that the run may take, waits for a compile included.
    pub timeout: Option<Duration>,
    /// The bytes that the script's results, scratch arrays and reductions may take. A run that
    /// needs more is refused with [`Error::Input`] before it takes them, alike on every tier.
    pub memory: Option<u64>,
    /// Ends the run, or every script of a batch that has yet to end, with [`Error::Cancelled`].
    pub cancel: Option<CancelToken>,
    /// Is called every 20 ms or so while a run or batch lasts, on the thread that asked for it.
    /// To stop the run, it can cancel the token.
    pub progress: Option<ProgressCallback>,
    /// Receives each line that the script prints. Without it, lines go to standard output.
    pub print: Option<Printer>,
    /// Makes the CPU tier look for races, and is told of the first in each run of a stage.
    #[doc(hidden)]
    pub on_race: Option<Arc<dyn Fn(Trap) + Send + Sync>>,
    #[doc(hidden)]
    pub tuning: Tuning,
}

impl Options {
    /// For a run that begins now.
    pub(crate) fn monitor(&self) -> Monitor {
        Monitor::new(self.timeout, self.cancel.clone(), self.progress.clone())
    }
}

/// Overrides that make rare paths common, for tests. None changes a result.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Tuning {
    /// The most slots that the interpreter keeps in shared memory; the rest spill.
    pub shared_slots: Option<u32>,
    /// The number of work units to aim for in a stage. Few units make each walk many tiles.
    pub units: Option<u32>,
    /// Counts every array as too large for 32-bit positions.
    pub huge_arrays: bool,
    /// A clock for `auto`'s policy, by which each run or slice of a stage takes this long.
    pub stage_time: Option<Duration>,
    /// Has the host launch each stage, as it must on a driver without conditional graph nodes.
    pub host_drives: bool,
    /// Takes the clock out of a graph's slices: each ends after this many groups of stages.
    pub groups_a_slice: Option<u32>,
    /// A run on a named tier starts on the CPU, and moves up once so many slices have run.
    pub promotions: Option<[u32; 2]>,
    /// Each stage that the host launches is cut into at least about so many slices.
    pub slices: Option<u32>,
    /// Every other slice is abandoned, if it lasts until a review.
    pub abandons: bool,
    /// New bodies run on `interp` in slices of so many, however little work they have.
    pub segment: Option<u32>,
}

impl Tuning {
    /// Overrides nothing.
    pub const NONE: Self = Self {
        shared_slots: None,
        units: None,
        huge_arrays: false,
        stage_time: None,
        host_drives: false,
        groups_a_slice: None,
        promotions: None,
        slices: None,
        abandons: false,
        segment: None,
    };
}
