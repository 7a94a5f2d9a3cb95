//! `-p NAME=VALUE`.

use super::names;
use super::number::{Number, Numeric, truth, with_type};
use crate::array::element_count;
use crate::{Array, DType, Declaration, Result, Role};

/// Splits `NAME=VALUE`.
pub fn split(argument: &str) -> Result<(&str, &str)> {
    names::split(argument).ok_or_else(|| mistake!("-p {argument}: expected NAME=VALUE"))
}

/// `text` as a value of the declared type. A lone value spreads over a vector.
pub fn parse(declaration: &Declaration, text: &str) -> Result<Array> {
    let name = &declaration.name;
    let shape: Vec<usize> = declaration.shape.iter().map(|size| size.unwrap_or(0)).collect();
    let count = element_count(&shape).unwrap_or(0);
    let mut words = words(text);
    if words.len() == 1 {
        words = words.repeat(count);
    }
    if words.len() != count {
        let (ty, values) = (names::declared_type(declaration), names::counted(count, "value"));
        return Err(mistake!("-p {name}={text}: `{name}` is {ty}, and takes {values}"));
    }
    let dtype = declaration.dtype;
    let refuse = |word| mistake!("-p {name}={text}: `{word}` is not a value that {dtype} can hold");
    with_type!(dtype, T => {
        let values = words.iter().map(|word| literal::<T>(word).ok_or_else(|| refuse(word)));
        Array::new(&shape, &values.collect::<Result<Vec<T>>>()?)
    })
}

/// A formula's `NAME=VALUE`, which has the type that it is written in. Several values are an array.
pub fn untyped(argument: &str) -> Result<(&str, Array)> {
    let (name, text) = split(argument)?;
    let words = words(text);
    let is_integer =
        |word: &&str| word.contains("0x") || word.replace('_', "").parse::<i128>().is_ok();
    let dtype = if words.iter().all(|word| truth(word).is_some()) {
        DType::Bool
    } else if words.iter().all(is_integer) {
        DType::I64
    } else {
        DType::F64
    };
    let shape = if words.len() == 1 { Vec::new() } else { vec![Some(words.len())] };
    let declaration =
        Declaration { name: name.into(), role: Role::Param, dtype, shape, has_default: false };
    Ok((name, parse(&declaration, text)?))
}

/// The values in `1,2`, `[1, 2]` or `vec2(1, 2)`.
fn words(text: &str) -> Vec<&str> {
    let text = text.trim();
    let inner = ["vec2(", "vec3(", "vec4("].iter().find_map(|call| text.strip_prefix(call));
    let padding = |c: char| c.is_whitespace() || "()[]".contains(c);
    inner.unwrap_or(text).split(',').map(|word| word.trim_matches(padding)).collect()
}

/// A literal as a script writes it.
fn literal<T: Numeric>(word: &str) -> Option<T> {
    if let Some(value) = truth(word) {
        return T::from_number(Number::Bool(value)).filter(|_| T::DTYPE == DType::Bool);
    }
    let word = word.replace('_', "");
    let (sign, magnitude) = word.strip_prefix('-').map_or((1, &*word), |rest| (-1, rest));
    match magnitude.strip_prefix("0x") {
        Some(digits) => {
            let magnitude = i128::from(u64::from_str_radix(digits, 16).ok()?);
            T::from_number(Number::Integer(sign * magnitude))
        }
        None => T::parse(&word),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn param(dtype: DType, shape: &[usize], text: &str) -> Result<Array> {
        let shape = shape.iter().copied().map(Some).collect();
        let name = "k".into();
        parse(&Declaration { name, role: Role::Param, dtype, shape, has_default: false }, text)
    }

    #[test]
    fn literals_are_a_script_s() {
        assert_eq!(param(DType::U32, &[], "0xFFFF_FFFF"), Ok(Array::scalar(u32::MAX)));
        assert_eq!(param(DType::I32, &[], "1e6"), Ok(Array::scalar(1_000_000)));
        assert_eq!(param(DType::F64, &[], "-inf"), Ok(Array::scalar(f64::NEG_INFINITY)));
        assert_eq!(param(DType::Bool, &[], "True"), Ok(Array::scalar(true)));
        for text in ["2.5", "3000000000", "true", "", "1,5"] {
            assert!(param(DType::I32, &[], text).is_err(), "{text}");
        }
    }

    #[test]
    fn vectors_have_several_spellings() {
        for text in ["1,.5,0", "[1, 0.5, 0]", "vec3(1, 0.5, 0)"] {
            assert_eq!(param(DType::F32, &[3], text), Array::new(&[3], &[1f32, 0.5, 0.0]));
        }
        assert_eq!(param(DType::F32, &[2], "7"), Array::new(&[2], &[7f32, 7.0]));
        let error = param(DType::F32, &[3], "1,2").unwrap_err().to_string();
        assert_eq!(error, "-p k=1,2: `k` is f32[3], and takes 3 values");
    }
}
