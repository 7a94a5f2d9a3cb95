//! The derivative of a whole script: another script, which takes the same arguments and a
//! **cotangent** for some results, and gives the gradient by some of the arguments.
//!
//! It runs as much of the original as the backward sweep needs, and so keeps nothing between runs.

use std::collections::BTreeMap;

use gpuvm_kernel::{Element, Op, Scalar, Type};
use rustc_hash::{FxHashMap, FxHashSet};

use super::activity::Activity;
use super::code::{Code, int};
use super::forward::Sweep;
use super::function::check_private_memory;
use super::linked::link_bodies;
use super::source::Source;
use super::tree::{self, Block, Need, Node};
use super::undo::Measure;
use super::{Result, liveness, slices, sums};
use crate::optimise::unused;
use crate::program::format::escape;
use crate::program::{Array, ArrayId, ExternId, Function, Instr, Names, Operand, Role, Size};
use crate::{Program, Verified, stack};

pub use super::linked::Chunk;

/// What stands before a result's name in that of its cotangent, and before an argument's in that of
/// its gradient.
pub const COTANGENT: &str = "cotangent of ";
pub const GRADIENT: &str = "gradient of ";
/// The `f32` param that says how many bytes the checkpoints of top-level loops may take.
pub const CHECKPOINT_BYTES: &str = "bytes for the checkpoints of the gradient";

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Request {
    /// Float inputs and params.
    pub by: Vec<ArrayId>,
    /// The float results that have cotangents.
    pub seeded: Vec<ArrayId>,
    /// Whether scratch memory may be spent on speed.
    pub may_spill: bool,
}

pub struct Derived {
    pub program: Program,
    /// The names of some `i32` params, each with that of a result. If any result is greater than its
    /// param, the gradients are missing, and the script must be run again with the greater values.
    pub measures: Vec<[String; 2]>,
    /// Whether fast maths, under which one expression may give two values, could lose a part.
    pub needs_exact_maths: bool,
}

/// `chunks` gives the bodies for an extern, and `sizes` their number for a table.
pub fn differentiate(
    script: &Verified,
    request: &Request,
    chunks: impl Fn(ExternId) -> Vec<Chunk>,
    sizes: impl Fn(ArrayId) -> usize,
) -> std::result::Result<Derived, (String, super::Refused)> {
    let mut program = Program::clone(script);
    link_bodies(&mut program, chunks, sizes);
    match stack::ensure_sufficient(|| derive(&mut program, request)) {
        Ok((measures, needs_exact_maths)) => Ok(Derived { program, measures, needs_exact_maths }),
        Err(refused) => {
            let (file, line) = program.locate(refused.line);
            Err((file.into(), super::Refused { line, ..refused }))
        }
    }
}

