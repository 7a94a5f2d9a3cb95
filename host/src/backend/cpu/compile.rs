//! Translates a stage's steps to vector operations, and assigns a column to each value.

use std::ops::Range;

use gpuvm_asm::plan::{
    self, ElementRef, Invoke, Liveness, Part, Plan, Slots, Stage, Step, Uniformity, Value, Var,
};
use gpuvm_asm::program::{ArrayId, ExternId};
use gpuvm_kernel::{Op, Scalar, Type};
use rustc_hash::FxHashMap;

use super::access::{self, Columns};
use super::column::{CHUNK, TileColumn};
use super::masks::Masks;
use super::vector_op::{Combine, CpuCode, CpuStage, TileCode, TileReduction, VectorOp};
use super::{compute, target_per_lane};
use crate::sys::parallel;

/// The bytes of columns to aim for, so that a tile stays in the first-level cache.
const TILE_BYTES: u32 = 32 << 10;
/// The same for a dispatch loop, whose tile may spread to the second-level cache.
const ROW_TILE_BYTES: u32 = 512 << 10;
/// The slots before the variables': two masks, and a 64-bit temporary.
const OWN_SLOTS: u32 = 4;
/// The bodies to compile in one parallel pass. This bounds the pass's temporary memory.
const BODIES_PER_BATCH: usize = 1 << 14;

impl CpuStage {
    pub fn new(plan: &Plan, stage: &Stage) -> Self {
        let by_row = stage.has_dispatch_loop.then(|| TileCode::new(plan, stage, true));
        let kept_axes = target_per_lane::kept_axes(plan, stage);
        Self { general: TileCode::new(plan, stage, false), by_row, kept_axes }
    }
}

