//! Turns a stage's steps into actions.

use std::ops::Range;

use gpuvm_asm::plan::{
    self, ElementRef, Invoke, Liveness, Part, Plan, Slots, Stage, Step, Value, Var,
};
use gpuvm_asm::program::{ArrayId, ExternId};
use gpuvm_kernel::{Op, Scalar, Type};
use rustc_hash::FxHashMap;

use super::access::{self, Columns};
use super::action::{Action, Combine, CpuStage, Program, Total};
use super::column::{CHUNK, Column};
use super::compute;
use super::masks::Masks;
use crate::sys::parallel;

/// The bytes of columns to aim for, so that a tile stays in the first-level cache.
const TILE_BYTES: u32 = 32 << 10;
/// Slots before the variables': two masks, and a wide one for results on their way somewhere.
const OWN_SLOTS: u32 = 4;
/// The bodies that are compiled in one parallel pass, which takes memory for each while it lasts.
const BODIES_A_BATCH: usize = 1 << 14;

impl CpuStage {
    pub fn new(plan: &Plan, stage: &Stage) -> Self {
        let mut compiler = Compiler::new(plan, stage, plan.part(&stage.code), Room::default());
        // A loop runs until its slowest item is done, so there a smaller tile wastes less.
        let most_bits = if plan.traits(&stage.code).has_loops { 8 } else { 10 };
        let item_bytes = 4 * (compiler.slots.count + OWN_SLOTS) + 8 * compiler.end_private;
        let tile_bits = (TILE_BYTES / item_bytes).max(1).ilog2().clamp(7, most_bits);
        // The spare line keeps columns from competing for the same cache sets.
        let slot_lines = (1 << tile_bits) / CHUNK + 1;
        compiler.room =
            Room { slot_lines, first_line: OWN_SLOTS as usize * slot_lines, first_private: 0 };

        let (routines, entry) = (compiler.routines(), stage.code.routines.len() - 1);
        let counters =
            stage.code.entry().params.iter().map(|&var| compiler.variable(entry, var)).collect();
        let totals = stage.reductions.iter().zip(&stage.code.entry().results);
        let totals = totals.map(|(reduction, &total)| compiler.total(reduction, total)).collect();

        // Only one body runs at a time, so all share the room after the stage's own.
        let room = Room {
            slot_lines,
            first_line: compiler.end_line(),
            first_private: compiler.end_private,
        };
        let (mut lines, mut private_elements) = (room.first_line, room.first_private);
        let table = |site: &Site| {
            let table = plan.body_table(site.table);
            let body = |index| {
                table.with_body(index, |part| Compiler::new(plan, stage, part, room).body(site))
            };
            let mut programs = Vec::with_capacity(table.len());
            for first in (0..table.len()).step_by(BODIES_A_BATCH) {
                let batch = first..table.len().min(first + BODIES_A_BATCH);
                for (program, end_line, end_private) in parallel::compile(batch, body) {
                    (lines, private_elements) =
                        (lines.max(end_line), private_elements.max(end_private));
                    programs.push(program);
                }
            }
            programs
        };
        let tables = compiler.sites.iter().map(table).collect();
        let (masks, script) = (compiler.masks(), compiler.program(routines));
        let blend = |ty| (compiler.spare(ty), compute::apply_for(Op::Select, ty));
        let blends = [Type::U32, Type::U64].map(blend);
        Self { tile_bits, lines, masks, blends, counters, script, tables, totals, private_elements }
    }
}

/// Where some code's columns and private arrays begin.
#[derive(Clone, Copy, Default)]
struct Room {
    slot_lines: usize,
    first_line: usize,
    first_private: u32,
}

/// A place that invokes an extern. Its bodies use these columns for their params and results.
struct Site {
    table: ExternId,
    arguments: Vec<Column>,
    results: Vec<Column>,
}

struct Compiler<'a> {
    plan: &'a Plan,
    stage: &'a Stage,
    part: Part<'a>,
    room: Room,
    liveness: Vec<Liveness>,
    slots: Slots,
    private: FxHashMap<ArrayId, Range<u32>>,
    end_private: u32,
    shared: FxHashMap<Value, Column>,
    /// For a body, the columns of its params.
    params: FxHashMap<Var, Column>,
    sites: Vec<Site>,
}

