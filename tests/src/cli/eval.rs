//! `gpuvm eval`.

use std::fmt::Write;

use serde_json::json;

use super::{Folder, cases, same};
use crate::ensure;
use crate::harness::{Outcome, Suite};

pub fn register(suite: &mut Suite) {
    cases!(suite:
        formulas_read_columns_and_params, formulas_broadcast, formulas_take_images,
        formula_mistakes_are_explained, chunks_add_up_to_the_whole, a_late_trap_names_its_row,
        concrete_reads_alike_however_saved, ambiguous_formulas_are_refused,
        other_tools_formulas_are_read, formulas_reduce, streamed_reductions_have_the_same_bits,
    );
}

fn gives(folder: &Folder, arguments: &str, expected: serde_json::Value) -> Outcome {
    same(folder.json(&format!("eval {arguments}"))?, json!({"result": expected}))
}

fn formulas_read_columns_and_params(folder: &Folder) -> Outcome {
    folder.write("t.csv", "X,y,Unit price (€),PI,note\n3,4,0.1,0,a\n5,12,,0,b\n")?;
    folder.write("empty.csv", "x\n")?;
    folder.prints("eval 'sqrt(x**2 + y^2)' -i t.csv", "result: f64[2] = [5.0, 13.0]\n")?;
    folder.prints("eval 'x > 0' -i empty.csv -o -", "result\n")?;
    gives(folder, "'-`Unit price (€)` * k' -i t.csv -p k=3", json!([-0.1 * 3.0, "nan"]))?;
    gives(folder, "'x + y' -i t.csv -p y=0.5", json!([3.5, 5.5]))?;
    gives(folder, "'x + y' -i t.csv:y -i x.csv", json!([5.0, 14.5]))?;
    gives(folder, "'y - y[0]' -i t.csv", json!([0.0, 8.0]))?;
    gives(folder, "'if true { let unread = y; 2 } else { 3 }' -i t.csv", json!(2))?;
    gives(folder, "'floor(y * pi)' -i t.csv", json!([12.0, 37.0]))?;
    gives(folder, "'n // 2' -p n=9007199254740995", json!(4_503_599_627_370_497i64))
}

fn other_tools_formulas_are_read(folder: &Folder) -> Outcome {
    folder.write("m.csv", "a,e\n1,2\n3,0\n")?;
    folder.prints("eval m -i m=m.csv -o m.npy", "")?;
    for input in ["-i X=m.csv", "-i m.npy"] {
        gives(folder, &format!("'div(X0, X1)' --dialect gplearn {input}"), json!([0.5, 1.0]))?;
        gives(folder, &format!("X1 --dialect operon {input}"), json!([1.0, 3.0]))?;
    }
    // A column comes before SymPy's constant, even in another letter case.
    gives(folder, "'Max(a, E)' -i m.csv", json!([2.0, 3.0]))?;
    gives(folder, "'log(E) * a' -i m.csv:a", json!([1.0, 3.0]))
}

fn formulas_broadcast(folder: &Folder) -> Outcome {
    folder.write("m.csv", "1,2\n3,4\n5,6\n")?;
    folder.prints("eval x -i x.csv -o v.npy", "")?;
    let expected = json!([[1.0, 5.0], [3.0, 10.0], [5.0, 15.0]]);
    for arguments in ["-i m=m.csv -i v.npy", "-i m=m.csv -i v=x.csv", "-i m=m.csv -p v=1,2.5"] {
        gives(folder, &format!("'m * v' {arguments}"), expected.clone())?;
    }
    gives(folder, "'x0 + x1' -i v.npy", json!(3.5))?;
    gives(folder, "'x * v' -i x.csv -i v.npy", json!([1.0, 6.25]))?;
    folder.fails("eval 'column1 + v' -i m.csv -i v.npy", 2, "do not broadcast")
}

