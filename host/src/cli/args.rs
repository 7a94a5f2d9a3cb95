//! The command's grammar and help.

use std::num::NonZeroU64;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use clap::builder::{PossibleValuesParser, TypedValueParser};
use clap::{Args, Parser, ValueHint};
use gpuvm_base::number::Numeric;
use gpuvm_files::{Integers, TableOptions, Timing};

use super::{interrupt, terminal};
use crate::{Dialect, OnError, Options, Tier};

const EXAMPLES: &str = "\
Examples:
  gpuvm run blur.gs -i photo=cat.png -p radius=3 -o blurred=soft.png
  gpuvm eval 'sqrt(x**2 + y**2)' -i points.csv -o r.csv
  gpuvm asm blur.gs -o blur.gvm
  gpuvm compare blur.gs -i photo=cat.png

Exit status: 0 done; 1 a trap, time-out or mismatch; 2 a bad script, input or call.";

const RUN_EXAMPLES: &str = "\
Examples:
  gpuvm run blur.gs -i photo=cat.png -p radius=3 -o blurred=soft.png
  gpuvm run fit.gs -i data.csv --json              # columns bind to inputs by name
  gpuvm run kmeans.gs -i points=data.csv:x,y       # two columns as one input
  gpuvm run fitness.gs -i data.csv -f model=@formulas.txt -o loss.npy
  gpuvm run heat.gs -i plate.npy --repeat 100 --stats
  gpuvm run a.gs b.gs -i x.npy -o '{}.npy'         # a batch; {} is each script's stem
  gpuvm run ripples.gs --frames 120 -o ripples.gif

Files: .npy, .npz, .csv, .tsv, .parquet, .png, .jpg, and to write .gif; `-` is standard input or output.";

const EVAL_EXAMPLES: &str = "\
Examples:
  gpuvm eval 'sqrt(x**2 + y**2)' -i points.csv -o r.csv
  gpuvm eval '`Unit price` * (1 + rate)' -i sales.parquet -p rate=0.2 --json
  gpuvm eval 'sqrt(mean((x - y)**2))' -i points.csv
  gpuvm eval 'a - mean(a, axis=0)' -i a=samples.npy -o centred.npy
  gpuvm eval '1 - photo' -i photo=cat.png -o negative.png";

/// Runs scripts and formulas on the GPU, or on the CPU, with the same bits.
#[derive(Parser)]
#[command(name = "gpuvm", bin_name = "gpuvm", version, after_help = EXAMPLES)]
pub enum Command {
    /// Run a script, or several as a batch
    #[command(after_help = RUN_EXAMPLES)]
    Run {
        /// A .gs, .gasm or .gvm file. Several share launches, and each takes what it declares
        #[arg(required = true, value_name = "SCRIPT")]
        scripts: Vec<PathBuf>,
        #[command(flatten)]
        data: Data,
        #[command(flatten)]
        functions: Functions,
        #[command(flatten)]
        job: Job,
        #[command(flatten)]
        animation: Animation,
    },
    /// Run a script, and again whenever it, a library, a file of formulas or an input changes
    #[command(after_help = "Example:\n  gpuvm watch blur.gs -i photo=cat.png -o soft.png")]
    Watch {
        /// A .gs, .gasm or .gvm file
        script: PathBuf,
        #[command(flatten)]
        data: Data,
        #[command(flatten)]
        functions: Functions,
        #[command(flatten)]
        job: Job,
    },
    /// Evaluate a formula over columns or arrays
    #[command(after_help = EVAL_EXAMPLES)]
    Eval {
        /// One expression, whose free names are columns, arrays or params
        #[arg(allow_hyphen_values = true)]
        formula: String,
        /// The tool that printed it: gplearn or operon. Its X0 or X1 is the first column of -i X=FILE
        #[arg(long, value_name = "TOOL", default_value_t, hide_default_value = true)]
        dialect: Dialect,
        /// The type of CSV columns of whole numbers [default: f64, up to 2^53]
        #[arg(long, value_name = "TYPE", help_heading = "Tables")]
        integers: Option<Integers>,
        #[command(flatten)]
        data: Data,
        #[command(flatten)]
        job: Job,
    },
    /// Run a script on every available tier, and show where they differ
    #[command(after_help = "Example:\n  gpuvm compare blur.gs -i photo=cat.png -p radius=3")]
    Compare {
        /// A .gs, .gasm or .gvm file
        script: PathBuf,
        #[command(flatten)]
        data: Data,
        #[command(flatten)]
        functions: Functions,
        #[command(flatten)]
        limits: Limits,
    },
    /// Report a script's errors and warnings without running it
    #[command(after_help = "Example:\n  gpuvm check blur.gs")]
    Check {
        /// A .gs, .gasm or .gvm file
        script: PathBuf,
    },
    /// Compile a script or assembly text to bytecode
    #[command(after_help = "Example:\n  gpuvm asm blur.gs -o blur.gvm")]
    Asm {
        /// A .gs or .gasm file
        script: PathBuf,
        /// The file to write [default: the script's, ending in .gvm]
        #[arg(short, long, value_name = "FILE")]
        output: Option<PathBuf>,
    },
    /// Print a script's bytecode as assembly text
    #[command(after_help = "Example:\n  gpuvm disasm blur.gvm > blur.gasm")]
    Disasm {
        /// A .gs, .gasm or .gvm file
        script: PathBuf,
    },
    /// Print the PTX that the JIT makes of each stage
    #[command(after_help = "Example:\n  gpuvm ptx blur.gs --fast-math")]
    Ptx {
        /// A .gs, .gasm or .gvm file
        script: PathBuf,
        #[command(flatten)]
        limits: Limits,
    },
    /// Describe this machine's CPU and GPUs
    Info,
    /// Show, fill or empty the cache of compiled kernels
    #[command(after_help = "Example:\n  gpuvm cache --clear\n\nGPUVM_CACHE_DIR moves the cache.")]
    Cache {
        /// Remove every entry
        #[arg(long)]
        clear: bool,
        #[arg(value_parser = ["clear"], hide = true)]
        action: Option<String>,
        /// Compile the kernels that all scripts share, which takes some seconds
        #[arg(long, conflicts_with_all = ["clear", "action"])]
        warm: bool,
        /// The GPU to compile them for
        #[arg(long, value_name = "N", default_value_t = 0, requires = "warm")]
        device: usize,
    },
    /// Print a completion script for a shell
    #[command(after_help = "Example:\n  source <(gpuvm completions bash)")]
    Completions {
        /// The shell that will load it
        shell: clap_complete::Shell,
    },
}

