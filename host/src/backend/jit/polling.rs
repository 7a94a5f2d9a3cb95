//! Lets any kernel be stopped, at almost no cost.
//!
//! A thread has a budget of work in `%ticks`, and looks at the stage's status only when that runs
//! out. Work is charged in bulk, wherever control can come round again: for a tile, for several
//! turns of a loop, and for a call. A short loop with constant bounds counts as straight code.

use gpuvm_asm::plan::{Label, Routine, Step, Value};
use gpuvm_kernel::Type;
use gpuvm_kernel::launch::WARP;
use rustc_hash::FxHashMap;

use super::calls::write_call;
use super::config::KernelConfig;
use super::emitter::Emitter;
use super::inline::inline;
use super::text::{PtxValue, bits, label, ptx};

/// The library's function that looks at the status, and a shorter one for a stage that cannot trap.
const POLL: &str = "should_abandon";
const POLL_CANCEL: &str = "should_cancel";
const FRAME: (&str, Type) = ("%frame", Type::U64);
/// About a millisecond of a thread's time on a full card, in simple instructions.
pub const BUDGET: u32 = 1 << 16;
/// Leaves `%ticks` room for several charges between two tests.
const MAX_COST: u64 = 1 << 24;

/// What a routine's code is to be charged.
pub struct Costs {
    /// For one pass through it.
    pub once: u32,
    /// By its head, for a turn of each loop that must pay as it goes.
    pub iterations: FxHashMap<Label, u32>,
}

impl Emitter<'_> {
    pub fn costs(&self, routine: &Routine) -> Costs {
        let (mut iterations, mut cost) = (FxHashMap::default(), 0u64);
        // For each open loop, the cost before it and its number of turns.
        let mut open = Vec::new();
        for step in &routine.steps {
            match step {
                Step::Head(_, bounds) => open
                    .push((std::mem::take(&mut cost), bounds.as_deref().and_then(max_iterations))),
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

    /// Memory is priced as if every access missed the cache, and every atomic met others.
    fn cost(&self, step: &Step) -> u64 {
        match step {
            Step::Compute { op, .. } if op.is_heavy() => 32,
            Step::Read { .. } | Step::Write { .. } | Step::Call(_) | Step::Invoke(_) => 16,
            Step::Update { .. } => 512,
            Step::Clear(array) => self.private.0[array].len() as u64,
            _ => 1,
        }
    }

    /// Fills the budget, and gives the cost of a tile. A unit that will look at the status anyway
    /// does so early, so that those which start after a stage has ended are soon gone.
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

    /// Pays for what has run since `head`, and goes back there.
    pub fn repeat(&mut self, cost: u32, head: &str) {
        self.charge(cost);
        self.poll_if_due(head);
        ptx!(self.text, "bra {head}");
    }

    /// Ends the thread if its budget has run out and its work can no longer matter.
    pub fn poll(&mut self) {
        let after = format!("POLLED{}", self.unique());
        self.poll_if_due(&after);
        label!(self.text, "{after}");
    }

    /// The same for all of a warp. It makes no call, after which the driver's compiler would no
    /// longer trust the warp to be in step.
    pub fn poll_for_tile(&mut self) {
        ptx!(self.text, "setp.gt.s32 %test, %ticks, 0");
        ptx!(self.text, "@%test bra POLLED");
        if self.plan.traits(&self.stage.code).can_trap {
            self.poll_inline(POLL, &[FRAME, ("%unit", Type::U32), ("%tile", Type::U32)]);
        } else {
            self.poll_inline(POLL_CANCEL, &[FRAME]);
        }
        label!(self.text, "POLLED");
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
