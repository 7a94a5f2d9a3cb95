//! The kernels that are loaded on a GPU. A kernel stays while it is in use. Idle ones are unloaded,
//! least recently used first, when together they pass a limit.

use std::collections::HashMap;
use std::ops::Deref;
use std::sync::{Arc, Mutex};

use lru::LruCache;

use super::CacheKey;
use crate::Result;
use crate::device::driver::Function;
use crate::sys::lock;
use crate::sys::{Lazy, background};

pub struct LoadedFunction {
    pub function: Box<dyn Function>,
    pub weight: u64,
}

pub struct KernelTable {
    max_idle_weight: u64,
    state: Mutex<TableState>,
}

struct TableState {
    slots: HashMap<CacheKey, Slot>,
    /// The weight of each kernel that has no user.
    idle: LruCache<CacheKey, u64>,
    idle_weight: u64,
}

#[derive(Default)]
struct Slot {
    loaded: Arc<Lazy<LoadedFunction>>,
    users: usize,
}

/// One use of a loaded kernel. Dropping it never waits for the GPU.
pub struct LoadedKernel {
    // Dropped before `_guard`, so that the table's reference is always the last.
    loaded: Arc<Lazy<LoadedFunction>>,
    _guard: UseGuard,
}

/// Counts as one user of a slot until it is dropped.
struct UseGuard {
    table: Arc<KernelTable>,
    key: CacheKey,
}

impl KernelTable {
    pub fn new(max_idle_weight: u64) -> Arc<Self> {
        let state =
            TableState { slots: HashMap::new(), idle: LruCache::unbounded(), idle_weight: 0 };
        Arc::new(Self { max_idle_weight, state: Mutex::new(state) })
    }

    /// Threads that ask for one key together share one call of `load`, and its outcome.
    pub fn get(
        self: &Arc<Self>,
        key: CacheKey,
        load: impl FnOnce() -> Result<LoadedFunction>,
    ) -> Result<LoadedKernel> {
        let loaded = lock(&self.state).acquire(key);
        let kernel = LoadedKernel { loaded, _guard: UseGuard { table: self.clone(), key } };
        kernel.loaded.get(load)?;
        Ok(kernel)
    }

    pub fn holds(&self, key: CacheKey) -> bool {
        lock(&self.state).slots.get(&key).is_some_and(|slot| slot.loaded.ready().is_some())
    }
}

impl TableState {
    fn acquire(&mut self, key: CacheKey) -> Arc<Lazy<LoadedFunction>> {
        let slot = self.slots.entry(key).or_default();
        slot.users += 1;
        self.idle_weight -= self.idle.pop(&key).unwrap_or(0);
        slot.loaded.clone()
    }

    fn release(&mut self, key: CacheKey) {
        let slot = self.slots.get_mut(&key).expect("a slot outlives its users");
        slot.users -= 1;
        match slot.loaded.ready() {
            _ if slot.users > 0 => {}
            Some(&LoadedFunction { weight, .. }) => {
                self.idle.put(key, weight);
                self.idle_weight += weight;
            }
            // The load failed. Removing the slot lets the next request try again.
            None => drop(self.slots.remove(&key)),
        }
    }

    /// Takes out the kernels that have been idle longest, until the rest weigh at most `weight`.
    fn evict_down_to(&mut self, weight: u64) -> Vec<Slot> {
        let mut evicted = Vec::new();
        while self.idle_weight > weight
            && let Some((key, freed)) = self.idle.pop_lru()
        {
            self.idle_weight -= freed;
            evicted.extend(self.slots.remove(&key));
        }
        evicted
    }
}

impl Drop for UseGuard {
    fn drop(&mut self) {
        let (mut state, limit) = (lock(&self.table.state), self.table.max_idle_weight);
        state.release(self.key);
        if state.idle_weight > limit {
            // Unloading waits for the GPU, so it is done seldom, and on a thread of its own.
            let evicted = state.evict_down_to(limit - limit / 4);
            drop(state);
            background::spawn(move || drop(evicted));
        }
    }
}

impl Deref for LoadedKernel {
    type Target = dyn Function;

    fn deref(&self) -> &Self::Target {
        &*self.loaded.ready().expect("only a kernel that loaded is handed out").function
    }
}
