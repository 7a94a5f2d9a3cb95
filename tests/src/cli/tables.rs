//! What a table's rows and columns are taken to be.

use std::fs;

use serde_json::json;

use super::{Folder, cases, same};
use crate::ensure;
use crate::harness::{self, Outcome, Suite};

pub fn register(suite: &mut Suite) {
    cases!(suite:
        summary_rows_are_not_data, no_column_is_left_out_by_guess, long_whole_numbers_keep_their_digits,
        integers_never_wrap, parquet_folders_are_one_table, parquet_files_of_pandas_and_dask, public_tables_read_as_they_are,
    );
}

fn result(folder: &Folder, arguments: &str) -> Outcome<serde_json::Value> {
    Ok(folder.json(&format!("eval {arguments}"))?["result"].take())
}

fn summary_rows_are_not_data(folder: &Folder) -> Outcome {
    folder.write("t.csv", "item,x\na,1\nb,2\nTotal,3\n")?;
    for line in ["run double.gs -i t.csv", "eval x -i t.csv"] {
        folder.fails(line, 2, "t.csv: row 4: it seems to sum up other rows")?;
    }
    same(&folder.json("run double.gs -i t.csv --summary-rows drop")?["total"], &json!(3.0))?;
    same(&folder.json("run double.gs -i t.csv --summary-rows keep")?["total"], &json!(6.0))?;

    folder.write("t.csv", "item,x\ntea,19.99\ncake,19.99\npie,39.98\nTotal,79.96\n")?;
    same(result(folder, "x -i t.csv --summary-rows drop")?, json!([19.99, 19.99, 39.98]))?;
    folder.write("t.csv", "item,x\nash,10\nelm,20\noak,30\nwood,60\n")?;
    folder.fails("eval x -i t.csv --summary-rows drop", 2, "row 5: it is not clear whether")?;

    // The evidence is in columns that are not used, and a note follows it.
    folder.write("t.csv", "x,cost,item\n1,10.25,nut\n2,7.5,bolt\n,17.75,both\nSource: us\n")?;
    folder.fails("eval x -i t.csv", 2, "row 4: it seems to sum up")?;
    same(result(folder, "x -i t.csv --summary-rows drop --skip-footer 1")?, json!([1.0, 2.0]))
}

fn no_column_is_left_out_by_guess(folder: &Folder) -> Outcome {
    folder.write("m.gs", "inout m: f32[n, d]")?;
    for cell in ["$2.50", "5%", "2024-01-31", "2.5O", "nut"] {
        folder.write("t.csv", format!("id,price\n1,{cell}\n2,{cell}\n"))?;
        let cause = format!("`price` holds {cell:?}, and not just numbers; pick the columns");
        for line in ["run double.gs -i x=t.csv", "run m.gs -i m=t.csv", "eval m -i m=t.csv"] {
            folder.fails(line, 2, &cause)?;
        }
        same(&folder.json("run double.gs -i x=t.csv:id")?["total"], &json!(3.0))?;
    }
    folder.write("t.csv", "id,price\n1,\n2,$5\n")?;
    folder.fails("run m.gs -i m=t.csv", 2, "row 3, column `price`")
}

fn long_whole_numbers_keep_their_digits(folder: &Folder) -> Outcome {
    for id in [1_700_000_000_123_456_789u64, 1_700_000_000_123_456_768] {
        folder.write("t.csv", format!("x,y\n{id},1\n"))?;
        folder.fails("eval x+1 -i t.csv", 2, "row 2, column `x`: f64 cannot hold every whole")?;
        same(result(folder, "x+y -i t.csv --integers i64")?, json!([id + 1]))?;
        same(result(folder, "x*10 -i t.csv --integers u64")?, json!([id * 10]))?;
        same(result(folder, "x*10 -i t.csv --integers f64")?, json!([id as f64 * 10.0]))?;
    }
    folder.write("mixed.gs", "out a: i64[1]; out b: f64[1]; a[0] = 9007199254740993")?;
    folder.prints("run mixed.gs -o t.parquet", "")?;
    folder.fails("eval m -i m=t.parquet", 2, "beside the other columns `a` becomes f64")
}

