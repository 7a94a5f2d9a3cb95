//! The derivative of a read is an atomic sum. That is repeatable, but slow, and it takes much scratch
//! memory. This pass replaces all of a stage's sums into one array, if each has a better form:
//!
//! | The element is | The sum becomes |
//! |---|---|
//! | The item's own | A plain update, or a store if the array is still zero |
//! | Picked by the stage's first counters | A reduction |
//! | At an offset from the counters, or picked by a loop's counter | A [gather](super::gather), in a later stage |

use std::collections::BTreeMap;

use gpuvm_kernel::Op;
use rustc_hash::{FxHashMap, FxHashSet};

use super::code::{Code, zero};
use super::gather::{self, Gather};
use super::index::{Affine, Index, Indices, is_movable, recompute};
use super::tree::{self, Accesses, Block, Node};
use crate::program::{ArrayId, Operand, Reg};
use crate::stack;

/// An atomic sum.
pub struct Site<'a> {
    pub node: &'a Node,
    /// The branches and loops around it, outermost first.
    pub path: Vec<&'a Node>,
    pub array: ArrayId,
    pub indices: Vec<Option<Index>>,
}

/// Changes to a stage, by the numbers of its nodes.
#[derive(Default)]
pub struct Edits {
    pub replacements: FxHashMap<u32, Block>,
    pub insertions: FxHashMap<u32, Block>,
    /// For the start and the end of an item, and for before the stage.
    pub first: Block,
    pub last: Block,
    before: Block,
    /// The variables that stand in for elements.
    pub totals: FxHashSet<Reg>,
}

pub struct Sums<'c, 'p> {
    pub code: &'c mut Code<'p>,
    pub accesses: &'c Accesses,
    /// The arrays of adjoints, which start at zero.
    adjoints: &'c FxHashSet<ArrayId>,
    /// Those that may have been written so far.
    written: FxHashSet<ArrayId>,
    /// The instructions of top-level code that could stand in the prologue.
    movable: FxHashMap<Reg, Node>,
    pub may_spill: bool,
}

/// `block` is a script's code, with its prologue, to which this may add.
pub fn improve(
    code: &mut Code,
    block: Block,
    adjoints: &FxHashSet<ArrayId>,
    accesses: &Accesses,
    prologue: &[Node],
    may_spill: bool,
) -> Block {
    let whole = [prologue, &block].concat();
    let (variables, mut movable) = (tree::variables(&whole), FxHashMap::default());
    for node in tree::all(&whole) {
        if (is_movable(node, code.program) || node.instr.op == Op::Dim)
            && !variables.contains(&node.instr.results[0])
            && node.instr.reads().all(|reg| movable.contains_key(&reg))
        {
            movable.insert(node.instr.results[0], node.clone());
        }
    }
    Sums { code, accesses, adjoints, written: FxHashSet::default(), movable, may_spill }
        .block(block, true)
}

impl Site<'_> {
    /// Its indices, if they are the same each time that an item reaches it.
    pub fn invariant(&self, facts: &Indices) -> Option<Vec<&Index>> {
        let is_invariant =
            |it: &&Index| facts.varying(&it.affine).all(|it| facts.counters.contains(&it));
        self.indices.iter().map(|index| index.as_ref().filter(is_invariant)).collect()
    }

    fn plain_invariant(&self, facts: &Indices) -> Option<Vec<Affine>> {
        self.invariant(facts)?.into_iter().map(|index| index.plain().cloned()).collect()
    }

    /// Whether its indices are uniform values and the first counters, but not all of those.
    fn is_reduction(&self, facts: &Indices) -> bool {
        let bit = |affine: &Affine| match facts.varying(affine).next() {
            None => Some(0u32),
            Some(_) => Some(1 << facts.counters.iter().position(|&it| Some(it) == affine.bare())?),
        };
        let used = self
            .plain_invariant(facts)
            .and_then(|it| it.iter().try_fold(0, |all, it| Some(all | bit(it)?)));
        used.is_some_and(|used| {
            (used + 1).is_power_of_two() && used + 1 < 1 << facts.counters.len()
        })
    }
}

