//! The caller's memory, on the host and on a GPU, as inputs and as the places for results.

use std::sync::atomic::Ordering::SeqCst;

use gpuvm::internal::install_driver;
use gpuvm::{Array, DType, DeviceArray, Error, Inputs, Options, Script, Tier, View, run_batch};

use crate::emulator::Emulator;
use crate::ensure;
use crate::harness::{Outcome, Suite};
use crate::target::Target;

pub fn register(suite: &mut Suite) {
    macro_rules! cases {
        ($targets:expr => $($case:ident),*) => {$(
            suite.add_on($targets, concat!("views/", stringify!($case)), $case);
        )*};
    }
    cases!(Target::ALL => results_follow_their_names, slices_of_one_array, host_mistakes);
    cases!(&Target::ALL[1..] => foreign_memory, device_mistakes, auto_goes_to_the_arrays);
    suite.add("views/shapes without a run", shapes_without_a_run);
    suite.add("views/exported memory waits for the GPU", exported_memory_waits_for_the_gpu);
}

const COPY: &str = "in x: i32[n]; out y: i32[n]; parallel i in 0..n { y[i] = x[i] }";

/// Where a result is to go.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Place {
    Outputs,
    Host,
    Device,
    NewOnDevice,
}

fn vector(values: &[i32]) -> gpuvm::Result<Array> {
    Array::new(&[values.len()], values)
}

fn refuses(script: &Script, inputs: Inputs, options: &Options, cause: &str) -> Outcome {
    match script.run(&inputs, options) {
        Err(Error::Input(why)) if why.contains(cause) => Ok(()),
        other => Err(format!("expected `{cause}`, but got {other:?}").into()),
    }
}

/// With 0 to 3 swaps, each result ends in its own memory, in scratch, or in the other's.
fn results_follow_their_names(target: Target) -> Outcome {
    let script = Script::compile(
        "swaps.gs",
        "param swaps: i32
         inout a: i32[n]
         out b: i32[n]
         out untouched: i32[n]
         var c: i32[n]
         parallel i in 0..2 { a[i] += i + 1; b[i] += 10 * (i + 1); c[i] = -i - 1 }
         if swaps & 1 != 0 { swap(a, b) }
         if swaps & 2 != 0 { swap(b, c) }",
    )?;
    let results = [[101, 102], [10, 20], [-1, -2], [0, 0]];
    let places = [Place::Outputs, Place::Host, Place::Device, Place::NewOnDevice];
    let places = &places[..if target.tier == Tier::Cpu { 2 } else { 4 }];
    let pairs = places.iter().flat_map(|&a| places.iter().map(move |&b| [a, b, b]));
    // Arrays of the second size are too large to ride.
    for (size, tier) in [(2, target.tier), (2, Tier::Cpu), (70_000, target.tier)] {
        let mut options = target.options()?;
        options.tier = tier;
        let array = |start: [i32; 2], rest| vector(&[&start[..], &vec![rest; size - 2]].concat());
        for (swaps, order) in (0..).zip([[0, 1, 3], [1, 0, 3], [0, 2, 3], [1, 2, 3]]) {
            for places in pairs.clone() {
                let before = [array([100; 2], 0)?, array([7; 2], 7)?, array([7; 2], 7)?];
                let found = run_into(&script, swaps, before, places, &options)?;
                for (found, expected) in found.iter().zip(order) {
                    let start = found.as_slice::<i32>().map(|all| &all[..2]);
                    let is_right = *found == array(results[expected], 0)?;
                    ensure!(is_right, "{start:?} with {swaps} swaps to {places:?} on {tier}");
                }
            }
        }
    }
    Ok(())
}

fn run_into(
    script: &Script,
    swaps: i32,
    mut on_host: [Array; 3],
    places: [Place; 3],
    options: &Options,
) -> Outcome<Vec<Array>> {
    const NAMES: [&str; 3] = ["a", "b", "untouched"];
    let (swaps, original) = (Array::scalar(swaps), on_host[0].clone());
    let mut inputs = Inputs::new().with("swaps", &swaps);
    let mut on_device = [None, None, None];
    for (at, array) in on_host.iter_mut().enumerate() {
        let (name, upload) = (NAMES[at], |array| DeviceArray::upload(options.device, array));
        inputs = match places[at] {
            Place::Outputs if at == 0 => inputs.with(name, &*array),
            Place::Outputs => inputs,
            Place::Host => inputs.with(name, array),
            Place::Device => inputs.with(name, on_device[at].insert(upload(array)?)),
            Place::NewOnDevice if at == 0 => {
                inputs.with(name, &*on_device[at].insert(upload(array)?)).leave_on_device(name)
            }
            Place::NewOnDevice => inputs.leave_on_device(name),
        };
    }
    let outputs = script.run(&inputs, options)?;
    let lent =
        |at: usize| on_device[at].as_ref().map_or(Ok(on_host[at].clone()), |it| it.download());
    if matches!(places[0], Place::Outputs | Place::NewOnDevice) {
        ensure!(lent(0)? == original, "a read-only `inout` was written");
    }
    let result = |at: usize| match (places[at], outputs.get(NAMES[at])) {
        (Place::Outputs, Some(array)) => Ok(array.clone()),
        (Place::Host | Place::Device, None) => Ok(lent(at)?),
        (_, None) => Ok(outputs.get_on_device(NAMES[at]).ok_or("no result")?.download()?),
        _ => Err("a result is in two places".into()),
    };
    (0..3).map(result).collect()
}

