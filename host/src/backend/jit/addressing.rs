//! Address folding, redundant load elimination and vectorisation, for straight-line code that
//! has been unrolled or interleaved.
//!
//! `ptxas` cannot tell that `a[i + 1]` lies next to `a[i]`, since `i + 1` might wrap. Here every
//! position is known to be in bounds. So each `i32` is tracked as a base plus a constant, and the
//! constant becomes the instruction's offset. Reads at one base, of an array that the code does not write, can then be
//! compared: equal ones share a load, and aligned neighbours become a vector load.
//!
//! ```text
//! a[4*i], a[4*i + 1], a[4*i + 2], a[4*i + 3], a[4*i]  =>  ld.global.nc.v4.f32 {x, y, z, w}, [base]
//! ```
//!
//! A write that may be part of a vector waits for its neighbours in the same way.
//!
//! In a full tile, the checks of indices at one base likewise become tests of the least and the
//! greatest. A thread that fails one runs its items again in the guarded tile, which traps.

use std::collections::BTreeMap;

use gpuvm_asm::plan::{ElementRef, Step, Value};
use gpuvm_asm::program::ArrayId;
use gpuvm_kernel::{Op, Scalar, Type};
use rustc_hash::{FxHashMap, FxHashSet};

use super::emitter::{Emitter, load};
use super::shared_tile::{self, StridedRead};
use super::text::{PtxValue, ptx, typed};
use crate::backend::KernelArg;

const ZERO: PtxValue = PtxValue::Literal(Scalar { ty: Type::I32, bits: 0 });
/// The largest constant, in elements, that is folded into an instruction's offset.
const MAX_OFFSET: u32 = 1 << 20;
const VECTOR_BYTES: usize = 16;

pub fn is_straight_line(step: &Step) -> bool {
    matches!(step, Step::Compute { .. } | Step::Read { .. } | Step::Write { .. })
}

/// The approximate size of `steps` in machine instructions.
pub fn size_of_all(steps: &[Step]) -> u32 {
    let size = |step: &Step| match step {
        Step::Compute { op, .. } if op.is_heavy() => 16,
        _ => 1,
    };
    steps.iter().map(size).sum()
}

/// A value as `base + constant`, wrapping.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Affine {
    /// A register that is never written again.
    base: PtxValue,
    constant: i32,
    /// How many of the base's low bits are known to be 0.
    zeros: u32,
}

/// A read of an array that is not written here, whose instruction is not yet chosen.
struct Read {
    /// The position in the text at which the value is first needed.
    at: usize,
    array: ArrayId,
    base: Affine,
    /// A register with the address of the base's element. The read is `distance` elements on.
    address: PtxValue,
    distance: i32,
    to: PtxValue,
}

/// A write that is held back, in case its neighbours follow.
struct Write {
    /// Which of a coarsened loop's items makes it.
    item: u32,
    array: ArrayId,
    base: Affine,
    address: PtxValue,
    distance: i32,
    value: PtxValue,
}

/// The checks of `base + constant` against one size, for all the `constants` at once.
struct RangeCheck {
    /// The position in the text of the first of them.
    at: usize,
    base: PtxValue,
    size: PtxValue,
    constants: [i32; 2],
}

#[derive(Default)]
pub struct AddressCombiner {
    /// The routine's earlier text, set aside until [`end`](Self::end).
    before: String,
    written: FxHashSet<ArrayId>,
    affines: FxHashMap<PtxValue, Affine>,
    bases: FxHashMap<(Op, Affine, Affine), PtxValue>,
    addresses: FxHashMap<(ArrayId, PtxValue), PtxValue>,
    /// For a base that is the counter times a constant, that constant.
    strides: FxHashMap<PtxValue, i32>,
    reads: Vec<Read>,
    writes: Vec<Write>,
    /// The bytes that each array must be aligned to, for its vector accesses.
    alignments: BTreeMap<ArrayId, usize>,
    /// By array, base and distance: the register that gets each element, and how many `tests` must
    /// pass before it is known to exist.
    elements: FxHashMap<(ArrayId, PtxValue, i32), (PtxValue, u32)>,
    ranges: Vec<RangeCheck>,
    /// The checks and assertions so far, and how many of them a branch has followed.
    tests: u32,
    tests_acted_on: u32,
}

