//! Shows a race by example: finds two items that reach one element, by working out their indices.
//!
//! The sizes and params that an index depends on are not known, so each *trial* gives them values.
//! A race counts as shown only if it appears in every trial in which both accesses are reached.
//! Some trials make one unknown far larger than the rest, so `a[i + offset] = a[i]` draws nothing:
//! its writer may know that `offset` is past the end of the range. Others give all the
//! unknowns unrelated values, so `a[i * down + j * across]` draws nothing either.
//!
//! Loaded data is not known either. Two indices that depend on it collide only if they are computed
//! alike from the same elements. A condition that depends on it is taken to hold, unless it looks
//! as if it picks out one item: `if keys[i] == wanted`.

use gpuvm_kernel::{Op, Scalar, Type};
use rustc_hash::{FxHashMap, FxHashSet};
use smallvec::SmallVec;

use super::hash;
use super::trace::{Access, StageTrace, Trace};
use super::values::{Loop, NodeId, NodeKind, ValueGraph};
use crate::program::{Program, Role};

/// The value of the unknowns. The small one serves if the large one puts indices out of range.
const SCALES: [i128; 2] = [1 << 11, 1 << 3];
/// The value of the unknown that a trial makes larger than any product of two others.
const DOMINANT: i128 = 1 << 26;
const MAX_DOMINANT: usize = 8;
/// How many trials give the unknowns unrelated values. In some, a range is empty or an `assert` fails.
const SCATTERED_TRIALS: u64 = 8;
/// The first iteration of a loop around the stage is often special, so this one is tried too.
const LATER_ITERATION: i128 = 2;
/// An index that depends on data is written as this plus its hash.
const UNKNOWN_INDEX: i128 = 1 << 100;
/// About how many combinations of counters a trial tries for one access.
const SAMPLES: usize = 200;

type Integers = SmallVec<[i128; 4]>;

/// Two items, and the element that both reach.
pub struct Witness {
    pub items: [Vec<i128>; 2],
    pub element: Vec<i128>,
}

#[derive(Clone, Copy, PartialEq)]
enum Evaluated {
    Known(Scalar),
    /// A hash of how it is computed, so that equal values can still be recognised.
    Unknown(u64),
}

/// How many conditions on data must hold for something to be true. From [`RARE`] on, they may well
/// hold for only one item.
type Odds = u8;
const RARE: Odds = 2;

/// One item's access, at one iteration of its loops.
struct Sample {
    item: Integers,
    element: Integers,
    value: Evaluated,
    is_rare: bool,
}

/// What the indices and the guard of an access depend on.
#[derive(Default)]
struct Inputs {
    /// Those of the stage, then those of the item's own loops, outermost first.
    counters: Vec<NodeId>,
    /// Constants and values from outside, at whose distance another item may collide.
    distances: Vec<NodeId>,
    unknowns: Vec<NodeId>,
    /// A variable that a loop changes is known only in the first iteration.
    is_first_iteration: bool,
    /// The same for the loops around the stage, and whether any of their counters matters.
    has_outer_variable: bool,
    has_outer_counter: bool,
}

pub struct WitnessSearch<'a> {
    pub program: &'a Program,
    pub trace: &'a Trace,
    /// How many more nodes may be evaluated. When that runs out, nothing more is shown.
    pub budget: usize,
}

/// The values that one trial gives to what is not known.
#[derive(Clone, Copy)]
struct Choice {
    scale: i128,
    dominant: Option<NodeId>,
    /// If set, each unknown has a pseudo-random value of its own in place of the scale.
    seed: Option<u64>,
    /// Which iteration each `for` around the stage is at.
    iteration: i128,
}

struct Trial<'a> {
    program: &'a Program,
    values: &'a ValueGraph,
    budget: &'a mut usize,
    choice: Choice,
    counters: FxHashMap<NodeId, Evaluated>,
    /// The values that are the same for all items, and those of the present sample.
    outer: FxHashMap<NodeId, Evaluated>,
    inner: FxHashMap<NodeId, Evaluated>,
}

enum Outcome {
    /// No two items make the two accesses, so the trial says nothing.
    NotReached,
    Apart,
    /// With whether some index is outside the array.
    Race {
        found: Witness,
        traps: bool,
    },
}

