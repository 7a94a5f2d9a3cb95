use super::*;
use crate::Format;
use crate::options::{Mark, SummaryRows};
use crate::testing::{extremes, message, source, written};

fn open(text: &[u8], sought: &[&str]) -> Result<Csv> {
    Csv::open(source("t.csv", text), TableOptions::default(), &NameIndex::new(sought))
}

/// The names and the rows of a whole table, as `a b: 1 2, 3 4`, or else the error.
fn whole(text: &str, set: fn(&mut TableOptions)) -> String {
    let mut options = TableOptions::default();
    set(&mut options);
    let read = || {
        let csv = Csv::open(source("t.csv", text.as_bytes()), options, &NameIndex::default())?;
        let wanted: Vec<_> = csv.data_columns()?.into_iter().map(|at| (at, DType::F64)).collect();
        let columns = join_chunks(&csv, &wanted)?;
        let row = |row: usize| {
            let cells = columns.iter().map(|it| it.as_slice::<f64>().unwrap()[row].to_string());
            cells.collect::<Vec<_>>().join(" ")
        };
        let rows: Vec<String> = (0..csv.rows()?).map(row).collect();
        Ok(format!("{}: {}", csv.names().join(" "), rows.join(", ")))
    };
    read().unwrap_or_else(|error: Error| error.to_string())
}

/// The column `name`, which must come out the same however the text is cut into blocks, and
/// whether it is kept from the survey or parsed again.
fn column(text: impl AsRef<[u8]>, name: &str, dtype: DType) -> Result<Array> {
    let [whole, others @ ..] = [1 << 18, 1, 7].map(|block_bytes| {
        let csv = Csv { block_bytes, ..open(text.as_ref(), &[name])? };
        let found = NameIndex::new(csv.names()).positions(name, &NameIndex::default());
        let wanted = [(*found.first().ok_or_else(|| mistake!("only {:?}", csv.names()))?, dtype)];
        let [kept, parsed] = [(); 2].map(|()| join_chunks(&csv, &wanted));
        assert_eq!(kept, parsed);
        Ok(kept?.remove(0))
    });
    others.iter().for_each(|other| assert_eq!(*other, whole));
    whole
}

fn floats(text: impl AsRef<[u8]>, name: &str) -> Vec<f64> {
    let shown = String::from_utf8_lossy(text.as_ref()).into_owned();
    let array = column(text, name, DType::F64).unwrap_or_else(|why| panic!("{shown:?}: {why}"));
    array.as_slice().unwrap().to_vec()
}

#[test]
fn savings_of_one_table_read_alike() {
    for text in [
        "x,y\n1,1040.5\n2,-3\n",
        "\u{feff}y,x\r\n1040.5,1\r\n-3,2",
        "x,y\r1,1040.5\r2,-3\r",
        "X ; Y \n1; 1040,5\n2; -3\n",
        "x;y\n1,5;1.040,5\n2,5;\u{2212}3\n",
        "x;y\n1;1\u{a0}040,5\n2;-3\n",
        "x\ty\n1\t1040,5\n2\t-3,0E0\n",
        "x|y\n1|1040.5\n2|-3\n",
        "x,y\n1,\"1,040.5\"\n2,-3\n",
        "x,y\n1,\"1040,5\"\n2,-3\n",
        "\"x\", \"y\"\n\"1\", \"1040.5\"\n\"2\", \"-3\"\n",
        "sep=;\nx;y\n1;1040.5\n2;-3\n",
        "Report, final\n\nx;y\n1;1040,5\n\n;\n  \n2;-3\n;\n",
        "Report,,\n,,\nx,y,\n1,1040.5,\n2,-3,\n",
        "Sales report, 2024\nx,y\n1,1040.5\n2,-3\n",
        "Sales, 31 May\n\nx,y\n1,1040.5\n2,-3\n",
        "Report for May\n\nx,y\n1,1040.5\n2,-3\n",
        "Source:,ONS\nNotes:,N/A\nTax:,5%\nx,y\n1,1040.5\n2,-3\n",
        "Sales,\n($000),\nSource,ONS\nUnit,GBP\n\nx,y\n1,1040.5\n2,-3\n",
        "Name,Bob\nwho,y\nAl,1040.5\nJo,-3\n",
        "# run 7, seed 3\n# x,y\nx,y\n1,1040.5\n# a remark\n2,-3\n# the end\n",
        "#      x        y\n   1.000 1040.500\n   2.000   -3.000\n# made 2 rows\n",
        "# Notes\n# x,y\n1.0   1040.5  \n2.0   -3.0    \n",
        "# x,y\n1,1040.5\n2,-3\n",
        "note,y,more\n\"a, \"\"b\"\"\n1,2,3\n\",1040.5,x\n5\" nail,-3\n",
        "Report\n\ny\n1040,5\n-3\n",
        "y\n1040,5\n-3,0\n",
        "y\n1 040,5\n-3\n",
        "# x y\n1.0e+00 1.0405e+03\n2.0e+00 -3.0e+00\n",
        "x y\r\n1 1040.5\r\n2 -3\r\n",
    ] {
        assert_eq!(floats(text, "y"), [1040.5, -3.0], "{text:?}");
    }
}

