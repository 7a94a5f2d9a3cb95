//! Times code that is new on every call, through the library. `bench/dynamic.py` puts formulas and
//! data in a folder, runs this on it, and checks the results that it leaves there.

mod growth;
mod scaling;
mod start;

use std::path::PathBuf;
use std::process::Command;
use std::time::Instant;
use std::{env, fs};

use gpuvm::{Array, DType, DeviceArray, Inputs, Options, Outputs, Script, Tier, run_batch};

/// As in the `gpuvm` command.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

type Result<T = ()> = std::result::Result<T, Box<dyn std::error::Error>>;

const COLUMNS: [&str; 6] = ["xa", "xb", "xc", "xd", "xe", "target"];
const POPULATION: usize = 10_000;
const PARAMS: &str = "a: f32, b: f32, c: f32, d: f32, e: f32";
const ROW: &str = "xa[i], xb[i], xc[i], xd[i], xe[i]";

struct Bench {
    folder: PathBuf,
    /// Each column of [`COLUMNS`], one after another.
    data: Vec<f32>,
    options: Options,
}

fn main() -> Result {
    let mut arguments = env::args().skip(1);
    let usage = "usage: gpuvm-bench FOLDER [PART ...], or gpuvm-bench growth [KIND]";
    let folder = match arguments.next().ok_or(usage)? {
        first if first == "growth" => return growth::run(arguments.next()),
        first => PathBuf::from(first),
    };
    let data = bytemuck::pod_collect_to_vec(&fs::read(folder.join("data.f32"))?);
    let mut bench = Bench { folder, data, options: Options::default() };
    bench.options.tier = Tier::Interp;
    for part in arguments {
        match &*part {
            "population" => {
                [true, false].into_iter().try_for_each(|fast| bench.population(fast))?
            }
            "first" => bench.first_result()?,
            "batch" => bench.batch()?,
            "memory" => bench.memory()?,
            "image" => bench.first_image()?,
            "items" => bench.scale_items()?,
            "formulas" => bench.scale_formulas()?,
            "script" => bench.scale_script()?,
            "jit" => bench.options.tier = Tier::Jit,
            "f32" | "f64" => bench.start(&part)?,
            _ => return Err(format!("there is no part `{part}`").into()),
        }
    }
    Ok(())
}

impl Bench {
    fn population(&self, fast_math: bool) -> Result {
        let script = scoring_script()?;
        let (formulas, mut options) = (self.formulas("population")?, self.options.clone());
        options.fast_math = fast_math;
        let mode = if fast_math { "fast" } else { "exact" };
        let nodes: usize = formulas[..POPULATION].iter().map(|text| nodes(text)).sum();
        for rows in [1024, 65_536] {
            let columns = self.on_device(rows)?;
            let bodies = script.bodies("model", &formulas[..POPULATION])?;
            let inputs = with_columns(&columns).with_bodies("model", &bodies);
            let run = |_| Ok(script.run(&inputs, &options).map(drop)?);
            let rate = (nodes * rows) as f64 / median_seconds(0..7, run)? / 1e12;
            println!("| Population, {rows} rows, {mode} | {rate:.2}×10^12 nodes a second |");
            self.save(&format!("loss-{mode}-{rows}"), script.run(&inputs, &options)?.get("loss"))?;
        }

        let columns = self.on_device(65_536)?;
        let mut uneven = formulas[..POPULATION].to_vec();
        uneven[0] = self.formulas("huge")?.concat();
        let (bodies, all) = (script.bodies("model", &uneven)?, nodes + self::nodes(&uneven[0]));
        let inputs = with_columns(&columns).with_bodies("model", &bodies);
        let seconds = median_seconds(0..7, |_| Ok(script.run(&inputs, &options).map(drop)?))?;
        let rate = (all * 65_536) as f64 / seconds / 1e12;
        println!("| The same with one huge formula, {mode} | {rate:.2}×10^12 nodes a second |");

        let mut times = [Vec::new(), Vec::new(), Vec::new()];
        for texts in formulas.chunks(POPULATION) {
            let start = Instant::now();
            let bodies = script.bodies("model", texts)?;
            let compiled = start.elapsed();
            script.run(&with_columns(&columns).with_bodies("model", &bodies), &options)?;
            let scored = start.elapsed();
            drop(bodies);
            let phases = [scored, compiled, start.elapsed() - scored];
            times.iter_mut().zip(phases).for_each(|(all, time)| all.push(time.as_secs_f64() * 1e3));
        }
        let [all, compiling, freeing] = times.map(median);
        let parts = format!("{compiling:.1} of them to bytecode, and then {freeing:.1} to free it");
        println!("| From text to losses, {mode} | {all:.1} ms: {parts} |");
        Ok(())
    }

    fn first_result(&self) -> Result {
        let (formulas, rows) = (self.formulas("long")?, 1 << 20);
        let (columns, mut y) = (self.on_device(rows)?, DeviceArray::zeros(0, DType::F32, &[rows])?);
        let inputs = with_columns(&columns).with("y", &mut y);
        let shell = script(&format!(
            "extern fn f({PARAMS}) -> f32; out y: f32[n]; parallel i in 0..n {{ y[i] = f({ROW}) }}"
        ))?;
        let as_body = median_seconds(&formulas, |text| {
            let body = shell.bodies("f", &[text])?;
            Ok(shell.run(&inputs.clone().with_bodies("f", &body), &self.options).map(drop)?)
        })?;
        self.save("y-body", Some(&y.download()?))?;
        let as_script = median_seconds(&formulas, |text| {
            Ok(map(text)?.run(&inputs, &self.options).map(drop)?)
        })?;
        self.save("y-script", Some(&y.download()?))?;
        let kept = map(&formulas[0])?;
        let again = median_seconds(0..200, |_| Ok(kept.run(&inputs, &self.options).map(drop)?))?;
        println!("| A new formula as a body, 2^20 rows | {:.0} µs |", as_body * 1e6);
        println!("| The same as a whole new script | {:.0} µs |", as_script * 1e6);
        println!("| The same script, run again | {:.0} µs |", again * 1e6);
        Ok(())
    }

