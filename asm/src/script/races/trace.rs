//! Symbolic execution of a script, to find which elements the items of each stage load and store.
//!
//! The code is walked once, and a function once for each distinct call. A branch merges its
//! variables with `select`, and a loop's body is walked for an arbitrary iteration.

use gpuvm_kernel::{Op, Scalar, Type};
use rustc_hash::{FxHashMap, FxHashSet};

use super::values::{Loop, NodeId, NodeIds, NodeKind, ValueGraph};
use crate::program::{ArrayId, CounterRange, FunctionId, Instr, Operand, Program, Reg, Role};
use crate::script::code::{CodeBuffer, Mark};
use crate::script::function::Instance;
use crate::script::syntax::SourceRange;

/// Deeper calls are not followed. The verifier's limit would take too much stack.
const MAX_CALL_DEPTH: usize = 64;
/// How many of the latest assertions around a stage are taken into account.
const MAX_ASSUMPTIONS: usize = 16;

/// An instruction of an instance, or with `None`, of the top-level code.
pub type Position = (Option<FunctionId>, Mark);

/// What the items of a stage do, when it is reached in one way.
#[derive(Default)]
pub struct StageTrace {
    /// Which of the script's stages it is.
    pub number: usize,
    pub counters: NodeIds,
    /// For the body of an `extern fn`, its arguments. Any integer among them may be a counter.
    pub arguments: NodeIds,
    /// Conditions that hold whenever the stage runs.
    pub assumptions: Vec<NodeId>,
    /// The plain loads and stores of shared arrays, in the order of the code.
    pub accesses: Vec<Access>,
    /// The other values that have an effect, such as conditions and what is printed.
    pub used: Vec<NodeId>,
    /// The values and conditions of the updates that would count twice if they were done twice.
    pub counted: Vec<NodeId>,
}

#[derive(Clone)]
pub struct Access {
    pub array: ArrayId,
    pub indices: NodeIds,
    /// The condition under which an item gets here.
    pub guard: NodeId,
    /// What is loaded or stored.
    pub value: NodeId,
    pub is_store: bool,
    pub site: SourceRange,
}

pub struct Tracer<'a> {
    pub program: &'a Program,
    pub instances: &'a [Instance],
    /// The stages to trace, each with its number.
    pub stages: FxHashMap<Position, usize>,
    /// Where each plain load or store of a shared array is written.
    pub sites: FxHashMap<Position, SourceRange>,
}

/// The result of tracing a script.
pub struct Trace {
    pub values: ValueGraph,
    pub stages: Vec<StageTrace>,
    /// What `shape` gave each array whose sizes are not fixed.
    pub shapes: FxHashMap<ArrayId, NodeIds>,
}

struct Walk<'a> {
    tracer: &'a Tracer<'a>,
    values: ValueGraph,
    done: Vec<StageTrace>,
    shapes: FxHashMap<ArrayId, NodeIds>,
    stage: Option<StageTrace>,
    /// The conditions of the assertions that have been passed outside stages.
    assumptions: Vec<NodeId>,
    /// The results of each call so far, by callee, arguments, guard and stage.
    calls: FxHashMap<(Operand, NodeIds, NodeId, usize), NodeIds>,
    call_depth: usize,
    open_fors: u32,
    /// How many more instructions of callees may be walked.
    budget: usize,
}

/// The state of one function's walk.
#[derive(Default)]
struct WalkState {
    registers: FxHashMap<Reg, NodeId>,
    /// Each assignment so far with the value that it replaced, to undo those of a branch.
    log: Vec<(Reg, NodeId)>,
    /// For each variable that an open loop changes, its [`NodeKind::Carried`] in the outermost.
    carried: FxHashMap<Reg, NodeId>,
    blocks: Vec<TracedBlock>,
    /// The guard and the results of each `return`.
    returns: Vec<(NodeId, NodeIds)>,
}

struct TracedBlock {
    kind: BlockKind,
    /// The condition under which the function reaches the block's start.
    entry: NodeId,
    /// The further condition under which control has not jumped out since.
    stays: NodeId,
    log_len: usize,
    assumption_count: usize,
}

