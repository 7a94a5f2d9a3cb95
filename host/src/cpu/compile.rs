//! Turns a stage's steps into actions, which name columns and the loops to run over them.

use std::ops::Range;

use gpuvm_asm::plan::{self, Liveness, Place, Plan, Slots, Stage, Step, Value, Var};
use gpuvm_asm::program::ArrayId;
use gpuvm_kernel::{Element, Op, Scalar, Type};
use rustc_hash::FxHashMap;

use super::access::{self, Columns, Transfer};
use super::column::{CHUNK, Column};
use super::compute::{self, Apply, Halve};
use super::masks::Masks;

/// The bytes of columns to aim for, so that a tile stays in the first-level cache.
const TILE_BYTES: u32 = 32 << 10;
/// Slots before the variables': two masks, and a wide one for results on their way somewhere.
const OWN_SLOTS: u32 = 4;

pub struct Code {
    pub(super) tile_bits: u32,
    /// The lines of memory that the columns take.
    pub(super) lines: usize,
    pub(super) masks: Masks,
    /// The constants and uniforms, and where each must be put.
    pub(super) shared: Vec<(Value, Column)>,
    pub(super) counters: Vec<Column>,
    /// The actions of each routine.
    pub(super) routines: Vec<Vec<Action>>,
    pub(super) totals: Vec<Total>,
    pub(super) private_elements: u32,
}

pub(super) enum Action {
    /// With a `blend`, and some items waiting, it goes by way of that column and `select`.
    Compute {
        apply: Apply,
        operands: [Column; 3],
        result: Column,
        blend: Option<(Column, Apply)>,
    },
    Transfer {
        transfer: Transfer,
        columns: Columns,
        array: ArrayId,
        byte_offset: u64,
    },
    Update {
        combine: Combine,
        columns: Columns,
        result: Column,
        array: ArrayId,
        element: Element,
    },
    ReadPrivate {
        columns: Columns,
        first: u32,
    },
    WritePrivate {
        columns: Columns,
        first: u32,
    },
    Clear(Range<u32>),
    /// An assertion is a check that `0 < condition`, which reports another value.
    Check {
        index: Column,
        size: Column,
        reported: Column,
        site: u32,
    },
    /// `idle`, here and below, is where to go on if no item is active.
    Branch {
        condition: Column,
        when: bool,
        label: u32,
        idle: usize,
    },
    Label {
        label: u32,
        idle: usize,
    },
    Repeat(usize),
    Call(usize),
}

pub(super) type Combine = fn(u64, u64, u64) -> u64;

pub(super) struct Total {
    /// Puts each item's total, or the identity for one outside the stage, into `column`.
    pub select: Apply,
    pub operands: [Column; 3],
    pub column: Column,
    pub halve: Halve,
    pub combine: Combine,
}

impl Code {
    pub fn new(plan: &Plan, stage: &Stage) -> Self {
        let code = &stage.code;
        let liveness: Vec<_> = code.routines.iter().map(Liveness::of).collect();
        let slots = Slots::allocate(code, &liveness, 0, |_, var| 1 + u32::from(var.ty.is_wide()));
        let (private, private_elements) = plan.private_layout(code);
        // A loop runs until its slowest item is done, so there a smaller tile wastes less.
        let most_bits = if code.has_loops() { 8 } else { 10 };
        let item_bytes = 4 * (slots.count + OWN_SLOTS) + 8 * private_elements;
        let tile_bits = (TILE_BYTES / item_bytes).max(1).ilog2().clamp(7, most_bits);
        // The spare line keeps columns from competing for the same cache sets.
        let slot_lines = (1 << tile_bits) / CHUNK + 1;

        let lines = (slots.count + OWN_SLOTS) as usize * slot_lines;
        let shared = FxHashMap::default();
        let mut compiler = Compiler { plan, code, slots, private, slot_lines, lines, shared };
        let routines = (0..).zip(&liveness).map(|(at, live)| compiler.routine(at, live)).collect();
        let entry = code.routines.len() - 1;
        let counters =
            code.entry().params.iter().map(|&var| compiler.variable(entry, var)).collect();
        let totals = stage.reductions.iter().zip(&code.entry().results);
        let totals = totals.map(|(reduction, &total)| compiler.total(reduction, total)).collect();
        let (lines, masks) = (compiler.lines, compiler.masks());
        let shared = compiler.shared.into_iter().collect();
        Self { tile_bits, lines, masks, shared, counters, routines, totals, private_elements }
    }
}

struct Compiler<'a> {
    plan: &'a Plan,
    code: &'a plan::Code,
    slots: Slots,
    private: FxHashMap<ArrayId, Range<u32>>,
    slot_lines: usize,
    lines: usize,
    shared: FxHashMap<Value, Column>,
}

