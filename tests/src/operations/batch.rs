//! Many instructions under test, as one program: each reads its operands in its own forms, and
//! writes one row of a result array.

use std::collections::BTreeMap;

use gpuvm::{Outputs, Script};
use gpuvm_asm::program::{Array, ArrayId, Function, Instr, Operand, Reg, Role, Size};
use gpuvm_asm::{Program, file};
use gpuvm_kernel::{Element, Op, Scalar, Type};

use super::{Case, Form, Kind};
use crate::awkward::awkward;
use crate::harness::Outcome;
use crate::target::Target;
use crate::values::{self, Values};
use crate::{ensure, reference};

/// A prime above any count of combinations, so that its multiples reach them all, well mixed.
const STRIDE: usize = 1_000_003;

pub struct Batch {
    pub kind: Kind,
    pub cases: Vec<Case>,
    /// Whether the items are those of a stage, or the iterations of a top-level loop.
    pub in_stage: bool,
}

/// What an input array holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Input {
    /// The operand that is the given one among those that vary.
    Varying(usize),
    /// The value that leaves an operand as it is. Each case loads its own, or the optimiser would
    /// compute one fresh operand for them all.
    Neutral,
    /// The param for this position.
    Param(usize),
}

impl Batch {
    pub fn check(&self, target: Target) -> Outcome {
        let (most_items, most_rounds) = if target.emulated { (97, 2) } else { (900, usize::MAX) };
        let (most_items, rounds) = match self.kind.has_params {
            true => (most_items.min(67), most_rounds.min(self.base())),
            false => (most_items, 1),
        };
        let items = self.base().pow(self.kind.varying as u32).min(most_items);
        let mut builder = Builder { items, cases: self.cases.len(), ..Builder::default() };
        let program = gpuvm_asm::verify(builder.program(self))?;
        let script = Script::from_bytes("operations.gvm", &file::encode(&program))?;

        for round in 0..rounds {
            let array = |(&(input, ty), &id): (&(Input, Type), &ArrayId)| {
                let shape = builder.shape(input);
                let items =
                    (0..shape.iter().product()).map(|item| self.value(input, ty, item, round));
                let values = Values { element: Element::of(ty), items: items.collect(), shape };
                (program[id].name.as_str(), values.to_array())
            };
            let arrays: Vec<_> = builder.inputs.iter().map(array).collect();
            let inputs = arrays.iter().map(|(name, array)| (*name, array)).collect();
            let outputs = script.run(&inputs, &target.options()?)?;
            let wrong = self.mistakes(&outputs, round);
            let shown = wrong[..wrong.len().min(8)].join("\n");
            ensure!(wrong.is_empty(), "{shown}\n{} of {} are wrong", wrong.len(), self.cases.len());
        }
        Ok(())
    }

    /// The number of values that each operand takes.
    fn base(&self) -> usize {
        awkward(self.kind.ty).len()
    }

    fn value(&self, input: Input, ty: Type, item: usize, round: usize) -> Scalar {
        let number = match input {
            Input::Neutral => return neutral(ty).1,
            Input::Param(position) => round + position * (round / 2 + 5),
            Input::Varying(digit) => {
                (item + round * 67) * STRIDE / self.base().pow(digit as u32) % self.base()
            }
        };
        awkward(ty)[number % awkward(ty).len()]
    }

    fn operands(&self, case: &Case, item: usize, round: usize) -> Vec<Scalar> {
        let mut operands: Vec<Scalar> = Vec::new();
        for (position, ty) in case.signature.operands().enumerate() {
            operands.push(match case.forms[position] {
                Form::Constant(number) => awkward(ty)[number],
                Form::Repeated => operands[position - 1],
                Form::Param => self.value(Input::Param(position), ty, item, round),
                _ => self.value(Input::Varying(case.digit(position)), ty, item, round),
            });
        }
        operands
    }

    /// The first wrong result of each case.
    fn mistakes(&self, outputs: &Outputs, round: usize) -> Vec<String> {
        let mut mistakes = Vec::new();
        let results: BTreeMap<_, _> =
            outputs.iter().map(|(name, array)| (name, Values::of(array))).collect();
        for (number, case) in self.cases.iter().enumerate() {
            let Values { shape, items, .. } = &results[case.signature.result.name()];
            let row = &items[number * shape[1]..][..shape[1]];
            mistakes.extend(row.iter().enumerate().find_map(|(item, &got)| {
                let operands = self.operands(case, item, round);
                let want = reference::apply(case.op, &operands);
                (!values::same(got, want)).then(|| {
                    let (name, ty, forms) = (case.op.mnemonic(), self.kind.ty, &case.forms);
                    let operands: Vec<_> = operands.iter().map(Scalar::to_string).collect();
                    format!("{name}.{ty}({}) is {got}, not {want}; {forms:?}", operands.join(", "))
                })
            }));
        }
        mistakes
    }
}

