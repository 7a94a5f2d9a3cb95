//! Makes an array's size or a loop's bound trap, if the arithmetic that gave it has wrapped.
//!
//! Integers wrap, and a product may reach a bound through variables, arguments and results. So
//! each register on the way from an operation that may overflow to a size or a bound gets a `bool`
//! beside it, its *flag*, which says whether that happened. The flag is asserted where the value
//! serves as a size or a bound, and nowhere else:
//!
//! ```text
//! m = mul n, n                 m = mul n, n
//!                              wrapped = abs(f32(n) * f32(n) - f32(m)) >= 2^31
//!                              assert not wrapped
//! i = parallel 0, m            i = parallel 0, m
//! ```
//!
//! A wrapped result is at least 2^32 or 2^64 from the true one, so `f32` is precise enough to tell
//! for every type and operation. Interval analysis finds that `n - 1` or `n // 2` of a size cannot
//! overflow, and such bounds get no code. A value that passes through an array loses its flag.
//!
//! Arithmetic in a stored library sets no flag, since it may have been written to wrap.

use gpuvm_kernel::{Op, Scalar, Type};
use rustc_hash::{FxHashMap, FxHashSet};
use smallvec::SmallVec;

use super::code::type_of;
use crate::program::format::escape;
use crate::program::source::FILE_LINES;
use crate::program::{CounterRange, Function, Instr, Operand, Program, Reg, Role, TextId};

/// A value that may have a flag, in the function at this position.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum FlagHolder {
    Register(usize, Reg),
    Result(usize, usize),
}

type Interval = [i128; 2];

/// What is known of a register that is written once.
#[derive(Clone, Copy)]
struct Facts {
    interval: Option<Interval>,
    /// Whether it is computed from sizes, params and constants alone.
    is_static: bool,
    /// Whether it is the same for all the items that run its code.
    is_uniform: bool,
    /// Whether it is computed by a product, a power or a shift of integers.
    has_product: bool,
}

/// How values flow into one another, over the whole program.
#[derive(Default)]
struct Flow {
    /// For each value, those whose flags it takes on.
    sources: FxHashMap<FlagHolder, SmallVec<[FlagHolder; 2]>>,
    /// The instructions that may overflow, by function and position, and their results.
    overflows: FxHashMap<(usize, usize), FlagHolder>,
    /// The instructions that take a size or a bound, and the registers that hold those.
    uses: FxHashMap<(usize, usize), SmallVec<[Reg; 2]>>,
    /// The instructions whose results take on no flag, since they are a hash's last step.
    hashes: FxHashSet<(usize, usize)>,
}

/// `size_checks` are the messages of the assertions that compare an argument's size with its
/// parameter's. `stored_files` says which of the program's other sources are stored libraries.
pub fn check_for_wrapping(
    program: &mut Program,
    size_checks: &FxHashSet<TextId>,
    stored_files: &[bool],
) {
    let is_plain = |function: &Function| {
        let sizes = function.code.iter().filter(|instr| instr.op == Op::Dim);
        let sizes: FxHashSet<Reg> = sizes.map(|instr| instr.results[0]).collect();
        let users = function.code.iter().filter(|instr| takes_bounds(instr, size_checks));
        users.flat_map(Instr::reads).all(|register| sizes.contains(&register))
    };
    if program.functions.iter().all(is_plain) {
        return;
    }
    let mut flow = Flow::default();
    for (function, runs_in_items) in run_in_items(program).into_iter().enumerate() {
        flow.add_function(program, function, !runs_in_items, size_checks);
    }
    flow.overflows.retain(|&(function, position), _| {
        let file = program.functions[function].code[position].line / FILE_LINES;
        file.checked_sub(1).and_then(|file| stored_files.get(file as usize)) != Some(&true)
    });
    let flagged = flow.flagged();
    if !flagged.is_empty() {
        let params: Vec<_> = program.functions.iter().map(|it| it.params.clone()).collect();
        for function in 0..program.functions.len() {
            let (flags, code) = Default::default();
            let (flow, flagged, params) = (&flow, &flagged, &params[..]);
            Rewriter { program, function, flow, flagged, params, flags, code, line: 0 }.rewrite();
        }
    }
}

/// For each function, whether a stage may call it.
fn run_in_items(program: &Program) -> Vec<bool> {
    let mut all = vec![!program.has_main(); program.functions.len()];
    for (id, function) in program.functions.iter().enumerate().rev() {
        let mut blocks = vec![all[id]];
        for instr in &function.code {
            let in_item = blocks[blocks.len() - 1];
            instr.function().into_iter().for_each(|callee| all[callee.0 as usize] |= in_item);
            track_blocks(&mut blocks, instr);
        }
    }
    all
}

