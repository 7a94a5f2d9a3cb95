//! A script sees nothing of another's, and its words never become code.

use gpuvm::{Inputs, Script, run_batch};
use gpuvm_asm::program::Size;
use gpuvm_asm::{file, verify};

use crate::harness::{Outcome, Suite};
use crate::target::Target;
use crate::{ensure, scripts};

pub fn register(suite: &mut Suite) {
    suite.add_on(Target::ALL, "safety/nothing is left for the next script", nothing_is_left);
    suite.add("safety/names and texts never reach PTX", names_never_reach_ptx);
}

/// Puts ones in its arrays, its private arrays, its slots and its partials.
const SECRETIVE: &str = "
    out y: u32[n]; out sums: u32[8]; var a: u32[n]; var b: u32[n]
    parallel i in 0..n { y[i] = ~u32(0); a[i] = ~u32(0); b[i] = ~u32(0) }
    parallel k in 0..8, i in 0..40 {
        var own: u32[16]
        for j in 0..16 { own[j] = a[i] }
        sums[k] |= own[(i + k) % 16]
    }";

/// Each gives nothing but zeros, unless it reaches memory that it has not written.
const PROBES: [&str; 8] = [
    "out y: u32[n]; parallel i in 0..n - 1 { y[i] = 0 }",
    "out y: u32[n]; param p = 3; parallel i in 0..n { if i == p { continue }; y[i] = 0 }",
    "out y: u32[n]; var a: u32[n]; parallel i in 0..40 { y[i] = a[n - 1 - i] }",
    "out y: u32[n]; var a: u32[n]; parallel i in 0..n { y[i] = 0 }; swap(y, a)",
    "out y: u32[n]; parallel i in 0..n { y[i] = y[i] }",
    "out y: u32[n]; param p = 0; parallel i in 0..n, j in 0..p { y[i] = 1 }; parallel i in 0..1 { y[i] = 0 }",
    "out y: u32[8]; param p = 9; parallel k in 0..8, i in 0..33 { if k == p { y[k] |= 1 } }",
    "out y: u32[40]
     parallel i in 0..40 {
         for iteration in 0..i % 3 + 1 {
             var own: u32[16]
             y[i] |= own[(i + iteration) % 16]
             own[(i + iteration + 1) % 16] = 1
         }
     }",
];

/// An array of the first size rides in a packet, and one of the second has pooled memory.
fn nothing_is_left(target: Target) -> Outcome {
    let (mut options, inputs) = (target.options()?, Inputs::new());
    options.tuning.shared_slots = Some(3);
    for size in [64, 66_000] {
        let compile = |source| Script::compile("probe.gs", &format!("const n = {size}\n{source}"));
        let secretive = compile(SECRETIVE)?;
        let probes = PROBES.map(compile).into_iter().collect::<Result<Vec<_>, _>>()?;
        let batch: Vec<_> = probes.iter().map(|probe| (probe, &inputs)).collect();
        let mut results = Vec::new();
        for probe in &probes {
            // The emulated GPU poisons all new memory by itself.
            if size == 64 || !target.emulated {
                secretive.run(&inputs, &options)?;
            }
            results.push(probe.run(&inputs, &options));
        }
        if size == 64 || !target.emulated {
            run_batch(&vec![(&secretive, &inputs); probes.len()], &options);
            results.extend(run_batch(&batch, &options));
        }
        for (result, probe) in results.into_iter().zip(PROBES.iter().cycle()) {
            let is_blank = result?.iter().all(|(_, y)| y.as_bytes().iter().all(|&byte| byte == 0));
            ensure!(is_blank, "at n = {size}, this saw what it had not written:\n{probe}");
        }
    }
    Ok(())
}

/// With every string changed for one that would be code, the PTX is the same to the byte.
fn names_never_reach_ptx() -> Outcome {
    const PAYLOAD: &str = "\"; */\n trap; //";
    let (options, mut stages) = (Target::CPU.options()?, 0);
    for source in [scripts::in_folder("tests/scripts")?, scripts::in_folder("programs")?].concat() {
        let Ok(script) = source.load() else { continue };
        let bytes = script.to_bytes();
        let mut program = file::decode(&bytes)?;
        let callees = program.functions.iter_mut().rev().skip(1).map(|it| &mut it.name);
        let of_arrays = program.arrays.iter_mut().flat_map(|array| {
            let sizes = array.sizes.iter_mut().filter_map(|size| match size {
                Size::Named(name) => Some(name),
                Size::Fixed(_) => None,
            });
            sizes.chain([&mut array.name])
        });
        (callees.chain(of_arrays).chain(&mut program.texts))
            .chain(program.externs.iter_mut().map(|it| &mut it.name))
            .chain([&mut program.source_name, &mut program.scope])
            .for_each(|text| text.push_str(PAYLOAD));

        let renamed = Script::from_bytes(PAYLOAD, &file::encode(&verify(program)?))?.ptx(&options);
        let original = Script::from_bytes("plain.gvm", &bytes)?.ptx(&options);
        ensure!(renamed == original, "the PTX of {} depends on its words", source.name);
        stages += original.len();
    }
    ensure!(stages > 100, "only {stages} stages were compared");
    Ok(())
}
