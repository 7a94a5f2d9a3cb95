//! A run's time limit. In a batch a script's clock stops while it waits for the others, so that one
//! which never ends times out alone.

use std::time::{Duration, Instant};

#[derive(Clone, Copy)]
pub struct Clock {
    deadline: Option<Instant>,
    /// `None` while it runs, as it always does for a script on its own.
    stopped: Option<Instant>,
}

impl Clock {
    pub fn new(start: Instant, timeout: Option<Duration>, is_shared: bool) -> Self {
        let deadline = timeout.and_then(|timeout| start.checked_add(timeout));
        Self { deadline, stopped: deadline.filter(|_| is_shared).map(|_| start) }
    }

    /// When time will be up, if the clock runs from now on.
    pub fn deadline(&self) -> Option<Instant> {
        self.deadline?.checked_add(self.stopped.map_or(Duration::ZERO, |at| at.elapsed()))
    }

    /// Runs the clock, and says whether it had stopped.
    pub fn start(&mut self) -> bool {
        self.deadline = self.deadline();
        self.stopped.take().is_some()
    }

    pub fn stop(&mut self) {
        self.stopped = Some(Instant::now());
    }

    /// Counts time during which the clock had stopped.
    pub fn charge(&mut self, time: Duration) {
        if let Some(stopped) = &mut self.stopped {
            *stopped = Instant::now().min(*stopped + time);
        }
    }
}
