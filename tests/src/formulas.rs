//! Formulas of `eval`, both compiled whole and as the body of a wrapper script.

use gpuvm::internal::Evaluator;
use gpuvm::{Array, Error};
use gpuvm_kernel::{Op, Scalar};

use crate::harness::{Outcome, Suite, same};
use crate::target::Target;
use crate::{ensure, reference};

pub fn register(suite: &mut Suite) {
    suite.add_on(Target::ALL, "formulas/whole and as a body", whole_and_as_a_body);
    suite.add_on(Target::ALL, "formulas/reductions", reductions);
    suite.add_on(Target::ALL, "formulas/the order of a product", order_of_a_product);
}

/// `python/tests/test_reductions.py` compares many more with NumPy.
fn reductions(target: Target) -> Outcome {
    let (evaluator, options) = (Evaluator::<()>::new(), target.options()?);
    let x = Array::new(&[2, 3], &[1.0f32, -2.0, 4.0, 3.0, 6.0, 0.0])?;
    let n = Array::new(&[2, 2], &[i64::MAX, -1, 1, 5])?;
    let operands = [("x", &x), ("n", &n), ("none", &Array::new::<f64>(&[0, 2], &[])?)];
    let wrapped = "formula:1: this `sum` is beyond the range of `i64`";
    for (text, expected) in [
        ("sum((x - 1)**2)", Ok(Array::scalar(48.0f32))),
        ("prod(x, axis=0)", Ok(Array::new(&[3], &[3.0f32, -12.0, 0.0])?)),
        ("mean(x, axis=-1, keepdims=true)", Ok(Array::new(&[2, 1], &[1.0f32, 3.0])?)),
        ("max(x - min(x, axis=0), axis=1)", Ok(Array::new(&[2], &[4.0f32, 8.0])?)),
        ("all(x, axis=1) & any(x > 5)", Ok(Array::new(&[2], &[true, false])?)),
        ("sum(x > mean(x))", Ok(Array::scalar(3i64))),
        ("sum(n, axis=1) - prod(n[1])", Ok(Array::new(&[2], &[i64::MAX - 6, 1])?)),
        ("prod(none, axis=0) + sum(none)", Ok(Array::new(&[2], &[1.0f64; 2])?)),
        ("sum(n, axis=0)", Err(wrapped)),
        ("min(none)", Err("`min` needs at least one element, but axis 0")),
    ] {
        let outcome = evaluator.formula(text)?.run(&operands, &options);
        let outcome = outcome.map(|it| it.get("result").cloned()).map_err(|it| it.to_string());
        let is_right = match (&outcome, expected) {
            (Ok(found), Ok(expected)) => *found == Some(expected),
            (Err(found), Err(expected)) => found.starts_with(expected),
            _ => false,
        };
        ensure!(is_right, "{text}: {outcome:?}");
    }
    Ok(())
}

fn order_of_a_product(target: Target) -> Outcome {
    let (evaluator, mut random) = (Evaluator::<()>::new(), fastrand::Rng::with_seed(1));
    let formula = evaluator.formula("prod(x)")?;
    for shape in [&[3000][..], &[7, 300]] {
        let factor = |_| 0.9 + random.f32() / 5.0;
        let x: Vec<f32> = (0..shape.iter().product()).map(factor).collect();
        let terms: Vec<_> = x.iter().map(|&x| Some(Scalar::new(x))).collect();
        let expected = reference::pairwise(Op::Mul, &terms, shape).map(|it| it.get::<f32>());
        let outputs = formula.run(&[("x", &Array::new(shape, &x)?)], &target.options()?)?;
        same(outputs.get("result").cloned(), expected.map(Array::scalar))?;
    }
    Ok(())
}

fn whole_and_as_a_body(target: Target) -> Outcome {
    let options = target.options()?;
    let (x, m) = (Array::new(&[2, 1], &[0.1f32, 2.0])?, Array::new(&[2], &[0u8, 200])?);
    let (k, byte) = (Array::scalar(0.1f64), Array::scalar(15u8));
    let operands = [("x", &x), ("m", &m), ("k", &k), ("byte", &byte)];
    for (text, expected) in [
        ("x * 3 + 0.5", Ok(Array::new(&[2, 1], &[0.1f32 * 3.0 + 0.5, 6.5])?)),
        ("x * m + k", Ok(Array::new(&[2, 2], &[0.1f32, 20.1, 0.1, 400.1])?)),
        ("(x == k) & (m > 0)", Ok(Array::new(&[2, 2], &[false, true, false, false])?)),
        ("if m > 0 { 400 // m } else { ~byte }", Ok(Array::new(&[2], &[240i64, 2])?)),
        ("x[:, 0] + m", Ok(Array::new(&[2], &[0.1f32, 202.0])?)),
        ("6 // (m - 200)", Err("formula:1: division by zero (item 1)")),
    ] {
        // The first formula of its types is compiled whole, and the second is a body.
        let evaluator = Evaluator::<()>::new();
        for text in [text, &format!("{text} ")] {
            let outcome = match evaluator.formula(text)?.run(&operands, &options) {
                Ok(outputs) => Ok(outputs.get("result").cloned().expect("it has a result")),
                Err(error @ Error::Trap(_)) => Err(error.to_string()),
                Err(error) => return Err(error.into()),
            };
            ensure!(outcome == expected.clone().map_err(String::from), "{text}: {outcome:?}");
        }
    }
    Ok(())
}