fn find_sites<'a>(
    block: &'a [Node],
    path: &mut Vec<&'a Node>,
    found: &mut Vec<(&'a Node, Vec<&'a Node>)>,
) {
    for node in block {
        if node.instr.op == Op::Atomic {
            found.push((node, path.clone()));
        }
        path.push(node);
        node.blocks
            .iter()
            .for_each(|block| stack::ensure_sufficient(|| find_sites(block, path, found)));
        path.pop();
    }
}

impl Sums<'_, '_> {
    fn block(&mut self, block: Block, may_gather: bool) -> Block {
        let mut new = Block::new();
        for mut node in block {
            if node.instr.op == Op::Parallel {
                self.stage(node, may_gather, &mut new);
                continue;
            }
            // A later iteration finds what an earlier one has written.
            if node.instr.op != Op::If {
                self.note_writes(&node);
            }
            node.blocks = node
                .blocks
                .drain(..)
                .map(|it| stack::ensure_sufficient(|| self.block(it, may_gather)))
                .collect();
            new.push(node);
        }
        new
    }

    fn note_writes(&mut self, node: &Node) {
        self.written.extend(node.all().flat_map(|inner| self.accesses.written(&inner.instr)));
    }

    /// `value` as a register of the prologue, if it can be computed there.
    pub fn hoist(&mut self, value: Operand) -> Option<Operand> {
        let definition = |reg| self.movable.get(&reg);
        let can_move = value.reg().is_none_or(|reg| definition(reg).is_some());
        can_move.then(|| {
            self.code.in_prologue(|code| recompute(code, value, &definition, &mut <_>::default()))
        })
    }

    fn stage(&mut self, mut stage: Node, may_gather: bool, out: &mut Block) {
        tree::number(std::slice::from_mut(&mut stage));
        self.code.line = stage.instr.line;
        let (facts, mut found) =
            (Indices::of(&stage, self.code.program, self.accesses), Vec::new());
        find_sites(&stage.blocks[0], &mut Vec::new(), &mut found);
        let mut by_array = BTreeMap::<ArrayId, Vec<Site>>::new();
        for (node, path) in found {
            if let Some((array, indices)) =
                node.element().filter(|it| self.adjoints.contains(&it.0))
            {
                let indices = indices.iter().map(|&index| facts.index(index)).collect();
                by_array.entry(array).or_default().push(Site { node, path, array, indices });
            }
        }

        let others = stage.all().filter(|node| node.instr.op != Op::Atomic);
        let otherwise_used = FxHashSet::from_iter(others.filter_map(|node| node.instr.array()));
        let (mut edits, mut gathers) = (Edits::default(), Vec::new());
        for (array, sites) in &by_array {
            let is_only_summed = !otherwise_used.contains(array);
            let (kept, is_own) =
                if is_only_summed { choose(sites, &facts) } else { <_>::default() };
            let ids = FxHashSet::from_iter(kept.iter().map(|site| site.node.id));
            let moved = Vec::from_iter(sites.iter().filter(|site| !ids.contains(&site.node.id)));
            if !moved.is_empty() {
                let planned =
                    may_gather.then(|| gather::plan(self, &stage, &facts, &moved)).flatten();
                let Some(planned) = planned else { continue };
                gathers.extend(planned);
            }
            self.keep(&kept, is_own, &facts, &mut edits);
        }
        let later = Gather::write_all(gathers, self, &stage, &facts, &mut edits);

        let Edits { mut replacements, mut insertions, first, last, before, .. } = edits;
        let body = tree::rewrite(stage.blocks.remove(0), &mut |node, out| {
            out.extend(insertions.remove(&node.id).unwrap_or_default());
            out.extend(replacements.remove(&node.id).unwrap_or_else(|| vec![node]));
        });
        stage.blocks.push([first, body, last].concat());
        self.note_writes(&stage);
        out.extend(before);
        out.push(stage);
        out.extend(self.block(later, false));
    }

