//! Derivatives within an item: of the code between a `vary` and its `pullback`, and of the bodies
//! of an `extern fn`.

use std::collections::BTreeSet;

use gpuvm_kernel::Op;
use rustc_hash::{FxHashMap, FxHashSet};

use super::activity::Activity;
use super::code::{Code, int, type_of, zero};
use super::forward::Sweep;
use super::source::Source;
use super::tree::{self, Block, Need, Node};
use super::{Result, liveness, refuse};
use crate::optimise::inline;
use crate::optimise::unused::compact;
use crate::program::limits::{MAX_PRIVATE_ARRAYS, MAX_PRIVATE_BYTES};
use crate::program::{
    ArrayId, Derivative, Extern, ExternId, Function, Instr, Names, Operand, Reg, Role,
};
use crate::{Program, stack};

/// What is wanted of a function's derivative, which gives its results and then a slope for each of `by`.
struct Request<'a> {
    /// The positions of params.
    by: &'a [u32],
    /// Private arrays, each with the one that takes the derivative by it.
    by_arrays: &'a [(ArrayId, ArrayId)],
    /// The position of each result that has an adjoint, and of the param that holds that.
    seeds: &'a [(usize, usize)],
    /// As in [`Sweep`].
    caches: &'a [ArrayId],
    /// Whether a private array is declared around the function, not in it.
    is_outer: &'a dyn Fn(ArrayId) -> bool,
    line: u32,
}

/// Replaces each `vary` and its `pullback` by ordinary code. A refusal comes with the line of that.
pub fn expand(
    program: &mut Program,
    caches: &[ArrayId],
) -> std::result::Result<(), (super::Refused, u32)> {
    let mut arrays = None;
    for id in 0..program.functions.len() {
        if program.functions[id].code.iter().all(|instr| instr.op != Op::Vary) {
            continue;
        }
        let arrays = arrays.get_or_insert_with(|| declarations(program));
        let mut function = program.functions[id].clone();
        let code = std::mem::take(&mut function.code);
        let mut last_read = FxHashMap::default();
        for (position, instr) in code.iter().enumerate() {
            last_read.extend(instr.reads().map(|reg| (reg, position)));
        }
        let mut declared = FxHashMap::from_iter(function.params.iter().map(|&param| (param, 0)));
        let mut open = Vec::new();
        for (position, instr) in (0..).zip(code) {
            open.extend((instr.op == Op::Vary).then_some((function.code.len(), position)));
            instr.results.iter().for_each(|&reg| _ = declared.entry(reg).or_insert(position + 1));
            let Some((start, opened_at)) = open.pop_if(|_| instr.op == Op::Pullback) else {
                function.code.push(instr);
                continue;
            };
            let is_outer = |reg: &Reg| declared.get(reg).is_some_and(|&at| at <= opened_at);
            let is_read_later = |reg: &Reg| last_read.get(reg).is_some_and(|&at| at > position);
            let region = function.code.split_off(start);
            let call =
                Region::new(region, &instr, is_outer, is_read_later, function.register_count);
            let is_outer = |array| {
                arrays
                    .get(&array)
                    .is_some_and(|&(home, at)| home > id || home == id && at < opened_at)
            };
            stack::ensure_sufficient(|| call.replace(program, &mut function, caches, &is_outer))
                .map_err(|refused| (refused, instr.line))?;
        }
        program.functions[id] = function;
    }
    Ok(())
}

/// The code from a `vary` to its `pullback`, as a function and a call of that.
struct Region {
    function: Function,
    arguments: Vec<Operand>,
    results: Vec<Reg>,
    by: Vec<u32>,
    by_arrays: Vec<(ArrayId, ArrayId)>,
    line: u32,
}

