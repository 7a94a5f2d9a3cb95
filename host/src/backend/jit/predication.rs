//! Predication: a full tile runs both sides of each short `if`, so that a thread's items stay
//! interleaved and their loads overlap. Each item has a predicate for whether it is active, which
//! guards its accesses to memory and its checks.
//!
//! ```text
//! if k[i] > 0 { y[i] = a[i] }  =>  p0 = k0 > 0; p1 = k1 > 0; @p0 ld a0; @p1 ld a1; @p0 st; @p1 st
//! ```

use gpuvm_asm::plan::{Label, Step};
use gpuvm_kernel::{Scalar, Type};
use rustc_hash::FxHashMap;

use super::addressing::AddressCombiner;
use super::emitter::Emitter;
use super::text::{PtxValue, ptx, typed};

/// Each list has a predicate for each of a thread's items.
#[derive(Default)]
pub struct Predicates {
    /// Empty while all items are sure to be active.
    active: Vec<PtxValue>,
    waiting: FxHashMap<Label, Vec<PtxValue>>,
}

impl Predicates {
    /// Whether some items may be waiting at a label.
    pub fn are_open(&self) -> bool {
        !self.active.is_empty()
    }

    pub fn guard(&self, item: u32) -> Option<PtxValue> {
        self.active.get(item as usize).copied()
    }

    /// If `step` is a branch, a jump or a label, emits it and returns true.
    pub fn follow(&mut self, out: &mut Emitter, step: &Step, items: u32) -> bool {
        let constants = |out: &mut Emitter, truth: bool| -> Vec<PtxValue> {
            (0..items).map(|_| out.operand(Scalar::new(truth).into())).collect()
        };
        let (condition, when, to) = match *step {
            Step::Branch { condition, when, to } => (condition, when, to),
            Step::Jump(to) => (Scalar::new(true).into(), true, to),
            Step::Label(label) => {
                let woken = self.waiting.remove(&label).unwrap_or_default();
                if self.waiting.is_empty() {
                    self.active.clear();
                }
                for (active, woken) in self.active.iter().zip(woken) {
                    ptx!(out.text, "or.pred {active}, {active}, {woken}");
                }
                return true;
            }
            _ => return false,
        };
        if self.active.is_empty() {
            self.active = constants(out, true);
        }
        let waiting = self.waiting.entry(to).or_insert_with(|| constants(out, false));
        for (item, (active, waiting)) in (0..).zip(self.active.iter().zip(waiting)) {
            out.item = item;
            let (condition, leaves) = (out.operand(condition), out.temporary(Type::Bool));
            ptx!(
                out.text,
                "and.pred {leaves}, {active}, {}{condition}",
                if when { "" } else { "!" }
            );
            ptx!(out.text, "or.pred {waiting}, {waiting}, {leaves}");
            ptx!(out.text, "xor.pred {active}, {active}, {leaves}");
        }
        true
    }
}

impl Emitter<'_> {
    /// Emits a step for an item that is active only if `guard` holds. A result that `is_masked` must
    /// otherwise keep its old value.
    pub fn predicated(
        &mut self,
        combiner: &mut AddressCombiner,
        step: &Step,
        guard: PtxValue,
        is_masked: bool,
    ) {
        let result = step.writes().first().map(|&var| self.register(var));
        let old = result.filter(|_| is_masked).map(|result| self.copy_of(result));
        self.guard = Some(guard);
        combiner.step(self, step);
        self.guard = None;
        if let Some((result, old)) = result.zip(old) {
            ptx!(self.text, "@!{guard} mov.{} {result}, {old}", typed(result.ty()));
            combiner.forget(result);
        }
    }
}
