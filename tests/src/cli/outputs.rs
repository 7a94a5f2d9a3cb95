//! `-o`, and what a failure or a closed pipe does to it.

use std::fs;

use serde_json::json;

use super::{Folder, Printed, cases, same};
use crate::harness::{Outcome, Suite};

pub fn register(suite: &mut Suite) {
    cases!(suite:
        results_go_where_they_are_sent, every_format_reads_back, doomed_outputs_stop_the_run,
        failures_damage_nothing, a_closed_pipe_ends_quietly,
    );
    #[cfg(unix)]
    cases!(suite: a_redirected_stdout_is_not_replaced);
}

fn results_go_where_they_are_sent(folder: &Folder) -> Outcome {
    folder.prints("run double.gs -i x.csv -o y.csv", "total = 3.5\n")?;
    same(&*folder.read("y.csv")?, "y\n2.0\n5.0\n")?;
    same(folder.json("run double.gs -i x.csv -o total=t.csv")?, json!({"y": [2.0, 5.0]}))?;
    same(&*folder.read("t.csv")?, "total\n3.5\n")?;

    folder.write(
        "two.gs",
        "inout x: f32[n]\nout v: vec2[n]\nparallel i in 0..n { v[i] = vec2(x[i], -1.0) }",
    )?;
    folder.prints("run two.gs -i x.csv -o both.TSV", "")?;
    same(&*folder.read("both.TSV")?, "x\tv_0\tv_1\n1.0\t1.0\t-1.0\n2.5\t2.5\t-1.0\n")
}

fn every_format_reads_back(folder: &Folder) -> Outcome {
    folder.write(
        "make.gs",
        "out a: u8[2, 2]\nparallel y in 0..2, x in 0..2 { a[y, x] = 200 * y + x }",
    )?;
    folder.write("show.gs", "inout a: i32[h, w]")?;
    for extension in ["npy", "npz", "csv", "tsv", "parquet", "png"] {
        folder.prints(&format!("run make.gs -o a.{extension}"), "")?;
        same(
            folder.json(&format!("run show.gs -i a.{extension}"))?,
            json!({"a": [[0, 1], [200, 201]]}),
        )?;
    }
    Ok(())
}

fn doomed_outputs_stop_the_run(folder: &Folder) -> Outcome {
    // Had it run, it would have printed.
    folder.write("a.gs", "out a: f32[2]\nout b: f32[3]\nout c: vec4[2, 2]\nprint(\"running\")")?;
    [
        ("-o d=d.npy", "there is no result `d`; there are `a`, `b` and `c`"),
        ("-o a=absent/a.npy", "there is no folder absent"),
        ("-o a=x.csv/a.npy", "cannot write x.csv/a.npy"),
        ("-o a=.", "it is a folder"),
        ("-o a=a.xlsx", "end its name in .npy"),
        ("-o a=a.png", "`a` is no image"),
        ("-o c=c.jpg", "JPEG has no alpha"),
        ("-o c=c.csv", "a table has two axes, but `c` has 3"),
        ("-o all.npy", "it holds one array"),
        ("-o c=c.npy -o rest.csv", "`a` has 2 rows and `b` has 3"),
        ("-o a=r.npy -o b=./r.npy", "two outputs go there"),
        ("-o a=- --json", "--json prints there too"),
    ]
    .iter()
    .try_for_each(|(arguments, cause)| folder.fails(&format!("run a.gs {arguments}"), 2, cause))?;
    same(fs::read_dir(folder.path(""))?.count(), 3)
}

fn failures_damage_nothing(folder: &Folder) -> Outcome {
    let script = "param v: i32\nout a: i32[1]\nout b: i32[1, 1]\nb[0, 0] = 1 // v";
    folder.write("a.gs", script)?;
    folder.write("a.csv", "old")?;
    folder.write("b.png", "old")?;
    folder.fails("run a.gs -p v=0 -o a=a.csv -o b=b.png", 1, "a.gs:4")?;
    folder.fails(
        "run a.gs -p v=-1 -o a=a.csv -o b=b.png",
        2,
        "cannot write b.png: the -1 at [0, 0]",
    )?;
    same([folder.read("a.csv")?, folder.read("b.png")?], ["old".into(), "old".into()])?;
    same(fs::read_dir(folder.path(""))?.count(), 5)
}

fn a_closed_pipe_ends_quietly(folder: &Folder) -> Outcome {
    folder.write("say.gs", "out r: i32\nprint(\"hello\")\nr = 7")?;
    for line in [
        "run say.gs",
        "run double.gs -i x.csv --json",
        "eval x -i x.csv -o -",
        "disasm say.gs",
        "run say.gs -o r.csv",
    ] {
        let (reader, writer) = std::io::pipe()?;
        drop(reader);
        same(&*Printed::of(folder.command(line).stdout(writer).output()?, line, 0)?.stderr, "")?;
    }
    same(&*folder.read("r.csv")?, "r\n7\n")
}

#[cfg(unix)]
fn a_redirected_stdout_is_not_replaced(folder: &Folder) -> Outcome {
    folder.write("log", "earlier\n")?;
    let line = "run double.gs -i x.csv -o /dev/stdout -o total=/dev/null";
    let log = fs::File::options().append(true).open(folder.path("log"))?;
    same(&*Printed::of(folder.command(line).stdout(log).output()?, line, 0)?.stderr, "")?;
    same(&*folder.read("log")?, "earlier\ny\n2.0\n5.0\n")
}
