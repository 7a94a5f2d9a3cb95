//! `gpuvm run --frames`: runs a script once for each frame of an animation.
//!
//! The param `frame` counts them, and each frame's `inout` arrays are those that the last one left.
//! A frame is written before the next is run, so memory does not grow with their number.

use std::path::Path;

use gpuvm_base::number::Number;
use gpuvm_files::{Timing, arrays};
use gpuvm_kernel::Op;

use super::args::{Data, Functions, Job};
use super::bind::{Arguments, BoundArrays};
use super::deliver::{self, FrameDelivery};
use super::overwrite::ReadFiles;
use super::terminal::{self, Progress};
use super::{functions, interrupt, param, run, script};
use crate::{
    Array, Declaration, DeviceArray, Error, Inputs, Options, Outputs, Result, Role, Script, Stats,
    Tier,
};

const FRAME: &str = "frame";

/// An `inout` array between frames.
struct State<'a> {
    name: &'a str,
    /// It is out of date while there is one on the GPU, until it is fetched.
    array: Array,
    on_gpu: Option<DeviceArray>,
}

pub fn render(
    path: &Path,
    data: &Data,
    functions: &Functions,
    job: &Job,
    timing: Timing,
) -> Result<()> {
    let mut read = ReadFiles::of_inputs(data).with_formulas(functions);
    let script = script::load_noting(path, &mut read)?;
    let declarations = script.declarations();
    let counter = declarations.iter().find(|it| it.name == FRAME && it.role == Role::Param);
    if counter.is_none() && declarations.iter().all(|it| it.role != Role::InOut) {
        terminal::warn("every frame is the same: the script has no `param frame`, and no `inout`");
    }
    let first = counter.map_or(Ok(0), |counter| first_frame(counter, data, timing))?;
    let numbers = first..first + u64::from(timing.frames);

    let results: Vec<&str> = run::results(&declarations).map(|result| &*result.name).collect();
    let outputs = deliver::arguments(job, &results, Some(path));
    let mut delivery = FrameDelivery::plan(&declarations, outputs, (first, timing), job)?;
    let bodies = functions::bodies(&script, functions)?;
    let optional = |it: &Declaration| Declaration {
        has_default: it.has_default || Some(it) == counter || can_start_at_zero(&script, it),
        ..it.clone()
    };
    let bound = BoundArrays::read(&Vec::from_iter(declarations.iter().map(optional)), data, false)?;
    let arguments = Arguments::new(bound.into(), bodies);
    delivery.check_overwrites(&read, arguments.in_place())?;
    delivery.last.image_depth = arguments.image_depth();

    let options = run::options(job, job.json || delivery.last.takes_stdout());
    let mut renderer = Renderer { script: &script, arguments, counter, options, state: Vec::new() };
    renderer.start(&declarations, first)?;
    let progress = Progress::start(format!("rendering {}", path.display()), timing.frames.into());
    // Ctrl-C must not end the command before it has removed the frames that it has written.
    let stats = interrupt::catching(|| {
        let (mut stats, mut outputs) = (Stats::default(), Outputs::default());
        for number in numbers {
            let mut frame = || {
                outputs.arrays.clear();
                outputs = renderer.run(number, stats.tier().unwrap_or(job.tier))?;
                renderer.fetch(|name| delivery.takes(name))?;
                delivery.append(number, |name| &renderer.result(&outputs, name).0, &read)
            };
            interrupt::check().and_then(|()| frame()).inspect_err(|error| {
                if !matches!(error, Error::Cancelled) {
                    terminal::note(format_args!("stopped in frame {number}"));
                }
            })?;
            stats.merge(outputs.stats());
            progress.reach(number + 1 - first);
        }
        drop(progress);
        renderer.fetch(|_| true)?;
        let last = delivery.finish()?;
        interrupt::check()?;
        run::deliver_all(
            last,
            results.iter().map(|&name| (name, renderer.result(&outputs, name))),
        )?;
        Ok(stats)
    })?;
    if job.stats {
        let on_gpu = renderer.state.iter().filter(|state| state.on_gpu.is_some()).count();
        terminal::note(stats);
        terminal::note(format_args!("inout arrays kept on the GPU: {on_gpu}"));
    }
    Ok(())
}

/// The number of the first frame, which `-p frame=N` may give.
fn first_frame(counter: &Declaration, data: &Data, timing: Timing) -> Result<u64> {
    let mut given = data.params.iter().flat_map(|text| param::split(text));
    let first = match given.find(|&(name, _)| name == FRAME) {
        Some((_, text)) => text.parse::<u32>().map_err(|_| {
            mistake!("-p {FRAME}={text}: the first frame's number must be whole, and 0 or more")
        })?,
        None => 0,
    };
    frame_number(counter, u64::from(first) + u64::from(timing.frames) - 1)?;
    Ok(first.into())
}

