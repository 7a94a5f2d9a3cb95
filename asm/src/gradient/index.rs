//! How the indices in a stage depend on its counters, and on those of its `for` loops.

use std::collections::BTreeMap;

use gpuvm_kernel::{Op, Type};
use rustc_hash::{FxHashMap, FxHashSet};

use super::code::{Code, int};
use super::tree::{self, Accesses, Node};
use crate::program::{ArrayId, CounterRange, Operand, Reg, Role};
use crate::{Program, stack};

const MAX_TERMS: usize = 8;

/// A sum of multiples of counters and of **uniform** values, which are the same for every item.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Affine {
    pub terms: BTreeMap<Reg, i32>,
    pub constant: i32,
}

/// What keeps an index inside its array. Its operands are uniform.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Edge {
    None,
    /// Each `min` or `max` with its bound, in the order that they are applied.
    Clamp(Vec<(Op, Affine)>),
    Wrap(Affine),
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Index {
    pub affine: Affine,
    pub edge: Edge,
}

/// For each of a stage's counters, an axis that it alone decides, and that axis's index.
pub type Ownership = Vec<(usize, Affine)>;

pub struct Indices<'a> {
    pub counters: &'a [Reg],
    /// The registers that the stage writes, and of those that it writes once, the node that does.
    inner: FxHashSet<Reg>,
    pub definitions: FxHashMap<Reg, &'a Node>,
    uniform: FxHashSet<Reg>,
    forms: FxHashMap<Reg, Index>,
    /// The registers that the stage writes more than once, and the arrays that it writes.
    pub variables: FxHashSet<Reg>,
    pub written: FxHashSet<ArrayId>,
}

impl From<Reg> for Affine {
    fn from(reg: Reg) -> Self {
        Self { terms: [(reg, 1)].into(), constant: 0 }
    }
}

impl From<Affine> for Index {
    fn from(affine: Affine) -> Self {
        Self { affine, edge: Edge::None }
    }
}

impl Affine {
    /// `self + factor * other`.
    pub fn plus(mut self, factor: i32, other: &Self) -> Self {
        for (&reg, coefficient) in &other.terms {
            let sum = self.terms.entry(reg).or_default();
            *sum = sum.wrapping_add(coefficient.wrapping_mul(factor));
        }
        self.terms.retain(|_, coefficient| *coefficient != 0);
        self.constant = self.constant.wrapping_add(other.constant.wrapping_mul(factor));
        self
    }

    /// The register that it is, if it is no more.
    pub fn bare(&self) -> Option<Reg> {
        self.terms.keys().next().copied().filter(|&reg| *self == reg.into())
    }
}

impl Index {
    pub fn plain(&self) -> Option<&Affine> {
        (self.edge == Edge::None).then_some(&self.affine)
    }
}

/// Whether `node` gives the same value wherever it stands, if its operands do, and cannot trap.
pub fn is_movable(node: &Node, program: &Program) -> bool {
    let instr = &node.instr;
    let is_param = instr.array().is_some_and(|id| program[id].role == Role::Param);
    instr.op.is_operation() || instr.op == Op::Load && is_param && instr.reads().next().is_none()
}

/// Writes the instructions that compute `value` again. `names` has the registers that are known
/// already, and gains more; one that has no definition keeps its name.
pub fn recompute<'a>(
    code: &mut Code,
    value: Operand,
    definitions: &impl Fn(Reg) -> Option<&'a Node>,
    names: &mut FxHashMap<Reg, Operand>,
) -> Operand {
    let Some(reg) = value.reg() else { return value };
    let Some(node) = definitions(reg).filter(|_| !names.contains_key(&reg)) else {
        return names.get(&reg).copied().unwrap_or(value);
    };
    let operands = node.instr.operands.iter();
    let operands =
        operands.map(|&it| stack::ensure_sufficient(|| recompute(code, it, definitions, names)));
    let (operands, result) = (Vec::from_iter(operands), code.register(reg.ty));
    code.emit(node.instr.op, [result], operands);
    names.insert(reg, result.into());
    result.into()
}