impl Region {
    fn new(
        mut code: Vec<Instr>,
        pullback: &Instr,
        is_outer: impl Fn(&Reg) -> bool,
        is_read_later: impl Fn(&Reg) -> bool,
        register_count: u32,
    ) -> Self {
        let (vary, line) = (code.remove(0), pullback.line);
        let (value, seed) = (pullback.operands[0], pullback.operands[1]);
        let written = code.iter().chain([&vary]).flat_map(|instr| instr.results.iter().copied());
        let outputs = BTreeSet::from_iter(written.filter(|it| is_outer(it) || is_read_later(it)));
        let used = code.iter().flat_map(Instr::reads).chain(value.reg()).chain(outputs.clone());
        let inputs = BTreeSet::from_iter(used.filter(is_outer));
        let returned =
            Vec::from_iter([value].into_iter().chain(outputs.iter().map(|&it| it.into())));
        let results = returned.iter().copied().map(type_of).collect();
        code.push(Instr::new(Op::Return, [], returned, line));

        let seed_param = Reg { index: register_count, ty: type_of(seed) };
        let params = [seed_param].into_iter().chain(vary.results.clone()).chain(inputs.clone());
        let mut function = Function { results, ..Function::default() };
        let mut names = FxHashMap::default();
        let mut rename =
            |reg: Reg| *names.entry(reg).or_insert_with(|| function.new_register(reg.ty));
        let params = params.map(&mut rename).collect();
        code.iter_mut().for_each(|instr| instr.rename(&mut rename));

        let (arrays, varied): (Vec<_>, Vec<_>) =
            vary.operands.iter().partition(|it| it.ty().is_none());
        let slopes = arrays.iter().zip(&pullback.operands[2..]);
        Self {
            function: Function { params, code, ..function },
            by: (1..=varied.len() as u32).collect(),
            arguments: [seed]
                .into_iter()
                .chain(varied)
                .chain(inputs.into_iter().map(Operand::Reg))
                .collect(),
            results: outputs.into_iter().chain(pullback.results.clone()).collect(),
            by_arrays: slopes
                .filter_map(|(a, b): (&Operand, _)| a.array().zip(b.array()))
                .collect(),
            line,
        }
    }

    /// Appends the derivative's code to `caller`.
    fn replace(
        self,
        program: &mut Program,
        caller: &mut Function,
        caches: &[ArrayId],
        is_outer: &dyn Fn(ArrayId) -> bool,
    ) -> Result {
        let Self { function, arguments, results, by, by_arrays, line } = self;
        let value = caller.new_register(function.results[0]);
        let request =
            Request { by: &by, by_arrays: &by_arrays, seeds: &[(0, 0)], caches, is_outer, line };
        let derivative = differentiate(program, function, &request, true)?;
        inline::expand(&derivative, &arguments, &[&[value], &results[..]].concat(), line, caller);
        Ok(())
    }
}

/// The extern whose bodies are the derivatives of those `of` another. It is added if it is new.
pub(super) fn derived_extern(program: &mut Program, of: ExternId, by: Vec<u32>) -> ExternId {
    let derivative = Derivative { of, by };
    let known = program.externs.iter().position(|it| it.derivative.as_ref() == Some(&derivative));
    ExternId(known.unwrap_or_else(|| {
        let (params, results) = derivative.signature(&program[of]).expect("these are its floats");
        let mut name = format!("grad {}", program[program[of].table].name);
        Names::besides(program.externs.iter().map(|it| &*it.name)).claim(&mut name);
        let derivative = Some(derivative);
        program.externs.push(Extern { name, params, results, derivative, ..program[of].clone() });
        program.externs.len() - 1
    }) as u32)
}

/// What a `body` of a `chunk` becomes for a [`Derivative`] by these params.
pub fn of_body(chunk: &mut Program, mut body: Function, by: &[u32]) -> Result<Function> {
    let floats = (0..body.results.len()).filter(|&at| body.results[at].is_float());
    let seeds = Vec::from_iter(floats.zip(body.params.len()..));
    for &(result, _) in &seeds {
        let seed = body.new_register(body.results[result]);
        body.params.push(seed);
    }
    let request =
        Request { by, by_arrays: &[], seeds: &seeds, caches: &[], is_outer: &|_| false, line: 1 };
    differentiate(chunk, body, &request, false)
}