fn frame_number(counter: &Declaration, number: u64) -> Result<Array> {
    let refuse = || {
        let ty = super::names::declared_type(counter);
        mistake!("the param `{FRAME}` is {ty}, which cannot count to {number}")
    };
    let exact = gpuvm_files::Array::scalar(number);
    if !counter.shape.is_empty() || arrays::is_rounded(&exact, counter.dtype) {
        return Err(refuse());
    }
    Array::from_numbers(counter.dtype, &[], &[Number::Integer(number.into())]).map_err(|_| refuse())
}

/// Whether it is an `inout` array whose sizes do not come from itself.
fn can_start_at_zero(script: &Script, declaration: &Declaration) -> bool {
    let program = script.program();
    let main = program.functions.last().into_iter().flat_map(|main| &main.code);
    let mut uses =
        main.filter(|it| it.array().is_some_and(|id| program[id].name == declaration.name));
    declaration.role == Role::InOut
        && (declaration.shape.iter().all(Option::is_some)
            || uses.next().is_some_and(|first| first.op == Op::Shape))
}

struct Renderer<'a> {
    script: &'a Script,
    arguments: Arguments,
    /// The param that counts the frames.
    counter: Option<&'a Declaration>,
    options: Options,
    state: Vec<State<'a>>,
}

impl<'a> Renderer<'a> {
    /// Gives each `inout` array its input, or else zeros.
    fn start(&mut self, declarations: &'a [Declaration], first: u64) -> Result<()> {
        let number = self.counter.map(|counter| frame_number(counter, first)).transpose()?;
        let mut inputs = numbered(self.arguments.inputs(), number.as_ref());
        let carried = || declarations.iter().filter(|it| it.role == Role::InOut);
        let is_missing = |name: &&str| self.arguments.array(name).is_none();
        inputs.zeroed = carried().map(|it| &*it.name).filter(is_missing).collect();
        let shapes = self.script.result_shapes(&inputs, &self.options)?;
        for Declaration { name, dtype, .. } in carried() {
            let (_, shape) = shapes.iter().find(|it| it.0 == *name).expect("it is a result");
            let given = self.arguments.array(name).cloned();
            let array = given.map_or_else(|| Array::zeros(*dtype, shape), Ok)?;
            self.state.push(State { name, array, on_gpu: None });
        }
        Ok(())
    }

    /// Runs a frame. `tier` is the highest that has run so far, or else that which is asked for.
    fn run(&mut self, number: u64, tier: Tier) -> Result<Outputs> {
        if matches!(tier, Tier::Interp | Tier::Jit) {
            // An array that finds no room stays where it is, and the run deals with that.
            self.arguments.keep_on_gpu(self.options.device);
            for state in self.state.iter_mut().filter(|state| state.on_gpu.is_none()) {
                state.on_gpu = DeviceArray::upload(self.options.device, &state.array).ok();
            }
        }
        let number = self.counter.map(|counter| frame_number(counter, number)).transpose()?;
        let mut inputs = numbered(self.arguments.inputs(), number.as_ref());
        inputs.views.retain(|(name, _)| self.state.iter().all(|state| state.name != *name));
        for State { name, array, on_gpu } in &mut self.state {
            inputs = match on_gpu {
                Some(on_gpu) => inputs.with(name, on_gpu),
                None => inputs.with(name, array),
            };
        }
        self.script.run(&inputs, &self.options)
    }

    /// Brings the host's copies of these `inout` arrays up to date.
    fn fetch(&mut self, is_wanted: impl Fn(&str) -> bool) -> Result<()> {
        for State { name, array, on_gpu } in &mut self.state {
            if let Some(on_gpu) = on_gpu.as_ref().filter(|_| is_wanted(name)) {
                *array = on_gpu.download()?;
            }
        }
        Ok(())
    }

    fn result<'r>(&'r self, outputs: &'r Outputs, name: &str) -> &'r Array {
        let state = || Some(&self.state.iter().find(|state| state.name == name)?.array);
        outputs.get(name).or_else(state).expect("a result is `out` or `inout`")
    }
}

/// `inputs`, with `number` for the param that counts the frames, if there is one.
fn numbered<'a>(mut inputs: Inputs<'a>, number: Option<&'a Array>) -> Inputs<'a> {
    let Some(number) = number else { return inputs };
    inputs.views.retain(|&(name, _)| name != FRAME);
    inputs.with(FRAME, number)
}
