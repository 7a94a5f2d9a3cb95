//! Generated scripts: each seed gives a well-typed script with no races, whose results, trap and
//! printed lines every target must share with a plain evaluator, bit for bit.

mod builtins;
mod evaluate;
mod tree;
mod write;

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, OnceLock};
use std::time::{Duration, Instant};

use gpuvm::internal::Tuning;
use gpuvm::{Array, Bodies, Error, Inputs, Options, Script};

use crate::batches::Case;
use crate::harness::{Outcome, Suite, setting};
use crate::target::{Target, capture_printing};
use crate::{ensure, values};
use evaluate::{Answer, Trap, evaluate};
use tree::Program;
use write::Length;

const DEFAULT_PROGRAMS: u64 = 100;
/// This seed and all above it give short scripts.
const FIRST_SHORT: u64 = 1_000_000_000;
const SEEDS_A_TEST: u64 = 10;
const RECENT_SEEDS: u64 = 1000;
/// Programs that take the evaluator more steps are passed over.
const MOST_STEPS: usize = 400_000;
/// A run may drop lines, if there are more than so many.
const MOST_PRINTED: usize = 100;
/// Shrinking takes many compiles, so only the first failures get it, and only for so long.
const FAILURES_SHRUNK: usize = 12;
const SHRINKING_TIME: Duration = Duration::from_secs(15);

pub fn register(suite: &mut Suite) {
    if let Some(seed) = setting("GPUVM_TEST_SEED") {
        println!("{}", Sample::new(seed).listing());
        return suite
            .add_on(Target::ALL, format!("generated/{seed}"), move |target| check(seed, target));
    }
    let count = setting("GPUVM_TEST_PROGRAMS").unwrap_or(DEFAULT_PROGRAMS);
    let first = setting("GPUVM_TEST_FIRST_SEED");
    for first in first.map_or(vec![0, FIRST_SHORT], |first| vec![first]) {
        add_seeds(suite, first, count);
    }
    suite.add("generated/variety", || variety(0));
    suite.add("generated/variety of short scripts", || variety(FIRST_SHORT));
    suite.add("generated/variety of features", || {
        has_every_feature((0..DEFAULT_PROGRAMS).map(|seed| Sample::shared(seed).program.script()))?;
        let short = |seed| write::program(fastrand::Rng::with_seed(seed), &Length::SHORT).script();
        has_every_feature((0..10 * DEFAULT_PROGRAMS).map(short))
    });
}

fn add_seeds(suite: &mut Suite, first: u64, count: u64) {
    for test in 0..count.div_ceil(SEEDS_A_TEST) {
        let seeds = first + test * SEEDS_A_TEST..first + count.min((test + 1) * SEEDS_A_TEST);
        let emulated = if test % 2 == 0 { &Target::ALL[3..] } else { Target::SM_80 };
        suite.add_on(
            &[Target::NATIVE, emulated].concat(),
            format!("generated/{seeds:?}"),
            move |target| seeds.clone().try_for_each(|seed| check(seed, target)),
        );
    }
}

/// The script of a seed, and the options that it runs with.
pub fn sample(seed: u64) -> (String, Options) {
    let sample = Sample::shared(seed);
    (sample.program.script(), sample.options(Options::default()))
}

/// The script of a seed, compiled, and its inputs.
pub fn case(seed: u64) -> gpuvm::Result<Case> {
    let sample = Sample::shared(seed);
    let (script, bodies) = sample.compile()?;
    let names = sample.program.externs.iter().map(|(name, _)| name.clone());
    Ok(Case { script, arrays: sample.arrays(), bodies: names.zip(bodies).collect() })
}

struct Sample {
    program: Program,
    fuel: Option<u64>,
    tuning: Tuning,
    is_submitted: bool,
    answer: Answer,
}

impl Sample {
    /// Evaluating a program takes longer than running it, so the tests share the usual ones, and any
    /// other while it is recent.
    fn shared(seed: u64) -> Arc<Self> {
        type Shared = Arc<OnceLock<Arc<Sample>>>;
        static KEPT: Mutex<BTreeMap<u64, Shared>> = Mutex::new(BTreeMap::new());
        let mut kept = KEPT.lock().expect("nothing panics under it");
        kept.retain(|&other, _| {
            other % FIRST_SHORT < DEFAULT_PROGRAMS || other + RECENT_SEEDS > seed
        });
        let sample = kept.entry(seed).or_default().clone();
        drop(kept);
        sample.get_or_init(|| Arc::new(Self::new(seed))).clone()
    }