/// Code whose vector accesses need some arrays to be aligned.
pub struct AlignedCode {
    pub text: String,
    alignments: BTreeMap<ArrayId, usize>,
}

impl AlignedCode {
    /// Branches to `otherwise` unless the arrays are aligned. A caller's array need not be.
    pub fn require_alignment(&self, out: &mut Emitter, otherwise: &str) {
        for (&array, bytes) in &self.alignments {
            let address = out.argument(KernelArg::Array(array, 0), Type::U64);
            ptx!(out.text, "cvt.u32.u64 %word, {address}");
            ptx!(out.text, "and.b32 %word, %word, {}", bytes - 1);
            ptx!(out.text, "setp.ne.u32 %test, %word, 0");
            ptx!(out.text, "@%test bra {otherwise}");
        }
    }
}

impl Affine {
    fn of_base(base: PtxValue, zeros: u32) -> Self {
        Self { base, constant: 0, zeros }
    }

    fn base(self) -> Self {
        Self { constant: 0, ..self }
    }

    fn plus(self, more: i32) -> Self {
        Self { constant: self.constant.wrapping_add(more), ..self }
    }
}

impl AddressCombiner {
    /// `steps` are all that it will be given, perhaps many times over.
    pub fn begin(out: &mut Emitter, steps: &[Step]) -> Self {
        let written = steps.iter().filter_map(|step| match step {
            Step::Write { place, .. } | Step::Update { place, .. } => Some(place.array),
            _ => None,
        });
        Self {
            before: std::mem::take(&mut out.text),
            written: written.collect(),
            ..Self::default()
        }
    }

    /// Records a loop's counter, and how many of its low bits are 0.
    pub fn count_with(&mut self, out: &mut Emitter, counter: PtxValue, zeros: u32) {
        let base = out.copy_of(counter);
        self.affines.insert(counter, Affine::of_base(base, zeros));
        self.strides.insert(base, 1);
    }

    /// Sets an integer register to another plus a constant.
    pub fn set(&mut self, out: &mut Emitter, register: PtxValue, from: PtxValue, more: u32) {
        if register.ty() == Type::I32 {
            let affine = self.affine(out, from).plus(more as i32);
            self.affines.insert(register, affine);
        }
        ptx!(out.text, "add.{} {register}, {from}, {more}", typed(register.ty()));
    }

    pub fn step(&mut self, out: &mut Emitter, step: &Step) {
        let mut affine = None;
        let mut found = None;
        if let Step::Read { place, .. } | Step::Write { place, .. } | Step::Update { place, .. } =
            *step
        {
            self.act_on_tests(out);
            found = is_straight_line(step).then(|| self.locate(out, place)).flatten();
            // The writes of different items have no order.
            let writer = matches!(step, Step::Write { .. }).then_some(out.item);
            let is_apart = |it: &Write| {
                writer.is_some_and(|item| item != it.item)
                    || found.is_some_and(|(base, _, at)| it.base == base && it.distance != at)
            };
            self.release(out, |it| it.array == place.array && !is_apart(it));
        }
        match *step {
            Step::Check { index, size, .. } => self.check(out, index, size),
            Step::Assert { condition, .. } => {
                let condition = out.operand(condition);
                ptx!(out.text, "not.pred %test, {condition}");
                self.fail_on_test(out);
            }
            Step::Compute { op: op @ (Op::Sqrt | Op::Rsqrt), result, ref operands }
                if result.ty == Type::F32 =>
            {
                out.root(result, operands[0], op == Op::Rsqrt)
            }
            Step::Compute { op, result, ref operands } => {
                affine = (result.ty == Type::I32).then(|| self.follow(out, op, operands)).flatten();
                out.step(step);
            }
            Step::Read { result, place } if let Some(found) = found => {
                self.read(out, place.array, found, out.register(result))
            }
            Step::Write { place, value } if let Some(found) = found => {
                self.write(out, place.array, found, value)
            }
            _ => out.step(step),
        }
        for &var in step.writes() {
            self.affines.remove(&out.register(var));
            self.affines.extend(affine.map(|affine| (out.register(var), affine)));
        }
    }

    /// Records that a register has been written in some other way.
    pub fn forget(&mut self, register: PtxValue) {
        self.affines.remove(&register);
    }

