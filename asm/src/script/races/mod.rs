//! Finds races between the plain loads and stores of a stage's items.
//!
//! Two things are errors, unless the stage is marked `disjoint`:
//!
//! - An item reads an element and stores it back, and [`ownership`] cannot prove that the element
//!   is its own. Where two items do share one, an update is lost.
//! - A [`witness`] shows an item storing to an element that another loads, or stores another value
//!   to.
//!
//! What is neither proved nor shown is accepted, such as the scatter `y[p[i]] = x[i]`. Both tests
//! work on the symbolic [`values`] of a [`trace`] of the code. Most stages index what they write by
//! their bare counters, and never get this far.

mod ownership;
mod polynomial;
mod trace;
mod values;
mod witness;

use std::cell::OnceCell;
use std::hash::{BuildHasher, Hash};

use gpuvm_kernel::Op;
use rustc_hash::{FxBuildHasher, FxHashMap, FxHashSet};

use super::compiler::Compiler;
use super::operator;
use super::sharing::{self, Action};
use super::syntax::SourceRange;
use crate::Diagnostic;
use crate::program::FunctionId;
use polynomial::Polynomial;
use trace::{Access, Position, StageTrace, Trace, Tracer};
use values::{Loop, NodeId, NodeIds, NodeKind};
use witness::{Witness, WitnessSearch};

/// The work that the search for witnesses may take, in nodes evaluated: so much for a script, and
/// so much more for each access. The other passes take a bounded time for each access.
const BASE_BUDGET: usize = 1 << 20;
const BUDGET_PER_ACCESS: usize = 1 << 8;
/// The work that comparing two accesses counts as, before any search.
const PAIR_COST: usize = 8;

/// The code that many items run at once.
#[derive(Clone, Copy)]
pub enum ItemCode {
    /// A `parallel` instruction, and where its first loop variable is written.
    Stage(Position, SourceRange),
    /// The body of an `extern fn`, which knows nothing of the stage that calls it.
    Body(FunctionId),
}

/// A stage that may have races.
pub struct Suspect {
    pub code: ItemCode,
    /// What it does to the arrays in question.
    pub accesses: Vec<sharing::Access>,
}

enum Race {
    /// The store puts back an element that the load read.
    LostUpdate {
        with: Option<Op>,
    },
    Collision(Option<Witness>),
}

fn hash(value: impl Hash) -> u64 {
    FxBuildHasher.hash_one(value)
}

