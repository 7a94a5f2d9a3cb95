//! `gpuvm run` with several scripts. Each takes the arguments that it declares, and fails alone.

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use super::args::{Data, Functions, Job};
use super::bind::{self, Arguments, BoundArrays};
use super::deliver::{self, Delivery, OutputArgument};
use super::input::Argument;
use super::names::{self, NameIndex, counted};
use super::overwrite::ReadFiles;
use super::terminal::{self, Progress};
use super::{exit_status, functions, interrupt, param, run, script};
use crate::{Declaration, Error, Inputs, Outputs, Result, Role, Script, Stats, run_batch};

/// A script, and the arguments of the command line that it takes.
struct Assignment<'a> {
    script: Script,
    declarations: Vec<Declaration>,
    data: Data,
    functions: Functions,
    outputs: Vec<OutputArgument<'a>>,
}

/// A script that is ready to run.
struct ReadyScript<'a> {
    assignment: Assignment<'a>,
    arguments: Arguments,
    /// Kept only if it has a pipe, which cannot be opened twice. So few files are open at once.
    delivery: Option<Delivery>,
}

/// The arguments that some script has taken, each with its option's letter.
type Taken<'a> = HashSet<(char, &'a str)>;

/// Gives the worst of the scripts' exit statuses.
pub fn run(paths: &[PathBuf], data: &Data, functions: &Functions, job: &Job) -> Result<u8> {
    let mut taken = Taken::new();
    let mut assignments = Vec::new();
    let mut read = ReadFiles::of_inputs(data).with_formulas(functions);
    for path in paths {
        assignments.push(match script::load_noting(path, &mut read) {
            Ok(script) => Ok(Assignment::of(script, path, data, functions, job, &mut taken)?),
            Err(error) => Err(error),
        });
    }
    // A script that does not compile may have been meant to take the rest.
    if assignments.iter().all(Result::is_ok) {
        let (inputs, params) = (('i', &data.inputs), ('p', &data.params));
        for (letter, all) in [inputs, params, ('f', &functions.functions), ('o', &job.outputs)] {
            if let Some(spare) = all.iter().find(|text| !taken.contains(&(letter, text))) {
                return Err(mistake!("-{letter} {spare}: none of the scripts declares that"));
            }
        }
    }
    let ready_scripts = prepare(assignments, data, job, &read)?;

    let mut deliveries = ready_scripts.iter().flatten().flat_map(|ready| &ready.delivery);
    let stdout_is_taken = job.json || deliveries.any(Delivery::takes_stdout);
    let results = interrupt::catching(|| Ok(repeat(&ready_scripts, job, stdout_is_taken)))?;

    let (mut status, mut all_stats) = (0, Vec::new());
    for ((path, ready), result) in paths.iter().zip(ready_scripts).zip(results) {
        let delivered = ready.and_then(|ready| {
            let outputs = result.expect("it was ready to run")?;
            ready.deliver(path, &outputs, job, stdout_is_taken)?;
            Ok(outputs.stats)
        });
        match delivered {
            Ok(stats) => all_stats.push((path, stats)),
            Err(error) => status = status.max(report(path, error, job)?),
        }
    }
    if job.stats {
        show_stats(&all_stats);
    }
    Ok(status)
}

impl<'a> Assignment<'a> {
    /// An error is the command line's, and not the script's.
    fn of(
        script: Script,
        path: &Path,
        data: &'a Data,
        functions: &'a Functions,
        job: &'a Job,
        taken: &mut Taken<'a>,
    ) -> Result<Self> {
        let declarations = script.declarations();
        let named = |roles: &[Role]| -> Vec<&str> {
            let all = declarations.iter().filter(|declaration| roles.contains(&declaration.role));
            all.map(|declaration| declaration.name.as_str()).collect()
        };
        type NameIn = fn(&str) -> Result<Option<&str>>;
        let mut take = |letter, all: &'a [String], roles: &[Role], name_in: NameIn| {
            let (known, mut own) = (NameIndex::new(named(roles)), Vec::new());
            for text in all {
                if name_in(text)?.is_none_or(|name| !names::find(&known, name).is_empty()) {
                    taken.insert((letter, text));
                    own.push(text.clone());
                }
            }
            Ok::<_, Error>(own)
        };
        let given = [Role::In, Role::InOut, Role::Param];
        let data = Data {
            inputs: take('i', &data.inputs, &given, |text| Ok(Argument::parse(text)?.name))?,
            params: take('p', &data.params, &[Role::Param], |text| {
                Ok(Some(param::split(text)?.0))
            })?,
            tables: data.tables,
        };
        let name_in: NameIn = |text| Ok(Some(functions::split(text)?.0));
        let functions = Functions {
            functions: take('f', &functions.functions, &[Role::Extern], name_in)?,
            ..*functions
        };

        let results = named(&[Role::Out, Role::InOut]);
        let all = deliver::arguments(job, &results, Some(path));
        let known = NameIndex::new(&results);
        let found = |output: &OutputArgument| output.name.map(|name| names::find(&known, name));
        let sent: HashSet<usize> = all.iter().filter_map(found).flatten().collect();
        let mut outputs = Vec::new();
        for (output, text) in all.into_iter().zip(&job.outputs) {
            if found(&output).map_or(sent.len() < results.len(), |found| !found.is_empty()) {
                taken.insert(('o', text));
                outputs.push(output);
            }
        }
        Ok(Self { script, declarations, data, functions, outputs })
    }

    fn open_outputs(&self, job: &Job) -> Result<Delivery> {
        run::open_outputs(&self.declarations, &self.outputs, job)
    }
}

