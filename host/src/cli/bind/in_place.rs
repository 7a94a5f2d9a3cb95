//! Whether a file holds nothing but `inout` arrays, so that their new values may replace it.

use std::collections::{BTreeMap, HashSet};
use std::path::PathBuf;
use std::rc::Rc;

use gpuvm_files::arrays;
use gpuvm_files::{self as files, Content};

use super::plan::Binding;
use crate::cli::input::{Input, OpenFile};
use crate::cli::names::alike;
use crate::{DType, Result, Role};

/// A file that holds nothing but `inout` arrays, and their names.
pub struct InPlace {
    pub path: PathBuf,
    pub names: Vec<String>,
    /// `None` for an image, whose samples survive any float type.
    file: Option<Rc<OpenFile>>,
    /// What is read as floats, which alone are rounded: the name, the member of the file, the type.
    floats: Vec<(String, usize, DType)>,
}

impl InPlace {
    /// An array whose type has rounded some of the file's numbers. This reads the file again.
    pub fn rounded(&self) -> Result<Option<(&str, DType)>> {
        let Some(file) = &self.file else { return Ok(None) };
        let found = |at: usize| (&*self.floats[at].0, self.floats[at].2);
        if let Content::Table(table) = &file.content {
            let wanted: Vec<_> = self.floats.iter().map(|&(_, at, dtype)| (at, dtype)).collect();
            return Ok(if wanted.is_empty() { None } else { table.rounds(&wanted)?.map(found) });
        }
        for (at, &(_, member, dtype)) in self.floats.iter().enumerate() {
            if arrays::is_rounded(&file.content.stored(&[member])?, dtype) {
                return Ok(Some(found(at)));
            }
        }
        Ok(None)
    }
}

/// Those of the `inputs` that hold nothing else.
pub fn files(inputs: &[(Input, Vec<Binding>)]) -> Result<Vec<InPlace>> {
    let mut by_path = BTreeMap::<_, Vec<_>>::new();
    inputs.iter().for_each(|it| by_path.entry(it.0.argument.path).or_default().push(it));
    let mut files = Vec::new();
    for (path, uses) in by_path {
        let names = whole_contents(&uses)?;
        if names.is_empty() {
            continue;
        }
        let mut floats = Vec::new();
        for Binding { declaration, members } in uses.iter().flat_map(|(_, bindings)| bindings) {
            let (name, dtype) = (&declaration.name, declaration.dtype);
            if declaration.role == Role::InOut && matches!(dtype, DType::F32 | DType::F64) {
                // A file of one array has no members.
                let members = if members.is_empty() { &[0][..] } else { members };
                floats.extend(members.iter().map(|&member| (name.clone(), member, dtype)));
            }
        }
        let file = Some(uses[0].0.file()).filter(|it| !matches!(it.content, Content::Image(_)));
        files.push(InPlace { path: path.into(), names, file, floats });
    }
    Ok(files)
}

/// The `inout` arrays that make up all of a file, or none if writing them would lose some of it.
/// `uses` are the `-i` arguments that name the file, of which there is at least one.
fn whole_contents(uses: &[&(Input, Vec<Binding>)]) -> Result<Vec<String>> {
    let input = &uses[0].0;
    let all = uses.iter().flat_map(|(_, bindings)| bindings);
    let inout: Vec<&Binding> = all.filter(|it| it.declaration.role == Role::InOut).collect();
    let Some(first) = inout.first() else { return Ok(Vec::new()) };

    let is_whole = match input.content() {
        Content::Array(_) => true,
        Content::Image(image) => {
            image.picture()?.fits_in(first.declaration.dtype, &first.declaration.shape)
        }
        Content::Archive(archive) => {
            let keeps_name = |it: &&&Binding| input.members()[it.members[0]] == it.declaration.name;
            let kept: HashSet<_> =
                inout.iter().filter(keeps_name).map(|it| it.members[0]).collect();
            kept.len() == archive.entries()
        }
        Content::Table(table) => {
            let mut kept = HashSet::new();
            for Binding { declaration, members } in &inout {
                for (at, &column) in members.iter().enumerate() {
                    let (old, name) = (&table.names()[column], &declaration.name);
                    let new = match declaration.shape.len() {
                        2 => files::component_name(name, at),
                        _ => name.clone(),
                    };
                    // A struct's field is written with the struct's name in front.
                    let field = new.split_once('.').map_or(&*new, |(_, field)| field);
                    if !table.has_header() || alike(old, &new) || alike(old, field) {
                        kept.insert(column);
                    }
                }
            }
            table.data_columns()?.iter().all(|column| kept.contains(column))
                && !table.has_other_contents()?
        }
    };
    Ok(inout.iter().filter(|_| is_whole).map(|it| it.declaration.name.clone()).collect())
}
