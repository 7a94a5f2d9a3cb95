//! Decides where the trees of each call of `interpret` are translated, once every stage is known.
//!
//! | The trees are | and are translated |
//! |---|---|
//! | private, or interpreted in top-level code | by the call |
//! | written by the stage, each item having its own row | by the call |
//! | written by the stage otherwise | nowhere, as that is an error |
//! | read-only | by a stage at the start of the script |
//! | any others | by a stage before the one that interprets them, and before each loop around that which leaves them as they are |
//!
//! Inputs are transposed in the last two ways, unless the stage writes them.

use gpuvm_kernel::{Op, Type};
use rustc_hash::{FxHashMap, FxHashSet};
use smallvec::SmallVec;

use super::template::Entry;
use super::{Population, Rows, element, number};
use crate::Diagnostic;
use crate::program::{ArrayId, CounterRange, FunctionId, Instr, Operand, Reg, Role};
use crate::script::Result;
use crate::script::code::{Class, CodeBuffer, Mark, type_of, whole};
use crate::script::compiler::Compiler;
use crate::script::function::Instance;
use crate::script::races::ItemCode;
use crate::script::sharing::Action;
use crate::script::stage::Origin;
use crate::script::syntax::SourceRange;

/// With more inputs than this for each token of a tree, most are not read, and none is transposed.
const INPUTS_PER_TOKEN: u32 = 8;

/// A call of `interpret`.
pub struct Call {
    pub population: usize,
    pub site: SourceRange,
    /// Whose code it is in; `None` for top-level code.
    pub function: Option<FunctionId>,
    pub stage: Option<usize>,
    /// Where each index of the tree's row comes from.
    pub origins: SmallVec<[Option<Origin>; 2]>,
    pub owns_row: bool,
    /// The `clear` of the translation, which only a private one keeps.
    pub clear: Mark,
    pub translates_at: Mark,
    pub transposes_at: Option<Mark>,
}

/// A stage that prepares for calls.
#[derive(Clone, PartialEq, Eq, Hash)]
enum Preparation {
    /// The rows of a population that indices with these origins can reach.
    Translate(usize, SmallVec<[Option<Origin>; 2]>),
    Transpose(ArrayId),
}

impl<'s> Compiler<'s> {
    pub(in crate::script) fn prepare_trees(&mut self) {
        let calls = std::mem::take(&mut self.trees.calls);
        if calls.is_empty() {
            return;
        }
        self.shape_scratch();
        let (mut done, mut written) = (FxHashSet::default(), FxHashMap::default());
        // Top-level code translates in place, and under a `try` may leave that half done.
        let unsettled = FxHashSet::from_iter(
            calls.iter().filter(|it| it.stage.is_none()).map(|it| it.population),
        );
        for call in &calls {
            let is_unsettled = unsettled.contains(&call.population);
            let written = written.entry(call.stage).or_insert_with(|| self.written_by(call.stage));
            // An error is recorded, and the other calls are still checked.
            for (preparation, stage) in
                self.place_call(call, written, is_unsettled).unwrap_or_default()
            {
                if done.insert((preparation.clone(), stage)) {
                    self.add_preparation(preparation, stage, !is_unsettled, call.site);
                }
            }
        }
    }

    /// The shared arrays that a stage writes, each with one place where it does.
    fn written_by(&self, stage: Option<usize>) -> FxHashMap<ArrayId, SourceRange> {
        let accesses = stage.into_iter().flat_map(|it| self.accesses_of(&self.stages[it].uses));
        let writes = accesses.filter(|access| !matches!(access.action, Action::Load));
        writes.map(|access| (access.array, access.site)).collect()
    }

    /// Sets a call's switches. Gives what must be prepared for it, each with the stage that it must
    /// come before, or `None` for the start of the script.
    fn place_call(
        &mut self,
        call: &Call,
        written: &FxHashMap<ArrayId, SourceRange>,
        is_unsettled: bool,
    ) -> Result<Vec<(Preparation, Option<usize>)>> {
        let Population { code, inputs, .. } = self.trees.populations[call.population];
        let (role, mut preparations) = (self.program[code].role, Vec::new());
        if let Some(write) = written.get(&code).filter(|_| !call.owns_row) {
            let name = &self.program[code].name;
            let message =
                format!("items that share a tree of `{name}` cannot also write that array");
            let error = Diagnostic::error(call.site.span(), message)
                .with_related(write.span(), "written here")
                .with_help("write the trees in an earlier stage");
            return Err(self.errors.add(error));
        }
        if role != Role::Private {
            *self.code_of(call.function).slot(call.clear) = None;
        }
        if role == Role::Private || call.stage.is_none() || written.contains_key(&code) {
            self.turn_on(call.function, call.translates_at);
        } else {
            let stage = call.stage.filter(|_| role.is_writable() || is_unsettled);
            let origins = call.origins.iter().map(|&origin| origin.filter(|_| stage.is_some()));
            preparations.push((Preparation::Translate(call.population, origins.collect()), stage));
        }
        if let Some(switch) = call.transposes_at.filter(|_| !written.contains_key(&inputs)) {
            self.turn_on(call.function, switch);
            let stage = call.stage.filter(|_| self.program[inputs].role.is_writable());
            preparations.push((Preparation::Transpose(inputs), stage));
        }
        Ok(preparations)
    }

