//! Encodes a whole stage: its own code, and then, for each call site of an `extern fn`, the code of
//! the bodies and a jump table.

use std::ops::Range;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard};

use gpuvm_asm::plan::Plan;
use gpuvm_kernel::encoding::{Instruction, PRELUDE_BITS};
use gpuvm_kernel::grid::UnitShape;

use super::allocate::Window;
use super::assemble::distance;
use super::routine::{Appended, CodeEncoder, InvokeSite};
use super::select::RoutineKind;
use crate::backend::{KernelArg, KernelArgs, unit_shape_for};
use crate::sys::{lock, parallel};

/// The slots that a stage leaves for its bodies, however many it could use itself.
const BODY_SLOTS: u32 = 8;
/// With more bodies in a table, the stage and its bodies are [compact](Window::is_compact).
const FEW_BODIES: usize = 16;
/// The bodies that one thread takes at a time.
const BODIES_PER_TASK: usize = 64;

/// What a launch must know about a stage's encoded instructions.
pub struct CodeMetadata {
    /// The positions of the first instruction after the prelude, and of the first that reduces a
    /// total.
    pub after_prelude: usize,
    pub totals: usize,
    pub unit_shape: UnitShape,
    pub arguments: Vec<KernelArg>,
    pub shared_slots: u32,
    pub rows: u32,
}

/// Encodes a stage's bodies, in order and on all cores, while any thread may link those that are done.
pub struct StageEncoder {
    /// The stage's position in its plan.
    index: usize,
    prelude_bits: u32,
    /// The stage's own code.
    instructions: Vec<Instruction>,
    own: Appended,
    arguments: Mutex<KernelArgs>,
    /// What is left for bodies.
    window: Window,
    /// For each call site. One that has yet to be encoded is empty.
    batches: Vec<Vec<Mutex<BodyBatch>>>,
    /// The first position in those lists that no thread has taken.
    next: AtomicUsize,
}

/// The code of some consecutive bodies.
#[derive(Default)]
struct BodyBatch {
    instructions: Vec<Instruction>,
    bodies: Vec<EncodedBody>,
}

struct EncodedBody {
    /// The positions, in the batch, of the body's first instruction and of its jump back.
    start: usize,
    back: usize,
    slots: u32,
    end_row: u32,
}

impl StageEncoder {
    /// Encodes the stage's own code, and starts on its bodies in the background.
    pub fn start(plan: &Arc<Plan>, index: usize, max_shared: u32) -> Arc<Self> {
        let stage = &plan.stages[index];
        // Tiles that share a prelude run out of order, so they must not share a reduction's target.
        let keeps = |axis| stage.reductions.iter().all(|reduction| reduction.kept_axes() > axis);
        let has_prelude = stage.code.entry().prelude > 0 && stage.flat_axis.is_some_and(keeps);
        let prelude_bits = if has_prelude { PRELUDE_BITS } else { 0 };
        let (arguments, mut instructions) = (Mutex::<KernelArgs>::default(), Vec::new());
        for index in 0..stage.reductions.len() {
            // The kernel expects a reduction's three arguments to be consecutive.
            for argument in [KernelArg::Partials, KernelArg::Levels, KernelArg::Identity] {
                lock(&arguments).number(argument(index));
            }
        }
        let reserved = if stage.code.externs.is_empty() { 0 } else { BODY_SLOTS };
        let window = Window {
            max_slots: max_shared.saturating_sub(reserved),
            is_wide: plan.traits(&stage.code).is_wide,
            has_cells: true,
            is_compact: plan.body_tables_of(&stage.code).any(|table| table.len() > FEW_BODIES),
            ..Window::default()
        };
        let encoder =
            CodeEncoder { plan, stage, part: plan.part(&stage.code), arguments: &arguments };
        let kind = RoutineKind::Stage { stage, stacks: 1 << prelude_bits };
        let own = encoder.append(kind, window, &mut instructions);

        let window = Window {
            first: own.slots,
            max_slots: max_shared.saturating_sub(own.slots),
            first_row: own.end_row,
            has_cells: false,
            ..window
        };
        let empty = |site: &InvokeSite| {
            let firsts = (0..plan.body_table(site.table).len()).step_by(BODIES_PER_TASK);
            firsts.map(|_| Mutex::default()).collect()
        };
        let (batches, next) = (own.sites.iter().map(empty).collect::<Vec<Vec<_>>>(), 0.into());
        let tasks = batches.iter().map(Vec::len).max().unwrap_or(0);
        let this = Arc::new(Self {
            index,
            prelude_bits,
            instructions,
            own,
            arguments,
            window,
            batches,
            next,
        });
        let (plan, wanted) = (plan.clone(), Arc::downgrade(&this));
        parallel::help_to_compile(tasks, move || {
            while wanted.upgrade().is_some_and(|this| this.encode_next(&plan, tasks)) {}
        });
        this
    }

    /// Encodes each site's next batch, and says whether that was one before `end`.
    fn encode_next(&self, plan: &Plan, end: usize) -> bool {
        let take = |next| (next < end).then_some(next + 1);
        let Ok(number) = self.next.fetch_update(Relaxed, Relaxed, take) else { return false };
        for (site, batches) in self.own.sites.iter().zip(&self.batches) {
            // A thread that holds the batch fills it, and may itself be waiting for this one's pool.
            if let Some(Ok(mut batch)) = batches.get(number).map(Mutex::try_lock) {
                self.fill(plan, site, number * BODIES_PER_TASK, &mut batch);
            }
        }
        true
    }

