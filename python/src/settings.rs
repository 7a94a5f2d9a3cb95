//! The options that a caller gives, and running under them without the GIL.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use gpuvm::internal::{wait_for_stream, with_default_float_mode};
use gpuvm::{CancelToken, Options, Stream, Tier};
use pyo3::prelude::*;
use pyo3::types::PyDict;

use crate::error::OrRaise;
use crate::layout::{Axes, CUPY_STREAM, Gpu};
use crate::queue;

/// This module's locks are held with the GIL, and around no Python code, so no fork finds one held.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Does `work` that compiles or runs code: without the GIL, and whatever mode floats have been put in.
pub fn compute<T: Send>(py: Python, work: impl FnOnce() -> T + Send) -> T {
    py.detach(|| with_default_float_mode(work))
}

#[derive(Clone, Copy, Default, PartialEq)]
pub struct Settings {
    /// If not given, `GPUVM_TIER` or else `auto`.
    pub tier: Option<Tier>,
    pub fast_math: bool,
    pub fuel: Option<u64>,
    pub timeout: Option<Duration>,
    pub memory: Option<u64>,
    /// If not given, that of the arrays or else 0.
    pub device: Option<usize>,
}

impl Settings {
    pub fn read(keywords: Option<&Bound<PyDict>>) -> PyResult<Self> {
        let mut settings = Self::default();
        for (name, value) in keywords.into_iter().flatten() {
            let name: &str = name.extract()?;
            let expected = |what| mistake!("`{name}` must be {what}, but is {value:?}");
            let count = |_: PyErr| expected("a whole number, at least 0");
            match name {
                "tier" | "fuel" | "timeout" | "memory" | "device" if value.is_none() => {}
                "tier" => {
                    let tier = value.extract::<&str>().map_err(|_| expected("a string"))?;
                    settings.tier = Some(tier.parse().or_raise()?);
                }
                "fast_math" => {
                    settings.fast_math = value.extract().map_err(|_| expected("a bool"))?
                }
                "fuel" => settings.fuel = Some(value.extract().map_err(count)?),
                "memory" => settings.memory = Some(value.extract().map_err(count)?),
                "device" => settings.device = Some(value.extract().map_err(count)?),
                "timeout" => {
                    let time =
                        value.extract().ok().and_then(|it| Duration::try_from_secs_f64(it).ok());
                    settings.timeout = Some(time.ok_or_else(|| expected("a number of seconds"))?);
                }
                _ => {
                    return Err(mistake!(
                        "there is no option `{name}`; there are `tier`, `fast_math`, `fuel`, \
                         `timeout`, `memory` and `device`"
                    ));
                }
            }
        }
        Ok(settings)
    }