    fn turn_on(&mut self, function: Option<FunctionId>, switch: Mark) {
        let instr = self.code_of(function).slot(switch).as_mut().expect("a switch is a `mov`");
        instr.operands[0] = Operand::constant(true);
    }

    /// Gives the translations and the transposed inputs their sizes, at the end of the prologue.
    fn shape_scratch(&mut self) {
        let mut transposed = self.trees.transposed.clone();
        self.code.cursor = Mark::PROLOGUE;
        for Population { code, inputs, translation, .. } in self.trees.populations.clone() {
            let leading = 0..self.program[code].sizes.len() as u32 - 1;
            let mut sizes: Vec<Operand> = leading.map(|axis| self.size(code, axis)).collect();
            if let Some(copy) = transposed.remove(&inputs) {
                self.shape_transposed(copy, inputs, code);
            }
            if self.program[code].role == Role::Private {
                self.program.arrays[translation.0 as usize].role = Role::Private;
            } else if self.program[translation].fixed_len().is_none() {
                let length = self.tree_length(code);
                sizes.extend([self.code.op(Op::Add, [length, number(1)]), number(2)]);
                self.code.emit(Op::Shape, [translation.into()].into_iter().chain(sizes));
            }
        }
        self.code.cursor = Mark::END;
    }

    /// The copy is left with no columns if making it would take longer than it saves. That depends on
    /// neither the number of trees nor that of rows, so the script can be sharded along either.
    fn shape_transposed(&mut self, copy: ArrayId, inputs: ArrayId, code: ArrayId) {
        let [rows, columns] = [0, 1].map(|axis| self.size(inputs, axis));
        let tokens = self.tree_length(code);
        let most = self.code.op(Op::Mul, [tokens, number(INPUTS_PER_TOKEN)]);
        let pays = self.code.op(Op::Le, [columns, most]);
        let columns = self.code.op(Op::Select, [pays, columns, number(0)]);
        self.code.emit(Op::Shape, [copy.into(), columns, rows]);
    }

    /// Makes a function of a preparation's stage, and calls it before `stage`.
    fn add_preparation(
        &mut self,
        preparation: Preparation,
        stage: Option<usize>,
        may_leave_loops: bool,
        site: SourceRange,
    ) {
        let outer = (std::mem::take(&mut self.body), std::mem::take(&mut self.code));
        self.code.line = site.line;
        let (name, params) = match preparation {
            Preparation::Translate(index, _) => ("translate", self.translate_stage(index, site)),
            Preparation::Transpose(inputs) => ("transpose", self.transpose_stage(inputs)),
        };
        self.body = outer.0;
        let code = std::mem::replace(&mut self.code, outer.1);
        let callee =
            self.functions.add(Instance { name: name.into(), params, code, ..Instance::default() });

        let (function, at) = match stage.map(|stage| self.stages[stage].code) {
            Some(ItemCode::Stage(position, _)) => position,
            _ => (None, self.code.start()),
        };
        let mut operands = vec![callee.into()];
        let (array, origins) = match preparation {
            Preparation::Translate(index, origins) => (self.trees.populations[index].code, origins),
            Preparation::Transpose(inputs) => (inputs, SmallVec::new()),
        };
        let head = self.code_of(function).slot(at).clone();
        let ranges: Vec<_> = origins.iter().map(|&it| range_of(it, head.as_ref())).collect();
        let ends = ranges.iter().flatten().flat_map(|(ends, _)| ends).filter_map(|end| end.reg());
        let at = if stage.is_some() && may_leave_loops {
            self.before_loops(function, at, array, ends.collect())
        } else {
            at
        };
        let code = self.code_of(function);
        (code.cursor, code.line) = (at, site.line);
        for (axis, range) in (0..).zip(ranges) {
            let size = code.define(Op::Dim, Type::I32, [array.into(), number(axis)]);
            operands.extend(range.map_or([number(0), size], |range| clamp(code, range, size)));
        }
        code.emit(Op::Call, operands);
        code.cursor = Mark::END;
    }