/// Keeps `blocks`, which says of the function and of each open block whether an item runs it.
fn track_blocks(blocks: &mut Vec<bool>, instr: &Instr) {
    if instr.opens_block() {
        blocks.push(blocks[blocks.len() - 1] || instr.op == Op::Parallel);
    } else if instr.op == Op::End {
        blocks.pop();
    }
}

fn takes_bounds(instr: &Instr, size_checks: &FxHashSet<TextId>) -> bool {
    matches!(instr.op, Op::Shape | Op::Parallel | Op::For)
        || (instr.op == Op::Assert && instr.text().is_some_and(|it| size_checks.contains(&it)))
}

fn whole_range(ty: Type) -> Interval {
    let bits = if ty.is_wide() { 64 } else { 32 };
    if ty.is_signed() { [-(1 << (bits - 1)), (1 << (bits - 1)) - 1] } else { [0, (1 << bits) - 1] }
}

/// The range of `op` on integers with no limit, or `None` if that may be very large.
fn interval(op: Op, ty: Type, args: &[Interval]) -> Option<Interval> {
    let corners = |[a, b]: [Interval; 2], op: &dyn Fn(i128, i128) -> Option<i128>| {
        let all = [op(a[0], b[0])?, op(a[0], b[1])?, op(a[1], b[0])?, op(a[1], b[1])?];
        Some([all.into_iter().min()?, all.into_iter().max()?])
    };
    let power = |exponent: i128| 2i128.checked_pow(exponent.try_into().ok()?);
    Some(match (op, args) {
        (Op::Mov | Op::ToI32 | Op::ToU32 | Op::ToI64 | Op::ToU64, &[a]) => a,
        (Op::Neg, &[a]) => [-a[1], -a[0]],
        (Op::Abs, &[a]) => [0, a[0].abs().max(a[1].abs())],
        (Op::Add, &[a, b]) => [a[0] + b[0], a[1] + b[1]],
        (Op::Sub, &[a, b]) => [a[0] - b[1], a[1] - b[0]],
        (Op::Mul, &[a, b]) => corners([a, b], &i128::checked_mul)?,
        (Op::Shl, &[a, b]) => corners([a, b], &|a, b| a.checked_mul(power(b)?))?,
        (Op::Min, &[a, b]) => [a[0].min(b[0]), a[1].min(b[1])],
        (Op::Max, &[a, b]) => [a[0].max(b[0]), a[1].max(b[1])],
        // A divisor of 0 has trapped already.
        (Op::FloorDiv, &[a, b @ [0..=i128::MAX, _]]) => {
            corners([a, b], &|a, b| Some(a.div_euclid(b.max(1))))?
        }
        (Op::FloorDiv, &[a, _]) => [-a[0].abs().max(a[1].abs()), a[0].abs().max(a[1].abs())],
        (Op::Shr, &[a, b @ [0..=i128::MAX, _]]) => corners([a, b], &|a, b| Some(a >> b.min(127)))?,
        (Op::Shr, &[a, _]) => [a[0].min(0), a[1].max(0)],
        (Op::Mod, &[_, [0..=i128::MAX, most]]) => [0, most - 1],
        (Op::And, &[[0..=i128::MAX, most], _] | &[_, [0..=i128::MAX, most]]) => [0, most],
        (Op::Popcount | Op::Clz | Op::Ctz, _) => [0, 64],
        (Op::Pow | Op::Fma, _) => return None,
        _ => whole_range(ty),
    })
}