impl WitnessSearch<'_> {
    /// Two items of which one does `store`, and the other `other`, to one element. Two stores of
    /// the same value do not count.
    pub fn find(&mut self, stage: &StageTrace, store: &Access, other: &Access) -> Option<Witness> {
        let inputs = [store, other].map(|access| self.inputs(stage, access));
        let mut unknowns: Vec<NodeId> =
            inputs.iter().flat_map(|it| &it.unknowns).copied().collect();
        unknowns.sort();
        unknowns.dedup();
        unknowns.truncate(MAX_DOMINANT);
        let has = |flag: fn(&Inputs) -> bool| inputs.iter().any(flag);
        let may_skip = has(|it| it.has_outer_counter) && !has(|it| it.has_outer_variable);
        let iterations = [Some(0), may_skip.then_some(LATER_ITERATION)].into_iter().flatten();
        let mut trials = iterations.map(|iteration| {
            let witness = self.trials(stage, [store, other], &inputs, &unknowns, iteration)?;
            let is_apart = |seed| {
                let choice = Choice { scale: 0, dominant: None, seed: Some(seed), iteration };
                matches!(self.trial(stage, [store, other], &inputs, choice), Outcome::Apart)
            };
            (unknowns.len() < 2 || !(0..SCATTERED_TRIALS).any(is_apart)).then_some(witness)
        });
        trials.find_map(|witness| witness).filter(|_| self.budget > 0)
    }

    /// A witness, if there is one in every trial of this `iteration` of the loops around the stage.
    fn trials(
        &mut self,
        stage: &StageTrace,
        accesses: [&Access; 2],
        inputs: &[Inputs; 2],
        unknowns: &[NodeId],
        iteration: i128,
    ) -> Option<Witness> {
        // A run that traps has no result for a race to spoil, so it counts only if all runs do.
        let mut trapping = None;
        for scale in SCALES {
            let mut witness = None;
            for dominant in [None].into_iter().chain(unknowns.iter().copied().map(Some)) {
                let choice = Choice { scale, dominant, seed: None, iteration };
                match self.trial(stage, accesses, inputs, choice) {
                    Outcome::NotReached => {}
                    Outcome::Apart => return None,
                    Outcome::Race { found, traps: true } => _ = trapping.get_or_insert(found),
                    Outcome::Race { found, traps: false } => _ = witness.get_or_insert(found),
                }
            }
            if witness.is_some() {
                return witness;
            }
        }
        trapping
    }

    fn inputs(&mut self, stage: &StageTrace, access: &Access) -> Inputs {
        let (values, mut inputs) = (&self.trace.values, Inputs::default());
        let mut pending: Vec<NodeId> = stage.assumptions.clone();
        pending.extend(self.trace.shapes.get(&access.array).into_iter().flatten());
        pending.extend(stage.counters.iter().chain([&access.guard]).chain(&access.indices));
        let mut seen = FxHashSet::default();
        while let Some(id) = pending.pop() {
            let node = &values[id];
            if !seen.insert(id) {
                continue;
            }
            match node.kind {
                NodeKind::Counter { of: Loop::For(_), .. } if node.varies => {
                    inputs.counters.push(id)
                }
                NodeKind::Counter { of: Loop::For(_), .. } => inputs.has_outer_counter = true,
                NodeKind::Carried(_) if node.varies => inputs.is_first_iteration = true,
                NodeKind::Carried(_) => inputs.has_outer_variable = true,
                NodeKind::Size(..) | NodeKind::Load(_) | NodeKind::Opaque(_) if !node.varies => {
                    inputs.unknowns.push(id);
                }
                NodeKind::Operation(_) if node.varies => {
                    let is_distance =
                        |&&arg: &&NodeId| !values[arg].varies && values[arg].ty.is_integer();
                    inputs.distances.extend(node.args.iter().filter(is_distance));
                }
                _ => {}
            }
            if !matches!(node.kind, NodeKind::Opaque(_)) {
                pending.extend(&node.args);
            }
        }
        self.budget = self.budget.saturating_sub(seen.len());
        inputs.counters.sort();
        inputs.counters.splice(..0, stage.counters.iter().copied());
        inputs
    }

    fn trial(
        &mut self,
        stage: &StageTrace,
        accesses: [&Access; 2],
        inputs: &[Inputs; 2],
        choice: Choice,
    ) -> Outcome {
        let (program, Trace { values, shapes, .. }) = (self.program, self.trace);
        let (counters, outer, inner) = Default::default();
        let budget = &mut self.budget;
        let mut trial = Trial { program, values, budget, choice, counters, outer, inner };
        if stage.assumptions.iter().any(|&condition| trial.odds(condition, true).is_none()) {
            return Outcome::NotReached;
        }
        let distances = inputs.iter().flat_map(|it| &it.distances);
        let distances: Vec<i128> = distances.filter_map(|&it| trial.integer(it)).collect();
        let [stores, others] = [0, 1].map(|side| {
            let mut samples = Vec::new();
            trial.counters.clear();
            trial.sample(stage, accesses[side], &inputs[side], &distances, &mut samples);
            samples
        });
        if !stores.iter().any(|store| others.iter().any(|other| other.item != store.item)) {
            return Outcome::NotReached;
        }
        let array = accesses[0].array;
        let size = |(axis, size): (usize, &crate::program::Size)| match size.fixed() {
            Some(size) => Some(size.into()),
            None => trial.integer(*shapes.get(&array)?.get(axis)?),
        };
        let sizes: Vec<Option<i128>> = program[array].sizes.iter().enumerate().map(size).collect();
        let is_inside = |sample: &Sample| {
            let mut axes = sample.element.iter().zip(&sizes);
            axes.all(|(&index, size)| {
                index >= UNKNOWN_INDEX || (0..size.unwrap_or(UNKNOWN_INDEX)).contains(&index)
            })
        };
        let traps = stores.iter().chain(&others).any(|it| !it.is_rare && !is_inside(it));

        let mut by_element = FxHashMap::<&Integers, Vec<&Sample>>::default();
        stores.iter().for_each(|store| by_element.entry(&store.element).or_default().push(store));
        let race = others.iter().find_map(|other| {
            let store = by_element.get(&other.element)?.iter().find(|store| {
                store.item != other.item
                    && !(store.is_rare && other.is_rare)
                    && !(accesses[1].is_store && store.value == other.value)
            })?;
            Some(Witness {
                items: [store.item.to_vec(), other.item.to_vec()],
                element: other.element.to_vec(),
            })
        });
        race.map_or(Outcome::Apart, |found| Outcome::Race { found, traps })
    }
}

