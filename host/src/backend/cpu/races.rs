//! Finds data races while a stage runs, for `gpuvm compare`.
//!
//! Each element of an array that the stage writes has a shadow record of the items that have used
//! it. Two items race if one changes an element that the other uses, unless both update it
//! atomically. A store of the value that is already there changes nothing, so items that all store
//! one value do not race. Accesses are checked in whatever order they come, and any order shows a
//! race on an element, since a record is kept until the stage ends.

use std::sync::{Mutex, OnceLock};

use gpuvm_asm::program::ArrayId;
use rustc_hash::FxHashMap;

use super::out_of_memory;
use crate::Result;
use crate::sys::lock;

#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub enum AccessKind {
    Read,
    /// A plain store that changes the element.
    Change,
    /// A plain store of the value that the element had.
    Keep,
    Update,
}

/// Two items, by their numbers in the stage, that race on an element.
#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub struct Race {
    pub array: ArrayId,
    pub position: u64,
    pub items: [u64; 2],
}

/// An item is stored as its number plus one, so that all zeros is an element that none has used.
#[derive(Clone, Copy, bytemuck::Zeroable)]
struct Shadow {
    /// The first two items to use it.
    users: [u64; 2],
    /// The last item to change or update it.
    writer: u64,
    is_updated: bool,
    is_used_plainly: bool,
}

pub struct RaceDetector {
    shadows: FxHashMap<ArrayId, Mutex<Vec<Shadow>>>,
    first: OnceLock<Race>,
}

impl RaceDetector {
    /// For the arrays that a stage writes, each with its number of elements.
    pub fn new(arrays: impl Iterator<Item = (ArrayId, usize)>) -> Result<Self> {
        let shadow = |(array, len)| Ok((array, bytemuck::allocation::try_zeroed_vec(len)?.into()));
        let shadows =
            arrays.map(shadow).collect::<Result<_, ()>>().map_err(|()| out_of_memory())?;
        Ok(Self { shadows, first: OnceLock::new() })
    }

    /// The first race that was seen.
    pub fn race(&self) -> Option<Race> {
        self.first.get().copied()
    }

    /// If `array` is watched, a function that records a position, an item and its access. The array
    /// is locked while that lives, so that an access and its record are one step.
    pub(super) fn recorder(&self, array: ArrayId) -> Option<impl FnMut(u64, u64, AccessKind)> {
        let mut shadows = lock(self.shadows.get(&array)?);
        Some(move |position, item: u64, access| {
            if let Some(rival) = shadows[position as usize].record(item + 1, access) {
                let items = [item.min(rival - 1), item.max(rival - 1)];
                self.first.get_or_init(|| Race { array, position, items });
            }
        })
    }
}

impl Shadow {
    /// Gives an earlier item that this access races with, if there is one.
    fn record(&mut self, item: u64, access: AccessKind) -> Option<u64> {
        let is_other = |&other: &u64| other != 0 && other != item;
        let (user, writer) =
            (self.users.into_iter().find(is_other), Some(self.writer).filter(is_other));
        let rival = match access {
            AccessKind::Read => writer,
            AccessKind::Change => user,
            AccessKind::Keep => writer.filter(|_| self.is_updated),
            AccessKind::Update => user.filter(|_| self.is_used_plainly),
        };
        if let Some(free) = self.users.iter_mut().find(|user| !is_other(user)) {
            *free = item;
        }
        if matches!(access, AccessKind::Change | AccessKind::Update) {
            self.writer = item;
        }
        self.is_updated |= access == AccessKind::Update;
        self.is_used_plainly |= access != AccessKind::Update;
        rival
    }
}

#[cfg(test)]
mod tests {
    use super::AccessKind::*;
    use super::*;

    fn racing_items(accesses: &[(u64, AccessKind)]) -> Option<[u64; 2]> {
        let detector = RaceDetector::new([(ArrayId(0), 1)].into_iter()).unwrap();
        for &(item, access) in accesses {
            detector.recorder(ArrayId(0)).unwrap()(0, item, access);
        }
        detector.race().map(|race| race.items)
    }

    #[test]
    fn a_change_races_with_any_use_by_another_item_in_either_order() {
        for access in [Read, Change, Update] {
            assert_eq!(racing_items(&[(5, Change), (0, access)]), Some([0, 5]));
            assert_eq!(racing_items(&[(0, access), (5, Change)]), Some([0, 5]));
        }
        assert_eq!(racing_items(&[(1, Read), (1, Read), (2, Read), (1, Change)]), Some([1, 2]));
        assert_eq!(racing_items(&[(1, Keep), (2, Change)]), Some([1, 2]));
    }

    #[test]
    fn items_may_share_reads_or_updates_or_one_stored_value() {
        assert_eq!(racing_items(&[(0, Read), (1, Read), (2, Read)]), None);
        assert_eq!(racing_items(&[(0, Update), (1, Update), (0, Update)]), None);
        assert_eq!(racing_items(&[(0, Change), (1, Keep), (2, Keep), (0, Read)]), None);
        assert_eq!(racing_items(&[(3, Read), (3, Change), (3, Update), (3, Read)]), None);
    }
}