impl<'a> Indices<'a> {
    pub fn of(stage: &'a Node, program: &Program, accesses: &Accesses) -> Self {
        Self::with_variables(stage, program, accesses, tree::variables(std::slice::from_ref(stage)))
    }

    /// The same for a loop too, which may assign once to a variable from outside it.
    pub fn with_variables(
        stage: &'a Node,
        program: &Program,
        accesses: &Accesses,
        variables: FxHashSet<Reg>,
    ) -> Self {
        let inner = stage.assigned();
        let written = stage.all().flat_map(|node| accesses.written(&node.instr)).collect();
        let counters = &stage.instr.results[..];
        let (definitions, uniform, forms) = Default::default();
        let mut this = Self { counters, inner, definitions, uniform, forms, variables, written };
        for node in stage.all() {
            for &result in node.instr.results.iter().filter(|it| !this.variables.contains(it)) {
                this.definitions.insert(result, node);
                let is_uniform =
                    is_movable(node, program) && node.instr.reads().all(|it| this.is_uniform(it));
                this.uniform.extend(is_uniform.then_some(result));
                let is_atom = is_uniform || matches!(node.instr.op, Op::For | Op::Parallel);
                let form = this.form_of(node).filter(|it| !is_uniform || it.edge == Edge::None);
                let form = form.or_else(|| is_atom.then(|| Affine::from(result).into()));
                this.forms.extend(form.map(|form| (result, form)));
            }
        }
        this
    }

    fn form_of(&self, Node { instr, .. }: &Node) -> Option<Index> {
        if instr.op == Op::Mov {
            return self.index(instr.operands[0]);
        }
        let (Type::I32, &[a, b]) = (instr.results[0].ty, &instr.operands[..]) else { return None };
        let (mut a, mut b) = (self.index(a)?, self.index(b)?);
        if instr.op.commutes()
            && (self.is_fixed(&a) && !self.is_fixed(&b) || a.affine.terms.is_empty())
        {
            (a, b) = (b, a);
        }
        let (is_bound, b) = (self.is_fixed(&b), b.plain()?.clone());
        let Index { affine, edge } = a;
        let index = match (instr.op, edge) {
            (Op::Add, Edge::None) => affine.plus(1, &b).into(),
            (Op::Sub, Edge::None) => affine.plus(-1, &b).into(),
            (Op::Mul, Edge::None) if b.terms.is_empty() => {
                Affine::default().plus(b.constant, &affine).into()
            }
            (Op::Mod, Edge::None) if is_bound => Index { affine, edge: Edge::Wrap(b) },
            (op @ (Op::Min | Op::Max), Edge::None) if is_bound => {
                Index { affine, edge: Edge::Clamp(vec![(op, b)]) }
            }
            (op @ (Op::Min | Op::Max), Edge::Clamp(mut bounds))
                if is_bound && bounds.iter().all(|it| it.0 != op) =>
            {
                bounds.push((op, b));
                Index { affine, edge: Edge::Clamp(bounds) }
            }
            _ => return None,
        };
        (index.affine.terms.len() <= MAX_TERMS).then_some(index)
    }

    pub fn is_inner(&self, reg: Reg) -> bool {
        self.inner.contains(&reg)
    }

    pub fn is_uniform(&self, reg: Reg) -> bool {
        !self.is_inner(reg) || self.uniform.contains(&reg)
    }

    pub fn index(&self, value: Operand) -> Option<Index> {
        match value {
            Operand::Reg(reg) if self.is_inner(reg) => self.forms.get(&reg).cloned(),
            Operand::Reg(reg) => Some(Affine::from(reg).into()),
            _ => {
                let constant = value.scalar()?.as_integer()?.try_into().ok()?;
                Some(Affine { constant, ..Affine::default() }.into())
            }
        }
    }

    /// The counters that `affine` depends on.
    pub fn varying(&self, affine: &Affine) -> impl Iterator<Item = Reg> {
        affine.terms.keys().copied().filter(|&reg| !self.is_uniform(reg))
    }

