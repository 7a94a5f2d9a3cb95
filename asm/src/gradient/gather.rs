//! Turns a scattered sum into a gather: a stage with an item for each element, which works out
//! which items and iterations would have added to it, and computes what they would have added.
//!
//! ```text
//! parallel i in 0..n                    parallel m in 0..len(a)
//!     for j in 0..w                         for j in 0..w
//!         atomic a[i + j] += g[i] * k[j]        i = m - j
//!                                               if 0 <= i < n { a[m] += g[i] * k[j] }
//! ```
//!
//! Each index is **solved** for one counter. The loop around the sum is copied, with all that the
//! sum needs of it. What that reads from before the loop is computed again if it is cheap, and is
//! otherwise **spilled** by the first stage, to an array with an element for each item.

use std::collections::BTreeMap;

use gpuvm_kernel::{Element, Op, Type};
use rustc_hash::{FxHashMap, FxHashSet};

use super::code::{Code, int};
use super::index::{Affine, Edge, Index, Indices, is_movable};
use super::liveness::{self, Slice};
use super::search::{Part, Search, offsets, reach};
use super::sums::{Edits, Site, Sums};
use super::tree::{self, Block, Need, Node};
use crate::optimise::body::mov;
use crate::program::{ArrayId, CounterRange, Instr, MAX_AXES, Operand, Reg, Role};

/// The most instructions that are run again to save spilling one value.
const MAX_RECOMPUTED: usize = 32;

