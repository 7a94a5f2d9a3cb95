//! `gpuvm watch`: runs a script, and again whenever a file that went into the run has changed.
//!
//! Files are stamped before they are read, so a change at any later moment is noticed. While the
//! script runs, another thread waits for that, and cancels the run.

mod changes;

use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::thread;
use std::time::Instant;

use gpuvm_files as files;

use super::args::{Data, Functions, Job};
use super::bind::{Arguments, BoundArrays};
use super::input::Argument;
use super::names::counted;
use super::overwrite::{formula_files, is_same_file};
use super::{functions, interrupt, run, script, terminal};
use crate::{Bodies, CancelToken, Error, Loader, Result, Script, Tier};
use changes::{Changes, Stamps};

/// The files that go into a run.
struct Files<'a> {
    script: &'a Path,
    /// As the last load found them.
    libraries: Vec<PathBuf>,
    data: &'a Data,
    functions: &'a Functions,
}

/// What has been made of files that have not changed since.
#[derive(Default)]
struct Kept {
    script: Option<Result<Script>>,
    bodies: Option<Vec<(String, Bodies)>>,
    arrays: Rc<BoundArrays>,
}

/// Ends only with an error that no edit could mend, or with Ctrl-C.
pub fn watch(script: &Path, data: &Data, functions: &Functions, job: &Job) -> Result<()> {
    script::open_code(script)?;
    let mut files = Files { script, libraries: Vec::new(), data, functions };
    let (mut kept, mut changes, mut stamps) = (Kept::default(), Changes::new(), files.stamps());
    let is_interrupted = || interrupt::token().is_cancelled();
    loop {
        let start = Instant::now();
        if kept.script.is_none() {
            kept.script = Some(files.load(&mut stamps));
        }
        files.check_outputs(&stamps, job)?;
        let token = CancelToken::new();
        thread::scope(|scope| {
            scope.spawn(|| {
                changes.wait(&stamps, || files.stamps(), is_interrupted);
                token.cancel();
            });
            tell(kept.run(&files, job, &token), start, job);
        });
        if is_interrupted() {
            return Err(Error::Cancelled);
        }
        let before = std::mem::replace(&mut stamps, files.stamps());
        for path in changes::differing(&before, &stamps) {
            terminal::note(format_args!("==> {} has changed", path.display()));
            kept.forget(path, &files);
        }
    }
}

fn tell(outcome: Result<()>, start: Instant, job: &Job) {
    let ending = match outcome {
        Ok(()) => format!("done in {:.1?}", start.elapsed()),
        Err(Error::Cancelled) => return,
        Err(error) => {
            terminal::report(&error);
            if job.json {
                // The error has been shown, whatever becomes of this.
                let _ = terminal::print(serde_json::json!({ "error": error.to_string() }));
            }
            "failed".into()
        }
    };
    terminal::note(format_args!("==> {ending}; waiting for a change"));
}

impl Files<'_> {
    /// An input that is missing cannot be told from its name and columns, and so is left out until
    /// it is there.
    fn stamps(&self) -> Stamps {
        let inputs = self.data.inputs.iter().filter_map(|text| Argument::parse(text).ok());
        let inputs = inputs.flat_map(|argument| files::paths(Path::new(argument.path)));
        changes::stamps(
            self.code().chain(formula_files(self.functions)).map(PathBuf::from).chain(inputs),
        )
    }

    fn code(&self) -> impl Iterator<Item = &Path> {
        self.libraries.iter().map(PathBuf::as_path).chain([self.script])
    }

    /// Only a load tells which libraries there are, so a load that finds others than were stamped
    /// is done again.
    fn load(&mut self, stamps: &mut Stamps) -> Result<Script> {
        loop {
            let mut loader = Loader::new();
            let script = script::load_quietly(&mut loader, self.script);
            if loader.files() == self.libraries {
                return script.inspect(script::show_warnings);
            }
            self.libraries = loader.files().into();
            let before = std::mem::replace(stamps, self.stamps());
            for (path, stamp) in before {
                stamps.entry(path).and_modify(|later| *later = stamp);
            }
        }
    }

    /// An output that is also watched would start a run each time that one ended.
    fn check_outputs(&self, watched: &Stamps, job: &Job) -> Result<()> {
        for output in super::deliver::arguments(job, &[], Some(self.script)) {
            // A file in a folder of Parquet files becomes one of its parts.
            let folder = output.path.parent().unwrap_or(&output.path);
            if watched.keys().any(|it| is_same_file(it, &output.path) || is_same_file(it, folder)) {
                let name = output.path.display();
                return Err(mistake!(
                    "cannot write {name}: it is watched, so the runs would never end"
                ));
            }
        }
        Ok(())
    }
}

impl Kept {
    fn forget(&mut self, changed: &Path, files: &Files) {
        if files.code().any(|path| path == changed) {
            (self.script, self.bodies) = (None, None);
        }
        if formula_files(files.functions).any(|path| path == changed) {
            self.bodies = None;
        }
        self.arrays = self.arrays.without(changed).into();
    }

    fn run(&mut self, files: &Files, job: &Job, token: &CancelToken) -> Result<()> {
        let script = self.script.clone().expect("it is loaded first")?;
        let mut delivery = run::outputs_of(&script, files.script, job)?;
        let bodies = match &self.bodies {
            Some(bodies) => bodies,
            None => self.bodies.insert(functions::bodies(&script, files.functions)?),
        };
        self.arrays = self.arrays.renew(&script.declarations(), files.data, false)?.into();

        let mut options = run::options(job, job.json || delivery.takes_stdout());
        options.cancel = Some(token.clone());
        if matches!(job.tier, Tier::Interp | Tier::Jit) {
            self.arrays.keep_on_gpu(options.device);
        }
        let arguments = Arguments::new(self.arrays.clone(), bodies.clone());
        delivery.image_depth = arguments.image_depth();
        let (inputs, activity) =
            (arguments.inputs(), format!("running {}", files.script.display()));
        let outputs = run::repeat(job, activity, || script.run(&inputs, &options))?;
        run::deliver(delivery, &outputs)?;

        if job.stats {
            let (read, kept, on_gpu) = self.arrays.counts();
            let read = counted(read, "array");
            terminal::note(outputs.stats());
            terminal::note(format_args!("inputs: {read} read, {kept} kept, {on_gpu} on the GPU"));
        }
        let mut tiers = outputs.stats().stages.iter().flat_map(|stage| &stage.tiers);
        if tiers.any(|used| used.tier != Tier::Cpu) {
            self.arrays.keep_on_gpu(options.device);
        }
        Ok(())
    }
}