    /// Whether it is the same for every item.
    pub fn is_fixed(&self, index: &Index) -> bool {
        index.plain().is_some_and(|affine| self.varying(affine).next().is_none())
    }

    pub fn range(&self, counter: Reg) -> CounterRange {
        let instr = &self.definitions[&counter].instr;
        let axis = instr.results.iter().position(|&it| it == counter).expect("that defines it");
        CounterRange::of(&instr.operands[CounterRange::OPERANDS * axis..])
    }

    /// A counter's first and last value, if one is uniform and the other follows from the stage's counters.
    pub fn ends(&self, counter: Reg) -> Option<[Affine; 2]> {
        let range = self.range(counter);
        let [first, end] = [self.index(range.start)?, self.index(range.end)?];
        let excluded = Affine { constant: (!range.is_inclusive).into(), ..Affine::default() };
        let ends = [first.plain()?.clone(), end.plain()?.clone().plus(-1, &excluded)];
        let is_known =
            ends.iter().flat_map(|it| self.varying(it)).all(|it| self.counters.contains(&it));
        (is_known && (self.is_fixed(&first) || self.is_fixed(&end))).then_some(ends)
    }

    /// Writes code for the least and the greatest value of `affine`, as `i64`s. Each of its counters
    /// must be in `names`, or have [`ends`](Self::ends).
    pub fn extent(
        &self,
        code: &mut Code,
        affine: &Affine,
        names: &FxHashMap<Reg, Operand>,
    ) -> [Operand; 2] {
        let mut uniform = affine.clone();
        uniform.terms.retain(|&reg, _| self.is_uniform(reg));
        let uniform = self.evaluate(code, &uniform, names);
        self.varying(affine).fold([code.convert(uniform, Type::I64); 2], |sums, counter| {
            let mut ends = match names.get(&counter) {
                Some(&value) => [code.convert(value, Type::I64); 2],
                None => {
                    let ends = self.ends(counter).expect("the caller has checked");
                    [0, 1].map(|side| self.extent(code, &ends[side], names)[side])
                }
            };
            let coefficient = i64::from(affine.terms[&counter]);
            ends.rotate_left((coefficient < 0).into());
            [0, 1].map(|side| {
                code.op(Op::Fma, [ends[side], Operand::constant(coefficient), sums[side]])
            })
        })
    }

    /// Gives `None` if two items might make this access to one element.
    pub fn ownership(&self, access: &Node) -> Option<Ownership> {
        let indices = Vec::from_iter(access.element()?.1.iter().map(|&index| self.index(index)));
        let axis_of = |&counter: &Reg| {
            indices.iter().enumerate().find_map(|(axis, index)| {
                let affine = index.as_ref()?.plain()?;
                self.varying(affine).eq([counter]).then(|| (axis, affine.clone()))
            })
        };
        self.counters.iter().map(axis_of).collect()
    }

    /// Writes code for a value that follows from uniform ones and those in `names`.
    pub fn recompute(
        &self,
        code: &mut Code,
        value: Operand,
        names: &mut FxHashMap<Reg, Operand>,
    ) -> Operand {
        let definition =
            |reg| self.definitions.get(&reg).copied().filter(|it| it.blocks.is_empty());
        recompute(code, value, &definition, names)
    }

    /// The same for an [`Affine`]. Counters that are not in `names` stand for themselves.
    pub fn evaluate(
        &self,
        code: &mut Code,
        affine: &Affine,
        names: &FxHashMap<Reg, Operand>,
    ) -> Operand {
        let mut names = names.clone();
        if let Some(reg) = affine.bare() {
            return self.recompute(code, reg.into(), &mut names);
        }
        affine.terms.iter().fold(int(affine.constant), |sum, (&reg, &coefficient)| {
            let value = self.recompute(code, reg.into(), &mut names);
            let term = code.op(Op::Mul, [value, int(coefficient)]);
            code.op(Op::Add, [term, sum])
        })
    }
}