impl<'a> Compiler<'a> {
    fn new(plan: &'a Plan, stage: &'a Stage, part: Part<'a>, room: Room) -> Self {
        let liveness: Vec<_> = part.code.routines.iter().map(Liveness::of).collect();
        let slots = Slots::allocate(part.code, &liveness);
        let (private, elements) = part.module.private_layout(part.code);
        let (shared, params, sites) = Default::default();
        let end_private = room.first_private + elements;
        Self {
            plan,
            stage,
            part,
            room,
            liveness,
            slots,
            private,
            end_private,
            shared,
            params,
            sites,
        }
    }

    /// A body, with the ends of its columns and of its private arrays.
    fn body(mut self, site: &Site) -> (Program, usize, u32) {
        let entry = self.part.code.entry();
        self.params = entry.params.iter().copied().zip(site.arguments.iter().copied()).collect();
        let (mut routines, last) = (self.routines(), self.part.code.routines.len() - 1);
        routines[last].reserve_exact(site.results.len());
        for (&value, &result) in entry.results.iter().zip(&site.results) {
            routines[last].push(self.compute(Op::Mov, (last, &[value]), result, false));
        }
        (self.program(routines), self.end_line(), self.end_private)
    }

    fn program(&self, routines: Vec<Vec<Action>>) -> Program {
        let (mut constants, mut uniforms) = (Vec::with_capacity(self.shared.len()), Vec::new());
        for (&value, &column) in &self.shared {
            match value {
                Value::Const(constant) => constants.push((constant.bits, column)),
                Value::Uniform(index, _) => {
                    uniforms.push((self.part.code.uniforms[index as usize], column))
                }
                Value::Var(_) => unreachable!("variables are not shared"),
            }
        }
        let routines = routines.into_iter().map(Vec::into_boxed_slice).collect();
        Program { routines, constants: constants.into(), uniforms: uniforms.into() }
    }

    fn routines(&mut self) -> Vec<Vec<Action>> {
        let liveness = std::mem::take(&mut self.liveness);
        (0..).zip(&liveness).map(|(routine, liveness)| self.routine(routine, liveness)).collect()
    }

    fn routine(&mut self, routine: usize, liveness: &Liveness) -> Vec<Action> {
        let steps = &self.part.code.routines[routine].steps;
        // A body adds a move of its result.
        let mut actions = Vec::with_capacity(steps.len() + 1);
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
                    let to = self.variable(routine, *result);
                    actions.push(self.compute(*op, (routine, operands), to, is_masked(*result)));
                }
                Step::Call(call) => {
                    let callee = &self.part.code.routines[call.routine];
                    for (&argument, &param) in call.arguments.iter().zip(&callee.params) {
                        let to = self.variable(call.routine, param);
                        actions.push(self.compute(Op::Mov, (routine, &[argument]), to, false));
                    }
                    actions.push(Action::Call(call.routine));
                    for (&value, &result) in callee.results.iter().zip(&call.results) {
                        let (from, to) =
                            ((call.routine, &[value][..]), self.variable(routine, result));
                        actions.push(self.compute(Op::Mov, from, to, is_masked(result)));
                    }
                }
                Step::Invoke(invoke) => actions.push(self.invoke(routine, invoke)),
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

    fn invoke(&mut self, routine: usize, invoke: &Invoke) -> Action {
        let arguments = invoke.arguments.iter().map(|&value| self.column(routine, value)).collect();
        let results = invoke.results.iter().map(|&var| self.variable(routine, var)).collect();
        self.sites.push(Site { table: invoke.table, arguments, results });
        Action::Invoke { table: self.sites.len() - 1, index: self.column(routine, invoke.index) }
    }

    /// The operands come with their routine.
    fn compute(
        &mut self,
        op: Op,
        from: (usize, &[Value]),
        result: Column,
        is_masked: bool,
    ) -> Action {
        let mut operands = [Column::default(); 3];
        for (column, &value) in operands.iter_mut().zip(from.1) {
            *column = self.column(from.0, value);
        }
        let apply = compute::apply_for(op, from.1[from.1.len() - 1].ty());
        Action::Compute { apply, operands, result, is_masked }
    }