    fn check(&mut self, out: &mut Emitter, index: Value, size: Value) {
        let is_mergeable = index.ty() == Type::I32 && size.var().is_none() && out.guard.is_none();
        let (index, size) = (out.operand(index), out.operand(size));
        let affine = is_mergeable.then(|| self.affine(out, index));
        let Some(Affine { base, constant, .. }) =
            affine.filter(|it| it.constant.unsigned_abs() <= MAX_OFFSET)
        else {
            out.test_outside(index, size);
            return self.fail_on_test(out);
        };
        match self.ranges.iter_mut().find(|it| (it.base, it.size) == (base, size)) {
            Some(RangeCheck { constants: [least, greatest], .. }) => {
                (*least, *greatest) = (constant.min(*least), constant.max(*greatest));
            }
            None => {
                self.ranges.push(RangeCheck {
                    at: out.text.len(),
                    base,
                    size,
                    constants: [constant; 2],
                });
                self.tests += 1;
            }
        }
    }

    /// Clears `%fast_path` if `%test` holds for an active item.
    fn fail_on_test(&mut self, out: &mut Emitter) {
        if let Some(guard) = out.guard {
            ptx!(out.text, "and.pred %test, %test, {guard}");
        }
        ptx!(out.text, "and.pred %fast_path, %fast_path, !%test");
        self.tests += 1;
    }

    fn act_on_tests(&mut self, out: &mut Emitter) {
        if std::mem::replace(&mut self.tests_acted_on, self.tests) != self.tests {
            ptx!(out.text, "@!%fast_path bra GUARDED");
        }
    }

    fn affine(&mut self, out: &mut Emitter, operand: PtxValue) -> Affine {
        match operand {
            PtxValue::Literal(constant) => Affine::of_base(ZERO, 32).plus(constant.bits as i32),
            _ => *self
                .affines
                .entry(operand)
                .or_insert_with(|| Affine::of_base(out.copy_of(operand), 0)),
        }
    }

    /// The affine form of an `i32` operation's result, if it has one.
    fn follow(&mut self, out: &mut Emitter, op: Op, operands: &[Value]) -> Option<Affine> {
        if !matches!(op, Op::Mov | Op::Add | Op::Mul | Op::Fma) {
            return None;
        }
        let mut affines = Vec::new();
        for &value in operands {
            let operand = out.operand(value);
            affines.push(self.affine(out, operand));
        }
        Some(match (op, &affines[..]) {
            (Op::Add, &[a, b]) => self.add(out, a, b),
            (Op::Mul, &[a, b]) => self.multiply(out, a, b),
            (Op::Fma, &[a, b, c]) => {
                let product = self.multiply(out, a, b);
                self.add(out, product, c)
            }
            _ => affines[0],
        })
    }

    fn add(&mut self, out: &mut Emitter, a: Affine, b: Affine) -> Affine {
        match (a.base, b.base) {
            (ZERO, _) => b.plus(a.constant),
            (_, ZERO) => a.plus(b.constant),
            _ => {
                let base = self.base(out, Op::Add, a.base(), b.base());
                Affine::of_base(base, a.zeros.min(b.zeros)).plus(a.constant).plus(b.constant)
            }
        }
    }

    fn multiply(&mut self, out: &mut Emitter, a: Affine, b: Affine) -> Affine {
        let (affine, factor) = if a.base == ZERO { (b, a) } else { (a, b) };
        if factor.base != ZERO {
            return Affine::of_base(self.base(out, Op::Mul, a, b), 0);
        }
        let zeros = (affine.zeros + factor.constant.trailing_zeros()).min(32);
        let base = self.base(out, Op::Mul, affine.base(), factor);
        if self.strides.get(&affine.base) == Some(&1) && factor.constant > 1 {
            self.strides.insert(base, factor.constant);
        }
        Affine::of_base(base, zeros).plus(affine.constant.wrapping_mul(factor.constant))
    }

    /// A register with the sum or product of two values, which is computed only once.
    fn base(&mut self, out: &mut Emitter, op: Op, a: Affine, b: Affine) -> PtxValue {
        *self.bases.entry((op, a, b)).or_insert_with(|| {
            let [a, b] = [a, b].map(|Affine { base, constant, .. }| {
                if constant == 0 {
                    return base;
                }
                let value = out.temporary(Type::I32);
                ptx!(out.text, "add.s32 {value}, {base}, {constant}");
                value
            });
            let (result, name) =
                (out.temporary(Type::I32), if op == Op::Add { "add" } else { "mul.lo" });
            ptx!(out.text, "{name}.s32 {result}, {a}, {b}");
            result
        })
    }