    /// Has the `sites` add to a variable in place of their element. Gives their sum at the item's end.
    pub fn total(&mut self, sites: &[&Site], edits: &mut Edits) -> Operand {
        if let [only] = sites
            && only.path.is_empty()
        {
            edits.replacements.insert(only.node.id, Block::new());
            return only.node.value();
        }
        let none = zero(self.code.value_type(sites[0].array));
        let total = self.code.aside(&mut edits.first, |code| code.variable(none));
        edits.totals.insert(total);
        for site in sites {
            let replacement = edits.replacements.entry(site.node.id).or_default();
            self.code.aside(replacement, |code| code.update(total, Op::Add, site.node.value()));
        }
        total.into()
    }

    /// Makes plain updates of sums into the item's own elements, or else reductions.
    fn keep(&mut self, sites: &[&Site], is_own: bool, facts: &Indices, edits: &mut Edits) {
        let mut totals = BTreeMap::<Vec<Affine>, Vec<&Site>>::new();
        for &site in sites {
            if let Some(indices) = site.plain_invariant(facts) {
                totals.entry(indices).or_default().push(site);
            } else if let Some((array, indices)) = site.node.element() {
                let replacement = edits.replacements.entry(site.node.id).or_default();
                self.code.aside(replacement, |code| code.add_to(array, indices, site.node.value()));
            }
        }
        // Indices that differ only in their constants are those of different elements.
        let terms = |indices: &[Affine]| Vec::from_iter(indices.iter().map(|it| it.terms.clone()));
        let are_distinct = totals.values().map(Vec::len).sum::<usize>() == sites.len()
            && totals.keys().zip(totals.keys().skip(1)).all(|(a, b)| terms(a) == terms(b));
        for (indices, sites) in totals {
            let (array, total, names) = (sites[0].array, self.total(&sites, edits), <_>::default());
            let indices = Vec::from_iter(indices.iter().map(|index| {
                let is_uniform = facts.varying(index).next().is_none();
                let place = if is_uniform { &mut edits.before } else { &mut edits.last };
                self.code.aside(place, |code| facts.evaluate(code, index, &names))
            }));
            let is_zero = are_distinct && !self.written.contains(&array);
            self.code.aside(&mut edits.last, |code| {
                // An item that has reached none of the sites may have no such element.
                let is_inside = code.is_inside(array, indices.iter().copied().map(Some));
                code.open_if(is_inside);
                match (is_own, is_zero) {
                    (true, true) => code.store(array, &indices, total),
                    (true, false) => code.add_to(array, &indices, total),
                    (false, _) => code.combine(Op::Reduce, Op::Add, array, &indices, total),
                }
                code.close();
            });
        }
    }
}

/// The sums into one array that can stay in their stage, and whether they are into the items' own
/// elements. A stage cannot both reduce into an array and update it.
fn choose<'s, 'a>(sites: &'s [Site<'a>], facts: &Indices) -> (Vec<&'s Site<'a>>, bool) {
    let reductions = Vec::from_iter(sites.iter().filter(|site| site.is_reduction(facts)));
    if !reductions.is_empty() {
        return (reductions, false);
    }
    let patterns = Vec::from_iter(sites.iter().map(|site| facts.ownership(site.node)));
    let mut candidates = patterns.iter().flatten();
    let is_bare = |it: &&Vec<(usize, Affine)>| it.iter().all(|(_, index)| index.bare().is_some());
    let chosen = candidates
        .clone()
        .find(is_bare)
        .or(candidates.next().filter(|first| candidates.all(|it| it == *first)));
    let own = sites.iter().zip(&patterns).filter(|(_, it)| it.is_some() && it.as_ref() == chosen);
    (own.map(|(site, _)| site).collect(), true)
}
