//! Gives each input and param of a script its value, from `-i` and `-p`.

mod in_place;
mod plan;
mod read;

use std::cell::OnceCell;
use std::collections::HashMap;
use std::path::Path;
use std::rc::Rc;

use gpuvm_files::{Content, Depth};

use super::args::{Data, Functions};
use super::functions;
use super::input::Input;
use crate::{Array, Bodies, Declaration, DeviceArray, Inputs, Result, Role, Script};
pub use in_place::InPlace;
use plan::{Binding, Plan};

/// The inputs, params and bodies of a run, by name.
pub struct Arguments {
    arrays: Rc<BoundArrays>,
    bodies: Vec<(String, Bodies)>,
}

/// The values of inputs and params.
#[derive(Default)]
pub struct BoundArrays {
    params: Vec<(String, Array)>,
    from_files: Vec<Rc<BoundArray>>,
    /// How many of those were taken over from an earlier reading.
    kept: usize,
    in_place: Vec<InPlace>,
}

struct BoundArray {
    origin: Provenance,
    array: Array,
    /// That of the image that it came from, if it did.
    depth: Depth,
    on_gpu: OnceCell<DeviceArray>,
}

/// All that a value depends on, other than its file's contents.
#[derive(PartialEq)]
struct Provenance {
    declaration: Declaration,
    path: String,
    /// With their names, since which row is a table's header depends on the names sought.
    members: Vec<(usize, String)>,
}

impl Provenance {
    fn of(input: &Input, Binding { declaration, members }: &Binding) -> Self {
        let names = input.members();
        Self {
            declaration: (*declaration).clone(),
            path: input.argument.path.into(),
            members: members.iter().map(|&member| (member, names[member].clone())).collect(),
        }
    }
}

impl Arguments {
    pub fn read(script: &Script, data: &Data, functions: &Functions) -> Result<Self> {
        // A bad formula should show before a large file is read.
        let bodies = functions::bodies(script, functions)?;
        Ok(Self::new(BoundArrays::read(&script.declarations(), data, false)?.into(), bodies))
    }

    pub fn new(arrays: Rc<BoundArrays>, bodies: Vec<(String, Bodies)>) -> Self {
        Self { arrays, bodies }
    }

    pub fn in_place(&self) -> &[InPlace] {
        &self.arrays.in_place
    }

    /// That of the deepest input image.
    pub fn image_depth(&self) -> Depth {
        self.arrays.from_files.iter().map(|value| value.depth).max().unwrap_or_default()
    }

    /// The value that a file has given for `name`.
    pub fn array(&self, name: &str) -> Option<&Array> {
        let mut values = self.arrays.from_files.iter();
        values.find(|value| value.origin.declaration.name == name).map(|value| &value.array)
    }

    /// See [`BoundArrays::keep_on_gpu`].
    pub fn keep_on_gpu(&self, device: usize) {
        self.arrays.keep_on_gpu(device);
    }

    pub fn inputs(&self) -> Inputs<'_> {
        let params = self.arrays.params.iter().map(|(name, array)| (name.as_str(), array));
        let inputs =
            self.arrays.from_files.iter().fold(params.collect(), |inputs: Inputs, value| {
                let name = &value.origin.declaration.name;
                match value.on_gpu.get() {
                    Some(on_gpu) => inputs.with(name, on_gpu),
                    None => inputs.with(name, &value.array),
                }
            });
        self.bodies.iter().fold(inputs, |inputs, (name, bodies)| inputs.with_bodies(name, bodies))
    }
}

/// Those of a script's declarations that `-i` and `-p` give values to.
pub fn wanted(declarations: &[Declaration]) -> impl Iterator<Item = &Declaration> {
    declarations.iter().filter(|d| !matches!(d.role, Role::Out | Role::Extern))
}

impl BoundArrays {
    pub fn uses(&self, path: &str) -> bool {
        self.from_files.iter().any(|value| value.origin.path == path)
    }

    /// In a batch, a file that has no name may be meant for other scripts only.
    pub fn read(declarations: &[Declaration], data: &Data, is_in_batch: bool) -> Result<Self> {
        Self::default().renew(declarations, data, is_in_batch)
    }

    /// As [`read`](Self::read), but takes over each of these values that is wanted again.
    pub fn renew(
        &self,
        declarations: &[Declaration],
        data: &Data,
        is_in_batch: bool,
    ) -> Result<Self> {
        let Plan { values: params, files, .. } = Plan::new(declarations, data, is_in_batch)?;
        let (mut from_files, mut kept) = (Vec::new(), 0);
        let by_name: HashMap<&String, _> =
            self.from_files.iter().map(|value| (&value.origin.declaration.name, value)).collect();
        for (input, bindings) in &files {
            let mut bindings = bindings.clone();
            bindings.retain(|binding| {
                let earlier = by_name.get(&binding.declaration.name).copied();
                let earlier =
                    earlier.filter(|value| value.origin == Provenance::of(input, binding));
                from_files.extend(earlier.cloned());
                kept += usize::from(earlier.is_some());
                earlier.is_none()
            });
            if bindings.is_empty() {
                continue;
            }
            for (binding, array) in bindings.iter().zip(read::read(input, &bindings)?) {
                let origin = Provenance::of(input, binding);
                let depth = match input.content() {
                    Content::Image(image) => image.picture()?.depth(array.dtype()),
                    _ => Depth::default(),
                };
                from_files.push(Rc::new(BoundArray {
                    origin,
                    array: Array(array),
                    depth,
                    on_gpu: OnceCell::new(),
                }));
            }
        }
        // Only `watch` keeps values, and it never writes to an input.
        let in_place = if kept == 0 { in_place::files(&files)? } else { Vec::new() };
        Ok(Self { params, from_files, kept, in_place })
    }

    /// The values that came from neither this file nor the folder that it is a part of.
    pub fn without(&self, path: &Path) -> Self {
        let others = self.from_files.iter().filter(|value| !path.starts_with(&value.origin.path));
        Self { from_files: others.cloned().collect(), ..Self::default() }
    }

    /// Copies each input that no run changes to a GPU, for all later runs. One that finds no room
    /// stays where it is, and the run deals with that.
    pub fn keep_on_gpu(&self, device: usize) {
        for BoundArray { origin, array, on_gpu, .. } in self.from_files.iter().map(Rc::as_ref) {
            if origin.declaration.role == Role::In
                && on_gpu.get().is_none()
                && let Ok(copy) = DeviceArray::upload(device, array)
            {
                on_gpu.get_or_init(|| copy);
            }
        }
    }

    /// How many values were read from files, how many were kept, and how many are on a GPU.
    pub fn counts(&self) -> (usize, usize, usize) {
        let on_gpu = self.from_files.iter().filter(|value| value.on_gpu.get().is_some()).count();
        (self.from_files.len() - self.kept, self.kept, on_gpu)
    }
}