impl Flow {
    fn add_function(
        &mut self,
        program: &Program,
        id: usize,
        is_sequential: bool,
        size_checks: &FxHashSet<TextId>,
    ) {
        let function = &program.functions[id];
        let mut writes = vec![0u32; function.register_count as usize];
        let written = function.code.iter().flat_map(|instr| &instr.results);
        written.chain(&function.params).for_each(|register| writes[register.index as usize] += 1);
        let unknown = Facts {
            interval: None,
            is_static: false,
            is_uniform: is_sequential,
            has_product: false,
        };
        let mut facts = vec![unknown; writes.len()];
        let mut blocks = vec![!is_sequential];
        for (position, instr) in function.code.iter().enumerate() {
            let in_item = blocks[blocks.len() - 1];
            let of = |register: Reg| facts[register.index as usize];
            let range = |operand: &Operand| match operand.scalar() {
                Some(value) => value.as_integer().map(|value| [value; 2]),
                None => {
                    let register = operand.reg().filter(|it| it.ty.is_integer())?;
                    Some(of(register).interval.unwrap_or(whole_range(register.ty)))
                }
            };
            let ranges: SmallVec<[Interval; 3]> = instr.operands.iter().filter_map(range).collect();
            let mut new = Facts { is_uniform: !in_item, ..unknown };
            if takes_bounds(instr, size_checks) {
                // An item's own loops pay for a check in every item, so they get one only for the
                // likely case: a product that is the same for all of them.
                let matters = |it: &Reg| {
                    instr.op != Op::For || !in_item || (of(*it).is_uniform && of(*it).has_product)
                };
                self.uses.insert((id, position), instr.reads().filter(matters).collect());
            }
            match (instr.op, &instr.results[..]) {
                (op, &[result]) if op.is_operation() => {
                    new = Facts {
                        interval: None,
                        is_static: instr.reads().all(|it| of(it).is_static),
                        is_uniform: !in_item || instr.reads().all(|it| of(it).is_uniform),
                        has_product: (matches!(op, Op::Mul | Op::Pow | Op::Shl)
                            && result.ty.is_integer())
                            || instr.reads().any(|it| of(it).has_product),
                    };
                    if result.ty.is_integer() && ranges.len() == instr.operands.len() {
                        let [least, most] = whole_range(result.ty);
                        new.interval = interval(op, result.ty, &ranges)
                            .filter(|it| least <= it[0] && it[1] <= most);
                        if new.interval.is_none() {
                            self.overflows.insert((id, position), FlagHolder::Register(id, result));
                        }
                    }
                    let is_mask =
                        op == Op::And && ranges.iter().any(|it| it[0] >= 0 && it[0] == it[1]);
                    let is_hash = matches!(op, Op::Mod | Op::Xor)
                        && !(new.is_static && result.ty.is_signed());
                    if is_mask || is_hash {
                        self.hashes.insert((id, position));
                    } else {
                        instr.reads().for_each(|it| {
                            self.link(
                                FlagHolder::Register(id, it),
                                FlagHolder::Register(id, result),
                            )
                        });
                    }
                }
                (Op::Dim, _) => {
                    let interval = Some([0, i32::MAX.into()]);
                    new = Facts { interval, is_static: true, is_uniform: true, has_product: false };
                }
                (Op::Load, _)
                    if instr.array().is_some_and(|it| program[it].role == Role::Param) =>
                {
                    new.is_static = instr.reads().next().is_none();
                    new.is_uniform |= new.is_static;
                }
                (Op::For, _) => {
                    let is_inclusive = CounterRange::of(&instr.operands).is_inclusive;
                    new.interval = Some([ranges[0][0], ranges[1][1] - i128::from(!is_inclusive)]);
                }
                (Op::Parallel, _) => new.is_uniform = false,
                (Op::Shape, _) => {
                    for size in instr.reads().filter(|it| writes[it.index as usize] == 1) {
                        let interval = &mut facts[size.index as usize].interval;
                        *interval = Some([0, interval.map_or(i32::MAX.into(), |it| it[1].max(0))]);
                    }
                }
                // A library's functions must keep the signatures that its interface gives them.
                (Op::Call | Op::Return, _) if !program.is_library => {
                    self.link_call(program, id, instr)
                }
                _ => {}
            }
            for result in &instr.results {
                let facts = &mut facts[result.index as usize];
                *facts = match writes[result.index as usize] {
                    1 => new,
                    _ => Facts {
                        is_uniform: facts.is_uniform && !in_item,
                        has_product: facts.has_product || new.has_product,
                        ..unknown
                    },
                };
            }
            track_blocks(&mut blocks, instr);
        }
    }

    fn link(&mut self, from: FlagHolder, to: FlagHolder) {
        self.sources.entry(to).or_default().push(from);
    }

    fn link_call(&mut self, program: &Program, id: usize, instr: &Instr) {
        let register = |operand: &Operand| operand.reg().map(|it| FlagHolder::Register(id, it));
        if instr.op == Op::Return {
            for (lane, result) in instr.operands.iter().enumerate() {
                register(result)
                    .into_iter()
                    .for_each(|it| self.link(it, FlagHolder::Result(id, lane)));
            }
        } else if let Some(callee) = instr.function() {
            let callee_id = callee.0 as usize;
            for (argument, &param) in instr.operands[1..].iter().zip(&program[callee].params) {
                register(argument)
                    .into_iter()
                    .for_each(|it| self.link(it, FlagHolder::Register(callee_id, param)));
            }
            for (lane, &result) in instr.results.iter().enumerate() {
                self.link(FlagHolder::Result(callee_id, lane), FlagHolder::Register(id, result));
            }
        }
    }