impl Compiler<'_> {
    pub fn check_races(&mut self, suspects: &[Suspect]) {
        if suspects.is_empty() || !self.errors.list.is_empty() {
            return;
        }
        let accesses = suspects.iter().flat_map(|suspect| &suspect.accesses);
        let plain = accesses
            .filter(|it| matches!(it.action, Action::Load | Action::Store | Action::Owned { .. }));
        let stage = |(number, suspect): (usize, &Suspect)| match suspect.code {
            ItemCode::Stage(position, _) => Some((position, number)),
            ItemCode::Body(_) => None,
        };
        let tracer = Tracer {
            program: &self.program,
            instances: &self.functions.instances,
            stages: suspects.iter().enumerate().filter_map(stage).collect(),
            sites: plain.map(|access| ((access.function, access.at), access.site)).collect(),
        };
        let trace = match suspects[0].code {
            ItemCode::Stage(..) => tracer.trace_script(&self.code),
            ItemCode::Body(instance) => tracer.trace_body(instance),
        };
        let mut search =
            WitnessSearch { program: &self.program, trace: &trace, budget: BASE_BUDGET };
        let mut reports = Vec::new();
        for stage in &trace.stages {
            let (suspect, mut check) = (&suspects[stage.number], StageCheck::new(&trace, stage));
            for accesses in effective_accesses(&trace, stage).chunk_by(|a, b| a.array == b.array) {
                let race = check.find_race(&mut search, accesses);
                reports.extend(race.map(|(race, pair)| self.describe_race(suspect, race, pair)));
            }
        }
        for report in reports {
            // Stored text must go on compiling, but its caller should hear of the race.
            match self.is_stored(&report.span) {
                true => self.warnings.add(Diagnostic { is_error: false, ..report }),
                false => self.errors.add(report),
            };
        }
    }

    fn describe_race(
        &self,
        stage: &Suspect,
        race: Race,
        [store, other]: [&Access; 2],
    ) -> Diagnostic {
        let (name, target) = (&self.program[store.array].name, self.quote(store.site));
        let example =
            |witness: Option<Witness>| witness.and_then(|it| example(name, it)).unwrap_or_default();
        let (error, advice) = match race {
            Race::LostUpdate { with } => {
                let message = format!(
                    "race: `{target}` is read and stored back, and another item may share it"
                );
                let advice = match with.zip(field_target(target, name)) {
                    Some((op, field)) => format!(
                        "write `{field} {}= …`, which loses no update",
                        operator::symbol(op)
                    ),
                    None => {
                        "combine into it with `+=`, `min=` or `max=`, which lose no update".into()
                    }
                };
                let error = Diagnostic::error(store.site.span(), message);
                match other.site == store.site {
                    true => (error, advice),
                    false => (error.with_related(other.site.span(), "read here"), advice),
                }
            }
            Race::Collision(witness) if store.site == other.site && other.is_store => {
                let message = format!(
                    "race: several items store to one element of `{name}`{}",
                    example(witness)
                );
                let advice =
                    "index it by every loop variable, or combine with `+=`, `min=` or `max=`";
                (Diagnostic::error(store.site.span(), message), advice.into())
            }
            Race::Collision(witness) => {
                let (verb, advice) = match other.is_store {
                    true => ("writes", "let each item write only elements of its own"),
                    false => ("reads", "write to a second array, and `swap` them after the stage"),
                };
                let message = format!(
                    "race: this {verb} an element of `{name}` that another item writes{}",
                    example(witness)
                );
                let error = Diagnostic::error(other.site.span(), message);
                (error.with_related(store.site.span(), "written here"), advice.into())
            }
        };
        let ItemCode::Stage(_, counter) = stage.code else { return error.with_help(advice) };
        let counter = self.quote(counter);
        error.with_help(format!(
            "{advice}; or if no two items ever collide, say so: `parallel disjoint {counter} in …`"
        ))
    }
}

/// `target` with the fields that lead from it to `array`, if it is a whole struct. A struct is held
/// as an array for each field, named as in `balls.at`.
fn field_target(target: &str, array: &str) -> Option<String> {
    fn fields(text: &str) -> &str {
        text.find('.').map_or("", |dot| &text[dot..])
    }
    let (written, path) = (fields(target.rsplit(']').next()?), fields(array));
    match path.strip_prefix(written) {
        Some(rest) => Some(format!("{target}{rest}")),
        None => written.starts_with(path).then(|| target.into()),
    }
}

/// The witness in words, unless its numbers come from a trial's made-up sizes.
fn example(name: &str, Witness { mut items, element }: Witness) -> Option<String> {
    const LARGEST: i128 = 6;
    items.iter().flatten().chain(&element).all(|it| it.abs() <= LARGEST).then_some(())?;
    items.sort();
    let [first, second] = items.map(|item| match item[..] {
        [only] => only.to_string(),
        _ => format!("{item:?}"),
    });
    Some(format!(": items {first} and {second} both reach `{name}{element:?}`"))
}

/// The accesses that can bear on a result, by array, and within one in the order of the code.
///
/// `var b = balls[i]; b.speed += 1; balls[i] = b` loads and stores every field, but changes one.
fn effective_accesses<'a>(trace: &Trace, stage: &'a StageTrace) -> Vec<&'a Access> {
    let used = trace.values.dependencies(stage.used.iter().copied());
    let is_effective = |access: &&Access| {
        let value = &trace.values[access.value];
        match access.is_store {
            true => value.kind != NodeKind::Load(access.array) || value.args != access.indices,
            false => used.contains(&access.value),
        }
    };
    let mut seen = FxHashSet::default();
    let is_new =
        |it: &&Access| seen.insert((it.array, it.indices.clone(), it.guard, it.value, it.is_store));
    let mut accesses: Vec<_> = stage.accesses.iter().filter(is_effective).filter(is_new).collect();
    accesses.sort_by_key(|access| access.array);
    accesses
}

