//! The CPU tier's interpreter loop, as one thread runs it.

use std::sync::atomic::Ordering::Relaxed;

use gpuvm_asm::program::ArrayId;
use gpuvm_asm::stack;
use gpuvm_kernel::grid::Axis;
use gpuvm_kernel::launch::Failure;
use gpuvm_kernel::reduction::Stack;

use super::access::{self, Columns};
use super::column::{CHUNK, Tile, TileColumn, for_lanes};
use super::races::AccessKind;
use super::vector_op::{CpuCode, VectorOp};
use super::{Execution, compute, masks, out_of_memory};
use crate::Result;

/// Tiles, iterations and calls between polls of the watchdog.
const POLL_INTERVAL: u32 = 64;

pub struct Worker<'a> {
    shared: &'a Execution<'a>,
    tile: Tile,
    /// Each element of the private arrays, for each item of the tile in turn.
    private: Vec<u64>,
    /// For each reduction.
    stacks: Vec<Stack>,
    unit: u32,
    /// The number, in the unit, of the tile's first item.
    number: u32,
    /// The tile's items that lie inside the stage, and those of them that are active.
    inside: u32,
    active: u32,
    ticks: u32,
    /// What it has yet to add to the [review's](crate::sys::cancel::Review::progress).
    progress: u64,
}

struct Stopped;

impl<'a> Worker<'a> {
    pub(super) fn new(shared: &'a Execution) -> Result<Self> {
        let code = shared.code;
        let stack_lines = shared.rows.map_or(0, |rows| rows.stack_lines() * code.totals.len());
        let tile = Tile::new(code.lines + stack_lines, (1 << shared.tile_bits) / CHUNK)
            .ok_or_else(out_of_memory)?;
        let private_words = (code.private_elements as usize) << shared.tile_bits;
        let private =
            bytemuck::allocation::try_zeroed_vec(private_words).map_err(|()| out_of_memory())?;
        let stacks = code.totals.iter().map(|_| Stack::default()).collect();
        Ok(Self {
            shared,
            tile,
            private,
            stacks,
            unit: 0,
            number: 0,
            inside: 0,
            active: 0,
            ticks: 0,
            progress: 0,
        })
    }

    pub fn work(mut self) {
        let Execution { grid, code, next_unit, lowest_failing, is_stopped, .. } = self.shared;
        self.load_uniforms(&code.script);
        loop {
            self.unit = next_unit.fetch_add(1, Relaxed);
            if self.unit >= grid.units || grid.item(self.unit, 0) > lowest_failing.load(Relaxed) {
                return;
            }
            if stack::ensure_sufficient(|| self.run_unit()).is_err() {
                return is_stopped.store(true, Relaxed);
            }
        }
    }

    fn run_unit(&mut self) -> Result<(), Stopped> {
        let Execution { grid, code, tile_bits, rows, lowest_failing, .. } = self.shared;
        for number in (0..1 << grid.unit_bits).step_by(1 << tile_bits) {
            self.number = number;
            self.tick()?;
            // A tile may hang over the stage's edge. Only a reduction needs a power of two of it.
            let chunks = (self.reach() as usize).div_ceil(CHUNK).max(1);
            let whole =
                if rows.is_some() { (1 << tile_bits) / CHUNK } else { chunks.next_power_of_two() };
            self.tile.chunks = whole;
            self.enter_tile();
            self.tile.chunks = chunks;
            if self.active > 0 {
                if grid.item(self.unit, number) > lowest_failing.load(Relaxed) {
                    break;
                }
                self.run(&code.script, code.script.routines.len() - 1)?;
            }
            self.tile.chunks = whole;
            (0..code.totals.len()).for_each(|reduction| self.total(reduction));
        }
        Ok(())
    }

    /// No item past this many of the tile's first lies inside the stage.
    fn reach(&self) -> u32 {
        let Execution { grid, tile_bits, .. } = self.shared;
        let rising = grid.axes().iter().filter(|axis| axis.shift + axis.bits >= *tile_bits);
        let reach = |axis: &Axis| {
            let left = axis.extent(axis.origin(self.unit)).saturating_sub(axis.offset(self.number));
            u64::from(left) << axis.shift
        };
        rising.map(reach).fold(1 << tile_bits, u64::min) as u32
    }