    /// The values that lie between an overflow and a use.
    fn flagged(&self) -> FxHashSet<FlagHolder> {
        let uses = self
            .uses
            .iter()
            .flat_map(|(&(id, _), all)| all.iter().map(move |&it| FlagHolder::Register(id, it)));
        let mut users: FxHashMap<FlagHolder, Vec<FlagHolder>> =
            uses.map(|it| (it, Vec::new())).collect();
        let mut pending: Vec<FlagHolder> = users.keys().copied().collect();
        while let Some(value) = pending.pop() {
            for &source in self.sources.get(&value).into_iter().flatten() {
                let found = || {
                    pending.push(source);
                    Vec::new()
                };
                users.entry(source).or_insert_with(found).push(value);
            }
        }
        pending.extend(self.overflows.values().filter(|value| users.contains_key(value)));
        let mut flagged = FxHashSet::default();
        while let Some(value) = pending.pop() {
            if flagged.insert(value) {
                pending.extend(&users[&value]);
            }
        }
        flagged
    }
}

/// Adds the flags to one function.
struct Rewriter<'a> {
    program: &'a mut Program,
    function: usize,
    flow: &'a Flow,
    flagged: &'a FxHashSet<FlagHolder>,
    /// The params of each function, before it was given any for flags.
    params: &'a [Vec<Reg>],
    flags: FxHashMap<Reg, Reg>,
    code: Vec<Instr>,
    line: u32,
}

const NO: Operand = Operand::Const(Scalar::zero(Type::Bool));