fn formulas_reduce(folder: &Folder) -> Outcome {
    folder.write("t.csv", "x,mean\n1,2\n5,4\n")?;
    folder.write("empty.csv", "x\n")?;
    folder.write("n.csv", "n\n9223372036854775807\n1\n")?;
    folder.prints("eval 'sum((x - mean)**2)' -i t.csv", "result = 2.0\n")?;
    gives(folder, "'mean - mean(x)' -i t.csv", json!([-1.0, 1.0]))?;
    gives(folder, "'x * sum(v) + max(v)' -i t.csv -p v=1,2,3", json!([9.0, 33.0]))?;
    gives(folder, "'sum(x * v)' -i t.csv -p v=1,2", json!(11.0))?;
    // These pair the rows with the columns, or pick a row, so they cannot be streamed.
    gives(folder, "'t - sum(t, axis=1)' -i t=t.csv", json!([[-2.0, -7.0], [2.0, -5.0]]))?;
    gives(folder, "'sum(t, axis=1)[1]' -i t=t.csv", json!(9.0))?;
    gives(folder, "'sum(x)' -i empty.csv", json!(0.0))?;
    folder.fails("eval 'max(x)' -i empty.csv", 2, "`max` needs at least one element")?;
    folder.fails("eval '1 + sum(x, axis=1)' -i t.csv", 2, "formula:1:17")?;
    folder.fails("eval 'sum(n)' -i n.csv --integers i64", 1, "beyond the range of `i64`")?;
    gives(folder, "'sum(n) & 0xF' -i n.csv --integers i64", json!(0))
}

/// The table has more text than a chunk takes, and more elements than a block of subtotals.
fn streamed_reductions_have_the_same_bits(folder: &Folder) -> Outcome {
    let (mut text, mut random) = (String::from("a,b,note\n"), fastrand::Rng::with_seed(1));
    let mut number = || (random.f64() - 0.5) * f64::from(1 << random.u32(..20));
    let note = "x".repeat(90);
    (0..70_001).try_for_each(|_| writeln!(text, "{},{},{note}", number(), number()))?;
    folder.write("t.csv", text)?;
    folder.prints("eval t -i t=t.csv:a,b -o t.npy", "")?;
    for formula in [
        "mean((t - mean(t, axis=0))**2, axis=0) + sum(t) * prod(1 + t / 1e7) + sum(i64(t))",
        "sum(t / max(t), axis=1)",
    ] {
        let [streamed, whole] = ["t=t.csv:a,b", "t.npy"].map(|input| {
            let line = format!("eval '{formula}' -i {input} -o r.npy --tier cpu");
            folder.prints(&line, "").and_then(|()| Ok(std::fs::read(folder.path("r.npy"))?))
        });
        ensure!(streamed? == whole?, "the bits of {formula} differ");
    }
    Ok(())
}

fn formulas_take_images(folder: &Folder) -> Outcome {
    folder.write("m.csv", "0,0.2\n1,7\n")?;
    folder.prints("eval m -i m=m.csv -o m.png", "")?;
    gives(folder, "photo -i m.png", json!([[0.0, 0.2], [1.0, 1.0]]))
}

fn formula_mistakes_are_explained(folder: &Folder) -> Outcome {
    [
        ("'x +' -i x.csv", "formula:1:"),
        ("'x + why' -i x.csv", "formula:1:5"),
        ("'x + unheard_of' -i x.csv", "the names are `x`\n"),
        ("x -i x.csv -i ./x.csv", "`x` is in both x.csv and ./x.csv"),
        ("k -p k=1 -p k=2", "`k` is given twice"),
        ("k -p k=one", "`one` is not a value"),
        ("x -i x.csv -o y=y.csv", "there is no result `y`; there is only `result`"),
        ("x -i x.csv -o y.png", "`result` is no image"),
    ]
    .iter()
    .try_for_each(|(arguments, cause)| folder.fails(&format!("eval {arguments}"), 2, cause))?;
    same(&*folder.run("eval 1 -p k=1", 0)?.stderr, "warning: the formula does not use `k`\n")
}

