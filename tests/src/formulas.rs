//! Formulas of `eval`, both compiled whole and as the body of a wrapper script.

use gpuvm::internal::Evaluator;
use gpuvm::{Array, Error};

use crate::ensure;
use crate::harness::{Outcome, Suite};
use crate::target::Target;

pub fn register(suite: &mut Suite) {
    suite.add_on(Target::ALL, "formulas/whole and as a body", whole_and_as_a_body);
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