    /// Each script has its own rows, in host memory, and its result comes back.
    fn batch(&self) -> Result {
        let (formulas, count, rows) = (self.formulas("population")?, 1000, 4096);
        let arrays: Vec<_> =
            (0..count).map(|index| self.columns(index, rows)).collect::<Result<_>>()?;
        let inputs: Vec<Inputs> =
            arrays.iter().map(|arrays| COLUMNS.into_iter().zip(arrays).collect()).collect();
        let compile = || formulas[..count].iter().map(|text| map(text)).collect::<Result<Vec<_>>>();
        let together = |scripts: &Vec<Script>| -> Result<Vec<Outputs>> {
            let jobs: Vec<_> = scripts.iter().zip(&inputs).collect();
            Ok(run_batch(&jobs, &self.options).into_iter().collect::<gpuvm::Result<_>>()?)
        };
        let in_turn = |scripts: &Vec<Script>| -> Result<Vec<Outputs>> {
            scripts
                .iter()
                .zip(&inputs)
                .map(|(script, inputs)| Ok(script.run(inputs, &self.options)?))
                .collect()
        };

        let sets = (0..10).map(|_| compile()).collect::<Result<Vec<_>>>()?;
        for runs in ["first", "later"] {
            let batch = median_seconds(&sets[..5], |scripts| together(scripts).map(drop))? * 1e3;
            let single = median_seconds(&sets[5..], |scripts| in_turn(scripts).map(drop))? * 1e3;
            let gain = single / batch;
            println!(
                "| 1,000 scripts, {runs} runs | {batch:.2} ms as a batch, {single:.1} in turn: {gain:.1}× |"
            );
        }
        self.save("y-batch", together(&sets[0])?[count - 1].get("y"))
    }

    fn memory(&self) -> Result {
        let (formulas, arrays) = (self.formulas("population")?, self.columns(0, 4096)?);
        let inputs: Inputs = COLUMNS.into_iter().zip(&arrays).collect();
        for (count, text) in (1..=100_000).zip(formulas.iter().cycle()) {
            map(text)?.run(&inputs, &self.options)?;
            if count == 10_000 || count == 100_000 {
                let host = scaling::resident_megabytes("VmRSS")?;
                let query = ["--query-gpu=memory.used", "--format=csv,noheader"];
                let device =
                    String::from_utf8(Command::new("nvidia-smi").args(query).output()?.stdout)?;
                println!(
                    "| Memory after {count} scripts | host {host:.0} MB, GPU {} |",
                    device.trim()
                );
            }
        }
        Ok(())
    }

    fn formulas(&self, name: &str) -> Result<Vec<String>> {
        Ok(fs::read_to_string(self.folder.join(format!("{name}.txt")))?
            .lines()
            .map(String::from)
            .collect())
    }

    fn columns(&self, first: usize, rows: usize) -> Result<Vec<Array>> {
        let columns = self.data.chunks(self.data.len() / COLUMNS.len());
        columns.map(|column| Ok(Array::new(&[rows], &column[first..first + rows])?)).collect()
    }

    fn on_device(&self, rows: usize) -> Result<Vec<DeviceArray>> {
        self.columns(0, rows)?.iter().map(|column| Ok(DeviceArray::upload(0, column)?)).collect()
    }

    fn save(&self, name: &str, result: Option<&Array>) -> Result {
        Ok(fs::write(
            self.folder.join(format!("{name}.f32")),
            result.ok_or("no result")?.as_bytes(),
        )?)
    }
}

fn script(rest: &str) -> Result<Script> {
    let inputs = COLUMNS.map(|name| format!("in {name}: f32[n]\n")).concat();
    Ok(Script::compile("bench.gs", &(inputs + rest))?)
}

fn scoring_script() -> Result<Script> {
    script(&format!(
        "extern fn model[m]({PARAMS}) -> f32; out loss: f32[m]
        parallel k in 0..m, i in 0..n {{ loss[k] += (model[k]({ROW}) - target[i]) ** 2 }}"
    ))
}

/// A script that applies a formula to each row.
fn map(formula: &str) -> Result<Script> {
    map_lines(&format!("y[i] = {formula}"))
}

fn map_lines(lines: &str) -> Result<Script> {
    let row = "let a = xa[i]; let b = xb[i]; let c = xc[i]; let d = xd[i]; let e = xe[i]";
    script(&format!("out y: f32[n]; parallel i in 0..n {{ {row}; {lines} }}"))
}

fn with_columns(columns: &[DeviceArray]) -> Inputs<'_> {
    COLUMNS.into_iter().zip(columns).collect()
}

/// Leaves and operations, in a formula that has a space or a bracket between any two.
fn nodes(formula: &str) -> usize {
    formula.split([' ', '(', ')']).filter(|word| !word.is_empty()).count()
}

fn median_seconds<T>(
    cases: impl IntoIterator<Item = T>,
    mut work: impl FnMut(T) -> Result,
) -> Result<f64> {
    let time = |case| {
        let start = Instant::now();
        work(case).map(|()| start.elapsed().as_secs_f64())
    };
    Ok(median(cases.into_iter().map(time).collect::<Result<_>>()?))
}

fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}
