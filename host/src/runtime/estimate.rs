//! A guess at how much work a stage is, made before it has run.

use gpuvm_asm::plan::{Code, Plan, Step};

use crate::backend::Uniforms;

/// The iterations of a loop whose bounds are not the same for every item.
const UNKNOWN_ITERATIONS: f64 = 32.0;
const HEAVY_OPERATION: f64 = 12.0;
const ARRAY_ACCESS: f64 = 3.0;
const SAMPLED_BODIES: usize = 16;

/// In simple operations, as though every branch were taken.
pub fn operations_an_item(plan: &Plan, code: &Code, uniforms: &Uniforms) -> f64 {
    let mut costs: Vec<f64> = Vec::with_capacity(code.routines.len());
    for routine in &code.routines {
        let (mut cost, mut repeats) = (1.0, 1.0);
        let mut outer_repeats = Vec::new();
        for step in &routine.steps {
            cost += repeats
                * match step {
                    Step::Compute { op, .. } if op.is_heavy() => HEAVY_OPERATION,
                    Step::Read { .. } | Step::Write { .. } | Step::Update { .. } => ARRAY_ACCESS,
                    Step::Call(call) => costs[call.routine],
                    Step::Invoke(invoke) => {
                        let sample = plan.body_table(invoke.table).sample(SAMPLED_BODIES);
                        let costs: Vec<f64> = sample
                            .map(|body| operations_an_item(plan, body.code, uniforms))
                            .collect();
                        costs.iter().sum::<f64>() / costs.len().max(1) as f64
                    }
                    _ => 1.0,
                };
            match step {
                Step::Head(_, bounds) => {
                    let known = bounds
                        .as_deref()
                        .map(|ends| ends.map(|end| uniforms.known(code, end)?.as_integer()));
                    outer_repeats.push(repeats);
                    repeats *= match known {
                        Some([Some(start), Some(end)]) => (end - start).max(1) as f64,
                        _ => UNKNOWN_ITERATIONS,
                    };
                }
                Step::Repeat(_) => repeats = outer_repeats.pop().unwrap_or(1.0),
                _ => {}
            }
        }
        costs.push(cost.min(1e30));
    }
    costs.pop().unwrap_or(1.0)
}