/// Some sums into one array, whose indices differ only along axes that are the same for every item.
pub struct Gather<'s, 'a> {
    sites: Vec<&'s Site<'a>>,
    pub axes: Vec<Solved>,
    /// The stage's counters that are in no index. The new stage sums over them.
    free: Vec<usize>,
    /// The outermost loop around the sums, with the part of it that they need, if a loop's counter
    /// is in their indices. Otherwise each item first adds them up.
    region: Option<(&'a Node, Slice)>,
    /// The number of items along each of the stage's axes, in the prologue.
    lengths: Option<Vec<Operand>>,
}

/// An axis whose index is `edge(sign * counter + rest)`.
pub struct Solved {
    axis: usize,
    /// Stands for that index in the copied code.
    pub position: Reg,
    pub counter: Reg,
    pub sign: i32,
    pub rest: Affine,
    pub edge: Edge,
    /// Whether the counter runs along the whole axis, so that few searches for it fail.
    pub spans: bool,
}

impl Solved {
    /// The index before its edge.
    pub fn affine(&self) -> Affine {
        self.rest.clone().plus(self.sign, &self.counter.into())
    }
}

/// Gives `None` unless all the `sites`, which add to one array, can be gathered.
pub fn plan<'s, 'a>(
    sums: &mut Sums,
    stage: &'a Node,
    facts: &Indices<'a>,
    sites: &[&'s Site<'a>],
) -> Option<Vec<Gather<'s, 'a>>> {
    if facts.counters.iter().any(|counter| counter.ty != Type::I32) {
        return None;
    }
    let mut groups = BTreeMap::<Vec<Option<&Index>>, Vec<&Site>>::new();
    for &site in sites {
        let indices =
            site.indices.iter().map(|it| it.as_ref().map(|it| (!facts.is_fixed(it)).then_some(it)));
        groups.entry(indices.collect::<Option<_>>()?).or_default().push(site);
    }
    let lengths = CounterRange::all(&stage.instr.operands).map(|range| {
        let range = range.with_bounds([sums.hoist(range.start)?, sums.hoist(range.end)?]);
        Some(sums.code.in_prologue(|code| code.length(range)))
    });
    let lengths = lengths.collect::<Option<Vec<_>>>().filter(|_| sums.may_spill);
    let plan = |(indices, sites): (Vec<_>, Vec<&'s Site<'a>>)| {
        let axes = solve(sums.code, facts, sites[0].array, &indices)?;
        let is_free = |&at: &usize| {
            axes.iter().all(|it| !it.affine().terms.contains_key(&facts.counters[at]))
        };
        let free = Vec::from_iter((0..facts.counters.len()).filter(is_free));
        let mut gather = Gather { sites, axes, free, region: None, lengths: lengths.clone() };
        let can_recompute = |sums: &Sums, reg| is_cheap(sums, stage, facts, reg);
        let spills = if gather.sites[0].invariant(facts).is_some() {
            let is_direct = |site: &&Site| {
                site.path.is_empty()
                    && site.node.value().reg().is_none_or(|it| can_recompute(sums, it))
            };
            let tuples =
                std::collections::BTreeSet::from_iter(gather.sites.iter().map(|it| &it.indices));
            let spills = !gather.sites.iter().all(is_direct) || tuples.len() < gather.sites.len();
            // With more counters than axes, a spill may be far larger than any of the script's arrays.
            (!spills || gather.axes.len() == facts.counters.len()).then_some(spills)?
        } else {
            let (outermost, slice) = gather.slice(sums, facts)?;
            let is_conditional = gather.sites[0].path[0].id != outermost.id;
            let spills = is_conditional
                || !slice
                    .inputs
                    .iter()
                    .all(|&it| gather.is_position(it) || can_recompute(sums, it));
            gather.region = Some((outermost, slice));
            spills
        };
        let rank = gather.axes.len() + gather.free.len();
        (!gather.axes.is_empty() && rank <= MAX_AXES && (!spills || gather.lengths.is_some()))
            .then_some(gather)
    };
    groups.into_iter().map(plan).collect()
}

/// Picks a counter for each index that is given: the stage's if it can, or else a loop's.
fn solve(
    code: &mut Code,
    facts: &Indices,
    array: ArrayId,
    indices: &[Option<&Index>],
) -> Option<Vec<Solved>> {
    let given = || indices.iter().enumerate().filter_map(|(axis, index)| Some((axis, (*index)?)));
    let solve_axis = |(axis, Index { affine, edge }): (usize, &Index)| {
        let suits = |counter: &Reg| {
            let is_plain_or_stages = *edge == Edge::None
                || affine.terms[counter] == 1 && facts.counters.contains(counter);
            let is_elsewhere =
                given().any(|(other, it)| other != axis && it.affine.terms.contains_key(counter));
            matches!(affine.terms[counter], 1 | -1) && is_plain_or_stages && !is_elsewhere
        };
        let candidates = facts.varying(affine).filter(suits);
        let counter =
            candidates.max_by_key(|it| facts.counters.iter().position(|counter| counter == it))?;
        let (sign, mut rest) = (affine.terms[&counter], affine.clone());
        rest.terms.remove(&counter);
        // The loops of the other counters are moved outside the code that uses them.
        let is_uniform = |bound: &Operand| bound.reg().is_none_or(|it| facts.is_uniform(it));
        let can_move = |other: Reg| facts.range(other).bounds().iter().all(is_uniform);
        let range = facts.range(counter);
        let spans = range.start == int(0) && range.end == code.size(array, axis);
        // Without these, the search could take far longer than the sums.
        let is_bounded = facts.varying(affine).all(|it| facts.ends(it).is_some())
            && (spans || !matches!(edge, Edge::Wrap(_)));
        let is_possible = affine.terms.keys().all(|it| it.ty == Type::I32)
            && is_bounded
            && facts.varying(&rest).all(can_move);
        let position = code.register(Type::I32);
        is_possible.then(|| Solved {
            axis,
            position,
            counter,
            sign,
            rest,
            edge: edge.clone(),
            spans,
        })
    };
    given().map(solve_axis).collect()
}

/// Whether a later stage can work `reg` out again from the counters, with little effort.
fn is_cheap(sums: &Sums, stage: &Node, facts: &Indices, reg: Reg) -> bool {
    let (mut pending, mut seen) = (vec![reg], FxHashSet::default());
    while let Some(reg) = pending.pop() {
        if facts.is_uniform(reg) || facts.counters.contains(&reg) || !seen.insert(reg) {
            continue;
        }
        let Some(&node) = facts.definitions.get(&reg).filter(|_| seen.len() <= MAX_RECOMPUTED)
        else {
            return false;
        };
        // A load in a branch might trap elsewhere.
        let is_certain_load = node.instr.op == Op::Load
            && stage.blocks[0].binary_search_by_key(&node.id, |it| it.id).is_ok()
            && node.instr.array().is_some_and(|array| is_unchanged(sums, facts, array));
        if !(is_certain_load || is_movable(node, sums.code.program) && !node.instr.op.is_heavy()) {
            return false;
        }
        pending.extend(node.instr.reads());
    }
    true
}

/// Whether a later stage finds in `array` what the items of this one did.
fn is_unchanged(sums: &Sums, facts: &Indices, array: ArrayId) -> bool {
    !sums.code.is_private(array) && !facts.written.contains(&array)
}

impl<'a> Gather<'_, 'a> {
    fn is_position(&self, reg: Reg) -> bool {
        self.axes.iter().any(|axis| axis.position == reg)
    }