    /// An element's base, a register with the base's address, and its distance from there.
    fn locate(&mut self, out: &mut Emitter, place: ElementRef) -> Option<(Affine, PtxValue, i32)> {
        // The position of an item that is not active may lie anywhere.
        if out.guard.is_some() || place.position.ty().is_wide() || out.is_private(place.array) {
            return None;
        }
        let position = out.operand(place.position);
        let affine = self.affine(out, position);
        if affine.constant.unsigned_abs().max(place.offset) > MAX_OFFSET {
            return None;
        }
        let address = *self.addresses.entry((place.array, affine.base)).or_insert_with(|| {
            // The position lies in 0..2^31, so the base is exact if read with the right sign.
            let sign = if affine.constant < 0 { "u32" } else { "s32" };
            let (bytes, size) = (out.temporary(Type::U64), out.element_size(place.array));
            ptx!(out.text, "mul.wide.{sign} {bytes}, {}, {size}", affine.base);
            out.address_after(place.array, bytes)
        });
        Some((affine.base(), address, affine.constant + place.offset as i32))
    }

    fn read(
        &mut self,
        out: &mut Emitter,
        array: ArrayId,
        found: (Affine, PtxValue, i32),
        to: PtxValue,
    ) {
        let (base, address, distance) = found;
        if self.written.contains(&array) {
            return out.read(array, to, &displaced(out, array, address, distance));
        }
        let (element, _) =
            *self.elements.entry((array, base.base, distance)).or_insert_with(|| {
                let to = out.temporary(to.ty());
                self.reads.push(Read { at: out.text.len(), array, base, address, distance, to });
                (to, self.tests)
            });
        ptx!(out.text, "mov.{} {to}, {element}", typed(to.ty()));
    }

    fn write(
        &mut self,
        out: &mut Emitter,
        array: ArrayId,
        found: (Affine, PtxValue, i32),
        value: Value,
    ) {
        let ((base, address, distance), size) = (found, out.element_size(array));
        let width = (VECTOR_BYTES / size).min(1 << base.zeros.min(2));
        if size < 4 || width < 2 {
            return out.write(array, value, &displaced(out, array, address, distance));
        }
        let (value, item) = (out.operand(value), out.item);
        self.writes.push(Write { item, array, base, address, distance, value: out.copy_of(value) });
        let first = distance & -(width as i32);
        let is_part = |it: &Write| {
            (it.item, it.array) == (item, array)
                && (first..first + width as i32).contains(&it.distance)
        };
        if self.writes.iter().filter(|it| is_part(it)).count() < width {
            return;
        }
        let mut parts = Vec::from_iter(self.writes.extract_if(.., |it| is_part(it)));
        parts.sort_by_key(|it| it.distance);
        let values = Vec::from_iter(parts.iter().map(|it| it.value.to_string())).join(", ");
        let (suffix, to) = (out.stored_as(array), displaced(out, array, address, first));
        ptx!(out.text, "st.global.v{width}.{suffix} [{to}], {{{values}}}");
        self.align(array, size * width);
    }

    /// Emits some of the writes that are held back, each by itself.
    fn release(&mut self, out: &mut Emitter, mut is_due: impl FnMut(&Write) -> bool) {
        for Write { array, address, distance, value, .. } in
            self.writes.extract_if(.., |it| is_due(it))
        {
            let (suffix, to) = (out.stored_as(array), displaced(out, array, address, distance));
            ptx!(out.text, "st.global.{suffix} [{to}], {value}");
        }
    }

    fn align(&mut self, array: ArrayId, bytes: usize) {
        let alignment = self.alignments.entry(array).or_default();
        *alignment = bytes.max(*alignment);
    }