impl Case {
    /// How many of the operands before `position` vary.
    fn digit(&self, position: usize) -> usize {
        self.forms[..position].iter().filter(|form| form.varies()).count()
    }
}

/// An operation, and the second operand with which it gives its first.
fn neutral(ty: Type) -> (Op, Scalar) {
    if ty.is_float() { (Op::Mul, Scalar::from_integer(ty, 1)) } else { (Op::Xor, Scalar::zero(ty)) }
}

/// The counter of the stage or loop.
const ITEM: Reg = Reg { index: 0, ty: Type::I32 };

#[derive(Default)]
struct Builder {
    items: usize,
    cases: usize,
    arrays: Vec<Array>,
    main: Function,
    inputs: BTreeMap<(Input, Type), ArrayId>,
    loaded: BTreeMap<(Input, Type), Reg>,
}

impl Builder {
    fn program(&mut self, batch: &Batch) -> Program {
        self.main = Function { name: "main".into(), register_count: 1, ..Function::default() };
        let range =
            [Operand::constant(0), Operand::constant(self.items as i32), Operand::constant(false)];
        let opener = if batch.in_stage { Op::Parallel } else { Op::For };
        self.main.code.push(Instr::new(opener, [ITEM], range, 1));
        for (number, case) in batch.cases.iter().enumerate() {
            self.case(Operand::constant(number as i32), case);
        }
        self.main.code.push(Instr::new(Op::End, [], [], 1));
        let (arrays, functions) = (self.arrays.clone(), vec![self.main.clone()]);
        Program { source_name: "operations".into(), arrays, functions, ..Program::default() }
    }

    fn case(&mut self, row: Operand, case: &Case) {
        let mut operands: Vec<Operand> = Vec::new();
        for (position, ty) in case.signature.operands().enumerate() {
            let varying = Input::Varying(case.digit(position));
            operands.push(match case.forms[position] {
                Form::Constant(number) => awkward(ty)[number].into(),
                Form::Repeated => operands[position - 1],
                Form::Param => self.shared(Input::Param(position), ty, &[]),
                Form::Loaded => self.shared(varying, ty, &[ITEM.into()]),
                Form::Fresh => {
                    let operand = self.shared(varying, ty, &[ITEM.into()]);
                    let own = self.load(Input::Neutral, ty, &[row]);
                    self.emit(neutral(ty).0, ty, vec![operand, own.into()]).into()
                }
            });
        }
        let result = self.emit(case.op, case.signature.result, operands);
        let array = self.array(result.ty.name(), Role::Out, result.ty, &[self.cases, self.items]);
        let operands = [array.into(), row, ITEM.into(), result.into()];
        self.main.code.push(Instr::new(Op::Store, [], operands, 1));
    }

    /// A register that is loaded once, for all cases.
    fn shared(&mut self, input: Input, ty: Type, indices: &[Operand]) -> Operand {
        if !self.loaded.contains_key(&(input, ty)) {
            let register = self.load(input, ty, indices);
            self.loaded.insert((input, ty), register);
        }
        self.loaded[&(input, ty)].into()
    }

    fn load(&mut self, input: Input, ty: Type, indices: &[Operand]) -> Reg {
        let role = if matches!(input, Input::Param(_)) { Role::Param } else { Role::In };
        let array = self.array(&format!("{input:?} {ty}"), role, ty, &self.shape(input));
        self.inputs.insert((input, ty), array);
        self.emit(Op::Load, ty, [&[array.into()], indices].concat())
    }

    fn shape(&self, input: Input) -> Vec<usize> {
        match input {
            Input::Varying(_) => vec![self.items],
            Input::Neutral => vec![self.cases],
            Input::Param(_) => Vec::new(),
        }
    }

    fn emit(&mut self, op: Op, ty: Type, operands: Vec<Operand>) -> Reg {
        let result = self.main.new_register(ty);
        self.main.code.push(Instr::new(op, [result], operands, 1));
        result
    }

    /// The array called `name`, which is declared if it is new.
    fn array(&mut self, name: &str, role: Role, ty: Type, shape: &[usize]) -> ArrayId {
        let position =
            self.arrays.iter().position(|array| array.name == name).unwrap_or_else(|| {
                let sizes = shape.iter().map(|&size| Size::Fixed(size as u32)).collect();
                let (name, element) = (name.into(), Element::of(ty));
                self.arrays.push(Array { name, role, element, sizes, values: None });
                self.arrays.len() - 1
            });
        ArrayId(position as u32)
    }
}