fn ambiguous_formulas_are_refused(folder: &Folder) -> Outcome {
    folder.write("m.csv", "1,2\n3,4\n5,6\n")?;
    folder.fails("eval '10^20'", 2, "`10^20` is beyond the range of `i64`")?;
    folder.fails("eval 'k > 0 & k < 2' -p k=5", 2, "write `(k > 0) & (k < 2)`")?;
    folder.fails("eval 'x0 + x1' -i x=m.csv", 2, "write `x[:, 0]` for a column")?;
    gives(folder, "'x[:, 0] + x[:, 1]' -i x=m.csv", json!([3.0, 7.0, 11.0]))?;
    gives(folder, "'x[:, 0] * len(x)' -i x=m.csv", json!([3.0, 9.0, 15.0]))?;
    same(&*folder.run("eval 'x[0] + x[1] * 10^20' -i x=m.csv", 0)?.stderr, "")
}

const ROWS: i64 = 2000;
const LAST_ID: i64 = (1 << 53) + 1;

/// A table of more text than one chunk takes.
fn write_long_table(folder: &Folder) -> Outcome {
    let (mut text, padding) = (String::from("id,padding\n"), "x".repeat(4500));
    (1..ROWS).chain([LAST_ID]).try_for_each(|id| writeln!(text, "{id},{padding}"))?;
    folder.write("long.csv", text)
}

fn chunks_add_up_to_the_whole(folder: &Folder) -> Outcome {
    write_long_table(folder)?;
    let line = "eval 'id + 2' -i long.csv --integers i64 -o r.csv -o r.npy -o r.npz -o r.parquet --tier cpu --stats";
    same(super::commands::runs_on(&folder.run(line, 0)?.stderr, "cpu"), Some(2))?;
    let expected: Vec<i64> = (1..ROWS).chain([LAST_ID]).map(|id| id + 2).collect();
    for file in ["r.csv", "r.npy", "r.npz", "r.parquet"] {
        gives(folder, &format!("result -i {file} --integers i64"), json!(expected))?;
    }
    Ok(())
}

fn a_late_trap_names_its_row(folder: &Folder) -> Outcome {
    write_long_table(folder)?;
    folder.write("r.csv", "old")?;
    folder.fails(
        "eval '1 // (id - 1999)' -i long.csv --integers i64 -o r.csv",
        1,
        "(item 1998)",
    )?;
    same(&*folder.read("r.csv")?, "old")
}

fn concrete_reads_alike_however_saved(folder: &Folder) -> Outcome {
    folder.borrow("Concrete.csv", "t.csv")?;
    let clean = folder.read("t.csv")?.replace('\r', "");
    let line = "eval '(X1 + X6) / X4 * X8 - Y' -i t.csv";
    let expected = folder.json(line)?;
    same(expected["result"][0].as_f64(), Some((540.0 + 1040.0) / 162.0 * 28.0 - 79.99))?;
    same(expected["result"].as_array().map(Vec::len), Some(clean.lines().count() - 1))?;

    let each_line =
        |edit: fn(&str) -> String| clean.lines().map(edit).collect::<String>().into_bytes();
    let unicode = format!("\u{feff}{}", clean.replace(',', "\t"));
    let savings = [
        ("a byte-order mark", format!("\u{feff}{clean}").into_bytes()),
        ("UTF-16 and tabs", unicode.encode_utf16().flat_map(u16::to_le_bytes).collect()),
        ("a Windows-1252 title", [b"B\xe9ton, 28 j\n\n", clean.as_bytes()].concat()),
        ("decimal commas", each_line(|line| line.replace(',', ";").replace('.', ",") + "\r\n")),
        ("quotes", each_line(|line| format!("\"{}\"\n", line.replace(',', "\",\"")))),
        ("spaces and blank rows", each_line(|line| line.replace(',', " , ") + "\n,,\n\n")),
        ("a text column", each_line(|line| format!("\"a; b, c\",{line},\n"))),
        ("lower case", clean.to_lowercase().into_bytes()),
    ];
    for (saving, bytes) in savings {
        folder.write("t.csv", bytes)?;
        ensure!(folder.json(line)? == expected, "the result differs with {saving}");
    }
    Ok(())
}
