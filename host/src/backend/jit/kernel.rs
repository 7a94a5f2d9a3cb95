//! Emits the kernel around a stage's body: it finds the warp's unit, and loops over its tiles.
//!
//! With several items to a thread, the body is emitted twice. A **full tile** lies wholly inside
//! the stage, and needs no bounds tests. Any other tile runs the **guarded** version, which is also
//! the fallback when a full tile's assumptions fail: alignment, a check, or a
//! [fast path](super::fast_path).
//!
//! `%number` is the number, in the unit, of the thread's first item in the current tile. Its others
//! follow 32 apart, so a warp's accesses coalesce whatever an array's alignment.

use std::mem::offset_of;

use gpuvm_asm::plan::{Plan, Stage, Step, Uniformity};
use gpuvm_kernel::Type;
use gpuvm_kernel::grid::{Axis, UnitShape};
use gpuvm_kernel::launch::{Frame, WARP};

use super::ENTRY;
use super::addressing::AddressCombiner;
use super::config::{Coarsening, KernelConfig};
use super::emitter::Emitter;
use super::fast_path::has_fast_path;
use super::objects::Objects;
use super::reduction::Reductions;
use super::reduction_per_lane::{self, LaneReductions};
use super::shared_tile::SharedTile;
use super::target_per_lane::LaneLayout;
use super::text::{PtxValue, bits, label, ptx};
use crate::backend::KernelArg;

/// The registers that locate the warp's unit along one [`Axis`]. `first` is the unit's first
/// counter value, and offsets below `extent` lie inside the stage.
pub struct UnitAxis {
    first: PtxValue,
    pub extent: PtxValue,
    pub bits: PtxValue,
    /// The innermost axis needs no shift, and the outermost no mask.
    shift: Option<PtxValue>,
    mask: Option<PtxValue>,
}

/// The stage's functions and kernel, and the arguments that they take. `shared` holds the
/// variables that a thread's items share.
pub fn emit(
    plan: &Plan,
    stage: &Stage,
    architecture: u32,
    config: KernelConfig,
    shared: Uniformity,
    objects: Objects,
) -> (String, Vec<KernelArg>) {
    let mut emitter = Emitter::new(plan, stage, architecture);
    emitter.links.objects = objects;
    let entry = stage.code.routines.len() - 1;
    let mut code = String::from(if plan.settings.fast_math { "// fast-math\n" } else { "" });
    code += &emitter.bodies();
    code.extend((0..entry).map(|routine| emitter.function(routine)));

    emitter.begin_routine(entry, config.items);
    (emitter.shared_tile, emitter.polls_inline) = (SharedTile::Unused, config.polls_inline);
    let copies = if let Coarsening::Lockstep(items) = config.coarsening { items } else { 1 };
    emitter.declare_private(false, copies);
    emitter.loop_over_tiles(stage, config, shared);
    code += &format!(".visible .entry {ENTRY}(.param .b64 frame)\n");
    code += &format!(".maxntid {}, 1, 1\n.minnctapersm {}\n", config.warps * WARP, config.blocks);
    let opening = emitter.opening(config);
    (code + &emitter.end_routine(&opening), emitter.arguments.list)
}

