//! Lowers `push`. A stage leaves its elements in scratch arrays, and stages after it append them to
//! the list in the order of their items.
//!
//! | The stage | Leaves an element | Appended by |
//! |---|---|---|
//! | Has an item for each element of some array, and pushes at most one small element in each | In its item's own **slot** | `compact.gs` |
//! | Any other | Under the next **ticket**, with its item's number | `reorder.gs` |
//!
//! Slots need no atomic, but take memory for each item. Tickets take it only for each element.

use std::collections::{BTreeMap, BTreeSet};

use gpuvm_kernel::{Element, Op, Scalar, Type};
use rustc_hash::FxHashMap;

use super::Expander;
use super::template::Template;
use crate::Program;
use crate::program::builder::Builder;
use crate::program::format::escape;
use crate::program::{Array, ArrayId, CounterRange, Function, Instr, Operand, Reg, Role, TextId};

/// As in `compact.gs`.
const BLOCK_BITS: i32 = 10;
/// The most that an item's slot may take.
const SLOT_BYTES: usize = 16;

/// A list is known by the array that holds its length.
pub struct Lists {
    /// The arrays of each list's elements.
    arrays: BTreeMap<ArrayId, Vec<ArrayId>>,
    tickets: BTreeMap<ArrayId, Tickets>,
    /// For each finished function, the lists that it pushes to for the stage that calls it.
    pushed_by: Vec<BTreeSet<ArrayId>>,
}

#[derive(Clone)]
struct Tickets {
    /// How many have been taken.
    taken: ArrayId,
    /// By ticket, as in `reorder.gs`.
    items: ArrayId,
    ranks: ArrayId,
    totals: ArrayId,
    elements: Vec<ArrayId>,
    /// Private: the item's number, its first ticket, and how many it has taken.
    item: ArrayId,
    first: ArrayId,
    count: ArrayId,
    is_full: TextId,
}

struct Slots {
    is_filled: ArrayId,
    elements: Vec<ArrayId>,
    /// The item's block, and its slot there.
    own: [Operand; 2],
}

impl Lists {
    pub fn of(program: &Program) -> Self {
        Self { arrays: program.lists(), tickets: BTreeMap::new(), pushed_by: Vec::new() }
    }

    fn pushed_by(&self, instr: &Instr) -> impl Iterator<Item = ArrayId> {
        let through_call =
            instr.function().into_iter().flat_map(|id| &self.pushed_by[id.0 as usize]);
        through_call.copied().chain(instr.array().filter(|_| instr.op == Op::Push))
    }

    /// Whether an item of `stage` reaches one `push` to `list` at most, which is in the stage itself.
    fn is_pushed_once(&self, list: ArrayId, stage: &[Instr]) -> bool {
        let (mut are_loops, mut is_pushed) = (Vec::new(), false);
        stage.iter().all(|instr| {
            are_loops.pop_if(|_| instr.op == Op::End);
            are_loops.extend(instr.opens_block().then_some(matches!(instr.op, Op::For | Op::Loop)));
            !self.pushed_by(instr).any(|it| it == list)
                || instr.op == Op::Push
                    && !are_loops.contains(&true)
                    && !std::mem::replace(&mut is_pushed, true)
        })
    }
}