    fn new(seed: u64) -> Self {
        let mut random = fastrand::Rng::with_seed(seed);
        let length = if seed < FIRST_SHORT { &Length::LONG } else { &Length::SHORT };
        loop {
            let program = write::program(random.fork(), length);
            let Some(mut answer) = evaluate(&program, None, MOST_STEPS) else { continue };
            // Just enough fuel, or else too little: a tier that counts one unit amiss shows.
            let used = answer.fuel_used;
            let fuel = match random.u32(..20) {
                _ if program.has_trees => None,
                0 => Some(used.saturating_sub(1)),
                1 => Some(random.u64(..=used)),
                2..6 => Some(used),
                _ => None,
            };
            if fuel.is_some_and(|fuel| fuel < used) {
                let Some(starved) = evaluate(&program, fuel, MOST_STEPS) else { continue };
                answer = starved;
            }
            let tuning = Tuning {
                shared_slots: (random.u32(..3) == 0).then(|| random.u32(2..12)),
                units: (random.u32(..3) == 0).then(|| random.u32(1..4)),
                huge_arrays: random.u32(..5) == 0,
                host_drives: random.u32(..8) == 0,
                groups_a_slice: (random.u32(..2) == 0).then(|| random.u32(1..4)),
                promotions: (random.u32(..3) == 0).then(|| [random.u32(..3), random.u32(1..8)]),
                ..Tuning::NONE
            };
            // These do not draw on `random`, so that each seed keeps its script.
            let slices = (seed % 3 == 1).then_some(2 + seed as u32 % 4);
            let tuning = Tuning { slices, abandons: seed % 6 == 1, ..tuning };
            let sample = Self { program, fuel, tuning, is_submitted: seed % 3 == 2, answer };
            // Random constants sometimes overflow when they meet, which the compiler refuses.
            if !sample.compile().is_err_and(|it| it.to_string().contains("is beyond the range")) {
                return sample;
            }
        }
    }

    fn options(&self, mut options: Options) -> Options {
        (options.fuel, options.tuning) = (self.fuel, self.tuning);
        options
    }

    fn compile(&self) -> gpuvm::Result<(Script, Vec<Bodies>)> {
        let script = Script::compile("generated.gs", &self.program.script())?;
        let bodies = self.program.externs.iter().map(|(name, bodies)| {
            script.bodies(name, &Vec::from_iter(bodies.iter().map(|it| self.program.body(it))))
        });
        bodies.collect::<gpuvm::Result<_>>().map(|bodies| (script, bodies))
    }

    fn arrays(&self) -> Vec<(String, Array)> {
        let cells = self.program.inputs.iter().flat_map(|&slot| self.program.cells[slot].arrays());
        cells.map(|(name, values)| (name, values.to_array())).collect()
    }

    /// Says how a run first differs from the answer.
    fn compare(
        &self,
        (script, bodies): &(Script, Vec<Bodies>),
        options: &Options,
    ) -> Result<(), String> {
        let arrays = self.arrays();
        let inputs: Inputs = arrays.iter().map(|(name, array)| (name.as_str(), array)).collect();
        let tables = self.program.externs.iter().map(|(name, _)| name).zip(bodies);
        let inputs = tables.fold(inputs, |all, (name, bodies)| all.with_bodies(name, bodies));
        let mut options = options.clone();
        let printed = capture_printing(&mut options);
        let result = match self.is_submitted {
            true => script.submit(&inputs, &options).and_then(gpuvm::Pending::wait),
            false => script.run(&inputs, &options),
        };
        let (outputs, results) = match (result, &self.answer.ending) {
            (Ok(outputs), Ok(results)) => (outputs, results),
            (
                Err(Error::Trap(gpuvm::Trap { line, item, iteration, message, .. })),
                Err(expected),
            ) => {
                // The evaluator does not follow which body led to a function of the script.
                let message = message.split(", called from ").next().unwrap_or_default().into();
                let trap = Trap { line, item, iteration, message };
                ensure!(trap == *expected, "{trap:?}, not {expected:?}");
                return Ok(());
            }
            (Ok(_), Err(expected)) => {
                return Err(format!("no trap, but there must be {expected:?}"));
            }
            (Err(error), _) => return Err(error.to_string()),
        };
        results.iter().try_for_each(|(name, expected)| values::expect(&outputs, name, expected))?;
        let [mut printed, mut expected] =
            [printed.try_iter().collect(), self.answer.printed.clone()];
        printed.sort();
        expected.sort();
        ensure!(
            expected.len() > MOST_PRINTED || printed == expected,
            "printed {printed:?}, not {expected:?}"
        );
        Ok(())
    }