enum BlockKind {
    Function,
    /// With the condition under which the first arm was not left, and what it assigned, once that
    /// arm has ended.
    If {
        condition: NodeId,
        first_arm: Option<(NodeId, FxHashMap<Reg, NodeId>)>,
    },
    Loop {
        variables: Vec<(Reg, NodeId)>,
        counter: Option<NodeId>,
        jumps: Jumps,
    },
    Stage,
}

#[derive(Clone, Copy, Default)]
struct Jumps {
    continues: bool,
    returns: bool,
}

type Listing<'a> = [(Option<Position>, &'a Instr)];

impl Tracer<'_> {
    pub fn trace_script(&self, main: &CodeBuffer) -> Trace {
        let mut walk = self.start(main.len());
        walk.function(&listing(None, main), WalkState::default(), NodeId::TRUE);
        Trace { values: walk.values, stages: walk.done, shapes: walk.shapes }
    }

    /// Traces the body of an `extern fn` as a stage whose items all have arguments of their own.
    pub fn trace_body(&self, id: FunctionId) -> Trace {
        let (mut walk, Instance { params, code, .. }) =
            (self.start(0), &self.instances[id.0 as usize]);
        let range = [Scalar::new(0), Scalar::new(i32::MAX), Scalar::new(false)]
            .map(|it| walk.values.constant(it));
        let counters = NodeIds::from_slice(&[walk.counter(Loop::Stage(0), &range)]);
        let arguments: NodeIds =
            params.iter().map(|it| walk.values.opaque(it.ty, &[], true)).collect();
        let registers = params.iter().copied().zip(arguments.iter().copied()).collect();
        walk.stage = Some(StageTrace { counters, arguments, ..StageTrace::default() });
        let frame = walk.function(
            &listing(Some(id), code),
            WalkState { registers, ..WalkState::default() },
            NodeId::TRUE,
        );
        frame.returns.iter().for_each(|(_, results)| walk.use_values(results));
        Trace { values: walk.values, stages: Vec::from_iter(walk.stage), shapes: walk.shapes }
    }

    fn start(&self, main_len: usize) -> Walk<'_> {
        let len = self.instances.iter().map(|it| it.code.len()).sum::<usize>() + main_len;
        let (done, shapes, stage, assumptions, calls, call_depth, open_fors) = Default::default();
        Walk {
            tracer: self,
            values: ValueGraph::new(),
            done,
            shapes,
            stage,
            assumptions,
            calls,
            call_depth,
            open_fors,
            budget: (1 << 17) + 16 * len,
        }
    }
}

fn listing(function: Option<FunctionId>, code: &CodeBuffer) -> Vec<(Option<Position>, &Instr)> {
    code.instructions().into_iter().map(|(at, instr)| (Some((function, at)), instr)).collect()
}

/// How many instructions follow the first of `code`, up to and with its `end`.
fn block_len(code: &Listing) -> usize {
    let mut open = 0;
    let closes = |(_, instr): &(_, &Instr)| {
        open = open + usize::from(instr.opens_block()) - usize::from(instr.op == Op::End);
        open == 0
    };
    code.iter().position(closes).unwrap_or(code.len() - 1)
}

impl WalkState {
    fn innermost(&mut self) -> &mut TracedBlock {
        self.blocks.last_mut().expect("the function's own block is open")
    }

    /// Takes back the assignments after the first `len`, and gives the last value of each variable.
    fn undo(&mut self, len: usize) -> FxHashMap<Reg, NodeId> {
        let mut last = FxHashMap::default();
        for (register, old) in self.log.drain(len..).rev() {
            let new = self.registers.insert(register, old).expect("it was assigned");
            last.entry(register).or_insert(new);
        }
        last
    }
}