impl Expander<'_> {
    /// `function` must be the next to be added, after any that this adds.
    pub(super) fn lower_pushes(&mut self, function: &mut Function) {
        let mut for_caller = BTreeSet::new();
        if function.code.iter().any(|instr| self.lists.pushed_by(instr).next().is_some()) {
            let sizes = Sizes::of(function);
            Builder::rewrite_stages(function, |code, stage| self.lower_stage(code, stage, &sizes));
            // No stage can call a function that has one of its own.
            if function.code.iter().all(|instr| instr.op != Op::Parallel) {
                for_caller.extend(function.code.iter().flat_map(|it| self.lists.pushed_by(it)));
            }
            Builder::rewrite(function, |code, instr| match instr.op {
                Op::Push => self.push_by_ticket(code, &instr),
                _ => code.keep(instr),
            });
        }
        self.lists.pushed_by.push(for_caller);
    }

    /// Lowers the pushes that go to slots, and surrounds the stage with the code for each of its lists.
    fn lower_stage(&mut self, code: &mut Builder, stage: Vec<Instr>, sizes: &Sizes) {
        let mut lines = BTreeMap::new();
        for instr in stage.iter().rev() {
            lines.extend(self.lists.pushed_by(instr).map(|list| (list, instr.line)));
        }
        let head = &stage[0];
        if lines.is_empty() {
            return stage.into_iter().for_each(|instr| code.keep(instr));
        }
        code.line = head.line;
        let spanned = sizes.array_spanned_by(head, &self.program.arrays);
        // Most stages have one `i32` counter, and are spared 64-bit arithmetic.
        let ty = if spanned.is_some() && head.results.len() == 1 { Type::I32 } else { Type::I64 };
        let ranges = CounterRange::all(&head.operands)
            .map(|range| extent(code, range, ty))
            .collect::<Vec<_>>();
        code.keep(head.clone());
        let item = item_number(code, &head.results, &ranges);

        let mut slots = BTreeMap::new();
        for &list in lines.keys() {
            match spanned
                .filter(|_| self.fits_a_slot(list) && self.lists.is_pushed_once(list, &stage))
            {
                Some(array) => {
                    _ = slots.insert(list, self.add_slots(code, list, (array, ranges.len()), item))
                }
                None => {
                    let Tickets { item: number, first, count, .. } = self.tickets(list);
                    [number, first, count]
                        .into_iter()
                        .for_each(|it| code.emit(Op::Clear, [], [it.into()]));
                    let item = code.convert(item, Type::I64);
                    code.emit(Op::Store, [], [number.into(), item]);
                }
            }
        }
        for instr in &stage[1..] {
            code.line = instr.line;
            match instr.array().filter(|_| instr.op == Op::Push).and_then(|list| slots.get(&list)) {
                Some(Slots { is_filled, elements, own }) => {
                    self.store_element(code, elements, own, &instr.operands[1..]);
                    code.emit(
                        Op::Store,
                        [],
                        [(*is_filled).into(), own[0], own[1], Operand::constant(true)],
                    );
                }
                None => code.keep(instr.clone()),
            }
        }
        for (list, line) in lines {
            code.line = line;
            self.append(code, list, slots.get(&list), &ranges);
        }
    }

    /// Calls the template that appends what a stage over these `ranges` has pushed.
    fn append(
        &mut self,
        code: &mut Builder,
        list: ArrayId,
        slots: Option<&Slots>,
        ranges: &[Extent],
    ) {
        let arrays = self.lists.arrays[&list].clone();
        let length = code.value(Op::Load, Type::I32, [list.into()]);
        let mut arguments = vec![length, capacity(code, arrays[0])];
        let (template, elements) = if let Some(Slots { is_filled, elements, .. }) = slots {
            let arrays = [("list", list), ("is_filled", *is_filled)];
            (Template::new(include_str!("compact.gs"), &[], &arrays), elements.clone())
        } else {
            let Tickets { taken, items, ranks, totals, elements, .. } = self.tickets(list);
            arguments.push(code.value(Op::Load, Type::U32, [taken.into()]));
            code.emit(Op::Store, [], [taken.into(), Operand::constant(0u32)]);
            let count = ranges.iter().fold(Operand::constant(1i64), |outer, range| {
                let count = code.convert(range.count, Type::I64);
                code.value(Op::Mul, Type::I64, [outer, count])
            });
            arguments.push(code.value(Op::Sub, Type::I64, [count, Operand::constant(1i64)]));
            let arrays = [("list", list), ("items", items), ("ranks", ranks), ("totals", totals)];
            (Template::new(include_str!("reorder.gs"), &[], &arrays), elements)
        };
        let parts: Vec<_> = arrays
            .iter()
            .map(|&id| (self.program[id].element, self.program[id].indices_below(1)))
            .collect();
        let callee = self.copy(&template, code.line, &|code, arguments, _| {
            let (position, source) = arguments.split_at(1);
            for ((&to, &from), (element, parts)) in arrays.iter().zip(&elements).zip(&parts) {
                for part in parts {
                    let value = code.value(
                        Op::Load,
                        element.value_type(),
                        [&[from.into()], source, part].concat(),
                    );
                    code.emit(Op::Store, [], [&[to.into()], position, part, &[value]].concat());
                }
            }
        });
        let length = code.value(Op::Call, Type::I32, [callee.into()].into_iter().chain(arguments));
        code.emit(Op::Store, [], [list.into(), length]);
    }

    fn fits_a_slot(&self, list: ArrayId) -> bool {
        let bytes = |id: &ArrayId| {
            self.program[*id].element.size() * self.program[*id].indices_below(1).len()
        };
        self.lists.arrays[&list].iter().map(bytes).sum::<usize>() <= SLOT_BYTES
    }

    /// Slots for a stage that has an item for each position along the first `axes` of `array`.
    fn add_slots(
        &mut self,
        code: &mut Builder,
        list: ArrayId,
        (array, axes): (ArrayId, usize),
        item: Operand,
    ) -> Slots {
        let mut prologue = self.in_prologue();
        let items = prologue.positions(array, axes);
        let [full_blocks, _] = split(&mut prologue, items);
        let blocks = prologue.value(Op::Add, Type::I32, [full_blocks, Operand::constant(1)]);
        let sizes = [blocks, Operand::constant(1 << BLOCK_BITS)];
        let is_filled =
            self.add_scratch(format!("{}.is_filled", self.name_of(list)), Element::Bool, &sizes);
        Slots { is_filled, elements: self.add_elements(list, &sizes), own: split(code, item) }
    }

    /// A list's tickets, which all the stages that need them share.
    fn tickets(&mut self, list: ArrayId) -> Tickets {
        if let Some(known) = self.lists.tickets.get(&list) {
            return known.clone();
        }
        let (name, first) = (self.name_of(list).to_owned(), self.lists.arrays[&list][0]);
        let sizes = [capacity(&mut self.in_prologue(), first)];
        let mut shared =
            |part, element, sizes| self.add_scratch(format!("{name}.{part}"), element, sizes);
        let (taken, items) =
            (shared("taken", Element::U32, &[]), shared("items", Element::I64, &sizes));
        let [ranks, totals] = ["ranks", "totals"].map(|part| shared(part, Element::I32, &sizes));
        let [item, first, count] =
            [("item", Element::I64), ("first", Element::I32), ("count", Element::I32)].map(
                |(part, element)| {
                    let name = format!("{name}.{part}");
                    self.add_array(Array {
                        name,
                        role: Role::Private,
                        element,
                        sizes: Vec::new(),
                        values: None,
                    })
                },
            );
        let is_full = self.add_text(format!("`{}` is full: it has room for {{}}", escape(&name)));
        let elements = self.add_elements(list, &sizes);
        let tickets =
            Tickets { taken, items, ranks, totals, elements, item, first, count, is_full };
        self.lists.tickets.entry(list).or_insert(tickets).clone()
    }

    /// Arrays like a list's own, with these `leading` sizes in place of its capacity.
    fn add_elements(&mut self, list: ArrayId, leading: &[Operand]) -> Vec<ArrayId> {
        let arrays = self.lists.arrays[&list].clone();
        let add = |id: ArrayId| {
            let Array { name, element, sizes, .. } = self.program[id].clone();
            let own =
                sizes[1..].iter().filter_map(|size| Some(Operand::constant(size.fixed()? as i32)));
            self.add_scratch(
                format!("{name}.pushed"),
                element,
                &Vec::from_iter(leading.iter().copied().chain(own)),
            )
        };
        arrays.into_iter().map(add).collect()
    }

    fn push_by_ticket(&mut self, code: &mut Builder, push: &Instr) {
        let list = push.array().expect("the verifier checks operands");
        let Tickets { taken, items, ranks, totals, elements, item, first, count, is_full } =
            self.tickets(list);
        let (capacity, one) = (capacity(code, items), Operand::constant(1));
        // The list is checked after the stage, but an item that pushes for ever must stop too.
        let rank = code.value(Op::Load, Type::I32, [count.into()]);
        let has_room = code.value(Op::Lt, Type::Bool, [rank, capacity]);
        code.emit(Op::Assert, [], [has_room, is_full.into(), capacity]);
        let total = code.value(Op::Add, Type::I32, [rank, one]);
        code.emit(Op::Store, [], [count.into(), total]);

        let limit = code.value(Op::ToU32, Type::U32, [capacity]);
        let ticket = code.value(
            Op::Fetch,
            Type::U32,
            [Operand::Combiner(Op::Add), taken.into(), Operand::constant(1u32)],
        );
        let has_room = code.value(Op::Lt, Type::Bool, [ticket, limit]);
        code.emit(Op::If, [], [has_room]);
        let ticket = code.convert(ticket, Type::I32);
        let is_first = code.value(Op::Eq, Type::Bool, [total, one]);
        let [earlier, item] = [(first, Type::I32), (item, Type::I64)]
            .map(|(array, ty)| code.value(Op::Load, ty, [array.into()]));
        let first_ticket = code.value(Op::Select, Type::I32, [is_first, ticket, earlier]);
        code.emit(Op::Store, [], [first.into(), first_ticket]);
        for (array, at, value) in
            [(items, ticket, item), (ranks, ticket, rank), (totals, first_ticket, total)]
        {
            code.emit(Op::Store, [], [array.into(), at, value]);
        }
        self.store_element(code, &elements, &[ticket], &push.operands[1..]);
        code.emit(Op::Else, [], []);
        // The count must not wrap, however many items push.
        let too_many = code.value(Op::Add, Type::U32, [limit, Operand::constant(1u32)]);
        code.emit(Op::Atomic, [], [Operand::Combiner(Op::Min), taken.into(), too_many]);
        code.emit(Op::End, [], []);
    }

    /// Stores `values` in `arrays`, at the indices `at`.
    fn store_element(
        &self,
        code: &mut Builder,
        arrays: &[ArrayId],
        at: &[Operand],
        values: &[Operand],
    ) {
        let cells = arrays.iter().flat_map(|&id| {
            self.program[id].indices_below(at.len()).into_iter().map(move |part| (id, part))
        });
        for ((array, part), &value) in cells.zip(values) {
            code.emit(Op::Store, [], [&[array.into()], at, &part, &[value]].concat());
        }
    }
}

