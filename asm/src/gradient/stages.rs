//! Stages. The backward sweep of a stage is another, in which each item replays itself.
//!
//! | The item | Its derivative |
//! |---|---|
//! | Reads an element | Adds to that element's adjoint: atomically, unless it also stores there |
//! | Stores to an element | Takes the element's adjoint, and leaves zero |
//! | Adds to a total | Reads the total's adjoint |
//! | Offers a value to `min=` or `max=` | The same if it has won, shared evenly with any others that have |
//! | Reads a register from outside | Adds to that register's adjoint, by a reduction |
//!
//! Where the indices do not show which item stores to an element, or who has won, a **survey** stage
//! replays the items first, to find out.

use std::collections::{BTreeMap, BTreeSet};

use gpuvm_kernel::{Element, Op, Type};
use rustc_hash::{FxHashMap, FxHashSet};

use super::code::{Code, int, zero};
use super::forward::Sweep;
use super::index::{Affine, Indices};
use super::tree::Node;
use super::undo::LogContext;
use super::{Result, refuse};
use crate::program::{ArrayId, CounterRange, Operand, Role};

/// How the items of a stage that is swept backwards treat its shared arrays.
#[derive(Default)]
pub struct Item {
    /// The arrays that an item may read after it has stored to them. A replay stores to no others.
    pub reloaded: BTreeSet<ArrayId>,
    /// The active arrays that are stored to. Unless the indices show it, each has an array that says
    /// which item does so, counting from 1.
    stored: BTreeMap<ArrayId, Option<ArrayId>>,
    /// The loads from those of elements that no item writes.
    unwritten: FxHashSet<u32>,
    totals: BTreeMap<ArrayId, Total>,
    is_surveying: bool,
}

/// An active array that the stage updates by atomics or reductions.
#[derive(Clone, Copy)]
struct Total {
    /// What an item receives for each element.
    shares: ArrayId,
    /// With `min=` or `max=`: the array as the stage left it, and how many items reached each element.
    extremes: Option<(ArrayId, ArrayId)>,
}

fn is_extreme(node: &Node) -> bool {
    matches!(node.instr.operands[0], Operand::Combiner(Op::Min | Op::Max))
}

/// Whether `value` is the `extreme` of all that were offered with it. A NaN always is.
fn attains(code: &mut Code, value: Operand, extreme: Operand) -> Operand {
    let tests = [code.op(Op::Eq, [value, extreme]), code.op(Op::Ne, [value, value])];
    code.op(Op::Or, tests)
}

/// Whether the indices show that no two items make any of these loads and stores to one element.
fn are_own(indices: &Indices, accesses: &[&Node]) -> bool {
    let plain = accesses.iter().filter(|it| matches!(it.instr.op, Op::Load | Op::Store));
    let mut patterns = plain.map(|it| indices.ownership(it));
    patterns.next().flatten().is_some_and(|it| patterns.all(|other| other.as_ref() == Some(&it)))
}

/// The loads among the `accesses` to an array that are from another slice than all its writes, as
/// `h[t, j]` is beside `h[t + 1, i]`.
fn from_other_slices(indices: &Indices, accesses: &[&Node], rank: usize) -> Vec<u32> {
    let (loads, writes): (Vec<&Node>, Vec<_>) =
        accesses.iter().partition(|it| it.instr.op == Op::Load);
    let mut found = Vec::new();
    for axis in 0..rank {
        let fixed = |it: &&Node| {
            Some(indices.index(it.element()?.1[axis]).filter(|it| indices.is_fixed(it))?.affine)
        };
        let Some(written) = writes.iter().map(fixed).collect::<Option<BTreeSet<_>>>() else {
            continue;
        };
        let differs = |own: Affine| written.iter().all(|it| it.terms == own.terms && *it != own);
        found.extend(loads.iter().filter(|load| fixed(load).is_some_and(differs)).map(|it| it.id));
    }
    found
}

