//! Writes the derivative's code, as a tree, and makes the arrays that it needs.

use gpuvm_kernel::{Element, Op, Scalar, Type};
use rustc_hash::FxHashMap;

use super::adjoints::Arithmetic;
use super::tree::{Block, Need, Node};
use crate::Program;
use crate::program::builder::conversion;
use crate::program::{Array, ArrayId, CounterRange, Instr, Operand, Reg, Role, Size, TextId};

/// An array of up to so many elements is copied by straight-line code.
pub const SMALL: u64 = 16;

pub struct Code<'p> {
    pub program: &'p mut Program,
    pub register_count: u32,
    pub line: u32,
    /// Whether a stage may begin here.
    pub is_top_level: bool,
    /// Whether the code may be differentiated in its turn.
    pub may_be_differentiated: bool,
    block: Block,
    /// Changes whenever a block begins or ends.
    pub block_number: usize,
    /// The nodes that are not yet closed, each with the code before it.
    open: Vec<(Node, Block)>,
    /// Code that runs first, and whose registers all the rest can read.
    pub prologue: Block,
    /// The sizes of the arrays of a script, in registers of its prologue.
    pub shapes: FxHashMap<ArrayId, Vec<Operand>>,
    pub arithmetic: Arithmetic,
}

pub fn int(value: i32) -> Operand {
    Operand::constant(value)
}

pub fn zero(ty: Type) -> Operand {
    Scalar::zero(ty).into()
}

pub fn type_of(value: Operand) -> Type {
    value.ty().expect("a value is a register or a constant")
}

impl<'p> Code<'p> {
    /// The code of a whole script, or else of a function.
    pub fn new(program: &'p mut Program, is_script: bool, line: u32) -> Self {
        let (block, open, prologue, shapes, arithmetic) = Default::default();
        let (is_top_level, may_be_differentiated) = (is_script, !is_script);
        Self {
            program,
            register_count: 0,
            line,
            is_top_level,
            may_be_differentiated,
            block,
            block_number: 0,
            open,
            prologue,
            shapes,
            arithmetic,
        }
    }

    pub fn register(&mut self, ty: Type) -> Reg {
        self.register_count += 1;
        Reg { index: self.register_count - 1, ty }
    }

    pub fn push(&mut self, node: impl Into<Node>) -> &mut Node {
        self.block.push_mut(node.into())
    }

    pub fn extend(&mut self, block: Block) {
        self.block.extend(block);
    }

    pub fn emit(
        &mut self,
        op: Op,
        results: impl IntoIterator<Item = Reg>,
        operands: impl IntoIterator<Item = Operand>,
    ) -> &mut Node {
        self.push(Instr::new(op, results, operands, self.line))
    }

    /// The result of an operation; a constant if its operands all are.
    pub fn apply(&mut self, op: Op, operands: &[Operand]) -> Operand {
        let constants: Option<Vec<Scalar>> = operands.iter().map(|it| it.scalar()).collect();
        if let Some(result) = constants.and_then(|constants| op.evaluate(&constants)) {
            return result.into();
        }
        let signature = op.signature(type_of(operands[operands.len() - 1]));
        let result = self.register(signature.expect("the types suit").result);
        self.emit(op, [result], operands.iter().copied());
        result.into()
    }

    pub fn op<const N: usize>(&mut self, op: Op, operands: [Operand; N]) -> Operand {
        self.apply(op, &operands)
    }

    pub fn convert(&mut self, value: Operand, ty: Type) -> Operand {
        if type_of(value) == ty { value } else { self.op(conversion(ty), [value]) }
    }

    /// A new register that holds `value`, and may be set again.
    pub fn variable(&mut self, value: Operand) -> Reg {
        let variable = self.register(type_of(value));
        self.set(variable, value);
        variable
    }

    /// The present value of a variable.
    pub fn get(&mut self, variable: impl Into<Operand>) -> Operand {
        self.variable(variable.into()).into()
    }

    pub fn set(&mut self, variable: Reg, value: Operand) {
        self.emit(Op::Mov, [variable], [value]);
    }

