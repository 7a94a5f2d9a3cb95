//! Reduces in a loop when a stage has very many reductions, since `ptxas` takes quadratic time over
//! code that is emitted for each.
//!
//! Each such reduction has a row of local memory: the item's total, then its
//! [stack](super::reduction). Rows with the same combiner and type lie together, and one loop
//! reduces them all.

use gpuvm_asm::plan::Stage;
use gpuvm_kernel::launch::Frame;
use gpuvm_kernel::{Op, Scalar, Type};

use super::emitter::Emitter;
use super::reduction::{MAX_IN_REGISTERS, Partials, Reductions, WarpReduction, identity_word};
use super::text::{PtxValue, bits, label, ptx};
use crate::backend::KernelArg;

/// A row is two words, both in local memory and among the kernel's arguments.
const ROW_BYTES: usize = 16;

pub struct ReductionTable {
    rows: Vec<TableRow>,
    address: PtxValue,
    /// Where in the frame the first row's arguments are: its partials, then its levels.
    arguments: usize,
}

struct TableRow {
    reduction: usize,
    with: Op,
    identity: Scalar,
}

impl ReductionTable {
    /// `None` if all the stage's reductions fit in registers.
    pub fn new(out: &mut Emitter, stage: &Stage) -> Option<Self> {
        let rest = stage.reductions.iter().enumerate().skip(MAX_IN_REGISTERS);
        let mut rows: Vec<TableRow> = rest
            .map(|(reduction, it)| TableRow {
                reduction,
                with: it.with,
                identity: identity_word(it),
            })
            .collect();
        if rows.is_empty() {
            return None;
        }
        rows.sort_by_key(|row| (row.with, row.identity.ty as u8));

        let arguments = size_of::<Frame>() + 8 * out.arguments.list.len();
        for row in &rows {
            out.arguments.number(KernelArg::Partials(row.reduction));
            out.arguments.number(KernelArg::Levels(row.reduction));
        }
        let address = out.temporary(Type::U64);
        ptx!(out.text, ".local .align 8 .b8 totals[{}]", ROW_BYTES * rows.len());
        ptx!(out.text, "mov.u64 {address}, totals");
        Some(Self { rows, address, arguments })
    }

    /// Sets each total to its identity, which stays if there is no item.
    pub fn start(&self, out: &mut Emitter) {
        for (at, row) in self.rows.iter().enumerate() {
            self.store(out, at, PtxValue::Literal(row.identity));
        }
    }

    pub fn keep(&self, out: &mut Emitter) {
        for (at, row) in self.rows.iter().enumerate() {
            let total = out.word(out.code.entry().results[row.reduction]);
            self.store(out, at, total);
        }
    }

    fn store(&self, out: &mut Emitter, row: usize, total: PtxValue) {
        let (bits, offset) = (bits(total.ty()), ROW_BYTES * row);
        ptx!(out.text, "st.local.{bits} [{}+{offset}], {total}", self.address);
    }

    pub fn reduce_warp(&self, out: &mut Emitter, totals: &Reductions) {
        let [row, end, arguments, partials] = [Type::U64; 4].map(|ty| out.temporary(ty));
        ptx!(out.text, "mov.b64 {row}, {}", self.address);
        ptx!(out.text, "add.u64 {arguments}, %frame, {}", self.arguments);
        for group in self.rows.chunk_by(|a, b| (a.with, a.identity) == (b.with, b.identity)) {
            let (TableRow { with, identity, .. }, unique) = (&group[0], out.unique());
            let [total, stack] = [identity.ty; 2].map(|ty| out.temporary(ty));
            let (bits, levels) = (bits(identity.ty), out.temporary(Type::U32));
            ptx!(out.text, "add.u64 {end}, {row}, {}", ROW_BYTES * group.len());
            label!(out.text, "ROW{unique}");
            ptx!(out.text, ".pragma \"nounroll\"");
            ptx!(out.text, "ld.local.{bits} {total}, [{row}]");
            ptx!(out.text, "ld.local.{bits} {stack}, [{row}+8]");
            ptx!(out.text, "ld.global.nc.b64 {partials}, [{arguments}]");
            ptx!(out.text, "ld.global.nc.b32 {levels}, [{arguments}+8]");
            let partials = Partials::Loaded(partials);
            let tree = WarpReduction {
                partials,
                with: *with,
                identity: *identity,
                is_ordered: true,
                levels,
                stack,
            };
            totals.reduce_one(out, &tree, total);
            ptx!(out.text, "st.local.{bits} [{row}+8], {stack}");
            ptx!(out.text, "add.u64 {row}, {row}, {ROW_BYTES}");
            ptx!(out.text, "add.u64 {arguments}, {arguments}, {ROW_BYTES}");
            ptx!(out.text, "setp.lt.u64 %test, {row}, {end}");
            ptx!(out.text, "@%test bra ROW{unique}");
        }
    }
}
