//! Each command, its options and its exit status.

use gpuvm::{Options, Script};
use serde_json::json;

use super::{DOUBLE, Folder, Printed, cases, same};
use crate::ensure;
use crate::harness::{Outcome, Suite};
use crate::target::{Target, require_gpu};

pub fn register(suite: &mut Suite) {
    cases!(suite:
        results_are_printed, bytecode_round_trips, scripts_load_in_any_encoding,
        check_locates_faults, traps_and_limits_give_status_1, bad_calls_give_status_2,
        repeats_are_counted, a_missing_gpu_is_an_error, compare_names_every_tier,
        compare_finds_the_gpu_tiers_alike, compare_names_racing_items,
        descriptions_need_no_gpu, ptx_is_the_jit_s,
        colour_is_optional,
    );
    suite.add_on(Target::NATIVE, "cli/the_tier_is_obeyed", the_tier_is_obeyed);
}

fn results_are_printed(folder: &Folder) -> Outcome {
    folder.prints("run double.gs -i x.csv", "y: f32[2] = [2.0, 5.0]\ntotal = 3.5\n")?;
    folder.write("say.gs", "out r: i32\nr = 7\nprint(\"r is {}\", r)")?;
    folder.prints("run say.gs", "r is 7\nr = 7\n")?;
    let Printed { stdout, stderr } = folder.run("run say.gs --json", 0)?;
    same((&*stdout, &*stderr), ("{\"r\":7}\n", "r is 7\n"))
}

fn bytecode_round_trips(folder: &Folder) -> Outcome {
    folder.prints("asm double.gs", "")?;
    folder.write("again.gasm", folder.run("disasm double.gvm", 0)?.stdout)?;
    folder.prints("asm again.gasm -o again.gvm", "")?;
    let bytes = std::fs::read(folder.path("double.gvm"))?;
    same(&std::fs::read(folder.path("again.gvm"))?, &bytes)?;
    for script in ["again.gasm", "again.gvm"] {
        same(
            folder.json(&format!("run {script} -i x.csv"))?,
            json!({"y": [2.0, 5.0], "total": 3.5}),
        )?;
    }
    folder.write("cut.gvm", &bytes[..bytes.len() / 2])?;
    folder.fails("run cut.gvm", 2, "cut.gvm")?;
    folder.fails("asm double.gs -o double.gs", 2, "ends in .gvm")?;
    same(&*folder.read("double.gs")?, DOUBLE)
}

fn scripts_load_in_any_encoding(folder: &Folder) -> Outcome {
    let text = "\u{feff}out `é`: i32\r\n`é` = 1 +\r\n  2\r\n";
    folder.write("8.gs", text)?;
    folder.write("16.gs", text.encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>())?;
    folder.write("1252.gs", b"out `\xe9`: i32\r`\xe9` = 3")?;
    ["run 8.gs", "run 16.gs", "run 1252.gs"]
        .iter()
        .try_for_each(|line| folder.prints(line, "é = 3\n"))
}

fn check_locates_faults(folder: &Folder) -> Outcome {
    folder.prints("check double.gs", "double.gs: ok\n")?;
    folder.write("bad.gs", "out r: i32\nr = nope\n")?;
    folder.fails("check bad.gs", 2, "bad.gs:2:5")?;
    folder.fails("run bad.gs", 2, "bad.gs:2:5")?;
    folder.write(
        "racy.gs",
        "out h: f32[2]\nparallel i in 0..9 { h[i % 2] += 0.1; h[i % 2] max= 1 }",
    )?;
    let Printed { stdout, stderr } = folder.run("check racy.gs", 0)?;
    ensure!(stderr.starts_with("warning:"), "{stderr}");
    same(&*stdout, "racy.gs: ok, with 1 warning\n")?;
    folder.write("lib.gs", "fn f() { }")?;
    folder.fails("run lib.gs", 0, "warning: lib.gs is a library, so it has nothing to run")
}

fn traps_and_limits_give_status_1(folder: &Folder) -> Outcome {
    folder.write("trap.gs", "out y: i32[3]\nparallel i in 0..5 { y[i] = 1 }")?;
    let trap = "error: trap.gs:2: index 3 is outside axis 0 of `y`, whose size is 3 (item 3)\n";
    folder.fails("run trap.gs", 1, trap)?;
    let compared = folder.run("compare trap.gs", 1)?.stderr;
    ensure!(compared.ends_with(trap), "{compared}");
    folder.write("endless.gs", "out n: i64\nwhile n >= 0 { n += 1 }")?;
    folder.fails("run endless.gs --fuel 1e3", 1, "endless.gs:2: out of fuel")?;
    folder.fails("run endless.gs --timeout 0.05", 1, "timed out")
}

fn bad_calls_give_status_2(folder: &Folder) -> Outcome {
    [
        ("run", "<SCRIPT>"),
        ("run absent.gs", "cannot read absent.gs"),
        ("run x.csv", "data goes after -i"),
        ("asm -", "add -o FILE.gvm"),
        ("run .", "it is a folder"),
        ("run double.gs --tier fast", "auto, cpu, interp, jit"),
        ("run double.gs --timeout nan", "seconds above 0"),
        ("run double.gs --repeat 0", "at least 1"),
        ("run double.gs --fuel 0.5", "a whole number"),
    ]
    .iter()
    .try_for_each(|(line, cause)| folder.fails(line, 2, cause))
}

