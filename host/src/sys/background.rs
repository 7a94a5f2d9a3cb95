//! Threads for driver calls that may take seconds, such as compiles, and what exit does about them.

use std::cell::Cell;
use std::panic::resume_unwind;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::sync::{Condvar, Mutex};
use std::thread::{self, ScopedJoinHandle};

use super::fork::PerProcess;
use super::{cores, lock};
use crate::{Error, Result};

/// The tasks that are running, each on a thread of its own.
#[derive(Default)]
struct Tasks {
    running: Mutex<usize>,
    ended: Condvar,
    are_abandoned: AtomicBool,
}

static TASKS: PerProcess<Tasks> = PerProcess::new();

thread_local! {
    /// The tasks that this thread is one of.
    static OWN: Cell<Option<&'static Tasks>> = const { Cell::new(None) };
}

impl Tasks {
    fn spawn(&'static self, task: impl FnOnce() + Send + 'static) {
        struct Running(&'static Tasks);
        impl Drop for Running {
            fn drop(&mut self) {
                *lock(&self.0.running) -= 1;
                self.0.ended.notify_all();
            }
        }
        *lock(&self.running) += 1;
        let running = Running(self);
        let _ = thread::Builder::new().name("gpuvm compiler".into()).spawn(move || {
            OWN.set(Some(self));
            task();
            drop(running);
        });
    }

    fn wait(&self) {
        drop(self.ended.wait_while(lock(&self.running), |count| *count > 0));
    }

    /// Waits only for each task to reach its next [`check_wanted`].
    fn abandon(&self) {
        self.are_abandoned.store(true, Relaxed);
        self.wait();
    }
}

/// Runs `task` on its own thread, or not at all if the system has none to give.
pub fn spawn(task: impl FnOnce() + Send + 'static) {
    TASKS.get().spawn(task);
}

/// Does `work` for each number below `count`, on all cores, until one fails. It starts threads,
/// since a driver's compile may last seconds, for which it must not hold up a shared pool.
pub fn for_each(count: usize, work: impl Fn(usize) -> Result<()> + Sync) -> Result<()> {
    let next = AtomicUsize::new(0);
    let share = || {
        let numbers = std::iter::repeat_with(|| next.fetch_add(1, Relaxed));
        let mut numbers = numbers.take_while(|&number| number < count);
        let outcome = numbers.try_for_each(|number| check_wanted().and_then(|()| work(number)));
        next.store(count, Relaxed);
        outcome
    };
    thread::scope(|scope| {
        let start = |_| thread::Builder::new().stack_size(8 << 20).spawn_scoped(scope, share).ok();
        let helpers: Vec<_> = (1..cores().min(count)).filter_map(start).collect();
        let join =
            |helper: ScopedJoinHandle<_>| helper.join().unwrap_or_else(|it| resume_unwind(it));
        let own = share();
        helpers.into_iter().map(join).fold(own, Result::and)
    })
}

/// Waits until nothing is being compiled, loaded or freed in the background.
pub fn wait_for_background() {
    TASKS.get().wait();
}

/// For a process that is about to exit: waits only for those tasks that are inside the driver.
pub fn abandon_background() {
    TASKS.get().abandon();
}

/// Fails in a task that the process's exit is waiting for. Call it before each slow step.
pub fn check_wanted() -> Result<()> {
    match OWN.get() {
        Some(tasks) if tasks.are_abandoned.load(Relaxed) => {
            Err(Error::Device("the process is ending".into()))
        }
        _ => Ok(()),
    }
}

/// Makes the process's exit wait for the tasks to leave the driver, since its own exit handlers
/// free what a compile is using. Handlers run last first, so call this after the driver has
/// started.
pub fn abandon_at_exit() {
    extern "C" fn abandon() {
        abandon_background();
    }
    // SAFETY: `abandon` may be called at any time, and does not unwind.
    unsafe { libc::atexit(abandon) };
}

/// Ends the process at once, with no exit handlers, if a task would otherwise hold it up.
#[cfg(feature = "cli")]
pub fn exit_if_busy(status: u8) {
    use std::io::Write as _;
    if *lock(&TASKS.get().running) > 0 {
        let _ = std::io::stdout().flush();
        // SAFETY: it takes any status, and the system frees what the process holds.
        unsafe { libc::_exit(status.into()) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn abandoned_tasks_stop_at_their_next_step() {
        let tasks: &Tasks = Box::leak(Box::default());
        let (sender, steps) = std::sync::mpsc::sync_channel(1);
        tasks.spawn(move || {
            while check_wanted().is_ok() {
                let _ = sender.try_send(());
                thread::yield_now();
            }
        });
        assert_eq!(steps.recv(), Ok(()));
        tasks.abandon();
        assert_eq!(check_wanted(), Ok(()), "this thread is no task");
    }
}