    /// `variable op= value`.
    pub fn update(&mut self, variable: Reg, op: Op, value: Operand) {
        self.emit(op, [variable], [variable.into(), value]);
    }

    /// Traps with this text unless the `condition` holds.
    pub fn assert(&mut self, condition: Operand, text: &str, need: Need) {
        if condition == Operand::constant(true) {
            return;
        }
        let texts = &mut self.program.texts;
        let known = texts.iter().rposition(|it| it == text).unwrap_or_else(|| {
            texts.push(text.into());
            texts.len() - 1
        });
        self.emit(Op::Assert, [], [condition, TextId(known as u32).into()]).need = need;
    }

    /// Begins a node, whose blocks are written next.
    pub fn open(
        &mut self,
        op: Op,
        results: impl IntoIterator<Item = Reg>,
        operands: impl IntoIterator<Item = Operand>,
    ) {
        let node = Instr::new(op, results, operands, self.line).into();
        self.block_number += 1;
        self.open.push((node, std::mem::take(&mut self.block)));
    }

    /// Goes on to the open node's second block.
    pub fn next_block(&mut self) -> &mut Node {
        self.block_number += 1;
        let (node, _) = self.open.last_mut().expect("a node is open");
        node.blocks.push(std::mem::take(&mut self.block));
        node
    }

    pub fn close(&mut self) -> &mut Node {
        self.block_number += 1;
        let (mut node, outer) = self.open.pop().expect("a node is open");
        node.blocks.push(std::mem::replace(&mut self.block, outer));
        match node.instr.op {
            Op::If => node.blocks.resize(2, Block::new()),
            Op::Parallel => self.is_top_level = true,
            _ => {}
        }
        self.push(node)
    }

    /// How many nodes are open.
    pub fn depth(&self) -> usize {
        self.open.len()
    }

    pub fn close_to(&mut self, depth: usize) {
        (depth..self.depth()).for_each(|_| _ = self.close());
    }

    /// Begins code that is to be put somewhere else.
    pub fn open_aside(&mut self) {
        self.open(Op::Block, [], []);
    }

    pub fn close_aside(&mut self) -> Block {
        self.close();
        self.block.pop().and_then(|mut node| node.blocks.pop()).expect("it was just closed")
    }

    /// Appends to `block` the code that `write` writes.
    pub fn aside<T>(&mut self, block: &mut Block, write: impl FnOnce(&mut Self) -> T) -> T {
        self.open_aside();
        let result = write(self);
        block.extend(self.close_aside());
        result
    }

    pub fn in_prologue<T>(&mut self, write: impl FnOnce(&mut Self) -> T) -> T {
        let mut block = Block::new();
        let result = self.aside(&mut block, write);
        self.prologue.extend(block);
        result
    }

    pub fn open_if(&mut self, condition: Operand) {
        self.open(Op::If, [], [condition]);
    }

    /// Opens a loop over `start..end`, and gives its counter.
    pub fn open_for(&mut self, start: Operand, end: Operand) -> Operand {
        self.open_range(CounterRange::exclusive(start, end))
    }

    /// The same, over any range.
    pub fn open_range(&mut self, range: CounterRange) -> Operand {
        let counter = self.register(type_of(range.start));
        self.open(Op::For, [counter], range.operands());
        counter.into()
    }

    /// Opens a loop whose test is written next, up to [`end_test`](Self::end_test).
    pub fn open_while(&mut self) {
        self.open(Op::While, [], []);
    }

    pub fn end_test(&mut self, condition: Operand) {
        self.next_block().instr.operands.push(condition);
    }

    /// Opens a stage over `ranges`, and gives its counters.
    pub fn open_stage(&mut self, ranges: &[CounterRange]) -> Vec<Operand> {
        let counters = Vec::from_iter(ranges.iter().map(|it| self.register(type_of(it.start))));
        self.open(
            Op::Parallel,
            counters.iter().copied(),
            ranges.iter().flat_map(|it| it.operands()),
        );
        self.is_top_level = false;
        counters.into_iter().map(Operand::Reg).collect()
    }

