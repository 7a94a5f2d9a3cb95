//! Makes every kernel interruptible, at almost no cost.
//!
//! A thread counts a budget of work down in `%ticks`. When the budget runs out, it **polls** the
//! stage's status for a cancellation, a time-out or a lower item's trap. Work is charged in bulk:
//! for a tile, for several iterations of a loop, and for a call. A short loop with constant bounds
//! is charged as straight-line code, and has no poll.

use gpuvm_asm::plan::{Label, Routine, Step, Value};
use gpuvm_kernel::Type;
use gpuvm_kernel::launch::WARP;
use rustc_hash::FxHashMap;

use super::calls::write_call;
use super::config::KernelConfig;
use super::emitter::Emitter;
use super::inline::inline;
use super::text::{PtxValue, bits, label, ptx};

/// The kernel library's function that polls, and a shorter one for a stage that cannot trap.
const POLL: &str = "should_abandon";
const POLL_CANCEL: &str = "should_cancel";
const FRAME: (&str, Type) = ("%frame", Type::U64);
/// About a millisecond of a thread's time on a full GPU, in simple instructions.
pub const BUDGET: u32 = 1 << 16;
/// Caps one charge, so that several between two polls cannot overflow `%ticks`.
const MAX_COST: u64 = 1 << 24;

/// The ticks to charge for a routine.
pub struct Costs {
    /// For one pass through the routine.
    pub once: u32,
    /// For one iteration of each loop that needs a poll, by the loop's head.
    pub iterations: FxHashMap<Label, u32>,
}

impl Emitter<'_> {
    pub fn costs(&self, routine: &Routine) -> Costs {
        let (mut iterations, mut cost) = (FxHashMap::default(), 0u64);
        // For each open loop, the cost before it and its trip count.
        let mut open = Vec::new();
        for (at, step) in routine.steps.iter().enumerate() {
            match step {
                Step::Head(_, bounds) => {
                    let count = bounds.as_deref().and_then(max_iterations);
                    let count =
                        count.filter(|&it| !self.should_strip_mine(&routine.steps[at + 1..], it));
                    open.push((std::mem::take(&mut cost), count));
                }
                Step::Repeat(head) => {
                    let ((before, count), iteration) =
                        (open.pop().expect("it has a head"), cost + 1);
                    let in_all =
                        count.and_then(|it| it.checked_mul(iteration)?.checked_add(before));
                    cost = in_all.filter(|&cost| cost <= BUDGET.into()).unwrap_or_else(|| {
                        iterations.insert(*head, iteration.min(MAX_COST) as u32);
                        before + iteration
                    });
                }
                step => cost += self.cost(step) * u64::from(self.coarsening.0),
            }
        }
        Costs { once: cost.min(MAX_COST) as u32, iterations }
    }

    /// Assumes that every access misses the cache, and that every atomic is contended.
    fn cost(&self, step: &Step) -> u64 {
        match step {
            Step::Compute { op, .. } if op.is_heavy() => 32,
            Step::Read { .. } | Step::Write { .. } | Step::Call(_) | Step::Invoke(_) => 16,
            Step::Update { .. } => 512,
            Step::Clear(array) => self.part.module.array(*array).fixed_len().unwrap_or(0) * 4,
            _ => 1,
        }
    }

    /// Initialises `%ticks`, and returns the cost of a tile. A unit that is long enough to poll at
    /// all polls at once, so that units which start after a cancellation exit quickly.
    pub fn start_ticks(&mut self, config: KernelConfig, unit_bits: PtxValue) -> u32 {
        const TILE_OVERHEAD: u32 = 16;
        let cost = self.costs(self.code.entry()).once * config.items + TILE_OVERHEAD;
        let within_budget = (BUDGET / cost * WARP * config.items).max(1).ilog2();
        ptx!(self.text, "setp.le.u32 %test, {unit_bits}, {within_budget}");
        ptx!(self.text, "selp.b32 %ticks, {BUDGET}, 0, %test");
        cost
    }

    pub fn charge(&mut self, cost: u32) {
        ptx!(self.text, "sub.s32 %ticks, %ticks, {cost}");
    }

    /// Emits a loop's back edge: charges `cost`, polls if that is due, and jumps to `head`.
    pub fn repeat(&mut self, cost: u32, head: &str) {
        self.charge(cost);
        self.poll_if_due(head);
        ptx!(self.text, "bra {head}");
    }

    /// If the budget has run out, polls, and ends the thread if its work can no longer matter.
    pub fn poll(&mut self) {
        let after = format!("POLLED{}", self.unique());
        self.poll_if_due(&after);
        label!(self.text, "{after}");
    }

    /// As [`poll`](Self::poll), for a whole warp, which goes on at the label `after`. It is always
    /// inlined, since after a call `ptxas` no longer assumes that the warp is converged.
    pub fn poll_for_warp(&mut self, after: &str) {
        ptx!(self.text, "setp.gt.s32 %test, %ticks, 0");
        ptx!(self.text, "@%test bra {after}");
        if self.plan.traits(&self.stage.code).can_trap {
            self.poll_inline(POLL, &[FRAME, ("%unit", Type::U32), ("%tile", Type::U32)]);
        } else {
            self.poll_inline(POLL_CANCEL, &[FRAME]);
        }
        label!(self.text, "{after}");
    }

    fn poll_if_due(&mut self, otherwise: &str) {
        ptx!(self.text, "setp.gt.s32 %test, %ticks, 0");
        ptx!(self.text, "@%test bra {otherwise}");
        if self.polls_inline {
            return self.poll_inline(POLL_CANCEL, &[FRAME]);
        }
        let words = [("b64", "%frame"), ("b32", "%unit"), ("b32", "%number")];
        write_call(
            &mut self.text,
            POLL,
            &words.map(|(bits, name)| (bits, name.into())),
            Some((".b32 out", "    ld.param.b32 %word, [out];\n")),
        );
        self.exit_or_refill("%word");
    }

    fn poll_inline(&mut self, function: &str, words: &[(&str, Type)]) {
        let copy = |&(name, ty): &(&str, Type)| {
            let copy = self.temporary(ty);
            ptx!(self.text, "mov.{} {copy}, {name}", bits(ty));
            copy
        };
        let arguments: Vec<PtxValue> = words.iter().map(copy).collect();
        let (verdict, unique) = (self.temporary(Type::U32), self.unique());
        inline(&mut self.text, self.architecture, function, &arguments, verdict, unique);
        self.exit_or_refill(&verdict.to_string());
    }

    fn exit_or_refill(&mut self, verdict: &str) {
        ptx!(self.text, "setp.ne.u32 %test, {verdict}, 0");
        ptx!(self.text, "@%test exit");
        ptx!(self.text, "mov.b32 %ticks, {BUDGET}");
    }
}

fn max_iterations(bounds: &[Value; 2]) -> Option<u64> {
    let [Value::Const(start), Value::Const(end)] = bounds else { return None };
    (end.as_integer()? - start.as_integer()? + 1).max(0).try_into().ok()
}