/// Unless it `is_primal`, the derivative repeats a call that has been made: it gives only the slopes.
fn differentiate(
    program: &mut Program,
    function: Function,
    request: &Request,
    is_primal: bool,
) -> Result<Function> {
    let first_new = program.arrays.len();
    let source = Source::new(program, function)?;
    check_effects(program, &source, request.caches, is_primal)?;
    let by = request.by.iter().map(|&at| source.params[at as usize]);
    let inputs = by.clone().map(Operand::Reg).chain(request.by_arrays.iter().map(|it| it.0.into()));
    let outputs = Vec::from_iter(request.seeds.iter().map(|&(result, _)| source.results[result]));
    let active = Activity::new(program, &source, &Vec::from_iter(inputs), &outputs)?;
    let mut outer = tree::arrays(&source.code);
    outer.retain(|&array| program[array].role == Role::Private && (request.is_outer)(array));

    let mut sweep =
        Sweep::new(Code::new(program, false, request.line), &source, active, request.caches);
    let params = Vec::from_iter(source.params.iter().map(|&param| sweep.define(param)));
    sweep.is_primal = is_primal;
    sweep.code.open_aside();
    sweep.forward(&source.code, true);
    let mut results = if is_primal { sweep.names(&source.results) } else { Vec::new() };
    (sweep.is_primal, sweep.code.line) = (false, request.line);

    // The backward sweep undoes what the call has written to its caller's arrays.
    let written = tree::all(&source.code).flat_map(|node| source.accesses.written(&node.instr));
    let changed = BTreeSet::from_iter(written.filter(|array| outer.contains(array)));
    let changed = Vec::from_iter(changed.into_iter().map(|array| {
        let after = sweep.code.array_like(array, "result", None);
        sweep.code.copy(array, after);
        (array, after)
    }));
    source.code.iter().for_each(|node| sweep.clear_private_adjoints(node));
    for (&output, &(_, seed)) in outputs.iter().zip(request.seeds) {
        sweep.accumulate(output, params[seed].into());
    }
    sweep.backward(&source.code)?;
    sweep.code.line = request.line;
    if replays_try(&source, is_primal) {
        // A replay may have caught a lack of fuel that the call did not meet. If so, this traps.
        sweep.code.open_for(int(0), int(1));
        sweep.code.close().need = Need::Always;
    }
    changed.iter().for_each(|&(array, after)| sweep.code.copy(after, array));
    // Adding zero turns -0 into 0.
    for param in by {
        let slope = sweep.take_adjoint(param).unwrap_or(zero(param.ty));
        results.push(sweep.code.op(Op::Add, [slope, zero(param.ty)]));
    }
    for &(array, slopes) in request.by_arrays {
        sweep.code.clear(slopes);
        sweep.adjoint_of(array).into_iter().for_each(|adjoints| sweep.code.copy(adjoints, slopes));
    }
    // A body that is only replayed must have no effect either, which compiling its derivative checks.
    for node in tree::all(&source.code).filter(|node| !sweep.derived_calls.contains(&node.id)) {
        node.instr
            .external()
            .into_iter()
            .for_each(|of| _ = derived_extern(sweep.code.program, of, Vec::new()));
    }

    outer.extend(request.by_arrays.iter().map(|&(_, slopes)| slopes));
    let kept = Vec::from_iter(results.iter().copied().chain(outer.iter().map(|&it| it.into())));
    let block = sweep.code.close_aside();
    let block = liveness::slice(&block, &kept, &source.accesses).code;
    sweep.count_checkpoints(&tree::arrays(&block), zero(gpuvm_kernel::Type::F32));
    let block = [std::mem::take(&mut sweep.code.prologue), block].concat();
    let types = results.iter().copied().map(type_of).collect();
    let mut code = sweep.finish(block, &params, &outer)?;
    code.push(Instr::new(Op::Return, [], results, request.line));
    let register_count = sweep.code.register_count;
    keep_used_arrays(program, &mut code, first_new, request.line)?;
    Ok(Function { name: "grad".into(), params, results: types, register_count, code })
}

impl Sweep<'_> {
    /// The bytecode of a finished `block`. The private arrays in `outer` are its caller's.
    pub(super) fn finish(
        &self,
        block: Block,
        params: &[Reg],
        outer: &FxHashSet<ArrayId>,
    ) -> Result<Vec<Instr>> {
        let reads = tree::all(&block).flat_map(|node| node.instr.reads());
        if let Some(&line) = reads.filter_map(|reg| self.unrepeatable.get(&reg)).next() {
            let message =
                "the derivative needs this atomic's old value again, which may then differ";
            return refuse(line, message, "use `scan` or `sort`, or work it out in another script");
        }
        let (mut code, accesses) = (Vec::new(), &self.source.accesses);
        tree::flatten(block, &mut code);
        Ok(tree::declare(code, params, |instr| {
            let arrays = accesses.read(instr).into_iter().chain(accesses.written(instr));
            arrays.filter(|&array| self.code.is_private(array) && !outer.contains(&array)).collect()
        }))
    }
}

