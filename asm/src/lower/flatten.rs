//! Turns lowered bytecode into a [`Module`], splitting each stage off with the functions it calls.

use gpuvm_kernel::{Op, Scalar, Type};

use super::builder::{Callee, CodeBuilder};
use super::control::ControlScope;
use super::objects::Additions;
use super::values::RegisterValues;
use crate::plan::*;
use crate::program::{
    ArrayId, CounterRange, FunctionId, Instr, Operand, Program, Reg, Role, TextId, source,
};
use crate::stack;

pub fn flatten_script(program: Program, settings: Settings) -> Module {
    let mut shared = Shared::new(&program, settings);
    let mut top = CodeBuilder::default();
    let main = FunctionId(program.functions.len() as u32 - 1);
    let mut entry = Flattener::new(&mut shared, &mut top, main, None);
    entry.initialise_fuel();
    let entry = entry.body(&mut program[main].code.iter()).routine;
    let top = top.finish(entry);

    let Shared { stages, lists, sites, log, additions, .. } = shared;
    let Program { source_name, mut arrays, mut texts, .. } = program;
    arrays.extend(additions.arrays);
    texts.extend(additions.texts);
    Module {
        settings,
        source_name,
        sources: additions.sources,
        arrays,
        texts,
        top,
        stages,
        lists,
        sites,
        log,
        ..Module::default()
    }
}

/// `positions` gives the number by which a trap names each body.
pub fn flatten_chunk(chunk: &Program, positions: &[u32], settings: Settings) -> Module {
    let mut shared = Shared::new(chunk, settings);
    let body = |(index, &function): (u32, &FunctionId)| {
        shared.body = index;
        let mut builder = CodeBuilder::for_items(FIRST_BODY_LABEL);
        let entry = Flattener::new(&mut shared, &mut builder, function, None).function(true);
        builder.finish(entry)
    };
    let bodies = positions.iter().copied().zip(&chunk.exports).map(body).collect();
    shared.into_module(bodies)
}

/// Flattens a library's function, which is all that `program` has. See [`Object`].
pub fn flatten_object(program: &Program, settings: Settings) -> Module {
    let mut shared = Shared { is_object: true, ..Shared::new(program, settings) };
    let mut builder = CodeBuilder::for_items(0);
    // Each callee stands as a routine with its signature and no steps.
    for import in &program.imports {
        let (callee, mut stub) = (import.definition(), Routine::default());
        let fuel = shared.fuel.map(|fuel| fuel.ty);
        let params = callee.params.iter().map(|param| param.ty).chain(fuel);
        stub.params = params.map(|ty| stub.new_var(ty)).collect();
        let results = callee.results.iter().copied().chain(fuel);
        stub.results = results.map(|ty| Scalar::zero(ty).into()).collect();
        builder.code.routines.push(stub);
    }
    let entry = Flattener::new(&mut shared, &mut builder, FunctionId(0), None).function(false);
    shared.into_module(vec![builder.finish(entry)])
}

/// The labels of a body start here. Some items may be waiting at a label of the script while others
/// run a body, so the two sets of labels must differ.
const FIRST_BODY_LABEL: u32 = 1 << 31;

/// What all of a module's code has in common.
pub(super) struct Shared<'p> {
    pub program: &'p Program,
    pub settings: Settings,
    pub additions: Additions,
    /// Whether imports are left for whoever links the result.
    is_object: bool,
    /// An item's fuel, in the narrowest type that holds it.
    pub fuel: Option<Scalar>,
    /// For each function, whether its calls cost fuel. Empty if the run has no limit on fuel.
    pays_for_calls: Vec<bool>,
    /// For each function, whether all its code is a library's.
    is_of_library: Vec<bool>,
    /// For each function and register, how many instructions write it.
    write_counts: Vec<Vec<u8>>,
    stages: Vec<Stage>,
    lists: Vec<List>,
    pub sites: Vec<TrapSite>,
    pub log: Option<Log>,
    /// In a chunk, the body being flattened.
    pub body: u32,
}

impl<'p> Shared<'p> {
    fn new(program: &'p Program, settings @ Settings { fuel, .. }: Settings) -> Self {
        let is_of_library = |it: &Instr| source::own_line(&program.sources, it.line).is_none();
        Self {
            program,
            is_of_library: program
                .functions
                .iter()
                .map(|it| it.code.iter().all(is_of_library))
                .collect(),
            settings,
            additions: Additions::new(program),
            is_object: false,
            fuel: settings.initial_fuel(),
            pays_for_calls: fuel.map_or_else(Vec::new, |_| super::fuel::pays_for_calls(program)),
            write_counts: program.functions.iter().map(write_counts).collect(),
            stages: Vec::new(),
            lists: Vec::new(),
            sites: Vec::new(),
            log: None,
            body: 0,
        }
    }

