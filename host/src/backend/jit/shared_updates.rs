//! Privatisation of atomic updates: each block updates a copy of an array's first elements in shared
//! memory, and ends by combining that with the original.
//!
//! Updates of one element of device memory take turns, so a small array that every item updates, such
//! as a histogram, would set the pace of the whole GPU. A large array's updates seldom collide, and
//! most of them lie past the copy.

use gpuvm_asm::plan::{ElementRef, Plan, Stage, Step};
use gpuvm_asm::program::ArrayId;
use gpuvm_kernel::{Op, Scalar, Type};

use super::emitter::Emitter;
use super::reduction::depends_on_order;
use super::text::{PtxValue, bits, label, ptx, typed};

/// The shared memory that a block's copies take in all. Eight blocks then fit a multiprocessor.
const BYTES: u32 = 16 << 10;
const MAX_ARRAYS: usize = 4;

#[derive(Clone, Copy)]
pub struct SharedCopy {
    array: ArrayId,
    with: Op,
    identity: Scalar,
    /// The register with its address, and its number of elements.
    start: PtxValue,
    len: u32,
}

/// The arrays that get a copy, each with its operation. The stage must do nothing to one but update
/// it by that operation, in any order, and must ignore the old values.
pub fn arrays(plan: &Plan, stage: &Stage) -> Vec<(ArrayId, Op)> {
    let (mut found, entry) = (Vec::new(), stage.code.entry());
    for step in &entry.steps {
        if let &Step::Update { with, place, value, .. } = step
            && with.is_combiner()
            && !depends_on_order(plan, with, value.ty())
            && !plan.is_private(place.array)
            && !plan.is_internal(place.array)
            && found.len() < MAX_ARRAYS
            && !found.contains(&(place.array, with))
        {
            found.push((place.array, with));
        }
    }
    // A body may read any array.
    if found.is_empty() || !stage.code.externs.is_empty() {
        return Vec::new();
    }
    for routine in &stage.code.routines {
        let mut is_read = vec![false; routine.types.len()];
        routine.reads().for_each(|var| is_read[var.index as usize] = true);
        for step in &routine.steps {
            found.retain(|&(array, op)| match *step {
                Step::Update { with, place, result, .. } if place.array == array => {
                    with == op && !is_read[result.index as usize]
                }
                _ => step.accessed() != Some(array),
            });
        }
    }
    found
}

impl Emitter<'_> {
    /// Declares the copies, and fills them with their identities. Every thread of the block must
    /// come here.
    pub fn begin_shared_copies(&mut self) {
        let arrays = arrays(self.plan, self.stage);
        for (index, &(array, with)) in arrays.iter().enumerate() {
            let (declared, size) = (self.plan.array(array), self.element_size(array) as u32);
            let capacity = BYTES / arrays.len() as u32 / size;
            let len =
                declared.fixed_len().map_or(capacity, |len| len.clamp(1, capacity.into()) as u32);
            let identity = with.identity(declared.element.value_type()).expect("it is a combiner");
            let start = self.temporary(Type::U64);
            ptx!(self.text, ".shared .align 8 .b8 shared_copy{index}[{}]", len * size);
            ptx!(self.text, "mov.u64 {start}, shared_copy{index}");
            let copy = SharedCopy { array, with, identity, start, len };
            self.for_each_element(copy, |out, _, address, _| {
                let identity = PtxValue::Literal(identity);
                ptx!(out.text, "st.shared.{} [{address}], {identity}", typed(identity.ty()));
            });
            self.shared_copies.push(copy);
        }
        if !arrays.is_empty() {
            ptx!(self.text, "barrier.sync 0");
        }
    }

    /// If the element has a copy, updates that and goes to the label `done`.
    pub fn update_shared_copy(&mut self, place: ElementRef, value: PtxValue, done: &str) {
        let Some(&copy) = self.shared_copies.iter().find(|it| it.array == place.array) else {
            return;
        };
        let (position, beyond) = (self.operand(place.position), format!("BEYOND{}", self.unique()));
        self.test_outside(position, PtxValue::Literal(Scalar::new(copy.len)));
        ptx!(self.text, "@%test bra {beyond}");
        let (size, address) = (self.element_size(copy.array), self.temporary(Type::U64));
        let multiply = if position.ty().is_wide() { "mad.lo.u64" } else { "mad.wide.u32" };
        ptx!(self.text, "{multiply} {address}, {position}, {size}, {}", copy.start);

        // The library's atomic, on another space.
        let (before, old) = (std::mem::take(&mut self.text), self.temporary(value.ty()));
        self.inline("atomic", copy.with, value.ty(), &[address, value], old);
        self.text = before + &self.text.replace(".global", ".shared");
        ptx!(self.text, "bra {done}");
        label!(self.text, "{beyond}");
    }

    /// Combines the copies with their arrays. An element that no item has changed is left alone, and
    /// that includes all those past the array's end.
    pub fn end_shared_copies(&mut self) {
        if !self.shared_copies.is_empty() {
            // The barrier does not wait for threads that have exited, after a trap or a cancellation.
            ptx!(self.text, "barrier.sync 0");
        }
        for copy in std::mem::take(&mut self.shared_copies) {
            self.for_each_element(copy, |out, offset, address, next| {
                let ty = copy.identity.ty;
                let [total, old] = [ty; 2].map(|ty| out.temporary(ty));
                ptx!(out.text, "ld.shared.{} {total}, [{address}]", bits(ty));
                ptx!(out.text, "setp.eq.{} %test, {total}, {:#X}", bits(ty), copy.identity.bits);
                ptx!(out.text, "@%test bra {next}");
                let original = out.address_after(copy.array, offset);
                out.inline("atomic", copy.with, ty, &[original, total], old);
            });
        }
    }

    /// Emits a loop in which the block's threads share out a copy's elements. `visit` gets one's
    /// offset in bytes, its address, and the label that skips to the next.
    fn for_each_element(
        &mut self,
        copy: SharedCopy,
        visit: impl FnOnce(&mut Self, PtxValue, PtxValue, &str),
    ) {
        let (unique, position) = (self.unique(), self.temporary(Type::U32));
        let [offset, address] = [Type::U64; 2].map(|ty| self.temporary(ty));
        let (next, size) = (format!("NEXT_ELEMENT{unique}"), self.element_size(copy.array));
        ptx!(self.text, "mov.u32 {position}, %tid.x");
        label!(self.text, "ELEMENT{unique}");
        ptx!(self.text, ".pragma \"nounroll\"");
        ptx!(self.text, "setp.ge.u32 %test, {position}, {}", copy.len);
        ptx!(self.text, "@%test bra ELEMENTS_DONE{unique}");
        ptx!(self.text, "mul.wide.u32 {offset}, {position}, {size}");
        ptx!(self.text, "add.u64 {address}, {}, {offset}", copy.start);
        visit(self, offset, address, &next);
        label!(self.text, "{next}");
        ptx!(self.text, "mov.u32 %word, %ntid.x");
        ptx!(self.text, "add.u32 {position}, {position}, %word");
        ptx!(self.text, "bra ELEMENT{unique}");
        label!(self.text, "ELEMENTS_DONE{unique}");
    }
}