    /// Whether the new stage gives this counter its values, in place of its loop.
    pub fn pins(&self, counter: Reg) -> bool {
        self.axes
            .iter()
            .any(|axis| axis.counter == counter || axis.rest.terms.contains_key(&counter))
    }

    /// The instruction of a sum, as the new stage has it.
    fn sum(&self, site: &Site, value: Operand) -> Instr {
        let mut instr = site.node.instr.clone();
        self.axes.iter().for_each(|axis| instr.operands[2 + axis.axis] = axis.position.into());
        *instr.operands.last_mut().expect("it has a value") = value;
        instr
    }

    /// The part of the outermost loop that the sums need, if that can run for single iterations of
    /// the pinned loops, and does no more work by that.
    fn slice(&self, sums: &Sums, facts: &Indices) -> Option<(&'a Node, Slice)> {
        let outermost = *self.sites[0].path.iter().find(|node| node.is_loop())?;
        let sites = FxHashMap::from_iter(self.sites.iter().map(|site| (site.node.id, site)));
        let mut copy = [outermost.clone()];
        tree::for_each_mut(&mut copy, &mut |node| {
            node.need = Need::IfUsed;
            if let Some(site) = sites.get(&node.id) {
                (node.instr, node.need) = (self.sum(site, node.value()), Need::Always);
            }
        });
        let slice_of =
            |block: &[Node]| liveness::slice_with(block, &[], sums.accesses, &facts.variables);
        let slice = slice_of(&copy);
        let suits = |node: &Node| match node.instr.op {
            Op::For | Op::While
                if self.sites.iter().any(|site| site.path.iter().all(|it| it.id != node.id)) =>
            {
                false
            }
            Op::For if self.pins(node.instr.results[0]) => {
                let assigned = node.assigned();
                let inputs = slice_of(&node.blocks[0]).inputs;
                let ids = node.id..=node.last_id();
                let outside = tree::all(&slice.code).filter(|other| !ids.contains(&other.id));
                let mut carried = inputs.into_iter().chain(outside.flat_map(|it| it.instr.reads()));
                carried.all(|reg| !assigned.contains(&reg) || reg == node.instr.results[0])
            }
            _ => {
                sums.accesses.read(&node.instr).into_iter().all(|it| is_unchanged(sums, facts, it))
            }
        };
        let has_inputs = slice
            .inputs
            .iter()
            .all(|&reg| facts.definitions.get(&reg).is_none_or(|node| node.id < outermost.id));
        (has_inputs && tree::all(&slice.code).all(suits)).then_some((outermost, slice))
    }

    /// Takes the sums out of `stage`, and gives the stages that gather them.
    pub fn write_all(
        gathers: Vec<Self>,
        sums: &mut Sums,
        stage: &Node,
        facts: &Indices,
        edits: &mut Edits,
    ) -> Block {
        let mut stages = BTreeMap::<_, Vec<_>>::new();
        for gather in gathers {
            let axes = Vec::from_iter(gather.axes.iter().map(|axis| axis.axis));
            stages
                .entry((gather.sites[0].array, axes, gather.free.clone()))
                .or_default()
                .push(gather);
        }
        let (mut spills, mut written) = (FxHashMap::default(), Block::new());
        for ((array, axes, free), gathers) in stages {
            let parts = Vec::from_iter(
                gathers.iter().map(|it| it.extract(sums, stage, facts, edits, &mut spills)),
            );
            let reaches = sums.code.aside(&mut written, |code| {
                let along = |(at, &axis): (usize, &usize)| {
                    let size = code.size(array, axis);
                    reach(
                        code,
                        facts,
                        gathers.iter().map(|it| &it.axes[at]),
                        size,
                        !free.is_empty(),
                    )
                };
                Vec::from_iter(axes.iter().enumerate().map(along))
            });
            let ranges = Vec::from_iter(free.iter().map(|&at| facts.range(facts.counters[at])));
            let write_stage = |code: &mut Code, has_loops: bool| {
                let (depth, mut bounds) = (code.depth(), reaches.clone());
                bounds.extend(ranges.iter().filter(|_| !has_loops));
                let mut counters = code.open_stage(&bounds);
                counters.extend(
                    ranges.iter().filter(|_| has_loops).map(|&range| code.open_range(range)),
                );
                for (gather, part) in gathers.iter().zip(&parts) {
                    let free = free.iter().map(|&at| facts.counters[at]);
                    let known = gather.axes.iter().map(|axis| axis.position).chain(free);
                    let names = known.zip(counters.iter().copied()).collect();
                    Search { code, gather, part, stage, facts }.write(&names);
                }
                code.close_to(depth);
            };
            sums.code.aside(&mut written, |code| {
                if free.is_empty() {
                    return write_stage(code, false);
                }
                let suits_loops = suits_loops(code, &reaches, &ranges);
                code.open_if(suits_loops);
                write_stage(code, true);
                code.next_block();
                write_stage(code, false);
                code.close();
            });
        }
        written
    }

