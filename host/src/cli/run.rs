//! `gpuvm run` with one script.

use std::path::Path;
use std::sync::Arc;

use gpuvm_files::Head;

use super::args::{Data, Functions, Job};
use super::bind::Arguments;
use super::deliver::{self, Delivery, OutputArgument};
use super::overwrite::ReadFiles;
use super::terminal::{self, Progress};
use super::{interrupt, script};
use crate::{Array, Declaration, Options, Outputs, Result, Role, Script};

pub fn run(path: &Path, data: &Data, functions: &Functions, job: &Job) -> Result<()> {
    let mut read = ReadFiles::of_inputs(data).with_formulas(functions);
    let script = script::load_noting(path, &mut read)?;
    if script.program().is_library {
        terminal::warn(format_args!("{} is a library, so it has nothing to run", path.display()));
    }
    let mut delivery = outputs_of(&script, path, job)?;
    let arguments = Arguments::read(&script, data, functions)?;
    delivery.check_overwrites(&read, arguments.in_place())?;
    delivery.image_depth = arguments.image_depth();
    let inputs = arguments.inputs();

    let options = options(job, job.json || delivery.takes_stdout());
    let outputs =
        repeat(job, format!("running {}", path.display()), || script.run(&inputs, &options))?;
    deliver(delivery, &outputs)?;
    if job.stats {
        terminal::note(outputs.stats());
    }
    Ok(())
}

pub fn results(declarations: &[Declaration]) -> impl Iterator<Item = &Declaration> {
    declarations.iter().filter(|declaration| matches!(declaration.role, Role::Out | Role::InOut))
}

/// Opens the outputs of a script that runs alone.
pub fn outputs_of(script: &Script, path: &Path, job: &Job) -> Result<Delivery> {
    let declarations = script.declarations();
    let names: Vec<&str> = results(&declarations).map(|result| &*result.name).collect();
    open_outputs(&declarations, &deliver::arguments(job, &names, Some(path)), job)
}

pub fn open_outputs(
    declarations: &[Declaration],
    outputs: &[OutputArgument],
    job: &Job,
) -> Result<Delivery> {
    let results: Vec<_> = results(declarations).collect();
    let outlines: Vec<_> =
        results.iter().map(|result| (&*result.name, !result.shape.is_empty())).collect();
    let delivery = Delivery::plan(&outlines, outputs, job.json)?;
    delivery.check(&results)?;
    Ok(delivery)
}

pub fn options(job: &Job, stdout_is_taken: bool) -> Options {
    let mut options = job.limits.options(job.tier);
    options.print = Some(Arc::new(move |line| {
        // A line that cannot be printed is no reason to lose the results.
        if stdout_is_taken || terminal::print(line).is_err() {
            terminal::note(line);
        }
    }));
    options
}

pub fn deliver(delivery: Delivery, outputs: &Outputs) -> Result<()> {
    deliver_all(delivery, outputs.iter())
}

/// `results` are in the script's order.
pub fn deliver_all<'a>(
    mut delivery: Delivery,
    results: impl Iterator<Item = (&'a str, &'a Array)>,
) -> Result<()> {
    let (heads, arrays): (Vec<Head>, Vec<_>) =
        results.map(|(name, array)| (Head::of(name, &array.0), &array.0)).unzip();
    delivery.begin(&heads)?;
    delivery.append(&arrays)?;
    delivery.finish()
}

/// The outputs of the last of `--repeat` runs, with the stats of all.
pub fn repeat(
    job: &Job,
    activity: String,
    mut run: impl FnMut() -> Result<Outputs>,
) -> Result<Outputs> {
    let progress = Progress::start(activity, job.repeat.get());
    interrupt::catching(|| {
        let mut outputs = run()?;
        for done in 1..job.repeat.get() {
            progress.reach(done);
            outputs.arrays.clear();
            let later = run()?;
            outputs.stats.merge(&later.stats);
            outputs.arrays = later.arrays;
        }
        Ok(outputs)
    })
}
