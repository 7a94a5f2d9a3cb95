//! What each register has become in the routine being flattened.

use crate::plan::Value;
use crate::program::Reg;

/// A stage uses a narrow band of its function's registers, so the table covers only that.
#[derive(Default)]
pub struct RegisterValues {
    first: usize,
    table: Vec<Option<Value>>,
}

impl RegisterValues {
    /// For a whole function.
    pub fn of_all(registers: usize) -> Self {
        Self { first: 0, table: vec![None; registers] }
    }

    pub fn get(&self, reg: Reg) -> Option<Value> {
        *self.table.get((reg.index as usize).wrapping_sub(self.first))?
    }

    #[inline]
    pub fn set(&mut self, reg: Reg, value: Value) {
        let index = reg.index as usize;
        if index.wrapping_sub(self.first) >= self.table.len() {
            self.widen_to(index);
        }
        self.table[index - self.first] = Some(value);
    }

    fn widen_to(&mut self, index: usize) {
        if self.table.is_empty() {
            self.first = index;
        } else if index < self.first {
            let more = (self.first - index).max(self.table.len()).min(self.first);
            self.table.splice(..0, std::iter::repeat_n(None, more));
            self.first -= more;
        }
        let at = index - self.first;
        self.table.resize(self.table.len().max(at + 1), None);
    }
}