    /// The arrays that `iterations` iterations read densely, as many as fit a shared-memory tile.
    pub fn strided(&self, out: &mut Emitter, iterations: u32) -> Vec<StridedRead> {
        let mut strided: Vec<StridedRead> = Vec::new();
        // A tile is loaded ahead of the checks that its elements may depend on.
        if self.tests > 0 {
            return strided;
        }
        for &Read { array, base, .. } in self.reads.iter().filter(|read| read.distance == 0) {
            let Some(&stride @ 1..=4) = self.strides.get(&base.base) else { continue };
            let (size, count) = (out.element_size(array) as u32, iterations as i32 * stride);
            let of_array = || self.reads.iter().filter(|read| read.array == array);
            let at_base = || of_array().filter(|read| read.base.base == base.base);
            let iteration_bytes = stride as u32 * size;
            let taken: u32 = strided.iter().map(|access| access.iteration_bytes).sum();
            if size >= 4
                && out.is_read_only(array)
                && taken + iteration_bytes <= shared_tile::BYTES_PER_ITERATION
                && strided.iter().all(|access| access.array != array)
                && at_base().all(|read| (0..count).contains(&read.distance))
                && at_base().count() == count as usize
            {
                let cursor = out.temporary(Type::U32);
                strided.push(StridedRead { array, stride: stride as u32, iteration_bytes, cursor });
            }
        }
        strided
    }

    /// Inserts the loads, and restores the routine's earlier text. The reads in `from_shared`,
    /// which cover `iterations` iterations, load from shared memory.
    pub fn end(
        mut self,
        out: &mut Emitter,
        from_shared: &[StridedRead],
        iterations: u32,
    ) -> AlignedCode {
        self.act_on_tests(out);
        self.release(out, |_| true);
        let (text, mut copied) = (std::mem::take(&mut out.text), 0);
        let mut ranges = std::mem::take(&mut self.ranges).into_iter().peekable();
        let mut copy_until = |out: &mut Emitter, end: usize| {
            while let Some(range) = ranges.next_if(|range| range.at < end) {
                out.text += &text[std::mem::replace(&mut copied, range.at)..range.at];
                for constant in range.constants {
                    ptx!(out.text, "add.s32 %word, {}, {constant}", range.base);
                    ptx!(out.text, "setp.lt.u32 %test, %word, {}", range.size);
                    ptx!(out.text, "and.pred %fast_path, %fast_path, %test");
                }
            }
            out.text += &text[std::mem::replace(&mut copied, end)..end];
        };
        for mut read in std::mem::take(&mut self.reads) {
            copy_until(out, read.at);
            let (array, size) = (read.array, out.element_size(read.array));
            if !self.elements.contains_key(&(array, read.base.base, read.distance)) {
                continue;
            }
            let stride = self.strides.get(&read.base.base).map(|&stride| stride as u32);
            let access =
                from_shared.iter().find(|it| (it.array, Some(it.stride)) == (array, stride));
            if let Some(access) = access {
                read.address = access.cursor;
                read.base.zeros = (access.stride * iterations).trailing_zeros();
            }
            let (space, suffix) =
                (access.map_or(out.space_to_read(array), |_| "shared"), out.stored_as(array));
            let Some((first, registers)) = self.take_vector(&read, size) else {
                let from = displaced(out, array, read.address, read.distance);
                load(&mut out.text, space, suffix, read.to, &from);
                continue;
            };
            self.align(array, size * registers.len());
            let (width, from) = (registers.len(), displaced(out, array, read.address, first));
            ptx!(out.text, "ld.{space}.v{width}.{suffix} {{{}}}, [{from}]", registers.join(", "));
        }
        copy_until(out, text.len());
        AlignedCode {
            text: std::mem::replace(&mut out.text, self.before),
            alignments: self.alignments,
        }
    }

    /// Takes the widest aligned vector around `read` of which every element is needed. Returns the
    /// distance of its first element, and its registers.
    fn take_vector(&mut self, read: &Read, size: usize) -> Option<(i32, Vec<String>)> {
        let key = |distance| (read.array, read.base.base, distance);
        let around = |width: i32| read.distance & -width..(read.distance & -width) + width;
        let (_, tests) = self.elements[&key(read.distance)];
        let is_ready = |distance| self.elements.get(&key(distance)).is_some_and(|it| it.1 <= tests);
        let fits = |&width: &i32| {
            (4..=VECTOR_BYTES / width as usize).contains(&size)
                && width.ilog2() <= read.base.zeros
                && around(width).all(is_ready)
        };
        let distances = around([4, 2].into_iter().find(fits)?);
        let registers = distances.clone().filter_map(|it| self.elements.remove(&key(it)));
        Some((distances.start, registers.map(|(register, _)| register.to_string()).collect()))
    }
}

fn displaced(out: &Emitter, array: ArrayId, address: PtxValue, elements: i32) -> String {
    format!("{address}+{}", elements * out.element_size(array) as i32)
}
