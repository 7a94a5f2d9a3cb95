//! Reshaping and converting whole arrays.

use crate::{Array, DType, Result};
use gpuvm_base::element_count;
use gpuvm_base::number::{Number, Numeric};
use gpuvm_base::with_type;

/// The element at a row-major position.
pub fn element(array: &Array, position: usize) -> Number {
    with_type!(array.dtype(), T => {
        let bytes = &array.as_bytes()[position * size_of::<T>()..][..size_of::<T>()];
        bytemuck::checked::from_bytes::<T>(bytes).number()
    })
}

/// A row-major position as indices, such as `[2, 0]`.
pub fn indices(shape: &[usize], mut position: usize) -> String {
    let mut indices = vec![0; shape.len()];
    for (index, size) in indices.iter_mut().zip(shape).rev() {
        (position, *index) = (position / size, position % size);
    }
    format!("{indices:?}")
}

/// The rows of a shape, a scalar counting as one, and the elements in each.
pub fn rows_and_width(shape: &[usize]) -> (usize, usize) {
    shape.split_first().map_or((1, 1), |(&rows, rest)| (rows, element_count(rest).unwrap_or(0)))
}

/// `array` as `dtype`. `refuse` words the error for a position and value that `dtype` cannot hold.
pub fn convert(
    array: Array,
    dtype: DType,
    refuse: impl FnOnce(usize, Number) -> crate::Error,
) -> Result<Array> {
    fn first_misfit<S: Numeric, T: Numeric>(from: &Array, to: &mut Array) -> Option<usize> {
        let mut pairs = from.as_slice::<S>()?.iter().zip(to.as_mut_slice::<T>()?);
        pairs.position(|(from, to)| T::from_number(from.number()).map(|v| *to = v).is_none())
    }
    // Not generic, so that its 121 loops are not compiled again in each crate that calls this.
    #[inline(never)]
    fn fill(from: &Array, to: &mut Array) -> Option<usize> {
        with_type!(from.dtype(), S => with_type!(to.dtype(), T => first_misfit::<S, T>(from, to)))
    }

    if array.dtype() == dtype {
        return Ok(array);
    }
    let mut converted = Array::zeros(dtype, array.shape())?;
    match fill(&array, &mut converted) {
        Some(position) => Err(refuse(position, element(&array, position))),
        None => Ok(converted),
    }
}

/// Whether a number is so large that `f64` has no room for every whole number near it.
pub fn is_long(value: f64) -> bool {
    value.abs() >= (1u64 << f64::MANTISSA_DIGITS) as f64
}

/// Whether converting `array` to the float type `dtype` changes one of its values.
pub fn is_rounded(array: &Array, dtype: DType) -> bool {
    let changes = |number: Number| {
        let float = match dtype {
            DType::F32 => f64::from(number.to_f64() as f32),
            _ => number.to_f64(),
        };
        match number {
            Number::Integer(value) => float as i128 != value,
            _ => float != number.to_f64() && !float.is_nan(),
        }
    };
    with_type!(array.dtype(), T => {
        array.as_slice::<T>().into_iter().flatten().any(|value| changes(value.number()))
    })
}

/// The same elements in another shape.
pub fn reshape(array: &Array, shape: &[usize]) -> Result<Array> {
    let mut reshaped = Array::zeros(array.dtype(), shape)?;
    reshaped.bytes_mut().copy_from_slice(array.as_bytes());
    Ok(reshaped)
}

/// Joins arrays of `dtype` along their first axis, freeing each as it goes.
pub fn concatenate(dtype: DType, mut parts: Vec<Array>) -> Result<Array> {
    if parts.len() == 1 {
        return Ok(parts.remove(0));
    }
    let mut shape = parts.first().map_or(vec![0], |part| part.shape().to_vec());
    shape[0] = parts.iter().map(|part| part.shape()[0]).sum();
    let mut whole = Array::zeros(dtype, &shape)?;
    let mut filled = 0;
    for part in parts {
        whole.bytes_mut()[filled..][..part.as_bytes().len()].copy_from_slice(part.as_bytes());
        filled += part.as_bytes().len();
    }
    Ok(whole)
}

/// Sets columns of `dtype`, all of one length, side by side.
pub fn stack(dtype: DType, columns: &[Array]) -> Result<Array> {
    fn interleave<T: Numeric>(columns: &[Array], table: &mut Array) -> Option<()> {
        let columns: Vec<&[T]> = columns.iter().map(Array::as_slice).collect::<Option<_>>()?;
        for (index, row) in table.as_mut_slice()?.chunks_mut(columns.len().max(1)).enumerate() {
            row.iter_mut().zip(&columns).for_each(|(cell, column)| *cell = column[index]);
        }
        Some(())
    }

    let mut table = Array::zeros(dtype, &[columns.first().map_or(0, Array::len), columns.len()])?;
    with_type!(dtype, T => interleave::<T>(columns, &mut table))
        .ok_or_else(|| mistake!("columns of different types cannot form one array"))?;
    Ok(table)
}
