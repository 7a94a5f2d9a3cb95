//! Emits the PTX for each kind of step: loads, stores, atomics, checks and branches.

use gpuvm_asm::plan::{ElementRef, Step, Value};
use gpuvm_asm::program::ArrayId;
use gpuvm_kernel::{Element, Op, Scalar, Type};

use super::emitter::Emitter;
use super::text::{PtxValue, bits, label, ptx, typed};
use crate::backend::KernelArg;

impl Emitter<'_> {
    pub fn step(&mut self, step: &Step) {
        match *step {
            Step::Compute { op, result, ref operands } => {
                self.compute_with_workarounds(op, self.register(result), operands)
            }
            Step::Read { result, place } => {
                let address = self.address(place);
                self.read(place.array, self.register(result), &address);
            }
            Step::Write { place, value } => {
                let address = self.address(place);
                self.write(place.array, value, &address);
            }
            Step::Update { with, result, place, value } => {
                let (done, value) = (format!("UPDATED{}", self.unique()), self.operand(value));
                if let Some(guard) = self.guard {
                    ptx!(self.text, "@!{guard} bra {done}");
                }
                self.update_shared_copy(place, value, &done);
                let (at, old, bits) = (self.element(place), self.register(result), bits(result.ty));
                match with {
                    Op::Exchange => {
                        ptx!(self.text, "atom.global.exch.{bits} {old}, [{at}], {value}")
                    }
                    Op::Cas => {
                        ptx!(self.text, "atom.global.cas.{bits} {old}, [{at}], {old}, {value}")
                    }
                    _ => self.inline("atomic", with, result.ty, &[at, value], old),
                }
                label!(self.text, "{done}");
            }
            Step::Clear(array) => self.clear(array),
            Step::Check { index, size, site } => self.check(index, size, site),
            Step::Assert { condition, value, site } => {
                let (condition, value) = (self.operand(condition), self.word(value));
                self.trap_if(
                    &format!("!{condition}"),
                    site,
                    value,
                    PtxValue::Literal(Scalar::new(0)),
                );
            }
            Step::Branch { condition, when, to } => {
                let condition = self.operand(condition);
                let (not, to) = (if when { "" } else { "!" }, self.label(to));
                ptx!(self.text, "@{not}{condition} bra {to}");
            }
            Step::Jump(to) | Step::Repeat(to) => {
                let to = self.label(to);
                ptx!(self.text, "bra {to}");
            }
            Step::Label(label) | Step::Head(label, _) => {
                let label = self.label(label);
                label!(self.text, "{label}");
            }
            Step::Call(ref call) => {
                self.call(call);
                self.poll();
            }
            // Threads may diverge to different bodies, so each is its own leader.
            Step::Leader { result, value } => {
                self.compute(Op::Mov, self.register(result), &[value])
            }
            Step::Invoke(ref invoke) => self.invoke(invoke),
            Step::Command(_) => unreachable!("a stage gives no commands"),
        }
    }

    pub fn is_read_only(&self, array: ArrayId) -> bool {
        // An object's only global arrays are tables.
        !self.is_private(array)
            && (self.links.inside.is_some() || !self.plan.writes(&self.stage.code, array))
    }

    pub fn space_to_read(&self, array: ArrayId) -> &'static str {
        if self.is_read_only(array) { "global.nc" } else { self.space(array) }
    }

    pub fn read(&mut self, array: ArrayId, to: PtxValue, address: &str) {
        let space = self.space_to_read(array);
        let (suffix, guard) = (self.stored_as(array), self.guard_prefix());
        let word = if to.ty() == Type::Bool { "%word".into() } else { to.to_string() };
        ptx!(self.text, "{guard}ld.{space}.{suffix} {word}, [{address}]");
        if to.ty() == Type::Bool {
            ptx!(self.text, "setp.ne.u32 {to}, %word, 0");
        }
    }

    pub fn write(&mut self, array: ArrayId, value: Value, address: &str) {
        let (value, space, suffix) = (self.word(value), self.space(array), self.stored_as(array));
        let guard = self.guard_prefix();
        ptx!(self.text, "{guard}st.{space}.{suffix} [{address}], {value}");
    }

    fn guard_prefix(&self) -> String {
        self.guard.map_or(String::new(), |guard| format!("@{guard} "))
    }

    pub fn is_private(&self, array: ArrayId) -> bool {
        self.private.0.contains_key(&array)
    }

    pub fn space(&self, array: ArrayId) -> &'static str {
        if self.is_private(array) && self.scratch_per_unit == 0 { "local" } else { "global" }
    }

    pub fn stored_as(&self, array: ArrayId) -> &'static str {
        match self.part.module.array(array).element {
            Element::Bool | Element::U8 => "u8",
            Element::I8 => "s8",
            Element::U16 => "u16",
            Element::I16 => "s16",
            element => typed(element.value_type()),
        }
    }

    /// The address operand for an element, as `register+offset`.
    pub fn address(&mut self, place: ElementRef) -> String {
        let (element, offset) = self.locate(place);
        format!("{element}+{offset}")
    }

    /// An element's address as a register and an offset, which leaves room to add a little more.
    pub fn locate(&mut self, place: ElementRef) -> (PtxValue, u32) {
        if self.scratch_per_unit > 0 && self.is_private(place.array) {
            return (self.address_in_scratch(place), 0);
        }
        let element = self.element(place);
        let offset = u64::from(place.offset) * self.element_size(place.array) as u64;
        if offset < 1 << 30 {
            return (element, offset as u32);
        }
        ptx!(self.text, "add.u64 {element}, {element}, {offset}");
        (element, 0)
    }

    /// The address of the element at a place's position, without its offset.
    fn element(&mut self, place: ElementRef) -> PtxValue {
        let (position, size) = (self.operand(place.position), self.element_size(place.array));
        let multiply = if position.ty().is_wide() { "mul.lo.s64" } else { "mul.wide.s32" };
        let bytes = self.temporary(Type::U64);
        ptx!(self.text, "{multiply} {bytes}, {position}, {size}");
        self.address_after(place.array, bytes)
    }

    /// The address `bytes` into an array. `ptxas` makes one instruction of a `mul.wide` and this
    /// `add`, but up to four of a `mad.wide`.
    pub fn address_after(&mut self, array: ArrayId, bytes: PtxValue) -> PtxValue {
        let (first, address) = (self.start_of(array), self.temporary(Type::U64));
        ptx!(self.text, "add.s64 {address}, {first}, {bytes}");
        address
    }

    pub fn start_of(&mut self, array: ArrayId) -> PtxValue {
        let offset = match self.private.0.get(&array) {
            None => return self.argument(KernelArg::Array(array, 0), Type::U64),
            Some(_) if self.links.inside.is_some() => {
                self.argument(KernelArg::Array(array, 0), Type::U64)
            }
            Some(bytes) => {
                PtxValue::Literal(Scalar::new(u64::from(bytes.start * self.private_copies)))
            }
        };
        let start = self.temporary(Type::U64);
        ptx!(self.text, "add.u64 {start}, %private, {offset}");
        start
    }

    pub fn element_size(&self, array: ArrayId) -> usize {
        self.part.module.array(array).element.size()
    }

    fn check(&mut self, index: Value, size: Value, site: u32) {
        let (index, size) = (self.operand(index), self.operand(size));
        self.test_outside(index, size);
        self.trap_if("%test", site, index, size);
    }

    /// Sets `%test` to whether a check fails.
    pub fn test_outside(&mut self, index: PtxValue, size: PtxValue) {
        if index.ty().is_wide() {
            ptx!(self.text, "cvt.u64.u32 %at, {size}");
            ptx!(self.text, "setp.ge.u64 %test, {index}, %at");
        } else {
            ptx!(self.text, "setp.ge.u32 %test, {index}, {size}");
        }
    }
}