    fn enter_tile(&mut self) {
        let Execution { grid, code, tile_bits, .. } = self.shared;
        let (unit, number, items) = (self.unit, self.number, 1 << tile_bits);
        // The last tile may have left every item active.
        if self.active < items {
            compute::fill(self.tile.view(), code.masks.active, 1);
        }
        let fits = |axis: &Axis| axis.offset(number + items - 1) < axis.extent(axis.origin(unit));
        let is_full = grid.axes().iter().all(fits);
        self.active = items;
        for (axis, &counter) in grid.axes().iter().zip(&code.counters) {
            if is_full {
                let count =
                    if counter.is_wide() { masks::count::<u64> } else { masks::count::<u32> };
                count(self.tile.view(), counter, axis, unit, number);
            } else {
                let enter =
                    if counter.is_wide() { masks::enter::<u64> } else { masks::enter::<u32> };
                self.active =
                    enter(self.tile.view(), code.masks.active, counter, axis, unit, number);
            }
        }
        self.inside = self.active;
        self.progress += u64::from(self.active);
    }

    /// Recursion is as deep as calls nest, which the verifier limits.
    fn run(&mut self, program: &CpuCode, routine: usize) -> Result<(), Stopped> {
        let Execution { code, job, tile_bits, races, .. } = *self.shared;
        let (ops, mut next) = (&*program.routines[routine], 0);
        while let Some(vector_op) = ops.get(next) {
            next += 1;
            match *vector_op {
                VectorOp::Compute { apply, ref operands, result, is_masked } => {
                    if is_masked && self.active < self.inside {
                        let (spare, select) = code.blends[usize::from(result.is_wide())];
                        apply(self.tile.view(), operands, spare);
                        select(self.tile.view(), &[code.masks.active, spare, result], result);
                    } else {
                        apply(self.tile.view(), operands, result);
                    }
                }
                VectorOp::Scalar { apply, operands, result } => {
                    let mut tile = self.tile.view();
                    let [a, b, c] = operands.map(|column| tile.operand(column));
                    tile.set_shared(result, apply(a, b, c));
                }
                VectorOp::Direct { idle, .. } if self.active == 0 => next = idle as usize,
                VectorOp::Direct { test, operands, when, to, .. } => {
                    let [a, b] = operands.map(|column| self.tile.view().operand(column));
                    if test.is_none_or(|test| (test(a, b, 0) != 0) == when) {
                        next = to as usize;
                    }
                }
                VectorOp::Transfer { .. } if self.active == 0 => {}
                VectorOp::Transfer { is_read: true, columns, array, offset, element, .. }
                    if columns.value.is_shared()
                        || columns.position.is_shared()
                            && self.active == self.inside
                            && races.is_none() =>
                {
                    let mut tile = self.tile.view();
                    let position = tile.first(columns.position) + u64::from(offset);
                    // SAFETY: the job holds the array, and the plan has checked the position for the
                    // active items, which all have the same.
                    let word = unsafe { access::load(job.address(array), element, position) };
                    match columns.value.is_shared() {
                        true => tile.set_shared(columns.value, word),
                        false => compute::fill(tile, columns.value, word),
                    }
                }
                VectorOp::Transfer { transfer, ref columns, array, offset, element, is_read } => {
                    let byte_offset = u64::from(offset) * element.size() as u64;
                    if let Some(record) = races.and_then(|races| races.recorder(array)) {
                        let access = if is_read { AccessKind::Read } else { AccessKind::Change };
                        self.record_accesses(record, *columns, array, offset, access);
                        if !is_read {
                            continue;
                        }
                    }
                    let address = job.address(array).wrapping_add(byte_offset);
                    // SAFETY: the job holds the array, and the plan has checked the positions.
                    unsafe { transfer(self.tile.view(), columns, address) }
                }
                VectorOp::Update { combine, columns, result, array, element } => {
                    if let Some(record) = races.and_then(|races| races.recorder(array)) {
                        self.record_accesses(record, columns, array, 0, AccessKind::Update);
                    }
                    self.for_active(columns, Some(result), |_, _, [position, value, expected]| {
                        let change = |old| combine(old, value, expected);
                        // SAFETY: the job holds the array, and the plan has checked the position.
                        unsafe { access::update(job.address(array), element, position, change) }
                    });
                }
                VectorOp::ReadPrivate { columns, first }
                | VectorOp::WritePrivate { columns, first }
                    if columns.position.is_shared() && self.active == self.inside =>
                {
                    let element =
                        first as usize + self.tile.view().first(columns.position) as usize;
                    let is_read = matches!(vector_op, VectorOp::ReadPrivate { .. });
                    let copy = if is_read { access::read_private } else { access::write_private };
                    copy(
                        self.tile.view(),
                        columns.value,
                        &mut self.private[element << tile_bits..],
                    );
                }
                VectorOp::ReadPrivate { columns, first } => {
                    self.for_active(
                        columns,
                        Some(columns.value),
                        |private, item, [position, ..]| {
                            private[((first as usize + position as usize) << tile_bits) + item]
                        },
                    );
                }
                VectorOp::WritePrivate { columns, first } => {
                    self.for_active(columns, None, |private, item, [position, value, _]| {
                        private[((first as usize + position as usize) << tile_bits) + item] = value;
                        value
                    });
                }
                VectorOp::Clear(ref elements) => {
                    self.clear(elements.start as usize..elements.end as usize)
                }
                VectorOp::Check { index, size, reported, site } => {
                    let tile = self.tile.view();
                    if !(index.is_shared()
                        && size.is_shared()
                        && tile.first(index) < tile.first(size))
                    {
                        self.check(index, size, reported, site)
                    }
                }
                VectorOp::Branch { condition, when, label, idle } => {
                    self.active =
                        masks::branch(self.tile.view(), code.masks, condition, when, label);
                    next = if self.active == 0 { idle } else { next };
                }
                VectorOp::Label { label, idle } => {
                    self.active = masks::rejoin(self.tile.view(), code.masks, label);
                    next = if self.active == 0 { idle } else { next };
                }
                VectorOp::Repeat(head) => {
                    self.progress += u64::from(self.active);
                    self.tick()?;
                    next = if self.active == 0 { next } else { head };
                }
                VectorOp::Call(_) if self.active == 0 => {}
                VectorOp::Call(callee) => {
                    self.tick()?;
                    self.run(program, callee)?;
                }
                VectorOp::Leader { value, result } => {
                    let leader = self.leader(value).unwrap_or(0);
                    compute::fill(self.tile.view(), result, leader);
                }
                VectorOp::Invoke { table, index } => {
                    if let Some(index) = self.leader(index) {
                        let body = &code.tables[table][index as usize];
                        self.load_uniforms(body);
                        self.run(body, body.routines.len() - 1)?;
                    }
                }
            }
        }
        Ok(())
    }