impl Walk<'_> {
    /// Walks a function that is called under the condition `outer`. Gives its `return`s.
    fn function(&mut self, code: &Listing, mut frame: WalkState, outer: NodeId) -> WalkState {
        self.open(&mut frame, BlockKind::Function, NodeId::TRUE);
        let mut next = 0;
        while let Some(&(position, instr)) = code.get(next) {
            let number = position.and_then(|position| self.tracer.stages.get(&position));
            match (instr.op, number) {
                (Op::Parallel, Some(&number)) => self.open_stage(&mut frame, instr, number, outer),
                (Op::Parallel, None) => next += block_len(&code[next..]),
                (Op::Loop | Op::For | Op::Block, _) => self.open_loop(&mut frame, &code[next..]),
                _ => self.instruction(&mut frame, position, instr, outer),
            }
            next += 1;
        }
        self.assumptions.truncate(frame.innermost().assumption_count);
        frame
    }

    fn arguments(&mut self, frame: &WalkState, instr: &Instr) -> NodeIds {
        let value = |operand: &Operand| match *operand {
            Operand::Const(value) => Some(self.values.constant(value)),
            Operand::Reg(register) => Some(match frame.registers.get(&register) {
                Some(&value) => value,
                None => self.values.opaque(register.ty, &[], true),
            }),
            _ => None,
        };
        instr.operands.iter().filter_map(value).collect()
    }

    fn assign(&mut self, frame: &mut WalkState, register: Reg, value: NodeId) {
        frame.log.extend(frame.registers.insert(register, value).map(|old| (register, old)));
        if let Some(&carried) = frame.carried.get(&register) {
            self.values.assigned.entry(carried).or_default().push(value);
        }
    }

    /// The condition under which the function gets here, from its start or that of its stage.
    fn guard(&mut self, frame: &mut WalkState) -> NodeId {
        let TracedBlock { entry, stays, .. } = *frame.innermost();
        self.values.and(entry, stays)
    }

    /// The same from the start of the stage, for a function that is called under `outer`.
    fn full_guard(&mut self, frame: &mut WalkState, outer: NodeId) -> NodeId {
        let guard = self.guard(frame);
        let has_stage = frame.blocks.iter().any(|block| matches!(block.kind, BlockKind::Stage));
        if has_stage { guard } else { self.values.and(outer, guard) }
    }

    fn use_values(&mut self, values: &[NodeId]) {
        self.stage.iter_mut().for_each(|stage| stage.used.extend(values));
    }

    fn instruction(
        &mut self,
        frame: &mut WalkState,
        at: Option<Position>,
        instr: &Instr,
        outer: NodeId,
    ) {
        let args = self.arguments(frame, instr);
        // A library's bytecode has no position, and names arrays and functions of its own.
        let array = instr.array().filter(|_| at.is_some());
        let results = match (instr.op, array) {
            (op, _) if op.is_operation() => {
                NodeIds::from_slice(&[self.values.operation(op, instr.results[0].ty, &args)])
            }
            (Op::Dim, Some(array)) => {
                let axis = self.values.scalar(args[0]).map_or(0, |axis| axis.bits as u32);
                NodeIds::from_slice(&[match self.shapes.get(&array) {
                    Some(sizes) => sizes[axis as usize],
                    None => self.values.add(NodeKind::Size(array, axis), Type::I32, &[], false),
                }])
            }
            (Op::Load, Some(array)) => {
                // An item's private array is its own, and one that the stage writes is in flux.
                let is_private = self.tracer.program[array].role == Role::Private;
                let is_written = at.is_some_and(|at| self.tracer.sites.contains_key(&at));
                let varies = self.stage.is_some() && (is_private || is_written);
                let kind = if is_private { NodeKind::named(array) } else { NodeKind::Load(array) };
                let value = self.values.add(kind, instr.results[0].ty, &args, varies);
                self.access(frame, at, instr, &args, value, outer);
                NodeIds::from_slice(&[value])
            }
            (Op::Call, _) if let Some(results) = self.call(frame, at, instr, &args, outer) => {
                results
            }
            _ => {
                self.use_values(&args);
                self.statement(frame, at, instr, &args, outer);
                let unknown = |result: &Reg| {
                    // The same instruction on the same arguments is taken to give the same value.
                    let name = instr.operands.first().filter(|name| name.ty().is_none());
                    let lane = instr.results.iter().position(|it| it == result);
                    self.values.add(
                        NodeKind::named((instr.op, name, lane)),
                        result.ty,
                        &args,
                        instr.op.is_fetching(),
                    )
                };
                instr.results.iter().map(unknown).collect()
            }
        };
        for (&register, value) in instr.results.iter().zip(results) {
            self.assign(frame, register, value);
        }
    }

    fn statement(
        &mut self,
        frame: &mut WalkState,
        at: Option<Position>,
        instr: &Instr,
        args: &[NodeId],
        outer: NodeId,
    ) {
        match (instr.op, args) {
            (Op::If, &[condition]) => {
                self.open(frame, BlockKind::If { condition, first_arm: None }, condition);
            }
            (Op::Else, _) => self.second_arm(frame),
            (Op::End, _) => self.close(frame),
            (Op::While, &[condition]) => {
                frame.innermost().stays = self.values.and(frame.innermost().stays, condition);
            }
            (Op::Break | Op::Continue | Op::Leave | Op::Return, _) => {
                self.jump(frame, instr.op, args)
            }
            (Op::Assert, &[condition, ..]) if self.stage.is_none() => {
                self.assumptions.push(condition)
            }
            (Op::Shape, _) => self.shapes.extend(instr.array().map(|array| (array, args.into()))),
            (Op::Store, &[ref indices @ .., value]) => {
                self.access(frame, at, instr, indices, value, outer);
            }
            (Op::Atomic | Op::Reduce, _)
                if matches!(instr.operands[0], Operand::Combiner(Op::Add | Op::Xor)) =>
            {
                let guard = self.full_guard(frame, outer);
                let counted = args.iter().copied().chain([guard]);
                self.stage.iter_mut().for_each(|stage| stage.counted.extend(counted.clone()));
            }
            _ => {}
        }
    }

    fn access(
        &mut self,
        frame: &mut WalkState,
        at: Option<Position>,
        instr: &Instr,
        indices: &[NodeId],
        value: NodeId,
        outer: NodeId,
    ) {
        let site = at.and_then(|position| self.tracer.sites.get(&position));
        let (Some(&site), Some(array)) = (site, instr.array()) else { return };
        let (guard, is_store) = (self.full_guard(frame, outer), instr.op == Op::Store);
        if let Some(stage) = &mut self.stage {
            stage.accesses.push(Access {
                array,
                indices: indices.into(),
                guard,
                value,
                is_store,
                site,
            });
        }
    }

    /// Walks the callee, unless that would take too long.
    fn call(
        &mut self,
        frame: &mut WalkState,
        at: Option<Position>,
        instr: &Instr,
        args: &NodeIds,
        outer: NodeId,
    ) -> Option<NodeIds> {
        at?;
        let Tracer { program, instances, .. } = *self.tracer;
        let instance = instr.function().map(|id| &instances[id.0 as usize]);
        let import = instr.import().map(|id| program[id].definition());
        let len = instance.map(|it| it.code.len()).or(import.map(|it| it.code.len()))?;
        // The results of a function that touches no shared array follow from its arguments alone.
        let is_pure =
            instance.is_none_or(|it| it.uses.accesses.is_empty() && it.uses.callees.is_empty());
        let guard = match is_pure && self.stage.is_some() {
            true => NodeId::TRUE,
            false => self.full_guard(frame, outer),
        };
        let stage = if self.stage.is_some() { self.done.len() } else { usize::MAX };
        let key = (instr.operands[0], args.clone(), guard, stage);
        if let Some(results) = self.calls.get(&key) {
            return Some(results.clone());
        }
        self.budget = self.budget.checked_sub(len).filter(|_| self.call_depth < MAX_CALL_DEPTH)?;
        let (code, params) = match (instance, import) {
            (Some(instance), _) => (listing(instr.function(), &instance.code), &instance.params),
            (_, import) => (import?.code.iter().map(|it| (None, it)).collect(), &import?.params),
        };
        let registers = params.iter().copied().zip(args.iter().copied()).collect();
        self.call_depth += 1;
        let mut returns =
            self.function(&code, WalkState { registers, ..WalkState::default() }, guard).returns;
        self.call_depth -= 1;
        let (_, mut results) = returns.pop().unwrap_or((NodeId::TRUE, NodeIds::new()));
        for (guard, values) in returns.into_iter().rev() {
            for (result, value) in results.iter_mut().zip(values) {
                *result = self.values.select(guard, value, *result);
            }
        }
        self.calls.insert(key, results.clone());
        Some(results)
    }

    fn open(&mut self, frame: &mut WalkState, kind: BlockKind, condition: NodeId) {
        let entry = match kind {
            BlockKind::Function | BlockKind::Stage => NodeId::TRUE,
            _ => self.guard(frame),
        };
        frame.blocks.push(TracedBlock {
            kind,
            entry: self.values.and(entry, condition),
            stays: NodeId::TRUE,
            log_len: frame.log.len(),
            assumption_count: self.assumptions.len(),
        });
    }

    fn counter(&mut self, of: Loop, range: &[NodeId]) -> NodeId {
        let kind = NodeKind::Counter { of, is_inclusive: range[2] == NodeId::TRUE };
        let varies = self.stage.is_some() || matches!(of, Loop::Stage(_));
        self.values.add(kind, self.values[range[0]].ty, &range[..2], varies)
    }

    fn open_stage(&mut self, frame: &mut WalkState, instr: &Instr, number: usize, outer: NodeId) {
        let (ranges, mut counters) = (self.arguments(frame, instr), NodeIds::new());
        for ((axis, range), &register) in
            (0..).zip(ranges.chunks(CounterRange::OPERANDS)).zip(&instr.results)
        {
            counters.push(self.counter(Loop::Stage(axis), range));
            self.assign(frame, register, counters[usize::from(axis)]);
        }
        let mut assumptions = vec![self.full_guard(frame, outer)];
        assumptions.extend(self.assumptions.iter().rev().take(MAX_ASSUMPTIONS));
        self.stage = Some(StageTrace { number, counters, assumptions, ..StageTrace::default() });
        self.open(frame, BlockKind::Stage, NodeId::TRUE);
    }

    /// `code` starts with the loop. A `block` is taken as a loop too, since `leave` may skip any of
    /// its assignments.
    fn open_loop(&mut self, frame: &mut WalkState, code: &Listing) {
        let (instr, mut condition, mut counter) = (code[0].1, NodeId::TRUE, None);
        let range = self.arguments(frame, instr);
        self.use_values(&range);
        let (mut variables, mut seen) = (Vec::new(), FxHashSet::default());
        for &register in code[1..=block_len(code)].iter().flat_map(|(_, instr)| &instr.results) {
            let Some(&before) = frame.registers.get(&register).filter(|_| seen.insert(register))
            else {
                continue;
            };
            let kind = NodeKind::Carried(self.values.unique());
            let carried = self.values.add(kind, register.ty, &[before], self.stage.is_some());
            let outermost = *frame.carried.entry(register).or_insert(carried);
            self.values.assigned.entry(carried).or_default().push(outermost);
            self.assign(frame, register, carried);
            variables.push((register, carried));
        }
        if let (Op::For, &[register]) = (instr.op, &instr.results[..]) {
            let value = self.counter(Loop::For(self.open_fors), &range);
            self.assign(frame, register, value);
            let relation = if range[2] == NodeId::TRUE { Op::Le } else { Op::Lt };
            (condition, counter) =
                (self.values.operation(relation, Type::Bool, &range[..2]), Some(value));
            self.open_fors += 1;
        }
        self.open(
            frame,
            BlockKind::Loop { variables, counter, jumps: Jumps::default() },
            condition,
        );
    }

    fn jump(&mut self, frame: &mut WalkState, op: Op, results: &[NodeId]) {
        let mut is_in_loop = false;
        for block in frame.blocks.iter_mut().rev() {
            if let BlockKind::Loop { jumps, .. } = &mut block.kind {
                jumps.continues |= op == Op::Continue && !is_in_loop;
                jumps.returns |= op == Op::Return;
                is_in_loop = true;
            }
        }
        if op == Op::Return {
            // What the caller does with the results says whether they are used.
            if let Some(stage) = &mut self.stage {
                stage.used.truncate(stage.used.len() - results.len());
            }
            let (mut guard, varies) = (self.guard(frame), self.stage.is_some());
            let mut results = NodeIds::from_slice(results);
            if is_in_loop {
                guard = self.values.opaque(Type::Bool, &[guard], varies);
                for result in &mut results {
                    *result = self.values.opaque(self.values[*result].ty, &[*result], varies);
                }
            }
            frame.returns.push((guard, results));
        }
        frame.innermost().stays = NodeId::FALSE;
    }

    fn second_arm(&mut self, frame: &mut WalkState) {
        let block = frame.blocks.pop().expect("an `else` has an `if`");
        let BlockKind::If { condition, .. } = block.kind else { unreachable!("so has an `else`") };
        self.assumptions.truncate(block.assumption_count);
        let first_arm = Some((block.stays, frame.undo(block.log_len)));
        let otherwise = self.values.not(condition);
        self.open(frame, BlockKind::If { condition, first_arm }, otherwise);
    }

    fn close(&mut self, frame: &mut WalkState) {
        if matches!(frame.innermost().kind, BlockKind::If { first_arm: None, .. }) {
            self.second_arm(frame);
        }
        let block = frame.blocks.pop().expect("an `end` has a block");
        self.assumptions.truncate(block.assumption_count);
        let last = frame.undo(block.log_len);
        let stays = match block.kind {
            BlockKind::If { condition, first_arm } => {
                let first = first_arm.expect("it was ended above");
                self.merge_arms(frame, condition, [first, (block.stays, last)])
            }
            BlockKind::Loop { variables, counter, jumps } => {
                self.open_fors -= u32::from(counter.is_some());
                for (register, carried) in variables {
                    let next = last.get(&register).filter(|_| !jumps.continues);
                    if let Some(step) = next.and_then(|&next| self.step_of(carried, next)) {
                        self.values.inductions.insert(carried, (step, counter));
                    }
                    if frame.carried.get(&register) == Some(&carried) {
                        frame.carried.remove(&register);
                    }
                    let after = self.values.opaque(register.ty, &[carried], false);
                    self.assign(frame, register, after);
                }
                match jumps.returns {
                    true => self.values.opaque(Type::Bool, &[], self.stage.is_some()),
                    false => NodeId::TRUE,
                }
            }
            BlockKind::Stage | BlockKind::Function => {
                self.done.extend(self.stage.take());
                NodeId::TRUE
            }
        };
        frame.innermost().stays = self.values.and(frame.innermost().stays, stays);
    }

    /// The `step` for which `next` is `carried + step`, if that is the same throughout the stage.
    fn step_of(&self, carried: NodeId, next: NodeId) -> Option<NodeId> {
        let next = &self.values[next];
        let step = *next.args.iter().find(|&&arg| !self.values[arg].varies)?;
        (next.kind == NodeKind::Operation(Op::Add) && next.args.contains(&carried)).then_some(step)
    }

    /// Gives the condition under which control comes out of the `if`.
    fn merge_arms(
        &mut self,
        frame: &mut WalkState,
        condition: NodeId,
        [(first_stays, first), (second_stays, second)]: [(NodeId, FxHashMap<Reg, NodeId>); 2],
    ) -> NodeId {
        let mut registers: Vec<Reg> = first.keys().chain(second.keys()).copied().collect();
        registers.sort();
        registers.dedup();
        let takes_first = match (first_stays, second_stays) {
            (NodeId::FALSE, _) => NodeId::FALSE,
            (_, NodeId::FALSE) => NodeId::TRUE,
            _ => condition,
        };
        for register in registers {
            let [a, b] = [&first, &second]
                .map(|arm| *arm.get(&register).unwrap_or(&frame.registers[&register]));
            let merged = self.values.select(takes_first, a, b);
            self.assign(frame, register, merged);
        }
        if first_stays == second_stays {
            return first_stays;
        }
        let otherwise = self.values.not(condition);
        let arms =
            [self.values.and(condition, first_stays), self.values.and(otherwise, second_stays)];
        self.values.or(arms[0], arms[1])
    }
}
