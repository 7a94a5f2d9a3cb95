//! The analyses that instruction selection needs: liveness, uniformity, and which reads to
//! prefetch.

use gpuvm_asm::plan::{Code, Liveness, Module, Plan, Routine, Stage, Step, Uniformity, Value};
use gpuvm_asm::program::ArrayId;
use gpuvm_kernel::Op;
use rustc_hash::{FxHashMap, FxHashSet};

/// The stage that a routine runs in. A library's function has none, as it may run in any.
type EnclosingStage<'a> = Option<(&'a Plan, &'a Stage)>;

pub struct RoutineAnalysis<'a> {
    /// The module and the code that the routine's array ids and uniform numbers refer to.
    pub module: &'a Module,
    pub code: &'a Code,
    pub routine: &'a Routine,
    enclosing: EnclosingStage<'a>,
    pub liveness: Liveness,
    pub uniformity: Uniformity,
}

impl<'a> RoutineAnalysis<'a> {
    pub fn of(
        module: &'a Module,
        code: &'a Code,
        routine: &'a Routine,
        enclosing: EnclosingStage<'a>,
    ) -> Self {
        let mut liveness = Liveness::of(routine);
        let uniformity = Uniformity::of(routine, &mut liveness, |place| {
            is_read_only(module, enclosing, place.array)
        });
        Self { module, code, routine, enclosing, liveness, uniformity }
    }

    /// Whether `array` can go through the read-only cache: the stage never writes it, and its
    /// elements have 32 or 64 bits.
    pub fn is_read_only(&self, array: ArrayId) -> bool {
        is_read_only(self.module, self.enclosing, array)
    }
}

/// A library's function has no `enclosing` stage, but its arrays are all private or constant.
fn is_read_only(module: &Module, enclosing: EnclosingStage, array: ArrayId) -> bool {
    !module.is_private(array)
        && module.array(array).element.size() >= 4
        && enclosing.is_none_or(|(plan, stage)| !plan.writes(&stage.code, array))
}

/// The steps of the entry routine that should prefetch: the first read of each array at a position
/// that rises with the innermost counter. This is a heuristic, and a wrong guess only costs time.
pub fn streaming_reads(stage: &Stage) -> Vec<usize> {
    if stage.code.traits.has_loops || stage.flat_axis.is_some() {
        return Vec::new();
    }
    let entry = stage.code.entry();
    let mut rising: FxHashSet<Value> =
        entry.params.last().map(|&var| var.into()).into_iter().collect();
    let mut first_reads = FxHashMap::default();
    for (at, step) in entry.steps.iter().enumerate() {
        match step {
            Step::Compute { op, result, operands } if result.ty.is_integer() => {
                let terms = match op {
                    Op::Add | Op::ToI64 => &operands[..],
                    Op::Fma => &operands[2..],
                    _ => &[],
                };
                if terms.iter().any(|term| rising.contains(term)) {
                    rising.insert((*result).into());
                }
            }
            Step::Read { place, .. } if rising.contains(&place.position) => {
                first_reads.entry(place.array).or_insert(at);
            }
            _ => {}
        }
    }
    first_reads.into_values().collect()
}
