//! What each register has become in the routine being flattened.

use super::Value;
use crate::program::Reg;

/// A stage uses a narrow band of its function's registers, so the table covers only that.
#[derive(Default)]
pub struct Values {
    first: usize,
    table: Vec<Option<Value>>,
}

impl Values {
    pub fn reserve(&mut self, registers: usize) {
        self.table.reserve(registers);
    }

    pub fn get(&self, reg: Reg) -> Option<Value> {
        *self.table.get((reg.index as usize).wrapping_sub(self.first))?
    }

    pub fn set(&mut self, reg: Reg, value: Value) {
        let index = reg.index as usize;
        if self.table.is_empty() {
            self.first = index;
        } else if index < self.first {
            let more = (self.first - index).max(self.table.len()).min(self.first);
            self.table.splice(..0, std::iter::repeat_n(None, more));
            self.first -= more;
        }
        let at = index - self.first;
        self.table.resize(self.table.len().max(at + 1), None);
        self.table[at] = Some(value);
    }
}