/// The first value of a stage's counter, and how many it takes.
struct Extent {
    start: Operand,
    count: Operand,
}

fn extent(code: &mut Builder, range: CounterRange, ty: Type) -> Extent {
    let [start, end] = range.bounds().map(|it| code.convert(it, ty));
    let more = Scalar::from_integer(ty, range.is_inclusive.into());
    let count = code.value(Op::Sub, ty, [end, start]);
    Extent { start, count: code.value(Op::Add, ty, [count, more.into()]) }
}

/// An item's position in the row-major order of its stage.
fn item_number(code: &mut Builder, counters: &[Reg], ranges: &[Extent]) -> Operand {
    let ty = ranges[0].count.ty().expect("it is a value");
    counters.iter().zip(ranges).fold(Scalar::zero(ty).into(), |outer, (&counter, range)| {
        let counter = code.convert(counter.into(), ty);
        let offset = code.value(Op::Sub, ty, [counter, range.start]);
        code.value(Op::Fma, ty, [outer, range.count, offset])
    })
}

/// An item's block, and its slot there.
fn split(code: &mut Builder, item: Operand) -> [Operand; 2] {
    let ty = item.ty().expect("it is a value");
    [(Op::Shr, BLOCK_BITS), (Op::And, (1 << BLOCK_BITS) - 1)].map(|(op, constant)| {
        let part = code.value(op, ty, [item, Scalar::from_integer(ty, constant.into()).into()]);
        code.convert(part, Type::I32)
    })
}