/// The number of runs that `--stats` gives for `tier`.
pub fn runs_on(stats: &str, tier: &str) -> Option<u64> {
    stats.lines().find_map(|line| match line.split_whitespace().collect::<Vec<_>>()[..] {
        ["line", _, found, runs, ..] if found == tier => runs.parse().ok(),
        _ => None,
    })
}

fn repeats_are_counted(folder: &Folder) -> Outcome {
    folder.write("bump.gs", "inout x: f32[n]\nparallel i in 0..n { x[i] += 1 }")?;
    let printed = folder.run("run bump.gs -i x.csv --tier cpu --repeat 3 --stats", 0)?;
    same(&*printed.stdout, "x: f32[2] = [2.0, 3.5]\n")?;
    same(runs_on(&printed.stderr, "cpu"), Some(3))
}

fn the_tier_is_obeyed(target: Target) -> Outcome {
    let (line, tier) = ("run double.gs -i x.csv -p k=3 --stats", target.tier.to_string());
    let printed = Printed::of(
        super::sample_folder()?.command(line).env("GPUVM_TIER", &tier).output()?,
        line,
        0,
    )?;
    same(&*printed.stdout, "y: f32[2] = [3.0, 7.5]\ntotal = 3.5\n")?;
    same(runs_on(&printed.stderr, &tier), Some(1))
}

fn a_missing_gpu_is_an_error(folder: &Folder) -> Outcome {
    folder.fails("run double.gs -i x.csv --tier jit --device 99", 2, "error: ")
}

fn compare_names_every_tier(folder: &Folder) -> Outcome {
    let Printed { stdout, stderr } = folder.run("compare double.gs -i x.csv --device 99", 0)?;
    let verdicts: Vec<&str> = stdout.lines().filter_map(|line| line.split(" (").next()).collect();
    same(
        &verdicts[..],
        &["cpu:     2 results, 3 elements", "interp:  not available", "jit:     not available"],
    )?;
    ensure!(stderr.contains("no other was compared"), "{stderr}");
    Ok(())
}

fn compare_finds_the_gpu_tiers_alike(folder: &Folder) -> Outcome {
    require_gpu()?;
    let expected =
        "cpu:     2 results, 3 elements\ninterp:  the same as cpu\njit:     the same as cpu\n";
    folder.prints("compare double.gs -i x.csv -p k=nan", expected)
}

fn compare_names_racing_items(folder: &Folder) -> Outcome {
    folder.write("keys.csv", "x\n0\n2\n1\n2\n")?;
    let compare = |stage: &str, status| {
        let arrays = "in x: i32[n]; out y: i32[4]; out z: u8[4, 3]";
        folder.write("race.gs", format!("{arrays}\nparallel disjoint {stage}"))?;
        folder.run("compare race.gs -i keys.csv --device 99", status).map(|it| it.stdout)
    };
    for (stage, race) in [
        ("i in 0..n { y[x[i]] = i }", "items 1 and 3 race on `y[2]`"),
        ("i in 0..n { y[x[i]] = y[x[i]] + 1 }", "items 1 and 3 race on `y[2]`"),
        ("i in 0..2 { y[i] = y[x[i + 1] - 1] + 1 }", "items 0 and 1 race on `y[0]`"),
        ("i in 0..n, j in 1..3 { z[x[i], j] = i }", "items [1, 1] and [3, 1] race on `z[2, 1]`"),
    ] {
        let report = compare(stage, 1)?;
        ensure!(report.contains(&format!("RACE at race.gs:2: {race}\n")), "`{stage}`:\n{report}");
    }
    for stage in
        ["i in 0..3 { y[x[i]] = i }", "i in 0..n { z[x[i], 0] = 7 }", "i in 0..n { y[x[i]] += i }"]
    {
        ensure!(!compare(stage, 0)?.contains("RACE"), "`{stage}` has no race");
    }
    Ok(())
}

fn descriptions_need_no_gpu(folder: &Folder) -> Outcome {
    for (line, expected) in [
        ("info", "tiers:  cpu"),
        ("completions bash", "--fast-math"),
        ("--help", "Examples:"),
        ("eval --help", "Examples:"),
    ] {
        let stdout = folder.run(line, 0)?.stdout;
        ensure!(stdout.contains(expected), "`{line}` does not say `{expected}`:\n{stdout}");
    }
    Ok(())
}

fn ptx_is_the_jit_s(folder: &Folder) -> Outcome {
    let mut options = Options::default();
    // The command's kernels can be stopped by Ctrl-C.
    (options.fuel, options.cancel) = (Some(10), Some(gpuvm::CancelToken::new()));
    let modules = Script::compile("double.gs", DOUBLE)?.ptx(&options);
    let expected: String = modules.into_iter().map(|module| module + "\n").collect();
    folder.prints("ptx double.gs --fuel 10", &expected)
}

fn colour_is_optional(folder: &Folder) -> Outcome {
    let is_coloured = |settings: &[&str]| -> Outcome<bool> {
        let mut command = folder.command("run absent.gs");
        command.env_remove("NO_COLOR").envs(settings.iter().map(|name| (name, "1")));
        Ok(command.output()?.stderr.contains(&0x1b))
    };
    same(is_coloured(&[])?, false)?;
    same(is_coloured(&["CLICOLOR_FORCE"])?, true)?;
    same(is_coloured(&["CLICOLOR_FORCE", "NO_COLOR"])?, false)
}