/// Slices that start together are still different inputs, whether they ride or not.
fn slices_of_one_array(target: Target) -> Outcome {
    let source = "in x: i32[n]; out y: i32[1]; parallel i in 0..1 { y[i] = x[n - 1] }";
    let (script, all) = (Script::compile("last.gs", source)?, (0..90_000).collect::<Vec<i32>>());
    let lengths = [1, 300, 80_000, 89_999];
    let inputs = lengths.map(|length| Inputs::new().with("x", &all[1..][..length]));
    let batch: Vec<_> = inputs.iter().map(|inputs| (&script, inputs)).collect();
    for (length, outputs) in lengths.into_iter().zip(run_batch(&batch, &target.options()?)) {
        ensure!(outputs?.get("y") == Some(&vector(&[length as i32])?), "wrong for {length}");
    }
    let (script, options, mut y) = (Script::compile("copy.gs", COPY)?, target.options()?, [7; 5]);
    script.run(&Inputs::new().with("x", &all[1..4]).with("y", &mut y[1..4]), &options)?;
    ensure!(View::new_mut(&[2], &mut y).is_err(), "five values fill a shape of two");
    script.run(
        &Inputs::new().with("x", &all[9..10]).with("y", View::new_mut(&[1], &mut y[4..])?),
        &options,
    )?;
    script.run(&Inputs::new().with("x", &all[..0]).with("y", &mut y[..0]), &options)?;
    ensure!(y == [7, 1, 2, 3, 9], "the parts were copied as {y:?}");
    Ok(())
}

fn host_mistakes(target: Target) -> Outcome {
    let (script, options) = (Script::compile("copy.gs", COPY)?, target.options()?);
    let mut memory = [7i32; 8];
    let start = memory.as_mut_ptr().cast::<u8>();
    // SAFETY: each view below that is not refused lies in `memory`.
    let view = |byte, size| unsafe { View::on_host(start.add(byte), DType::I32, &[size]) };
    // SAFETY: nothing else uses `memory` meanwhile.
    let writable = |byte, size| unsafe { view(byte, size).writable() };
    let x = || Inputs::new().with("x", view(0, 4));
    for (inputs, cause) in [
        (x().with("y", writable(12, 4)), "`y` is written, so it cannot overlap `x`"),
        (x().with("y", view(16, 4)), "`y` is a result, but the array given for it is read-only"),
        (x().with("y", writable(17, 3)), "`y` is not aligned to its elements, which take 4 bytes"),
        (x().with("y", writable(16, 3)), "`y` must be i32[n] where n is 4, but has the shape [3]"),
        (x().with("y", writable(16, 4)).with("z", view(0, 1)), "no input or param `z`"),
        (x().with("y", writable(16, 4)).leave_on_device("y"), "`y` is given twice"),
        (x().leave_on_device("x"), "the script has no result `x`"),
    ] {
        refuses(&script, inputs, &options, cause)?;
    }
    ensure!(memory == [7; 8], "a refused run left {memory:?}");

    let (x, mut y) = (vec![1, 2], vec![0, 0]);
    let inputs = Inputs::new().with("x", &x).with("y", &mut y);
    let results = run_batch(&[(&script, &inputs); 2], &options);
    let refusal = Error::Input("`y` is writable, and another run is using it".into());
    let errors: Vec<_> = results.into_iter().filter_map(Result::err).collect();
    ensure!(errors == [refusal], "two runs on one `&mut` gave {errors:?}");
    script.run(&inputs, &options)?;
    ensure!(y == x, "the copy is {y:?}");
    Ok(())
}

/// A writable view of some of an array's elements, as another library would give them.
fn part(array: &DeviceArray, first: u64, size: usize) -> View<'_> {
    // SAFETY: the array outlives the view, and a run refuses one that leaves it.
    unsafe { View::on_device(array.address() + 4 * first, DType::I32, &[size]).writable() }
}

