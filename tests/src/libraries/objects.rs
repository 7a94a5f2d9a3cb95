//! Large functions are compiled once, as counted on the emulated GPU. A new GPU on a folder that
//! an earlier one has used is what a second process would be.

use std::fs;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use gpuvm::internal::{CacheSettings, install_cached_driver};
use gpuvm::{Array, Inputs, Options, Script, Tier};

use super::{Folder, cases, expect_on, large, scramble};
use crate::emulator::{Counts, Emulator};
use crate::ensure;
use crate::harness::{Outcome, Suite};

pub fn register(suite: &mut Suite) {
    cases!(suite:
        editing_a_script_compiles_no_function_again,
        editing_a_function_compiles_it_and_its_callers,
        interpreted_functions_take_each_script_s_numbers,
        a_damaged_object_is_a_miss,
        stages_and_bodies_share_one_object,
        small_functions_make_no_object,
    );
}

struct Gpu {
    options: Options,
    counts: Arc<Counts>,
}

impl Gpu {
    fn on(folder: &Folder) -> Self {
        let (emulator, mut options) = (Emulator::new(75), Options::default());
        let settings = CacheSettings { folder: Some(folder.path("cache")), ..<_>::default() };
        let counts = emulator.counts();
        (options.device, options.tier) =
            (install_cached_driver(Box::new(emulator), &settings), Tier::Jit);
        Self { options, counts }
    }

    /// Checks the result of a run, and the number of objects that were compiled for it.
    fn run(&self, script: &Script, y: [u32; 2], objects: u64) -> Outcome {
        expect_on(&self.options, script, y)?;
        let compiled = self.counts.objects.swap(0, SeqCst);
        ensure!(compiled == objects, "{compiled} objects were compiled, not {objects}");
        Ok(())
    }
}

/// `near` reaches a table, a private array, an assertion and `deep`, and `apart` none of them.
fn library(key: u32) -> String {
    let table = "const T: u32[2] = [0, 5]
        fn pick(x: u32) -> u32 { assert(x > 0, \"zero\"); var t: u32[2]; t[x % 2] = T[x % 2]; return x + t[0] }\n";
    [table, &large("deep", "x", key), &large("near", "deep(pick(x))", 7), &large("apart", "x", 9)]
        .concat()
}

fn near(key: u32) -> [u32; 2] {
    [1, 2].map(|x| scramble(scramble(x, key), 7))
}

fn editing_a_script_compiles_no_function_again(folder: &Folder) -> Outcome {
    folder.precompile("a", &library(3))?;
    let gpu = Gpu::on(folder);
    gpu.run(&folder.script("a.gvm", "near(u32(i + 1))")?, near(3), 2)?;

    // Other lines, arrays, private arrays, sites and arguments, and far more live values.
    let crowd = (0..120).map(|k| format!("let v{k} = apart(u32(i + {k}))\n")).collect::<String>();
    let nothing = (0..120).map(|k| format!(" + v{k} * zero")).collect::<String>();
    let edited = folder.compile(&format!(
        "param zero: u32 = 0\nconst U: u32[2] = [1, 2]\n\nuse \"a.gvm\"\nout y: u32[2]
        parallel i in 0..2 {{
            var own: u32[3]; own[i + i32(zero)] = U[i]; {crowd}
            y[i] = near(own[i]) {nothing}
        }}"
    ))?;
    gpu.run(&edited, near(3), 1)?;
    gpu.run(&Script::from_bytes("copy.gvm", &edited.to_bytes())?, near(3), 0)?;
    let script = folder.script("a.gvm", "near(u32(i + 1)) + 1")?;
    Gpu::on(folder).run(&script, near(3).map(|y| y.wrapping_add(1)), 0)
}

fn editing_a_function_compiles_it_and_its_callers(folder: &Folder) -> Outcome {
    let gpu = Gpu::on(folder);
    for (preamble, key, objects) in [("", 3, 3), ("\n# Moves every line.\n", 3, 0), ("", 5, 2)] {
        folder.write("a.gs", preamble.to_owned() + &library(key))?;
        let script = folder.script("a.gs", "near(u32(i + 1)) + apart(u32(i >> 1))")?;
        gpu.run(&script, near(key), objects)?;
    }
    Ok(())
}

fn interpreted_functions_take_each_script_s_numbers(folder: &Folder) -> Outcome {
    folder.precompile("a", &library(3))?;
    let mut options = Gpu::on(folder).options;
    options.tier = Tier::Interp;
    let plain = "y[i] = near(u32(i + first))";
    let shifted = "var own: u32[3]; own[i + first] = U[i] * u32(first)
        if i < first + 9 { y[i] = near(own[i + first]) }";
    for (body, shared_slots) in
        [(plain, None), (shifted, None), (plain, Some(2)), (shifted, Some(2))]
    {
        options.tuning.shared_slots = shared_slots;
        let script = folder.compile(&format!(
            "param first = 1; const U: u32[2] = [1, 2]; use \"a.gvm\"; out y: u32[2]
            parallel i in 0..2 {{ {body} }}"
        ))?;
        expect_on(&options, &script, near(3))?;
        let failure = script.run(&Inputs::new().with("first", &Array::scalar(0)), &options).err();
        let failure = failure.map(|error| error.to_string()).unwrap_or_default();
        ensure!(failure.contains("a.gs:2") && failure.contains("zero"), "it gave `{failure}`");
    }
    Ok(())
}

fn a_damaged_object_is_a_miss(folder: &Folder) -> Outcome {
    folder.precompile("a", &library(3))?;
    let script = || folder.script("a.gvm", "near(u32(i + 1))");
    Gpu::on(folder).run(&script()?, near(3), 2)?;
    for entry in fs::read_dir(folder.path("cache"))? {
        fs::File::options().write(true).open(entry?.path())?.set_len(100)?;
    }
    Gpu::on(folder).run(&script()?, near(3), 2)
}

fn stages_and_bodies_share_one_object(folder: &Folder) -> Outcome {
    folder.precompile("a", &large("deep", "x", 3))?;
    let script = folder.compile(
        "use \"a.gvm\"; extern fn f[m](x: u32) -> u32; out y: u32[m]
        parallel k in 0..m { y[k] = deep(u32(k)) }
        parallel k in 0..m { y[k] = f[k](deep(y[k])) }",
    )?;
    let texts: Vec<_> = (0..70).map(|k| format!("deep(x + {k})")).collect();
    let (bodies, gpu) = (script.bodies("f", &texts)?, Gpu::on(folder));
    let outputs = script.run(&Inputs::new().with_bodies("f", &bodies), &gpu.options)?;
    let deep = |x| scramble(x, 3);
    let expected: Vec<u32> = (0..70).map(|k| deep(deep(deep(k)).wrapping_add(k))).collect();
    ensure!(outputs.get("y").and_then(Array::as_slice) == Some(&expected[..]), "a wrong result");
    let objects = gpu.counts.objects.load(SeqCst);
    ensure!(objects == 1, "{objects} objects were compiled");
    Ok(())
}

fn small_functions_make_no_object(folder: &Folder) -> Outcome {
    folder.precompile("a", "const T: u32[2] = [4, 5]\nfn f(i: i32) -> u32 { return 2 * T[i] }")?;
    Gpu::on(folder).run(&folder.script("a.gvm", "f(i)")?, [8, 10], 0)
}