impl Command {
    pub fn memory_budget(&self) -> Option<u64> {
        match self {
            Self::Run { job, .. } | Self::Watch { job, .. } | Self::Eval { job, .. } => {
                job.limits.memory
            }
            Self::Compare { limits, .. } => limits.memory,
            _ => None,
        }
    }
}

// What goes into a run.
#[derive(Args)]
pub struct Data {
    /// An input. Without NAME, columns or arrays bind by name; FILE:a,b picks columns
    #[arg(short, long = "input", value_name = "[NAME=]FILE", value_hint = ValueHint::FilePath)]
    pub inputs: Vec<String>,
    /// A param, such as radius=3, wrap=true, tint=1,0.5,0 or light.power=2
    #[arg(short, long = "param", value_name = "NAME=VALUE")]
    pub params: Vec<String>,
    #[command(flatten)]
    pub tables: TableOptions,
}

// The bodies of a script's `extern fn`s.
#[derive(Args)]
#[command(next_help_heading = None)]
pub struct Functions {
    /// The body of an extern fn. For a table, repeat it, or give a file with a formula a line
    #[arg(short, long = "function", value_name = "NAME=FORMULA|@FILE")]
    pub functions: Vec<String>,
    /// The tool that printed the formulas: gplearn or operon
    #[arg(long, value_name = "TOOL", default_value_t, hide_default_value = true)]
    pub dialect: Dialect,
    /// With `trap`, a formula that does not compile draws a warning, and traps if it is called
    #[arg(long, value_name = "raise|trap", default_value = "raise")]
    pub on_error: OnError,
}

// Where a run happens, and what becomes of its results.
#[derive(Args)]
#[command(next_help_heading = None)]
pub struct Job {
    /// Where a result goes. Without NAME, the only array result, or all as columns
    #[arg(short, long = "output", value_name = "[NAME=]FILE", value_hint = ValueHint::FilePath)]
    pub outputs: Vec<String>,
    /// Print the other results in full, as one JSON object
    #[arg(long)]
    pub json: bool,
    /// What runs the stages
    #[arg(long, env = "GPUVM_TIER", default_value = "auto", value_parser = tier())]
    pub tier: Tier,
    #[command(flatten)]
    pub limits: Limits,
    /// Run this many times, so that hot code is promoted
    #[arg(long, value_name = "N", default_value = "1", value_parser = repeats)]
    pub repeat: NonZeroU64,
    /// Show each stage's tier, launches and times on standard error
    #[arg(long)]
    pub stats: bool,
}

// How `run` renders an animation.
#[derive(Args)]
#[command(next_help_heading = "Animation")]
pub struct Animation {
    /// Run once for each frame, counting in `param frame` and carrying inout arrays. -o takes a
    /// .gif, a .png, or numbered files such as %04d.png
    #[arg(long, value_name = "N", value_parser = frames, conflicts_with = "repeat")]
    frames: Option<u32>,
    /// Frames a second
    #[arg(long, value_name = "RATE", default_value = "25", value_parser = rate, requires = "frames")]
    fps: f64,
}