    /// Opens a stage with an item for each index below `sizes`.
    pub fn open_stage_over(&mut self, sizes: &[Operand]) -> Vec<Operand> {
        let ranges = sizes.iter().map(|&size| CounterRange::exclusive(int(0), size));
        self.open_stage(&Vec::from_iter(ranges))
    }

    /// How many values a range has, as an `i32`. It saturates.
    pub fn length(&mut self, range: CounterRange) -> Operand {
        let (CounterRange { start, end, is_inclusive }, most) = (range, i128::from(i32::MAX));
        let unsigned = if type_of(start).is_wide() { Type::U64 } else { Type::U32 };
        let span = self.op(Op::Sub, [end, start]);
        let span = self.convert(span, unsigned);
        let limit = Scalar::from_integer(unsigned, most - i128::from(is_inclusive));
        let span = self.op(Op::Min, [span, limit.into()]);
        let span = self.convert(span, Type::I32);
        let length = self.op(Op::Add, [span, int(is_inclusive.into())]);
        let has_any = self.op(if is_inclusive { Op::Le } else { Op::Lt }, [start, end]);
        self.op(Op::Select, [has_any, length, int(0)])
    }

    /// Whether `value` is in a range.
    pub fn contains(&mut self, range: CounterRange, value: Operand) -> Operand {
        let below = if range.is_inclusive { Op::Le } else { Op::Lt };
        let sides = [self.op(Op::Le, [range.start, value]), self.op(below, [value, range.end])];
        self.op(Op::And, sides)
    }

    pub fn value_type(&self, array: ArrayId) -> Type {
        self.program[array].element.value_type()
    }

    pub fn is_private(&self, array: ArrayId) -> bool {
        self.program[array].role == Role::Private
    }

    pub fn is_small(&self, array: ArrayId) -> bool {
        self.program[array].fixed_len().is_some_and(|len| len <= SMALL)
    }

    pub fn load(&mut self, array: ArrayId, indices: &[Operand]) -> Operand {
        let result = self.register(self.value_type(array));
        self.emit(Op::Load, [result], [array.into()].into_iter().chain(indices.iter().copied()));
        result.into()
    }

    pub fn store(&mut self, array: ArrayId, indices: &[Operand], value: Operand) {
        self.emit(Op::Store, [], [&[array.into()], indices, &[value]].concat());
    }

    /// An `atomic` or a `reduce`.
    pub fn combine(&mut self, op: Op, with: Op, array: ArrayId, at: &[Operand], value: Operand) {
        self.emit(op, [], [&[Operand::Combiner(with), array.into()], at, &[value]].concat());
    }

    /// Adds to an element that no other item has.
    pub fn add_to(&mut self, array: ArrayId, indices: &[Operand], value: Operand) {
        let old = self.load(array, indices);
        let new = self.op(Op::Add, [old, value]);
        self.store(array, indices, new);
    }

    pub fn size(&mut self, array: ArrayId, axis: usize) -> Operand {
        let fixed = self.program[array].sizes[axis].fixed().map(|size| int(size as i32));
        fixed.or_else(|| Some(self.shapes.get(&array)?[axis])).unwrap_or_else(|| {
            let size = self.register(Type::I32);
            self.emit(Op::Dim, [size], [array.into(), int(axis as i32)]);
            size.into()
        })
    }

    pub fn sizes(&mut self, array: ArrayId) -> Vec<Operand> {
        (0..self.program[array].sizes.len()).map(|axis| self.size(array, axis)).collect()
    }

    /// `sizes` are constants, or registers of the prologue.
    pub fn array(
        &mut self,
        name: String,
        role: Role,
        element: Element,
        sizes: &[Operand],
    ) -> ArrayId {
        let id = ArrayId(self.program.arrays.len() as u32);
        let size = |size: &Operand| match size.scalar() {
            Some(size) => Size::Fixed(size.get::<i32>() as u32),
            None => Size::Named("n".into()),
        };
        let declared = sizes.iter().map(size).collect();
        self.program.arrays.push(Array { name, role, element, sizes: declared, values: None });
        self.shapes.insert(id, sizes.to_vec());
        id
    }