fn derive(program: &mut Program, request: &Request) -> Result<(Vec<[String; 2]>, bool)> {
    let originals = program.arrays.clone();
    let mut main = program.functions.last().expect("a script has a `main`").clone();
    let initial = take_over_results(program, &mut main);
    let source = Source::new(program, main)?;
    let [inputs, outputs] =
        [&request.by, &request.seeded].map(|all| Vec::from_iter(all.iter().map(|&it| it.into())));
    let active = Activity::new(program, &source, &inputs, &outputs)?;
    let sliced = slices::find(program, &source);
    let mut sweep = Sweep::new(Code::new(program, true, 1), &source, active, &[]);
    sweep.logs.sliced = sliced;

    let is_declaration = |node: &Node| matches!(node.instr.op, Op::Shape | Op::List);
    let (head, rest) =
        source.code.split_at(source.code.iter().rposition(is_declaration).map_or(0, |at| at + 1));
    let (mut prologue, mut primal, mut backward) = (Block::new(), Block::new(), Block::new());
    sweep.aside(&mut prologue, |this| this.forward(head, true));
    sweep.aside(&mut primal, |this| {
        for &(array, given) in &initial {
            let sizes = this.code.sizes(given);
            this.code.shapes.insert(array, sizes);
            this.code.copy(given, array);
        }
        this.forward(rest, true);
    });
    sweep.is_primal = false;
    let gradients =
        Vec::from_iter(request.by.iter().map(|&it| sweep.declare_gradient(it, &originals)));
    let seeds =
        Vec::from_iter(request.seeded.iter().map(|&it| sweep.seed(it, &originals, &mut backward)));
    sweep.aside(&mut backward, |this| {
        source.code.iter().for_each(|node| this.clear_private_adjoints(node));
        this.backward(&source.code)
    })?;

    let results = Vec::from_iter(gradients.iter().map(|&it| Operand::Array(it)));
    let (mut body, measures) = sweep.keep_what_is_needed(&prologue, primal, backward, &results);
    let adjoints = sweep.adjoint_arrays.values().copied().collect();
    let known = [prologue.clone(), sweep.code.prologue.clone()].concat();
    body = sums::improve(
        &mut sweep.code,
        body,
        &adjoints,
        &source.accesses,
        &known,
        request.may_spill,
    );
    let results = [results, measures.iter().map(|it| it.needs.into()).collect()].concat();
    body = sweep.needed(&prologue, body, &results);
    seeds.into_iter().flatten().for_each(|seed| read_in_place(&mut body, seed, &sweep));

    let interface =
        [gradients, measures.iter().flat_map(|it| [it.param, it.needs]).collect()].concat();
    let whole = sweep.assemble(prologue, body, &results, &interface);
    let code = sweep.finish(whole, &[], &FxHashSet::default())?;
    let (register_count, needs_exact_maths) = (sweep.code.register_count, sweep.compares_replays);
    let measures =
        measures.iter().map(|it| [it.param, it.needs].map(|id| program[id].name.clone())).collect();
    let main = Function { name: "main".into(), register_count, code, ..Function::default() };
    tidy(program, main, &interface, &originals);
    check_private_memory(program, line_of_largest_private(program))?;
    Ok((measures, needs_exact_maths))
}

fn line_of_largest_private(program: &Program) -> u32 {
    let code = program.functions.iter().flat_map(|function| &function.code);
    let uses = code.filter_map(|instr| Some((&program[instr.array()?], instr.line)));
    let uses = uses.filter(|(array, _)| array.role == Role::Private);
    uses.max_by_key(|&(array, line)| (array.fixed_len(), line)).map_or(1, |(_, line)| line)
}

/// Makes scratch arrays of the results. Gives each `inout` with the input that now has its name.
fn take_over_results(program: &mut Program, main: &mut Function) -> Vec<(ArrayId, ArrayId)> {
    let (prologue, mut initial) = (main.prologue().len(), Vec::new());
    for id in (0..program.arrays.len() as u32).map(ArrayId) {
        let original = program[id].clone();
        if original.role.is_result() {
            program.arrays[id.0 as usize].role = Role::Scratch;
        }
        if original.role == Role::InOut {
            let given = ArrayId(program.arrays.len() as u32);
            program.arrays.push(Array { role: Role::In, ..original });
            let operands = main.code[..prologue].iter_mut().flat_map(|instr| &mut instr.operands);
            operands.filter(|it| it.array() == Some(id)).for_each(|it| *it = given.into());
            initial.push((id, given));
        }
    }
    initial
}