impl Animation {
    pub fn timing(&self) -> Option<Timing> {
        self.frames.map(|frames| Timing { frames, rate: self.fps })
    }
}

// The settings that every tier shares.
#[derive(Args)]
pub struct Limits {
    /// Trap when an item enters more loop bodies than this
    #[arg(long, value_name = "N", value_parser = count)]
    fuel: Option<u64>,
    /// Stop a run that takes longer than this
    #[arg(long, value_name = "SECONDS", value_parser = seconds)]
    timeout: Option<Duration>,
    /// Refuse a run whose own arrays, or a file whose contents, would take more, such as 500M or 2G
    #[arg(long, value_name = "BYTES", value_parser = bytes)]
    memory: Option<u64>,
    /// Permit fused, reordered and approximate arithmetic; tiers may then differ
    #[arg(long)]
    fast_math: bool,
    /// Which GPU, as `gpuvm info` numbers them
    #[arg(long, value_name = "N", default_value_t = 0)]
    device: usize,
}

impl Limits {
    pub fn options(&self, tier: Tier) -> Options {
        let &Self { fuel, timeout, memory, fast_math, device } = self;
        let (cancel, progress) = (Some(interrupt::token()), Some(Arc::new(terminal::tell) as _));
        Options {
            tier,
            fuel,
            timeout,
            memory,
            fast_math,
            device,
            cancel,
            progress,
            ..Options::default()
        }
    }
}

fn tier() -> impl TypedValueParser<Value = Tier> {
    // An environment variable that is set but empty counts as unset.
    let unset = clap::builder::PossibleValue::new("").hide(true);
    let names = ["auto".into(), "cpu".into(), "interp".into(), "jit".into(), unset];
    PossibleValuesParser::new(names).map(|name| name.parse().unwrap_or_default())
}

fn count(text: &str) -> Result<u64, &'static str> {
    u64::parse(&text.replace('_', "")).ok_or("expected a whole number, such as 1000 or 1e6")
}

/// `K`, `M`, `G` and `T` are powers of 1,024, with or without `B` or `iB`.
fn bytes(text: &str) -> Result<u64, &'static str> {
    let text = text.to_ascii_uppercase().replace('_', "");
    let text = text.strip_suffix("IB").or(text.strip_suffix('B')).unwrap_or(&text);
    let mut scaled = (1..)
        .zip("KMGT".chars())
        .filter_map(|(power, unit)| Some((text.strip_suffix(unit)?, power)));
    let (number, power) = scaled.next().unwrap_or((text, 0));
    match number.trim().parse::<f64>() {
        Ok(number) if number >= 0.0 => Ok((number * 1024f64.powi(power)) as u64),
        _ => Err("expected a number of bytes, such as 1000000, 500M or 1.5G"),
    }
}

fn repeats(text: &str) -> Result<NonZeroU64, &'static str> {
    NonZeroU64::new(count(text)?).ok_or("expected at least 1")
}

fn frames(text: &str) -> Result<u32, &'static str> {
    // An animated PNG numbers two chunks for each frame, in 31 bits.
    let frames = u32::try_from(repeats(text)?.get()).ok().filter(|&frames| frames <= 1_000_000_000);
    frames.ok_or("expected at most 1000000000")
}

fn rate(text: &str) -> Result<f64, &'static str> {
    let rate = text.parse().ok().filter(|rate| (0.01..=1000.0).contains(rate));
    rate.ok_or("expected a number from 0.01 to 1000, such as 30 or 12.5")
}

fn seconds(text: &str) -> Result<Duration, &'static str> {
    // A century is as good as for ever, and a deadline that far off cannot overflow.
    const CENTURY: f64 = 3.2e9;
    match text.parse::<f64>() {
        Ok(seconds) if seconds > 0.0 => Ok(Duration::from_secs_f64(seconds.min(CENTURY))),
        _ => Err("expected a number of seconds above 0, such as 30 or 0.5"),
    }
}

#[cfg(test)]
mod tests {
    use clap::CommandFactory;

    #[test]
    fn sizes_have_units() {
        let sizes = ["0", "1_000", "2k", "1.5 GiB", "3MB", "1e3", "-1", "nan", "G", "2X"];
        let read = sizes.map(|text| super::bytes(text).ok());
        assert_eq!(read[..6], [0, 1000, 2048, 3 << 29, 3 << 20, 1000].map(Some));
        assert_eq!(read[6..], [None; 4]);
    }

    #[test]
    fn the_grammar_is_consistent() {
        super::Command::command().debug_assert();
    }
}