    /// Records each active item's access to a shared array. A store is done here too, since the
    /// record depends on whether it changes the element.
    #[cold]
    fn record_accesses(
        &mut self,
        mut record: impl FnMut(u64, u64, AccessKind),
        columns: Columns,
        array: ArrayId,
        offset: u32,
        access: AccessKind,
    ) {
        let (Execution { job, grid, .. }, unit, first) = (self.shared, self.unit, self.number);
        let element = job.plan.array(array).element;
        let element_bits = u64::MAX >> (64 - 8 * element.size());
        self.for_active(columns, None, |_, lane, [position, value, _]| {
            let position = position + u64::from(offset);
            // SAFETY: the job holds the array, and the plan has checked the position.
            let store =
                || unsafe { access::update(job.address(array), element, position, |_| value) };
            let is_kept = access == AccessKind::Change && (store() ^ value) & element_bits == 0;
            let item = grid.item(unit, first + lane as u32);
            record(position, item, if is_kept { AccessKind::Keep } else { access });
            0
        });
    }

    fn load_uniforms(&mut self, program: &CpuCode) {
        let uniforms = program
            .uniforms
            .iter()
            .map(|(uniform, column)| (self.shared.job.uniforms.0[uniform], *column));
        for (word, column) in program.constants.iter().copied().chain(uniforms) {
            self.tile.view().set_shared(column, word);
        }
    }

    /// The value of the first active item, if there is one.
    fn leader(&mut self, column: TileColumn) -> Option<u64> {
        let (tile, active) = (self.tile.view(), self.shared.code.masks.active);
        (0..tile.chunks).find_map(|chunk| {
            let lane = tile.get::<u32>(active, chunk).iter().position(|&active| active != 0)?;
            Some(tile.words(column, chunk)[lane])
        })
    }

    /// For each active item, calls `access` with the private arrays, the item's index in the tile,
    /// and its position, value and present `result`. The return values go into `result`.
    #[inline(always)]
    fn for_active(
        &mut self,
        columns: Columns,
        result: Option<TileColumn>,
        mut access: impl FnMut(&mut [u64], usize, [u64; 3]) -> u64,
    ) {
        let mut tile = self.tile.view();
        for chunk in 0..tile.chunks {
            let active = tile.get::<u32>(columns.active, chunk);
            let (positions, values) =
                (tile.words(columns.position, chunk), tile.words(columns.value, chunk));
            let mut results = tile.words(result.unwrap_or_default(), chunk);
            for_lanes(active, |i| {
                results[i] = access(
                    &mut self.private,
                    chunk * CHUNK + i,
                    [positions[i], values[i], results[i]],
                );
            });
            if let Some(result) = result {
                tile.set_words(result, chunk, results);
            }
        }
    }

