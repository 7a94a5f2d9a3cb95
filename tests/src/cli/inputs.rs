//! `-i` and `-p`.

use std::fs::File;

use serde_json::{Value, json};

use super::{Folder, Printed, cases, png, same};
use crate::ensure;
use crate::harness::{Outcome, Suite};

pub fn register(suite: &mut Suite) {
    cases!(suite:
        tables_bind_whole_or_by_column, structs_bind_from_columns, params_of_every_kind,
        archives_bind_by_name, mistakes_are_explained, standard_input_is_a_file,
        numpy_s_layouts_agree, every_kind_of_png_loads, packed_pngs_load,
    );
}

fn tables_bind_whole_or_by_column(folder: &Folder) -> Outcome {
    folder.write("t.csv", "who,A,b,c\nAl,1,2,3\nJo,4,5,6\n")?;
    folder.write("m.gs", "inout m: i32[n, d]")?;
    folder.write("ab.gs", "inout a: u8[n]\ninout b: f64[k]")?;
    folder.fails("run m.gs -i m=t.csv", 2, "pick the columns to read, as in t.csv:A,b,c")?;
    same(folder.json("run m.gs -i m=t.csv:c,a")?, json!({"m": [[3, 1], [6, 4]]}))?;
    same(folder.json("run m.gs -i t.csv:b")?, json!({"m": [[2], [5]]}))?;
    same(folder.json("run ab.gs -i t.csv")?, json!({"a": [1, 4], "b": [2.0, 5.0]}))?;
    same(folder.json("run ab.gs -i t.csv -i b=x.csv")?, json!({"a": [1, 4], "b": [1.0, 2.5]}))
}

fn structs_bind_from_columns(folder: &Folder) -> Outcome {
    folder.write("p.gs", "struct P { id: i32, v: vec2 }\ninout p: P[n]")?;
    folder.write("t.csv", "vy,id,vx\n0.5,7,0.25\n")?;
    let expected = json!({"p.id": [7], "p.v": [[0.25, 0.5]]});
    folder.prints("run p.gs -i t.csv -o p=p.csv", "")?;
    same(&*folder.read("p.csv")?, "p.id,p.v_0,p.v_1\n7,0.25,0.5\n")?;
    for input in ["t.csv", "p=t.csv", "p=t.csv:id,vx,vy", "p.csv"] {
        same(&folder.json(&format!("run p.gs -i {input}"))?, &expected)?;
    }
    folder.fails("run p.gs -i p=x.csv", 2, "`p.id` is missing: the columns of x.csv are `x`")
}

fn params_of_every_kind(folder: &Folder) -> Outcome {
    let script = "\
struct Light { power: f32 }
param light: Light
param tint = vec3(1.0)
param on = false
param seed: u64 = 0
out colour: vec3
out next: u64
if on { colour = tint * light.power }
next = seed + 1";
    folder.write("p.gs", script)?;
    let found = folder.json(
        "run p.gs -p light.power=2 -p tint=1,.5,0 -p on=true -p seed=0xFFFF_FFFF_FFFF_FFFE",
    )?;
    same(found, json!({"colour": [2.0, 1.0, 0.0], "next": u64::MAX}))?;
    folder.fails("run p.gs", 2, "add -p light.power=VALUE")?;
    folder.fails("run p.gs -p light=2", 2, "`light` is a struct")
}

fn archives_bind_by_name(folder: &Folder) -> Outcome {
    folder.write("make.gs", "out x: i64[2]\nout k: f64\nx[1] = 300\nk = 0.5")?;
    folder.prints("run make.gs -o x=x.npy -o x=x.npz -o k=k.npz", "")?;
    let expected = json!({"y": [0.0, 150.0], "total": 300.0});
    for inputs in ["-i x.npz -i k.npz", "-i x.npy -i k=k.npz", "-i x=x.npz:x -p k=0.5"] {
        same(&folder.json(&format!("run double.gs {inputs}"))?, &expected)?;
    }
    folder.write("narrow.gs", "in x: u8[n]")?;
    folder.fails(
        "run narrow.gs -i x.npy",
        2,
        "x.npy: `x` is u8, which cannot hold the 300 at [1]",
    )?;
    folder.write("grid.gs", "in x: vec3[n]")?;
    folder.fails("run grid.gs -i x.npy", 2, "x.npy: its shape is [2], but `x` is f32[_, 3]")
}

fn mistakes_are_explained(folder: &Folder) -> Outcome {
    folder.write("ab.csv", "a,b\n1,2\n")?;
    folder.write("twins.csv", "x,x\n1,2\n")?;
    folder.write("text.npy", "x\n1\n")?;
    [
        ("", "the input `x` (f32[_]) is missing: add -i x=FILE"),
        ("-i ab.csv", "the columns of ab.csv are `a` and `b`"),
        ("-i x=ab.csv", "pick one, as in -i x=ab.csv:a"),
        ("-i x=ab.csv:c", "there is no `c` to pick"),
        ("-i z=x.csv", "there is no input `z`"),
        ("-i x=absent.csv", "cannot read absent.csv"),
        ("-i x=text.npy", "it is named as a NumPy array (.npy), but it is text"),
        ("-i twins.csv", "`x` could be column 1 or column 2"),
        ("-i x.csv -i x.csv", "`x` is given twice"),
        ("-i x.csv -i ab.csv", "ab.csv: the script uses none of it"),
        ("-i x.csv -p K=1", "there is no param `K`; there is only `k`"),
        ("-i x.csv -p k=two", "`two` is not a value that f32 can hold"),
        ("-i x.csv -p k", "expected NAME=VALUE"),
        ("-p x=1", "`x` is an input, not a param"),
    ]
    .iter()
    .try_for_each(|(arguments, cause)| {
        folder.fails(&format!("run double.gs {arguments}"), 2, cause)
    })
}

