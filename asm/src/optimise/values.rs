//! Value numbering: builds a [`Body`] in which no value is computed twice on one path.

use std::collections::hash_map::Entry;

use gpuvm_kernel::{Op, Type};
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::body::Body;
use crate::program::{Instr, Operand, Reg};

/// All that decides the outcome of an instruction.
#[derive(PartialEq, Eq, Hash)]
pub struct ValueKey {
    pub op: Op,
    pub operands: SmallVec<[Operand; 3]>,
    /// For a read of a writable array, tells its states apart.
    pub version: [u32; 2],
}

impl ValueKey {
    pub fn new(op: Op, operands: &[Operand]) -> Self {
        Self { op, operands: SmallVec::from_slice(operands), version: [0; 2] }
    }
}

/// One arm of an `if`, or the whole of any other block.
type Scope = u32;

pub struct ValueNumbering {
    pub body: Body,
    /// The source line of the instructions being added.
    pub line: u32,
    /// By register, the position of the instruction that `number` made for it.
    definitions: Vec<Option<u32>>,
    /// Entries outlive their scopes, and are then ignored.
    known: FxHashMap<ValueKey, (Operand, Scope)>,
    open: Vec<Scope>,
    scope_count: u32,
}

impl ValueNumbering {
    pub fn with_capacity(instructions: usize) -> Self {
        Self {
            body: Body { code: Vec::with_capacity(instructions), ..Body::default() },
            line: 0,
            definitions: Vec::with_capacity(instructions),
            known: FxHashMap::with_capacity_and_hasher(instructions, Default::default()),
            open: vec![0],
            scope_count: 1,
        }
    }

    /// Adds an instruction as it is.
    pub fn push(&mut self, instr: Instr) {
        if matches!(instr.op, Op::Else | Op::End) {
            self.open.pop();
        }
        if instr.opens_block() || instr.op == Op::Else {
            self.open.push(self.scope_count);
            self.scope_count += 1;
        }
        self.body.code.push(instr);
    }

    /// The `ty` that the instruction `key` gives: an earlier result, or else that of a new one.
    pub fn number(&mut self, key: ValueKey, ty: Type) -> Operand {
        let scope = self.scope();
        let entry = self.known.entry(key);
        if let Entry::Occupied(entry) = &entry
            && self.open.binary_search(&entry.get().1).is_ok()
        {
            return entry.get().0;
        }
        let result = self.body.registers.new_value(ty);
        self.definitions.resize(result.index as usize, None);
        self.definitions.push(Some(self.body.code.len() as u32));
        let ValueKey { op, operands, .. } = entry.key();
        self.body.code.push(Instr::new(*op, [result], operands.iter().copied(), self.line));
        entry.insert_entry((result.into(), scope));
        result.into()
    }

    pub fn recall(&self, key: &ValueKey) -> Option<Operand> {
        let (value, scope) = self.known.get(key)?;
        self.open.binary_search(scope).is_ok().then_some(*value)
    }

    /// Notes that `key` would give `value` from here to the end of the scope.
    pub fn remember(&mut self, key: ValueKey, value: Operand) {
        self.known.insert(key, (value, self.scope()));
    }

    fn scope(&self) -> Scope {
        self.open[self.open.len() - 1]
    }

    /// The opcode and operands that made `value`, if it came from [`Self::number`].
    pub fn definition(&self, value: Operand) -> Option<(Op, &[Operand])> {
        let Reg { index, .. } = value.reg()?;
        let instr = &self.body.code[(*self.definitions.get(index as usize)?)? as usize];
        Some((instr.op, &instr.operands))
    }

    /// The operands of `value`, if it is the result of an `op`.
    pub fn operands_of<const N: usize>(&self, op: Op, value: Operand) -> Option<[Operand; N]> {
        self.definition(value).filter(|(found, _)| *found == op)?.1.try_into().ok()
    }
}