impl Compiler<'_> {
    fn routine(&mut self, routine: usize, liveness: &Liveness) -> Vec<Action> {
        let steps = &self.code.routines[routine].steps;
        let mut actions = Vec::with_capacity(steps.len());
        let mut heads = FxHashMap::default();
        // Jumps name steps at first; this turns those into actions.
        let mut action_of = Vec::with_capacity(steps.len() + 1);
        for (at, step) in steps.iter().enumerate() {
            action_of.push(actions.len());
            let is_masked = |var: Var| liveness.needs_mask(at, var);
            match step {
                Step::Head(label, _) => drop(heads.insert(label, actions.len())),
                Step::Repeat(label) => actions.push(Action::Repeat(heads[label])),
                Step::Compute { op, result, operands } => {
                    actions.push(self.compute(
                        *op,
                        (routine, operands),
                        (routine, *result),
                        is_masked(*result),
                    ));
                }
                Step::Call(call) => {
                    let callee = &self.code.routines[call.routine];
                    for (&argument, &param) in call.arguments.iter().zip(&callee.params) {
                        actions.push(self.compute(
                            Op::Mov,
                            (routine, &[argument]),
                            (call.routine, param),
                            false,
                        ));
                    }
                    actions.push(Action::Call(call.routine));
                    for (&value, &result) in callee.results.iter().zip(&call.results) {
                        let (from, to) = ((call.routine, &[value][..]), (routine, result));
                        actions.push(self.compute(Op::Mov, from, to, is_masked(result)));
                    }
                }
                _ => actions.push(self.statement(routine, step, liveness.when_idle(at))),
            }
        }
        action_of.push(actions.len());
        for action in &mut actions {
            if let Action::Branch { idle, .. } | Action::Label { idle, .. } = action {
                *idle = action_of[*idle];
            }
        }
        actions
    }

    /// The operands and the result each come with their routine.
    fn compute(
        &mut self,
        op: Op,
        from: (usize, &[Value]),
        to: (usize, Var),
        is_masked: bool,
    ) -> Action {
        let mut operands = [Column::default(); 3];
        for (column, &value) in operands.iter_mut().zip(from.1) {
            *column = self.column(from.0, value);
        }
        let apply = compute::apply_for(op, from.1[from.1.len() - 1].ty());
        let ty = to.1.ty;
        let blend = is_masked.then(|| (self.spare(ty), compute::apply_for(Op::Select, ty)));
        Action::Compute { apply, operands, result: self.variable(to.0, to.1), blend }
    }

    fn statement(&mut self, routine: usize, step: &Step, idle: usize) -> Action {
        let mut column = |value: Value| self.column(routine, value);
        match *step {
            Step::Read { result, place } => self.transfer(routine, place, result.into(), true),
            Step::Write { place, value } => self.transfer(routine, place, value, false),
            Step::Update { with, result, place, value } => Action::Update {
                combine: combine_for(with, result.ty),
                result: column(result.into()),
                columns: self.columns(routine, place, value),
                array: place.array,
                element: self.plan.array(place.array).element,
            },
            Step::Clear(array) => Action::Clear(self.private[&array].clone()),
            Step::Check { index, size, site } => {
                let (index, size) = (column(index), column(size));
                Action::Check { index, size, reported: index, site }
            }
            Step::Assert { condition, value, site } => {
                let (index, size) = (column(Scalar::new(0).into()), column(condition));
                Action::Check { index, size, reported: column(value), site }
            }
            Step::Branch { condition, when, to } => {
                Action::Branch { condition: column(condition), when, label: to.0, idle }
            }
            Step::Jump(to) => {
                Action::Branch { condition: self.masks().active, when: true, label: to.0, idle }
            }
            Step::Label(label) => Action::Label { label: label.0, idle },
            _ => unreachable!("{step:?} is no statement of a stage"),
        }
    }

    fn transfer(&mut self, routine: usize, place: Place, value: Value, is_read: bool) -> Action {
        let (array, columns) = (place.array, self.columns(routine, place, value));
        if let Some(elements) = self.private.get(&array) {
            let first = elements.start + place.offset;
            return match is_read {
                true => Action::ReadPrivate { columns, first },
                false => Action::WritePrivate { columns, first },
            };
        }
        let element = self.plan.array(array).element;
        let transfer = match is_read {
            true => access::read_for(element, columns.position, self.code.writes(array)),
            false => access::write_for(element, columns.position),
        };
        let byte_offset = u64::from(place.offset) * element.size() as u64;
        Action::Transfer { transfer, columns, array, byte_offset }
    }

    fn total(&mut self, reduction: &plan::Reduction, total: Value) -> Total {
        let (entry, ty) = (self.code.routines.len() - 1, total.ty());
        let [total, identity] =
            [total, reduction.identity.into()].map(|value| self.column(entry, value));
        Total {
            select: compute::apply_for(Op::Select, ty),
            operands: [self.masks().active, total, identity],
            column: self.spare(ty),
            halve: compute::halve_for(reduction.with, ty),
            combine: combine_for(reduction.with, ty),
        }
    }

    fn columns(&mut self, routine: usize, place: Place, value: Value) -> Columns {
        let [position, value] = [place.position, value].map(|value| self.column(routine, value));
        Columns { active: self.masks().active, position, value }
    }

    fn column(&mut self, routine: usize, value: Value) -> Column {
        if let Value::Var(var) = value {
            return self.variable(routine, var);
        }
        *self.shared.entry(value).or_insert_with(|| {
            self.lines += Column::SHARED_LINES;
            Column::shared(self.lines - Column::SHARED_LINES, value.ty())
        })
    }

    fn variable(&self, routine: usize, var: Var) -> Column {
        self.slot(
            OWN_SLOTS + self.slots.of(routine, var).expect("every variable has a size"),
            var.ty,
        )
    }

    fn masks(&self) -> Masks {
        Masks { active: self.slot(0, Type::Bool), waiting: self.slot(1, Type::U32) }
    }

    fn spare(&self, ty: Type) -> Column {
        self.slot(2, ty)
    }

    fn slot(&self, slot: u32, ty: Type) -> Column {
        Column::varying(slot as usize * self.slot_lines, ty)
    }
}

fn combine_for(with: Op, ty: Type) -> Combine {
    with.function(ty).expect("the verifier checks combiners")
}
