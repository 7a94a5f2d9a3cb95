//! Tracks the mutable state, variables and arrays, during a walk through the code.

use gpuvm_kernel::Op;
use rustc_hash::FxHashMap;

use super::structure;
use crate::program::{ArrayId, Instr, Operand, Reg};

/// Something that an instruction can change.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Cell {
    Register(Reg),
    Array(ArrayId),
    /// Changed by what may change any array. A read of a writable array depends on this too.
    Memory,
}

pub fn written_by(instr: &Instr) -> impl Iterator<Item = Cell> {
    use Op::*;
    let memory = match instr.op {
        Store | Atomic | Fetch | Exchange | Cas | Reduce | Clear | Write | Update | Total => {
            instr.array().map(Cell::Array)
        }
        Call | Invoke | Swap | Push | Scan | Sort | SortPairs => Some(Cell::Memory),
        _ => None,
    };
    instr.results.iter().copied().map(Cell::Register).chain(memory)
}

/// The cells that a block may write. `code` starts with that block's first instruction.
pub fn written_in_block(code: &[Instr]) -> impl Iterator<Item = Cell> {
    structure::until(&[], code).iter().flat_map(written_by)
}

/// A table with an entry for each cell. Arrays are hashed, since a function names few of them.
pub struct PerCell<T> {
    registers: Vec<T>,
    others: FxHashMap<Cell, T>,
}

impl<T: Copy + Default> PerCell<T> {
    pub fn new(registers: usize) -> Self {
        Self { registers: vec![T::default(); registers], others: FxHashMap::default() }
    }

    pub fn get(&self, cell: Cell) -> T {
        match cell {
            Cell::Register(reg) => self.registers[reg.index as usize],
            _ => self.others.get(&cell).copied().unwrap_or_default(),
        }
    }

    pub fn replace(&mut self, cell: Cell, value: T) -> T {
        match cell {
            Cell::Register(reg) => {
                std::mem::replace(&mut self.registers[reg.index as usize], value)
            }
            _ => self.others.insert(cell, value).unwrap_or_default(),
        }
    }
}

/// What each cell holds on every path to the current instruction, where that is known.
pub struct Contents {
    held: PerCell<Option<Operand>>,
    /// Each change, with what it replaced.
    log: Vec<(Cell, Option<Operand>)>,
    /// Where in the log each open block began.
    marks: Vec<usize>,
}

impl Contents {
    pub fn new(registers: usize) -> Self {
        Self { held: PerCell::new(registers), log: Vec::new(), marks: Vec::new() }
    }

    pub fn get(&self, cell: Cell) -> Option<Operand> {
        self.held.get(cell)
    }

    pub fn set(&mut self, cell: Cell, value: Option<Operand>) {
        let old = self.held.replace(cell, value);
        if old != value && !self.marks.is_empty() {
            self.log.push((cell, old));
        }
    }

    /// Follows `instr` into or out of a block, if it leads there. `rest` is the code after it.
    pub fn follow(&mut self, instr: &Instr, rest: &[Instr]) {
        if structure::repeats(instr.op) {
            written_in_block(rest).for_each(|cell| self.set(cell, None));
        }
        if instr.opens_block() {
            self.marks.push(self.log.len());
        } else if let (Op::Else, Some(&mark)) = (instr.op, self.marks.last()) {
            // The entries stay in the log, so that `end` forgets what either arm changed.
            for &(cell, old) in self.log[mark..].iter().rev() {
                self.held.replace(cell, old);
            }
        } else if let Some(mark) = self.marks.pop_if(|_| instr.op == Op::End) {
            for &(cell, _) in &self.log[mark..] {
                self.held.replace(cell, None);
            }
        }
    }
}