    fn statement(&mut self, routine: usize, step: &Step, idle: usize) -> Action {
        let first_site = self.part.first_site;
        let mut column = |value: Value| self.column(routine, value);
        match *step {
            Step::Read { result, place } => self.transfer(routine, place, result.into(), true),
            Step::Write { place, value } => self.transfer(routine, place, value, false),
            Step::Update { with, result, place, value } => Action::Update {
                combine: combine_for(with, result.ty),
                result: column(result.into()),
                columns: self.columns(routine, place, value),
                array: place.array,
                element: self.part.module.array(place.array).element,
            },
            Step::Clear(array) => {
                let (elements, first) = (&self.private[&array], self.room.first_private);
                Action::Clear(first + elements.start..first + elements.end)
            }
            Step::Leader { result, value } => {
                Action::Leader { value: column(value), result: column(result.into()) }
            }
            Step::Check { index, size, site } => {
                let (index, size) = (column(index), column(size));
                Action::Check { index, size, reported: index, site: first_site + site }
            }
            Step::Assert { condition, value, site } => {
                let (index, size) = (column(Scalar::new(0).into()), column(condition));
                Action::Check { index, size, reported: column(value), site: first_site + site }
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

    fn transfer(
        &mut self,
        routine: usize,
        place: ElementRef,
        value: Value,
        is_read: bool,
    ) -> Action {
        let (array, columns) = (place.array, self.columns(routine, place, value));
        if let Some(elements) = self.private.get(&array) {
            let first = (self.room.first_private + elements.start).wrapping_add(place.offset);
            return match is_read {
                true => Action::ReadPrivate { columns, first },
                false => Action::WritePrivate { columns, first },
            };
        }
        let element = self.part.module.array(array).element;
        let transfer = match is_read {
            true => access::read_for(
                element,
                columns.position,
                self.plan.writes(&self.stage.code, array),
            ),
            false => access::write_for(element, columns.position),
        };
        let (offset, element_bytes) = (place.offset, element.size() as u8);
        Action::Transfer { transfer, columns, array, offset, element_bytes, is_read }
    }

    fn total(&mut self, reduction: &plan::Reduction, total: Value) -> Total {
        let (entry, ty) = (self.part.code.routines.len() - 1, total.ty());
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

    fn columns(&mut self, routine: usize, place: ElementRef, value: Value) -> Columns {
        let [position, value] = [place.position, value].map(|value| self.column(routine, value));
        Columns { active: self.masks().active, position, value }
    }

    fn column(&mut self, routine: usize, value: Value) -> Column {
        if let Value::Var(var) = value {
            return self.variable(routine, var);
        }
        let next = Column::shared(self.end_line(), value.ty());
        *self.shared.entry(value).or_insert(next)
    }

    /// The slots come first, and then the shared values.
    fn end_line(&self) -> usize {
        self.room.first_line
            + self.slots.count as usize * self.room.slot_lines
            + self.shared.len() * Column::SHARED_LINES
    }

    fn variable(&self, routine: usize, var: Var) -> Column {
        let given = self.params.get(&var).filter(|_| routine + 1 == self.part.code.routines.len());
        let slot = self.slots.of(routine, var).expect("every variable has a size") as usize;
        given
            .copied()
            .unwrap_or(Column::varying(self.room.first_line + slot * self.room.slot_lines, var.ty))
    }

    fn masks(&self) -> Masks {
        Masks { active: self.own_slot(0, Type::Bool), waiting: self.own_slot(1, Type::U32) }
    }

    fn spare(&self, ty: Type) -> Column {
        self.own_slot(2, ty)
    }

    fn own_slot(&self, slot: u32, ty: Type) -> Column {
        Column::varying(slot as usize * self.room.slot_lines, ty)
    }
}

fn combine_for(with: Op, ty: Type) -> Combine {
    with.function(ty).expect("the verifier checks combiners")
}
