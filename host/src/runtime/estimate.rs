//! A guess at how much work a stage is, made before it has run.

use gpuvm_asm::plan::{Code, Part, Plan, Step, Value};
use gpuvm_kernel::Scalar;
use gpuvm_kernel::grid::Counter;

use crate::backend::Uniforms;

/// The iterations of a loop of which nothing is known.
const UNKNOWN_ITERATIONS: f64 = 32.0;
const HEAVY_OPERATION: f64 = 12.0;
const ARRAY_ACCESS: f64 = 3.0;
const SAMPLED_BODIES: usize = 16;

/// The simple operations of an item, as though every branch were taken, and whether the bounds of
/// any loop had to be guessed.
pub fn operations_an_item(
    plan: &Plan,
    Part { module, code, .. }: Part,
    uniforms: &Uniforms,
    counters: &[Counter],
) -> (f64, bool) {
    let (mut costs, mut is_open) = (Vec::<f64>::with_capacity(code.routines.len()), false);
    let samples = std::cell::LazyCell::new(|| sample_variables(code, uniforms, counters));
    for (number, routine) in code.routines.iter().enumerate() {
        let (mut cost, mut repeats) = (1.0, 1.0);
        let mut outer_repeats = Vec::new();
        for step in &routine.steps {
            cost += repeats
                * match step {
                    Step::Compute { op, .. } if op.is_heavy() => HEAVY_OPERATION,
                    Step::Read { .. } | Step::Write { .. } | Step::Update { .. } => ARRAY_ACCESS,
                    Step::Clear(array) => module.array(*array).fixed_len().unwrap_or(1) as f64,
                    Step::Call(call) => costs[call.routine],
                    Step::Invoke(invoke) => {
                        let table = plan.body_table(invoke.table);
                        let costs: Vec<f64> = table
                            .sample(SAMPLED_BODIES)
                            .map(|body| operations_an_item(plan, body, uniforms, &[]).0)
                            .collect();
                        is_open |= table.traits.has_loops;
                        costs.iter().sum::<f64>() / costs.len().max(1) as f64
                    }
                    _ => 1.0,
                };
            match step {
                Step::Head(_, bounds) => {
                    let bounds = bounds.as_deref();
                    let value = |end: Value| match end.var() {
                        Some(var) => samples[number][var.index as usize],
                        None => uniforms.known(code, end),
                    };
                    is_open |= bounds.is_none_or(|ends| ends.iter().any(|it| it.var().is_some()));
                    outer_repeats.push(repeats);
                    repeats *= match bounds.map(|ends| ends.map(|end| value(end)?.as_integer())) {
                        Some([Some(start), Some(end)]) => (end - start).max(1) as f64,
                        _ => UNKNOWN_ITERATIONS,
                    };
                    repeats = repeats.min(1e30);
                }
                Step::Repeat(_) => repeats = outer_repeats.pop().unwrap_or(1.0),
                _ => {}
            }
        }
        costs.push(cost.min(1e30));
    }
    (costs.pop().unwrap_or(1.0), is_open)
}

/// For each routine, the first value that each variable has in the stage's middle item, where that
/// follows from the uniforms. This finds bounds such as `2 * n`, `i`, or a function's argument.
fn sample_variables(
    code: &Code,
    uniforms: &Uniforms,
    counters: &[Counter],
) -> Vec<Vec<Option<Scalar>>> {
    let mut all: Vec<_> = code.routines.iter().map(|it| vec![None; it.types.len()]).collect();
    for (param, counter) in code.entry().params.iter().zip(counters) {
        let middle = counter.start.wrapping_add(counter.count / 2);
        all[code.routines.len() - 1][param.index as usize] =
            Some(Scalar::from_integer(param.ty, middle.into()));
    }
    for (number, routine) in code.routines.iter().enumerate().rev() {
        let (callees, own) = all.split_at_mut(number);
        for step in &routine.steps {
            let value = |it: &Value| match it.var() {
                Some(var) => own[0][var.index as usize],
                None => uniforms.known(code, *it),
            };
            match step {
                Step::Compute { op, result, operands } => {
                    let operands: Option<Vec<_>> = operands.iter().map(value).collect();
                    let known = &mut own[0][result.index as usize];
                    *known = known.or_else(|| op.evaluate(&operands?));
                }
                Step::Call(call) => {
                    let params = &code.routines[call.routine].params;
                    for (param, argument) in params.iter().zip(&call.arguments) {
                        let known = &mut callees[call.routine][param.index as usize];
                        *known = known.or(value(argument));
                    }
                }
                _ => {}
            }
        }
    }
    all
}
