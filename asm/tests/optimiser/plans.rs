//! The check of lowered code refuses each kind of broken plan.

use gpuvm_asm::lower::{Settings, lower};
use gpuvm_asm::plan::{self, Module, Routine, Step, Value, Var};
use gpuvm_asm::program::ArrayId;
use gpuvm_asm::{script, verify};
use gpuvm_kernel::{Op, Scalar, Type};

const SCRIPT: &str = "
    in x: i32[n]
    out y: f32[n]
    parallel i in 0..n {
        var sum = 0.0
        for j in 0..x[i] { sum += sin(f32(x[j])) }
        y[i] = sum
    }";

fn module() -> Module {
    let program = verify(script::compile("test", SCRIPT).unwrap().program).unwrap();
    lower(&program, Settings::default()).into_script().unwrap()
}

/// The result of the stage's `sin`, which only the body of its loop writes.
fn sine(routine: &Routine) -> Var {
    let is_sine = |step: &&Step| matches!(step, Step::Compute { op: Op::Sin, .. });
    routine.steps.iter().find(is_sine).unwrap().writes()[0]
}

#[test]
fn each_rule_is_checked() {
    type Damage = fn(&mut Step, Var);
    macro_rules! damage {
        ($sine:pat, $step:pat => $change:expr) => {
            (|step, $sine| {
                if let $step = step {
                    $change
                }
            }) as Damage
        };
    }
    let cases = [
        (
            damage!(_, Step::Compute { op: op @ Op::Sin, .. } => *op = Op::Popcount),
            "`popcount` does not make",
        ),
        (damage!(_, Step::Compute { result, .. } => result.index += 1000), "there is no variable"),
        (
            damage!(sine, Step::Write { value, .. } => *value = sine.into()),
            "may be read before it is written",
        ),
        (
            damage!(_, Step::Write { value, .. } => *value = Scalar::new(1).into()),
            "an array of f32 is accessed as i32",
        ),
        (
            damage!(_, Step::Write { value, .. } => *value = Value::Uniform(9, Type::F32)),
            "there is no uniform 9",
        ),
        (
            damage!(_, Step::Write { place, .. } => place.array = ArrayId(0)),
            "`x` may not be written",
        ),
        (
            damage!(_, Step::Read { place, .. } => place.array = ArrayId(9)),
            "there is no such array",
        ),
        (
            damage!(_, Step::Read { place, .. } => place.position = Scalar::new(0f32).into()),
            "a position must be",
        ),
        (
            damage!(_, Step::Branch { condition, .. } => *condition = Scalar::new(1).into()),
            "a condition must be a bool",
        ),
        (damage!(_, Step::Branch { to, .. } => to.0 += 100), "is not ahead"),
        (damage!(_, Step::Repeat(head) => head.0 -= 1), "is not behind"),
        (damage!(_, Step::Check { site, .. } => *site += 100), "there is no trap site"),
    ];
    plan::check(&module()).unwrap();
    for (damage, cause) in cases {
        let mut module = module();
        let routine = module.stages[0].code.routines.last_mut().unwrap();
        let sine = sine(routine);
        routine.steps.iter_mut().for_each(|step| damage(step, sine));
        let error = plan::check(&module).expect_err(cause);
        assert!(error.why.contains(cause), "{error} does not say: {cause}");
    }
}