    fn into_module(self, bodies: Vec<Code>) -> Module {
        let Self { program, settings, sites, additions, .. } = self;
        let arrays = program.arrays.iter().cloned().chain(additions.arrays).collect();
        let texts = program.texts.iter().cloned().chain(additions.texts).collect();
        let sources = additions.sources;
        Module { settings, sources, arrays, texts, bodies, sites, ..Module::default() }
    }
}

fn write_counts(function: &crate::program::Function) -> Vec<u8> {
    let mut counts = vec![0u8; function.register_count as usize];
    let results = function.code.iter().flat_map(|instr| &instr.results);
    for reg in function.params.iter().chain(results) {
        counts[reg.index as usize] = counts[reg.index as usize].saturating_add(1);
    }
    counts
}

/// Flattens one function, or one stage's body.
pub(super) struct Flattener<'a, 'p> {
    pub shared: &'a mut Shared<'p>,
    pub builder: &'a mut CodeBuilder,
    pub routine: Routine,
    pub scopes: Vec<ControlScope>,
    /// The item's remaining fuel, which calls pass in and hand back.
    pub fuel: Option<Var>,
    pub line: u32,
    /// See [`TrapSite::caller`].
    caller: Option<u32>,
    /// How many of the params are a stage's counters: all or none.
    pub counters: usize,
    function: FunctionId,
    values: RegisterValues,
    /// While a stage's body is flattened, the values of the code around it.
    outer: Option<&'a RegisterValues>,
    reductions: Vec<Reduction>,
    only_totals_remain: bool,
}

impl<'a, 'p> Flattener<'a, 'p> {
    fn new(
        shared: &'a mut Shared<'p>,
        builder: &'a mut CodeBuilder,
        function: FunctionId,
        outer: Option<&'a RegisterValues>,
    ) -> Self {
        Self {
            shared,
            builder,
            routine: Routine::default(),
            scopes: Vec::new(),
            fuel: None,
            line: 0,
            caller: None,
            counters: 0,
            function,
            values: RegisterValues::default(),
            outer,
            reductions: Vec::new(),
            only_totals_remain: false,
        }
    }

    /// Takes instructions up to the `end` of the stage, or else all that there are.
    fn body(mut self, code: &mut std::slice::Iter<'p, Instr>) -> Self {
        self.open_routine();
        while let Some(instr) = code.next() {
            self.line = instr.line;
            match instr.op {
                Op::End if self.scopes.len() == 1 => break,
                Op::Parallel => self.stage(instr, code),
                _ if self.control(instr, code) => {}
                _ => self.statement(instr, code.as_slice()),
            }
        }
        self.close_scope();
        self
    }

