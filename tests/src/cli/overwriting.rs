//! An output that is also a file that the command reads.

use std::fs;

use super::{Folder, cases, same};
use crate::harness::{Outcome, Suite};

pub fn register(suite: &mut Suite) {
    cases!(suite: inputs_are_not_overwritten, inout_arrays_are_updated_in_place, rounded_inputs_are_kept);
    #[cfg(unix)]
    cases!(suite: links_lead_to_the_same_file);
}

const LOST: &str = "whose contents would be lost";

fn keeps(folder: &Folder, file: &str, line: &str) -> Outcome {
    let before = fs::read(folder.path(file))?;
    folder.fails(line, 2, LOST)?;
    same(fs::read(folder.path(file))?, before)
}

fn inputs_are_not_overwritten(folder: &Folder) -> Outcome {
    keeps(folder, "x.csv", "eval x+1 -i x.csv -o x.csv")?;
    keeps(folder, "x.csv", "run double.gs -i x=x.csv:x -o y=./x.csv")?;
    folder.write("double.csv", "x\n1\n")?;
    keeps(folder, "double.csv", "run double.gs -i double.csv -o {}.csv")?;

    // In a batch it is the other script that reads the file.
    folder.write("make.gs", "out z: f32[1]")?;
    keeps(folder, "x.csv", "run make.gs double.gs -i x.csv -o z=x.csv -o y=y.npy -o total=t.npy")?;

    folder.write("call.gs", "extern fn f(a: f32) -> f32\nout r: f32\nr = f(1.0)")?;
    folder.write("f.csv", "a + 1\n")?;
    keeps(folder, "f.csv", "run call.gs -f f=@f.csv -o f.csv")?;

    folder.write("lib.gs", "fn one() -> i32 { return 1 }")?;
    folder.prints("asm lib.gs", "")?;
    folder.write("user.gs", "use \"lib.gvm\"\nout r: i32")?;
    keeps(folder, "lib.gvm", "asm user.gs -o lib.gvm")?;
    keeps(folder, "lib.gvm", "asm lib.gvm")
}

fn inout_arrays_are_updated_in_place(folder: &Folder) -> Outcome {
    folder.write("step.gs", "inout x: f32[n]\nparallel i in 0..n { x[i] += 1 }")?;
    folder.prints("run step.gs -i x.csv -o x.csv", "")?;
    same(&*folder.read("x.csv")?, "x\n2.0\n3.5\n")?;
    for file in ["x.npy", "x.npz", "x.parquet"] {
        folder.prints(&format!("run step.gs -i x.csv -o {file}"), "")?;
        folder.prints(&format!("run step.gs -i {file} -o {file}"), "")?;
        same(&folder.json(&format!("run double.gs -i {file}"))?["total"], &9.5.into())?;
    }

    for more in
        ["x,y\n1,2\n", "x,note\n1,a\n", "Title\n\nx\n1\n", ",x\n0,1\n", "price\n1\n", "x\n1\n# b\n"]
    {
        folder.write("t.csv", more)?;
        keeps(folder, "t.csv", "run step.gs -i x=t.csv -o t.csv")?;
    }
    folder.write("two.gs", "out x: f32[1]; out y: f32[1]; out p: vec3[1, 1]")?;
    folder.prints("run two.gs -o p=p.png -o t.npz", "")?;
    keeps(folder, "t.npz", "run step.gs -i t.npz -o t.npz")?;
    folder.write("grey.gs", "inout p: f32[h, w]")?;
    keeps(folder, "p.png", "run grey.gs -i p.png -o p.png")?;
    folder.write("colour.gs", "inout p: vec3[h, w]")?;
    folder.prints("run colour.gs -i p.png -o p.png", "")
}

fn rounded_inputs_are_kept(folder: &Folder) -> Outcome {
    let update = |file: &str, ty: &str, is_exact: bool| {
        folder.write("same.gs", format!("inout x: {ty}[n]"))?;
        let (line, before) =
            (format!("run same.gs -i x={file} -o {file}"), fs::read(folder.path(file))?);
        if is_exact {
            return folder.prints(&line, "");
        }
        folder.fails(&line, 2, &format!("`x` is {ty}, which rounds"))?;
        same(fs::read(folder.path(file))?, before)
    };
    for (stored, value, declared, is_exact) in [
        ("f64", "0.123456789012", "f32", false),
        ("f64", "1e300", "f32", false),
        ("i64", "16777217", "f32", false),
        ("i64", "9007199254740993", "f64", false),
        ("f64", "0.123456789012", "f64", true),
        ("f64", "2.5", "f32", true),
        ("f32", "0.1", "f32", true),
        ("i64", "16777217", "i32", true),
    ] {
        folder.write("make.gs", format!("out x: {stored}[2]; x[1] = {value}"))?;
        for file in ["d.npy", "d.npz", "d.parquet", "d.csv"] {
            folder.prints(&format!("run make.gs -o {file}"), "")?;
            update(file, declared, is_exact)?;
        }
    }
    for (cell, ty, is_exact) in [
        ("19.990000", "f32", true),
        ("1.000000014901161194e-01", "f32", true),
        ("1.000000000000000056e-01", "f64", true),
        ("nan", "f32", true),
        ("1e-60", "f32", false),
        ("0.12345678901234567890123", "f64", false),
    ] {
        folder.write("d.csv", format!("x\n{cell}\n"))?;
        update("d.csv", ty, is_exact)?;
    }
    Ok(())
}

#[cfg(unix)]
fn links_lead_to_the_same_file(folder: &Folder) -> Outcome {
    std::os::unix::fs::symlink("x.csv", folder.path("soft.csv"))?;
    fs::hard_link(folder.path("x.csv"), folder.path("hard.csv"))?;
    for files in ["-i x.csv -o soft.csv", "-i soft.csv -o x.csv", "-i x.csv -o hard.csv"] {
        keeps(folder, "x.csv", &format!("eval x {files}"))?;
    }
    std::os::unix::fs::symlink("double.gs", folder.path("script.csv"))?;
    keeps(folder, "double.gs", "run double.gs -i x.csv -o script.csv")?;

    let line = "eval x -i - -o x.csv";
    let output = folder.command(line).stdin(fs::File::open(folder.path("x.csv"))?).output()?;
    super::Printed::of(output, line, 2).map(drop)
}
