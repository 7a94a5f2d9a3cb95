//! The values that directives are written with.

use std::str::FromStr;

use gpuvm_kernel::{Element, Scalar, Type};

use crate::values::Values;

/// A value as written. It takes its type from the array that it is meant for.
#[derive(Clone)]
pub enum Literal {
    /// A number, or nested lists of them.
    Listed { shape: Vec<usize>, words: Vec<String> },
    /// `range(2, 3)`: 0, 1, 2 and so on, in that shape.
    Range(Vec<usize>),
    /// `full(7, 2, 3)`: one value, in that shape.
    Full(String, Vec<usize>),
}

impl FromStr for Literal {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let text = text.trim();
        let call = text.strip_suffix(')').and_then(|text| text.split_once('('));
        Ok(match call {
            Some(("range", shape)) => Self::Range(sizes(shape)?),
            Some(("zeros", shape)) => Self::Full("0".into(), sizes(shape)?),
            Some(("full", arguments)) => {
                let (value, shape) = arguments.split_once(',').ok_or("`full` needs a shape")?;
                Self::Full(value.into(), sizes(shape)?)
            }
            _ => {
                let mut words = Vec::new();
                Self::Listed { shape: flatten(text, &mut words)?, words }
            }
        })
    }
}

impl Literal {
    pub fn values(&self, element: Element) -> Result<Values, String> {
        let (Self::Listed { shape, .. } | Self::Range(shape) | Self::Full(_, shape)) = self;
        let item = |position: usize| match self {
            Self::Listed { words, .. } => scalar(&words[position], element),
            Self::Range(_) => Ok(Scalar::from_integer(element.value_type(), position as i128)),
            Self::Full(word, _) => scalar(word, element),
        };
        let items = (0..shape.iter().product()).map(item).collect::<Result<_, _>>()?;
        Ok(Values { element, shape: shape.clone(), items })
    }
}

/// Whole numbers with commas between them.
pub fn sizes(text: &str) -> Result<Vec<usize>, String> {
    let size = |word: &str| word.trim().parse().map_err(|_| format!("`{word}` is not a size"));
    text.split(',').map(size).collect()
}

/// Adds the numbers of nested lists to `words`, and gives their shape.
fn flatten(text: &str, words: &mut Vec<String>) -> Result<Vec<usize>, String> {
    let Some(inside) = text.strip_prefix('[').and_then(|text| text.strip_suffix(']')) else {
        words.push(text.into());
        return Ok(Vec::new());
    };
    let mut depth = 0;
    let is_separator = |character| {
        depth += i32::from(character == '[') - i32::from(character == ']');
        depth == 0 && character == ','
    };
    let rows = inside.split(is_separator).map(str::trim).filter(|row| !row.is_empty());
    let shapes = rows.map(|row| flatten(row, words)).collect::<Result<Vec<_>, _>>()?;
    if shapes.iter().any(|shape| *shape != shapes[0]) {
        return Err(format!("the rows of {text} differ in shape"));
    }
    Ok([shapes.len()].into_iter().chain(shapes.into_iter().next().unwrap_or_default()).collect())
}

fn scalar(word: &str, element: Element) -> Result<Scalar, String> {
    let (plain, ty) = (word.trim().replace('_', ""), element.value_type());
    let value = match (ty, plain.as_str()) {
        (Type::Bool, "true" | "1") => Some(Scalar::new(true)),
        (Type::Bool, "false" | "0") => Some(Scalar::new(false)),
        (Type::Bool, _) => None,
        (Type::F32, _) => plain.parse::<f32>().ok().map(Scalar::new),
        (Type::F64, _) => plain.parse::<f64>().ok().map(Scalar::new),
        _ => {
            let (digits, radix) = plain.strip_prefix("0x").map_or((&*plain, 10), |hex| (hex, 16));
            let (least, most) = element.narrow_range().unwrap_or((i32::MIN, i32::MAX));
            let fits = |n: &i128| match ty {
                Type::I32 => (least.into()..=most.into()).contains(n),
                _ => Scalar::from_integer(ty, *n).as_integer() == Some(*n),
            };
            i128::from_str_radix(digits, radix)
                .ok()
                .filter(fits)
                .map(|n| Scalar::from_integer(ty, n))
        }
    };
    value.ok_or_else(|| format!("`{word}` is not a value of type {element}"))
}
