//! Encodes a whole stage: its own code, and then, for each call site of an `extern fn`, the code of
//! the bodies and a jump table.

use std::ops::Range;
use std::sync::Mutex;

use gpuvm_asm::plan::{BodyTable, Plan, Stage};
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

/// The bodies of a stage that have been encoded so far.
#[derive(Default)]
pub struct EncodedBodies {
    arguments: Mutex<KernelArgs>,
    /// For each call site. One that has yet to be encoded is empty.
    batches: Vec<Vec<BodyBatch>>,
}

impl EncodedBodies {
    pub fn is_empty(&self) -> bool {
        self.batches.is_empty()
    }
}

/// Where the stage's first counter picks the body, the code holds only those for its `values`.
pub fn encode(
    plan: &Plan,
    stage: &Stage,
    max_shared: u32,
    values: Range<usize>,
    EncodedBodies { arguments, batches }: &mut EncodedBodies,
) -> (Vec<Instruction>, CodeMetadata) {
    // Tiles that share a prelude run out of order, so they must not share a reduction's target.
    let keeps = |axis| stage.reductions.iter().all(|reduction| reduction.kept_axes() > axis);
    let prelude_bits = if stage.code.entry().prelude > 0 && stage.flat_axis.is_some_and(keeps) {
        PRELUDE_BITS
    } else {
        0
    };
    for index in 0..stage.reductions.len() {
        // The kernel expects a reduction's three arguments to be consecutive.
        for argument in [KernelArg::Partials, KernelArg::Levels, KernelArg::Identity] {
            lock(arguments).number(argument(index));
        }
    }
    let mut instructions = Vec::new();
    let window = Window {
        max_slots: max_shared.saturating_sub(if stage.code.externs.is_empty() {
            0
        } else {
            BODY_SLOTS
        }),
        is_wide: plan.traits(&stage.code).is_wide,
        has_cells: true,
        is_compact: plan.body_tables_of(&stage.code).any(|table| table.len() > FEW_BODIES),
        ..Window::default()
    };
    let encoder = CodeEncoder { plan, stage, part: plan.part(&stage.code), arguments };
    let own = encoder.append(
        RoutineKind::Stage { stage, stacks: 1 << prelude_bits },
        window,
        &mut instructions,
    );

    let (mut body_slots, mut rows) = (0, own.end_row);
    batches.resize_with(own.sites.len(), Vec::new);
    for (site, batches) in own.sites.iter().zip(batches) {
        let table = plan.body_table(site.table);
        let wanted = if site.axis == Some(0) { values.clone() } else { 0..usize::MAX };
        batches.resize_with(table.len().div_ceil(BODIES_PER_TASK), BodyBatch::default);
        let end = wanted.end.div_ceil(BODIES_PER_TASK).min(batches.len());
        let start = end.min(wanted.start / BODIES_PER_TASK);
        let (first, batches) = (start * BODIES_PER_TASK, &mut batches[start..end]);
        let window = Window {
            first: own.slots,
            max_slots: max_shared.saturating_sub(own.slots),
            first_row: own.end_row,
            has_cells: false,
            ..window
        };
        Caller { encoder: &encoder, site, table }.encode_all(window, first, batches);
        for body in batches.iter().flat_map(|batch| &batch.bodies) {
            (body_slots, rows) = (body_slots.max(body.slots), rows.max(body.end_row));
        }
        append_table(&mut instructions, site.invoke, first, batches);
    }
    // Padding, since the kernel fetches one instruction ahead.
    instructions.push(Instruction::default());
    let metadata = CodeMetadata {
        after_prelude: own.after_prelude,
        totals: own.totals,
        unit_shape: unit_shape_for(plan, stage, prelude_bits),
        arguments: lock(arguments).list.clone(),
        shared_slots: own.slots + body_slots,
        rows,
    };
    (instructions, metadata)
}

/// The call site for which bodies are being encoded.
struct Caller<'a> {
    encoder: &'a CodeEncoder<'a>,
    site: &'a InvokeSite,
    table: &'a BodyTable,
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

impl Caller<'_> {
    /// Fills those of the `batches` that are empty, which begin with the body `first`.
    ///
    /// Every warp reserves shared memory for the body that needs most. So the few bodies that need
    /// far more slots than the rest are encoded again with fewer, and spill.
    fn encode_all(&self, window: Window, first: usize, batches: &mut [BodyBatch]) {
        let (len, firsts) = (self.table.len(), (first..).step_by(BODIES_PER_TASK));
        let missing = firsts.clone().zip(&mut *batches).filter(|(_, it)| it.bodies.is_empty());
        parallel::compile(missing, |(first, batch)| {
            let indices = first..len.min(first + BODIES_PER_TASK);
            let mut instructions =
                Vec::with_capacity(self.table.traits.steps / len * indices.len() * 3 / 2);
            let bodies = indices.map(|it| self.encode(it, window, &mut instructions)).collect();
            *batch = BodyBatch { instructions, bodies };
        });

        let mut needs: Vec<u32> =
            batches.iter().flat_map(|batch| &batch.bodies).map(|body| body.slots).collect();
        let count = needs.len();
        let mut all_but = |few: usize| *needs.select_nth_unstable(count - 1 - few).1;
        let max_slots =
            if count == 0 { 0 } else { all_but(count / 200).min(all_but(count / 10) + 2) };
        for (first, BodyBatch { instructions, bodies }) in firsts.zip(batches) {
            for (index, body) in (first..).zip(bodies).filter(|(_, body)| body.slots > max_slots) {
                *body = self.encode(index, Window { max_slots, ..window }, instructions);
            }
        }
    }

    fn encode(
        &self,
        index: usize,
        window: Window,
        instructions: &mut Vec<Instruction>,
    ) -> EncodedBody {
        let start = instructions.len();
        let Appended { back, slots, end_row, .. } = self.table.with_body(index, |part| {
            CodeEncoder { part, ..*self.encoder }.append(
                RoutineKind::Body(self.site),
                window,
                instructions,
            )
        });
        EncodedBody { start, back, slots, end_row }
    }
}

/// Appends the bodies from the even number `first` on, and the table of jumps to them, for the
/// `INVOKE` at position `invoke`.
fn append_table(code: &mut Vec<Instruction>, invoke: usize, first: usize, batches: &[BodyBatch]) {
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