impl Sweep<'_> {
    fn aside<T>(&mut self, block: &mut Block, write: impl FnOnce(&mut Self) -> T) -> T {
        self.code.open_aside();
        let result = write(self);
        block.extend(self.code.close_aside());
        result
    }

    /// An array of the sizes of `like`, for the caller to give or to get.
    fn declare(&mut self, like: ArrayId, name: String, role: Role) -> ArrayId {
        let id = self.code.array_like(like, "", None);
        let array = &mut self.code.program.arrays[id.0 as usize];
        (array.name, array.role) = (name, role);
        id
    }

    fn declare_gradient(&mut self, by: ArrayId, originals: &[Array]) -> ArrayId {
        let gradient =
            self.declare(by, format!("{GRADIENT}{}", originals[by.0 as usize].name), Role::Out);
        self.adjoint_arrays.insert(by, gradient);
        gradient
    }

    /// Declares the cotangent of a result, and copies it to the adjoints. Gives those two arrays.
    fn seed(
        &mut self,
        result: ArrayId,
        originals: &[Array],
        block: &mut Block,
    ) -> Option<[ArrayId; 2]> {
        let cotangent = self.declare(
            result,
            format!("{COTANGENT}{}", originals[result.0 as usize].name),
            Role::In,
        );
        // That of a list is as long as the list, and not as its capacity.
        let list = self.source.accesses.lists.iter().find(|it| it.1.contains(&result));
        if let Some((&list, _)) = list {
            self.code.program.arrays[cotangent.0 as usize].sizes[0] = Size::Named("_".into());
            let length = self.code.register(Type::I32);
            self.code
                .in_prologue(|code| _ = code.emit(Op::Dim, [length], [cotangent.into(), int(0)]));
            self.code.shapes.entry(cotangent).and_modify(|sizes| sizes[0] = length.into());
            let name = escape(&originals[result.0 as usize].name);
            let text = format!("the cotangent of `{name}` must be as long as that list");
            self.code.aside(block, |code| {
                let wanted = code.load(list, &[]);
                let wanted = code.convert(wanted, Type::I32);
                let fits = code.op(Op::Eq, [length.into(), wanted]);
                code.assert(fits, &text, Need::Always);
            });
        }
        let adjoints = self.adjoint_of(result)?;
        self.code.aside(block, |code| code.copy(cotangent, adjoints));
        list.is_none().then_some([cotangent, adjoints])
    }

    /// The part of `body` that its `results` need.
    fn needed(&self, prologue: &[Node], body: Block, results: &[Operand]) -> Block {
        let whole = [prologue, &self.code.prologue, &body].concat();
        liveness::slice_with(&body, results, &self.source.accesses, &tree::variables(&whole)).code
    }

    /// Joins the two sweeps, and gives the measures of the logs and checkpoints that they use. The
    /// backward one runs only if those are large enough.
    fn keep_what_is_needed(
        &mut self,
        prologue: &[Node],
        primal: Block,
        backward: Block,
        results: &[Operand],
    ) -> (Block, Vec<Measure>) {
        let used = tree::arrays(&self.needed(prologue, [&primal[..], &backward].concat(), results));
        self.checkpoints.retain(|it| it.arrays.iter().any(|array| used.contains(array)));
        let counted =
            Vec::from_iter(self.checkpoints.iter().filter_map(|it| Some(it.iterations?.value)));
        let sizes = used.iter().filter_map(|array| self.code.shapes.get(array)).flatten();
        let sizes = FxHashSet::from_iter(sizes.chain(&counted).copied());
        let measures =
            Vec::from_iter(self.measures.values().copied().filter(|it| sizes.contains(&it.value)));

        let bytes = self.code.array(CHECKPOINT_BYTES.into(), Role::Param, Element::F32, &[]);
        self.code.program.arrays[bytes.0 as usize].values = Some(vec![Scalar::new(f32::INFINITY)]);
        let budget = self.code.in_prologue(|code| {
            let all = code.load(bytes, &[]);
            code.op(Op::Div, [all, Operand::constant(counted.len().max(1) as f32)])
        });
        self.count_checkpoints(&used, budget);

        let mut body = primal;
        self.code.aside(&mut body, |code| {
            let depth = code.depth();
            let fit = Vec::from_iter(measures.iter().map(|measure| {
                let needed = code.load(measure.needs, &[]);
                code.op(Op::Le, [needed, measure.value])
            }));
            fit.into_iter()
                .reduce(|a, b| code.op(Op::And, [a, b]))
                .into_iter()
                .for_each(|all| code.open_if(all));
            code.extend(backward);
            code.close_to(depth);
        });
        let results = Vec::from_iter(
            results.iter().copied().chain(measures.iter().map(|it| it.needs.into())),
        );
        (self.needed(prologue, body, &results), measures)
    }

    /// Puts the prologues before `body`, and the shapes of the arrays that are used or in the `interface`.
    fn assemble(
        &mut self,
        prologue: Block,
        body: Block,
        results: &[Operand],
        interface: &[ArrayId],
    ) -> Block {
        let shaped = FxHashSet::from_iter(
            prologue.iter().filter(|it| it.instr.op == Op::Shape).filter_map(|it| it.instr.array()),
        );
        let (mut used, mut shapes) = (tree::arrays(&prologue), Block::new());
        used.extend(tree::arrays(&body).into_iter().chain(interface.iter().copied()));
        // A function with a `try` names arrays too.
        add_arrays_of_callees(&body, self.code.program, &mut used);
        for (id, array) in (0..).map(ArrayId).zip(&self.code.program.arrays) {
            if (used.contains(&id) || array.role == Role::In)
                && !shaped.contains(&id)
                && array.fixed_len().is_none()
            {
                let operands = [id.into()].into_iter().chain(self.code.shapes[&id].iter().copied());
                shapes.push(Node {
                    need: Need::Always,
                    ..Instr::new(Op::Shape, [], operands, 1).into()
                });
            }
        }
        let whole = [prologue, std::mem::take(&mut self.code.prologue), shapes, body].concat();
        liveness::slice(&whole, results, &self.source.accesses).code
    }
}

