//! What is far past a limit is refused by a command that has little memory and little time.
//! `asm`'s tests find the exact edges of the limits on code, and `safety/limits.rs` those on runs.

use std::fs::File;

use serde_json::json;

use super::{Folder, Printed, cases, png, same};
use crate::ensure;
use crate::harness::{Outcome, Suite};

/// In KiB of data, and in seconds of processor time, which a busy machine does not use up.
const CAPS: &str = "ulimit -d 786432; ulimit -t 30";

pub fn register(suite: &mut Suite) {
    cases!(suite:
        limits_refuse_code_quickly, limits_refuse_runs_quickly, limits_on_decoded_files,
        limits_on_empty_results, limits_on_columns, limits_leave_room_for_a_long_formula,
    );
}

fn capped(folder: &Folder, line: &str, status: i32) -> Outcome<Printed> {
    let mut command = folder.command_after(CAPS, line);
    Printed::of(
        command.env("GPUVM_TIER", "cpu").env("RAYON_NUM_THREADS", "2").output()?,
        line,
        status,
    )
}

fn refuses(folder: &Folder, line: &str, cause: &str) -> Outcome {
    let Printed { stdout, stderr } = capped(folder, line, 2)?;
    ensure!(stderr.contains(cause) && stdout.is_empty(), "`{line}` said:\n{stdout}{stderr:.2000}");
    ensure!(stderr.len() < 20_000, "`{line}` said {} bytes", stderr.len());
    Ok(())
}

fn limits_refuse_code_quickly(folder: &Folder) -> Outcome {
    const DEEP: usize = 100_000;
    let chain: String = (0..5_000).map(|k| format!("fn f{}() {{ f{k}() }}\n", k + 1)).collect();
    let stages = "i = parallel 0..1\ncall f()\nend\n".repeat(10_000);
    for (name, code, cause) in [
        ("a.gs", format!("let x = {}1", "(".repeat(DEEP)), "nested more than 256 levels"),
        ("a.gs", "if true { ".repeat(DEEP), "nested more than 256 levels"),
        ("a.gs", format!("fn f0() {{ }}\n{chain}f5000()"), "calls nest more than 256 deep"),
        ("a.gs", "parallel i in 0..1 { var a: f64[1 << 30, 1 << 30] }".into(), "at most 256 KiB"),
        ("a.gs", format!("print(\"{}\")", "a".repeat(DEEP)), "at most 16384 bytes"),
        ("a.gasm", format!("fn main()\n{}", "if true\n".repeat(DEEP)), "at most 1024 deep"),
        ("a.gasm", "const a: f64[2000000000, 2000000000] = [1]\nfn main()".into(), "found 1"),
        (
            "a.gasm",
            format!("fn f()\n{}fn main()\n{stages}", "print \"\"\n".repeat(50_000)),
            "the stages may reach at most 8388608 instructions",
        ),
    ] {
        folder.write(name, code)?;
        refuses(folder, &format!("run {name}"), cause)?;
    }

    // These files are holes, and take no room on the disk.
    let file = File::create(folder.path("vast.gvm"))?;
    file.set_len(256 << 20)?;
    refuses(folder, "check vast.gvm", "this is not a .gvm file")?;
    [(256 << 20) + 1, 1 << 36].into_iter().try_for_each(|len| {
        file.set_len(len)?;
        refuses(folder, "check vast.gvm", "a script's file may have at most 256 MiB")
    })
}