#[test]
fn spaces_part_only_bare_numbers() {
    assert_eq!(floats("1 2\n3 4\n", "column2"), [2.0, 4.0]);
    assert_eq!(floats("unit price\n1 234\n5 678\n", "unit price"), [1234.0, 5678.0]);
    assert_eq!(open(b"a b,c\n1 2,\n3 4,\n", &[]).unwrap().names(), ["a b", "c"]);
}

#[test]
fn spaces_that_could_group_digits_are_not_guessed_at() {
    assert_eq!(
        message(open(b"10 200\n30 400.5\n", &[])),
        "t.csv: row 1: \"10 200\" could be one number or 2; add `--delimiter space` for 2, or \
         `--delimiter tab` for one"
    );
    assert_eq!(floats("sep= \n10 200\n30 400\n", "column2"), [200.0, 400.0]);
    assert_eq!(floats("x y\n10 200\n30 400\n", "y"), [200.0, 400.0]);
    assert_eq!(floats("# x y\n10 200\n", "x"), [10.0]);
    assert_eq!(floats("y\n10 200\n30 400\n", "y"), [10200.0, 30400.0]);
    // One other row settles it.
    assert_eq!(floats("10 200\n3 4\n", "column2"), [200.0, 4.0]);
    assert_eq!(floats("10 200\n34\n", "column1"), [10200.0, 34.0]);
}

#[test]
fn encodings() {
    let units = || "\u{feff}n\tprix (€)\r\n1\t2,5\r\n".encode_utf16();
    assert_eq!(floats(units().flat_map(u16::to_le_bytes).collect::<Vec<_>>(), "prix (€)"), [2.5]);
    assert_eq!(floats(units().flat_map(u16::to_be_bytes).collect::<Vec<_>>(), "prix (€)"), [2.5]);
    assert_eq!(floats(b"n;prix (\x80)\ncaf\xe9;1\xa0002,5\n", "prix (€)"), [1002.5]);
}

#[test]
fn headers_are_found_without_a_hint() {
    let header = |text: &str| open(text.as_bytes(), &[]).unwrap().names().join(" ");
    assert_eq!(header("1,5\n2,25\n"), "column1 column2");
    assert_eq!(header("# points\n1,5\n2,25\n"), "column1 column2");
    assert_eq!(header("1,5;2,5\n"), "column1 column2");
    assert_eq!(header("Al,1\nJo,2\n"), "column1 column2");
    assert_eq!(header("Size,Size\nw,h\n1,2\n"), "w h");
    assert_eq!(header("w,h\ncm,mm\n1,2\n3,4\n"), "w h");
    assert_eq!(header("Report\r\n\r\nw\r\nbad\r\n1\r\n2\r\n"), "w");
    assert_eq!(header(",0,1\n0,0.5,0.25\n"), " 0 1");
    assert_eq!(header("a;b\n"), "a b");
    assert_eq!(floats("\n\n1\n2\n", "column1"), [1.0, 2.0]);
}

#[test]
fn only_an_index_and_empty_columns_are_no_part_of_the_whole() {
    let data = |text: &str| open(text.as_bytes(), &[]).unwrap().data_columns().unwrap();
    assert_eq!(data(",a,who,gap,\n0,1,Al,,\n1,oops,Jo,,\n"), [1, 2, 3]);
    assert_eq!(data(",a,\n0.5,1,\n0.25,4,7\n"), [0, 1, 2]);
}

