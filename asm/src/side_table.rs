//! A cache of values that are derived from shared objects, kept outside those objects.
//!
//! A later stage of compilation can so remember what it made of an earlier stage's result, such as
//! the lowered code of a library, while the earlier stage knows nothing of it.

use std::sync::{Arc, Mutex, PoisonError, Weak};

use rustc_hash::{FxBuildHasher, FxHashMap};

/// Maps each `Arc<K>`, by its identity, to a `V`. It does not keep a key alive, and drops the
/// values of dead keys as new keys are added.
pub struct SideTable<K, V>(Mutex<Entries<K, V>>);

struct Entries<K, V> {
    /// By the key's address, which the weak reference keeps from being used again.
    map: FxHashMap<usize, (Weak<K>, V)>,
    added_since_sweep: usize,
}

impl<K, V: Default> SideTable<K, V> {
    pub const fn new() -> Self {
        let map = FxHashMap::with_hasher(FxBuildHasher);
        Self(Mutex::new(Entries { map, added_since_sweep: 0 }))
    }

    /// Calls `access` on the value for `key`, which starts as the default. The whole table is
    /// locked meanwhile, so `access` should only look up or store.
    pub fn with<T>(&self, key: &Arc<K>, access: impl FnOnce(&mut V) -> T) -> T {
        let mut entries = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let address = Arc::as_ptr(key).addr();
        if !entries.map.contains_key(&address) {
            entries.sweep_if_due();
        }
        access(&mut entries.map.entry(address).or_insert((Arc::downgrade(key), V::default())).1)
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
}
