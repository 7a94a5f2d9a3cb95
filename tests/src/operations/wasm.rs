//! The WebAssembly test suite's expected bits for float arithmetic and conversions.

use std::collections::BTreeMap;
use std::fmt::Write;

use gpuvm::Script;
use gpuvm_kernel::{Element, Op, Scalar, Type};

use crate::harness::{Outcome, Suite, data};
use crate::target::Target;
use crate::values::{self, Values};
use crate::{ensure, reference};

pub fn register(suite: &mut Suite) {
    for file in ["f32", "f64", "conversions"] {
        suite.add_on(Target::ALL, format!("wasm/{file}"), move |target| check(file, target));
    }
}

/// Runs every function of a file in one stage, each on its own arrays.
fn check(file: &str, target: Target) -> Outcome {
    let text = std::fs::read_to_string(data(&format!("wasm/{file}.wast"))?)?;
    let mut functions: BTreeMap<&str, Vec<Vec<Scalar>>> = BTreeMap::new();
    for line in text.lines().filter_map(|line| line.strip_prefix("(assert_return (invoke \"")) {
        let (name, rest) = line.split_once('"').ok_or("a name does not end")?;
        functions.entry(name).or_default().push(row(name, rest)?);
    }
    let longest = functions.values().map(Vec::len).max().ok_or("the file holds no cases")?;

    let (mut source, mut body, mut arrays) = (String::new(), String::new(), Vec::new());
    for (name, rows) in &functions {
        let (count, operands) = (rows.len(), rows[0].len() - 1);
        for (position, letter) in ["a", "b"].into_iter().enumerate().take(operands) {
            let column = column(rows, position);
            writeln!(source, "in `{name} {letter}`: {}[{count}]", column.element)?;
            arrays.push((format!("{name} {letter}"), column.to_array()));
        }
        writeln!(source, "out `{name} result`: {}[{count}]", rows[0][operands].ty)?;
        let value = expression(name, &format!("`{name} a`[i]"), &format!("`{name} b`[i]"));
        writeln!(body, "if i < {count} {{ `{name} result`[i] = {value} }}")?;
    }
    let script =
        Script::compile(file, &format!("{source}parallel i in 0..{longest} {{\n{body}}}"))?;
    let inputs = arrays.iter().map(|(name, array)| (name.as_str(), array)).collect();
    let outputs = script.run(&inputs, &target.options()?)?;

    for (name, rows) in &functions {
        for (row, got) in
            rows.iter().zip(values::result(&outputs, &format!("{name} result"))?.items)
        {
            let (&want, operands) = row.split_last().expect("a row has a result");
            ensure!(values::same(got, want), "{name} of {operands:x?} is {got}, not {want}");
        }
    }
    Ok(())
}

fn column(rows: &[Vec<Scalar>], position: usize) -> Values {
    let items: Vec<Scalar> = rows.iter().map(|row| row[position]).collect();
    Values { element: Element::of(items[0].ty), shape: vec![rows.len()], items }
}

/// A WebAssembly function in our language. Its integers are our signed ones.
fn expression(name: &str, a: &str, b: &str) -> String {
    let Some((to, conversion)) = name.split_once('.') else {
        return match name {
            "add" => format!("{a} + {b}"),
            "sub" => format!("{a} - {b}"),
            "mul" => format!("{a} * {b}"),
            "div" => format!("{a} / {b}"),
            "min" | "max" => format!("{name}({a}, {b})"),
            "nearest" => format!("round({a})"),
            _ => format!("{name}({a})"),
        };
    };
    let unsigned = |ty: &str| if ty.contains("i32") { "u32" } else { "u64" };
    match conversion {
        "reinterpret_f32" | "reinterpret_f64" => format!("{to}(to_bits({a}))"),
        "reinterpret_i32" | "reinterpret_i64" => format!("{to}_from_bits({}({a}))", unsigned(name)),
        _ if !name.ends_with("_u") => format!("{to}({a})"),
        _ if conversion.starts_with("trunc") => format!("{to}({}({a}))", unsigned(to)),
        _ => format!("{to}({}({a}))", unsigned(conversion)),
    }
}

/// The operands and result of one case.
fn row(name: &str, text: &str) -> Result<Vec<Scalar>, String> {
    let constants = text.split(['(', ')']).filter_map(|part| part.split_once(".const "));
    let row: Option<Vec<Scalar>> = constants.map(|(ty, word)| constant(ty, word.trim())).collect();
    let mut row = row.filter(|row| row.len() > 1).ok_or_else(|| format!("cannot read {text}"))?;
    // Here alone we differ: `to_bits` shows no NaN's sign or payload.
    if name.contains("reinterpret_f") && row[0].as_float().is_some_and(f64::is_nan) {
        row[1].bits = reference::apply(Op::ToBits, &row[..1]).bits;
    }
    Ok(row)
}

fn constant(ty: &str, word: &str) -> Option<Scalar> {
    let ty = Type::ALL.into_iter().find(|other| other.name() == ty)?;
    let (word, is_negative) =
        (word.trim_start_matches('-').replace('_', ""), word.starts_with('-'));
    let hex = word.strip_prefix("0x");
    let magnitude = match (ty, word.split_once(':'), hex) {
        (Type::I32 | Type::I64, ..) => {
            let value = hex.map_or(word.parse(), |digits| i128::from_str_radix(digits, 16));
            Scalar::from_integer(ty, value.ok()?)
        }
        (_, Some(("nan", payload)), _) => {
            let payload =
                payload.strip_prefix("0x").map_or(Ok(1), |hex| u64::from_str_radix(hex, 16));
            let infinity = reference::convert(Scalar::new(f64::INFINITY), ty);
            Scalar { ty, bits: infinity.bits | payload.ok()? }
        }
        (_, _, Some(digits)) => reference::convert(Scalar::new(hex_float(digits)?), ty),
        (Type::F32, ..) => Scalar::new(word.parse::<f32>().ok()?),
        _ => Scalar::new(word.parse::<f64>().ok()?),
    };
    Some(if is_negative { reference::apply(Op::Neg, &[magnitude]) } else { magnitude })
}

/// The value of, say, `1.8p+3`.
fn hex_float(text: &str) -> Option<f64> {
    let (digits, exponent) = text.split_once('p').unwrap_or((text, "0"));
    let (whole, fraction) = digits.split_once('.').unwrap_or((digits, ""));
    let mantissa = u128::from_str_radix(&format!("{whole}{fraction}"), 16).ok()?;
    let exponent = exponent.parse::<i32>().ok()? - 4 * fraction.len() as i32;
    // In two steps, as the whole power of two may not be an `f64`.
    Some(mantissa as f64 * 2f64.powi(exponent / 2) * 2f64.powi(exponent - exponent / 2))
}