    /// An array of the sizes of `like`, which is private if that is.
    pub fn array_like(
        &mut self,
        like: ArrayId,
        purpose: &str,
        element: Option<Element>,
    ) -> ArrayId {
        let (sizes, original) = (self.sizes(like), self.program[like].clone());
        let role = if self.is_private(like) { Role::Private } else { Role::Scratch };
        let name = format!("{purpose} of {}", original.name);
        let id = self.array(name, role, element.unwrap_or(original.element), &sizes);
        self.program.arrays[id.0 as usize].sizes = original.sizes;
        id
    }

    /// Writes code for each element of `array`: in a stage, if that can be and `is_shared`.
    pub fn for_each(
        &mut self,
        array: ArrayId,
        is_shared: bool,
        mut write: impl FnMut(&mut Self, &[Operand]),
    ) {
        if self.is_small(array) {
            return self.program[array].indices_below(0).iter().for_each(|at| write(self, at));
        }
        let (sizes, depth) = (self.sizes(array), self.depth());
        let indices = match self.is_top_level && is_shared {
            true => self.open_stage_over(&sizes),
            false => sizes.iter().map(|&size| self.open_for(int(0), size)).collect(),
        };
        write(self, &indices);
        self.close_to(depth);
    }

    /// Writes code for each element of a slice, which has an index for some axes. That code gets all
    /// the element's indices, and also those along the other axes alone.
    pub fn for_slice(
        &mut self,
        array: ArrayId,
        slice: &[Option<Operand>],
        write: impl FnOnce(&mut Self, &[Operand], &[Operand]),
    ) {
        let others = (0..slice.len()).filter(|&axis| slice[axis].is_none());
        let (sizes, depth) = (Vec::from_iter(others.map(|it| self.size(array, it))), self.depth());
        let counters = if sizes.is_empty() { Vec::new() } else { self.open_stage_over(&sizes) };
        let mut rest = counters.iter().copied();
        let indices = Vec::from_iter(slice.iter().filter_map(|it| it.or_else(|| rest.next())));
        write(self, &indices, &counters);
        self.close_to(depth);
    }

    /// Whether `array` has this index along each axis that has one.
    pub fn is_inside(
        &mut self,
        array: ArrayId,
        slice: impl IntoIterator<Item = Option<Operand>>,
    ) -> Operand {
        let given = (0..).zip(slice).filter_map(|(axis, index)| Some((axis, index?)));
        given.fold(Operand::constant(true), |all, (axis, index)| {
            let (ty, size) = (type_of(index), self.size(array, axis));
            let range = CounterRange::exclusive(zero(ty), self.convert(size, ty));
            let is_inside = self.contains(range, index);
            self.op(Op::And, [all, is_inside])
        })
    }

    /// Copies an array, or a row of one that has these leading indices. `to` may be the longer.
    pub fn copy_rows(&mut self, from: (ArrayId, &[Operand]), to: (ArrayId, &[Operand])) {
        let whole = if from.1.is_empty() { from.0 } else { to.0 };
        let (first, is_shared) = (self.block.len(), !self.is_private(whole));
        self.for_each(whole, is_shared, |code, at| {
            let value = code.load(from.0, &[from.1, at].concat());
            code.store(to.0, &[to.1, at].concat(), value);
        });
        if to.1.is_empty() && self.program[whole].fixed_len() == self.program[to.0].fixed_len() {
            self.note_overwritten(first, to.0);
        }
    }

    pub fn copy(&mut self, from: ArrayId, to: ArrayId) {
        self.copy_rows((from, &[]), (to, &[]));
    }

    pub fn clear(&mut self, array: ArrayId) {
        if self.is_private(array) {
            self.emit(Op::Clear, [], [array.into()]);
            return;
        }
        let (first, none) = (self.block.len(), zero(self.value_type(array)));
        self.for_each(array, true, |code, at| code.store(array, at, none));
        self.note_overwritten(first, array);
    }

    fn note_overwritten(&mut self, first: usize, array: ArrayId) {
        self.block.get_mut(first).into_iter().for_each(|node| node.overwrites.push(array));
    }
}
