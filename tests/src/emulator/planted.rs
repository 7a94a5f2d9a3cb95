//! Plants bugs in PTX on its way to the evaluator, to show that the comparison of tiers notices.

use gpuvm::internal::install_driver;
use gpuvm::{Array, Inputs, Script};

use super::Emulator;
use crate::harness::{Outcome, Suite};
use crate::target::Target;
use crate::{ensure, values};

const SCRIPT: &str = "
    in x: f32[n]
    out y: f32[n]
    parallel i in 0..n { y[i] = x[i] - x[n - 1 - i] }";

pub fn register(suite: &mut Suite) {
    let emulated: Vec<Target> = Target::ALL.iter().copied().filter(|t| t.emulated).collect();
    suite.add_on(&emulated, "a planted bug is caught", |target| {
        if let Some(difference) = difference(target, str::to_owned)? {
            return Err(format!("with no bug, {difference}").into());
        }
        let found = difference(target, |ptx| ptx.replace("sub.rn.f32", "add.rn.f32"))?;
        let expected = "y[0] is 5.0, not -3.0 (3 of 3 differ)";
        ensure!(found.as_deref() == Some(expected), "the comparison found {found:?}");
        Ok(())
    });
}

/// How the script's results differ from the CPU's, when `tamper` has changed the PTX.
fn difference(target: Target, tamper: fn(&str) -> String) -> Outcome<Option<String>> {
    let mut emulator = Emulator::new(75);
    emulator.tamper = tamper;
    let mut options = target.options()?;
    options.device = install_driver(Box::new(emulator));

    let (script, x) =
        (Script::compile("planted.gs", SCRIPT)?, Array::new(&[3], &[1f32, 2.0, 4.0])?);
    let inputs = Inputs::new().with("x", &x);
    let expected = script.run(&inputs, &Target::CPU.options()?)?;
    Ok(values::expect_same(&script.run(&inputs, &options)?, &expected).err())
}
