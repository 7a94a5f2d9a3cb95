//! Every operation of the instruction table, at every type, on awkward values in every operand
//! form. A new row of the table is tested with no change here, once `reference` has its answer.

mod batch;
mod tiles;
mod wasm;

use std::collections::BTreeMap;

use gpuvm_kernel::isa::Signature;
use gpuvm_kernel::{Op, Scalar, Type};

use crate::awkward::awkward;
use crate::harness::{Outcome, Suite};
use crate::target::Target;
use crate::{ensure, reference, values};
use batch::Batch;

/// The weight of a batch. Compile time grows faster than a kernel's length.
const BATCH_WEIGHT: usize = 400;
const HEAVY_WEIGHT: usize = 8;

/// Where an operand comes from. The tiers have other code for each.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Form {
    /// A register that differs between items, and that many instructions read.
    Loaded,
    /// The result of the instruction just before.
    Fresh,
    /// The very register of the operand before.
    Repeated,
    /// The same for all items.
    Param,
    /// The awkward value with this number.
    Constant(usize),
}

/// One instruction under test.
#[derive(Clone)]
struct Case {
    op: Op,
    signature: Signature,
    forms: Vec<Form>,
}

/// What the cases of one script have in common.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Kind {
    ty: Type,
    /// 64-bit values get another interpreter kernel, so they stay away from the rest.
    is_wide: bool,
    /// How many operands differ between items.
    varying: usize,
    has_params: bool,
}

pub fn register(suite: &mut Suite) {
    suite.add("operations/table", table);
    let sweeps = [
        ("forms", Target::ALL, cases(every_form)),
        ("constants", Target::ALL, cases(every_constant)),
        ("top level", &[Target::CPU], cases(|types, _| vec![vec![Form::Loaded; types.len()]])),
    ];
    for (sweep, targets, cases) in sweeps {
        for (number, (kind, cases)) in batches(cases).into_iter().enumerate() {
            let batch = Batch { kind, cases, in_stage: sweep != "top level" };
            let name = format!("operations/{sweep}/{}/{number}", kind.ty);
            let newer = if kind.ty == Type::F32 && sweep == "forms" { Target::SM_80 } else { &[] };
            suite.add_on(&[targets, newer].concat(), name, move |target| batch.check(target));
        }
    }
    tiles::register(suite);
    wasm::register(suite);
}

/// Each operation that a program may hold, at each type that it takes.
fn signatures() -> impl Iterator<Item = (Op, Signature)> {
    let public = Op::ALL.iter().filter(|op| !op.is_internal());
    public.flat_map(|&op| Type::ALL.into_iter().filter_map(move |ty| Some((op, op.signature(ty)?))))
}

/// Checks `Op::evaluate`, which the constant folder uses, on every combination.
fn table() -> Outcome {
    for (op, signature) in signatures() {
        let choices: Vec<Vec<Scalar>> = signature.operands().map(|ty| awkward(ty).into()).collect();
        for operands in combinations(&choices) {
            let (got, want) = (op.evaluate(&operands), reference::apply(op, &operands));
            let is_right = got.is_some_and(|got| values::same(got, want));
            ensure!(is_right, "{} of {operands:x?} is {got:x?}, not {want:x?}", op.mnemonic());
        }
    }
    Ok(())
}

/// Every list that takes one of the choices for each position.
fn combinations<T: Copy>(choices: &[Vec<T>]) -> Vec<Vec<T>> {
    choices.iter().fold(vec![Vec::new()], |lists, choice| {
        let extended = |list: Vec<T>| choice.iter().map(move |&next| [&list[..], &[next]].concat());
        lists.into_iter().flat_map(extended).collect()
    })
}

fn cases(forms: fn(&[Type], &mut fastrand::Rng) -> Vec<Vec<Form>>) -> Vec<Case> {
    let mut random = fastrand::Rng::with_seed(0);
    let of_operation = |(op, signature): (Op, Signature)| {
        let lists = forms(&signature.operands().collect::<Vec<_>>(), &mut random);
        lists.into_iter().map(move |forms| Case { op, signature, forms })
    };
    signatures().flat_map(of_operation).collect()
}

/// Each form in each position, against each other form.
fn every_form(types: &[Type], random: &mut fastrand::Rng) -> Vec<Vec<Form>> {
    let choices = |(position, &ty): (usize, &Type)| {
        let constant = Form::Constant(random.usize(..awkward(ty).len()));
        let repeated = (position > 0 && types[position - 1] == ty).then_some(Form::Repeated);
        [Form::Loaded, Form::Fresh, Form::Param, constant].into_iter().chain(repeated).collect()
    };
    combinations(&types.iter().enumerate().map(choices).collect::<Vec<_>>())
}

/// Each awkward constant in each position, since the optimiser has rules for some of them.
fn every_constant(types: &[Type], _: &mut fastrand::Rng) -> Vec<Vec<Form>> {
    let mut lists = Vec::new();
    for (position, &ty) in types.iter().enumerate().filter(|_| types.len() > 1) {
        for number in 0..awkward(ty).len() {
            let mut forms = vec![Form::Loaded; types.len()];
            forms[position] = Form::Constant(number);
            lists.push(forms);
        }
    }
    lists
}

fn batches(cases: Vec<Case>) -> Vec<(Kind, Vec<Case>)> {
    let mut open: BTreeMap<Kind, (usize, Vec<Case>)> = BTreeMap::new();
    let mut full = Vec::new();
    for case in cases {
        let kind = Kind {
            ty: case.signature.operands().last().expect("an operation has an operand"),
            is_wide: case.signature.is_wide(),
            varying: case.forms.iter().filter(|form| form.varies()).count(),
            has_params: case.forms.contains(&Form::Param),
        };
        let (weight, cases) = open.entry(kind).or_default();
        *weight += if case.op.is_heavy() { HEAVY_WEIGHT } else { 1 };
        cases.push(case);
        if *weight >= BATCH_WEIGHT {
            full.extend(open.remove(&kind).map(|(_, cases)| (kind, cases)));
        }
    }
    full.extend(open.into_iter().map(|(kind, (_, cases))| (kind, cases)));
    full
}

impl Form {
    fn varies(self) -> bool {
        matches!(self, Self::Loaded | Self::Fresh)
    }
}
