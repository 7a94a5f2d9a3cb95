//! `gpuvm run` with several scripts.

use std::io::Write as _;
use std::process::Stdio;

use serde_json::{Value, json};

use super::{Folder, Printed, cases, same};
use crate::ensure;
use crate::harness::{EMULATED_GPU, Outcome, Suite};

pub fn register(suite: &mut Suite) {
    cases!(suite:
        each_script_takes_what_it_declares, spare_arguments_are_refused, a_script_fails_alone,
        each_script_has_its_own_files, whole_files_go_to_their_namesakes, scripts_share_a_pipe,
        a_batch_counts_its_launches,
    );
}

/// Adds `sum.gs`, which has the input of `double.gs` in another type, and `three.gs`.
fn add_scripts(folder: &Folder) -> Outcome {
    folder.write("sum.gs", "in x: f64[n]\nout s: f64\nparallel i in 0..n { s += x[i] }")?;
    folder.write("three.gs", "param j = 3\nout v: i32\nv = j\nprint(\"v is {}\", v)")
}

fn lines(printed: &Printed) -> Outcome<Vec<Value>> {
    Ok(printed.stdout.lines().map(serde_json::from_str).collect::<Result<_, _>>()?)
}

fn each_script_takes_what_it_declares(folder: &Folder) -> Outcome {
    add_scripts(folder)?;
    folder.run("asm sum.gs", 0)?;
    for input in ["x.csv", "x=x.csv"] {
        let line = format!("run double.gs sum.gvm three.gs -i {input} -p k=4 -p j=5 --json");
        let printed = folder.run(&line, 0)?;
        let double = json!({"y": [4.0, 10.0], "total": 3.5});
        same(lines(&printed)?, vec![double, json!({"s": 3.5}), json!({"v": 5})])?;
        same(&*printed.stderr, "v is 5\n")?;
    }
    let text = "v is 3\n==> sum.gs <==\ns = 3.5\n==> three.gs <==\nv = 3\n";
    folder.prints("run sum.gs three.gs -i x.csv", text)
}

fn spare_arguments_are_refused(folder: &Folder) -> Outcome {
    add_scripts(folder)?;
    for spare in ["-p z=1", "-p x=1", "-i z=x.csv", "-f g=1", "-o z=z.csv"] {
        let cause = format!("{spare}: none of the scripts declares that");
        folder.fails(&format!("run sum.gs three.gs -i x.csv {spare}"), 2, &cause)?;
    }
    folder.write("z.csv", "z\n1\n")?;
    folder.fails("run sum.gs three.gs -i x.csv -i z.csv", 2, "z.csv: none of the scripts uses")?;
    folder.fails("run sum.gs three.gs -i absent.csv", 2, "cannot read absent.csv")
}

fn a_script_fails_alone(folder: &Folder) -> Outcome {
    add_scripts(folder)?;
    folder.write("bad.gs", "param q = 1\nout v: i32\nv = nothing")?;
    folder.write("trap.gs", "out a: i32[2]\nparallel i in 0..3 { a[i] = 1 }")?;
    folder.write("endless.gs", "out a: i32\nwhile true { a += 1 }")?;
    for (script, more, status, cause) in [
        ("trap.gs", "--repeat 3", 1, "trap.gs:2: index 2 is outside"),
        ("endless.gs", "--fuel 9", 1, "endless.gs:2: out of fuel"),
        ("endless.gs", "--timeout 0.5", 1, "endless.gs: timed out"),
        ("bad.gs", "-p q=2", 2, "`nothing`"),
        ("absent.gs", "", 2, "cannot read absent.gs"),
        ("sum.gs", "", 2, "sum.gs: the input `x`"),
    ] {
        let printed =
            folder.run(&format!("run three.gs {script} three.gs --json {more}"), status)?;
        let [first, failed, last] = &lines(&printed)?[..] else {
            return Err(printed.stdout.into());
        };
        same([first, last], [&json!({"v": 3}); 2])?;
        let error = failed["error"].as_str().unwrap_or_default();
        ensure!(error.contains(cause) && printed.stderr.contains(cause), "{failed}, not {cause}");
    }
    folder.run("run bad.gs trap.gs three.gs", 2).map(drop)
}

fn each_script_has_its_own_files(folder: &Folder) -> Outcome {
    add_scripts(folder)?;
    folder.write("trap.gs", "out a: i32[2]\nparallel i in 0..3 { a[i] = 1 }")?;
    folder.write("trap.csv", "old")?;
    let printed = folder.run("run double.gs trap.gs sum.gs -i x.csv -o {}.csv", 1)?;
    same(&*printed.stdout, "==> double.gs <==\ntotal = 3.5\n")?;
    same(&*folder.read("double.csv")?, "y\n2.0\n5.0\n")?;
    same(&*folder.read("sum.csv")?, "s\n3.5\n")?;
    same(&*folder.read("trap.csv")?, "old")?;

    folder.prints("run double.gs sum.gs -i x.csv -o s=- -o y=y.csv", "s\n3.5\n")?;
    folder.fails("run double.gs sum.gs -i x.csv -o all.csv", 2, "two scripts' results go there")?;
    ensure!(!folder.path("all.csv").exists(), "a refused batch left a file");
    folder.prints("run sum.gs -i x.csv -o one_{}.csv", "")?;
    same(&*folder.read("one_sum.csv")?, "s\n3.5\n")
}

fn whole_files_go_to_their_namesakes(folder: &Folder) -> Outcome {
    for (name, value) in [("a", 1), ("b", 2), ("c", 3)] {
        folder.write("make.gs", format!("out v: i32[1]\nv[0] = {value}"))?;
        folder.run(&format!("run make.gs -o {name}.npy"), 0)?;
        folder.write(
            &format!("{name}.gs"),
            format!("in {name}: i32[1]\nout v: i32\nv = {name}[0]"),
        )?;
    }
    let values = |line| lines(&folder.run(line, 0)?);
    same(
        values("run a.gs b.gs -i a.npy -i b.npy --json")?,
        vec![json!({"v": 1}), json!({"v": 2})],
    )?;
    same(values("run a.gs b.gs -i c.npy --json")?, vec![json!({"v": 3}); 2])?;
    let printed = folder.run("run a.gs c.gs -i a.npy -i b.npy", 2)?;
    ensure!(printed.stderr.contains("c.gs: the input `c`"), "{}", printed.stderr);
    Ok(())
}

fn scripts_share_a_pipe(folder: &Folder) -> Outcome {
    add_scripts(folder)?;
    let line = "run double.gs sum.gs -i - --json";
    let mut child = folder.command(line).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
    child.stdin.take().expect("it is piped").write_all(b"x\n4\n")?;
    let printed = Printed::of(child.wait_with_output()?, line, 0)?;
    same(lines(&printed)?, vec![json!({"y": [8.0], "total": 4.0}), json!({"s": 4.0})])
}

fn a_batch_counts_its_launches(folder: &Folder) -> Outcome {
    let (scripts, device) = ("double.gs ".repeat(5), usize::MAX);
    let line = format!("run {scripts} -i x.csv --tier interp --device {device} --repeat 3 --stats");
    let printed = Printed::of(folder.command(&line).env(EMULATED_GPU, "1").output()?, &line, 0)?;
    same(printed.stdout.matches("total = 3.5").count(), 5)?;
    // A stage and its fold, three times.
    ensure!(printed.stderr.contains("launches: 6\n"), "{}", printed.stderr);
    Ok(())
}
