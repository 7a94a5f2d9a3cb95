//! The kernel around a stage's body: finds the warp's unit, and walks its items.
//!
//! `%number` is the number, in the unit, of the thread's next item. The loop takes 32 items a turn,
//! or a whole tile where a thread has several items and all of the tile lies inside the stage.

use std::mem::offset_of;

use gpuvm_asm::plan::{Plan, Stage};
use gpuvm_kernel::Type;
use gpuvm_kernel::grid::Axis;
use gpuvm_kernel::launch::{Frame, WARP};

use super::emitter::Emitter;
use super::text::{Operand, label, ptx};
use super::totals::Totals;
use super::{ENTRY, Target, WARPS_A_BLOCK};
use crate::gpu::launch::Argument;

/// The registers that place a unit along an axis; see [`Axis`].
struct Along {
    first: Operand,
    room: Operand,
    /// The innermost axis needs no shift, and the outermost no mask.
    shift: Option<Operand>,
    mask: Option<Operand>,
}

/// The stage's functions and kernel, and the arguments that they take.
pub fn emit(
    plan: &Plan,
    stage: &Stage,
    target: Target,
    items: u32,
    blocks: u32,
) -> (String, Vec<Argument>) {
    let mut emitter = Emitter::new(plan, stage, target);
    let entry = stage.code.routines.len() - 1;
    let mut code = format!("// The stage at line {}.\n", stage.line);
    if plan.settings.fast_math {
        code += "// fast-math\n";
    }
    code += &emitter.bodies();
    code.extend((0..entry).map(|routine| emitter.function(routine)));

    emitter.begin_routine(entry, items);
    emitter.walk(stage, items);
    let threads = WARPS_A_BLOCK * WARP;
    code += &format!(".visible .entry {ENTRY}(.param .b64 frame)\n");
    code += &format!(".maxntid {threads}, 1, 1\n.minnctapersm {blocks}\n");
    let opening = emitter.opening();
    (code + &emitter.end_routine(&opening), emitter.arguments.list)
}

