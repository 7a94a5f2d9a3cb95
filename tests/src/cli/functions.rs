//! `-f`.

use serde_json::json;

use super::{Folder, cases, same};
use crate::ensure;
use crate::harness::{Outcome, Suite};

pub fn register(suite: &mut Suite) {
    cases!(suite: formulas_come_from_arguments_and_files, a_single_block_may_fill_its_file,
        every_bad_formula_is_listed, mistaken_functions_are_refused, a_body_s_warnings_are_shown,
        formulas_may_have_a_dialect, a_bad_formula_may_be_left_to_trap);
}

const TABLE: &str = "\
extern fn f[m](x: f32) -> f32
out y: f32[m]
parallel k in 0..m { y[k] = f[k](3) }
";
const SINGLE: &str = "extern fn f(x: f32) -> f32\nout y: f32\ny = f(3)\n";

fn formulas_come_from_arguments_and_files(folder: &Folder) -> Outcome {
    folder.write("t.gs", TABLE)?;
    folder.write("f.txt", "\u{feff}# best first\r\nx^2\r\n\r\n  # a note\r\n-x  # last\r\n")?;
    folder.write("none.txt", "# nothing yet\n")?;
    folder.run("asm t.gs", 0)?;
    for line in ["run t.gs -f f=@f.txt", "run t.gvm -f f=@f.txt", "run t.gs -f f=x^2 -f f=-x"] {
        same(folder.json(line)?, json!({"y": [9.0, -3.0]}))?;
    }
    same(folder.json("run t.gs -f f=@none.txt")?, json!({"y": []}))?;
    let report = folder.run("compare t.gs -f f=@f.txt", 0)?.stdout;
    ensure!(report.starts_with("cpu:     1 result, 2 elements"), "{report}");
    Ok(())
}

fn formulas_may_have_a_dialect(folder: &Folder) -> Outcome {
    folder.write("t.gs", TABLE)?;
    same(folder.json("run t.gs -f 'f=div(X0, 0)' --dialect gplearn")?, json!({"y": [1.0]}))?;
    same(folder.json("run t.gs -f 'f=2 * X1' --dialect operon")?, json!({"y": [6.0]}))?;
    folder.fails("run t.gs -f f=x --dialect deap", 2, "there is no dialect `deap`")
}

fn a_bad_formula_may_be_left_to_trap(folder: &Folder) -> Outcome {
    folder.write("t.gs", TABLE)?;
    folder.write("first.gs", TABLE.replace("0..m", "0..1"))?;
    let given = "-f f=x -f f=z --on-error trap";
    let report = folder.run(&format!("run first.gs {given}"), 0)?.stderr;
    ensure!(report.contains("f[1] did not compile: unknown name `z`"), "{report}");
    folder.fails(&format!("run t.gs {given}"), 1, "this body did not compile: unknown name `z`")
}

fn a_single_block_may_fill_its_file(folder: &Folder) -> Outcome {
    folder.write("s.gs", SINGLE)?;
    folder.write("block.txt", "# doubles\n{\n    let twice = 2 * x\n    return twice\n}\n")?;
    folder.write("two.txt", "x\n-x\n")?;
    same(folder.json("run s.gs -f f=@block.txt")?, json!({"y": 6.0}))?;
    folder.fails("run s.gs -f f=@two.txt", 2, "`f` takes one body, but is given 2")
}

fn every_bad_formula_is_listed(folder: &Folder) -> Outcome {
    folder.write("t.gs", TABLE)?;
    folder.write("f.txt", format!("# header\n{}", "x\nx + z\n".repeat(100)))?;
    let report = folder.run("run t.gs -f f=@f.txt", 2)?.stderr;
    for index in 0..200 {
        same((index, report.contains(&format!("in f[{index}]:"))), (index, index % 2 == 1))?;
    }
    for place in ["┌─ f.txt:3:5", "error: in f[199]: unknown name `z` (f.txt:201:5)"] {
        ensure!(report.contains(place), "no `{place}` in:\n{report}");
    }
    Ok(())
}

fn a_body_s_warnings_are_shown(folder: &Folder) -> Outcome {
    folder.write(
        "s.gs",
        "out y: f32[2]\nextern fn f(i: i32, y: f32[2])\nparallel i in 0..4 { f(i, y) }",
    )?;
    folder.write("f.txt", "{ y[i % 2] += 1; y[i % 2] max= 1 }\n")?;
    let report = folder.run("run s.gs -f f=@f.txt", 0)?.stderr;
    ensure!(
        report.starts_with("warning: in f: one stage combines") && report.contains("f.txt:1:18"),
        "{report}"
    );
    Ok(())
}

fn mistaken_functions_are_refused(folder: &Folder) -> Outcome {
    folder.write("t.gs", TABLE)?;
    folder.fails("run t.gs", 2, "`f` is not given: add -f f=FORMULA or -f f=@FILE")?;
    folder.fails("run t.gs -f x+1", 2, "-f takes NAME=FORMULA or NAME=@FILE")?;
    folder.fails("run t.gs -f g=x", 2, "no extern fn `g`; it has `f`")?;
    folder.fails("run t.gs -f f=", 2, "in f[0]: expected a value")?;
    folder.fails("run t.gs -f f=@missing.txt", 2, "cannot read missing.txt")?;
    folder.write("g.txt", "x\n")?;
    folder.fails("run t.gs -f f=g.txt", 2, "write -f f=@g.txt")?;
    folder.fails("run t.gs -f f=@x.csv -f f=x", 2, "give one file, or formulas")
}