#[test]
fn a_row_that_could_be_data_is_never_skipped() {
    for (text, row) in [
        ("x,y\n1,2\n3,4\nx,y,z\n5,6,7\n8,9,10\n11,12,13\n", 4),
        ("x,y\n1,2\n\nx,y\n5,6\n", 4),
        ("a,b\n1,2\nx,y\n5,6\n", 3),
        ("x;y\n1;2\nx,y\n5,6\n7,8\n9,9\n", 2),
        ("y\n1\n2\nx,y\n5,6\n7,8\n9,9\n", 4),
        ("x,y\n1\n5,6\n7,8\n", 2),
        ("1,2\nx,y\n5,6\n", 2),
        ("Samples,2\nRate,5\nx,y\n1,2\n", 3),
        ("item,y\na,$5\nb,$6\nitem,y,z\nc,6,7\nd,9,10\n", 2),
        ("item,y\na,NA\nb,NA\nitem,y,z\nc,6,7\n", 2),
        ("item,y\na,\nb,\n\nitem,y,z\nc,6,7\n", 2),
        ("item,y\na,low\nitem,y,z\nc,6,7\n", 2),
        ("who,cost\na,\nitem,y,z\nc,6,7\n", 2),
        ("a,5%\nitem,y,z\nc,6,7\n", 1),
        ("y\n$5\ny,z\n6,7\n", 2),
        ("New York,5\ncity,y\nBoston,3\n", 2),
    ] {
        let said = message(column(text, "y", DType::F64));
        assert!(said.starts_with(&format!("t.csv: row {row}")), "{text:?}: {said}");
    }
}

#[test]
fn a_first_row_that_could_be_either_is_refused() {
    for text in [
        "400,450,500\n0.1,0.2,0.3\n0.4,0.5,0.6\n",
        "500,400.5,450\n0.1,0,0.3\n0.4,0.5,1\n0,0.5,1\n",
        "2019,2020\n5,7\n6,9\n8,8\n",
        "0,1,2\n5,7,9\n",
        "2019,2020,2021\n1500,2700,1900\n",
        "400,450\n0.1,0.2\n0.5,1\n",
        "0\n1.5\n\"\"\n3.0\n",
        "id,2019,2020\n1,2,3\n",
        "1,oops\n2,3\n",
        "#DIV/0!\n0.6\n0.7\n",
        "<0.1\n0.6\n0.7\n",
        "$5\n6\n7\n",
        "5%\n6\n7\n",
        "5 kg\n6\n7\n",
        "-\n6\n7\n",
        "a,(5)\nb,6\n",
        "2021,2020,2019\n10,25,31\n13,22,37\n",
        "1990,2005,2010\n10,25,31\n",
        "0.1,0.2,0.3\n1250,1500,1100\n1300,1400,1050\n1190,1610,1210\n",
        "0.01,0.05,0.1\n1250,1500,1100\n1300,1400,1050\n1190,1610,1210\n",
        "10,20,30\n1250,1500,1100\n",
    ] {
        assert_eq!(whole(text, |_| ()), format!("t.csv: row 1: {HEADER_DOUBT}"), "{text:?}");
    }
    for text in [
        "0,0\n0.5,0.25\n",
        "0,1,2\n3,4,5\n",
        "1,2\n3,4\n",
        "1,2,3\n10,20,30\n",
        "2021,1950,2010\n1800,2200,1990\n",
        "0\n0.5\n1\n",
        "1\n2.5\n",
        "1.0,2.0\n3.5,4.5\n",
    ] {
        assert!(whole(text, |_| ()).starts_with("column1"), "{text:?}");
    }
}

#[test]
fn names_may_have_digits_and_symbols() {
    for name in ["PM2.5", "x1", "2024 sales", "price ($)", "#", "%change", "_1"] {
        let text = format!("{name},25%\n6,1\n7,3\n");
        assert_eq!(whole(&text, |_| ()), format!("{name} 25%: 6 1, 7 3"));
    }
}

#[test]
fn a_preamble_of_any_length_is_skipped() {
    let long = format!("# {}\n", "c".repeat(140));
    for lines in [1, 999, 1000, 1001] {
        for line in ["# c\n", "# run 7, 3\n", "A title\n", &long] {
            let text = line.repeat(lines) + "x,y\n1,2\n3,5\n";
            assert_eq!(whole(&text, |_| ()), "x y: 1 2, 3 5", "{lines} of {line:?}");
        }
        let comments = "# c\n".repeat(lines);
        for text in [format!("x,y\n{comments}1,2\n3,5\n"), format!("{comments}# x,y\n1,2\n3,5\n")] {
            assert_eq!(whole(&text, |_| ()), "x y: 1 2, 3 5", "{lines}");
        }
    }
}