/// Adds the arrays that the functions which `block` calls may name.
fn add_arrays_of_callees(block: &[Node], program: &Program, used: &mut FxHashSet<ArrayId>) {
    let mut pending = Vec::from_iter(tree::all(block).filter_map(|node| node.instr.function()));
    let mut seen = FxHashSet::default();
    while let Some(id) = pending.pop() {
        for instr in if seen.insert(id) { &program[id].code[..] } else { &[] } {
            used.extend(instr.array());
            pending.extend(instr.function());
        }
    }
}

/// Has `body` read a cotangent itself, if nothing changes the copy of it.
fn read_in_place(body: &mut Block, [cotangent, adjoints]: [ArrayId; 2], sweep: &Sweep) {
    let writes = |node: &&Node| sweep.source.accesses.written(&node.instr).contains(&adjoints);
    let copied = FxHashMap::from_iter(
        tree::all(body)
            .filter(|it| it.instr.array() == Some(cotangent))
            .map(|it| (Operand::Reg(it.instr.results[0]), &it.instr.operands[1..])),
    );
    let is_copy =
        |node: &Node| node.element().is_some_and(|(_, at)| copied.get(&node.value()) == Some(&at));
    if sweep.code.program[adjoints].role == Role::Scratch
        && tree::all(body).filter(writes).all(is_copy)
    {
        *body = tree::rewrite(std::mem::take(body), &mut |mut node, out| {
            if !writes(&&node) {
                let named =
                    node.instr.operands.iter_mut().filter(|it| it.array() == Some(adjoints));
                named.for_each(|operand| *operand = cotangent.into());
                out.push(node);
            }
        });
    }
}

/// Makes a valid script of `program` with a new `main`. It keeps the `originals` that are arguments.
fn tidy(program: &mut Program, main: Function, interface: &[ArrayId], originals: &[Array]) {
    *program.functions.last_mut().expect("a script has a `main`") = main;
    unused::remove_functions(program);
    let named = FxHashSet::from_iter(unused::operands(program).filter_map(|it| it.array()));
    for (id, array) in (0..).map(ArrayId).zip(&mut program.arrays) {
        let is_original = (id.0 as usize) < originals.len();
        let is_kept = named.contains(&id)
            || interface.contains(&id)
            || array.role == Role::In
            || array.role == Role::Param && (is_original || array.name == CHECKPOINT_BYTES);
        if !is_kept {
            array.role = Role::Private;
        }
    }
    unused::remove_texts_and_arrays(program);

    let (given, own): (Vec<_>, Vec<_>) =
        program.arrays.iter_mut().partition(|it| it.role.is_interface());
    let mut names = Names::besides(given.iter().map(|array| &*array.name));
    own.into_iter().for_each(|array| names.claim(&mut array.name));
    let mut names = Names::default();
    program.functions.iter_mut().rev().for_each(|function| names.claim(&mut function.name));
    (program.scope, program.uses, program.primitive_sets) = <_>::default();
    program.structs = struct_ranks(program);
}

/// Each gradient that is a struct, with the axes that all its fields have in common.
fn struct_ranks(program: &Program) -> Vec<(String, u32)> {
    let mut shared = BTreeMap::<&str, &[Size]>::new();
    for array in program.arrays.iter().filter(|array| array.role == Role::Out) {
        if let Some((name, _)) = array.name.split_once('.') {
            let sizes = shared.entry(name).or_insert(&array.sizes);
            *sizes = &sizes[..sizes.iter().zip(&array.sizes).take_while(|(a, b)| a == b).count()];
        }
    }
    shared.into_iter().map(|(name, sizes)| (name.into(), sizes.len() as u32)).collect()
}
