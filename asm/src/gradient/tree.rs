//! Code as a tree of blocks, and the way back to flat bytecode.

use std::collections::BTreeMap;

use gpuvm_kernel::{Op, Scalar};
use rustc_hash::{FxHashMap, FxHashSet};
use smallvec::SmallVec;

use crate::optimise::body::{bare, mov};
use crate::program::{ArrayId, FunctionId, Instr, Operand, Reg};
use crate::stack;

pub type Block = Vec<Node>;

#[derive(Clone, Debug)]
pub struct Node {
    /// For a `loop`, its `while`.
    pub instr: Instr,
    /// The two arms of an `if`, the test and body of a `loop`, or else the body.
    pub blocks: Vec<Block>,
    /// Its position in the tree, once that has been [numbered](number).
    pub id: u32,
    pub need: Need,
    /// The arrays whose earlier contents no longer matter once it begins.
    pub overwrites: Vec<ArrayId>,
}

/// When an instruction must be kept.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Need {
    /// If something that it writes is read.
    IfUsed,
    /// If this register is.
    With(Reg),
    Always,
}

impl From<Instr> for Node {
    fn from(instr: Instr) -> Self {
        let overwrites = instr.array().filter(|_| instr.op == Op::Clear).into_iter().collect();
        Self { instr, blocks: Vec::new(), id: 0, need: Need::IfUsed, overwrites }
    }
}

impl Node {
    /// The registers that it, or any node in it, writes.
    pub fn assigned(&self) -> FxHashSet<Reg> {
        self.all().flat_map(|inner| inner.instr.results.iter().copied()).collect()
    }

    pub fn with_blocks(instr: Instr, blocks: impl Into<Vec<Block>>) -> Self {
        Self { blocks: blocks.into(), ..instr.into() }
    }

    pub fn is_loop(&self) -> bool {
        matches!(self.instr.op, Op::For | Op::While)
    }

    /// This and all that is inside it.
    pub fn all(&self) -> impl Iterator<Item = &Self> {
        all(std::slice::from_ref(self))
    }

    /// The number of the last node inside it.
    pub fn last_id(&self) -> u32 {
        self.all().last().map_or(self.id, |last| last.id)
    }

    /// The array of a `load`, a `store` or an update, with the indices.
    pub fn element(&self) -> Option<(ArrayId, &[Operand])> {
        match (self.instr.op, &self.instr.operands[..]) {
            (Op::Load, [array, indices @ ..])
            | (Op::Store, [array, indices @ .., _])
            | (Op::Atomic | Op::Reduce, [_, array, indices @ .., _]) => {
                Some((array.array()?, indices))
            }
            _ => None,
        }
    }

    /// The value that a `store` or an update writes.
    pub fn value(&self) -> Operand {
        *self.instr.operands.last().expect("it writes a value")
    }

    /// A mask of the last index, if that is a constant, as it is for a component of a vector. Two
    /// accesses whose masks have no bit in common are to different elements.
    pub fn components(&self) -> u16 {
        let last = self.element().and_then(|(_, indices)| indices.last()?.scalar());
        last.map_or(u16::MAX, |index| 1 << (index.bits % 16))
    }
}

/// Every node, each before those inside it.
pub fn all(block: &[Node]) -> impl Iterator<Item = &Node> {
    let mut pending = vec![block.iter()];
    std::iter::from_fn(move || {
        loop {
            if let Some(node) = pending.last_mut()?.next() {
                pending.extend(node.blocks.iter().rev().map(|block| block.iter()));
                return Some(node);
            }
            pending.pop();
        }
    })
}

/// Visits the nodes in the order of [`all`].
pub fn for_each_mut(block: &mut [Node], visit: &mut impl FnMut(&mut Node)) {
    for node in block {
        visit(node);
        node.blocks.iter_mut().for_each(|block| for_each_mut(block, visit));
    }
}

/// Passes each node, after those inside it, to `replace`, which appends what takes its place.
pub fn rewrite(block: Block, replace: &mut impl FnMut(Node, &mut Block)) -> Block {
    let mut new = Block::with_capacity(block.len());
    for mut node in block {
        let inner =
            node.blocks.drain(..).map(|it| stack::ensure_sufficient(|| rewrite(it, replace)));
        node.blocks = inner.collect();
        replace(node, &mut new);
    }
    new
}

/// Counts the nodes from 1.
pub fn number(block: &mut [Node]) {
    let mut count = 0;
    for_each_mut(block, &mut |node| {
        count += 1;
        node.id = count;
    });
}

/// The registers that are written more than once.
pub fn variables(block: &[Node]) -> FxHashSet<Reg> {
    let mut written = FxHashSet::default();
    let results = all(block).flat_map(|node| node.instr.results.iter().copied());
    results.filter(|&reg| !written.insert(reg)).collect()
}

/// The arrays whose elements some instruction names.
pub fn arrays(block: &[Node]) -> FxHashSet<ArrayId> {
    all(block).flat_map(|node| node.instr.operands.iter().filter_map(|it| it.array())).collect()
}

/// Which arrays each instruction reads and writes.
#[derive(Default)]
pub struct Accesses {
    pub lists: BTreeMap<ArrayId, Vec<ArrayId>>,
    /// What each function with a `try` reads, and what it writes.
    pub calls: FxHashMap<FunctionId, [Vec<ArrayId>; 2]>,
}

impl Accesses {
    /// An update does not count, as its array's old contents only pass through it.
    pub fn read(&self, instr: &Instr) -> SmallVec<[ArrayId; 2]> {
        use Op::*;
        let named = instr.operands.iter().filter_map(|it| it.array());
        match instr.op {
            Load | Fetch | Exchange | Cas | Push | Scan | Argmin | Argmax => {
                named.take(1).collect()
            }
            Swap | Sort | SortPairs => named.collect(),
            _ => self.of_call(instr, 0),
        }
    }

