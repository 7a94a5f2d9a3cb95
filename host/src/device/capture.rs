//! Stream capture, in which CUDA records a stream's work into a graph of the caller's, to be replayed.
//!
//! | On a captured stream | Because |
//! |---|---|
//! | A wait or a download is refused before it reaches the driver. | It would spoil the caller's whole capture. |
//! | Memory is allocated outside the stream, and freed only with the graph. | Every replay uses the same addresses. |
//! | An upload goes at once to memory that the graph keeps too, and a copy from there is recorded. | A replay would read the host's memory again, which is also slower. |

use std::cell::RefCell;
use std::fmt::Display;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, Weak};

use super::{Device, Gpu, Stream};
use crate::sys::lock;
use crate::{Error, Result};

/// What one run's part of a graph uses.
type Kept = Mutex<Vec<Box<dyn Send>>>;

thread_local! {
    /// That of the run which this thread is recording.
    static KEPT: RefCell<Option<Arc<Kept>>> = const { RefCell::new(None) };
}

/// While it lives, this thread records a run.
pub struct Capture {
    pub graph: CallersGraph,
    /// A callback may record one run in the middle of another.
    outer: Option<Arc<Kept>>,
}

/// A graph that a run has been recorded into.
#[derive(Clone)]
pub struct CallersGraph {
    pub gpu: &'static Gpu,
    kept: Weak<Kept>,
}

impl Device {
    /// The GPU, if `stream` is being captured on it.
    pub fn capturing(self, stream: Stream) -> Result<Option<&'static Gpu>> {
        // The legacy default stream never is, and nor is any stream of a GPU that is missing.
        let Some(Ok(gpu)) = (stream.raw() > 1).then(|| self.open()) else { return Ok(None) };
        Ok(gpu.driver.is_capturing(stream)?.then_some(gpu))
    }
}

impl Capture {
    /// If `stream` is being captured, marks it so, and begins to record.
    pub fn join(device: Device, stream: &mut Option<Stream>) -> Result<Option<Self>> {
        let Some(stream) = stream else { return Ok(None) };
        let Some(gpu) = device.capturing(*stream)? else { return Ok(None) };
        let kept = Arc::<Kept>::default();
        gpu.driver.keep_with_capture(*stream, Box::new(kept.clone()))?;
        gpu.captures.fetch_add(1, Relaxed);
        stream.is_captured = true;
        let graph = CallersGraph { gpu, kept: Arc::downgrade(&kept) };
        Ok(Some(Self { graph, outer: KEPT.replace(Some(kept)) }))
    }
}

impl Drop for Capture {
    fn drop(&mut self) {
        KEPT.set(self.outer.take());
        self.graph.gpu.captures.fetch_sub(1, Relaxed);
    }
}

impl CallersGraph {
    /// Whether it has been destroyed, with all its instantiations, and its last replay has ended.
    pub fn is_gone(&self) -> bool {
        self.kept.strong_count() == 0
    }
}

/// Keeps `what` for as long as the graph that this thread is recording into.
pub fn keep(what: impl Send + 'static) {
    let kept =
        KEPT.with_borrow(Clone::clone).expect("a captured stream lasts as long as its capture");
    lock(&kept).push(Box::new(what));
}

/// The error of a run that would have to wait.
pub fn refusal(why: impl Display) -> Error {
    Error::Input(format!("the stream is being captured, so the run cannot wait, but {why}"))
}

impl Stream {
    /// Call it before each wait.
    pub(super) fn check_waitable(self) -> Result<()> {
        match self.is_captured {
            true => Err(refusal("the host needs a value from the GPU, such as that of a param")),
            false => Ok(()),
        }
    }
}