impl Rewriter<'_> {
    fn own(&mut self) -> &mut Function {
        &mut self.program.functions[self.function]
    }

    fn rewrite(mut self) {
        for &param in &self.params[self.function] {
            let flag = self.flag_register(param);
            self.own().params.extend(flag);
        }
        let returned = self
            .flagged_results(self.function, self.program.functions[self.function].results.len());
        self.own().results.extend(returned.iter().map(|_| Type::Bool));
        for (position, mut instr) in std::mem::take(&mut self.own().code).into_iter().enumerate() {
            self.line = instr.line;
            let at = (self.function, position);
            self.flow.uses.get(&at).into_iter().flatten().for_each(|&it| self.assert(it, &instr));
            // For each result, its flag.
            let mut flags: SmallVec<[Operand; 2]> = instr.results.iter().map(|_| NO).collect();
            let results = instr.results.clone();
            if instr.op == Op::Return {
                let flags: Vec<_> =
                    returned.iter().map(|&lane| self.flag(instr.operands[lane])).collect();
                instr.operands.extend(flags);
            } else if let Some(callee) = instr.function() {
                self.pass_flags(&mut instr, callee.0 as usize, &mut flags);
            } else if instr.op.is_operation() && self.flag_register(results[0]).is_some() {
                flags[0] = self.operation(instr.clone(), at);
                self.set_flags(&results, &flags);
                continue;
            }
            self.code.push(instr);
            self.set_flags(&results, &flags);
        }
        self.own().code = std::mem::take(&mut self.code);
    }

    fn flagged_results(&self, function: usize, count: usize) -> Vec<usize> {
        (0..count)
            .filter(|&lane| self.flagged.contains(&FlagHolder::Result(function, lane)))
            .collect()
    }

    fn pass_flags(&mut self, call: &mut Instr, callee: usize, flags: &mut [Operand]) {
        for (position, &param) in self.params[callee].iter().enumerate() {
            if self.flagged.contains(&FlagHolder::Register(callee, param)) {
                call.operands.push(self.flag(call.operands[1 + position]));
            }
        }
        for lane in self.flagged_results(callee, flags.len()) {
            let flag = self.own().new_register(Type::Bool);
            call.results.push(flag);
            flags[lane] = flag.into();
        }
    }

    fn flag_register(&mut self, register: Reg) -> Option<Reg> {
        self.flagged.get(&FlagHolder::Register(self.function, register))?;
        let function = &mut self.program.functions[self.function];
        Some(*self.flags.entry(register).or_insert_with(|| function.new_register(Type::Bool)))
    }

    fn flag(&mut self, value: Operand) -> Operand {
        value.reg().and_then(|register| self.flag_register(register)).map_or(NO, Operand::Reg)
    }

    fn set_flags(&mut self, registers: &[Reg], flags: &[Operand]) {
        for (&register, &value) in registers.iter().zip(flags) {
            if let Some(flag) = self.flag_register(register) {
                self.code.push(Instr::new(Op::Mov, [flag], [value], self.line));
            }
        }
    }

    fn emit(&mut self, op: Op, operands: &[Operand]) -> Operand {
        match (op, operands) {
            (Op::Or, &[NO, other] | &[other, NO]) => return other,
            _ if let Some(result) = super::code::fold(op, operands) => return result.into(),
            _ => {}
        }
        let ty = type_of(operands[operands.len() - 1]);
        let result = self.own().new_register(op.signature(ty).expect("it takes these").result);
        self.code.push(Instr::new(op, [result], operands.iter().copied(), self.line));
        result.into()
    }

    /// Emits `instr`, and gives the flag of its result. The operands are read before it, since it
    /// may overwrite one.
    fn operation(&mut self, instr: Instr, at: (usize, usize)) -> Operand {
        let flags: SmallVec<[Operand; 3]> =
            instr.operands.iter().map(|&it| self.flag(it)).collect();
        let inherited = match (instr.op, &flags[..]) {
            _ if self.flow.hashes.contains(&at) => NO,
            (Op::Select, &[condition, a, b]) => {
                let chosen = self.emit(Op::Select, &[instr.operands[0], a, b]);
                self.emit(Op::Or, &[condition, chosen])
            }
            _ => flags.iter().fold(NO, |all, &flag| self.emit(Op::Or, &[all, flag])),
        };
        if !self.flow.overflows.contains_key(&at) {
            self.code.push(instr);
            return inherited;
        }
        let (op, result) = (instr.op, instr.results[0]);
        let [least, most] = whole_range(result.ty)
            .map(|it| move |step: i128| Operand::from(Scalar::from_integer(result.ty, it - step)));
        let step = instr.operands.get(1).and_then(|it| it.scalar()?.as_integer());
        let wrapped = match (op, step) {
            // One comparison does for the commonest cases.
            (Op::Add, Some(step @ 0..)) => {
                let wrapped = self.emit(Op::Lt, &[most(step), instr.operands[0]]);
                self.code.push(instr);
                wrapped
            }
            (Op::Sub, Some(step @ 0..)) => {
                let wrapped = self.emit(Op::Lt, &[instr.operands[0], least(-step)]);
                self.code.push(instr);
                wrapped
            }
            _ => self.compare_with_estimate(instr),
        };
        self.emit(Op::Or, &[inherited, wrapped])
    }

    /// Emits `instr`, and gives whether its result is far from the same worked out in `f32`.
    fn compare_with_estimate(&mut self, instr: Instr) -> Operand {
        let floats: SmallVec<[Operand; 3]> =
            instr.operands.iter().map(|&it| self.emit(Op::ToF32, &[it])).collect();
        let estimate = match instr.op {
            Op::ToI32 | Op::ToU32 | Op::ToI64 | Op::ToU64 => floats[0],
            Op::FloorDiv => self.emit(Op::Div, &floats),
            Op::Shl => {
                let factor = self.emit(Op::Exp2, &floats[1..]);
                self.emit(Op::Mul, &[floats[0], factor])
            }
            op => self.emit(op, &floats),
        };
        let result = instr.results[0];
        self.code.push(instr);
        let actual = self.emit(Op::ToF32, &[result.into()]);
        let error = self.emit(Op::Sub, &[estimate, actual]);
        let error = self.emit(Op::Abs, &[error]);
        let far = 2f32.powi(if result.ty.is_wide() { 63 } else { 31 });
        self.emit(Op::Le, &[Operand::constant(far), error])
    }

    fn assert(&mut self, value: Reg, user: &Instr) {
        let Some(flag) = self.flag_register(value) else { return };
        let message = match (user.op, user.array()) {
            (Op::Shape, Some(array)) => {
                format!(
                    "working out a size of `{}` overflows `i32`",
                    escape(&self.program[array].name)
                )
            }
            (Op::Assert, _) => "working out the size of an array parameter overflows `i32`".into(),
            _ => "a bound of this loop overflows; use a wider type, as in `i64(n) * n`".into(),
        };
        let texts = &mut self.program.texts;
        // Only the last few are searched, which keeps the time linear.
        let known = texts.iter().enumerate().rev().take(8).find(|(_, text)| **text == message);
        let id = known.map(|(position, _)| position).unwrap_or_else(|| {
            texts.push(message);
            texts.len() - 1
        });
        let holds = self.emit(Op::Not, &[flag.into()]);
        self.code.push(Instr::new(Op::Assert, [], [holds, TextId(id as u32).into()], self.line));
    }
}
