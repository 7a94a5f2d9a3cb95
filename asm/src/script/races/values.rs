//! Symbolic values: what a register holds, as an expression over loop counters, sizes and loads.
//!
//! Equal expressions are one node, so two indices are the same expression if their ids are equal.

use std::hash::Hash;

use gpuvm_kernel::{Op, Scalar, Type};
use rustc_hash::{FxHashMap, FxHashSet};
use smallvec::SmallVec;

use super::polynomial::Polynomial;
use crate::program::ArrayId;

/// A deeper expression becomes [`NodeKind::Opaque`], so that recursion over one takes little stack.
const MAX_DEPTH: u32 = 96;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct NodeId(u32);

pub type NodeIds = SmallVec<[NodeId; 3]>;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum NodeKind {
    Constant(Scalar),
    Operation(Op),
    /// The size of an input along an axis.
    Size(ArrayId, u32),
    /// An element, whose indices are the arguments.
    Load(ArrayId),
    /// The counter of a stage, or of a `for`. The arguments are the range's start and end.
    Counter {
        of: Loop,
        is_inclusive: bool,
    },
    /// A variable that a loop changes, at the start of an iteration. The argument is its value
    /// before the loop, and the number tells it from others.
    Carried(u32),
    /// A value of which nothing is known but that it depends on the arguments.
    Opaque(u32),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Loop {
    /// This axis of the stage.
    Stage(u8),
    /// A `for` inside so many others. Two over one range share their counter, so that a row which
    /// one loop reads and the next stores is seen to be the same elements.
    For(u32),
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Node {
    pub kind: NodeKind,
    pub ty: Type,
    pub args: NodeIds,
    /// Whether it may differ between the items of a stage, or within one.
    pub varies: bool,
}

pub struct ValueGraph {
    nodes: Vec<(Node, u32)>,
    ids: FxHashMap<Node, NodeId>,
    unique: u32,
    /// For a [`NodeKind::Carried`], all that its loop assigns to the variable.
    pub assigned: FxHashMap<NodeId, Vec<NodeId>>,
    /// For one that goes up by a fixed step in each iteration: the step, and a `for`'s counter.
    pub inductions: FxHashMap<NodeId, (NodeId, Option<NodeId>)>,
}

impl std::ops::Index<NodeId> for ValueGraph {
    type Output = Node;
    fn index(&self, id: NodeId) -> &Node {
        &self.nodes[id.0 as usize].0
    }
}

impl NodeKind {
    /// An opaque value that equals any other of this `name` with the same arguments. The top bit
    /// keeps it apart from those that [`ValueGraph::opaque`] numbers.
    pub fn named(name: impl Hash) -> Self {
        Self::Opaque(super::hash(name) as u32 | 1 << 31)
    }
}

impl NodeId {
    pub const FALSE: Self = Self(0);
    pub const TRUE: Self = Self(1);
}

impl ValueGraph {
    pub fn new() -> Self {
        let (nodes, ids, unique, assigned, inductions) = Default::default();
        let mut values = Self { nodes, ids, unique, assigned, inductions };
        values.constant(Scalar::new(false));
        values.constant(Scalar::new(true));
        values
    }

    /// The node varies if `varies` says so, or if an argument does.
    pub fn add(&mut self, kind: NodeKind, ty: Type, args: &[NodeId], varies: bool) -> NodeId {
        let varies = varies || args.iter().any(|&arg| self[arg].varies);
        let node = Node { kind, ty, args: args.into(), varies };
        if let Some(&id) = self.ids.get(&node) {
            return id;
        }
        let depth = args.iter().map(|arg| self.nodes[arg.0 as usize].1 + 1).max().unwrap_or(0);
        let id = NodeId(self.nodes.len() as u32);
        self.ids.insert(node.clone(), id);
        self.nodes.push(match kind {
            NodeKind::Opaque(_) => (node, 0),
            NodeKind::Operation(_) | NodeKind::Load(_) if depth > MAX_DEPTH => {
                (Node { kind: NodeKind::Opaque(0), ..node }, 0)
            }
            _ => (node, depth),
        });
        id
    }

    /// A number that no other node has.
    pub fn unique(&mut self) -> u32 {
        self.unique += 1;
        self.unique
    }

    pub fn opaque(&mut self, ty: Type, args: &[NodeId], varies: bool) -> NodeId {
        let kind = NodeKind::Opaque(self.unique());
        self.add(kind, ty, args, varies)
    }

    pub fn constant(&mut self, value: Scalar) -> NodeId {
        self.add(NodeKind::Constant(value), value.ty, &[], false)
    }

    pub fn scalar(&self, id: NodeId) -> Option<Scalar> {
        if let NodeKind::Constant(value) = self[id].kind { Some(value) } else { None }
    }

    pub fn operation(&mut self, op: Op, ty: Type, args: &[NodeId]) -> NodeId {
        let constants: Option<SmallVec<[_; 3]>> = args.iter().map(|&it| self.scalar(it)).collect();
        if let Some(result) = constants.and_then(|constants| op.evaluate(&constants)) {
            return self.constant(result);
        }
        let mut args = NodeIds::from_slice(args);
        if matches!(op, Op::Add | Op::Mul | Op::And | Op::Or | Op::Xor | Op::Eq | Op::Ne) {
            args.sort();
        }
        let is = |id, value| self.scalar(id).and_then(Scalar::as_integer) == Some(value);
        match (op, &args[..]) {
            (Op::Add | Op::Or | Op::Xor, &[a, b]) if is(a, 0) => b,
            (Op::Add | Op::Or | Op::Xor | Op::Sub | Op::Shl | Op::Shr, &[a, b]) if is(b, 0) => a,
            (Op::Mul, &[a, b]) if is(a, 1) => b,
            (Op::Mul | Op::FloorDiv, &[a, b]) if is(b, 1) => a,
            (Op::Mov, &[a]) | (Op::And, &[NodeId::TRUE, a]) | (Op::Or, &[NodeId::FALSE, a]) => a,
            (Op::And, &[a @ NodeId::FALSE, _]) | (Op::Or, &[a @ NodeId::TRUE, _]) => a,
            (Op::Select, &[NodeId::TRUE, a, _] | &[NodeId::FALSE, _, a]) => a,
            (Op::Select, &[_, a, b]) if a == b => a,
            // `a and b` and `a or b` become branches when `b` may trap.
            (Op::Select, &[a, b, c]) if a == c => self.and(a, b),
            (Op::Select, &[a, b, c])
                if self[a].kind == NodeKind::Operation(Op::Not) && self[a].args[0] == c =>
            {
                self.or(b, c)
            }
            _ => self.add(NodeKind::Operation(op), ty, &args, false),
        }
    }

    pub fn and(&mut self, a: NodeId, b: NodeId) -> NodeId {
        self.operation(Op::And, Type::Bool, &[a, b])
    }

    pub fn or(&mut self, a: NodeId, b: NodeId) -> NodeId {
        self.operation(Op::Or, Type::Bool, &[a, b])
    }

    pub fn not(&mut self, a: NodeId) -> NodeId {
        self.operation(Op::Not, Type::Bool, &[a])
    }

    pub fn select(&mut self, condition: NodeId, a: NodeId, b: NodeId) -> NodeId {
        self.operation(Op::Select, self[a].ty, &[condition, a, b])
    }

    /// The constants `stride` and `offset` for which `index` is `stride * k + offset`, for some `k`.
    pub fn stride_and_offset(&self, index: NodeId) -> (i128, i128) {
        let integer = |id| self.scalar(id)?.as_integer();
        let with_constant = |id: NodeId, op| match self[id].args[..] {
            [a, b] if self[id].kind == NodeKind::Operation(op) => {
                integer(a).map(|it| (b, it)).or(integer(b).map(|it| (a, it)))
            }
            _ => None,
        };
        let (product, offset) = with_constant(index, Op::Add).unwrap_or((index, 0));
        match integer(index) {
            Some(value) => (0, value),
            None => (with_constant(product, Op::Mul).map_or(1, |(_, stride)| stride), offset),
        }
    }

    /// `index` without its casts, and as it was in the last test of a loop that searched for it.
    fn plain_index(&self, mut index: NodeId) -> NodeId {
        use Op::{ToI32, ToI64, ToU32, ToU64};
        while let &[inner] = &self[index].args[..]
            && match (self[index].kind, self[inner].kind) {
                (NodeKind::Operation(ToI32 | ToU32 | ToI64 | ToU64), _) => {
                    self[inner].ty.is_integer()
                }
                (NodeKind::Opaque(_), NodeKind::Carried(_)) => true,
                _ => false,
            }
        {
            index = inner;
        }
        index
    }

    /// `index` in a form that is the same however its sums and products are written. `known` keeps
    /// the answers so far.
    pub fn normal_form(
        &self,
        index: NodeId,
        known: &mut FxHashMap<NodeId, Polynomial>,
    ) -> Polynomial {
        let index = self.plain_index(index);
        if let Some(form) = known.get(&index) {
            return form.clone();
        }
        let mut form = |id| self.normal_form(id, known);
        let form = match (self[index].kind, &self[index].args[..]) {
            (NodeKind::Constant(value), _) => value.as_integer().map(Polynomial::constant),
            (NodeKind::Operation(Op::Neg), &[a]) => form(a).scale(-1),
            (NodeKind::Operation(Op::Add), &[a, b]) => form(a).add(&form(b)),
            (NodeKind::Operation(Op::Sub), &[a, b]) => form(a).sub(&form(b)),
            (NodeKind::Operation(Op::Mul), &[a, b]) => form(a).mul(&form(b)),
            (NodeKind::Operation(Op::Shl), &[a, b]) => match form(b).as_constant() {
                Some(count @ 0..64) => form(a).scale(1 << count),
                _ => None,
            },
            _ => None,
        };
        let form = form.unwrap_or_else(|| Polynomial::symbol(index.0 as usize));
        known.insert(index, form.clone());
        form
    }

    /// All that the values of `roots` depend on within their stage, in any iteration of any loop.
    pub fn dependencies(&self, roots: impl IntoIterator<Item = NodeId>) -> FxHashSet<NodeId> {
        let (mut pending, mut all) = (Vec::from_iter(roots), FxHashSet::default());
        while let Some(id) = pending.pop() {
            if self[id].varies && all.insert(id) {
                pending.extend(&self[id].args);
                pending.extend(self.assigned.get(&id).into_iter().flatten());
            }
        }
        all
    }
}