impl TileCode {
    fn new(plan: &Plan, stage: &Stage, is_by_row: bool) -> Self {
        let (part, layout) = (plan.part(&stage.code), TileLayout::default());
        let mut compiler = OpBuilder::new(plan, stage, part, layout, is_by_row);
        let slot_bytes = 4 * (compiler.slots.count + OWN_SLOTS);
        let item_bytes = slot_bytes + 8 * compiler.end_private;
        let fitting = |tile_bytes: u32| (tile_bytes / item_bytes).max(1).ilog2();
        let tile_bits = match plan.traits(&stage.code).has_loops {
            // Dispatch costs the same for any tile, and each iteration touches few of the columns.
            true if is_by_row => fitting(ROW_TILE_BYTES).clamp(7, 11),
            // A loop runs until its slowest item is done, so there a smaller tile wastes less.
            true => fitting(TILE_BYTES).clamp(7, 8),
            false => fitting(TILE_BYTES).clamp(7, 10),
        };
        // The spare line keeps columns from competing for the same cache sets.
        let slot_lines = (1 << tile_bits) / CHUNK + 1;
        compiler.layout = TileLayout {
            slot_lines,
            first_line: OWN_SLOTS as usize * slot_lines,
            first_private: 0,
        };

        let (routines, entry) = (compiler.routines(), stage.code.routines.len() - 1);
        let counters =
            stage.code.entry().params.iter().map(|&var| compiler.variable(entry, var)).collect();
        let totals = stage.reductions.iter().zip(&stage.code.entry().results);
        let totals = totals.map(|(reduction, &total)| compiler.total(reduction, total)).collect();

        // Only one body runs at a time, so all share the columns after the stage's own.
        let layout = TileLayout {
            slot_lines,
            first_line: compiler.end_line(),
            first_private: compiler.end_private,
        };
        let (mut lines, mut private_elements) = (layout.first_line, layout.first_private);
        let table = |site: &InvokeColumns| {
            let table = plan.body_table(site.table);
            let body = |index| {
                table.with_body(index, |part| {
                    OpBuilder::new(plan, stage, part, layout, false).body(site)
                })
            };
            let mut programs = Vec::with_capacity(table.len());
            for first in (0..table.len()).step_by(BODIES_PER_BATCH) {
                let batch = first..table.len().min(first + BODIES_PER_BATCH);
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
struct TileLayout {
    slot_lines: usize,
    first_line: usize,
    first_private: u32,
}

/// A call site of an `extern fn`. Its bodies use these columns for their params and results.
struct InvokeColumns {
    table: ExternId,
    arguments: Vec<TileColumn>,
    results: Vec<TileColumn>,
}

struct OpBuilder<'a> {
    plan: &'a Plan,
    stage: &'a Stage,
    part: Part<'a>,
    layout: TileLayout,
    liveness: Vec<Liveness>,
    uniformity: Vec<Uniformity>,
    slots: Slots,
    private: FxHashMap<ArrayId, Range<u32>>,
    end_private: u32,
    /// The constants and uniforms; and the uniform variables, by their routines.
    shared: FxHashMap<Value, TileColumn>,
    scalars: FxHashMap<(usize, Var), TileColumn>,
    /// For a body, the columns of its params.
    params: FxHashMap<Var, TileColumn>,
    sites: Vec<InvokeColumns>,
}

impl<'a> OpBuilder<'a> {
    fn new(
        plan: &'a Plan,
        stage: &'a Stage,
        part: Part<'a>,
        layout: TileLayout,
        is_by_row: bool,
    ) -> Self {
        let routines = &part.code.routines;
        let mut liveness: Vec<_> = routines.iter().map(Liveness::of).collect();
        let is_steady = |place: ElementRef| {
            !part.module.is_private(place.array) && !plan.writes(&stage.code, place.array)
        };
        let analyse = |(at, liveness)| match is_by_row && at + 1 == routines.len() {
            true => Uniformity::in_row(&routines[at], liveness, is_steady),
            false => Uniformity::of(&routines[at], liveness, is_steady),
        };
        let uniformity: Vec<_> = liveness.iter_mut().enumerate().map(analyse).collect();
        let varies = |routine: usize, var: Var| !uniformity[routine].is_uniform(var.into());
        let slots = Slots::allocate_for(part.code, &liveness, varies);
        let (private, elements) = part.module.private_layout(part.code);
        let (shared, scalars, params, sites) = Default::default();
        let end_private = layout.first_private + elements;
        Self {
            plan,
            stage,
            part,
            layout,
            liveness,
            uniformity,
            slots,
            private,
            end_private,
            shared,
            scalars,
            params,
            sites,
        }
    }

    /// Compiles a body. Also returns where its columns and its private arrays end.
    fn body(mut self, site: &InvokeColumns) -> (CpuCode, usize, u32) {
        let entry = self.part.code.entry();
        self.params = entry.params.iter().copied().zip(site.arguments.iter().copied()).collect();
        let (mut routines, last) = (self.routines(), self.part.code.routines.len() - 1);
        routines[last].reserve_exact(site.results.len());
        for (&value, &result) in entry.results.iter().zip(&site.results) {
            routines[last].push(self.compute(Op::Mov, (last, &[value]), result, false));
        }
        (self.program(routines), self.end_line(), self.end_private)
    }

    fn program(&self, routines: Vec<Vec<VectorOp>>) -> CpuCode {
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
        CpuCode { routines, constants: constants.into(), uniforms: uniforms.into() }
    }

    fn routines(&mut self) -> Vec<Vec<VectorOp>> {
        let liveness = std::mem::take(&mut self.liveness);
        (0..).zip(&liveness).map(|(routine, liveness)| self.routine(routine, liveness)).collect()
    }

    fn routine(&mut self, routine: usize, liveness: &Liveness) -> Vec<VectorOp> {
        let plan::Routine { steps, labels, .. } = &self.part.code.routines[routine];
        // A body adds a move of its result.
        let mut ops = Vec::with_capacity(steps.len() + 1);
        let mut heads = FxHashMap::default();
        // Jump targets are step numbers at first. This maps them to operation numbers.
        let mut op_of = Vec::with_capacity(steps.len() + 1);
        for (at, step) in steps.iter().enumerate() {
            op_of.push(ops.len());
            let is_masked = |var: Var| liveness.needs_mask(at, var);
            let uniformity = &self.uniformity[routine];
            let is_direct = uniformity.is_direct(at);
            match step {
                Step::Label(_) if is_direct => {}
                Step::Branch { to, .. } | Step::Jump(to) if is_direct => {
                    let (mut test, mut operands, mut when) =
                        (None, [TileColumn::default(); 2], true);
                    if let Step::Branch { condition, when: sense, .. } = *step {
                        let (mut op, mut values) = (Op::Mov, &[condition][..]);
                        // The branch takes over a comparison that nothing else reads.
                        if let Some(Step::Compute { op: last, result, operands }) =
                            steps[..at].last()
                            && condition == (*result).into()
                            && liveness.last_needed(*result) == at
                            && operands.len() == 2
                        {
                            ops.pop();
                            (op, values) = (*last, operands);
                        }
                        let [a, b, _] = self.operands(routine, values);
                        (test, operands, when) =
                            (Some(combine_for(op, values[values.len() - 1].ty())), [a, b], sense);
                    }
                    let [to, idle] = [labels[to], liveness.when_idle(at)].map(|step| step as u32);
                    ops.push(VectorOp::Direct { test, operands, when, to, idle });
                }
                Step::Compute { op, result, operands }
                    if uniformity.is_uniform((*result).into()) =>
                {
                    let apply = combine_for(*op, operands[operands.len() - 1].ty());
                    let result = self.variable(routine, *result);
                    ops.push(VectorOp::Scalar {
                        apply,
                        operands: self.operands(routine, operands),
                        result,
                    });
                }
                Step::Head(label, _) => drop(heads.insert(label, ops.len())),
                Step::Repeat(label) => ops.push(VectorOp::Repeat(heads[label])),
                Step::Compute { op, result, operands } => {
                    let to = self.variable(routine, *result);
                    ops.push(self.compute(*op, (routine, operands), to, is_masked(*result)));
                }
                Step::Call(call) => {
                    let callee = &self.part.code.routines[call.routine];
                    for (&argument, &param) in call.arguments.iter().zip(&callee.params) {
                        let to = self.variable(call.routine, param);
                        ops.push(self.compute(Op::Mov, (routine, &[argument]), to, false));
                    }
                    ops.push(VectorOp::Call(call.routine));
                    for (&value, &result) in callee.results.iter().zip(&call.results) {
                        let (from, to) =
                            ((call.routine, &[value][..]), self.variable(routine, result));
                        ops.push(self.compute(Op::Mov, from, to, is_masked(result)));
                    }
                }
                Step::Invoke(invoke) => ops.push(self.invoke(routine, invoke)),
                _ => ops.push(self.statement(routine, step, liveness.when_idle(at))),
            }
        }
        op_of.push(ops.len());
        // Backwards, so that a branch to a jump can go straight to where that leads.
        for at in (0..ops.len()).rev() {
            let (vector_op, later) = ops[at..].split_first_mut().expect("it is in range");
            match vector_op {
                VectorOp::Branch { idle, .. } | VectorOp::Label { idle, .. } => {
                    *idle = op_of[*idle]
                }
                VectorOp::Direct { to, idle, .. } => {
                    [*to, *idle] = [*to, *idle].map(|step| op_of[step as usize] as u32);
                    if let Some(&VectorOp::Direct { test: None, to: end, .. }) =
                        later.get(*to as usize - at - 1)
                    {
                        *to = end;
                    }
                }
                _ => {}
            }
        }
        ops
    }

    fn operands(&mut self, routine: usize, values: &[Value]) -> [TileColumn; 3] {
        let mut operands = [TileColumn::default(); 3];
        for (column, &value) in operands.iter_mut().zip(values) {
            *column = self.column(routine, value);
        }
        operands
    }

    fn invoke(&mut self, routine: usize, invoke: &Invoke) -> VectorOp {
        let arguments = invoke.arguments.iter().map(|&value| self.column(routine, value)).collect();
        let results = invoke.results.iter().map(|&var| self.variable(routine, var)).collect();
        self.sites.push(InvokeColumns { table: invoke.table, arguments, results });
        VectorOp::Invoke { table: self.sites.len() - 1, index: self.column(routine, invoke.index) }
    }

    /// `from` is the routine that the operands belong to, and the operands.
    fn compute(
        &mut self,
        op: Op,
        from: (usize, &[Value]),
        result: TileColumn,
        is_masked: bool,
    ) -> VectorOp {
        let operands = self.operands(from.0, from.1);
        let apply = compute::apply_for(op, from.1[from.1.len() - 1].ty());
        VectorOp::Compute { apply, operands, result, is_masked }
    }

    fn statement(&mut self, routine: usize, step: &Step, idle: usize) -> VectorOp {
        let first_site = self.part.first_site;
        let mut column = |value: Value| self.column(routine, value);
        match *step {
            Step::Read { result, place } => self.transfer(routine, place, result.into(), true),
            Step::Write { place, value } => self.transfer(routine, place, value, false),
            Step::Update { with, result, place, value } => VectorOp::Update {
                combine: combine_for(with, result.ty),
                result: column(result.into()),
                columns: self.columns(routine, place, value),
                array: place.array,
                element: self.part.module.array(place.array).element,
            },
            Step::Clear(array) => {
                let (elements, first) = (&self.private[&array], self.layout.first_private);
                VectorOp::Clear(first + elements.start..first + elements.end)
            }
            Step::Leader { result, value } => {
                VectorOp::Leader { value: column(value), result: column(result.into()) }
            }
            Step::Check { index, size, site } => {
                let (index, size) = (column(index), column(size));
                VectorOp::Check { index, size, reported: index, site: first_site + site }
            }
            Step::Assert { condition, value, site } => {
                let (index, size) = (column(Scalar::new(0).into()), column(condition));
                VectorOp::Check { index, size, reported: column(value), site: first_site + site }
            }
            Step::Branch { condition, when, to } => {
                VectorOp::Branch { condition: column(condition), when, label: to.0, idle }
            }
            Step::Jump(to) => {
                VectorOp::Branch { condition: self.masks().active, when: true, label: to.0, idle }
            }
            Step::Label(label) => VectorOp::Label { label: label.0, idle },
            _ => unreachable!("{step:?} is no statement of a stage"),
        }
    }

    fn transfer(
        &mut self,
        routine: usize,
        place: ElementRef,
        value: Value,
        is_read: bool,
    ) -> VectorOp {
        let (array, columns) = (place.array, self.columns(routine, place, value));
        if let Some(elements) = self.private.get(&array) {
            let first = (self.layout.first_private + elements.start).wrapping_add(place.offset);
            return match is_read {
                true => VectorOp::ReadPrivate { columns, first },
                false => VectorOp::WritePrivate { columns, first },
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
        VectorOp::Transfer { transfer, columns, array, offset: place.offset, element, is_read }
    }

    fn total(&mut self, reduction: &plan::Reduction, total: Value) -> TileReduction {
        let (entry, ty) = (self.part.code.routines.len() - 1, total.ty());
        let [total, identity] =
            [total, reduction.identity.into()].map(|value| self.column(entry, value));
        TileReduction {
            select: compute::apply_for(Op::Select, ty),
            operands: [self.masks().active, total, identity],
            column: self.spare(ty),
            halve: compute::halve_for(reduction.with, ty),
            combine: combine_for(reduction.with, ty),
            apply: compute::apply_for(reduction.with, ty),
            copy: compute::apply_for(Op::Mov, ty),
        }
    }

    fn columns(&mut self, routine: usize, place: ElementRef, value: Value) -> Columns {
        let [position, value] = [place.position, value].map(|value| self.column(routine, value));
        Columns { active: self.masks().active, position, value }
    }

    fn column(&mut self, routine: usize, value: Value) -> TileColumn {
        if let Value::Var(var) = value {
            return self.variable(routine, var);
        }
        let next = TileColumn::shared(self.end_line(), value.ty());
        *self.shared.entry(value).or_insert(next)
    }

    /// The slots come first, and then the shared values.
    fn end_line(&self) -> usize {
        self.layout.first_line
            + self.slots.count as usize * self.layout.slot_lines
            + (self.shared.len() + self.scalars.len()) * TileColumn::SHARED_LINES
    }

    fn variable(&mut self, routine: usize, var: Var) -> TileColumn {
        if self.uniformity[routine].is_uniform(var.into()) {
            let next = TileColumn::shared(self.end_line(), var.ty);
            return *self.scalars.entry((routine, var)).or_insert(next);
        }
        let given = self.params.get(&var).filter(|_| routine + 1 == self.part.code.routines.len());
        let slot = self.slots.of(routine, var).expect("every variable has a size") as usize;
        given.copied().unwrap_or(TileColumn::varying(
            self.layout.first_line + slot * self.layout.slot_lines,
            var.ty,
        ))
    }

    fn masks(&self) -> Masks {
        Masks { active: self.own_slot(0, Type::Bool), waiting: self.own_slot(1, Type::U32) }
    }

    fn spare(&self, ty: Type) -> TileColumn {
        self.own_slot(2, ty)
    }

    fn own_slot(&self, slot: u32, ty: Type) -> TileColumn {
        TileColumn::varying(slot as usize * self.layout.slot_lines, ty)
    }
}

fn combine_for(with: Op, ty: Type) -> Combine {
    with.update_function(ty).expect("the verifier checks types")
}
