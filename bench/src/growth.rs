//! How the time from text to results grows with ten times as many declarations, bodies or libraries,
//! and the memory that a formula takes. `gpuvm-bench growth [KIND]` runs it, and needs no data or GPU.

use std::process::Command;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::{env, fs};

use gpuvm::{Inputs, Options, Script, Tier};

use crate::Result;
use crate::scaling::{grow, resident_megabytes};

/// Each kind's name, what it has more of, its smaller size, and the work for a size.
type Kind = (&'static str, &'static str, usize, fn(usize) -> Result);

const KINDS: [Kind; 8] = [
    ("functions", "functions, and bodies that call them", 2000, |count| {
        with_bodies(count, "fn g#(v: f32) -> f32 { return v * # }", "g#(a)")
    }),
    ("constants", "constants, and bodies that name them", 2000, |count| {
        with_bodies(count, "const C# = #.5", "where(a > 0, C#, a)")
    }),
    ("structs", "structs, and bodies that build them", 2000, |count| {
        with_bodies(count, "struct S# { v: f32 }", "{ let s = S#(v = a); return s.v }")
    }),
    ("params", "params, and bodies that read them through functions", 2000, |count| {
        with_bodies(count, "param p# = #.5; fn g#() -> f32 { return p# }", "a + g#()")
    }),
    ("tables", "constant tables, and bodies that index them", 2000, |count| {
        with_bodies(count, "const T# = [1.0, #.0]", "T#[i32(a) % 2]")
    }),
    ("externs", "`extern fn`s in one stage", 200, |count| {
        with_externs(count, &format!("parallel i in 0..4 {{\n{}}}", lines(count, "y[i] += f#(i)")))
    }),
    ("stages", "`extern fn`s, each in a stage of its own", 200, |count| {
        with_externs(count, &lines(count, "parallel i in 0..4 { y[i] += f#(i) }"))
    }),
    ("libraries", "chained libraries", 25, chained_libraries),
];

/// Runs one kind, or else each in a process of its own.
pub fn run(kind: Option<String>) -> Result {
    match kind.as_deref() {
        None => KINDS.iter().map(|kind| kind.0).chain(["memory"]).try_for_each(|kind| {
            let status = Command::new(env::current_exe()?).args(["growth", kind]).status()?;
            if status.success() { Ok(()) } else { Err(format!("`{kind}` has failed").into()) }
        }),
        Some("memory") => formula_memory(),
        Some(name) => {
            let kind = KINDS.iter().find(|kind| kind.0 == name);
            let &(_, what, size, work) = kind.ok_or(format!("there is no kind `{name}`"))?;
            grow(what, size, work)
        }
    }
}

/// `template` on each of `count` lines, with that line's number for each `#`.
fn lines(count: usize, template: &str) -> String {
    (0..count).map(|number| template.replace('#', &number.to_string()) + "\n").collect()
}

fn run_on(tier: Tier, script: &Script, inputs: &Inputs) -> Result {
    let mut options = Options::default();
    options.tier = tier;
    Ok(script.run(inputs, &options).map(drop)?)
}

const TABLE: &str = "extern fn f[m](a: f32, b: f32) -> f32; out y: f32[m]
    parallel k in 0..m, i in 0..4 { y[k] += f[k](i, 2) }";

fn with_bodies(count: usize, declaration: &str, body: &str) -> Result {
    let script = Script::compile("growth.gs", &(lines(count, declaration) + TABLE))?;
    let bodies = script.bodies("f", &Vec::from_iter(lines(count, body).lines()))?;
    run_on(Tier::Cpu, &script, &Inputs::new().with_bodies("f", &bodies))
}

fn with_externs(count: usize, code: &str) -> Result {
    let source = lines(count, "extern fn f#(a: f32) -> f32") + "out y: f32[4]\n" + code;
    let script = Script::compile("growth.gs", &source)?;
    let names: Vec<String> = (0..count).map(|number| format!("f{number}")).collect();
    let bodies = names.iter().map(|name| script.bodies(name, &["where(a > 1, a, 0)"]));
    let bodies = bodies.collect::<gpuvm::Result<Vec<_>>>()?;
    let given = names.iter().zip(&bodies);
    let inputs = given.fold(Inputs::new(), |inputs, (name, it)| inputs.with_bodies(name, it));
    run_on(Tier::Cpu, &script, &inputs)
}

/// Each library has ten functions, which call those of the one before.
fn chained_libraries(count: usize) -> Result {
    // A new folder each time, so that the process has not loaded these before.
    static RUNS: AtomicU32 = AtomicU32::new(0);
    let name = format!("gpuvm-growth-{}-{}", std::process::id(), RUNS.fetch_add(1, Relaxed));
    let folder = env::temp_dir().join(name);
    fs::create_dir(&folder)?;
    fs::write(folder.join("0.gs"), lines(10, "fn f0_#(x: f32) -> f32 { return x + # }"))?;
    for (this, last) in (1..count).zip(0..) {
        let function = format!("fn f{this}_#(x: f32) -> f32 {{ return f{last}_#(x) * 0.5 + # }}");
        let text = format!("use \"{last}.gs\"\n{}", lines(10, &function));
        fs::write(folder.join(format!("{this}.gs")), text)?;
    }
    let last = count.saturating_sub(1);
    let main = format!("use \"{last}.gs\"\nout y: f32\ny = f{last}_0(1)");
    let script = gpuvm::Loader::new().compile("growth.gs", &main, &folder);
    fs::remove_dir_all(folder)?;
    run_on(Tier::Cpu, &script?, &Inputs::new())
}

/// The peak counts the formulas' text, their code for the CPU tier and, if there is a GPU, their
/// code for its interpreter.
fn formula_memory() -> Result {
    const COUNT: usize = 1_000_000;
    let script = Script::compile("growth.gs", TABLE)?;
    let has_gpu = Script::compile("warm.gs", "out y: f32; parallel i in 0..4 { y += 1 }")
        .is_ok_and(|warm| run_on(Tier::Interp, &warm, &Inputs::new()).is_ok());
    let idle = resident_megabytes("VmRSS")?;
    let texts = lines(COUNT, "a * b + sin(a) / (b - #.5)");
    let bodies = script.bodies("f", &Vec::from_iter(texts.lines()))?;
    let tiers = if has_gpu { &[Tier::Cpu, Tier::Interp][..] } else { &[Tier::Cpu] };
    for &tier in tiers {
        run_on(tier, &script, &Inputs::new().with_bodies("f", &bodies))?;
    }
    let bytes = (resident_megabytes("VmHWM")? - idle) * 1e6 / COUNT as f64;
    println!(
        "| A million formulas of 5 operations, on {tiers:?} | {bytes:.0} bytes each at the peak |"
    );
    Ok(())
}
