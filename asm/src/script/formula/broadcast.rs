//! The stages of a formula, whose axes come from the arrays that they read.
//!
//! The arrays broadcast as in NumPy: their last axes line up, and an axis of size 1 repeats. An
//! axis that is given an index takes no part in that.

use std::collections::BTreeSet;

use gpuvm_kernel::{Op, Type};
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::names::Referent;
use super::promotion::held_as;
use super::{Compiled, Input, RESULT, Reduction, Typing};
use crate::program::{ArrayId, Operand, Reg, Role, Size};
use crate::script::Result;
use crate::script::code::{Class, Mark, whole};
use crate::script::compiler::{Compiler, DefaultTypes};
use crate::script::lvalue::{Lvalue, LvalueKind};
use crate::script::notation::numbered;
use crate::script::scope::Symbol;
use crate::script::storage::Extent;
use crate::script::syntax::{ExprId, ExprKind, Name, SourceRange};
use crate::script::types::{Stored, Ty};
use crate::script::value::Value;
use crate::{Diagnostic, stack};

/// An axis of an input that runs along an axis of a stage.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Alignment {
    /// The input's position.
    pub input: usize,
    pub axis: usize,
    /// A number that all the axes whose elements are paired have in common.
    pub dimension: usize,
}

/// How a formula pairs and reduces the axes of its inputs.
#[derive(Clone, Debug, Default)]
pub struct Axes {
    /// In order of input and axis. The caller checks that the sizes of aligned axes agree.
    pub alignments: Vec<Alignment>,
    /// The dimension of each of the result's axes, other than those of a vector.
    pub result: Vec<usize>,
    pub reductions: Vec<Reduction>,
}

#[derive(Clone, Copy)]
pub(super) struct StageAxis {
    pub counter: Reg,
    /// `None` if it is 1.
    pub size: Option<Operand>,
    pub dimension: usize,
}

/// The stages' axes, found as the formula is compiled.
pub struct Broadcast {
    inputs: Vec<(Lvalue, Typing)>,
    /// Those of the open stage, from the last to the first.
    axes: Vec<StageAxis>,
    /// The stages that the open one waits for go before this.
    earlier: Mark,
    /// The bindings from this one on are the formula's own `let`s.
    first_local: usize,
    /// For each dimension, another that it is paired with, or itself.
    dimensions: Vec<usize>,
    /// For some sizes, an earlier one that must be the same.
    equal_sizes: FxHashMap<Operand, Operand>,
    alignments: BTreeSet<Alignment>,
    /// The dimension of each axis of a reduction's result, unless it is one that was reduced.
    totals: FxHashMap<ArrayId, Vec<Option<usize>>>,
    reductions: Vec<Reduction>,
    /// How many times an axis has been broadcast, which tells an array of indices from one index.
    uses: usize,
}

const OUTSIDE: [&str; 2] =
    ["is declared outside this reduction, which cannot see it", "write its value out here"];

impl StageAxis {
    pub fn extent(&self) -> Extent {
        self.size.map_or(Extent::fixed(1), |value| Extent { size: Size::Named("n".into()), value })
    }
}

impl Broadcast {
    fn new_dimension(&mut self) -> usize {
        self.dimensions.push(self.dimensions.len());
        self.dimensions.len() - 1
    }

    /// The one that stands for all the dimensions that `dimension` is paired with.
    fn leader(&self, mut dimension: usize) -> usize {
        while self.dimensions[dimension] != dimension {
            dimension = self.dimensions[dimension];
        }
        dimension
    }

    /// The one that stands for all the sizes that must equal `size`.
    fn common_size(&self, mut size: Operand) -> Operand {
        while let Some(&earlier) = self.equal_sizes.get(&size) {
            size = earlier;
        }
        size
    }

    fn equate(&mut self, sizes: [Operand; 2]) {
        let mut sizes = sizes.map(|size| self.common_size(size));
        // The prologue has read the lower register first.
        sizes.sort_by_key(|size| size.reg().map(|register| register.index));
        if sizes[0] != sizes[1] && sizes[1].reg().is_some() {
            self.equal_sizes.insert(sizes[1], sizes[0]);
        }
    }

    fn finish(mut self, mut result: Vec<usize>) -> Axes {
        let mut reductions = std::mem::take(&mut self.reductions);
        let all = reductions.iter_mut().flat_map(|it| &mut it.dimensions).chain(&mut result);
        all.for_each(|dimension| *dimension = self.leader(*dimension));
        let lead = |it: &Alignment| Alignment { dimension: self.leader(it.dimension), ..*it };
        let alignments: BTreeSet<_> = self.alignments.iter().map(lead).collect();
        Axes { alignments: alignments.into_iter().collect(), result, reductions }
    }
}