impl Emitter<'_> {
    fn opening(&self) -> String {
        let mut text = String::new();
        self.declare_private(&mut text);
        ptx!(text, "ld.param.b64 %frame, [frame]");
        ptx!(text, "mov.u32 %number, %tid.x");
        ptx!(text, "shr.u32 %unit, %number, 5");
        ptx!(text, "and.b32 %number, %number, 31");
        ptx!(text, "mov.u32 %word, %ctaid.x");
        ptx!(text, "mad.lo.u32 %unit, %word, {WARPS_A_BLOCK}, %unit");
        // This shows the driver's compiler that the whole warp has one unit.
        ptx!(text, "shfl.sync.idx.b32 %unit, %unit, 0, 31, -1");
        ptx!(text, "ld.global.nc.u32 %word, [%frame+{}]", offset_of!(Frame, grid.units));
        ptx!(text, "setp.ge.u32 %test, %unit, %word");
        ptx!(text, "@%test exit");
        ptx!(text, "mov.u32 %ticks, 0");
        text
    }

    fn walk(&mut self, stage: &Stage, items: u32) {
        let entry = self.code.entry();
        let axes: Vec<Along> = (0..entry.params.len()).map(|axis| self.along(axis)).collect();
        let unit_bits = self.frame_field(offset_of!(Frame, grid.unit_bits), Type::U32);
        let totals = Totals::new(self, stage, unit_bits);

        label!(self.text, "NEXT");
        self.tick();
        if items > 1 {
            self.whole_tile(&axes, &totals, items);
        }
        label!(self.text, "SINGLE");
        let pending = totals.start(self);
        self.set_counters(&axes, Some("OUTSIDE"));
        entry.steps.iter().for_each(|step| self.step(step));
        totals.keep(self, &pending);
        label!(self.text, "OUTSIDE");
        totals.reduce_warp(self, &pending);
        ptx!(self.text, "add.u32 %number, %number, {WARP}");

        label!(self.text, "MORE");
        ptx!(self.text, "shr.u32 %word, %number, {unit_bits}");
        ptx!(self.text, "setp.eq.u32 %test, %word, 0");
        ptx!(self.text, "@%test bra NEXT");
        ptx!(self.text, "ret");
    }

    /// Runs the thread's items side by side, step by step, if this is the start of such a tile.
    fn whole_tile(&mut self, axes: &[Along], totals: &Totals, items: u32) {
        let (tile, last) = (WARP * items, self.temporary(Type::U32));
        // A tile's last item lies farthest along every axis. So a tile that fails this test at its
        // start fails it all the way, and one that passes is never entered in the middle.
        ptx!(self.text, "or.b32 {last}, %number, {}", tile - 1);
        for axis in axes {
            let offset = self.offset(axis, last);
            ptx!(self.text, "setp.ge.u32 %test, {offset}, {}", axis.room);
            ptx!(self.text, "@%test bra SINGLE");
        }
        totals.require_levels(self, tile.ilog2(), "SINGLE");

        for item in 0..items {
            self.item = item;
            self.set_counters(axes, None);
        }
        for step in &self.code.entry().steps {
            for item in 0..items {
                self.item = item;
                self.step(step);
            }
        }
        totals.reduce_tile(self, items);
        self.item = 0;
        ptx!(self.text, "add.u32 %number, %number, {tile}");
        ptx!(self.text, "bra MORE");
    }

    /// Sets the present item's counters, and goes to `outside`, if given, when there is no such
    /// item.
    fn set_counters(&mut self, axes: &[Along], outside: Option<&str>) {
        let number = self.temporary(Type::U32);
        ptx!(self.text, "add.u32 {number}, %number, {}", WARP * self.item);
        for (axis, &counter) in axes.iter().zip(&self.code.entry().params) {
            let (offset, counter) = (self.offset(axis, number), self.register(counter));
            if let Some(outside) = outside {
                ptx!(self.text, "setp.ge.u32 %test, {offset}, {}", axis.room);
                ptx!(self.text, "@%test bra {outside}");
            }
            if counter.ty().is_wide() {
                ptx!(self.text, "mad.wide.u32 {counter}, {offset}, 1, {}", axis.first);
            } else {
                ptx!(self.text, "add.u32 {counter}, {offset}, {}", axis.first);
            }
        }
    }

    fn offset(&mut self, axis: &Along, mut number: Operand) -> Operand {
        for (instruction, by) in [("shr.u32", axis.shift), ("and.b32", axis.mask)] {
            if let Some(by) = by {
                let from = std::mem::replace(&mut number, self.temporary(Type::U32));
                ptx!(self.text, "{instruction} {number}, {from}, {by}");
            }
        }
        number
    }

    fn along(&mut self, axis: usize) -> Along {
        let counters = &self.code.entry().params;
        let (is_outermost, is_innermost) = (axis == 0, axis + 1 == counters.len());
        let start = offset_of!(Frame, grid.axes) + axis * size_of::<Axis>();
        macro_rules! field {
            ($($name:ident).+: $ty:ident) => {
                self.frame_field(start + offset_of!(Axis, $($name).+), Type::$ty)
            };
        }

        let (bits, first, count) =
            (field!(bits: U32), field!(counter.start: U64), field!(counter.count: U64));
        ptx!(self.text, "mov.u32 %word, %unit");
        if !is_innermost {
            let stride = field!(unit_stride: U32);
            ptx!(self.text, "div.u32 %word, %word, {stride}");
        }
        if !is_outermost {
            let units = field!(units: U32);
            ptx!(self.text, "rem.u32 %word, %word, {units}");
        }
        ptx!(self.text, "cvt.u64.u32 %at, %word");
        ptx!(self.text, "shl.b64 %at, %at, {bits}");
        ptx!(self.text, "add.u64 {first}, {first}, %at");
        ptx!(self.text, "sub.u64 {count}, {count}, %at");
        ptx!(self.text, "min.u64 {count}, {count}, 0xFFFFFFFF");

        let mut narrowed = |wide: Operand| {
            let narrow = self.temporary(Type::U32);
            ptx!(self.text, "cvt.u32.u64 {narrow}, {wide}");
            narrow
        };
        let (room, first) =
            (narrowed(count), if counters[axis].ty.is_wide() { first } else { narrowed(first) });
        let mask = (!is_outermost).then(|| {
            let mask = self.temporary(Type::U32);
            ptx!(self.text, "shl.b32 {mask}, 1, {bits}");
            ptx!(self.text, "sub.u32 {mask}, {mask}, 1");
            mask
        });
        Along { first, room, mask, shift: (!is_innermost).then(|| field!(shift: U32)) }
    }

    fn frame_field(&mut self, offset: usize, ty: Type) -> Operand {
        let register = self.temporary(ty);
        ptx!(self.text, "ld.global.nc.{ty} {register}, [%frame+{offset}]");
        register
    }
}
