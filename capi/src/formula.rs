//! Makes a script and its inputs of a formula and the caller's arguments.

use gpuvm::internal::{Evaluator, Need, Number, Operand, Prepared, Typing};
use gpuvm::{DType, Declaration, Error, Inputs, Options, Result, Script, Tier};

use crate::args::{Argument, gpuvm_args, with_inputs};

const RESULT: &str = "result";

/// It keeps each script's declarations: the operands in order, then any `extern fn`, then the result.
static EVALUATOR: Evaluator<Vec<Declaration>> = Evaluator::new();

pub fn with_script<T>(
    text: &str,
    gpuvm_args { given, left_on_device }: &gpuvm_args,
    options: &Options,
    work: impl Fn(&Script, &Inputs) -> Result<T>,
) -> Result<T> {
    let formula = EVALUATOR.formula(text)?;
    let offered: Vec<&str> = given.keys().map(String::as_str).collect();
    let needs = formula.needs(&offered).or_else(|error| formula.check_syntax().and(Err(error)))?;
    if needs.iter().any(|need| need.name == RESULT) {
        return Err(Error::Input(format!("a formula cannot read `{RESULT}`, which it writes")));
    }
    let operands = needs.iter().map(|need| operand(need, &given[need.name]));
    let operands = operands.collect::<Result<Vec<_>>>()?;
    let run = |prepared: &Prepared<Vec<Declaration>>| {
        let script = &prepared.variant.script;
        let declarations = prepared.variant.attachment.get_or_init(|| script.declarations());
        let bodies = prepared.bodies().cloned().map(Argument::Bodies);
        let values = needs.iter().map(|it| &given[it.name]).chain(&bodies).chain(given.get(RESULT));
        let names = declarations.iter().map(|it| it.name.as_str());
        let left = left_on_device.get(RESULT).into_iter();
        with_inputs(declarations, names.zip(values), left, |inputs| work(script, inputs))
    };
    let prepared = formula.checked(&operands, &needs, options.tier)?;
    match run(&prepared) {
        // Only a formula that is compiled whole knows its operands' names.
        Err(Error::Input(_)) if prepared.bodies().is_some() => {
            run(&formula.checked(&operands, &needs, Tier::Jit)?)
        }
        outcome => outcome,
    }
}

fn operand<'a>(&Need { name, .. }: &Need<'a>, argument: &'a Argument) -> Result<Operand<'a>> {
    let (dtype, typing, shape): (_, _, &[usize]) = match argument {
        Argument::View(view) => (view.dtype(), Typing::Strong, view.shape()),
        Argument::Number(Number::Integer(_)) => (DType::I64, Typing::Weak, &[]),
        Argument::Number(_) => (DType::F64, Typing::Weak, &[]),
        _ => return Err(Error::Input(format!("`{name}` must be an array or a number"))),
    };
    Ok(Operand { name, dtype, typing, shape })
}
