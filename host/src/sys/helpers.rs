//! Lets the pool's threads join in with the work of another, as each of them becomes free.
//!
//! A scope would wait for all of its tasks, even those that have not begun. So one script that kept
//! the pool busy for ever would hold up every other, and their time-outs too.

use std::any::Any;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::time::{Duration, Instant};

use super::cancel::Watchdog;
use super::{lock, parallel};

type Work<'a> = &'a (dyn Fn() + Sync);

#[derive(Default)]
struct Offer {
    state: Mutex<State>,
    has_left: Condvar,
}

#[derive(Default)]
struct State {
    /// Until it is withdrawn.
    work: Option<Work<'static>>,
    helping: usize,
    panic: Option<Box<dyn Any + Send>>,
}

/// Does `work` on this thread, and on up to `threads - 1` others. Each call must take its share from
/// a common store until nothing is left.
pub fn with_helpers(threads: u32, watchdog: Watchdog, work: Work) {
    if threads <= 1 {
        return work();
    }
    let offer = Arc::new(Offer::default());
    // SAFETY: before this function returns or unwinds, the work is withdrawn, and every helper that
    // has taken it has left.
    lock(&offer.state).work = Some(unsafe { std::mem::transmute::<Work, Work<'static>>(work) });
    let withdrawal = Withdrawal(&offer);
    for offer in std::iter::repeat_n(offer.clone(), threads as usize - 1) {
        parallel::spawn(move || offer.help());
    }
    work();
    lock(&offer.state).work = None;
    // The helpers stop by themselves, but only this thread can report progress.
    let _ = watchdog.wait(|until| Ok(offer.is_left_by(until)));
    drop(withdrawal);
    if let Some(panic) = lock(&offer.state).panic.take() {
        resume_unwind(panic);
    }
}

impl Offer {
    fn help(&self) {
        let mut state = lock(&self.state);
        let Some(work) = state.work else { return };
        state.helping += 1;
        drop(state);
        let panic = catch_unwind(AssertUnwindSafe(work)).err();
        let mut state = lock(&self.state);
        state.panic = state.panic.take().or(panic);
        state.helping -= 1;
        if state.helping == 0 {
            self.has_left.notify_one();
        }
    }

    fn is_left_by(&self, deadline: Option<Instant>) -> bool {
        let patience = deadline.map_or(Duration::MAX, |end| end - Instant::now());
        let waited =
            self.has_left.wait_timeout_while(lock(&self.state), patience, |it| it.helping > 0);
        waited.unwrap_or_else(PoisonError::into_inner).0.helping == 0
    }
}

struct Withdrawal<'a>(&'a Offer);

impl Drop for Withdrawal<'_> {
    fn drop(&mut self) {
        lock(&self.0.state).work = None;
        while !self.0.is_left_by(None) {}
    }
}
