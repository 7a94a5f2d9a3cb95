//! Arrays that stay on a GPU, as inputs and as the places for results.

use gpuvm::internal::DeviceArray;
use gpuvm::{Array, DType, Inputs, Script, Tier};

use crate::ensure;
use crate::harness::{Outcome, Suite};
use crate::target::Target;

pub fn register(suite: &mut Suite) {
    let on_gpus = &Target::ALL[1..];
    suite.add_on(on_gpus, "device arrays/results follow their names", results_follow_their_names);
    suite.add_on(on_gpus, "device arrays/mistakes", mistakes);
}

/// With 0 to 3 swaps, each result ends in its own memory, in scratch, or in the other's.
fn results_follow_their_names(target: Target) -> Outcome {
    let script = Script::compile(
        "swaps.gs",
        "in x: i32[n]
         param swaps: i32
         inout a: i32[n]
         out b: i32[n]
         out untouched: i32[n]
         out sum: i32
         var c: i32[n]
         parallel i in 0..n { a[i] += x[i]; b[i] += 10 * x[i]; c[i] = -x[i]; sum += x[i] }
         if swaps & 1 != 0 { swap(a, b) }
         if swaps & 2 != 0 { swap(b, c) }",
    )?;
    let mut options = target.options()?;
    let upload =
        |values: [i32; 2]| DeviceArray::upload(options.device, &Array::new(&[2], &values)?);
    let x = upload([1, 2])?;
    let expected = [
        ([101, 102], [10, 20]),
        ([10, 20], [101, 102]),
        ([101, 102], [-1, -2]),
        ([10, 20], [-1, -2]),
    ];
    let mut runs = Vec::new();
    for (swaps, (a, b)) in (0..).zip(expected) {
        for tier in [target.tier, Tier::Cpu] {
            let arrays = [upload([100; 2])?, upload([7; 2])?, upload([7; 2])?];
            runs.push((tier, Array::scalar::<i32>(swaps), arrays, [a, b, [0; 2]]));
        }
    }
    for (tier, swaps, arrays, expected) in runs {
        options.tier = tier;
        let named = ["a", "b", "untouched"].into_iter().zip(&arrays);
        let inputs = Inputs::new().with("swaps", &swaps).with_device("x", &x);
        let inputs = named.clone().fold(inputs, |all, (name, array)| all.with_device(name, array));
        let outputs = script.run(&inputs, &options)?.into_arrays();
        ensure!(outputs == [("sum".into(), Array::scalar(3))], "the outputs are {outputs:?}");
        for ((name, array), expected) in named.zip(expected) {
            let (found, swaps) = (array.download()?, swaps.as_slice::<i32>());
            let found = found.as_slice::<i32>();
            ensure!(found == Some(&expected), "`{name}` is {found:?} on {tier}, for {swaps:?}");
        }
    }
    Ok(())
}

fn mistakes(target: Target) -> Outcome {
    let source = "in x: f32[n]\nout y: f32[n]\nparallel i in 0..n { y[i] = x[i] }";
    let (script, mut options) = (Script::compile("copy.gs", source)?, target.options()?);
    let zeros = |dtype, size| DeviceArray::zeros(options.device, dtype, &[size]);
    let (x, short, whole) = (zeros(DType::F32, 4)?, zeros(DType::F32, 3)?, zeros(DType::I32, 4)?);
    let refuses = |y, options: &_, cause| {
        let error = script.run(&Inputs::new().with_device("x", &x).with_device("y", y), options);
        let error = error.err().map(|error| error.to_string()).unwrap_or_default();
        ensure!(error.contains(cause), "`{error}` does not say `{cause}`");
        Ok(())
    };
    refuses(&x, &options, "`y` is written, so it cannot be the same array as `x`")?;
    refuses(&short, &options, "`y` must be f32[n] where n is 4, but has the shape [3]")?;
    refuses(&whole, &options, "`y` must be f32[n], but is i32[4]")?;
    (options.tier, options.device) = (Tier::Cpu, 77);
    refuses(&short, &options, "but the run is on GPU 77")
}
