//! Work that is spread over all cores if there is enough of it.

use std::sync::LazyLock;

use rayon::prelude::*;
use rayon::{ThreadPool, ThreadPoolBuilder};

/// A `grain` for work that may take any time.
pub const HEAVY: usize = 1;
/// A `grain` for work of about a microsecond.
pub const LIGHT: usize = 8;

/// The results of `work`, in order. A thread takes at least `grain` items, and if there are no more
/// than that, rayon's threads are neither started nor woken.
pub fn map<T: Send, U: Send>(
    items: impl IntoIterator<Item = T>,
    grain: usize,
    work: impl Fn(T) -> U + Send + Sync,
) -> Vec<U> {
    let items = items.into_iter();
    if items.size_hint().1.is_some_and(|most| most <= grain) {
        return items.map(work).collect();
    }
    items.collect::<Vec<_>>().into_par_iter().with_min_len(grain).map(work).collect()
}

/// As [`map`], for compiling, which is done under locks. A rayon thread that waits takes up other
/// work, which might want the same lock; so this has threads of its own, and uses none when it is
/// called from one of rayon's.
pub fn compile<T: Send, U: Send>(
    items: impl IntoIterator<Item = T>,
    work: impl Fn(T) -> U + Send + Sync,
) -> Vec<U> {
    static POOL: LazyLock<Option<ThreadPool>> =
        LazyLock::new(|| ThreadPoolBuilder::new().build().ok());
    let items: Vec<T> = items.into_iter().collect();
    match items.len() > 1 && rayon::current_thread_index().is_none() {
        true if let Some(pool) = &*POOL => pool.install(|| map(items, HEAVY, work)),
        _ => items.into_iter().map(work).collect(),
    }
}