    /// `rest` is the code after `instr`.
    fn statement(&mut self, instr: &Instr, rest: &[Instr]) {
        use Operand::{Array, Combiner, Const, Extern, Text};
        if matches!(instr.op, Op::Call | Op::Invoke) && self.pays_for_calls() {
            self.charge_for_call();
        }
        let step = match (instr.op, &instr.operands[..]) {
            (Op::Dim, &[Array(array), Const(axis)]) => {
                return self
                    .alias_uniform(instr.results[0], Uniform::Dim(array, axis.bits as usize));
            }
            (Op::Read, &[Array(array), position, Const(offset)]) => {
                if let Some(element) = self.param_element(array, position, offset) {
                    return self.alias_uniform(instr.results[0], element);
                }
                let place = self.place(array, position, offset, false);
                Step::Read { result: self.variable(instr.results[0]), place }
            }
            (Op::Write, &[Array(array), position, Const(offset), value]) => {
                let place = self.place(array, position, offset, true);
                Step::Write { place, value: self.value(value) }
            }
            (Op::Update, &[Combiner(with), Array(array), position, value]) => {
                let place = self.place(array, position, Scalar::new(0), true);
                let value = self.value(value);
                Step::Update { with, result: self.variable(instr.results[0]), place, value }
            }
            (Op::Update, &[Combiner(with), Array(array), position, value, expected]) => {
                let place = self.place(array, position, Scalar::new(0), true);
                let [value, expected] = [value, expected].map(|operand| self.value(operand));
                let old = self.temporary(value.ty());
                self.assign(old, Op::Mov, [expected]);
                self.push(Step::Update { with, result: old, place, value });
                return self.alias(instr.results[0], old.into());
            }
            (Op::List, &[Array(array), Array(length)]) => {
                return self.shared.lists.push(List { array, length });
            }
            (Op::RadixStep, description) => return self.describe_radix_step(description),
            (Op::Clear, &[Array(array)]) => {
                self.builder.access(array, true);
                Step::Clear(array)
            }
            (Op::Check, &[Array(array), Const(axis), index, size]) => {
                let (index, size) = (self.value(index), self.value(size));
                let site = self.site(index.ty(), Fault::Index { array, axis: axis.bits as usize });
                Step::Check { index, size, site }
            }
            (Op::Assert, &[condition, Text(text), first, second]) => {
                return self.assert_pair(condition, text, [first, second]);
            }
            (Op::Refuel, &[Const(units)]) => return self.refuel(units.get(), instr.results[0]),
            (Op::Assert, &[condition, Text(text), ref values @ ..]) => {
                let value = self.value(values.first().copied().unwrap_or(Operand::constant(0)));
                let site = self.site(value.ty(), Fault::Assertion(text));
                Step::Assert { condition: self.value(condition), value, site }
            }
            (Op::Total, &[Combiner(with), Array(array), ref indices @ .., total]) => {
                return self.total(with, array, indices, total, rest);
            }
            (Op::Call, &[callee, ref arguments @ ..]) => {
                self.call(callee, arguments, &instr.results)
            }
            (Op::Invoke, &[Extern(table), index, ref arguments @ ..]) => {
                return self.invoke(table, index, arguments, &instr.results);
            }
            (Op::Print, &[Text(format), ref values @ ..]) => {
                let values = self.values(values);
                if self.builder.is_stage {
                    return self.log_line(format, &values);
                }
                Step::Command(Box::new(Command::Print { format, values }))
            }
            (Op::Shape, &[Array(array), ref sizes @ ..]) => {
                Step::Command(Box::new(Command::Shape { array, sizes: self.values(sizes) }))
            }
            (Op::Swap, &[Array(first), Array(second)]) => {
                Step::Command(Box::new(Command::Swap { arrays: [first, second], line: self.line }))
            }
            (op, operands) => {
                let operands = Operands::of(operands, |operand| self.value(operand));
                let is_approximate =
                    self.shared.settings.fast_math && instr.results[0].ty == Type::F32;
                let (op, operands) = if is_approximate {
                    approximate(op, operands, |op, operands| self.compute_from(op, operands))
                } else {
                    (op, operands)
                };
                Step::Compute { op, result: self.variable(instr.results[0]), operands }
            }
        };
        self.push(step);
    }

    /// The operands are those of `note_step` in `sort.gs`, and then the arrays.
    fn describe_radix_step(&mut self, description: &[Operand]) {
        let (numbers, arrays) = description.split_at(5);
        let [moves, count, length, chunks, shift] =
            std::array::from_fn(|at| self.value(numbers[at]));
        let array = |at: usize| arrays.get(at).and_then(|it| it.array());
        let [keys, counts, starts, to_keys] =
            std::array::from_fn(|at| array(at).expect("each step has these"));
        let to_keys = (moves == Scalar::new(true).into()).then_some(to_keys);
        let (numbers, table) =
            ([count, length, chunks, shift], if to_keys.is_some() { starts } else { counts });
        let values = array(4).zip(array(5)).filter(|_| to_keys.is_some());
        self.builder.radix_step = Some(RadixStep { numbers, keys, table, to_keys, values });
    }

    /// A check reports two values, and fails for any two in one order or the other.
    fn assert_pair(&mut self, condition: Operand, text: TextId, values: [Operand; 2]) {
        let (condition, to) = (self.value(condition), self.new_label());
        let [first, second] = values.map(|value| self.value(value));
        self.push(Step::Branch { condition, when: true, to });
        for (index, size, is_reversed) in [(first, second, false), (second, first, true)] {
            let site = self.site(Type::I32, Fault::Pair { text, is_reversed });
            self.push(Step::Check { index, size, site });
        }
        self.push(Step::Label(to));
    }