fn integers_never_wrap(folder: &Folder) -> Outcome {
    const ID: i64 = 1_700_000_000_123_456_789;
    folder.write("t.csv", format!("x\n{ID}\n"))?;
    folder.prints("eval x -i t.csv --integers i64 -o x.npy -o t.parquet", "")?;
    let room = i64::MAX - ID;
    for file in ["t.csv --integers i64", "x.npy", "x=t.parquet"] {
        for formula in
            ["x*10", "'x*10 > 0'", "'x*10 % 7'", "x**2", "'0-x*5-x'", &format!("x+{}", room + 1)]
        {
            folder.fails(&format!("eval {formula} -i {file}"), 1, "beyond the range of `i64`")?;
        }
        let least = "(x - x - 9223372036854775807 - 1)";
        let edges = [format!("0 + -{least}"), format!("abs{least}"), format!("{least} // -1")];
        let shifts = ["x << 4", "x << 3", "x << 64", "1 << x % 2 + 62", "(x << 4) >> 4"];
        for formula in shifts.into_iter().chain(edges.iter().map(String::as_str)) {
            folder.fails(&format!("eval '{formula}' -i {file}"), 1, "beyond the range of `i64`")?;
        }
        for (formula, expected) in [
            ("'x << 2'", json!(ID << 2)),
            ("'(0 - x) << 2'", json!(-ID << 2)),
            ("'x << -1'", json!(0)),
            ("'xor(x, x << 13) & 0xFFFF'", json!((ID ^ ID << 13) & 0xFFFF)),
            ("'(x**3 << 1) & 255'", json!((ID.wrapping_pow(3) << 1) & 255)),
            (&*format!("x+{room}"), json!(i64::MAX)),
            ("x*-5", json!(-5 * ID)),
            ("'(x*10 + 1) & 255'", json!((ID.wrapping_mul(10) + 1) & 255)),
            ("'f64(x)*10'", json!(ID as f64 * 10.0)),
        ] {
            same(&result(folder, &format!("{formula} -i {file}"))?[0], &expected)?;
        }
    }
    for formula in ["x << 4", "x << i32(x % 2 + 3)"] {
        let line = format!("eval '{formula}' -i t.csv --integers u64");
        folder.fails(&line, 1, "beyond the range of `u64`")?;
    }
    folder.fails("eval 1-x -i t.csv --integers u64", 1, "beyond the range of `u64`")
}

fn parquet_folders_are_one_table(folder: &Folder) -> Outcome {
    folder.write("parts/_SUCCESS", "")?;
    folder.write("parts/.part.0.parquet.crc", "crc")?;
    folder.fails("eval x -i parts", 2, "a folder with no Parquet files")?;
    folder.write("one.gs", "param k: i32; out x: i32[1]; x[0] = k")?;
    for k in [10, 9, 0] {
        folder.prints(&format!("run one.gs -p k={k} -o parts/part.{k}.parquet"), "")?;
    }
    same(result(folder, "x -i parts")?, json!([0, 9, 10]))?;
    same(&folder.json("run double.gs -i x=parts/")?["total"], &json!(19.0))?;
    folder.fails("eval x -i parts -o parts/r.parquet", 2, "a part of the input parts")?;

    folder.prints("eval x -i x.csv -o parts/part.11.parquet", "")?;
    folder.fails("eval x -i parts", 2, "its columns are `result`, but the first part's are `x`")?;
    folder.write("one.gs", "out x: f64[1]")?;
    folder.prints("run one.gs -o parts/part.11.parquet", "")?;
    folder.fails("eval x -i parts", 2, "`x` is f64 here, but i32 in the parts before it")?;
    fs::create_dir(folder.path("parts/year=2024"))?;
    folder.fails("eval x -i parts", 2, "it is partitioned by `year`")
}

/// `samples/make.py` wrote the files.
fn parquet_files_of_pandas_and_dask(folder: &Folder) -> Outcome {
    folder.write("dask.parquet", include_bytes!("samples/dask.parquet"))?;
    same(result(folder, "m -i m=dask.parquet")?, json!([[1.5, 4.0], [2.5, 8.0]]))?;
    same(result(folder, "id -i dask.parquet")?, json!([7, 9]))?;

    folder.write("margins.parquet", include_bytes!("samples/margins.parquet"))?;
    // The rows are read as they are checked, but none may reach a file or a pipe.
    for output in ["", "-o r.csv", "-o -", "--json"] {
        let command = format!("eval x -i margins.parquet {output}");
        folder.fails(&command, 2, "row 3: it seems to sum up")?;
        same(folder.command(&command).output()?.stdout, Vec::new())?;
    }
    same(folder.path("r.csv").exists(), false)?;
    folder.fails("eval 1//(i32(x)-10) -i margins.parquet", 2, "row 3: it seems to sum up")?;
    folder.fails("run double.gs -i margins.parquet", 2, "row 3: it seems to sum up")?;
    same(result(folder, "x -i margins.parquet --summary-rows drop")?, json!([2.0, 8.0]))?;

    let mut bytes = include_bytes!("samples/checksums.parquet").to_vec();
    folder.write("t.parquet", &bytes)?;
    same(result(folder, "x -i t.parquet")?, json!([1.5, 2.5]))?;
    let value = bytes.windows(8).position(|it| it == 2.5f64.to_le_bytes()).ok_or("no 2.5")?;
    bytes[value + 6] ^= 1;
    folder.write("t.parquet", &bytes)?;
    folder.fails("eval x -i t.parquet", 2, "checksum")
}

fn public_tables_read_as_they_are(folder: &Folder) -> Outcome {
    for name in [
        "Breiman-I",
        "Chemical-II",
        "Concrete",
        "Flow_stress",
        "Nikuradse_1",
        "Pagie-1",
        "Sextic",
        "Vladislavleva-5",
    ] {
        let text = fs::read_to_string(harness::data(&format!("{name}.csv"))?)?;
        let (_, body) = text.split_once('\n').ok_or("no header")?;
        let row = |line: &str| line.split(',').map(str::parse).collect::<Result<Vec<f64>, _>>();
        let expected = json!(body.lines().map(row).collect::<Result<Vec<_>, _>>()?);
        for text in [&text, body] {
            folder.write("t.csv", text)?;
            ensure!(result(folder, "m -i m=t.csv")? == expected, "{name} is misread");
        }
    }
    Ok(())
}
