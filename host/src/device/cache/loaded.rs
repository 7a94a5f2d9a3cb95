//! The kernels that are on a card. One stays while anything uses it, and then for as long as there
//! is room among the idle ones.

use std::collections::{BTreeMap, HashMap};
use std::ops::Deref;
use std::sync::{Arc, Mutex};

use super::Key;
use crate::Result;
use crate::device::driver::Function;
use crate::sys::lock;
use crate::sys::{Lazy, background};

pub struct Loaded {
    pub function: Box<dyn Function>,
    pub weight: u64,
}

pub struct KernelTable {
    most_idle_weight: u64,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    slots: HashMap<Key, Slot>,
    /// The key and weight of each kernel without users, by when it lost its last.
    idle: BTreeMap<u64, (Key, u64)>,
    idle_weight: u64,
    clock: u64,
}

#[derive(Default)]
struct Slot {
    loaded: Arc<Lazy<Loaded>>,
    users: usize,
    idle_since: Option<u64>,
}

/// One use of a loaded kernel. Dropping it never waits for the card.
pub struct Kernel {
    // Dropped before `_lease`, so that the table's reference is always the last.
    loaded: Arc<Lazy<Loaded>>,
    _lease: Lease,
}

/// Counts among a slot's users.
struct Lease {
    table: Arc<KernelTable>,
    key: Key,
}

impl KernelTable {
    pub fn new(most_idle_weight: u64) -> Arc<Self> {
        Arc::new(Self { most_idle_weight, state: Mutex::default() })
    }

    /// Threads that ask for one key together share one call of `load`, and its outcome.
    pub fn get(
        self: &Arc<Self>,
        key: Key,
        load: impl FnOnce() -> Result<Loaded>,
    ) -> Result<Kernel> {
        let loaded = lock(&self.state).acquire(key);
        let kernel = Kernel { loaded, _lease: Lease { table: self.clone(), key } };
        kernel.loaded.get(load)?;
        Ok(kernel)
    }

    pub fn holds(&self, key: Key) -> bool {
        lock(&self.state).slots.get(&key).is_some_and(|slot| slot.loaded.ready().is_some())
    }
}

impl State {
    fn acquire(&mut self, key: Key) -> Arc<Lazy<Loaded>> {
        let slot = self.slots.entry(key).or_default();
        slot.users += 1;
        if let Some((_, weight)) = slot.idle_since.take().and_then(|at| self.idle.remove(&at)) {
            self.idle_weight -= weight;
        }
        slot.loaded.clone()
    }

    fn release(&mut self, key: Key) {
        let slot = self.slots.get_mut(&key).expect("a slot outlives its users");
        slot.users -= 1;
        match slot.loaded.ready() {
            _ if slot.users > 0 => {}
            Some(&Loaded { weight, .. }) => {
                self.clock += 1;
                slot.idle_since = Some(self.clock);
                self.idle.insert(self.clock, (key, weight));
                self.idle_weight += weight;
            }
            // It failed, and whoever asks next will try again.
            None => drop(self.slots.remove(&key)),
        }
    }

    /// Takes out the kernels that have been idle longest, until the rest weigh at most `weight`.
    fn evict_down_to(&mut self, weight: u64) -> Vec<Slot> {
        let mut evicted = Vec::new();
        while self.idle_weight > weight
            && let Some((_, (key, freed))) = self.idle.pop_first()
        {
            self.idle_weight -= freed;
            evicted.extend(self.slots.remove(&key));
        }
        evicted
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        let (mut state, most) = (lock(&self.table.state), self.table.most_idle_weight);
        state.release(self.key);
        if state.idle_weight > most {
            // Unloading waits for the card, so it is done seldom, and on a thread of its own.
            let evicted = state.evict_down_to(most - most / 4);
            drop(state);
            background::spawn(move || drop(evicted));
        }
    }
}

impl Deref for Kernel {
    type Target = dyn Function;

    fn deref(&self) -> &Self::Target {
        &*self.loaded.ready().expect("only a kernel that loaded is handed out").function
    }
}