fn capacity(code: &mut Builder, array: ArrayId) -> Operand {
    code.value(Op::Dim, Type::I32, [array.into(), Operand::constant(0)])
}

/// The registers of a function that hold an array's size along an axis, and nothing else ever.
struct Sizes(Vec<(Operand, ArrayId, usize)>);

impl Sizes {
    fn of(function: &Function) -> Self {
        let (mut sizes, mut writes) = (Vec::new(), FxHashMap::<Reg, u32>::default());
        function.params.iter().for_each(|&param| _ = writes.insert(param, 1));
        for instr in &function.code {
            instr.results.iter().for_each(|&result| *writes.entry(result).or_default() += 1);
            match (instr.op, &instr.operands[..]) {
                (Op::Dim, &[Operand::Array(array), Operand::Const(axis)]) => {
                    sizes.push((instr.results[0].into(), array, axis.bits as usize));
                }
                (Op::Shape, &[Operand::Array(array), ref given @ ..]) => {
                    sizes.extend(given.iter().enumerate().map(|(axis, &size)| (size, array, axis)));
                }
                _ => {}
            }
        }
        sizes.retain(|(size, ..)| size.reg().is_some_and(|it| writes[&it] == 1));
        Self(sizes)
    }

    /// An array whose first axes are the ranges of the stage that `head` opens.
    fn array_spanned_by(&self, head: &Instr, arrays: &[Array]) -> Option<ArrayId> {
        let spans = |&id: &ArrayId| {
            CounterRange::all(&head.operands).enumerate().all(|(axis, range)| {
                let Some(size) = arrays[id.0 as usize].sizes.get(axis) else { return false };
                let is_size = size.fixed().map(|it| Operand::constant(it as i32))
                    == Some(range.end)
                    || self.0.contains(&(range.end, id, axis));
                let start = range.start.scalar().and_then(|it| it.as_integer());
                is_size && start >= Some(0) && !range.is_inclusive
            })
        };
        (0..arrays.len() as u32).map(ArrayId).find(spans)
    }
}