fn standard_input_is_a_file(folder: &Folder) -> Outcome {
    let line = "run double.gs -i - -o -";
    let output = folder.command(line).stdin(File::open(folder.path("x.csv"))?).output()?;
    let Printed { stdout, stderr } = Printed::of(output, line, 0)?;
    same((&*stdout, &*stderr), ("y\n2.0\n5.0\n", "total = 3.5\n"))
}

fn numpy_s_layouts_agree(folder: &Folder) -> Outcome {
    folder.write("a.gs", "inout a: i32[p, q, r]")?;
    let counting =
        [0, 12].map(|plane| [0, 4, 8].map(|row| [0, 1, 2, 3].map(|at| plane + row + at)));
    for layout in [
        "big_endian_fortran",
        "big_endian_standard",
        "little_endian_fortran",
        "little_endian_standard",
    ] {
        folder.borrow(&format!("npy/example_f64_{layout}.npy"), "a.npy")?;
        same(&folder.json("run a.gs -i a.npy")?["a"], &json!(counting))?;
    }
    Ok(())
}

fn every_kind_of_png_loads(folder: &Folder) -> Outcome {
    // The channels, and the sum of each sample times its position counted from 1, by pypng.
    let images: [(&str, usize, u64); 15] = [
        ("basn0g01", 1, 191_719),
        ("basn0g02", 1, 787_200),
        ("basn0g04", 1, 4_383_232),
        ("basn0g08", 1, 66_461_690),
        ("basn0g16", 1, 19_779_228_910),
        ("basn2c08", 3, 802_356_480),
        ("basn2c16", 3, 111_676_172_280),
        ("basn3p01", 3, 722_188_288),
        ("basn3p02", 3, 501_448_320),
        ("basn3p04", 3, 609_916_480),
        ("basn3p08", 3, 804_861_984),
        ("basn4a08", 2, 222_025_856),
        ("basn4a16", 2, 55_536_832_772),
        ("basn6a08", 4, 1_085_804_864),
        ("basn6a16", 4, 199_013_951_656),
    ];
    folder.write("samples.gs", "inout a: u16[h, w, c]")?;
    for (name, channels, checksum) in images {
        folder.borrow(&format!("pngsuite/{name}.png"), "a.png")?;
        let found = folder.json("run samples.gs -i a.png")?;
        let samples = flatten(&found["a"]);
        let sum = samples.iter().zip(1..).map(|(sample, position)| sample * position).sum();
        let found = (samples.len() / (32 * 32), sum);
        ensure!(found == (channels, checksum), "{name} gives {found:?}");
    }
    Ok(())
}

/// As above, with no need of the public data.
fn packed_pngs_load(folder: &Folder) -> Outcome {
    const GREY: u8 = 0;
    const PALETTE: u8 = 3;
    folder.write("samples.gs", "inout a: u16[1, 2, c]")?;
    for (depth, colour, row, expected) in [
        (1, GREY, &[0b0100_0000][..], json!([[0], [1]])),
        (16, GREY, &[1, 2, 255, 255], json!([[258], [65_535]])),
        (2, PALETTE, &[0b0100_0000], json!([[4, 5, 6], [1, 2, 3]])),
    ] {
        let header = [0, 0, 0, 2, 0, 0, 0, 1, depth, colour, 0, 0, 0];
        let data = stored_by_zlib(&[&[0], row].concat());
        let mut chunks = vec![("IHDR", &header[..]), ("IDAT", &data), ("IEND", &[])];
        if colour == PALETTE {
            chunks.insert(1, ("PLTE", &[1, 2, 3, 4, 5, 6]));
        }
        folder.write("a.png", png(&chunks))?;
        same(&folder.json("run samples.gs -i a.png")?["a"][0], &expected)?;
    }
    Ok(())
}

/// One block that is not compressed, and its Adler checksum, for a few bytes.
fn stored_by_zlib(bytes: &[u8]) -> Vec<u8> {
    let (low, high) = bytes.iter().fold((1, 0), |(low, high): (u16, u16), &byte| {
        (low + u16::from(byte), high + low + u16::from(byte))
    });
    let len = bytes.len() as u8;
    [&[0x78, 1, 1, len, 0, !len, 0xff], bytes, &high.to_be_bytes(), &low.to_be_bytes()].concat()
}

fn flatten(value: &Value) -> Vec<u64> {
    match value {
        Value::Array(values) => values.iter().flat_map(flatten).collect(),
        _ => value.as_u64().into_iter().collect(),
    }
}