/// The check of one stage, with what its arrays share.
struct StageCheck<'a> {
    trace: &'a Trace,
    stage: &'a StageTrace,
    /// All that the stage's sums and its stores of varying values depend on.
    counted: OnceCell<FxHashSet<NodeId>>,
    normal_forms: FxHashMap<NodeId, Polynomial>,
    /// The results of the ownership proof, by indices and guard.
    owned: FxHashMap<(&'a NodeIds, NodeId), bool>,
}

type Found<'a> = Option<(Race, [&'a Access; 2])>;

impl<'a> StageCheck<'a> {
    fn new(trace: &'a Trace, stage: &'a StageTrace) -> Self {
        let (counted, normal_forms, owned) = Default::default();
        Self { trace, stage, counted, normal_forms, owned }
    }

    /// The first race among one array's `accesses`, with its store and its other access.
    fn find_race(&mut self, search: &mut WitnessSearch, accesses: &[&'a Access]) -> Found<'a> {
        let (values, stage) = (&self.trace.values, self.stage);
        let stores = || accesses.iter().filter(|it| it.is_store);
        let stored: FxHashSet<_> = stores().map(|store| &store.indices).collect();
        let first = stores().next()?.value;

        // In `if not seen[k] { seen[k] = true }` it does not matter which item comes first, unless
        // the first one also does something that counts.
        let is_flag = !values[first].varies && stores().all(|store| store.value == first);
        let counted = || {
            let varying = stage.accesses.iter().filter(|it| it.is_store && values[it.value].varies);
            let varying = varying.flat_map(|store| [store.value, store.guard]);
            values.dependencies(stage.counted.iter().copied().chain(varying))
        };
        let is_harmless = |access: &Access| {
            is_flag
                && !access.is_store
                && stored.contains(&access.indices)
                && !self.counted.get_or_init(counted).contains(&access.value)
        };
        let accesses: Vec<_> = accesses.iter().copied().filter(|it| !is_harmless(it)).collect();
        self.lost_update(&accesses).or_else(|| self.collision(search, &accesses))
    }

    fn is_own(&mut self, access: &'a Access) -> bool {
        let prove = || ownership::is_own(&self.trace.values, self.stage, access);
        *self.owned.entry((&access.indices, access.guard)).or_insert_with(prove)
    }

    fn lost_update(&mut self, accesses: &[&'a Access]) -> Found<'a> {
        let (values, mut loads) = (&self.trace.values, FxHashMap::default());
        for &access in accesses {
            let form = |&index: &NodeId| values.normal_form(index, &mut self.normal_forms);
            let element: Vec<Polynomial> = access.indices.iter().map(form).collect();
            if !access.is_store {
                loads.entry(element).or_insert(access);
            } else if let Some(&load) = loads.get(&element)
                && !self.is_own(access)
            {
                let with = match &values[access.value] {
                    values::Node { kind: NodeKind::Operation(op), args, .. }
                        if args.contains(&load.value) =>
                    {
                        Some(*op).filter(|op| {
                            Op::COMBINERS.contains(op) || (*op == Op::Sub && args[0] == load.value)
                        })
                    }
                    _ => None,
                };
                return Some((Race::LostUpdate { with }, [access, load]));
            }
        }
        None
    }

    fn collision(&mut self, search: &mut WitnessSearch, accesses: &[&'a Access]) -> Found<'a> {
        let (trace, stage) = (self.trace, self.stage);
        search.budget += BUDGET_PER_ACCESS * accesses.len();
        for class in residue_classes(trace, accesses) {
            let (stores, loads): (Vec<&Access>, Vec<_>) = class.iter().partition(|it| it.is_store);
            for (position, &store) in stores.iter().enumerate() {
                for &other in stores[position..].iter().chain(&loads) {
                    search.budget = search.budget.checked_sub(PAIR_COST)?;
                    let is_same = (&other.indices, other.guard) == (&store.indices, store.guard);
                    if are_plainly_apart(trace, stage, store, other)
                        || (is_same && self.is_own(store))
                    {
                        continue;
                    }
                    let witness = search.find(stage, store, other);
                    if witness.is_some() || reads_what_others_write(search, stage, store, other) {
                        return Some((Race::Collision(witness), [store, other]));
                    }
                }
            }
        }
        None
    }
}

/// Groups one array's accesses so that those of different groups never meet: on an axis where all
/// have one stride, their offsets differ modulo it. Unrolled code then has few pairs to compare.
fn residue_classes<'a>(trace: &Trace, accesses: &[&'a Access]) -> Vec<Vec<&'a Access>> {
    let on = |access: &Access, axis: usize| trace.values.stride_and_offset(access.indices[axis]);
    let axes: Vec<usize> = (0..accesses[0].indices.len())
        .filter(|&axis| accesses.iter().all(|it| on(it, axis).0 == on(accesses[0], axis).0))
        .collect();
    let (mut classes, mut positions) = (Vec::<Vec<_>>::new(), FxHashMap::default());
    for &access in accesses {
        let residue = |&axis: &usize| {
            let (stride, offset) = on(access, axis);
            offset.checked_rem_euclid(stride).unwrap_or(offset)
        };
        let residues: Vec<i128> = axes.iter().map(residue).collect();
        let position = *positions.entry(residues).or_insert(classes.len());
        classes.resize_with(classes.len().max(position + 1), Vec::new);
        classes[position].push(access);
    }
    classes
}

/// Whether the two have each counter on the same axis, or fail the GCD test on some axis, as `2 * i`
/// and `2 * i + 1` do. Unrolled code has many such pairs, which a search would take long over.
fn are_plainly_apart(trace: &Trace, stage: &StageTrace, a: &Access, b: &Access) -> bool {
    let axes = || a.indices.iter().zip(&b.indices);
    let differ = |(&a, &b): (&NodeId, &NodeId)| {
        let [(stride, a), (other, b)] = [a, b].map(|index| trace.values.stride_and_offset(index));
        stride == other && (a - b).checked_rem(stride).unwrap_or(a - b) != 0
    };
    axes().any(differ)
        || stage.counters.iter().all(|counter| axes().any(|pair| pair == (counter, counter)))
}

/// Whether every item stores, so that together they cover the array, while `load` picks its element
/// by data or by a value from outside: `a[i] = a[p[i]]`, or `a[i] /= a[k]`.
fn reads_what_others_write(
    search: &WitnessSearch,
    stage: &StageTrace,
    store: &Access,
    load: &Access,
) -> bool {
    let Trace { values, shapes, .. } = search.trace;
    let integer = |id| values.scalar(id)?.as_integer();
    let covers = |axis: usize, index: NodeId| {
        let NodeKind::Counter { of: Loop::Stage(_), is_inclusive: false } = values[index].kind
        else {
            return false;
        };
        let [start, end] = [values[index].args[0], values[index].args[1]];
        let is_whole = match search.program[store.array].sizes[axis].fixed() {
            Some(size) => size > 1 && integer(end) == Some(size.into()),
            None => shapes.get(&store.array).is_some_and(|sizes| sizes[axis] == end),
        };
        is_whole && integer(start) == Some(0)
    };
    let is_picked =
        |index: NodeId| !values[index].varies || matches!(values[index].kind, NodeKind::Load(_));
    let axes = || store.indices.iter().zip(&load.indices).enumerate().filter(|(_, (a, b))| a != b);
    !load.is_store
        && [store.guard, load.guard] == [NodeId::TRUE; 2]
        && stage
            .counters
            .iter()
            .all(|counter| store.indices.iter().filter(|it| *it == counter).count() == 1)
        && axes().all(|(axis, (&stored, _))| covers(axis, stored))
        && axes().any(|(_, (_, &loaded))| is_picked(loaded))
}