    /// What [`read`](Self::read) takes.
    pub fn keywords(self, py: Python<'_>) -> PyResult<Bound<'_, PyDict>> {
        let keywords = PyDict::new(py);
        keywords.set_item("tier", self.tier.map(|tier| tier.to_string()))?;
        keywords.set_item("fast_math", self.fast_math)?;
        keywords.set_item("fuel", self.fuel)?;
        keywords.set_item("timeout", self.timeout.map(|time| time.as_secs_f64()))?;
        keywords.set_item("memory", self.memory)?;
        keywords.set_item("device", self.device)?;
        Ok(keywords)
    }

    /// The same, with a tier.
    pub fn resolved(self) -> PyResult<Self> {
        let from_environment = || match std::env::var("GPUVM_TIER") {
            Ok(name) if !name.is_empty() => name.parse().map_err(|it| mistake!("GPUVM_TIER: {it}")),
            _ => Ok(Tier::Auto),
        };
        Ok(Self { tier: Some(self.tier.map_or_else(from_environment, Ok)?), ..self })
    }

    /// The GPU of a run whose arrays are on `gpu`, if any is on one.
    pub fn device(self, gpu: Option<Gpu>) -> usize {
        gpu.map(|gpu| gpu.device).or(self.device).unwrap_or(0)
    }

    pub fn options(self, py: Python, gpu: Option<Gpu>) -> PyResult<Options> {
        let mut options = Options::default();
        (options.tier, options.fast_math) = (self.tier.unwrap_or_default(), self.fast_math);
        (options.fuel, options.timeout, options.memory) = (self.fuel, self.timeout, self.memory);
        options.device = self.device(gpu);
        options.stream = gpu.map(|gpu| stream(py, gpu)).transpose()?;
        Ok(options)
    }

    /// Does `work` without the GIL, on the stream of the first of `gpus` and after the others. An
    /// exception in a signal handler or in printing cancels it, and is raised.
    pub fn run<T: Send>(
        self,
        py: Python,
        gpus: impl IntoIterator<Item = Gpu>,
        work: impl FnOnce(&Options) -> T + Send,
    ) -> PyResult<T> {
        self.run_for(py, &Arc::default(), gpus, work)
    }

    /// As [`run`](Self::run), for work that may go on afterwards, and report to `caller` then.
    pub fn run_for<T: Send>(
        self,
        py: Python,
        caller: &Arc<Caller>,
        gpus: impl IntoIterator<Item = Gpu>,
        work: impl FnOnce(&Options) -> T + Send,
    ) -> PyResult<T> {
        let mut distinct = Axes::new();
        for gpu in gpus {
            if !distinct.contains(&gpu) {
                distinct.push(gpu);
            }
        }
        let mut options = self.options(py, distinct.first().copied())?;
        let others = distinct.iter().skip(1).map(|&gpu| stream(py, gpu));
        let others: Vec<Stream> = others.collect::<PyResult<_>>()?;
        let (signals, printer) = (caller.clone(), caller.clone());
        options.cancel = Some(caller.cancel.clone());
        options.progress = Some(Arc::new(move |_| signals.check_signals()));
        options.print = Some(Arc::new(move |line| {
            let line = gpuvm::internal::printable(line);
            printer.attend(|py| imported!(py, "builtins", "print").call1((&*line,)).map(drop));
        }));
        let outcome = compute(py, || {
            others.into_iter().try_for_each(|other| wait_for_stream(options.device, other))?;
            Ok(work(&options))
        });
        caller.take_raised().map_or_else(|| outcome.or_raise(), Err)
    }
}

fn stream(py: Python, Gpu { device, mut stream }: Gpu) -> PyResult<Stream> {
    if stream == CUPY_STREAM {
        let current = imported!(py, "cupy.cuda", "get_current_stream").call1((device,))?;
        stream = current.getattr(intern!(py, "ptr"))?.extract()?;
    }
    // SAFETY: an array's library keeps its stream, in the primary context, alive during a call. After
    // `submit` has returned, the stream is not named again.
    Ok(unsafe { Stream::from_raw(stream) })
}

/// What a run's callbacks share with whoever waits for it.
#[derive(Default)]
pub struct Caller {
    cancel: CancelToken,
    raised: Mutex<Option<PyErr>>,
    /// If so its waits are for the whole GPU, which other captured runs may hold up too.
    pub waits_for_replays: AtomicBool,
}

impl Caller {
    /// The exception that has cancelled the run, if one has.
    pub fn take_raised(&self) -> Option<PyErr> {
        lock(&self.raised).take()
    }

    fn check_signals(&self) {
        let clear_the_way =
            |_: &PyErr| queue::cancel_this_threads(self.waits_for_replays.load(Relaxed));
        self.attend(|py| py.check_signals().inspect_err(clear_the_way));
    }

    fn attend(&self, task: impl FnOnce(Python) -> PyResult<()>) {
        if self.cancel.is_cancelled() {
            return;
        }
        match Python::try_attach(task) {
            Some(Ok(())) => return,
            Some(Err(error)) => *lock(&self.raised) = Some(error),
            // The interpreter is shutting down.
            None => {}
        }
        self.cancel.cancel();
    }
}