impl Sweep<'_> {
    pub fn forward_stage(&mut self, node: &Node, is_taped: bool) {
        let footprint = self.footprint(node);
        if is_taped {
            let saved = self.save(node, &footprint, true);
            self.tape.insert(node.id, saved);
        }
        self.log_slices(node, &footprint.logged);
        self.run_items(node, |this| this.forward(&node.blocks[0], false));
    }

    /// Writes a stage over the ranges of `node`, with the code that `write` gives its items.
    fn run_items<T>(&mut self, node: &Node, write: impl FnOnce(&mut Self) -> T) -> T {
        self.code.line = node.instr.line;
        let ranges = Vec::from_iter(CounterRange::all(&self.names(&node.instr.operands)));
        let mut lengths = Vec::new();
        let mut count = Operand::constant(1i64);
        for &range in &ranges {
            let length = self.code.length(range);
            let length = *lengths.push_mut(self.code.convert(length, Type::I64));
            count = self.code.op(Op::Mul, [count, length]);
            count = self.code.op(Op::Min, [count, Operand::constant(i64::from(i32::MAX))]);
        }
        let (count, items) = (self.code.convert(count, Type::I32), self.measure(node.id, None));
        self.require(items, count);

        let counters = self.code.open_stage(&ranges);
        let mut position = Operand::constant(0i64);
        for (axis, (&counter, &own)) in counters.iter().zip(&node.instr.results).enumerate() {
            self.rename(own, counter);
            let offset = self.code.op(Op::Sub, [counter, ranges[axis].start]);
            let offset = self.code.convert(offset, Type::I64);
            position = self.code.op(Op::Fma, [position, lengths[axis], offset]);
        }
        let mut heights = FxHashMap::default();
        for store in node.all().filter(|inner| inner.instr.op == Op::Store) {
            let array = store.instr.array().expect("a store has one");
            heights.entry(array).or_insert_with(|| self.code.variable(int(0)));
        }
        let context = LogContext { item: Some((node.id, position)), heights, logged: Vec::new() };
        let outer = std::mem::replace(&mut self.logs.context, context);
        let result = write(self);
        self.logs.context = outer;
        let logs = self.logs_of(node.id);
        self.code.close().overwrites = logs;
        result
    }

    pub fn backward_stage(&mut self, node: &Node) -> Result {
        if !self.is_active(node) {
            self.restore(node);
            return Ok(());
        }
        let item = self.examine(node)?;
        let saved = self.restore(node);
        let old_names = self.revive_variables(&saved);
        let item = self.survey_stage(node, item);

        let outer = Vec::from_iter(self.active_outer_registers(node).into_iter().map(|reg| {
            let sum = self.code.array(
                "sum of an adjoint".into(),
                Role::Scratch,
                Element::of(reg.ty),
                &[],
            );
            self.code.clear(sum);
            (reg, sum, self.adjoints.remove(&reg))
        }));
        self.item = Some(item);
        let are_summed = self.run_items(node, |this| {
            this.forward(&node.blocks[0], true);
            this.clear_private_adjoints(node);
            this.backward(&node.blocks[0])?;
            let reduce = |&(reg, sum, _): &(_, ArrayId, _)| {
                let part = this.take_adjoint(reg);
                part.inspect(|&part| this.code.combine(Op::Reduce, Op::Add, sum, &[], part))
                    .is_some()
            };
            Ok(Vec::from_iter(outer.iter().map(reduce)))
        })?;
        self.item = None;
        for ((reg, sum, after), is_summed) in outer.into_iter().zip(are_summed) {
            self.set_adjoint(reg, after);
            if is_summed {
                let part = self.code.load(sum, &[]);
                self.accumulate(reg.into(), part);
            }
        }
        self.rename_all(old_names);
        Ok(())
    }

    /// Zeroes the adjoints of the private arrays that `node` uses.
    pub fn clear_private_adjoints(&mut self, node: &Node) {
        let arrays = BTreeSet::from_iter(node.all().filter_map(|inner| inner.instr.array()));
        for array in arrays {
            if let Some(adjoints) =
                self.code.is_private(array).then(|| self.adjoint_of(array)).flatten()
            {
                self.code.clear(adjoints);
            }
        }
    }

    /// Sorts out the shared arrays that a stage writes. They must still be as it left them.
    fn examine(&mut self, stage: &Node) -> Result<Item> {
        let mut accesses = BTreeMap::<ArrayId, Vec<&Node>>::new();
        for node in stage.all() {
            if let Some((array, _)) = node.element().filter(|it| !self.code.is_private(it.0)) {
                accesses.entry(array).or_default().push(node);
            }
        }
        // For each node in a loop, the start of the outermost one. Any of its stores may come first.
        let mut starts = FxHashMap::default();
        for node in stage.all().filter(|node| node.is_loop()) {
            node.all().for_each(|inner| _ = starts.entry(inner.id).or_insert(node.id));
        }
        let (indices, mut item) =
            (Indices::of(stage, self.code.program, &self.source.accesses), Item::default());
        for (array, mut nodes) in accesses {
            if nodes.iter().all(|it| it.instr.op != Op::Store) || !are_own(&indices, &nodes) {
                item.unwritten.extend(from_other_slices(
                    &indices,
                    &nodes,
                    self.code.program[array].sizes.len(),
                ));
                nodes.retain(|it| !item.unwritten.contains(&it.id));
            }
            let of = |op| nodes.iter().copied().filter(move |node| node.instr.op == op);
            let start = |store: &Node| *starts.get(&store.id).unwrap_or(&store.id);
            let is_reloaded = |component: u32| {
                let touching = |op| of(op).filter(move |it| it.components() >> component & 1 == 1);
                let (first, last) =
                    (touching(Op::Store).map(start).min(), touching(Op::Load).next_back());
                first.zip(last).is_some_and(|(first, last)| first < last.id)
            };
            if (0..u16::BITS).any(is_reloaded) {
                item.reloaded.insert(array);
            }
            let Some(adjoints) = self.adjoint_of(array) else { continue };
            if of(Op::Store).next().is_some() {
                let new = || self.code.array_like(array, "owners", Some(Element::I64));
                let owners = (!are_own(&indices, &nodes)).then(new);
                item.stored.insert(array, owners);
            }
            let updates = Vec::from_iter(of(Op::Atomic).chain(of(Op::Reduce)));
            for update in &updates {
                let (line, name) = (update.instr.line, &self.code.program[array].name);
                if update.instr.operands[0] == Operand::Combiner(Op::Mul) {
                    let message = format!("a product into `{name}` cannot be differentiated");
                    return refuse(line, message, "add up logarithms");
                } else if is_extreme(update) && item.stored.contains_key(&array) {
                    let message = format!(
                        "`min=` or `max=` cannot be differentiated in a stage that also stores to `{name}`"
                    );
                    return refuse(line, message, "use two arrays");
                }
            }
            if !updates.is_empty() {
                let has_extremes = updates.iter().any(|update| is_extreme(update));
                let total =
                    self.new_total(array, adjoints, has_extremes, updates.len() == nodes.len());
                item.totals.insert(array, total);
            }
        }
        Ok(item)
    }

    fn new_total(
        &mut self,
        array: ArrayId,
        adjoints: ArrayId,
        has_extremes: bool,
        is_only_updated: bool,
    ) -> Total {
        if is_only_updated && !has_extremes {
            return Total { shares: adjoints, extremes: None };
        }
        let shares = self.code.array_like(array, "shares", None);
        let extremes = has_extremes.then(|| {
            let after = self.code.array_like(array, "extremes", None);
            (after, self.code.array_like(array, "ties", Some(Element::I32)))
        });
        match extremes {
            Some((after, _)) => self.code.copy(array, after),
            None => self.code.copy(adjoints, shares),
        }
        self.compares_replays |= has_extremes;
        Total { shares, extremes }
    }

    /// Finds the owners and the winners that `item` needs to know.
    fn survey_stage(&mut self, node: &Node, item: Item) -> Item {
        let extremes =
            item.totals.iter().filter_map(|(&it, total)| Some((it, total.shares, total.extremes?)));
        let extremes = Vec::from_iter(extremes);
        let owners = item.stored.values().flatten().copied();
        let findings = Vec::from_iter(owners.chain(extremes.iter().map(|&(.., (_, ties))| ties)));
        if findings.is_empty() {
            return item;
        }
        findings.into_iter().for_each(|array| self.code.clear(array));
        self.log_slices(node, &self.footprint(node).logged);
        self.item = Some(Item { is_surveying: true, ..item });
        self.run_items(node, |this| this.forward(&node.blocks[0], false));
        let item = Item { is_surveying: false, ..self.item.take().expect("it was set above") };
        self.restore(node);

        // An element's old value takes part too, and keeps all its adjoint if no item has reached it.
        for (array, shares, (after, ties)) in extremes {
            let (adjoints, ty) = (self.adjoint_arrays[&array], self.code.value_type(array));
            self.code.for_each(array, true, |code, at| {
                let [old, new, winners, adjoint] =
                    [array, after, ties, adjoints].map(|it| code.load(it, at));
                let (has_tied, is_unbeaten) =
                    (attains(code, old, new), code.op(Op::Eq, [winners, int(0)]));
                let takes_part = code.op(Op::Or, [has_tied, is_unbeaten]);
                let own = code.convert(takes_part, Type::I32);
                let count = code.op(Op::Add, [winners, own]);
                let count = code.convert(count, ty);
                let share = code.op(Op::Div, [adjoint, count]);
                let kept = code.op(Op::Select, [takes_part, share, zero(ty)]);
                code.store(shares, at, share);
                code.store(adjoints, at, kept);
            });
        }
        item
    }

    /// The item's number among the owners.
    fn owner_number(&mut self) -> Operand {
        let (_, position) = self.logs.context.item.expect("this is in a stage");
        self.code.op(Op::Add, [position, Operand::constant(1i64)])
    }

    /// In a survey, records a store or an update.
    pub fn survey(&mut self, node: &Node) {
        let item = self.item.as_ref().filter(|item| item.is_surveying);
        let Some((item, (array, indices))) = item.zip(node.element()) else { return };
        let (owners, total) =
            (item.stored.get(&array).copied().flatten(), item.totals.get(&array).copied());
        let indices = self.names(indices);
        if let (Op::Store, Some(owners)) = (node.instr.op, owners) {
            let number = self.owner_number();
            self.code.combine(Op::Atomic, Op::Max, owners, &indices, number);
        } else if let Some((after, ties)) =
            total.and_then(|it| it.extremes).filter(|_| is_extreme(node))
        {
            let has_won = self.has_won(node, after, &indices);
            self.code.open_if(has_won);
            self.code.combine(Op::Atomic, Op::Add, ties, &indices, int(1));
            self.code.close();
        }
    }

    fn has_won(&mut self, update: &Node, after: ArrayId, indices: &[Operand]) -> Operand {
        let (value, extreme) = (self.name(update.value()), self.code.load(after, indices));
        attains(&mut self.code, value, extreme)
    }

    /// Opens an `if` for the item that stores to this element, unless that must be the present one.
    pub fn open_if_owner(&mut self, array: ArrayId, indices: &[Operand]) -> bool {
        let owners = self.item.as_ref().and_then(|item| *item.stored.get(&array)?);
        let Some(owners) = owners else { return false };
        let numbers = [self.code.load(owners, indices), self.owner_number()];
        let is_own = self.code.op(Op::Eq, numbers);
        self.code.open_if(is_own);
        true
    }

    /// Adds to the adjoint of an element that the item has read.
    pub fn add_to_shared(
        &mut self,
        load: &Node,
        array: ArrayId,
        indices: &[Operand],
        part: Operand,
    ) {
        let adjoints = self.adjoint_arrays[&array];
        let item = self.item.as_ref().expect("this is in a stage");
        if !item.stored.contains_key(&array) || item.unwritten.contains(&load.id) {
            return self.code.combine(Op::Atomic, Op::Add, adjoints, indices, part);
        }
        let is_in_doubt = self.open_if_owner(array, indices);
        self.code.add_to(adjoints, indices, part);
        if is_in_doubt {
            self.code.next_block();
            self.code.combine(Op::Atomic, Op::Add, adjoints, indices, part);
            self.code.close();
        }
    }

    /// The adjoint of the value in an `atomic` or a `reduce`.
    pub fn share_of_total(
        &mut self,
        update: &Node,
        array: ArrayId,
        indices: &[Operand],
    ) -> Operand {
        let total = self.item.as_ref().expect("this is in a stage").totals[&array];
        let share = self.code.load(total.shares, indices);
        let Some((after, _)) = total.extremes.filter(|_| is_extreme(update)) else { return share };
        let has_won = self.has_won(update, after, indices);
        self.code.op(Op::Select, [has_won, share, zero(self.code.value_type(array))])
    }
}