    pub fn written(&self, instr: &Instr) -> SmallVec<[ArrayId; 2]> {
        use Op::*;
        let named = instr.operands.iter().filter_map(|it| it.array());
        match instr.op {
            Store | Atomic | Reduce | Fetch | Exchange | Cas | Clear | Swap | Sort | SortPairs => {
                named.collect()
            }
            Scan => named.skip(1).collect(),
            Push => {
                let rows = instr.array().and_then(|length| self.lists.get(&length));
                rows.into_iter().flatten().copied().chain(named).collect()
            }
            _ => self.of_call(instr, 1),
        }
    }

    fn of_call(&self, instr: &Instr, which: usize) -> SmallVec<[ArrayId; 2]> {
        let summary = instr.function().and_then(|id| self.calls.get(&id));
        summary.map(|it| it[which][..].into()).unwrap_or_default()
    }
}

/// The tree of valid code.
pub fn parse(code: Vec<Instr>) -> Block {
    let (mut open, mut block) = (Vec::<(Node, Block)>::new(), Block::new());
    for instr in code {
        if instr.opens_block() {
            open.push((instr.into(), std::mem::take(&mut block)));
        } else if let (Op::Else | Op::While, Some((node, _))) = (instr.op, open.last_mut()) {
            node.blocks.push(std::mem::take(&mut block));
            if instr.op == Op::While {
                node.instr = instr;
            }
        } else if let Some((mut node, outer)) = open.pop_if(|_| instr.op == Op::End) {
            node.blocks.push(std::mem::replace(&mut block, outer));
            if node.instr.op == Op::If {
                node.blocks.resize(2, Block::new());
            }
            block.push(node);
        } else {
            block.push(instr.into());
        }
    }
    block
}

pub fn flatten(block: Block, code: &mut Vec<Instr>) {
    for Node { instr, blocks, .. } in block {
        let (op, line, mut blocks) = (instr.op, instr.line, blocks.into_iter());
        if op == Op::While {
            code.push(bare(Op::Loop, line));
            flatten(blocks.next().unwrap_or_default(), code);
        }
        code.push(instr);
        let Some(body) = blocks.next() else { continue };
        stack::ensure_sufficient(|| flatten(body, code));
        if let Some(other) = blocks.next().filter(|it| !it.is_empty()) {
            code.push(bare(Op::Else, line));
            stack::ensure_sufficient(|| flatten(other, code));
        }
        code.push(bare(Op::End, line));
    }
}

/// Declares each register and private array that is used outside the block that first writes it,
/// such as a value that one `if` computes for the backward sweep of another. `private` gives the
/// arrays of an instruction that may need it.
pub fn declare(
    code: Vec<Instr>,
    params: &[Reg],
    private: impl Fn(&Instr) -> Vec<ArrayId>,
) -> Vec<Instr> {
    /// A block, with the position of the instruction that opens it.
    struct Scope {
        parent: usize,
        head: usize,
        is_open: bool,
        /// The stage that it is in, whose items have private arrays of their own.
        stage: Option<usize>,
    }
    let mut scopes = vec![Scope { parent: 0, head: 0, is_open: true, stage: None }];
    // For each name: the scope that holds all its uses so far, where in that the first is, and
    // whether that use declares it.
    let (mut homes, mut known) = (Vec::new(), FxHashMap::default());
    let mut present = 0;
    for (position, instr) in code.iter().enumerate() {
        let stage = scopes[present].stage;
        let reads = instr.reads().map(|reg| (Operand::Reg(reg), None, false));
        let writes = instr.results.iter().map(|&reg| (reg.into(), None, true));
        let arrays = private(instr).into_iter().map(|id| (id.into(), stage, instr.op == Op::Clear));
        for (name, stage, declares) in reads.chain(writes).chain(arrays) {
            let index = *known.entry((name, stage)).or_insert_with(|| {
                let is_param = name.reg().is_some_and(|reg| params.contains(&reg));
                homes.push((
                    name,
                    if is_param { 0 } else { present },
                    position,
                    declares | is_param,
                ));
                homes.len() - 1
            });
            let (_, scope, first, is_declared) = &mut homes[index];
            while !scopes[*scope].is_open {
                (*first, *is_declared) = (scopes[*scope].head, false);
                *scope = scopes[*scope].parent;
            }
        }
        let head = if instr.opens_block() { position } else { scopes[present].head };
        if matches!(instr.op, Op::Else | Op::End) {
            scopes[present].is_open = false;
            present = scopes[present].parent;
        }
        if instr.opens_block() || instr.op == Op::Else {
            let stage = if instr.op == Op::Parallel { Some(position) } else { stage };
            scopes.push(Scope { parent: present, head, is_open: true, stage });
            present = scopes.len() - 1;
        }
    }

    homes.retain(|&(.., is_declared)| !is_declared);
    homes.sort_by_key(|&(_, _, first, _)| first);
    let (mut homes, mut declared) = (homes.into_iter().peekable(), Vec::new());
    for (position, instr) in code.into_iter().enumerate() {
        while let Some((name, ..)) = homes.next_if(|&(_, _, first, _)| first == position) {
            declared.push(match name {
                Operand::Reg(reg) => mov(reg, Scalar::zero(reg.ty), instr.line),
                array => Instr::new(Op::Clear, [], [array], instr.line),
            });
        }
        declared.push(instr);
    }
    declared
}
