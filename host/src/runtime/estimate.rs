//! A guess at how much work a stage is, made before it has run.

use gpuvm_asm::plan::{Code, Part, Plan, Step, Value};
use gpuvm_kernel::Scalar;
use gpuvm_kernel::grid::Counter;

use super::policy::Work;
use crate::backend::Uniforms;

/// The iterations of a loop of which nothing is known.
const UNKNOWN_ITERATIONS: f64 = 32.0;
const HEAVY_OPERATION: f64 = 12.0;
const ARRAY_ACCESS: f64 = 3.0;
const SAMPLED_BODIES: usize = 16;

/// The work of one item, as though every branch were taken.
pub fn item(
    plan: &Plan,
    Part { module, code, .. }: Part,
    uniforms: &Uniforms,
    counters: &[Counter],
) -> Work {
    let mut routines = Vec::<Work>::with_capacity(code.routines.len());
    let samples = std::cell::LazyCell::new(|| sample_variables(code, uniforms, counters));
    for (number, routine) in code.routines.iter().enumerate() {
        let mut work = Work { items: 1.0, operations: 1.0, ..Work::default() };
        let (mut repeats, mut outer_repeats) = (1.0, Vec::new());
        for step in &routine.steps {
            let mut call = |callee: Work, share: f64| {
                work.iterations += repeats * share * callee.iterations;
                work.is_open |= callee.is_open;
                share * callee.operations
            };
            let operations = match step {
                Step::Compute { op, .. } if op.is_heavy() => HEAVY_OPERATION,
                Step::Read { .. } | Step::Write { .. } | Step::Update { .. } => ARRAY_ACCESS,
                Step::Clear(array) => module.array(*array).fixed_len().unwrap_or(1) as f64,
                Step::Call(callee) => call(routines[callee.routine], 1.0),
                Step::Invoke(invoke) => {
                    let table = plan.body_table(invoke.table);
                    let (bodies, is_open) =
                        (Vec::from_iter(table.sample(SAMPLED_BODIES)), table.traits.has_loops);
                    let each = bodies.iter().map(|&body| item(plan, body, uniforms, &[]));
                    each.map(|body| call(Work { is_open, ..body }, 1.0 / bodies.len() as f64)).sum()
                }
                _ => 1.0,
            };
            work.operations += repeats * operations;
            match step {
                Step::Head(_, bounds) => {
                    let bounds = bounds.as_deref();
                    let value = |end: Value| match end.var() {
                        Some(var) => samples[number][var.index as usize],
                        None => uniforms.known(code, end),
                    };
                    work.is_open |=
                        bounds.is_none_or(|ends| ends.iter().any(|it| it.var().is_some()));
                    outer_repeats.push(repeats);
                    repeats *= match bounds.map(|ends| ends.map(|end| value(end)?.as_integer())) {
                        Some([Some(start), Some(end)]) => (end - start).max(1) as f64,
                        _ => UNKNOWN_ITERATIONS,
                    };
                    repeats = repeats.min(1e30);
                    work.iterations += repeats;
                }
                Step::Repeat(_) => repeats = outer_repeats.pop().unwrap_or(1.0),
                _ => {}
            }
        }
        [work.operations, work.iterations] =
            [work.operations, work.iterations].map(|it| it.min(1e30));
        routines.push(work);
    }
    routines.pop().expect("code has an entry")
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