    fn stage(&mut self, head: &Instr, code: &mut std::slice::Iter<'p, Instr>) {
        let ranges = CounterRange::all(&head.operands).map(|range| self.range(range)).collect();
        let mut builder = CodeBuilder::for_items(0);
        let mut body = Flattener::new(self.shared, &mut builder, self.function, Some(&self.values));
        body.routine.params = head.results.iter().map(|&counter| body.variable(counter)).collect();
        body.counters = head.results.len();
        body.initialise_fuel();
        let Flattener { routine, mut reductions, .. } = body.body(code);
        Reduction::find_waves(&mut reductions);
        let (line, flat_axis, radix_step) = (head.line, builder.flat_axis, builder.radix_step);
        let code = builder.finish(routine);
        let mut stage =
            Stage { line, code, reductions, flat_axis, has_dispatch_loop: false, radix_step };
        stage.gather_prelude(&self.shared.program.arrays);
        stage.find_dispatch_loop(&self.shared.program.arrays);
        let stages = &mut self.shared.stages;
        stages.push(stage);
        let launch = Command::Launch { stage: stages.len() - 1, ranges };
        self.push(Step::Command(Box::new(launch)));
    }

    fn total(
        &mut self,
        with: Op,
        array: ArrayId,
        indices: &[Operand],
        total: Operand,
        rest: &[Instr],
    ) {
        let mut index = |&operand| {
            let value = self.value(operand);
            let counter = self.routine.params.iter().position(|&var| value == var.into());
            counter.map_or(Index::Fixed(value), Index::Counter)
        };
        let indices = indices.iter().map(&mut index).collect();
        let identity = total.ty().and_then(|ty| with.identity(ty)).expect("a combiner");
        // A tally has elements that no iteration reaches, such as the other half of a triangle.
        if total == identity.into() {
            return;
        }
        self.reductions.push(Reduction { with, identity, array, indices, wave: 0 });
        // Results are read after the last step, so keep a total that might change before then.
        let mut others = rest.iter().filter(|instr| instr.op != Op::Total);
        self.only_totals_remain =
            self.only_totals_remain || others.next().is_some_and(|next| next.op == Op::End);
        let total = if self.only_totals_remain { self.value(total) } else { self.snapshot(total) };
        self.routine.results.push(total);
    }

    fn call(&mut self, callee: Operand, arguments: &[Operand], results: &[Reg]) -> Step {
        let is_own =
            matches!(callee, Operand::Function(id) if !self.shared.is_of_library[id.0 as usize]);
        let line = source::own_line(&self.shared.program.sources, self.line).or(self.caller);
        let line = line.filter(|_| !is_own);
        // Top-level code has a stack, in which the runtime finds the call.
        let (of_sites, caller) = if self.builder.is_stage { (line, None) } else { (None, line) };
        let routine = match callee {
            Operand::Function(id) => self.routine_for(id, of_sites),
            Operand::Import(id) if self.shared.is_object => id.0 as usize,
            Operand::Import(id) => self.link(&self.shared.program[id], of_sites),
            _ => unreachable!("the verifier checks operands"),
        };
        let mut arguments = self.values(arguments);
        let mut results: Vec<Var> = results.iter().map(|&reg| self.variable(reg)).collect();
        arguments.extend(self.fuel.map(Value::Var));
        results.extend(self.fuel);
        Step::Call(Box::new(Call { routine, caller, arguments, results }))
    }

    /// Recursion is as deep as calls nest, which the verifier limits.
    fn routine_for(&mut self, id: FunctionId, caller: Option<u32>) -> usize {
        let callee = Callee::Function(id);
        self.builder.find_routine(callee, caller).unwrap_or_else(|caller| {
            let routine = stack::ensure_sufficient(|| {
                Flattener { caller, ..Flattener::new(self.shared, self.builder, id, None) }
                    .function(false)
            });
            self.builder.add_routine(callee, caller, routine)
        })
    }

    /// Flattens a whole function. A body of an `extern fn` may be given its caller's own variables
    /// as params, so with `keeps_params` it copies each one that it writes.
    fn function(mut self, keeps_params: bool) -> Routine {
        let function = &self.shared.program[self.function];
        self.values = RegisterValues::of_all(function.register_count as usize);
        self.routine.types.reserve(function.register_count as usize);
        self.routine.steps.reserve(function.code.len());
        for &reg in &function.params {
            let var = self.param(reg.ty, keeps_params && !self.is_written_once(reg));
            self.values.set(reg, var.into());
        }
        self.fuel = self.shared.fuel.map(|fuel| self.param(fuel.ty, keeps_params));
        self.declare_results(function);
        let Self { mut routine, fuel, .. } = self.body(&mut function.code.iter());
        routine.results.extend(fuel.map(Value::Var));
        routine
    }

