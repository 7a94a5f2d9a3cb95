//! Reads what a plan has bound.

use gpuvm_files::arrays;
use gpuvm_files::{self as files, Array, Content, Table};

use super::plan::Binding;
use crate::cli::input::Input;
use crate::cli::names::declared_type;
use crate::{Declaration, Result};

/// The value of each binding, in its declared element type.
pub fn read(input: &Input, bindings: &[Binding]) -> Result<Vec<Array>> {
    let read_one = |Binding { declaration, members }: &Binding| {
        let Declaration { name, dtype, shape, .. } = declaration;
        let array = match input.content() {
            Content::Image(image) => image.picture()?.to_array(*dtype, shape)?,
            content => content.stored(members)?,
        };
        let shape = array.shape().to_vec();
        arrays::convert(array, *dtype, |position, value| {
            let place = arrays::indices(&shape, position);
            let path = input.argument.path;
            files::Error::Input(format!(
                "{path}: `{name}` is {dtype}, which cannot hold the {value} at {place}"
            ))
        })
    };
    let arrays = match input.content() {
        Content::Table(table) => read_table(&**table, bindings)?,
        _ => bindings.iter().map(read_one).collect::<files::Result<_>>()?,
    };
    for (binding, array) in bindings.iter().zip(&arrays) {
        check_shape(input, binding.declaration, array)?;
    }
    Ok(arrays)
}

fn read_table(table: &dyn Table, bindings: &[Binding]) -> files::Result<Vec<Array>> {
    let wanted: Vec<_> = bindings
        .iter()
        .flat_map(|binding| {
            binding.members.iter().map(|&column| (column, binding.declaration.dtype))
        })
        .collect();
    let mut columns = files::join_chunks(table, &wanted)?.into_iter();
    let assemble = |Binding { declaration, members }: &Binding| {
        let mut own: Vec<Array> = columns.by_ref().take(members.len()).collect();
        match declaration.shape.len() {
            0 if own[0].len() == 1 => arrays::reshape(&own[0], &[]),
            0 | 1 => Ok(own.remove(0)),
            _ => arrays::stack(declaration.dtype, &own),
        }
    };
    bindings.iter().map(assemble).collect()
}

/// The runtime checks this too, but does not know the file.
fn check_shape(input: &Input, declaration: &Declaration, array: &Array) -> Result<()> {
    let (declared, found) = (&declaration.shape, array.shape());
    let fits =
        |(declared, found): (&Option<usize>, &usize)| declared.is_none_or(|size| size == *found);
    if declared.len() == found.len() && declared.iter().zip(found).all(fits) {
        return Ok(());
    }
    let (name, ty) = (&declaration.name, declared_type(declaration));
    Err(input.error(format_args!("its shape is {found:?}, but `{name}` is {ty}")))
}