/// Checks each script's outputs, and reads its inputs.
fn prepare<'a>(
    assignments: Vec<Result<Assignment<'a>>>,
    data: &Data,
    job: &Job,
    files_read: &ReadFiles,
) -> Result<Vec<Result<ReadyScript<'a>>>> {
    let (mut places, mut opened) = (HashSet::new(), Vec::new());
    for assignment in assignments {
        let one = assignment.and_then(|assignment| Ok((assignment.open_outputs(job)?, assignment)));
        for destination in one.iter().flat_map(|(delivery, _)| delivery.destinations()) {
            if destination.place().is_some_and(|place| !places.insert(place.to_owned())) {
                let advice = "two scripts' results go there; `{}` in its name is a script's stem";
                return Err(destination.error(advice));
            }
        }
        opened.push(
            one.map(|(delivery, assignment)| {
                (delivery.has_stream().then_some(delivery), assignment)
            }),
        );
    }

    // Scripts that declare the same inputs and params share one reading of the files.
    let mut readings: Vec<(Vec<Declaration>, Result<Rc<BoundArrays>>)> = Vec::new();
    let read = |opened: Result<(Option<Delivery>, Assignment<'a>)>| {
        let (delivery, assignment) = opened?;
        let bodies = functions::bodies(&assignment.script, &assignment.functions)?;
        let wanted: Vec<_> = bind::wanted(&assignment.declarations).cloned().collect();
        let known = readings.iter().position(|(other, _)| *other == wanted);
        let at = known.unwrap_or_else(|| {
            let arrays = BoundArrays::read(&wanted, &assignment.data, true).map(Rc::new);
            readings.push((wanted, arrays));
            readings.len() - 1
        });
        let arguments = Arguments::new(readings[at].1.clone()?, bodies);
        match &delivery {
            Some(delivery) => delivery.check_overwrites(files_read, arguments.in_place())?,
            None => {
                assignment.open_outputs(job)?.check_overwrites(files_read, arguments.in_place())?
            }
        }
        Ok(ReadyScript { assignment, arguments, delivery })
    };
    let ready_scripts: Vec<_> = opened.into_iter().map(read).collect();

    if ready_scripts.iter().all(Result::is_ok) {
        for text in &data.inputs {
            let path = Argument::parse(text)?.path;
            if !readings.iter().flat_map(|(_, arrays)| arrays).any(|arrays| arrays.uses(path)) {
                return Err(mistake!("{path}: none of the scripts uses any of it"));
            }
        }
    }
    Ok(ready_scripts)
}

/// The last result of each script that is ready, with the stats of all `--repeat` runs. One that
/// fails does not run again.
fn repeat(
    ready_scripts: &[Result<ReadyScript>],
    job: &Job,
    stdout_is_taken: bool,
) -> Vec<Option<Result<Outputs>>> {
    let options = run::options(job, stdout_is_taken);
    let ready =
        ready_scripts.iter().enumerate().filter_map(|(at, one)| Some((at, one.as_ref().ok()?)));
    let mut running: Vec<(usize, &Script, Inputs)> =
        ready.map(|(at, one)| (at, &one.assignment.script, one.arguments.inputs())).collect();
    let mut results: Vec<Option<Result<Outputs>>> = vec![None; ready_scripts.len()];

    let activity = format!("running {}", counted(running.len(), "script"));
    let progress = Progress::start(activity, job.repeat.get());
    for done in 0..job.repeat.get() {
        progress.reach(done);
        results.iter_mut().flatten().flatten().for_each(|outputs| outputs.arrays.clear());
        let batch: Vec<_> = running.iter().map(|(_, script, inputs)| (*script, inputs)).collect();
        for (&(at, ..), result) in running.iter().zip(run_batch(&batch, &options)) {
            match (&mut results[at], result) {
                (Some(Ok(earlier)), Ok(later)) => {
                    earlier.stats.merge(&later.stats);
                    earlier.arrays = later.arrays;
                }
                (place, result) => *place = Some(result),
            }
        }
        running.retain(|&(at, ..)| matches!(results[at], Some(Ok(_))));
        if running.is_empty() {
            break;
        }
    }
    results
}

impl ReadyScript<'_> {
    fn deliver(
        self,
        path: &Path,
        outputs: &Outputs,
        job: &Job,
        stdout_is_taken: bool,
    ) -> Result<()> {
        let mut delivery = self.delivery.map_or_else(|| self.assignment.open_outputs(job), Ok)?;
        delivery.image_depth = self.arguments.image_depth();
        if !job.json {
            delivery.prints_to_stderr = stdout_is_taken;
            let title = format!("==> {} <==", path.display());
            match delivery.unsent(outputs.arrays.len()).is_empty() {
                true => {}
                false if stdout_is_taken => terminal::note(title),
                false => terminal::print(title)?,
            }
        }
        run::deliver(delivery, outputs)
    }
}

/// Tells of one script's failure, and gives its exit status.
fn report(path: &Path, error: Error, job: &Job) -> Result<u8> {
    let (status, text, name) = (exit_status(&error), error.to_string(), path.display().to_string());
    let error = match error {
        Error::Compile(_) | Error::Trap(_) => error,
        _ if text.contains(&name) => error,
        _ => mistake!("{name}: {text}"),
    };
    terminal::report(&error);
    if job.json {
        terminal::print(serde_json::json!({ "error": error.to_string() }))?;
    }
    Ok(status)
}

fn show_stats(all: &[(&PathBuf, Stats)]) {
    for (path, stats) in all {
        terminal::note(format_args!("==> {} <==\n{}", path.display(), stats.by_stage()));
    }
    // Those that succeeded took part in every repeat, so any one has the batch's totals.
    if let Some((_, stats)) = all.first() {
        terminal::note(format_args!("==> the batch <==\n{}", stats.totals()));
    }
}