fn replays_try(source: &Source, is_primal: bool) -> bool {
    let is_try = |node: &Node| node.instr.op == Op::Call;
    let holds_try =
        |node: &Node| (node.is_loop() || is_try(node)) && node.all().skip(1).any(is_try);
    tree::all(&source.code).any(|node| holds_try(node) || !is_primal && is_try(node))
}

/// Refuses what cannot be replayed.
fn check_effects(
    program: &Program,
    source: &Source,
    caches: &[ArrayId],
    is_primal: bool,
) -> Result {
    let nodes = || tree::all(&source.code);
    let mut read = FxHashSet::from_iter(
        nodes().filter_map(|node| node.instr.array().filter(|_| node.instr.op == Op::Load)),
    );
    // A body may read any shared array, through a function that it calls.
    if nodes().any(|node| node.instr.op == Op::Invoke) {
        read.extend(
            nodes().filter(|it| it.instr.op == Op::Store).filter_map(|it| it.instr.array()),
        );
    }
    let is_sequential = |op: Op| matches!(op, Op::Parallel | Op::Swap) || op.is_collective();
    if let Some(node) = nodes().find(|node| is_sequential(node.instr.op)) {
        let message = "`grad` cannot differentiate a stage, a `swap`, a `scan` or the like";
        return refuse(node.instr.line, message, "use a `for` loop, or the script's `vjp`");
    }
    for Node { instr, .. } in nodes() {
        for array in source.accesses.written(instr) {
            let name = &program[array].name;
            let message = match is_primal {
                _ if program[array].role == Role::Private || caches.contains(&array) => continue,
                true if !read.contains(&array) => continue,
                true => format!(
                    "a call that is differentiated cannot both read and write the shared array `{name}`"
                ),
                false => {
                    format!("a body that is differentiated cannot write the shared array `{name}`")
                }
            };
            return refuse(instr.line, message, "use a private array, or write it after the call");
        }
    }
    Ok(())
}

/// For each private array, the function and the position of the `clear` that declares it. Any other
/// `clear` is later in that function, or in one that it calls, which comes before it.
fn declarations(program: &Program) -> FxHashMap<ArrayId, (usize, usize)> {
    let mut found = FxHashMap::default();
    for (id, function) in program.functions.iter().enumerate() {
        let clears = function.code.iter().enumerate().rev().filter(|it| it.1.op == Op::Clear);
        found.extend(clears.filter_map(|(at, instr)| Some((instr.array()?, (id, at)))));
    }
    found
}

/// Drops the arrays from `first` on that `code` does not name, and gives the rest names of their own.
fn keep_used_arrays(program: &mut Program, code: &mut [Instr], first: usize, line: u32) -> Result {
    let mut used = Vec::from_iter((0..program.arrays.len()).map(|id| id < first));
    let mut operands = Vec::from_iter(code.iter_mut().flat_map(|instr| &mut instr.operands));
    operands.iter().filter_map(|it| it.array()).for_each(|id| used[id.0 as usize] = true);
    let ids = compact(&mut program.arrays, &used);
    for operand in &mut operands {
        if let Operand::Array(id) = operand {
            id.0 = ids[id.0 as usize];
        }
    }
    let (old, new) = program.arrays.split_at_mut(first);
    let mut names = Names::besides(old.iter().map(|array| &*array.name));
    new.iter_mut().for_each(|array| names.claim(&mut array.name));
    check_private_memory(program, line)
}

pub(super) fn check_private_memory(program: &Program, line: u32) -> Result {
    let private = program.arrays.iter().filter(|array| array.role == Role::Private);
    let bytes = private.clone().map(|it| it.fixed_len().unwrap_or(0) * it.element.size() as u64);
    if bytes.sum::<u64>() <= MAX_PRIVATE_BYTES && private.count() <= MAX_PRIVATE_ARRAYS {
        return Ok(());
    }
    let message = format!(
        "with this derivative's adjoints and checkpoints, private arrays would pass the limit of \
         {} KiB or {MAX_PRIVATE_ARRAYS} arrays",
        MAX_PRIVATE_BYTES >> 10
    );
    refuse(line, message, "use smaller private arrays in the loops that are differentiated")
}