    fn clear(&mut self, elements: std::ops::Range<usize>) {
        let Execution { code, tile_bits, .. } = *self.shared;
        let words = &mut self.private[elements.start << tile_bits..elements.end << tile_bits];
        if self.active == self.inside {
            return words.fill(0);
        }
        let tile = self.tile.view();
        let elements = words.chunks_exact_mut(1 << tile_bits);
        for (words, chunk) in elements.flat_map(|it| it.chunks_exact_mut(CHUNK).zip(0..tile.chunks))
        {
            let active = tile.get::<u32>(code.masks.active, chunk);
            words.iter_mut().zip(active).for_each(|(word, active)| *word *= u64::from(active == 0));
        }
    }

    fn check(&mut self, index: TileColumn, size: TileColumn, reported: TileColumn, site: u32) {
        let active = self.shared.code.masks.active;
        let any_outside =
            if index.is_wide() { masks::any_outside::<u64> } else { masks::any_outside::<u32> };
        if !any_outside(self.tile.view(), active, index, size) {
            return;
        }
        let mut tile = self.tile.view();
        for chunk in 0..tile.chunks {
            let mut lanes = tile.get::<u32>(active, chunk);
            let [indices, sizes, values] =
                [index, size, reported].map(|column| tile.words(column, chunk));
            for i in (0..CHUNK).filter(|&i| indices[i] >= sizes[i]) {
                if std::mem::take(&mut lanes[i]) != 0 {
                    let item =
                        self.shared.grid.item(self.unit, self.number + (chunk * CHUNK + i) as u32);
                    self.shared.report(Failure {
                        item,
                        site,
                        value: values[i],
                        size: sizes[i] as u32,
                    });
                    self.active -= 1;
                }
            }
            tile.set(active, chunk, lanes);
        }
    }

    fn total(&mut self, reduction: usize) {
        let Execution { grid, code, folds, tile_bits, rows, .. } = self.shared;
        let (total, (fold, partials)) = (&code.totals[reduction], &folds[reduction]);
        let (items, mut column) = (self.tile.chunks * CHUNK, total.operands[1]);
        if (self.active as usize) < items {
            (total.select)(self.tile.view(), &total.operands, total.column);
            column = total.column;
        }
        if let Some(rows) = rows {
            let (place, stack) =
                ((self.unit, self.number), code.lines + reduction * rows.stack_lines());
            return rows.reduce(&mut self.tile, (total, column), place, stack, partials);
        }
        let levels = fold.levels_in_unit();
        let in_tile = levels.min(*tile_bits);
        if in_tile > 0 {
            (total.halve)(self.tile.view(), column, total.column, in_tile.min(items.ilog2()));
            column = total.column;
        }

        let first = ((u64::from(self.unit) << grid.unit_bits) + u64::from(self.number)) >> levels;
        let (tile, tile_index) = (self.tile.view(), u64::from(self.number >> tile_bits));
        let values = (0..).flat_map(|chunk| tile.words(column, chunk));
        let values = values.take((items >> in_tile).max(1)).chain(std::iter::repeat(fold.identity));
        for (partial, value) in
            partials[first as usize..].iter().zip(values).take(1 << (tile_bits - in_tile))
        {
            let combine = |a, b| (total.combine)(a, b, 0);
            let stack = &mut self.stacks[reduction];
            // SAFETY: a unit's tiles come in order, and none is skipped that another follows.
            let whole = unsafe { stack.push(tile_index, levels - in_tile, value, combine) };
            whole.into_iter().for_each(|value| partial.store(value, Relaxed));
        }
    }

    fn tick(&mut self) -> Result<(), Stopped> {
        self.ticks = self.ticks.wrapping_add(1);
        if !self.ticks.is_multiple_of(POLL_INTERVAL) {
            return Ok(());
        }
        self.drop_items_past_trap();
        // Threads would contend for the count if each added to it every time.
        if let Some(review) = self.shared.watchdog.review.filter(|_| self.progress >= 1 << 16) {
            review.progress.fetch_add(std::mem::take(&mut self.progress), Relaxed);
        }
        if self.shared.watchdog.must_stop() { Err(Stopped) } else { Ok(()) }
    }

    /// An item that never ends must not hide the trap of a lower one.
    fn drop_items_past_trap(&mut self) {
        let Execution { grid, code, lowest_failing, .. } = self.shared;
        let (lowest, mut tile) = (lowest_failing.load(Relaxed), self.tile.view());
        for chunk in (0..tile.chunks).take_while(|_| lowest != u64::MAX) {
            let mut lanes = tile.get::<u32>(code.masks.active, chunk);
            for (number, lane) in (self.number + (chunk * CHUNK) as u32..).zip(&mut lanes) {
                if grid.item(self.unit, number) > lowest {
                    self.active -= std::mem::take(lane);
                }
            }
            tile.set(code.masks.active, chunk, lanes);
        }
    }
}