impl Trial<'_> {
    /// Adds the samples of `access` for the counters that have no value yet.
    fn sample(
        &mut self,
        stage: &StageTrace,
        access: &Access,
        inputs: &Inputs,
        distances: &[i128],
        samples: &mut Vec<Sample>,
    ) {
        self.inner.clear();
        let position = self.counters.len();
        let Some(&counter) = inputs.counters.get(position) else {
            return samples.extend(self.sample_here(stage, access));
        };
        let is_own_loop = position >= stage.counters.len();
        let most = match is_own_loop && (inputs.is_first_iteration || position >= 10) {
            true => 1,
            false => {
                ((SAMPLES as f64).powf(1.0 / inputs.counters.len() as f64) as usize).clamp(2, 24)
            }
        };
        for value in self.counter_values(counter, distances, most) {
            self.counters.insert(counter, value);
            self.sample(stage, access, inputs, distances, samples);
            self.counters.remove(&counter);
        }
    }

    /// At most `most` values of a counter: those near its ends, and at the `distances`.
    fn counter_values(
        &mut self,
        counter: NodeId,
        distances: &[i128],
        most: usize,
    ) -> Vec<Evaluated> {
        let node = &self.values[counter];
        let (Some(first), Some(end)) = (self.integer(node.args[0]), self.integer(node.args[1]))
        else {
            return vec![self.evaluate(node.args[0])];
        };
        let last =
            end - i128::from(matches!(node.kind, NodeKind::Counter { is_inclusive: false, .. }));
        let far =
            distances.iter().flat_map(|&it| [first + it.abs(), it, first + it + 1, first + 2 * it]);
        let near = [first, first + 1, first + 2, last, first + 3, last - 1, 2 * first, last / 2];
        let mut chosen = Vec::new();
        for value in near.into_iter().chain(far).chain(first + 4..first + 8) {
            let known = Evaluated::Known(Scalar::from_integer(node.ty, value));
            if (first..=last).contains(&value) && chosen.len() < most && !chosen.contains(&known) {
                chosen.push(known);
            }
        }
        chosen
    }

    fn sample_here(&mut self, stage: &StageTrace, access: &Access) -> Option<Sample> {
        *self.budget = self.budget.checked_sub(1)?;
        let is_rare = self.odds(access.guard, true)? >= RARE;
        let item = stage.counters.iter().map(|&it| self.integer(it)).collect::<Option<_>>()?;
        let index = |&index: &NodeId| {
            self.integer(index)
                .unwrap_or_else(|| UNKNOWN_INDEX + i128::from(self.evaluate(index).bits()))
        };
        let element = access.indices.iter().map(index).collect();
        Some(Sample { item, element, value: self.evaluate(access.value), is_rare })
    }

    /// The odds that `condition` is `truth`, or `None` if it cannot be.
    fn odds(&mut self, condition: NodeId, truth: bool) -> Option<Odds> {
        *self.budget = self.budget.checked_sub(1)?;
        if let Evaluated::Known(value) = self.evaluate(condition) {
            return (value.get::<bool>() == truth).then_some(0);
        }
        let node = &self.values[condition];
        match (node.kind, &node.args[..], truth) {
            (NodeKind::Operation(Op::Not), &[a], _) => self.odds(a, !truth),
            (NodeKind::Operation(Op::And), &[a, b], true)
            | (NodeKind::Operation(Op::Or), &[a, b], false) => {
                Some(self.odds(a, truth)?.saturating_add(self.odds(b, truth)?))
            }
            (NodeKind::Operation(Op::And | Op::Or), &[a, b], _) => {
                [self.odds(a, truth), self.odds(b, truth)].into_iter().flatten().min()
            }
            (NodeKind::Operation(Op::Lt | Op::Le), ..)
            | (NodeKind::Operation(Op::Ne), _, true)
            | (NodeKind::Operation(Op::Eq), _, false) => Some(1),
            // A condition that was too deep to keep may be false for every item.
            (NodeKind::Opaque(0), ..) => None,
            _ => Some(RARE),
        }
    }

    fn integer(&mut self, id: NodeId) -> Option<i128> {
        if let Evaluated::Known(value) = self.evaluate(id) { value.as_integer() } else { None }
    }

    fn evaluate(&mut self, id: NodeId) -> Evaluated {
        let varies = self.values[id].varies;
        if let Some(&value) = if varies { &self.inner } else { &self.outer }.get(&id) {
            return value;
        }
        *self.budget = self.budget.saturating_sub(1);
        let value = self.work_out(id);
        if varies { &mut self.inner } else { &mut self.outer }.insert(id, value);
        value
    }

    fn work_out(&mut self, id: NodeId) -> Evaluated {
        let node = &self.values[id];
        match node.kind {
            NodeKind::Constant(value) => return Evaluated::Known(value),
            NodeKind::Counter { .. } if !node.varies => {
                let choices = self.counter_values(id, &[], 1 + self.choice.iteration as usize);
                return choices.last().copied().unwrap_or(Evaluated::Unknown(0));
            }
            NodeKind::Counter { .. } | NodeKind::Carried(_) => {
                return self
                    .counters
                    .get(&id)
                    .copied()
                    .unwrap_or_else(|| self.evaluate(node.args[0]));
            }
            NodeKind::Opaque(_) if node.varies => {
                let counters = self.counters.iter().map(|(id, value)| hash((id, value.bits())));
                return Evaluated::Unknown(counters.fold(hash(id), u64::wrapping_add));
            }
            NodeKind::Opaque(_) | NodeKind::Size(..) => return self.unknown(id),
            NodeKind::Operation(_) | NodeKind::Load(_) => {}
        }
        let args: SmallVec<[Evaluated; 3]> =
            node.args.iter().map(|&arg| self.evaluate(arg)).collect();
        let known =
            |arg: &Evaluated| if let Evaluated::Known(value) = *arg { Some(value) } else { None };
        let scalars: Option<SmallVec<[Scalar; 3]>> = args.iter().map(known).collect();
        let result = match (node.kind, &args[..]) {
            (NodeKind::Operation(Op::Select), &[Evaluated::Known(condition), a, b]) => {
                return if condition.get() { a } else { b };
            }
            // A trial's value for an unknown count would shift every bit out.
            (NodeKind::Operation(Op::Shl), &[_, Evaluated::Known(count)])
                if node.varies && count.bits >= SCALES[0] as u64 =>
            {
                None
            }
            (NodeKind::Operation(op), _) => scalars.and_then(|scalars| op.evaluate(&scalars)),
            (NodeKind::Load(array), _) if self.program[array].role == Role::Const => {
                let table = &self.program[array];
                let position = scalars.and_then(|indices| {
                    indices.iter().zip(&table.sizes).try_fold(0usize, |position, (index, size)| {
                        let index = usize::try_from(index.as_integer()?).ok()?;
                        position.checked_mul(size.fixed()? as usize)?.checked_add(index)
                    })
                });
                position.and_then(|position| table.values.as_ref()?.get(position).copied())
            }
            _ if !node.varies => return self.unknown(id),
            _ => None,
        };
        let bits: SmallVec<[u64; 3]> = args.iter().map(|arg| arg.bits()).collect();
        result.map_or(Evaluated::Unknown(hash((node.kind, bits))), Evaluated::Known)
    }

    /// This trial's value for a size, a param or some other value from outside the stage.
    fn unknown(&self, id: NodeId) -> Evaluated {
        let (ty, is_dominant) = (self.values[id].ty, self.choice.dominant == Some(id));
        Evaluated::Known(match (ty, is_dominant) {
            (Type::Bool, _) => Scalar::new(is_dominant),
            (_, true) => Scalar::from_integer(ty, DOMINANT),
            // Odd factors keep products distinct even where they wrap.
            _ if let Some(seed) = self.choice.seed => {
                let random = blake3::hash(&hash((seed, id)).to_le_bytes());
                let [a, b, c, ..] = *random.as_bytes();
                Scalar::from_integer(ty, u32::from_le_bytes([a | 1, b, c, 1]).into())
            }
            (_, false) => Scalar::from_integer(ty, self.choice.scale),
        })
    }
}

impl Evaluated {
    fn bits(self) -> u64 {
        match self {
            Self::Known(value) => value.bits,
            Self::Unknown(hash) => hash,
        }
    }
}
