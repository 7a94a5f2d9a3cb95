//! Scripts as the tiers get them: compiled, optimised, lowered and optimised again.

use gpuvm_asm::lower::{Settings, lower};
use gpuvm_asm::optimise::optimise;
use gpuvm_asm::plan::Step;
use gpuvm_asm::{script, verify};

/// The number of index checks left in the stages of `source`.
fn checks(source: &str, huge_arrays: bool) -> usize {
    let mut program = script::compile("test", source).unwrap().program;
    optimise(&mut program);
    let plan = lower(&verify(program).unwrap(), Settings { huge_arrays, ..Settings::default() });
    let steps = plan.stages.iter().flat_map(|stage| stage.code.steps());
    steps.filter(|step| matches!(step, Step::Check { .. })).count()
}

#[test]
fn everyday_stages_keep_only_the_checks_that_can_fail() {
    let map = |index: &str| {
        format!("in x: f32[n]\nout y: f32[n]\nparallel i in 0..n {{ y[i] = sin(x[{index}]) }}")
    };
    for (source, expected) in [
        (include_str!("../../../programs/blur.gs"), 0),
        (include_str!("../../../programs/heat.gs"), 0),
        (include_str!("../../../programs/life.gs"), 0),
        (include_str!("../../../programs/nbody.gs"), 0),
        (&map("i"), 0),
        (&map("n - 1 - i"), 0),
        (&map("(i + 1) % n"), 0),
        (&map("i + 1"), 1),
        (&map("i32(x[i])"), 1),
    ] {
        assert_eq!([checks(source, false), checks(source, true)], [expected; 2], "{source}");
    }
}
