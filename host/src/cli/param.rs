//! `-p NAME=VALUE`.

use gpuvm_asm::program::MAX_AXES;
use gpuvm_base::number::{Number, Numeric, truth};
use gpuvm_base::with_type;

use super::names;
use crate::array::element_count;
use crate::{Array, DType, Declaration, Result, Role};

/// Splits `NAME=VALUE`.
pub fn split(argument: &str) -> Result<(&str, &str)> {
    names::split(argument).ok_or_else(|| mistake!("-p {argument}: expected NAME=VALUE"))
}

/// `text` as a value of the declared type. A lone value spreads, and a flat list fills any shape.
pub fn parse(declaration: &Declaration, text: &str) -> Result<Array> {
    let name = &declaration.name;
    let shape: Vec<usize> = declaration.shape.iter().map(|size| size.unwrap_or(0)).collect();
    let count = element_count(&shape).unwrap_or(0);
    let List { mut words, shape: written } = List::parse(name, text)?;
    if words.len() == 1 {
        words = words.repeat(count);
    }
    if words.len() != count || (written.len() > 1 && written != shape) {
        let ty = names::declared_type(declaration);
        return Err(mistake!(
            "-p {name}={text}: `{name}` is {ty}, but this has the shape {written:?}"
        ));
    }
    let dtype = declaration.dtype;
    let refuse = |word| mistake!("-p {name}={text}: `{word}` is not a value that {dtype} can hold");
    with_type!(dtype, T => {
        let values = words.iter().map(|word| literal::<T>(word).ok_or_else(|| refuse(word)));
        Array::new(&shape, &values.collect::<Result<Vec<T>>>()?)
    })
}

/// A formula's `NAME=VALUE`, which has the type and the shape that it is written in.
pub fn untyped(argument: &str) -> Result<(&str, Array)> {
    let (name, text) = split(argument)?;
    let List { words, shape } = List::parse(name, text)?;
    let is_integer =
        |word: &&str| word.contains(['x', 'X']) || word.replace('_', "").parse::<i128>().is_ok();
    let dtype = if words.iter().all(|word| truth(word).is_some()) {
        DType::Bool
    } else if words.iter().all(is_integer) {
        DType::I64
    } else {
        DType::F64
    };
    let shape = shape.into_iter().map(Some).collect();
    let declaration = Declaration {
        name: name.into(),
        role: Role::Param,
        dtype,
        shape,
        has_default: false,
        is_list: false,
    };
    Ok((name, parse(&declaration, text)?))
}

/// The values in `1`, `1,2`, `vec2(1, 2)` or `[[1, 2], [3, 4]]`.
struct List<'a> {
    words: Vec<&'a str>,
    shape: Vec<usize>,
}

impl<'a> List<'a> {
    fn parse(name: &str, text: &'a str) -> Result<Self> {
        Self::items(text, MAX_AXES).ok_or_else(|| {
            mistake!(
                "-p {name}={text}: expected a value, or lists of one length in matching brackets"
            )
        })
    }

    /// One item, or a list of them that has no brackets.
    fn items(text: &'a str, axes_left: usize) -> Option<Self> {
        match parts(text)[..] {
            [only] => Self::item(only, axes_left),
            ref several => Self::join(several, axes_left),
        }
    }

    fn item(text: &'a str, axes_left: usize) -> Option<Self> {
        let brackets = [("[", ']'), ("(", ')'), ("vec2(", ')'), ("vec3(", ')'), ("vec4(", ')')];
        let inside = |&(open, close): &(&str, char)| text.strip_prefix(open)?.strip_suffix(close);
        match brackets.iter().find_map(inside) {
            Some(inner) => Self::join(&parts(inner), axes_left),
            None if text.contains(['[', ']', '(', ')']) => None,
            None => Some(Self { words: vec![text], shape: Vec::new() }),
        }
    }

    fn join(parts: &[&'a str], axes_left: usize) -> Option<Self> {
        let axes_left = axes_left.checked_sub(1)?;
        let mut all = Self::item(parts[0], axes_left)?;
        for part in &parts[1..] {
            let next = Self::item(part, axes_left).filter(|next| next.shape == all.shape)?;
            all.words.extend(next.words);
        }
        all.shape.insert(0, parts.len());
        Some(all)
    }
}

/// What stands between the commas that are in no bracket.
fn parts(text: &str) -> Vec<&str> {
    let mut depth = 0;
    let is_outer_comma = |c| {
        depth += i32::from(matches!(c, '[' | '(')) - i32::from(matches!(c, ']' | ')'));
        c == ',' && depth == 0
    };
    text.split(is_outer_comma).map(str::trim).collect()
}

/// A literal as a script writes it.
fn literal<T: Numeric>(word: &str) -> Option<T> {
    if let Some(value) = truth(word) {
        return T::from_number(Number::Bool(value)).filter(|_| T::DTYPE == DType::Bool);
    }
    let word = word.replace('_', "").to_ascii_lowercase();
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
        parse(
            &Declaration {
                name,
                role: Role::Param,
                dtype,
                shape,
                has_default: false,
                is_list: false,
            },
            text,
        )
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
        assert_eq!(error, "-p k=1,2: `k` is f32[3], but this has the shape [2]");
    }

    #[test]
    fn lists_keep_their_shape() {
        let table = Array::new(&[2, 3], &[1i64, 2, 3, 4, 5, 6]);
        assert_eq!(untyped("k=[[1, 2, 3], [4, 5, 0X6]]").map(|(_, array)| array), table);
        assert_eq!(untyped("k=[7]").map(|(_, array)| array), Array::new(&[1], &[7i64]));
        for text in ["1,2,3,4,5,6", "[1,2,3],[4,5,6]", "[vec3(1, 2, 3), (4, 5, 6)]"] {
            assert_eq!(param(DType::I64, &[2, 3], text), table);
        }
        let deep = format!("{}1{}", "[".repeat(1_000), "]".repeat(1_000));
        for text in ["[[1,2],[3,4],[5,6]]", "[[1,2],[3,4,5,6]]", "[1,2,3,4,5,6", "[]", &deep] {
            assert!(param(DType::I64, &[2, 3], text).is_err(), "{text}");
        }
    }
}