    /// Blanks each statement without which the run still differs, and gives the last difference.
    fn shrink(&mut self, options: &Options, mut difference: String) -> String {
        let deadline = Instant::now() + SHRINKING_TIME;
        for lines in self.program.statements().iter().cycle().take(2 * self.program.lines.len()) {
            if self.program.lines[lines.start].is_empty() || Instant::now() > deadline {
                continue;
            }
            let before = self.program.lines.clone();
            self.program.lines[lines.clone()].fill(String::new());
            let still = self.compile().ok().and_then(|script| {
                self.answer = evaluate(&self.program, self.fuel, MOST_STEPS)?;
                self.compare(&script, options).err()
            });
            match still {
                Some(still) => difference = still,
                None => self.program.lines = before,
            }
        }
        difference
    }

    /// The lines that are left, numbered, and the shapes and scalars that went in.
    fn listing(&self) -> String {
        let lines = self.program.lines.iter().zip(1..).filter(|(line, _)| !line.is_empty());
        let inputs = self.program.inputs.iter().flat_map(|&slot| self.program.cells[slot].arrays());
        let inputs = inputs.map(|(name, values)| match values.shape[..] {
            [] => format!("{name} = {}; ", values.items[0]),
            _ => format!("{name}: {:?}; ", values.shape),
        });
        lines.map(|(line, number)| format!("{number:3} {line}\n")).chain(inputs).collect()
    }
}

fn check(seed: u64, target: Target) -> Outcome {
    static FAILURES: AtomicUsize = AtomicUsize::new(0);
    let sample = Sample::shared(seed);
    let options = sample.options(target.options()?);
    let script = sample.compile().map_err(|error| format!("GPUVM_TEST_SEED={seed}: {error}"))?;
    let Err(mut difference) = sample.compare(&script, &options) else { return Ok(()) };
    let mut sample = Sample::new(seed);
    if FAILURES.fetch_add(1, Ordering::Relaxed) < FAILURES_SHRUNK {
        difference = sample.shrink(&options, difference);
    }
    let (fuel, tuning, listing) = (sample.fuel, sample.tuning, sample.listing());
    Err(format!("GPUVM_TEST_SEED={seed}: {difference}\nfuel {fuel:?}, {tuning:?}\n{listing}")
        .into())
}

/// The comparison is worth little if most programs trap, or most results are NaN or zero.
fn variety(first: u64) -> Outcome {
    let (mut traps, mut arrays, mut zero, mut nan) = (0, 0.0, 0.0, 0.0);
    for seed in first..first + DEFAULT_PROGRAMS {
        let Sample { answer, .. } = &*Sample::shared(seed);
        traps += u64::from(answer.ending.is_err());
        for (_, array) in answer.ending.iter().flatten().filter(|(_, it)| !it.items.is_empty()) {
            let share = |is: fn(f64) -> bool| {
                let count = array.items.iter().filter(|&&item| is(values::to_f64(item))).count();
                count as f64 / array.items.len() as f64
            };
            (arrays, zero, nan) =
                (arrays + 1.0, zero + share(|x| x == 0.0), nan + share(f64::is_nan));
        }
    }
    ensure!(
        (2..DEFAULT_PROGRAMS / 3).contains(&traps),
        "{traps} of {DEFAULT_PROGRAMS} programs trap"
    );
    let (zero, nan) = (zero / arrays, nan / arrays);
    ensure!(zero < 0.5 && nan < 0.05, "of the results, {zero:.2} are zero and {nan:.2} NaN");
    Ok(())
}

fn has_every_feature(scripts: impl Iterator<Item = String>) -> Outcome {
    let text: String = scripts.collect();
    let features = "struct|extern|inout|const|while|break|continue|return|swap(|sample(|rng(|assert(|print(|min=|u8[|..=\
        | by |, inout |Float[|Integer[|try |try(|.push(|.clear(|scan(|sort(|argm|atomic_|interpret(|ivec| @ ";
    let missing: Vec<_> = features.split('|').filter(|word| !text.contains(word)).collect();
    ensure!(missing.is_empty(), "no program has {missing:?}");
    Ok(())
}