#[test]
fn flags_settle_what_is_ambiguous() {
    let spectra = "400,450\n0.5,0.25\n";
    assert_eq!(whole(spectra, |it| it.header = Some(true)), "400 450: 0.5 0.25");
    assert_eq!(whole(spectra, |it| it.header = Some(false)), "column1 column2: 400 450, 0.5 0.25");
    assert_eq!(whole("Rate,5\r\n\r\nx,y\r\n1,2\r\n", |it| it.skip_rows = 1), "x y: 1 2");
    assert_eq!(whole("x,y\n1,2\nBy us\n\nIn 2020\n\n", |it| it.skip_footer = 2), "x y: 1 2");
    assert_eq!(whole("10 200\n", |it| it.delimiter = Some(b' ')), "column1 column2: 10 200");
    assert_eq!(whole("10 200\n", |it| it.delimiter = Some(b'\t')), "column1: 10200");
    assert_eq!(whole("x\ty\n1\t1.234\n", |it| it.decimal = Some(Mark::Comma)), "x y: 1 1234");
    assert_eq!(whole("x\n1,5\n", |it| it.decimal = Some(Mark::Comma)), "x: 1.5");
    assert!(whole("x\n1,5\n", |_| ()).contains("could be one number or 2"));
    let totalled = "id,x\n1,5\n2,6\nTotal,11\n";
    assert_eq!(whole(totalled, |it| it.summary_rows = Some(SummaryRows::Drop)), "id x: 1 5, 2 6");
    let blank = "id,x\n1,5\n2,6\n,11\n";
    assert_eq!(
        whole(blank, |it| it.summary_rows = Some(SummaryRows::Keep)),
        "id x: 1 5, 2 6, NaN 11"
    );
}

#[test]
fn a_decimal_mark_shows_at_any_distance() {
    for rows in [0, 1100] {
        let filler = "7\t7\n".repeat(rows);
        assert_eq!(
            floats(format!("x\ty\n{filler}1\t1.234\n2\t1.234,5\n"), "y")[rows..],
            [1234.0, 1234.5]
        );
        assert_eq!(floats(format!("x\ty\n1\t1.234\n{filler}2,5\t1\n"), "y")[0], 1234.0);
        assert_eq!(floats(format!("y\n{}2,5\n", "7\n".repeat(rows)), "y")[rows], 2.5);
    }
}

#[test]
fn empty_cells_are_nan() {
    let are_nan = |text| floats(text, "y").into_iter().map(f64::is_nan).collect::<Vec<_>>();
    assert_eq!(are_nan("x,y\n1,\n2,N/A\n3,4\n"), [true, true, false]);
    assert_eq!(are_nan("y\n\"\"\n\n4\n"), [true, false]);
    assert_eq!(are_nan("x,y\n"), [false; 0]);
}

#[test]
fn other_columns_settle_a_mark() {
    assert_eq!(floats("x;y\n2,5;1.040\n", "y"), [1040.0]);
    assert_eq!(floats("x;y\n2.5;1.040\n", "y"), [1.04]);
    assert_eq!(floats("x,y\n2.5,\"1,040\"\n", "y"), [1040.0]);
    assert_eq!(floats("x,y\n\"2,5\",1.040\n", "y"), [1.04]);
}

#[test]
fn faults_name_their_place() {
    for (text, expected) in [
        ("x,y\r\n1,2\r\n\r\n3,\r\n", "row 4, column `y`: i32 cannot hold an empty cell"),
        ("T\rx,y\r1,2.5\r", "row 3, column `y`: i32 cannot hold \"2.5\""),
        ("y\n#DIV/0!\n1\n", "row 2, column `y`: \"#DIV/0!\" is not a number"),
        ("x,y\nm,kg\n1,2\n", "row 2, column `y`: \"kg\" is not a number"),
        (
            "x;y\n1;1.040\n",
            "row 2, column `y`: \"1.040\" could be 1040 or 1.040; add `--decimal point` or \
             `--decimal comma`",
        ),
        (
            "x;y\n1;2,0\n1;2.0\n",
            "row 3, column `y`: \"2.0\" has the decimal mark `.`, but the column's is `,`",
        ),
        ("y,x\n1,2\n3,4\n5", "row 4: it has 1 cell, starting with \"5\", but the table has 2"),
        (
            "x,y\n1,2\n3,4\n5,6,7\n",
            "row 4: it has 3 cells, starting with \"5\", but the table has 2",
        ),
        ("y,note\n1,a\n2,\"b\n3,c\n", "row 3: a quote opens here and is never closed"),
        (" \n\n", "the file is blank"),
    ] {
        let said = message(column(text, "y", DType::I32));
        assert!(said.starts_with(&format!("t.csv: {expected}")), "{text:?}: {said}");
    }
}

