//! Caches that stay usable in a forked process.
//!
//! `fork` copies only the calling thread, so a lock that another thread held is never released in
//! the child. Nothing here waits for a thread of another process.

use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError, TryLockError, Weak};

use rustc_hash::FxHashMap;

/// As [`OnceLock::get_or_init`], but holds no lock while it computes. Threads that race each
/// compute a value, and the first to finish wins.
pub fn get_or_compute<T>(cell: &OnceLock<T>, compute: impl FnOnce() -> T) -> &T {
    cell.get().unwrap_or_else(|| {
        let value = compute();
        cell.get_or_init(|| value)
    })
}

/// Maps each `Arc<K>`, by its identity, to a `V` that is derived from it.
///
/// A late step of compilation can so remember what it made of an early step's result, such as the
/// lowered code of a library, while the early step knows nothing of it. The table does not keep a
/// key alive, and drops the values of dead keys as new keys are added.
pub struct SideTable<K, V>(OnceLock<Box<Generation<K, V>>>);

/// The entries that one process started. A child uses them too, until it finds them locked.
struct Generation<K, V> {
    process: u32,
    entries: Mutex<Entries<K, V>>,
    next: SideTable<K, V>,
}

struct Entries<K, V> {
    /// By the key's address, which the weak reference keeps from being used again.
    map: FxHashMap<usize, (Weak<K>, V)>,
    added_since_sweep: usize,
}

impl<K, V: Default> SideTable<K, V> {
    pub const fn new() -> Self {
        Self(OnceLock::new())
    }

    /// Calls `access` on the value for `key`, which starts as the default. The whole table is
    /// locked meanwhile, so `access` should only look up or store.
    pub fn with<T>(&self, key: &Arc<K>, access: impl FnOnce(&mut V) -> T) -> T {
        let (mut entries, address) = (self.lock(), Arc::as_ptr(key).addr());
        if !entries.map.contains_key(&address) {
            entries.sweep_if_due();
        }
        let new = || (Arc::downgrade(key), V::default());
        access(&mut entries.map.entry(address).or_insert_with(new).1)
    }

    fn lock(&self) -> MutexGuard<'_, Entries<K, V>> {
        let Generation { process, entries, next } = &**get_or_compute(&self.0, || {
            let entries = Mutex::new(Entries { map: FxHashMap::default(), added_since_sweep: 0 });
            Box::new(Generation { process: std::process::id(), entries, next: Self::new() })
        });
        if next.0.get().is_some() {
            return next.lock();
        }
        match entries.try_lock() {
            Ok(entries) => entries,
            Err(TryLockError::WouldBlock) if *process != std::process::id() => next.lock(),
            Err(TryLockError::WouldBlock) => entries.lock().unwrap_or_else(PoisonError::into_inner),
            Err(TryLockError::Poisoned(entries)) => entries.into_inner(),
        }
    }
}

impl<K, V: Default> Default for SideTable<K, V> {
    fn default() -> Self {
        Self::new()
    }
}

impl<K, V> Entries<K, V> {
    /// A sweep visits every entry, so it waits until the table has grown by an eighth.
    fn sweep_if_due(&mut self) {
        self.added_since_sweep += 1;
        if self.added_since_sweep > self.map.len() / 8 {
            self.map.retain(|_, (key, _)| key.strong_count() > 0);
            self.added_since_sweep = 0;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_value_lasts_as_long_as_its_key() {
        let table = SideTable::<u8, Option<Arc<()>>>::new();
        let (kept, value) = (Arc::new(0), Arc::new(()));
        table.with(&kept, |slot| *slot = Some(value.clone()));
        for _ in 0..1000 {
            assert!(table.with(&Arc::new(0), |slot| slot.replace(value.clone())).is_none());
        }
        assert!(table.with(&kept, |slot| slot.is_some()));
        // This handle, the kept key's value, and that of the last short-lived key.
        assert_eq!(Arc::strong_count(&value), 3);
    }

    #[test]
    fn a_lock_that_the_parent_process_held_is_left_behind() {
        let (mut table, key) = (SideTable::<u8, u8>::new(), Arc::new(0));
        table.with(&key, |value| *value = 1);
        let parent = table.0.get_mut().unwrap();
        parent.process += 1;
        std::mem::forget(parent.entries.lock());
        assert_eq!(table.with(&key, |value| std::mem::replace(value, 2)), 0);
        assert_eq!(table.with(&key, |value| *value), 2);
    }
}
