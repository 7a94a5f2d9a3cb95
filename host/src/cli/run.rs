//! `gpuvm run`.

use std::path::Path;
use std::sync::Arc;

use super::args::{Data, Functions, Job};
use super::bind::Arguments;
use super::deliver::Delivery;
use super::files::{Head, load_script};
use super::terminal::{self, Progress};
use crate::{Outputs, Result, Role};

pub fn run(path: &Path, data: &Data, functions: &Functions, job: &Job) -> Result<()> {
    let script = load_script(path)?;
    let declarations = script.declarations();
    let results: Vec<_> =
        declarations.iter().filter(|d| matches!(d.role, Role::Out | Role::InOut)).collect();
    let outlines: Vec<_> =
        results.iter().map(|result| (&*result.name, !result.shape.is_empty())).collect();
    let mut delivery = Delivery::plan(&outlines, job)?;
    delivery.check(&results)?;
    let arguments = Arguments::read(&script, data, functions)?;
    let inputs = arguments.inputs();

    let mut options = job.limits.options(job.tier);
    let stdout_is_taken = job.json || delivery.takes_stdout();
    options.print = Some(Arc::new(move |line| {
        // A line that cannot be printed is no reason to lose the results.
        if stdout_is_taken || terminal::print(line).is_err() {
            terminal::note(line);
        }
    }));
    let outputs =
        repeat(job, format!("running {}", path.display()), || script.run(&inputs, &options))?;

    let heads: Vec<Head> = outputs.iter().map(|(name, array)| Head::of(name, array)).collect();
    delivery.begin(&heads)?;
    delivery.append(&outputs.iter().map(|(_, array)| array).collect::<Vec<_>>())?;
    delivery.finish()?;
    if job.stats {
        terminal::note(outputs.stats());
    }
    Ok(())
}

/// The outputs of the last of `--repeat` runs, with the stats of all.
pub fn repeat(
    job: &Job,
    activity: String,
    mut run: impl FnMut() -> Result<Outputs>,
) -> Result<Outputs> {
    let progress = Progress::start(activity, job.repeat.get());
    let mut outputs = run()?;
    for done in 1..job.repeat.get() {
        progress.reach(done);
        outputs.arrays.clear();
        let later = run()?;
        outputs.stats.merge(&later.stats);
        outputs.arrays = later.arrays;
    }
    Ok(outputs)
}