#[test]
fn no_value_decides_a_column_s_type() {
    let dtype = |late: &str, integers| {
        open(format!("y\n{}{late}\n", "2\n".repeat(200)).as_bytes(), &[])?.dtype(0, integers)
    };
    for late in ["9007199254740991", "0.5", "1.2345678901234567e18"] {
        assert_eq!(dtype(late, None), Ok(DType::F64), "{late}");
    }
    for late in
        ["9007199254740992", "1700000000123456768", "-1700000000123456789", "18446744073709551616"]
    {
        assert!(message(dtype(late, None)).starts_with("t.csv: row 202, column `y`: f64 cannot"));
        assert_eq!(dtype(late, Some(Integers::I64)), Ok(DType::I64));
    }
    assert_eq!(dtype("0.5", Some(Integers::I64)), Ok(DType::F64));
}

#[test]
fn every_value_survives_a_trip() {
    // Multiples of an odd constant spread over all bit patterns.
    let bits = || (0..500u64).map(|index| index.wrapping_mul(0x9e37_79b9_7f4a_7c15));
    let singles =
        bits().map(|bits| f32::from_bits((bits >> 32) as u32)).filter(|value| !value.is_nan());
    let singles: Vec<f32> =
        singles.chain([-0.0, 7.038531e-26, 1e-45, f32::NEG_INFINITY, f32::NAN]).collect();
    let doubles: Vec<f64> = bits().map(f64::from_bits).filter(|value| !value.is_nan()).collect();
    let floats = [Array::new(&[singles.len()], &singles), Array::new(&[doubles.len()], &doubles)];
    for array in extremes().into_iter().chain(floats.map(Result::unwrap)) {
        let text = written(Format::Csv, &[("y", &array)]).unwrap();
        assert_eq!(column(text, "y", array.dtype()), Ok(array));
    }
}

#[test]
fn names_cannot_become_formulas() {
    let one = Array::scalar(-1);
    let text = written(Format::Csv, &[("=A1", &one), ("a;@b", &one), (" -c", &one)]).unwrap();
    assert_eq!(str::from_utf8(&text), Ok("\"'=A1\",\"a;@b\",\"' -c\"\n-1,-1,-1\n"));
    assert_eq!(floats(text, "=A1"), [-1.0]);
}

#[test]
fn kept_numbers_are_those_of_the_text() {
    let cells: Vec<&str> =
        "0|-0|7|-12|300|1.5|1,5|1.234|1,234|+1.234|1.234,5|1 234|.5|1e3|1e400|nan|-inf||NA|true|\
        16777217|9007199254740993|7.038531e-26|1e-40|7.0064923216240854e-46|x"
            .split('|')
            .collect();
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..300 {
        let [a, b] = [(); 2].map(|()| cells[random.usize(..cells.len())]);
        let dtype = [DType::F64, DType::F32, DType::I64, DType::U8, DType::Bool][random.usize(..5)];
        let delimiter = [';', '\t'][random.usize(..2)];
        let _ = column(
            format!("x;y\n4;1\n9;{a}\n2;{b}\n").replace(';', &delimiter.to_string()),
            "y",
            dtype,
        );
    }
    let halfway = column("y\n7.038531e-26\n", "y", DType::F32);
    assert_eq!(halfway, Array::new(&[1], &[f32::from_bits(0x15ae_43fd)]));
    // Small blocks leave no room for the numbers of the later rows.
    let long = String::from_iter((0..2000).map(|k| format!("{}\n", k * k % 89 + 100)));
    let expected = Vec::from_iter((0..2000).map(|k| f64::from(k * k % 89 + 100)));
    assert_eq!(floats(format!("y\n{long}"), "y"), expected);
}