    /// The head of the outermost loop around `at` that changes neither `array` nor `registers`, or
    /// else `at` itself.
    fn before_loops(
        &self,
        function: Option<FunctionId>,
        at: Mark,
        array: ArrayId,
        registers: Vec<Reg>,
    ) -> Mark {
        let code =
            function.map_or(&self.code, |id| &self.functions.instance(id).code).instructions();
        let mut open = Vec::new();
        for (position, (_, instr)) in code.iter().enumerate().take_while(|(_, it)| it.0 != at) {
            open.pop_if(|_| instr.op == Op::End);
            open.extend(instr.opens_block().then_some(position));
        }
        let is_invariant = |&start: &usize| {
            let mut depth = 0;
            let mut body = code[start..].iter().map(|it| it.1).take_while(|instr| {
                depth += i32::from(instr.opens_block()) - i32::from(instr.op == Op::End);
                depth > 0
            });
            let mut seen = FxHashSet::default();
            !body.any(|instr| {
                instr.results.iter().any(|it| registers.contains(it))
                    || self.may_change(instr, array, &mut seen)
            })
        };
        let loops =
            open.into_iter().rev().filter(|&start| matches!(code[start].1.op, Op::For | Op::Loop));
        loops.take_while(is_invariant).last().map_or(at, |start| code[start].0)
    }

    /// Whether `instr` may change `array`, other than through the functions that have been `seen`.
    fn may_change(&self, instr: &Instr, array: ArrayId, seen: &mut FxHashSet<FunctionId>) -> bool {
        let mut pending = vec![instr];
        while let Some(instr) = pending.pop() {
            let names_it = instr.operands.contains(&array.into());
            if instr.op == Op::Invoke || names_it && !matches!(instr.op, Op::Load | Op::Dim) {
                return true;
            }
            if let Some(callee) = instr.function().filter(|&callee| seen.insert(callee)) {
                pending.extend(
                    self.functions.instance(callee).code.instructions().into_iter().map(|it| it.1),
                );
            }
        }
        false
    }

    /// Gives the function's params: a start and an end for each leading axis of the trees.
    fn translate_stage(&mut self, index: usize, site: SourceRange) -> Vec<Reg> {
        let population = self.trees.populations[index].clone();
        let axes = self.program[population.code].sizes.len() - 1;
        let mut params = Vec::new();
        let mut bounds = self.receive(&vec![Type::I32; 2 * axes], &mut params);
        if axes == 0 {
            bounds.extend([number(0), number(1)]);
        }
        let mut code = self.open_stage(&bounds);
        code.truncate(axes);
        let rows = Rows { code: code.into(), ..Rows::default() };
        // A tree that outruns the fuel must trap only where it is interpreted.
        self.code.emit(Op::Block, []);
        self.code.emit(Op::Try, []);
        self.expand_template(&population, &rows, Entry::Translate, site)
            .expect("it applies no primitive");
        self.code.emit(Op::End, []);
        self.code.emit(Op::End, []);
        params
    }

    fn transpose_stage(&mut self, inputs: ArrayId) -> Vec<Reg> {
        let copy = self.trees.transposed[&inputs];
        let bounds = [number(0), self.size(copy, 0), number(0), self.size(copy, 1)];
        let &[column, row] = &self.open_stage(&bounds)[..] else {
            unreachable!("it has two ranges")
        };
        let ty = self.program[inputs].element.value_type();
        let value = self.code.define(Op::Load, ty, element(inputs, &[row], &[column]).operands());
        self.code.emit(Op::Store, element(copy, &[column], &[row]).operands().chain([value]));
        self.code.emit(Op::End, []);
        Vec::new()
    }

    /// `bounds` are the start and the end of each range. Gives the counters.
    fn open_stage(&mut self, bounds: &[Operand]) -> Vec<Operand> {
        let ranges = bounds.chunks(2);
        let counters: Vec<Reg> =
            ranges.clone().map(|_| self.code.register(Type::I32, Class::Fixed)).collect();
        let ranges = ranges.flat_map(|range| [range[0], range[1], Operand::constant(false)]);
        self.code.push(Op::Parallel, counters.iter().copied(), ranges);
        counters.into_iter().map(Operand::Reg).collect()
    }
}

/// Two ends, and whether the second is included.
type Range = ([Operand; 2], bool);

/// A range that holds every index which can come from `origin` in the stage `head`, if one is known.
fn range_of(origin: Option<Origin>, head: Option<&Instr>) -> Option<Range> {
    match origin.zip(head)? {
        (Origin::Stepped(_) | Origin::Bounded(_), _) => None,
        (Origin::Outside(index), _) => Some(([index; 2], true)),
        (Origin::Counter(axis), head) => {
            let range = CounterRange::all(&head.operands).nth(axis.into())?;
            Some((range.bounds(), range.is_inclusive))
        }
    }
}

/// The start and the end of the part of a range that lies in `0..size`.
fn clamp(code: &mut CodeBuffer, (ends, is_inclusive): Range, size: Operand) -> [Operand; 2] {
    let [start, end] = ends.map(|end| {
        let ty = type_of(end);
        let operands = [code.op(Op::Max, [end, whole(ty, 0)]), code.convert(size, ty)];
        let inside = code.op(Op::Min, operands);
        code.convert(inside, Type::I32)
    });
    let is_short = code.op(Op::Lt, [end, size]);
    let more = code.op(Op::And, [is_short, Operand::constant(is_inclusive)]);
    let more = code.convert(more, Type::I32);
    [start, code.op(Op::Add, [end, more])]
}