    /// Whether each call that this function makes costs fuel.
    pub fn pays_for_calls(&self) -> bool {
        self.shared.pays_for_calls.get(self.function.0 as usize) == Some(&true)
    }

    fn param(&mut self, ty: Type, is_copied: bool) -> Var {
        let param = self.temporary(ty);
        self.routine.params.push(param);
        let copy = is_copied.then(|| self.compute(Op::Mov, [param.into()]));
        copy.and_then(Value::var).unwrap_or(param)
    }

    fn param_element(&self, id: ArrayId, position: Operand, offset: Scalar) -> Option<Uniform> {
        let array = &self.shared.program[id];
        let position = position.scalar()?.bits.checked_add(offset.bits)?;
        (array.role == Role::Param && position < array.fixed_len()?)
            .then_some(Uniform::Element(id, position as usize))
    }

    fn place(
        &mut self,
        array: ArrayId,
        position: Operand,
        offset: Scalar,
        is_written: bool,
    ) -> ElementRef {
        self.builder.access(array, is_written);
        ElementRef { array, position: self.value(position), offset: offset.get() }
    }

    fn alias_uniform(&mut self, reg: Reg, uniform: Uniform) {
        let value = self.builder.uniform(uniform, reg.ty);
        self.alias(reg, value);
    }

    /// Sets `reg` to a value that will not change, at no cost if nothing else writes `reg`.
    pub fn alias(&mut self, reg: Reg, value: Value) {
        if self.is_written_once(reg) {
            self.values.set(reg, value);
        } else {
            let result = self.variable(reg);
            self.assign(result, Op::Mov, [value]);
        }
    }

    fn is_written_once(&self, reg: Reg) -> bool {
        self.shared.write_counts[self.function.0 as usize][reg.index as usize] == 1
    }

    /// The operand's present value, whatever is written later.
    pub fn snapshot(&mut self, operand: Operand) -> Value {
        let value = self.value(operand);
        match operand.reg().zip(value.var()) {
            Some((reg, _)) if !self.is_written_once(reg) => self.compute(Op::Mov, [value]),
            _ => value,
        }
    }

    pub fn value(&mut self, operand: Operand) -> Value {
        let Operand::Reg(reg) = operand else {
            return Value::Const(operand.scalar().expect("the verifier checks operands"));
        };
        self.values.get(reg).unwrap_or_else(|| {
            let outer = self.outer.and_then(|outer| outer.get(reg));
            self.builder
                .uniform(Uniform::Outer(outer.expect("it is written before it is read")), reg.ty)
        })
    }

    pub fn values(&mut self, operands: &[Operand]) -> Vec<Value> {
        operands.iter().map(|&operand| self.value(operand)).collect()
    }

    pub fn range(&mut self, range: CounterRange) -> Range {
        let CounterRange { start, end, is_inclusive } = range;
        Range { start: self.value(start), end: self.value(end), is_inclusive }
    }

    /// The variable that a write of `reg` goes to.
    pub fn variable(&mut self, reg: Reg) -> Var {
        self.values.get(reg).and_then(|value| value.var()).unwrap_or_else(|| {
            let var = self.temporary(reg.ty);
            self.values.set(reg, var.into());
            var
        })
    }

    pub fn temporary(&mut self, ty: Type) -> Var {
        self.routine.new_var(ty)
    }

    pub fn site(&mut self, ty: Type, fault: Fault) -> u32 {
        let (line, caller, body) = (self.line, self.caller, self.shared.body);
        self.shared.sites.push(TrapSite { line, caller, body, ty, fault });
        self.shared.sites.len() as u32 - 1
    }

    pub fn push(&mut self, step: Step) {
        if let Step::Label(label) | Step::Head(label, _) = step {
            self.routine.labels.insert(label, self.routine.steps.len());
        }
        self.routine.steps.push(step);
    }

    pub fn assign<const N: usize>(&mut self, result: Var, op: Op, operands: [Value; N]) {
        self.push(Step::Compute { op, result, operands: operands.into() });
    }

    pub fn compute<const N: usize>(&mut self, op: Op, operands: [Value; N]) -> Value {
        self.compute_from(op, operands.into())
    }

    fn compute_from(&mut self, op: Op, operands: Operands) -> Value {
        let signature = op.signature(operands[operands.len() - 1].ty());
        self.routine.compute(op, operands, signature.expect("a well-typed operation").result)
    }
}
