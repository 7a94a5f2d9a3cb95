//! `try CALL else VALUE`.
//!
//! In bytecode a `try` covers the rest of its function. So the call is compiled in a `block`, which
//! is [outlined](outline) once the checks of sharing have seen it in its place:
//!
//! ```text
//! v = mov 0                    fn try(v, ok, x)
//! ok = mov false                   try
//! block                            v = call f(x)
//!     try                          ok = mov true
//!     v = call f(x)                return v, ok, true
//!     ok = mov true
//! end                          new_v, new_ok, returned = call try(v, ok, x)
//!                              v = select returned, new_v, v
//!                              ok = select returned, new_ok, ok
//! ```

use gpuvm_kernel::{Op, Scalar, Type};
use rustc_hash::{FxHashMap, FxHashSet};

use super::Result;
use super::code::{Class, type_of, whole};
use super::compiler::Compiler;
use super::syntax::{ExprId, ExprKind, SourceRange};
use super::value::{Operands, Value};
use crate::program::builder::Builder;
use crate::program::{Function, FunctionId, Instr, Operand, Reg};

impl<'s> Compiler<'s> {
    pub fn attempt(
        &mut self,
        fuel: Option<ExprId>,
        call: ExprId,
        fallback: ExprId,
        site: SourceRange,
    ) -> Result<Value> {
        if !matches!(self.tree[call].kind, ExprKind::Call(..)) {
            let help = "move the code into a function, and write `try f(x) else 0`";
            return self.fail_with(self.tree[call].site, "`try` takes a call", help);
        }
        let fuel = fuel.map(|fuel| self.allowance(fuel)).transpose()?;
        (self.body.has_try, self.code.line) = (true, site.line);
        let succeeded = self.code.copy(Operand::constant(false), Class::Fixed);
        let before = self.code.mark();
        self.code.emit(Op::Block, []);
        self.code.emit(Op::Try, fuel);
        let outer = std::mem::replace(&mut self.body.writes.is_tried, true);
        let value = self.expression(call);
        self.body.writes.is_tried = outer;
        let (ty, lanes) = (self.natural_type(value?), self.settled(value?)?);
        let results: Vec<Reg> = self.at(before, |this| {
            let declare = |&lane| this.code.copy(Scalar::zero(type_of(lane)).into(), Class::Fixed);
            lanes.iter().map(declare).collect()
        });
        results.iter().zip(lanes).for_each(|(&result, lane)| self.code.set(result, lane));
        self.code.set(succeeded, Operand::constant(true));
        self.code.emit(Op::End, []);

        let has_failed = self.code.op(Op::Not, [succeeded.into()]);
        self.code.emit(Op::If, [has_failed]);
        let fallback = self.expression(fallback)?;
        let lanes = self.spread(fallback, ty)?;
        results.iter().zip(lanes).for_each(|(&result, lane)| self.code.set(result, lane));
        self.code.emit(Op::End, []);
        let results: Operands = results.into_iter().map(Operand::Reg).collect();
        Ok(self.assemble(ty, &results, site))
    }

    /// The `fuel` of a `try`, as the nearest `i32` that is not negative.
    fn allowance(&mut self, fuel: ExprId) -> Result<Operand> {
        let value = self.expression(fuel)?;
        if self.known_integer(value).is_some_and(|it| !(0..=i32::MAX.into()).contains(&it)) {
            return self.fail(value.site, format!("the fuel of a `try` is from 0 to {}", i32::MAX));
        }
        let fuel = self.integer(value, "fuel")?;
        let raised = self.code.op(Op::Max, [fuel, whole(type_of(fuel), 0)]);
        let clamped = self.code.op(Op::Min, [raised, whole(type_of(fuel), i32::MAX.into())]);
        Ok(self.code.convert(clamped, Type::I32))
    }
}

/// Makes a function of each `block` that starts with a `try`, and appends those to `functions`.
pub fn outline(function: &mut Function, functions: &mut Vec<Function>) {
    if !function.has_try() {
        return;
    }
    // For each register, where in the new code it is first written.
    let mut declared: FxHashMap<Reg, usize> = function.params.iter().map(|&reg| (reg, 0)).collect();
    let mut open = Vec::new();
    Builder::rewrite(function, |builder, instr| {
        let code = &mut builder.function.code;
        if let Some(start) = open.pop_if(|_| instr.op == Op::End)
            && code.get(start + 1).is_some_and(|first: &Instr| first.op == Op::Try)
        {
            let region = code.split_off(start).split_off(1);
            let is_outer = |reg: &Reg| declared[reg] <= start;
            let (callee, inputs, outputs) = extract(region, is_outer);
            functions.push(callee);
            let callee = FunctionId(functions.len() as u32 - 1);
            for reg in call_outlined(builder, callee, &inputs, &outputs) {
                declared.insert(reg, start + 1);
            }
            return;
        }
        open.extend(instr.opens_block().then_some(code.len()));
        instr.results.iter().for_each(|&reg| _ = declared.entry(reg).or_insert(code.len() + 1));
        code.push(instr);
    });
}

/// A function of `code`, with the outer registers that it takes, and those that it gives back.
fn extract(
    mut code: Vec<Instr>,
    is_outer: impl Fn(&Reg) -> bool,
) -> (Function, Vec<Reg>, Vec<Reg>) {
    let outer = |registers: &mut dyn Iterator<Item = Reg>| {
        let mut seen = FxHashSet::default();
        registers.filter(|reg| is_outer(reg) && seen.insert(*reg)).collect::<Vec<_>>()
    };
    let outputs = outer(&mut code.iter().flat_map(|instr| instr.results.iter().copied()));
    let inputs = outer(&mut outputs.iter().copied().chain(code.iter().flat_map(Instr::reads)));
    let returned = outputs.iter().map(|&reg| reg.into()).chain([Operand::constant(true)]);
    code.push(Instr::new(Op::Return, [], returned, code[0].line));

    let results = outputs.iter().map(|reg| reg.ty).chain([Type::Bool]).collect();
    let mut function = Function { name: "try".into(), results, ..Function::default() };
    let mut renamed = FxHashMap::default();
    let mut rename =
        |reg: Reg| *renamed.entry(reg).or_insert_with(|| function.new_register(reg.ty));
    let params = inputs.iter().map(|&reg| rename(reg)).collect();
    code.iter_mut().for_each(|instr| instr.rename(&mut rename));
    (Function { params, code, ..function }, inputs, outputs)
}

/// Gives the registers that it has added.
fn call_outlined(
    code: &mut Builder,
    callee: FunctionId,
    inputs: &[Reg],
    outputs: &[Reg],
) -> Vec<Reg> {
    let types = outputs.iter().map(|reg| reg.ty).chain([Type::Bool]);
    let results: Vec<Reg> = types.map(|ty| code.function.new_register(ty)).collect();
    let arguments = inputs.iter().map(|&reg| reg.into());
    code.emit(Op::Call, results.clone(), [callee.into()].into_iter().chain(arguments));
    for (&output, &new) in outputs.iter().zip(&results) {
        code.emit(Op::Select, [output], [results[outputs.len()].into(), new.into(), output.into()]);
    }
    results
}