fn foreign_memory(target: Target) -> Outcome {
    let (script, mut options) = (Script::compile("copy.gs", COPY)?, target.options()?);
    for tier in [target.tier, Tier::Cpu] {
        options.tier = tier;
        let all = DeviceArray::upload(options.device, &vector(&[1, 2, 3, 4, 5, 6, 7, 8])?)?;
        script.run(
            &Inputs::new().with("x", part(&all, 1, 3)).with("y", part(&all, 4, 3)),
            &options,
        )?;
        let all = all.download()?;
        ensure!(all == vector(&[1, 2, 3, 4, 2, 3, 4, 8])?, "{:?}", all.as_slice::<i32>());
    }
    Ok(())
}

fn device_mistakes(target: Target) -> Outcome {
    let (script, mut options) = (Script::compile("copy.gs", COPY)?, target.options()?);
    let sevens = vector(&[7; 4])?;
    let x = DeviceArray::upload(options.device, &sevens)?;
    let mut floats = DeviceArray::zeros(options.device, DType::F32, &[4])?;
    // SAFETY: it is refused.
    let on_host = unsafe { View::on_device(sevens.as_bytes().as_ptr() as u64, DType::I32, &[4]) };
    let given = || Inputs::new().with("x", &x);
    for (inputs, cause) in [
        (given().with("y", &mut x.clone()), "`y` is written, so it cannot overlap `x`"),
        (given().with("y", part(&x, 3, 1)), "`y` is written, so it cannot overlap `x`"),
        (given().with("y", &mut floats), "`y` must be i32[n], but is f32[4]"),
        (Inputs::new().with("x", on_host), "`x` does not lie in the memory of a GPU"),
        (Inputs::new().with("x", part(&x, 0, i32::MAX as usize)), "does not lie in the memory"),
    ] {
        refuses(&script, inputs, &options, cause)?;
    }
    (options.tier, options.device) = (Tier::Cpu, 77);
    refuses(&script, given(), &options, "but the run is on GPU 77")?;
    ensure!(x.download()? == sevens, "a refused run wrote its argument");
    Ok(())
}

fn auto_goes_to_the_arrays(target: Target) -> Outcome {
    let (script, mut options) = (Script::compile("copy.gs", COPY)?, target.options()?);
    let x = DeviceArray::upload(options.device, &vector(&[5])?)?;
    // Until a GPU has code for it, the CPU tier takes the call.
    script.run(&Inputs::new().with("x", &x), &options)?;
    options.tier = Tier::Auto;
    let outputs = script.run(&Inputs::new().with("x", &x), &options)?;
    ensure!(outputs.get("y") == Some(&vector(&[5])?), "the copy is wrong");
    let tier = outputs.stats().tier();
    ensure!(matches!(tier, Some(Tier::Interp | Tier::Jit)), "it ran on {tier:?}");
    Ok(())
}

fn shapes_without_a_run() -> Outcome {
    let source = "in x: i32[n]; param k = 2; out y: vec3[k * n, 1 << 30]; out t: f32
                  assert(false, \"it ran\")";
    let (script, x) = (Script::compile("shapes.gs", source)?, vec![1, 2, 3]);
    let shapes = script.result_shapes(&Inputs::new().with("x", &x), &Options::default())?;
    let expected = [("y".into(), vec![6, 1 << 30, 3]), ("t".into(), vec![])];
    ensure!(shapes == expected, "the shapes are {shapes:?}");
    let error = script.result_shapes(&Inputs::new(), &Options::default());
    ensure!(matches!(error, Err(Error::Input(_))), "with no input it gave {error:?}");
    Ok(())
}

fn exported_memory_waits_for_the_gpu() -> Outcome {
    let mut emulator = Emulator::new(75);
    emulator.info.memory_bytes = 1 << 20;
    let (counts, device) = (emulator.counts(), install_driver(Box::new(emulator)));
    let count = |call| counts.calls.lock().expect("no panic").get(call).copied().unwrap_or(0);
    let export = |bytes| DeviceArray::zeros(device, DType::U8, &[bytes]).map(|it| it.address());
    let mut dropped = std::collections::HashMap::new();
    for _ in 0..200 {
        let (address, waits) = (export(64)?, count("wait for all"));
        let earlier = dropped.insert(address, waits);
        ensure!(earlier != Some(waits), "memory was used again with no wait for the GPU");
    }
    let (waits, live) = (count("wait for all"), counts.live.load(SeqCst));
    ensure!(waits < 10 && live <= 64 && count("free") == 0, "{waits} waits, {live} allocations");
    // There is room for only one of these.
    (0..3).try_for_each(|_| Ok(export(600_000).map(drop)?))
}
