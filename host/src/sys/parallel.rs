//! Work that is spread over all cores if there is enough of it.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Mutex;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use rayon::{ThreadPool, ThreadPoolBuilder};

use super::fork::{self, PerProcess};
use super::lock;

/// A `grain` for work that may take any time.
pub const HEAVY: usize = 1;
/// A `grain` for work of about a microsecond.
pub const LIGHT: usize = 8;

static COMPILERS: PerProcess<ThreadPool> = PerProcess::new();

fn new_pool() -> ThreadPool {
    let alone = |_| ThreadPoolBuilder::new().num_threads(1).use_current_thread().build();
    ThreadPoolBuilder::new().build().or_else(alone).expect("a pool of this thread needs nothing")
}

/// The pool to use in place of rayon's global one, which has no threads in a forked process.
fn pool_after_fork() -> Option<&'static ThreadPool> {
    static POOL: PerProcess<ThreadPool> = PerProcess::new();
    let is_needed = fork::generation() > 0 && rayon::current_thread_index().is_none();
    is_needed.then(|| POOL.get_or_init(new_pool))
}

/// The threads that [`enter`] and [`spawn`] have.
pub fn pool_size() -> usize {
    pool_after_fork().map_or_else(rayon::current_num_threads, ThreadPool::current_num_threads)
}

/// Does `work` on a thread of the pool, where it may use rayon even in a forked process.
pub fn enter<T: Send>(work: impl FnOnce() -> T + Send) -> T {
    match pool_after_fork() {
        Some(pool) => pool.install(work),
        None => rayon::scope(|_| work()),
    }
}

/// Has a thread of the pool do `task` when one is free.
pub fn spawn(task: impl FnOnce() + Send + 'static) {
    match pool_after_fork() {
        Some(pool) => pool.spawn(task),
        None => rayon::spawn(task),
    }
}

/// As [`enter`], while this thread calls `tick` at each `interval`, unless it is of a pool itself.
pub fn enter_beside<T: Send>(
    work: impl FnOnce() -> T + Send,
    interval: Duration,
    tick: impl Fn(),
) -> T {
    let (working, ended) = mpsc::channel::<()>();
    let mut result = None;
    let slot = &mut result;
    let task = move || {
        *slot = Some(work());
        drop(working);
    };
    let wait = || {
        while ended.recv_timeout(interval) == Err(RecvTimeoutError::Timeout) {
            tick();
        }
    };
    match (rayon::current_thread_index(), pool_after_fork()) {
        (Some(_), _) => task(),
        (None, None) => rayon::in_place_scope(|scope| {
            scope.spawn(|_| task());
            wait();
        }),
        (None, Some(pool)) => pool.in_place_scope(|scope| {
            scope.spawn(|_| task());
            wait();
        }),
    }
    result.expect("a scope waits for its tasks")
}

/// One thread's part of a [`map`], in cache lines of its own.
#[repr(align(128))]
struct Share<I>(Mutex<I>);

/// The results of `work`, in order. A thread is woken for each `grain` items, and if there are no
/// more than that, rayon's threads are neither started nor woken.
///
/// Each thread starts on the same share of the items in every call, and then helps the others. So
/// over many passes an item stays in one core's cache, and its memory with one arena of `malloc`.
pub fn map<T: Send, U: Send>(
    items: impl IntoIterator<Item = T>,
    grain: usize,
    work: impl Fn(T) -> U + Send + Sync,
) -> Vec<U> {
    let items = items.into_iter();
    if items.size_hint().1.is_some_and(|most| most <= grain) {
        return items.map(work).collect();
    }
    let mut slots: Vec<_> = items.map(|item| (Some(item), None)).collect();
    let threads = slots.len().div_ceil(grain).clamp(1, pool_size());
    let length = slots.len().div_ceil(threads).max(1);
    let shares: Vec<_> =
        slots.chunks_mut(length).map(|share| Share(Mutex::new(share.iter_mut()))).collect();
    let help = || {
        let own = rayon::current_thread_index().unwrap_or(0);
        for offset in 0..shares.len() {
            let Share(share) = &shares[(own + offset) % shares.len()];
            let take = || if offset == 0 { lock(share).next() } else { lock(share).next_back() };
            for (item, result) in std::iter::from_fn(take) {
                *result = item.take().map(&work);
            }
        }
    };
    enter(|| {
        rayon::scope(|scope| {
            (1..threads).for_each(|_| scope.spawn(|_| help()));
            help();
        })
    });
    slots.into_iter().map(|(_, result)| result.expect("every share is done")).collect()
}

/// As [`map`], for compiling, which is done under locks. A rayon thread that waits takes up other
/// work, which might want the same lock; so this has threads of its own, and uses none when it is
/// called from one of rayon's.
pub fn compile<T: Send, U: Send>(
    items: impl IntoIterator<Item = T>,
    work: impl Fn(T) -> U + Send + Sync,
) -> Vec<U> {
    compile_by(items, HEAVY, work)
}

/// The same, with a thread for each `grain` items.
pub fn compile_by<T: Send, U: Send>(
    items: impl IntoIterator<Item = T>,
    grain: usize,
    work: impl Fn(T) -> U + Send + Sync,
) -> Vec<U> {
    let items: Vec<T> = items.into_iter().collect();
    match items.len() > grain && rayon::current_thread_index().is_none() {
        true => COMPILERS.get_or_init(new_pool).install(|| map(items, grain, work)),
        false => items.into_iter().map(work).collect(),
    }
}

/// Has the threads of [`compile`] each do `help`, for so many `tasks` in all, and returns at once. One
/// core is left for the caller, which must itself do any task that they leave.
pub fn help_to_compile(tasks: usize, help: impl Fn() + Clone + Send + 'static) {
    if tasks > 1 && rayon::current_thread_index().is_none() {
        let pool = COMPILERS.get_or_init(new_pool);
        for help in std::iter::repeat_n(help, tasks.min(pool.current_num_threads()) - 1) {
            // A panic here would abort the process. The caller meets it again, and unwinds.
            pool.spawn(move || drop(catch_unwind(AssertUnwindSafe(help))));
        }
    }
}
