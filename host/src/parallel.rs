//! Work that is spread over all cores if there is enough of it.

use rayon::prelude::*;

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