    /// Has the first stage spill what the sums need, in place of doing them.
    fn extract(
        &self,
        sums: &mut Sums,
        stage: &Node,
        facts: &Indices,
        edits: &mut Edits,
        spills: &mut FxHashMap<(Reg, Option<u32>), ArrayId>,
    ) -> Part {
        let mut part = Part::default();
        let place = self.region.as_ref().map(|(outermost, _)| outermost.id);
        let mut inputs = Vec::new();
        if let Some((outermost, slice)) = &self.region {
            edits.replacements.extend(self.sites.iter().map(|site| (site.node.id, Block::new())));
            inputs.extend(
                slice.inputs.iter().filter(|&&it| !self.is_position(it)).map(|&it| (it, place)),
            );
            part.code = slice.code.clone();
            if self.sites[0].path[0].id != outermost.id {
                let flag = sums
                    .code
                    .aside(&mut edits.first, |code| code.variable(Operand::constant(false)));
                let reached = mov(flag, Operand::constant(true), outermost.instr.line);
                edits.insertions.entry(outermost.id).or_default().push(reached.into());
                part.is_reached = Some(self.spill(sums, stage, flag, &mut edits.last));
            }
        } else {
            let mut totals = BTreeMap::<_, Vec<&Site>>::new();
            self.sites.iter().for_each(|&site| totals.entry(&site.indices).or_default().push(site));
            for sites in totals.into_values() {
                let sum = self.sum(sites[0], sums.total(&sites, edits));
                inputs
                    .extend(sum.reads().filter(|&it| !self.is_position(it)).map(|it| (it, place)));
                part.code.push(sum.into());
            }
        }
        for (reg, place) in inputs {
            let is_total = edits.totals.contains(&reg);
            let spill = (is_total || !is_cheap(sums, stage, facts, reg)).then(|| {
                let block =
                    place.map_or(&mut edits.last, |id| edits.insertions.entry(id).or_default());
                *spills.entry((reg, place)).or_insert_with(|| self.spill(sums, stage, reg, block))
            });
            part.inputs.push((reg, spill));
        }
        part
    }

    /// Appends to `block` a store of `reg`, and gives the array.
    fn spill(&self, sums: &mut Sums, stage: &Node, reg: Reg, block: &mut Block) -> ArrayId {
        let lengths = self.lengths.as_ref().expect("the plan has checked for these");
        let array =
            sums.code.array("spilled adjoint".into(), Role::Scratch, Element::of(reg.ty), lengths);
        sums.code.aside(block, |code| {
            let at = offsets(code, stage, |counter| counter.into());
            code.store(array, &at, reg.into());
        });
        array
    }
}

/// Whether each element in the `reaches` should loop over the free counters' `ranges`. That lets
/// neighbours share their reads, but needs enough elements to fill a GPU. Otherwise it is a reduction.
fn suits_loops(code: &mut Code, reaches: &[CounterRange], ranges: &[CounterRange]) -> Operand {
    const ELEMENTS: f32 = 4096.0;
    const SHORT: f32 = 32.0;
    const TERMS_FOR_EACH_ELEMENT: f32 = 8.0;
    let [elements, terms] = [reaches, ranges].map(|factors| {
        factors.iter().fold(Operand::constant(1f32), |product, &range| {
            let factor = code.length(range);
            let factor = code.convert(factor, Type::F32);
            code.op(Op::Mul, [product, factor])
        })
    });
    let are_many = code.op(Op::Le, [Operand::constant(ELEMENTS), elements]);
    let long = code.op(Op::Mul, [elements, Operand::constant(TERMS_FOR_EACH_ELEMENT)]);
    let longest = code.op(Op::Select, [are_many, long, Operand::constant(SHORT)]);
    code.op(Op::Le, [terms, longest])
}