fn limits_refuse_runs_quickly(folder: &Folder) -> Outcome {
    let stray = "param outside = 1 << 28; out a: f32[1]; \
        parallel k in 0..=outside, i in 0..1 { if k < 1 { a[k] += 1 } }";
    for (script, arguments, cause) in [
        ("out a: f32[1 << 30, 1 << 16]", "", "out of memory for f32[1073741824, 65536]"),
        ("out a: f32[1 << 30, 1 << 30, 1 << 30]", "", "`a` is too large"),
        ("param n = 1 << 30; out a: f32[n]", "--memory 1G", "its memory budget is 1073741824"),
        (stray, "--memory 1G", "with the reductions of the stage on line 1"),
        (stray, "", "out of memory for a stage's working space"),
    ] {
        folder.write("a.gs", script)?;
        refuses(folder, &format!("run a.gs {arguments}"), cause)?;
    }
    folder.fails("run a.gs -p outside=0x1000_0001", 1, "at most 2^28 values outside its array")
}

fn limits_on_decoded_files(folder: &Folder) -> Outcome {
    folder.write("make.gs", "out a: u8[1000, 4]")?;
    folder.write("bytes.gs", "in a: u8[h, w]; out rows: i32; rows = h")?;
    for extension in ["npy", "npz", "png", "parquet", "csv"] {
        let line = |budget| format!("run bytes.gs -i a=a.{extension} --memory {budget}");
        folder.prints(&format!("run make.gs -o a.{extension}"), "")?;
        same(&*capped(folder, &line(4000), 0)?.stdout, "rows = 1000\n")?;
        refuses(
            folder,
            &line(3999),
            "it needs 4000 bytes of memory, but the memory budget is 3999",
        )?;
    }

    // A one-bit image of 2^15 by 2^15 pixels, whose data need not be sound to be refused.
    let image = |data: &[u8]| png(&[("IHDR", b"\0\0\x80\0\0\0\x80\0\x01\0\0\0\0"), ("IDAT", data)]);
    let shortest = (1usize << 30).div_ceil(8_256);
    for (len, cause) in [
        (shortest, "it needs 1073741824 bytes"),
        (shortest - 1, "bytes are too few for 32768 by 32768 pixels"),
    ] {
        folder.write("bomb.png", image(&vec![0; len - image(&[]).len()]))?;
        refuses(folder, "run bytes.gs -i bomb.png --memory 100M", cause)?;
    }
    Ok(())
}

fn limits_on_columns(folder: &Folder) -> Outcome {
    let row = "1,".repeat(30_000_000);
    for (above, place) in [(String::new(), "row 1"), ("1,1\n".repeat(50_000), "row 50001")] {
        folder.write("wide.csv", above + &row)?;
        let cause = format!("{place}: a table may have at most 1048576 columns");
        refuses(folder, "eval m -i m=wide.csv --memory 100M", &cause)?;
    }
    folder.write("wide.csv", &row[..2_000_000])?;
    refuses(folder, "eval m -i m=wide.csv --memory 100M", "for its 1000001 columns it needs")
}

/// An array with no elements takes no memory, whatever its other sizes.
fn limits_on_empty_results(folder: &Folder) -> Outcome {
    folder.write("deep.gs", "out a: f32[2000000000, 2000000000, 2000000000, 0]")?;
    refuses(folder, "run deep.gs --json", "over 16777216 empty lists in JSON")?;
    capped(folder, "run deep.gs", 0)?;
    folder.write("wide.gs", "param n: i32; out a: f32[0, n]")?;
    for file in ["a.csv", "a.parquet"] {
        refuses(
            folder,
            &format!("run wide.gs -p n=2000000000 -o {file}"),
            "at most 1048576 columns",
        )?;
    }
    refuses(folder, "run wide.gs -p n=1048577 -o a.csv", "at most 1048576 columns")?;
    capped(folder, "run wide.gs -p n=1048576 -o a.csv", 0)?;
    same(folder.read("a.csv")?.split(',').count(), 1 << 20)
}

fn limits_leave_room_for_a_long_formula(folder: &Folder) -> Outcome {
    let line = format!("eval x{} -i x.csv --json", "+x*2".repeat(9_999));
    let printed = capped(folder, &line, 0)?.stdout;
    same(serde_json::from_str(&printed)?, json!({"result": [19_999.0, 49_997.5]}))
}
