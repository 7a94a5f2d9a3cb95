//! A script's time limit.
//!
//! In a batch a script's timer is paused while it waits for the others, so that a script which never
//! ends is the only one to time out.

use std::time::{Duration, Instant};

#[derive(Clone, Copy)]
pub struct Timer {
    deadline: Option<Instant>,
    /// `None` while it runs, as it always does for a script on its own.
    paused: Option<Instant>,
}

impl Timer {
    pub fn new(start: Instant, timeout: Option<Duration>, is_batch: bool) -> Self {
        let deadline = timeout.and_then(|timeout| start.checked_add(timeout));
        Self { deadline, paused: deadline.filter(|_| is_batch).map(|_| start) }
    }

    /// When time will be up, if the timer runs from now on.
    pub fn deadline(&self) -> Option<Instant> {
        self.deadline?.checked_add(self.paused.map_or(Duration::ZERO, |at| at.elapsed()))
    }

    /// Runs the timer, and says whether it had been paused.
    pub fn resume(&mut self) -> bool {
        self.deadline = self.deadline();
        self.paused.take().is_some()
    }

    pub fn pause(&mut self) {
        self.paused = Some(Instant::now());
    }

    /// Counts time during which the timer was paused.
    pub fn charge(&mut self, time: Duration) {
        if let Some(paused) = &mut self.paused {
            *paused = Instant::now().min(*paused + time);
        }
    }
}