impl Emitter<'_> {
    fn opening(&self, config: KernelConfig) -> String {
        let mut text = String::new();
        self.declare_shared_tiles(&mut text, config.warps);
        ptx!(text, "ld.param.b64 %frame, [frame]");
        ptx!(text, "mov.u32 %number, %tid.x");
        ptx!(text, "shr.u32 %unit, %number, 5");
        ptx!(text, "and.b32 %number, %number, 31");
        ptx!(text, "mov.u32 %tile, %ntid.x");
        ptx!(text, "shr.u32 %tile, %tile, 5");
        ptx!(text, "mov.u32 %word, %ctaid.x");
        ptx!(text, "mad.lo.u32 %unit, %word, %tile, %unit");
        // The broadcast proves to `ptxas` that `%unit` is uniform across the warp.
        ptx!(text, "shfl.sync.idx.b32 %unit, %unit, 0, 31, -1");
        ptx!(text, "mov.u32 %tile, 0");
        ptx!(text, "setp.eq.u32 %fast_path, 0, 0");
        text
    }

    fn loop_over_tiles(&mut self, stage: &Stage, config: KernelConfig, mut shared: Uniformity) {
        let mut axes = self.find_unit();
        let can_renumber = config.items > 1 && !self.code.traits.can_trap;
        if can_renumber && config.unit_shape == UnitShape::BLOCKED && axes.len() > 1 {
            self.align_unit(&mut axes);
        }
        let unit_bits = self.frame_field(offset_of!(Frame, grid.unit_bits), Type::U32);
        let is_lockstep = matches!(config.coarsening, Coarsening::Lockstep(_));
        let per_lane = reduction_per_lane::is_used(stage, is_lockstep)
            .then(|| LaneReductions::new(self, stage, unit_bits));
        let reductions = if per_lane.is_some() { &[][..] } else { &stage.reductions };
        let totals = Reductions::new(self, reductions, unit_bits, config.reduces_in_block);
        // Loading this after the frame's other fields lets the loads overlap.
        let units = self.frame_field(offset_of!(Frame, grid.units), Type::U32);
        if config.reduces_in_block {
            ptx!(self.text, "and.b32 %word, %unit, {}", !(config.warps - 1));
            ptx!(self.text, "setp.ge.u32 %test, %word, {units}");
            ptx!(self.text, "@%test exit");
        }
        self.begin_shared_copies();
        ptx!(self.text, "setp.ge.u32 %test, %unit, {units}");
        ptx!(self.text, "@%test bra UNIT_DONE");
        let tile_cost = self.start_ticks(config, unit_bits);
        let lanes = matches!(config.unit_shape, UnitShape::TargetPerLane { .. })
            .then(|| LaneLayout::begin(self, &totals.trees, unit_bits));

        let end_tile = |this: &mut Self, pending: &[Vec<PtxValue>], next: &str| {
            totals.reduce(this, pending);
            for register in ["%tile", "%number"] {
                ptx!(
                    this.text,
                    "add.u32 {register}, {register}, {}",
                    WARP as usize * pending.len()
                );
            }
            ptx!(this.text, "shr.u32 %word, %tile, {unit_bits}");
            this.charge(tile_cost);
            ptx!(this.text, "setp.eq.u32 %test, %word, 0");
            ptx!(this.text, "@%test bra {next}");
        };
        // This has a loop of its own. If the guarded version could lead back to it, `ptxas` would no
        // longer know that the warp is converged there, and would guard every branch.
        if is_lockstep {
            label!(self.text, "LOCKSTEP");
            ptx!(self.text, ".pragma \"nounroll\"");
            self.poll_for_warp("POLLED_LOCKSTEP");
            let pending = totals.start(self, config.items);
            let shared = std::mem::take(&mut shared);
            self.lockstep_tile(&axes, shared, &totals, &pending, per_lane.as_ref());
            end_tile(self, &pending, "LOCKSTEP");
            ptx!(self.text, "bra UNIT_DONE");
        }

        label!(self.text, "NEXT");
        ptx!(self.text, ".pragma \"nounroll\"");
        self.poll_for_warp("POLLED");
        let pending = totals.start(self, if per_lane.is_some() { 1 } else { config.items });
        if config.items > 1 && !is_lockstep {
            self.full_tile(&axes, config, shared, &totals, &pending);
        }
        label!(self.text, "GUARDED");
        let number = self.number_of_item();
        if let Some(per_lane) = &per_lane {
            let is_inside = self.set_counters(&axes, number);
            ptx!(self.text, "@!{is_inside} bra ITEM_DONE");
            self.steps_of(&per_lane.head);
            label!(self.text, "ITEM_DONE");
            per_lane.reduce(self, &[is_inside]);
        } else if config.has_item_loop {
            self.guarded_tile_loop(&axes, [number, unit_bits], &totals, &pending);
        } else {
            self.guarded_tile(&axes, number, &totals, &pending);
        }
        label!(self.text, "TOTALS");
        if let Some(lanes) = lanes {
            self.charge(tile_cost);
            lanes.reduce(self, &totals.trees, &pending);
        } else {
            end_tile(self, &pending, "NEXT");
        }
        label!(self.text, "UNIT_DONE");
        self.end_shared_copies();
        if config.reduces_in_block {
            self.reduce_block(&totals.trees, config.warps);
        }
        ptx!(self.text, "ret");
    }

    /// Emits a tile that lies inside the stage and has a thread's items along one axis. Their
    /// counters then differ by constants, so they can share addresses and loads. Any other tile
    /// branches to `GUARDED`.
    fn full_tile(
        &mut self,
        axes: &[UnitAxis],
        config: KernelConfig,
        shared: Uniformity,
        totals: &Reductions,
        pending: &[Vec<PtxValue>],
    ) {
        let (entry, innermost) = (self.code.entry(), axes.len() - 1);
        let coarsens_loops = config.coarsening == Coarsening::Loops;
        if !coarsens_loops && entry.steps.iter().any(has_fast_path) {
            ptx!(self.text, "vote.sync.all.pred %fast_path, %fast_path, -1");
            ptx!(self.text, "@!%fast_path bra GUARDED");
        }
        let mut unless = |test: &str, a: PtxValue, b: u32| {
            ptx!(self.text, "setp.{test}.u32 %test, {a}, {b}");
            ptx!(self.text, "@!%test bra GUARDED");
        };
        let (along, step) = match config.unit_shape {
            UnitShape::Blocked { width_bits } if innermost > 0 => {
                unless("eq", axes[innermost].bits, width_bits);
                (innermost - 1, WARP >> width_bits)
            }
            _ => (innermost, self.item_stride),
        };
        if innermost > 0 || config.coarsening != Coarsening::Straight {
            unless("ge", axes[along].bits, (step * config.items).ilog2());
        }
        // A tile's last item lies farthest along every axis.
        let last = self.temporary(Type::U32);
        let first = if self.item_stride == WARP { "%tile" } else { "%number" };
        ptx!(self.text, "add.u32 {last}, {first}, {}", self.item_stride * config.items - 1);
        let is_inside = self.set_counters(axes, last);
        ptx!(self.text, "@!{is_inside} bra GUARDED");

        let number = self.number_of_item();
        self.set_counters(axes, number);
        let firsts: Vec<PtxValue> = entry.params.iter().map(|&it| self.register(it)).collect();
        let mut combiner = AddressCombiner::begin(self, &entry.steps);
        for item in 1..config.items {
            self.item = item;
            for (axis, (&counter, &first)) in entry.params.iter().zip(&firsts).enumerate() {
                let distance = if axis == along { item * step } else { 0 };
                combiner.set(self, self.register(counter), first, distance);
            }
        }
        if coarsens_loops {
            let single = std::mem::replace(&mut self.coarsening, (config.items, shared));
            self.retries_traps = true;
            self.steps_of(entry);
            (self.coarsening, self.retries_traps) = (single, false);
        } else {
            self.interleave(&mut combiner, entry, config.items);
        }
        let aligned = combiner.end(self, &[], 1);
        aligned.require_alignment(self, "GUARDED");
        self.text += &aligned.text;
        for (item, pending) in (0..).zip(pending) {
            self.item = item;
            totals.keep(self, pending);
        }
        self.item = 0;
        ptx!(self.text, "bra TOTALS");
    }

    /// Emits the code for any tile. An item outside the stage takes the counters of the thread's
    /// first, so that its loads are valid, and its stores and totals are predicated off.
    fn guarded_tile(
        &mut self,
        axes: &[UnitAxis],
        number: PtxValue,
        totals: &Reductions,
        pending: &[Vec<PtxValue>],
    ) {
        let (entry, is_inside) = (self.code.entry(), self.set_counters(axes, number));
        ptx!(self.text, "@!{is_inside} bra TOTALS");
        if let [pending] = pending {
            self.steps_of(entry);
            return totals.keep(self, pending);
        }

        let firsts: Vec<PtxValue> = entry.params.iter().map(|&it| self.register(it)).collect();
        let mut items = vec![(0, None)];
        for item in 1..pending.len() as u32 {
            self.item = item;
            let number = self.number_of_item();
            let is_inside = self.set_counters(axes, number);
            for (&counter, first) in entry.params.iter().zip(&firsts) {
                let (bits, counter) = (bits(counter.ty), self.register(counter));
                ptx!(self.text, "selp.{bits} {counter}, {counter}, {first}, {is_inside}");
            }
            items.push((item, Some(is_inside)));
        }
        for step in &entry.steps {
            for &item in &items {
                (self.item, self.guard) = item;
                self.guard = self.guard.filter(|_| matches!(step, Step::Write { .. }));
                self.step(step);
            }
        }
        for (&item, pending) in items.iter().zip(pending) {
            (self.item, self.guard) = item;
            totals.keep(self, pending);
        }
        (self.item, self.guard) = (0, None);
    }

    /// As [`guarded_tile`](Self::guarded_tile), but as a loop over the thread's items, for smaller
    /// code. Registers cannot be indexed, so the items' totals rotate by one in each iteration.
    fn guarded_tile_loop(
        &mut self,
        axes: &[UnitAxis],
        [number, unit_bits]: [PtxValue; 2],
        totals: &Reductions,
        pending: &[Vec<PtxValue>],
    ) {
        let (last, end) = (&pending[pending.len() - 1], self.temporary(Type::U32));
        ptx!(self.text, "add.u32 {end}, {number}, {}", WARP as usize * pending.len());
        label!(self.text, "ITEM");
        ptx!(self.text, ".pragma \"nounroll\"");
        let first: Vec<PtxValue> = pending[0].iter().map(|&total| self.copy_of(total)).collect();
        for (to, from) in pending.iter().zip(pending[1..].iter().chain([&first])) {
            for (to, from) in to.iter().zip(from) {
                ptx!(self.text, "mov.{} {to}, {from}", bits(to.ty()));
            }
        }
        // With coarsened loops, a small stage's unit may be less than a tile.
        ptx!(self.text, "shr.u32 %word, {number}, {unit_bits}");
        ptx!(self.text, "setp.ne.u32 %test, %word, 0");
        ptx!(self.text, "@%test bra ITEM_DONE");
        let is_inside = self.set_counters(axes, number);
        ptx!(self.text, "@!{is_inside} bra ITEM_DONE");
        // A trap and a poll name the item by `%number`.
        let first_number = self.temporary(Type::U32);
        ptx!(self.text, "mov.u32 {first_number}, %number");
        ptx!(self.text, "mov.u32 %number, {number}");
        self.steps_of(self.code.entry());
        ptx!(self.text, "mov.u32 %number, {first_number}");
        totals.keep(self, last);
        label!(self.text, "ITEM_DONE");
        ptx!(self.text, "add.u32 {number}, {number}, {WARP}");
        ptx!(self.text, "setp.ne.u32 %test, {number}, {end}");
        ptx!(self.text, "@%test bra ITEM");
    }

    fn number_of_item(&mut self) -> PtxValue {
        let number = self.temporary(Type::U32);
        ptx!(self.text, "add.u32 {number}, %number, {}", self.item_stride * self.item);
        number
    }

    /// Sets the current item's counters from its number. Returns whether it lies inside the stage.
    pub fn set_counters(&mut self, axes: &[UnitAxis], number: PtxValue) -> PtxValue {
        let is_inside = self.temporary(Type::Bool);
        ptx!(self.text, "setp.eq.u32 {is_inside}, 0, 0");
        for (axis, &counter) in axes.iter().zip(&self.code.entry().params) {
            let (offset, counter) = (self.offset(axis, number), self.register(counter));
            ptx!(self.text, "setp.lt.u32 %test, {offset}, {}", axis.extent);
            ptx!(self.text, "and.pred {is_inside}, {is_inside}, %test");
            if counter.ty().is_wide() {
                ptx!(self.text, "mad.wide.u32 {counter}, {offset}, 1, {}", axis.first);
            } else {
                ptx!(self.text, "add.u32 {counter}, {offset}, {}", axis.first);
            }
        }
        is_inside
    }

    pub fn offset(&mut self, axis: &UnitAxis, mut number: PtxValue) -> PtxValue {
        for (instruction, by) in [("shr.u32", axis.shift), ("and.b32", axis.mask)] {
            if let Some(by) = by {
                let from = std::mem::replace(&mut number, self.temporary(Type::U32));
                ptx!(self.text, "{instruction} {number}, {from}, {by}");
            }
        }
        number
    }

    /// Locates the warp's unit along each axis, outermost first.
    fn find_unit(&mut self) -> Vec<UnitAxis> {
        let rest = self.temporary(Type::U32);
        ptx!(self.text, "mov.u32 {rest}, %unit");
        let inside_out = (0..self.code.entry().params.len()).rev();
        let mut axes: Vec<UnitAxis> = inside_out.map(|axis| self.along(axis, rest)).collect();
        axes.reverse();
        axes
    }

    /// `rest` holds the unit's index over this axis and the outer ones. This axis is divided out.
    fn along(&mut self, axis: usize, rest: PtxValue) -> UnitAxis {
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
        ptx!(self.text, "mov.u32 %word, {rest}");
        if !is_outermost {
            let (units, passed) = (field!(units: U32), self.temporary(Type::U32));
            ptx!(self.text, "div.u32 {rest}, {rest}, {units}");
            ptx!(self.text, "mul.lo.u32 {passed}, {rest}, {units}");
            ptx!(self.text, "sub.u32 %word, %word, {passed}");
        }
        ptx!(self.text, "cvt.u64.u32 %at, %word");
        ptx!(self.text, "shl.b64 %at, %at, {bits}");
        ptx!(self.text, "add.u64 {first}, {first}, %at");
        ptx!(self.text, "sub.u64 {count}, {count}, %at");
        ptx!(self.text, "min.u64 {count}, {count}, 0xFFFFFFFF");

        let mut narrowed = |wide: PtxValue| {
            let narrow = self.temporary(Type::U32);
            ptx!(self.text, "cvt.u32.u64 {narrow}, {wide}");
            narrow
        };
        let (extent, first) =
            (narrowed(count), if counters[axis].ty.is_wide() { first } else { narrowed(first) });
        let mask = (!is_outermost).then(|| {
            let mask = self.temporary(Type::U32);
            ptx!(self.text, "shl.b32 {mask}, 1, {bits}");
            ptx!(self.text, "sub.u32 {mask}, {mask}, 1");
            mask
        });
        UnitAxis { first, extent, bits, mask, shift: (!is_innermost).then(|| field!(shift: U32)) }
    }

    /// Shifts units that are a warp wide back to start at multiples of 32, if the last unit still
    /// reaches the end of the row. Otherwise a stage such as `for x in 1..n - 1` would write parts
    /// of memory sectors. This renumbers the items, which is safe if they cannot trap, since
    /// [`UnitShape::Blocked`] is used only where no reduction needs an order.
    fn align_unit(&mut self, axes: &mut [UnitAxis]) {
        let at = offset_of!(Frame, grid.axes) + (axes.len() - 1) * size_of::<Axis>();
        let Some(UnitAxis { first, extent, bits, .. }) = axes.last() else { return };
        if first.ty().is_wide() {
            return;
        }
        let start = self.frame_field(at + offset_of!(Axis, counter.start), Type::U32);
        let count = self.frame_field(at + offset_of!(Axis, counter.count), Type::U32);
        let (back, after) = (self.temporary(Type::U32), format!("ALIGNED{}", self.unique()));
        ptx!(self.text, "and.b32 {back}, {start}, 31");
        ptx!(self.text, "sub.u32 %word, 0, {count}");
        ptx!(self.text, "and.b32 %word, %word, 31");
        ptx!(self.text, "setp.gt.u32 %test, {back}, %word");
        ptx!(self.text, "@%test bra {after}");
        ptx!(self.text, "setp.ne.u32 %test, {bits}, 5");
        ptx!(self.text, "@%test bra {after}");
        // A lane stays in one column, so its extent is all or nothing.
        ptx!(self.text, "sub.u32 {first}, {first}, {back}");
        ptx!(self.text, "add.u32 %word, {first}, %number");
        ptx!(self.text, "sub.u32 %word, %word, {start}");
        ptx!(self.text, "sub.u32 {count}, {count}, 1");
        ptx!(self.text, "setp.le.u32 %test, %word, {count}");
        ptx!(self.text, "selp.u32 {extent}, 32, 0, %test");
        label!(self.text, "{after}");
    }

    fn frame_field(&mut self, offset: usize, ty: Type) -> PtxValue {
        let register = self.temporary(ty);
        ptx!(self.text, "ld.global.nc.{ty} {register}, [%frame+{offset}]");
        register
    }
}