impl<'s> Compiler<'s> {
    /// The program that stores, for each item, the value that `element` compiles. If that gives
    /// none, it has compiled a reduction into the result.
    pub(super) fn program_of(
        mut self,
        inputs: &[Input<'s>],
        site: SourceRange,
        element: impl FnOnce(&mut Self) -> Result<Option<Value>>,
    ) -> Result<Compiled, Vec<Diagnostic>> {
        let axes = stack::ensure_sufficient(|| -> Result<_> {
            let declare =
                |input: &Input<'s>| Ok((self.declare_operand(input, site)?, input.ty.typing));
            let inputs = inputs.iter().map(declare).collect::<Result<_>>()?;
            let (earlier, start, first_local) = (self.code.mark(), self.code.mark(), 0);
            let (axes, dimensions, alignments, totals, reductions, uses) = Default::default();
            self.broadcast = Some(Broadcast {
                inputs,
                axes,
                earlier,
                first_local,
                dimensions,
                equal_sizes: FxHashMap::default(),
                alignments,
                totals,
                reductions,
                uses,
            });
            let (value, axes) = (element(&mut self)?, self.take_axes());
            let mut broadcast = self.broadcast.take().expect("it was set above");
            let result = match value {
                Some(value) => {
                    self.store_result(value, &axes, start)?;
                    axes.iter().map(|axis| axis.dimension).collect()
                }
                None => {
                    let mut totals = std::mem::take(&mut broadcast.totals).into_iter();
                    let result = totals.find(|&(id, _)| self.program[id].role == Role::Out);
                    let dimensions = result.into_iter().flat_map(|(_, dimensions)| dimensions);
                    dimensions.map(|it| it.unwrap_or_else(|| broadcast.new_dimension())).collect()
                }
            };
            self.share_sizes(&broadcast);
            Ok(broadcast.finish(result))
        });
        // Linking compiles the definitions that were called, which follow a script's rules.
        (self.promotion, self.defaults) = (None, DefaultTypes::SCRIPT);
        let crate::script::Compiled { program, warnings } = self.link()?;
        Ok(Compiled { program, axes: axes.unwrap_or_default(), warnings })
    }

    /// Notes that every operand and definition has been bound.
    pub(super) fn end_operands(&mut self) {
        self.stage_axes().first_local = self.scope.len();
    }

    /// Compiles another stage before the open one. `compile` is given the mark at its start.
    pub(super) fn in_earlier_stage<T>(&mut self, compile: impl FnOnce(&mut Self, Mark) -> T) -> T {
        let Broadcast { earlier, first_local, uses, .. } = *self.stage_axes();
        let (axes, bound) = (std::mem::take(&mut self.stage_axes().axes), self.scope.len());
        for position in first_local..bound {
            self.scope.bind(self.scope.bindings()[position].name, Symbol::Unfinished(&OUTSIDE));
        }
        self.end_operands();
        let outcome = self.at(earlier, |this| {
            this.stage_axes().earlier = this.code.mark();
            let start = this.code.mark();
            compile(this, start)
        });
        self.scope.truncate(bound);
        let open = self.stage_axes();
        (open.axes, open.earlier, open.first_local, open.uses) = (axes, earlier, first_local, uses);
        outcome
    }

    /// The open stage's axes, from the first, once all its code is compiled.
    pub(super) fn take_axes(&mut self) -> Vec<StageAxis> {
        self.stage_axes().axes.drain(..).rev().collect()
    }

    /// Notes a reduction, and the `dimensions` of the `array` that holds its result.
    pub(super) fn note_reduction(
        &mut self,
        array: ArrayId,
        dimensions: Vec<Option<usize>>,
        reduction: Option<Reduction>,
    ) {
        self.stage_axes().totals.insert(array, dimensions);
        self.stage_axes().reductions.extend(reduction);
    }

    fn stage_axes(&mut self) -> &mut Broadcast {
        self.broadcast.as_mut().expect("only a formula broadcasts")
    }

    fn declare_operand(
        &mut self,
        &Input { name, ty }: &Input<'s>,
        site: SourceRange,
    ) -> Result<Lvalue> {
        let role = if ty.rank == 0 { Role::Param } else { Role::In };
        let size = |axis| match ty.unit_axes.unbounded_shr(axis) & 1 {
            1 => Size::Fixed(1),
            _ => Size::Named("n".into()),
        };
        let sizes: Vec<Size> = (0..ty.rank as u32).map(size).collect();
        let stored_as = Name { text: if name == RESULT { "result#2" } else { name }, site };
        let place = self.add_arrays(stored_as, role, Stored::of(ty.element), &sizes)?;
        self.storage.interface.insert(stored_as.text.into(), site);
        self.scope.bind(Name { text: name, site }, Symbol::Stored(place));
        Ok(place)
    }

    /// Makes `name` stand for a part of the input at `position`, or for all of it.
    pub(super) fn bind_referent(
        &mut self,
        name: Name<'s>,
        position: usize,
        referent: Referent,
    ) -> Result<()> {
        let array = self.stage_axes().inputs[position].0;
        let rank = array.array().map_or(0, |view| usize::from(view.rank));
        let base = numbered(name.text).map_or(name.text, |it| it.0);
        let index = |index| Value::scalar(Operand::constant(index), name.site);
        let place = match referent {
            Referent::Whole(_) => array,
            Referent::Column(_, ..0) | Referent::Element(_, ..0) => {
                let first = self.notation.dialect.first();
                let help = format!("in this dialect, inputs are counted from {first}");
                return self.fail_with(name.site, format!("there is no `{}`", name.text), help);
            }
            Referent::Column(matrix, _) if rank != 2 => {
                let axes = crate::diagnostic::counted(rank, "axis", "axes");
                let message =
                    format!("`{}` is a column of `{matrix}`, which has {axes}", name.text);
                return self.fail_with(name.site, message, "give an array of rows and columns");
            }
            Referent::Column(_, column) => {
                self.scope.bind(name, Symbol::Column(array, column));
                return Ok(());
            }
            // Regression tools mean a column by `x3`, where `x[3]` is a row.
            Referent::Element(_, number) if rank >= 2 => {
                let message =
                    format!("`{}` is ambiguous, since `{base}` has {rank} axes", name.text);
                let leading = ":, ".repeat(rank - 1);
                let mut help = format!(
                    "write `{base}[{leading}{number}]` for a column, or `{base}[{number}]` for a row"
                );
                if rank == 2 {
                    help += "; or give the columns' names as the inputs, or a dialect";
                }
                return self.fail_with(name.site, message, help);
            }
            Referent::Element(_, number) => {
                let base_site =
                    SourceRange { end: name.site.start + base.len() as u32, ..name.site };
                self.index(array, index(number), base_site)?
            }
        };
        self.scope.bind(name, Symbol::Stored(place));
        Ok(())
    }

    /// The stage's element of a `column` of `matrix`.
    pub(in crate::script) fn column_element(
        &mut self,
        matrix: Lvalue,
        column: i32,
        site: SourceRange,
    ) -> Result<Lvalue> {
        let row = self.broadcast_axis(matrix, 0, site)?;
        self.index(row, Value::scalar(Operand::constant(column), site), site)
    }

    /// The stage's element of each input.
    pub(super) fn input_elements(&mut self, site: SourceRange) -> Result<Vec<Operand>> {
        let inputs = self.stage_axes().inputs.clone();
        let element = |(place, _)| {
            let value = self.broadcast_element(place, site)?;
            Ok(self.settled(value)?[0])
        };
        inputs.into_iter().map(element).collect()
    }

    /// Whether `indices` are those of a formula's `x[:, 0]`.
    pub(in crate::script) fn is_slice(&self, indices: &[ExprId]) -> bool {
        self.broadcast.is_some()
            && indices.iter().any(|&index| matches!(self.tree[index].kind, ExprKind::WholeAxis))
    }

    /// The stage's element of `base[indices]`, where each `:` leaves its axis to broadcast.
    pub(in crate::script) fn slice_element(
        &mut self,
        base: ExprId,
        indices: &[ExprId],
        site: SourceRange,
    ) -> Result<Value> {
        let (tree, mut place) = (self.tree, self.place(base)?);
        let is_whole = |index: ExprId| matches!(tree[index].kind, ExprKind::WholeAxis);
        let rank = place.array().map_or(0, |view| usize::from(view.rank));
        if indices.len() > rank {
            let axes = crate::diagnostic::counted(rank, "axis", "axes");
            let array = self.quote(tree[base].site);
            return self.fail(site, format!("too many indices for `{array}`, which has {axes}"));
        }
        let mut remaining = rank - indices.iter().filter(|&&index| !is_whole(index)).count();
        for &index in indices {
            if is_whole(index) {
                remaining -= 1;
                place = self.broadcast_axis(place, remaining, site)?;
                continue;
            }
            let uses = self.stage_axes().uses;
            let value = self.expression(index)?;
            // NumPy would give the result a further axis for it.
            if self.stage_axes().uses != uses {
                let message = "beside `:`, an index must be one number, not an array";
                let help = "give an array of indices for every axis, as in `x[rows, columns]`";
                return self.fail_with(value.site, message, help);
            }
            self.code.line = site.line;
            place = self.index(place, value, tree[base].site)?;
        }
        self.broadcast_element(place, site)
    }

    /// The element of something in memory that lines up with the stage's item.
    pub(in crate::script) fn broadcast_element(
        &mut self,
        mut place: Lvalue,
        site: SourceRange,
    ) -> Result<Value> {
        while let Some(view) = place.array() {
            place = self.broadcast_axis(place, usize::from(view.rank) - 1, site)?;
        }
        let value = self.read(place, site)?;
        let (Ty::Scalar(_), LvalueKind::Memory(view)) = (place.ty, place.kind) else {
            return Ok(value);
        };
        let element = self.program[view.first].element;
        let input = self.stage_axes().inputs.get(view.first.0 as usize);
        let typing = input.map_or(Typing::Strong, |&(_, typing)| typing);
        let held = self.cast(value, held_as(element))?;
        self.note_input(held, element, typing);
        Ok(Value::scalar(held, site))
    }

    /// Indexes the next axis of `array` with the counter of the stage's axis `from_last`.
    fn broadcast_axis(
        &mut self,
        array: Lvalue,
        from_last: usize,
        site: SourceRange,
    ) -> Result<Lvalue> {
        let view = array.array().expect("it has an axis left");
        let (input, axis) = (view.first.0 as usize, view.indices.len());
        let size = self.size(view.first, axis as u32);
        while self.stage_axes().axes.len() <= from_last {
            let counter = self.code.register(Type::I32, Class::Fixed);
            let dimension = self.stage_axes().new_dimension();
            self.stage_axes().axes.push(StageAxis { counter, size: None, dimension });
        }
        let broadcast = self.stage_axes();
        let StageAxis { counter, size: known, dimension } = broadcast.axes[from_last];
        broadcast.uses += 1;
        if input < broadcast.inputs.len() {
            broadcast.alignments.insert(Alignment { input, axis, dimension });
        } else if let Some(own) = broadcast.totals.get(&view.first).and_then(|it| it[axis]) {
            let own = broadcast.leader(own);
            broadcast.dimensions[own] = broadcast.leader(dimension);
        }
        let mut index = whole(Type::I32, 0);
        if size != whole(Type::I32, 1) {
            index = counter.into();
            broadcast.axes[from_last].size = known.or(Some(size));
            broadcast.equate([known.unwrap_or(size), size]);
        }
        self.index(array, Value::scalar(index, site), site)
    }

    /// Makes all the stages and arrays name equal sizes by one register, so that no index needs a
    /// check. The prologue refuses an input that has another size.
    fn share_sizes(&mut self, broadcast: &Broadcast) {
        let sized = self.code.instructions().into_iter();
        let sized = sized.filter(|(_, instr)| matches!(instr.op, Op::Parallel | Op::Shape));
        for mark in Vec::from_iter(sized.map(|(mark, _)| mark)) {
            let operands = self.code.slot(mark).iter_mut().flat_map(|instr| &mut instr.operands);
            operands.for_each(|operand| *operand = broadcast.common_size(*operand));
        }
        for array in (0..broadcast.inputs.len() as u32).map(ArrayId) {
            if self.program[array].fixed_len().is_some() {
                continue;
            }
            let mut operands = SmallVec::<[Operand; 4]>::from_slice(&[array.into()]);
            for axis in 0..self.program[array].sizes.len() {
                operands.push(broadcast.common_size(self.size(array, axis as u32)));
            }
            self.at(Mark::PROLOGUE, |this| this.code.emit(Op::Shape, operands));
        }
    }

    /// Stores `value`, and puts a stage around all the code after `start`.
    fn store_result(&mut self, value: Value, axes: &[StageAxis], start: Mark) -> Result<()> {
        let (ty, lanes, site) = (self.natural_type(value), self.settled(value)?, value.site);
        if ty == Ty::Rng {
            return self.fail_with(site, "an `Rng` cannot be stored", "draw from it: `.uniform()`");
        }
        let extents: Vec<_> = axes.iter().map(StageAxis::extent).collect();
        let result = self.new_array(
            Name { text: RESULT, site },
            Role::Out,
            Stored { ty, narrow: None },
            &extents,
        )?;
        let element = axes.iter().try_fold(result, |place, axis| {
            self.index(place, Value::scalar(axis.counter.into(), site), site)
        })?;
        self.write(element, &lanes, site);
        self.enclose(start, axes);
        Ok(())
    }

    /// Makes a stage over `axes`, if there are any, of the code after `start`.
    pub(super) fn enclose(&mut self, start: Mark, axes: &[StageAxis]) {
        if !axes.is_empty() {
            let range = |axis: &StageAxis| {
                [whole(Type::I32, 0), axis.extent().value, Operand::constant(false)]
            };
            let (counters, ranges) =
                (axes.iter().map(|axis| axis.counter), axes.iter().flat_map(range));
            self.at(start, |this| this.code.push(Op::Parallel, counters, ranges));
            self.code.emit(Op::End, []);
        }
    }
}