    /// Encodes the batch that begins with the body `first`, unless that is done.
    fn fill(&self, plan: &Plan, site: &InvokeSite, first: usize, batch: &mut BodyBatch) {
        if batch.bodies.is_empty() {
            let table = plan.body_table(site.table);
            let indices = first..table.len().min(first + BODIES_PER_TASK);
            let mut instructions =
                Vec::with_capacity(table.traits.steps / table.len() * indices.len() * 3 / 2);
            let encode = |index| self.body(plan, site, index, self.window, &mut instructions);
            *batch = BodyBatch { bodies: indices.map(encode).collect(), instructions };
        }
    }

    fn body(
        &self,
        plan: &Plan,
        site: &InvokeSite,
        index: usize,
        window: Window,
        instructions: &mut Vec<Instruction>,
    ) -> EncodedBody {
        let (start, stage, arguments) =
            (instructions.len(), &plan.stages[self.index], &self.arguments);
        let Appended { back, slots, end_row, .. } =
            plan.body_table(site.table).with_body(index, |part| {
                CodeEncoder { plan, stage, part, arguments }.append(
                    RoutineKind::Body(site),
                    window,
                    instructions,
                )
            });
        EncodedBody { start, back, slots, end_row }
    }

    /// Where the stage's first counter picks the body, the code holds only those for its `values`.
    /// `plan` is the one that the encoder was started with.
    pub fn link(&self, plan: &Plan, values: Range<usize>) -> (Vec<Instruction>, CodeMetadata) {
        let (own, mut instructions) = (&self.own, self.instructions.clone());
        let (mut body_slots, mut rows) = (0, own.end_row);
        for (site, batches) in own.sites.iter().zip(&self.batches) {
            let wanted = if site.axis == Some(0) { values.clone() } else { 0..usize::MAX };
            let end = wanted.end.div_ceil(BODIES_PER_TASK).min(batches.len());
            let start = end.min(wanted.start / BODIES_PER_TASK);
            while self.encode_next(plan, end) {}
            let first = start * BODIES_PER_TASK;
            let mut batches: Vec<_> = batches[start..end].iter().map(lock).collect();
            self.finish(plan, site, first, &mut batches);
            for body in batches.iter().flat_map(|batch| &batch.bodies) {
                (body_slots, rows) = (body_slots.max(body.slots), rows.max(body.end_row));
            }
            append_table(&mut instructions, site.invoke, first, &batches);
        }
        // Padding, since the kernel fetches one instruction ahead.
        instructions.push(Instruction::default());
        let metadata = CodeMetadata {
            after_prelude: own.after_prelude,
            totals: own.totals,
            unit_shape: unit_shape_for(plan, &plan.stages[self.index], self.prelude_bits),
            arguments: lock(&self.arguments).list.clone(),
            shared_slots: own.slots + body_slots,
            rows,
        };
        (instructions, metadata)
    }

    /// For the `batches` from the body `first` on, which are to be linked together.
    ///
    /// Every warp reserves shared memory for the body that needs most. So the few bodies that need
    /// far more slots than the rest are encoded again with fewer, and spill.
    fn finish(
        &self,
        plan: &Plan,
        site: &InvokeSite,
        first: usize,
        batches: &mut [MutexGuard<BodyBatch>],
    ) {
        let firsts = (first..).step_by(BODIES_PER_TASK);
        firsts.clone().zip(&mut *batches).for_each(|(first, it)| self.fill(plan, site, first, it));
        let mut needs: Vec<u32> =
            batches.iter().flat_map(|batch| &batch.bodies).map(|body| body.slots).collect();
        let count = needs.len();
        let mut all_but = |few: usize| *needs.select_nth_unstable(count - 1 - few).1;
        let max_slots =
            if count == 0 { 0 } else { all_but(count / 200).min(all_but(count / 10) + 2) };
        for (first, batch) in firsts.zip(batches) {
            let BodyBatch { instructions, bodies } = &mut **batch;
            for (index, body) in (first..).zip(bodies).filter(|(_, body)| body.slots > max_slots) {
                *body =
                    self.body(plan, site, index, Window { max_slots, ..self.window }, instructions);
            }
        }
    }
}

/// Appends the bodies from the even number `first` on, and the table of jumps to them, for the
/// `INVOKE` at position `invoke`.
fn append_table(
    code: &mut Vec<Instruction>,
    invoke: usize,
    first: usize,
    batches: &[MutexGuard<BodyBatch>],
) {
    code.reserve(
        batches.iter().map(|batch| batch.instructions.len() + batch.bodies.len()).sum::<usize>(),
    );
    let mut jumps = Vec::new();
    for batch in batches {
        let base = code.len();
        code.extend_from_slice(&batch.instructions);
        for body in &batch.bodies {
            jumps.push(distance(invoke, base + body.start));
            code[base + body.back].b = distance(base + body.back, invoke + 1);
        }
    }
    // The kernel counts from where body 0 would have its jump. An instruction holds two.
    code[invoke].b = distance(invoke, code.len().wrapping_sub(first / 2));
    code.extend(jumps.chunks(2).map(|pair| Instruction { head: pair[0], b: pair[pair.len() - 1] }));
}
